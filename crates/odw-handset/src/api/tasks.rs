//! Hired work: its commands, and the action guide. A field's doc comment is its help text and its schema description.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use odw_protocol::{Amount, Millis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Figure, Setting, Share, Span, Untrusted};
use crate::Error;

/// Asks verifiers for quotes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct RequestSign {
    /// The worker's dealing code
    pub worker: String,
    /// What the delivered file is checked with, such as the acceptance command
    #[arg(long = "check", value_name = "COMMAND")]
    pub params: String,
    /// Verifiers' codes or wallets, with commas between; leave it out to ask all that you allow
    #[arg(long = "verifier", value_name = "LIST")]
    pub verifier_address: Option<String>,
    /// How long the quotes must stay good (default 1h)
    #[arg(long, value_name = "TIME")]
    pub deadline: Option<Span>,
    /// The token to pay in (default: the collateral)
    #[arg(long, value_name = "SYMBOL")]
    pub pay_in: Option<String>,
    /// The spec's address (default: CommandSpec)
    #[arg(long, value_name = "ADDRESS")]
    pub spec: Option<String>,
    /// An allowed treasury (default: none, and no fee)
    #[arg(long, value_name = "ADDRESS")]
    pub treasury: Option<String>,
}

/// One verifier's answer.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SignAnswer {
    /// Its dealing code.
    pub verifier: String,
    /// Its wallet.
    pub verifier_address: String,
    /// Whether it quoted.
    pub accepted: bool,
    /// What to hire with. It is good for one deal.
    pub quote: Option<String>,
    /// What a verdict costs.
    pub fee: Option<Amount>,
    /// Its signature.
    pub sig: Option<String>,
    /// When the quote ends.
    pub valid_until: Option<Millis>,
    /// Why there is no quote, in our words.
    pub reason: Option<String>,
    /// Why, in its own.
    #[serde(default, skip_serializing_if = "Untrusted::is_empty")]
    pub untrusted_text: Untrusted,
}

/// Hires a worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct TaskHire {
    /// The worker's dealing code
    pub worker: String,
    /// What is to be done
    pub task: String,
    /// The most that you will pay
    #[arg(long = "max", value_name = "AMOUNT")]
    pub max_reward: Figure,
    /// A verifier's quote; it hires once, so repeating with it is safe
    #[arg(long, value_name = "ID", required_unless_present = "check")]
    pub quote: Option<String>,
    /// Instead, the acceptance command: every allowed verifier is asked, and the cheapest is taken
    #[arg(long, value_name = "COMMAND", conflicts_with = "quote")]
    pub check: Option<String>,
    /// Time limits, each KEY=TIME: accept, deliver, review, verify or settle
    #[arg(long, value_name = "KEY=TIME")]
    #[serde(default)]
    pub set: Vec<Setting>,
    /// Seconds to wait for the worker's price (default 15)
    #[arg(long, value_name = "TIME")]
    #[serde(rename = "wait_s")]
    pub wait: Option<Span>,
    /// Encrypt the negotiation
    #[arg(long)]
    #[serde(default)]
    pub sealed: bool,
}

/// What a party can do about a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    /// Show the action guide
    #[default]
    Status,
    /// Worker: take the task on
    Accept,
    /// Worker: hand over the file, and claim
    Deliver,
    /// Show or save the delivered file
    Read,
    /// Hirer: approve the work, and pay
    Pay,
    /// Pay the verifier to decide
    Verify,
    /// Offer a split
    Propose,
    /// Take their split
    Agree,
    /// Send the time-out that is due
    Timeout,
    /// Collect what you are owed
    Withdraw,
}

/// Acts on a task.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct TaskAct {
    /// The deal's id, or the start of it
    pub tid: String,
    /// What to do
    #[arg(value_enum, ignore_case = true, default_value = "status")]
    #[serde(default)]
    pub action: Action,
    /// To deliver: the work itself
    #[arg(long, conflicts_with = "file")]
    pub text: Option<String>,
    /// To deliver or read: the file
    #[arg(long, value_parser = |typed: &str| std::path::absolute(typed))]
    pub file: Option<PathBuf>,
    /// To propose or agree: the worker's part of the reward
    #[arg(long, value_name = "AMOUNT")]
    pub to_worker: Option<Share>,
}

impl TaskAct {
    pub(crate) fn split(&self) -> Result<Amount, Error> {
        let missing = || Error::usage("say the worker's part of the reward, as `to_worker`");
        Ok(self.to_worker.ok_or_else(missing)?.0)
    }
}

/// Where a task stands, for our side.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Guide {
    /// `hirer` or `worker`.
    pub role: String,
    /// The escrow's state, such as `WAITING_CONFIRM`.
    pub state: String,
    /// The last moment for that state's actions.
    pub deadline: Option<Millis>,
    /// What we can do now.
    pub can_do: Vec<Action>,
    /// What happens, and when, if we do nothing.
    pub if_you_do_nothing: String,
    /// The delivered file's keccak-256.
    pub deliverable_hash: Option<String>,
    /// Whether we hold that file.
    pub has_file: bool,
    /// The worker's part in their standing proposal.
    pub their_proposal: Option<Amount>,
    /// The worker's part in our last proposal.
    pub our_proposal: Option<Amount>,
}
