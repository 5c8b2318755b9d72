//! What widens an agent's powers: making it, renewing it, lifting a halt and approving.
//!
//! Each needs the operator's key in hand, so each asks for the passphrase. A running handset does none of them for a
//! client of its socket.

use std::path::{Path, PathBuf};

use odw_chain::Wallet;
use odw_disk::DiskError;
use odw_protocol::{
    Amount, ConvId, Millis, PublicKey, SecretKey,
    document::{Agent, Document, HaltAll, Mandate, Posture, check_code},
};

use crate::{
    Error, Profile, Settings,
    chores::Errands,
    dealer::Wards,
    policy::{Decision, Limits, Papers, Policy, posture},
    profile::AgentSettings,
    relay_client::RelayClient,
    settlement::ChainSettings,
};

/// The one profile in an agent's home.
pub(crate) const AGENT_PROFILE: &str = "default";

/// What an operator lets an agent do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    /// Exact instrument names, or `*`.
    pub instruments: Vec<String>,
    /// The most that one deal may be worth.
    pub per_deal_usd: Amount,
    /// How long the mandate lasts.
    pub lasts: Millis,
    /// The private limits.
    pub limits: Limits,
}

impl Grant {
    /// Signs the papers of the agent with this dealing key and this X25519 key.
    pub fn sign(
        self,
        key: &SecretKey,
        handle: &str,
        (agent_pk, channel): (PublicKey, PublicKey),
        now: Millis,
    ) -> Result<Papers, Error> {
        let (operator_pk, max_notional_usd, nonce) = (key.public(), self.per_deal_usd.number(), odw_disk::nonce());
        let mandate = Mandate {
            operator_pk,
            agent_pk,
            instruments: self.instruments,
            max_notional_usd,
            valid_until: now + self.lasts,
            nonce,
        };
        let (handle, channel) = (handle.into(), [key.x25519_public(), channel]);
        Policy { operator_pk, agent_pk, handle, channel, mandate: mandate.sign(key), limits: self.limits, ts: now }
            .sign(key)
            .to_string()
            .try_into()
    }
}

/// A desk's profile, with its key unlocked.
///
/// ```no_run
/// use odw_handset::{Grant, Handset, Operator, Profile, api::Instruct, policy::Limits};
///
/// # async fn hire() -> Result<(), Box<dyn std::error::Error>> {
/// let desk = Profile::open(&Profile::locate("default")?)?;
/// let (keys, home) = (desk.unlock(None)?, Operator::home_of(desk.folder(), "bot"));
/// let bands = [("XAU-USD".into(), "3200..3500".parse()?)].into();
/// let limits = Limits { per_day_usd: 500_000.into(), bands, ..Limits::default() };
/// let grant = Grant { instruments: vec!["XAU-USD".into()], per_deal_usd: 100_000.into(), lasts: 86_400_000, limits };
/// let operator = Operator::new(desk.clone(), keys.key.clone())?;
/// let (_agent, papers) = operator.new_agent("bot", &home, grant, None).await?;
/// Handset::start(&desk, keys)?.request(Instruct { document: papers.into() }).await?;
/// # Ok(()) }
/// ```
pub struct Operator {
    profile: Profile,
    key: SecretKey,
    relay: RelayClient,
}

impl Operator {
    /// Refuses an agent's profile, since an agent has no agents and cannot widen its own powers.
    pub fn new(profile: Profile, key: SecretKey) -> Result<Self, Error> {
        profile.settings.check_is_desk()?;
        Ok(Self { relay: RelayClient::new(profile.settings.relay.clone())?, profile, key })
    }

    /// An agent's `ODW_HOME`, beside its desk's profile. If another place was named, this is a link to it.
    pub fn home_of(desk: &Path, handle: &str) -> PathBuf {
        desk.with_extension("agents").join(handle.to_ascii_lowercase())
    }

