//! The relay's own sequencer, journal, record and shipper with no socket, thread, clock or disk, for simulations.

use std::{collections::BTreeMap, sync::Arc};

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Json, Millis, PublicKey, Refusal, SecretKey, Seq, Verifier,
    feeds::Listing,
    message::{Delivery, FromRelay, Reject, Sync, ToRelay},
};
pub use odw_sql::Mishap;
use odw_sql::Sql;

use crate::{
    Config, Failure,
    exchange::{Exchange, Post, Socket},
    history::Snapshot,
    journal::{self, Journal, Kind, LogId},
    outbox::{Item, Outbox},
    progress::Progress,
    record::{self, Record},
    sequencer::{Command, decide},
    shipper,
    socket::verify_from,
};

/// A relay that does nothing until it is called.
pub struct SimulatedRelay {
    /// Relay time.
    pub now: Millis,
    /// While this is set, the record can be neither read nor written.
    pub is_record_down: bool,
    key: SecretKey,
    exchange: Exchange,
    record: Record,
    progress: Arc<Progress>,
    batch: Vec<Command>,
    sockets: BTreeMap<u64, (Arc<Socket>, Verifier)>,
    watched: LogId,
}

impl SimulatedRelay {
    /// A new relay, with the published limits.
    pub fn new(key: SecretKey, now: Millis) -> Result<Self, DiskError> {
        Self::on(Sql::in_memory(&journal::SCHEMA)?, Record { db: Sql::in_memory(&record::SCHEMA)? }, key, now)
    }

    fn on(journal: Sql, record: Record, key: SecretKey, now: Millis) -> Result<Self, DiskError> {
        let (config, progress) =
            (Config { clock: Arc::new(move || now), ..Config::new("") }, Arc::<Progress>::default());
        let exchange = Exchange::recover(Journal::on(journal)?, key.clone(), &config, Arc::clone(&progress), None)?;
        Ok(Self {
            now,
            is_record_down: false,
            key,
            exchange,
            record,
            progress,
            batch: Vec::new(),
            sockets: BTreeMap::new(),
            watched: 0,
        })
    }

    /// Loses its memory, its sockets and every write that was not synced, and starts again.
    pub fn crash(self) -> Result<Self, DiskError> {
        let mut journal = self.exchange.into_journal();
        journal.discard()?;
        Ok(Self {
            is_record_down: self.is_record_down,
            watched: self.watched,
            ..Self::on(journal.db, self.record, self.key, self.now)?
        })
    }

    /// Has the journal's next commit fail.
    pub fn arrange(&mut self, mishap: Mishap) {
        self.exchange.journal().db.arrange(Some(mishap));
    }

    /// Decides all that is queued as one batch.
    pub fn step(&mut self) {
        decide(&mut self.exchange, &mut self.batch, self.now);
    }

