//! When the relay is caught in a lie: all dealing stops, the proof is kept, and only a person starts it again.

use super::{
    Dealer, Output,
    jobs::{Job, Stage},
    line::Line,
};
use crate::api::Reply;
use crate::{Error, api::Happening};
use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Fault, Json, Party, Seq, Transcript,
    document::{Document, Restore},
    message::{Delivery, FromRelay, ToRelay},
    object,
    verb::Verb,
};

/// How many of our own frames go into the proof of a fault, from the disputed one on.
const PROOF_MAX_FRAMES: Seq = 500;

impl Dealer {
    pub(super) fn receive_restore(&mut self, signed: Option<&str>) {
        let restore = signed.and_then(|signed| Restore::verify(&signed.parse().ok()?).ok());
        self.restored_at =
            restore.filter(|restore| restore.relay_pk == self.relay.key()).map_or(0, |restore| restore.ts);
        if self.restored_at > 0 && self.agent.is_none() {
            let reclaim = crate::chores::Chore::Reclaim(self.settings.code.clone(), self.settings.about.clone());
            self.outputs.push(super::Output::Chore(None, reclaim));
        }
    }

    /// A relay that has published a restore may lack the end of an older line, or have let its id be used again.
    fn is_explained_by_restore(&self, conv: ConvId, fault: &Fault, offered: &FromRelay) -> bool {
        let head =
            self.lines.get(&conv).and_then(|line| line.transcript.as_ref()).map(|held| held.conversation().head());
        let is_since = match offered {
            FromRelay::Frame(frame) => frame.rts >= self.restored_at,
            FromRelay::Sync(sync) => sync.rts >= self.restored_at,
            _ => false,
        };
        head.is_some_and(|head| head.rts < self.restored_at) && (is_since || matches!(fault, Fault::Rollback { .. }))
    }

    /// Closes the line, and keeps our own receipted copy of it. What we had out may have been recorded and lost.
    fn lose_to_restore(&mut self, conv: ConvId) -> Result<(), DiskError> {
        let line = self.line(conv);
        let (was_open, jobs) =
            (!line.is_closed(), line.jobs.extract_if(.., |job| job.awaits().is_some()).collect::<Vec<_>>());
        line.transcript.iter_mut().filter(|_| was_open).for_each(Transcript::time_out);
        (line.abandoned, line.spoiled, line.outbox) = (true, true, Vec::new());
        self.gaps.remove(&conv);
        for job in jobs {
            let message = "It was sent before the relay was restored from a backup, so the OUTCOME IS UNKNOWN. Ask the other side.";
            self.finish(conv, job, Reply::not(crate::api::Outcome::Unknown, "restored", message).into())?;
        }
        let detail = "the relay was restored from a backup, and lost its last frames; ask them whether they dealt";
        if was_open {
            self.note(conv, Happening::Closed, false, self.relay_now(), |event| event.message = detail.into())
        } else {
            Ok(())
        }
    }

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

    pub(super) fn check_trusted(&self) -> Result<(), Error> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(Error::new("relay_fault", fault)))
    }

    pub(super) fn trust(&mut self) -> Result<Reply, DiskError> {
        if self.fault.take().is_none() {
            return Ok(Reply::ok("The relay has not been caught in a fault."));
        }
        self.touched.extend(self.lines.keys());
        for conv in self.lines.values().filter(|line| line.spoiled).map(|line| line.conv).collect::<Vec<_>>() {
            self.gaps.remove(&conv);
            // The END is a courtesy to the other side. What else was out is not sent again, and its fate stays unknown.
            if self.lines[&conv].ward.is_none() {
                let _ = self.send(conv, Verb::End, object! {}, None);
            }
            let line = self.line(conv);
            let (end, jobs) = (std::mem::take(&mut line.outbox).pop(), std::mem::take(&mut line.jobs));
            line.abandoned = true;
            self.outputs.extend(end.map(|end| Output::Send(ToRelay::Frame(end.frame))));
            for job in jobs {
                let message =
                    "It was sent on a line that the relay spoiled, so the OUTCOME IS UNKNOWN. Ask the other side.";
                self.finish(conv, job, Reply::not(crate::api::Outcome::Unknown, "relay_fault", message).into())?;
            }
        }
        self.ledger.set_fact("fault", &self.fault)?;
        Ok(Reply::ok("Dealing again. The lines that the relay spoiled are given up; their frames are kept."))
    }
}
