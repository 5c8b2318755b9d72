//! One small SQL interface over SQLite and PostgreSQL, so that each query of a service is written once.
//!
//! Both behave as SQLite does: one writer at a time holds a store's lock from its first write to its commit, and readers
//! never wait. Statements number their parameters `?1`, `?2`. This crate never knows what the data means.

mod address;
mod postgres;
mod value;

use std::{cell::Cell, fmt, path::PathBuf, time::Duration};

pub use address::Url;
use odw_disk::{Database, DiskError, Format};
pub use postgres::Waker;
use serde::de::DeserializeOwned;
pub use value::{FromValue, Json, Row, Value};

use crate::postgres::Postgres;

type Result<T> = std::result::Result<T, DiskError>;

/// The patience for work on a whole store.
pub const LONG_WORK: Duration = Duration::from_secs(3_600);

/// A kind of store.
#[derive(Debug)]
pub struct Schema {
    /// Its name, mark and migrations, in SQLite's dialect. In PostgreSQL it is the schema `odw_NAME`.
    pub format: Format,
    /// Any words of those migrations that PostgreSQL must have otherwise, beyond the names of types.
    pub respelled: &'static [(&'static str, &'static str)],
    /// Its tables.
    pub tables: &'static [&'static str],
}

/// Where a store is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// A SQLite file.
    File(PathBuf),
    /// A PostgreSQL database.
    Server(Url),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Server(url) => url.fmt(f),
        }
    }
}

/// One connection. Its calls block.
#[derive(Debug)]
pub struct Sql(Engine, Cell<Option<Mishap>>);

/// How a simulation has a commit fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// Nothing of it reaches the disk.
    Lost,
    /// All of it does.
    Persisted,
}

#[derive(Debug)]
enum Engine {
    Lite(Database),
    Postgres(Box<Postgres>),
}

