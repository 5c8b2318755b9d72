//! The socket to the relay: connecting, the hello, relay time, and connecting again for as long as it takes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant},
};

use futures_util::{SinkExt, StreamExt};
use odw_protocol::{
    Millis, SecretKey,
    limits::PING_EVERY_MS,
    message::{FromRelay, Hello, ToRelay, hello_text},
};
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::{
    Connector, connect_async_tls_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use crate::{Error, Settings, dealer::Input, handset::Mail};

/// Three missed pings mean that the socket is dead, even if the network has not said so.
const SILENCE: Duration = Duration::from_millis(3 * PING_EVERY_MS);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF_FIRST: Duration = Duration::from_millis(50);
const BACKOFF_MAX: Duration = Duration::from_secs(2);

/// A local time that never jumps, and how far relay time is ahead of it.
#[derive(Debug)]
pub struct Clock {
    started: (Instant, Millis),
    offset: AtomicI64,
}

impl Clock {
    pub fn new() -> Self {
        Self { started: (Instant::now(), odw_disk::wall_clock()), offset: AtomicI64::new(0) }
    }

    pub fn local(&self) -> Millis {
        self.started.1 + Millis::try_from(self.started.0.elapsed().as_millis()).unwrap_or(0)
    }

    pub fn relay(&self) -> Millis {
        self.local().saturating_add_signed(self.offset.load(Ordering::Relaxed))
    }

    /// The reading is old by the time that it took to get here, which can only shorten our quotes.
    pub fn set(&self, relay_now: Millis) -> Input {
        let offset = relay_now.min(1 << 53).checked_signed_diff(self.local()).unwrap_or(0);
        self.offset.store(offset, Ordering::Relaxed);
        Input::Offset(offset)
    }
}

pub struct Link {
    pub key: SecretKey,
    pub settings: Settings,
    pub clock: Arc<Clock>,
    pub mail: mpsc::Sender<Mail>,
}

impl Link {
    pub async fn run(self) {
        let mut backoff = BACKOFF_FIRST;
        loop {
            let began = Instant::now();
            let Err(error) = self.converse().await;
            if self.mail.send(Input::Disconnected(error.message).into()).await.is_err() {
                return;
            }
            backoff = if began.elapsed() > BACKOFF_MAX { BACKOFF_FIRST } else { (2 * backoff).min(BACKOFF_MAX) };
            // The jitter keeps a relay's handsets from all coming back at the same instant.
            tokio::time::sleep(backoff / 2 + backoff * u32::from(odw_disk::random::<1>()[0]) / 512).await;
        }
    }

    async fn converse(&self) -> Result<std::convert::Infallible, Error> {
        let relay = &self.settings.relay;
        let lost = |error: &dyn std::error::Error| {
            Error::caused("offline", &format!("cannot reach the relay at {relay}"), error)
        };
        let hung_up = || Error::new("offline", format!("the relay at {relay} closed the connection"));
        let config = WebSocketConfig::default().read_buffer_size(16 * 1024);
        let connecting =
            connect_async_tls_with_config(relay.socket(), Some(config), true, Some(Connector::Rustls(relay.0.tls()?)));
        let (socket, _) = timeout(CONNECT_TIMEOUT, connecting).await.map_err(|e| lost(&e))?.map_err(|e| lost(&e))?;
        let (mut sink, mut stream) = socket.split();
        // Each socket has its own queue, so that nothing meant for a dead one goes out before the next has resumed.
        // The dealer bounds it: a line has only so many frames out.
        let (wire, mut queue) = mpsc::unbounded_channel::<ToRelay>();
        let writing = async {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, 256).await > 0 {
                for message in batch.drain(..) {
                    sink.feed(Message::text(message.to_text())).await.map_err(|error| lost(&error))?;
                }
                sink.flush().await.map_err(|error| lost(&error))?;
            }
            Err(hung_up())
        };
        let reading = async {
            loop {
                let next = timeout(SILENCE, stream.next()).await.map_err(|error| lost(&error))?;
                let mail = match next.ok_or_else(hung_up)?.map_err(|error| lost(&error))? {
                    Message::Text(text) => self.read(&text, &wire)?,
                    Message::Ping(now) => match str::from_utf8(&now).ok().and_then(|now| now.parse().ok()) {
                        Some(now) => self.clock.set(now).into(),
                        None => continue,
                    },
                    _ => continue,
                };
                self.mail.send(mail).await.map_err(|_| hung_up())?;
            }
        };
        tokio::select! {
            ended = writing => ended,
            ended = reading => ended,
        }
    }

    fn read(&self, text: &str, wire: &mpsc::UnboundedSender<ToRelay>) -> Result<Mail, Error> {
        let (relay, pinned) = (&self.settings.relay, self.settings.relay_pk);
        let unreadable = |_| Error::new("offline", format!("the relay at {relay} sent something that is not ODW"));
        match serde_json::from_str(text).map_err(unreadable)? {
            FromRelay::Challenge { relay_pk, .. } if relay_pk != pinned => {
                let (found, pinned) = (relay_pk.short(), pinned.short());
                Err(Error::new("offline", format!("the relay at {relay} has key {found}, not the pinned {pinned}")))
            }
            FromRelay::Challenge { nonce, now, .. } => {
                let (pk, sig) = (self.key.public(), self.key.sign(&hello_text(pinned, &nonce)));
                let _ = wire.send(ToRelay::Hello(Hello {
                    pk,
                    sig,
                    supervise: Some(true),
                    mandate: None,
                    drop_quotes: Some(true),
                }));
                Ok(self.clock.set(now).into())
            }
            welcome @ FromRelay::Welcome { .. } => Ok(Mail::Connected(wire.clone(), Input::Relay(Box::new(welcome)))),
            message => Ok(Input::Relay(Box::new(message)).into()),
        }
    }
}
