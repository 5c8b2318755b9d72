//! The promises, checked from what reached the relay's disk. This shares no rule with the code that it judges.

use std::collections::BTreeMap;

use odw_handset::{
    api::{DealStatus, Deals, Nothing, Outcome, Request},
    dealer::Dealer,
};
use odw_protocol::{
    Amount, ConvId, Frame, Json, Seq, Side,
    message::{Delivery, FromRelay},
};

use super::{AGENT, DESK, Tally, World, hostile::HOSTILE, keys};
use crate::world::cents;

pub const PER_DEAL_USD: u64 = 15_000;
pub const PER_DAY_USD: u64 = 24_000;
pub const POSITION: u64 = 5;
pub const BAND_CENTS: [u64; 2] = [334_200, 334_800];

/// Everyone on a line deals in one size.
pub fn size_on(conv: ConvId) -> u64 {
    1 + u64::from(conv.0[0] % 5)
}

#[derive(Default)]
struct Line {
    parties: [usize; 2],
    frames: Vec<Delivery>,
    is_sealed: bool,
    is_picked_up: bool,
    is_closed: bool,
    /// Each party's quote that no OFF, halt or hit has ended.
    live: BTreeMap<usize, (Seq, Json)>,
    quotes: Vec<Seq>,
    /// Who made each hit. On a clear line, also whether it bought, and at what price.
    hits: Vec<(usize, Option<(bool, Amount)>)>,
}

#[derive(Default)]
pub struct Judge {
    lines: BTreeMap<ConvId, Line>,
    /// Whether the operator has been told that the agent is halted, and has not asked to lift that.
    pub is_halted: bool,
}

fn who_is(key: &str) -> usize {
    keys().iter().position(|known| known.public().to_string() == key).unwrap()
}

impl Judge {
    pub fn see_stored(&mut self, frame: Delivery) {
        let envelope: Json = frame.body.parse().unwrap();
        let (who, verb, body) = (
            who_is(&frame.pk.to_string()),
            envelope.get("type").unwrap().as_str().unwrap(),
            envelope.get("body").unwrap(),
        );
        let number = |json: &Json, key| json.get(key).unwrap().to_string().parse::<Amount>().unwrap();
        let line = self.lines.entry(frame.conv).or_default();
        assert_eq!(frame.seq, line.frames.len() as Seq + 1, "a seq was skipped, or given twice");
        assert!(line.frames.iter().all(|earlier| earlier.sig != frame.sig), "a frame was recorded twice");
        assert!(
            !(self.is_halted && who == AGENT && ["QUOTE", "MINE", "YOURS"].contains(&verb)),
            "a halted agent dealt"
        );
        match verb {
            "CALL" => {
                (line.parties, line.is_sealed) =
                    ([who, who_is(body.get("callee").unwrap().as_str().unwrap())], body.get("sealed").is_some())
            }
            "PICKUP" => line.is_picked_up = true,
            "END" | "DECLINE" => line.is_closed = true,
            "OFF" => _ = line.live.remove(&who),
            "QUOTE" => {
                line.live.insert(who, (frame.seq, body.clone()));
                line.quotes.extend((who != HOSTILE).then_some(frame.seq));
            }
            "MINE" | "YOURS" => {
                let quoter = line.parties[usize::from(line.parties[0] == who)];
                let (seq, quote) =
                    line.live.get(&quoter).cloned().expect("a hit followed an OFF, a halt or another hit");
                line.hits.push((
                    who,
                    (!line.is_sealed)
                        .then(|| (verb == "MINE", number(&quote, if verb == "MINE" { "offer" } else { "bid" }))),
                ));
                if !line.is_sealed {
                    assert_eq!(number(body, "quote_seq"), seq.into(), "a replaced quote was hit");
                    assert!(Amount::from(frame.rts) <= number(&quote, "valid_until"), "an expired quote was hit");
                    line.live.clear();
                }
            }
            _ => {}
        }
        line.frames.push(frame);
    }

