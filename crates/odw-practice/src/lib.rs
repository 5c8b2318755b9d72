//! The practice network: a real relay, a robot desk and a small chain, in a temporary folder on loopback.
//!
//! It runs only under `odw demo` and in tests, and never touches a real profile.

mod chain;
mod robot;
mod tour;

use std::path::{Path, PathBuf};

use odw_chain::Wallet;
use odw_handset::{Error, Grant, Handset, Operator, Profile, policy::Limits};
use odw_relay::{Config, Relay};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::chain::Chain;

/// The robot desk's dealing code.
pub const ROBOT: &str = "GOLD";
/// What it quotes.
pub const INSTRUMENT: &str = "XAU-USD";

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new("practice", format!("the practice network failed: {cause}"))
}

/// A running practice network.
pub struct Network {
    folder: TempDir,
    chain: Chain,
    relay: Relay,
    robot: (Handset, JoinHandle<()>),
    you: Profile,
}

impl Network {
    /// Starts the chain, the relay and the robot desk, and makes a funded profile for the visitor.
    pub async fn start() -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("odw-demo-").tempdir().map_err(failed)?;
        let chain = Chain::start().await?;
        let config = Config { chains: vec![chain.endpoint.clone()], ..Config::new(folder.path().join("relay")) };
        let relay = Relay::start(config).await.map_err(failed)?;
        let robot = join(&folder.path().join("robot"), ROBOT, &relay, &chain).await?;
        let you = join(&folder.path().join("home/default"), "YOU", &relay, &chain).await?;
        hire_agent(&you, &folder.path().join("agent/default"), &chain).await?;
        let desk = Handset::start(&robot, robot.unlock(None)?)?;
        Ok(Self { folder, chain, relay, robot: (desk.clone(), tokio::spawn(robot::run(desk))), you })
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

    /// Stops everything, and deletes the folder.
    pub async fn stop(self) {
        self.robot.1.abort();
        self.robot.0.stop().await;
        self.relay.stop().await;
    }
}

/// Makes a profile with a linked, funded wallet.
async fn join(folder: &Path, code: &str, relay: &Relay, chain: &Chain) -> Result<Profile, Error> {
    let (mut profile, key) = Profile::init(folder, relay.url().parse()?, code, Default::default(), None).await?;
    let wallet = Wallet::random();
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
        bands: [(INSTRUMENT.into(), "3300..3400".parse()?)].into(),
        escrow: [("USDC".into(), 50_000.into())].into(),
        ..Limits::default()
    };
    let grant = Grant { instruments: vec![INSTRUMENT.into()], per_deal_usd: 100_000.into(), lasts: 86_400_000, limits };
    let (agent, _) = Operator::new(desk.clone(), desk.unlock(None)?.key)?
        .new_agent("agent", folder, grant, Some(Vec::new()))
        .await?;
    agent.settings.wallet.map_or(Ok(()), |wallet| chain.endow(wallet.address))
}
