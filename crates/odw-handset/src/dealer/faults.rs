//! When the relay is caught in a lie: all dealing stops, the proof is kept, and only a person starts it again.

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Fault, Json, Party, Seq,
    message::{Delivery, FromRelay, ToRelay},
    object,
    verb::Verb,
};

use super::{
    Dealer, Output,
    jobs::{Job, Stage},
    line::Line,
};
use crate::{
    Error,
    api::{Happening, Outcome, Reply},
};

/// How many of our own frames go into the proof of a fault, from the disputed one on.
const PROOF_MAX_FRAMES: Seq = 500;

impl Dealer {
    /// Stops all dealing, and keeps what the relay sent beside what it had sent before.
    pub(super) fn accuse(
        &mut self,
        conv: ConvId,
        fault: &Fault,
        from: Seq,
        offered: &FromRelay,
    ) -> Result<(), DiskError> {
        if self.is_explained_by_restore(conv, fault, offered) {
            return self.lose_to_restore(conv);
        }
        if !self.lines.contains_key(&conv) {
            self.ignore(conv);
        } else if std::mem::replace(&mut self.line(conv).spoiled, true) {
            return Ok(());
        }
        let held = self.ledger.frames(conv, from, from + PROOF_MAX_FRAMES)?;
        let proof = object! {
            "format": "odw-fault", "version": 1, "relay_pk": self.relay.key(), "fault": fault.to_string(),
            "held": Json::encode(&held).ok(), "offered": Json::Verbatim(offered.to_text()),
        };
        let name = format!("fault-{conv}.json");
        let summary = format!(
            "THE RELAY BROKE THE RECORD of line {conv}: {fault}. Dealing is stopped, and the proof is {name} in the \
             profile's folder. `odw line trust` deals again."
        );
        tracing::error!("the relay broke the record of a line; dealing is stopped");
        self.outputs.push(Output::KeepProof(name, proof.to_string()));
        self.note(conv, Happening::Fault, false, self.relay_now(), |event| event.message.clone_from(&summary))?;
        self.fault = Some(summary);
        self.touched.extend(self.lines.keys());
        self.pull_all_quotes();
        self.ledger.set_fact("fault", &self.fault)
    }

    /// A hit that the relay refused and then recorded is a deal, and a lie.
    pub(super) fn check_refused_hits(&mut self, frame: &Delivery) -> Result<(), DiskError> {
        let conv = frame.conv;
        if frame.pk != self.key.public() {
            return Ok(());
        }
        // This frame took their `n`, so none of the others can be recorded now.
        let refused = std::mem::take(&mut self.line(conv).refused_hits);
        let Some((_, repeatable)) = refused.into_iter().find(|(sig, _)| *sig == frame.sig) else { return Ok(()) };
        let line = self.line(conv);
        let hit = line.round().map(|round| round.quoted.seq);
        match line
            .jobs
            .iter_mut()
            .find(|job| matches!(&job.stage, Stage::Looking(taking) if hit.is_some_and(|hit| taking.has_seen(hit))))
        {
            Some(job) => job.stage = Stage::Agreed(frame.seq),
            None => {
                line.jobs.push(Job { repeatable, stage: Stage::Agreed(frame.seq), waiters: Vec::new(), deadline: 0 })
            }
        }
        let fault = Fault::Frame { seq: frame.seq, problem: "the relay refused this hit, and then recorded it".into() };
        self.accuse(conv, &fault, frame.seq, &FromRelay::Frame(frame.clone()))
    }

    /// Remembers a conversation that we do not hold, only so as to ignore it from now on.
    pub(super) fn ignore(&mut self, conv: ConvId) {
        let ignored =
            Line { abandoned: true, spoiled: true, ..Line::new(conv, Party::Callee, self.relay.key(), None, None) };
        self.lines.entry(conv).or_insert(ignored);
        self.gaps.remove(&conv);
        self.touched.insert(conv);
    }

    /// Ends a line on our side alone. What we had out is not sent again, and its fate stays unknown.
    pub(super) fn give_up(&mut self, conv: ConvId, code: &str, sent_how: &str) -> Result<(), DiskError> {
        self.gaps.remove(&conv);
        let line = self.line(conv);
        (line.abandoned, line.spoiled, line.outbox) = (true, true, Vec::new());
        let message = format!("It was sent {sent_how}, so the OUTCOME IS UNKNOWN. Ask the other side.");
        for job in line.jobs.extract_if(.., |job| job.awaits().is_some()).collect::<Vec<_>>() {
            self.finish(conv, job, Reply::not(Outcome::Unknown, code, &message).into())?;
        }
        Ok(())
    }

    pub(super) fn check_trusted(&self) -> Result<(), Error> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(Error::new("relay_fault", fault)))
    }

    pub(super) fn trust(&mut self) -> Result<Reply, DiskError> {
        if self.fault.take().is_none() {
            return Ok(Reply::ok("The relay has not been caught in a fault."));
        }
        self.touched.extend(self.lines.keys());
        for conv in self.lines.values().filter(|line| line.spoiled).map(|line| line.conv).collect::<Vec<_>>() {
            // The END is a courtesy to the other side.
            if self.lines[&conv].ward.is_none() {
                let _ = self.send(conv, Verb::End, object! {}, None);
            }
            let end = self.line(conv).outbox.pop();
            self.outputs.extend(end.map(|end| Output::Send(ToRelay::Frame(end.frame))));
            self.give_up(conv, "relay_fault", "on a line that the relay spoiled")?;
        }
        self.ledger.set_fact("fault", &self.fault)?;
        Ok(Reply::ok("Dealing again. The lines that the relay spoiled are given up; their frames are kept."))
    }
}
