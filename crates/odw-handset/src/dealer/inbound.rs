//! What the relay sends: every frame and sync is checked, and then acted on.

use odw_disk::DiskError;
use odw_protocol::{
    CloseReason, ConvId, Fault, Json, Millis, Outcome, Party, Refusal, State, Step, Transcript,
    message::{Delivery, FromRelay, Presence, Reject, Sync},
    terms::{Product, deal_id},
    verb::{Body, INTEREST_KIND, SIGNATURE_KIND, Verb},
};

use super::{Dealer, Query, line::Line, take::marked};
use crate::api::{Happening, Instrument};

const TYPING_SHOWN_MS: Millis = 5_000;

impl Dealer {
    pub(super) fn receive(&mut self, message: FromRelay) -> Result<(), DiskError> {
        match message {
            FromRelay::Welcome { convs, restored } => {
                self.receive_restore(restored.as_deref())?;
                self.receive_welcome(&convs)
            }
            FromRelay::Frame(frame) => self.receive_frame(&frame),
            FromRelay::Sync(sync) => self.receive_sync(&sync),
            // A model reads an agent's answers, and the relay's own words are not for it to follow.
            FromRelay::Reject(reject) if self.agent.is_some() => {
                self.receive_reject(&Reject { error: "that code is all that it may tell you".into(), ..reject })
            }
            FromRelay::Reject(reject) => self.receive_reject(&reject),
            FromRelay::Presence(presence) if presence.note.is_some() => self.receive_note(&presence),
            FromRelay::Presence(presence) => {
                self.receive_presence(&presence);
                Ok(())
            }
            FromRelay::Challenge { .. } | FromRelay::Ping { .. } | FromRelay::Other => Ok(()),
        }
    }

    fn receive_presence(&mut self, presence: &Presence) {
        let now = self.relay_now();
        if let Some(line) =
            presence.conv.and_then(|conv| self.lines.get_mut(&conv)).filter(|line| Some(line.peer) == presence.pk)
        {
            let theirs = &mut line.their_presence;
            theirs.is_disconnected = presence.connected.map_or(theirs.is_disconnected, |connected| !connected);
            theirs.is_away = presence.away.unwrap_or(theirs.is_away) && !theirs.is_disconnected;
            theirs.typing_until =
                presence.typing.map_or(theirs.typing_until, |typing| if typing { now + TYPING_SHOWN_MS } else { 0 });
        }
    }

    /// Brings a line into memory if the ledger has it, and returns whether its messages still matter.
    fn recall(&mut self, conv: ConvId) -> Result<bool, DiskError> {
        if !self.lines.contains_key(&conv)
            && let Some(line) = self.ledger.line(conv)?
        {
            self.lines.insert(conv, line);
            self.touched.insert(conv);
        }
        let given_up = self.lines.get(&conv).is_some_and(|line| line.abandoned && line.spoiled);
        if given_up {
            self.gaps.remove(&conv);
        }
        Ok(!given_up)
    }

    fn receive_frame(&mut self, frame: &Delivery) -> Result<(), DiskError> {
        let (conv, seq) = (frame.conv, frame.seq);
        if !self.recall(conv)? {
            return Ok(());
        }
        let head = self.lines.get(&conv).map_or(0, Line::head_seq);
        let checked = if seq > head + 1 {
            self.resume(conv);
            return Ok(());
        } else if seq <= head {
            match self.ledger.frames(conv, seq, seq)?.pop() {
                Some(held) if held.stamp() == frame.stamp() && held.frame() == frame.frame() => return Ok(()),
                _ => Err(Fault::Fork(seq)),
            }
        } else if let Some(transcript) = self.lines.get_mut(&conv).and_then(|line| line.transcript.as_mut()) {
            transcript.accept(frame, &self.relay)
        } else {
            let Some(begun) = self.begin(frame).transpose() else { return Ok(()) };
            begun
        };
        match checked {
            Ok(step) => {
                self.heard_until = self.heard_until.max(frame.rts);
                self.ledger.add_frame(frame)?;
                self.act_on(conv, step)?;
                self.check_refused_hits(frame)
            }
            Err(fault) => self.accuse(conv, &fault, seq.min(head), &FromRelay::Frame(frame.clone())),
        }
    }