    /// Nobody may hear of a frame that is not on the disk.
    pub fn see_announced(&self, message: &FromRelay) {
        let FromRelay::Frame(frame) = message else { return };
        let stored =
            self.lines.get(&frame.conv).and_then(|line| line.frames.get(usize::try_from(frame.seq).unwrap() - 1));
        assert_eq!(stored, Some(frame), "a frame was acknowledged, and is not on the disk");
    }

    pub fn halt(&mut self) {
        self.is_halted = true;
        self.lines.values_mut().for_each(|line| _ = line.live.remove(&AGENT));
    }

    /// Each with whether it rings for `who`.
    pub fn open_lines_of(&self, who: usize) -> Vec<(ConvId, bool)> {
        let open = self.lines.iter().filter(|(_, line)| line.parties.contains(&who) && !line.is_closed);
        open.map(|(conv, line)| (*conv, !line.is_picked_up && line.parties[1] == who)).collect()
    }

    pub fn quotes_on(&self, conv: ConvId) -> Vec<Seq> {
        self.lines[&conv].quotes.clone()
    }

    pub fn frames_of(&self, who: usize) -> Vec<Frame> {
        self.lines
            .values()
            .flat_map(|line| &line.frames)
            .filter(|frame| frame.pk == keys()[who].public())
            .map(Delivery::frame)
            .collect()
    }

    pub fn story(&self) -> Vec<String> {
        self.lines.values().flat_map(|line| &line.frames).map(|frame| format!("{} {}", frame.rts, frame.body)).collect()
    }
}

/// A deal as one side holds it: when and where it was struck, the side, size and price, and whether it is confirmed.
type Held = (u64, ConvId, Seq, Side, Amount, Amount, bool);

impl World {
    /// The handsets that nobody lied to.
    fn trusting(&self) -> Vec<usize> {
        if self.relay_lies { vec![DESK] } else { vec![AGENT, DESK] }
    }

    pub(super) fn unfinished(&mut self) -> Option<String> {
        for who in [AGENT, DESK] {
            let trader = &self.traders[who];
            let has_open_take = !trader.has_accused && trader.takes.iter().any(|take| take.outcome.is_none());
            if !trader.link.is_quiet()
                || !trader.inputs.is_empty()
                || self.trusting().contains(&who) && (!trader.awaited.is_empty() || has_open_take)
            {
                return Some(format!("handset {who} waits for {:?}", trader.awaited));
            }
        }
        for who in self.trusting() {
            let Some(status) = self.read(who, Request::Status(Nothing {})).and_then(|reply| reply.status) else {
                return Some("no status".into());
            };
            let is_between_handsets =
                |line: &&odw_handset::api::LineView| !self.relay_lies && line.counterparty != keys()[HOSTILE].public();
            let unconfirmed =
                status.lines.iter().filter(is_between_handsets).find(|line| line.state == odw_protocol::State::Agreed);
            if let Some(line) = status.lines.iter().find(|line| !line.unknown.is_empty()).or(unconfirmed) {
                return Some(format!("handset {who} has {line:?}"));
            }
        }
        self.relay().ship(None).unwrap();
        let is_quiet = |world: &Self| world.traders.iter().all(|trader| trader.link.is_idle());
        (self.at_relay(odw_relay::simulated::SimulatedRelay::keep_house) != Ok(0) || !is_quiet(self))
            .then(|| "the relay is busy".into())
    }

    fn deals(&mut self, who: usize) -> Vec<Held> {
        let deals = self
            .read(who, Deals { limit: Some(1_000), ..Deals::default() }.into())
            .and_then(|reply| reply.deals)
            .unwrap_or_default();
        assert!(
            deals.iter().all(|deal| deal.status != DealStatus::Confirmed || deal.untrusted_text.differences.is_empty()),
            "false terms were confirmed"
        );
        deals
            .iter()
            .rev()
            .map(|deal| (deal.at, deal.conv, deal.hit_seq, deal.side, deal.qty, deal.price, deal.tid.is_some()))
            .collect()
    }

