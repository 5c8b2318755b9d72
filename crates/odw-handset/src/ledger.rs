//! The handset's durable memory: its own receipted copy of every frame, its lines, deals, events and requests.

use std::path::Path;

use odw_disk::{Database, DiskError, Format, JsonColumn};
use odw_protocol::{
    ConvId, Millis, PublicKey, Seq,
    feeds::Listing,
    message::{Delivery, Receipt},
};
use rusqlite::params;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    api::{Deal, DealFilter, DealStatus, Deals, Event, Reply},
    dealer::line::Line,
};

const FORMAT: Format = Format {
    name: "ledger",
    id: *b"ODWL",
    migrations: &[
        "
        CREATE TABLE fact (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
        CREATE TABLE frame (conv TEXT NOT NULL, seq INTEGER NOT NULL, message TEXT NOT NULL, UNIQUE (conv, seq)) STRICT;
        CREATE TABLE line (
            id INTEGER PRIMARY KEY, conv TEXT NOT NULL UNIQUE, active INTEGER NOT NULL, missed INTEGER NOT NULL,
            line TEXT NOT NULL
        ) STRICT;
        CREATE INDEX line_active ON line (id) WHERE active;
        CREATE INDEX line_missed ON line (id) WHERE missed;
        CREATE TABLE deal (
            id INTEGER PRIMARY KEY, deal_id TEXT NOT NULL UNIQUE, tid TEXT UNIQUE, at INTEGER NOT NULL,
            booked_at INTEGER NOT NULL, pending INTEGER NOT NULL, settling INTEGER NOT NULL, deal TEXT NOT NULL
        ) STRICT;
        CREATE INDEX deal_at ON deal (at);
        CREATE INDEX deal_booked ON deal (booked_at);
        CREATE INDEX deal_pending ON deal (id) WHERE pending;
        CREATE INDEX deal_settling ON deal (id) WHERE settling;
        CREATE TABLE event (cursor INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;
        CREATE TABLE request (id TEXT PRIMARY KEY, request TEXT NOT NULL, reply TEXT NOT NULL) STRICT;
        CREATE TABLE peer (pk TEXT PRIMARY KEY, listing TEXT NOT NULL) STRICT;
        CREATE TABLE code (code TEXT PRIMARY KEY COLLATE NOCASE, pk TEXT NOT NULL) STRICT",
        "CREATE INDEX deal_task ON deal (at) WHERE deal ->> 'instrument' GLOB 'TASK-*';
        CREATE INDEX deal_with ON deal (deal ->> 'counterparty', at)",
    ],
};

/// The keys of a desk and its agents, of one agent, or just that key.
const PEERS_NAMED: &str = "SELECT pk FROM peer
    WHERE ?1 IN (pk, lower(listing ->> 'code'), lower((listing ->> 'code') || '/' || (listing ->> 'handle')))";

/// A handset's database.
#[derive(Debug)]
pub struct Ledger {
    pub(crate) db: Database,
}

type Result<T> = std::result::Result<T, DiskError>;

impl Ledger {
    /// Opens the ledger at `path`, creating it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        Database::open(path, &FORMAT).map(|db| Self { db })
    }

    /// A ledger that is never written to disk, for simulations.
    pub fn in_memory() -> Result<Self> {
        Database::in_memory(&FORMAT).map(|db| Self { db })
    }

    pub(crate) fn fact<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        self.db.json("SELECT value FROM fact WHERE name = ?1", [name]).map(Option::unwrap_or_default)
    }

    pub(crate) fn set_fact(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.db.write("INSERT OR REPLACE INTO fact VALUES (?1, ?2)", params![name, JsonColumn(value)]).map(drop)
    }

    pub(crate) fn add_frame(&self, frame: &Delivery) -> Result<()> {
        let row = params![frame.conv.to_string(), frame.seq, JsonColumn(frame)];
        self.db.write("INSERT INTO frame VALUES (?1, ?2, ?3)", row).map(drop)
    }

    /// Our own receipted copy of a line, from `first` through `last`.
    pub fn frames(&self, conv: ConvId, first: Seq, last: Seq) -> Result<Vec<Delivery>> {
        let sql = "SELECT message FROM frame WHERE conv = ?1 AND seq BETWEEN ?2 AND ?3 ORDER BY seq";
        self.db.jsons(sql, params![conv.to_string(), first, last])
    }

    /// The receipt of each line's CALL from before a time, newest first.
    pub(crate) fn call_receipts(&self, before: Millis) -> Result<Vec<Receipt>> {
        let sql = "SELECT message FROM line CROSS JOIN frame USING (conv)
            WHERE seq = 1 AND message ->> 'rts' < ?1 ORDER BY line.id DESC";
        self.db.jsons(sql, [before])
    }

    pub(crate) fn save_line(&self, line: &Line) -> Result<()> {
        let sql = "INSERT INTO line VALUES (NULL, ?1, ?2, ?3, ?4)
                   ON CONFLICT (conv) DO UPDATE SET active = ?2, missed = ?3, line = ?4";
        self.db
            .write(sql, params![line.conv.to_string(), line.is_active(), line.was_missed(), JsonColumn(line)])
            .map(drop)
    }

    pub(crate) fn line(&self, conv: ConvId) -> Result<Option<Line>> {
        self.db.json("SELECT line FROM line WHERE conv = ?1", [conv.to_string()])
    }

    /// Up to two lines whose id starts with `prefix`.
    pub(crate) fn lines_named(&self, prefix: &str) -> Result<Vec<ConvId>> {
        self.db.jsons(
            "SELECT json_quote(conv) FROM line WHERE conv BETWEEN ?1 AND ?1 || 'g' AND ?1 != '' LIMIT 2",
            [prefix],
        )
    }

    pub(crate) fn active_lines(&self) -> Result<Vec<Line>> {
        self.db.jsons("SELECT line FROM line WHERE active", [])
    }

    pub(crate) fn missed_calls(&self, limit: u32) -> Result<Vec<Line>> {
        self.db.jsons("SELECT line FROM line WHERE missed ORDER BY id DESC LIMIT ?1", [limit])
    }

    pub(crate) fn save_deal(&self, deal: &Deal) -> Result<()> {
        let sql = "INSERT INTO deal VALUES (NULL, ?1, ?2, ?3, ?7, ?4, ?5, ?6)
                   ON CONFLICT (deal_id) DO UPDATE SET tid = ?2, pending = ?4, settling = ?5, deal = ?6";
        let (tid, pending) = (
            deal.tid.map(|tid| tid.to_string()),
            !matches!(deal.status, DealStatus::Confirmed | DealStatus::WrittenOff),
        );
        self.db
            .write(
                sql,
                params![deal.deal_id, tid, deal.at, pending, deal.is_settling(), JsonColumn(deal), deal.booked_at],
            )
            .map(drop)
    }

    pub(crate) fn deal(&self, deal_id: &str) -> Result<Option<Deal>> {
        self.db.json("SELECT deal FROM deal WHERE deal_id = ?1", [deal_id])
    }

    /// Up to two deals whose `tid` or `deal_id` starts with `prefix`.
    pub(crate) fn deals_named(&self, prefix: &str) -> Result<Vec<Deal>> {
        let sql =
            "SELECT deal FROM deal WHERE tid BETWEEN ?1 AND ?1 || 'g' OR deal_id BETWEEN ?1 AND ?1 || 'g' LIMIT 2";
        self.db.jsons(sql, [prefix])
    }

    /// The last deal struck on a line.
    pub(crate) fn last_deal(&self, conv: ConvId) -> Result<Option<Deal>> {
        let sql = "SELECT deal FROM deal WHERE id = (SELECT max(id) FROM deal WHERE deal_id BETWEEN ?1 AND ?1 || ';')";
        self.db.json(sql, [conv.to_string()])
    }

    /// The SQL that picks the deals that are asked for, and its first three parameters.
    fn picking(asked: &Deals) -> (String, (u64, u64, String)) {
        let DealFilter { from, to, with } = &asked.filter;
        let tasks = if asked.tasks { "AND deal ->> 'instrument' GLOB 'TASK-*'" } else { "" };
        let peers = format!("deal ->> 'counterparty' IN ({})", PEERS_NAMED.replace("?1", "?3"));
        let period = (from.map_or(0, |day| day.bounds().0), to.map_or(i64::MAX.unsigned_abs(), |day| day.bounds().1));
        let sql = format!(
            "FROM deal WHERE at BETWEEN ?1 AND ?2 AND {} {tasks}",
            if with.is_some() { &peers } else { "?3 = ''" }
        );
        (sql, (period.0, period.1, with.as_deref().unwrap_or_default().trim().to_ascii_lowercase()))
    }

    /// Newest first, each with its row's id, from before the deal of this time and id.
    pub(crate) fn latest_deals(
        &self,
        asked: &Deals,
        before: Option<(i64, i64)>,
        limit: usize,
    ) -> Result<Vec<(i64, Deal)>> {
        let ((picked, (from, to, with)), (at, id)) = (Self::picking(asked), before.unwrap_or((i64::MAX, i64::MAX)));
        let sql = format!("SELECT id, deal {picked} AND (at < ?4 OR id < ?5) ORDER BY at DESC, id DESC LIMIT ?6");
        let row = params![from, to.min(at.max(0).unsigned_abs()), with, at, id, limit];
        self.db.rows(&sql, row, |row| Ok((row.get(0)?, row.get::<_, JsonColumn<_>>(1)?.0)))
    }

    pub(crate) fn has_met(&self, name: &str) -> Result<bool> {
        Ok(self.db.value::<String>(PEERS_NAMED, [name.trim().to_ascii_lowercase()])?.is_some())
    }

    pub(crate) fn count_deals(&self, asked: &Deals) -> Result<u64> {
        let (picked, values) = Self::picking(asked);
        self.db.value(&format!("SELECT count(*) {picked}"), values).map(Option::unwrap_or_default)
    }

    /// The deals that were booked within `span` of the last to be.
    pub(crate) fn deals_in_last(&self, span: u64) -> Result<Vec<Deal>> {
        self.db.jsons(
            "SELECT deal FROM deal WHERE booked_at > (SELECT max(booked_at) FROM deal) - ?1 ORDER BY booked_at",
            [span],
        )
    }

    pub(crate) fn pending_deals(&self) -> Result<Vec<Deal>> {
        self.db.jsons("SELECT deal FROM deal WHERE pending ORDER BY id DESC", [])
    }

    pub(crate) fn settling_deals(&self) -> Result<Vec<Deal>> {
        self.db.jsons("SELECT deal FROM deal WHERE settling ORDER BY id DESC", [])
    }

    pub(crate) fn last_cursor(&self) -> Result<u64> {
        self.db.value("SELECT coalesce(max(cursor), 0) FROM event", []).map(Option::unwrap_or_default)
    }

    pub(crate) fn add_event(&self, event: &Event) -> Result<()> {
        self.db.write("INSERT INTO event VALUES (?1, ?2)", params![event.cursor, JsonColumn(event)]).map(drop)
    }

    pub(crate) fn events(&self, since: u64, limit: u32) -> Result<Vec<Event>> {
        self.db.jsons("SELECT event FROM event WHERE cursor > ?1 ORDER BY cursor LIMIT ?2", params![since, limit])
    }

    /// What was asked under `id`, and the final reply.
    pub(crate) fn request(&self, id: &str) -> Result<Option<(String, Reply)>> {
        let rows = self.db.rows("SELECT request, reply FROM request WHERE id = ?1", [id], |row| {
            Ok((row.get(0)?, row.get::<_, JsonColumn<_>>(1)?.0))
        });
        Ok(rows?.pop())
    }

    pub(crate) fn add_request(&self, id: &str, request: &str, reply: &Reply) -> Result<()> {
        self.db
            .write("INSERT OR REPLACE INTO request VALUES (?1, ?2, ?3)", params![id, request, JsonColumn(reply)])
            .map(drop)
    }

    pub(crate) fn listing(&self, pk: PublicKey) -> Result<Option<Listing>> {
        self.db.json("SELECT listing FROM peer WHERE pk = ?1", [pk.to_string()])
    }

    pub(crate) fn save_listing(&self, listing: &Listing) -> Result<()> {
        let row = params![listing.pk.to_string(), JsonColumn(listing)];
        self.db.write("INSERT OR REPLACE INTO peer VALUES (?1, ?2)", row).map(drop)
    }

    pub(crate) fn knows_code(&self, code: &str) -> Result<bool> {
        Ok(self.db.value::<String>("SELECT pk FROM code WHERE code = ?1", [code])?.is_some())
    }

    /// Ties a dealing code to the first key seen with it, and returns whether that is `pk`.
    pub(crate) fn pin_code(&self, code: &str, pk: PublicKey) -> Result<bool> {
        let pk = pk.to_string();
        match self.db.value::<String>("SELECT pk FROM code WHERE code = ?1", [code])? {
            Some(pinned) => Ok(pinned == pk),
            None => self.db.write("INSERT INTO code VALUES (?1, ?2)", [code, &pk]).map(|_| true),
        }
    }
}
