//! `odw chain`, `odw deploy` and `odw schemas`.

use std::time::Duration;

use clap::{Args, Subcommand};
use odw_chain::{
    Address, At, Treasury,
    contracts::{self, Artifact},
    parse_address,
};
use odw_handset::{
    Error, Profile,
    api::{Figure, Instrument, Setting},
    settlement::{ChainSettings, required},
};
use odw_http::Endpoint;
use odw_protocol::terms::{self, Template};
use serde_json::{Value, json};

use crate::{Context, block_on, line, output::Printer, passphrase};

const DEPLOY_PATIENCE: Duration = Duration::from_secs(180);

#[derive(Subcommand)]
pub enum ChainCommand {
    /// Choose the chain, and what you allow on it; what you leave out stays as it is
    Set(Box<Set>),
    /// Show those settings
    Show,
}

#[derive(Args)]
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

fn treasury(typed: &str) -> Result<(Address, Option<u64>), Error> {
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
    if let ChainCommand::Set(set) = command {
        // It can raise the escrow limit, so it asks for the passphrase even if the handset is running.
        let passphrase = passphrase::to_unlock(profile.folder())?;
        profile.unlock(passphrase.as_deref())?;
        let new = block_on(apply(*set, profile.settings.chain.clone()))?;
        if profile.settings.chain.as_ref().is_some_and(|old| old.chain_id != new.chain_id) {
            profile.check_nothing_is_settling()?;
        }
        profile.settings.chain = Some(new);
        profile.save()?;
        line::reload(profile.folder(), passphrase.as_deref())?;
    }
    show(&profile, context.out)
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
    Ok(ChainSettings {
        collateral: set.collateral.map_or(chain.collateral, |symbol| symbol.trim().to_ascii_uppercase()),
        oracle: set.oracle.or(chain.oracle),
        hermes: set.hermes.as_deref().map(secret_url).transpose()?.unwrap_or(chain.hermes),
        hermes_key: set.hermes_key.map(|key| key.trim().into()).or(chain.hermes_key),
        confirmations: set.confirmations.or(chain.confirmations),
        max_gas_price_gwei: set.max_gas_price.unwrap_or(chain.max_gas_price_gwei),
        ..chain
    })
}

/// URLs and the Hermes key are secrets, so only hosts are shown.
fn show(profile: &Profile, out: Printer) -> Result<(), Error> {
    let (chain, wallet) =
        (required(profile.settings.chain.as_ref())?, profile.settings.wallet.map(|wallet| wallet.address.to_string()));
    let facts = json!({
        "outcome": "ok", "chain_id": chain.chain_id, "rpc": chain.rpc.origin(), "wallet": wallet, "tokens": chain.tokens,
        "collateral": chain.collateral, "oracle": chain.oracle, "hermes": chain.hermes.origin(),
        "has_hermes_key": chain.hermes_key.is_some(), "feeds": chain.feeds, "confirmations": chain.confirmations,
        "max_gas_price_gwei": chain.max_gas_price_gwei,
        "verifiers": chain.verifiers, "treasuries": chain.treasuries,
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
            format!("{symbol} is {}; the keeper {limit}.", token.address)
        }));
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

#[derive(Args)]
pub struct Deploy {
    /// CollarDealV2, SwapDeal or TaskDeal, which brings CommandSpec with it; one deployment serves everyone on the chain
    #[arg(value_parser = contracts::template_named)]
    template: Template,
    /// Show the cost and the transaction, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// A TaskDeal's treasury, and its fee in a token's smallest unit [default: nobody, and no fee]
    #[arg(long, value_name = "ADDRESS=FEE", value_parser = treasury)]
    treasury: Option<(Address, Option<u64>)>,
}

pub async fn deploy(Deploy { template, dry_run, treasury }: Deploy, context: &Context) -> Result<(), Error> {
    let arguments = match (template, treasury) {
        (Template::CollarDeal, _) => {
            return Err(Error::usage(
                "a CollarDeal is deployed for one deal, with its ticket: `odw settle TID` does that",
            ));
        }
        (Template::TaskDeal, Some((address, fee))) => Treasury { address, fee: fee.unwrap_or(0) }.arguments(),
        (_, Some(_)) => return Err(Error::usage("only a TaskDeal has a treasury")),
        (_, None) => contracts::default_arguments(template),
    };
    let spec = match template {
        Template::TaskDeal => Some(put("CommandSpec", &Artifact::command_spec(), &[], dry_run, context).await?),
        _ => None,
    };
    let mut facts = put(&format!("{template:?}"), Artifact::of(template), &arguments, dry_run, context).await?;
    let lines = spec.iter().chain([&facts]).filter_map(|put| put["message"].as_str()).map(Into::into).collect();
    spec.into_iter().for_each(|spec| facts["spec"] = spec);
    context.out.show(&facts, || lines);
    Ok(())
}

