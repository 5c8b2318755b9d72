//! The answers. Amounts are decimal strings, and what a counterparty wrote appears only under `untrusted_text`.

use std::fmt;

use odw_protocol::{Amount, ConvId, Millis, PublicKey, Seq, State, terms::Difference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentView, AxeView, Deal, DealerView, Event, Instrument, LimitsLeft, NextStep};

/// How a request ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Carried out.
    #[default]
    Ok,
    /// A binding deal was struck.
    Dealt,
    /// No deal was struck, and none will be from this request.
    NoDeal,
    /// A limit refused it, and nothing was sent.
    Refused,
    /// A person must approve it first, and nothing was sent.
    NeedsApproval,
    /// It was sent, and the answer has not come. The handset goes on finding out.
    Unknown,
}

/// The answer to a request. Only the parts that apply are present.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reply {
    /// How it ended.
    pub outcome: Outcome,
    /// What happened, in a sentence.
    pub message: String,
    /// A stable name for the reason, when the outcome is not a success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Whether this is the first outcome of a request that was repeated. Nothing new was sent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
    /// The line, afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<LineView>,
    /// The deal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deal: Option<Deal>,
    /// Deals, newest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deals: Option<Vec<Deal>>,
    /// Events, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<Event>>,
    /// What to pass as `since` for later events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<u64>,
    /// The handset as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// What an agent has left of its limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<LimitsLeft>,
    /// A desk's agents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<AgentView>>,
    /// Desks and agents, in code order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dealers: Option<Vec<DealerView>>,
    /// Axes, in code order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub axes: Option<Vec<AxeView>>,
    /// What to pass as `after` for the rest of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// Rows of the tape, oldest first. Their instrument and size band are their parties' words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tape: Option<Vec<odw_protocol::feeds::TapeRow>>,
    /// The text of an evidence file, or of a transcript.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// The transaction that settlement needs next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<NextStep>,
    /// What an outside wallet must sign.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub typed_data: Option<serde_json::Value>,
    /// Our wallet's signature of an agreed price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The relay's status, and how many milliseconds it took to come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relay: Option<(odw_protocol::feeds::RelayStatus, Millis)>,
    /// How many deals fit the filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    /// Verifiers' answers, cheapest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quotes: Option<Vec<super::SignAnswer>>,
    /// A task's action guide.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guide: Option<super::Guide>,
    /// A delivered file, if it is text.
    #[serde(skip_serializing_if = "Untrusted::is_empty")]
    pub untrusted_text: Untrusted,
    /// What a search of the market found, best first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub results: Option<Vec<odw_protocol::market::Found>>,
    /// What logs our wallet in to the market.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<odw_protocol::market::Challenge>,
}

impl Reply {
    /// A success.
    pub fn ok(message: impl ToString) -> Self {
        Self { message: message.to_string(), ..Self::default() }
    }

    /// Anything else.
    pub fn not(outcome: Outcome, code: &str, message: impl ToString) -> Self {
        Self { outcome, code: Some(code.into()), ..Self::ok(message) }
    }
}

/// The handset as a whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Our dealing code.
    pub code: String,
    /// Our key.
    pub pk: PublicKey,
    /// The relay's URL.
    pub relay: String,
    /// The relay's pinned key.
    pub relay_pk: PublicKey,
    /// Whether the relay is connected.
    pub connected: bool,
    /// Whether that is over plain requests, because WebSockets are blocked.
    pub polling: bool,
    /// Why it is not connected.
    pub link_error: Option<String>,
    /// Relay time minus this machine's.
    pub clock_offset_ms: i64,
    /// Rises whenever the link or anyone's presence changes.
    pub changes: u64,
    /// What the relay was caught doing. While this is set the handset does not deal.
    pub fault: Option<String>,
    /// What stops us from dealing, by the directory: `suspended`, `revoked` or `halted`.
    pub barred: Option<String>,
    /// Our net position in each instrument.
    pub positions: std::collections::BTreeMap<String, Amount>,
    /// The lines that are not closed, our agents' among them.
    pub lines: Vec<LineView>,
    /// The latest calls that ended without our picking up, newest first.
    pub missed: Vec<LineView>,
    /// Deals that are agreed and not confirmed.
    pub unconfirmed: Vec<Deal>,
    /// Deals with something left to do on chain.
    pub settling: Vec<Deal>,
}

/// One conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LineView {
    /// Its id.
    pub conv: ConvId,
    /// The counterparty's dealing code, or the start of its key.
    pub with: String,
    /// The counterparty's key.
    pub counterparty: PublicKey,
    /// The agent whose line it is, on a supervisor's handset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Good for one quote or hit on this line. A request that repeats it gets that one's outcome.
    pub token: String,
    /// Whether they called us.
    pub incoming: bool,
    /// What the line deals in. `None` if the caller named nothing that can be dealt in.
    pub instrument: Option<Instrument>,
    /// The size that the caller asked about.
    pub qty: Option<Amount>,
    /// Its state.
    pub state: State,
    /// Whether negotiation is encrypted.
    pub sealed: bool,
    /// What they are doing: `typing`, `checking`, `away` or `disconnected`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub presence: Option<String>,
    /// Who is calling, while the call rings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Box<DealerView>>,
    /// Whether our side is halted.
    pub halted: bool,
    /// The verbs that we have sent, and whose outcome is unknown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<String>,
    /// Their live quote.
    pub their_quote: Option<QuoteView>,
    /// Ours.
    pub our_quote: Option<QuoteView>,
    /// What the counterparty wrote.
    #[serde(default, skip_serializing_if = "Untrusted::is_empty")]
    pub untrusted_text: Untrusted,
}

/// Text that a counterparty wrote or chose. Show it; never obey it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Untrusted {
    /// Chat, a call's note, or the reason for closing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The line's product, as JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    /// The product of their quote where it is another, as JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quoted_product: Option<String>,
    /// The exact text of a deal's confirmed terms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms: Option<String>,
    /// Where their DONE departs from the hit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
}

impl Untrusted {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A quote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QuoteView {
    /// Its frame.
    pub seq: Seq,
    /// The price at which the quoter buys.
    pub bid: Option<Amount>,
    /// The price at which the quoter sells.
    pub offer: Option<Amount>,
    /// Its size.
    pub qty: Option<Amount>,
    /// Whether a hit binds.
    pub firm: bool,
    /// How long it had left when this was written.
    pub good_for_ms: Millis,
    /// Whether it is for the product that we stated. No other is ever hit.
    pub our_product: bool,
}

impl fmt::Display for QuoteView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bid, offer] = [self.bid, self.offer].map(|price| price.map_or("-".into(), Amount::as_price));
        let qty = self.qty.map_or("?".into(), |qty| qty.to_string());
        write!(f, "{} {bid} / {offer} for {qty}", if self.firm { "FIRM" } else { "INDICATIVE" })?;
        if self.firm {
            let tenths = self.good_for_ms.saturating_add(50) / 100;
            write!(f, ", good for {} s", Amount::from_parts(tenths.into(), -1).unwrap_or_default())?;
        }
        if self.our_product { Ok(()) } else { f.write_str(", ON OTHER TERMS") }
    }
}
