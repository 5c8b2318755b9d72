//! One conversation, from our end. All of it is saved with every change.

use odw_chain::Bytes;
use odw_protocol::{
    Amount, CloseReason, ConvId, Frame, Json, LiveQuote, Millis, Number, Party, PublicKey, Round, Seq, Signature,
    State, Tid, Transcript,
    document::Mandate,
    terms::Product,
    verb::{Quote, Verb},
};
use serde::{Deserialize, Serialize};

use super::{
    ClientId,
    exposure::Carried,
    jobs::{Job, Repeatable},
};
use crate::api::{Instrument, LineView, QuoteView, Untrusted};

/// A frame that we have signed, and whose fate we do not know yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outgoing {
    pub n: u64,
    pub verb: Verb,
    pub frame: Frame,
    /// Whether it has gone out on the present socket.
    #[serde(skip)]
    pub sent: bool,
    /// Whether the relay has said that it could not store it.
    #[serde(skip)]
    pub was_refused: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Line {
    pub conv: ConvId,
    pub us: Party,
    pub peer: PublicKey,
    /// `None` if the caller named nothing that we can deal in.
    pub instrument: Option<Instrument>,
    /// The terms that our side stated, or saw when it picked up. `None` if the caller's are unusable.
    pub product: Option<Product>,
    /// The size that the caller asked about.
    pub qty: Option<Amount>,
    pub sealed: bool,
    /// The CHAT that carries what our sealed CALL held back, until the line has a key.
    pub interest_due: Option<Json>,
    /// Whether our supervisor has been given that key.
    pub is_tapped: bool,
    /// What the other side is doing.
    #[serde(skip)]
    pub their_presence: TheirPresence,
    /// `None` until our CALL is acknowledged.
    pub transcript: Option<Transcript>,
    pub outbox: Vec<Outgoing>,
    pub jobs: Vec<Job>,
    /// The agent whose line this is, if we only watch it. `us` is then that agent's end.
    pub ward: Option<PublicKey>,
    /// What an agent could still be held to on it.
    pub risks: Vec<Carried>,
    /// What the next quote or hit must show, if it comes with a token.
    pub token: String,
    /// The mandates that the other side is under, once checked, and when the directory was last asked about them.
    #[serde(skip)]
    pub their_mandates: Option<(Vec<Mandate>, Millis)>,
    /// The quotes that died without a frame, by the relay's word.
    pub dead_quotes: Vec<Seq>,
    /// Whether the relay says that our side is halted.
    pub halted: bool,
    /// Whether the relay was caught in a fault on this line.
    pub spoiled: bool,
    /// Closed on our side alone: the CALL was refused, or the line was spoiled and given up.
    pub abandoned: bool,
    /// Our wallet's signatures that the other side has yet to get.
    pub signatures_due: Vec<(Tid, Bytes)>,
    /// Our hits that the relay said it refused since our last recorded frame, each with its request's id.
    pub refused_hits: Vec<(Signature, Option<Repeatable>)>,
    /// Whether our last quote must go when its client does. After a restart, that client has gone.
    pub has_owner: bool,
    /// That client.
    #[serde(skip)]
    pub quoter: Option<ClientId>,
    /// Nothing is sent by itself, or sent again, before this.
    #[serde(skip)]
    pub hold_until: Millis,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TheirPresence {
    pub is_disconnected: bool,
    pub is_away: bool,
    /// Whether the last thing that they said was CHECKING.
    pub is_checking: bool,
    /// In relay time.
    pub typing_until: Millis,
}

impl Line {
    pub fn new(
        conv: ConvId,
        us: Party,
        peer: PublicKey,
        instrument: Option<Instrument>,
        product: Option<Product>,
    ) -> Self {
        Self {
            conv,
            us,
            peer,
            instrument,
            product,
            qty: None,
            sealed: false,
            interest_due: None,
            is_tapped: false,
            their_presence: TheirPresence::default(),
            transcript: None,
            outbox: Vec::new(),
            jobs: Vec::new(),
            ward: None,
            risks: Vec::new(),
            token: String::new(),
            their_mandates: None,
            dead_quotes: Vec::new(),
            halted: false,
            spoiled: false,
            abandoned: false,
            signatures_due: Vec::new(),
            refused_hits: Vec::new(),
            has_owner: false,
            quoter: None,
            hold_until: 0,
        }
    }

    /// After a restart nobody is waiting, so a job that has sent nothing must not start now.
    pub fn forget_callers(&mut self) {
        self.jobs.retain(|job| !job.is_looking());
    }

    /// What the CALL names, or a sealed one has since disclosed.
    pub fn named_instrument(&self) -> Option<Instrument> {
        Instrument::exact(self.transcript.as_ref()?.call().instrument.as_ref()?)
    }

    pub fn learn_instrument(&mut self) {
        let disclosed = self.named_instrument().filter(|name| !crate::tasks::is_service(name));
        self.instrument = self.instrument.take().or(disclosed);
    }

    pub fn head_seq(&self) -> Seq {
        self.transcript.as_ref().map_or(0, |transcript| transcript.conversation().head().seq)
    }

    pub fn close_reason(&self) -> Option<CloseReason> {
        self.transcript.as_ref()?.conversation().close_reason()
    }

    pub fn is_closed(&self) -> bool {
        self.abandoned || self.close_reason().is_some()
    }

    pub fn is_picked_up(&self) -> bool {
        self.transcript.as_ref().is_some_and(|transcript| transcript.greeting(Party::Callee).is_some())
    }

    pub fn is_active(&self) -> bool {
        !self.is_closed() || !self.jobs.is_empty() || !self.risks.is_empty()
    }

    /// Whether it carries a verifier's quote or a file between handsets, so that no person or model has to see it.
    pub fn is_service(&self) -> bool {
        self.instrument.as_ref().is_some_and(crate::tasks::is_service)
    }

    pub fn was_missed(&self) -> bool {
        let unanswered = self.us == Party::Callee && !self.is_picked_up() && self.ward.is_none() && !self.is_service();
        unanswered && self.close_reason().is_some_and(|reason| reason != CloseReason::Declined)
    }

    pub fn round(&self) -> Option<&Round> {
        self.transcript.as_ref()?.round()
    }

    pub fn is_sending(&self, verb: Verb) -> bool {
        self.outbox.iter().any(|outgoing| outgoing.verb == verb)
    }

    /// A party's quote, unless it has expired or died.
    pub fn quote(&self, party: Party, now: Millis) -> Option<&LiveQuote> {
        let live = self.transcript.as_ref()?.quote(party)?;
        (now <= live.quote.valid_until && !self.dead_quotes.contains(&live.seq)).then_some(live)
    }

    /// Whether the other side might be able to hit us, once all that we have sent has arrived. The relay's word that a
    /// quote died is not enough: only our own OFF is.
    pub fn may_be_quoting(&self, now: Millis) -> bool {
        let last = self.outbox.iter().rfind(|outgoing| matches!(outgoing.verb, Verb::Quote | Verb::Off));
        let is_live = self
            .transcript
            .as_ref()
            .and_then(|transcript| transcript.quote(self.us))
            .is_some_and(|live| now <= live.quote.valid_until);
        self.ward.is_none() && last.map_or(is_live, |outgoing| outgoing.verb == Verb::Quote)
    }

    pub fn is_our_product(&self, quote: &Quote) -> bool {
        self.product.as_ref().is_some_and(|product| product.is_quoted_in(quote))
    }

    /// What a dealer must know of a sealed line before dealing on it.
    pub fn secrecy(&self) -> &'static str {
        match self.product.as_ref().map(|product| product.schema() != odw_protocol::terms::FREEFORM) {
            _ if !self.sealed => "",
            Some(true) => " The line is sealed, but settling a deal PUBLISHES ITS TERMS on the chain.",
            _ => " The line is sealed.",
        }
    }

    pub fn state(&self, now: Millis) -> State {
        let is_firm = |party| self.quote(party, now).is_some_and(|live| live.quote.firm);
        match () {
            () if self.is_closed() => State::Closed,
            () if !self.is_picked_up() => State::Ringing,
            () if self.round().is_some() => State::Agreed,
            () if Party::BOTH.into_iter().any(is_firm) => State::Quoted,
            () => State::Open,
        }
    }

    pub fn quote_view(&self, seq: Seq, quote: &Quote, now: Millis) -> QuoteView {
        let amount = |number: Option<&Number>| number.and_then(|number| number.amount().ok());
        QuoteView {
            seq,
            bid: amount(quote.bid.as_ref()),
            offer: amount(quote.offer.as_ref()),
            qty: amount(Some(&quote.qty)),
            firm: quote.firm,
            good_for_ms: quote.valid_until.saturating_sub(now),
            our_product: self.is_our_product(quote),
        }
    }

    pub fn view(&self, with: String, agent: Option<String>, now: Millis) -> LineView {
        let quote = |party| self.quote(party, now).map(|live| self.quote_view(live.seq, &live.quote, now));
        let call = self.transcript.as_ref().map(Transcript::call);
        let theirs = self.quote(self.us.other(), now).filter(|live| !self.is_our_product(&live.quote));
        let product = self.product.as_ref().map_or_else(|| call?.product.clone(), Product::on_the_wire);
        let TheirPresence { is_disconnected, is_away, is_checking, typing_until } = self.their_presence;
        let doing = [
            (is_disconnected, "disconnected"),
            (now < typing_until, "typing"),
            (is_checking, "checking"),
            (is_away, "away"),
        ];
        LineView {
            conv: self.conv,
            with,
            counterparty: self.peer,
            agent,
            token: self.token.clone(),
            incoming: self.us == Party::Callee,
            instrument: self.instrument.clone(),
            qty: self.qty,
            sealed: self.sealed,
            presence: doing.iter().find(|(holds, _)| *holds).map(|(_, what)| (*what).into()),
            caller: None,
            state: self.state(now),
            halted: self.halted,
            unknown: self.outbox.iter().map(|outgoing| outgoing.verb.name().into()).collect(),
            their_quote: quote(self.us.other()),
            our_quote: quote(self.us),
            untrusted_text: Untrusted {
                text: call.filter(|_| self.us == Party::Callee).and_then(|call| call.note.clone()),
                product: product.map(|product| product.to_string()),
                quoted_product: theirs.map(|live| live.quote.product.as_ref().map_or("{}".into(), ToString::to_string)),
                ..Untrusted::default()
            },
        }
    }
}