    /// The same, cleared of any link to a home that has gone.
    pub(crate) fn usable_home_of(desk: &Path, handle: &str) -> PathBuf {
        let usual = Self::home_of(desk, handle);
        if !usual.exists() {
            let _dangling = std::fs::remove_file(&usual);
        }
        usual
    }

    /// Lets the desk find a home that is elsewhere, to halt it, back it up and change its chain.
    fn link_home(&self, handle: &str, home: &Path) -> Result<(), DiskError> {
        let usual = Self::usable_home_of(self.profile.folder(), handle);
        if usual.exists() {
            return Ok(());
        }
        odw_disk::create_private_dir(usual.parent().expect("a handle was joined to it"))?;
        std::path::absolute(home)
            .and_then(|home| std::os::unix::fs::symlink(home, &usual))
            .map_err(|error| DiskError::at(usual, error))
    }

    /// Makes an agent's key and profile in `home`, which holds no key of the operator's, and registers it.
    /// Give the papers to the operator's handset with [`Request::Instruct`](crate::api::Request::Instruct).
    pub async fn new_agent(
        &self,
        handle: &str,
        home: &Path,
        grant: Grant,
        on_disconnect: Option<Vec<String>>,
    ) -> Result<(Profile, Papers), Error> {
        check_code("handle", handle).map_err(Error::usage)?;
        let folder = &home.join(AGENT_PROFILE);
        if Profile::open(folder).is_ok() {
            return Err(Error::new(
                "profile_exists",
                format!("{} already holds a profile; `odw agent renew` changes an agent's limits", folder.display()),
            ));
        }
        let (desk, status) = (&self.profile.settings, self.relay.status().await?);
        let now = status.now;
        if let Some(symbol) = grant
            .limits
            .escrow
            .keys()
            .find(|symbol| desk.chain.as_ref().is_none_or(|chain| !chain.tokens.contains_key(*symbol)))
        {
            return Err(Error::usage(format!(
                "{symbol} is not a token that you allow; `odw chain set --token` allows it"
            )));
        }
        // An agent starts unattended, so its key has no passphrase. Its mandate is what bounds it.
        let key = Profile::make_key(folder, None)?;
        let papers = grant.sign(&self.key, handle, (key.public(), key.x25519_public()), now)?;
        let countersigned = Agent {
            agent_pk: key.public(),
            handle: Some(handle.into()),
            mandate: papers.policy.mandate.clone(),
            ts: now,
        };
        self.relay.register("agent", &countersigned.sign(&key)).await?;
        // A restored relay holds any agent that it does not know, in case it has lost a halt.
        if status.restored_at.is_some() {
            self.lift(vec![key.public()], None).await?;
        }
        let posture = self.publish_posture(on_disconnect).await?;
        let mut settings = Settings::new(&format!("{}/{handle}", desk.code), desk.relay.clone(), desk.relay_pk);
        settings.market = desk.market.clone();
        settings.chain = desk.chain.clone().map(ChainSettings::for_an_agent);
        settings.agent = Some(AgentSettings { papers: papers.clone(), posture });
        let mut profile = Profile::create(folder, settings)?;
        self.link_home(handle, home)?;
        if !papers.policy.limits.escrow.is_empty() {
            let wallet = Wallet::random();
            profile.store_wallet(&wallet, None)?;
            profile.link_own(&key, &wallet).await?;
        }
        Ok((profile, papers))
    }

    /// Publishes what all this desk's agents do when its heartbeat stops, and returns the signed document.
    /// With no steps given, the posture stays as it is, or starts as the most careful.
    pub async fn publish_posture(&self, on_disconnect: Option<Vec<String>>) -> Result<String, Error> {
        let standing: Option<String> = self.profile.ledger()?.fact("posture")?;
        if let Some(standing) = standing.filter(|_| on_disconnect.is_none()) {
            return Ok(standing);
        }
        let on_disconnect = on_disconnect.unwrap_or_else(|| posture::ALL.map(Into::into).into());
        let posture =
            |ts| Posture { operator_pk: self.key.public(), on_disconnect: on_disconnect.clone(), ts }.sign(&self.key);
        Ok(self.errands().await?.register_now("posture", posture).await?.to_string())
    }

