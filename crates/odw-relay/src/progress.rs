//! How far the log has been written and shipped, and what else the threads of one node must all know.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use odw_disk::DiskError;

use crate::journal::{Journal, LogId};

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
