//! Who holds which key: desks, and the agents bound to them. Entries are read from the journal on demand.

mod tables;

use std::collections::HashMap;

use odw_chain::EvmLink;
use odw_disk::DiskError;
use odw_protocol::{
    Json, Millis, PublicKey, Refusal, Standing,
    document::{Agent, Desk, Document, Ground, Mandate, Revoke, Suspension},
};
use odw_sql::values;
use serde::{Deserialize, Serialize};
pub use tables::Feed;

use crate::{Failure, journal::Journal};

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Subscriber {
    Desk(DeskEntry),
    Agent(AgentEntry),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct DeskEntry {
    code: String,
    recovery_pk: Option<PublicKey>,
    /// Each ground on which it is suspended. Lifting one leaves the others.
    suspensions: Vec<Ground>,
    document: String,
    posture: Option<String>,
    link: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct AgentEntry {
    operator: PublicKey,
    code: String,
    handle: Option<String>,
    /// The signed mandate, in canonical form.
    mandate: String,
    nonce: String,
    valid_until: Millis,
    revoked: bool,
    halted: bool,
    link: Option<String>,
}

impl Subscriber {
    /// The directory's unique name and sort key: `code`, or `code/handle`.
    fn name(&self, key: PublicKey) -> String {
        match self {
            Self::Desk(desk) => desk.code.to_ascii_lowercase(),
            Self::Agent(agent) => format!("{}/{}", agent.code, agent.handle.clone().unwrap_or_else(|| key.to_string()))
                .to_ascii_lowercase(),
        }
    }
}

/// A checked change to an agent's entry, which takes effect only if the frame or the post that carries it does.
#[derive(Debug)]
pub struct Binding {
    pub agent: PublicKey,
    pub standing: Standing,
    pub is_new_mandate: bool,
    entry: AgentEntry,
    mandate: Json,
}

#[derive(Debug, Default)]
pub struct Registry {
    cache: HashMap<PublicKey, Subscriber>,
    /// The entries written since this was last taken, which other nodes must read again.
    pub changed: Vec<PublicKey>,
}

impl Registry {
    fn get(&mut self, journal: &Journal, key: PublicKey) -> Result<Option<&Subscriber>, DiskError> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        Ok(match self.cache.entry(key) {
            Occupied(cached) => Some(cached.into_mut()),
            Vacant(slot) => journal.subscriber(key)?.map(|subscriber| &*slot.insert(subscriber)),
        })
    }

    fn put(&mut self, journal: &Journal, key: PublicKey, subscriber: Subscriber) -> Result<(), DiskError> {
        let operator = if let Subscriber::Agent(agent) = &subscriber { Some(agent.operator.to_string()) } else { None };
        let sql = "INSERT INTO subscriber VALUES (?1, ?2, ?3, ?4) ON CONFLICT (pk) DO UPDATE SET name = ?2, entry = ?4";
        journal.db.write(sql, values![key.to_string(), subscriber.name(key), operator, odw_sql::Json(&subscriber)])?;
        self.cache.insert(key, subscriber);
        self.changed.push(key);
        Ok(())
    }

    fn desk(&mut self, journal: &Journal, key: PublicKey) -> Result<DeskEntry, Failure> {
        match self.get(journal, key)? {
            Some(Subscriber::Desk(desk)) => Ok(desk.clone()),
            _ => Err(Refusal::Unregistered.into()),
        }
    }

    fn agent(&mut self, journal: &Journal, key: PublicKey) -> Result<Option<AgentEntry>, DiskError> {
        Ok(if let Some(Subscriber::Agent(agent)) = self.get(journal, key)? { Some(agent.clone()) } else { None })
    }

    pub fn forget(&mut self, key: PublicKey) {
        self.cache.remove(&key);
    }

    /// Drops cached entries that are not wanted.
    pub fn retain(&mut self, wanted: impl Fn(&PublicKey) -> bool) {
        self.cache.retain(|key, _| wanted(key));
    }

    /// `None` for a key that is not registered.
    pub fn standing(&mut self, journal: &Journal, key: PublicKey, now: Millis) -> Result<Option<Standing>, DiskError> {
        let agent = match self.get(journal, key)? {
            None => return Ok(None),
            Some(Subscriber::Desk(desk)) => {
                return Ok(Some(Standing { suspended: !desk.suspensions.is_empty(), ..Standing::default() }));
            }
            Some(Subscriber::Agent(agent)) => agent,
        };
        let (operator, standing) = (agent.operator, agent.standing(now));
        let suspended =
            matches!(self.get(journal, operator)?, Some(Subscriber::Desk(desk)) if !desk.suspensions.is_empty());
        Ok(Some(Standing { suspended, ..standing }))
    }

    pub fn take_code(&mut self, journal: &Journal, desk: Desk, signed: &Json) -> Result<(), Failure> {
        let (key, document) = (desk.operator_pk, signed.to_string());
        let refuse = |refusal: Refusal| Err(refusal.into());
        if journal.holder(&desk.code)?.is_some_and(|holder| holder != key) {
            return refuse(Refusal::CodeTaken("another key holds this dealing code; choose another"));
        }
        let entry = match self.get(journal, key)? {
            None => DeskEntry {
                code: desk.code,
                recovery_pk: desk.recovery_pk,
                suspensions: Vec::new(),
                document,
                posture: None,
                link: None,
            },
            Some(Subscriber::Agent(_)) => return refuse(Refusal::WrongState("an agent's key cannot also be a desk")),
            Some(Subscriber::Desk(old)) if !old.code.eq_ignore_ascii_case(&desk.code) => {
                return refuse(Refusal::CodeTaken("this key already holds another dealing code, and keeps it"));
            }
            Some(Subscriber::Desk(old)) if desk.recovery_pk.is_some() && desk.recovery_pk != old.recovery_pk => {
                return refuse(Refusal::WrongState("the recovery key is fixed at first registration"));
            }
            Some(Subscriber::Desk(old)) => DeskEntry { document, ..old.clone() },
        };
        Ok(self.put(journal, key, Subscriber::Desk(entry))?)
    }

    /// Checks a mandate that `agent` has signed into a frame. `None` if it changes nothing.
    pub fn consider(
        &mut self,
        journal: &Journal,
        agent: PublicKey,
        shown: &Json,
        now: Millis,
    ) -> Result<Option<Binding>, Failure> {
        let invalid = |fault| Err(Refusal::MandateInvalid(fault).into());
        let (old, text) = (self.agent(journal, agent)?, shown.to_string());
        if old.as_ref().is_some_and(|old| old.mandate == text) {
            return Ok(None);
        }
        let Ok(mandate) = Mandate::verify(shown) else {
            return invalid("the mandate is not a `mandate1` signed by its operator");
        };
        if mandate.agent_pk != agent {
            return invalid("the mandate names another agent");
        }
        if old.is_none() && self.get(journal, agent)?.is_some() {
            return if mandate.operator_pk == agent {
                Ok(None)
            } else {
                invalid("a desk's key cannot also be an agent")
            };
        }
        if old.as_ref().is_some_and(|old| old.operator != mandate.operator_pk) {
            return invalid("this agent is bound to another operator, for good");
        }
        let desk = self.desk(journal, mandate.operator_pk)?;
        if journal.last_document(Mandate::V, mandate.operator_pk, signature_of(shown))?.is_some() {
            return invalid("this mandate was replaced, and never returns");
        }
        let entry = AgentEntry {
            operator: mandate.operator_pk,
            code: desk.code,
            handle: old.as_ref().and_then(|old| old.handle.clone()),
            mandate: text,
            revoked: journal.last_document(Revoke::V, mandate.operator_pk, &mandate.nonce)?.is_some(),
            nonce: mandate.nonce,
            valid_until: mandate.valid_until,
            link: old.as_ref().and_then(|old| old.link.clone()),
            halted: old.map_or_else(|| journal.may_have_lost_a_halt(), |old| Ok(old.halted))?,
        };
        let standing = Standing { suspended: !desk.suspensions.is_empty(), ..entry.standing(now) };
        match standing.mandate_fault {
            Some(fault) => invalid(fault),
            None => Ok(Some(Binding { agent, standing, is_new_mandate: true, entry, mandate: shown.clone() })),
        }
    }

    /// Checks an `agent1`.
    pub fn consider_post(&mut self, journal: &Journal, post: Agent, now: Millis) -> Result<Binding, Failure> {
        let agent = post.agent_pk;
        let mut binding = match self.consider(journal, agent, &post.mandate, now)? {
            Some(binding) => binding,
            None => {
                let entry = self.agent(journal, agent)?.ok_or(Refusal::MandateInvalid("a desk needs no mandate"))?;
                Binding { agent, standing: entry.standing(now), is_new_mandate: false, entry, mandate: post.mandate }
            }
        };
        if let Some(fault) = binding.standing.mandate_fault {
            return Err(Refusal::MandateInvalid(fault).into());
        }
        binding.entry.handle = post.handle.or(binding.entry.handle);
        if journal.holder(&Subscriber::Agent(binding.entry.clone()).name(agent))?.is_some_and(|key| key != agent) {
            return Err(Refusal::CodeTaken("another agent of this desk has that handle").into());
        }
        Ok(binding)
    }

    pub fn bind(&mut self, journal: &mut Journal, binding: Binding) -> Result<(), DiskError> {
        let Binding { agent, entry, mandate, is_new_mandate, .. } = binding;
        if is_new_mandate {
            journal.add_document(Mandate::V, entry.operator, signature_of(&mandate), 0, &mandate)?;
        }
        self.put(journal, agent, Subscriber::Agent(entry))
    }

    /// Returns whether that changed anything.
    pub fn set_halted(&mut self, journal: &Journal, key: PublicKey, halted: bool) -> Result<bool, DiskError> {
        let Some(agent) = self.agent(journal, key)?.filter(|agent| agent.halted != halted) else { return Ok(false) };
        self.put(journal, key, Subscriber::Agent(AgentEntry { halted, ..agent })).map(|()| true)
    }

    /// Returns the agents whose mandate this ends. A mandate that is not yet bound is barred by the stored document.
    pub fn revoke(&mut self, journal: &Journal, revoke: &Revoke) -> Result<Vec<PublicKey>, Failure> {
        self.desk(journal, revoke.operator_pk)?;
        let mut ended = Vec::new();
        for key in journal.agents_of(revoke.operator_pk)? {
            if let Some(agent) = self.agent(journal, key)?.filter(|agent| agent.nonce == revoke.mandate_nonce) {
                self.put(journal, key, Subscriber::Agent(AgentEntry { revoked: true, ..agent }))?;
                ended.push(key);
            }
        }
        Ok(ended)
    }

    pub fn link(&mut self, journal: &mut Journal, link: &EvmLink, signed: &Json) -> Result<(), Failure> {
        let (key, subject, text) = (link.ed_pk, link.digest.to_string(), Some(signed.to_string()));
        let mut subscriber = self.get(journal, key)?.cloned().ok_or(Refusal::Unregistered)?;
        let (Subscriber::Desk(DeskEntry { link: current, .. }) | Subscriber::Agent(AgentEntry { link: current, .. })) =
            &mut subscriber;
        if std::mem::replace(current, text.clone()) == text {
            return Ok(());
        }
        if journal.last_document(EvmLink::V, key, &subject)?.is_some() {
            return Err(Refusal::StaleDocument("this link was replaced, and is never accepted again").into());
        }
        journal.add_document(EvmLink::V, key, &subject, 0, signed)?;
        Ok(self.put(journal, key, subscriber)?)
    }

    /// A desk's dealing code.
    pub fn code(&mut self, journal: &Journal, key: PublicKey) -> Result<String, Failure> {
        self.desk(journal, key).map(|desk| desk.code)
    }

    /// Takes the carrier's word on any ground, and a recovery key's only that its own desk's key is compromised.
    pub fn suspend(&mut self, journal: &Journal, order: &Suspension, is_carriers: bool) -> Result<(), Failure> {
        let mut desk = self.desk(journal, order.operator_pk)?;
        let is_own_request =
            desk.recovery_pk == Some(order.signer_pk) && order.ground == Ground::KeyCompromise && order.suspended;
        if !(is_carriers || is_own_request) || !desk.code.eq_ignore_ascii_case(&order.code) {
            return Err(Refusal::WrongSender.into());
        }
        let was_suspended_so = desk.suspensions.extract_if(.., |ground| *ground == order.ground).count() > 0;
        if !order.suspended && !was_suspended_so {
            return Err(Refusal::WrongState("that desk is not suspended on that ground").into());
        }
        if order.suspended {
            desk.suspensions.push(order.ground);
            journal.pull_axes_of(&desk.code)?;
        }
        Ok(self.put(journal, order.operator_pk, Subscriber::Desk(desk))?)
    }

    pub fn set_posture(&mut self, journal: &Journal, key: PublicKey, signed: &Json) -> Result<(), Failure> {
        let desk = self.desk(journal, key)?;
        Ok(self.put(journal, key, Subscriber::Desk(DeskEntry { posture: Some(signed.to_string()), ..desk }))?)
    }
}

impl AgentEntry {
    fn standing(&self, now: Millis) -> Standing {
        let expired = (now > self.valid_until).then_some("the mandate has expired");
        let mandate_fault = self.revoked.then_some("the mandate is revoked").or(expired);
        Standing { supervisor: Some(self.operator), halted: self.halted, suspended: false, mandate_fault }
    }
}

fn signature_of(document: &Json) -> &str {
    document.get("sig").and_then(Json::as_str).unwrap_or_default()
}