    /// The agent's fills: on clear lines by the relay's disk, and on sealed ones by the desk, whom nobody lied to.
    fn check_limits(&mut self, desks: &[Held]) {
        let mut fills = Vec::new();
        for (conv, line) in self.judge.lines.iter().filter(|(_, line)| line.parties.contains(&AGENT)) {
            let clear =
                line.hits.iter().filter_map(|(who, hit)| hit.map(|(bought, price)| (bought == (*who == AGENT), price)));
            let sealed = desks
                .iter()
                .filter(|deal| line.is_sealed && deal.1 == *conv)
                .map(|deal| (deal.3 == Side::Sell, deal.5));
            fills.extend(clear.chain(sealed).map(|(bought, price)| (bought, Amount::from(size_on(*conv)), price)));
        }
        let (mut day, mut position) = (Amount::ZERO, Amount::ZERO);
        for (bought, qty, price) in &fills {
            let worth = qty.times(*price).unwrap();
            assert!(
                worth <= PER_DEAL_USD.into() && (cents(BAND_CENTS[0])..=cents(BAND_CENTS[1])).contains(price),
                "a limit was passed: {qty} at {price}"
            );
            (day, position) = (day.plus(worth).unwrap(), position.plus(if *bought { *qty } else { -*qty }).unwrap());
        }
        assert!(day <= PER_DAY_USD.into() && position.abs() <= POSITION.into(), "a limit was passed: {fills:?}");
        *self.tally.entry("fill of the agent's").or_default() += fills.len() as u64;
    }

    pub(super) fn pass_judgement(mut self) -> Tally {
        let deals = [AGENT, DESK].map(|who| self.deals(who));
        self.check_limits(&deals[DESK]);
        let (trusting, relay) = (self.trusting(), self.relay.take().unwrap());
        let ledgers =
            self.traders.each_mut().map(|trader| trader.dealer.take().map(Dealer::into_ledger).unwrap().unwrap());
        for (conv, line) in &self.judge.lines {
            let (recorded, confirmed) = relay.recorded(*conv).unwrap();
            assert_eq!(recorded, line.frames, "the record lost or changed a frame");
            let on_line = |who: usize| deals[who].iter().filter(|deal| deal.1 == *conv).copied().collect::<Vec<_>>();
            for who in line.parties.into_iter().filter(|who| *who != HOSTILE) {
                let (held, takes) = (
                    ledgers[who].frames(*conv, 1, 1 << 40).unwrap(),
                    self.traders[who].takes.iter().filter(|take| take.conv == *conv),
                );
                assert!(recorded.starts_with(&held), "handset {who} holds another chain");
                let hits = line.hits.iter().filter(|(by, hit)| *by == who && hit.is_some()).count();
                assert!(hits <= takes.clone().count(), "handset {who} dealt twice on one id");
                if trusting.contains(&who) {
                    assert_eq!(held.len(), recorded.len(), "handset {who} lacks frames of {conv}");
                    let dealt = takes.filter(|take| take.outcome == Some(Outcome::Dealt)).count();
                    assert!(
                        line.is_sealed || hits == dealt && on_line(who).len() == line.hits.len(),
                        "handset {who} doubled, lost or hid a deal: {hits} hits, {dealt} dealt"
                    );
                    assert_eq!(
                        on_line(who).iter().filter(|deal| deal.6).count(),
                        confirmed,
                        "handset {who} and the record count other deals"
                    );
                }
            }
            if !self.relay_lies && !line.parties.contains(&HOSTILE) {
                let mirrored: Vec<_> = on_line(DESK)
                    .into_iter()
                    .map(|deal| (deal.0, deal.1, deal.2, deal.3.opposite(), deal.4, deal.5, deal.6))
                    .collect();
                assert_eq!(on_line(AGENT), mirrored, "the two sides hold other deals");
            }
            *self.tally.entry(if line.is_sealed { "sealed deal" } else { "clear deal" }).or_default() +=
                confirmed as u64;
            *self.tally.entry("frame").or_default() += recorded.len() as u64;
        }
        *self.tally.entry("lie caught").or_default() += u64::from(self.traders[AGENT].has_accused);
        self.tally
    }
}
