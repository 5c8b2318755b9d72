//! The one chain that a profile settles on, and the contracts, tokens, oracle and feeds that it trusts there.

use std::collections::BTreeMap;

use odw_chain::{
    Address, At, B256, Deposit, Hermes, Rpc, Treasury,
    contracts::{IERC20, shared_address},
    markets, parse_address,
};
use odw_http::Endpoint;
use odw_protocol::{
    Amount, Millis,
    terms::{Collar, Layout, TASK_PREFIX, Task, Token},
};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A token that this profile deals in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllowedToken {
    /// Its contract.
    pub address: Address,
    /// Its decimal places, as the chain gave them.
    pub decimals: u8,
    /// The most that the keeper may have put up at one time without asking. With none, it always asks.
    pub escrow_limit: Option<Amount>,
}

/// What `odw chain set` stores.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChainSettings {
    /// The provider.
    pub rpc: Endpoint,
    /// The chain that it must serve.
    pub chain_id: u64,
    /// The tokens, by symbol in capitals.
    pub tokens: BTreeMap<String, AllowedToken>,
    /// The symbol of the one token that a collar may count as a US dollar.
    pub collateral: String,
    /// Pyth's contract.
    pub oracle: Option<Address>,
    /// Pyth's price service.
    pub hermes: Endpoint,
    /// Its bearer key.
    pub hermes_key: Option<String>,
    /// Feeds by underlying, beyond the well-known ones.
    pub feeds: BTreeMap<String, B256>,
    /// How many blocks make one final. With none, the chain says.
    pub confirmations: Option<u64>,
    /// The most that the wallet pays for a unit of gas, in gwei. Above it, the keeper waits and tells you.
    pub max_gas_price_gwei: u64,
    /// The verifiers that may decide a task: each one's wallet, by its dealing code in capitals.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub verifiers: BTreeMap<String, Address>,
    /// The treasuries that a task may name, beyond the one that nobody owns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub treasuries: Vec<Treasury>,
}

fn not_allowed(problem: impl std::fmt::Display) -> Error {
    Error::new("not_allowed", format!("{problem}. Nothing was signed"))
}

impl ChainSettings {
    /// Asks the provider which chain it serves. On a well-known one, Pyth and USDC are filled in.
    pub async fn discover(rpc: Endpoint) -> Result<Self, Error> {
        let chain_id = Rpc::new(rpc.clone())?.chain_id().await?;
        let known = markets::well_known(chain_id);
        let mut settings = Self {
            rpc,
            chain_id,
            tokens: BTreeMap::new(),
            collateral: "USDC".into(),
            oracle: known.map(|(oracle, _)| oracle),
            hermes: Hermes::DEFAULT_URL.parse()?,
            hermes_key: None,
            feeds: BTreeMap::new(),
            confirmations: None,
            verifiers: BTreeMap::new(),
            treasuries: Vec::new(),
            // Polygon's coin is cheap, and its ordinary prices are high.
            max_gas_price_gwei: if chain_id == 137 { 5_000 } else { 500 },
        };
        if let Some((_, usdc)) = known {
            let token = AllowedToken { address: usdc, decimals: markets::USDC_DECIMALS, escrow_limit: None };
            settings.tokens.insert("USDC".into(), token);
        }
        Ok(settings)
    }

