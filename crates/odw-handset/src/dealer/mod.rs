//! The handset's logic, with no socket, thread or clock of its own.
//!
//! There is one calling rule: give [`Dealer::handle`] any number of inputs, then call [`Dealer::commit`] and carry out
//! the outputs that it returns. They are released only after the ledger is synced, so nothing is ever sent or answered
//! that a crash could make the handset forget. [`Handset`](crate::Handset) does this; so can a simulation.

mod agent;
mod bands;
mod calling;
mod channel;
mod confirmation;
mod exposure;
mod faults;
mod hiring;
mod inbound;
mod jobs;
mod limits;
pub(crate) mod line;
mod mandates;
mod naming;
mod peers;
mod queries;
mod quoting;
mod requests;
mod restores;
mod resuming;
mod sealing;
mod sending;
mod settling;
mod supervisor;
mod take;

use std::collections::{BTreeMap, BTreeSet};

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Millis, PublicKey, SecretKey, Verifier,
    feeds::Listing,
    message::{FromRelay, Presence, Sync, ToRelay},
};
pub(crate) use supervisor::Wards;

use self::{
    agent::Agent, exposure::Book, line::Line, peers::Peers, queries::Reader, requests::Parked, resuming::Gap,
    settling::Settling,
};
use crate::{
    Chore, Error, Keys, Ledger, Settings,
    api::{Event, Happening, Order, Reply, Untrusted},
    settlement::{Errand, Report},
};

/// A ping can overtake the frames of a batch that is still being synced, by less than this.
const PING_LEAD_MS: Millis = 2_000;

/// Names one request until it is answered.
pub type Tag = u64;

/// Names one client. Its quotes are pulled when it goes.
pub type ClientId = u64;

/// An answer from outside, and the local time at which it came.
type Answered<T> = (Millis, Result<T, Error>);

/// A directory look-up.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    /// By key.
    Key(PublicKey),
    /// By dealing code, or `code/handle`.
    Name(String),
}

/// Something that the dealer must hear of.
#[derive(Debug)]
pub enum Input {
    /// A client asks for something.
    Request(Tag, ClientId, Box<Order>),
    /// A client has gone.
    ClientGone(ClientId),
    /// Relay time is this far ahead of the time given to [`Dealer::handle`].
    Offset(i64),
    /// The relay sent a message. A welcome means that the link is up.
    Relay(Box<FromRelay>),
    /// Whether the next connection is over plain requests.
    Polling(bool),
    /// The link is down, for this reason.
    Disconnected(String),
    /// The answer to [`Output::Lookup`].
    Listing(Query, Result<Option<Box<Listing>>, Error>),
    /// The answer to [`Output::FetchInbox`]: every conversation after the cursor, each with its own.
    Inbox(Result<Vec<(u64, Sync)>, Error>),
    /// The relay has all that [`Output::Recover`] held, for the restore of this time.
    Recovered(Millis),
    /// [`Output::Revoke`] also ended the mandate with this nonce.
    Revoked(String),
    /// The keeper has news.
    Keeper(Report),
    /// The answer to [`Output::FetchPrice`].
    Price(odw_chain::B256, Result<odw_chain::Tick, Error>),
}

/// Something to do for the dealer.
#[derive(Debug)]
pub enum Output {
    /// Send this on the socket that last brought a welcome. If that has dropped, drop this.
    Send(ToRelay),
    /// Answer a request.
    Reply(Tag, Box<Result<Reply, Error>>),
    /// Ask the directory.
    Lookup(Query),
    /// Ask for our conversations after this cursor.
    FetchInbox(u64),
    /// Keep the proof of a relay's fault as a file of this name.
    KeepProof(String, String),
    /// Give a restored relay what it may have lost.
    Recover(Box<crate::Recovery>),
    /// Pass this to the keeper.
    Keeper(Errand),
    /// Do this, and answer the request with its result.
    Chore(Option<Tag>, Chore),
    /// End an agent's mandate at the relay, with those of these nonces that it replaced, and answer under this tag.
    Revoke(Tag, Box<crate::policy::Papers>, Vec<String>),
    /// Ask the oracle's price service for this feed's latest price.
    FetchPrice(odw_chain::B256),
    /// Have the clerk carry this out for a client, and answer the request.
    Clerk(Tag, ClientId, Box<crate::api::Request>),
    /// Tell the clerk of this, on a line of its own.
    Service(Box<Event>),
    /// Have the clerk hang up on this line, which a restart has left with nobody on it.
    Abandon(ConvId),
}

