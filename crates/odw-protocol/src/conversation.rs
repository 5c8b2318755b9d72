//! The one state machine. [`Conversation::judge`] decides and changes nothing; [`Conversation::apply`] moves on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ChainHash, Confirmation, ConvId, LiveQuote, Millis, Party, PublicKey, Refusal, Round, Seq, Stamp, VerifiedFrame,
    blind::Blind,
    dealing::Dealing,
    limits::{IDLE_MAX_MS, RING_MAX_MS},
    verb::{Body, Halt, Verb},
};

/// A conversation's state, as the wire names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum State {
    /// Called and not yet answered.
    Ringing,
    /// Picked up, with no firm quote.
    Open,
    /// A firm quote is live.
    Quoted,
    /// A quote was hit and the deal is not yet confirmed.
    Agreed,
    /// Over.
    Closed,
}

/// Why a conversation is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CloseReason {
    /// The callee sent DECLINE.
    Declined,
    /// A party sent END.
    Ended,
    /// It rang or idled for too long.
    TimedOut,
}

/// What the registry says of one party at this moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Standing {
    /// An agent's operator. A desk has none.
    pub supervisor: Option<PublicKey>,
    /// Whether the agent is halted on all its conversations.
    pub halted: bool,
    /// Whether the carrier has suspended the key.
    pub suspended: bool,
    /// Why an agent's mandate does not let it deal.
    pub mandate_fault: Option<&'static str>,
}

impl Standing {
    /// Whether a quote by this party stays alive.
    pub fn may_deal(&self) -> bool {
        !self.halted && !self.suspended && self.mandate_fault.is_none()
    }
}

/// What a judge knows about who may do what.
#[derive(Debug, Clone, Copy)]
pub enum Authority {
    /// The relay knows each party's standing, indexed by [`Party`].
    Registry([Standing; 2]),
    /// A handset or an auditor cannot know the registry as it stood, so it takes the relay's word on who supervises
    /// whom. That word can only stop a deal, never make one.
    Unknown,
}

impl Authority {
    fn standing(&self, party: Party) -> Standing {
        match self {
            Self::Registry(standings) => standings[party as usize],
            Self::Unknown => Standing::default(),
        }
    }

    /// The parties that `key` supervises.
    fn wards(&self, key: PublicKey) -> [bool; 2] {
        Party::BOTH.map(|party| self.standing(party).supervisor == Some(key))
    }
}

/// The decision that a frame is good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ruling {
    /// The frame's place in the record.
    pub stamp: Stamp,
    /// Its sender, or `None` for a supervisor.
    pub from: Option<Party>,
    /// Whether it gets its sender out of a risk, so that no rate limit may block it.
    pub is_exit: bool,
    /// For a HALT, the parties that it stops or frees.
    pub targets: [bool; 2],
    /// For a HALT, the parties that are agents. Only their halt can outlast this conversation.
    pub agents: [bool; 2],
}

/// What a frame completed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// A deal is confirmed.
    Confirmed(Confirmation),
    /// The conversation is closed. [`Conversation::round`] still holds a deal left unconfirmed.
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    Ringing,
    Talking,
    Closed(CloseReason),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Referee {
    Clear(Dealing),
    Sealed(Blind),
}

/// One conversation between two keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversation {
    id: ConvId,
    parties: [PublicKey; 2],
    head: Stamp,
    phase: Phase,
    /// When the CALL arrived. A HALT while it rings does not restart the time-out.
    called_at: Millis,
    /// The last `n` of each sender: the parties, and their supervisors.
    counters: Vec<(PublicKey, u64)>,
    halted: [bool; 2],
    referee: Referee,
}

