//! The hot path: one verified frame is judged, appended and queued for delivery.

use axum::extract::ws::Utf8Bytes;
use odw_disk::DiskError;
use odw_protocol::{
    Authority, CloseReason, ConvId, Conversation, Outcome, Party, Refusal, Ruling, Standing, VerifiedFrame,
    message::{Delivery, FromRelay},
    verb::{Body, Verb},
};

use super::{Change, Exchange, Line, Socket};
use crate::{Failure, journal::Kind, outbox::Item, record::DealRow, registry::Binding};

impl Exchange {
    /// Accepts a frame into the batch, and returns its `frame` message. A refused frame changes nothing.
    pub fn submit(&mut self, frame: VerifiedFrame, origin: Option<&Socket>) -> Result<Utf8Bytes, Failure> {
        let (conv, sender, now) = (frame.conv, frame.signed.pk, self.now);
        let (own, binding) = self.check_sender(&frame)?;
        self.check_time(frame.ts)?;

        let started = if self.fetch(conv)? { None } else { Some(self.start(&frame)?) };
        let parties = started.as_ref().unwrap_or_else(|| &self.lines[&conv].conversation).parties();
        let mut standings = self.standings(parties)?;
        if started.is_none() {
            self.reap(conv, &standings)?;
        }
        if let Some(index) = parties.iter().position(|key| *key == sender) {
            standings[index] = own;
        }
        let conversation = started.as_ref().unwrap_or_else(|| &self.lines[&conv].conversation);
        let ruling = conversation.judge(&frame, now, &Authority::Registry(standings))?;
        if let (Some(conversation), Body::Call(call)) = (started, &frame.body) {
            self.check_start(frame.ts, call.restored_at)?;
            self.calls.admit(sender, now)?;
            self.share(|| Change::Called(sender));
            self.journal.insert(&conversation)?;
            self.lines.insert(conv, Line::new(conversation));
            for key in parties {
                self.seats.entry(key).or_default().open.insert(conv);
            }
        }
        let limit = self.rate_limit;
        let rate = &mut self.line(conv).rates[ruling.from.map_or(2, |party| party as usize)];
        rate.check(limit, now).or_else(|refusal| if ruling.is_exit { Ok(()) } else { Err(refusal) })?;
        rate.count(limit, now);

        let halt = if let Body::Halt(halt) = frame.body { Some(halt) } else { None };
        let text = self.store(frame, &ruling, origin)?;
        self.metrics.frames.inc();
        self.announce(parties, &standings, Some(sender), &Item::Text(text.clone()));
        if let Some(binding) = binding {
            self.bind(binding)?;
        }
        if let Some(halt) = halt {
            let lasting = (0..2).filter(|i| halt.all && ruling.targets[*i] && ruling.agents[*i]);
            lasting.into_iter().try_for_each(|i| self.halt_agent(parties[i], !halt.lift))?;
            self.push_sync(conv)?;
        }
        Ok(text)
    }

    /// The sender's standing for this frame, and the binding that a new mandate in it would make.
    fn check_sender(&mut self, frame: &VerifiedFrame) -> Result<(Standing, Option<Binding>), Failure> {
        let (sender, greeting) = (frame.signed.pk, frame.body.greeting());
        if greeting.and_then(|greeting| greeting.relay_pk).is_some_and(|named| named != self.key.public()) {
            return Err(Refusal::Malformed("`relay_pk` names another relay".into()).into());
        }
        let known = self.registry.standing(&self.journal, sender, self.now)?;
        let (mut standing, mut binding) = (known.unwrap_or_default(), None);
        match greeting
            .and_then(|greeting| greeting.mandate.as_ref())
            .filter(|_| frame.verb == Verb::Call || known.is_some())
        {
            None if known.is_none() && frame.verb == Verb::Call => return Err(Refusal::Unregistered.into()),
            None => {}
            Some(mandate) => match self.registry.consider(&self.journal, sender, mandate, self.now) {
                Ok(None) => {}
                Ok(Some(new)) => (standing, binding) = (new.standing, Some(new)),
                Err(Failure::Refused(Refusal::MandateInvalid(fault))) => standing.mandate_fault = Some(fault),
                Err(failure) => return Err(failure),
            },
        }
        if standing.suspended
            && !(matches!(frame.verb, Verb::Off | Verb::End) || matches!(frame.body, Body::Halt(halt) if !halt.lift))
        {
            return Err(Refusal::Suspended.into());
        }
        Ok((standing, binding))
    }

