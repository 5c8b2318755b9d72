//! Where a relay keeps its journal, its record and its key, and the checks that stop it from serving the wrong ones.

use std::path::{Path, PathBuf};

use odw_disk::KeyFile;
use odw_protocol::{Millis, SecretKey};
use odw_sql::{Place, Sql, Url};

use crate::{StartError, journal::Journal, record::Record, shipper, upkeep::check_notary};

pub const JOURNAL_FILE: &str = "journal.db";
pub const RECORD_FILE: &str = "record.db";
pub const KEY_FILE: &str = "relay.key";

/// A relay's stores.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Storage {
    /// This node's own folder.
    pub data: PathBuf,
    /// The commit point.
    pub journal: Place,
    /// The history.
    pub record: Place,
    /// The key file.
    pub key: PathBuf,
}

/// What is left where a file was, once it has been moved to PostgreSQL.
pub fn moved(file: &Path) -> PathBuf {
    file.with_added_extension("moved")
}

impl Storage {
    /// Files in `data`, but for what is named. Every node must reach the record, so it follows a shared journal.
    pub fn new(data: impl Into<PathBuf>, journal: Option<Url>, record: Option<Url>, key: Option<PathBuf>) -> Self {
        let data = data.into();
        let place = |url: Option<Url>, file| url.map_or_else(|| Place::File(data.join(file)), Place::Server);
        let (record, key) =
            (place(record.or(journal.clone()), RECORD_FILE), key.unwrap_or_else(|| data.join(KEY_FILE)));
        Self { journal: place(journal, JOURNAL_FILE), record, key, data }
    }

    pub(crate) fn check_files(&self) -> Result<(), StartError> {
        for (place, name, flag) in [(&self.journal, JOURNAL_FILE, "--journal"), (&self.record, RECORD_FILE, "--record")]
        {
            let file = self.data.join(name);
            let problem = match place {
                Place::File(_) if moved(&file).exists() => format!("was moved to PostgreSQL; give its URL with {flag}"),
                Place::Server(_) if file.is_file() => {
                    format!(
                        "holds data of its own; leave out {flag} and its setting to use that, or bring it to PostgreSQL with `odw relay move {flag} URL`"
                    )
                }
                _ => continue,
            };
            return Err(StartError::WouldFork(format!("{} {problem}", file.display())));
        }
        Ok(())
    }

    /// Both stores, only to be read.
    pub(crate) fn unchanged(&self) -> Result<(Journal, Record), StartError> {
        let journal = Journal::on(Sql::unchanged(&self.journal, &crate::journal::SCHEMA)?)?;
        Ok((journal, Record { db: Sql::unchanged(&self.record, &crate::record::SCHEMA)? }))
    }

    /// The key that notarised the journal. A journal with none takes this one.
    pub(crate) fn key_for(&self, journal: &Journal) -> Result<SecretKey, StartError> {
        journal.db.begin()?;
        let pinned = journal.relay_key()?;
        let key =
            (self.key.exists() || pinned.is_none()).then(|| KeyFile::open_or_create(&self.key, None)).transpose()?;
        let key = key.filter(|key| pinned.is_none_or(|pk| pk == key.public())).ok_or_else(|| {
            StartError::WouldFork(format!(
                "{} is not the key that notarised this journal; every node needs that same key",
                self.key.display()
            ))
        })?;
        journal.pin_relay_key(key.public())?;
        Ok(key)
    }

    /// Opens the journal, unless serving it could give a receipt twice. The record need not be available.
    pub(crate) fn open(&self, now: Millis) -> Result<(Journal, SecretKey), StartError> {
        self.check_files()?;
        let is_missing = matches!(&self.journal, Place::File(path) if !path.exists());
        if is_missing && matches!(&self.record, Place::File(path) if path.is_file()) {
            let advice = "put it back, or rebuild it with `odw relay restore`";
            return Err(StartError::WouldFork(format!("{} is missing though a record exists; {advice}", self.journal)));
        }
        let mut journal = Journal::open(&self.journal)?;
        if journal.db.fact::<bool>(crate::journal::IS_BACKUP)? == Some(true) {
            return Err(StartError::WouldFork(format!(
                "{} is a backup, has gone back in time, or is half restored; `odw relay restore` makes a relay from it",
                self.journal
            )));
        }
        if !journal.db.is_shared() && journal.db.fact::<String>(crate::journal::MOVING)?.is_some() {
            return Err(StartError::WouldFork(
                "this journal's move to PostgreSQL was cut short; run `odw relay move` again".into(),
            ));
        }
        let record = Record::open(&self.record).ok();
        if let Some(why) = record.as_ref().and_then(|record| shipper::mismatch(&journal, record).ok()?) {
            return Err(StartError::WouldFork(why.into()));
        }
        if let Some(Err(foreign @ StartError::WouldFork(_))) =
            record.zip(journal.relay_key()?).map(|(record, key)| check_notary(&record, key))
        {
            return Err(foreign);
        }
        journal.db.begin()?;
        // Only a relay makes such a key, so it has served a journal that this one knows nothing of.
        let has_lost_all = journal.relay_key()?.is_none() && self.key.exists();
        let key = self.key_for(&journal)?;
        if has_lost_all {
            tracing::warn!(
                "the key has been used, and {} is empty, so this start is published as a restore",
                self.journal
            );
            journal.declare_restore(&key, journal.time(now)?)?;
        }
        Ok((journal, key))
    }
}
