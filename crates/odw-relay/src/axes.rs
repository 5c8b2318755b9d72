//! The journal's table of live axes. It is kept in code order and nothing reads a price from it, so it can never become
//! an order book.

use odw_disk::DiskError;
use odw_protocol::{
    Json, Millis, Refusal,
    document::{Axe, AxeSide},
    feeds::AxeRow,
    limits::{AXES_MAX_PER_DESK, PAGE_MAX_ROWS},
};
use rusqlite::params;

use crate::{Failure, journal::Journal};

impl Journal {
    /// Posts, replaces or pulls a desk's axe in one instrument.
    pub fn set_axe(&self, code: &str, axe: &Axe, signed: &Json) -> Result<(), Failure> {
        let (at, first) = (AxeRow::place(code, &axe.instrument), AxeRow::place(code, ""));
        let Some(until) = axe.valid_until.filter(|_| axe.side != AxeSide::Pull) else {
            return Ok(self.db.write("DELETE FROM axe WHERE place = ?1", [at]).map(drop)?);
        };
        let sql = "SELECT count(*) FROM axe WHERE place >= ?1 AND place < rtrim(?1) || '!' AND place != ?2";
        if self.db.value(sql, [&first, &at])?.unwrap_or(0) >= AXES_MAX_PER_DESK {
            return Err(Refusal::WrongState("this desk shows as many axes as one may; pull one first").into());
        }
        let row = params![at, code, until.min(i64::MAX.unsigned_abs()), signed.to_string()];
        Ok(self.db.write("INSERT OR REPLACE INTO axe VALUES (?1, ?2, ?3, ?4)", row).map(drop)?)
    }

    pub fn pull_axes_of(&self, code: &str) -> Result<(), DiskError> {
        self.db
            .write("DELETE FROM axe WHERE place >= ?1 AND place < rtrim(?1) || '!'", [AxeRow::place(code, "")])
            .map(drop)
    }

    /// Deletes a bounded number of expired axes, so that the feed need not step over many.
    pub fn expire_axes(&self, now: Millis) -> Result<(), DiskError> {
        if self.db.value::<u8>("SELECT 1 FROM axe WHERE valid_until < ?1 LIMIT 1", [now])?.is_some() {
            self.db.write(
                "DELETE FROM axe WHERE place IN (SELECT place FROM axe WHERE valid_until < ?1 LIMIT 2000)",
                [now],
            )?;
        }
        Ok(())
    }

    /// One page, and one row more.
    pub fn axes(&self, after: &str, now: Millis) -> Result<Vec<(String, AxeRow)>, DiskError> {
        let sql =
            "SELECT place, code, document FROM axe WHERE place > ?1 AND +valid_until >= ?2 ORDER BY place LIMIT ?3";
        self.db.rows(sql, params![after, now, PAGE_MAX_ROWS + 1], |row| {
            Ok((row.get(0)?, AxeRow { code: row.get(1)?, axe: Json::Verbatim(row.get(2)?) }))
        })
    }
}
