//! The chain watcher: it reports what a public chain shows of confirmed deals, and takes no part in making it happen.

use std::{sync::Arc, time::Duration};

use odw_chain::{At, ChainError, Follower, Rpc};
use odw_disk::DiskError;
use parking_lot::Mutex;

use crate::{Shared, journal::Journal, progress::Progress, record::Record};

/// The pause between polls: of a chain on this machine, and of a real one.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(3));

pub struct Watcher {
    pub shared: Arc<Shared>,
    pub rpc: Rpc,
    pub progress: Arc<Progress>,
    /// Opened on first use, and dropped after a failure.
    pub stores: Arc<Mutex<Option<(Journal, Record)>>>,
}

impl Watcher {
    pub async fn run(self) {
        let mut follower = Follower::new(self.rpc.clone(), self.shared.config.confirmations);
        let mut last_failure = None;
        loop {
            let Err(error) = self.follow(&mut follower).await else {
                tokio::time::sleep(PAUSES.0).await;
                continue;
            };
            if last_failure.as_ref() != Some(&error) {
                tracing::warn!("the chain watcher will try again: {error}");
            }
            last_failure = Some(error);
            tokio::time::sleep(self.pause()).await;
        }
    }

    fn pause(&self) -> Duration {
        if self.rpc.is_local() { PAUSES.0 } else { PAUSES.1 }
    }

    async fn with_storage<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Journal, &Record) -> Result<T, DiskError> + Send + 'static,
    ) -> Result<T, ChainError> {
        let (storage, stores) = (self.shared.config.storage.clone(), Arc::clone(&self.stores));
        let working = tokio::task::spawn_blocking(move || {
            let mut slot = stores.lock();
            let (journal, record) = slot.take().map_or_else(
                || Ok::<_, DiskError>((Journal::reader(&storage.journal)?, Record::open(&storage.record)?)),
                Ok,
            )?;
            work(&journal, &record).inspect(|_| *slot = Some((journal, record)))
        });
        Ok(working.await.map_err(|error| ChainError::Invalid(error.to_string()))??)
    }

    /// Returns once this node does not lead, since one watcher serves them all.
    async fn follow(&self, follower: &mut Follower) -> Result<(), ChainError> {
        if !self.progress.leads() {
            return Ok(());
        }
        let chain_id = self.rpc.chain_id().await?;
        let mut cursor = match self.with_storage(move |_, record| record.chain_cursor(chain_id)).await? {
            Ok(cursor) => cursor,
            Err(first_deal) => {
                follower
                    .cursor_before(
                        (first_deal.unwrap_or_else(|| (self.shared.config.clock)()) / 1000).saturating_sub(600),
                    )
                    .await?
            }
        };
        let mut followed = None;
        while self.progress.leads() {
            let (read_at, head) = ((self.shared.config.clock)(), self.rpc.block(At::Latest).await?);
            if followed == Some(head.hash) {
                tokio::time::sleep(self.pause()).await;
                continue;
            }
            let batch = follower.poll(cursor, &head, None).await?;
            // A deal is confirmed before the chain can show it, so once that much is shipped the record knows it.
            let confirmed = self.progress.committed();
            while !batch.sightings.is_empty() && self.progress.shipped() < confirmed {
                tokio::time::sleep(PAUSES.0 / 4).await;
            }
            let from = cursor;
            (cursor, followed) = (batch.cursor, batch.is_caught_up.then_some(head.hash));
            self.with_storage(move |journal, record| record.store(journal, chain_id, (from, read_at), &batch)).await?;
        }
        Ok(())
    }
}
