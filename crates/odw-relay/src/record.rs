//! The record: the history, written behind the journal. Writing the same entry twice changes nothing.

use odw_disk::{DiskError, Format};
use odw_protocol::{
    ChainHash, Confirmation, ConvId, Conversation, Json, Millis, PublicKey, Round, Seq, Tid,
    feeds::{SEALED_DEAL, TapeRow, qty_band},
};
use odw_sql::{Place, Schema, Sql, Value, values};
use serde::{Deserialize, Serialize};

use crate::{
    journal::{Entry, Kind, LogId, next_id},
    usage::{Meter, Tariffs},
};

pub const SCHEMA: Schema = Schema {
    format: FORMAT,
    respelled: &[],
    tables: &[
        "cdp_msg",
        "confirm_record",
        "chain_event",
        "chain_cursor",
        "reputation",
        "counterparty",
        "usage",
        "registry",
        "fact",
    ],
};

const FORMAT: Format = Format {
    name: "record",
    id: *b"ODWR",
    migrations: &["
        CREATE TABLE cdp_msg (conv TEXT NOT NULL, seq INTEGER NOT NULL, message TEXT NOT NULL, UNIQUE (conv, seq)) STRICT;
        CREATE TABLE confirm_record (
            id INTEGER PRIMARY KEY, conv TEXT NOT NULL, hit_seq INTEGER NOT NULL, tid TEXT UNIQUE, status TEXT NOT NULL,
            lifecycle TEXT, tx_hash TEXT, tape TEXT, deal TEXT NOT NULL, UNIQUE (conv, hit_seq)
        ) STRICT;
        CREATE TABLE chain_event (
            id INTEGER PRIMARY KEY AUTOINCREMENT, chain_id INTEGER NOT NULL, tid TEXT NOT NULL, block INTEGER NOT NULL,
            log_index INTEGER NOT NULL, source TEXT NOT NULL, event TEXT NOT NULL
        ) STRICT;
        CREATE INDEX chain_event_tid ON chain_event (tid);
        CREATE INDEX chain_event_block ON chain_event (chain_id, block);
        CREATE TABLE chain_cursor (chain_id INTEGER PRIMARY KEY, cursor TEXT NOT NULL) STRICT;
        CREATE TABLE reputation (pk TEXT PRIMARY KEY, counts TEXT NOT NULL) STRICT, WITHOUT ROWID;
        CREATE TABLE counterparty (a TEXT NOT NULL, b TEXT NOT NULL, PRIMARY KEY (a, b)) STRICT, WITHOUT ROWID;
        CREATE TABLE usage (
            day INTEGER NOT NULL, pk TEXT NOT NULL, tariff TEXT NOT NULL, lines INTEGER NOT NULL,
            messages INTEGER NOT NULL, bytes INTEGER NOT NULL, PRIMARY KEY (day, pk, tariff)
        ) STRICT, WITHOUT ROWID;
        CREATE TABLE registry (id INTEGER PRIMARY KEY, document TEXT NOT NULL) STRICT",
        "CREATE TABLE fact (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT"],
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
    /// What the parties to a sealed deal chose to show.
    pub print: Option<Json>,
    /// The keys that an unconfirmed deal counts against.
    pub left_by: Vec<PublicKey>,
}

impl DealRow {
    pub fn confirmed(conversation: &Conversation, deal: Confirmation, print: Option<Json>) -> Self {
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
            print,
            left_by: Vec::new(),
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
            print: None,
            // A side that alone restated the terms did its part.
            left_by: [0, 1]
                .into_iter()
                .filter(|at| round.dones[*at].is_none() || round.dones[1 - at].is_some())
                .map(|at| parties[at])
                .collect(),
        }
    }

    /// Its row on the tape, if it is confirmed.
    fn tape(&self) -> Option<TapeRow> {
        let terms = self.terms.as_ref().and_then(|terms| terms.parse::<Json>().ok());
        let text = |shown: Option<&Json>, key| Some(shown?.get(key)?.as_str()?.chars().take(100).collect::<String>());
        let (instrument, qty_band) = match &terms {
            Some(terms) => {
                let qty = terms.fields("terms").and_then(|terms| terms.number("qty")).ok().flatten();
                (
                    text(Some(terms), "instrument").unwrap_or_default(),
                    qty.and_then(|qty| qty.amount().ok()).map(qty_band),
                )
            }
            None => (
                text(self.print.as_ref(), "instrument").unwrap_or(SEALED_DEAL.into()),
                text(self.print.as_ref(), "qty_band"),
            ),
        };
        Some(TapeRow {
            cursor: 0,
            tid: self.tid?,
            time: self.at,
            instrument,
            qty_band,
            print: self.print.clone(),
            lifecycle: String::new(),
        })
    }

    pub fn status(&self) -> &'static str {
        if self.tid.is_some() { "confirmed" } else { "agreed, unconfirmed" }
    }
}

