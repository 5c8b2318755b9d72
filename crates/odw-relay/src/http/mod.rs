//! The HTTP interface. Every refusal is `{code, error}` with a 4xx or 503 status.

mod board;
mod feeds;
mod private;
mod register;
mod routes;
mod status;
mod tunnel;

use std::{net::IpAddr, sync::Arc};

use axum::{
    Json as Body,
    body::Bytes,
    extract::{
        FromRequest, FromRequestParts, Query, Request, State, WebSocketUpgrade,
        ws::rejection::WebSocketUpgradeRejection,
    },
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
pub use board::Cache as BoardCache;
use odw_listen::Approach;
use odw_protocol::{
    Refusal,
    limits::{MESSAGE_MAX_BYTES, PAGE_MAX_ROWS},
    message::{Page, Reject},
};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
pub use tunnel::Sessions;

use crate::{Shared, socket};

type App = State<Arc<Shared>>;

/// A quote fits, and an idle socket holds no more.
const SOCKET_READ_BYTES: usize = 1024;
const SOCKET_WRITE_BYTES: usize = 16 * 1024;
/// More than the longest message, which is the welcome of a key with thousands of lines.
const SOCKET_WRITE_MAX_BYTES: usize = 32 << 20;

pub async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let (tls, limits_addresses) =
        (shared.config.tls.clone(), shared.config.edge_limit > 0 && !shared.config.behind_proxy);
    let routes = routes::all()
        .fallback(async || Refused::not_found())
        .method_not_allowed_fallback(async || {
            Refused::other(StatusCode::METHOD_NOT_ALLOWED, "malformed", "wrong method")
        })
        .with_state(shared);
    odw_listen::serve(listener, routes, tls, limits_addresses).await;
}

async fn upgrade(
    State(shared): App,
    Peer(peer): Peer,
    request: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Refused> {
    let request = request.map_err(|rejection| Refusal::Malformed(rejection.body_text()))?;
    shared.edge.admit(peer, Approach::Connect, (shared.config.clock)())?;
    Ok(request
        .read_buffer_size(SOCKET_READ_BYTES)
        .write_buffer_size(SOCKET_WRITE_BYTES)
        .max_write_buffer_size(SOCKET_WRITE_MAX_BYTES)
        .max_message_size(MESSAGE_MAX_BYTES)
        .max_frame_size(MESSAGE_MAX_BYTES)
        .on_upgrade(|ws| {
            let (sink, stream) = futures_util::StreamExt::split(ws);
            Box::pin(socket::serve(sink, stream, shared))
        }))
}

pub struct Refused(StatusCode, Reject);

impl Refused {
    fn other(status: StatusCode, code: &str, error: &str) -> Self {
        Self(status, Reject { conv: None, n: None, code: code.into(), error: error.into() })
    }

    fn not_found() -> Self {
        Self::other(StatusCode::NOT_FOUND, "not_found", "there is nothing at this path")
    }

    fn addressed((refusal, reject): (Refusal, Reject)) -> Self {
        Self(Self::from(refusal).0, reject)
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Malformed(_) => StatusCode::BAD_REQUEST,
            Refusal::BadSignature
            | Refusal::ClockSkew { .. }
            | Refusal::BeforeRestore { .. }
            | Refusal::RestoreUnnamed { .. } => StatusCode::UNAUTHORIZED,
            Refusal::WrongSender | Refusal::Unregistered | Refusal::Suspended => StatusCode::FORBIDDEN,
            Refusal::NotSupervisor | Refusal::MandateInvalid(_) | Refusal::Halted => StatusCode::FORBIDDEN,
            Refusal::UnknownConv | Refusal::UnknownCallee => StatusCode::NOT_FOUND,
            Refusal::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::RateLimited { .. } => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self(status, Reject::new(&refusal, None, None))
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (self.0, Body(self.1)).into_response()
    }
}

/// The client's address, for the edge limits.
struct Peer(IpAddr);

impl FromRequestParts<Arc<Shared>> for Peer {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refused> {
        Ok(Self(odw_listen::client_address(parts, shared.config.behind_proxy)))
    }
}

/// A query string, with our kind of refusal.
struct Params<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        let query = Query::try_from_uri(&parts.uri).map_err(|rejection| Refusal::Malformed(rejection.body_text()))?;
        Ok(Self(query.0))
    }
}

/// A request body of UTF-8 text within the size limit.
struct Text(String);

impl<S: Send + Sync> FromRequest<S> for Text {
    type Rejection = Refused;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refused> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| Refusal::Malformed(rejection.body_text()))?;
        let text = str::from_utf8(&bytes).map_err(|_| Refusal::Malformed("the request is not UTF-8".into()))?;
        Ok(Self(odw_protocol::text::without_bom(text).to_owned()))
    }
}

/// A list cursor. SQL integers are signed, and no row lies beyond them.
fn cursor(after: Option<u64>) -> u64 {
    after.unwrap_or(0).min(i64::MAX.unsigned_abs())
}

/// Makes a page from up to one row more than it holds, each with its cursor.
fn page<Row, Cursor: Clone>(mut found: Vec<(Cursor, Row)>) -> Page<Row, Cursor> {
    let next = (found.len() > PAGE_MAX_ROWS).then(|| found[PAGE_MAX_ROWS - 1].0.clone());
    found.truncate(PAGE_MAX_ROWS);
    Page { rows: found.into_iter().map(|(_, row)| row).collect(), next }
}

/// `next` is null on the last page, so a row of a growing list has its own cursor, from which to ask for newer ones.
#[derive(serde::Serialize, schemars::JsonSchema)]
#[schemars(inline)]
struct Row<T> {
    cursor: u64,
    #[serde(flatten)]
    fields: T,
}

fn rows<T>(found: Vec<(u64, T)>) -> Page<Row<T>> {
    page(found.into_iter().map(|(cursor, fields)| (cursor, Row { cursor, fields })).collect())
}
