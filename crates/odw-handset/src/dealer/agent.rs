//! An agent's side of supervision: its papers, the heartbeat and the disconnect posture, and approvals.

use std::collections::BTreeMap;

use odw_chain::{B256, Tick};
use odw_disk::DiskError;
use odw_protocol::{
    Amount, ConvId, Millis, Side,
    document::{Document, Posture},
    object,
    verb::Verb,
};
use serde::{Deserialize, Serialize};

use super::{
    Answered, Dealer, Link, Output, Query, Stop,
    channel::{HEARTBEAT_EVERY_MS, Heartbeat, Note, Stops},
    limits::{Intent, refused},
};
use crate::{
    Ledger,
    api::{AgentReport, DealStatus, Happening, Outcome, Reply, Waiting},
    chores::Chore,
    policy::{Decision, Papers, posture},
    profile::AgentSettings,
};

/// Three missed heartbeats.
const SUPERVISION_LAPSES_MS: Millis = 3 * HEARTBEAT_EVERY_MS;
/// How long a request waits for the first heartbeat after connecting.
const FIRST_HEARTBEAT_MS: Millis = 1_500;
/// How long a question, and then its answer, stands.
const APPROVAL_LASTS_MS: Millis = 600_000;
const WAITING_MAX_QUESTIONS: usize = 10;
/// Questions can quote long terms, and all of them must fit one note.
const WAITING_MAX_BYTES: usize = 6_000;

/// A deal that needs a person's yes.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Question {
    id: String,
    conv: ConvId,
    what: String,
    answer: Option<bool>,
    lapses_at: Millis,
}

#[derive(Debug)]
pub struct Agent {
    pub papers: Papers,
    posture: Posture,
    pub stops: Stops,
    questions: Vec<Question>,
    /// The date of the last heartbeat, so that an old one cannot be replayed.
    last_beat: Millis,
    /// The local time at which supervision lapses. `None` once it has.
    pub lapses_at: Option<Millis>,
    /// Until this local time, requests wait for the first heartbeat of a connection.
    pub expects_until: Option<Millis>,
    /// Each feed's last price, and whether another has been asked for.
    pub prices: BTreeMap<B256, (Option<Answered<Tick>>, bool)>,
}

impl Agent {
    /// The profile's papers, or the later ones that the ledger holds.
    pub fn load(settings: &AgentSettings, own: odw_protocol::PublicKey, ledger: &Ledger) -> Result<Self, DiskError> {
        let posture =
            read_posture(&settings.posture, &settings.papers).filter(|_| settings.papers.policy.agent_pk == own);
        let mut agent = Self {
            papers: settings.papers.clone(),
            posture: posture
                .ok_or_else(|| DiskError::at("profile.json", "its policy or posture was not signed for this key"))?,
            questions: ledger.fact("questions")?,
            stops: ledger.fact("stops")?,
            last_beat: 0,
            lapses_at: None,
            expects_until: None,
            prices: BTreeMap::new(),
        };
        agent.adopt(ledger.fact("papers")?, ledger.fact::<Option<String>>("posture")?.as_deref());
        Ok(agent)
    }

    /// Takes what is newer, and from our operator. Returns whether the papers and the posture changed.
    fn adopt(&mut self, papers: Option<Papers>, posture: Option<&str>) -> (bool, bool) {
        let (held, between) = (&self.papers, |papers: &Papers| (papers.policy.operator_pk, papers.policy.agent_pk));
        let posture = posture.and_then(|signed| read_posture(signed, held)).filter(|new| new.ts > self.posture.ts);
        let papers = papers.filter(|new| between(new) == between(held) && new.policy.ts > held.policy.ts);
        (papers.map(|new| self.papers = new).is_some(), posture.map(|new| self.posture = new).is_some())
    }

    pub fn is_stopped(&self) -> bool {
        self.stops.halted || self.stops.revoke(&self.papers)
    }

    pub fn is_supervised(&self) -> bool {
        self.lapses_at.is_some()
    }

    /// Whether this step of the posture is in force.
    pub fn forbids(&self, step: &str) -> bool {
        !self.is_supervised() && self.posture.on_disconnect.iter().any(|published| published == step)
    }

    pub fn awaits_heartbeat(&self) -> bool {
        self.expects_until.is_some() && !self.posture.on_disconnect.is_empty()
    }
}

fn read_posture(signed: &str, papers: &Papers) -> Option<Posture> {
    Posture::verify(&signed.parse().ok()?).ok().filter(|posture| posture.operator_pk == papers.policy.operator_pk)
}

