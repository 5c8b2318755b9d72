//! Files that only their owner can read, and that a crash leaves either old or new.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use crate::DiskError;

/// Creates a folder, and any missing parents, for this user alone.
pub fn create_private_dir(path: &Path) -> Result<(), DiskError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| DiskError::at(path, error))
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Writes a whole file atomically. Unless `replace` is set, a file that is already there is an error and is kept.
pub fn write_private(path: &Path, contents: &[u8], replace: bool) -> Result<(), DiskError> {
    let folder = folder_of(path);
    let write = || {
        fs::metadata(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| DiskError::at(path, error))
}

/// Renames a file or a folder, durably.
pub fn rename(from: &Path, to: &Path) -> Result<(), DiskError> {
    fs::rename(from, to).and_then(|()| File::open(folder_of(to))?.sync_all()).map_err(|error| DiskError::at(to, error))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Reads a UTF-8 file, without the byte order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String, DiskError> {
    let text = fs::read_to_string(path).map_err(|error| DiskError::at(path, error))?;
    Ok(odw_protocol::text::without_bom(&text).to_owned())
}

/// Claims a folder for this process until the file is dropped or the process dies.
pub fn lock(folder: &Path) -> Result<File, DiskError> {
    let path = folder.join("lock");
    let file = open_private(&path).map_err(|error| DiskError::at(&path, error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(DiskError::Locked(folder.into())),
        Err(TryLockError::Error(error)) => Err(DiskError::at(path, error)),
    }
}

/// Reads a JSON file that has a `version`, refusing one from a later release before looking at anything else.
pub fn read_versioned<T: serde::de::DeserializeOwned>(path: &Path, known: u32) -> Result<T, DiskError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let (text, damaged) = (read_text(path)?, |error| DiskError::at(path, error));
    match serde_json::from_str::<Versioned>(&text).map_err(damaged)?.version {
        version if version == known => serde_json::from_str(&text).map_err(damaged),
        version => Err(DiskError::at(path, format!("format version {version} needs a newer odw"))),
    }
}
