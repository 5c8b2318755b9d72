//! `odw relay`: the carrier's commands.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use odw_protocol::limits;
use odw_relay::{Config, Relay};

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
}

pub async fn run(RelayCommand::Serve(serve): RelayCommand) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    // Many systems start a process with room for a thousand sockets and allow far more.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let Serve { data, listen, rate_limit, edge_limit, key } = serve;
    let relay = Relay::start(Config { listen, rate_limit, edge_limit, key, ..Config::new(data) }).await?;
    println!("Relay {} is listening on {}", relay.public_key(), relay.url());
    crate::interrupted().await?;
    relay.stop().await;
    Ok(())
}
