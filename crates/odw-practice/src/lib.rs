//! The practice network: a real relay, a robot desk, a worker, a verifier and a small chain, in a temporary folder on loopback.
//!
//! It runs only under `odw demo` and in tests, and never touches a real profile.

mod chain;
mod hire_tour;
mod hired;
mod robot;
mod tour;

use std::path::{Path, PathBuf};

use odw_chain::Wallet;
use odw_handset::{
    Error, Grant, Handset, Operator, Profile,
    api::{Call, Span},
    policy::Limits,
};
use odw_protocol::DAY_MS;
use odw_relay::{Config, Relay};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::chain::Chain;

/// The robot desk's dealing code.
pub const ROBOT: &str = "GOLD";
/// The robot worker's dealing code.
pub const WORKER: &str = "SCRIBE";
/// The robot verifier's.
pub const VERIFIER: &str = "JUDGE";
/// What the robot desk quotes.
pub const INSTRUMENT: &str = "XAU-USD";

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new("practice", format!("the practice network failed: {cause}"))
}

/// A running practice network.
pub struct Network {
    folder: TempDir,
    chain: Chain,
    relay: Relay,
    robots: [Handset; 3],
    work: JoinSet<()>,
    you: Profile,
}

impl Network {
    /// Starts the chain, the relay and the robot desk, and makes a funded profile for the visitor.
    pub async fn start() -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("odw-demo-").tempdir().map_err(failed)?;
        let chain = Chain::start().await?;
        let config = Config { chains: vec![chain.endpoint.clone()], ..Config::new(folder.path().join("relay")) };
        let relay = Relay::start(config).await.map_err(failed)?;
        let join = async |name: &str, code, wallet| join(&folder.path().join(name), code, wallet, &relay, &chain).await;
        let (robot, you) =
            (join("robot", ROBOT, Wallet::random()).await?, join("home/default", "YOU", Wallet::random()).await?);
        let (worker, verifier) = (
            join("worker", WORKER, Wallet::random()).await?,
            join("verifier", VERIFIER, chain.verifier.clone()).await?,
        );
        hire_agent(&you, &folder.path().join("agent"), &chain).await?;
        let start = |profile: &Profile| Handset::start(profile, profile.unlock(None)?);
        let robots = [
            start(&robot)?,
            start(&worker)?,
            Handset::start_verifier(&verifier, verifier.unlock(None)?, hired::verifier()?)?,
        ];
        let mut work = JoinSet::new();
        work.spawn(robot::run(robots[0].clone()));
        work.spawn(hired::work(robots[1].clone()));
        Ok(Self { folder, chain, relay, robots, work, you })
    }

    /// The relay's URL.
    pub fn relay_url(&self) -> String {
        self.relay.url()
    }

    /// An `ODW_HOME` whose default profile is registered on this network.
    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// An `ODW_HOME` whose default profile is an agent of that desk.
    pub fn agent_home(&self) -> PathBuf {
        self.folder.path().join("agent")
    }

    /// Has the robot desk ring the visitor about a swap, which settles the moment that it is dealt.
    pub async fn ring_visitor(&self) -> Result<(), Error> {
        let (qty, set, note) = (
            Some("5".parse()?),
            vec!["schema=swap1".parse()?],
            Some("Practice money only. Pick up for a price.".into()),
        );
        let call =
            Call { qty, set, note, wait: Some(Span(0)), ..Call::new(&self.you.settings.code, "XAU-USDC".parse()?) };
        self.robots[0].request(call).await.map(drop)
    }

    /// Stops everything, and deletes the folder.
    pub async fn stop(mut self) {
        self.work.shutdown().await;
        for robot in &self.robots {
            robot.stop().await;
        }
        self.relay.stop().await;
    }
}

/// Makes a profile with a linked, funded wallet.
async fn join(folder: &Path, code: &str, wallet: Wallet, relay: &Relay, chain: &Chain) -> Result<Profile, Error> {
    let (mut profile, key) = Profile::init(folder, relay.url().parse()?, code, Default::default(), None).await?;
    chain.endow(wallet.address())?;
    profile.settings.chain = Some(chain.settings().await?);
    profile.store_wallet(&wallet, None)?;
    profile.link_own(&key, &wallet).await?;
    Ok(profile)
}

/// Makes an agent that needs no heartbeat, since the visitor's handset may never be started.
async fn hire_agent(desk: &Profile, folder: &Path, chain: &Chain) -> Result<(), Error> {
    let limits = Limits {
        per_day_usd: 500_000.into(),
        bands: [(INSTRUMENT.into(), "3300..3400".parse()?), (hired::INSTRUMENT.into(), "1..100".parse()?)].into(),
        escrow: [("USDC".into(), 50_000.into())].into(),
        ..Limits::default()
    };
    let grant = Grant {
        instruments: vec![INSTRUMENT.into(), hired::INSTRUMENT.into()],
        per_deal_usd: 100_000.into(),
        lasts: DAY_MS,
        limits,
    };
    let (agent, _) = Operator::new(desk.clone(), desk.unlock(None)?.key)?
        .new_agent("agent", folder, grant, Some(Vec::new()))
        .await?;
    agent.settings.wallet.map_or(Ok(()), |wallet| chain.endow(wallet.address))
}