impl Dealer {
    /// Asks for a heartbeat, on connecting.
    pub(super) fn greet_operator(&mut self) -> Result<(), DiskError> {
        if let Some(agent) = self.agent.as_mut().filter(|agent| !agent.is_supervised()) {
            agent.expects_until = Some(self.now + FIRST_HEARTBEAT_MS);
        }
        self.report_to_operator()
    }

    pub(super) fn report_to_operator(&mut self) -> Result<(), DiskError> {
        let (ts, Some(limits)) = (self.relay_now(), self.limits_left()?) else { return Ok(()) };
        let stuck = self
            .ledger
            .pending_deals()?
            .into_iter()
            .filter(|deal| deal.status != DealStatus::Agreed)
            .take(WAITING_MAX_QUESTIONS);
        let mut waiting = Vec::new();
        for deal in stuck {
            let what = format!(
                "write off the unconfirmed hit on {} {} at {} with {}",
                deal.qty,
                deal.instrument,
                deal.price,
                self.name(deal.counterparty)?
            );
            waiting.push(Waiting { id: deal.deal_id, what });
        }
        let agent = self.agent.as_ref().expect("only an agent has limits");
        let open = agent.questions.iter().filter(|question| question.answer.is_none() && ts < question.lapses_at);
        waiting.extend(open.map(|question| Waiting { id: question.id.clone(), what: question.what.clone() }));
        let report = AgentReport {
            ts,
            policy_ts: agent.papers.policy.ts,
            limits,
            positions: self.book.positions.clone(),
            waiting,
        };
        let (policy, wants_heartbeat) = (agent.papers.policy.clone(), !agent.is_supervised());
        self.send_note(&policy, &Note::Report { report: Box::new(report), wants_heartbeat });
        Ok(())
    }

    pub(super) fn receive_heartbeat(&mut self, beat: Heartbeat) -> Result<(), DiskError> {
        let age = self.relay_now().saturating_sub(beat.ts);
        let Some(agent) = self.agent.as_mut().filter(|agent| beat.ts > agent.last_beat && age < SUPERVISION_LAPSES_MS)
        else {
            return Ok(());
        };
        (agent.last_beat, agent.lapses_at, agent.expects_until) =
            (beat.ts, Some(self.now + SUPERVISION_LAPSES_MS - age), None);
        let (has_new_papers, has_new_posture) = agent.adopt(beat.papers.map(|papers| *papers), beat.posture.as_deref());
        let papers = agent.papers.clone();
        self.stop(beat.stops)?;
        if has_new_posture {
            self.ledger.set_fact("posture", &beat.posture)?;
        }
        if has_new_papers {
            // They were priced under the old limits.
            self.pull_all_quotes();
            self.ledger.set_fact("papers", &papers)?;
        }
        if self
            .ledger
            .listing(self.key.public())?
            .is_some_and(|listing| listing.mandate.as_ref() != Some(&papers.policy.mandate))
        {
            self.outputs.push(Output::Chore(None, Chore::Countersign(Box::new(papers.clone()))));
            self.look_up(Query::Key(self.key.public()));
        }
        let ours = |decision: &Decision| {
            (decision.operator_pk, decision.agent_pk) == (papers.policy.operator_pk, papers.policy.agent_pk)
        };
        for decision in
            beat.decisions.iter().filter_map(|signed| Decision::verify(&signed.parse().ok()?).ok()).filter(ours)
        {
            self.receive_decision(&decision)?;
        }
        self.report_to_operator()
    }

    /// Takes in a halt, its lift or a revocation, whichever is later than what we hold.
    pub(super) fn stop(&mut self, told: Stops) -> Result<(), DiskError> {
        let Some(agent) = &mut self.agent else { return Ok(()) };
        let later = if told.since > agent.stops.since { told } else { agent.stops };
        let stops = Stops { revoked_through: told.revoked_through.max(agent.stops.revoked_through), ..later };

        if std::mem::replace(&mut agent.stops, stops) == stops {
            return Ok(());
        }
        if agent.is_stopped() {
            self.pull_all_quotes();
        }
        self.ledger.set_fact("stops", &stops)
    }

