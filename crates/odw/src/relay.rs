//! `odw relay`: the carrier's commands.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Subcommand};
use odw_handset::Error;
use odw_protocol::limits;
use odw_relay::{Config, Relay};
use serde_json::json;

use crate::{interrupted, output::Printer, system};

#[derive(Subcommand)]
pub enum RelayCommand {
    /// Run a relay until it is stopped
    Serve(Serve),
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
}

pub async fn run(RelayCommand::Serve(serve): RelayCommand, out: Printer) -> Result<(), Error> {
    crate::start_logging();
    let interrupted = interrupted()?;
    // Many systems start a process with room for a thousand sockets and allow far more.
    rlimit::increase_nofile_limit(u64::MAX).map_err(system)?;
    let Serve { data, listen, rate_limit, edge_limit, key, chains, confirmations } = serve;
    let chains = chains.iter().map(|url| crate::chain::secret_url(url)).collect::<Result<_, _>>()?;
    let relay =
        Relay::start(Config { listen, rate_limit, edge_limit, key, chains, confirmations, ..Config::new(data) })
            .await
            .map_err(|error| Error::new("relay", error))?;
    let (relay_pk, url) = (relay.public_key(), relay.url());
    out.show(&json!({"outcome": "ok", "relay_pk": relay_pk, "url": url}), || {
        vec![format!("Relay {relay_pk} is listening on {url}")]
    });
    interrupted.await;
    relay.stop().await;
    Ok(())
}
