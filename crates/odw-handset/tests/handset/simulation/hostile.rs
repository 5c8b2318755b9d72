//! A counterparty with no handset. It hits every quote that it has ever seen, restates deals falsely, and replays
//! other people's frames.

use odw_protocol::{ConvId, Envelope, Json, message::ToRelay, object, verb::Verb};

use super::{AGENT, DESK, World, judge, keys};
use crate::world::cents;

pub const HOSTILE: usize = 2;

#[derive(Default)]
pub struct Hostile {
    pub socket: Option<u64>,
    n: u64,
}

impl World {
    pub(super) fn run_hostile(&mut self) {
        if !self.is_stormy {
            return;
        }
        let Some(socket) = self.hostile.socket else {
            self.sockets += 1;
            let socket = self.sockets;
            self.hostile.socket =
                self.at_relay(|relay| relay.connect(socket, keys()[HOSTILE].public())).ok().map(|()| socket);
            return;
        };
        let Some(messages) = self.relay().take(socket) else {
            self.relay().disconnect(socket);
            self.hostile.socket = None;
            return;
        };
        messages.iter().for_each(|message| self.judge.see_announced(message));
        if self.strikes("replayed by a stranger", 60)
            && let Some(theirs) = self.pick(&self.judge.frames_of(AGENT))
        {
            self.relay().send(socket, ToRelay::Frame(theirs));
        }
        let Some((conv, verb, body)) = self.mischief() else { return };
        self.hostile.n += 1;
        let frame =
            Envelope { conv, n: self.hostile.n, prev: None, ts: self.relay().now, verb, body }.sign(&keys()[HOSTILE]);
        self.relay().send(socket, ToRelay::Frame(frame));
    }

    fn mischief(&mut self) -> Option<(ConvId, Verb, Json)> {
        let (lines, now) = (self.judge.open_lines_of(HOSTILE), self.relay().now);
        let Some((conv, is_ringing)) = self.pick(&lines).filter(|_| self.dice.below(50) > 0) else {
            let (conv, callee) =
                (ConvId(self.dice.below(u64::MAX).to_le_bytes()), keys()[self.pick(&[AGENT, AGENT, DESK])?].public());
            return (self.dice.below(15) == 0)
                .then(|| (conv, Verb::Call, object! {"callee": callee, "instrument": "XAU-USD"}));
        };
        let (quotes, qty) = (self.judge.quotes_on(conv), judge::size_on(conv));
        Some(match self.dice.below(30) {
            0..15 if is_ringing => (conv, Verb::Pickup, object! {}),
            0..4 => (conv, self.pick(&[Verb::Mine, Verb::Yours])?, object! {"quote_seq": *quotes.last()?}),
            4 => (conv, Verb::Mine, object! {"quote_seq": self.pick(&quotes)?}),
            5..8 => {
                let price = cents(self.pick(&[100, 334_500, 339_900])?);
                (
                    conv,
                    Verb::Quote,
                    object! {"bid": price, "offer": price, "qty": qty, "firm": true, "valid_until": now + 500},
                )
            }
            8 => (conv, Verb::Off, object! {}),
            9 => (
                conv,
                Verb::Done,
                object! {"terms": object! {"schema": "freeform1", "instrument": "XAU-USD", "qty": qty, "price": 1}},
            ),
            10 if self.dice.below(3) == 0 => (conv, Verb::End, object! {}),
            11 => (conv, Verb::Halt, object! {"scope": "all", "lift": true}),
            _ => return None,
        })
    }
}