impl Conversation {
    /// The conversation that a CALL would start, before any frame. Judge and apply the CALL like any other.
    pub fn for_call(frame: &VerifiedFrame, now: Millis) -> Result<Self, Refusal> {
        let Body::Call(call) = &frame.body else { return Err(Refusal::UnknownConv) };
        let callee = call.callee.filter(|callee| *callee != frame.signed.pk).ok_or(Refusal::UnknownCallee)?;
        Ok(Self {
            id: frame.conv,
            parties: [frame.signed.pk, callee],
            head: Stamp { seq: 0, chain: ChainHash::origin(frame.conv), rts: now },
            phase: Phase::Ringing,
            called_at: now,
            counters: Vec::with_capacity(2),
            halted: [false; 2],
            referee: if call.sealed { Referee::Sealed(Blind::default()) } else { Referee::Clear(Dealing::default()) },
        })
    }

    /// Decides a frame that arrived at `now`. The caller has checked skew, and checks the rate afterwards.
    pub fn judge(&self, frame: &VerifiedFrame, now: Millis, authority: &Authority) -> Result<Ruling, Refusal> {
        let sender = frame.signed.pk;
        let from = self.party(sender);
        if frame.verb == Verb::Call && self.head.seq > 0 {
            return Err(Refusal::ConvExists);
        }
        let supervises = matches!(authority, Authority::Unknown) || authority.wards(sender).contains(&true);
        if frame.conv != self.id || (from.is_none() && !supervises) {
            return Err(Refusal::UnknownConv);
        }
        if self.last_n(sender).is_some_and(|last| frame.n <= last) {
            return Err(Refusal::StaleN);
        }
        let rts = now.max(self.head.rts);
        if matches!(self.phase, Phase::Closed(_)) {
            return Err(Refusal::Closed);
        }
        let stamp = Stamp { seq: self.head.seq + 1, chain: self.head.chain.extend(&frame.signed.sig), rts };
        let agents = Party::BOTH.map(|party| authority.standing(party).supervisor.is_some());
        let ruling = Ruling { stamp, from, is_exit: false, targets: [false; 2], agents };
        match (&frame.body, from) {
            (Body::Halt(halt), _) => self.judge_halt(sender, halt, authority, ruling),
            (_, None) => Err(Refusal::WrongState("a supervisor may send only HALT")),
            (_, Some(from)) => Ok(Ruling { is_exit: self.judge_party(frame, from, rts, authority)?, ..ruling }),
        }
    }

    /// Returns whether the frame is an exit.
    fn judge_party(&self, frame: &VerifiedFrame, from: Party, rts: Millis, who: &Authority) -> Result<bool, Refusal> {
        let (verb, body, standing) = (frame.verb, &frame.body, who.standing(from));
        self.check_phase(from, verb)?;
        match (&self.referee, body) {
            (Referee::Clear(_), Body::Sealed(_)) => return Err(Refusal::Malformed("this line is not sealed".into())),
            (Referee::Clear(_), Body::Key(_)) => return Err(Refusal::WrongState("only a sealed line has a key")),
            (Referee::Clear(dealing), _) => dealing.check_state(from, body)?,
            (Referee::Sealed(_), Body::Sealed(_)) => {}
            (Referee::Sealed(_), Body::Pickup(greeting)) if greeting.x25519_pk.is_none() => {
                return Err(Refusal::NotSealed("a sealed call is picked up with `x25519_pk`"));
            }
            (Referee::Sealed(_), _) if verb.is_negotiation() => {
                return Err(Refusal::NotSealed("this line is sealed; send the body encrypted"));
            }
            (Referee::Sealed(_), _) => {}
        }
        let deals = matches!(verb, Verb::Quote | Verb::Mine | Verb::Yours);
        if deals && (self.halted[from as usize] || standing.halted) {
            return Err(Refusal::Halted);
        }
        if let Some(fault) = standing.mandate_fault.filter(|_| deals || matches!(verb, Verb::Call | Verb::Pickup)) {
            return Err(Refusal::MandateInvalid(fault));
        }
        let leaves = matches!(verb, Verb::End | Verb::Decline);
        match (&self.referee, body) {
            (Referee::Clear(dealing), _) => {
                dealing.check_body(self.id, from, body, rts).map(|()| leaves || dealing.is_exit(from, body, rts))
            }
            (Referee::Sealed(blind), Body::Sealed(sealed)) => {
                blind.check(from, verb, sealed).map(|()| blind.is_exit(from, verb))
            }
            (Referee::Sealed(_), _) => Ok(leaves),
        }
    }

