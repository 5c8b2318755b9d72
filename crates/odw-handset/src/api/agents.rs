//! Supervising agents, and how they and their supervisor see them.

use std::collections::BTreeMap;

use clap::Args;
use odw_protocol::{Amount, Millis, PublicKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::Papers;

/// Stops agents from dealing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
#[group(skip)]
pub struct Halt {
    /// An agent's handle; leave it out for every agent
    pub agent: Option<String>,
    /// Only on this line; leave it out for all lines, future ones too
    #[arg(long)]
    pub line: Option<String>,
}

/// Ends a mandate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    /// The agent's handle
    pub agent: String,
}

/// Carries something that the operator has signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Instruct {
    /// The signed document
    pub document: String,
}

/// How much of its limits an agent has left, with every live firm quote counted as if it were hit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LimitsLeft {
    /// What it may deal in.
    pub instruments: Vec<String>,
    /// The most that one deal may be worth.
    pub per_deal_usd: Amount,
    /// What is left of the limit for any 24 hours.
    pub day_left_usd: Amount,
    /// How much more it may buy, and sell, of each instrument that has a position limit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub may_buy_and_sell: BTreeMap<String, [Amount; 2]>,
    /// Each instrument's price band.
    pub bands: BTreeMap<String, String>,
    /// What is left of each token's escrow limit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub escrow_left: BTreeMap<String, Amount>,
    /// A deal worth more than this waits for a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approve_above_usd: Option<Amount>,
    /// When the mandate ends.
    pub valid_until: Millis,
    /// Whether the operator's heartbeat is arriving.
    pub supervised: bool,
}

/// Something that waits for a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// What to give `odw approve`.
    pub id: String,
    /// What a yes allows.
    pub what: String,
}

/// What an agent tells its supervisor, at each heartbeat and whenever something starts to wait.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AgentReport {
    /// Its relay time.
    pub ts: Millis,
    /// The date of the policy that it holds.
    pub policy_ts: Millis,
    /// Its limits.
    pub limits: LimitsLeft,
    /// Its net position in each instrument.
    pub positions: BTreeMap<String, Amount>,
    /// What waits for a person.
    pub waiting: Vec<Waiting>,
}

/// One of our agents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AgentView {
    /// Its name within our desk.
    pub handle: String,
    /// Its key.
    pub pk: PublicKey,
    /// The latest papers that we signed for it.
    #[schemars(with = "String")]
    pub papers: Papers,
    /// Whether the relay holds it halted on all its lines, by its last word.
    pub halted: bool,
    /// Whether its mandate is revoked, likewise.
    pub revoked: bool,
    /// Its last report, if its handset is running.
    pub report: Option<AgentReport>,
}
