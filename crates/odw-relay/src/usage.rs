//! Metering. It counts lines, frames and bytes as they enter the record, and never looks at a verb or a body.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
    path::Path,
};

use odw_disk::{DiskError, JsonColumn};
use odw_protocol::{Amount, Millis, PublicKey, feeds::Tariff};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::{
    journal::{Entry, Journal},
    record::Record,
};

const DAY_MS: Millis = 86_400_000;

/// Every tariff that this relay has published, oldest first: from when, and as JSON.
pub type Tariffs = Vec<(Millis, String)>;

impl Journal {
    /// Notes the tariff in force from now on, for the next commit.
    pub fn publish_tariff(&self, tariff: &Tariff, now: Millis) -> Result<Tariffs, DiskError> {
        let sql = "INSERT INTO tariff SELECT NULL, ?1, ?2 WHERE ?2 IS NOT (SELECT tariff FROM tariff ORDER BY id DESC LIMIT 1)";
        self.db.write(sql, params![now, JsonColumn(tariff)])?;
        self.db.rows("SELECT since, tariff FROM tariff ORDER BY id", [], |row| row.try_into())
    }
}

/// One batch's lines, messages and bytes, by UTC day, sender, and the tariff that was published when each was sent.
#[derive(Debug)]
pub struct Meter<'a> {
    tariffs: &'a Tariffs,
    counts: HashMap<(u64, PublicKey, usize), [u64; 3]>,
}

impl<'a> Meter<'a> {
    pub fn new(tariffs: &'a Tariffs) -> Self {
        Self { tariffs, counts: HashMap::new() }
    }

    pub fn count(&mut self, frame: &Entry<'_>) -> Result<(), DiskError> {
        #[derive(Deserialize)]
        struct Sent {
            rts: Millis,
            pk: PublicKey,
        }
        let Sent { rts, pk } =
            serde_json::from_str(frame.text).map_err(|_| DiskError::at("journal", "damaged frame"))?;
        let tariff = self.tariffs.iter().rposition(|(since, _)| *since <= rts).unwrap_or(0);
        let [lines, messages, bytes] = self.counts.entry((rts / DAY_MS, pk, tariff)).or_default();
        (*lines, *messages, *bytes) =
            (*lines + u64::from(frame.seq == 1), *messages + 1, *bytes + frame.text.len() as u64);
        Ok(())
    }

    /// Adds it to the record's next commit.
    pub fn store(self, record: &Record) -> Result<(), DiskError> {
        let sql = "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT DO UPDATE SET lines = lines + ?4, messages = messages + ?5, bytes = bytes + ?6";
        self.counts.into_iter().try_for_each(|((day, pk, tariff), [lines, messages, bytes])| {
            record.db.write(sql, params![day, pk.to_string(), self.tariffs[tariff].1, lines, messages, bytes]).map(drop)
        })
    }
}

/// What one desk, with its agents, used and owes in one currency.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// The desk's dealing code.
    pub code: String,
    /// Calls that it made.
    pub lines: u64,
    /// Frames that it sent.
    pub messages: u64,
    /// Their bytes, as delivered.
    pub bytes: u64,
    /// The exact charge.
    pub charge: Amount,
    /// What that is in.
    pub currency: String,
}

/// Each desk's usage on the UTC days that these times fall in, in code order. The relay may be running.
pub fn usage(data: &Path, times: RangeInclusive<Millis>) -> Result<Vec<Usage>, DiskError> {
    let (journal, record) =
        (Journal::reader(&data.join(crate::JOURNAL_FILE))?, Record::reader(&data.join(crate::RECORD_FILE))?);
    let sql = "SELECT json_quote(pk), tariff, sum(lines), sum(messages), sum(bytes) FROM usage WHERE day BETWEEN ?1 AND ?2 GROUP BY 1, 2";
    let mut desks = BTreeMap::<_, Usage>::new();
    record.db.for_each(sql, [times.start() / DAY_MS, times.end() / DAY_MS], |row| {
        let (JsonColumn(pk), JsonColumn::<Tariff>(tariff), lines, messages, bytes) = row.try_into()?;
        let code = journal.listing(pk)?.map_or(pk.to_string(), |listing| listing.code);
        let desk = desks.entry((code.to_ascii_lowercase(), tariff.currency.clone())).or_default();
        let charge = tariff
            .charge(lines, messages, bytes)
            .and_then(|charge| charge.plus(desk.charge))
            .map_err(|error| DiskError::at("the charge", error))?;
        *desk = Usage {
            code,
            lines: desk.lines + lines,
            messages: desk.messages + messages,
            bytes: desk.bytes + bytes,
            charge,
            currency: tariff.currency,
        };
        Ok(())
    })?;
    Ok(desks.into_values().collect())
}