    fn check_phase(&self, from: Party, verb: Verb) -> Result<(), Refusal> {
        let ringing = self.phase == Phase::Ringing;
        match verb {
            Verb::Pickup | Verb::Decline if from == Party::Caller => {
                Err(Refusal::WrongState("only the callee picks up or declines"))
            }
            Verb::Pickup if !ringing => Err(Refusal::WrongState("the call is already picked up")),
            Verb::Call | Verb::Pickup | Verb::Decline | Verb::End => Ok(()),
            _ if ringing => Err(Refusal::NotPickedUp),
            _ => Ok(()),
        }
    }

    fn judge_halt(&self, sender: PublicKey, halt: &Halt, who: &Authority, ruling: Ruling) -> Result<Ruling, Refusal> {
        let named = self.parties.map(|key| halt.agent.is_none_or(|agent| agent == key));
        let own = self.parties.map(|key| key == sender);
        let wards = who.wards(sender);
        let (targets, agents) = match who {
            // Whom this frame stopped is unknown, but a party's own halt surely killed its quote.
            Authority::Unknown if halt.lift => (named, [true; 2]),
            Authority::Unknown => ([0, 1].map(|i| own[i] && named[i]), [true; 2]),
            Authority::Registry(_) => ([0, 1].map(|i| named[i] && (wards[i] || own[i] && !halt.lift)), ruling.agents),
        };
        if matches!(who, Authority::Registry(_)) && !targets.contains(&true) {
            return Err(Refusal::NotSupervisor);
        }
        let changes = |party: Party| {
            let lasting = halt.all && agents[party as usize];
            let is_halted = if lasting { who.standing(party).halted } else { self.halted[party as usize] };
            targets[party as usize] && is_halted == halt.lift
        };
        Ok(Ruling { targets, agents, is_exit: Party::BOTH.into_iter().any(changes), ..ruling })
    }

    /// Applies a frame with the ruling that [`Self::judge`] has just given it.
    pub fn apply(&mut self, frame: &VerifiedFrame, ruling: &Ruling) -> Option<Outcome> {
        self.advance(frame.signed.pk, frame.n, ruling.stamp);
        if let (Referee::Sealed(blind), Some(greeting)) = (&mut self.referee, frame.body.greeting()) {
            blind.withholds_print |= greeting.relay_pk.is_some() && !greeting.print;
        }
        match &frame.body {
            Body::Pickup(_) => self.phase = Phase::Talking,
            Body::Decline(_) => return Some(self.close(CloseReason::Declined)),
            Body::End(_) => return Some(self.close(CloseReason::Ended)),
            Body::Halt(halt) => self.apply_halt(halt, ruling),
            body => {
                let (from, stamp) = (ruling.from?, ruling.stamp);
                let confirmed = match (&mut self.referee, body) {
                    (Referee::Clear(dealing), _) => dealing.apply(self.id, from, body, stamp),
                    (Referee::Sealed(blind), Body::Sealed(body)) => blind.apply(self.id, from, frame.verb, body, stamp),
                    (Referee::Sealed(_), _) => None,
                };
                return confirmed.map(Outcome::Confirmed);
            }
        }
        None
    }

    fn apply_halt(&mut self, halt: &Halt, ruling: &Ruling) {
        for party in Party::BOTH.into_iter().filter(|party| ruling.targets[*party as usize]) {
            if halt.lift {
                self.halted[party as usize] = false;
            } else {
                // An agent's halt of all conversations is kept by the registry, which is also where it is lifted.
                self.halted[party as usize] |= !(halt.all && ruling.agents[party as usize]);
                self.kill_quote(party);
            }
        }
    }

    /// Counts a recorded frame without acting on its body. This is all that recovery needs of a QUOTE, a CHAT or a
    /// CHECKING, since a restart kills every quote.
    pub fn advance(&mut self, sender: PublicKey, n: u64, stamp: Stamp) {
        self.head = stamp;
        match self.counters.iter_mut().find(|(key, _)| *key == sender) {
            Some((_, last)) => *last = n,
            None => self.counters.push((sender, n)),
        }
    }