    /// Signs new papers for an agent. They reach it through the operator's handset.
    pub async fn renew(&self, old: &Papers, grant: Grant) -> Result<Papers, Error> {
        let now = self.relay.status().await?.now.max(old.policy.ts + 1);
        grant.sign(&self.key, &old.policy.handle, (old.policy.agent_pk, old.policy.channel[1]), now)
    }

    /// Lifts the halt of some agents or, with none named, of all. With a line, it lifts only that line's halt.
    pub async fn lift(&self, agents: Vec<PublicKey>, line: Option<ConvId>) -> Result<usize, Error> {
        let errands = self.errands().await?;
        match line {
            Some(conv) => errands.halt_line(conv, agents.first().copied(), false).await.map(|()| 1),
            None => errands.set_halts(agents.is_empty(), agents, false).await,
        }
    }

    /// Signs, for each of these agents, the lift that the operator's handset passes on to it.
    pub async fn lifts(&self, agents: &[PublicKey]) -> Result<Vec<String>, Error> {
        let (operator_pk, ts) = (self.key.public(), self.relay.status().await?.now);
        Ok(agents
            .iter()
            .map(|agent| {
                HaltAll { operator_pk, agent_pk: *agent, halted: false, restored_at: None, ts }
                    .sign(&self.key)
                    .to_string()
            })
            .collect())
    }

    /// Signs the answer to something that waits for a person.
    pub async fn decide(&self, agent_pk: PublicKey, id: &str, granted: bool) -> Result<String, Error> {
        let ts = self.relay.status().await?.now;
        Ok(Decision { operator_pk: self.key.public(), agent_pk, id: id.into(), granted, ts }
            .sign(&self.key)
            .to_string())
    }

    async fn errands(&self) -> Result<Errands, Error> {
        Errands::on_relay_time(&self.profile.settings, self.key.clone()).await
    }
}

impl Profile {
    /// The papers of this desk's agents. They are read from the ledger, with no key and no handset.
    pub fn agents(&self) -> Result<Vec<Papers>, Error> {
        Ok(self.ledger()?.fact("agents")?)
    }

    /// Those of them that it has revoked.
    pub fn revoked_agents(&self) -> Result<Vec<Papers>, Error> {
        Ok(Wards::load(&self.ledger()?)?.revoked())
    }

    /// Each agent's papers, with its profile if its home is still where it was made. One that is gone and has no
    /// mandate is left out.
    pub fn agents_here(&self) -> Result<Vec<(Papers, Option<Self>)>, Error> {
        let find = |papers: Papers| {
            let is_its = |found: &Self| found.public_key() == Ok(papers.policy.agent_pk);
            let found = Self::open(&Operator::home_of(self.folder(), &papers.policy.handle).join(AGENT_PROFILE))
                .ok()
                .filter(is_its);
            (papers, found)
        };
        let revoked = self.revoked_agents()?;
        let may_deal =
            |papers: &Papers| !revoked.contains(papers) && odw_disk::wall_clock() <= papers.mandate.valid_until;
        Ok(self.agents()?.into_iter().map(find).filter(|(papers, found)| found.is_some() || may_deal(papers)).collect())
    }

    /// Has this desk's heartbeat halt these agents from its next start. It needs no key.
    pub fn halt_at_next_start(&self, agents: &[PublicKey]) -> Result<(), Error> {
        let (_stopped, ledger) = (self.lock()?, self.ledger()?);
        Ok(Wards::halt_in(&ledger, agents).and_then(|()| ledger.db.commit())?)
    }

    /// Halts this agent with its own key. It is for when the operator's key is locked, and halting cannot wait.
    pub async fn halt_itself(&self) -> Result<(), Error> {
        let key = self.unlock(None)?.key;
        Errands::on_relay_time(&self.settings, key.clone())
            .await?
            .set_halts(false, vec![key.public()], true)
            .await
            .map(drop)
    }
}
