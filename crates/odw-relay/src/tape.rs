//! What the record makes public of deals: the tape, and each key's counts.

use odw_chain::Milestone;
use odw_disk::DiskError;
use odw_protocol::{
    PublicKey, Side,
    feeds::{Reputation, TapeRow},
    limits::PAGE_MAX_ROWS,
};
use odw_sql::values;

use crate::{
    chain_events::ChainEvent,
    record::{DealRow, Record},
};

fn tape_row(row: &odw_sql::Row<'_>) -> Result<TapeRow, DiskError> {
    Ok(TapeRow { cursor: row.get(0)?, lifecycle: row.get(1)?, ..row.json(2)? })
}

impl Record {
    /// One page, and one row more.
    pub fn tape(&self, after: u64) -> Result<Vec<TapeRow>, DiskError> {
        let sql =
            "SELECT id, lifecycle, tape FROM confirm_record WHERE id > ?1 AND tape IS NOT NULL ORDER BY id LIMIT ?2";
        self.db.rows(sql, values![after, PAGE_MAX_ROWS + 1], tape_row)
    }

    /// The newest rows, oldest first.
    pub fn tape_end(&self, count: usize) -> Result<Vec<TapeRow>, DiskError> {
        let sql = "SELECT id, lifecycle, tape FROM confirm_record WHERE tape IS NOT NULL ORDER BY id DESC LIMIT ?1";
        Ok(self.db.rows(sql, values![count], tape_row)?.into_iter().rev().collect())
    }

    pub fn reputation(&self, key: PublicKey) -> Result<Reputation, DiskError> {
        self.db
            .json("SELECT counts FROM reputation WHERE pk = ?1", values![key.to_string()])
            .map(Option::unwrap_or_default)
    }

    fn recount(&self, key: PublicKey, change: impl FnOnce(&mut Reputation)) -> Result<(), DiskError> {
        let mut counts = self.reputation(key)?;
        change(&mut counts);
        self.db.write(
            "INSERT INTO reputation VALUES (?1, ?2) ON CONFLICT (pk) DO UPDATE SET counts = ?2",
            values![key.to_string(), odw_sql::Json(counts)],
        )
    }

    /// Counts a deal that has just entered the record.
    pub fn count_deal(&self, deal: &DealRow) -> Result<(), DiskError> {
        if deal.tid.is_none() {
            return deal.left_by.iter().try_for_each(|key| self.recount(*key, |counts| counts.left_unconfirmed += 1));
        }
        let mut pair = deal.parties.map(|key| key.to_string());
        pair.sort();
        let sql = "INSERT INTO counterparty VALUES (?1, ?2) ON CONFLICT DO NOTHING RETURNING 1";
        let is_new = self.db.value::<u64>(sql, values![&pair[0], &pair[1]])?.unwrap_or(0);
        let count = |counts: &mut Reputation| {
            (counts.confirmed, counts.counterparties) = (counts.confirmed + 1, counts.counterparties + is_new)
        };
        deal.parties.iter().try_for_each(|key| self.recount(*key, count))
    }

    /// Moves the parties' counts from what the chain showed of a deal to what it shows now.
    pub fn count_chain_events(
        &self,
        deal: &DealRow,
        before: &[ChainEvent],
        after: &[ChainEvent],
    ) -> Result<(), DiskError> {
        for key in deal.parties {
            let side = deal.buyer.map(|buyer| if buyer == key { Side::Buy } else { Side::Sell });
            let tally = |events: &[ChainEvent]| {
                let shows = |event, side| events.iter().any(|seen| seen.fact.event == event && seen.fact.side == side);
                // Only the other side's deposit shows that anyone meant to go ahead: a stranger can open and cancel.
                let left = side.is_some_and(|side| {
                    shows(Milestone::Funded, Some(side.opposite())) && shows(Milestone::Cancelled, None)
                });
                let failed = shows(Milestone::Forfeited, None)
                    || shows(Milestone::Void, None)
                    || side == Some(Side::Sell) && shows(Milestone::Violated, None);
                (u64::from(shows(Milestone::Settled, None)), u64::from(left), u64::from(failed))
            };
            let (old, new) = (tally(before), tally(after));
            if old != new {
                self.recount(key, |counts| {
                    counts.settled = (counts.settled + new.0).saturating_sub(old.0);
                    counts.left_unfunded = (counts.left_unfunded + new.1).saturating_sub(old.1);
                    counts.failed = (counts.failed + new.2).saturating_sub(old.2);
                })?;
            }
        }
        Ok(())
    }
}