/// One connection to the record.
#[derive(Debug)]
pub struct Record {
    pub db: Sql,
}

impl Record {
    pub fn open(place: &Place) -> Result<Self, DiskError> {
        Sql::open(place, &SCHEMA).map(|db| Self { db })
    }

    pub fn reader(place: &Place) -> Result<Self, DiskError> {
        Sql::reader(place, &SCHEMA).map(|db| Self { db })
    }

    /// The last log row that it is known to hold.
    pub fn shipped(&self) -> Result<LogId, DiskError> {
        self.db.fact("shipped").map(Option::unwrap_or_default)
    }

    /// Stores a run of the journal's log, and counts whatever is new.
    pub fn put(&self, entries: &[Entry], tariffs: &Tariffs) -> Result<(), DiskError> {
        self.db.begin()?;
        let (mut meter, mut frames, mut may_be_known) =
            (Meter::new(tariffs), Vec::<Value<'_>>::with_capacity(3 * entries.len()), true);
        for entry @ Entry { conv, seq, text, .. } in entries {
            match entry.kind {
                Kind::Frame => {
                    // The log is shipped in order, so after one new frame all are new.
                    let known = if may_be_known {
                        self.frames(conv.parse().unwrap_or(ConvId([0; 8])), *seq, *seq)?.pop()
                    } else {
                        None
                    };
                    may_be_known = known.is_some();
                    if known.is_some_and(|known| known != *text) {
                        return Err(DiskError::at("the record", crate::progress::WENT_BACK));
                    }
                    if !may_be_known {
                        meter.count(entry)?;
                        frames.extend([conv.into(), (*seq).into(), text.into()]);
                    }
                }
                Kind::Document => {
                    self.db.write("INSERT INTO registry VALUES (?1, ?2) ON CONFLICT DO NOTHING", values![*seq, text])?
                }
                Kind::Deal => {
                    self.put_deal(&serde_json::from_str(text).map_err(|_| DiskError::at("journal", "damaged deal"))?)?
                }
            }
        }
        self.db.insert("cdp_msg", 3, &frames, "ON CONFLICT DO NOTHING")?;
        meter.store(self)?;
        self.db.set_fact("shipped", &entries.last().map_or(0, |last| last.id).max(self.shipped()?))?;
        self.db.commit()
    }

    fn put_deal(&self, deal: &DealRow) -> Result<(), DiskError> {
        let (conv, tid) = (deal.conv.to_string(), deal.tid.map(|tid| tid.to_string()));
        let lifecycle = deal.tid.map(|_| odw_chain::Milestone::Confirmed.to_string());
        let sql = format!(
            "INSERT INTO confirm_record VALUES ({}, ?1, ?2, ?3, ?4, ?5, NULL, ?6, ?7) ON CONFLICT DO NOTHING RETURNING id",
            next_id("confirm_record")
        );
        let row = values![
            conv,
            deal.hit_seq,
            tid,
            deal.status(),
            lifecycle,
            deal.tape().map(odw_sql::Json),
            odw_sql::Json(deal)
        ];
        if self.db.value::<u64>(&sql, row)?.is_some() { self.count_deal(deal) } else { Ok(()) }
    }

    /// The `frame` messages from `first` through `last`, as far as they run without a gap.
    pub fn frames(&self, conv: ConvId, first: Seq, last: Seq) -> Result<Vec<String>, DiskError> {
        let sql = "SELECT seq, message FROM cdp_msg WHERE conv = ?1 AND seq BETWEEN ?2 AND ?3 ORDER BY seq";
        let rows = self.db.rows(sql, values![conv.to_string(), first, last], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok((first..).zip(rows).map_while(|(next, (seq, text)): (_, (Seq, _))| (seq == next).then_some(text)).collect())
    }

    pub fn deals(&self, conv: ConvId) -> Result<Vec<DealRow>, DiskError> {
        self.db.jsons("SELECT deal FROM confirm_record WHERE conv = ?1", values![conv.to_string()])
    }
}
