//! What honest lines feel of many idle sockets, of a client that floods, and of one that never reads.

use anyhow::Result;
use futures_util::{SinkExt, StreamExt};
use odw_disk::random;
use odw_protocol::SecretKey;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use crate::{
    load::{Figures, RUN, drive},
    process::Server,
    wire::{self, Talk, Traffic},
};

const IDLE_SOCKETS: usize = 15_000;
/// The published rate limit allows each line 3 frames a second, and this stays under it.
const LINES: usize = 800;
const PER_SECOND: f64 = 2_000.0;
const FLOOD_FRAMES: usize = 250_000;

/// Sends well-signed quotes as fast as the relay takes them, for one run, from a thread of its own.
async fn flood(talk: Talk, reads: bool) {
    let [maker, _taker] = talk.sockets;
    let (mut sink, answers) = maker.0.split();
    let mut frames = futures_util::stream::iter(talk.script).map(|(_, frame)| Ok(Message::Text(frame)));
    let reading = answers.take(if reads { usize::MAX } else { 0 }).count();
    let _ =
        timeout(RUN, async { tokio::join!(sink.send_all(&mut frames), reading, std::future::pending::<()>()) }).await;
}

async fn beside(relay: &Server, name: &str, flooder_reads: Option<bool>) -> Result<()> {
    let lines = wire::lines(&[relay], LINES, 20, Traffic::Quotes).await?;
    let mut flooder = None;
    if let Some(reads) = flooder_reads {
        let mut talk = Talk::open([relay; 2], false).await?;
        talk.write_quotes(FLOOD_FRAMES)?;
        let runtime = tokio::runtime::Handle::current();
        flooder = Some(tokio::task::spawn_blocking(move || runtime.block_on(flood(talk, reads))));
    }
    drive(&[relay], lines, Some(PER_SECOND)).await?.show(name);
    Ok(futures_util::future::OptionFuture::from(flooder).await.transpose().map(drop)?)
}

pub async fn run() -> Result<()> {
    println!("{}", Figures::HEAD);
    let relay = Server::relay_with(&[])?;
    beside(&relay, "Alone", None).await?;
    beside(&relay, "Beside a client that floods", Some(true)).await?;
    beside(&relay, "Beside one that floods and never reads", Some(false)).await?;
    let (relay, mut idle) = (Server::relay_with(&[])?, Vec::new());
    let empty_kb = relay.resident_kb()?;
    for _ in 0..IDLE_SOCKETS {
        // Reading is what answers the relay's pings.
        idle.push(tokio::spawn(wire::connect(&relay.address, &SecretKey::from_seed(&random())).await?.0.count()));
    }
    let socket_kb = (relay.resident_kb()? - empty_kb) / IDLE_SOCKETS as f64;
    beside(&relay, &format!("Beside {IDLE_SOCKETS} idle sockets"), None).await?;
    let held = idle.iter().filter(|socket| !socket.is_finished()).count();
    println!("\nIdle sockets still open: {held}, at {socket_kb:.1} KB each.");
    Ok(())
}
