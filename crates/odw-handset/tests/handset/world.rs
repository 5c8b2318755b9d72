//! One agent's real [`Dealer`], with simulated time, a relay made of the real state machine, and a scripted quoter.

use std::collections::{BTreeMap, VecDeque};

use odw_handset::{
    AgentSettings, Error, Grant, Ledger, Settings,
    api::{Order, Reply},
    dealer::{Dealer, Input, Output, Query},
};
use odw_protocol::{
    Amount, Authority, ConvId, Conversation, Envelope, Frame, Json, Millis, Party, PublicKey, SecretKey, Verifier,
    document::{Desk, Document, Posture},
    feeds::Listing,
    message::{Delivery, FromRelay, Reject, Sync, ToRelay},
    object,
    verb::Verb,
};

const START: Millis = 1_800_000_000_000;
const REQUOTE_MS: Millis = 500;

/// SplitMix64: small, and the same on every machine.
#[derive(Clone)]
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }
}

fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed(&[seed; 32])
}

pub fn cents(cents: u64) -> Amount {
    Amount::from_parts(cents.into(), -2).unwrap()
}

/// A good hit, as the relay recorded it.
#[derive(Debug, Clone, Copy)]
pub struct Fill {
    pub agent_bought: bool,
    pub qty: Amount,
    pub price: Amount,
}

/// One of the quoter's quotes, as it reached the agent.
#[derive(Debug, Clone, Copy)]
pub struct Shown {
    pub conv: ConvId,
    pub from: Millis,
    pub qty: u64,
    pub prices: [Amount; 2],
}

struct Line {
    conversation: Conversation,
    frames: Vec<Delivery>,
    /// The size that the quoter shows.
    qty: u64,
}

pub struct World {
    pub now: Millis,
    pub dice: Dice,
    pub fills: Vec<Fill>,
    pub shown: Vec<Shown>,
    /// What the quoter says with its next quote.
    pub chat: Option<String>,
    /// Whether the quoter hits the agent's quotes.
    pub is_hungry: bool,
    settings: Settings,
    dealer: Option<Dealer>,
    lines: BTreeMap<ConvId, Line>,
    inbound: VecDeque<Input>,
    replies: BTreeMap<u64, Result<Reply, Error>>,
    tags: u64,
    next_quote: Millis,
    middle_cents: u64,
    keys: [SecretKey; 3],
    verifiers: [Verifier; 2],
}

impl World {
    pub fn new(seed: u64, grant: Grant) -> Self {
        let (operator, keys @ [agent, quoter, relay]) = (key(9), &[key(1), key(2), key(3)]);
        let papers = grant.sign(&operator, "bot", (agent.public(), agent.x25519_public()), START).unwrap();
        let posture = Posture { operator_pk: operator.public(), on_disconnect: Vec::new(), ts: START }
            .sign(&operator)
            .to_string();
        let mut settings = Settings::new("DESK/bot", "127.0.0.1:1".parse().unwrap(), relay.public());
        settings.agent = Some(AgentSettings { papers, posture });
        let mut world = Self {
            now: START,
            dice: Dice(seed),
            fills: Vec::new(),
            shown: Vec::new(),
            chat: None,
            is_hungry: false,
            settings,
            dealer: None,
            lines: BTreeMap::new(),
            inbound: VecDeque::new(),
            replies: BTreeMap::new(),
            tags: 0,
            next_quote: START,
            middle_cents: 334_500,
            verifiers: [agent, quoter].map(|key| Verifier::new(key.public())),
            keys: keys.clone(),
        };
        world.restart();
        world
    }

    /// Kills the handset, and starts it again on its ledger.
    pub fn restart(&mut self) {
        let ledger = self.dealer.take().map_or_else(Ledger::in_memory, Dealer::into_ledger).unwrap();
        let mut dice = Dice(self.dice.below(u64::MAX));
        let random = move || std::array::from_fn(|_| u8::try_from(dice.below(256)).unwrap());
        self.dealer = Some(Dealer::new(self.keys[0].clone().into(), self.settings.clone(), ledger, random).unwrap());
        self.lines.values_mut().for_each(|line| _ = line.conversation.kill_quote(Party::Caller));
        let open = self.lines.values().filter(|line| line.conversation.close_reason().is_none());
        self.inbound = [Input::Relay(Box::new(FromRelay::Welcome {
            restored: None,
            convs: open.map(|line| self.sync(line, false)).collect(),
        }))]
        .into();
        self.settle();
    }