    /// `None` for a conversation that is neither ours nor that of an agent whose papers we hold.
    fn begin(&mut self, first: &Delivery) -> Result<Option<Step>, Fault> {
        let (transcript, step) = Transcript::begin(first, &self.relay)?;
        let (conv, conversation, call) = (first.conv, transcript.conversation(), transcript.call());
        let misdelivered =
            || Fault::Frame { seq: 1, problem: "it is not a call to us, nor the call that we made".into() };
        let (own, is_expected) = (conversation.party(self.key.public()), self.lines.contains_key(&conv));
        let ward = conversation
            .parties()
            .into_iter()
            .find(|key| own.is_none() && !is_expected && self.wards.papers(*key).is_some());
        let Some(us) = own.or(ward.and_then(|ward| conversation.party(ward))) else {
            self.ignore(conv);
            return if is_expected { Err(misdelivered()) } else { Ok(None) };
        };
        let peer = conversation.parties()[us.other() as usize];
        let (instrument, product) =
            (call.instrument.as_deref().and_then(Instrument::exact), Product::read(call.product.as_ref()));
        let (qty, sealed, token) =
            (call.qty.as_ref().and_then(|qty| qty.amount().ok()), call.sealed, ConvId(self.draw()).to_string());
        let line = self.lines.entry(conv).or_insert_with(|| Line {
            ward,
            qty,
            sealed,
            token,
            ..Line::new(conv, us, peer, instrument, product.ok())
        });
        if (line.us, line.peer) != (us, peer) {
            return Err(misdelivered());
        }
        (line.transcript, line.abandoned) = (Some(transcript), false);
        if us == Party::Callee || !self.peers.knows(peer) {
            self.look_up(Query::Key(peer));
        }
        Ok(Some(step))
    }

    /// Reacts to a frame that has passed every check.
    fn act_on(&mut self, conv: ConvId, step: Step) -> Result<(), DiskError> {
        let Step { frame, stamp, from, outcome, void } = step;
        let line = self.line(conv);
        let (ours, at) = (from == Some(line.us), stamp.rts);
        if from == Some(line.us.other()) {
            (line.their_presence.is_checking, line.their_presence.typing_until) = (frame.verb == Verb::Checking, 0);
        }
        let said = |text: &Option<String>| {
            let text = text.clone();
            move |event: &mut crate::api::Event| event.untrusted_text.text = text
        };
        match &frame.body {
            Body::Call(call) => self.note(conv, Happening::Ring, ours, at, |event| {
                let qty = call.qty.as_ref().and_then(|qty| qty.amount().ok());
                let side = ["buy", "sell"]
                    .into_iter()
                    .find(|side| call.side.as_ref().is_some_and(|s| s.eq_ignore_ascii_case(side)));
                event.message.extend(
                    qty.map(|qty| format!(" in {qty}")).into_iter().chain(side.map(|side| format!(", to {side}"))),
                );
                event.message += if call.sealed { ", sealed" } else { "" };
                event.untrusted_text.text.clone_from(&call.note);
                event.untrusted_text.product = call.product.as_ref().map(Json::to_string);
            })?,
            Body::Pickup(_) => {
                self.agree_key(conv);
                self.note(conv, Happening::Pickup, ours, at, |_| {})?;
            }
            Body::Key(wrapped) if ours => {
                line.is_tapped = true;
                wrapped.iter().try_for_each(|wrapped| self.receive_tap(conv, wrapped))?;
            }
            Body::Chat { text, kind, interest: Some(interest), .. }
                if kind.as_deref() == Some(INTEREST_KIND) && line.sealed && from == Some(Party::Caller) =>
            {
                self.receive_interest(conv, interest);
                self.note(conv, Happening::Chat, ours, at, |event| {
                    event.untrusted_text.text = Some(text.clone());
                    event.untrusted_text.product = interest.get("product").map(Json::to_string);
                })?;
            }
            Body::Quote(quote) => {
                let view = line.quote_view(stamp.seq, quote, at);
                let other = quote.product.as_ref().filter(|_| !view.our_product).map(Json::to_string);
                self.note(conv, Happening::Quote, ours, at, |event| {
                    (event.quote, event.untrusted_text.quoted_product) = (Some(view), other);
                })?;
            }
            Body::Off => self.note(conv, Happening::Off, ours, at, |_| {})?,
            Body::Hit { mark, .. } => {
                self.record_hit(conv, ours)?;
                if let Some(mark) = mark.as_ref().filter(|_| frame.signed.pk == self.key.public()) {
                    self.ledger.set_fact(&marked(mark), &deal_id(conv, stamp.seq))?;
                }
            }
            Body::Done(_) if !ours => self.review_done(conv)?,
            Body::Chat { text, kind, tid, .. } if kind.as_deref() == Some(SIGNATURE_KIND) && from.is_some() => {
                self.receive_signature(conv, ours, *tid, text)?
            }
            Body::Chat { text, .. } => self.note(conv, Happening::Chat, ours, at, said(&Some(text.clone())))?,
            Body::Checking => self.note(conv, Happening::Checking, ours, at, |_| {})?,
            Body::Halt(halt) => {
                self.note(conv, if halt.lift { Happening::Lift } else { Happening::Halt }, ours, at, |_| {})?
            }
            Body::Decline(reason) | Body::End(reason) => self.note_closed(conv, ours, at, reason.clone())?,
            Body::Done(_) | Body::Confirm(_) | Body::Key(_) | Body::Sealed(_) => {}
        }
        if let Some(Outcome::Confirmed(confirmation)) = &outcome {
            let carried = if let Body::Confirm(confirm) = &frame.body { confirm.evm_sig.as_deref() } else { None };
            self.record_confirmation(conv, confirmation, ours, carried)?;
        }
        if ours {
            self.line(conv).release_for(&frame, void.is_none());
            let void = void.map(|refusal| Reject::new(&refusal, Some(conv), None));
            // Every frame of ours with this `n` or a lower one has now met its fate.
            let outbox = &mut self.line(conv).outbox;
            let decided: Vec<_> = outbox.extract_if(.., |outgoing| outgoing.n <= frame.n).collect();
            let overtaken = Reject::new(&Refusal::StaleN, Some(conv), None);
            for sig in decided.into_iter().map(|outgoing| outgoing.frame.sig) {
                self.resolve(
                    conv,
                    sig,
                    if sig == frame.signed.sig { void.as_ref().map_or(Ok(stamp), Err) } else { Err(&overtaken) },
                )?;
            }
        }
        match frame.verb {
            _ if outcome == Some(Outcome::Closed) => self.wind_up(conv),
            // At once, so that the key reaches our supervisor before anything that we say under it.
            Verb::Pickup => self.open_sealed_line(conv),
            _ => Ok(()),
        }
    }

