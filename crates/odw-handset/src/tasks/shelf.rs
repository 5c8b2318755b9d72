//! What the clerk stores: verifiers' quotes, delivered files, a verifier's jobs and the market's token.

use std::path::{Path, PathBuf};

use odw_chain::{B256, keccak256};
use odw_disk::{Database, DiskError, Format, JsonColumn};
use parking_lot::Mutex;
use rusqlite::params;
use serde::{Serialize, de::DeserializeOwned};

const FORMAT: Format = Format {
    name: "task store",
    id: *b"ODWT",
    migrations: &["
        CREATE TABLE note (kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, name)) STRICT;
        CREATE TABLE file (hash TEXT PRIMARY KEY, content BLOB NOT NULL) STRICT"],
};

/// Something that is stored by name.
pub trait Note: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

/// It is opened on first use, so that a desk that never hires pays nothing for it.
pub struct Shelf(PathBuf, Mutex<Option<Database>>);

type Result<T> = std::result::Result<T, DiskError>;

impl Shelf {
    pub fn new(folder: &Path) -> Self {
        Self(folder.join("tasks.db"), Mutex::default())
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let mut slot = self.1.lock();
        let db = slot.take().map_or_else(|| Database::open(&self.0, &FORMAT), Ok)?;
        // After a failure the connection is dropped, and its writes with it.
        let done = work(&db).and_then(|done| db.commit().map(|()| done))?;
        *slot = Some(db);
        Ok(done)
    }

    pub fn get<T: Note>(&self, name: &str) -> Result<Option<T>> {
        self.with(|db| db.json("SELECT value FROM note WHERE kind = ?1 AND name = ?2", [T::KIND, name]))
    }

    pub fn all<T: Note>(&self) -> Result<Vec<T>> {
        self.with(|db| db.jsons("SELECT value FROM note WHERE kind = ?1", [T::KIND]))
    }

    pub fn put<T: Note>(&self, name: &str, value: &T) -> Result<()> {
        self.with(|db| {
            db.write("INSERT OR REPLACE INTO note VALUES (?1, ?2, ?3)", params![T::KIND, name, JsonColumn(value)])
                .map(drop)
        })
    }

    pub fn remove<T: Note>(&self, name: &str) -> Result<()> {
        self.with(|db| db.write("DELETE FROM note WHERE kind = ?1 AND name = ?2", [T::KIND, name]).map(drop))
    }

    pub fn has_file(&self, hash: B256) -> Result<bool> {
        self.with(|db| {
            db.value::<u8>("SELECT 1 FROM file WHERE hash = ?1", [hash.to_string()]).map(|row| row.is_some())
        })
    }

    pub fn file(&self, hash: B256) -> Result<Option<Vec<u8>>> {
        self.with(|db| db.value("SELECT content FROM file WHERE hash = ?1", [hash.to_string()]))
    }

    pub fn keep_file(&self, content: &[u8]) -> Result<()> {
        self.with(|db| {
            db.write("INSERT OR IGNORE INTO file VALUES (?1, ?2)", params![keccak256(content).to_string(), content])
                .map(drop)
        })
    }
}
