//! A SQLite database with a format version, whose writes gather into one synced commit.

use std::{path::Path, time::Duration};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Params, Row, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};
use tempfile::TempDir;

use crate::{DiskError, files::open_private};

const LOG_KEPT_BYTES: u32 = 64 << 20;

/// A kind of database.
#[derive(Debug)]
pub struct Format {
    /// What to call it in an error.
    pub name: &'static str,
    /// Four bytes that mark the file as this kind.
    pub id: [u8; 4],
    /// The SQL that takes it from each version to the next. The format's version is their number, so once a step is
    /// released it never changes.
    pub migrations: &'static [&'static str],
}

/// One connection, and the folder of a temporary copy.
#[derive(Debug)]
pub struct Database(Connection, #[allow(dead_code, reason = "dropping it deletes the copy")] Option<TempDir>);

impl Database {
    /// Opens the database for writing, creating or migrating it as needed.
    pub fn open(path: &Path, format: &Format) -> Result<Self, DiskError> {
        // SQLite gives its side files the mode of the main one. An existing file is left alone: closing any
        // descriptor of it would drop this process's locks on it.
        if !path.exists() {
            open_private(path).map_err(|error| DiskError::at(path, error))?;
        }
        let open = || Self::prepare(Connection::open(path)?, format);
        open().map_err(|error| DiskError::at(path, error))?.map_err(|cause| DiskError::at(path, cause))
    }

    /// A database that lives only as long as this value, for simulations.
    pub fn in_memory(format: &Format) -> Result<Self, DiskError> {
        Self::prepare(Connection::open_in_memory()?, format)?.map_err(|cause| DiskError::at(format.name, cause))
    }

    /// A second, read-only connection to a database that is open elsewhere. It never blocks the writer.
    pub fn reader(path: &Path) -> Result<Self, DiskError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(|error| DiskError::at(path, error))?;
        connection.busy_timeout(Duration::from_secs(1))?;
        Ok(Self(connection, None))
    }

    /// Opens a database only to read it, even in a folder that cannot be written. One of an older version is read through
    /// a temporary copy, so that the program which wrote it can still open it.
    pub fn unchanged(path: &Path, format: &Format) -> Result<Self, DiskError> {
        let open = |name: &str, flags| {
            let connection = Connection::open_with_flags(name, flags | OpenFlags::SQLITE_OPEN_URI)?;
            Self::version(&connection, format).map(|version| (connection, version))
        };
        let path = &std::path::absolute(path).map_err(|error| DiskError::at(path, error))?;
        let uri = url::Url::from_file_path(path).expect("the path is absolute");
        let has_log = Path::new(&format!("{}-wal", path.display())).exists();
        let (connection, version) = match open(uri.as_str(), OpenFlags::SQLITE_OPEN_READ_WRITE) {
            // Even a reader makes files beside the database, unless it is told that nobody can be writing.
            Err(error)
                if !has_log
                    && matches!(error.sqlite_error_code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen)) =>
            {
                open(&format!("{uri}?immutable=1"), OpenFlags::SQLITE_OPEN_READ_ONLY)
            }
            opened => opened,
        }
        .map_err(|error| DiskError::at(path, error))?;
        if version.map_err(|cause| DiskError::at(path, cause))? == format.migrations.len() {
            return Ok(Self(connection, None));
        }
        let folder = tempfile::tempdir().map_err(|error| DiskError::at(std::env::temp_dir(), error))?;
        let copy = folder.path().join("copy.db");
        open_private(&copy).map_err(|error| DiskError::at(&copy, error))?;
        connection.execute("VACUUM INTO ?1", [copy.to_string_lossy()])?;
        Ok(Self(Self::open(&copy, format)?.0, Some(folder)))
    }

    /// The version of the format that it has, or why this program cannot open it.
    fn version(connection: &Connection, format: &Format) -> rusqlite::Result<Result<usize, String>> {
        connection.busy_timeout(Duration::from_secs(1))?;
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let (id, version, ours) =
            (pragma("application_id")?, pragma("user_version")? as usize, format.migrations.len());
        Ok(if id != u32::from_be_bytes(format.id) && pragma("schema_version")? != 0 {
            Err(format!("this is not an ODW {}", format.name))
        } else if version > ours {
            Err(format!("format version {version} is newer than this program's {ours}; upgrade odw"))
        } else {
            Ok(version)
        })
    }

    fn prepare(connection: Connection, format: &Format) -> rusqlite::Result<Result<Self, String>> {
        let version = match Self::version(&connection, format)? {
            Ok(version) => version,
            Err(cause) => return Ok(Err(cause)),
        };
        let (our_id, our_version) = (u32::from_be_bytes(format.id), format.migrations.len());
        connection.set_prepared_statement_cache_capacity(64);
        // The log grows for as long as anyone reads, as a backup does, and would keep that size.
        connection.pragma_update(None, "journal_size_limit", LOG_KEPT_BYTES)?;
        // `fullfsync` matters on macOS, where a plain sync stops at the drive's cache.
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        if version < our_version {
            let steps = format.migrations[version..].join(";");
            connection.execute_batch(&format!(
                "BEGIN IMMEDIATE; {steps}; PRAGMA application_id = {our_id}; PRAGMA user_version = {our_version}; COMMIT"
            ))?;
        }
        Ok(Ok(Self(connection, None)))
    }

    /// Runs a statement as part of the next commit, and returns how many rows it changed. Reads on this connection
    /// see it at once.
    pub fn write(&self, sql: &str, params: impl Params) -> Result<usize, DiskError> {
        self.begin()?;
        Ok(self.0.prepare_cached(sql)?.execute(params)?)
    }

    /// Takes the write lock now, so that what is read from here on stays true until the commit.
    pub fn begin(&self) -> Result<(), DiskError> {
        if self.0.is_autocommit() {
            self.0.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        }
        Ok(())
    }

    /// The connection itself.
    pub fn connection(&self) -> &Connection {
        &self.0
    }

    /// Syncs everything written since the last commit. After any failed write, call [`Self::discard`] instead.
    pub fn commit(&self) -> Result<(), DiskError> {
        self.finish("COMMIT")
    }

    /// Forgets everything written since the last commit.
    pub fn discard(&self) -> Result<(), DiskError> {
        self.finish("ROLLBACK")
    }

    fn finish(&self, sql: &str) -> Result<(), DiskError> {
        if !self.0.is_autocommit() {
            self.0.prepare_cached(sql)?.execute([])?;
        }
        Ok(())
    }

    /// Runs many reads on a read-only connection as one, which spares each its own lock.
    pub fn at_once<T>(&self, reads: impl FnOnce() -> Result<T, DiskError>) -> Result<T, DiskError> {
        self.0.prepare_cached("BEGIN")?.execute([])?;
        let result = reads();
        self.discard().and(result)
    }

    /// The first column of the first row, if there is one.
    pub fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>, DiskError> {
        Ok(self.0.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    /// The first column of the first row, read as JSON.
    pub fn json<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Option<T>, DiskError> {
        Ok(self.value(sql, params)?.map(|JsonColumn(value)| value))
    }

    /// The first column of every row, read as JSON.
    pub fn jsons<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, DiskError> {
        self.rows(sql, params, |row| row.get(0).map(|JsonColumn(value)| value))
    }

    /// Every row, read by `read`.
    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, DiskError> {
        Ok(self.0.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    /// Hands each row to `visit`, holding none of them.
    pub fn for_each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}

/// A value kept in a text column as JSON.
#[derive(Debug)]
pub struct JsonColumn<T>(pub T);

impl<T: Serialize> ToSql for JsonColumn<T> {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(target)
    }
}

impl<T: DeserializeOwned> FromSql for JsonColumn<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        // The parser's own error could quote a price or chat, and this one may be logged.
        serde_json::from_str(value.as_str()?).map(Self).map_err(|_| FromSqlError::Other("damaged JSON".into()))
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used, reason = "tests")]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_grew_large_shrinks_again() {
        let folder = tempfile::tempdir().unwrap();
        let format = Format { name: "test", id: *b"TEST", migrations: &["CREATE TABLE item (bytes BLOB)"] };
        let database = Database::open(&folder.path().join("test.db"), &format).unwrap();
        let log_after = |bytes: u32| {
            database.write("INSERT INTO item VALUES (zeroblob(?1))", [bytes]).unwrap();
            database.commit().unwrap();
            folder.path().join("test.db-wal").metadata().unwrap().len()
        };
        assert!(log_after(LOG_KEPT_BYTES + 1) > LOG_KEPT_BYTES.into());
        assert!(log_after(1) <= LOG_KEPT_BYTES.into());
    }
}
