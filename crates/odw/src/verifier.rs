//! `odw verifier`.

use std::time::Duration;

use clap::{Args, Subcommand};
use odw_chain::Address;
use odw_handset::{
    Error, Handset, Profile,
    api::{Figure, RequestSign, Span},
    settlement::required,
    tasks::{Judge, Pattern, Verifier, spec_named},
};
use odw_protocol::Amount;
use serde_json::json;

use crate::{Context, line, passphrase};

#[derive(Subcommand)]
pub enum VerifierCommand {
    /// Ask verifiers, all at once, to quote for checking a worker's delivery
    Ask(RequestSign),
    /// Quote, check deliveries and give verdicts, until stopped
    Serve(Serve),
}

#[derive(Args)]
pub struct Serve {
    /// What a verdict costs
    #[arg(long, value_name = "AMOUNT", value_parser = Figure::or_zero)]
    fee: Amount,
    /// The token that you are paid in [default: the collateral]
    #[arg(long, value_name = "SYMBOL")]
    pay_in: Option<String>,
    /// The spec that you serve; any but CommandSpec needs --exec
    #[arg(long, value_name = "ADDRESS", default_value = "CommandSpec", value_parser = spec_named)]
    spec: Address,
    /// An acceptance command that you will run on this machine; {} stands for one word that is no option or path
    #[arg(long, value_name = "COMMAND", required_unless_present = "exec")]
    allow: Vec<Pattern>,
    /// Instead, give each job to this shell command as JSON on standard input: exit 0 passes, 10 fails, any other is inconclusive
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,
    /// A check that takes longer is inconclusive
    #[arg(long, value_name = "TIME", default_value = "2m")]
    time_limit: Span,
}

pub fn serve(serve: Serve, context: &Context) -> Result<(), Error> {
    let folder = context.folder()?;
    let profile = Profile::open(&folder)?;
    if serve.exec.is_none() && serve.spec != odw_chain::command_spec() {
        return Err(Error::usage("the built-in check serves only CommandSpec; give --exec for another spec"));
    }
    let token = serve
        .pay_in
        .as_ref()
        .unwrap_or(&required(profile.settings.chain.as_ref())?.collateral)
        .trim()
        .to_ascii_uppercase();
    let (wallet, code) = (profile.settings.linked_wallet()?.to_string(), &profile.settings.code);
    let message = format!(
        "{code} verifies for {} {token}. Hirers and workers allow it with: odw chain set --verifier {code}={wallet}",
        serve.fee
    );
    let (judge, time_limit) =
        (serve.exec.map_or(Judge::Command, Judge::Outside), Duration::from_millis(serve.time_limit.0));
    let verifier = Verifier { spec: serve.spec, token, fee: serve.fee, allowed: serve.allow, judge, time_limit };
    let passphrase = passphrase::to_unlock(&folder)?;
    profile.unlock(passphrase.as_deref())?;
    // This process is the profile's handset from now on.
    line::stop(&folder)?;
    line::run_service(
        &folder,
        passphrase.as_deref(),
        |profile, keys| Handset::start_verifier(profile, keys, verifier.clone()),
        || context.out.say_with(&message, json!({"address": wallet})),
    )
}
