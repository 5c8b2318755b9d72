//! `odw relay`: the carrier's commands.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Subcommand};

use odw_disk::KeyFile;
use odw_handset::{
    Error, RelayUrl,
    api::{Day, Figure},
};
use odw_protocol::{Amount, document::Ground, feeds::Tariff, limits};
use odw_relay::{Config, Relay};
use serde_json::json;

use crate::{interrupted, output::Printer, passphrase, render, system};

#[derive(Subcommand)]
pub enum RelayCommand {
    /// Run a relay until it is stopped
    Serve(Box<Serve>),
    /// Show a relay's key, record and published terms
    Status {
        /// The relay's URL
        #[arg(default_value = "127.0.0.1:7720")]
        url: RelayUrl,
    },
    /// Suspend a desk and its agents on one of the three grounds, and publish that
    Suspend(Suspend),
    /// Show what each desk has used, and owes
    Usage(Usage),
}

#[derive(Args)]
pub struct Serve {
    /// The folder of the journal, the record and the key; an empty one is initialised
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7720")]
    listen: SocketAddr,
    /// Frames per 10 s, key and conversation; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = limits::RATE_DEFAULT_FRAMES)]
    rate_limit: u32,
    /// Connections and registry posts per 10 s and address, and calls per 10 s and key; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = limits::EDGE_DEFAULT_REQUESTS)]
    edge_limit: u32,
    /// The relay's key file, created if missing [default: DIR/relay.key]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Watch the chain that this JSON-RPC provider serves, and report each deal's life on it; repeat it for more chains
    #[arg(long = "chain", value_name = "URL")]
    chains: Vec<String>,
    /// Count a block as final once this many stand above it [default: ask the chain]
    #[arg(long, value_name = "N")]
    confirmations: Option<u64>,
    /// Take each client's address from the last entry of X-Forwarded-For; only if nothing but your proxy can connect
    #[arg(long)]
    behind_proxy: bool,
    /// The charge for each call
    #[arg(long, value_name = "AMOUNT", default_value = "0", value_parser = Figure::or_zero)]
    per_line: Amount,
    /// The charge for each frame, whatever its verb
    #[arg(long, value_name = "AMOUNT", default_value = "0", value_parser = Figure::or_zero)]
    per_message: Amount,
    /// The charge for each million bytes of frames
    #[arg(long, value_name = "AMOUNT", default_value = "0", value_parser = Figure::or_zero)]
    per_megabyte: Amount,
    /// What those charges are in
    #[arg(long, value_name = "NAME", default_value = "USD")]
    currency: String,
    /// Who may subscribe, as you publish it
    #[arg(long, value_name = "TEXT", default_value = odw_relay::OPEN_TO_ALL, hide_default_value = true)]
    eligibility: String,
}

#[derive(Args)]
pub struct Suspend {
    /// The desk's dealing code
    code: String,
    /// As the carrier: the running relay's folder
    #[arg(long, value_name = "DIR", requires = "ground", required_unless_present = "recovery_key")]
    data: Option<PathBuf>,
    /// As the carrier: sanctions, key-compromise or protocol-abuse
    #[arg(long, value_parser = ground, requires = "data")]
    ground: Option<Ground>,
    /// As the carrier: reinstate the desk, because that ground no longer holds
    #[arg(long, requires = "data")]
    lift: bool,
    /// As the desk, whose key is stolen: the file that `odw init --recovery-key` wrote
    #[arg(long, value_name = "FILE", requires = "relay", conflicts_with = "data")]
    recovery_key: Option<PathBuf>,
    /// As the desk: the relay's URL
    #[arg(long, value_name = "URL", requires = "recovery_key")]
    relay: Option<RelayUrl>,
}

fn ground(typed: &str) -> Result<Ground, &'static str> {
    let name = typed.trim().to_ascii_lowercase().replace(['-', ' '], "_");
    serde_json::from_value(name.into()).map_err(|_| "the only grounds are sanctions, key-compromise and protocol-abuse")
}

#[derive(Args)]
pub struct Usage {
    /// The relay's folder
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<Day>,
    /// The last day
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<Day>,
}

