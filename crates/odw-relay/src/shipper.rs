//! Write-behind: copies the journal's log to the record in large batches, and keeps trying while the record is down.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use odw_disk::DiskError;

use crate::{
    Storage,
    journal::{Journal, LogId},
    record::Record,
};

/// Each batch rewrites one index page per active conversation, so fewer batches write less.
const PAUSE: Duration = Duration::from_millis(500);
const BATCH_MAX_ROWS: usize = 20_000;

pub const WENT_BACK: &str =
    "the journal has gone back in time, and could give a receipt twice; `odw relay restore` makes it safe";

/// How far the log has been written and shipped.
#[derive(Debug, Default)]
pub struct Progress {
    committed: AtomicU64,
    shipped: AtomicU64,
    leads: AtomicBool,
    is_record_down: AtomicBool,
    is_forked: AtomicBool,
}

impl Progress {
    pub fn set_committed(&self, id: LogId) {
        self.committed.store(id, Ordering::Release);
    }

    pub fn committed(&self) -> LogId {
        self.committed.load(Ordering::Acquire)
    }

    /// Of several nodes, one ships and watches the chain.
    pub fn leads(&self) -> bool {
        self.leads.load(Ordering::Relaxed)
    }

    pub fn set_leads(&self, leads: bool) {
        self.leads.store(leads, Ordering::Relaxed);
    }

    /// While it is, no reader waits for a server that may never answer.
    pub fn is_record_down(&self) -> bool {
        self.is_record_down.load(Ordering::Relaxed)
    }

    /// Returns whether it was.
    pub fn set_record_down(&self, is_down: bool) -> bool {
        self.is_record_down.swap(is_down, Ordering::Relaxed)
    }

    /// Whether the journal is known to have gone back in time. Nothing is decided from then on.
    pub fn is_forked(&self) -> bool {
        self.is_forked.load(Ordering::Relaxed)
    }

    /// Stops this node, and marks the journal so that no other starts on it.
    pub fn fork(&self, journal: &Journal) -> Result<(), DiskError> {
        if !self.is_forked.swap(true, Ordering::Relaxed) {
            tracing::error!("{WENT_BACK}");
        }
        journal.db.set_fact(crate::journal::IS_BACKUP, &true).and_then(|()| journal.db.commit())
    }

    pub fn raise_shipped(&self, id: LogId) {
        self.shipped.fetch_max(id, Ordering::Release);
    }

    /// The record durably holds every row through this one.
    pub fn shipped(&self) -> LogId {
        self.shipped.load(Ordering::Acquire)
    }
}

pub struct Shipper {
    stop: mpsc::Sender<()>,
    thread: thread::JoinHandle<()>,
}

impl Shipper {
    pub fn start(storage: Storage, progress: Arc<Progress>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (mut open, mut healthy, mut stopping) = (None, true, false);
            loop {
                let result = round(&mut open, &storage, &progress);
                progress.set_record_down(result.is_err());
                match &result {
                    Err(error) if healthy => tracing::warn!("the record is unavailable; dealing goes on: {error}"),
                    Ok(()) if !healthy => tracing::info!("the record is back"),
                    _ => {}
                }
                healthy = result.is_ok();
                if stopping {
                    return;
                }
                stopping = stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout);
            }
        });
        Self { stop, thread }
    }

    /// Ships once more, then ends.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = tokio::task::spawn_blocking(|| self.thread.join()).await;
    }
}

/// After a failure the connections are dropped, which discards the batch; the next try opens them anew.
fn round(open: &mut Option<(Journal, Record)>, storage: &Storage, progress: &Progress) -> Result<(), DiskError> {
    let is_new = open.is_none();
    let (journal, record) = open
        .take()
        .map_or_else(|| Ok::<_, DiskError>((Journal::reader(&storage.journal)?, Record::open(&storage.record)?)), Ok)?;
    let result = match progress.leads() && progress.shipped() < progress.committed() {
        true => ship(&journal, &record, progress),
        false if is_new => check_match(&journal, &record),
        false => record.shipped().map(drop),
    };
    if result.as_ref().is_err_and(|error| matches!(error, DiskError::File { cause, .. } if cause == WENT_BACK)) {
        progress.fork(&Journal::open(&storage.journal)?)?;
    }
    result.map(|()| *open = Some((journal, record)))
}

fn check_match(journal: &Journal, record: &Record) -> Result<(), DiskError> {
    mismatch(journal, record)?.map_or(Ok(()), |why| Err(DiskError::at("the record", why)))
}

/// Why a record cannot go with a journal. This compares only how far each has got.
pub fn mismatch(journal: &Journal, record: &Record) -> Result<Option<&'static str>, DiskError> {
    // In this order, since all three rise while other nodes work.
    let (trimmed, shipped): (LogId, _) = (journal.db.fact("trimmed")?.unwrap_or(0), record.shipped()?);
    let last = journal.db.value::<LogId>("SELECT max(id) FROM log", &[])?.max(journal.db.fact("trimmed")?).unwrap_or(0);
    Ok(match () {
        () if shipped > last => Some(WENT_BACK),
        () if shipped < trimmed => Some(
            "the record lacks history that the journal has handed over; name the right one, bring it with `odw relay move`, or give it up with `odw relay restore`",
        ),
        () => None,
    })
}

/// Copies all that is committed.
pub fn ship(journal: &Journal, record: &Record, progress: &Progress) -> Result<(), DiskError> {
    check_match(journal, record).and_then(|()| copy(journal, record, progress))
}

pub fn copy(journal: &Journal, record: &Record, progress: &Progress) -> Result<(), DiskError> {
    let (target, tariffs) = (progress.committed(), journal.tariffs()?);
    while progress.shipped() < target {
        let entries = journal.entries(progress.shipped(), BATCH_MAX_ROWS)?;
        record.put(&entries, &tariffs)?;
        progress.raise_shipped(entries.last().map_or(target, |last| last.id));
    }
    Ok(())
}
