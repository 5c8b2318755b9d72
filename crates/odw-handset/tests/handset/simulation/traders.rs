//! The two handsets, and the careless clients that drive them.

use std::collections::BTreeMap;

use odw_handset::{
    AgentSettings, Grant, Ledger, Settings,
    api::{Call, Chat, Close, Figure, Mine, Off, Order, Outcome, Pickup, Prices, Quote, Reply, Request, Span, Yours},
    dealer::{Dealer, Input, Output},
    policy::{Band, Limits},
};
use odw_protocol::{
    ConvId,
    document::{Document, Posture},
    message::FromRelay,
};

use super::{AGENT, START, World, judge, keys, network::Link};
use crate::world::{Dice, cents};

/// A take under an id, which its client repeats until it has an outcome.
#[derive(Clone)]
pub struct Take {
    pub conv: ConvId,
    order: Order,
    pub outcome: Option<Outcome>,
    is_out: bool,
}

pub struct Trader {
    pub settings: Settings,
    pub dealer: Option<Dealer>,
    pub link: Link,
    pub inputs: Vec<Input>,
    pub takes: Vec<Take>,
    /// The requests that have no answer yet, each with its take.
    pub awaited: BTreeMap<u64, Option<usize>>,
    pub has_accused: bool,
    tags: u64,
    last_reply: Option<Reply>,
}

impl Trader {
    pub fn new(who: usize, dice: &mut Dice) -> Self {
        let [agent, .., operator, relay] = keys();
        let mut settings = Settings::new(["BOSS/bot", "DESK"][who], "127.0.0.1:1".parse().unwrap(), relay.public());
        if who == AGENT {
            let band = Band::Fixed(cents(judge::BAND_CENTS[0]), cents(judge::BAND_CENTS[1]));
            let (positions, bands) =
                ([("XAU-USD".into(), judge::POSITION.into())].into(), [("XAU-USD".into(), band)].into());
            let limits = Limits { per_day_usd: judge::PER_DAY_USD.into(), positions, bands, ..Limits::default() };
            let grant = Grant {
                instruments: vec!["XAU-USD".into()],
                per_deal_usd: judge::PER_DEAL_USD.into(),
                lasts: 86_400_000,
                limits,
            };
            let mut papers = grant.sign(operator, "bot", (agent.public(), agent.x25519_public()), START).unwrap();
            // A mandate's nonce is drawn by the system, and a seed must replay.
            papers.mandate.nonce = "fixed".into();
            papers.policy.mandate = papers.mandate.sign(operator);
            let posture = Posture { operator_pk: operator.public(), on_disconnect: Vec::new(), ts: START }
                .sign(operator)
                .to_string();
            settings.agent =
                Some(AgentSettings { papers: papers.policy.sign(operator).to_string().try_into().unwrap(), posture });
        }
        let (link, inputs, takes, awaited) = Default::default();
        let mut trader = Self {
            settings,
            dealer: None,
            link,
            inputs,
            takes,
            awaited,
            has_accused: false,
            tags: 0,
            last_reply: None,
        };
        trader.restart(who, dice);
        trader
    }

    fn restart(&mut self, who: usize, dice: &mut Dice) {
        let (ledger, mut dice) = (
            self.dealer.take().map_or_else(Ledger::in_memory, Dealer::into_ledger).unwrap(),
            Dice(dice.below(u64::MAX)),
        );
        let random = move || std::array::from_fn(|_| u8::try_from(dice.below(256)).unwrap());
        self.dealer = Some(Dealer::new(keys()[who].clone().into(), self.settings.clone(), ledger, random).unwrap());
        (self.inputs, self.awaited, self.link.answers) = Default::default();
        self.takes.iter_mut().for_each(|take| take.is_out = false);
    }

    fn start(&mut self, order: Order, take: Option<usize>) {
        self.tags += 1;
        self.awaited.insert(self.tags, take);
        self.inputs.push(Input::Request(self.tags, 0, Box::new(order)));
    }
}

impl World {
    pub(super) fn run_handset(&mut self, who: usize) {
        let repeats = self.dice.below(6) == 0;
        let trader = &mut self.traders[who];
        if let Some(at) = trader.takes.iter().position(|take| repeats && take.outcome.is_none() && !take.is_out) {
            trader.takes[at].is_out = true;
            trader.start(trader.takes[at].order.clone(), Some(at));
        }
        if trader.inputs.is_empty() && trader.dealer.as_ref().unwrap().next_deadline().is_none_or(|due| due > self.now)
        {
            return;
        }
        for input in std::mem::take(&mut self.traders[who].inputs) {
            if matches!(&input, Input::Relay(message) if matches!(**message, FromRelay::Welcome { .. })) {
                self.commit(who);
                self.welcome(who);
            }
            self.trace(who, &input);
            self.traders[who].dealer.as_mut().unwrap().handle(self.now, input).unwrap();
        }
        let (before_commit, after_commit) =
            (self.strikes("power cut at a handset", 120), self.strikes("crash of a handset", 120));
        if !before_commit {
            self.commit(who);
        }
        if before_commit || after_commit {
            // What it had already written to its socket may still arrive.
            if self.dice.below(2) == 0 {
                self.now += 20;
                self.run_link(who);
            }
            self.cut_link(who);
            self.trace(who, &"restart");
            self.traders[who].restart(who, &mut self.dice);
        }
    }

