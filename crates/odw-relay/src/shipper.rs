//! Write-behind: copies the journal's log to the record in large batches, and keeps trying while the record is down.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use odw_disk::DiskError;

use crate::{
    Storage,
    journal::{Journal, LogId},
    progress::{Progress, WENT_BACK},
    record::Record,
};

/// Each batch rewrites one index page per active conversation, so fewer batches write less.
const PAUSE: Duration = Duration::from_millis(500);
const BATCH_MAX_ROWS: usize = 20_000;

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
    if is_new {
        share_floor(&journal, &record)?;
    }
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

/// After a restore, the record's ids too go on from above any that were lost.
fn share_floor(journal: &Journal, record: &Record) -> Result<(), DiskError> {
    let floor = journal.db.fact::<u64>("floor")?;
    if floor > record.db.fact("floor")? {
        record.db.set_fact("floor", &floor).and_then(|()| record.db.commit())?;
    }
    Ok(())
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
