//! A blocking PostgreSQL connection. Writes are sent without waiting, so a commit costs one round trip however much it holds.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    pin::Pin,
    sync::{Arc, LazyLock, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::StreamExt;
use odw_disk::DiskError;
use tokio::{runtime::Runtime, task::AbortHandle};
use tokio_postgres::{AsyncMessage, Client, Config, Statement, types::ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Result, Row, Schema, Url, Value, values};

const PATIENCE_DEFAULT: Duration = Duration::from_secs(10);
const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// Unanswered writes are waited for beyond this many, which bounds the memory of a long copy.
const UNANSWERED_MAX: usize = 32;
/// A commit must not be answered before it is on disk, and a lost client must not keep its locks. The server's own time
/// limits would cut backups short, so each connection keeps its own.
const SESSION: &str = "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;
    SET default_transaction_isolation = 'read committed'; SET jit = off; SET client_min_messages = warning;
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'";

/// Even a reader refuses a standby, which may lack what was acknowledged. Settings, locks and `LISTEN` belong to a
/// session, so one that another of our connections has marked is refused too.
const CLAIM: &str = "DO $$ BEGIN
    IF pg_is_in_recovery() THEN RAISE 'it is a standby, which may be behind; name the primary'; END IF;
    IF current_setting('odw.claimed', true) = 'yes' THEN
        RAISE 'a pooler shares its sessions between clients; connect directly, or pool by session';
    END IF; END $$; SET odw.claimed = 'yes'";

/// One thread moves every connection's bytes, so that any other thread can block on one.
static DRIVER: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("postgres")
        .enable_all()
        .build()
        .expect("a thread can be started")
});

/// Called, on another thread, for each notification with its payload.
pub type Waker = Box<dyn Fn(&str) + Send + Sync>;
type Outcome<T> = std::result::Result<T, tokio_postgres::Error>;
type Sent = Pin<Box<dyn Future<Output = Outcome<()>> + Send>>;

pub struct Postgres {
    client: Arc<Client>,
    connection: AbortHandle,
    name: String,
    lock: u32,
    pub patience: Cell<Duration>,
    statements: RefCell<HashMap<String, Statement>>,
    unanswered: RefCell<Vec<Sent>>,
    in_transaction: Cell<bool>,
    waker: Arc<OnceLock<Waker>>,
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// Without the server's detail, which can quote a row.
fn cause(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| odw_http::root_cause(error), |error| error.message().into())
}

fn within<T>(patience: Duration, work: impl Future<Output = Outcome<T>>) -> std::result::Result<T, String> {
    let _driver = DRIVER.enter();
    // Tokio's budget is for its own tasks, and a caller's may have run out.
    let answer = futures_executor::block_on(tokio::task::unconstrained(tokio::time::timeout(patience, work)));
    answer.map_err(|_| "it did not answer in time".to_owned())?.map_err(|error| cause(&error))
}

async fn answers(unanswered: Vec<Sent>) -> Outcome<()> {
    for sent in unanswered {
        sent.await?;
    }
    Ok(())
}

impl Postgres {
    /// Takes the first of the URL's hosts that will do.
    pub fn connect(url: &Url, schema: &Schema) -> Result<Self> {
        let tls = url.tls().map(MakeRustlsConnect::new).map_err(|why| DiskError::at(url.to_string(), why))?;
        let mut tries = url.hosts.iter().map(|host| Self::connect_to(host, tls.clone(), url.to_string(), schema));
        let first = tries.next().expect("a URL has a host");
        first.or_else(|why| tries.find(Result::is_ok).unwrap_or(Err(why)))
    }