    fn start(&mut self, frame: &VerifiedFrame) -> Result<Conversation, Failure> {
        let conversation = Conversation::for_call(frame, self.now)?;
        if self.is_retired(frame.conv)? {
            return Err(Refusal::ConvExists.into());
        }
        let callee = conversation.parties()[Party::Callee as usize];
        self.registry.standing(&self.journal, callee, self.now)?.ok_or(Refusal::UnknownCallee)?;
        Ok(conversation)
    }

    fn store(
        &mut self,
        frame: VerifiedFrame,
        ruling: &Ruling,
        origin: Option<&Socket>,
    ) -> Result<Utf8Bytes, DiskError> {
        let (conv, stamp, receipted) = (frame.conv, ruling.stamp, frame.verb.is_receipted());
        let (node, line) = (self.node(), self.lines.get_mut(&conv).expect("it was just judged"));
        let outcome = line.conversation.apply(&frame, ruling);
        if let (Verb::Quote, Some(party)) = (frame.verb, ruling.from) {
            line.quoters[party as usize] = (node, origin.filter(|socket| socket.drop_quotes).map(|socket| socket.id));
        }
        let receipt = receipted.then(|| self.key.sign(&stamp.receipt_text(conv)));
        let text = FromRelay::Frame(Delivery::new(conv, stamp, receipt, frame.signed)).to_text();
        let id = self.journal.append(Kind::Frame, conv.to_string(), stamp.seq, text.clone());
        line.forget_shipped(self.progress.shipped());
        line.logged.push_back(id);
        if receipted {
            self.conclude(conv, outcome, if let Body::Sealed(sealed) = frame.body { sealed.print } else { None })?;
        } else if self.cluster.is_none() && !std::mem::replace(&mut line.lagging, true) {
            self.lagging.push_back((id, self.now, conv));
        }
        self.touch(conv, Some((id, ruling.from.map_or(2, |party| party as usize))));
        Ok(text.into())
    }

    /// Saves a conversation, with the deal that it has just confirmed or left unconfirmed.
    pub(super) fn conclude(
        &mut self,
        conv: ConvId,
        outcome: Option<Outcome>,
        print: Option<odw_protocol::Json>,
    ) -> Result<(), DiskError> {
        let conversation = &self.lines[&conv].conversation;
        if self.cluster.is_none() {
            self.journal.save(conversation)?;
        }
        let deal = match outcome {
            None => None,
            Some(Outcome::Confirmed(deal)) => {
                Some(DealRow::confirmed(conversation, deal, print.filter(|_| conversation.allows_print())))
            }
            Some(Outcome::Closed) => {
                for key in conversation.parties() {
                    self.seats.entry(key).or_default().open.remove(&conv);
                }
                conversation.round().map(|round| DealRow::unconfirmed(conversation, round))
            }
        };
        if let Some(deal) = deal {
            let text = serde_json::to_string(&deal).expect("a deal row holds only strings and integers");
            self.journal.append(Kind::Deal, conv.to_string(), deal.hit_seq, text);
        }
        Ok(())
    }

    /// Applies what has happened to a conversation without a frame: a time-out, or a quoter losing its standing.
    pub(super) fn reap(&mut self, conv: ConvId, standings: &[Standing; 2]) -> Result<(), DiskError> {
        let now = self.now;
        let conversation = &mut self.line(conv).conversation;
        let mut changed = false;
        if conversation.deadline().is_some_and(|deadline| now > deadline) {
            let closed = conversation.close(CloseReason::TimedOut);
            self.conclude(conv, Some(closed), None)?;
            changed = true;
        } else {
            for party in Party::BOTH.into_iter().filter(|party| !standings[*party as usize].may_deal()) {
                changed |= conversation.kill_quote(party);
            }
        }
        if changed { self.push_sync(conv) } else { Ok(()) }
    }
}
