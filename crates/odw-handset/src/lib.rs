//! The customer's side of ODW. One handset per key owns the key, the socket, a durable ledger, relay time,
//! confirmation and every deadline.
//!
//! Rust programs embed a [`Handset`]. Everything else talks to one through [`local`], its Unix socket. Both take the
//! same [`api::Request`] and give the same [`api::Reply`].
//!
//! The handset never trusts the relay or the counterparty: it checks every frame, and builds the terms of each deal
//! itself. It writes each frame to its ledger before sending it, so a crash never deals twice or loses a deal.
//!
//! ```no_run
//! use odw_handset::{Handset, Profile, api::{Call, Mine, Outcome}};
//!
//! # async fn buy() -> Result<(), Box<dyn std::error::Error>> {
//! let profile = Profile::open(&Profile::locate("default")?)?;
//! let handset = Handset::start(&profile, profile.unlock(None)?)?;
//! handset.request(Call::new("GOLD", "XAU-USD".parse()?)).await?;
//! let reply = handset.request(Mine::new("GOLD", "5".parse()?, "3346".parse()?)).await?;
//! assert_eq!(reply.outcome, Outcome::Dealt);
//! # Ok(()) }
//! ```

pub mod api;
mod backup;
mod browsing;
mod chores;
pub mod dealer;
mod error;
mod handset;
mod ledger;
mod link;
pub mod local;
mod operator;
pub mod policy;
mod profile;
mod recovery;
mod relay_client;
mod service;
pub mod settlement;
pub mod tasks;

pub use chores::Chore;
pub use error::Error;
pub use handset::Handset;
pub use ledger::Ledger;
pub use operator::{Grant, Operator};
pub use profile::{About, AgentSettings, Keys, Profile, Settings};
pub use recovery::Recovery;
pub use relay_client::RelayUrl;
