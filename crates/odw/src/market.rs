//! `odw market`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand};
use odw_chain::{Address, Wallet, parse_address};
use odw_handset::{
    Error, Profile,
    api::{
        ListContract, ListVerifier, Nothing, RecoverToken, Register, Request, SearchContracts, SearchTraders,
        SearchVerifiers,
    },
    tasks::market_status,
};
use odw_http::Endpoint;
use odw_market::{Config, Market, Ruling};
use serde_json::json;

use crate::{
    Context, block_on,
    chain::secret_url,
    interrupted, line,
    output::Printer,
    passphrase,
    relay::{Certificate, database},
};

#[derive(Subcommand)]
pub enum MarketCommand {
    /// Join a market, or change your listing; this makes and links a wallet if you have none
    Register {
        /// The market's URL, which the profile then keeps
        #[arg(long, value_name = "URL", env = "ODW_MARKET")]
        market: Option<Endpoint>,
        #[command(flatten)]
        listing: Register,
    },
    /// Find desks and workers
    #[command(alias = "search_traders")]
    SearchTraders(SearchTraders),
    /// Find deal contracts
    #[command(alias = "search_contracts")]
    SearchContracts(SearchContracts),
    /// Find verifiers by query, spec or both
    #[command(alias = "search_verifiers")]
    SearchVerifiers(SearchVerifiers),
    /// List a deal contract
    ListContract(ListContract),
    /// List yourself as a verifier
    ListVerifier(ListVerifier),
    /// Print the login text, for an outside wallet to sign
    #[command(alias = "get_nonce")]
    GetNonce,
    /// Log in again; the handset does this by itself unless its wallet is an outside one
    #[command(alias = "recover_token")]
    RecoverToken(RecoverToken),
    /// Run a market until it is stopped
    Serve(Box<Serve>),
    /// As its operator: vouch for a verifier or a contract, or hide a listing
    Verify(Verify),
}

#[derive(Args)]
pub struct Serve {
    /// The market's folder; an empty one is initialised
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// A PostgreSQL database to use instead of a file in that folder
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// A JSON-RPC provider of the chain to follow
    #[arg(long, value_name = "URL")]
    chain: String,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7730")]
    listen: SocketAddr,
    /// The URL that users type, which their logins name [default: the loopback address]
    #[arg(long, value_name = "URL")]
    url: Option<Endpoint>,
    /// The relay on which dealing codes are checked; with none, listings show only wallets
    #[arg(long, value_name = "URL")]
    relay: Option<Endpoint>,
    /// A token whose deals count in the statistics [default: USDC, on a well-known chain]
    #[arg(long = "token", value_name = "ADDRESS", value_parser = parse_address)]
    tokens: Vec<Address>,
    /// Count a block as final once this many stand above it [default: ask the chain]
    #[arg(long, value_name = "N")]
    confirmations: Option<u64>,
    /// On first start, read the chain from this block [default: from now]
    #[arg(long, value_name = "N")]
    from_block: Option<u64>,
    /// A folder that holds all-MiniLM-L6-v2 [default: download it once from Hugging Face]
    #[arg(long, value_name = "DIR", env = "ODW_MODEL")]
    model: Option<PathBuf>,
    /// Searches, and logins and listings, per 10 s and address; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = odw_protocol::limits::EDGE_DEFAULT_REQUESTS)]
    edge_limit: u32,
    /// Take each client's address from the last entry of X-Forwarded-For; only if nothing but your proxy can connect
    #[arg(long)]
    behind_proxy: bool,
    #[command(flatten)]
    certificate: Certificate,
}

#[derive(Args)]
pub struct Verify {
    /// The wallet or the contract
    #[arg(value_parser = parse_address)]
    address: Address,
    /// The market's folder
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// A PostgreSQL database to use instead of a file in that folder
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Instead, leave it out of every search
    #[arg(long)]
    hide: bool,
    /// Instead, take back either ruling
    #[arg(long, conflicts_with = "hide")]
    revoke: bool,
}

fn failed(error: impl ToString) -> Error {
    Error::new("market", error)
}

