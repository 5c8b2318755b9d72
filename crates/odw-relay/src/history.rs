//! Reads the past, off the sequencer's thread, from wherever it is now: the journal's log or the record.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use odw_disk::DiskError;
use odw_protocol::{Refusal, Seq, limits::PAGE_MAX_ROWS, message::Sync};
use odw_sql::Place;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{
    Storage,
    chain_events::ChainEvent,
    journal::{Journal, LogId},
    progress::Progress,
    record::{DealRow, Record},
};

const READERS_MAX: usize = 4;
/// A call's look-up reads the record, and must go on without it before the caller gives up.
const RECORD_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// A conversation at one moment, and where its newest frames were then.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub sync: Sync,
    /// The log rows of the frames that were not yet shipped. The last is that of `sync.seq`.
    pub unshipped: Arc<[LogId]>,
}

impl Snapshot {
    /// The end of one page of frames after `after`, and the `seq`s before that which only the record has. The log is
    /// trimmed from the front, and only of what the record holds, so it is read backwards until a row is gone.
    pub fn read_log(&self, after: Seq, journal: &Journal) -> Result<(Vec<String>, RangeInclusive<Seq>), DiskError> {
        let (head, mut frames) = (self.sync.seq, Vec::new());
        let last = head.min(after + PAGE_MAX_ROWS as Seq);
        for (id, _) in self.unshipped.iter().rev().zip((after + 1..=head).rev()).skip_while(|(_, seq)| *seq > last) {
            let Some(text) = journal.entry(*id)? else { break };
            frames.push(text);
        }
        frames.reverse();
        let recorded = after + 1..=last - frames.len() as Seq;
        Ok((frames, recorded))
    }

    /// The whole page.
    pub fn read_record(
        &self,
        recorded: RangeInclusive<Seq>,
        logged: Vec<String>,
        record: &Record,
    ) -> Result<Vec<String>, DiskError> {
        let frames = record.frames(self.sync.conv, *recorded.start(), *recorded.end())?;
        if frames.len() == recorded.count() {
            Ok([frames, logged].concat())
        } else {
            Err(DiskError::at("the record", "frames are missing"))
        }
    }
}

/// A pool of connections for reading.
pub struct History {
    storage: Storage,
    progress: Arc<Progress>,
    idle: Arc<Mutex<Vec<Readers>>>,
    turns: Arc<Semaphore>,
}

/// Read-only connections, opened on demand and dropped after a failure.
pub struct Readers {
    storage: Storage,
    progress: Arc<Progress>,
    journal: Option<Journal>,
    record: Option<Record>,
}

impl Readers {
    pub fn journal(&mut self) -> Result<&Journal, DiskError> {
        let journal = self
            .journal
            .take()
            .filter(|kept| !kept.db.is_closed())
            .map_or_else(|| Journal::reader(&self.storage.journal), Ok)?;
        Ok(self.journal.insert(journal))
    }

    pub fn with_record<T>(&mut self, read: impl FnOnce(&Record) -> Result<T, DiskError>) -> Result<T, DiskError> {
        let is_remote = matches!(self.storage.record, Place::Server(_));
        if is_remote && self.progress.is_record_down() {
            self.record = None;
            return Err(DiskError::at("the record", "it is down"));
        }
        let record = self
            .record
            .take()
            .filter(|kept| !kept.db.is_closed())
            .map_or_else(|| Record::reader(&self.storage.record), Ok);
        let result = record.and_then(|record| {
            record.db.set_patience(RECORD_PATIENCE);
            read(&record).inspect(|_| self.record = Some(record))
        });
        // The shipper says when it is back.
        result.inspect_err(|_| _ = is_remote && self.progress.set_record_down(true))
    }
}

impl History {
    pub fn new(storage: Storage, progress: Arc<Progress>) -> Self {
        Self { storage, progress, idle: Arc::default(), turns: Semaphore::new(READERS_MAX).into() }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Readers) -> Result<T, DiskError> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (turn, idle) = (Arc::clone(&self.turns).acquire_owned().await, Arc::clone(&self.idle));
        let pooled = idle.lock().pop();
        let mut readers = pooled.unwrap_or_else(|| Readers {
            storage: self.storage.clone(),
            progress: Arc::clone(&self.progress),
            journal: None,
            record: None,
        });
        let task = tokio::task::spawn_blocking(move || {
            let (result, _turn) = (read(&mut readers), turn);
            let mut idle = idle.lock();
            // Whatever broke one connection has most likely broken the rest.
            if result.is_ok() {
                idle.push(readers)
            } else {
                idle.clear()
            }
            result.inspect_err(|error| tracing::debug!("a read failed: {error}")).ok()
        });
        task.await.ok().flatten().ok_or(Refusal::Unavailable)
    }

    /// One page of the snapshot's `frame` messages after `after`. It never has a gap.
    pub async fn frames(&self, snapshot: &Snapshot, after: Seq) -> Result<Vec<String>, Refusal> {
        if after >= snapshot.sync.seq {
            return Ok(Vec::new());
        }
        let snapshot = snapshot.clone();
        self.read(move |readers| {
            let (logged, recorded) = snapshot.read_log(after, readers.journal()?)?;
            if recorded.is_empty() {
                Ok(logged)
            } else {
                readers.with_record(|record| snapshot.read_record(recorded, logged, record))
            }
        })
        .await
    }

    /// Every deal of a conversation, in order, with what the chain shows of it.
    pub async fn deals(&self, sync: &Sync) -> Result<Vec<(DealRow, Vec<ChainEvent>)>, Refusal> {
        let (conv, none_shipped) = (sync.conv, sync.unshipped == sync.seq);
        self.read(move |readers| {
            // In this order, so that a deal shipped between the two reads is in the second.
            let mut deals = readers.journal()?.deals(conv)?;
            match readers.with_record(|record| record.deals(conv)) {
                Err(_) if none_shipped => {}
                recorded => deals.extend(recorded?),
            }
            let deals: BTreeMap<_, _> = deals.into_iter().map(|deal| (deal.hit_seq, deal)).collect();
            let events = |deal: &DealRow| {
                readers.record.as_ref().zip(deal.tid).map(|(record, tid)| record.chain_events_of(tid)).transpose()
            };
            deals.into_values().map(|deal| events(&deal).map(|events| (deal, events.unwrap_or_default()))).collect()
        })
        .await
    }
}
