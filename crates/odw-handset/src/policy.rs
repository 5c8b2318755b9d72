//! An agent's papers: its public mandate, and the private limits that its operator signs with it.

use std::{collections::BTreeMap, fmt, str::FromStr};

use odw_protocol::{
    Amount, Json, Millis, PublicKey, Refusal,
    document::{Document, Mandate},
};
use serde::{Deserialize, Serialize};

use crate::{Error, api::Figure};

/// The prices at which an agent may deal firm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Band {
    /// From one price through another.
    Fixed(Amount, Amount),
    /// Within this percentage of the oracle's price.
    OraclePercent(Amount),
}

impl FromStr for Band {
    type Err = Error;

    /// Reads `3000..3700`, or `2%`.
    fn from_str(typed: &str) -> Result<Self, Error> {
        let figure = |text: &str| text.parse::<Figure>().map(|figure| figure.0);
        match (typed.trim().strip_suffix('%'), typed.split_once("..")) {
            (Some(percent), _) if figure(percent)? < 100.into() => Ok(Self::OraclePercent(figure(percent)?)),
            (None, Some((low, high))) if figure(low)? <= figure(high)? => Ok(Self::Fixed(figure(low)?, figure(high)?)),
            _ => Err(Error::usage(format!(
                "`{typed}` is not a price band: write LOW..HIGH, or a percentage around the oracle such as 2%"
            ))),
        }
    }
}

impl fmt::Display for Band {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(low, high) => write!(f, "{low}..{high}"),
            Self::OraclePercent(percent) => write!(f, "{percent}% around the oracle"),
        }
    }
}

/// What only the operator and the agent's handset know. A limit that this version does not know is refused, never ignored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// The most that all deals in any 24 hours may be worth, buys and sells added.
    pub per_day_usd: Amount,
    /// The largest net position, long or short, in units of each instrument.
    pub positions: BTreeMap<String, Amount>,
    /// Each instrument's price band. With none, the agent cannot deal firm in it.
    pub bands: BTreeMap<String, Band>,
    /// The dealing codes that it may talk to. With none, it may talk to all.
    pub counterparties: Vec<String>,
    /// The most of each token that it may have put up at one time. With none, it cannot deal on chain in that token.
    pub escrow: BTreeMap<String, Amount>,
    /// A deal worth more than this waits for a person.
    pub approve_above_usd: Option<Amount>,
    /// Whether it may deal on free-form terms, whose worth no limit can measure.
    pub free_terms: bool,
}

/// `policy1`: all that an operator gives an agent, under one signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The operator.
    pub operator_pk: PublicKey,
    /// The agent.
    pub agent_pk: PublicKey,
    /// The agent's name within its desk.
    pub handle: String,
    /// The operator's and the agent's X25519 keys, for the private channel between them.
    pub channel: [PublicKey; 2],
    /// The signed mandate.
    pub mandate: Json,
    /// The private limits.
    pub limits: Limits,
    /// When it was signed. A later policy replaces an earlier.
    pub ts: Millis,
}

impl Document for Policy {
    const V: &'static str = "policy1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }
}

/// A policy and its mandate, both checked. It is stored as the signed text, and checked again when it is read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Papers {
    signed: String,
    /// The policy.
    pub policy: Policy,
    /// The mandate in it.
    pub mandate: Mandate,
}

impl TryFrom<String> for Papers {
    type Error = Error;

    fn try_from(signed: String) -> Result<Self, Error> {
        let read = || {
            let policy = Policy::verify(&signed.parse()?)?;
            let mandate = Mandate::verify(&policy.mandate)?;
            let is_its_own = (mandate.operator_pk, mandate.agent_pk) == (policy.operator_pk, policy.agent_pk);
            if is_its_own {
                Ok((policy, mandate))
            } else {
                Err(Refusal::MandateInvalid("its mandate is between other keys"))
            }
        };
        let (policy, mandate) = read()
            .map_err(|refusal| Error::new("bad_policy", format!("the agent's policy does not hold up: {refusal}")))?;
        Ok(Self { signed, policy, mandate })
    }
}

impl Papers {
    /// Whether a handle, a `CODE/handle` or a key names this agent.
    pub fn answers_to(&self, typed: &str) -> bool {
        let name = typed.trim().rsplit('/').next().unwrap_or_default();
        self.policy.handle.eq_ignore_ascii_case(name) || self.policy.agent_pk.to_string().eq_ignore_ascii_case(name)
    }

    /// The error when no agent does.
    pub fn no_such_agent(typed: &str) -> Error {
        Error::new("no_such_agent", format!("this desk has no agent `{typed}`; `odw agent list` shows them"))
    }
}

impl From<Papers> for String {
    fn from(papers: Papers) -> Self {
        papers.signed
    }
}

/// `decision1`: an operator's answer to something that waits for a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// The operator.
    pub operator_pk: PublicKey,
    /// The agent that asked.
    pub agent_pk: PublicKey,
    /// The id of what it asked.
    pub id: String,
    /// Yes or no.
    pub granted: bool,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for Decision {
    const V: &'static str = "decision1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }
}

/// The steps of a disconnect posture that a handset carries out.
pub mod posture {
    /// Pull every quote, and make no firm one.
    pub const OFF: &str = "off";
    /// Send no MINE or YOURS.
    pub const NO_HITS: &str = "no_hits";
    /// Send CHECKING on every open line.
    pub const CHECKING: &str = "checking";
    /// All three, which is the default.
    pub const ALL: [&str; 3] = [OFF, NO_HITS, CHECKING];
}