fn bound<'a>(values: &'a [Value<'a>]) -> impl rusqlite::Params + 'a {
    rusqlite::params_from_iter(values)
}

impl Sql {
    fn on(engine: Engine) -> Self {
        Self(engine, Cell::default())
    }

    /// Opens a store for writing, creating or migrating it as needed.
    pub fn open(place: &Place, schema: &Schema) -> Result<Self> {
        Ok(Self::on(match place {
            Place::File(path) => Engine::Lite(Database::open(path, &schema.format)?),
            Place::Server(url) => {
                // It takes a second connection to show a pooler that shares sessions.
                let (server, _) = (Postgres::connect(url, schema)?, Postgres::connect(url, schema)?);
                Engine::Postgres(server.migrated(schema)?.into())
            }
        }))
    }

    /// Opens a store that exists, only to read it.
    pub fn reader(place: &Place, schema: &Schema) -> Result<Self> {
        Ok(Self::on(match place {
            Place::File(path) => Engine::Lite(Database::reader(path)?),
            Place::Server(url) => Engine::Postgres(Postgres::connect(url, schema)?.into()),
        }))
    }

    /// Opens a store that must be there, for long reading, and neither creates nor migrates anything.
    pub fn unchanged(place: &Place, schema: &Schema) -> Result<Self> {
        let db = Self::on(match place {
            Place::File(path) if !path.is_file() => {
                return Err(DiskError::at(path, format!("there is no {} here", schema.format.name)));
            }
            Place::File(path) => Engine::Lite(Database::unchanged(path, &schema.format)?),
            Place::Server(url) => Engine::Postgres(Postgres::connect(url, schema)?.current(schema)?.into()),
        });
        db.set_patience(LONG_WORK);
        Ok(db)
    }

    /// A store that lives only as long as this value, for simulations.
    pub fn in_memory(schema: &Schema) -> Result<Self> {
        Database::in_memory(&schema.format).map(|db| Self::on(Engine::Lite(db)))
    }

    /// Has the next commit fail, for simulations.
    pub fn arrange(&self, mishap: Option<Mishap>) {
        self.1.set(mishap);
    }

    /// Whether other machines can write to it too.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Engine::Postgres(_))
    }

    /// Whether its server is known to have ended the connection.
    pub fn is_closed(&self) -> bool {
        matches!(&self.0, Engine::Postgres(server) if server.is_closed())
    }

    /// How long a server may take to answer before the connection counts as lost.
    pub fn set_patience(&self, patience: Duration) {
        if let Engine::Postgres(server) = &self.0 {
            server.patience.set(patience);
        }
    }

    /// Takes the store's lock until the commit, so that what is read meanwhile stays true.
    pub fn begin(&self) -> Result<()> {
        match &self.0 {
            Engine::Lite(db) => db.begin(),
            Engine::Postgres(server) => server.begin(),
        }
    }

    /// Adds a statement to the next commit. Reads on this connection see it at once. A server is not waited for, so a
    /// failure may show only at a later call.
    pub fn write(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        match &self.0 {
            Engine::Lite(db) => db.write(sql, bound(values)).map(drop),
            Engine::Postgres(server) => server.begin().and_then(|()| server.queue(sql, values)),
        }
    }

    /// Adds many whole rows, given one after another, `width` values each. `clause` says what to do about a conflict.
    pub fn insert(&self, table: &str, width: usize, values: &[Value<'_>], clause: &str) -> Result<()> {
        match &self.0 {
            _ if values.is_empty() => Ok(()),
            Engine::Lite(db) => {
                db.begin()?;
                let blanks = vec!["?"; width].join(",");
                let mut statement =
                    db.connection().prepare_cached(&format!("INSERT INTO {table} VALUES ({blanks}) {clause}"))?;
                Ok(values.chunks(width).try_for_each(|row| statement.execute(bound(row)).map(drop))?)
            }
            Engine::Postgres(server) => server.begin().and_then(|()| server.insert(table, width, values, clause)),
        }
    }

    /// Syncs everything written since the last commit. After any failure, call [`Self::discard`] instead.
    pub fn commit(&self) -> Result<()> {
        let (mishap, failed) = (self.1.take(), || Err(DiskError::at("the simulated disk", "it failed")));
        match &self.0 {
            _ if mishap == Some(Mishap::Lost) => failed(),
            Engine::Lite(db) => db.commit().and_then(|()| mishap.map_or(Ok(()), |_| failed())),
            Engine::Postgres(server) => server.finish("COMMIT"),
        }
    }

    /// Forgets everything written since the last commit.
    pub fn discard(&self) -> Result<()> {
        match &self.0 {
            Engine::Lite(db) => db.discard(),
            Engine::Postgres(server) => server.finish("ROLLBACK"),
        }
    }

    /// Runs many reads on the store as it is at the first of them.
    pub fn at_once<T>(&self, reads: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.0 {
            Engine::Lite(db) => db.at_once(reads),
            Engine::Postgres(server) => {
                server.snapshot()?;
                // A read that fails closes the connection, and its error is the one to tell.
                let (result, ended) = (reads(), self.discard());
                result.and_then(|read| ended.map(|()| read))
            }
        }
    }

    /// Hands each row to `visit`, holding few of them. It must not use this connection.
    pub fn for_each(
        &self,
        sql: &str,
        values: &[Value<'_>],
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        match &self.0 {
            Engine::Lite(db) => db.for_each(sql, bound(values), |row| visit(&Row::Lite(row))),
            Engine::Postgres(server) => server.for_each(sql, values, &mut visit),
        }
    }

    /// Every row, read by `read`.
    pub fn rows<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.for_each(sql, values, |row| read(row).map(|row| rows.push(row))).map(|()| rows)
    }

    /// The first column of the only row, if there is one.
    pub fn value<T: FromValue>(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<T>> {
        Ok(self.rows(sql, values, |row| row.get::<Option<T>>(0))?.pop().flatten())
    }

    /// The same, read as JSON.
    pub fn json<T: DeserializeOwned>(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<T>> {
        Ok(self.value(sql, values)?.map(|Json(value)| value))
    }

    /// The first column of every row, read as JSON.
    pub fn jsons<T: DeserializeOwned>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        self.rows(sql, values, |row| row.json(0))
    }

    /// A named value in the `fact` table, which every store has.
    pub fn fact<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.json("SELECT value FROM fact WHERE name = ?1", values![name])
    }

    /// Sets one, in the next commit.
    pub fn set_fact(&self, name: &str, value: &impl serde::Serialize) -> Result<()> {
        self.write(
            "INSERT INTO fact VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2",
            values![name, Json(value)],
        )
    }

    /// Removes one, in the next commit.
    pub fn forget_fact(&self, name: &str) -> Result<()> {
        self.write("DELETE FROM fact WHERE name = ?1", values![name])
    }

    /// Has `wake` called whenever any connection notifies `channel`. A file has no other writer, so it never is.
    pub fn listen(&self, channel: &str, wake: Waker) -> Result<()> {
        match &self.0 {
            Engine::Lite(_) => Ok(()),
            Engine::Postgres(server) => server.listen(channel, wake),
        }
    }

    /// Whether no table has a row.
    pub fn is_empty(&self, schema: &Schema) -> Result<bool> {
        let has_rows = |table| self.value::<u64>(&format!("SELECT 1 FROM {table} LIMIT 1"), &[]);
        Ok(schema.tables.iter().map(has_rows).collect::<Result<Vec<_>>>()?.iter().all(Option::is_none))
    }

    /// Copies one moment of this store into an empty one, as a single commit, and checks each table's count.
    /// `progress` hears how many rows are done, and of how many.
    pub fn copy_to(&self, target: &Self, schema: &Schema, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
        const PAGE_ROWS: u64 = 2_000;
        [self, target].iter().for_each(|db| db.set_patience(LONG_WORK));
        let count = |db: &Self, table: &str| {
            db.value::<u64>(&format!("SELECT count(*) FROM {table}"), &[]).map(Option::unwrap_or_default)
        };
        self.at_once(|| {
            let counts = schema.tables.iter().map(|table| count(self, table)).collect::<Result<Vec<_>>>()?;
            let (total, mut done) = (counts.iter().sum(), 0);
            for (table, expected) in schema.tables.iter().zip(counts) {
                let (mut page, mut width) = (Vec::new(), 1);
                self.for_each(&format!("SELECT * FROM {table}"), &[], |row| {
                    (width, done) = (row.width(), done + 1);
                    (0..width).try_for_each(|column| row.value(column).map(|value| page.push(value.into_owned())))?;
                    if done % PAGE_ROWS == 0 {
                        progress(done, total);
                        target.insert(table, width, &std::mem::take(&mut page), "")?;
                    }
                    Ok(())
                })?;
                target.insert(table, width, &page, "")?;
                if count(target, table)? != expected {
                    return Err(DiskError::at(table, "the copy has another number of rows"));
                }
            }
            Ok(())
        })?;
        target.commit()
    }
}

/// A statement's parameters.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::Value::from($value)),*] };
}
