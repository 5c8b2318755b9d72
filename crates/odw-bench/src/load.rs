//! The load that every relay gets alike: signed messages, each acknowledged to its sender and delivered to its receiver.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{Message, Utf8Bytes, protocol::WebSocketConfig},
};

use crate::{percentiles, process::Server};

/// A run ends after this long, or sooner if a line runs out of signed messages.
pub const RUN: Duration = Duration::from_secs(6);

pub struct Socket(pub WebSocketStream<TcpStream>);

impl Socket {
    pub async fn open(address: &str, path: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let config = Some(WebSocketConfig::default().read_buffer_size(2048));
        Ok(Self(client_async_with_config(format!("ws://{address}{path}"), stream, config).await?.0))
    }

    pub async fn send(&mut self, text: impl Into<Utf8Bytes>) -> Result<()> {
        Ok(self.0.send(Message::Text(text.into())).await?)
    }

    pub async fn text(&mut self) -> Result<Utf8Bytes> {
        loop {
            if let Message::Text(text) = self.0.next().await.context("the relay hung up")?? {
                return Ok(text);
            }
        }
    }
}

/// A conversation: two sockets, and messages that were signed beforehand.
pub trait Line: Send + 'static {
    /// Sends the next message, and waits for its acknowledgement and its delivery. Returns whether there was one.
    fn tell(&mut self) -> impl Future<Output = Result<bool>> + Send;
}

#[derive(Debug, Clone, Copy)]
pub struct Figures {
    pub lines: usize,
    pub per_second: f64,
    pub cpu_us: f64,
    pub p50: f64,
    pub p99: f64,
}

impl Figures {
    pub const HEAD: &str =
        "| Run | Conversations | Frames/s | Relay CPU per frame | p50 | p99 |\n|---|---|---|---|---|---|";

    pub fn show(self, run: &str) -> Self {
        let Self { lines, per_second, cpu_us, p50, p99 } = self;
        println!("| {run} | {lines} | {per_second:.0} | {cpu_us:.0} µs | {p50:.2} ms | {p99:.2} ms |");
        self
    }
}

/// With no `rate`, each line sends as soon as it has its answers. With one, messages fall due on a fixed schedule, and
/// each is timed from when it was due, so a relay that falls behind is not excused.
pub async fn drive<L: Line>(servers: &[&Server], lines: Vec<L>, rate: Option<f64>) -> Result<Figures> {
    let cpu = || servers.iter().map(|server| server.cpu()).sum::<Result<Duration>>();
    let (count, cpu_before, began, mut running) = (lines.len(), cpu()?, Instant::now(), JoinSet::new());
    for (place, mut line) in lines.into_iter().enumerate() {
        running.spawn(async move {
            let mut times = Vec::new();
            let talk = async {
                loop {
                    let turn = (times.len() * count + place) as f64;
                    let due = rate.map_or_else(Instant::now, |rate| began + Duration::from_secs_f64(turn / rate));
                    if rate.is_some() {
                        sleep_until(due).await;
                    }
                    if !line.tell().await? {
                        return anyhow::Ok(());
                    }
                    times.push(due.elapsed());
                }
            };
            timeout_at(began + RUN, talk).await.unwrap_or(Ok(())).map(|()| (times, line))
        });
    }
    let finished = running.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let (elapsed, times) = (began.elapsed(), finished.iter().flat_map(|(times, _)| times).copied().collect::<Vec<_>>());
    ensure!(!times.is_empty(), "no message was delivered");
    // Work that was put off counts too.
    servers.iter().try_for_each(|server| server.wait_for_record())?;
    let (frames, (p50, p99)) = (times.len() as f64, percentiles(times));
    let cpu_us = (cpu()? - cpu_before).as_secs_f64() * 1e6 / frames;
    Ok(Figures { lines: count, per_second: frames / elapsed.as_secs_f64(), cpu_us, p50, p99 })
}
