//! What a market and its clients say to each other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Millis, PublicKey};

/// What can be listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A desk or an agent, by its wallet.
    Trader,
    /// A deal contract.
    Contract,
    /// A verifier, by its wallet.
    Verifier,
}

/// `GET /status`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MarketStatus {
    /// The URL that logins must name.
    pub url: String,
    /// The chain that it follows.
    pub chain_id: u64,
    /// The relay on which it checks dealing codes.
    pub relay: Option<String>,
    /// The last block in its statistics.
    pub indexed_block: u64,
    /// How many listings it has.
    pub listings: usize,
}

/// `POST /get_nonce`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetNonce {
    /// The wallet that will sign.
    pub wallet_address: String,
}

/// Its answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Challenge {
    /// Good for one login.
    pub nonce: String,
    /// When it was issued.
    pub issued_at: Millis,
    /// The EIP-4361 text, for `personal_sign`.
    pub message_to_sign: String,
}

/// `POST /register`, and with only the first three fields `POST /recover_token`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// The wallet.
    pub address: String,
    /// Its signature of the challenge.
    pub signature: String,
    /// Which challenge. Absent means the wallet's latest.
    pub nonce: Option<String>,
    /// The trader's name.
    pub name: Option<String>,
    /// What it offers. With none, it can search and is not listed.
    pub description: Option<String>,
    /// Its dealing code, which the market checks on its relay.
    pub code: Option<String>,
}

/// The answer to a login.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// The bearer token. It can search and list, and can never deal or move funds.
    pub auth_token: String,
    /// When it ends.
    pub expires_at: Millis,
}

/// `POST /list_contract` and `POST /list_verifier`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewListing {
    /// A contract's address. A verifier is the wallet that logged in.
    pub address: Option<String>,
    /// Its name.
    pub name: String,
    /// What it offers. An empty one withdraws the listing.
    pub description: String,
    /// A contract's tags.
    pub tags: Vec<String>,
    /// The specs that a verifier serves.
    pub specs: Vec<String>,
}

/// `POST /search_traders`, `/search_contracts` and `/search_verifiers`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// What is wanted, in plain language.
    pub query: Option<String>,
    /// Only contracts with all these tags.
    pub tags: Vec<String>,
    /// Only verifiers of this spec.
    pub spec: Option<String>,
    /// The most results: 10 by default, and 50 at most.
    pub limit: Option<usize>,
}

/// Its answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Results {
    /// Best first.
    pub results: Vec<Found>,
}

/// One result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    /// The wallet, or the contract.
    pub address: String,
    /// The dealing code that the relay showed for that wallet when it registered.
    pub code: Option<String>,
    /// That code's key.
    pub pk: Option<PublicKey>,
    /// The specs that a verifier serves, or that a contract requires; zero means that the parties choose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub specs: Vec<String>,
    /// Whether the market's operator vouches for it.
    pub is_verified: bool,
    /// What the chain shows of it.
    pub record: Track,
    /// Why it ranks where it does.
    pub score: Score,
    /// Its owner's words.
    pub untrusted_text: Words,
}

/// A listing's own words.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Words {
    /// Its name.
    pub name: String,
    /// What it offers.
    pub description: String,
    /// A contract's tags.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

/// A record, over distinct funded counterparties: for a contract or a verifier, distinct pairs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Track {
    /// How many it has dealt with.
    pub counterparties: u32,
    /// With how many every deal that ended went well.
    pub succeeded: u32,
    /// With how many any went wrong.
    pub failed: u32,
}

/// The parts of a score, in points. They add up to `total`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    /// The sum.
    pub total: u32,
    /// Nearness in meaning.
    pub semantic: u32,
    /// Shared words.
    pub keyword: u32,
    /// A trader's activity, or a contract's usage.
    pub usage: u32,
    /// Its rate of success.
    pub success: u32,
    /// A verifier's bonus for being vouched for.
    pub verified: u32,
}
