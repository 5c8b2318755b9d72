//! Requests that a key signs: sending, transcripts and the inbox.

use std::{sync::Arc, time::Duration};

use axum::{
    Json as Body,
    extract::{FromRequestParts, OptionalFromRequestParts, State},
    http::{StatusCode, header, request::Parts},
    response::IntoResponse,
};
use odw_protocol::{
    ConvId, PublicKey, Refusal, Seq, Verifier,
    limits::WAIT_MAX_MS,
    message::{FromRelay, Page, Reject, ToRelay, http_text},
};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use super::{App, Params, Refused, Row, Text, cursor, rows};
use crate::{Failure, Shared, exchange::Exchange, socket::verify_from};

/// The key that signed the request's `Authorization` header.
pub struct Caller(pub Verifier);

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refused> {
        let credentials = || {
            let (scheme, token) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let [pk, ts, sig] = token.trim().split(':').collect::<Vec<_>>().try_into().ok()?;
            scheme.eq_ignore_ascii_case("ODW").then_some((pk.parse().ok()?, ts.parse().ok()?, sig.parse().ok()?))
        };
        let (pk, ts, sig) = credentials().ok_or_else(|| {
            Refused::other(
                StatusCode::UNAUTHORIZED,
                "bad_signature",
                "this request needs `Authorization: ODW pk:ts:sig`",
            )
        })?;
        let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
        let verifier = Verifier::new(pk);
        if !verifier.verifies(&http_text(shared.relay_pk, parts.method.as_str(), target, ts), &sig) {
            return Err(Refusal::BadSignature.into());
        }
        Refusal::check_skew(ts, (shared.config.clock)())?;
        Ok(Self(verifier))
    }
}

impl OptionalFromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Option<Self>, Refused> {
        if !parts.headers.contains_key(header::AUTHORIZATION) {
            return Ok(None);
        }
        <Self as FromRequestParts<_>>::from_request_parts(parts, shared).await.map(Some)
    }
}

pub(super) fn json(text: String) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")], text)
}

pub(super) async fn send(State(shared): App, caller: Caller, Text(text): Text) -> Result<impl IntoResponse, Refused> {
    let ToRelay::Frame(frame) = ToRelay::parse(&text).map_err(Refusal::from)? else {
        return Err(Refusal::Malformed("only a frame can be sent here".into()).into());
    };
    let frame = verify_from(frame, &caller.0).map_err(Refused::addressed)?;
    let (conv, n) = (Some(frame.conv), Some(frame.n));
    match shared.sequencer.ask(|exchange| exchange.submit(frame, None)).await {
        Ok(message) => Ok(json(message.to_string())),
        Err(refusal) => Err(Refused::addressed((refusal.clone(), Reject::new(&refusal, conv, n)))),
    }
}

/// Asks until `found` likes the answer or `wait` seconds have passed, sleeping between the key's events.
async fn long_poll<T: Send + 'static>(
    shared: &Shared,
    key: PublicKey,
    wait: Option<f64>,
    ask: impl Fn(&mut Exchange) -> Result<T, Failure> + Copy + Send + 'static,
    found: fn(&T) -> bool,
) -> Result<T, Refusal> {
    let longest = Duration::from_millis(WAIT_MAX_MS);
    let wait = Duration::try_from_secs_f64(wait.unwrap_or(0.0).clamp(0.0, longest.as_secs_f64()));
    let deadline =
        Instant::now() + wait.map_err(|_| Refusal::Malformed("`wait` must be a number of seconds".into()))?;
    loop {
        let asking = shared.sequencer.ask(move |exchange| {
            let answer = ask(exchange)?;
            let watch = (!found(&answer) && Instant::now() < deadline).then(|| exchange.watch(key));
            Ok((answer, watch))
        });
        match asking.await? {
            (answer, None) => return Ok(answer),
            (_, Some(watch)) => drop(timeout_at(deadline, watch).await),
        }
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct TranscriptQuery {
    conv: ConvId,
    /// The last `seq` that you hold.
    after: Option<Seq>,
    /// Seconds to wait for a frame, 30 at most.
    wait: Option<f64>,
}

pub(super) async fn transcript(
    State(shared): App,
    caller: Caller,
    Params(query): Params<TranscriptQuery>,
) -> Result<impl IntoResponse, Refused> {
    let (key, conv, after) = (caller.0.key(), query.conv, cursor(query.after));
    let ask = move |exchange: &mut Exchange| Ok((exchange.snapshot(conv, Some(key))?, after));
    let (snapshot, _) =
        long_poll(&shared, key, query.wait, ask, |(snapshot, after)| snapshot.sync.seq > *after).await?;
    let rows = shared.history.frames(&snapshot, after).await?;
    let next = Some(after + rows.len() as Seq).filter(|last| *last < snapshot.sync.seq);
    Ok(json(format!(r#"{{"rows":[{}],"next":{}}}"#, rows.join(","), odw_protocol::Json::from(next))))
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct InboxQuery {
    /// The last page's `next`, or a row's `cursor`.
    after: Option<u64>,
    /// Seconds to wait for a new conversation, 30 at most.
    wait: Option<f64>,
}

pub(super) async fn inbox(
    State(shared): App,
    caller: Caller,
    Params(query): Params<InboxQuery>,
) -> Result<Body<Page<Row<FromRelay>>>, Refused> {
    let (key, after) = (caller.0.key(), cursor(query.after));
    let ask = move |exchange: &mut Exchange| exchange.inbox(key, after);
    let found = long_poll(&shared, key, query.wait, ask, |found| !found.is_empty()).await?;
    Ok(Body(rows(found.into_iter().map(|(cursor, sync)| (cursor, FromRelay::Sync(sync))).collect())))
}
