//! `GET /status`: the relay's published terms, or where one conversation stands.

use axum::{Json as Body, extract::State};
use odw_chain::Milestone;
use odw_protocol::{
    ChainHash, ConvId, Refusal, Seq, Tid,
    feeds::{PublishedLimits, RelayStatus},
    limits,
    message::FromRelay,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{App, Params, Refused, private::Caller};
use crate::{Shared, chain_events::ChainEvent};

#[derive(Deserialize, JsonSchema)]
pub(super) struct StatusQuery {
    /// A conversation. Signed by a party or its supervisor, the request gets the sync and the deals too.
    conv: Option<ConvId>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct DealStatus {
    tid: Option<Tid>,
    status: &'static str,
    hit_seq: Seq,
    done_seq: Option<Seq>,
    transcript_hash: ChainHash,
    lifecycle: Vec<Milestone>,
    chain_events: Vec<ChainEvent>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Status {
    Relay(RelayStatus),
    Insider {
        #[serde(flatten)]
        #[schemars(with = "odw_protocol::message::Sync")]
        sync: FromRelay,
        deals: Vec<DealStatus>,
    },
    Outsider {
        conv: ConvId,
        sealed: bool,
        unshipped: u64,
    },
}

pub(super) async fn status(
    State(shared): App,
    caller: Option<Caller>,
    Params(query): Params<StatusQuery>,
) -> Result<Body<Status>, Refused> {
    let Some(conv) = query.conv else { return Ok(Body(Status::Relay(relay_status(&shared).await?))) };
    let reader = caller.map(|caller| caller.0.key());
    let asking = shared.sequencer.ask(move |exchange| {
        let is_insider = reader.is_some() && exchange.snapshot(conv, reader).is_ok();
        Ok((exchange.snapshot(conv, None)?.sync, is_insider))
    });
    let (sync, is_insider) = asking.await?;
    if !is_insider {
        return Ok(Body(Status::Outsider { conv, sealed: sync.sealed, unshipped: sync.unshipped }));
    }
    let deals = shared.history.deals(&sync).await?.into_iter().map(|(deal, chain_events)| DealStatus {
        tid: deal.tid,
        status: deal.status(),
        hit_seq: deal.hit_seq,
        done_seq: deal.done_seq,
        transcript_hash: deal.transcript_hash,
        lifecycle: deal
            .tid
            .map(|_| Milestone::Confirmed)
            .into_iter()
            .chain(chain_events.iter().map(|event| event.fact.event))
            .collect(),
        chain_events,
    });
    Ok(Body(Status::Insider { deals: deals.collect(), sync: FromRelay::Sync(sync) }))
}

pub(super) async fn relay_status(shared: &Shared) -> Result<RelayStatus, Refusal> {
    let config = &shared.config;
    let (unshipped, restored_at) =
        shared.sequencer.ask(|exchange| Ok((exchange.unshipped(), exchange.restored_at()))).await?;
    Ok(RelayStatus {
        relay_pk: shared.relay_pk,
        unshipped,
        restored_at,
        now: (config.clock)(),
        limits: PublishedLimits {
            rate_limit: config.rate_limit,
            edge_limit: config.edge_limit,
            rate_window_ms: limits::RATE_WINDOW_MS,
            body_max_bytes: limits::BODY_MAX_BYTES,
            message_max_bytes: limits::MESSAGE_MAX_BYTES,
            nesting_max_levels: limits::NESTING_MAX_LEVELS,
            skew_max_ms: limits::SKEW_MAX_MS,
            ring_max_ms: limits::RING_MAX_MS,
            idle_max_ms: limits::IDLE_MAX_MS,
            silence_max_ms: limits::SILENCE_MAX_MS,
            page_max_rows: limits::PAGE_MAX_ROWS,
            wait_max_ms: limits::WAIT_MAX_MS,
            axes_max_per_desk: limits::AXES_MAX_PER_DESK,
        },
        tariff: config.tariff.clone(),
        eligibility: config.eligibility.clone(),
    })
}
