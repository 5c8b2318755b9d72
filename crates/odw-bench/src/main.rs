//! Benchmarks of the `odw` binary that stands beside this one. All load goes to loopback, and is bounded in count.
//! Process figures come from `/proc`, so it runs on Linux.

#![allow(clippy::float_arithmetic, reason = "these are timings, not money")]

mod agent;
mod audit;
mod chart;
mod feeds;
mod handset;
mod load;
mod nostr;
mod polling;
mod process;
mod relay;
mod stores;
mod strain;
mod wire;

use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// The relay over WebSockets, beside any Nostr relays: closed loop, a realistic mix, and open loop
    Relay {
        /// How many conversations to run at once, after one alone; each figure is one run against a fresh relay
        #[arg(long, value_delimiter = ',', default_value = "50,200,400,2000,4000")]
        conversations: Vec<usize>,
        /// A Nostr relay: a name, and a shell command that listens on 127.0.0.1:$PORT and keeps its data in $DIR
        #[arg(long, value_name = "NAME=COMMAND")]
        peer: Vec<String>,
        /// Draw the results in this SVG file
        #[arg(long, value_name = "FILE")]
        chart: Option<std::path::PathBuf>,
    },
    /// Honest lines beside 15,000 idle sockets, a client that floods, and one that never reads
    Strain,
    /// `odw verify` and `odw relay check`
    Audit,
    /// `POST /send` and long polls
    Polling,
    /// One node, then three, on PostgreSQL
    Postgres {
        /// An empty database on this machine
        url: String,
    },
    /// Start-up and throughput with 10 million frames on record, which take 8 GB of disk
    LongRecord,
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
        Benchmark::Relay { conversations, peer, chart } => relay::run(&conversations, &peer, chart.as_deref()).await,
        Benchmark::Polling => polling::run().await,
        Benchmark::Strain => strain::run().await,
        Benchmark::Audit => audit::run().await,
        Benchmark::Postgres { url } => stores::postgres(&url).await,
        Benchmark::LongRecord => stores::long_record().await,
        Benchmark::Agent => agent::run(),
        Benchmark::Feeds => feeds::run().await,
        Benchmark::Handset => handset::run().await,
    }
}

/// The 50th and 99th percentiles, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> (f64, f64) {
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    (at(50), at(99))
}
