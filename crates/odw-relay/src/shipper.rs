//! Write-behind: copies the journal's log to the record in large batches, and keeps trying while the record is down.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use odw_disk::DiskError;

use crate::{
    journal::{Journal, LogId},
    record::Record,
    usage::{Meter, Tariffs},
};

/// Each batch rewrites one index page per active conversation, so fewer batches write less.
const PAUSE: Duration = Duration::from_millis(500);
const BATCH_MAX_ROWS: u32 = 50_000;

/// How far the log has been written and shipped.
#[derive(Debug, Default)]
pub struct Progress {
    committed: AtomicU64,
    shipped: AtomicU64,
}

impl Progress {
    pub fn set_committed(&self, id: LogId) {
        self.committed.store(id, Ordering::Release);
    }

    pub fn committed(&self) -> LogId {
        self.committed.load(Ordering::Acquire)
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
    pub fn start(journal: PathBuf, record: PathBuf, progress: Arc<Progress>, tariffs: Tariffs) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (mut open, mut healthy, mut stopping) = (None, true, false);
            loop {
                let result = ship(&mut open, &journal, &record, &progress, &tariffs);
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
fn ship(
    open: &mut Option<(Journal, Record)>,
    from: &Path,
    to: &Path,
    progress: &Progress,
    tariffs: &Tariffs,
) -> Result<(), DiskError> {
    let (journal, record) = match open.take() {
        Some(connections) => connections,
        None => (Journal::reader(from)?, Record::open(to)?),
    };
    let target = progress.committed();
    while progress.shipped() < target {
        let (mut last, mut meter) = (None, Meter::new(tariffs));
        journal.scan(progress.shipped(), BATCH_MAX_ROWS, |entry| {
            last = Some(entry.id);
            record.put(&entry, &mut meter)
        })?;
        meter.store(&record)?;
        record.db.commit()?;
        progress.shipped.store(last.unwrap_or(target), Ordering::Release);
    }
    *open = Some((journal, record));
    Ok(())
}
