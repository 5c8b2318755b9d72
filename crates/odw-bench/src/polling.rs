//! The relay with no socket: a frame is posted, and the other side reads it from a long poll that was waiting.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use odw_disk::wall_clock;
use odw_http::Client;
use odw_protocol::{
    PublicKey, SecretKey,
    message::{ToRelay, http_text},
};

use crate::{handset::report, process::Server, wire::Talk};

const QUOTES: usize = 5_000;

async fn converse(client: &Client, relay_pk: PublicKey, talk: Talk) -> Result<Vec<Duration>> {
    let pass = |key: &SecretKey, method, target: &str| {
        let ts = wall_clock();
        format!("ODW {}:{ts}:{}", key.public(), key.sign(&http_text(relay_pk, method, target, ts)))
    };
    let (Talk { script, keys: [maker, taker], conv, sockets, .. }, mut times) = (talk, Vec::new());
    drop(sockets);
    for (after, (_, text)) in (2..).zip(script) {
        let ToRelay::Frame(frame) = ToRelay::parse(&text)? else { continue };
        let target = format!("/pub/cdp_msg?conv={conv}&after={after}&wait=10");
        let poll = client.get(&target).header("authorization", pass(&taker, "GET", &target));
        let post = client.post(Some("/send"), &frame).header("authorization", pass(&maker, "POST", "/send"));
        let began = Instant::now();
        let (read, sent) = tokio::try_join!(client.send(poll), client.send(post))?;
        times.push(began.elapsed());
        ensure!(
            sent.status == 200 && String::from_utf8_lossy(&read.body).contains(&frame.sig.to_string()),
            "a frame was not delivered"
        );
    }
    Ok(times)
}

pub async fn run() -> Result<()> {
    let relay = Server::relay()?;
    let (client, status) = (Client::new(relay.address.parse()?)?, relay.http("GET", "/status", "")?);
    let relay_pk = status["relay_pk"].as_str().context("no key")?.parse()?;
    println!("| What | Result |\n|---|---|");
    for count in [1, 50] {
        let mut talks = Vec::new();
        for _ in 0..count {
            let mut talk = Talk::open([&relay; 2], false).await?;
            talks.push(talk.write_quotes(QUOTES / count).map(|()| talk)?);
        }
        let began = Instant::now();
        let times = try_join_all(talks.into_iter().map(|talk| converse(&client, relay_pk, talk))).await?.concat();
        report(
            &format!("Conversations: {count}, at {:.0} frames/s", QUOTES as f64 / began.elapsed().as_secs_f64()),
            times,
        );
    }
    Ok(())
}