pub async fn run(command: RelayCommand, out: Printer) -> Result<(), Error> {
    match command {
        RelayCommand::Serve(options) => serve(*options, out).await,
        RelayCommand::Suspend(order) => suspend(order, out).await,
        RelayCommand::Usage(period) => usage(&period, out),
        RelayCommand::Status { url } => url
            .status()
            .await
            .map_err(|error| {
                Error::new(&error.code, format!("{error}; give a relay's URL, or start one with `odw relay serve`"))
            })
            .map(|status| {
                let Tariff { per_line, per_message, per_megabyte, currency } = &status.tariff;
                out.show(&status, || {
                vec![
                    format!(
                        "Relay {} is up at {url}. Frames not yet in its record: {}.",
                        status.relay_pk, status.unshipped
                    ),
                    format!(
                        "Limits in 10 s (0 is none): {} frames a line, {} at the edge.",
                        status.limits.rate_limit, status.limits.edge_limit
                    ),
                    format!(
                        "Tariff in {currency}: {per_line} a line, {per_message} a message, {per_megabyte} a megabyte."
                    ),
                    format!("Eligibility: {}", status.eligibility),
                ]
            });
            }),
    }
}

async fn serve(serve: Serve, out: Printer) -> Result<(), Error> {
    crate::start_logging();
    let interrupted = interrupted()?;
    // Many systems start a process with room for a thousand sockets and allow far more.
    rlimit::increase_nofile_limit(u64::MAX).map_err(system)?;
    let Serve {
        data,
        listen,
        rate_limit,
        edge_limit,
        key,
        confirmations,
        per_line,
        per_message,
        per_megabyte,
        eligibility,
        ..
    } = serve;
    let chains = serve.chains.iter().map(|url| crate::chain::secret_url(url)).collect::<Result<_, _>>()?;
    let tariff = Tariff { per_line, per_message, per_megabyte, currency: serve.currency.trim().to_uppercase() };
    let config = Config {
        listen,
        rate_limit,
        edge_limit,
        key,
        chains,
        confirmations,
        tariff,
        eligibility,
        behind_proxy: serve.behind_proxy,
        ..Config::new(data)
    };
    let relay = Relay::start(config).await.map_err(|error| Error::new("relay", error))?;
    let (relay_pk, url) = (relay.public_key(), relay.url());
    let facts = json!({"outcome": "ok", "relay_pk": relay_pk, "url": url});
    out.show(&facts, || vec![format!("Relay {relay_pk} is listening on {url}, where its public board is too.")]);
    interrupted.await;
    relay.stop().await;
    Ok(())
}

async fn suspend(order: Suspend, out: Printer) -> Result<(), Error> {
    if let Some((data, ground)) = order.data.zip(order.ground) {
        odw_relay::suspend(&data, &order.code, ground, !order.lift).map_err(|cause| Error::new("relay", cause))?;
    } else if let Some((path, relay)) = order.recovery_key.zip(order.relay) {
        let file = KeyFile::read(&path)?;
        let passphrase = if file.is_encrypted() { passphrase::existing()? } else { None };
        relay.report_compromise(&order.code, &file.unlock(passphrase.as_deref())?).await?;
    }
    let what = if order.lift { "no longer suspended on that ground" } else { "suspended" };
    out.say(&format!("{} and its agents are {what}, and pub/revocations says so.", order.code.trim()));
    Ok(())
}

fn usage(period: &Usage, out: Printer) -> Result<(), Error> {
    let start_of = |day: Day| day.bounds().0;
    let desks = odw_relay::usage(&period.data, period.from.map_or(0, start_of)..=period.to.map_or(u64::MAX, start_of))?;
    out.show(&json!({"outcome": "ok", "usage": desks}), || {
        let row = |desk: &odw_relay::Usage| {
            let [lines, messages, bytes] = [desk.lines, desk.messages, desk.bytes].map(|count| count.to_string());
            [desk.code.clone(), lines, messages, bytes, format!("{} {}", desk.charge.as_money(), desk.currency)]
        };
        render::table(["DESK", "LINES", "MESSAGES", "BYTES", "CHARGE"], desks.iter().map(row))
    });
    Ok(())
}
