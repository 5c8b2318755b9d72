//! A SQLite database with a format version, whose writes gather into one synced commit.

use std::{path::Path, time::Duration};

use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Params, Row, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{DiskError, files::open_private};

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

/// One connection.
#[derive(Debug)]
pub struct Database(Connection);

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
        Ok(Self(connection))
    }

    fn prepare(connection: Connection, format: &Format) -> rusqlite::Result<Result<Self, String>> {
        connection.busy_timeout(Duration::from_secs(1))?;
        connection.set_prepared_statement_cache_capacity(64);
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let (id, version) = (pragma("application_id")?, pragma("user_version")? as usize);
        let (our_id, our_version) = (u32::from_be_bytes(format.id), format.migrations.len());
        if id != our_id && pragma("schema_version")? != 0 {
            return Ok(Err(format!("this is not an ODW {}", format.name)));
        }
        if version > our_version {
            return Ok(Err(format!(
                "format version {version} is newer than this program's {our_version}; upgrade odw"
            )));
        }
        // `fullfsync` matters on macOS, where a plain sync stops at the drive's cache.
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        if version < our_version {
            let steps = format.migrations[version..].join(";");
            connection.execute_batch(&format!(
                "BEGIN IMMEDIATE; {steps}; PRAGMA application_id = {our_id}; PRAGMA user_version = {our_version}; COMMIT"
            ))?;
        }
        Ok(Ok(Self(connection)))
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
