//! A deal's settlement on chain, as we see it.

use clap::Args;
use odw_chain::{Bytes, Cursor, Fact, Milestone, Ticket};
use odw_protocol::{Amount, Tid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Deal, Figure};
use crate::Error;

/// Settles by hand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Settle {
    /// A deal's id, or the start of it
    pub tid: String,
    /// Send every step that is possible now, and let the keeper fund this deal whatever the escrow limit
    #[arg(long)]
    #[serde(default)]
    pub send: bool,
    /// Print what an outside wallet must sign: the ticket or, with --price, the price
    #[arg(long, conflicts_with = "send")]
    #[serde(default)]
    pub typed_data: bool,
    /// Your outside wallet's signature of that
    #[arg(long, value_name = "HEX")]
    #[schemars(with = "Option<String>")]
    pub signature: Option<Bytes>,
    /// Their wallet's signature of it, if it did not come over the line
    #[arg(long, value_name = "HEX")]
    #[schemars(with = "Option<String>")]
    pub their_signature: Option<Bytes>,
    /// Settle a collar at this price, which both wallets sign, instead of the oracle's
    #[arg(long)]
    pub price: Option<Figure>,
}

/// The wallets' signatures, and how far the chain has got.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settlement {
    /// The one deal id for which our wallet has signed this hit's ticket.
    pub signed_for: Option<Tid>,
    /// The buyer's and the seller's signatures of the ticket.
    #[schemars(with = "[Option<String>; 2]")]
    pub signatures: [Option<Bytes>; 2],
    /// What the keeper last saw.
    pub progress: Progress,
}

/// What the keeper last saw of a deal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The last milestone, for our side.
    pub stage: Milestone,
    /// What happens next, or how it ended.
    pub next: String,
    /// Whether a person must act.
    pub needs_you: bool,
    /// Whether the keeper may put up our deposit: it is within the escrow limit, or is insisted on.
    pub authorised: bool,
    /// Whether a person, or an agent's policy, has said to fund it whatever the keeper's limit.
    pub insisted: bool,
    /// Whether it has ever been authorised, so that an approval of ours may stand for it.
    pub was_authorised: bool,
    /// What a settled collar pays us.
    pub payout: Option<Amount>,
    /// Whether a task's file reached us while it could still be checked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub file_was_timely: bool,
    /// A task's action guide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guide: Option<super::Guide>,
    /// What the chain shows, in order.
    pub trail: Vec<Fact>,
    /// Whether nothing is left for us to do.
    pub done: bool,
    /// Whether that is so in a final block.
    pub finished: bool,
    /// How far the chain has been read.
    #[schemars(skip)]
    pub read_to: Option<Cursor>,
}

/// A transaction that settlement needs next.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NextStep {
    /// What it does.
    pub what: String,
    /// The contract.
    pub to: String,
    /// The calldata.
    pub data: String,
    /// The wei to send with it.
    pub value: String,
    /// The gas that it needs.
    pub gas: u64,
    /// The most that it can cost, in the chain's coin.
    pub max_cost: Amount,
}

impl Deal {
    /// The ticket of a confirmed deal that settles on chain.
    pub fn ticket(&self) -> Result<Option<Ticket>, Error> {
        let Some((tid, terms)) = self.tid.zip(self.untrusted_text.terms.as_ref()) else { return Ok(None) };
        Ok(Ticket::from_terms(terms, tid, self.transcript_hash)?)
    }
}