/// Returns the request that is left for the handset, if any.
pub fn run(command: MarketCommand, context: &Context) -> Result<Option<Request>, Error> {
    Ok(Some(match command {
        MarketCommand::Register { market, listing } => {
            enrol(&context.folder()?, market.as_ref(), listing.code.as_deref(), passphrase::for_profile)?;
            listing.into()
        }
        MarketCommand::SearchTraders(search) => search.into(),
        MarketCommand::SearchContracts(search) => search.into(),
        MarketCommand::SearchVerifiers(search) => search.into(),
        MarketCommand::ListContract(listing) => listing.into(),
        MarketCommand::ListVerifier(listing) => listing.into(),
        MarketCommand::GetNonce => Request::GetNonce(Nothing {}),
        MarketCommand::RecoverToken(asked) => asked.into(),
        MarketCommand::Serve(options) => return block_on(serve(*options, context.out)).map(|()| None),
        MarketCommand::Verify(Verify { address, data, store, hide, revoke }) => {
            let (ruling, what) = match (revoke, hide) {
                (true, _) => (None, "neither verified nor hidden"),
                (_, true) => (Some(Ruling::Hidden), "hidden"),
                _ => (Some(Ruling::Verified), "verified"),
            };
            odw_market::rule(&data, database(store.as_deref())?, address, ruling).map_err(failed)?;
            context.out.say(&format!("{address} is {what}."));
            return Ok(None);
        }
    }))
}

/// Gives a profile whatever it lacks for a market: itself, on the market's relay; a linked wallet; the market's URL.
pub fn enrol(
    folder: &Path,
    market: Option<&Endpoint>,
    code: Option<&str>,
    passphrase: impl Fn(&Path) -> Result<Option<String>, Error>,
) -> Result<(), Error> {
    let opened = Profile::open(folder);
    let is_ready = |profile: &Profile| {
        profile.settings.wallet.is_some() && (market.is_none() || profile.settings.market.as_ref() == market)
    };
    let kept = opened.as_ref().ok().and_then(|profile| profile.settings.market.clone());
    let Some(market) = market.cloned().or(kept).filter(|_| !opened.as_ref().is_ok_and(is_ready)) else { return Ok(()) };
    let passphrase = passphrase(folder)?;
    let passphrase = passphrase.as_deref();
    block_on(async {
        let status = market_status(&market).await?;
        let mut profile = match (opened, code, status.relay) {
            (Err(error), Some(code), Some(relay)) if error.code == "no_profile" => {
                Profile::init(folder, relay.parse()?, code, Default::default(), passphrase).await?.0
            }
            (Err(error), None, Some(_)) if error.code == "no_profile" => {
                return Err(Error::usage("there is no profile yet, so give the dealing `code` to take"));
            }
            (opened, ..) => opened?,
        };
        let keys = profile.unlock(passphrase)?;
        profile.settings.market = Some(market);
        if profile.settings.wallet.is_some() {
            return profile.save();
        }
        let store = |wallet| profile.store_wallet(&wallet, passphrase).map(|()| wallet);
        let wallet = keys.wallet.map_or_else(|| store(Wallet::random()), Ok)?;
        profile.link_own(&keys.key, &wallet).await
    })?;
    line::reload(folder, passphrase)
}

async fn serve(serve: Serve, out: Printer) -> Result<(), Error> {
    crate::start_logging();
    let tls = serve.certificate.load()?;
    let Serve { data, listen, url, relay, tokens, confirmations, from_block, model, edge_limit, behind_proxy, .. } =
        serve;
    let chain = secret_url(&serve.chain)?;
    let config = Config {
        data,
        store: database(serve.store.as_deref())?,
        listen,
        url,
        chain,
        confirmations,
        from_block,
        tokens,
        relay,
        model,
        edge_limit,
        behind_proxy,
        tls,
    };
    let (market, interrupted) = (Market::start(config).await.map_err(failed)?, interrupted()?);
    let url = market.url();
    out.show(&json!({"outcome": "ok", "url": url}), || {
        vec![format!("The market is at {url}. Traders join with: odw market register --market {url}")]
    });
    interrupted.await;
    Ok(())
}
