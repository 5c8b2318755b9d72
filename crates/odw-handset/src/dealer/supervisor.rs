//! An operator's side of supervision: the heartbeat, its agents' reports, and halting them.

use std::collections::{BTreeMap, BTreeSet};

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Json, Millis, PublicKey,
    document::{Document, HaltAll, Posture},
    object,
    verb::Verb,
};

use super::{
    Dealer, Output, Query, Stop, Tag,
    channel::{HEARTBEAT_EVERY_MS, Heartbeat, Note, Stops},
    jobs::Stage,
};
use crate::{
    Error,
    api::{AgentReport, AgentView, Halt, Happening, Reply},
    chores::Chore,
    policy::{Decision, Papers, Policy},
};

#[derive(Debug)]
struct Ward {
    papers: Papers,
    report: Option<AgentReport>,
    /// Signed decisions, by the id that they answer, until the agent stops asking.
    decisions: BTreeMap<String, String>,
}

/// The fact that lists agents who were halted while the key was locked, so that the relay could not be told.
const HALTS_OWED: &str = "halts_owed";

/// Our agents.
#[derive(Debug, Default)]
pub struct Wards {
    all: BTreeMap<PublicKey, Ward>,
    stops: BTreeMap<PublicKey, Stops>,
    /// Papers that later ones have replaced, until their mandates expire. A relay that never saw one bound, or
    /// has lost it, takes it as good.
    replaced: Vec<Papers>,
    /// The nonces of revoked mandates whose papers we may lack.
    also_revoked: BTreeSet<String>,
    posture: Option<String>,
    last_beat: Millis,
    pub next_beat: Option<Millis>,
}

impl Wards {
    pub fn load(ledger: &crate::Ledger) -> Result<Self, DiskError> {
        let mut wards = Self {
            posture: ledger.fact("posture")?,
            stops: ledger.fact("agents_stops")?,
            replaced: ledger.fact("agents_replaced")?,
            also_revoked: ledger.fact("nonces_revoked")?,
            ..Self::default()
        };
        ledger.fact::<Vec<Papers>>("agents")?.into_iter().for_each(|papers| wards.put(papers));
        Ok(wards)
    }

    /// For a desk whose handset is not running, and so does not know relay time.
    pub fn halt_in(ledger: &crate::Ledger, agents: &[PublicKey]) -> Result<(), DiskError> {
        let mut stops = Self::load(ledger)?.stops;
        agents.iter().for_each(|agent| stops.entry(*agent).or_default().halt(0));
        ledger.set_fact(HALTS_OWED, &(&ledger.fact::<BTreeSet<_>>(HALTS_OWED)? | &agents.iter().copied().collect()))?;
        ledger.set_fact("agents_stops", &stops)
    }

    fn put(&mut self, papers: Papers) {
        let report = self.all.remove(&papers.policy.agent_pk).and_then(|ward| ward.report);
        self.all.insert(papers.policy.agent_pk, Ward { papers, report, decisions: BTreeMap::new() });
    }

    pub fn papers(&self, agent: PublicKey) -> Option<&Papers> {
        self.all.get(&agent).map(|ward| &ward.papers)
    }

    pub fn keys(&self) -> Vec<PublicKey> {
        self.all.keys().copied().collect()
    }

    pub fn posture(&self) -> Option<Posture> {
        Posture::verify(&self.posture.as_ref()?.parse().ok()?).ok()
    }

    /// The papers that we have revoked, and not renewed.
    pub fn revoked(&self) -> Vec<Papers> {
        self.all.values().map(|ward| &ward.papers).filter(|papers| self.is_revoked(papers)).cloned().collect()
    }

    /// The nonce of each mandate that we have revoked, even if its agent has a new one.
    pub fn revoked_nonces(&self) -> BTreeSet<String> {
        let all = self.all.values().map(|ward| &ward.papers).chain(&self.replaced);
        let nonces = all.filter(|papers| self.is_revoked(papers)).map(|papers| &papers.mandate.nonce);
        nonces.chain(&self.also_revoked).cloned().collect()
    }

    fn is_revoked(&self, papers: &Papers) -> bool {
        self.stops.get(&papers.policy.agent_pk).is_some_and(|stops| stops.revoke(papers))
    }

    fn named(&self, typed: &str) -> Result<&Papers, Error> {
        self.all
            .values()
            .map(|ward| &ward.papers)
            .find(|papers| papers.answers_to(typed))
            .ok_or_else(|| Papers::no_such_agent(typed))
    }
}

impl Dealer {
    pub(super) fn beat(&mut self) {
        if self.wards.all.is_empty() || !self.is_connected() {
            self.wards.next_beat = None;
        } else if self.wards.next_beat.is_none_or(|due| due <= self.now) {
            self.wards.next_beat = Some(self.now + HEARTBEAT_EVERY_MS);
            self.wards.keys().into_iter().for_each(|agent| self.send_heartbeat(agent));
        }
    }

