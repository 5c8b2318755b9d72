//! Reads the past, off the sequencer's thread, from wherever it is now: the journal's log or the record.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use odw_disk::DiskError;
use odw_protocol::{Refusal, Seq, limits::PAGE_MAX_ROWS, message::Sync};

use crate::{
    journal::{Journal, LogId},
    record::{DealRow, Record},
    watcher::ChainEvent,
};

/// A conversation at one moment, and where its newest frames were then.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub sync: Sync,
    /// The log rows of the frames that were not yet shipped. The last is that of `sync.seq`.
    pub unshipped: Arc<[LogId]>,
}

pub struct History(Arc<Mutex<Readers>>);

/// Read-only connections, opened on demand and dropped after a failure.
pub struct Readers {
    paths: (PathBuf, PathBuf),
    journal: Option<Journal>,
    record: Option<Record>,
}

impl Readers {
    pub fn journal(&mut self) -> Result<&Journal, DiskError> {
        let journal = self.journal.take().map_or_else(|| Journal::reader(&self.paths.0), Ok)?;
        Ok(self.journal.insert(journal))
    }

    pub fn record(&mut self) -> Result<&Record, DiskError> {
        let record = self.record.take().map_or_else(|| Record::reader(&self.paths.1), Ok)?;
        Ok(self.record.insert(record))
    }
}

impl History {
    pub fn new(journal: PathBuf, record: PathBuf) -> Self {
        Self(Arc::new(Mutex::new(Readers { paths: (journal, record), journal: None, record: None })))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Readers) -> Result<T, DiskError> + Send + 'static,
    ) -> Result<T, Refusal> {
        let readers = Arc::clone(&self.0);
        let task = tokio::task::spawn_blocking(move || {
            let mut readers = readers.lock().unwrap_or_else(PoisonError::into_inner);
            read(&mut readers).map_err(|error| {
                tracing::debug!("a read failed: {error}");
                (readers.journal, readers.record) = (None, None);
                Refusal::Unavailable
            })
        });
        task.await.unwrap_or(Err(Refusal::Unavailable))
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
            let mut frames =
                if recorded > after { readers.record()?.frames(conv, after + 1, recorded)? } else { vec![] };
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
            match readers.record().and_then(|record| record.deals(conv)) {
                Err(_) if none_shipped => readers.record = None,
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
