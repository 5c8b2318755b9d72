//! `odw deploy`.

use std::time::Duration;

use clap::Args;
use odw_chain::{
    Address, At, Treasury,
    contracts::{self, Artifact},
};
use odw_handset::{Error, Profile, settlement::required};
use odw_protocol::terms::Template;
use serde_json::{Value, json};

use crate::{Context, chain::treasury, passphrase};

const DEPLOY_PATIENCE: Duration = Duration::from_secs(180);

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

pub async fn run(Deploy { template, dry_run, treasury }: Deploy, context: &Context) -> Result<(), Error> {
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