/// The address follows from the init code, so any code at it is the right code.
async fn put(
    name: &str,
    artifact: &Artifact,
    arguments: &[u8],
    dry_run: bool,
    context: &Context,
) -> Result<Value, Error> {
    let address = artifact.address(arguments);
    let profile = Profile::open(&context.folder()?)?;
    let chain = required(profile.settings.chain.as_ref())?;
    let report = |message: String, more: Value| {
        Ok(json!({"outcome": "ok", "message": message, "address": address.to_string(), "transaction": more}))
    };
    let (rpc, call) = (chain.provider()?, artifact.deployment(arguments));
    let is_there = async || rpc.code(address, At::Latest).await.map(|code| !code.is_empty());
    rpc.check_chain(chain.chain_id).await?;
    if is_there().await? {
        return report(format!("{name} is already at {address} on chain {}.", chain.chain_id), Value::Null);
    }
    rpc.check_deployer().await?;
    let cost = rpc.estimate(profile.settings.wallet.map(|wallet| wallet.address).unwrap_or_default(), &call).await?;
    let priced = format!("{} gas and at most {} of the chain's coin", cost.gas, cost.most());
    if dry_run {
        return report(
            format!("Deploying {name} to {address} takes {priced}. --json shows the transaction."),
            json!(call),
        );
    }
    let wallet = profile.unlock(passphrase::to_unlock(profile.folder())?.as_deref())?.wallet;
    let wallet = wallet.ok_or_else(|| {
        Error::new(
            "no_wallet",
            "no wallet is stored; `odw wallet new` makes one, and --dry-run gives the transaction for another",
        )
    })?;
    let sender = chain.sender(rpc.clone(), wallet, profile.folder());
    let stuck = || Error::new("chain", "a transaction of this wallet is not mined yet; run this again later");
    sender.mined(DEPLOY_PATIENCE).await?.then_some(()).ok_or_else(stuck)?;
    let hash = sender.send(call).await?;
    if !(sender.mined(DEPLOY_PATIENCE).await? && is_there().await?) {
        return Err(stuck());
    }
    report(format!("Deployed {name} to {address} on chain {}, for {priced}.", chain.chain_id), json!({"hash": hash}))
}

pub fn schemas(name: Option<&str>, out: Printer) -> Result<(), Error> {
    let all = terms::catalogue();
    let chosen: Vec<_> =
        all.iter().filter(|entry| name.is_none_or(|name| entry.name.eq_ignore_ascii_case(name.trim()))).collect();
    if chosen.is_empty() {
        return Err(Error::usage(format!("the schemas are {}", all.map(|entry| entry.name).join(", "))));
    }
    #[derive(serde::Serialize)]
    struct Listed<'a> {
        schemas: &'a [&'a terms::Entry],
    }
    out.show(&Listed { schemas: &chosen }, || {
        chosen.iter().flat_map(|entry| describe(entry, name.is_some())).collect()
    });
    Ok(())
}

fn describe(entry: &terms::Entry, in_full: bool) -> Vec<String> {
    fn text(schema: &Value) -> String {
        schema["description"].as_str().unwrap_or_default().replace('\n', " ")
    }
    fn fields(schema: &Value, indent: &str) -> Vec<String> {
        let members = schema["properties"].as_object().into_iter().flatten();
        members
            .flat_map(|(name, field)| {
                [vec![format!("{indent}{name}: {}", text(field))], fields(field, &format!("{indent}  "))].concat()
            })
            .collect()
    }
    let mut lines = vec![format!("{}: {}", entry.name, text(&entry.terms)), format!("  --set {}", entry.set)];
    if in_full {
        lines.extend(
            [vec!["Fields:".into()], fields(&entry.terms, "  "), vec![format!("Example: {}", entry.example_terms)]]
                .concat(),
        );
    }
    lines
}
