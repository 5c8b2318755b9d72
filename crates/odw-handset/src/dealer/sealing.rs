//! Our end of a sealed line: agreeing its key, encrypting what we say, and letting a supervisor read it.

use odw_disk::DiskError;
use odw_protocol::{
    Ciphertext, ConvId, Json, Nonce, Party, SealKey, Transcript, feeds::qty_band, object, seal_context, terms::Product,
    verb::Verb,
};

use super::{Dealer, jobs::Stage, line::Line};
use crate::{Error, api::Happening};

impl Dealer {
    /// The key that we would share with the other side of a sealed line, if it has shown a sound half.
    pub(super) fn line_key(&self, line: &Line) -> Option<SealKey> {
        self.key.agree(line.transcript.as_ref()?.greeting(line.us.other())?.x25519_pk?, &line.conv.to_string())
    }

    /// Agrees the key of a sealed line that has just been picked up.
    pub(super) fn agree_key(&mut self, conv: ConvId) {
        let key = Some(&self.lines[&conv])
            .filter(|line| line.sealed && line.ward.is_none())
            .and_then(|line| self.line_key(line));
        if let Some((key, transcript)) = key.zip(self.line(conv).transcript.as_mut()) {
            transcript.unseal(key);
        }
    }

    /// Sends what a sealed line needs first: the key for our supervisor, and what our CALL held back. With no key, it
    /// hangs up instead.
    pub(super) fn open_sealed_line(&mut self, conv: ConvId) -> Result<(), DiskError> {
        let line = &self.lines[&conv];
        if !(line.sealed && line.is_picked_up() && line.ward.is_none() && self.is_current(conv)) || line.is_closed() {
            return Ok(());
        }
        let Some(key) = line.transcript.as_ref().and_then(Transcript::seal_key).cloned() else {
            if line.is_sending(Verb::End) {
                return Ok(());
            }
            let _ = self.send(conv, Verb::End, object! {"reason": "unsound key"}, None);
            let message = "The call is aborted: they showed a key under which the line would not be secret.";
            return self.note(conv, Happening::Fault, false, self.relay_now(), |event| event.message = message.into());
        };
        let operator = self
            .agent
            .as_ref()
            .map(|agent| agent.papers.policy.channel[0])
            .filter(|_| !line.is_tapped && !line.is_sending(Verb::Key));
        if let Some((to, wrapping)) = operator.and_then(|to| Some((to, self.key.agree(to, &conv.to_string())?))) {
            let Ciphertext { n, ct } =
                wrapping.seal(&seal_context(conv, Verb::Key, self.key.public()), Nonce(self.draw()), &key.to_hex());
            let _ = self.send(conv, Verb::Key, object! {"to": to, "n": n.to_string(), "ct": ct}, None);
        }
        if let Some(interest) = self.line(conv).interest_due.take() {
            let _ = self.send(conv, Verb::Chat, interest, None);
        }
        Ok(())
    }

    /// The body to send for `plain`.
    pub(super) fn sealed_body(&mut self, conv: ConvId, verb: Verb, plain: Json) -> Result<Json, Error> {
        if !self.lines[&conv].sealed || !verb.is_negotiation() {
            return Ok(plain);
        }
        let (nonce, line) = (Nonce(self.draw()), &self.lines[&conv]);
        let no_key =
            || Error::new("not_picked_up", "this sealed line has no key, since it is not picked up; nothing was sent");
        let (transcript, key) = line
            .transcript
            .as_ref()
            .and_then(|transcript| Some((transcript, transcript.seal_key()?)))
            .ok_or_else(no_key)?;
        let mut body = key.seal_body(&seal_context(conv, verb, self.key.public()), nonce, &plain);
        if let Some(round) = line.round().filter(|_| verb == Verb::Confirm) {
            let done = round.dones[line.us.other() as usize].as_ref();
            let both_chose =
                Party::BOTH.into_iter().all(|party| transcript.greeting(party).is_some_and(|greeting| greeting.print));
            let print = both_chose.then(|| {
                let (tid, band) =
                    (done.map(|done| round.tid(conv, done)), round.quoted.quote.qty.amount().ok().map(qty_band));
                object! {"tid": tid, "instrument": transcript.call().instrument.clone(), "qty_band": band}
            });
            body =
                body.merge(object! {"done_seq": done.map(|done| done.seq), "hit_seq": round.hit.seq, "print": print});
        }
        Ok(body)
    }

    /// Takes what a sealed CALL held back. Its instrument and product become the line's only if the answer to our pickup
    /// can still show them, so that nobody quotes on terms that they have not seen.
    pub(super) fn receive_interest(&mut self, conv: ConvId, interest: &Json) {
        let line = self.line(conv);
        line.qty = interest
            .fields("interest")
            .and_then(|fields| fields.number("qty"))
            .ok()
            .flatten()
            .and_then(|qty| qty.amount().ok());
        if let Some(job) = line.jobs.iter_mut().find(|job| matches!(job.stage, Stage::Briefing)) {
            job.deadline = 0;
            line.product = Product::read(interest.get("product")).ok();
            line.learn_instrument();
        } else if line.ward.is_some() {
            line.learn_instrument();
        }
    }

    /// An agent of ours has given us its line's key, so the line is read again from the start.
    pub(super) fn receive_tap(&mut self, conv: ConvId, wrapped: &Ciphertext) -> Result<(), DiskError> {
        let line = &self.lines[&conv];
        let unwrap = || {
            let (agent, transcript) =
                (line.ward?, line.transcript.as_ref().filter(|transcript| transcript.seal_key().is_none())?);
            let wrapping = self.key.agree(transcript.greeting(line.us)?.x25519_pk?, &conv.to_string())?;
            SealKey::from_hex(&wrapping.open(&seal_context(conv, Verb::Key, agent), wrapped)?)
        };
        let Some(key) = unwrap() else { return Ok(()) };
        let frames = self.ledger.frames(conv, 1, line.head_seq())?;
        let reread = || {
            let (mut transcript, _) = Transcript::begin(frames.first()?, &self.relay).ok()?;
            transcript.unseal(key);
            frames[1..]
                .iter()
                .try_for_each(|frame| transcript.accept(frame, &self.relay).map(drop))
                .ok()
                .map(|()| transcript)
        };
        if let Some(transcript) = reread() {
            self.line(conv).transcript = Some(transcript);
            self.line(conv).learn_instrument();
            self.record_hit(conv, false)?;
        }
        Ok(())
    }

    /// Gives each open sealed line the nonces that it has used, after a restart.
    pub(super) fn recall_nonces(&mut self) -> Result<(), DiskError> {
        for line in self.lines.values_mut().filter(|line| line.sealed) {
            for first in (1..=line.head_seq()).step_by(500) {
                let held = self.ledger.frames(line.conv, first, first + 499)?;
                line.transcript
                    .iter_mut()
                    .for_each(|transcript| held.iter().for_each(|frame| transcript.recall_nonce(frame)));
            }
        }
        Ok(())
    }
}
