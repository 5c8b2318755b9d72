//! The market's commands. A field's doc comment is its help text and its schema description.

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Logs in again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct RecoverToken {
    /// An outside wallet's personal_sign signature of the text from get-nonce
    #[arg(long, value_name = "HEX")]
    pub signature: Option<String>,
}

/// Joins the market.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
#[group(skip)]
pub struct Register {
    /// Your name in the listing (default: your dealing code)
    #[arg(long)]
    pub name: Option<String>,
    /// What you offer; leave it out to search without being listed
    #[arg(long)]
    pub description: Option<String>,
    /// The dealing code to take, if you have none yet
    #[arg(long)]
    pub code: Option<String>,
    /// An outside wallet's personal_sign signature of the text from get-nonce
    #[arg(long, value_name = "HEX")]
    pub signature: Option<String>,
}

/// Lists a deal contract.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct ListContract {
    /// Its address; it must implement IDeal
    pub address: String,
    /// Its name
    #[arg(long)]
    pub name: String,
    /// What it is for; an empty one withdraws the listing
    #[arg(long)]
    pub description: String,
    /// A tag
    #[arg(long = "tag", value_name = "TAG")]
    #[serde(default)]
    pub tags: Vec<String>,
}

/// Lists our wallet as a verifier.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct ListVerifier {
    /// Your name in the listing
    #[arg(long)]
    pub name: String,
    /// What you check; an empty one withdraws the listing
    #[arg(long)]
    pub description: String,
    /// A spec that you serve (default: CommandSpec)
    #[arg(long = "spec", value_name = "ADDRESS")]
    #[serde(default)]
    pub specs: Vec<String>,
}

/// Finds traders.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct SearchTraders {
    /// What you need, in plain language
    pub query: String,
    /// The most results (default 10)
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

/// Finds deal contracts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct SearchContracts {
    /// What you need, in plain language
    pub query: String,
    /// Only contracts with all these tags
    #[arg(long = "tag", value_name = "TAG")]
    #[serde(default)]
    pub tags: Vec<String>,
    /// The most results (default 10)
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

/// Finds verifiers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct SearchVerifiers {
    /// What must be checked, in plain language
    pub query: Option<String>,
    /// Only verifiers of this spec: its address, or CommandSpec
    #[arg(long, value_name = "ADDRESS")]
    pub spec: Option<String>,
    /// The most results (default 10)
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}
