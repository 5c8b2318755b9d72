//! Everything that the sequencer thread owns: open conversations, who is connected, and the batch in hand.
//!
//! A batch changes memory and the journal's open transaction together, and queues its announcements. If the commit
//! fails, the announcements are dropped and memory is rebuilt from the journal, exactly as after a crash.

mod cluster;
mod frames;
mod housekeeping;
mod posts;
mod restoring;
mod sockets;

use std::{
    collections::{BTreeSet, HashMap, VecDeque, hash_map},
    sync::Arc,
};

use cluster::{Change, Cluster};
pub use cluster::{Joining, live_nodes};
use odw_disk::DiskError;
use odw_listen::{Window, Windows};
use odw_protocol::{
    ConvId, Conversation, Millis, Party, PublicKey, Refusal, SecretKey, Standing,
    message::{Delivery, FromRelay, Sync},
};
pub use posts::Post;
pub use sockets::Socket;
use tokio::sync::oneshot;

use crate::{
    Config, Failure,
    journal::{Journal, Kind, LogId, NodeId, Quoters},
    metrics::Metrics,
    outbox::Item,
    progress::Progress,
    registry::Registry,
};

/// A conversation in memory: it is open, or has frames that are not yet shipped, or was just asked for.
struct Line {
    conversation: Conversation,
    /// The log rows of its newest frames. Shipped ones are dropped from the front.
    logged: VecDeque<LogId>,
    /// Whether it is in the queue of conversations whose journal row lags.
    lagging: bool,
    /// The caller's, the callee's, and one that their supervisors share.
    rates: [Window; 3],
    quoters: Quoters,
}

impl Line {
    fn new(conversation: Conversation) -> Self {
        Self {
            conversation,
            logged: VecDeque::new(),
            lagging: false,
            rates: Default::default(),
            quoters: Quoters::default(),
        }
    }

    fn is_quoted(&self) -> bool {
        Party::BOTH.into_iter().any(|party| self.conversation.quote_seq(party).is_some())
    }

    fn forget_shipped(&mut self, shipped: LogId) {
        while self.logged.pop_front_if(|id| *id <= shipped).is_some() {}
    }
}

/// One key's place at the exchange.
#[derive(Default)]
struct Seat {
    sockets: Vec<Arc<Socket>>,
    open: BTreeSet<ConvId>,
    /// The other nodes on which it has a socket.
    elsewhere: Vec<NodeId>,
    /// What it last said of itself, for as long as it stays connected.
    away: bool,
    /// Long polls, each woken by the key's next event.
    watchers: Vec<oneshot::Sender<()>>,
}

impl Seat {
    fn is_connected(&self) -> bool {
        !(self.sockets.is_empty() && self.elsewhere.is_empty())
    }
}

pub struct Exchange {
    /// `None` unless other nodes can share the journal.
    cluster: Option<Cluster>,
    pub metrics: Arc<Metrics>,
    /// The latest `restore1`, and its time.
    restored: Option<(Millis, String)>,
    journal: Journal,
    registry: Registry,
    key: SecretKey,
    progress: Arc<Progress>,
    rate_limit: u32,
    calls: Windows<PublicKey>,
    notes: Windows<(PublicKey, PublicKey)>,
    lines: HashMap<ConvId, Line>,
    seats: HashMap<PublicKey, Seat>,
    /// Conversations whose journal row lags, with the first log row that it lacks and that row's time.
    lagging: VecDeque<(LogId, Millis, ConvId)>,
    swept_at: Millis,
    now: Millis,
    announcements: Vec<(Arc<Socket>, Item)>,
    /// Sockets to close once their senders have been told that the batch failed.
    leaving: Vec<Arc<Socket>>,
    /// Set from a storage failure until memory has been rebuilt.
    failure: Option<DiskError>,
    /// Whether the last batch that wrote anything failed, so that an outage is logged once.
    failing: bool,
    /// Whether this batch holds a write whose only purpose is to find that out.
    is_probing: bool,
    /// Whether a commit that failed could still come back at the next start.
    may_resurface: bool,
    /// Whether the batch that failed may have been stored all the same.
    pub is_in_doubt: bool,
}

