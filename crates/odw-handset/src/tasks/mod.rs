//! The clerk: work that takes several steps, such as asking verifiers, hiring, carrying a file and using the market.
//!
//! It is one more client of the dealer, so it passes every limit that any other does. Handsets talk to each other on
//! ordinary sealed lines whose instrument is [`SIGN`] or [`FILE`], and which no person or model sees.

mod docket;
mod files;
mod hiring;
mod judge;
mod market;
mod quoting;
mod shelf;
mod talk;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
};

pub(crate) use docket::{Docket, LAST_CALL_SECONDS};
pub use files::FILE_MAX_BYTES;
pub(crate) use hiring::Offer;
pub use hiring::spec_named;
pub use judge::{Judge, Pattern};
pub use market::market_status;
use odw_chain::Wallet;
use parking_lot::Mutex;
pub use quoting::Verifier;
use tokio::sync::{mpsc, oneshot};

use self::{files::Transfers, shelf::Shelf, talk::Switchboard};
use crate::{
    Error, Settings,
    api::{DealerView, Instrument, Order, Reply, Request, Who},
    dealer::ClientId,
    handset::Mail,
};

/// The instrument of a call that asks a verifier for a quote.
pub const SIGN: &str = "ODW-SIGN";
/// The instrument of a call that carries a delivered file.
pub const FILE: &str = "ODW-FILE";
pub(crate) const CLERK: ClientId = ClientId::MAX;

pub(crate) fn is_service(instrument: &Instrument) -> bool {
    [SIGN, FILE].contains(&instrument.as_str())
}

pub(crate) struct Clerk {
    pub mail: mpsc::Sender<Mail>,
    settings: Settings,
    wallet: Option<Wallet>,
    verifier: Option<Verifier>,
    shelf: Shelf,
    switchboard: Mutex<Switchboard>,
    transfers: Mutex<Transfers>,
    /// A lock for each verifier's quote that is being hired with, so that a repeat waits for the first.
    hiring: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Clerk {
    pub fn new(
        mail: mpsc::Sender<Mail>,
        settings: Settings,
        wallet: Option<Wallet>,
        verifier: Option<Verifier>,
        folder: PathBuf,
    ) -> Arc<Self> {
        let (shelf, switchboard, transfers, hiring) =
            (Shelf::new(&folder), Mutex::default(), Mutex::default(), Mutex::default());
        Arc::new(Self { mail, settings, wallet, verifier, shelf, switchboard, transfers, hiring })
    }

    pub fn is_an_agents(&self) -> bool {
        self.settings.agent.is_some()
    }

    /// `asker` lives for as long as the client that asked.
    pub async fn carry_out(self: Arc<Self>, request: Request, asker: Weak<()>) -> Result<Reply, Error> {
        match request {
            Request::RequestSign(asked) => self.request_sign(&asked).await,
            Request::TaskHire(asked) => self.hire(asked, &asker).await,
            request => self.use_market(request).await,
        }
    }

    async fn ask(&self, order: impl Into<Order>) -> Result<Reply, Error> {
        let (stopped, (answer, answered)) = (|| Error::new("stopped", "the handset has stopped"), oneshot::channel());
        self.mail.send(Mail::Request(CLERK, Box::new(order.into()), answer)).await.map_err(|_| stopped())?;
        answered.await.map_err(|_| stopped())?
    }

    /// The directory's entry for a code or a key.
    async fn dealer(&self, name: &str) -> Result<DealerView, Error> {
        let (name, listed) = (name.trim(), self.ask(Who { text: Some(name.into()), after: None }).await?.dealers);
        let is_named = |dealer: &DealerView| {
            dealer.code.eq_ignore_ascii_case(name) || dealer.pk.to_string().eq_ignore_ascii_case(name)
        };
        listed.into_iter().flatten().find(is_named).ok_or_else(|| Error::nobody(name))
    }
}
