//! The record: the history, written behind the journal. Writing the same entry twice changes nothing.

use std::path::Path;

use odw_disk::{Database, DiskError, Format, JsonColumn};
use odw_protocol::{ChainHash, Confirmation, ConvId, Conversation, Millis, PublicKey, Round, Seq, Tid};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::journal::{Entry, Kind};

const FORMAT: Format = Format {
    name: "record",
    id: *b"ODWR",
    migrations: &["
        CREATE TABLE cdp_msg (conv TEXT NOT NULL, seq INTEGER NOT NULL, message TEXT NOT NULL, UNIQUE (conv, seq)) STRICT;
        CREATE TABLE confirm_record (
            id INTEGER PRIMARY KEY, conv TEXT NOT NULL, hit_seq INTEGER NOT NULL, tid TEXT UNIQUE, status TEXT NOT NULL,
            lifecycle TEXT, tx_hash TEXT, deal TEXT NOT NULL, UNIQUE (conv, hit_seq)
        ) STRICT;
        CREATE TABLE chain_event (
            id INTEGER PRIMARY KEY AUTOINCREMENT, chain_id INTEGER NOT NULL, tid TEXT NOT NULL, block INTEGER NOT NULL,
            log_index INTEGER NOT NULL, source TEXT NOT NULL, event TEXT NOT NULL
        ) STRICT;
        CREATE INDEX chain_event_tid ON chain_event (tid);
        CREATE INDEX chain_event_block ON chain_event (chain_id, block);
        CREATE TABLE chain_cursor (chain_id INTEGER PRIMARY KEY, cursor TEXT NOT NULL) STRICT;
        CREATE TABLE registry (id INTEGER PRIMARY KEY, document TEXT NOT NULL) STRICT"],
};

/// A row of `confirm_record`. The signed frames that it summarises are in `cdp_msg`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DealRow {
    pub conv: ConvId,
    pub hit_seq: Seq,
    pub transcript_hash: ChainHash,
    /// Caller and callee.
    pub parties: [PublicKey; 2],
    /// Unknown on a sealed line.
    pub buyer: Option<PublicKey>,
    /// When it was confirmed, or hit if it never was.
    pub at: Millis,
    pub tid: Option<Tid>,
    pub done_seq: Option<Seq>,
    /// The exact text that both signed.
    pub terms: Option<String>,
}

impl DealRow {
    pub fn confirmed(conversation: &Conversation, deal: Confirmation) -> Self {
        let parties = conversation.parties();
        Self {
            conv: conversation.id(),
            hit_seq: deal.hit.seq,
            transcript_hash: deal.hit.chain,
            parties,
            buyer: deal.clear.as_ref().map(|(round, _)| parties[round.buyer() as usize]),
            at: conversation.head().rts,
            tid: Some(deal.tid),
            done_seq: Some(deal.done_seq),
            terms: deal.clear.map(|(_, terms)| terms),
        }
    }

    pub fn unconfirmed(conversation: &Conversation, round: &Round) -> Self {
        let parties = conversation.parties();
        Self {
            conv: conversation.id(),
            hit_seq: round.hit.seq,
            transcript_hash: round.hit.chain,
            parties,
            buyer: Some(parties[round.buyer() as usize]),
            at: round.hit.rts,
            tid: None,
            done_seq: None,
            terms: None,
        }
    }

    pub fn status(&self) -> &'static str {
        if self.tid.is_some() { "confirmed" } else { "agreed, unconfirmed" }
    }
}

/// One connection to the record.
#[derive(Debug)]
pub struct Record {
    pub db: Database,
}

impl Record {
    pub fn open(path: &Path) -> Result<Self, DiskError> {
        Database::open(path, &FORMAT).map(|db| Self { db })
    }

    pub fn reader(path: &Path) -> Result<Self, DiskError> {
        Database::reader(path).map(|db| Self { db })
    }

    /// Adds a journal entry to the next commit.
    pub fn put(&self, entry: &Entry<'_>) -> Result<(), DiskError> {
        let &Entry { conv, seq, text, .. } = entry;
        match entry.kind {
            Kind::Frame => self.db.write("INSERT OR IGNORE INTO cdp_msg VALUES (?1, ?2, ?3)", params![conv, seq, text]),
            Kind::Document => self.db.write("INSERT OR IGNORE INTO registry VALUES (?1, ?2)", params![seq, text]),
            Kind::Deal => {
                let deal: DealRow = serde_json::from_str(text).map_err(|_| DiskError::at("journal", "damaged deal"))?;
                let tid = deal.tid.map(|tid| tid.to_string());
                let sql = "INSERT OR IGNORE INTO confirm_record VALUES (NULL, ?1, ?2, ?3, ?4, iif(?3 IS NULL, NULL, 'CONFIRMED'), NULL, ?5)";
                self.db.write(sql, params![conv, seq, tid, deal.status(), JsonColumn(&deal)])
            }
        }
        .map(drop)
    }

    /// The `frame` messages from `first` through `last`, as far as they run without a gap.
    pub fn frames(&self, conv: ConvId, first: Seq, last: Seq) -> Result<Vec<String>, DiskError> {
        let sql = "SELECT seq, message FROM cdp_msg WHERE conv = ?1 AND seq BETWEEN ?2 AND ?3 ORDER BY seq";
        let rows = self.db.rows(sql, params![conv.to_string(), first, last], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok((first..).zip(rows).map_while(|(next, (seq, text)): (_, (Seq, _))| (seq == next).then_some(text)).collect())
    }

    pub fn deals(&self, conv: ConvId) -> Result<Vec<DealRow>, DiskError> {
        self.db.jsons("SELECT deal FROM confirm_record WHERE conv = ?1", [conv.to_string()])
    }
}
