//! The relay under a closed loop of pre-signed quotes, with one sender and one receiver socket a conversation.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use odw_disk::{random, wall_clock};
use odw_protocol::{
    Amount, ConvId, Envelope, Json, Nonce, SecretKey, Verifier,
    document::{Desk, Document},
    message::{FromRelay, Hello, ToRelay, hello_text},
    object, seal_context,
    verb::Verb,
};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{Message, Utf8Bytes, protocol::WebSocketConfig},
};

use crate::{percentiles, process::Relay};

struct Dealer {
    key: SecretKey,
    socket: WebSocketStream<TcpStream>,
}

impl Dealer {
    async fn join(relay: &Relay) -> Result<Self> {
        let key = SecretKey::from_seed(&random());
        let (pk, code) = (key.public(), key.public().to_string()[..16].to_owned());
        let desk = Desk { operator_pk: pk, code, name: None, attestation: None, recovery_pk: None, ts: wall_clock() };
        relay.http("POST", "/reg/desk", &desk.sign(&key).to_string())?;
        let stream = TcpStream::connect(&relay.address).await?;
        stream.set_nodelay(true)?;
        let config = Some(WebSocketConfig::default().read_buffer_size(2048));
        let mut dealer = Self {
            key,
            socket: client_async_with_config(format!("ws://{}/ws", relay.address), stream, config).await?.0,
        };
        let FromRelay::Challenge { nonce, relay_pk, .. } = serde_json::from_str(&dealer.text().await?)? else {
            bail!("no challenge")
        };
        let sig = dealer.key.sign(&hello_text(relay_pk, &nonce));
        let hello = ToRelay::Hello(Hello { pk, sig, supervise: None, mandate: None, drop_quotes: None });
        dealer.socket.send(Message::text(hello.to_text())).await?;
        ensure!(dealer.text().await?.contains("welcome"), "no welcome");
        Ok(dealer)
    }

    async fn text(&mut self) -> Result<Utf8Bytes> {
        loop {
            if let Message::Text(text) = self.socket.next().await.context("the relay hung up")?? {
                return Ok(text);
            }
        }
    }

    fn sign(&self, conv: ConvId, n: u64, verb: Verb, body: Json) -> Utf8Bytes {
        ToRelay::Frame(Envelope { conv, n, prev: None, ts: wall_clock(), verb, body }.sign(&self.key)).to_text().into()
    }

    /// Sends a frame, and waits for both its delivery and its acknowledgement.
    async fn tell(&mut self, other: &mut Self, frame: Utf8Bytes) -> Result<()> {
        self.socket.send(Message::Text(frame)).await?;
        let acknowledgement = self.text().await?;
        ensure!(acknowledgement.starts_with(r#"{"op":"frame""#), "refused: {acknowledgement}");
        ensure!(other.text().await? == acknowledgement, "the two sides got different frames");
        Ok(())
    }
}

fn quote(n: u64) -> Result<Json> {
    let price = |cents: u64| Amount::from_parts((cents + n % 997).into(), -2);
    Ok(
        object! {"bid": price(334_450)?, "offer": price(334_550)?, "qty": 5, "firm": true, "valid_until": wall_clock() + 600_000},
    )
}

/// The time of one strict signature check of a quote, which no relay can avoid.
fn signature_floor() -> Result<Duration> {
    const CHECKS: u32 = 20_000;
    let key = SecretKey::from_seed(&random());
    let frame =
        Envelope { conv: ConvId(random()), n: 1, prev: None, ts: 0, verb: Verb::Quote, body: quote(1)? }.sign(&key);
    let (verifier, began) = (Verifier::new(frame.pk), Instant::now());
    ensure!(
        (0..CHECKS).all(|_| verifier.verifies(std::hint::black_box(&frame.body), &frame.sig)),
        "a good signature failed"
    );
    Ok(began.elapsed() / CHECKS)
}

pub async fn run(counts: &[usize], frames: usize, sealed: bool) -> Result<()> {
    println!("One signature check: {:.1} µs\n", signature_floor()?.as_secs_f64() * 1e6);
    println!(
        "| Conversations | Frames/s | Relay CPU per frame | p50 | p99 | Memory per socket | Record caught up after |"
    );
    println!("|---|---|---|---|---|---|---|");
    for &count in counts {
        measure(count, if count == 1 { frames / 10 } else { frames } / count.max(1), sealed).await?;
    }
    Ok(())
}

async fn measure(count: usize, each: usize, sealed: bool) -> Result<()> {
    let relay = Relay::start()?;
    let empty_kb = relay.resident_kb()?;
    let mut lines = Vec::new();
    for _ in 0..count {
        let (mut maker, mut taker, conv) = (Dealer::join(&relay).await?, Dealer::join(&relay).await?, ConvId(random()));
        let [takers_half, makers_half] = [&taker, &maker].map(|dealer| sealed.then(|| dealer.key.x25519_public()));
        let call =
            object! {"callee": maker.key.public(), "instrument": "XAU-USD", "sealed": sealed, "x25519_pk": takers_half};
        let call = taker.sign(conv, 1, Verb::Call, call);
        let (key, context) = (
            takers_half.and_then(|half| maker.key.agree(half, &conv.to_string())),
            seal_context(conv, Verb::Quote, maker.key.public()),
        );
        let body = |n| {
            quote(n)
                .map(|plain| key.as_ref().map_or(plain.clone(), |key| key.seal_body(&context, Nonce(random()), &plain)))
        };
        taker.tell(&mut maker, call).await?;
        maker.tell(&mut taker, maker.sign(conv, 1, Verb::Pickup, object! {"x25519_pk": makers_half})).await?;
        let quotes =
            (2..).take(each).map(|n| Ok(maker.sign(conv, n, Verb::Quote, body(n)?))).collect::<Result<Vec<_>>>()?;
        lines.push((maker, taker, quotes));
    }
    let socket_kb = (relay.resident_kb()? - empty_kb) / (2 * count) as f64;

    let (cpu_before, began) = (relay.cpu()?, Instant::now());
    let mut running = tokio::task::JoinSet::new();
    for (mut maker, mut taker, quotes) in lines {
        running.spawn(async move {
            let mut times = Vec::with_capacity(quotes.len());
            for quote in quotes {
                let sent = Instant::now();
                maker.tell(&mut taker, quote).await?;
                times.push(sent.elapsed());
            }
            anyhow::Ok((times, maker, taker))
        });
    }
    let finished = running.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let elapsed = began.elapsed();
    while relay.http("GET", "/status", "")?["unshipped"] != 0 {
        ensure!(began.elapsed() < elapsed + Duration::from_secs(60), "the record never caught up");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let (lag, frames) = ((began.elapsed() - elapsed).as_secs_f64(), (count * each) as f64);
    let (rate, cpu) = (frames / elapsed.as_secs_f64(), (relay.cpu()? - cpu_before).as_secs_f64() * 1e6 / frames);
    let (p50, p99) = percentiles(finished.iter().flat_map(|(times, ..)| times.iter().copied()).collect());
    // Two sockets are lost in the noise of a process's first allocations.
    let memory = if count < 100 { "-".into() } else { format!("{socket_kb:.1} KB") };
    println!("| {count} | {rate:.0} | {cpu:.0} µs | {p50:.2} ms | {p99:.2} ms | {memory} | {lag:.1} s |");
    Ok(())
}
