//! `odw chain`: the chain that a profile settles on, and what it allows there.

use clap::{Args, Subcommand};
use odw_chain::{Address, Treasury, parse_address};
use odw_handset::{
    Error, Profile,
    api::{Figure, Instrument, Setting},
    policy::Papers,
    settlement::{ChainSettings, required},
};
use odw_http::Endpoint;
use serde_json::json;

use crate::{Context, block_on, line, output::Printer, passphrase};

#[derive(Subcommand)]
pub enum ChainCommand {
    /// Choose the chain, and what you and your agents are allowed on it; what you leave out stays as it is
    Set(Box<Set>),
    /// Show those settings
    Show,
}

#[derive(Args, Clone)]
pub struct Set {
    /// A JSON-RPC provider's URL
    #[arg(long, value_name = "URL")]
    rpc: Option<String>,
    /// Refuse a provider of any other chain; it is also how you move to another
    #[arg(long, value_name = "ID")]
    chain_id: Option<u64>,
    /// Allow a token
    #[arg(long, value_name = "SYMBOL=ADDRESS")]
    token: Vec<Setting>,
    /// The token that collars count as a US dollar [default: USDC]
    #[arg(long, value_name = "SYMBOL")]
    collateral: Option<String>,
    /// Let the keeper put up this much of a token, over all open deals, without asking; 0 makes it ask
    #[arg(long, value_name = "SYMBOL=AMOUNT")]
    escrow_limit: Vec<Setting>,
    /// Pyth's contract
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    oracle: Option<Address>,
    /// Pyth's price service
    #[arg(long, value_name = "URL")]
    hermes: Option<String>,
    /// Its API key
    #[arg(long, value_name = "KEY", env = "ODW_HERMES_KEY", hide_env_values = true)]
    hermes_key: Option<String>,
    /// The Pyth feed of an underlying that is not built in
    #[arg(long, value_name = "NAME=ID")]
    feed: Vec<Setting>,
    /// Count a block as final once this many stand above it [default: ask the chain]
    #[arg(long, value_name = "N")]
    confirmations: Option<u64>,
    /// The most to pay for a unit of gas [default: 500, and 5000 on Polygon]
    #[arg(long, value_name = "GWEI")]
    max_gas_price: Option<u64>,
    /// Allow a verifier, which can decide who gets a task's reward; CODE= alone disallows it
    #[arg(long, value_name = "CODE=ADDRESS")]
    verifier: Vec<Setting>,
    /// Allow a task's treasury, with its fee in a token's smallest unit; ADDRESS= alone disallows it
    #[arg(long, value_name = "ADDRESS=FEE", value_parser = treasury)]
    treasury: Vec<(Address, Option<u64>)>,
}

pub fn treasury(typed: &str) -> Result<(Address, Option<u64>), Error> {
    let (address, fee) = typed.split_once('=').unwrap_or((typed, "0"));
    let whole = || {
        fee.trim()
            .parse()
            .ok()
            .filter(|fee| *fee < 1 << 53)
            .ok_or_else(|| Error::usage("a fee is a whole number of the token's smallest unit"))
    };
    Ok((parse_address(address).map_err(Error::usage)?, (!fee.trim().is_empty()).then(whole).transpose()?))
}

pub fn run(command: ChainCommand, context: &Context) -> Result<(), Error> {
    let mut profile = Profile::open(&context.folder()?)?;
    let ChainCommand::Set(set) = command else { return show(&profile, &[], context.out) };
    // It can raise the escrow limit, so it asks for the passphrase even if the handset is running.
    let passphrase = passphrase::to_unlock(profile.folder())?;
    profile.unlock(passphrase.as_deref())?;
    let old_id = profile.settings.chain.as_ref().map(|old| old.chain_id);
    let new = block_on(apply((*set).clone(), profile.settings.chain.clone()))?;
    store(&mut profile, new.clone(), passphrase.as_deref())?;

    let (revoked, mut left, mut failed) = (profile.revoked_agents()?, Vec::new(), Vec::new());
    let change = |agent: Option<Profile>| {
        let mut agent = agent.ok_or_else(|| Error::new("no_profile", "its home is not here"))?;
        let chain = match agent.settings.chain.clone() {
            Some(own) if own.chain_id == new.chain_id => block_on(apply((*set).clone(), Some(own)))?,
            Some(own) if Some(own.chain_id) != old_id => return Ok(false),
            _ => new.clone(),
        };
        store(&mut agent, chain.for_an_agent(), None).map(|()| true)
    };
    for (papers, agent) in profile.agents_here()? {
        // New settings may hold a new secret, which is not for an agent that was dismissed.
        match if revoked.contains(&papers) { Ok(false) } else { change(agent) } {
            Ok(true) => {}
            Ok(false) => left.push(papers.policy.handle),
            Err(error) => failed.push(format!("agent {} ({error})", papers.policy.handle)),
        }
    }
    if !failed.is_empty() {
        let message = format!("your desk is changed, but NOT {}; run the same command there", failed.join(", nor "));
        return Err(Error::new("agent_unchanged", message));
    }
    show(&profile, &left, context.out)
}

/// Gives an agent that was revoked the desk's settings, since changes have passed it over. Returns whether it has them.
pub fn bring_up_to_date(desk: &Profile, papers: &Papers) -> Result<bool, Error> {
    let Some(chain) = desk.settings.chain.clone() else { return Ok(true) };
    let agent = desk.agents_here()?.into_iter().find(|(held, _)| held == papers).and_then(|(_, agent)| agent);
    let is_alike = |agent: &Profile| agent.settings.chain.as_ref().is_none_or(|own| own.chain_id == chain.chain_id);
    agent.filter(is_alike).map_or(Ok(false), |mut agent| store(&mut agent, chain.for_an_agent(), None).map(|()| true))
}

