//! The carrier: it sequences, notarises and records conversations.
//!
//! Socket tasks parse and verify frames in parallel. One sequencer thread decides them in batches, syncs each batch to
//! the journal, and only then announces it. A shipper thread copies the journal to the record behind them.
//!
//! The relay never signs for a subscriber, never reads a price for a decision, and never tells anyone of a frame that
//! a power cut could erase.

mod admin;
mod axes;
mod chain_events;
mod exchange;
mod history;
mod http;
mod journal;
mod metrics;
mod outbox;
mod progress;
mod record;
mod registry;
mod sequencer;
mod shipper;
pub mod simulated;
mod socket;
mod storage;
mod tape;
pub mod upkeep;
mod usage;
mod watcher;

use std::{
    fs::File,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::Duration,
};

pub use admin::suspend;
use odw_chain::Rpc;
use odw_disk::DiskError;
use odw_listen::Edge;
use odw_protocol::{Millis, PublicKey, Refusal, feeds::Tariff, limits};
use odw_sql::Place;
pub use storage::Storage;
use tokio::{net::TcpListener, task::JoinSet};
pub use usage::{Usage, usage};

use crate::{
    exchange::{Exchange, Joining},
    history::History,
    metrics::Metrics,
    progress::Progress,
    sequencer::Sequencer,
    shipper::Shipper,
    watcher::Watcher,
};

/// How long a stopping relay waits for its sockets to take their last messages.
const FAREWELL: Duration = Duration::from_secs(2);
/// Who may subscribe, unless the carrier publishes other terms.
pub const OPEN_TO_ALL: &str = "Any Ed25519 key may take a free dealing code. Calls are carried whatever they say.";

/// The source of relay time.
pub type Clock = Arc<dyn Fn() -> Millis + Send + Sync>;

/// How to run a relay.
#[derive(Clone)]
pub struct Config {
    /// Its stores. Empty ones are initialised.
    pub storage: Storage,
    /// Where to listen. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// Its certificate.
    pub tls: Option<odw_listen::Tls>,
    /// Where to serve metrics, apart from the public port.
    pub metrics_listen: Option<SocketAddr>,
    /// Accepted frames per 10 s, key and conversation. 0 is no limit.
    pub rate_limit: u32,
    /// Connections and registry posts per 10 s and address, and CALLs per 10 s and key. 0 is no limit.
    pub edge_limit: u32,
    /// A provider of each chain to watch. They also vouch for contract wallets' links.
    pub chains: Vec<odw_http::Endpoint>,
    /// How many blocks make one final. With none, each chain says.
    pub confirmations: Option<u64>,
    /// Whether a proxy stands in front, and gives each client's address as the last in `X-Forwarded-For`.
    pub behind_proxy: bool,
    /// The published charges.
    pub tariff: Tariff,
    /// The published terms on who may subscribe.
    pub eligibility: String,
    /// Relay time.
    pub clock: Clock,
}

impl Config {
    /// The published defaults, on a free loopback port.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            storage: Storage::new(data, None, None, None),
            listen: ([127, 0, 0, 1], 0).into(),
            tls: None,
            metrics_listen: None,
            rate_limit: limits::RATE_DEFAULT_FRAMES,
            edge_limit: limits::EDGE_DEFAULT_REQUESTS,
            chains: Vec::new(),
            confirmations: None,
            behind_proxy: false,
            tariff: Tariff::default(),
            eligibility: OPEN_TO_ALL.into(),
            clock: Arc::new(odw_disk::wall_clock),
        }
    }
}

/// Why a relay could not start, or its stores could not be worked on.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Its files could not be used.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// A chain provider could not be set up.
    #[error(transparent)]
    Chain(#[from] odw_chain::ChainError),
    /// Its address could not be used.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    /// Starting would break the promises of earlier receipts.
    #[error("{0}")]
    WouldFork(String),
}

/// Why a request got no result. A storage failure also undoes the rest of its batch.
#[derive(Debug)]
pub(crate) enum Failure {
    Refused(Refusal),
    Storage(DiskError),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<DiskError> for Failure {
    fn from(error: DiskError) -> Self {
        Self::Storage(error)
    }
}

/// What every socket and HTTP request can reach.
pub(crate) struct Shared {
    pub config: Config,
    pub relay_pk: PublicKey,
    pub sequencer: Sequencer,
    pub history: History,
    pub edge: Edge,
    pub chains: Vec<Rpc>,
    pub sessions: http::Sessions,
    pub board: http::BoardCache,
    pub metrics: Arc<Metrics>,
    pub progress: Arc<Progress>,
    pub is_draining: AtomicBool,
    /// Each open socket holds a receiver.
    pub sockets: tokio::sync::watch::Sender<()>,
}

async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound =
        TcpListener::bind(address).await.and_then(|listener| listener.local_addr().map(|address| (listener, address)));
    bound.map_err(|error| StartError::Listen(address, error))
}

