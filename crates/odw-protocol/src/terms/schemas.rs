//! The layouts of terms. Their doc comments are what `odw schemas` publishes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Task;
use crate::{Amount, ChainHash, ConvId, JsonError, Millis, Number, PublicKey};

/// What the line and the hit decide, in every schema.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Struck {
    /// `conv:hit_seq`. The `tid` is not known when DONE is signed.
    pub deal_id: String,
    /// The conversation.
    pub conv: ConvId,
    /// The instrument that the CALL named.
    pub instrument: String,
    /// The quote's size, in units of the instrument. Above zero.
    pub qty: Number,
    /// The price that was hit, for one unit. Above zero.
    pub price: Number,
    /// Who buys.
    pub buyer: Dealer,
    /// Who sells.
    pub seller: Dealer,
}

/// One party.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Dealer {
    /// Its dealing key.
    pub ed_pk: PublicKey,
    /// Its linked wallet. Present when the deal settles on chain.
    pub evm: Option<String>,
}

/// Who sends the transaction that opens the deal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Submitter {
    /// Only the buyer.
    Buyer,
    /// Only the seller.
    Seller,
    /// The buyer, or the seller if the buyer does not.
    #[default]
    Either,
}

/// A settlement contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Template {
    /// Collars, opened with both wallets' signatures.
    CollarDealV2,
    /// One collar, deployed for that deal. Funding is consent.
    CollarDeal,
    /// Swaps.
    SwapDeal,
    /// Escrow for hired work.
    TaskDeal,
}

/// An ERC-20 token.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// Its contract.
    pub address: String,
    /// Its decimal places. An amount with more is refused.
    pub decimals: u8,
}

/// Where and how a deal settles.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settlement {
    /// The template.
    pub contract: Template,
    /// The EIP-155 chain id.
    pub chain_id: u64,
    /// A label for the chain. The id governs.
    pub chain: Option<String>,
    /// The contract's address. A `CollarDeal` has none here, since its address follows from its ticket.
    pub address: Option<String>,
    /// Who opens the deal. Absent means either.
    pub submitter: Option<Submitter>,
    /// How long after the hit the deal may be funded, in milliseconds: from one minute to one hour.
    pub funding_ms: Millis,
    /// Collars only: `pyth-dual`, meaning Pyth's first price at or after expiry, or a price that both wallets sign.
    pub mode: Option<String>,
    /// A collar's collateral, counted as one US dollar a unit, or what a task pays in.
    pub token: Option<Token>,
    /// Collars only: Pyth's contract.
    pub oracle: Option<String>,
    /// Collars only: the underlying's Pyth feed.
    pub pyth_id: Option<String>,
    /// In terms, not in a product: the hit's relay time plus `funding_ms`, cut to a whole second.
    pub fund_by: Option<Millis>,
    /// In terms, not in a product: the chain value at the hit.
    pub transcript_hash: Option<ChainHash>,
}

/// A cash-settled forward with a floor and a cap. At settlement price S the buyer gains
/// qty × (clamp(S, strike_low, strike_high) − price). Each side posts the most that it can lose.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Collar {
    /// `collar1`.
    pub schema: String,
    /// What is priced, such as `XAU-USD`. It is the first two parts of the instrument's name.
    pub underlying: String,
    /// The floor, in US dollars. Below the price.
    pub strike_low: Number,
    /// The cap, in US dollars. Above the price.
    pub strike_high: Number,
    /// When the price is read, in epoch milliseconds: a whole second, after `fund_by`, while the market is open.
    pub expiry: Millis,
    /// In terms, not in a product: qty × price.
    pub notional_usd: Option<Number>,
    /// Where and how it settles.
    pub settlement: Settlement,
}

impl Collar {
    /// What the buyer of `qty` at `price` gains at the floor and at the cap. Between them the gain is a straight line.
    pub fn gains(&self, qty: Amount, price: Amount) -> Option<[Amount; 2]> {
        let at = |strike: &Number| strike.amount().ok()?.minus(price).ok()?.times(qty).ok();
        Some([at(&self.strike_low)?, at(&self.strike_high)?])
    }
}

/// One token against another. Both legs move in one transaction, or neither does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Swap {
    /// `swap1`.
    pub schema: String,
    /// What the seller delivers: qty of it.
    pub base: Token,
    /// What the buyer pays: qty × price of it.
    pub quote: Token,
    /// Where and how it settles.
    pub settlement: Settlement,
}

/// Anything. Any further fields are the parties' own, and so is settlement.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Freeform {
    /// `freeform1`.
    pub schema: String,
}

/// A product or a deal, by its schema.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Layout {
    /// `freeform1`.
    Freeform,
    /// `collar1`.
    Collar(Box<Collar>),
    /// `swap1`.
    Swap(Box<Swap>),
    /// `task1`.
    Task(Box<Task>),
}

pub(super) fn require(holds: bool, problem: &str) -> Result<(), JsonError> {
    if holds { Ok(()) } else { Err(JsonError(problem.into())) }
}

impl Layout {
    /// Where it settles, if on a chain.
    pub fn settlement(&self) -> Option<&Settlement> {
        match self {
            Self::Freeform => None,
            Self::Collar(collar) => Some(&collar.settlement),
            Self::Swap(swap) => Some(&swap.settlement),
            Self::Task(task) => Some(&task.settlement),
        }
    }

    /// The constraints that need no price.
    pub(super) fn check(&self) -> Result<(), JsonError> {
        let Some(on) = self.settlement() else { return Ok(()) };
        require((60_000..=3_600_000).contains(&on.funding_ms), "the funding time must be from 1 minute to 1 hour")?;
        require(
            on.address.is_some() != (on.contract == Template::CollarDeal),
            "`address` is given for all but a CollarDeal",
        )?;
        let for_collars = [on.mode.is_some(), on.token.is_some(), on.oracle.is_some(), on.pyth_id.is_some()];
        if let Self::Task(task) = self {
            let is_plain = on.contract == Template::TaskDeal && for_collars == [false, true, false, false];
            require(is_plain, "a task settles by TaskDeal, with a `token` and no oracle")?;
            return task.check();
        }
        let Self::Collar(collar) = self else {
            return require(
                on.contract == Template::SwapDeal && for_collars == [false; 4],
                "a swap settles by SwapDeal, with no oracle",
            );
        };
        require(
            matches!(on.contract, Template::CollarDealV2 | Template::CollarDeal),
            "a collar settles by CollarDealV2 or CollarDeal",
        )?;
        require(for_collars == [true; 4], "a collar's settlement needs `mode`, `token`, `oracle` and `pyth_id`")?;
        require(on.mode.as_deref() == Some("pyth-dual"), "`mode` must be pyth-dual")?;
        require(collar.expiry.is_multiple_of(1000), "`expiry` must be a whole second")?;
        let strikes = collar.strike_low.amount().ok().zip(collar.strike_high.amount().ok());
        require(
            strikes.is_some_and(|(low, high)| Amount::ZERO <= low && low < high),
            "`strike_low` must be below `strike_high`",
        )
    }
}
