//! The journal's table of live axes. It is kept in code order and nothing reads a price from it, so it can never become
//! an order book.

use odw_disk::DiskError;
use odw_protocol::{
    Json, Millis, Refusal,
    document::{Axe, AxeSide},
    feeds::AxeRow,
    limits::{AXES_MAX_PER_DESK, PAGE_MAX_ROWS},
};
use odw_sql::values;

use crate::{Failure, journal::Journal};

/// The first place of a desk's axes, and the one after its last.
fn places_of(code: &str) -> (String, String) {
    let first = AxeRow::place(code, "");
    (first.clone(), format!("{}!", first.trim_end()))
}

impl Journal {
    /// Posts, replaces or pulls a desk's axe in one instrument.
    pub fn set_axe(&self, code: &str, axe: &Axe, signed: &Json) -> Result<(), Failure> {
        let (at, (first, end)) = (AxeRow::place(code, &axe.instrument), places_of(code));
        let Some(until) = axe.valid_until.filter(|_| axe.side != AxeSide::Pull) else {
            return Ok(self.db.write("DELETE FROM axe WHERE place = ?1", values![at])?);
        };
        let sql = "SELECT count(*) FROM axe WHERE place >= ?1 AND place < ?2 AND place != ?3";
        if self.db.value::<u64>(sql, values![first, end, &at])?.unwrap_or(0) >= AXES_MAX_PER_DESK as u64 {
            return Err(Refusal::WrongState("this desk shows as many axes as one may; pull one first").into());
        }
        let sql =
            "INSERT INTO axe VALUES (?1, ?2, ?3, ?4) ON CONFLICT (place) DO UPDATE SET valid_until = ?3, document = ?4";
        Ok(self.db.write(sql, values![at, code, until, signed.to_string()])?)
    }

    pub fn pull_axes_of(&self, code: &str) -> Result<(), DiskError> {
        let (first, end) = places_of(code);
        self.db.write("DELETE FROM axe WHERE place >= ?1 AND place < ?2", values![first, end])
    }

    /// Deletes a bounded number of expired axes, so that the feed need not step over many.
    pub fn expire_axes(&self, now: Millis) -> Result<(), DiskError> {
        if self.db.value::<u64>("SELECT 1 FROM axe WHERE valid_until < ?1 LIMIT 1", values![now])?.is_some() {
            self.db.write(
                "DELETE FROM axe WHERE place IN (SELECT place FROM axe WHERE valid_until < ?1 LIMIT 2000)",
                values![now],
            )?;
        }
        Ok(())
    }

    /// One page, and one row more.
    pub fn axes(&self, after: &str, now: Millis) -> Result<Vec<(String, AxeRow)>, DiskError> {
        let sql =
            "SELECT place, code, document FROM axe WHERE place > ?1 AND +valid_until >= ?2 ORDER BY place LIMIT ?3";
        self.db.rows(sql, values![after, now, PAGE_MAX_ROWS + 1], |row| {
            Ok((row.get(0)?, AxeRow { code: row.get(1)?, axe: Json::Verbatim(row.get(2)?) }))
        })
    }
}