/// Nodes keep the database's time, so this also sets the relay's clock to follow it.
fn joining(config: &mut Config, sequencer: Sequencer) -> Joining {
    let (own, ahead) = (config.clock.clone(), Arc::new(AtomicI64::new(0)));
    let (clock, offset) = (own.clone(), Arc::clone(&ahead));
    config.clock = Arc::new(move || clock().saturating_add_signed(offset.load(Ordering::Relaxed)));
    let set_time =
        Box::new(move |now: Millis| ahead.store(now.checked_signed_diff(own()).unwrap_or(0), Ordering::Relaxed));
    Joining { journal: config.storage.journal.clone(), wake: Arc::new(move || sequencer.wake()), set_time }
}

/// A running relay.
pub struct Relay {
    address: SocketAddr,
    metrics_address: Option<SocketAddr>,
    shared: Arc<Shared>,
    /// The listeners and the watchers.
    tasks: JoinSet<()>,
    shipper: Shipper,
    _lock: File,
}

impl Relay {
    /// Recovers the journal and starts to serve. The record need not be available.
    pub async fn start(mut config: Config) -> Result<Self, StartError> {
        odw_disk::create_private_dir(&config.storage.data)?;
        let (lock, (sequencer, commands)) = (odw_disk::lock(&config.storage.data)?, Sequencer::new());
        let (listener, address) = bind(config.listen).await?;
        let private = match config.metrics_listen {
            Some(address) => Some(bind(address).await?),
            None => None,
        };
        let chains = config.chains.iter().cloned().map(Rpc::new).collect::<Result<_, _>>()?;

        let joining =
            matches!(config.storage.journal, Place::Server(_)).then(|| joining(&mut config, sequencer.clone()));
        let ((mut journal, key), progress) = (config.storage.open((config.clock)())?, Arc::default());
        journal.publish_tariff(&config.tariff, journal.time((config.clock)())?).and_then(|()| journal.commit())?;
        let (relay_pk, controls) = (key.public(), admin::listen(&config.storage.data)?);
        let exchange = Exchange::recover(journal, key, &config, Arc::clone(&progress), joining)?;
        let (shipper, metrics) =
            (Shipper::start(config.storage.clone(), Arc::clone(&progress)), Arc::clone(&exchange.metrics));
        sequencer.start(commands, exchange, config.clock.clone());
        let shared = Arc::new(Shared {
            relay_pk,
            sequencer,
            history: History::new(config.storage.clone(), Arc::clone(&progress)),
            chains,
            sessions: Default::default(),
            board: Default::default(),
            edge: Edge::new(config.edge_limit),
            metrics,
            progress,
            is_draining: false.into(),
            sockets: Default::default(),
            config,
        });

        let (mut tasks, metrics_address) = (JoinSet::new(), private.as_ref().map(|(_, address)| *address));
        tasks.spawn(http::serve(listener, Arc::clone(&shared)));
        tasks.spawn(admin::serve(controls, Arc::clone(&shared)));
        if let Some((listener, _)) = private {
            tasks.spawn(odw_listen::serve(listener, metrics::routes(Arc::clone(&shared)), None, true));
        }
        for rpc in shared.chains.iter().cloned() {
            tasks.spawn(
                Watcher {
                    shared: Arc::clone(&shared),
                    rpc,
                    progress: Arc::clone(&shared.progress),
                    stores: Arc::default(),
                }
                .run(),
            );
        }
        Ok(Self { address, metrics_address, shared, tasks, shipper, _lock: lock })
    }

    /// The address of its metrics.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Says that it is not ready, so that a load balancer sends it no more, while it goes on serving.
    pub fn drain(&self) {
        self.shared.is_draining.store(true, Ordering::Relaxed);
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("http{}://{}", if self.shared.config.tls.is_some() { "s" } else { "" }, self.address)
    }

    /// The key that signs its receipts.
    pub fn public_key(&self) -> PublicKey {
        self.shared.relay_pk
    }

    /// Finishes the frames in hand, closes every socket and ships what it can. Killing the process is just as safe.
    pub async fn stop(mut self) {
        self.drain();
        self.shared.sequencer.stop().await;
        let _ = tokio::time::timeout(FAREWELL, self.shared.sockets.closed()).await;
        self.tasks.shutdown().await;
        self.shipper.stop().await;
    }
}
