//! One socket, be it a WebSocket or a tunnel: the hello, then a reader that verifies frames and a writer that drains the outbox.
//!
//! The two run side by side, so a dealer who is slow to read can still withdraw a quote.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::extract::ws::{CloseFrame, Message, close_code};
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use odw_listen::Window;
use odw_protocol::{
    Frame, Refusal, Seq, VerifiedFrame, Verifier,
    limits::{PING_EVERY_MS, RATE_DEFAULT_FRAMES, SILENCE_MAX_MS},
    message::{FromRelay, Hello, Presence, Reject, Sync, ToRelay, hello_text},
};
use tokio::time::{Instant, interval_at, timeout};

use crate::{
    Shared,
    exchange::Socket,
    history::Snapshot,
    outbox::{Item, Outbox},
    sequencer::Command,
};

/// What a socket's messages are read from.
pub trait Incoming: Stream<Item = Result<Message, axum::Error>> + Unpin {}

impl<T: Stream<Item = Result<Message, axum::Error>> + Unpin> Incoming for T {}

/// In one rate window: the heartbeats of several hundred agents.
const NOTES_MAX_PER_SOCKET: u32 = 2_000;

/// In one rate window. Each is answered, so a client that never reads would fill our memory with pongs.
const PINGS_MAX_PER_SOCKET: u32 = 100;

/// In one rate window. Each further refusal costs its socket a pause, so a flood slows nobody but its sender.
const REFUSALS_FREE_PER_SOCKET: u32 = 1_000;
const REFUSAL_PAUSE: Duration = Duration::from_micros(200);
/// A socket with more to read lets the others go first after this many messages.
const TURN_MESSAGES: u8 = 8;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

pub async fn serve<S: Sink<Message> + Unpin>(mut sink: S, mut stream: impl Incoming, shared: Arc<Shared>) {
    // Boxed, like every rare step here, so that an idle socket does not pay for its state.
    let greeting = Box::pin(timeout(Duration::from_millis(SILENCE_MAX_MS), greet(&mut sink, &mut stream, &shared)));
    let Ok(Some((socket, verifier))) = greeting.await else { return };
    let (heard, _open) = (AtomicBool::new(false), shared.sockets.subscribe());
    let cause = tokio::select! {
        biased;
        () = socket.outbox.closed() => None,
        _ = write(&mut sink, &socket.outbox, &shared) => None,
        cause = read(&mut stream, &socket, verifier, &shared, &heard) => cause,
        () = keep_alive(&socket.outbox, &heard) => None,
    };
    Box::pin(async {
        shared.sequencer.send(Command::Disconnect(socket)).await;
        hang_up(&mut sink, cause).await;
    })
    .await;
}

async fn hang_up<S: Sink<Message> + Unpin>(sink: &mut S, cause: Option<CloseFrame>) {
    let closing = async {
        if cause.is_some() {
            sink.feed(Message::Close(cause)).await?;
        }
        sink.close().await
    };
    let _ = timeout(Duration::from_secs(1), closing).await;
}

/// The next message, or why the socket must close.
async fn receive(
    stream: &mut impl Incoming,
    pings: &mut Window,
    shared: &Shared,
) -> Result<Message, Option<CloseFrame>> {
    let because = |code, reason: &'static str| Err(Some(CloseFrame { code, reason: reason.into() }));
    match stream.next().await {
        Some(Ok(Message::Ping(_))) if pings.admit(PINGS_MAX_PER_SOCKET, (shared.config.clock)()).is_err() => {
            because(close_code::POLICY, "too many pings")
        }
        // The web framework hides the error's type.
        Some(Err(error)) if error.to_string().contains("too long") => {
            because(close_code::SIZE, "a message may hold 64 KiB")
        }
        Some(Ok(Message::Close(_)) | Err(_)) | None => Err(None),
        Some(Ok(message)) => Ok(message),
    }
}

async fn greet<S: Sink<Message> + Unpin>(
    sink: &mut S,
    stream: &mut impl Incoming,
    shared: &Shared,
) -> Option<(Arc<Socket>, Verifier)> {
    let (nonce, relay_pk) = (odw_disk::nonce(), shared.relay_pk);
    let challenge = FromRelay::Challenge { nonce: nonce.clone(), relay_pk, now: (shared.config.clock)() };
    sink.send(Message::text(challenge.to_text())).await.ok()?;
    let mut pings = Window::default();
    let first = loop {
        match receive(stream, &mut pings, shared).await {
            Ok(Message::Ping(_) | Message::Pong(_)) => {}
            Ok(message) => break message,
            Err(cause) => {
                hang_up(sink, cause).await;
                return None;
            }
        }
    };
    let welcomed = async {
        let ToRelay::Hello(hello) = ToRelay::parse(first.to_text().unwrap_or_default())? else {
            return Err(Refusal::Malformed("the first message must be a hello".into()));
        };
        let Hello { pk, sig, supervise, mandate, drop_quotes } = hello;
        let verifier = Verifier::new(pk);
        if !verifier.verifies(&hello_text(relay_pk, &nonce), &sig) {
            return Err(Refusal::BadSignature);
        }
        let socket = Arc::new(Socket {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            pk,
            supervise: supervise == Some(true) || mandate.is_some(),
            drop_quotes: drop_quotes == Some(true),
            outbox: Outbox::default(),
            refusals: 0.into(),
        });
        let joining = Arc::clone(&socket);
        if let Err(refusal) = shared.sequencer.ask(|exchange| Ok(exchange.connect(joining)?)).await {
            shared.sequencer.send(Command::Disconnect(socket)).await;
            return Err(refusal);
        }
        Ok((socket, verifier))
    };
    match welcomed.await {
        Ok(welcomed) => Some(welcomed),
        Err(refusal) => {
            let reject = FromRelay::Reject(Reject::new(&refusal, None, None));
            sink.send(Message::text(reject.to_text())).await.ok()?;
            sink.close().await.ok().and(None)
        }
    }
}