    fn commit(&mut self, who: usize) {
        for output in self.traders[who].dealer.as_mut().unwrap().commit(self.now).unwrap() {
            self.trace(who, &output);
            match output {
                Output::Send(message) => self.transmit(who, message),
                Output::Lookup(query) => self.look_up(who, query),
                Output::FetchInbox(after) => self.fetch_inbox(who, after),
                Output::KeepProof(_, proof) => {
                    assert!(self.relay_lies && who == AGENT, "an honest relay was accused: {proof}");
                    self.traders[who].has_accused = true;
                }
                Output::Reply(tag, result) => self.take_reply(who, tag, *result),
                _ => {}
            }
        }
    }

    fn take_reply(&mut self, who: usize, tag: u64, result: Result<Reply, odw_handset::Error>) {
        let trader = &mut self.traders[who];
        let outcome = result.as_ref().map(|reply| reply.outcome);
        *self.tally.entry("refusal by a limit").or_default() += u64::from(outcome == Ok(Outcome::Refused));
        let asked = trader.awaited.remove(&tag).expect("a request is answered once");
        // A refusal is not stored, so a second copy that is still out may yet deal.
        let is_last_word = outcome == Ok(Outcome::Dealt) || trader.awaited.values().all(|other| *other != asked);
        if let Some(take) = asked.filter(|_| is_last_word).map(|at| &mut trader.takes[at]) {
            let known = outcome
                .ok()
                .filter(|outcome| *outcome != Outcome::Unknown)
                .or(result.is_err().then_some(Outcome::NoDeal));
            assert!(
                take.outcome != Some(Outcome::Dealt) || known == take.outcome || result.is_err(),
                "a repeat gave another outcome"
            );
            (take.outcome, take.is_out) = (take.outcome.filter(|first| *first == Outcome::Dealt).or(known), false);
        }
        trader.last_reply = result.ok();
    }

    /// Asks for something that is answered at once.
    pub(super) fn read(&mut self, who: usize, request: Request) -> Option<Reply> {
        let trader = &mut self.traders[who];
        let waiting = std::mem::take(&mut trader.inputs);
        trader.start(request.into(), None);
        let asked = std::mem::replace(&mut trader.inputs, waiting).remove(0);
        trader.dealer.as_mut().unwrap().handle(self.now, asked).unwrap();
        self.commit(who);
        self.traders[who].last_reply.take()
    }

    pub(super) fn decide_for(&mut self, who: usize) {
        let lines = self.judge.open_lines_of(who);
        let Some((conv, is_ringing)) = self.pick(&lines).filter(|_| self.dice.below(40) > 0) else {
            if self.dice.below(4) == 0 && lines.len() < 3 {
                let whom = if self.dice.below(3) == 0 { "EVIL" } else { ["DESK", "BOSS/bot"][who] };
                let call = Call {
                    wait: Some(Span(0)),
                    sealed: whom != "EVIL" && self.dice.below(4) == 0,
                    ..Call::new(whom, "XAU-USD".parse().unwrap())
                };
                self.traders[who].start(call.into(), None);
            }
            return;
        };
        let (qty, middle) = (Figure(judge::size_on(conv).into()), 334_150 + self.dice.below(700));
        let request: Request = match self.dice.below(40) {
            0..20 if is_ringing => Pickup::new(conv).into(),
            0..8 => {
                let prices = Prices { bid: Some(Figure(cents(middle - 20))), offer: Some(Figure(cents(middle + 20))) };
                Quote::firm(conv, prices, qty, Span(200 + self.dice.below(4_000))).into()
            }
            8..14 => return self.take(who, conv, qty),
            14..17 => Off { line: Some(conv.to_string()) }.into(),
            17 => Chat { line: conv.to_string(), text: "hello".into() }.into(),
            18 if self.dice.below(3) == 0 => Request::End(Close::new(conv)),
            19 if self.dice.below(3) == 0 => Off::default().into(),
            _ => return,
        };
        self.traders[who].start(request.into(), None);
    }

    fn take(&mut self, who: usize, conv: ConvId, qty: Figure) {
        let (buys, repeats, trader) = (self.dice.below(3) > 0, self.dice.below(4) == 0, &mut self.traders[who]);
        // A client that has lost track asks again under an old id.
        if let Some(at) = trader
            .takes
            .iter()
            .rposition(|take| repeats && take.conv == conv && matches!(take.outcome, None | Some(Outcome::Dealt)))
        {
            return trader.start(trader.takes[at].order.clone(), Some(at));
        }
        let mut take = Mine::new(conv, qty, qty).take;
        take.wait = Some(Span(300));
        let request: Request = if buys {
            Mine { take, max_price: Figure(cents(340_000)) }.into()
        } else {
            Yours { take, min_price: Figure(cents(330_000)) }.into()
        };
        let order = Order::once(trader.takes.len().to_string(), request);
        trader.takes.push(Take { conv, order: order.clone(), outcome: None, is_out: true });
        trader.start(order, Some(trader.takes.len() - 1));
    }
}