impl Exchange {
    pub fn recover(
        journal: Journal,
        key: SecretKey,
        config: &Config,
        progress: Arc<Progress>,
        joining: Option<Joining>,
    ) -> Result<Self, DiskError> {
        progress.set_leads(joining.is_none());
        let mut exchange = Self {
            cluster: joining.map(Cluster::new),
            metrics: Arc::default(),
            restored: None,
            journal,
            registry: Registry::default(),
            key,
            progress,
            rate_limit: config.rate_limit,
            calls: Windows::new(config.edge_limit),
            notes: Windows::new(odw_protocol::limits::RATE_DEFAULT_FRAMES),
            lines: HashMap::new(),
            seats: HashMap::new(),
            lagging: VecDeque::new(),
            swept_at: 0,
            now: (config.clock)(),
            announcements: Vec::new(),
            leaving: Vec::new(),
            failure: None,
            failing: false,
            is_probing: false,
            may_resurface: false,
            is_in_doubt: false,
        };
        if exchange.cluster.is_some() {
            exchange.join()?
        } else {
            exchange.load()?
        }
        exchange.progress.set_committed(exchange.journal.last());
        Ok(exchange)
    }

    /// Rebuilds memory from the journal. A quote dies unless its node lives on, since its owner may have been unable to
    /// withdraw it.
    fn load(&mut self) -> Result<(), DiskError> {
        self.journal.find_ends()?;
        if self.journal.last() < self.progress.committed() {
            self.progress.fork(&self.journal)?;
        }
        self.progress.raise_shipped(self.journal.trimmed());
        self.restored = self.journal.db.fact("restored")?;
        let (journal, now) = (&self.journal, self.now);
        let open = journal.open_conversations()?.into_iter();
        let mut lines: HashMap<_, _> = open
            .map(|(conversation, quoters)| (conversation.id(), Line { quoters, ..Line::new(conversation) }))
            .collect();
        let mut lagging = VecDeque::new();
        journal.scan(|entry| {
            if entry.kind != Kind::Frame {
                return Ok(());
            }
            let damaged = || DiskError::at("journal", format!("log row {} is damaged", entry.id));
            let conv = entry.conv.parse().map_err(|_| damaged())?;
            let line = match lines.entry(conv) {
                hash_map::Entry::Occupied(line) => line.into_mut(),
                hash_map::Entry::Vacant(slot) => {
                    slot.insert(Line::new(journal.conversation(&entry.conv)?.ok_or_else(damaged)?))
                }
            };
            line.logged.push_back(entry.id);
            if entry.seq > line.conversation.head().seq {
                let frame: Delivery = serde_json::from_str(&entry.text).map_err(|_| damaged())?;
                let n = frame.frame().claimed_address().1.ok_or_else(damaged)?;
                line.conversation.advance(frame.pk, n, frame.stamp());
                if !std::mem::replace(&mut line.lagging, true) {
                    lagging.push_back((entry.id, now, conv));
                }
            }
            Ok(())
        })?;
        self.seats.values_mut().for_each(|seat| seat.open.clear());
        for (conv, line) in lines.iter_mut().filter(|(_, line)| line.conversation.close_reason().is_none()) {
            for (party, key) in Party::BOTH.into_iter().zip(line.conversation.parties()) {
                // Among several nodes, `bury` kills those of the dead, and tells everyone.
                if self.cluster.is_none() {
                    line.conversation.kill_quote(party);
                }
                self.seats.entry(key).or_default().open.insert(*conv);
            }
        }
        (self.lines, self.lagging, self.registry) = (lines, lagging, Registry::default());
        Ok(())
    }

    /// Starts a batch. One that only passes on other nodes' news need not wait for the journal's lock.
    pub fn begin(&mut self, now: Millis, decides: bool) {
        self.now = now;
        if self.progress.is_forked() {
            self.failure = Some(DiskError::at("the journal", crate::progress::WENT_BACK));
        }
        let _ = self.attempt(|exchange| Ok(exchange.catch_up(decides)?));
    }

    pub fn is_failing(&self) -> bool {
        self.failing
    }

