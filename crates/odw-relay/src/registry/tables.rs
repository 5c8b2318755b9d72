//! The journal's tables of subscribers and their documents.

use odw_disk::DiskError;
use odw_protocol::{
    Json, Millis, PublicKey,
    document::{Axe, Document, Mandate, Restore, Revoke, Suspension},
    feeds::Listing,
    limits::PAGE_MAX_ROWS,
};
use odw_sql::values;

use super::Subscriber;
use crate::journal::{Journal, Kind, next_id};

/// The documents that are published as a list.
#[derive(Debug, Clone, Copy)]
pub enum Feed {
    Mandates = 0,
    Revocations = 1,
}

impl Journal {
    pub(super) fn subscriber(&self, key: PublicKey) -> Result<Option<Subscriber>, DiskError> {
        self.db.json("SELECT entry FROM subscriber WHERE pk = ?1", values![key.to_string()])
    }

    pub fn agents_of(&self, operator: PublicKey) -> Result<Vec<PublicKey>, DiskError> {
        self.db
            .rows("SELECT pk FROM subscriber WHERE operator = ?1", values![operator.to_string()], |row| row.parsed(0))
    }

    /// The key that holds a code, or a `code/handle`, in any letter case.
    pub fn holder(&self, name: &str) -> Result<Option<PublicKey>, DiskError> {
        Ok(self
            .db
            .rows("SELECT pk FROM subscriber WHERE name = ?1", values![name.to_ascii_lowercase()], |row| row.parsed(0))?
            .pop())
    }

    /// The `ts` of the signer's last document of a kind about a subject.
    pub fn last_document(&self, kind: &str, signer: PublicKey, subject: &str) -> Result<Option<Millis>, DiskError> {
        let indexed = if self.db.is_shared() { "AND md5(subject) = md5(?3)" } else { "" };
        let sql = format!(
            "SELECT ts FROM document WHERE kind = ?1 AND signer = ?2 AND subject = ?3 {indexed} ORDER BY ts DESC LIMIT 1"
        );
        self.db.value(&sql, values![kind, signer.to_string(), subject])
    }

    pub fn add_document(
        &mut self,
        kind: &str,
        signer: PublicKey,
        subject: &str,
        ts: Millis,
        signed: &Json,
    ) -> Result<(), DiskError> {
        let text = signed.to_string();
        let is_pull = kind == Axe::V && signed.get("side").and_then(Json::as_str) == Some("PULL");
        let revokes = (is_pull || [Revoke::V, Suspension::V, Restore::V].contains(&kind)).then_some(Feed::Revocations);
        let feed = revokes.or((kind == Mandate::V).then_some(Feed::Mandates)).map(|feed| feed as u64);
        self.db.begin()?;
        let sql = format!("INSERT INTO document VALUES ({}, ?1, ?2, ?3, ?4, ?5, ?6) RETURNING id", next_id("document"));
        let id = self.db.value(&sql, values![kind, signer.to_string(), subject, ts, feed, &text])?.unwrap_or_default();
        self.append(Kind::Document, String::new(), id, text);
        Ok(())
    }

    /// Whether an agent that we do not know may be one that was halted before a restore. A mandate has no date, so a
    /// new agent and a lost one look alike.
    pub(super) fn may_have_lost_a_halt(&self) -> Result<bool, DiskError> {
        Ok(self.db.fact::<(Millis, String)>("restored")?.is_some())
    }

    /// Every agent.
    pub fn agents(&self) -> Result<Vec<PublicKey>, DiskError> {
        self.db.rows("SELECT pk FROM subscriber WHERE operator IS NOT NULL", &[], |row| row.parsed(0))
    }

    /// One page, and one row more, of a feed of documents, oldest first.
    pub fn documents(&self, feed: Feed, after: u64) -> Result<Vec<(u64, Json)>, DiskError> {
        let sql = "SELECT id, document FROM document WHERE feed = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
        self.db.rows(sql, values![feed as u64, after, PAGE_MAX_ROWS + 1], |row| {
            Ok((row.get(0)?, Json::Verbatim(row.get(1)?)))
        })
    }

    /// One page, and one row more, of the directory's names that start with `prefix`, with their keys, in code order.
    pub fn names(&self, prefix: &str, after: &str) -> Result<Vec<(String, PublicKey)>, DiskError> {
        let (sql, prefix) = (
            "SELECT name, pk FROM subscriber WHERE name >= ?1 AND name < ?2 ORDER BY name LIMIT ?3",
            prefix.to_ascii_lowercase(),
        );
        let bounds = (format!("{after} ").max(prefix.clone()), prefix + "~");
        self.db.rows(sql, values![bounds.0, bounds.1, PAGE_MAX_ROWS + 1], |row| Ok((row.get(0)?, row.parsed(1)?)))
    }

    pub fn listing(&self, pk: PublicKey) -> Result<Option<Listing>, DiskError> {
        Ok(match self.subscriber(pk)? {
            None => None,
            Some(Subscriber::Desk(desk)) => Some(Listing {
                pk,
                code: desk.code,
                handle: None,
                operator: None,
                desk: Json::Verbatim(desk.document),
                mandate: None,
                evm_link: desk.link.map(Json::Verbatim),
                posture: desk.posture.map(Json::Verbatim),
                halted: false,
                revoked: false,
                suspended: !desk.suspensions.is_empty(),
                status: Default::default(),
                reputation: None,
            }),
            Some(Subscriber::Agent(agent)) => self.listing(agent.operator)?.map(|desk| Listing {
                pk,
                handle: agent.handle,
                operator: Some(agent.operator),
                mandate: Some(Json::Verbatim(agent.mandate)),
                evm_link: agent.link.map(Json::Verbatim),
                halted: agent.halted,
                revoked: agent.revoked,
                ..desk
            }),
        })
    }
}
