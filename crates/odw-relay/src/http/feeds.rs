//! The public feeds. Each page is one indexed range, so the last costs what the first does.

use axum::{Json as Body, extract::State};
use odw_chain::contracts;
use odw_protocol::{
    Json, PublicKey, Refusal,
    feeds::{AxeRow, Listing, TapeRow},
    limits::PAGE_MAX_ROWS,
    message::Page,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{App, Params, Refused, Row, cursor, page, rows};
use crate::{Shared, chain_events::ChainEvent, registry::Feed};

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct DirectoryQuery {
    /// The last page's `next`.
    after: Option<String>,
    /// One dealing code, or `code/handle`.
    code: Option<String>,
    /// One key.
    pk: Option<PublicKey>,
    /// The start of a code; `code/` gives a desk's agents.
    prefix: Option<String>,
}

pub(super) async fn listings(shared: &Shared, query: DirectoryQuery) -> Result<Page<Listing, String>, Refusal> {
    let reading = shared.history.read(move |readers| {
        let journal = readers.journal()?;
        let keys = match (query.pk, query.code) {
            (Some(pk), _) => Page { rows: vec![pk], next: None },
            (None, Some(code)) => Page { rows: journal.holder(&code)?.into_iter().collect(), next: None },
            (None, None) => page(journal.names(&query.prefix.unwrap_or_default(), &query.after.unwrap_or_default())?),
        };
        let mut rows = journal.db.at_once(|| {
            keys.rows.into_iter().filter_map(|pk| journal.listing(pk).transpose()).collect::<Result<Vec<_>, _>>()
        })?;
        // Calls must go on while the record is down, and each starts with a look-up.
        let _ = readers.with_record(|record| {
            record.db.at_once(|| {
                rows.iter_mut()
                    .try_for_each(|row| record.reputation(row.pk).map(|counts| row.reputation = Some(counts)))
            })
        });
        Ok(Page { rows, next: keys.next })
    });
    let mut found = reading.await?;
    let asking = shared.sequencer.ask(|exchange| {
        found.rows.iter_mut().for_each(|row| row.status = exchange.availability(row.pk));
        Ok(found)
    });
    asking.await
}

pub(super) async fn directory(
    State(shared): App,
    Params(query): Params<DirectoryQuery>,
) -> Result<Body<Page<Listing, String>>, Refused> {
    Ok(Body(listings(&shared, query).await?))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct FeedQuery {
    /// The last page's `next`, or a row's `cursor`.
    after: Option<u64>,
}

async fn documents(shared: &Shared, feed: Feed, query: FeedQuery) -> Result<Body<Page<Json>>, Refused> {
    Ok(Body(page(shared.history.read(move |readers| readers.journal()?.documents(feed, cursor(query.after))).await?)))
}

pub(super) async fn mandates(
    State(shared): App,
    Params(query): Params<FeedQuery>,
) -> Result<Body<Page<Json>>, Refused> {
    documents(&shared, Feed::Mandates, query).await
}

pub(super) async fn revocations(
    State(shared): App,
    Params(query): Params<FeedQuery>,
) -> Result<Body<Page<Json>>, Refused> {
    documents(&shared, Feed::Revocations, query).await
}

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct AxesQuery {
    /// The last page's `next`.
    after: Option<String>,
}

pub(super) async fn axes(
    State(shared): App,
    Params(query): Params<AxesQuery>,
) -> Result<Body<Page<AxeRow, String>>, Refused> {
    let now = (shared.config.clock)();
    Ok(Body(page(
        shared.history.read(move |readers| readers.journal()?.axes(&query.after.unwrap_or_default(), now)).await?,
    )))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct TapeQuery {
    /// The last page's `next`, or a row's `cursor`.
    pub after: Option<u64>,
    /// Instead, this many of the newest rows, still oldest first.
    pub last: Option<u16>,
}

pub(super) async fn tape(State(shared): App, Params(query): Params<TapeQuery>) -> Result<Body<Page<TapeRow>>, Refused> {
    let reading = shared.history.read(move |readers| {
        readers.with_record(|record| match query.last {
            Some(count) => record.tape_end(PAGE_MAX_ROWS.min(count.into())),
            None => record.tape(cursor(query.after)),
        })
    });
    Ok(Body(page(reading.await?.into_iter().map(|row| (row.cursor, row)).collect())))
}

pub(super) async fn chain_events(
    State(shared): App,
    Params(query): Params<FeedQuery>,
) -> Result<Body<Page<Row<ChainEvent>>>, Refused> {
    Ok(Body(rows(
        shared
            .history
            .read(move |readers| readers.with_record(|record| record.chain_events(cursor(query.after))))
            .await?,
    )))
}

pub(super) fn described_templates() -> &'static [Value; 4] {
    static ALL: std::sync::LazyLock<[Value; 4]> =
        std::sync::LazyLock::new(|| contracts::TEMPLATES.map(contracts::describe));
    &ALL
}

pub(super) async fn templates() -> Body<Page<&'static Value>> {
    Body(Page { rows: described_templates().iter().collect(), next: None })
}
