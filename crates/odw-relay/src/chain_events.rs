//! The record's tables of what watched chains show of confirmed deals.

use odw_chain::{Address, B256, Batch, Cursor, EvmLink, Fact, Sighting, Ticket, contracts};
use odw_disk::DiskError;
use odw_protocol::{Tid, limits::PAGE_MAX_ROWS};
use odw_sql::values;
use serde::{Deserialize, Serialize};

use crate::{
    journal::{Journal, next_id},
    record::{DealRow, Record},
};

/// The contract and ticket that a deal's events must come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Source {
    contract: Address,
    ticket_hash: B256,
    wallets: [Address; 2],
}

/// A row of `pub/chain_events`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ChainEvent {
    pub chain_id: u64,
    #[serde(flatten)]
    pub fact: Fact,
}

impl Record {
    /// The stored cursor or, with none, the time of the first deal.
    pub fn chain_cursor(&self, chain_id: u64) -> Result<Result<Cursor, Option<u64>>, DiskError> {
        match self.db.json("SELECT cursor FROM chain_cursor WHERE chain_id = ?1", values![chain_id])? {
            Some(cursor) => Ok(Ok(cursor)),
            None => Ok(Err(self
                .db
                .json::<DealRow>("SELECT deal FROM confirm_record ORDER BY id LIMIT 1", &[])?
                .map(|deal| deal.at))),
        }
    }

    /// Where a sighting's deal lives on this chain. A clear deal's terms say. For a sealed one, it is the template that
    /// opened that `tid` between the two parties' linked wallets.
    fn source(&self, journal: &Journal, chain_id: u64, seen: &Sighting) -> Result<Option<Source>, DiskError> {
        let tid = seen.tid().to_string();
        let Some(deal) = self.deal(seen.tid())? else {
            return Ok(None);
        };
        if let Some(terms) = &deal.terms {
            let ticket = Ticket::from_terms(terms, seen.tid(), deal.transcript_hash)
                .ok()
                .flatten()
                .filter(|ticket| ticket.chain_id == chain_id);
            return Ok(ticket.map(|ticket| Source {
                contract: ticket.contract,
                ticket_hash: ticket.hash(),
                wallets: ticket.wallets,
            }));
        }
        // Only a shared template checks both wallets' signatures. Anyone can deploy a CollarDeal that names them.
        let is_shared =
            contracts::TEMPLATES.into_iter().any(|template| contracts::shared_address(template) == Some(seen.contract));
        let Some(wallets) = seen.wallets.filter(|_| is_shared) else {
            let sources: Vec<Source> = self
                .db
                .jsons("SELECT source FROM chain_event WHERE tid = ?1 AND chain_id = ?2", values![tid, chain_id])?;
            return Ok(sources.into_iter().find(|source| source.ticket_hash == seen.ticket_hash));
        };
        let mut linked = Vec::new();
        for key in deal.parties {
            let link = journal.listing(key)?.and_then(|listing| listing.evm_link?.to_string().parse().ok());
            linked.extend(link.and_then(|link| EvmLink::read(&link).ok()).map(|link| link.address));
        }
        let is_theirs = linked == wallets || linked == [wallets[1], wallets[0]];
        Ok(is_theirs.then_some(Source { contract: seen.contract, ticket_hash: seen.ticket_hash, wallets }))
    }

