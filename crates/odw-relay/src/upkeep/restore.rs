//! Restoring without forking the notary.

use std::{path::Path, sync::Arc};

use odw_disk::KeyFile;
use odw_protocol::Millis;
use odw_sql::Place;
use serde::Serialize;

use super::{Watch, check_notary, copying::vacant};
use crate::{
    Config, StartError, Storage,
    exchange::Exchange,
    journal::{self, Journal},
    progress::Progress,
    record::{self, Record},
    shipper,
};

/// What a restore did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Restored {
    /// Nothing signed before this is accepted.
    pub at: Millis,
    /// The conversations that it closed.
    pub closed: usize,
    /// The agents that it halted.
    pub halted: usize,
    /// The documents that it recovered from a record that is newer than the journal.
    pub documents: u64,
}

/// A record that has outlived the journal is kept, since it holds more than the backup's.
fn unpack(backup: &Storage, storage: &Storage, watch: Watch<'_>) -> Result<(), StartError> {
    let (old_journal, old_record) = backup.unchanged()?;
    let (journal, record) = (vacant(&storage.journal, &journal::SCHEMA)?, Record::open(&storage.record)?);
    let notary = old_journal.relay_key()?;
    let key =
        KeyFile::read(if storage.key.exists() { &storage.key } else { &backup.key }).ok().map(|file| file.public());
    match key.filter(|_| key == notary) {
        Some(key) => check_notary(&record, key)?,
        None => {
            return Err(StartError::WouldFork(format!(
                "{} is not the key that notarised this backup",
                storage.key.display()
            )));
        }
    }
    if !storage.key.exists() {
        odw_disk::write_private(&storage.key, odw_disk::read_text(&backup.key)?.as_bytes(), false)?;
    }
    if record.db.is_empty(&record::SCHEMA)? {
        old_record.db.copy_to(&record.db, &record::SCHEMA, watch)?;
    } else if record.shipped()? < old_record.shipped()? {
        return Err(StartError::WouldFork(format!(
            "{} holds less than the backup's record; empty it, or name another",
            storage.record
        )));
    }
    Ok(old_journal.db.copy_to(&journal, &journal::SCHEMA, watch)?)
}

/// Restores a stopped relay from a backup. With none, it takes the stores as they are: a journal that was put back by
/// other means, or only a record, from which the journal is rebuilt.
pub fn restore(storage: &Storage, backup: Option<&Path>, watch: Watch<'_>) -> Result<Restored, StartError> {
    odw_disk::create_private_dir(&storage.data)?;
    let _stopped = odw_disk::lock(&storage.data)?;
    storage.check_files()?;
    if let Some(folder) = backup {
        unpack(&Storage::new(folder, None, None, None), storage, watch)?;
    }
    if !storage.key.exists() {
        return Err(StartError::WouldFork(format!(
            "{} is missing, and no other key can take its place",
            storage.key.display()
        )));
    }
    let (journal, record, frames) =
        (Journal::open(&storage.journal)?, Record::open(&storage.record)?, Record::open(&storage.record)?);
    [&journal.db, &record.db].iter().for_each(|db| db.set_patience(odw_sql::LONG_WORK));
    if matches!(storage.journal, Place::Server(_)) && !crate::exchange::live_nodes(&journal.db)?.is_empty() {
        return Err(StartError::WouldFork("nodes are serving this journal; stop them all first".into()));
    }
    let key = storage.key_for(&journal)?;
    check_notary(&record, key.public())?;
    // Until this has finished, the journal must not be served.
    journal.db.set_fact(journal::IS_BACKUP, &true).and_then(|()| journal.db.commit())?;

    let (progress, config) = (Arc::<Progress>::default(), Config::new(&storage.data));
    let mut exchange = Exchange::recover(journal, key, &config, Arc::clone(&progress), None)?;
    shipper::copy(exchange.journal(), &record, &progress)?;
    let documents = exchange.replay_registry(&record)?;
    let adopted = exchange.adopt_conversations(&record, &frames)?;

    let at = exchange.journal().time((config.clock)())?.max(exchange.restored_at().unwrap_or(0)) + 1;
    let floor = journal::floor_at(at);
    let journal = exchange.journal();
    journal.restart_log_at(floor)?;
    record.db.set_fact("floor", &floor).and_then(|()| record.db.set_fact("shipped", &floor))?;
    let [closed, halted] = exchange.declare_restore(at)?;
    let journal = exchange.journal();
    journal.db.forget_fact(journal::IS_BACKUP)?;
    record.db.commit()?;
    journal.commit()?;
    Ok(Restored { at, closed: closed + adopted, halted, documents })
}
