//! `POST /reg/…`: anyone may post a signed document. A 200 means that it is on disk and in force.

use axum::{Json as Body, extract::State};
use odw_chain::EvmLink;
use odw_listen::Approach;
use odw_protocol::{
    Json, Refusal, Verifier,
    document::{Document, HaltAll, Suspension},
    limits::RECEIPTS_MAX_PER_POST,
    message::{Receipt, Retired},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{App, Peer, Refused, Text};
use crate::{Shared, exchange::Post};

#[derive(Serialize, JsonSchema)]
pub(super) struct Registered {
    ok: bool,
}

pub(super) async fn register(
    verify: fn(&Json) -> Result<Post, Refusal>,
    State(shared): App,
    Peer(peer): Peer,
    Text(text): Text,
) -> Result<Body<Registered>, Refused> {
    let document: Json = text.parse().map_err(Refusal::from)?;
    // A kill switch must work from an address that is busy, so a halt or a suspension is never counted; a lift is.
    let stops = |kind: &str, flag| {
        document.get("v").and_then(Json::as_str) == Some(kind) && document.get(flag) == Some(&Json::Bool(true))
    };
    if !stops(HaltAll::V, "halted") && !stops(Suspension::V, "suspended") {
        shared.edge.admit(peer, Approach::Register, (shared.config.clock)())?;
    }
    let post = verify(&document)?;
    if let Post::Link(link) = &post {
        check_wallet_signature(&shared, link).await?;
    }
    shared.sequencer.ask(move |exchange| exchange.register(post, &document)).await?;
    Ok(Body(Registered { ok: true }))
}

/// A receipt proves itself, so anyone may show one.
pub(super) async fn receipts(State(shared): App, Peer(peer): Peer, Text(text): Text) -> Result<Body<Retired>, Refused> {
    shared.edge.admit(peer, Approach::Register, (shared.config.clock)())?;
    let receipts: Vec<Receipt> = text.parse::<Json>().and_then(|list| list.decode()).map_err(Refusal::from)?;
    if receipts.len() > RECEIPTS_MAX_PER_POST {
        return Err(Refusal::Malformed(format!("one request may show {RECEIPTS_MAX_PER_POST} receipts")).into());
    }
    let relay = Verifier::new(shared.relay_pk);
    if !receipts.iter().all(|receipt| receipt.is_signed_by(&relay)) {
        return Err(Refusal::BadSignature.into());
    }
    let convs: Vec<_> = receipts.iter().map(|receipt| receipt.conv).collect();
    Ok(Body(Retired { lost: shared.sequencer.ask(move |exchange| exchange.retire(&convs)).await? }))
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