    /// Each connection repeats them until they are lifted, since nobody waits to see one fail.
    pub(super) fn send_halts_owed(&mut self) -> Result<(), DiskError> {
        let (agents, now): (Vec<PublicKey>, _) = (self.ledger.fact(HALTS_OWED)?, self.relay_now());
        self.outputs.extend((!agents.is_empty()).then_some(Output::Chore(None, Chore::HaltOwed(agents, now))));
        Ok(())
    }

    fn send_heartbeat(&mut self, agent: PublicKey) {
        self.wards.last_beat = self.relay_now().max(self.wards.last_beat + 1);
        let (ward, stops) = (&self.wards.all[&agent], self.wards.stops.get(&agent).copied().unwrap_or_default());
        let lacks_papers = ward.report.as_ref().is_none_or(|report| report.policy_ts < ward.papers.policy.ts);
        let (papers, decisions) =
            (lacks_papers.then(|| Box::new(ward.papers.clone())), ward.decisions.values().cloned().collect());
        let beat =
            Heartbeat { ts: self.wards.last_beat, stops, posture: self.wards.posture.clone(), papers, decisions };
        self.send_note(&ward.papers.policy.clone(), &Note::Heartbeat(beat));
    }

    /// Changes what stops some agents, and tells them.
    fn change_stops(&mut self, agents: &[PublicKey], change: impl Fn(&mut Stops, &Papers)) -> Result<(), DiskError> {
        for agent in agents {
            let Some(ward) = self.wards.all.get(agent) else { continue };
            change(self.wards.stops.entry(*agent).or_default(), &ward.papers);
            self.send_heartbeat(*agent);
        }
        self.ledger.set_fact("agents_stops", &self.wards.stops)
    }

    pub(super) fn receive_agent_report(
        &mut self,
        agent: PublicKey,
        report: AgentReport,
        wants_heartbeat: bool,
    ) -> Result<(), DiskError> {
        let is_newer =
            |ward: &&mut Ward| ward.report.as_ref().is_none_or(|old| old.ts <= report.ts + HEARTBEAT_EVERY_MS);
        let Some(ward) = self.wards.all.get_mut(&agent).filter(is_newer) else { return Ok(()) };
        ward.decisions.retain(|id, _| report.waiting.iter().any(|waiting| waiting.id == *id));
        let known = ward.report.replace(report.clone()).map(|old| old.waiting).unwrap_or_default();
        let handle = ward.papers.policy.handle.clone();
        for waiting in report.waiting.iter().filter(|waiting| !known.contains(waiting)) {
            self.note(ConvId([0; 8]), Happening::Approval, false, report.ts, |event| {
                event.message = format!("Agent {handle} waits for you; `odw approve` shows what for.");
                (event.counterparty, event.untrusted_text.text) = (agent, Some(waiting.what.clone()));
            })?;
        }
        if wants_heartbeat {
            self.send_heartbeat(agent);
        }
        Ok(())
    }

    /// Takes a policy, a posture, a lift or a decision. Only the operator's own signature is accepted, so a client of the
    /// socket cannot widen an agent's powers without the passphrase.
    pub(super) fn instruct(&mut self, signed: &str) -> Result<Reply, Stop> {
        self.settings.check_is_desk()?;
        let (own, document) = (self.key.public(), signed.parse::<Json>().map_err(Error::usage)?);
        let unsigned =
            || Error::new("bad_signature", "that is not a policy, posture or decision that this desk signed");
        let agent = match document.get("v").and_then(Json::as_str) {
            Some(Policy::V) => {
                let papers = Some(Papers::try_from(signed.to_owned())?)
                    .filter(|papers| papers.policy.operator_pk == own)
                    .ok_or_else(unsigned)?;
                let agent = papers.policy.agent_pk;
                if self.wards.papers(agent).is_some_and(|held| held.policy.ts > papers.policy.ts) {
                    return Err(Error::new("stale_document", "a later policy has replaced that one").into());
                }
                let (now, old) = (self.relay_now(), self.wards.papers(agent).filter(|old| **old != papers).cloned());
                self.wards.replaced.extend(old);
                self.wards.replaced.retain(|old| now <= old.mandate.valid_until);
                self.ledger.set_fact("agents_replaced", &self.wards.replaced)?;
                self.wards.put(papers);
                self.ledger
                    .set_fact("agents", &self.wards.all.values().map(|ward| &ward.papers).collect::<Vec<_>>())?;
                self.look_up(Query::Key(agent));
                agent
            }
            Some(Posture::V) => {
                Posture::verify(&document).ok().filter(|posture| posture.operator_pk == own).ok_or_else(unsigned)?;
                (self.wards.posture, self.wards.next_beat) = (Some(signed.into()), None);
                self.ledger.set_fact("posture", &self.wards.posture)?;
                return Ok(Reply::ok("The posture goes to every agent."));
            }
            Some(HaltAll::V) => {
                let order =
                    HaltAll::verify(&document).ok().filter(|order| order.operator_pk == own).ok_or_else(unsigned)?;
                let is_fresh = odw_protocol::Refusal::check_skew(order.ts, self.relay_now()).is_ok();
                let apply = |stops: &mut Stops, _: &Papers| {
                    if is_fresh && order.ts >= stops.since {
                        (stops.halted, stops.since) = (order.halted, order.ts + 1);
                    }
                };
                self.change_stops(&[order.agent_pk], apply)?;
                let mut owed: BTreeSet<PublicKey> = self.ledger.fact(HALTS_OWED)?;
                owed.retain(|agent| self.wards.stops.get(agent).is_some_and(|stops| stops.halted));
                self.ledger.set_fact(HALTS_OWED, &owed)?;
                return Ok(Reply::ok("The agent is told."));
            }
            _ => {
                let decision = Decision::verify(&document)
                    .ok()
                    .filter(|decision| decision.operator_pk == own)
                    .ok_or_else(unsigned)?;
                self.wards
                    .all
                    .get_mut(&decision.agent_pk)
                    .ok_or_else(unsigned)?
                    .decisions
                    .insert(decision.id, signed.into());
                decision.agent_pk
            }
        };
        self.send_heartbeat(agent);
        Ok(Reply::ok(match self.current_report(agent) {
            Some(_) => "It is on its way to the agent.",
            None => "The agent's handset is not running; this reaches it when both handsets are.",
        }))
    }

