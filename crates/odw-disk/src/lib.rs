//! What relay and handset both need from the machine: private folders, atomic files, versioned SQLite databases, key
//! files, Unix sockets, the wall clock and randomness.
//!
//! Everything written here is synced before the call returns. This crate never knows what the data means.

mod database;
mod files;
mod key_file;
mod socket;

use std::{
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

pub use database::{Database, Format, JsonColumn};
pub use files::{create_private_dir, lock, read_text, read_versioned, rename, write_private};
pub use key_file::{KeyFile, WORK_FACTOR, decrypt, encrypt};
pub use socket::{listen_privately, socket_path};

/// Why something could not be stored or read.
#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    /// A file or folder could not be used.
    #[error("{}: {cause}", path.display())]
    File {
        /// Which one.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// Another process holds the lock.
    #[error("{} is in use by another process", .0.display())]
    Locked(PathBuf),
    /// A database statement failed.
    #[error("database error: {0}")]
    Sql(rusqlite::Error),
    /// A key is encrypted and no passphrase was given.
    #[error("the key is encrypted; run this on a terminal, or set ODW_PASSPHRASE")]
    PassphraseNeeded,
    /// The passphrase does not open the key.
    #[error("that passphrase does not open the key")]
    WrongPassphrase,
}

impl From<rusqlite::Error> for DiskError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl DiskError {
    /// Whether a commit was written and could not be synced. It does not show, yet it comes back at the next start
    /// unless a later commit has taken its place.
    pub fn is_failed_sync(&self) -> bool {
        matches!(self, Self::Sql(error) if error.sqlite_extended_error_code() == Some(rusqlite::ffi::SQLITE_IOERR_FSYNC))
    }

    /// An error about one file.
    pub fn at(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }
}

/// Bytes from the operating system's random source.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("every supported system has a random source");
    bytes
}

/// A fresh random token of 32 hex digits.
pub fn nonce() -> String {
    const_hex::encode(random::<16>())
}

/// This machine's time, in milliseconds since the Unix epoch.
pub fn wall_clock() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_millis()).unwrap_or(u64::MAX)
}
