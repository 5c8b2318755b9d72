//! Asking the chain, before anything is signed, whether a deal could be settled.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use odw_chain::{
    Address, At, B256, Bytes, QuoteScope, U256,
    contracts::{IERC20, shared_address},
};
use odw_protocol::terms::{Task, Template};

use super::keeper::Keeper;
use crate::Error;

/// Hermes allows few requests, and access rarely changes.
const ACCESS_TRUSTED_FOR: Duration = Duration::from_secs(60);

/// Enough gas for one side's part in a deal, from approval to claim.
const DEAL_GAS: u64 = 400_000;

/// What a deal will rely on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    /// The contract.
    pub template: Template,
    /// A collar's feed.
    pub feed: Option<B256>,
    /// A counterparty's link that only its contract wallet can vouch for: address, digest and signature.
    pub contract_wallet: Option<(Address, B256, Bytes)>,
    /// A task, whose verifier's quote must be good.
    pub task: Option<Box<Task>>,
}

/// Our wallet's balance of each allowed token.
pub type Balances = BTreeMap<Address, U256>;

impl Keeper {
    pub(super) async fn survey(&mut self, need: &Need) -> Result<Balances, Error> {
        let (rpc, owner) = (&self.rpc, self.address);
        rpc.check_chain(self.chain.chain_id).await?;
        let scope = need.task.as_deref().map(QuoteScope::of).transpose()?;
        match scope.as_ref().map(|scope| scope.treasury.contract()).or(shared_address(need.template)) {
            None => rpc.check_deployer().await?,
            Some(address) if rpc.holds(address, need.template, At::Latest).await? => {}
            Some(_) => {
                return Err(Error::new(
                    "chain",
                    format!("{0:?} is not on this chain yet; `odw deploy {0:?}` puts it there", need.template),
                ));
            }
        }
        if let Some((wallet, digest, signature)) = &need.contract_wallet
            && !rpc.accepts(*wallet, *digest, signature).await?
        {
            return Err(Error::new("no_link", format!("their wallet {wallet} did not sign its link")));
        }
        if let Some((scope, task)) = scope.zip(need.task.as_ref()) {
            scope.check(rpc, &task.quote).await?;
        }
        if self.sender.is_some() {
            rpc.check_gas(owner, &rpc.price(DEAL_GAS).await?).await?;
        }
        let tokens = self.chain.tokens.values().map(async |token| {
            rpc.view(token.address, IERC20::balanceOfCall { owner }, At::Latest)
                .await
                .map(|balance| (token.address, balance))
        });
        let balances = futures_util::future::try_join_all(tokens).await?.into_iter().collect();
        if let Some(feed) = need.feed {
            self.check_price_access(feed).await?;
        }
        Ok(balances)
    }

    /// A deal whose price we cannot fetch would end void, which favours whoever lost.
    pub(super) async fn check_price_access(&mut self, feed: B256) -> Result<(), Error> {
        if self.feeds_checked.get(&feed).is_none_or(|at| at.elapsed() > ACCESS_TRUSTED_FOR) {
            self.hermes.latest(feed).await?;
            self.feeds_checked.insert(feed, Instant::now());
        }
        Ok(())
    }
}
