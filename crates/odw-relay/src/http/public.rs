//! What anyone may ask or post. No answer here holds a price, chat, or a `conv` that the asker did not supply.

use std::net::SocketAddr;

use axum::{
    Json as Body,
    extract::{ConnectInfo, Path, State, rejection::PathRejection},
};
use odw_chain::{EvmLink, Milestone, contracts};
use odw_protocol::{
    ConvId, Json, PublicKey, Refusal,
    document::{Document, Mandate, Revoke},
    limits,
    message::{FromRelay, Listing, Page},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{App, Params, Refused, Row, Text, cursor, page, private::Caller, rows};
use crate::{Shared, exchange::Post, watcher::ChainEvent, window::Approach};

#[derive(Deserialize)]
pub(super) struct StatusQuery {
    conv: Option<ConvId>,
}

pub(super) async fn status(
    State(shared): App,
    caller: Option<Caller>,
    Params(query): Params<StatusQuery>,
) -> Result<Body<Value>, Refused> {
    let Some(conv) = query.conv else { return Ok(Body(relay_status(&shared).await?)) };
    let reader = caller.map(|caller| caller.0.key());
    let asking = shared.sequencer.ask(move |exchange| {
        let is_insider = reader.is_some() && exchange.snapshot(conv, reader).is_ok();
        Ok((exchange.snapshot(conv, None)?.sync, is_insider))
    });
    let (sync, is_insider) = asking.await?;
    if !is_insider {
        return Ok(Body(json!({"conv": conv, "sealed": sync.sealed, "unshipped": sync.unshipped})));
    }
    let deals = shared.history.deals(&sync).await?.into_iter().map(|(deal, events)| {
        let lifecycle: Vec<_> = deal
            .tid
            .map(|_| Milestone::Confirmed)
            .into_iter()
            .chain(events.iter().map(|event| event.fact.event))
            .collect();
        json!({
            "tid": deal.tid, "status": deal.status(), "hit_seq": deal.hit_seq, "done_seq": deal.done_seq,
            "transcript_hash": deal.transcript_hash, "lifecycle": lifecycle, "chain_events": events,
        })
    });
    let mut status = json!(FromRelay::Sync(sync));
    status["deals"] = deals.collect();
    Ok(Body(status))
}

async fn relay_status(shared: &Shared) -> Result<Value, Refusal> {
    let unshipped = shared.sequencer.ask(|exchange| Ok(exchange.unshipped())).await?;
    Ok(json!({
        "relay_pk": shared.relay_pk,
        "now": (shared.config.clock)(),
        "unshipped": unshipped,
        "limits": {
            "rate_limit": shared.config.rate_limit,
            "edge_limit": shared.config.edge_limit,
            "rate_window_ms": limits::RATE_WINDOW_MS,
            "body_max_bytes": limits::BODY_MAX_BYTES,
            "message_max_bytes": limits::MESSAGE_MAX_BYTES,
            "nesting_max_levels": limits::NESTING_MAX_LEVELS,
            "skew_max_ms": limits::SKEW_MAX_MS,
            "ring_max_ms": limits::RING_MAX_MS,
            "idle_max_ms": limits::IDLE_MAX_MS,
            "silence_max_ms": limits::SILENCE_MAX_MS,
            "page_max_rows": limits::PAGE_MAX_ROWS,
            "wait_max_ms": limits::WAIT_MAX_MS,
        },
        "tariff": {"per_line": "0", "per_message": "0", "per_megabyte": "0"},
        "eligibility": "Any Ed25519 key may take a free dealing code. Calls are carried whatever they say.",
    }))
}

pub(super) async fn register(
    State(shared): App,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    kind: Result<Path<String>, PathRejection>,
    Text(text): Text,
) -> Result<Body<Value>, Refused> {
    let Path(kind) = kind.map_err(|_| Refused::not_found())?;
    // A kill switch must work from an address that is busy, so a halt is never counted; its lift is.
    let admit = || shared.edge.admit(peer.ip(), Approach::Register, (shared.config.clock)());
    if kind != "halt" {
        admit()?;
    }
    let document: Json = text.parse().map_err(Refusal::from)?;
    let post = Post::verify(&kind, &document).ok_or_else(Refused::not_found)??;
    if matches!(&post, Post::Halt(halt) if !halt.halted) {
        admit()?;
    }
    if let Post::Link(link) = &post {
        check_wallet_signature(&shared, link).await?;
    }
    shared.sequencer.ask(move |exchange| exchange.register(post, &document)).await?;
    Ok(Body(json!({"ok": true})))
}

/// A contract wallet can be asked only on a chain that this relay watches.
async fn check_wallet_signature(shared: &Shared, link: &EvmLink) -> Result<(), Refusal> {
    let mut verdict = if link.is_signed_by_a_key() { return Ok(()) } else { Refusal::BadSignature };
    for rpc in &shared.chains {
        match rpc.accepts(link.address, link.digest, &link.sig_evm).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(_) => verdict = Refusal::Unavailable,
        }
    }
    Err(verdict)
}

#[derive(Deserialize)]
pub(super) struct DirectoryQuery {
    after: Option<String>,
    /// A dealing code, or `code/handle`.
    code: Option<String>,
    pk: Option<PublicKey>,
    /// The start of a code; `code/` gives a desk's agents.
    prefix: Option<String>,
}

pub(super) async fn directory(
    State(shared): App,
    Params(query): Params<DirectoryQuery>,
) -> Result<Body<Page<Listing, String>>, Refused> {
    let reading = shared.history.read(move |readers| {
        let journal = readers.journal()?;
        let keys = match (query.pk, query.code) {
            (Some(pk), _) => Page { rows: vec![pk], next: None },
            (None, Some(code)) => Page { rows: journal.holder(&code)?.into_iter().collect(), next: None },
            (None, None) => page(journal.names(&query.prefix.unwrap_or_default(), &query.after.unwrap_or_default())?),
        };
        let rows = keys.rows.into_iter().filter_map(|pk| journal.listing(pk).transpose());
        Ok(Page { rows: rows.collect::<Result<_, _>>()?, next: keys.next })
    });
    Ok(Body(reading.await?))
}

#[derive(Deserialize)]
pub(super) struct FeedQuery {
    after: Option<u64>,
}

async fn documents(shared: &Shared, kind: &'static str, query: FeedQuery) -> Result<Body<Page<Json>>, Refused> {
    Ok(Body(page(shared.history.read(move |readers| readers.journal()?.documents(kind, cursor(query.after))).await?)))
}

pub(super) async fn mandates(
    State(shared): App,
    Params(query): Params<FeedQuery>,
) -> Result<Body<Page<Json>>, Refused> {
    documents(&shared, Mandate::V, query).await
}

pub(super) async fn revocations(
    State(shared): App,
    Params(query): Params<FeedQuery>,
) -> Result<Body<Page<Json>>, Refused> {
    documents(&shared, Revoke::V, query).await
}

pub(super) async fn chain_events(
    State(shared): App,
    Params(query): Params<FeedQuery>,
) -> Result<Body<Page<Row<ChainEvent>>>, Refused> {
    let found = shared.history.read(move |readers| readers.record()?.chain_events(cursor(query.after))).await?;
    Ok(Body(rows(found)))
}

pub(super) async fn templates() -> Body<Page<Value>> {
    Body(Page { rows: contracts::TEMPLATES.map(contracts::describe).into(), next: None })
}
