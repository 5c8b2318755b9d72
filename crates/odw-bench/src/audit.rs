//! `odw verify` and `odw relay check`, against the rate at which every core checks signatures and does nothing else.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use odw_protocol::{Tid, evidence::Evidence, message::Delivery};

use crate::{
    process::{Server, memory_kb, odw},
    relay::{measure, signature_floor},
    wire::{Talk, Traffic},
};

const QUOTES_IN_FILE: usize = 20_000;

/// Signature checks a second, on every core at once.
fn ceiling() -> Result<f64> {
    let threads: Vec<_> =
        (0..std::thread::available_parallelism()?.get()).map(|_| std::thread::spawn(signature_floor)).collect();
    threads.into_iter().map(|thread| Ok(1.0 / thread.join().ok().context("a check panicked")??.as_secs_f64())).sum()
}

fn report(what: &str, args: &[&str], signatures: u64) -> Result<()> {
    let (ceiling, began) = (ceiling()?, Instant::now());
    let (mut child, mut peak_kb) = (odw()?.args(args).stdout(Stdio::null()).spawn()?, 0.0);
    while child.try_wait()?.is_none() {
        peak_kb = memory_kb(&child, "VmHWM:").unwrap_or(peak_kb);
        std::thread::sleep(Duration::from_millis(5));
    }
    ensure!(child.wait()?.success(), "odw {args:?} failed");
    let rate = signatures as f64 / began.elapsed().as_secs_f64();
    println!("| {what} | {signatures} | {rate:.0} | {:.0}% | {:.0} MB |", 100.0 * rate / ceiling, peak_kb / 1e3);
    Ok(())
}

pub async fn run() -> Result<()> {
    println!("| Command | Signatures | A second | Of every core's bare rate | Peak memory |\n|---|---|---|---|---|");
    let relay = Server::relay()?;
    let mut talk = Talk::open([&relay; 2], false).await?;
    talk.write_quotes(QUOTES_IN_FILE)?;
    talk.write_deal();
    while talk.deliver().await?.is_some() {}
    relay.wait_for_record()?;
    let record = rusqlite::Connection::open(relay.folder.path().join("relay/record.db"))?;
    let mut rows = record.prepare("SELECT message FROM cdp_msg ORDER BY seq")?;
    let rows = rows.query_map([], |row| row.get::<_, String>(0))?;
    let frames = rows.map(|text| Ok(serde_json::from_str(&text?)?)).collect::<Result<Vec<Delivery>>>()?;
    let [.., hit, done, _] = &frames[..] else { anyhow::bail!("no deal") };
    let (hit_seq, tid) = (hit.seq, Tid::derive(hit.conv, done.seq, hit.chain));
    let notary = relay.http("GET", "/status", "")?["relay_pk"].as_str().context("no key")?.parse()?;
    let (file, data) = (
        relay.folder.path().join("deal.odw").display().to_string(),
        relay.folder.path().join("relay").display().to_string(),
    );
    std::fs::write(&file, Evidence::new(notary, hit_seq, Some(tid), &[], frames).to_text())?;
    let count = "SELECT count(*) + count(message ->> 'receipt') FROM cdp_msg";
    let signatures = || record.query_row(count, [], |row| row.get(0));
    report("`odw verify`, one file", &["verify", &file], signatures()?)?;
    for _ in 0..2 {
        measure(&[&relay], 200, Traffic::Mix, None).await?;
        report("`odw relay check`", &["relay", "check", "--data", &data], signatures()?)?;
    }
    Ok(())
}
