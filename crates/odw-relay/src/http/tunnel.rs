//! The socket, carried over plain requests, for a client behind something that blocks WebSockets.
//!
//! A session runs the same code as a WebSocket, so it keeps the order of messages, `drop_quotes` and supervision.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    Json as Body,
    extract::{ConnectInfo, FromRequestParts, State, ws::Message},
    http::{StatusCode, header, request::Parts},
    response::IntoResponse,
};
use futures_channel::mpsc;
use futures_util::{SinkExt, StreamExt};
use odw_protocol::Refusal;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{App, Refused, Text, private::json};
use crate::{Shared, socket, window::Approach};

/// Longer than the pause between pings, so that a poll comes back empty only before the hello.
const POLL_WAIT: Duration = Duration::from_secs(10);
const QUEUE_MAX_MESSAGES: usize = 256;

#[derive(Clone)]
pub(super) struct Session {
    inbound: mpsc::Sender<Message>,
    outbound: Arc<tokio::sync::Mutex<mpsc::Receiver<Message>>>,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Session>>);

impl Sessions {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Session>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn gone() -> Refused {
    Refused::other(StatusCode::GONE, "no_session", "this session has ended; open a new one")
}

impl FromRequestParts<Arc<Shared>> for Session {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refused> {
        let token =
            parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        token.and_then(|token| shared.sessions.lock().get(token).cloned()).ok_or_else(gone)
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Opened {
    /// The bearer token of the session's requests.
    session: String,
}

pub(super) async fn open(
    State(shared): App,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
) -> Result<Body<Opened>, Refused> {
    shared.edge.admit(peer.ip(), Approach::Connect, (shared.config.clock)())?;
    let (token, (inbound, stream), (sink, outbound)) =
        (odw_disk::nonce(), mpsc::channel(QUEUE_MAX_MESSAGES), mpsc::channel(QUEUE_MAX_MESSAGES));
    shared.sessions.lock().insert(token.clone(), Session { inbound, outbound: Arc::new(outbound.into()) });
    let session = token.clone();
    tokio::spawn(async move {
        socket::serve(sink, stream.map(Ok), Arc::clone(&shared)).await;
        shared.sessions.lock().remove(&token);
    });
    Ok(Body(Opened { session }))
}

pub(super) async fn send(mut session: Session, Text(text): Text) -> Result<impl IntoResponse, Refused> {
    let messages: Vec<&RawValue> =
        serde_json::from_str(&text).map_err(|error| Refusal::Malformed(error.to_string()))?;
    for message in messages {
        session.inbound.send(Message::text(message.get())).await.map_err(|_| gone())?;
    }
    Ok(json("{}".into()))
}

/// Ends the session unless its poll gets to answer. A client that has hung up is gone, and its quotes must go now.
struct Polling(Option<mpsc::Sender<Message>>);

impl Drop for Polling {
    fn drop(&mut self) {
        if let Some(inbound) = &mut self.0 {
            inbound.close_channel();
        }
    }
}

pub(super) async fn poll(mut session: Session) -> Result<impl IntoResponse, Refused> {
    let mut outbound =
        session.outbound.try_lock().map_err(|_| Refusal::WrongState("this session already has a poll waiting"))?;
    let _ = session.inbound.try_send(Message::Pong(Default::default()));
    let mut polling = Polling(Some(session.inbound));
    let waited = tokio::time::timeout(POLL_WAIT, (&mut *outbound).ready_chunks(QUEUE_MAX_MESSAGES).next()).await;
    polling.0 = None;
    let as_json = |message| match message {
        Message::Text(text) => Some(text.to_string()),
        Message::Ping(now) => Some(format!(r#"{{"op":"ping","now":{}}}"#, String::from_utf8_lossy(&now))),
        _ => None,
    };
    let messages: Vec<_> =
        waited.unwrap_or(Some(Vec::new())).ok_or_else(gone)?.into_iter().filter_map(as_json).collect();
    Ok(json(format!("[{}]", messages.join(","))))
}
