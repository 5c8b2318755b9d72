//! The private channel between an operator and each of its agents. The relay passes its notes on, and can neither read
//! nor forge them. Nothing is recorded or acknowledged: each heartbeat repeats whatever is still owed.

use odw_disk::DiskError;
use odw_protocol::{
    Millis, Nonce, PublicKey, SealKey,
    message::{Presence, ToRelay},
};
use serde::{Deserialize, Serialize};

use super::{Dealer, Output};
use crate::{
    api::AgentReport,
    policy::{Papers, Policy},
};

pub const HEARTBEAT_EVERY_MS: Millis = 5_000;

/// What stops an agent. The relay enforces it too; told directly, the agent stops even if the relay hides it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stops {
    pub halted: bool,
    /// When it was halted, or freed.
    pub since: Millis,
    /// Papers of this date or earlier are revoked.
    pub revoked_through: Millis,
}

impl Stops {
    pub fn halt(&mut self, now: Millis) {
        (self.halted, self.since) = (true, now.max(self.since + 1));
    }

    pub fn revoke(&self, papers: &Papers) -> bool {
        self.revoked_through >= papers.policy.ts
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub ts: Millis,
    pub stops: Stops,
    /// The desk's signed posture.
    pub posture: Option<String>,
    /// Papers that the agent lacks.
    pub papers: Option<Box<Papers>>,
    /// Signed answers to what it has asked.
    pub decisions: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Heartbeat(Heartbeat),
    Report { report: Box<AgentReport>, wants_heartbeat: bool },
}

fn context(from: PublicKey) -> String {
    format!("odw-note1|{from}")
}

impl Dealer {
    /// The other end of a policy's channel, and the key that we share with it.
    fn channel(&self, policy: &Policy) -> Option<(PublicKey, SealKey)> {
        let (other, half) = if self.agent.is_some() {
            (policy.operator_pk, policy.channel[0])
        } else {
            (policy.agent_pk, policy.channel[1])
        };
        Some((other, self.key.agree(half, "odw-supervision1")?))
    }

    pub(super) fn send_note(&mut self, policy: &Policy, note: &Note) {
        let Some((to, key)) = self.channel(policy).filter(|_| self.is_connected()) else {
            return;
        };
        let text = serde_json::to_string(note).expect("a note has string keys");
        let note = Some(key.seal(&context(self.key.public()), Nonce(self.draw()), &text));
        self.outputs.push(Output::Send(ToRelay::Presence(Presence { pk: Some(to), note, ..Presence::default() })));
    }

    pub(super) fn receive_note(&mut self, presence: &Presence) -> Result<(), DiskError> {
        let opened = || {
            let (from, sealed) = (presence.pk?, presence.note.as_ref()?);
            let papers = self.agent.as_ref().map(|agent| &agent.papers).or(self.wards.papers(from))?;
            let (_, key) = self.channel(&papers.policy).filter(|(other, _)| *other == from)?;
            Some((from, serde_json::from_str(&key.open(&context(from), sealed)?).ok()?))
        };
        match opened() {
            Some((_, Note::Heartbeat(beat))) => self.receive_heartbeat(beat),
            Some((from, Note::Report { report, wants_heartbeat })) => {
                self.receive_agent_report(from, *report, wants_heartbeat)
            }
            None => Ok(()),
        }
    }
}
