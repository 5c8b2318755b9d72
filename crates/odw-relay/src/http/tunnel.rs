//! The socket, carried over plain requests, for a client behind something that blocks WebSockets.
//!
//! A session runs the same code as a WebSocket, so it keeps the order of messages, `drop_quotes` and supervision.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Json as Body,
    extract::{FromRequestParts, State, ws::Message},
    http::{StatusCode, header, request::Parts},
    response::IntoResponse,
};
use futures_channel::mpsc;
use futures_util::{SinkExt, StreamExt};
use odw_listen::Approach;
use odw_protocol::Refusal;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::{sync::watch, time::timeout};

use super::{App, Peer, Refused, Text, private::json};
use crate::{Shared, socket};

/// Longer than the pause between pings, so that a poll comes back empty only before the hello.
const POLL_WAIT: Duration = Duration::from_secs(10);
/// A live client polls again at once. One that has not for this long is gone, and its quotes must go too.
const UNPOLLED_MAX: Duration = Duration::from_secs(3);
const QUEUE_MAX_MESSAGES: usize = 256;

#[derive(Clone)]
pub(super) struct Session {
    inbound: mpsc::Sender<Message>,
    /// Whether a poll is waiting.
    is_polled: watch::Sender<bool>,
    outbound: Arc<tokio::sync::Mutex<mpsc::Receiver<Message>>>,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Session>>);

fn gone() -> Refused {
    Refused::other(StatusCode::GONE, "no_session", "this session has ended; open a new one")
}

impl FromRequestParts<Arc<Shared>> for Session {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refused> {
        let token =
            parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        token.and_then(|token| shared.sessions.0.lock().get(token).cloned()).ok_or_else(gone)
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Opened {
    /// The bearer token of the session's requests.
    session: String,
}

pub(super) async fn open(State(shared): App, Peer(peer): Peer) -> Result<Body<Opened>, Refused> {
    shared.edge.admit(peer, Approach::Connect, (shared.config.clock)())?;
    let (token, (inbound, stream), (sink, outbound)) =
        (odw_disk::nonce(), mpsc::channel(QUEUE_MAX_MESSAGES), mpsc::channel(QUEUE_MAX_MESSAGES));
    let (is_polled, mut polls) = watch::channel(false);
    shared.sessions.0.lock().insert(token.clone(), Session { inbound, is_polled, outbound: Arc::new(outbound.into()) });
    let abandoned = async move {
        loop {
            let patience = if *polls.borrow_and_update() { 2 * POLL_WAIT } else { UNPOLLED_MAX };
            let Ok(Ok(())) = timeout(patience, polls.changed()).await else { return };
        }
    };
    let session = token.clone();
    tokio::spawn(async move {
        socket::serve(sink, stream.take_until(Box::pin(abandoned)).map(Ok), Arc::clone(&shared)).await;
        shared.sessions.0.lock().remove(&token);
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
    session.is_polled.send_replace(true);
    let waited = timeout(POLL_WAIT, (&mut *outbound).ready_chunks(QUEUE_MAX_MESSAGES).next()).await;
    polling.0 = None;
    session.is_polled.send_replace(false);
    let as_json = |message| match message {
        Message::Text(text) => Some(text.to_string()),
        Message::Ping(now) => Some(format!(r#"{{"op":"ping","now":{}}}"#, String::from_utf8_lossy(&now))),
        _ => None,
    };
    let messages: Vec<_> =
        waited.unwrap_or(Some(Vec::new())).ok_or_else(gone)?.into_iter().filter_map(as_json).collect();
    Ok(json(format!("[{}]", messages.join(","))))
}