    fn sync(&self, line: &Line, resumed: bool) -> Sync {
        let (conversation, [caller, callee]) = (&line.conversation, line.conversation.parties());
        let (conv, head) = (conversation.id(), conversation.head());
        let (state, receipt) = (conversation.state(self.now), self.keys[2].sign(&head.receipt_text(conv)));
        let quotes = Party::BOTH.into_iter().filter_map(|party| conversation.quote_seq(party)).collect();
        Sync {
            conv,
            state,
            seq: head.seq,
            chain: head.chain,
            rts: head.rts,
            receipt,
            sealed: false,
            unshipped: 0,
            caller,
            callee,
            halted: Vec::new(),
            quotes,
            resumed,
        }
    }

    /// Starts a request, and returns its tag.
    pub fn start(&mut self, order: impl Into<Order>) -> u64 {
        self.tags += 1;
        self.inbound.push_back(Input::Request(self.tags, 0, Box::new(order.into())));
        self.settle();
        self.tags
    }

    /// Lets time pass until the request is answered.
    pub fn finish(&mut self, tag: u64) -> Result<Reply, Error> {
        while !self.replies.contains_key(&tag) {
            self.step(Millis::MAX);
        }
        self.replies.remove(&tag).unwrap()
    }

    pub fn ask(&mut self, order: impl Into<Order>) -> Result<Reply, Error> {
        let tag = self.start(order);
        self.finish(tag)
    }

    pub fn wait(&mut self, span: Millis) {
        let until = self.now + span;
        while self.now < until {
            self.step(until);
        }
    }

    fn step(&mut self, until: Millis) {
        let due = self.dealer.as_ref().unwrap().next_deadline().unwrap_or(Millis::MAX);
        self.now = due.min(self.next_quote).min(until).max(self.now + 1);
        if self.now >= self.next_quote {
            self.next_quote = self.now + REQUOTE_MS;
            self.middle_cents = self.middle_cents + self.dice.below(41) - 20;
            Vec::from_iter(self.lines.keys().copied()).into_iter().for_each(|conv| self.requote(conv));
        }
        self.settle();
    }

    fn requote(&mut self, conv: ConvId) {
        let line = &self.lines[&conv];
        if line.conversation.close_reason().is_some() {
            return;
        }
        let (qty, prices) = (line.qty, [self.middle_cents - 50, self.middle_cents + 50].map(cents));
        if let Some(live) = line.conversation.quote(Party::Caller).filter(|_| self.is_hungry) {
            self.quoter_says(
                conv,
                if live.quote.bid.is_some() { Verb::Yours } else { Verb::Mine },
                object! {"quote_seq": live.seq},
            );
        }
        if let Some(text) = self.chat.take() {
            self.quoter_says(conv, Verb::Chat, object! {"text": text});
        }
        let quote =
            object! {"bid": prices[0], "offer": prices[1], "qty": qty, "firm": true, "valid_until": self.now + 5_000};
        if self.quoter_says(conv, Verb::Quote, quote) {
            self.shown.push(Shown { conv, from: self.now, qty, prices });
        }
    }

    fn quoter_says(&mut self, conv: ConvId, verb: Verb, body: Json) -> bool {
        let n = self.lines[&conv].conversation.head().seq + 1;
        self.record(Envelope { conv, n, prev: None, ts: self.now, verb, body }.sign(&self.keys[1])).is_ok()
    }

