//! Signing frames, sending them, and learning their fate.

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Envelope, Json, Millis, Refusal, Signature,
    message::{Reject, ToRelay},
    object,
    verb::Verb,
};

use super::{ClientId, Dealer, Output, exposure::Risk, line::Outgoing};
use crate::Error;

/// The pause before trying again after the relay refused something that the handset sends by itself.
pub const RETRY_MS: Millis = 1_000;

/// The most frames of one line whose fate is unknown. It bounds the ledger's row while the relay is not answering.
const OUTBOX_MAX_FRAMES: usize = 64;

impl Dealer {
    /// Signs a frame into the line's outbox. It leaves after the next commit, and its `risk` counts from now.
    pub(super) fn send(
        &mut self,
        conv: ConvId,
        verb: Verb,
        body: Json,
        risk: Option<Risk>,
    ) -> Result<Signature, Error> {
        let (body, line) = (self.sealed_body(conv, verb, body)?, &self.lines[&conv]);
        if line.outbox.len() >= OUTBOX_MAX_FRAMES && matches!(verb, Verb::Quote | Verb::Chat | Verb::Checking) {
            return Err(Error::new("busy", "the relay has not answered this line's last frames; nothing was sent"));
        }
        let conversation = line.transcript.as_ref().map(|transcript| transcript.conversation());
        // A refused frame's `n` is used again. So if the relay lied about refusing it, it can record only one of them.
        let recorded = conversation.and_then(|conversation| conversation.last_n(self.key.public()));
        let n = line.outbox.last().map(|outgoing| outgoing.n).max(recorded).unwrap_or(0).saturating_add(1);
        let prev = conversation.map(|conversation| conversation.head().chain);
        let frame = Envelope { conv, n, prev, ts: self.relay_now(), verb, body }.sign(&self.key);
        Refusal::check_size(&frame.body)
            .map_err(|refusal| Error::new(refusal.code(), format!("that is too long to send: {refusal}")))?;
        let sig = frame.sig;
        self.line(conv).risks.extend(risk.map(|risk| (Some((n, sig)), risk)));
        self.line(conv).outbox.push(Outgoing { n, verb, frame, sent: false, was_refused: false });
        Ok(sig)
    }

    /// Sends, in order, what has not gone out on this socket. After a reconnect these are the same bytes again, and
    /// only those that the relay's transcript lacks.
    pub(super) fn flush_outbox(&mut self, conv: ConvId) {
        let (is_current, now) = (self.is_current(conv), self.now);
        let Some(line) = self.lines.get_mut(&conv).filter(|_| is_current) else { return };
        if line.quoter.is_none() && std::mem::take(&mut line.has_owner) {
            // Its client has gone, so a quote that may never have arrived is not sent again; the OFF overtakes it.
            line.outbox
                .iter_mut()
                .filter(|outgoing| outgoing.verb == Verb::Quote)
                .for_each(|outgoing| outgoing.sent = true);
            self.pull_quote(conv);
        }
        let line = self.lines.get_mut(&conv).expect("it was just found");
        let is_leaving = line
            .outbox
            .last()
            .is_some_and(|last| !last.sent && !last.was_refused && matches!(last.verb, Verb::Off | Verb::End));
        if now < line.hold_until && !is_leaving {
            let due = line.hold_until;
            return self.wake_at(due, conv);
        }
        for outgoing in line.outbox.iter_mut().filter(|outgoing| !outgoing.sent) {
            outgoing.sent = true;
            self.outputs.push(Output::Send(ToRelay::Frame(outgoing.frame.clone())));
        }
    }

    pub(super) fn receive_reject(&mut self, reject: &Reject) -> Result<(), DiskError> {
        let Some(conv) = reject.conv else { return Ok(()) };
        let Some(n) = reject.n else { return self.resume_refused(conv, reject) };
        let Some(at) = self.lines.get(&conv).and_then(|line| line.outbox.iter().position(|sent| sent.n == n)) else {
            return Ok(());
        };
        if self.gaps.contains_key(&conv) || !self.lines[&conv].outbox[at].sent {
            // It may be about a second copy, and the first may be among the frames that we lack. If not, it goes again.
            self.line(conv).outbox[at].sent = false;
            return Ok(());
        }
        let (retry_at, now) = (self.now + RETRY_MS, self.relay_now());
        let line = self.line(conv);
        if reject.code == Refusal::Unavailable.code() {
            // A write that failed may still have reached the disk, so only the same bytes can settle its fate.
            (line.outbox[at].sent, line.outbox[at].was_refused, line.hold_until) = (false, true, retry_at);
            return Ok(());
        }
        let refused = line.outbox.remove(at);
        line.abandoned |= line.transcript.is_none();
        if matches!(refused.verb, Verb::Mine | Verb::Yours) && line.refused_hits.len() < OUTBOX_MAX_FRAMES {
            let job = line.jobs.iter().find(|job| job.awaits() == Some(refused.frame.sig));
            line.refused_hits.push((refused.frame.sig, job.and_then(|job| job.repeatable.clone())));
        }
        if matches!(refused.verb, Verb::Done | Verb::Confirm | Verb::Key)
            || refused.verb == Verb::Chat && !line.signatures_due.is_empty()
        {
            line.hold_until = retry_at;
        }
        let may_stand = !line.is_closed() && (refused.verb == Verb::Off || line.may_be_quoting(now));
        if reject.code == "clock_skew" && at == line.outbox.len() && may_stand {
            // No quote is left standing on a wrong clock. Relay time comes with the next ping, and OFF goes until then.
            line.hold_until = retry_at;
            self.send(conv, Verb::Off, object! {}, None).expect("an OFF is short and never held back");
            self.line(conv).outbox[at].was_refused = true;
        }
        self.resolve(conv, refused.frame.sig, Err(reject))
    }

    /// Withdraws our quote on a line, if there may be one.
    pub(super) fn pull_quote(&mut self, conv: ConvId) -> Option<Signature> {
        let line = &self.lines[&conv];
        let is_exposed = !line.is_closed() && line.may_be_quoting(self.relay_now());
        is_exposed.then(|| self.send(conv, Verb::Off, object! {}, None).expect("an OFF is short and never held back"))
    }

    pub(super) fn pull_all_quotes(&mut self) -> Vec<(ConvId, Signature)> {
        let convs: Vec<_> = self.lines.keys().copied().collect();
        convs.into_iter().filter_map(|conv| Some((conv, self.pull_quote(conv)?))).collect()
    }

    /// Pulls a client's quotes, and drops its requests that have sent nothing.
    pub(super) fn forget_client(&mut self, client: ClientId) {
        self.parked.retain(|parked| parked.client != client);
        self.readers.retain(|reader| reader.client != client);
        for (conv, line) in &mut self.lines {
            line.jobs.retain_mut(|job| {
                job.waiters.retain(|(_, waiter)| *waiter != client);
                !(job.is_looking() && job.waiters.is_empty())
            });
            if line.quoter.take_if(|quoter| *quoter == client).is_some() {
                self.touched.insert(*conv);
            }
        }
    }
}
