//! Two handsets and a relay, each in its own process, driven through the socket and the command line.

use std::{
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use odw_handset::{
    Handset, Profile,
    api::{Call, Close, DealStatus, Deals, Mine, Outcome, Pickup, Quote, Reply, Request, Span},
    local::Connection,
};
use odw_protocol::ConvId;

use crate::{
    percentiles,
    process::{Server, odw},
};

const DEALS: usize = 500;
const COMMANDS: usize = 200;
const LINES: usize = 50;
const QUOTES_PER_LINE: usize = 400;

/// A profile with its handset running. The handset is stopped when this is dropped.
pub struct Desk {
    pub home: PathBuf,
    pub code: &'static str,
}

impl Desk {
    pub fn start(relay: &Server, code: &'static str) -> Result<Self> {
        let desk = Self { home: relay.folder.path().join("home"), code };
        desk.command(&["init", code, "--relay", &relay.address, "--no-passphrase"])?;
        desk.command(&["line", "start"])?;
        Ok(desk)
    }

    pub fn command(&self, args: &[&str]) -> Result<Duration> {
        let began = Instant::now();
        let status =
            odw()?.env("ODW_HOME", &self.home).args(["--as", self.code]).args(args).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "odw {args:?} failed");
        Ok(began.elapsed())
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(&self.home.join(self.code.to_lowercase()))?.context("the handset is not running")
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        let _ = self.command(&["line", "stop"]);
    }
}

pub fn open_line(taker: &mut Connection, maker: &mut Connection, code: &str, sealed: bool) -> Result<ConvId> {
    let call = Call { wait: Some(Span(0)), sealed, ..Call::new(code, "XAU-USD".parse()?) };
    let conv = taker.request(call)?.line.context("no line")?.conv;
    // The ring may still be on its way.
    retry("no_such_line", || maker.request(Pickup::new(conv))).map(|()| conv)
}

pub fn quote(conv: ConvId) -> Result<Quote> {
    Ok(Quote::firm(conv, "3344.5/3345.5".parse()?, "5".parse()?, Span(60_000)))
}

/// Quotes after a deal, whose CONFIRM may still be on its way to the quoter.
pub fn requote(maker: &mut Connection, conv: ConvId) -> Result<()> {
    let quote = quote(conv)?;
    retry("wrong_state", || maker.request(quote.clone()))
}

fn retry(code: &str, mut request: impl FnMut() -> Result<Reply, odw_handset::Error>) -> Result<()> {
    let mut results = (0..100_000).map(|_| request());
    results.find(|result| !result.as_ref().is_err_and(|error| error.code == code)).context("it never came")??;
    Ok(())
}

pub fn report(what: &str, times: Vec<Duration>) {
    let (p50, p99) = percentiles(times);
    println!("| {what} | p50 {p50:.2} ms, p99 {p99:.2} ms |");
}