fn store(profile: &mut Profile, chain: ChainSettings, passphrase: Option<&str>) -> Result<(), Error> {
    match &profile.settings.chain {
        Some(old) if *old == chain => return Ok(()),
        Some(old) if old.chain_id != chain.chain_id => profile.check_nothing_is_settling()?,
        _ => {}
    }
    profile.settings.chain = Some(chain);
    profile.save()?;
    line::reload(profile.folder(), passphrase)
}

/// A URL that may hold a key. The argument parser would repeat a mistyped one, so it is read here.
pub fn secret_url(typed: &str) -> Result<Endpoint, Error> {
    typed.parse().map_err(Error::usage)
}

async fn apply(set: Set, old: Option<ChainSettings>) -> Result<ChainSettings, Error> {
    let rpc = set
        .rpc
        .as_deref()
        .map(secret_url)
        .transpose()?
        .map_or_else(|| required(old.as_ref()).map(|old| old.rpc.clone()), Ok)?;
    let found = ChainSettings::discover(rpc).await?;
    if let Some(expected) = set.chain_id.or(old.as_ref().map(|old| old.chain_id)) {
        found.provider()?.check_chain(expected).await?;
    }
    let mut chain = match old.filter(|old| old.chain_id == found.chain_id) {
        Some(old) => ChainSettings { rpc: found.rpc, ..old },
        None => found,
    };
    for Setting { key, value } in &set.token {
        chain.allow_token(key, parse_address(value).map_err(Error::usage)?).await?;
    }
    for Setting { key, value } in set.escrow_limit {
        let token = chain.tokens.get_mut(&key.to_ascii_uppercase());
        let token = token.ok_or_else(|| {
            Error::usage(format!("{} is not an allowed token; --token allows it", key.to_ascii_uppercase()))
        })?;
        token.escrow_limit = Some(Figure::or_zero(&value)?).filter(|limit| *limit > odw_protocol::Amount::ZERO);
    }
    for Setting { key, value } in set.verifier {
        odw_protocol::document::check_name(&key).map_err(Error::usage)?;
        match value.is_empty() {
            true => chain.verifiers.remove(&key.to_ascii_uppercase()),
            false => chain.verifiers.insert(key.to_ascii_uppercase(), parse_address(&value).map_err(Error::usage)?),
        };
    }
    for (address, fee) in set.treasury {
        chain.treasuries.retain(|allowed| allowed.address != address);
        chain.treasuries.extend(fee.map(|fee| Treasury { address, fee }));
    }
    for Setting { key, value } in set.feed {
        let id = value.parse().map_err(|_| Error::usage("a feed's id is 64 hex digits"))?;
        chain.feeds.insert(key.parse::<Instrument>()?.to_string(), id);
    }
    let chain = ChainSettings {
        collateral: set.collateral.map_or(chain.collateral, |symbol| symbol.trim().to_ascii_uppercase()),
        oracle: set.oracle.or(chain.oracle),
        hermes: set.hermes.as_deref().map(secret_url).transpose()?.unwrap_or(chain.hermes),
        hermes_key: set.hermes_key.map(|key| key.trim().into()).or(chain.hermes_key),
        confirmations: set.confirmations.or(chain.confirmations),
        max_gas_price_gwei: set.max_gas_price.unwrap_or(chain.max_gas_price_gwei),
        ..chain
    };
    chain.check_finality().await.map(|()| chain)
}

/// URLs and the Hermes key are secrets, so only hosts are shown.
fn show(profile: &Profile, agents_left: &[String], out: Printer) -> Result<(), Error> {
    let (chain, wallet) =
        (required(profile.settings.chain.as_ref())?, profile.settings.wallet.map(|wallet| wallet.address.to_string()));
    let facts = json!({
        "outcome": "ok", "chain_id": chain.chain_id, "rpc": chain.rpc.origin(), "wallet": wallet, "tokens": chain.tokens,
        "collateral": chain.collateral, "oracle": chain.oracle, "hermes": chain.hermes.origin(),
        "has_hermes_key": chain.hermes_key.is_some(), "feeds": chain.feeds, "confirmations": chain.confirmations,
        "max_gas_price_gwei": chain.max_gas_price_gwei,
        "verifiers": chain.verifiers, "treasuries": chain.treasuries, "agents_left": agents_left,
    });
    out.show(&facts, || {
        let oracle = chain.oracle.map_or("none, so no collars".into(), |oracle| oracle.to_string());
        let key = if chain.hermes_key.is_some() { "with a key" } else { "with NO key" };
        let mut lines = vec![
            format!("Chain {} through {}.", chain.chain_id, chain.rpc.origin()),
            format!("Wallet: {}.", wallet.as_deref().unwrap_or("none; `odw wallet new` makes one")),
            format!(
                "Oracle: {oracle}. Prices from {}, {key}. Collateral: {}.",
                chain.hermes.origin(),
                chain.collateral
            ),
        ];
        lines.extend(chain.tokens.iter().map(|(symbol, token)| {
            let limit = token
                .escrow_limit
                .map_or("asks before it funds".into(), |limit| format!("puts up {} at most", limit.as_money()));
            format!("{symbol} is {}, with {} decimals; the keeper {limit}.", token.address, token.decimals)
        }));
        lines.extend(
            agents_left
                .iter()
                .map(|handle| format!("Agent {handle} is revoked or on another chain, so it keeps its settings.")),
        );
        lines.extend(chain.verifiers.iter().map(|(code, wallet)| format!("Verifier {code} is {wallet}.")));
        lines.extend(
            chain
                .treasuries
                .iter()
                .map(|Treasury { address, fee }| format!("Treasury {address} may take a fee of {fee} units.")),
        );
        lines
    });
    Ok(())
}
