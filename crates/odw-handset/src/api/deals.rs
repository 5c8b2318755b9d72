//! Deals, and the commands that read them.

use std::fmt;

use clap::Args;
use odw_protocol::{Amount, ChainHash, ConvId, Millis, PublicKey, Seq, Side, Tid, terms::Product};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Day, Instrument, Settlement, Untrusted};

/// Reads the blotter.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Deals {
    /// A deal's id, or the start of it
    pub tid: Option<String>,
    /// The most deals to list (default 50)
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    /// The period and the counterparty.
    #[command(flatten)]
    #[serde(flatten)]
    pub filter: DealFilter,
    /// Go on from where the last answer said
    #[arg(long, value_name = "PLACE")]
    pub after: Option<String>,
    /// Only hired work
    #[arg(long)]
    #[serde(default)]
    pub tasks: bool,
    /// Stop counting that unconfirmed deal in your position
    #[arg(long, requires = "tid")]
    #[serde(default)]
    pub write_off: bool,
}

/// Which deals are meant.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
pub struct DealFilter {
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub from: Option<Day>,
    /// The last day
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub to: Option<Day>,
    /// Only with this desk and its agents, or with one CODE/HANDLE
    #[arg(long, value_name = "CODE")]
    pub with: Option<String>,
}

/// Asks for evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// A deal's id, or the start of it
    pub tid: String,
    /// Include a sealed line's key, so that whoever holds the file can read and verify that one conversation
    #[arg(long)]
    #[serde(default)]
    pub disclose: bool,
}

/// How far a deal has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DealStatus {
    /// The hit was good, and binds. Confirmation is under way.
    Agreed,
    /// Their DONE differs from the hit, and waits for a person.
    Disputed,
    /// Still not confirmed after 30 s, or when the line closed.
    Unconfirmed,
    /// Unconfirmed, and no longer counted against any limit. The hit can still be proved.
    WrittenOff,
    /// Both sides have signed the terms.
    Confirmed,
}

/// A deal, from our side.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deal {
    /// Its id from the moment of the hit: `conv:hit_seq`.
    pub deal_id: String,
    /// Its id once it is confirmed.
    pub tid: Option<Tid>,
    /// How far it has got.
    pub status: DealStatus,
    /// The conversation.
    pub conv: ConvId,
    /// The hit's frame.
    pub hit_seq: Seq,
    /// The chain value at the hit.
    pub transcript_hash: ChainHash,
    /// The CONFIRM's frame.
    pub confirm_seq: Option<Seq>,
    /// The hit's relay time.
    pub at: Millis,
    /// This machine's time at the hit, from which it counts against an agent's day.
    pub booked_at: Millis,
    /// The agent that dealt, on a supervisor's handset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// What we did.
    pub side: Side,
    /// The size.
    pub qty: Amount,
    /// The instrument.
    pub instrument: String,
    /// The price.
    pub price: Amount,
    /// The counterparty's dealing code, or the start of its key.
    pub with: String,
    /// The counterparty's key.
    pub counterparty: PublicKey,
    /// Its settlement, if that is on chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settlement: Option<Settlement>,
    /// The terms, and any dispute about them.
    #[serde(default, skip_serializing_if = "Untrusted::is_empty")]
    pub untrusted_text: Untrusted,
}

impl Deal {
    /// Whether the keeper is seeing it through.
    pub fn is_settling(&self) -> bool {
        self.tid.is_some() && self.settlement.as_ref().is_some_and(|settlement| !settlement.progress.finished)
    }

    /// Whether something is left for us to do on chain.
    pub(crate) fn has_steps_left(&self) -> bool {
        self.settlement.as_ref().is_some_and(|settlement| !settlement.progress.done)
    }

    /// Its product. One that cannot be read counts as free-form.
    pub fn product(&self) -> Product {
        self.untrusted_text
            .product
            .as_ref()
            .and_then(|text| Product::read(Some(&text.parse().ok()?)).ok())
            .unwrap_or_default()
    }

    /// A task's action guide, once the keeper has looked at it.
    pub fn guide(&self) -> Option<&super::Guide> {
        self.settlement.as_ref()?.progress.guide.as_ref()
    }

    /// Where it stands, in a word or three.
    pub fn stage(&self) -> String {
        match (self.status, self.settlement.as_ref().map(|settlement| &settlement.progress)) {
            (DealStatus::Confirmed, None) => "confirmed".into(),
            (DealStatus::Confirmed, Some(on)) => {
                format!("{}{}", on.stage.to_string().to_lowercase(), if on.needs_you { ", NEEDS YOU" } else { "" })
            }
            (status, _) => format!("{status:?}").to_uppercase(),
        }
    }

    /// The shortest handy name for it.
    pub fn short_id(&self) -> String {
        self.tid.map_or_else(|| self.deal_id.clone(), |tid| tid.short())
    }
}

impl fmt::Display for Deal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { qty, instrument, price, with, .. } = self;
        let (verb, preposition) = if self.side == Side::Buy { ("BOUGHT", "from") } else { ("SOLD", "to") };
        let us = self.agent.as_ref().map_or("YOU".into(), |handle| format!("Agent {handle}"));
        write!(f, "{us} {verb} {qty} {instrument} at {} {preposition} {with}", price.as_price())?;
        if let (Ok(worth), Some(named)) = (qty.times(*price), Instrument::exact(instrument)) {
            write!(f, " = {}", [worth.as_money(), named.currency().unwrap_or_default().into()].join(" ").trim_end())?;
        }
        let status = match self.status {
            DealStatus::Agreed => "Agreed and binding; not yet confirmed",
            DealStatus::Disputed => "Agreed, but their DONE DIFFERS from the hit and is not confirmed",
            DealStatus::Unconfirmed => "Agreed but UNCONFIRMED; `odw export` gives proof of the hit",
            DealStatus::WrittenOff => "Never confirmed, and written off",
            DealStatus::Confirmed if self.untrusted_text.differences.is_empty() => "Confirmed",
            DealStatus::Confirmed => "Confirmed ON TERMS THAT DIFFER from this hit",
        };
        write!(f, ". {status}. Deal {}.", self.short_id())?;
        match self
            .settlement
            .as_ref()
            .map(|settlement| &settlement.progress)
            .filter(|progress| !progress.next.is_empty())
        {
            Some(progress) => write!(f, " {}. {}.", progress.stage, progress.next),
            None => Ok(()),
        }
    }
}
