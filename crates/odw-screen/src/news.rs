//! Keeping up with the handset. The screen sleeps on one long poll, and reads the status again when that wakes.

use odw_handset::{
    Error,
    api::{Event, Happening, LineView, Nothing, Outcome, Reply, Request, Side, Span, Tail},
};
use odw_protocol::{Millis, State};

use crate::desk::{Armed, Desk, Draft, Effect, Power, Purpose, Slot};

/// However fast the quotes move, the status is read no more often.
const REFRESH_EVERY_MS: Millis = 60;
const PING_EVERY_MS: Millis = 2_000;
/// A relay that takes longer to answer is shown as silent.
const PING_PATIENCE_MS: Millis = 1_000;
const COUNTDOWN_STEP_MS: Millis = 250;
const TAIL_WAIT: Span = Span(100_000);
const HISTORY_EVENTS: u64 = 1_000;
const TALK_MAX_EVENTS: usize = 200;

#[derive(Debug, Default)]
pub struct Polls {
    cursor: Option<u64>,
    /// Events up to here are history, and ring no bell.
    opened_at_cursor: u64,
    is_fresh: bool,
    is_asking: bool,
    is_tailing: bool,
    next_status_at: Millis,
    next_ping_at: Millis,
    ping_sent_at: Option<Millis>,
    /// The round trip, and how many frames the record lacks; or `None` after a failure.
    pub relay: Option<Option<(Millis, u64)>>,
}

impl Desk {
    pub(crate) fn poll(&mut self) {
        if self.lost.is_some() {
            return;
        }
        if !self.polls.is_fresh && !self.polls.is_asking && self.now >= self.polls.next_status_at {
            (self.polls.is_fresh, self.polls.is_asking, self.polls.next_status_at) =
                (true, true, self.now + REFRESH_EVERY_MS);
            self.ask(Purpose::Status, Request::Status(Nothing {}));
        }
        if self.polls.ping_sent_at.is_none() && self.now >= self.polls.next_ping_at {
            self.polls.ping_sent_at = Some(self.now);
            self.ask(Purpose::Ping, Request::Ping(Nothing {}));
        }
        self.refill_panes();
    }

    /// When [`Self::effects`] must next be called and the screen drawn, even with no input.
    pub fn next_deadline(&self) -> Option<Millis> {
        let (polls, now) = (&self.polls, self.now);
        let moves = |slot: &Slot| {
            let is_firm =
                [&slot.line.our_quote, &slot.line.their_quote].iter().any(|quote| self.live(quote.as_ref()).is_some());
            is_firm || matches!(slot.line.state, State::Ringing | State::Agreed)
        };
        let countdown = self.slots.values().any(moves).then_some(now + COUNTDOWN_STEP_MS);
        let ping = polls.ping_sent_at.map_or(polls.next_ping_at, |sent| sent + PING_PATIENCE_MS);
        let status = (!polls.is_asking && !polls.is_fresh).then_some(polls.next_status_at);
        [self.fires_at, countdown, Some(ping), status, self.panes.next_refill]
            .into_iter()
            .flatten()
            .filter(|due| *due > now)
            .min()
    }

    pub(crate) fn refresh(&mut self) {
        self.polls.is_fresh = false;
    }

    pub(crate) fn is_relay_silent(&self) -> bool {
        self.polls.relay == Some(None)
            || self.polls.ping_sent_at.is_some_and(|sent| self.now >= sent + PING_PATIENCE_MS)
    }

    /// The connection to the handset is gone, for this reason, or with `None` is back.
    pub fn connection(&mut self, lost: Option<String>) {
        self.disarm("the handset was lost");
        self.polls =
            Polls { cursor: self.polls.cursor, opened_at_cursor: self.polls.opened_at_cursor, ..Polls::default() };
        self.panes.start_over();
        self.lost = lost;
    }

    /// Takes the outcome of an [`Effect::Wield`].
    pub fn wielded(&mut self, power: Power, had_passphrase: bool, outcome: Result<String, Error>) {
        match outcome {
            Err(error) if error.code == "passphrase" && !had_passphrase => {
                (self.unlocking, self.notice) = (Some((power, String::new())), None)
            }
            Err(error) => self.warn(error),
            Ok(message) => self.notice = Some((message, false)),
        }
    }

    /// Takes the answer to an [`Effect::Ask`].
    pub fn answer(&mut self, now: Millis, purpose: Purpose, answer: Result<Reply, Error>) {
        self.now = now;
        match (purpose, answer) {
            (Purpose::Status, Ok(reply)) => self.take_status(reply),
            (Purpose::Status, Err(_)) => (self.polls.is_asking, self.polls.is_fresh) = (false, false),
            (Purpose::Tail, answer) => {
                // A restored ledger may not know our cursor.
                let Reply { cursor, events, .. } = answer.unwrap_or_default();
                (self.polls.cursor, self.polls.is_tailing, self.polls.is_fresh) = (cursor, false, false);
                events.into_iter().flatten().for_each(|event| self.take_event(event));
            }
            (Purpose::Ping, answer) => {
                let relay = answer.ok().and_then(|reply| reply.relay).map(|(status, took)| (took, status.unshipped));
                (self.polls.relay, self.polls.ping_sent_at, self.polls.next_ping_at) =
                    (Some(relay), None, now + PING_EVERY_MS);
                // Nothing tells of the moment at which someone stops typing.
                self.polls.is_fresh &= self.slots.values().all(|slot| slot.line.presence.as_deref() != Some("typing"));
            }
            (Purpose::Fill(pane, is_more), answer) => self.panes.fill(pane, is_more, answer),
            (Purpose::Order, Ok(reply)) => {
                // Whoever rings wants that line, unless they have turned to something else.
                let is_free = self.draft().text.is_empty() && self.armed.is_none();
                if let Some(line) = reply.line.filter(|line| {
                    self.dialled.take_if(|code| line.with.eq_ignore_ascii_case(code)).is_some() && is_free
                }) {
                    let number = self.seat(line);
                    self.choose(Some(number));
                }
                self.notice = Some((reply.message, !matches!(reply.outcome, Outcome::Ok | Outcome::Dealt)));
                self.polls.is_fresh = false;
            }
            (Purpose::Order, Err(error)) => self.warn(error),
            (Purpose::Aside, _) => {}
        }
    }