    /// The relay takes a frame, and the quoter answers what needs an answer.
    fn record(&mut self, frame: Frame) -> Result<(), Reject> {
        let frame = frame.verify(&self.verifiers).unwrap();
        let (conv, verb, now) = (frame.conv, frame.verb, self.now);
        let line = self.lines.entry(conv).or_insert_with(|| {
            let odw_protocol::verb::Body::Call(call) = &frame.body else { panic!("only a CALL starts a line") };
            let qty = call.qty.as_ref().unwrap().to_string().parse().unwrap();
            Line { conversation: Conversation::for_call(&frame, now).unwrap(), frames: Vec::new(), qty }
        });
        let ruling = line.conversation.judge(&frame, now, &Authority::Registry(Default::default()));
        let ruling = ruling.map_err(|refusal| Reject::new(&refusal, Some(conv), Some(frame.n)))?;
        line.conversation.apply(&frame, &ruling);
        let receipt = verb.is_receipted().then(|| self.keys[2].sign(&ruling.stamp.receipt_text(conv)));
        line.frames.push(Delivery::new(conv, ruling.stamp, receipt, frame.signed));
        self.inbound.extend(line.frames.last().map(|frame| Input::Relay(Box::new(FromRelay::Frame(frame.clone())))));
        match (verb, line.conversation.round().cloned()) {
            (Verb::Call, _) => {
                self.quoter_says(conv, Verb::Pickup, object! {});
                self.requote(conv);
            }
            (Verb::Mine | Verb::Yours, Some(round)) => {
                let (qty, price) = (round.quoted.quote.qty.amount().unwrap(), round.price.amount().unwrap());
                self.fills.push(Fill { agent_bought: round.buyer() == Party::Caller, qty, price });
                if round.taker == Party::Caller {
                    let terms = object! {"schema": "freeform1", "instrument": "XAU-USD", "qty": qty, "price": price};
                    self.quoter_says(conv, Verb::Done, object! {"terms": terms});
                }
            }
            (Verb::Done, Some(round)) if ruling.from == Some(Party::Caller) => {
                let terms = Json::Verbatim(round.dones[0].clone().unwrap().terms);
                self.quoter_says(conv, Verb::Confirm, object! {"terms": terms, "transcript_hash": round.hit.chain});
            }
            _ => {}
        }
        Ok(())
    }

    fn listing(&self, pk: PublicKey) -> Listing {
        let desk =
            Desk { operator_pk: pk, code: "GOLD".into(), name: None, attestation: None, recovery_pk: None, ts: START }
                .sign(&self.keys[1]);
        let (status, reputation) = (Default::default(), None);
        let (handle, operator, mandate, evm_link, posture) = (None, None, None, None, None);
        Listing {
            pk,
            code: "GOLD".into(),
            handle,
            operator,
            desk,
            mandate,
            evm_link,
            posture,
            halted: false,
            revoked: false,
            suspended: false,
            status,
            reputation,
        }
    }

    /// Runs the handset and the relay until neither has more to say at this instant.
    fn settle(&mut self) {
        loop {
            let dealer = self.dealer.as_mut().unwrap();
            self.inbound.drain(..).for_each(|input| dealer.handle(self.now, input).unwrap());
            for output in dealer.commit(self.now).unwrap() {
                match output {
                    Output::Send(ToRelay::Frame(frame)) => {
                        let refused = self.record(frame).err();
                        self.inbound.extend(refused.map(|reject| Input::Relay(Box::new(FromRelay::Reject(reject)))));
                    }
                    Output::Send(ToRelay::Resume { conv, after }) => {
                        let line = &self.lines[&conv];
                        let missed =
                            line.frames.iter().filter(|frame| frame.seq > after).cloned().map(FromRelay::Frame);
                        let answer: Vec<_> = missed.chain([FromRelay::Sync(self.sync(line, true))]).collect();
                        self.inbound.extend(answer.into_iter().map(|message| Input::Relay(Box::new(message))));
                    }
                    Output::Reply(tag, result) => _ = self.replies.insert(tag, *result),
                    Output::FetchInbox(_) => self.inbound.push_back(Input::Inbox(Ok(Vec::new()))),
                    Output::Lookup(query) => {
                        let is_own = query == Query::Key(self.keys[0].public());
                        let found = (!is_own).then(|| Box::new(self.listing(self.keys[1].public())));
                        self.inbound.push_back(Input::Listing(query, Ok(found)));
                    }
                    Output::KeepProof(_, proof) => panic!("an honest relay was accused: {proof}"),
                    _ => {}
                }
            }
            if self.inbound.is_empty() {
                return;
            }
        }
    }
}