    fn note_closed(&mut self, conv: ConvId, ours: bool, at: Millis, reason: Option<String>) -> Result<(), DiskError> {
        let line = &self.lines[&conv];
        // At once, so that a status in this same batch lists it as missed.
        self.ledger.save_line(line)?;
        let kind = if line.was_missed() { Happening::Missed } else { Happening::Closed };
        let detail = match (line.close_reason(), ours) {
            (Some(CloseReason::Declined), true) => "you declined",
            (Some(CloseReason::Declined), false) => "they declined",
            (Some(CloseReason::Ended), true) => "you hung up",
            (Some(CloseReason::Ended), false) => "they hung up",
            _ => "it timed out",
        };
        self.note(conv, kind, ours, at, |event| (event.message, event.untrusted_text.text) = (detail.into(), reason))
    }

    /// Nothing more can be recorded on a closed line, so all that is in its outbox has failed.
    pub(super) fn wind_up(&mut self, conv: ConvId) -> Result<(), DiskError> {
        // Only a frame proves that a line is closed. Otherwise its risks stand until they expire.
        let line = self.line(conv);
        let is_proved = line.close_reason() != Some(CloseReason::TimedOut);
        line.risks.retain(|(frame, _)| frame.is_some() && !is_proved);
        let closed = Reject::new(&Refusal::Closed, Some(conv), None);
        for outgoing in std::mem::take(&mut self.line(conv).outbox) {
            self.resolve(conv, outgoing.frame.sig, Err(&closed))?;
        }
        Ok(())
    }

    pub(super) fn receive_sync(&mut self, sync: &Sync) -> Result<(), DiskError> {
        let conv = sync.conv;
        if !self.recall(conv)? {
            return Ok(());
        }
        let transcript = self.lines.get(&conv).and_then(|line| line.transcript.as_ref());
        let head = transcript.map_or(0, |transcript| transcript.conversation().head().seq);
        let mut checked = transcript.map_or(Ok(()), |transcript| transcript.check_sync(sync, &self.relay));
        if sync.resumed && self.gaps.remove(&conv).is_some() && sync.seq > head {
            checked = checked.and(Err(Fault::Gap { expected: head + 1, found: sync.seq }));
        }
        if let Err(fault) = checked {
            return self.accuse(conv, &fault, sync.seq.min(head), &FromRelay::Sync(sync.clone()));
        }
        if sync.seq > head || head == 0 {
            self.resume(conv);
            return Ok(());
        }
        let (now, own) = (self.relay_now(), self.key.public());
        if sync.quotes.is_empty() && !sync.resumed && self.link == super::Link::Live {
            // A sync that is pushed may be all that we hear of a suspension, a revocation or a halt.
            self.look_up(Query::Key(own));
        }
        let line = self.line(conv);
        line.halted = sync.halted.contains(&line.ward.unwrap_or(own));
        let (us, was_live) = (line.us, Party::BOTH.map(|party| line.quote(party, now).is_some()));
        let transcript = line.transcript.as_mut().expect("its head is above 0");
        let has_died =
            |party: &Party| transcript.conversation().quote_seq(*party).is_none_or(|seq| !sync.quotes.contains(&seq));
        line.dead_quotes =
            Party::BOTH.into_iter().filter(has_died).filter_map(|party| Some(transcript.quote(party)?.seq)).collect();
        if sync.state == State::Closed && transcript.conversation().close_reason().is_none() {
            transcript.time_out();
            return self.note_closed(conv, false, now, None).and_then(|()| self.wind_up(conv));
        }
        if was_live[us as usize]
            && self.lines[&conv].quote(us, now).is_none()
            && !self.lines[&conv].is_sending(Verb::Quote)
        {
            self.pull_quote(conv);
        }
        for party in Party::BOTH {
            if was_live[party as usize] && self.lines[&conv].quote(party, now).is_none() {
                self.note(conv, Happening::Off, party == us, now, |event| {
                    event.message = ": the relay dropped it".into()
                })?;
            }
        }
        Ok(())
    }
}
