//! Each handset's connection. As on TCP, messages keep their order, and are lost only with the connection.

use std::collections::VecDeque;

use odw_handset::{
    Error,
    dealer::{Input, Query},
};
use odw_protocol::{
    Millis, Refusal,
    message::{FromRelay, Reject, ToRelay},
    verb::Verb,
};

use super::{AGENT, DESK, World, keys};

#[derive(Default)]
pub struct Link {
    socket: Option<u64>,
    up: VecDeque<(Millis, ToRelay)>,
    down: VecDeque<(Millis, FromRelay)>,
    /// Answers to requests over HTTP, which are in no order with the socket.
    pub answers: Vec<(Millis, Input)>,
    /// Sockets that the relay has not yet found dead, and when it will.
    dead: Vec<(Millis, u64)>,
    /// Frames that a lying relay has said it refused, and kept.
    withheld: Vec<ToRelay>,
    /// Whether the handset has been told of this socket. What it sends before then is for the last one.
    is_welcomed: bool,
}

impl Link {
    pub fn is_idle(&self) -> bool {
        self.is_welcomed
            && self.up.is_empty()
            && self.down.is_empty()
            && self.dead.is_empty()
            && self.withheld.is_empty()
    }

    pub fn is_quiet(&self) -> bool {
        self.is_idle() && self.answers.is_empty()
    }
}

impl World {
    fn arrival(&mut self) -> Millis {
        let most = if self.strikes("delayed message", 40) { 3_000 } else { 20 };
        self.now + self.dice.below(most)
    }

    pub(super) fn cut_link(&mut self, who: usize) {
        let (noticed, trader) = (self.arrival(), &mut self.traders[who]);
        let Some(socket) = trader.link.socket.take() else { return };
        (trader.link.up, trader.link.down, trader.link.is_welcomed) = Default::default();
        trader.link.dead.push((noticed, socket));
        trader.inputs.push(Input::Disconnected("cut".into()));
    }

    pub(super) fn transmit(&mut self, who: usize, message: ToRelay) {
        let arrives = self.arrival();
        let link = &mut self.traders[who].link;
        link.up.extend(link.is_welcomed.then_some((arrives, message)));
    }

    pub(super) fn look_up(&mut self, who: usize, query: Query) {
        let whom = match &query {
            Query::Key(key) => Ok(*key),
            Query::Name(name) => Err(name.as_str()),
        };
        let found = self.relay().listing(whom).unwrap().map(Box::new);
        let found = if self.strikes("failed request", 30) { Err(Error::new("offline", "lost")) } else { Ok(found) };
        let arrives = self.arrival();
        self.traders[who].link.answers.push((arrives, Input::Listing(query, found)));
    }

    pub(super) fn fetch_inbox(&mut self, who: usize, after: u64) {
        let rows = self
            .at_relay(|relay| relay.inbox(keys()[who].public(), after))
            .map_err(|refusal| Error::new("offline", refusal));
        let arrives = self.arrival();
        self.traders[who].link.answers.push((arrives, Input::Inbox(rows)));
    }

    pub(super) fn collect_announcements(&mut self) {
        for who in [AGENT, DESK] {
            let Some(socket) = self.traders[who].link.socket else { continue };
            let Some(messages) = self.relay().take(socket) else {
                self.cut_link(who);
                continue;
            };
            for message in messages {
                self.judge.see_announced(&message);
                let is_repeated = matches!(message, FromRelay::Frame(_)) && self.strikes("repeated message", 40);
                let arrives = self.arrival();
                let told = if self.relay_lies && who == AGENT { self.twist(message) } else { Some(message) };
                let down = &mut self.traders[who].link.down;
                down.extend(
                    told.iter().chain(told.iter().filter(|_| is_repeated)).map(|message| (arrives, message.clone())),
                );
            }
        }
    }

    /// What a lying relay tells the agent instead.
    fn twist(&mut self, message: FromRelay) -> Option<FromRelay> {
        Some(match message {
            FromRelay::Frame(_) if self.strikes("lie: a hidden frame", 25) => return None,
            FromRelay::Frame(mut frame) if self.strikes("lie: a changed frame", 150) => {
                frame.body = frame.body.replacen("334", "333", 1);
                FromRelay::Frame(frame)
            }
            FromRelay::Sync(mut sync) if self.strikes("lie: quotes are dead", 3) => {
                sync.quotes.clear();
                FromRelay::Sync(sync)
            }
            message => message,
        })
    }

    pub(super) fn run_link(&mut self, who: usize) {
        if self.strikes("dropped connection", 70) {
            self.cut_link(who);
        }
        let now = self.now;
        for (_, socket) in self.traders[who].link.dead.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            self.relay().disconnect(socket);
        }
        let Some(socket) = self.traders[who].link.socket else { return self.connect(who) };
        while let Some((_, message)) = self.traders[who].link.up.pop_front_if(|(at, _)| *at <= now) {
            self.arrive(who, socket, message);
        }
        if self.strikes("repeated frame", 60)
            && let Some(old) = self.pick(&self.judge.frames_of(who))
        {
            self.relay().send(socket, ToRelay::Frame(old));
        }
        if !self.traders[who].link.withheld.is_empty() && self.dice.below(5) == 0 {
            let kept = self.traders[who].link.withheld.remove(0);
            self.relay().send(socket, kept);
        }
        let (trader, skew, is_pinged) = (&mut self.traders[who], self.skew, self.dice.below(10) == 0);
        while let Some((_, message)) = trader.link.down.pop_front_if(|(at, _)| *at <= now) {
            trader.inputs.push(Input::Relay(Box::new(message)));
        }
        // A ping comes on the socket, so never ahead of what was sent before it.
        trader.inputs.extend((is_pinged && trader.link.down.is_empty()).then_some(Input::Offset(skew)));
        trader.inputs.extend(trader.link.answers.extract_if(.., |(at, _)| *at <= now).map(|(_, answer)| answer));
    }

    pub(super) fn welcome(&mut self, who: usize) {
        self.traders[who].link.is_welcomed = self.traders[who].link.socket.is_some();
    }

    fn connect(&mut self, who: usize) {
        // The handset must have heard that the last one is gone.
        if !self.traders[who].inputs.is_empty() {
            return;
        }
        self.sockets += 1;
        let socket = self.sockets;
        self.traders[who].link.socket = Some(socket);
        self.traders[who].inputs.push(Input::Offset(self.skew));
        if self.at_relay(|relay| relay.connect(socket, keys()[who].public())).is_err() {
            self.cut_link(who);
        }
    }

    fn arrive(&mut self, who: usize, socket: u64, message: ToRelay) {
        let binds = |frame: &odw_protocol::Frame| {
            [Verb::Quote, Verb::Mine, Verb::Yours].iter().any(|verb| frame.body.contains(verb.name()))
        };
        if let ToRelay::Frame(frame) = &message
            && self.relay_lies
            && who == AGENT
            && binds(frame)
            && self.strikes("lie: refused, and kept", 4)
        {
            let ((conv, n), link) = (frame.claimed_address(), &mut self.traders[who].link);
            link.down
                .push_back((self.now, FromRelay::Reject(Reject::new(&Refusal::NoSuchQuote { quote: 0 }, conv, n))));
            return link.withheld.push(message);
        }
        self.at_relay(|relay| relay.send(socket, message));
    }
}