    fn current_report(&self, agent: PublicKey) -> Option<&AgentReport> {
        self.wards
            .all
            .get(&agent)?
            .report
            .as_ref()
            .filter(|report| self.relay_now().saturating_sub(report.ts) <= 2 * HEARTBEAT_EVERY_MS)
    }

    pub(super) fn agent_views(&self) -> Result<Vec<AgentView>, DiskError> {
        let view = |(pk, ward): (&PublicKey, &Ward)| {
            let (halted, revoked) =
                self.ledger.listing(*pk)?.map(|listing| (listing.halted, listing.revoked)).unwrap_or_default();
            let (handle, papers, report) =
                (ward.papers.policy.handle.clone(), ward.papers.clone(), self.current_report(*pk).cloned());
            Ok(AgentView { handle, pk: *pk, papers, halted, revoked, report })
        };
        self.wards.all.iter().map(view).collect()
    }

    pub(super) fn start_revoke(&mut self, tag: Tag, agent: &str) -> Result<(), Stop> {
        self.settings.check_is_desk()?;
        let papers = Box::new(self.wards.named(agent)?.clone());
        self.change_stops(&[papers.policy.agent_pk], |stops, papers| stops.revoked_through = papers.policy.ts)?;
        let earlier = self.wards.replaced.iter().filter(|old| old.policy.agent_pk == papers.policy.agent_pk);
        let earlier = earlier.map(|old| old.mandate.nonce.clone()).collect();
        self.outputs.push(Output::Revoke(tag, papers, earlier));
        Ok(())
    }

    pub(super) fn receive_revoked(&mut self, nonce: String) -> Result<(), DiskError> {
        self.wards.also_revoked.insert(nonce);
        self.ledger.set_fact("nonces_revoked", &self.wards.also_revoked)
    }

    /// A desk halts its agents, and an agent halts itself. Returns the job, if it is done by a frame on our own line.
    pub(super) fn start_halt(&mut self, tag: Tag, halt: &Halt) -> Result<Vec<(ConvId, Stage)>, Stop> {
        let agent = match &halt.agent {
            Some(typed) => self
                .settings
                .check_is_desk()
                .and_then(|()| self.wards.named(typed))
                .map(|papers| Some(papers.policy.agent_pk))?,
            None => None,
        };
        let chore = match &halt.line {
            Some(typed) => match self.find_any_line(typed, true, |line| agent.is_none() || line.ward == agent)? {
                conv if self.lines[&conv].ward.is_some() || agent.is_some() => Chore::HaltLine(conv, agent),
                conv => {
                    let sig =
                        self.send(conv, Verb::Halt, object! {"scope": "conv", "agent": self.key.public()}, None)?;
                    return Ok(vec![(conv, Stage::Sent { sig, verb: Verb::Halt, linger: 0 })]);
                }
            },
            None if self.agent.is_some() => Chore::Halt { agents: vec![self.key.public()], all: false },
            None => Chore::Halt {
                agents: agent.map_or_else(|| self.wards.keys(), |agent| vec![agent]),
                all: agent.is_none(),
            },
        };
        let (now, agents) =
            (self.relay_now(), if let Chore::Halt { agents, .. } = &chore { agents.clone() } else { Vec::new() });
        self.outputs.push(Output::Chore(Some(tag), chore));

        if let Some(mut own) = self.agent.as_ref().filter(|_| !agents.is_empty()).map(|agent| agent.stops) {
            own.halt(now);
            self.stop(own)?;
        }
        self.change_stops(&agents, |stops, _| stops.halt(now))?;
        Ok(Vec::new())
    }
}
