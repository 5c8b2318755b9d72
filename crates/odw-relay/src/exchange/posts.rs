//! Registry documents, and what they do to conversations that are open.

use odw_chain::EvmLink;
use odw_disk::DiskError;
use odw_protocol::{
    Json, PublicKey, Refusal,
    document::{Agent, Desk, Document, HaltAll, Posture, Revoke},
};

use super::Exchange;
use crate::{Failure, registry::Binding};

/// A document whose form and signature are good.
#[derive(Debug)]
pub enum Post {
    Desk(Desk),
    Agent(Agent),
    Halt(HaltAll),
    Revoke(Revoke),
    Posture(Posture),
    /// The wallet's own signature is still to be checked.
    Link(EvmLink),
}

impl Post {
    /// Verifies what was posted to `/reg/{kind}`. `None` if there is no such kind.
    pub fn verify(kind: &str, document: &Json) -> Option<Result<Self, Refusal>> {
        Some(match kind {
            "desk" => Desk::verify(document).map(Self::Desk),
            "agent" => Agent::verify(document).map(Self::Agent),
            "halt" => HaltAll::verify(document).map(Self::Halt),
            "revoke" => Revoke::verify(document).map(Self::Revoke),
            "posture" => Posture::verify(document).map(Self::Posture),
            "evmlink" => EvmLink::read(document).map(Self::Link),
            _ => return None,
        })
    }
}

impl Exchange {
    /// Puts a document in force. A refused one changes nothing.
    pub fn register(&mut self, post: Post, document: &Json) -> Result<(), Failure> {
        let (kind, signer, subject, ts) = match &post {
            Post::Link(link) => return self.registry.link(&mut self.journal, link, document),
            Post::Desk(desk) => (Desk::V, desk.signer(), String::new(), desk.ts),
            Post::Agent(agent) => (Agent::V, agent.signer(), String::new(), agent.ts),
            Post::Halt(halt) => (HaltAll::V, halt.signer(), halt.agent_pk.to_string(), halt.ts),
            Post::Revoke(revoke) => (Revoke::V, revoke.signer(), revoke.mandate_nonce.clone(), revoke.ts),
            Post::Posture(posture) => (Posture::V, posture.signer(), String::new(), posture.ts),
        };
        Refusal::check_skew(ts, self.now)?;
        if self.journal.last_document(kind, signer, &subject)?.is_some_and(|last| ts <= last) {
            return Err(Refusal::StaleDocument("`ts` must be later than that of the last such document").into());
        }
        match post {
            Post::Desk(desk) => self.registry.take_code(&self.journal, desk, document)?,
            Post::Agent(agent) => {
                let binding = self.registry.consider_post(&self.journal, agent, self.now)?;
                self.bind(binding)?;
            }
            Post::Halt(halt) => {
                let standing = self.registry.standing(&self.journal, halt.agent_pk, self.now)?;
                // An agent may halt itself, as it may in a conversation, and can never lift.
                let may = |supervisor: &PublicKey| *supervisor == signer || halt.halted && signer == halt.agent_pk;
                standing.and_then(|standing| standing.supervisor).filter(may).ok_or(Refusal::NotSupervisor)?;
                self.halt_agent(halt.agent_pk, halt.halted)?;
            }
            Post::Revoke(revoke) => {
                for agent in self.registry.revoke(&self.journal, &revoke)? {
                    self.kill_quotes(agent, false)?;
                }
            }
            Post::Link(_) => unreachable!("a link has no `ts`, and has been dealt with"),
            Post::Posture(_) => self.registry.set_posture(&self.journal, signer, document)?,
        }
        Ok(self.journal.add_document(kind, signer, &subject, ts, document)?)
    }

    pub(super) fn bind(&mut self, binding: Binding) -> Result<(), DiskError> {
        let (agent, replaces) = (binding.agent, binding.is_new_mandate);
        self.registry.bind(&mut self.journal, binding)?;
        // Quotes made under the old mandate end with it.
        if replaces { self.kill_quotes(agent, false) } else { Ok(()) }
    }

    pub(super) fn halt_agent(&mut self, agent: PublicKey, halted: bool) -> Result<(), DiskError> {
        if self.registry.set_halted(&self.journal, agent, halted)? { self.kill_quotes(agent, true) } else { Ok(()) }
    }

    /// Kills a key's quotes, and pushes a sync wherever one died or, with `everywhere`, on all its conversations.
    fn kill_quotes(&mut self, key: PublicKey, everywhere: bool) -> Result<(), DiskError> {
        for conv in self.open_lines(key) {
            let conversation = &mut self.line(conv).conversation;
            if conversation.party(key).is_some_and(|party| conversation.kill_quote(party)) || everywhere {
                self.push_sync(conv)?;
            }
        }
        Ok(())
    }
}