    fn receive_decision(&mut self, decision: &Decision) -> Result<(), DiskError> {
        if let Some(deal) = self.ledger.deal(&decision.id)?.filter(|_| decision.granted) {
            return self.write_off(deal).map(drop);
        }
        let (now, questions) =
            (self.relay_now(), &mut self.agent.as_mut().expect("only an agent hears decisions").questions);
        let Some(question) =
            questions.iter_mut().find(|question| question.id == decision.id && question.answer.is_none())
        else {
            return Ok(());
        };
        (question.answer, question.lapses_at) = (Some(decision.granted), now + APPROVAL_LASTS_MS);
        let conv = question.conv;
        let message = match decision.granted {
            true => format!("APPROVED, once: request {}. Make the same request again.", question.id),
            false => format!("DENIED: request {}.", question.id),
        };
        // It can quote the counterparty's terms.
        let what = Some(question.what.clone());
        self.ledger.set_fact("questions", questions)?;
        self.note(conv, Happening::Approval, false, now, |event| {
            (event.message, event.untrusted_text.text) = (message, what)
        })
    }

    /// Carries out the disconnect posture once the heartbeat has stopped.
    pub(super) fn watch_heartbeat(&mut self) {
        let now = self.now;
        let Some(agent) = &mut self.agent else { return };
        agent.expects_until.take_if(|until| *until <= now);
        if agent.lapses_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let (pulls, holds) = (agent.forbids(posture::OFF), agent.forbids(posture::CHECKING));
        if pulls {
            self.pull_all_quotes();
        }
        let open = self.lines.values().filter(|line| {
            holds && self.link == Link::Live && line.is_picked_up() && !line.is_closed() && !line.is_service()
        });
        for conv in open.map(|line| line.conv).collect::<Vec<_>>() {
            let _ = self.send(conv, Verb::Checking, object! {}, None);
        }
    }

    /// Lets through a deal that is small enough, or that a person has approved; one yes serves once. `shown` is how the
    /// request states its prices.
    pub(super) fn check_approval(
        &mut self,
        intent: &Intent<'_>,
        usd: Amount,
        shown: [Option<Amount>; 2],
    ) -> Result<bool, Stop> {
        let Some(above) = self
            .agent
            .as_ref()
            .and_then(|agent| agent.papers.policy.limits.approve_above_usd)
            .filter(|above| usd > *above)
        else {
            return Ok(false);
        };
        let (view, now, id) = (self.view(intent.conv)?, self.relay_now(), odw_protocol::ConvId(self.draw()).short());
        let sides = Intent { prices: shown, ..*intent }
            .sides()
            .map(|(side, price)| format!("{} at {price}", if side == Side::Buy { "buy" } else { "sell" }))
            .collect::<Vec<_>>();
        let (how, instrument) = (
            if intent.is_quote { "quote to" } else { "deal with" },
            view.instrument.map(|name| name.to_string()).unwrap_or_default(),
        );
        let terms = intent.product.on_the_wire().map(|terms| format!(" on terms {terms}")).unwrap_or_default();
        let what = format!("{how} {} in {} {instrument}: {} or better{terms}", view.with, intent.qty, sides.join(", "));
        let questions = &mut self.agent.as_mut().expect("only an agent has a policy").questions;
        questions.retain(|question| now < question.lapses_at);
        let at = questions.iter().position(|question| question.conv == intent.conv && question.what == what);
        let id = match at.map(|at| (at, questions[at].answer)) {
            Some((at, Some(true))) => {
                questions.remove(at);
                return Ok(self.ledger.set_fact("questions", questions).map(|()| true)?);
            }
            Some((_, Some(false))) => return Err(refused("approval", "your operator said no to this")),
            Some((at, None)) => questions[at].id.clone(),
            None if questions.len() >= WAITING_MAX_QUESTIONS
                || questions.iter().map(|question| question.what.len()).sum::<usize>() > WAITING_MAX_BYTES =>
            {
                return Err(refused("approval", "too many of your requests already wait for a person"));
            }
            None => {
                questions.push(Question {
                    id: id.clone(),
                    conv: intent.conv,
                    what,
                    answer: None,
                    lapses_at: now + APPROVAL_LASTS_MS,
                });
                self.ledger.set_fact("questions", questions)?;
                self.report_to_operator()?;
                id
            }
        };
        let message = format!(
            "NEEDS APPROVAL: this deal is worth {} USD, and a person must approve any above {}. Nothing was sent. Once your \
             operator has run `odw approve {id}`, which `odw tail` shows, make the same request again.",
            usd.as_money(),
            above.as_money()
        );
        Err(Reply::not(Outcome::NeedsApproval, "approval", message).into())
    }
}
