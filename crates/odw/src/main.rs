//! x
mod relay;
use clap::Parser;
#[derive(Parser)]
enum Cli {
    #[command(subcommand)]
    Relay(relay::RelayCommand),
}
async fn interrupted() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}
#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Cli::Relay(c) = Cli::parse();
    relay::run(c).await
}
