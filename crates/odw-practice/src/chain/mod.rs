//! The practice chain: the real contracts on an in-process EVM, with play dollars and a stand-in oracle.

mod evm;
mod server;

use std::sync::Arc;

use alloy_primitives::{Address, U256};
use alloy_sol_types::SolValue;
use odw_chain::{
    Transaction, Wallet,
    contracts::{Artifact, default_arguments},
};
use odw_handset::{Error, settlement::ChainSettings};
use odw_http::Endpoint;
use odw_protocol::terms::Template;
use parking_lot::{Mutex, MutexGuard};
use tokio::{net::TcpListener, task::JoinHandle};

use self::evm::{Evm, Failure};
use crate::failed;

/// What the stand-in oracle says of everything, at every time.
pub const SETTLEMENT_PRICE_CENTS: i64 = 340_000;
/// What each wallet starts with.
pub const STARTING_DOLLARS: u64 = 1_000_000;
const DOLLAR_DECIMALS: u16 = 6;

alloy_sol_types::sol! {
    function mint(address to, uint256 amount);
}

#[derive(Clone)]
struct SharedEvm(Arc<Mutex<Evm>>);

impl SharedEvm {
    fn lock(&self) -> MutexGuard<'_, Evm> {
        self.0.lock()
    }

    fn arrange(&self, call: Transaction) -> Result<(), Error> {
        self.lock().arrange(call).map_err(|Failure(message, _)| failed(message))
    }
}

pub struct Chain {
    evm: SharedEvm,
    server: JoinHandle<()>,
    pub endpoint: Endpoint,
    dollar: Address,
    gold: Address,
    oracle: Address,
    /// The verifier that every practice profile allows.
    pub verifier: Wallet,
}

impl Chain {
    pub async fn start() -> Result<Self, Error> {
        let evm = SharedEvm(Arc::new(Mutex::new(Evm::new())));
        let [_, token, oracle] = Artifact::practice();
        let named = ("Practice dollar", "USDC", DOLLAR_DECIMALS).abi_encode_params();
        let gold = ("Practice gold", "XAU", DOLLAR_DECIMALS).abi_encode_params();
        let templates = [Template::CollarDealV2, Template::SwapDeal, Template::TaskDeal]
            .map(|template| Artifact::of(template).deployment(&default_arguments(template)));
        [
            token.deployment(&named),
            token.deployment(&gold),
            oracle.deployment(&[]),
            Artifact::command_spec().deployment(&[]),
        ]
        .into_iter()
        .chain(templates)
        .try_for_each(|call| evm.arrange(call))?;
        let listener = TcpListener::bind("127.0.0.1:0").await.map_err(failed)?;
        let (endpoint, routes) =
            (listener.local_addr().map_err(failed)?.to_string().parse()?, server::routes(evm.clone()));
        let server = tokio::spawn(odw_listen::serve(listener, routes, None, false));
        Ok(Self {
            evm,
            server,
            endpoint,
            dollar: token.address(&named),
            gold: token.address(&gold),
            oracle: oracle.address(&[]),
            verifier: Wallet::random(),
        })
    }

    /// Gives a wallet gas, play dollars and play gold.
    pub fn endow(&self, wallet: Address) -> Result<(), Error> {
        self.evm.lock().give_coin(wallet, U256::from(10u64.pow(19)));
        let amount = U256::from(STARTING_DOLLARS * 10u64.pow(DOLLAR_DECIMALS.into()));
        [self.dollar, self.gold]
            .into_iter()
            .try_for_each(|token| self.evm.arrange(Transaction::call(token, &mintCall { to: wallet, amount })))
    }

    /// Settings for this chain, with a keeper that may put up all that a wallet starts with.
    pub async fn settings(&self) -> Result<ChainSettings, Error> {
        let found = ChainSettings::discover(self.endpoint.clone()).await?;
        let mut settings = ChainSettings { oracle: Some(self.oracle), hermes: self.endpoint.clone(), ..found };
        settings.allow_token("USDC", self.dollar).await?;
        settings.allow_token("XAU", self.gold).await?;
        settings.verifiers.insert(crate::VERIFIER.into(), self.verifier.address());
        settings.tokens.values_mut().for_each(|token| token.escrow_limit = Some(STARTING_DOLLARS.into()));
        Ok(settings)
    }

    /// Moves the chain's clock on to `time`, in seconds.
    pub fn warp(&self, time: u64) {
        self.evm.lock().warp(time);
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.server.abort();
    }
}
