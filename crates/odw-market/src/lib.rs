//! The market: wallet login, listings, statistics from the chain, and search.
//!
//! It is a service apart from the carrier, which ranks nothing. It never sees a conversation, and nothing that it
//! issues can deal or move funds.

mod catalogue;
mod encoder;
mod http;
mod indexer;
mod listing;
mod login;
mod model;
mod ranking;
mod store;

use std::{
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use odw_chain::{Address, ChainError, Rpc};
use odw_disk::DiskError;
use odw_http::{Client, Endpoint, HttpError};
use odw_listen::{Edge, Tls};
use odw_sql::Place;
use parking_lot::{Mutex, RwLock};
pub use store::Ruling;
use tokio::{net::TcpListener, sync::Semaphore, task::JoinSet};

use crate::{catalogue::Catalogue, encoder::Encoder, indexer::Standing, login::Challenges, store::Store};

/// How to run a market.
pub struct Config {
    /// Its folder. An empty one is initialised.
    pub data: PathBuf,
    /// A PostgreSQL database to use instead of a file in that folder. One market serves it at a time.
    pub store: Option<odw_sql::Url>,
    /// Where to listen. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The URL that its users type, which their logins name. By default, the address that it listens on.
    pub url: Option<Endpoint>,
    /// A provider of the chain that it follows.
    pub chain: Endpoint,
    /// How many blocks make one final. With none, the chain says.
    pub confirmations: Option<u64>,
    /// The block from which a new market reads the chain. By default, the newest final one.
    pub from_block: Option<u64>,
    /// The tokens in which a deal counts as funded, beside a well-known chain's USDC.
    pub tokens: Vec<Address>,
    /// The relay on which it checks dealing codes.
    pub relay: Option<Endpoint>,
    /// The model's folder. By default it is downloaded to the user's cache.
    pub model: Option<PathBuf>,
    /// Searches, and logins and listings, per 10 s and address. 0 is no limit.
    pub edge_limit: u32,
    /// Whether a proxy gives each client's address as the last in `X-Forwarded-For`.
    pub behind_proxy: bool,
    /// Its certificate.
    pub tls: Option<Tls>,
}

impl Config {
    fn place(&self) -> Place {
        Store::place(&self.data, self.store.clone())
    }
}

/// Why a market could not start, or carry something out.
#[derive(Debug, thiserror::Error)]
pub enum MarketError {
    /// Its storage failed.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The chain's provider failed.
    #[error(transparent)]
    Chain(#[from] ChainError),
    /// Another service could not be reached.
    #[error(transparent)]
    Http(#[from] HttpError),
    /// The model could not be had or run, or the settings will not do.
    #[error("{0}")]
    Setup(String),
    /// A request is refused, with this HTTP status, code and reason.
    #[error("{2}")]
    Refused(u16, &'static str, String),
}

fn malformed(cause: impl ToString) -> MarketError {
    MarketError::Refused(400, "malformed", cause.to_string())
}

/// What every request can reach.
struct Shared {
    config: Config,
    url: Endpoint,
    chain_id: u64,
    rpc: Rpc,
    relay: Option<Client>,
    store: Mutex<Store>,
    encoder: Encoder,
    /// The model runs on every core, so more at once would only queue out of sight.
    turns: Arc<Semaphore>,
    catalogue: Mutex<Catalogue>,
    standing: RwLock<Arc<Standing>>,
    challenges: Mutex<Challenges>,
    /// The last block in the statistics.
    indexed: std::sync::atomic::AtomicU64,
    edge: Edge,
}

impl Shared {
    /// Runs work that blocks.
    async fn apart<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, MarketError> + Send + 'static,
    ) -> Result<T, MarketError> {
        let (shared, turn) = (Arc::clone(self), Arc::clone(&self.turns).acquire_owned().await);
        tokio::task::spawn_blocking(move || {
            // The work goes on if its client hangs up, so it holds the turn itself.
            let _turn = turn;
            let result = work(&shared);
            if matches!(result, Err(MarketError::Disk(_))) {
                shared.store.lock().revive(&shared.config.place());
            }
            result
        })
        .await
        .map_err(|error| MarketError::Setup(error.to_string()))?
    }

    fn standing(&self) -> Arc<Standing> {
        Arc::clone(&self.standing.read())
    }
}

/// A running market. Dropping it stops it.
pub struct Market {
    url: Endpoint,
    _tasks: JoinSet<()>,
    _lock: File,
}

impl Market {
    /// Loads the model and the listings, and starts to serve.
    pub async fn start(mut config: Config) -> Result<Self, MarketError> {
        odw_disk::create_private_dir(&config.data)?;
        let (lock, store, rpc) =
            (odw_disk::lock(&config.data)?, Store::open(&config.place())?, Rpc::new(config.chain.clone())?);
        let chain_id = rpc.chain_id().await?;
        store.pin_chain(chain_id)?;
        config.tokens.extend(odw_chain::markets::well_known(chain_id).map(|(_, usdc)| usdc));
        if config.tokens.is_empty() {
            return Err(MarketError::Setup(format!(
                "no token is known on chain {chain_id}; --token names one whose deals count"
            )));
        }
        let encoder = Encoder::load(&model::obtain(config.model.as_deref()).await?)?;
        let cannot_listen = |error| MarketError::Setup(format!("cannot listen on {}: {error}", config.listen));
        let listener = TcpListener::bind(config.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let url = match &config.url {
            Some(url) => url.clone(),
            None if address.ip().is_loopback() && config.tls.is_none() => address.to_string().parse()?,
            None => return Err(MarketError::Setup("logins name the market's URL, so give it with --url".into())),
        };
        let shared = Arc::new(Shared {
            catalogue: Mutex::new(Catalogue::new(store.listings()?)?),
            store: Mutex::new(store),
            relay: config.relay.clone().map(Client::new).transpose()?,
            edge: Edge::new(config.edge_limit),
            turns: Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from)).into(),
            standing: RwLock::default(),
            challenges: Mutex::default(),
            indexed: 0.into(),
            url: url.clone(),
            chain_id,
            rpc,
            encoder,
            config,
        });
        shared.list_task_deal().await?;
        shared.recount().await?;
        let mut tasks = JoinSet::new();
        let limits_addresses = shared.config.edge_limit > 0 && !shared.config.behind_proxy;
        tasks.spawn(odw_listen::serve(
            listener,
            http::routes(Arc::clone(&shared)),
            shared.config.tls.clone(),
            limits_addresses,
        ));
        tasks.spawn(indexer::run(shared));
        Ok(Self { url, _tasks: tasks, _lock: lock })
    }

    /// Its URL.
    pub fn url(&self) -> &Endpoint {
        &self.url
    }
}

/// Records the operator's ruling on a wallet or a contract. A running market sees it within seconds.
pub fn rule(
    data: &Path,
    store: Option<odw_sql::Url>,
    address: Address,
    ruling: Option<Ruling>,
) -> Result<(), MarketError> {
    match Store::place(data, store) {
        Place::File(file) if !file.is_file() => Err(MarketError::Setup(format!("{} holds no market", data.display()))),
        place => Ok(Store::open(&place)?.rule(address, ruling)?),
    }
}