    /// Replaces what is known of the batch's blocks. A fact that still stands keeps its place in the feed.
    pub fn store(
        &self,
        journal: &Journal,
        chain_id: u64,
        (from, read_at): (Cursor, u64),
        batch: &Batch,
    ) -> Result<(), DiskError> {
        self.db.begin()?;
        let (stored, name) = (self.chain_cursor(chain_id)?, format!("chain {chain_id} read at"));
        // A leader that was deposed while it read must not undo its successor's work.
        if stored.is_ok_and(|stored| stored != from)
            || self.db.fact::<u64>(&name)?.is_some_and(|last| self.db.is_shared() && last > read_at)
        {
            return Err(DiskError::at("the record", "another node has watched the chain meanwhile"));
        }
        self.db.set_fact(&name, &read_at)?;
        // An id is a cursor, so that of a fact that was taken back is never used again.
        let mut id = self
            .db
            .value::<u64>(&format!("SELECT {}", next_id("chain_event")), &[])?
            .max(self.db.fact("next_chain_event")?)
            .unwrap_or(1);
        let sql = "SELECT id, event FROM chain_event WHERE chain_id = ?1 AND block > ?2";
        let mut gone: Vec<(u64, ChainEvent)> =
            self.db.rows(sql, values![chain_id, batch.above], |row| Ok((row.get(0)?, row.json(1)?)))?;
        // Each deal that changes, with its events as they were.
        let mut changed = std::collections::BTreeMap::new();
        let mut touch = |tid| match changed.entry(tid) {
            std::collections::btree_map::Entry::Vacant(slot) => {
                self.chain_events_of(tid).map(|before| _ = slot.insert(before))
            }
            std::collections::btree_map::Entry::Occupied(_) => Ok(()),
        };
        for seen in &batch.sightings {
            let source = self.source(journal, chain_id, seen)?;
            let Some(source) =
                source.filter(|source| (source.contract, source.ticket_hash) == (seen.contract, seen.ticket_hash))
            else {
                continue;
            };
            let event = ChainEvent { chain_id, fact: seen.fact_between(source.wallets) };
            if gone.extract_if(.., |(_, old)| *old == event).next().is_none() {
                let row = values![
                    id,
                    chain_id,
                    seen.tid().to_string(),
                    event.fact.block,
                    event.fact.log_index,
                    odw_sql::Json(source),
                    odw_sql::Json(&event)
                ];
                touch(seen.tid())?;
                self.db.write("INSERT INTO chain_event VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", row)?;
                id += 1;
            }
        }
        for (id, old) in gone {
            touch(old.fact.tid)?;
            self.db.write("DELETE FROM chain_event WHERE id = ?1", values![id])?;
        }
        for (tid, before) in changed {
            let events = self.chain_events_of(tid)?;
            self.deal(tid)?.map(|deal| self.count_chain_events(&deal, &before, &events)).transpose()?;
            let (first, last) =
                (events.first().map(|event| event.fact.tx.to_string()), events.last().map(|event| event.fact.event));
            let sql = "UPDATE confirm_record SET tx_hash = ?2, lifecycle = ?3 WHERE tid = ?1";
            self.db.write(sql, values![tid.to_string(), first, last.unwrap_or_default().to_string()])?;
        }
        self.db.write(
            "INSERT INTO chain_cursor VALUES (?1, ?2) ON CONFLICT (chain_id) DO UPDATE SET cursor = ?2",
            values![chain_id, odw_sql::Json(batch.cursor)],
        )?;
        self.db.set_fact("next_chain_event", &id)?;
        self.db.commit()
    }

    fn deal(&self, tid: Tid) -> Result<Option<DealRow>, DiskError> {
        self.db.json("SELECT deal FROM confirm_record WHERE tid = ?1", values![tid.to_string()])
    }

    pub fn chain_events_of(&self, tid: Tid) -> Result<Vec<ChainEvent>, DiskError> {
        self.db
            .jsons("SELECT event FROM chain_event WHERE tid = ?1 ORDER BY block, log_index", values![tid.to_string()])
    }

    /// One page, and one row more, of the feed.
    pub fn chain_events(&self, after: u64) -> Result<Vec<(u64, ChainEvent)>, DiskError> {
        let sql = "SELECT id, event FROM chain_event WHERE id > ?1 ORDER BY id LIMIT ?2";
        self.db.rows(sql, values![after, PAGE_MAX_ROWS + 1], |row| Ok((row.get(0)?, row.json(1)?)))
    }
}
