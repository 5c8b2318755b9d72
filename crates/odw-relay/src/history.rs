//! Reads the past, off the sequencer's thread, from wherever it is now: the journal's log or the record.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use odw_disk::DiskError;
use odw_protocol::{Refusal, Seq, limits::PAGE_MAX_ROWS, message::Sync};

use odw_sql::Place;
use tokio::sync::Semaphore;

use crate::{
    Storage,
    journal::{Journal, LogId},
    record::{DealRow, Record},
    shipper::Progress,
    watcher::ChainEvent,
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
        let journal = self.journal.take().map_or_else(|| Journal::reader(&self.storage.journal), Ok)?;
        Ok(self.journal.insert(journal))
    }

    pub fn with_record<T>(&mut self, read: impl FnOnce(&Record) -> Result<T, DiskError>) -> Result<T, DiskError> {
        let is_remote = matches!(self.storage.record, Place::Server(_));
        if is_remote && self.progress.is_record_down() {
            self.record = None;
            return Err(DiskError::at("the record", "it is down"));
        }
        let record = self.record.take().map_or_else(|| Record::reader(&self.storage.record), Ok);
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
        let pooled = idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut readers = pooled.unwrap_or_else(|| Readers {
            storage: self.storage.clone(),
            progress: Arc::clone(&self.progress),
            journal: None,
            record: None,
        });
        let task = tokio::task::spawn_blocking(move || {
            let (result, _turn) = (read(&mut readers), turn);
            let mut idle = idle.lock().unwrap_or_else(PoisonError::into_inner);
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
        let (conv, head, ids) = (snapshot.sync.conv, snapshot.sync.seq, Arc::clone(&snapshot.unshipped));
        if after >= head {
            return Ok(Vec::new());
        }
        let last = head.min(after + PAGE_MAX_ROWS as Seq);
        self.read(move |readers| {
            // The log is trimmed from the front, and only of what the record holds. So read it backwards until a row
            // is gone, and the record has the rest.
            let mut newest_first = Vec::new();
            for (id, _) in ids.iter().rev().zip((after + 1..=head).rev()).skip_while(|(_, seq)| *seq > last) {
                let Some(text) = readers.journal()?.entry(*id)? else { break };
                newest_first.push(text);
            }
            let recorded = last - newest_first.len() as Seq;
            let mut frames = if recorded > after {
                readers.with_record(|record| record.frames(conv, after + 1, recorded))?
            } else {
                vec![]
            };
            if frames.len() as Seq != recorded - after {
                return Err(DiskError::at("the record", "frames are missing"));
            }
            frames.extend(newest_first.into_iter().rev());
            Ok(frames)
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