    /// A line keeps its slot, and a new one takes the lowest that is free.
    fn seat(&mut self, line: LineView) -> usize {
        let held = self.slots.iter().find(|(_, slot)| slot.line.conv == line.conv).map(|(number, _)| *number);
        let number = held.or_else(|| (1..).find(|number| !self.slots.contains_key(number))).unwrap_or_default();
        let new = || Slot {
            line: line.clone(),
            draft: Draft::default(),
            since: self.now,
            is_unread: false,
            last_quote: None,
            near: None,
        };
        let slot = self.slots.entry(number).or_insert_with(new);
        // Our own price first, since theirs is theirs to choose.
        let quote = line.our_quote.as_ref().or(line.their_quote.as_ref().filter(|_| slot.last_quote.is_none()));
        slot.near = quote.and_then(|quote| quote.bid.or(quote.offer)).or(slot.near);
        slot.since = if slot.line.state == line.state { slot.since } else { self.now };
        slot.line = line;
        number
    }

    fn take_status(&mut self, reply: Reply) {
        self.polls.is_asking = false;
        let Some(mut status) = reply.status else { return };
        let lines = std::mem::take(&mut status.lines);
        for slot in self.slots.values_mut().filter(|slot| lines.iter().all(|line| line.conv != slot.line.conv)) {
            (slot.line.state, slot.line.our_quote, slot.line.their_quote, slot.line.presence) =
                (State::Closed, None, None, None);
        }
        for line in lines {
            if line.agent.is_none() || self.is_supervising {
                self.seat(line);
            }
        }
        self.free_closed_slots();
        if self.polls.cursor.is_none() {
            self.polls.opened_at_cursor = reply.cursor.unwrap_or(0);
            self.polls.cursor = Some(self.polls.opened_at_cursor.saturating_sub(HISTORY_EVENTS));
        }
        if !std::mem::replace(&mut self.polls.is_tailing, true) {
            self.ask(
                Purpose::Tail,
                Tail { since: self.polls.cursor, wait: Some(TAIL_WAIT), changes: Some(status.changes) },
            );
        }
        (self.status, self.limits, self.status_at) = (Some(status), reply.limits, self.now);
        self.review_armed();
    }

    /// The armed price is also the hit's limit, so a requote that we have not seen yet cannot make it worse.
    pub(crate) fn review_armed(&mut self) {
        let Some(Armed::Hit { side, qty, price, product, .. }) = self.armed.clone() else { return };
        let line = self.slot().map(|slot| &slot.line);
        let live = line.and_then(|line| self.live(line.their_quote.as_ref()));
        let quote = live.as_ref().filter(|quote| quote.firm);
        let shown = quote.and_then(|quote| if side == Side::Buy { quote.offer } else { quote.bid });
        let is_same = quote.is_some_and(|quote| quote.our_product && quote.qty == Some(qty))
            && line.is_some_and(|line| line.untrusted_text.product == product);
        match shown {
            _ if self.status.as_ref().is_some_and(|status| !status.connected) => self.disarm("the relay was lost"),
            None => self.disarm("their quote is gone"),
            Some(_) if !is_same => self.disarm("the size or the terms changed"),
            Some(now) if now != price && (now > price) == (side == Side::Buy) => {
                self.disarm(&format!("their price moved against you, to {}", now.as_price()))
            }
            Some(_) => {}
        }
    }

    fn take_event(&mut self, event: Event) {
        let (is_news, is_for_us) =
            (event.cursor > self.polls.opened_at_cursor, event.agent.is_none() || self.is_supervising);
        if let Some(deal) = event.deal.as_ref().filter(|_| is_news) {
            self.panes.update(deal);
        }
        if is_news && is_for_us {
            match event.kind {
                Happening::Ring if !event.ours => self.effects.push(Effect::Bell),
                Happening::Chat if !event.ours => {
                    let others = self
                        .slots
                        .iter_mut()
                        .filter(|(number, slot)| slot.line.conv == event.conv && Some(**number) != self.focus);
                    others.for_each(|(_, slot)| slot.is_unread = true);
                }
                Happening::Deal => self.notice = Some((event.message.clone(), false)),
                Happening::Fault | Happening::Approval | Happening::Missed => self.warn(&event.message),
                _ => {}
            }
        }
        let talk = self.talk.entry(event.conv).or_default();
        // A deal has one row, which keeps its place and its time. So has a stream of prices.
        let is_same_deal = |earlier: &&mut Event| {
            earlier.deal.as_ref().zip(event.deal.as_ref()).is_some_and(|(old, new)| old.deal_id == new.deal_id)
        };
        if let Some(earlier) = talk.iter_mut().rfind(is_same_deal) {
            earlier.deal = event.deal;
            return;
        }
        talk.pop_back_if(|last| last.quote.is_some() && event.quote.is_some() && last.ours == event.ours);
        talk.push_back(event);
        talk.drain(..talk.len().saturating_sub(TALK_MAX_EVENTS));
    }
}
