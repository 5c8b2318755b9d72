//! Making a journal that has gone back in time safe to serve: no `seq` of any conversation may be given again.

use odw_disk::DiskError;
use odw_protocol::{
    CloseReason, ConvId, Conversation, Json, Millis, Refusal, SecretKey, Seq,
    document::{Document, Mandate, Restore, Suspension},
    limits::SKEW_MAX_MS,
    message::Delivery,
};
use odw_sql::values;

use super::{Exchange, Post};
use crate::{
    Failure,
    journal::{Journal, floor_at},
    record::Record,
};

fn retired(conv: ConvId) -> String {
    format!("lost {conv}")
}

impl Journal {
    /// Publishes that frames from before `at` may be missing. Ids go on from above any that can have been given, so
    /// that no client's cursor skips what is new.
    pub fn declare_restore(&mut self, key: &SecretKey, at: Millis) -> Result<(), DiskError> {
        let signed = Restore { relay_pk: key.public(), ts: at }.sign(key);
        self.db.set_fact("floor", &floor_at(at))?;
        self.db.set_fact("restored", &(at, signed.to_string()))?;
        self.add_document(Restore::V, key.public(), "", at, &signed)
    }
}

impl Exchange {
    pub fn restored_at(&self) -> Option<Millis> {
        self.restored.as_ref().map(|(at, _)| *at)
    }

    /// Refuses a signed time that is far from ours, or from before a restore, which may have lost what it signed.
    pub(super) fn check_time(&self, ts: Millis) -> Result<(), Refusal> {
        Refusal::check_skew(ts, self.now)?;
        self.restored_at().filter(|at| ts < *at).map_or(Ok(()), |at| Err(Refusal::BeforeRestore { at }))
    }

    /// What was signed before a restore can be dated up to the allowed skew after it. So whatever starts something, a
    /// CALL or a lift, must in that time name the restore, which nothing older can.
    pub(super) fn check_start(&self, ts: Millis, named: Option<Millis>) -> Result<(), Refusal> {
        let in_doubt = self.restored_at().filter(|at| ts < at + SKEW_MAX_MS && named != Some(*at));
        in_doubt.map_or(Ok(()), |at| Err(Refusal::RestoreUnnamed { at }))
    }

    /// Bars the ids of those of these conversations that a restore has lost, and returns how many they are. The caller
    /// has seen our receipt of each.
    pub fn retire(&mut self, convs: &[ConvId]) -> Result<usize, Failure> {
        self.restored_at().ok_or(Refusal::WrongState("this relay has never been restored"))?;
        let mut lost = 0;
        for conv in convs {
            if self.journal.conversation(&conv.to_string())?.is_none() {
                self.journal.db.set_fact(&retired(*conv), &true)?;
                lost += 1;
            }
        }
        Ok(lost)
    }

    pub(super) fn is_retired(&self, conv: ConvId) -> Result<bool, DiskError> {
        Ok(self.restored.is_some() && self.journal.db.fact(&retired(conv))? == Some(true))
    }

    /// Gives up the journal, as a crash would.
    pub fn into_journal(self) -> Journal {
        self.journal
    }

    pub fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    /// Puts in force, in their order, the documents that only the record has. Returns how many.
    pub fn replay_registry(&mut self, record: &Record) -> Result<u64, DiskError> {
        let known = self.journal.db.value::<u64>("SELECT max(id) FROM document", &[])?.unwrap_or(0);
        let (now, restored, mut count) = (self.now, self.restored.take(), 0);
        record.db.for_each("SELECT document FROM registry WHERE id > ?1 ORDER BY id", values![known], |row| {
            match self.replay(&row.parsed(0)?) {
                Ok(()) => count += 1,
                Err(Failure::Refused(_)) => {}
                Err(Failure::Storage(error)) => return Err(error),
            }
            Ok(())
        })?;
        (self.now, self.restored) = (now, restored);
        Ok(count)
    }

    fn replay(&mut self, signed: &Json) -> Result<(), Failure> {
        // Each is judged as of its own time. A mandate has none, and must not be found expired.
        self.now = signed.get("ts").and_then(|ts| ts.to_string().parse().ok()).unwrap_or(0);
        if let Ok(mandate) = Mandate::verify(signed) {
            let binding = self.registry.consider(&self.journal, mandate.agent_pk, signed, self.now)?;
            return Ok(self.bind(binding.ok_or(Refusal::StaleN)?)?);
        }
        if let Ok(earlier) = Restore::verify(signed) {
            return Ok(self.journal.add_document(Restore::V, earlier.relay_pk, "", earlier.ts, signed)?);
        }
        match Post::read(signed)? {
            Post::Suspension(order) if order.signer_pk == self.key.public() => {
                self.suspend(&order, true)?;
                Ok(self.journal.add_document(
                    Suspension::V,
                    order.signer_pk,
                    &order.operator_pk.to_string(),
                    order.ts,
                    signed,
                )?)
            }
            post => self.register(post, signed),
        }
    }

    /// Closes each conversation of the record's that the journal lacks, or lags behind, at the record's last frame.
    /// Returns how many.
    pub fn adopt_conversations(&mut self, record: &Record, frames: &Record) -> Result<usize, DiskError> {
        let mut closed = 0;
        record.db.for_each("SELECT conv, min(seq), max(seq) FROM cdp_msg GROUP BY conv", &[], |row| {
            let (conv, first, last): (_, Seq, Seq) = (row.parsed(0)?, row.get(1)?, row.get(2)?);
            let damaged = || DiskError::at("the record", format!("conversation {conv} is damaged"));
            let frame = |seq| {
                frames
                    .frames(conv, seq, seq)?
                    .pop()
                    .and_then(|text| serde_json::from_str::<Delivery>(&text).ok())
                    .ok_or_else(damaged)
            };
            let mut conversation = match self.journal.conversation(&conv.to_string())? {
                Some(known) if known.head().seq >= last => return Ok(()),
                Some(known) => known,
                None => {
                    let call = frame(first)?;
                    let new = call
                        .frame()
                        .verify(&[])
                        .ok()
                        .and_then(|signed| Conversation::for_call(&signed, call.rts).ok())
                        .ok_or_else(damaged)?;
                    self.journal.insert(&new).map(|()| new)?
                }
            };
            let head = frame(last)?;
            conversation.advance(head.pk, 0, head.stamp());
            conversation.close(CloseReason::TimedOut);
            self.lines.remove(&conv);
            closed += 1;
            self.journal.save(&conversation)
        })?;
        Ok(closed)
    }

    /// Closes every open conversation, halts every agent, and publishes the restore. Returns how many of each.
    pub fn declare_restore(&mut self, now: Millis) -> Result<[usize; 2], DiskError> {
        // Nobody is blamed for a deal left unconfirmed, since its CONFIRM may be among what was lost.
        let open = self.lines.values_mut().filter(|line| line.lagging || line.conversation.close_reason().is_none());
        let mut closed = 0;
        for line in open {
            closed += 1;
            line.conversation.close(CloseReason::TimedOut);
            self.journal.save(&line.conversation)?;
        }
        let agents = self.journal.agents()?;
        agents.iter().try_for_each(|agent| self.registry.set_halted(&self.journal, *agent, true).map(drop))?;
        self.journal.declare_restore(&self.key, now)?;
        Ok([closed, agents.len()])
    }
}