/// Why a request ends early.
#[derive(Debug)]
pub(crate) enum Stop {
    Failed(Error),
    /// No deal, or refused by a limit.
    Answered(Box<Reply>),
    /// It waits for an answer that has been asked for, and then starts again.
    Wait,
    /// The ledger failed, so the handset must stop.
    Disk(DiskError),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Reply> for Stop {
    fn from(reply: Reply) -> Self {
        Self::Answered(Box::new(reply))
    }
}

impl From<DiskError> for Stop {
    fn from(error: DiskError) -> Self {
        Self::Disk(error)
    }
}

/// Whether the relay is there.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Link {
    /// Not yet tried.
    Starting,
    Down(String),
    /// Connected, and reading the inbox or the frames that we missed.
    CatchingUp,
    Live,
}

/// One key's lines, deals and requests.
pub struct Dealer {
    key: SecretKey,
    wallet: Option<odw_chain::Wallet>,
    settings: Settings,
    relay: Verifier,
    ledger: Ledger,
    random: Box<dyn FnMut() -> [u8; 32] + Send>,
    /// A local time that never jumps. Every timer uses it.
    now: Millis,
    offset: i64,
    link: Link,
    is_polling: bool,
    is_away: bool,
    /// The inbox cursor to store once the conversations before it are in the ledger. `None` until the inbox answers.
    inbox: Option<u64>,
    /// When to ask for the inbox again, after a failure.
    inbox_retry_at: Option<Millis>,
    fault: Option<String>,
    /// When the relay says, under its key, that it was last restored.
    restored_at: Millis,
    lines: BTreeMap<ConvId, Line>,
    /// Conversations whose missing frames we have asked for.
    gaps: BTreeMap<ConvId, Gap>,
    peers: Peers,
    settling: Settling,
    book: Book,
    /// `None` for a desk.
    agent: Option<Agent>,
    wards: Wards,
    /// The relay has sent us everything that it recorded before this time of its own.
    heard_until: Millis,
    /// Requests that wait for the link or for a look-up.
    parked: Vec<Parked>,
    readers: Vec<Reader>,
    cursor: u64,
    /// Counts what a screen must redraw for, and no event tells of.
    changes: u64,
    /// Lines that changed, and so must be advanced and saved.
    touched: BTreeSet<ConvId>,
    timers: BTreeSet<(Millis, ConvId)>,
    outputs: Vec<Output>,
}

