//! The public board: one read-only page, rendered here from the public feeds. It holds no key and no control, and loads
//! nothing from anywhere else.

use std::sync::Arc;

use askama::Template;
use axum::{
    Router,
    extract::State,
    http::header,
    response::{Html, IntoResponse},
    routing::get,
};
use odw_protocol::{
    Json, Millis, Refusal,
    document::{Axe, Mandate},
    feeds::{Listing, RelayStatus, SEALED_DEAL, TapeRow},
    text::{inert, utc},
};
use serde_json::Value;

use super::{App, Refused, feeds, status::relay_status};
use crate::Shared;

const PANEL_MAX_ROWS: usize = 50;
/// However many people watch, the page is made at most this often.
const FRESH_MS: Millis = 500;
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The last page made, and when.
#[derive(Default)]
pub struct Cache(tokio::sync::Mutex<Option<(Millis, String)>>);

struct AxeLine {
    code: String,
    axe: Axe,
}

#[derive(Template)]
#[template(path = "board.html")]
struct Board {
    status: RelayStatus,
    dealers: Vec<Listing>,
    axes: Vec<AxeLine>,
    /// `None` while the record is unavailable.
    tape: Option<Vec<TapeRow>>,
    templates: &'static [Value; 4],
    has_more_dealers: bool,
    has_more_axes: bool,
}

/// Subscribers' text, short enough for a cell, and unable to reorder what stands beside it. The template escapes it.
fn cell(text: &str) -> String {
    let short: String = text.chars().take(40).collect();
    inert(&short) + if short.len() < text.len() { "…" } else { "" }
}

fn price(number: &odw_protocol::Number) -> String {
    number.amount().map_or_else(|_| cell(&number.to_string()), |amount| amount.as_money())
}

fn clock(at: &Millis) -> String {
    utc(*at).get(5..).unwrap_or_default().trim_end_matches('Z').into()
}

fn parsed(document: &Json) -> Option<Json> {
    document.to_string().parse().ok()
}

/// A desk's own name, or what an agent's mandate covers.
fn about(dealer: &Listing) -> String {
    match dealer.mandate.as_ref().and_then(|mandate| mandate.decode::<Mandate>().ok()) {
        Some(mandate) => format!("agent: {}", cell(&mandate.instruments.join(", "))),
        None => parsed(&dealer.desk).and_then(|desk| desk.get("name")?.as_str().map(cell)).unwrap_or_default(),
    }
}

fn state(dealer: &Listing) -> String {
    dealer.bar().map_or(dealer.status.to_string(), str::to_uppercase)
}

async fn render(shared: &Shared) -> Result<String, Refusal> {
    let (status, mut dealers) = (relay_status(shared).await?, feeds::listings(shared, Default::default()).await?.rows);
    let now = status.now;
    let axes = shared.history.read(move |readers| readers.journal()?.axes("", now)).await?;
    let tape = shared.history.read(|readers| readers.with_record(|record| record.tape_end(PANEL_MAX_ROWS))).await.ok();
    let (has_more_dealers, has_more_axes) = (dealers.len() > PANEL_MAX_ROWS, axes.len() > PANEL_MAX_ROWS);
    dealers.truncate(PANEL_MAX_ROWS);
    let axes = axes
        .into_iter()
        .take(PANEL_MAX_ROWS)
        .filter_map(|(_, row)| Some(AxeLine { axe: row.axe.decode().ok()?, code: row.code }))
        .collect();
    let board =
        Board { status, dealers, axes, tape, templates: feeds::described_templates(), has_more_dealers, has_more_axes };
    Ok(board.render().expect("writing to a string cannot fail"))
}

async fn page(State(shared): App) -> Result<impl IntoResponse, Refused> {
    let (mut cache, now) = (shared.board.0.lock().await, (shared.config.clock)());
    let html = match cache.as_ref().filter(|(made, _)| made.abs_diff(now) < FRESH_MS) {
        Some((_, html)) => html.clone(),
        None => cache.insert((now, render(&shared).await?)).1.clone(),
    };
    Ok((
        [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ],
        Html(html),
    ))
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(page))
        .route("/board.css", asset("text/css", include_str!("../../templates/board.css")))
        .route("/board.js", asset("text/javascript", include_str!("../../templates/board.js")))
}
