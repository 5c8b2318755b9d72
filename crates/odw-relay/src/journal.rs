//! The journal: the commit point, and all that dealing needs.
//!
//! Frames are only appended to `log`, with no index, and trimmed once the record has them. A conversation's row may
//! lag behind its QUOTE, CHAT and CHECKING frames; recovery replays those from the log.

use odw_disk::{DiskError, Format};
use odw_protocol::{ConvId, Conversation, PublicKey, Seq, limits::PAGE_MAX_ROWS};
use odw_sql::{Json, Place, Schema, Sql, Value, values};

pub const SCHEMA: Schema = Schema {
    format: FORMAT,
    // PostgreSQL has no integer as a condition, and indexes no value over 2,704 bytes.
    respelled: &[("WHERE open;", "WHERE open = 1;"), ("signer, subject, ts)", "signer, md5(subject), ts)")],
    tables: &["relay", "tariff", "log", "conversation", "subscriber", "document", "axe", "fact"],
};

const FORMAT: Format = Format {
    name: "journal",
    id: *b"ODWJ",
    migrations: &["
        CREATE TABLE relay (pk TEXT PRIMARY KEY) STRICT;
        CREATE TABLE tariff (id INTEGER PRIMARY KEY, since INTEGER NOT NULL, tariff TEXT NOT NULL) STRICT;
        CREATE TABLE log (
            id INTEGER PRIMARY KEY, kind INTEGER NOT NULL, conv TEXT NOT NULL, seq INTEGER NOT NULL, entry TEXT NOT NULL
        ) STRICT;
        CREATE INDEX log_deal ON log (conv) WHERE kind = 1;
        CREATE TABLE conversation (
            id INTEGER PRIMARY KEY, conv TEXT NOT NULL UNIQUE, caller TEXT NOT NULL, callee TEXT NOT NULL,
            open INTEGER NOT NULL, state TEXT NOT NULL
        ) STRICT;
        CREATE INDEX conversation_caller ON conversation (caller);
        CREATE INDEX conversation_callee ON conversation (callee);
        CREATE INDEX conversation_open ON conversation (id) WHERE open;
        CREATE TABLE subscriber (pk TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, operator TEXT, entry TEXT NOT NULL) STRICT;
        CREATE INDEX subscriber_operator ON subscriber (operator) WHERE operator IS NOT NULL;
        CREATE TABLE document (
            id INTEGER PRIMARY KEY, kind TEXT NOT NULL, signer TEXT NOT NULL, subject TEXT NOT NULL, ts INTEGER NOT NULL,
            feed INTEGER, document TEXT NOT NULL
        ) STRICT;
        CREATE INDEX document_subject ON document (kind, signer, subject, ts);
        CREATE INDEX document_feed ON document (feed) WHERE feed IS NOT NULL;
        CREATE TABLE axe (
            place TEXT PRIMARY KEY, code TEXT NOT NULL, valid_until INTEGER NOT NULL, document TEXT NOT NULL
        ) STRICT;
        CREATE INDEX axe_expiry ON axe (valid_until)",
        "DROP INDEX conversation_open;
        CREATE INDEX conversation_open ON conversation (id) WHERE open = 1;
        DROP INDEX conversation_caller;
        CREATE INDEX conversation_caller ON conversation (caller, id);
        DROP INDEX conversation_callee;
        CREATE INDEX conversation_callee ON conversation (callee, id);
        DROP INDEX document_feed;
        CREATE INDEX document_feed ON document (feed, id) WHERE feed IS NOT NULL;
        ALTER TABLE conversation ADD COLUMN quoters TEXT;
        CREATE TABLE fact (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
        CREATE TABLE bulletin (id INTEGER PRIMARY KEY, at INTEGER NOT NULL, bulletin TEXT NOT NULL) STRICT"],
};

/// A row's place in the log. It rises with every append.
pub type LogId = u64;

/// One run of one node. A relay on SQLite is node 0.
pub type NodeId = u64;
/// For each party's quote: the node that it dies with and, if it dies with its socket too, that socket.
pub type Quoters = [(NodeId, Option<u64>); 2];

/// What a log row holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A `frame` message, as it was delivered.
    Frame = 0,
    /// A row for `confirm_record`.
    Deal = 1,
    /// A registry document; `seq` is its id.
    Document = 2,
}

/// One row of the log.
#[derive(Debug, Clone)]
pub struct Entry {
    pub id: LogId,
    pub kind: Kind,
    pub conv: String,
    pub seq: Seq,
    pub text: String,
}

/// The next id of a table whose writers take turns. After a restore, ids go on from above any that were lost, since
/// clients hold them as cursors.
pub fn next_id(table: &str) -> String {
    let floor = "SELECT CAST(value AS BIGINT) FROM fact WHERE name = 'floor'";
    format!("(SELECT coalesce(max(id), 0) + 1 FROM (SELECT max(id) AS id FROM {table} UNION ALL {floor}) AS ids)")
}

/// An id above all that can have been given by this time.
pub fn floor_at(time: odw_protocol::Millis) -> u64 {
    time * 1_000
}

/// One connection to the journal.
#[derive(Debug)]
pub struct Journal {
    pub db: Sql,
    last: LogId,
    /// The log has no row up to this one.
    trimmed: LogId,
    /// The log's new rows, which go in together at the commit.
    appended: Vec<Value<'static>>,
}

/// The fact that marks a journal which must be restored before it is served.
pub const IS_BACKUP: &str = "is_backup";
/// The fact that marks both ends of a move to PostgreSQL.
pub const MOVING: &str = "moving";

impl Journal {
    pub fn open(place: &Place) -> Result<Self, DiskError> {
        Self::on(Sql::open(place, &SCHEMA)?)
    }

    pub fn on(db: Sql) -> Result<Self, DiskError> {
        let mut journal = Self { db, last: 0, trimmed: 0, appended: Vec::new() };
        journal.find_ends().map(|()| journal)
    }

    pub fn reader(place: &Place) -> Result<Self, DiskError> {
        Ok(Self { db: Sql::reader(place, &SCHEMA)?, last: 0, trimmed: 0, appended: Vec::new() })
    }

    pub fn find_ends(&mut self) -> Result<(), DiskError> {
        self.trimmed = self.db.fact("trimmed")?.unwrap_or(0);
        self.last = self.db.value("SELECT max(id) FROM log", &[])?.unwrap_or(0).max(self.trimmed);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<(), DiskError> {
        let inserted = self.db.insert("log", 5, &self.appended, "");
        self.appended.clear();
        inserted.and_then(|()| self.db.commit())
    }

    pub fn discard(&mut self) -> Result<(), DiskError> {
        self.appended.clear();
        self.db.discard()
    }

    pub fn relay_key(&self) -> Result<Option<PublicKey>, DiskError> {
        Ok(self.db.rows("SELECT pk FROM relay", &[], |row| row.parsed(0))?.pop())
    }

    pub fn pin_relay_key(&self, pk: PublicKey) -> Result<(), DiskError> {
        self.db.write("INSERT INTO relay VALUES (?1) ON CONFLICT DO NOTHING", values![pk.to_string()])
    }

    /// The id of the last row appended.
    pub fn last(&self) -> LogId {
        self.last
    }

    pub fn trimmed(&self) -> LogId {
        self.trimmed
    }

    pub fn has_appended(&self) -> bool {
        !self.appended.is_empty()
    }

    /// Another node has appended this far.
    pub fn follow(&mut self, last: LogId) {
        self.last = last;
    }

    pub fn append(&mut self, kind: Kind, conv: String, seq: Seq, text: String) -> LogId {
        self.last += 1;
        self.appended.extend([self.last.into(), (kind as u64).into(), conv.into(), seq.into(), text.into()]);
        self.last
    }

    /// Up to `limit` rows after `after`, in order.
    pub fn entries(&self, after: LogId, limit: usize) -> Result<Vec<Entry>, DiskError> {
        self.db.rows("SELECT * FROM log WHERE id > ?1 ORDER BY id LIMIT ?2", values![after, limit], |row| {
            let kind = match row.get::<u64>(1)? {
                0 => Kind::Frame,
                1 => Kind::Deal,
                _ => Kind::Document,
            };
            Ok(Entry { id: row.get(0)?, kind, conv: row.get(2)?, seq: row.get(3)?, text: row.get(4)? })
        })
    }

    /// Visits the whole log, in order.
    pub fn scan(&self, mut visit: impl FnMut(Entry) -> Result<(), DiskError>) -> Result<(), DiskError> {
        let mut after = 0;
        loop {
            let page = self.entries(after, 5_000)?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.id;
            page.into_iter().try_for_each(&mut visit)?;
        }
    }

    pub fn entry(&self, id: LogId) -> Result<Option<String>, DiskError> {
        self.db.value("SELECT entry FROM log WHERE id = ?1", values![id])
    }

    /// A conversation's deals that may not be in the record yet.
    pub fn deals(&self, conv: ConvId) -> Result<Vec<crate::record::DealRow>, DiskError> {
        self.db.jsons("SELECT entry FROM log WHERE kind = 1 AND conv = ?1", values![conv.to_string()])
    }

    /// Deletes up to `limit` of the rows through `through`.
    pub fn trim(&mut self, through: LogId, limit: u64) -> Result<(), DiskError> {
        if through <= self.trimmed {
            return Ok(());
        }
        let first = self.db.value::<LogId>("SELECT min(id) FROM log WHERE id > ?1", values![self.trimmed])?;
        let through = first.map_or(through, |first| through.min(first.saturating_add(limit)));
        self.db.write("DELETE FROM log WHERE id > ?1 AND id <= ?2", values![self.trimmed, through])?;
        self.trimmed = through.max(self.db.fact("trimmed")?.unwrap_or(0));
        self.db.set_fact("trimmed", &self.trimmed)
    }

    /// Empties the log, all of which the record holds, and numbers it on from `floor`.
    pub fn restart_log_at(&mut self, floor: u64) -> Result<(), DiskError> {
        (self.last, self.trimmed) = (floor, floor);
        self.appended.clear();
        self.db.write("DELETE FROM log", &[])?;
        self.db.set_fact("trimmed", &floor)
    }

    pub fn insert(&self, conversation: &Conversation) -> Result<(), DiskError> {
        let [caller, callee] = conversation.parties().map(|key| key.to_string());
        let sql = format!("INSERT INTO conversation VALUES ({}, ?1, ?2, ?3, 1, ?4, NULL)", next_id("conversation"));
        self.db.write(&sql, values![conversation.id().to_string(), caller, callee, Json(conversation)])
    }

    pub fn save(&self, conversation: &Conversation) -> Result<(), DiskError> {
        let sql = match conversation.close_reason() {
            None => "UPDATE conversation SET state = ?2 WHERE conv = ?1",
            Some(_) => "UPDATE conversation SET state = ?2, open = 0 WHERE conv = ?1",
        };
        self.db.write(sql, values![conversation.id().to_string(), Json(conversation)])
    }

    /// Saves many that are already stored, each with where its quotes came from.
    pub fn save_all<'a>(&self, lines: impl Iterator<Item = (&'a Conversation, Quoters)>) -> Result<(), DiskError> {
        let row = |(conversation, quoters): (&Conversation, Quoters)| -> [Value<'_>; 7] {
            let open = u64::from(conversation.close_reason().is_none());
            [
                0u64.into(),
                conversation.id().to_string().into(),
                "".into(),
                "".into(),
                open.into(),
                Json(conversation).into(),
                Json(quoters).into(),
            ]
        };
        let clause =
            "ON CONFLICT (conv) DO UPDATE SET open = excluded.open, state = excluded.state, quoters = excluded.quoters";
        self.db.insert("conversation", 7, &lines.flat_map(row).collect::<Vec<_>>(), clause)
    }

    pub fn conversation(&self, conv: &str) -> Result<Option<Conversation>, DiskError> {
        self.db.json("SELECT state FROM conversation WHERE conv = ?1", values![conv])
    }

    pub fn open_conversations(&self) -> Result<Vec<(Conversation, Quoters)>, DiskError> {
        self.db.rows("SELECT state, quoters FROM conversation WHERE open = 1", &[], |row| {
            Ok((row.json(0)?, row.get::<Option<Json<_>>>(1)?.map(|Json(quoters)| quoters).unwrap_or_default()))
        })
    }

    /// One page, and one row more, of a key's conversations, oldest first.
    pub fn inbox(&self, key: PublicKey, after: u64) -> Result<Vec<(u64, ConvId)>, DiskError> {
        let sql = "SELECT id, conv FROM conversation WHERE caller = ?1 AND id > ?2
                   UNION ALL SELECT id, conv FROM conversation WHERE callee = ?1 AND id > ?2
                   ORDER BY id LIMIT ?3";
        self.db.rows(sql, values![key.to_string(), after, PAGE_MAX_ROWS + 1], |row| Ok((row.get(0)?, row.parsed(1)?)))
    }
}