    /// Closes the conversation without a frame, or after the one that closes it.
    pub fn close(&mut self, reason: CloseReason) -> Outcome {
        self.phase = Phase::Closed(reason);
        for party in Party::BOTH {
            self.kill_quote(party);
        }
        Outcome::Closed
    }

    /// Kills a party's quote without a frame. Returns whether it had one.
    pub fn kill_quote(&mut self, party: Party) -> bool {
        match &mut self.referee {
            Referee::Clear(dealing) => dealing.quotes[party as usize].take().is_some(),
            Referee::Sealed(blind) => blind.quoted[party as usize].take().is_some(),
        }
    }

    /// The time after which the conversation times out, unless it is closed.
    pub fn deadline(&self) -> Option<Millis> {
        match self.phase {
            Phase::Ringing => Some(self.called_at.saturating_add(RING_MAX_MS)),
            Phase::Talking => Some(self.head.rts.saturating_add(IDLE_MAX_MS)),
            Phase::Closed(_) => None,
        }
    }

    /// The state at `now`.
    pub fn state(&self, now: Millis) -> State {
        match self.phase {
            Phase::Ringing => State::Ringing,
            Phase::Closed(_) => State::Closed,
            Phase::Talking if self.round().is_some() => State::Agreed,
            Phase::Talking if Party::BOTH.iter().filter_map(|p| self.quote(*p)).any(|q| q.is_firm_at(now)) => {
                State::Quoted
            }
            Phase::Talking => State::Open,
        }
    }

    /// The conversation's id.
    pub fn id(&self) -> ConvId {
        self.id
    }

    /// The caller's and the callee's keys.
    pub fn parties(&self) -> [PublicKey; 2] {
        self.parties
    }

    /// The end that `key` holds.
    pub fn party(&self, key: PublicKey) -> Option<Party> {
        Party::BOTH.into_iter().find(|party| self.parties[*party as usize] == key)
    }

    /// The last frame's stamp.
    pub fn head(&self) -> Stamp {
        self.head
    }

    /// The last `n` recorded from `key`.
    pub fn last_n(&self, key: PublicKey) -> Option<u64> {
        self.counters.iter().find(|(sender, _)| *sender == key).map(|(_, n)| *n)
    }

    /// Whether negotiation is encrypted.
    pub fn is_sealed(&self) -> bool {
        matches!(self.referee, Referee::Sealed(_))
    }

    /// Whether a sealed CONFIRM's print may go on the tape. A party that names its relay has a say, in its greeting.
    pub fn allows_print(&self) -> bool {
        matches!(&self.referee, Referee::Sealed(blind) if !blind.withholds_print)
    }

    /// Whether a party is halted on this conversation alone.
    pub fn is_halted(&self, party: Party) -> bool {
        self.halted[party as usize]
    }

    /// Why the conversation is over, if it is.
    pub fn close_reason(&self) -> Option<CloseReason> {
        if let Phase::Closed(reason) = self.phase { Some(reason) } else { None }
    }

    /// The frame of a party's live quote, on a clear or a sealed line.
    pub fn quote_seq(&self, party: Party) -> Option<Seq> {
        match &self.referee {
            Referee::Clear(_) => self.quote(party).map(|live| live.seq),
            Referee::Sealed(blind) => blind.quoted[party as usize],
        }
    }

    /// A party's live quote on a clear line.
    pub fn quote(&self, party: Party) -> Option<&LiveQuote> {
        self.dealing()?.quotes[party as usize].as_ref()
    }

    /// The agreement that awaits confirmation on a clear line.
    pub fn round(&self) -> Option<&Round> {
        self.dealing()?.round.as_deref()
    }

    fn dealing(&self) -> Option<&Dealing> {
        if let Referee::Clear(dealing) = &self.referee { Some(dealing) } else { None }
    }
}
