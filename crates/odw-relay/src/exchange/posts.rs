//! Registry documents, and what they do to conversations that are open.

use odw_chain::EvmLink;
use odw_disk::DiskError;
use odw_protocol::{
    Json, PublicKey, Refusal,
    document::{Agent, Axe, Desk, Document, Ground, HaltAll, Posture, Revoke, Suspension},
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
    Axe(Axe),
    Suspension(Suspension),
    /// The wallet's own signature is still to be checked.
    Link(EvmLink),
}

impl Post {
    /// Reads any document that can be posted.
    pub fn read(signed: &Json) -> Result<Self, Refusal> {
        match signed.get("v").and_then(Json::as_str).unwrap_or_default() {
            Desk::V => Desk::verify(signed).map(Self::Desk),
            Agent::V => Agent::verify(signed).map(Self::Agent),
            HaltAll::V => HaltAll::verify(signed).map(Self::Halt),
            Revoke::V => Revoke::verify(signed).map(Self::Revoke),
            Posture::V => Posture::verify(signed).map(Self::Posture),
            Axe::V => Axe::verify(signed).map(Self::Axe),
            Suspension::V => Suspension::verify(signed).map(Self::Suspension),
            _ => EvmLink::read(signed).map(Self::Link),
        }
    }
}

impl Exchange {
    /// Puts a document in force. A refused one changes nothing.
    pub fn register(&mut self, post: Post, document: &Json) -> Result<(), Failure> {
        let (kind, signer, subject, ts) = match &post {
            Post::Link(link) => {
                self.check_not_suspended(link.ed_pk)?;
                return self.registry.link(&mut self.journal, link, document);
            }
            Post::Axe(axe) => (Axe::V, axe.signer(), axe.instrument.clone(), axe.ts),
            Post::Suspension(order) => (Suspension::V, order.signer(), order.operator_pk.to_string(), order.ts),
            Post::Desk(desk) => (Desk::V, desk.signer(), String::new(), desk.ts),
            Post::Agent(agent) => (Agent::V, agent.signer(), String::new(), agent.ts),
            Post::Halt(halt) => (HaltAll::V, halt.signer(), halt.agent_pk.to_string(), halt.ts),
            Post::Revoke(revoke) => (Revoke::V, revoke.signer(), revoke.mandate_nonce.clone(), revoke.ts),
            Post::Posture(posture) => (Posture::V, posture.signer(), String::new(), posture.ts),
        };
        // Whoever has stolen a suspended key may still stop things, and start none.
        if !matches!(post, Post::Halt(HaltAll { halted: true, .. }) | Post::Revoke(_) | Post::Suspension(_)) {
            self.check_not_suspended(signer)?;
        }
        self.check_time(ts)?;
        if let Post::Halt(HaltAll { halted: false, restored_at, .. }) = post {
            self.check_start(ts, restored_at)?;
        }
        if self.journal.last_document(kind, signer, &subject)?.is_some_and(|last| ts <= last) {
            return Err(Refusal::StaleDocument("`ts` must be later than that of the last such document").into());
        }
        match post {
            Post::Desk(desk) => self.registry.take_code(&self.journal, desk, document)?,
            Post::Agent(agent) => {
                let binding = self.registry.consider_post(&self.journal, agent, self.now)?;
                if binding.standing.suspended {
                    return Err(Refusal::Suspended.into());
                }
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
            Post::Axe(axe) => {
                let code = self.registry.code(&self.journal, signer)?;
                self.journal.set_axe(&code, &axe, document)?;
            }
            Post::Suspension(order) => self.suspend(&order, false)?,
            Post::Posture(_) => self.registry.set_posture(&self.journal, signer, document)?,
        }
        Ok(self.journal.add_document(kind, signer, &subject, ts, document)?)
    }

    fn check_not_suspended(&mut self, key: PublicKey) -> Result<(), Failure> {
        let standing = self.registry.standing(&self.journal, key, self.now)?.unwrap_or_default();
        if standing.suspended { Err(Refusal::Suspended.into()) } else { Ok(()) }
    }

    /// Suspends or reinstates a desk on the carrier's own order, and publishes that under the relay's key.
    pub fn suspend_as_carrier(&mut self, code: &str, ground: Ground, suspended: bool) -> Result<(), Failure> {
        let operator_pk = self
            .journal
            .holder(code)?
            .filter(|_| !code.contains('/'))
            .ok_or(Refusal::WrongState("no desk has that dealing code"))?;
        let code = self.registry.code(&self.journal, operator_pk)?;
        let order = Suspension { signer_pk: self.key.public(), operator_pk, code, ground, suspended, ts: self.now };
        self.suspend(&order, true)?;
        Ok(self.journal.add_document(
            Suspension::V,
            order.signer_pk,
            &operator_pk.to_string(),
            order.ts,
            &order.sign(&self.key),
        )?)
    }

    pub(super) fn suspend(&mut self, order: &Suspension, is_carriers: bool) -> Result<(), Failure> {
        self.registry.suspend(&self.journal, order, is_carriers)?;
        let keys = self.journal.agents_of(order.operator_pk)?.into_iter().chain([order.operator_pk]);
        Ok(keys.filter(|_| order.suspended).try_for_each(|key| self.kill_quotes(key, true))?)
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
