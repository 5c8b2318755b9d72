//! Work over the relay's HTTP interface, which needs the key and relay time but no ledger.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use odw_protocol::{
    ConvId, Envelope, Json, Millis, PublicKey, Refusal, SecretKey,
    document::{Agent, Document, HaltAll, Mandate, Revoke},
    object,
    verb::Verb,
};

use crate::{
    Error, Settings,
    api::Reply,
    dealer::Query,
    link::Clock,
    policy::Papers,
    relay_client::{RelayClient, Signer},
};

/// A relay's rate limit counts over ten seconds, so a full window clears within this many pauses.
pub(crate) const RATE_PAUSES: (u32, Duration) = (24, Duration::from_millis(500));

/// Something that the dealer has decided, to be carried out and answered off its thread.
#[derive(Debug)]
pub enum Chore {
    /// Halts these agents on all their lines and, with `all`, every other that the directory shows for our desk.
    Halt {
        /// The agents.
        agents: Vec<PublicKey>,
        /// Whether to ask the directory for more.
        all: bool,
    },
    /// Halts our agents, or just this one, on one line.
    HaltLine(ConvId, Option<PublicKey>),
    /// Halts these agents as of this time, so that any later lift prevails.
    HaltOwed(Vec<PublicKey>, Millis),
    /// Reads a public feed, or posts or pulls an axe.
    Network(Box<crate::api::Request>),
    /// Binds us to our new mandate.
    Countersign(Box<Papers>),
}

#[derive(Clone)]
pub struct Errands {
    pub relay: RelayClient,
    pub signer: Signer,
}

/// Waits out the relay's limit on an address. A long series of posts that began again at each refusal would never end.
pub(crate) async fn unhurried<T, F: Future<Output = Result<T, Error>>>(post: impl Fn() -> F) -> Result<T, Error> {
    for _ in 0..RATE_PAUSES.0 {
        match post().await {
            Err(error) if error.code == "rate_limited" => tokio::time::sleep(RATE_PAUSES.1).await,
            answer => return answer,
        }
    }
    post().await
}

impl Errands {
    pub fn new(settings: &Settings, key: SecretKey, clock: Arc<Clock>) -> Result<Self, Error> {
        Ok(Self {
            relay: RelayClient::new(settings.relay.clone())?,
            signer: Signer { key, relay_pk: settings.relay_pk, clock },
        })
    }

    /// For a process that has no socket from which to learn relay time.
    pub async fn on_relay_time(settings: &Settings, key: SecretKey) -> Result<Self, Error> {
        let errands = Self::new(settings, key, Arc::new(Clock::new()))?;
        errands.signer.clock.set(errands.relay.status().await?.now);
        Ok(errands)
    }

    pub async fn run(&self, chore: Chore) -> Result<Reply, Error> {
        let key = &self.signer.key;
        Ok(Reply::ok(match chore {
            Chore::Halt { agents, all } => match self.set_halts(all, agents, true).await? {
                0 => {
                    return Err(Error::new(
                        "no_agents",
                        "this desk has no agents to halt; `odw off` pulls its own quotes",
                    ));
                }
                count => format!(
                    "HALTED agents: {count}. Their quotes are dead, and only the operator's `odw halt --lift` frees them."
                ),
            },
            Chore::HaltLine(conv, agent) => {
                self.halt_line(conv, agent, true).await.map(|()| format!("HALTED on line {}.", conv.short()))?
            }
            Chore::HaltOwed(agents, ts) => {
                for agent_pk in agents {
                    let halt = HaltAll { operator_pk: key.public(), agent_pk, halted: true, restored_at: None, ts };
                    let _repeated_at_next_connection = self.relay.register("halt", &halt.sign(key)).await;
                }
                String::new()
            }
            Chore::Network(request) => return self.browse(*request).await,
            Chore::Countersign(papers) => {
                let (handle, mandate) = (Some(papers.policy.handle), papers.policy.mandate);
                self.register_now("agent", |ts| {
                    Agent { agent_pk: key.public(), handle: handle.clone(), mandate: mandate.clone(), ts }.sign(key)
                })
                .await?;
                "The mandate is countersigned.".into()
            }
        }))
    }