impl Dealer {
    /// Picks up where the ledger left off. `random` must be a cryptographic source, except in a simulation.
    pub fn new(
        keys: Keys,
        settings: Settings,
        ledger: Ledger,
        random: impl FnMut() -> [u8; 32] + Send + 'static,
    ) -> Result<Self, DiskError> {
        let mut lines: BTreeMap<_, _> = ledger.active_lines()?.into_iter().map(|line| (line.conv, line)).collect();
        lines.values_mut().for_each(Line::forget_callers);
        let mut dealer = Self {
            agent: settings.agent.as_ref().map(|agent| Agent::load(agent, keys.key.public(), &ledger)).transpose()?,
            wards: Wards::load(&ledger)?,
            book: Book::default(),
            heard_until: 0,
            restored_at: 0,
            key: keys.key,
            wallet: keys.wallet,
            settling: Settling::default(),
            relay: Verifier::new(settings.relay_pk),
            settings,
            random: Box::new(random),
            now: 0,
            offset: 0,
            link: Link::Starting,
            is_polling: false,
            is_away: false,
            inbox: None,
            inbox_retry_at: None,
            fault: ledger.fact("fault")?,
            touched: lines.keys().copied().collect(),
            lines,
            gaps: BTreeMap::new(),
            peers: Peers::default(),
            parked: Vec::new(),
            readers: Vec::new(),
            cursor: ledger.last_cursor()?,
            changes: 0,
            timers: BTreeSet::new(),
            outputs: Vec::new(),
            ledger,
        };
        // All at once, so that the keeper never weighs one against its limit without the others.
        let settling = dealer.ledger.settling_deals()?;
        settling.iter().for_each(|deal| dealer.keep(deal, false));
        dealer.outputs.push(Output::Keeper(Errand::Keep(settling)));
        let stale = dealer.lines.values().filter(|line| line.is_service() && line.ward.is_none());
        dealer.outputs.extend(stale.map(|line| Output::Abandon(line.conv)));
        dealer.recall_nonces()?;
        dealer.load_book().map(|()| dealer)
    }

    /// Gives up the ledger, as a crash would: whatever was not committed is lost.
    pub fn into_ledger(self) -> Result<Ledger, DiskError> {
        self.ledger.db.discard().map(|()| self.ledger)
    }

    /// Takes one input at local time `now`. After an error the dealer must be dropped.
    pub fn handle(&mut self, now: Millis, input: Input) -> Result<(), DiskError> {
        self.now = now;
        self.changes += u64::from(match &input {
            Input::Relay(message) => matches!(
                **message,
                FromRelay::Welcome { .. }
                    | FromRelay::Sync(_)
                    | FromRelay::Reject(_)
                    | FromRelay::Presence(Presence { note: None, .. })
            ),
            input => matches!(input, Input::Disconnected(_)),
        });
        match input {
            Input::Request(tag, client, order) => self.receive_order(Parked::new(tag, client, *order, now))?,
            Input::ClientGone(client) => self.forget_client(client),
            Input::Offset(offset) => {
                self.offset = offset;
                if self.link == Link::Live {
                    self.heard_until = self.heard_until.max(self.relay_now().saturating_sub(PING_LEAD_MS));
                }
            }
            Input::Polling(is_polling) => self.is_polling = is_polling,
            Input::Price(feed, tick) => self.receive_price(feed, tick),
            Input::Relay(message) => self.receive(*message)?,
            Input::Disconnected(reason) => {
                self.link = Link::Down(reason);
                self.gaps.clear();
            }
            Input::Listing(query, found) => self.receive_listing(&query, found)?,
            Input::Recovered(restored_at) => self.receive_recovered(restored_at)?,
            Input::Revoked(nonce) => self.receive_revoked(nonce)?,
            Input::Keeper(report) => self.receive_report(report)?,
            Input::Inbox(rows) => self.receive_inbox(rows)?,
        }
        Ok(())
    }

    /// Does all that is due at `now`, syncs the ledger, and returns what must then be done.
    pub fn commit(&mut self, now: Millis) -> Result<Vec<Output>, DiskError> {
        self.now = now;
        while let Some(&(_, conv)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            self.touched.insert(conv);
        }
        self.catch_up()?;
        self.beat();
        self.watch_heartbeat();
        self.unpark()?;
        while let Some(conv) = self.touched.first().copied() {
            if self.lines.contains_key(&conv) {
                self.advance(conv)?;
            }
            self.touched.remove(&conv);
        }
        self.wake_readers()?;
        self.ledger.db.commit()?;
        Ok(std::mem::take(&mut self.outputs))
    }

