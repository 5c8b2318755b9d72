//! The carrier: it sequences, notarises and records conversations.
//!
//! Socket tasks parse and verify frames in parallel. One sequencer thread decides them in batches, syncs each batch to
//! the journal, and only then announces it. A shipper thread copies the journal to the record behind them.
//!
//! The relay never signs for a subscriber, never reads a price for a decision, and never tells anyone of a frame that
//! a power cut could erase.

mod admin;
mod axes;
mod exchange;
mod history;
mod http;
mod journal;
mod outbox;
mod record;
mod registry;
mod sequencer;
mod shipper;
mod socket;
mod tape;
mod usage;
mod watcher;

use std::{fs::File, net::SocketAddr, path::PathBuf, sync::Arc};

pub use admin::suspend;
use odw_chain::Rpc;
use odw_disk::{DiskError, KeyFile};
use odw_listen::Edge;
use odw_protocol::{Millis, PublicKey, Refusal, feeds::Tariff, limits};
use tokio::{net::TcpListener, task::JoinSet};
pub use usage::{Usage, usage};

use crate::{
    exchange::Exchange, history::History, journal::Journal, sequencer::Sequencer, shipper::Shipper, watcher::Watcher,
};

const JOURNAL_FILE: &str = "journal.db";
const RECORD_FILE: &str = "record.db";

/// Who may subscribe, unless the carrier publishes other terms.
pub const OPEN_TO_ALL: &str = "Any Ed25519 key may take a free dealing code. Calls are carried whatever they say.";

/// The source of relay time.
pub type Clock = Arc<dyn Fn() -> Millis + Send + Sync>;

/// How to run a relay.
#[derive(Clone)]
pub struct Config {
    /// The folder of the journal and the record. An empty one is initialised.
    pub data: PathBuf,
    /// Where to listen. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The relay's key file, created if missing. By default it is in `data`.
    pub key: Option<PathBuf>,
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
            data: data.into(),
            listen: ([127, 0, 0, 1], 0).into(),
            key: None,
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

/// Why a relay could not start.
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
}

/// A running relay.
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    /// The listeners and the watchers.
    tasks: JoinSet<()>,
    shipper: Shipper,
    _lock: File,
}

impl Relay {
    /// Recovers the journal and starts to serve. The record need not be available.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        odw_disk::create_private_dir(&config.data)?;
        let lock = odw_disk::lock(&config.data)?;
        let (journal_path, record_path) = (config.data.join(JOURNAL_FILE), config.data.join(RECORD_FILE));
        if record_path.is_file() && !journal_path.exists() {
            let missing = journal_path.display();
            return Err(StartError::WouldFork(format!("{missing} is missing though a record exists; put it back")));
        }
        let journal = Journal::open(&journal_path)?;
        let key_path = config.key.clone().unwrap_or_else(|| config.data.join("relay.key"));
        let pinned = journal.relay_key()?;
        let key = (key_path.exists() || pinned.is_none()).then(|| KeyFile::open_or_create(&key_path, None));
        let key = key.transpose()?.filter(|key| pinned.is_none_or(|pk| pk == key.public())).ok_or_else(|| {
            StartError::WouldFork(format!("{} is not the key that notarised this journal", key_path.display()))
        })?;
        let relay_pk = key.public();
        let tariffs = journal.publish_tariff(&config.tariff, (config.clock)())?;
        journal.pin_relay_key(relay_pk)?;

        let listen = |error| StartError::Listen(config.listen, error);
        let listener = TcpListener::bind(config.listen).await.map_err(listen)?;
        let address = listener.local_addr().map_err(listen)?;
        let chains = config.chains.iter().cloned().map(Rpc::new).collect::<Result<_, _>>()?;
        let (progress, controls) = (Arc::default(), admin::listen(&config.data)?);
        let exchange = Exchange::recover(journal, key, &config, Arc::clone(&progress))?;
        let shipper = Shipper::start(journal_path.clone(), record_path.clone(), Arc::clone(&progress), tariffs);
        let shared = Arc::new(Shared {
            relay_pk,
            sequencer: Sequencer::start(exchange, config.clock.clone()),
            history: History::new(journal_path.clone(), record_path.clone()),
            chains,
            sessions: Default::default(),
            board: Default::default(),
            edge: Edge::new(config.edge_limit),
            config,
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(http::serve(listener, Arc::clone(&shared)));
        tasks.spawn(admin::serve(controls, Arc::clone(&shared)));
        for rpc in shared.chains.iter().cloned() {
            let (shared, progress, paths) =
                (Arc::clone(&shared), Arc::clone(&progress), (journal_path.clone(), record_path.clone()));
            tasks.spawn(Watcher { shared, rpc, progress, paths }.run());
        }
        Ok(Self { address, shared, tasks, shipper, _lock: lock })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The key that signs its receipts.
    pub fn public_key(&self) -> PublicKey {
        self.shared.relay_pk
    }

    /// Finishes the frames in hand, closes every socket and ships what it can. Killing the process is just as safe.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.shared.sequencer.stop().await;
        self.shipper.stop().await;
    }
}