pub async fn run() -> Result<()> {
    let relay = Server::relay()?;
    let (taker_desk, maker_desk) = (Desk::start(&relay, "TAKER")?, Desk::start(&relay, "MAKER")?);
    let (mut taker, mut maker) = (taker_desk.connect()?, maker_desk.connect()?);
    println!("| What | Result |\n|---|---|");
    let (conv, sealed) =
        (open_line(&mut taker, &mut maker, "MAKER", false)?, open_line(&mut taker, &mut maker, "MAKER", true)?);
    let mut times = [Vec::new(), Vec::new()];
    for (kind, conv) in [conv, sealed].into_iter().enumerate().cycle().take(2 * DEALS) {
        requote(&mut maker, conv)?;
        let began = Instant::now();
        let deal = taker.request(Mine::new(conv, "5".parse()?, "3346".parse()?))?.deal;
        times[kind].push(began.elapsed());
        ensure!(deal.is_some_and(|deal| deal.status == DealStatus::Confirmed), "a deal was not confirmed");
    }
    for (kind, times) in ["clear", "sealed"].into_iter().zip(times) {
        report(&format!("`mine` on the socket, from request to confirmed deal, on a {kind} line"), times);
    }

    let deal = taker
        .request(Deals::default())?
        .deals
        .into_iter()
        .flatten()
        .find(|deal| deal.conv == conv)
        .context("no deal")?;
    let file = relay.folder.path().join("deal.odw").display().to_string();
    let (exported, verified) =
        (taker_desk.command(&["export", &deal.deal_id, "-o", &file])?, taker_desk.command(&["verify", &file])?);
    let frames = deal.confirm_seq.unwrap_or_default();
    println!(
        "| `odw export`, then `odw verify`, of {frames} frames | {} ms, {} ms |",
        exported.as_millis(),
        verified.as_millis()
    );

    let line = conv.to_string();
    let commands: [&[&str]; 3] =
        [&["status"], &["deals"], &["quote", &line, "3344.5/3345.5", "--qty", "5", "--firm", "5s"]];
    for args in commands {
        let times = (0..COMMANDS).map(|_| maker_desk.command(args)).collect::<Result<_>>()?;
        report(&format!("`odw {}`, the whole process", args[0]), times);
    }

    // In turn, so that both kinds of line meet the same drift in the machine's speed.
    let mut rates = [Vec::new(), Vec::new()];
    for sealed in [false, true, true, false, false, true] {
        rates[usize::from(sealed)].push(quote_rate(&taker_desk, &maker_desk, "MAKER", sealed)?);
    }
    for (kind, rates) in ["clear", "sealed"].into_iter().zip(rates) {
        let mean = rates.iter().sum::<f64>() / rates.len() as f64;
        println!(
            "| One handset quoting on {LINES} {kind} lines, to another that checks and stores each | {mean:.0} quotes/s |"
        );
    }
    taker_desk.command(&["line", "stop"])?;
    deal_embedded(&taker_desk, &mut maker, conv).await
}

async fn deal_embedded(desk: &Desk, maker: &mut Connection, conv: ConvId) -> Result<()> {
    let profile = Profile::open(&desk.home.join(desk.code.to_lowercase()))?;
    let (taker, mut times) = (Handset::start(&profile, profile.unlock(None)?)?, Vec::new());
    for _ in 0..DEALS {
        requote(maker, conv)?;
        let began = Instant::now();
        let deal = taker.request(Mine::new(conv, "5".parse()?, "3346".parse()?)).await?.deal;
        times.push(began.elapsed());
        ensure!(deal.is_some_and(|deal| deal.status == DealStatus::Confirmed), "a deal was not confirmed");
    }
    report("`mine` in the SDK, from request to confirmed deal", times);
    taker.stop().await;
    Ok(())
}

/// Quotes a second from one handset, with a client on each line that waits for each acknowledgement.
pub fn quote_rate(taker: &Desk, maker: &Desk, code: &str, sealed: bool) -> Result<f64> {
    let lines = (0..LINES)
        .map(|_| Ok((open_line(&mut taker.connect()?, &mut maker.connect()?, code, sealed)?, maker.connect()?)));
    let (lines, began) = (lines.collect::<Result<Vec<_>>>()?, Instant::now());
    let stream = |(conv, mut client): (ConvId, Connection)| {
        for _ in 0..QUOTES_PER_LINE {
            ensure!(client.request(quote(conv)?)?.outcome == Outcome::Ok, "a quote was refused");
        }
        Ok(client.request(Request::End(Close::new(conv))).map(drop)?)
    };
    let threads: Vec<_> = lines.into_iter().map(|line| std::thread::spawn(move || stream(line))).collect();
    threads.into_iter().try_for_each(|thread| thread.join().ok().context("a client panicked")?)?;
    Ok((LINES * QUOTES_PER_LINE) as f64 / began.elapsed().as_secs_f64())
}
