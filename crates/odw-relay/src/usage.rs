//! Metering. It counts lines, frames and bytes as they enter the record, and never looks at a verb or a body.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
};

use odw_disk::DiskError;
use odw_protocol::{Amount, DAY_MS, Millis, PublicKey, feeds::Tariff};
use odw_sql::values;
use serde::{Deserialize, Serialize};

use crate::{
    Storage,
    journal::{Entry, Journal, next_id},
    record::Record,
};

/// Every tariff that this relay has published, oldest first: from when, and as JSON.
pub type Tariffs = Vec<(Millis, String)>;

impl Journal {
    pub fn tariffs(&self) -> Result<Tariffs, DiskError> {
        self.db.rows("SELECT since, tariff FROM tariff ORDER BY id", &[], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Notes the tariff in force from now on, for the next commit.
    pub fn publish_tariff(&self, tariff: &Tariff, now: Millis) -> Result<(), DiskError> {
        let last = self.tariffs()?.pop().and_then(|(_, last)| serde_json::from_str::<Tariff>(&last).ok());
        match last.as_ref() == Some(tariff) {
            true => Ok(()),
            false => self.db.write(
                &format!("INSERT INTO tariff VALUES ({}, ?1, ?2)", next_id("tariff")),
                values![now, odw_sql::Json(tariff)],
            ),
        }
    }
}

/// One batch's lines, messages and bytes, by UTC day, sender, and the tariff that was published when each was sent.
#[derive(Debug)]
pub struct Meter<'a> {
    tariffs: &'a Tariffs,
    counts: HashMap<(u64, PublicKey, &'a str), [u64; 3]>,
}

impl<'a> Meter<'a> {
    pub fn new(tariffs: &'a Tariffs) -> Self {
        Self { tariffs, counts: HashMap::new() }
    }

    pub fn count(&mut self, frame: &Entry) -> Result<(), DiskError> {
        #[derive(Deserialize)]
        struct Sent {
            rts: Millis,
            pk: PublicKey,
        }
        let Sent { rts, pk } =
            serde_json::from_str(&frame.text).map_err(|_| DiskError::at("journal", "damaged frame"))?;
        let tariff = self
            .tariffs
            .iter()
            .rfind(|(since, _)| *since <= rts)
            .or(self.tariffs.first())
            .map_or("", |(_, tariff)| tariff);
        let [lines, messages, bytes] = self.counts.entry((rts / DAY_MS, pk, tariff)).or_default();
        (*lines, *messages, *bytes) =
            (*lines + u64::from(frame.seq == 1), *messages + 1, *bytes + frame.text.len() as u64);
        Ok(())
    }

    /// Adds it to the record's next commit.
    pub fn store(self, record: &Record) -> Result<(), DiskError> {
        let clause = "ON CONFLICT (day, pk, tariff) DO UPDATE SET lines = usage.lines + excluded.lines,
                      messages = usage.messages + excluded.messages, bytes = usage.bytes + excluded.bytes";
        let rows = self.counts.into_iter().flat_map(|((day, pk, tariff), [lines, messages, bytes])| {
            [day.into(), pk.to_string().into(), tariff.into(), lines.into(), messages.into(), bytes.into()]
        });
        record.db.insert("usage", 6, &rows.collect::<Vec<_>>(), clause)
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
pub fn usage(storage: &Storage, times: RangeInclusive<Millis>) -> Result<Vec<Usage>, DiskError> {
    let (journal, record) = (Journal::reader(&storage.journal)?, Record::reader(&storage.record)?);
    let sql = "SELECT pk, tariff, CAST(sum(lines) AS BIGINT), CAST(sum(messages) AS BIGINT), CAST(sum(bytes) AS BIGINT)
               FROM usage WHERE day BETWEEN ?1 AND ?2 GROUP BY 1, 2";
    let mut desks = BTreeMap::<_, Usage>::new();
    record.db.for_each(sql, values![times.start() / DAY_MS, times.end() / DAY_MS], |row| {
        let (pk, tariff, lines, messages, bytes): (PublicKey, Tariff, _, _, _) =
            (row.parsed(0)?, row.json(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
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
