//! Requests that are under way. A job is saved with its line, so a repeat after a crash finds its outcome.

use odw_disk::DiskError;
use odw_protocol::{
    CloseReason, ConvId, Millis, Seq, Signature, Stamp, feeds::Availability, message::Reject, terms::deal_id,
    verb::Verb,
};
use serde::{Deserialize, Serialize};

use super::{ClientId, Dealer, Stop, Tag, take::Taking};
use crate::{
    Error,
    api::{DealStatus, DealerView, Instrument, Outcome, Reply},
};

/// How long a request waits for the relay's answer before it reports that the outcome is unknown.
pub const ANSWER_WAIT_MS: Millis = 10_000;
/// How long a good hit waits for the other side's DONE before it reports "agreed, not yet confirmed".
const CONFIRM_WAIT_MS: Millis = 3_000;

/// A request's `id`, and what was asked under it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repeatable {
    pub id: String,
    pub request: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub repeatable: Option<Repeatable>,
    pub stage: Stage,
    #[serde(skip)]
    pub waiters: Vec<(Tag, ClientId)>,
    /// When the present stage stops waiting.
    #[serde(skip)]
    pub deadline: Millis,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Stage {
    /// Waits for one frame's fate, and then for this long for a pickup and a quote.
    Sent { sig: Signature, verb: Verb, linger: Millis },
    /// One of the OFFs that pull every quote. The last to be acknowledged answers for all.
    PullingAll { sig: Signature, count: usize },
    /// Our call rings, and we wait until this local time for a first quote.
    Calling(#[serde(skip)] Millis),
    /// We have picked up a sealed call, and wait to show what it held back.
    Briefing,
    /// Waits for a quote within the limit. Nothing is out.
    Looking(Taking),
    /// Waits for a hit's fate.
    Hitting(Signature, Taking),
    /// The hit at this frame was good, and waits for confirmation.
    Agreed(Seq),
}

impl Job {
    pub fn is_looking(&self) -> bool {
        matches!(self.stage, Stage::Looking(_))
    }

    pub fn awaits(&self) -> Option<Signature> {
        match self.stage {
            Stage::Sent { sig, .. } | Stage::PullingAll { sig, .. } | Stage::Hitting(sig, _) => Some(sig),
            _ => None,
        }
    }
}

impl Dealer {
    /// Moves on the job that waits for this frame.
    pub(super) fn resolve(
        &mut self,
        conv: ConvId,
        sig: Signature,
        fate: Result<Stamp, &Reject>,
    ) -> Result<(), DiskError> {
        let (now, jobs) = (self.now, &mut self.line(conv).jobs);
        let Some(mut job) = jobs.extract_if(.., |job| job.awaits() == Some(sig)).next() else { return Ok(()) };
        let next = match (job.stage.clone(), fate) {
            (Stage::Sent { verb: Verb::Call, linger, .. }, Ok(_)) => Ok((Stage::Calling(now + linger), now + linger)),
            (Stage::Sent { verb: Verb::Pickup, linger: wait @ 1.., .. }, Ok(_)) => Ok((Stage::Briefing, now + wait)),
            (Stage::Sent { verb, .. }, Ok(_)) => Err(self.acknowledgement(conv, verb)?.into()),
            (Stage::PullingAll { count, .. }, Ok(_)) => return self.pulled(conv, job, count),
            (Stage::PullingAll { count, .. }, Err(_)) if self.lines[&conv].is_closed() => {
                return self.pulled(conv, job, count);
            }
            (Stage::Hitting(..), Ok(stamp)) => Ok((Stage::Agreed(stamp.seq), now + CONFIRM_WAIT_MS)),
            (Stage::Hitting(_, taking), Err(reject)) => taking
                .after_miss(reject, !job.waiters.is_empty())
                .map(|taking| (Stage::Looking(taking.clone()), taking.until)),
            (_, Err(reject)) => Err(refusal(reject)),
            (_, Ok(_)) => unreachable!("no other stage awaits a frame"),
        };
        match next {
            Ok(next) => {
                (job.stage, job.deadline) = next;
                self.line(conv).jobs.push(job);
                Ok(())
            }
            Err(stop) => self.finish(conv, job, stop),
        }
    }

    fn pulled(&mut self, conv: ConvId, job: Job, count: usize) -> Result<(), DiskError> {
        let tag = job.waiters.first().copied();
        let is_sibling =
            |other: &Job| matches!(other.stage, Stage::PullingAll { .. }) && other.waiters.first().copied() == tag;
        if self.lines.values().flat_map(|line| &line.jobs).any(is_sibling) {
            return Ok(());
        }
        let reply = Reply::ok(format!("Off on {count} line{}.", if count == 1 { "" } else { "s" }));
        self.finish(conv, job, reply.into())
    }

    fn acknowledgement(&mut self, conv: ConvId, verb: Verb) -> Result<Reply, DiskError> {
        let view = self.view(conv)?;
        let (with, instrument) = (&view.with, view.instrument.as_ref().map_or(Instrument::UNNAMED, Instrument::as_str));
        let qty = view.qty.map(|qty| format!(" in {qty}")).unwrap_or_default();
        let message = match (verb, &view.our_quote) {
            (Verb::Pickup, _) => {
                format!("Picked up {with}, who asks about {instrument}{qty}.{}", self.lines[&conv].secrecy())
            }
            (Verb::Decline, _) => format!("Declined {with}."),
            (Verb::Quote, Some(quote)) => {
                format!("Quoted {with} {instrument}: {quote}.{}", self.lines[&conv].secrecy())
            }
            (Verb::Quote, None) => format!("Quoted {with}, and the quote has already expired."),
            (Verb::Off, _) if self.lines[&conv].round().is_some() => {
                format!("Off, but {with} HAD ALREADY DEALT; see `odw deals`.")
            }
            (Verb::Off, _) => format!("Off with {with}."),
            (Verb::Halt, _) => format!("HALTED on the line with {with}."),
            (Verb::End, _) => format!("Hung up on {with}."),
            (Verb::Done, _) => format!("Sent DONE to {with}, who must now confirm."),
            (Verb::Confirm, _) => {
                let confirmed = self.ledger.last_deal(conv)?;
                return confirmed.map_or_else(|| Ok(Reply::ok("Confirmed.")), |deal| self.dealt(deal));
            }
            _ => format!("Sent to {with}."),
        };
        Ok(Reply::ok(message))
    }

    /// Lets each of a line's jobs go as far as it can.
    pub(super) fn work_jobs(&mut self, conv: ConvId) -> Result<(), DiskError> {
        for mut job in std::mem::take(&mut self.line(conv).jobs) {
            match self.work(conv, &mut job) {
                Ok(()) => {
                    if !job.waiters.is_empty() || job.awaits().is_none() {
                        self.wake_at(job.deadline, conv);
                    }
                    self.line(conv).jobs.push(job);
                }
                Err(stop) => self.finish(conv, job, stop)?,
            }
        }
        Ok(())
    }

    /// `Ok` means that the job goes on.
    fn work(&mut self, conv: ConvId, job: &mut Job) -> Result<(), Stop> {
        let late = self.now >= job.deadline;
        match &mut job.stage {
            Stage::Calling(_) => self.call_result(conv, late)?.map_or(Ok(()), |reply| Err(reply.into())),
            Stage::Briefing if late => Err(self.acknowledgement(conv, Verb::Pickup)?.into()),
            Stage::Briefing => Ok(()),
            Stage::Looking(taking) => {
                if let Some(sig) = self.look(conv, taking)? {
                    (job.stage, job.deadline) = (Stage::Hitting(sig, taking.clone()), self.now + ANSWER_WAIT_MS);
                }
                Ok(())
            }
            Stage::Agreed(hit) => match self.ledger.deal(&deal_id(conv, *hit))? {
                Some(deal) if late || deal.status != DealStatus::Agreed || self.settings.manual_confirm => {
                    Err(self.dealt(deal)?.into())
                }
                _ => Ok(()),
            },
            Stage::Sent { .. } | Stage::PullingAll { .. } | Stage::Hitting(..) => {
                let cause = self.fault.clone().or(late.then(|| "The relay has not answered.".into()));
                for (tag, _) in job.waiters.extract_if(.., |_| cause.is_some()).collect::<Vec<_>>() {
                    let cause = cause.as_deref().unwrap_or_default();
                    let message = format!(
                        "It was sent, and the OUTCOME IS UNKNOWN. {cause} The handset keeps trying; see `odw status`."
                    );
                    self.answer_waiter(&job.stage, tag, Ok(Reply::not(Outcome::Unknown, "no_answer", message)));
                }
                Ok(())
            }
        }
    }

    fn call_result(&mut self, conv: ConvId, late: bool) -> Result<Option<Reply>, DiskError> {
        let view = self.view(conv)?;
        let (line, with) = (&self.lines[&conv], &view.with);
        Ok(match (line.close_reason(), &view.their_quote) {
            (Some(CloseReason::Declined), _) => {
                Some(Reply::not(Outcome::NoDeal, "declined", format!("{with} declined.")))
            }
            (Some(_), _) => Some(Reply::not(Outcome::NoDeal, "closed", format!("The line with {with} closed."))),
            (None, Some(quote)) => Some(Reply::ok(format!("{with} picked up. {quote}.{}", line.secrecy()))),
            (None, None) if !late => None,
            (None, None) if line.is_picked_up() => {
                Some(Reply::ok(format!("{with} picked up, and has not quoted yet.{}", line.secrecy())))
            }
            (None, None) => {
                let absent = |callee: Box<DealerView>| {
                    callee.barred.or((callee.status == Availability::Offline).then(|| "offline".into()))
                };
                let who =
                    self.dealer(line.peer)?.and_then(absent).map(|why| format!(", who is {why}")).unwrap_or_default();
                Some(Reply::ok(format!("Ringing {with}{who}. `odw tail` shows the pickup.{}", line.secrecy())))
            }
        })
    }

    /// Answers a job's waiters, and stores an outcome for any repeat. What failed or was refused may be tried again.
    pub(super) fn finish(&mut self, conv: ConvId, job: Job, stop: Stop) -> Result<(), DiskError> {
        let is_final = matches!(&stop, Stop::Answered(reply) if !matches!(reply.outcome, Outcome::Refused | Outcome::NeedsApproval));
        if is_final && job.repeatable.as_ref().is_some_and(|repeatable| repeatable.id == self.lines[&conv].token) {
            self.line(conv).token = ConvId(self.draw()).to_string();
        }
        let result = match stop {
            Stop::Disk(error) => return Err(error),
            Stop::Wait => unreachable!("only a request that has not started waits"),
            Stop::Failed(error) => Err(error),
            Stop::Answered(reply) => Ok(Reply { line: Some(self.view(conv)?), ..*reply }),
        };
        if let (Some(Repeatable { id, request }), Ok(reply)) = (&job.repeatable, &result)
            && is_final
        {
            self.ledger.add_request(id, request, reply)?;
        }
        for (tag, _) in job.waiters {
            self.answer_waiter(&job.stage, tag, result.clone());
        }
        Ok(())
    }

    /// A pull of every quote waits on many lines, and is answered once.
    fn answer_waiter(&mut self, stage: &Stage, tag: Tag, result: Result<Reply, Error>) {
        if matches!(stage, Stage::PullingAll { .. }) {
            let jobs = self.lines.values_mut().flat_map(|line| &mut line.jobs);
            jobs.for_each(|job| job.waiters.retain(|(waiting, _)| *waiting != tag));
        }
        self.answer(tag, result);
    }
}

/// A relay's refusal, for the person who asked. The words are the relay's, so they are made inert.
pub fn refusal(reject: &Reject) -> Stop {
    let code = reject.plain_code();
    let reason = odw_protocol::text::excerpt(&reject.error, 200);
    let message = format!("The relay refused it ({code}): {reason}. Nothing was recorded.");
    match code.as_str() {
        "rate_limited" | "halted" | "mandate_invalid" | "suspended" => {
            Reply::not(Outcome::Refused, &code, message).into()
        }
        _ => Error::new(&code, message).into(),
    }
}
