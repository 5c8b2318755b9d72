//! The layout of hired work. Its doc comments are what `odw schemas task1` publishes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Settlement, schemas::require};
use crate::{Amount, JsonError};

const YEAR_SECONDS: u32 = 365 * 86_400;

/// Work for a reward of qty × price, held in escrow. The buyer hires, and the seller works.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// `task1`.
    pub schema: String,
    /// What is to be done.
    pub task: String,
    /// What the verifier checks the delivered file with: under CommandSpec, the acceptance command.
    pub params: String,
    /// The verifier's signed offer to decide a dispute.
    pub quote: VerifierQuote,
    /// How long each step may take.
    pub timeouts: Timeouts,
    /// Who gets the protocol fee and a forfeited reward.
    pub treasury: String,
    /// What the hirer pays on top of the reward, in the token's smallest unit.
    pub protocol_fee: u64,
    /// Where and how it settles.
    pub settlement: Settlement,
}

/// A verifier's offer. It also signs the chain, the contract, the token and the parameters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifierQuote {
    /// The verifier's wallet.
    pub verifier: String,
    /// The hirer's.
    pub hirer: String,
    /// The worker's.
    pub worker: String,
    /// The contract that describes the check.
    pub spec: String,
    /// What a verdict costs whoever asks for it, in whole tokens.
    pub fee: Amount,
    /// The last second at which the escrow can be created with it.
    pub deadline: u64,
    /// It creates one escrow, ever.
    pub nonce: u64,
    /// The verifier's EIP-712 signature.
    pub sig: String,
}

/// Each runs from the step before, in seconds, for a year at most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timeouts {
    /// For the worker to accept. At least 60.
    pub accept: u32,
    /// For the worker to deliver. At least 60.
    pub deliver: u32,
    /// For the hirer to pay or dispute. At least 600.
    pub review: u32,
    /// For the verifier's verdict. At least 600.
    pub verify: u32,
    /// For the parties to agree a split. At least 600.
    pub settle: u32,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { accept: 3_600, deliver: 86_400, review: 86_400, verify: 3_600, settle: 3 * 86_400 }
    }
}

impl Task {
    pub(super) fn check(&self) -> Result<(), JsonError> {
        let Timeouts { accept, deliver, review, verify, settle } = self.timeouts;
        let within = |least, spans: &[u32]| spans.iter().all(|span| (least..=YEAR_SECONDS).contains(span));
        require(!self.task.trim().is_empty(), "`task` must say what is to be done")?;
        require(within(60, &[accept, deliver]), "the time to accept or deliver is from 1 minute to 365 days")?;
        require(
            within(600, &[review, verify, settle]),
            "the time to review, verify or settle is from 10 minutes to 365 days",
        )?;
        // Many JSON readers round larger integers.
        require(
            [self.protocol_fee, self.quote.nonce].iter().all(|n| *n < 1 << 53),
            "a fee or a nonce must be below 2^53",
        )
    }
}