    /// Ends an agent's mandate, and its `earlier` ones. Returns the nonce of the one that was in force, if that is
    /// another, which it ends too.
    pub async fn revoke_agent(&self, papers: &Papers, earlier: &[String]) -> Result<(Reply, Option<String>), Error> {
        // A renewal may not have reached the agent, or may be later than a key backup.
        let listed = self.relay.look_up(&Query::Key(papers.policy.agent_pk)).await?.and_then(|listing| listing.mandate);
        let in_force = listed.and_then(|mandate| Mandate::verify(&mandate).ok()).map(|mandate| mandate.nonce);
        let other = in_force.filter(|nonce| *nonce != papers.mandate.nonce);
        let earlier = earlier.iter().filter(|nonce| other.as_ref() != Some(nonce));
        for nonce in other.iter().chain([&papers.mandate.nonce]).chain(earlier) {
            unhurried(|| self.revoke(nonce)).await?;
        }
        let handle = &papers.policy.handle;
        let message =
            format!("The mandate of {handle} is revoked, and that is published. `odw agent renew` gives it a new one.");
        Ok((Reply::ok(message), other))
    }

    pub async fn revoke(&self, nonce: &str) -> Result<Json, Error> {
        let key = &self.signer.key;
        self.register_now("revoke", |ts| {
            Revoke { operator_pk: key.public(), mandate_nonce: nonce.into(), ts }.sign(key)
        })
        .await
    }

    /// Posts a document dated now. Our reading of relay time can trail the date of the last such document a little, so
    /// a stale one is dated later and posted again.
    pub async fn register_now(&self, kind: &str, sign: impl Fn(Millis) -> Json) -> Result<Json, Error> {
        let mut result = Ok(Json::Null);
        for ahead in [0, 2, 50, 1_000, 10_000] {
            let document = sign(self.signer.clock.relay() + ahead);
            result = self.relay.register(kind, &document).await.map(|()| document);
            if !result.as_ref().is_err_and(|error| error.code == Refusal::StaleDocument("").code()) {
                break;
            }
        }
        result
    }

    /// Halts or frees agents, and returns how many. Those that we know of do not wait for the directory, and one
    /// failure does not stop the others.
    pub async fn set_halts(&self, all: bool, known: Vec<PublicKey>, halted: bool) -> Result<usize, Error> {
        let key = &self.signer.key;
        let restored_at = if halted { None } else { self.relay.status().await?.restored_at };
        let post = async |agents: &[PublicKey]| {
            let sign =
                |agent_pk| move |ts| HaltAll { operator_pk: key.public(), agent_pk, halted, restored_at, ts }.sign(key);
            join_all(agents.iter().map(|agent| self.register_now("halt", sign(*agent))))
                .await
                .into_iter()
                .find_map(Result::err)
        };
        let failure = post(&known).await;
        let mut others = if all { self.relay.agents_of(key.public()).await? } else { Vec::new() };
        others.retain(|agent| !known.contains(agent));
        post(&others).await.or(failure).map_or(Ok(known.len() + others.len()), Err)
    }

    pub async fn halt_line(&self, conv: ConvId, agent: Option<PublicKey>, halted: bool) -> Result<(), Error> {
        let body = object! {"scope": "conv", "lift": (!halted).then_some(true), "agent": agent};
        // A supervisor keeps no count of its frames on other people's lines, and time always rises.
        let ts = self.signer.clock.relay();
        self.relay
            .send(
                &self.signer,
                &Envelope { conv, n: ts, prev: None, ts, verb: Verb::Halt, body }.sign(&self.signer.key),
            )
            .await
    }
}
