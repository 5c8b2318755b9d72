//! The HTTP interface. Every refusal is `{code, error}`.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{FromRequest, Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use odw_chain::Address;
use odw_listen::Approach;
use odw_protocol::market::{GetNonce, Kind, Login, MarketStatus, NewListing, Results, Search, Session};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{MarketError, Shared, malformed};

type App = State<Arc<Shared>>;
type Answer<T> = Result<Json<T>, MarketError>;

impl IntoResponse for MarketError {
    fn into_response(self) -> Response {
        let (status, code, error) = match self {
            Self::Refused(status, code, error) => (status, code, error),
            // These can name a path or a provider, which are the operator's to know.
            failure => {
                tracing::error!("a request failed: {failure}");
                (503, "unavailable", "the market cannot do that at the moment; try again".into())
            }
        };
        (StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST), Json(json!({"code": code, "error": error})))
            .into_response()
    }
}

/// A body that is within its sender's rate, and the bearer token that came with it.
struct Posted<T>(T, String);

impl<T: DeserializeOwned> FromRequest<Arc<Shared>> for Posted<T> {
    type Rejection = MarketError;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Result<Self, MarketError> {
        let (head, body) = request.into_parts();
        let approach = if head.uri.path().starts_with("/search") { Approach::Connect } else { Approach::Register };
        let admitted = shared.edge.admit(
            odw_listen::client_address(&head, shared.config.behind_proxy),
            approach,
            odw_disk::wall_clock(),
        );
        admitted.map_err(|refusal| MarketError::Refused(429, "rate_limited", refusal.to_string()))?;
        let credentials = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.to_owned());
        let bytes = Bytes::from_request(Request::from_parts(head, body), &())
            .await
            .map_err(|error| malformed(error.body_text()))?;
        let text = std::str::from_utf8(&bytes).map_err(|_| malformed("the body must be UTF-8"))?;
        Ok(Self(
            serde_json::from_str(odw_protocol::text::without_bom(text)).map_err(malformed)?,
            token.unwrap_or_default(),
        ))
    }
}

/// The same, from a wallet that has logged in.
struct Signed<T>(T, Address);

impl<T: DeserializeOwned + Send> FromRequest<Arc<Shared>> for Signed<T> {
    type Rejection = MarketError;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Result<Self, MarketError> {
        let Posted(body, token) = Posted::from_request(request, shared).await?;
        Ok(Self(body, shared.holder(&token).await?))
    }
}

pub fn routes(shared: Arc<Shared>) -> Router {
    let missing = || MarketError::Refused(404, "not_found", "there is nothing at this path".into());
    Router::new()
        .route("/status", get(status))
        .route(
            "/get_nonce",
            post(async |State(shared): App, Posted(asked, _): Posted<GetNonce>| {
                shared.challenge(&asked.wallet_address).map(Json)
            }),
        )
        .route("/register", post(register))
        .route("/recover_token", post(recover_token))
        .route("/list_contract", post(list_contract))
        .route("/list_verifier", post(list_verifier))
        .route("/search_traders", search(Kind::Trader))
        .route("/search_contracts", search(Kind::Contract))
        .route("/search_verifiers", search(Kind::Verifier))
        .fallback(async move || missing())
        .method_not_allowed_fallback(async || MarketError::Refused(405, "malformed", "wrong method".into()))
        .with_state(shared)
}

async fn status(State(shared): App) -> Json<MarketStatus> {
    Json(MarketStatus {
        url: shared.url.to_string(),
        chain_id: shared.chain_id,
        relay: shared.config.relay.as_ref().map(ToString::to_string),
        indexed_block: shared.indexed.load(Ordering::Relaxed),
        listings: shared.catalogue.lock().listings.iter().filter(|listing| listing.is_shown()).count(),
    })
}

async fn register(State(shared): App, Posted(login, _): Posted<Login>) -> Answer<Session> {
    shared.open_session(shared.register(&login).await?).await.map(Json)
}

async fn recover_token(State(shared): App, Posted(login, _): Posted<Login>) -> Answer<Session> {
    let wallet = shared.authenticate(&login).await?;
    shared
        .trader(wallet)
        .ok_or_else(|| MarketError::Refused(403, "unregistered", "this wallet has not registered".into()))?;
    shared.open_session(wallet).await.map(Json)
}

async fn list_contract(State(shared): App, Signed(new, wallet): Signed<NewListing>) -> Answer<Value> {
    shared.list_contract(wallet, new).await.map(|()| Json(json!({"ok": true})))
}

async fn list_verifier(State(shared): App, Signed(new, wallet): Signed<NewListing>) -> Answer<Value> {
    shared.list_verifier(wallet, new).await.map(|()| Json(json!({"ok": true})))
}

fn search(kind: Kind) -> MethodRouter<Arc<Shared>> {
    post(async move |State(shared): App, Signed(asked, _): Signed<Search>| {
        shared.apart(move |shared| shared.search(kind, &asked)).await.map(|results| Json(Results { results }))
    })
}
