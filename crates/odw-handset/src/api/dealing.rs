//! The commands on a line. A field's doc comment is its help text and its schema description.

use clap::Args;
use odw_protocol::{Seq, Side};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Figure, Instrument, Prices, Setting, Span, typed::side};

/// A command on one line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct OnLine {
    /// The counterparty's code, or the line's id
    pub line: String,
}

/// Starts a conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// A dealing code, CODE/HANDLE for an agent, or a key
    pub code: String,
    /// What to deal in, such as XAU-USD
    pub instrument: Instrument,
    /// The size that interests you
    #[arg(long)]
    pub qty: Option<Figure>,
    /// Your direction, if you want to show it
    #[arg(long, value_parser = side, value_name = "buy|sell")]
    pub side: Option<Side>,
    /// Terms of the product, each KEY=VALUE; only a quote for exactly these is ever hit
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(default)]
    pub set: Vec<Setting>,
    /// A word to go with the ring
    #[arg(long)]
    pub note: Option<String>,
    /// Seconds to wait for the pickup and a first quote (default 3)
    #[arg(long, value_name = "TIME")]
    #[serde(rename = "wait_s")]
    pub wait: Option<Span>,
    /// If an open line of yours asks that dealer the same thing, use it instead of ringing again
    #[arg(long)]
    #[serde(default)]
    pub reuse: bool,
    /// Encrypt the negotiation, so that the relay sees only who, when, the instrument and the verbs
    #[arg(long)]
    #[serde(default)]
    pub sealed: bool,
    /// Let a sealed deal show its instrument and size band on the tape, if they choose that too
    #[arg(long, requires = "sealed")]
    #[serde(default)]
    pub print: bool,
    /// Keep the instrument from the relay too; they then learn it only once they have picked up
    #[arg(long, requires = "sealed")]
    #[serde(default)]
    pub hide_instrument: bool,
}

impl Call {
    /// A plain call.
    pub fn new(code: impl ToString, instrument: Instrument) -> Self {
        Self {
            code: code.to_string(),
            instrument,
            qty: None,
            side: None,
            set: Vec::new(),
            note: None,
            wait: None,
            reuse: false,
            sealed: false,
            print: false,
            hide_instrument: false,
        }
    }
}

/// Answers a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Pickup {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Let a sealed deal show its instrument and size band on the tape, if they choose that too
    #[arg(long)]
    #[serde(default)]
    pub print: bool,
}

impl Pickup {
    /// With no print.
    pub fn new(line: impl ToString) -> Self {
        Self { line: line.to_string(), print: false }
    }
}

/// Declines or ends a conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Close {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Why
    #[arg(long)]
    pub reason: Option<String>,
}

impl Close {
    /// With no reason.
    pub fn new(line: impl ToString) -> Self {
        Self { line: line.to_string(), reason: None }
    }
}

/// Shows a price.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
#[command(group(clap::ArgGroup::new("firmness").required(true)))]
pub struct Quote {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Your prices in full; leave one out for a one-way price, as in /3345.50
    #[arg(value_name = "BID/OFFER")]
    #[serde(flatten)]
    pub prices: Prices,
    /// The size of either side
    #[arg(long)]
    pub qty: Figure,
    /// Seconds for which a hit binds you
    #[arg(long, value_name = "TIME", group = "firmness")]
    #[serde(rename = "ttl_s")]
    pub firm: Option<Span>,
    /// For information only; it cannot be hit
    #[arg(long, group = "firmness")]
    #[serde(default)]
    pub indic: bool,
    /// Terms that change the line's product, each KEY=VALUE
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(default)]
    pub set: Vec<Setting>,
}

impl Quote {
    /// A firm quote for the line's product.
    pub fn firm(line: impl ToString, prices: Prices, qty: Figure, time: Span) -> Self {
        Self { line: line.to_string(), prices, qty, firm: Some(time), indic: false, set: Vec::new() }
    }
}

/// Withdraws quotes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Off {
    /// The counterparty's code, or the line's id; leave it out to pull every quote
    pub line: Option<String>,
}

/// What buying and selling at a limit share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
pub struct Take {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// The exact size, in units of the instrument
    #[arg(long)]
    pub qty: Figure,
    /// Take only this quote
    #[arg(long, value_name = "SEQ")]
    pub quote_seq: Option<Seq>,
    /// Terms that change the line's product, each KEY=VALUE
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(default)]
    pub set: Vec<Setting>,
    /// Seconds to wait for a good quote (default 5); three firm quotes are looked at, at most
    #[arg(long, value_name = "TIME")]
    #[serde(rename = "wait_s")]
    pub wait: Option<Span>,
}

impl Take {
    fn new(line: String, qty: Figure) -> Self {
        Self { line, qty, quote_seq: None, set: Vec::new(), wait: None }
    }
}

/// Buys at a limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Mine {
    /// The line and the size.
    #[command(flatten)]
    #[serde(flatten)]
    pub take: Take,
    /// The most that you will pay for one unit
    #[arg(long = "max", value_name = "PRICE")]
    pub max_price: Figure,
}

impl Mine {
    /// Buys `qty` at `max_price` or lower.
    pub fn new(line: impl ToString, qty: Figure, max_price: Figure) -> Self {
        Self { take: Take::new(line.to_string(), qty), max_price }
    }
}

/// Sells at a limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Yours {
    /// The line and the size.
    #[command(flatten)]
    #[serde(flatten)]
    pub take: Take,
    /// The least that you will take for one unit
    #[arg(long = "min", value_name = "PRICE")]
    pub min_price: Figure,
}

impl Yours {
    /// Sells `qty` at `min_price` or higher.
    pub fn new(line: impl ToString, qty: Figure, min_price: Figure) -> Self {
        Self { take: Take::new(line.to_string(), qty), min_price }
    }
}

/// Confirms by hand.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Confirm {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Sign their terms although they differ from the quote that was hit
    #[arg(long)]
    #[serde(default)]
    pub accept_differences: bool,
}

/// Says something.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Chat {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// What to say
    #[arg(allow_hyphen_values = true)]
    pub text: String,
}
