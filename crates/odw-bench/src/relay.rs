//! The relay, side by side with any Nostr relays, under one load.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use odw_disk::random;
use odw_protocol::{ConvId, Envelope, SecretKey, Verifier, verb::Verb};

use crate::{
    chart,
    load::{Figures, drive},
    nostr,
    process::Server,
    wire::{self, Traffic},
};

/// Signed for one run, over all its lines.
pub const FRAMES: usize = 200_000;
const LINE_MAX_FRAMES: usize = 25_000;
const IDLE_LINES: usize = 2_000;

/// The time of one strict signature check of a quote, which no relay can avoid.
pub fn signature_floor() -> Result<Duration> {
    const CHECKS: u32 = 20_000;
    let key = SecretKey::from_seed(&random());
    let frame = Envelope { conv: ConvId(random()), n: 1, prev: None, ts: 0, verb: Verb::Quote, body: wire::quote(1)? }
        .sign(&key);
    let (verifier, began) = (Verifier::new(frame.pk), Instant::now());
    ensure!(
        (0..CHECKS).all(|_| verifier.verifies(std::hint::black_box(&frame.body), &frame.sig)),
        "a good signature failed"
    );
    Ok(began.elapsed() / CHECKS)
}

pub async fn measure(relays: &[&Server], count: usize, traffic: Traffic, rate: Option<f64>) -> Result<Figures> {
    drive(relays, wire::lines(relays, count, (FRAMES / count).min(LINE_MAX_FRAMES), traffic).await?, rate).await
}

/// One relay's results.
pub struct Entrant {
    pub name: String,
    /// Its run with the most frames a second.
    pub peak: Figures,
    /// Its least CPU per frame, in any run.
    pub cpu_us: f64,
    pub alone: Figures,
    pub socket_kb: f64,
}

/// `command` starts a Nostr relay. With none, the relay is ours.
async fn lap(command: Option<&str>, count: usize) -> Result<Figures> {
    let server = command.map_or_else(Server::relay, Server::peer)?;
    match command {
        None => measure(&[&server], count, Traffic::Quotes, None).await,
        Some(_) => {
            drive(&[&server], nostr::lines(&server, count, (FRAMES / count).min(LINE_MAX_FRAMES)).await?, None).await
        }
    }
}

/// The first of its `runs` is of one conversation.
async fn sum_up(name: &str, command: Option<&str>, runs: &[Figures]) -> Result<Entrant> {
    let server = command.map_or_else(Server::relay, Server::peer)?;
    let empty_kb = server.resident_kb()?;
    let _held = match command {
        None => (wire::lines(&[&server], IDLE_LINES, 0, Traffic::Quotes).await?, Vec::new()),
        Some(_) => (Vec::new(), nostr::lines(&server, IDLE_LINES, 0).await?),
    };
    Ok(Entrant {
        name: name.into(),
        peak: *runs.iter().max_by(|a, b| a.per_second.total_cmp(&b.per_second)).context("no run")?,
        cpu_us: runs.iter().map(|run| run.cpu_us).fold(f64::INFINITY, f64::min),
        alone: runs[0],
        socket_kb: (server.resident_kb()? - empty_kb) / (2 * IDLE_LINES) as f64,
    })
}

pub async fn run(counts: &[usize], peers: &[String], chart_file: Option<&Path>) -> Result<()> {
    let floor_us = signature_floor()?.as_secs_f64() * 1e6;
    println!("{}", Figures::HEAD);
    let (mut field, mut entrants) = (vec![("ODW", None, Vec::new())], Vec::new());
    for peer in peers {
        let (name, command) = peer.split_once('=').context("a peer is NAME=COMMAND")?;
        field.push((name, Some(command), Vec::new()));
    }
    // In turn, so that all meet the same drift in the machine's speed.
    for &count in [1].iter().chain(counts) {
        for (name, command, runs) in &mut field {
            runs.push(lap(*command, count).await?.show(name));
        }
    }
    for (name, command, runs) in &field {
        entrants.push(sum_up(name, *command, runs).await?);
    }
    let Figures { lines, per_second, .. } = entrants[0].peak;
    for (name, traffic, rate) in [
        ("ODW, the mix", Traffic::Mix, None),
        ("ODW, open loop at half of peak", Traffic::Quotes, Some(per_second / 2.0)),
        ("ODW, the mix in that open loop", Traffic::Mix, Some(per_second / 2.0)),
    ] {
        measure(&[&Server::relay()?], lines, traffic, rate).await?.show(name);
    }
    println!(
        "\n| Relay | Peak frames/s | Least CPU per frame | One conversation, p50 / p99 | Memory per socket |\n|---|---|---|---|---|"
    );
    for Entrant { name, peak, cpu_us, alone, socket_kb } in &entrants {
        let (rate, Figures { p50, p99, .. }) = (peak.per_second, alone);
        println!("| {name} | {rate:.0} | {cpu_us:.0} µs | {p50:.2} / {p99:.2} ms | {socket_kb:.1} KB |");
    }
    println!("| One signature check | | {floor_us:.1} µs | | |");
    Ok(chart_file.map_or(Ok(()), |file| std::fs::write(file, chart::draw(&entrants)))?)
}
