//! The practice network: a real relay and a robot desk, in a temporary folder on loopback.
//!
//! It runs only under `odw demo` and in tests, and never touches a real profile.

mod robot;
mod tour;

use std::path::PathBuf;

use odw_handset::{Error, Handset, Profile};
use odw_relay::{Config, Relay};
use tempfile::TempDir;
use tokio::task::JoinHandle;

/// The robot desk's dealing code.
pub const ROBOT: &str = "GOLD";
/// What it quotes.
pub const INSTRUMENT: &str = "XAU-USD";

/// A running practice network.
pub struct Network {
    folder: TempDir,
    relay: Relay,
    robot: (Handset, JoinHandle<()>),
    you: Profile,
}

impl Network {
    /// Starts the relay and the robot desk, and makes a profile for the visitor.
    pub async fn start() -> Result<Self, Error> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new("practice", format!("cannot start the practice network: {cause}"))
        };
        let folder = tempfile::Builder::new().prefix("odw-demo-").tempdir().map_err(|error| failed(&error))?;
        let relay = Relay::start(Config::new(folder.path().join("relay"))).await.map_err(|error| failed(&error))?;
        let url: odw_handset::RelayUrl = relay.url().parse()?;
        let name = Some("The practice desk".into());
        let (profile, key) = Profile::init(&folder.path().join("robot"), url.clone(), ROBOT, name, None).await?;
        let (you, _) = Profile::init(&folder.path().join("home/default"), url, "YOU", None, None).await?;
        let desk = Handset::start(&profile, key)?;
        Ok(Self { folder, relay, robot: (desk.clone(), tokio::spawn(robot::run(desk))), you })
    }

    /// The relay's URL.
    pub fn relay_url(&self) -> String {
        self.relay.url()
    }

    /// An `ODW_HOME` whose default profile is registered on this network.
    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Stops everything, and deletes the folder.
    pub async fn stop(self) {
        self.robot.1.abort();
        self.robot.0.stop().await;
        self.relay.stop().await;
    }
}