    /// Runs one step of the batch, unless storage has already failed.
    pub fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, Failure>) -> Result<T, Refusal> {
        if self.failure.is_some() {
            return Err(Refusal::Unavailable);
        }
        step(self).map_err(|failure| match failure {
            Failure::Refused(refusal) => refusal,
            Failure::Storage(error) => {
                self.failure = Some(error);
                Refusal::Unavailable
            }
        })
    }

    /// Syncs the batch and announces it. Returns whether it was stored.
    pub fn commit(&mut self) -> bool {
        let writes = self.journal.has_appended() || std::mem::take(&mut self.is_probing);
        self.is_in_doubt = self.cluster.is_some() && self.failure.is_none();
        let stored = self.failure.take().map_or_else(|| self.publish().and_then(|()| self.journal.commit()), Err);
        match &stored {
            Ok(()) => {
                // An empty commit succeeds on a full disk, so only a write shows that the journal is back.
                self.failing &= !writes;
                self.may_resurface &= !writes;
                self.progress.set_committed(self.journal.last());
            }
            Err(error) => {
                if !std::mem::replace(&mut self.failing, true) {
                    tracing::error!("the journal refused a batch, so frames are refused as unavailable: {error}");
                }
                self.announcements.clear();
                self.may_resurface |= error.is_failed_sync();
                if self.may_resurface {
                    self.doubt();
                }
                self.failure = self.undo().err();
            }
        }
        let sleepers = self.announcements.drain(..).filter_map(|(to, item)| to.outbox.push(item).then_some(to));
        sleepers.collect::<Vec<_>>().iter().for_each(|socket| socket.outbox.wake());
        stored.is_ok()
    }

    /// A batch that may be stored is not refused. Its clients are sent away, and learn the truth when they resume.
    fn doubt(&mut self) {
        self.is_in_doubt = true;
        self.leaving.extend(self.seats.values().flat_map(|seat| seat.sockets.iter().cloned()));
    }

    fn undo(&mut self) -> Result<(), DiskError> {
        if self.cluster.is_some() {
            return self.rejoin();
        }
        let changed: BTreeSet<_> =
            self.lines.iter().filter(|(_, line)| line.is_quoted()).map(|(conv, _)| *conv).collect();
        self.journal.discard()?;
        self.load()?;
        if self.journal.last() > self.progress.committed() {
            // The write was stored after all, and nobody has heard of it.
            self.doubt();
            self.progress.set_committed(self.journal.last());
        }
        changed.into_iter().try_for_each(|conv| self.push_sync(conv))
    }

    /// Brings a conversation into memory, and returns whether it exists.
    fn fetch(&mut self, conv: ConvId) -> Result<bool, DiskError> {
        if let hash_map::Entry::Vacant(slot) = self.lines.entry(conv) {
            let Some(conversation) = self.journal.conversation(&conv.to_string())? else { return Ok(false) };
            slot.insert(Line::new(conversation));
        }
        Ok(true)
    }

    fn line(&mut self, conv: ConvId) -> &mut Line {
        self.lines.get_mut(&conv).expect("a conversation is fetched before it is used")
    }

    fn standings(&mut self, [caller, callee]: [PublicKey; 2]) -> Result<[Standing; 2], DiskError> {
        let mut standing = |key| self.registry.standing(&self.journal, key, self.now).map(Option::unwrap_or_default);
        Ok([standing(caller)?, standing(callee)?])
    }

    fn sync(&mut self, conv: ConvId) -> Result<Sync, DiskError> {
        let shipped = self.progress.shipped();
        self.line(conv).forget_shipped(shipped);
        let parties @ [caller, callee] = self.line(conv).conversation.parties();
        let standings = self.standings(parties)?;
        let Line { conversation, logged, .. } = &self.lines[&conv];
        let head = conversation.head();
        let halted = Party::BOTH.into_iter().filter(|p| conversation.is_halted(*p) || standings[*p as usize].halted);
        Ok(Sync {
            conv,
            state: conversation.state(self.now),
            seq: head.seq,
            chain: head.chain,
            rts: head.rts,
            receipt: self.key.sign(&head.receipt_text(conv)),
            sealed: conversation.is_sealed(),
            unshipped: logged.len() as u64,
            caller,
            callee,
            halted: halted.map(|party| parties[party as usize]).collect(),
            quotes: Party::BOTH.into_iter().filter_map(|party| conversation.quote_seq(party)).collect(),
            resumed: false,
        })
    }

    /// Tells both sides that a conversation changed without a frame.
    fn push_sync(&mut self, conv: ConvId) -> Result<(), DiskError> {
        if self.fetch(conv)? {
            self.touch(conv, None);
            let sync = self.sync(conv)?;
            let parties = [sync.caller, sync.callee];
            let standings = self.standings(parties)?;
            self.announce(parties, &standings, None, &Item::from(&FromRelay::Sync(sync)));
        }
        Ok(())
    }

    /// How many frames the record lacks, over all conversations.
    pub fn unshipped(&mut self) -> u64 {
        let shipped = self.progress.shipped();
        self.lines
            .values()
            .map(|line| (line.logged.len() - line.logged.partition_point(|id| *id <= shipped)) as u64)
            .sum()
    }
}
