//! `odw relay`: the carrier's commands.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Subcommand};
use odw_disk::KeyFile;
use odw_handset::{
    Error, RelayUrl,
    api::{Day, Figure, Span},
};
use odw_listen::Tls;
use odw_protocol::{Amount, document::Ground, feeds::Tariff, limits};
use odw_relay::{Config, Relay, Storage};
use serde_json::json;

use crate::{interrupted, output::Printer, passphrase, render, system, upkeep};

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
    /// Copy a relay, which may be running, into a new folder
    Backup {
        /// That folder
        #[arg(value_name = "BACKUP")]
        folder: PathBuf,
        #[command(flatten)]
        stores: Stores,
    },
    /// Make a stopped relay from a backup, or make safe a journal that was put back or lost
    Restore {
        /// The backup; leave it out to take the stores as they are
        #[arg(value_name = "BACKUP")]
        folder: Option<PathBuf>,
        #[command(flatten)]
        stores: Stores,
    },
    /// Verify every chain, signature and receipt of a relay or a backup
    Check(Stores),
    /// Move a stopped relay from SQLite to PostgreSQL: all of it with --journal, or only --record
    Move(Stores),
}

#[derive(Args)]
pub struct Stores {
    /// The relay's folder: its key, and its journal and record unless they are named
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Keep the journal in PostgreSQL, where any number of nodes can share it
    #[arg(long, value_name = "URL")]
    journal: Option<String>,
    /// Keep the record in PostgreSQL [default: with the journal]
    #[arg(long, value_name = "URL")]
    record: Option<String>,
    /// The relay's key file, which the first `serve` creates [default: DIR/relay.key]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

/// A URL that may hold a password. The argument parser would repeat a mistyped one, so it is read here.
pub fn database(typed: Option<&str>) -> Result<Option<odw_sql::Url>, Error> {
    typed.map(str::parse).transpose().map_err(Error::usage)
}

#[derive(Args)]
pub struct Certificate {
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl Certificate {
    pub fn load(&self) -> Result<Option<Tls>, Error> {
        match (&self.tls_cert, &self.tls_key) {
            (None, None) => Ok(None),
            (Some(chain), Some(key)) => Tls::load(chain, key).map(Some).map_err(|why| Error::new("tls", why)),
            _ => Err(Error::usage("TLS needs both --tls-cert and --tls-key")),
        }
    }
}

impl Stores {
    pub fn storage(&self) -> Result<Storage, Error> {
        Ok(Storage::new(
            &self.data,
            database(self.journal.as_deref())?,
            database(self.record.as_deref())?,
            self.key.clone(),
        ))
    }
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    stores: Stores,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7720")]
    listen: SocketAddr,
    /// Frames per 10 s, key and conversation; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = limits::RATE_DEFAULT_FRAMES)]
    rate_limit: u32,
    /// Connections and registry posts per 10 s and address, and calls per 10 s and key; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = limits::EDGE_DEFAULT_REQUESTS)]
    edge_limit: u32,
    #[command(flatten)]
    certificate: Certificate,

    /// Serve Prometheus metrics at /metrics on this address, which should not be public
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
    /// Write the log as one JSON object a line
    #[arg(long)]
    log_json: bool,
    /// On SIGTERM, fail /readyz and go on serving for this long, so that a load balancer can turn away
    #[arg(long, value_name = "TIME", default_value = "0s")]
    drain: Span,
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
    #[arg(long, value_name = "NAME", default_value = "USD", value_parser = |name: &str| Some(name.trim().to_uppercase()).filter(|name| !name.is_empty()).ok_or("a value is required"))]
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
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// As the carrier: sanctions, key-compromise or protocol-abuse
    #[arg(long, value_parser = ground, required_unless_present = "recovery_key", conflicts_with = "recovery_key")]
    ground: Option<Ground>,
    /// As the carrier: reinstate the desk, because that ground no longer holds
    #[arg(long, requires = "ground")]
    lift: bool,
    /// As the desk, whose key is stolen: the file that `odw init --recovery-key` wrote
    #[arg(long, value_name = "FILE", requires = "relay")]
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
    #[command(flatten)]
    stores: Stores,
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
        RelayCommand::Backup { folder, stores } => upkeep::back_up(&stores.storage()?, &folder, out),
        RelayCommand::Restore { folder, stores } => upkeep::restore(&stores.storage()?, folder.as_deref(), out),
        RelayCommand::Check(stores) => upkeep::check(&stores.storage()?, out),
        RelayCommand::Move(stores) => upkeep::move_to(&stores.storage()?, out),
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
    if serve.log_json {
        tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr).with_target(false).init()
    } else {
        crate::start_logging()
    }
    let interrupted = interrupted()?;
    // Many systems start a process with room for a thousand sockets and allow far more.
    rlimit::increase_nofile_limit(u64::MAX).map_err(system)?;
    let Serve {
        listen,
        metrics_listen,
        rate_limit,
        edge_limit,
        confirmations,
        per_line,
        per_message,
        per_megabyte,
        eligibility,
        ..
    } = serve;
    let chains = serve.chains.iter().map(|url| crate::chain::secret_url(url)).collect::<Result<_, _>>()?;
    let tariff = Tariff { per_line, per_message, per_megabyte, currency: serve.currency };
    let tls = serve.certificate.load()?;
    if tls.is_none() && !serve.behind_proxy && !listen.ip().is_loopback() {
        tracing::warn!(
            "handsets on other machines refuse plain connections; give --tls-cert, or put a TLS proxy in front with --behind-proxy"
        );
    }
    let config = Config {
        storage: serve.stores.storage()?,
        tls,
        metrics_listen,
        listen,
        rate_limit,
        edge_limit,
        chains,
        confirmations,
        tariff,
        eligibility,
        behind_proxy: serve.behind_proxy,
        ..Config::new("")
    };
    let relay = Relay::start(config).await.map_err(|error| Error::new("relay", error))?;
    let (relay_pk, url) = (relay.public_key(), relay.url());
    let facts = json!({"outcome": "ok", "relay_pk": relay_pk, "url": url, "metrics": relay.metrics_address()});
    tracing::info!(%relay_pk, url, "the relay is serving");
    out.show(&facts, || vec![format!("Relay {relay_pk} is listening on {url}, where its public board is too.")]);
    interrupted.await;
    tracing::info!("the relay is draining");
    relay.drain();
    let _ = tokio::time::timeout(std::time::Duration::from_millis(serve.drain.0), crate::interrupted()?).await;
    relay.stop().await;
    tracing::info!("the relay has stopped");
    Ok(())
}

async fn suspend(order: Suspend, out: Printer) -> Result<(), Error> {
    if let Some(ground) = order.ground {
        let data = order.data.ok_or_else(|| Error::usage("give the running relay's folder with --data"))?;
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
    let desks = odw_relay::usage(
        &period.stores.storage()?,
        period.from.map_or(0, start_of)..=period.to.map_or(u64::MAX, start_of),
    )?;
    out.show(&json!({"outcome": "ok", "usage": desks}), || {
        let row = |desk: &odw_relay::Usage| {
            let [lines, messages, bytes] = [desk.lines, desk.messages, desk.bytes].map(|count| count.to_string());
            [desk.code.clone(), lines, messages, bytes, format!("{} {}", desk.charge.as_money(), desk.currency)]
        };
        render::table(["DESK", "LINES", "MESSAGES", "BYTES", "CHARGE"], desks.iter().map(row))
    });
    Ok(())
}
