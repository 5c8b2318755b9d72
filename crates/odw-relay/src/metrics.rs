//! What an operator watches: health and readiness on the public port, and Prometheus metrics on one of their own.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::Shared;

#[derive(Debug)]
pub struct Metrics {
    pub frames: Counter,
    refusals: Family<[(&'static str, String); 1], Counter>,
    pub batch_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            frames: Counter::default(),
            refusals: Family::default(),
            batch_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 14)),
        }
    }
}

impl Metrics {
    pub fn count_refusal(&self, code: &str) {
        self.refusals.get_or_create(&[("code", code.into())]).inc();
    }
}

pub fn probes() -> Router<Arc<Shared>> {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness))
}

pub fn routes(shared: Arc<Shared>) -> Router {
    probes().route("/metrics", get(scrape)).with_state(shared)
}

/// A relay deals without its record, so only the journal counts.
async fn readiness(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    match shared.is_draining.load(Ordering::Relaxed) {
        true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        false if shared.sequencer.ask(|exchange| Ok(exchange.is_failing())).await == Ok(false) => {
            (StatusCode::OK, "ready\n")
        }
        false => (StatusCode::SERVICE_UNAVAILABLE, "the journal is unavailable\n"),
    }
}

async fn scrape(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let (metrics, mut registry) = (&shared.metrics, Registry::with_prefix("odw"));
    registry.register("frames", "Frames that this node accepted", metrics.frames.clone());
    registry.register("refusals", "Socket messages that this node refused", metrics.refusals.clone());
    registry.register("batch_seconds", "The time to decide and sync a batch of frames", metrics.batch_seconds.clone());
    let asking = shared
        .sequencer
        .ask(|exchange| Ok((exchange.load_counts(), exchange.nodes(), exchange.unshipped(), exchange.is_failing())));
    let state = asking.await.ok();
    let mut gauge = |name, help, value: u64| registry.register(name, help, ConstGauge::new(value));
    gauge("journal_up", "Whether the journal takes writes", state.is_some_and(|(.., is_failing)| !is_failing).into());
    gauge("record_up", "Whether the record answers", (!shared.progress.is_record_down()).into());
    gauge("leader", "Whether this node ships to the record and watches the chains", shared.progress.leads().into());
    if let Some(([sockets, open], nodes, unshipped, _)) = state {
        gauge("sockets", "Sockets on this node", sockets as u64);
        gauge("open_conversations", "Conversations that are open, on all nodes", open as u64);
        gauge("nodes", "Nodes that share the journal", nodes as u64);
        gauge("unshipped_frames", "Frames in the journal and not yet in the record", unshipped);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