    fn connect_to(host: &Config, tls: MakeRustlsConnect, name: String, schema: &Schema) -> Result<Self> {
        let (connected, waker) = (within(CONNECT_WITHIN, host.connect(tls)), Arc::<OnceLock<Waker>>::default());
        let ((client, mut connection), wake) =
            (connected.map_err(|why| DiskError::at(&name, why))?, Arc::clone(&waker));
        let connection = DRIVER.spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                match (message, wake.get()) {
                    (AsyncMessage::Notification(note), Some(wake)) => wake(note.payload()),
                    // Someone cancelled the wait for a standby. The server then reports a commit that only it holds.
                    (AsyncMessage::Notice(notice), _) if notice.routine() == Some("SyncRepWaitForLSN") => break,
                    _ => {}
                }
            }
        });
        let server = Self {
            client: client.into(),
            connection: connection.abort_handle(),
            name,
            lock: u32::from_be_bytes(schema.format.id),
            patience: PATIENCE_DEFAULT.into(),
            statements: RefCell::default(),
            unanswered: RefCell::default(),
            in_transaction: false.into(),
            waker,
        };
        server.run(&format!("{CLAIM}; SET search_path = odw_{}; {SESSION}", schema.format.name)).map(|()| server)
    }

    fn number(&self, sql: &str) -> Result<usize> {
        let mut found = 0;
        self.for_each(sql, &[], &mut |row| row.get::<u64>(0).map(|number| found = number))?;
        Ok(usize::try_from(found).unwrap_or(usize::MAX))
    }

    fn version(&self) -> Result<usize> {
        match self.number("SELECT count(to_regclass('version'))")? {
            0 => Ok(0),
            _ => self.number("SELECT coalesce(max(number), 0) FROM version"),
        }
    }

    /// Refuses a store of any version but this program's.
    pub fn current(self, schema: &Schema) -> Result<Self> {
        let (name, ours) = (schema.format.name, schema.format.migrations.len());
        let problem = match self.version()? {
            found if found == ours => return Ok(self),
            0 => format!("there is no {name} here"),
            found if found < ours => {
                format!("{name} format version {found} is older than this program's {ours}; serving it migrates it")
            }
            found => format!("{name} format version {found} is newer than this program's {ours}; upgrade odw"),
        };
        Err(DiskError::at(&self.name, problem))
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub fn migrated(self, schema: &Schema) -> Result<Self> {
        let (name, steps) = (schema.format.name, schema.format.migrations);
        if self.number("SELECT count(*) WHERE current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')")? == 0 {
            return Err(DiskError::at(&self.name, "its encoding must be UTF8, since any character can be signed"));
        }
        if self.version()? < steps.len() {
            self.begin()?;
            self.run(&format!(
                "CREATE SCHEMA IF NOT EXISTS odw_{name}; CREATE TABLE IF NOT EXISTS version (number BIGINT NOT NULL)"
            ))?;
            // Another node may have got there first.
            for (done, step) in steps.iter().enumerate().skip(self.version()?) {
                let types = [
                    (", WITHOUT ROWID", ""),
                    (" STRICT", ""),
                    (" AUTOINCREMENT", ""),
                    ("INTEGER", "BIGINT"),
                    ("TEXT", r#"TEXT COLLATE "C""#),
                    ("BLOB", "BYTEA"),
                ];
                self.run(
                    &schema
                        .respelled
                        .iter()
                        .chain(&types)
                        .fold((*step).to_owned(), |sql, (ours, theirs)| sql.replace(ours, theirs)),
                )?;
                self.queue("INSERT INTO version VALUES (?1)", values![done + 1])?;
            }
            self.finish("COMMIT")?;
        }
        self.current(schema)
    }

    /// A connection that has failed is closed, since nobody knows what it has done.
    fn wait<T>(&self, work: impl Future<Output = Outcome<T>>) -> Result<T> {
        within(self.patience.get(), work).map_err(|why| {
            self.connection.abort();
            DiskError::at(&self.name, why)
        })
    }

    fn catch_up(&self) -> Result<()> {
        self.wait(answers(self.unanswered.take()))
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.catch_up().and_then(|()| self.wait(self.client.batch_execute(sql)))
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        self.catch_up()?;
        let statement = self.wait(self.client.prepare(&sql.replace('?', "$")))?;
        Ok(self.statements.borrow_mut().entry(sql.into()).or_insert(statement).clone())
    }

    /// The library sends a request when it is first polled, and requests are answered in the order sent.
    fn send(&self, sql: &str, values: Vec<impl ToSql + Send + Sync + 'static>) -> Result<()> {
        let (client, statement) = (Arc::clone(&self.client), self.prepare(sql)?);
        let mut sent: Sent = Box::pin(async move { client.execute_raw(&statement, values).await.map(drop) });
        if let Poll::Ready(answer) = sent.as_mut().poll(&mut Context::from_waker(std::task::Waker::noop())) {
            // A write that could not be encoded never reaches the server, which must not commit the rest without it.
            return self.wait(std::future::ready(answer));
        }
        self.unanswered.borrow_mut().push(sent);
        if self.unanswered.borrow().len() > UNANSWERED_MAX { self.catch_up() } else { Ok(()) }
    }

    pub fn queue(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        self.send(sql, values.iter().cloned().map(Value::into_owned).collect())
    }

    pub fn begin(&self) -> Result<()> {
        if self.in_transaction.replace(true) {
            return Ok(());
        }
        // A client that freezes must lose the lock. A session that waits for it does not notice that we have given up.
        let sql =
            "SELECT set_config('idle_in_transaction_session_timeout', ?2, true), set_config('lock_timeout', ?3, true),
            pg_advisory_xact_lock(?1)";
        let patience = format!("{}ms", self.patience.get().as_millis());
        let idle = if self.waker.get().is_some() { "5s" } else { &patience };
        self.queue("BEGIN", &[]).and_then(|()| self.queue(sql, values![u64::from(self.lock), idle, &patience]))
    }

    pub fn snapshot(&self) -> Result<()> {
        self.in_transaction.set(true);
        self.queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", &[])
    }

    pub fn finish(&self, how: &str) -> Result<()> {
        if !self.in_transaction.replace(false) {
            return Ok(());
        }
        self.queue(how, &[]).and_then(|()| self.catch_up())
    }

    /// As one array for each column.
    pub fn insert(&self, table: &str, width: usize, values: &[Value<'_>], clause: &str) -> Result<()> {
        let shape = self.prepare(&format!("SELECT * FROM {table}"))?;
        let arrays: Vec<_> = shape
            .columns()
            .iter()
            .zip(1..)
            .map(|(column, place)| format!("?{place}::{}[]", column.type_().name()))
            .collect();
        let column =
            |first| values.iter().skip(first).step_by(width).cloned().map(Value::into_owned).collect::<Vec<_>>();
        self.send(
            &format!("INSERT INTO {table} SELECT * FROM unnest({}) {clause}", arrays.join(", ")),
            (0..width).map(column).collect(),
        )
    }

    pub fn for_each(
        &self,
        sql: &str,
        values: &[Value<'_>],
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let (statement, unanswered) = (self.prepare(sql)?, self.unanswered.take());
        let ((), rows) =
            self.wait(futures_util::future::try_join(answers(unanswered), self.client.query_raw(&statement, values)))?;
        let mut pages = std::pin::pin!(rows.ready_chunks(256));
        while let Some(page) = self.wait(async {
            pages.next().await.map(|page| page.into_iter().collect::<std::result::Result<Vec<_>, _>>()).transpose()
        })? {
            page.iter().try_for_each(|row| visit(&Row::Postgres(row)))?;
        }
        Ok(())
    }

    pub fn listen(&self, channel: &str, wake: Waker) -> Result<()> {
        self.waker.get_or_init(|| wake);
        // Whoever listens is heard from several times a second. One that has frozen must lose its locks, also
        // amid a long answer, when the server does not count it as idle.
        self.run(&format!(
            "SET idle_session_timeout = '5s'; SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '5s';
            LISTEN {channel}"
        ))
    }
}
