//! The rows of the relay's public feeds, and its published terms. None holds a `conv`, chat, or any price but an
//! axe's or a print's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, AmountError, Json, Millis, PublicKey, Tid};

/// Whether a dealer can be reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Availability {
    /// Connected, and on no line that is picked up.
    Online,
    /// Connected, and on such a line.
    Busy,
    /// Connected, and says that it is away.
    Away,
    /// Not connected. A call still rings when it connects.
    #[default]
    Offline,
}

/// A key's record, as plain counts. There is no score.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reputation {
    /// Deals that both sides signed.
    pub confirmed: u64,
    /// Those that a watched chain shows as settled.
    pub settled: u64,
    /// Hits whose line closed unconfirmed, counted against a side unless it alone had sent its DONE.
    pub left_unconfirmed: u64,
    /// Deals cancelled on chain for want of this side's deposit.
    pub left_unfunded: u64,
    /// Deals that were voided or forfeited, and tasks that it took on and did not deliver.
    #[serde(default)]
    pub failed: u64,
    /// The keys with which it has confirmed a deal.
    pub counterparties: u64,
}

/// What the directory says of one key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    /// The key.
    pub pk: PublicKey,
    /// The desk's dealing code; for an agent, its operator's.
    pub code: String,
    /// An agent's handle.
    pub handle: Option<String>,
    /// An agent's operator.
    pub operator: Option<PublicKey>,
    /// The desk's signed `desk1`; for an agent, its operator's.
    pub desk: Json,
    /// An agent's signed mandate.
    pub mandate: Option<Json>,
    /// The signed link to a settlement wallet.
    pub evm_link: Option<Json>,
    /// The operator's signed disconnect posture, which is self-declared.
    pub posture: Option<Json>,
    /// Whether an agent is halted on all its conversations.
    #[serde(default)]
    pub halted: bool,
    /// Whether an agent's mandate is revoked.
    #[serde(default)]
    pub revoked: bool,
    /// Whether the carrier has suspended the desk.
    #[serde(default)]
    pub suspended: bool,
    /// Whether it can be reached.
    #[serde(default)]
    pub status: Availability,
    /// Its record. `None` while the relay's record is unavailable.
    pub reputation: Option<Reputation>,
}

impl Listing {
    /// What stops it from dealing, by the relay's word: `suspended`, `revoked` or `halted`.
    pub fn bar(&self) -> Option<&'static str> {
        let bars = [(self.suspended, "suspended"), (self.revoked, "revoked"), (self.halted, "halted")];
        bars.into_iter().find_map(|(holds, bar)| holds.then_some(bar))
    }
}

/// A desk's axe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AxeRow {
    /// The desk's dealing code. To respond, call it.
    pub code: String,
    /// Its signed `axe1`.
    pub axe: Json,
}

impl AxeRow {
    /// An axe's place in the feed, which is also its cursor. A space sorts before any character of a code, so a desk's
    /// axes stand together.
    pub fn place(code: &str, instrument: &str) -> String {
        format!("{} {instrument}", code.to_ascii_lowercase())
    }
}

/// What stands for the instrument of a sealed deal with no print.
pub const SEALED_DEAL: &str = "SEALED DEAL";

/// A confirmed deal, with neither its parties nor its price.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TapeRow {
    /// Its place on the tape.
    pub cursor: u64,
    /// The deal.
    pub tid: Tid,
    /// When it was confirmed.
    pub time: Millis,
    /// The instrument, or `SEALED DEAL`.
    pub instrument: String,
    /// Its size, to the power of ten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qty_band: Option<String>,
    /// What the parties to a sealed deal chose to show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub print: Option<Json>,
    /// The last thing that a watched chain shows of it, or `CONFIRMED`.
    pub lifecycle: String,
}

/// The power-of-ten band that a size is in, such as `1-10` for 5 and for 1.
pub fn qty_band(qty: Amount) -> String {
    let bounds =
        (0..28).filter_map(|power| Amount::from_parts(1, power).ok().zip(Amount::from_parts(1, power + 1).ok()));
    let band = bounds.take_while(|(low, _)| *low <= qty).last();
    band.map_or("under 1".into(), |(low, high)| format!("{low}-{high}"))
}

/// What carriage costs. It is the same for every key and every verb, and never depends on a deal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tariff {
    /// For each conversation, to its caller.
    pub per_line: Amount,
    /// For each recorded frame, to its sender.
    pub per_message: Amount,
    /// For each 1,000,000 bytes of those frames as delivered.
    pub per_megabyte: Amount,
    /// What those are in.
    pub currency: String,
}

impl Default for Tariff {
    fn default() -> Self {
        Self { per_line: Amount::ZERO, per_message: Amount::ZERO, per_megabyte: Amount::ZERO, currency: "USD".into() }
    }
}

impl Tariff {
    /// The exact charge for this much carriage.
    pub fn charge(&self, lines: u64, messages: u64, bytes: u64) -> Result<Amount, AmountError> {
        let data = self.per_megabyte.times(Amount::from_parts(bytes.into(), -6)?)?;
        self.per_line.times(lines.into())?.plus(self.per_message.times(messages.into())?)?.plus(data)
    }
}

/// A relay's limits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "each is the constant of that name in `limits`, or the carrier's own figure")]
pub struct PublishedLimits {
    pub rate_limit: u32,
    pub edge_limit: u32,
    pub rate_window_ms: Millis,
    pub body_max_bytes: usize,
    pub message_max_bytes: usize,
    pub nesting_max_levels: usize,
    pub skew_max_ms: Millis,
    pub ring_max_ms: Millis,
    pub idle_max_ms: Millis,
    pub silence_max_ms: Millis,
    pub page_max_rows: usize,
    pub wait_max_ms: Millis,
    pub axes_max_per_desk: usize,
}

/// What `GET /status` gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RelayStatus {
    /// The key that signs receipts.
    pub relay_pk: PublicKey,
    /// Relay time.
    pub now: Millis,
    /// How many frames are on disk in the journal and not yet in the record.
    pub unshipped: u64,
    /// When it was last restored from a backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<Millis>,
    /// Its limits.
    pub limits: PublishedLimits,
    /// Its charges.
    pub tariff: Tariff,
    /// Who may subscribe.
    pub eligibility: String,
}