    /// Allows a token, reading its decimals from the chain. Another token under the same symbol starts with no limit.
    pub async fn allow_token(&mut self, symbol: &str, address: Address) -> Result<(), Error> {
        let symbol = symbol.trim().to_ascii_uppercase();
        if symbol.is_empty() || !symbol.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.') {
            return Err(Error::usage("a token's symbol is letters, digits and points"));
        }
        match self.token_at(address) {
            Some((known, _)) if known == symbol => return Ok(()),
            Some((known, _)) => return Err(Error::usage(format!("{address} is already allowed, as {known}"))),
            None => {}
        }
        let decimals = self.provider()?.view(address, IERC20::decimalsCall {}, At::Latest).await?;
        self.tokens.insert(symbol, AllowedToken { address, decimals, escrow_limit: None });
        Ok(())
    }

    /// The same with no escrow limits: an agent's policy has one, which is checked before each deal.
    pub fn for_an_agent(mut self) -> Self {
        self.tokens.values_mut().for_each(|token| token.escrow_limit = None);
        self
    }

    /// A client of the provider.
    pub fn provider(&self) -> Result<Rpc, Error> {
        Ok(Rpc::new(self.rpc.clone())?)
    }

    /// What sends `wallet`'s transactions, keeping its note in `folder`.
    pub fn sender(&self, rpc: Rpc, wallet: odw_chain::Wallet, folder: &std::path::Path) -> odw_chain::Sender {
        odw_chain::Sender::new(rpc, wallet, self.chain_id, self.max_gas_price_gwei, folder)
    }

    /// Refuses a provider that does not say which blocks are final, unless we have a depth of our own.
    pub async fn check_finality(&self) -> Result<(), Error> {
        let rpc = self.provider()?;
        let head = rpc.block(At::Latest).await?;
        Ok(odw_chain::Follower::new(rpc, self.confirmations).final_block(&head).await.map(drop)?)
    }

    /// A client of the price service.
    pub fn price_service(&self) -> Result<Hermes, Error> {
        Ok(Hermes::new(self.hermes.clone(), self.hermes_key.clone())?)
    }

    pub(crate) fn token_at(&self, address: Address) -> Option<(&str, &AllowedToken)> {
        self.tokens.iter().find(|(_, token)| token.address == address).map(|(symbol, token)| (symbol.as_str(), token))
    }

    /// A deposit as people say it: `725.00 USDC`.
    pub(crate) fn show(&self, deposit: Deposit) -> String {
        let symbol =
            self.token_at(deposit.token).map_or_else(|| deposit.token.to_string(), |(symbol, _)| symbol.into());
        format!("{} {symbol}", deposit.amount().as_money())
    }

    /// An allowed token, as terms name it.
    pub(crate) fn token(&self, symbol: &str) -> Result<Token, Error> {
        let token = self.tokens.get(&symbol.to_ascii_uppercase());
        let token = token.ok_or_else(|| {
            not_allowed(format!("{symbol} is not an allowed token; `odw chain set --token {symbol}=ADDRESS` allows it"))
        })?;
        Ok(Token { address: token.address.to_string(), decimals: token.decimals })
    }

    /// The two tokens that a swap's instrument names.
    pub(crate) fn pair(&self, instrument: &str) -> Result<[Token; 2], Error> {
        let (base, quote) = instrument
            .split_once('-')
            .ok_or_else(|| not_allowed("a swap's instrument is BASE-QUOTE, such as WETH-USDC"))?;
        let pair = [self.token(base)?, self.token(quote)?];
        if pair[0] == pair[1] { Err(not_allowed("a swap needs two different tokens")) } else { Ok(pair) }
    }

    pub(crate) fn feed(&self, underlying: &str) -> Result<B256, Error> {
        let feed = self.feeds.get(underlying).copied().or_else(|| markets::feed(underlying));
        feed.ok_or_else(|| {
            not_allowed(format!(
                "no price feed is known for {underlying}; `odw chain set --feed {underlying}=ID` adds one"
            ))
        })
    }

    pub(crate) fn oracle(&self) -> Result<Address, Error> {
        self.oracle.ok_or_else(|| {
            not_allowed("no oracle is allowed on this chain; `odw chain set --oracle ADDRESS` allows one")
        })
    }

    /// Refuses a product unless its chain, contract, tokens, oracle and feed are all ours, and, for a hit at `now`,
    /// its expiry can be met.
    pub(crate) fn vet(&self, layout: &Layout, instrument: &str, now: Millis) -> Result<(), Error> {
        let Some(on) = layout.settlement() else { return Ok(()) };
        if on.chain_id != self.chain_id {
            return Err(not_allowed(format!(
                "these terms settle on chain {}, and this profile on chain {}",
                on.chain_id, self.chain_id
            )));
        }
        let address = |text: &Option<String>| text.as_deref().and_then(|text| parse_address(text).ok());
        let contract = match layout {
            Layout::Task(task) => Some(Treasury::of(task)?.contract()),
            _ => shared_address(on.contract),
        };
        if address(&on.address) != contract {
            return Err(not_allowed(format!("these terms name a contract that is not the {:?} template", on.contract)));
        }
        let same = |a: &Token, b: &Token| a.decimals == b.decimals && a.address.eq_ignore_ascii_case(&b.address);
        match layout {
            Layout::Swap(swap)
                if !self.pair(instrument)?.iter().zip([&swap.base, &swap.quote]).all(|(a, b)| same(a, b)) =>
            {
                Err(not_allowed(format!("these terms name other tokens than the {instrument} that you allow")))
            }
            Layout::Collar(_)
                if !on
                    .token
                    .as_ref()
                    .is_some_and(|token| self.token(&self.collateral).is_ok_and(|ours| same(&ours, token))) =>
            {
                Err(not_allowed(format!(
                    "these terms name other collateral than the {} that you allow",
                    self.collateral
                )))
            }
            Layout::Collar(_) if address(&on.oracle) != Some(self.oracle()?) => {
                Err(not_allowed("these terms name an oracle that you do not allow"))
            }
            Layout::Collar(collar) => self.vet_collar(collar, instrument, now),
            Layout::Task(task) => {
                let symbol = instrument
                    .strip_prefix(TASK_PREFIX)
                    .ok_or_else(|| not_allowed("a task's instrument is TASK and its token, such as TASK-USDC"))?;
                let ours = self.token(symbol)?;
                match on.token.as_ref().is_some_and(|token| same(&ours, token)) {
                    true => self.vet_task(task, now),
                    false => {
                        Err(not_allowed(format!("these terms pay in another token than the {symbol} that you allow")))
                    }
                }
            }
            _ => Ok(()),
        }
    }

    /// The dealing code of an allowed verifier.
    pub(crate) fn verifier_at(&self, wallet: Address) -> Option<&str> {
        self.verifiers.iter().find(|(_, allowed)| **allowed == wallet).map(|(code, _)| code.as_str())
    }

    /// Every treasury that a task may name.
    pub fn allowed_treasuries(&self) -> impl Iterator<Item = Treasury> {
        std::iter::once(Treasury::NOBODY).chain(self.treasuries.iter().copied())
    }

    /// Whoever owns the verifier or the treasury can take the escrow.
    fn vet_task(&self, task: &Task, now: Millis) -> Result<(), Error> {
        let (verifier, treasury) = (parse_address(&task.quote.verifier)?, Treasury::of(task)?);
        if self.verifier_at(verifier).is_none() {
            return Err(not_allowed(format!(
                "verifier {verifier} is not one that you allow; the operator's `odw chain set --verifier CODE=ADDRESS` allows it"
            )));
        }
        if !self.allowed_treasuries().any(|allowed| allowed == treasury) {
            let Treasury { address, fee } = treasury;
            return Err(not_allowed(format!(
                "that treasury is not one that you allow; the operator's `odw chain set --treasury {address}={fee}` allows it"
            )));
        }
        match task.quote.deadline.saturating_mul(1000) < now.saturating_add(task.settlement.funding_ms) {
            true => Err(not_allowed("the verifier's quote has expired, or would before the escrow must be funded")),
            false => Ok(()),
        }
    }

    fn vet_collar(&self, collar: &Collar, instrument: &str, now: Millis) -> Result<(), Error> {
        let (underlying, on) = (underlying_of(instrument), &collar.settlement);
        if collar.underlying != underlying
            || on.pyth_id.as_deref().and_then(|id| id.parse().ok()) != Some(self.feed(&underlying)?)
        {
            return Err(not_allowed(format!("these terms do not use the price feed of {underlying}")));
        }
        if !underlying.ends_with("-USD") {
            return Err(not_allowed("a collar's underlying must be priced in US dollars"));
        }
        if collar.expiry <= now.saturating_add(on.funding_ms) {
            return Err(not_allowed("the expiry must lie ahead, beyond the time for funding"));
        }
        markets::closure(&underlying, collar.expiry)
            .map_or(Ok(()), |hours| Err(not_allowed(format!("the market is closed at that expiry: {hours}"))))
    }
}

/// `XAU-USD` for `XAU-USD-COLLAR-DEC27`.
pub(crate) fn underlying_of(instrument: &str) -> String {
    instrument.split('-').take(2).collect::<Vec<_>>().join("-")
}
