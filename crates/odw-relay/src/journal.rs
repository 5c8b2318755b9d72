//! The journal: the commit point, and all that dealing needs.
//!
//! Frames are only appended to `log`, with no index, and trimmed once the record has them. A conversation's row may
//! lag behind its QUOTE, CHAT and CHECKING frames; recovery replays those from the log.

use std::path::Path;

use odw_disk::{Database, DiskError, Format, JsonColumn};
use odw_protocol::{ConvId, Conversation, PublicKey, Seq, limits::PAGE_MAX_ROWS};
use rusqlite::params;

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
        CREATE INDEX axe_expiry ON axe (valid_until)"],
};

/// A row's place in the log. It rises with every append.
pub type LogId = u64;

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
#[derive(Debug)]
pub struct Entry<'a> {
    pub id: LogId,
    pub kind: Kind,
    pub conv: &'a str,
    pub seq: Seq,
    pub text: &'a str,
}

/// One connection to the journal.
#[derive(Debug)]
pub struct Journal {
    pub db: Database,
    last: LogId,
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self, DiskError> {
        let db = Database::open(path, &FORMAT)?;
        Ok(Self { last: db.value("SELECT coalesce(max(id), 0) FROM log", [])?.unwrap_or(0), db })
    }

    pub fn reader(path: &Path) -> Result<Self, DiskError> {
        Ok(Self { db: Database::reader(path)?, last: 0 })
    }

    pub fn relay_key(&self) -> Result<Option<PublicKey>, DiskError> {
        self.db.json("SELECT json_quote(pk) FROM relay", [])
    }

    pub fn pin_relay_key(&self, pk: PublicKey) -> Result<(), DiskError> {
        self.db.write("INSERT OR IGNORE INTO relay VALUES (?1)", [pk.to_string()])?;
        self.db.commit()
    }

    /// The id of the last row appended. A discarded batch leaves a hole in the ids.
    pub fn last(&self) -> LogId {
        self.last
    }

    pub fn append(&mut self, kind: Kind, conv: &str, seq: Seq, text: &str) -> Result<LogId, DiskError> {
        self.last += 1;
        self.db
            .write("INSERT INTO log VALUES (?1, ?2, ?3, ?4, ?5)", params![self.last, kind as u8, conv, seq, text])?;
        Ok(self.last)
    }

    /// Visits up to `limit` rows after `after`, in order.
    pub fn scan(
        &self,
        after: LogId,
        limit: u32,
        mut visit: impl FnMut(Entry<'_>) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        self.db.for_each("SELECT * FROM log WHERE id > ?1 ORDER BY id LIMIT ?2", params![after, limit], |row| {
            let text = |column| row.get_ref(column)?.as_str().map_err(rusqlite::Error::from);
            let kind = match row.get(1)? {
                0 => Kind::Frame,
                1 => Kind::Deal,
                _ => Kind::Document,
            };
            visit(Entry { id: row.get(0)?, kind, conv: text(2)?, seq: row.get(3)?, text: text(4)? })
        })
    }

    pub fn entry(&self, id: LogId) -> Result<Option<String>, DiskError> {
        self.db.value("SELECT entry FROM log WHERE id = ?1", [id])
    }

    /// A conversation's deals that may not be in the record yet.
    pub fn deals(&self, conv: ConvId) -> Result<Vec<crate::record::DealRow>, DiskError> {
        self.db.jsons("SELECT entry FROM log WHERE kind = 1 AND conv = ?1", [conv.to_string()])
    }

    /// Deletes up to `limit` of the rows through `through`.
    pub fn trim(&self, through: LogId, limit: u32) -> Result<(), DiskError> {
        if let Some(first) = self.db.value::<LogId>("SELECT id FROM log ORDER BY id LIMIT 1", [])?
            && first <= through
        {
            self.db.write("DELETE FROM log WHERE id <= ?1", [through.min(first + LogId::from(limit))])?;
        }
        Ok(())
    }

    pub fn insert(&self, conversation: &Conversation) -> Result<(), DiskError> {
        let [caller, callee] = conversation.parties().map(|key| key.to_string());
        let sql = "INSERT INTO conversation (conv, caller, callee, open, state) VALUES (?1, ?2, ?3, 1, ?4)";
        self.db.write(sql, params![conversation.id().to_string(), caller, callee, JsonColumn(conversation)]).map(drop)
    }

    pub fn save(&self, conversation: &Conversation) -> Result<(), DiskError> {
        let sql = match conversation.close_reason() {
            None => "UPDATE conversation SET state = ?2 WHERE conv = ?1",
            Some(_) => "UPDATE conversation SET state = ?2, open = 0 WHERE conv = ?1",
        };
        self.db.write(sql, params![conversation.id().to_string(), JsonColumn(conversation)]).map(drop)
    }

    pub fn conversation(&self, conv: &str) -> Result<Option<Conversation>, DiskError> {
        self.db.json("SELECT state FROM conversation WHERE conv = ?1", [conv])
    }

    pub fn open_conversations(&self) -> Result<Vec<Conversation>, DiskError> {
        self.db.jsons("SELECT state FROM conversation WHERE open", [])
    }

    /// One page, and one row more, of a key's conversations, oldest first.
    pub fn inbox(&self, key: PublicKey, after: u64) -> Result<Vec<(u64, ConvId)>, DiskError> {
        let sql = "SELECT id, json_quote(conv) FROM conversation WHERE caller = ?1 AND id > ?2 UNION ALL
                   SELECT id, json_quote(conv) FROM conversation WHERE callee = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
        self.db.rows(sql, params![key.to_string(), after, PAGE_MAX_ROWS + 1], |row| {
            Ok((row.get(0)?, row.get::<_, JsonColumn<_>>(1)?.0))
        })
    }
}