    fn ask<T: Send + 'static>(
        &mut self,
        task: impl FnOnce(&mut Exchange) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (command, mut answer) = Command::task(task);
        self.batch.push(command);
        self.step();
        answer.try_recv().expect("a batch answers each of its tasks")
    }

    /// Opens a handset's socket under this number.
    pub fn connect(&mut self, id: u64, pk: PublicKey) -> Result<(), Refusal> {
        let socket = Arc::new(Socket {
            id,
            pk,
            supervise: true,
            drop_quotes: true,
            outbox: Outbox::default(),
            refusals: 0.into(),
        });
        self.sockets.insert(id, (Arc::clone(&socket), Verifier::new(pk)));
        self.ask(|exchange| Ok(exchange.connect(socket)?)).inspect_err(|_| self.disconnect(id))
    }

    /// Queues the news that a socket has closed.
    pub fn disconnect(&mut self, id: u64) {
        self.batch.extend(self.sockets.remove(&id).map(|(socket, _)| Command::Disconnect(socket)));
    }

    /// Queues a socket's message.
    pub fn send(&mut self, id: u64, message: ToRelay) {
        let Some((socket, verifier)) = self.sockets.get(&id).cloned() else { return };
        let command = match message {
            ToRelay::Frame(frame) => match verify_from(frame, &verifier) {
                Ok(frame) => Command::Frame(Box::new(frame), socket),
                Err((_, reject)) => Command::Reject(reject, socket),
            },
            ToRelay::Resume { conv, after } => {
                let asker = Arc::clone(&socket);
                let Err(refusal) = self.ask(move |exchange| exchange.resume(asker, conv, after)) else { return };
                Command::Reject(Reject::new(&refusal, Some(conv), None), socket)
            }
            ToRelay::Presence(presence) => Command::Presence(socket.pk, presence),
            ToRelay::Hello(_) => return,
        };
        self.batch.push(command);
    }

    /// Takes what a socket has been sent, or `None` if the relay has closed it.
    pub fn take(&mut self, id: u64) -> Option<Vec<FromRelay>> {
        let (items, mut messages) = (self.sockets.get(&id).map(|(socket, _)| socket.outbox.take_now()), Vec::new());
        for item in items.into_iter().flatten() {
            match item {
                Item::Text(text) => {
                    messages.push(serde_json::from_str(&text).expect("the relay writes what it can read"))
                }
                Item::Replay(snapshot, after) => match self.read(&snapshot, after) {
                    Ok(frames) => messages.extend(
                        frames
                            .into_iter()
                            .map(FromRelay::Frame)
                            .chain([FromRelay::Sync(Sync { resumed: true, ..snapshot.sync })]),
                    ),
                    Err(_) => messages.push(FromRelay::Reject(Reject::new(
                        &Refusal::Unavailable,
                        Some(snapshot.sync.conv),
                        None,
                    ))),
                },
                Item::Ping => {}
                Item::Close => return None,
            }
        }
        Some(messages)
    }

    fn read(&mut self, snapshot: &Snapshot, after: Seq) -> Result<Vec<Delivery>, DiskError> {
        let (logged, recorded) = snapshot.read_log(after.min(snapshot.sync.seq), self.exchange.journal())?;
        if self.is_record_down && !recorded.is_empty() {
            return Err(DiskError::at("the record", "it is down"));
        }
        Ok(snapshot.read_record(recorded, logged, &self.record)?.iter().map(|text| parsed(text)).collect())
    }

    /// `POST /reg/…`.
    pub fn register(&mut self, signed: Json) -> Result<(), Refusal> {
        let post = Post::read(&signed)?;
        self.ask(move |exchange| exchange.register(post, &signed))
    }

    /// The directory's entry for a key, or a name.
    pub fn listing(&mut self, whom: Result<PublicKey, &str>) -> Result<Option<Listing>, DiskError> {
        let journal = self.exchange.journal();
        let listing = whom
            .map_or_else(|name| journal.holder(name), |key| Ok(Some(key)))?
            .map(|key| journal.listing(key))
            .transpose()?
            .flatten();
        Ok(listing.map(|listing| {
            serde_json::from_str(&serde_json::to_string(&listing).expect("it is JSON")).expect("it was just written")
        }))
    }

    /// `GET /pub/inbox`.
    pub fn inbox(&mut self, key: PublicKey, after: u64) -> Result<Vec<(u64, Sync)>, Refusal> {
        self.ask(move |exchange| exchange.inbox(key, after))
    }

    /// One round of time-outs and trimming. Returns how many frames the record lacks.
    pub fn keep_house(&mut self) -> Result<u64, Refusal> {
        self.ask(|exchange| Ok(exchange.keep_house().map(|_| exchange.unshipped())?))
    }

    /// One round of write-behind, whose commit may fail.
    pub fn ship(&mut self, mishap: Option<Mishap>) -> Result<(), DiskError> {
        if self.is_record_down {
            return Ok(());
        }
        self.record.db.arrange(mishap);
        let shipped = shipper::ship(self.exchange.journal(), &self.record, &self.progress);
        self.record.db.arrange(None);
        self.record.db.discard()?;
        if mishap.is_some() { Ok(()) } else { shipped }
    }

    /// The frames that have reached the disk since the last call, whether or not anyone was told.
    pub fn watch(&mut self) -> Result<Vec<Delivery>, DiskError> {
        let entries = self.exchange.journal().entries(self.watched, usize::MAX)?;
        self.watched = entries.last().map_or(self.watched, |last| last.id);
        Ok(entries.iter().filter(|entry| entry.kind == Kind::Frame).map(|entry| parsed(&entry.text)).collect())
    }

    /// A conversation as the record has it, and how many deals it shows confirmed.
    pub fn recorded(&self, conv: ConvId) -> Result<(Vec<Delivery>, usize), DiskError> {
        let confirmed = self.record.deals(conv)?.iter().filter(|deal| deal.tid.is_some()).count();
        Ok((self.record.frames(conv, 1, Seq::MAX)?.iter().map(|text| parsed(text)).collect(), confirmed))
    }
}

fn parsed(text: &str) -> Delivery {
    serde_json::from_str(text).expect("the relay stores what it can read")
}
