//! Benchmarks of the `odw` binary that stands beside this one. All load goes to loopback, and is bounded in count.
//! Process figures come from `/proc`, so it runs on Linux.

#![allow(clippy::float_arithmetic, reason = "these are timings, not money")]

mod agent;
mod feeds;
mod handset;
mod process;
mod relay;

use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// Closed loop over WebSockets: each quote is verified, synced, acknowledged and delivered before the next is sent
    Relay {
        /// How many conversations to run at once; each figure is one run against a fresh relay
        #[arg(long, value_delimiter = ',', default_value = "1,200,2000")]
        conversations: Vec<usize>,
        /// Quotes in a run; a single conversation sends a tenth of them
        #[arg(long, default_value_t = 200_000)]
        frames: usize,
        /// Use sealed lines
        #[arg(long)]
        sealed: bool,
    },
    /// Two handsets and a relay, as three processes: deals, quotes and commands
    Handset,
    /// An agent: a deal through MCP, quoting under limits, and a halt over a thousand lines
    Agent,
    /// The public feeds, with 100,000 desks and 1,000,000 tape rows
    Feeds,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    match Benchmark::parse() {
        Benchmark::Relay { conversations, frames, sealed } => relay::run(&conversations, frames, sealed).await,
        Benchmark::Agent => agent::run(),
        Benchmark::Feeds => feeds::run().await,
        Benchmark::Handset => handset::run(),
    }
}

/// The 50th and 99th percentiles, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> (f64, f64) {
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    (at(50), at(99))
}
