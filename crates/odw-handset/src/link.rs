//! The socket to the relay: connecting, the hello, relay time, and connecting again for as long as it takes.

use std::{
    convert::Infallible,
    io::ErrorKind,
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
use serde_json::value::RawValue;
use tokio::{net::TcpStream, sync::mpsc, time::timeout};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
    tungstenite::{Error as WsError, Message, protocol::WebSocketConfig},
};

use crate::{Error, Settings, dealer::Input, handset::Mail, relay_client::RelayClient};

/// Three missed pings mean that the socket is dead, even if the network has not said so.
const SILENCE: Duration = Duration::from_millis(3 * PING_EVERY_MS);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// After this many WebSockets in a row that were cut short, something on the way is cutting them.
const BRIEF_MAX_SOCKETS: u32 = 5;
/// Leaves room for one more message of the largest size in a request.
const REQUEST_FULL_BYTES: usize = 24 * 1024;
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
        let (mut backoff, mut brief_sockets) = (BACKOFF_FIRST, 0);
        loop {
            let began = Instant::now();
            let Err(error) = self.connect(&mut brief_sockets).await;
            if self.mail.send(Input::Disconnected(error.message).into()).await.is_err() {
                return;
            }
            backoff = if began.elapsed() > BACKOFF_MAX { BACKOFF_FIRST } else { (2 * backoff).min(BACKOFF_MAX) };
            // The jitter keeps a relay's handsets from all coming back at the same instant.
            tokio::time::sleep(backoff / 2 + backoff * u32::from(odw_disk::random::<1>()[0]) / 512).await;
        }
    }

    fn lost(&self, error: &dyn std::error::Error) -> Error {
        Error::caused("offline", &format!("cannot reach the relay at {}", self.settings.relay), error)
    }

    fn hung_up(&self) -> Error {
        Error::new("offline", format!("the relay at {} closed the connection", self.settings.relay))
    }

    /// Holds a WebSocket or, if one cannot be had or kept while the relay is there, a session of plain requests.
    async fn connect(&self, brief_sockets: &mut u32) -> Result<Infallible, Error> {
        if *brief_sockets < BRIEF_MAX_SOCKETS {
            let (relay, config) = (&self.settings.relay, WebSocketConfig::default().read_buffer_size(16 * 1024));
            let connecting = connect_async_tls_with_config(
                relay.socket(),
                Some(config),
                true,
                Some(Connector::Rustls(relay.0.tls()?)),
            );
            match timeout(CONNECT_TIMEOUT, connecting).await {
                Ok(Ok((socket, _))) => {
                    let began = Instant::now();
                    let ended = self.converse(socket).await;
                    *brief_sockets = if began.elapsed() < 2 * SILENCE { *brief_sockets + 1 } else { 0 };
                    return ended;
                }
                Ok(Err(WsError::Io(error))) if error.kind() == ErrorKind::ConnectionRefused => {
                    return Err(self.lost(&error));
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }
        *brief_sockets = 0;
        self.poll().await
    }

    async fn post(&self, mail: Mail) -> Result<(), Error> {
        self.mail.send(mail).await.map_err(|_| self.hung_up())
    }

    async fn converse(&self, socket: WebSocketStream<MaybeTlsStream<TcpStream>>) -> Result<Infallible, Error> {
        self.post(Input::Polling(false).into()).await?;
        let (mut sink, mut stream) = socket.split();
        // Each socket has its own queue, so that nothing meant for a dead one goes out before the next has resumed.
        // The dealer bounds it: a line has only so many frames out.
        let (wire, mut queue) = mpsc::unbounded_channel::<ToRelay>();
        let writing = async {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, 256).await > 0 {
                for message in batch.drain(..) {
                    sink.feed(Message::text(message.to_text())).await.map_err(|error| self.lost(&error))?;
                }
                sink.flush().await.map_err(|error| self.lost(&error))?;
            }
            Err(self.hung_up())
        };
        let reading = async {
            loop {
                let next = timeout(SILENCE, stream.next()).await.map_err(|error| self.lost(&error))?;
                let mail = match next.ok_or_else(|| self.hung_up())?.map_err(|error| self.lost(&error))? {
                    Message::Text(text) => self.read(&text, &wire)?,
                    Message::Ping(now) => match str::from_utf8(&now).ok().and_then(|now| now.parse().ok()) {
                        Some(now) => self.clock.set(now).into(),
                        None => continue,
                    },
                    _ => continue,
                };
                self.post(mail).await?;
            }
        };
        tokio::select! {
            ended = writing => ended,
            ended = reading => ended,
        }
    }

    /// The same conversation over plain requests. Any failure ends the session, as it would a socket.
    async fn poll(&self) -> Result<Infallible, Error> {
        #[derive(serde::Deserialize)]
        struct Opened {
            session: String,
        }
        let relay = RelayClient::new(self.settings.relay.clone())?;
        let Opened { session } = relay.tunnel("/tunnel", None, &()).await?;
        self.post(Input::Polling(true).into()).await?;
        let (wire, mut queue) = mpsc::unbounded_channel::<ToRelay>();
        let writing = async {
            while let Some(first) = queue.recv().await {
                let (mut bytes, mut batch) = (first.to_text().len(), vec![first]);
                while bytes < REQUEST_FULL_BYTES
                    && let Ok(next) = queue.try_recv()
                {
                    bytes += next.to_text().len();
                    batch.push(next);
                }
                relay.tunnel::<serde::de::IgnoredAny>("/tunnel/send", Some(&session), &batch).await?;
            }
            Err(self.hung_up())
        };
        let reading = async {
            loop {
                for message in relay.tunnel::<Vec<Box<RawValue>>>("/tunnel/poll", Some(&session), &()).await? {
                    self.post(self.read(message.get(), &wire)?).await?;
                }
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
            FromRelay::Ping { now } => Ok(self.clock.set(now).into()),
            welcome @ FromRelay::Welcome { .. } => Ok(Mail::Connected(wire.clone(), Input::Relay(Box::new(welcome)))),
            message => Ok(Input::Relay(Box::new(message)).into()),
        }
    }
}
