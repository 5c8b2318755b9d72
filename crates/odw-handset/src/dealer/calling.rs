//! Opening and closing a line: what we show in a CALL, a PICKUP and an END.

use odw_protocol::{
    ConvId, Json, Millis, Party, Side,
    message::{Presence, ToRelay},
    object,
    terms::Product,
    verb::{INTEREST_KIND, Verb},
};

use super::{
    Dealer, Output, Stop,
    jobs::Stage,
    line::Line,
    requests::{Parked, wait_of},
};
use crate::{
    Error,
    api::{self, Call, Close, Reply},
    settlement::products::with_settings,
    tasks::{CLERK, is_service},
};

const CALL_WAIT_DEFAULT_MS: Millis = 3_000;
/// A plaintext of this size fits a frame once it is padded, encrypted and in base64.
const SEALED_MAX_BYTES: usize = 2_600;

impl Dealer {
    /// What we show of ourselves in a CALL or a PICKUP.
    pub(super) fn greeting(&self, sealed: bool, print: bool) -> Json {
        object! {
            "relay_pk": self.relay.key(),
            "mandate": self.agent.as_ref().map(|agent| agent.papers.policy.mandate.clone()),
            "x25519_pk": sealed.then(|| self.key.x25519_public()),
            "print": (sealed && print).then_some(true),
        }
    }

    pub(super) fn start_call(&mut self, call: &Call, parked: &mut Parked) -> Result<(ConvId, Stage), Stop> {
        self.check_trusted()?;
        let callee = parked
            .callee
            .clone()
            .unwrap_or_else(|| Err(Error::new("offline", "the relay's directory did not answer; nothing was sent")))?;
        if callee == self.key.public() {
            return Err(Error::new("unknown_callee", "that is your own code; call someone else").into());
        }
        if call.hide_instrument && !call.sealed {
            return Err(Error::usage("only a sealed call can hide its instrument").into());
        }
        let (instrument, linger) = (call.instrument.as_str(), wait_of(call.wait, CALL_WAIT_DEFAULT_MS)?);
        let product =
            with_settings(&Product::default(), &call.set, instrument, self.settings.chain.as_ref(), self.relay_now())?;
        match (is_service(&call.instrument), parked.client == CLERK) {
            (false, _) => self.check_may_talk(callee, instrument)?,
            (true, true) => {}
            (true, false) => return Err(Error::usage(format!("{instrument} is kept for handsets' own calls")).into()),
        }
        let asks_the_same = |line: &&Line| {
            let is_ours = line.us == Party::Caller
                && line.ward.is_none()
                && line.peer == callee
                && !line.is_closed()
                && line.round().is_none();
            is_ours
                && line.instrument.as_ref() == Some(&call.instrument)
                && line.product.as_ref() == Some(&product)
                && (line.qty, line.sealed) == (call.qty.map(|qty| qty.0), call.sealed)
                && line.transcript.as_ref().is_none_or(|transcript| transcript.call().greeting.print == call.print)
        };
        self.check_quote_is_unspent(&product, parked.client)?;
        if let Some(line) = self.lines.values().filter(|_| call.reuse).find(asks_the_same) {
            return Ok((line.conv, Stage::Calling(self.now + linger)));
        }
        self.check_can_settle(parked, callee, instrument, &product)?;
        let (qty, side) =
            (call.qty.map(|qty| qty.0), call.side.map(|side| if side == Side::Buy { "BUY" } else { "SELL" }));
        let (mut body, interest) = (
            self.greeting(call.sealed, call.print),
            object! {"instrument": call.hide_instrument.then_some(instrument), "qty": qty, "side": side, "product": product.on_the_wire()},
        );
        let has_more = call.sealed && (interest != object! {} || call.note.is_some());
        let interest_due = has_more.then(|| object! {"kind": INTEREST_KIND, "text": call.note.clone().unwrap_or_default(), "interest": interest.clone()});
        if interest_due.as_ref().is_some_and(|chat| chat.to_string().len() > SEALED_MAX_BYTES) {
            return Err(
                Error::new("too_large", "the note and terms are too long for a sealed line; nothing was sent").into()
            );
        }
        body = body
            .merge(object! {"callee": callee, "instrument": (!call.hide_instrument).then_some(instrument)})
            .merge(object! {"restored_at": (self.restored_at > 0).then_some(self.restored_at)})
            .merge(match call.sealed {
                true => object! {"sealed": true, "more": has_more.then_some(true)},
                false => interest.merge(object! {"note": call.note.clone()}),
            });
        let (conv, token) = (ConvId(self.draw()), ConvId(self.draw()).to_string());
        let line = Line::new(conv, Party::Caller, callee, Some(call.instrument.clone()), Some(product));
        self.lines.insert(conv, Line { qty, sealed: call.sealed, interest_due, token, ..line });
        let sig = self.send(conv, Verb::Call, body, None).inspect_err(|_| drop(self.lines.remove(&conv)))?;
        Ok((conv, Stage::Sent { sig, verb: Verb::Call, linger }))
    }

    pub(super) fn start_pickup(&mut self, conv: ConvId, print: bool) -> Result<(ConvId, Stage), Stop> {
        if !self.lines[&conv].is_service() {
            // A hidden instrument is checked at each quote and hit.
            let line = &self.lines[&conv];
            let is_hidden = line.transcript.as_ref().is_some_and(|transcript| transcript.call().instrument.is_none());
            if is_hidden {
                self.check_counterparty(line.peer)
            } else {
                self.check_may_talk(line.peer, &self.instrument(conv))
            }?;
        }
        let line = &self.lines[&conv];
        if line.sealed && !line.is_picked_up() && self.line_key(line).is_none() {
            self.send(conv, Verb::Decline, object! {"reason": "unsound key"}, None)?;
            return Err(Error::new(
                "bad_key",
                "they showed a key under which the line would not be secret, so the call is declined",
            )
            .into());
        }
        let has_more = line.sealed && line.transcript.as_ref().is_some_and(|transcript| transcript.call().more);
        let sig = self.send(conv, Verb::Pickup, self.greeting(line.sealed, print), None)?;
        Ok((conv, Stage::Sent { sig, verb: Verb::Pickup, linger: if has_more { CALL_WAIT_DEFAULT_MS } else { 0 } }))
    }

    /// The body of a DECLINE or an END. Those are never sealed, so on a sealed line the reason goes ahead as chat.
    pub(super) fn parting(&mut self, conv: ConvId, close: &Close) -> Result<Json, Error> {
        match close.reason.clone() {
            Some(_) if self.lines[&conv].sealed && !self.lines[&conv].is_picked_up() => Ok(object! {}),
            Some(reason) if self.lines[&conv].sealed => {
                self.send(conv, Verb::Chat, object! {"text": reason}, None).map(|_| object! {})
            }
            reason => Ok(object! {"reason": reason}),
        }
    }

    pub(super) fn show_presence(&mut self, asked: &api::Presence) -> Result<Reply, Error> {
        let presence = match &asked.typing {
            Some(line) => Presence {
                conv: Some(self.find_line(line, Line::is_picked_up)?),
                typing: Some(true),
                ..Presence::default()
            },
            None => Presence { away: Some(asked.away), ..Presence::default() },
        };
        self.is_away = presence.away.unwrap_or(self.is_away);
        self.outputs.push(Output::Send(ToRelay::Presence(presence)));
        Ok(Reply::ok(if asked.typing.is_some() {
            "You show as typing."
        } else if asked.away {
            "You show as AWAY."
        } else {
            "You no longer show as away."
        }))
    }
}