    /// When [`Self::commit`] must next be called, even with no input.
    pub fn next_deadline(&self) -> Option<Millis> {
        let lines = self.timers.first().map(|(due, _)| *due);
        let gaps = self.gaps.values().filter_map(|gap| gap.retry_at).chain(self.inbox_retry_at);
        let waiting = self.parked.iter().map(|parked| parked.deadline).chain(self.readers.iter().map(|r| r.deadline));
        let supervision =
            self.agent.iter().flat_map(|agent| [agent.lapses_at, agent.expects_until]).chain([self.wards.next_beat]);
        waiting.chain(gaps).chain(lines).chain(supervision.flatten()).min()
    }

    /// Whether a line is open, a deal is settling or an agent needs its heartbeat, so that the handset must keep running.
    pub fn is_busy(&self) -> bool {
        !self.lines.is_empty() || !self.settling.kept.is_empty() || !self.wards.keys().is_empty()
    }

    /// Moves a line on as far as it can go by itself, and saves it.
    fn advance(&mut self, conv: ConvId) -> Result<(), DiskError> {
        self.open_sealed_line(conv)?;
        self.confirm_automatically(conv)?;
        self.send_signatures(conv);
        self.watch_band(conv);
        self.work_jobs(conv)?;
        self.flush_outbox(conv);
        if self.lines[&conv].is_closed() && !self.lines[&conv].risks.is_empty() {
            let heard = self.heard_on(conv);
            self.line(conv).risks.retain(|(frame, risk)| frame.is_some() && risk.until >= heard);
            self.wake_at(self.now + odw_protocol::limits::PING_EVERY_MS, conv);
        }
        let line = &self.lines[&conv];
        self.ledger.save_line(line)?;
        if !line.is_active() {
            self.lines.remove(&conv);
        }
        Ok(())
    }

    fn draw<const N: usize>(&mut self) -> [u8; N] {
        *(self.random)().first_chunk().expect("no draw is longer than 32 bytes")
    }

    /// The handle of the agent whose line this is, if we only watch it.
    fn ward_of(&self, line: &Line) -> Option<String> {
        Some(self.wards.papers(line.ward?)?.policy.handle.clone())
    }

    fn relay_now(&self) -> Millis {
        self.now.saturating_add_signed(self.offset)
    }

    /// A line to change. It will be advanced and saved before the next commit.
    fn line(&mut self, conv: ConvId) -> &mut Line {
        self.touched.insert(conv);
        self.lines.get_mut(&conv).expect("a line is found before it is used")
    }

    fn wake_at(&mut self, due: Millis, conv: ConvId) {
        self.timers.insert((due.max(self.now + 1), conv));
    }

    fn is_connected(&self) -> bool {
        matches!(self.link, Link::CatchingUp | Link::Live)
    }

    /// Whether the link is up and we hold every frame of this line that we know of.
    fn is_current(&self, conv: ConvId) -> bool {
        self.is_connected() && !self.gaps.contains_key(&conv)
    }

    fn answer(&mut self, tag: Tag, result: Result<Reply, Error>) {
        self.outputs.push(Output::Reply(tag, Box::new(result)));
    }

    /// Stores an event on a line. `fill` adds what is particular to it; a `message` that it sets is only the detail.
    fn note(
        &mut self,
        conv: ConvId,
        kind: Happening,
        ours: bool,
        at: Millis,
        fill: impl FnOnce(&mut Event),
    ) -> Result<(), DiskError> {
        let line = self.lines.get(&conv);
        let mut event = Event {
            cursor: self.cursor + 1,
            at,
            kind,
            message: String::new(),
            ours,
            conv,
            agent: line.and_then(|line| self.ward_of(line)),
            with: String::new(),
            counterparty: line.map_or(self.relay.key(), |line| line.peer),
            instrument: line.and_then(|line| line.instrument.clone()),
            caller: None,
            quote: None,
            deal: None,
            untrusted_text: Untrusted::default(),
        };
        fill(&mut event);
        if let Some(line) = line.filter(|line| line.is_service() && kind != Happening::Fault) {
            self.outputs.extend(line.ward.is_none().then(|| Output::Service(Box::new(event))));
            return Ok(());
        }
        self.cursor += 1;
        self.ledger.add_event(&event)
    }
}