/// Verifies a frame that came from the holder of `verifier`'s key.
pub fn verify_from(frame: Frame, verifier: &Verifier) -> Result<VerifiedFrame, (Refusal, Reject)> {
    let (refusal, (conv, n)) = match frame.verify(std::slice::from_ref(verifier)) {
        Ok(frame) if frame.signed.pk == verifier.key() => return Ok(frame),
        Ok(frame) => (Refusal::WrongSender, (Some(frame.conv), Some(frame.n))),
        Err(refused) => (refused.0, refused.1.claimed_address()),
    };
    let reject = Reject::new(&refusal, conv, n);
    Err((refusal, reject))
}

async fn read(
    stream: &mut impl Incoming,
    socket: &Arc<Socket>,
    verifier: Verifier,
    shared: &Shared,
    heard: &AtomicBool,
) -> Option<CloseFrame> {
    let ([mut presences, mut notes, mut pings, mut refusals], mut turn): ([Window; 4], u8) = Default::default();
    let refuse = |refusal: Refusal, conv| Command::Reject(Reject::new(&refusal, conv, None), Arc::clone(socket));
    loop {
        let message = match receive(stream, &mut pings, shared).await {
            Ok(message) => message,
            Err(cause) => return cause,
        };
        heard.store(true, Ordering::Relaxed);
        let mut is_excess = |_: &u32| refusals.admit(REFUSALS_FREE_PER_SOCKET, (shared.config.clock)()).is_err();
        turn = (turn + 1) % TURN_MESSAGES;
        if turn == 0 {
            match (0..socket.refusals.swap(0, Ordering::Relaxed)).filter(&mut is_excess).map(|_| REFUSAL_PAUSE).sum() {
                Duration::ZERO => tokio::task::yield_now().await,
                pause => Box::pin(tokio::time::sleep(pause)).await,
            }
        }
        let parsed = match message {
            Message::Text(text) => ToRelay::parse(&text).map_err(Refusal::from),
            Message::Binary(_) => Err(Refusal::Malformed("messages must be text".into())),
            Message::Ping(_) | Message::Pong(_) | Message::Close(_) => continue,
        };
        let socket = Arc::clone(socket);
        let command = match parsed {
            Ok(ToRelay::Frame(frame)) => match verify_from(frame, &verifier) {
                Ok(frame) => Command::Frame(Box::new(frame), socket),
                Err((_, reject)) => Command::Reject(reject, socket),
            },
            Ok(ToRelay::Resume { conv, after }) => {
                match Box::pin(shared.sequencer.ask(move |exchange| exchange.resume(socket, conv, after))).await {
                    Ok(()) => continue,
                    Err(refusal) => refuse(refusal, Some(conv)),
                }
            }
            Ok(ToRelay::Presence(presence @ Presence { pk: Some(_), note: Some(_), .. })) => {
                let Ok(()) = notes.admit(NOTES_MAX_PER_SOCKET, (shared.config.clock)()) else { continue };
                Command::Presence(socket.pk, presence)
            }
            // Presence is a courtesy, so a flood of it is dropped without a word.
            Ok(ToRelay::Presence(_)) if presences.admit(RATE_DEFAULT_FRAMES, (shared.config.clock)()).is_err() => {
                continue;
            }
            Ok(ToRelay::Presence(presence)) => {
                Command::Presence(socket.pk, Presence { connected: None, note: None, ..presence })
            }
            Ok(ToRelay::Hello(_)) => refuse(Refusal::WrongState("this socket has already said hello"), None),
            Err(refusal) => refuse(refusal, None),
        };
        if !shared.sequencer.send(command).await {
            return None;
        }
    }
}

async fn write<S: Sink<Message> + Unpin>(sink: &mut S, outbox: &Outbox, shared: &Shared) -> Result<(), S::Error> {
    loop {
        for item in outbox.take().await {
            match item {
                Item::Text(text) => sink.feed(Message::Text(text)).await?,
                Item::Close => return sink.flush().await,
                Item::Replay(snapshot, after) => Box::pin(replay(sink, *snapshot, after, shared)).await?,
                // A ping carries relay time, so that a handset's offset never drifts.
                Item::Ping => sink.feed(Message::Ping((shared.config.clock)().to_string().into())).await?,
            }
        }
        sink.flush().await?;
    }
}

async fn replay<S: Sink<Message> + Unpin>(
    sink: &mut S,
    snapshot: Snapshot,
    mut after: Seq,
    shared: &Shared,
) -> Result<(), S::Error> {
    let last = loop {
        match shared.history.frames(&snapshot, after).await {
            Ok(page) if page.is_empty() => break FromRelay::Sync(Sync { resumed: true, ..snapshot.sync }),
            Ok(page) => {
                after += page.len() as Seq;
                for text in page {
                    sink.feed(Message::text(text)).await?;
                }
            }
            Err(refusal) => break FromRelay::Reject(Reject::new(&refusal, Some(snapshot.sync.conv), None)),
        }
    };
    sink.feed(Message::text(last.to_text())).await
}

/// Pings, and returns when the socket has been silent for too long.
async fn keep_alive(outbox: &Outbox, heard: &AtomicBool) {
    let period = Duration::from_millis(PING_EVERY_MS);
    let (mut ticks, mut silence) = (interval_at(Instant::now() + period, period), 0);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    while silence < SILENCE_MAX_MS {
        ticks.tick().await;
        silence = if heard.swap(false, Ordering::Relaxed) { 0 } else { silence + PING_EVERY_MS };
        outbox.push(Item::Ping);
        outbox.wake();
    }
}
