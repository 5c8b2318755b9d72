//! The public side of the network: its commands, and its facts as the handset passes them on,
//! checked, and with subscribers' own words set apart.

use std::fmt;

use clap::Args;
use odw_chain::EvmLink;
use odw_protocol::{
    Amount, Millis, PublicKey,
    document::{Axe, AxeSide, Desk, Document, Mandate, Posture, check_code},
    feeds::{Availability, AxeRow, Listing, Reputation},
    text::utc,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Figure, Instrument, Span, Untrusted, typed::lean};
use crate::policy::posture;

/// Reads the directory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Who {
    /// A dealing code or the start of one, or a key; leave it out for everyone
    pub text: Option<String>,
    /// Go on from where the last answer said
    #[arg(long, value_name = "PLACE")]
    pub after: Option<String>,
}

/// Reads the axes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Axes {
    /// Only axes in this instrument
    pub instrument: Option<Instrument>,
    /// Go on from where the last answer said
    #[arg(long, value_name = "PLACE")]
    pub after: Option<String>,
}

/// Reads the tape.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Tape {
    /// The cursor of the last row that you have; leave it out for the latest twenty
    #[arg(long, value_name = "CURSOR")]
    pub since: Option<u64>,
}

/// Shows an interest to everyone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct PostAxe {
    /// The instrument
    pub instrument: Instrument,
    /// Which way you lean
    #[arg(long, value_parser = lean, value_name = "buy|sell|both")]
    pub side: AxeSide,
    /// Roughly what size: a band such as 1-10, or a figure, of which only the band is shown
    #[arg(long, value_name = "BAND")]
    pub qty: String,
    /// A price that binds nobody
    #[arg(long)]
    pub price: Option<Figure>,
    /// How long it stands (default 1h)
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "ttl_s")]
    pub lasts: Option<Span>,
}

/// Withdraws an interest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct PullAxe {
    /// The instrument
    pub instrument: Instrument,
}

/// Says what we are doing. It is never recorded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Presence {
    /// Show as AWAY, until this is run again without it
    #[arg(long)]
    #[serde(default)]
    pub away: bool,
    /// Instead, show for a few seconds that you are typing on this line
    #[arg(long, value_name = "LINE", conflicts_with = "away")]
    pub typing: Option<String>,
}

/// What an agent may do, by its operator's signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MandateView {
    /// What it may deal in.
    pub instruments: Vec<String>,
    /// The most that one deal may be worth.
    pub per_deal_usd: Amount,
    /// When that ends.
    pub valid_until: Millis,
    /// What its operator says it does without supervision.
    pub on_disconnect: Vec<String>,
}

/// A desk or an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DealerView {
    /// What to call it by: `CODE`, or `CODE/handle`.
    pub code: String,
    /// Its key.
    pub pk: PublicKey,
    /// Whether it can be reached.
    pub status: Availability,
    /// What stops it from dealing: `suspended`, `revoked` or `halted`.
    pub barred: Option<String>,
    /// An agent's mandate.
    pub mandate: Option<MandateView>,
    /// Its linked wallet.
    pub wallet: Option<String>,
    /// Its record on this relay, by the relay's count.
    pub record: Option<Reputation>,
    /// What its desk calls itself.
    #[serde(default, skip_serializing_if = "Untrusted::is_empty")]
    pub untrusted_text: Untrusted,
}

/// `CODE` for a desk and `CODE/handle` for an agent.
pub(crate) fn name_of(listing: &Listing) -> String {
    match listing.operator {
        None => listing.code.clone(),
        Some(_) => format!("{}/{}", listing.code, listing.handle.clone().unwrap_or_else(|| listing.pk.short())),
    }
}

impl DealerView {
    /// `None` unless the listing's own keys signed its code and its mandate.
    pub(crate) fn checked(listing: &Listing) -> Option<Self> {
        let operator = listing.operator.unwrap_or(listing.pk);
        let desk = Desk::verify(&listing.desk)
            .ok()
            .filter(|desk| desk.operator_pk == operator && desk.code.eq_ignore_ascii_case(&listing.code))?;
        listing.handle.as_ref().map(|handle| check_code("handle", handle)).transpose().ok()?;
        let mandate = match listing.operator {
            None => None,
            Some(_) => {
                let mandate = Mandate::verify(listing.mandate.as_ref()?)
                    .ok()
                    .filter(|m| (m.operator_pk, m.agent_pk) == (operator, listing.pk))?;
                let published = listing
                    .posture
                    .as_ref()
                    .and_then(|signed| Posture::verify(signed).ok())
                    .filter(|posture| posture.operator_pk == operator);
                let steps = published.into_iter().flat_map(|posture| posture.on_disconnect);
                Some(MandateView {
                    instruments: mandate
                        .instruments
                        .into_iter()
                        .filter(|name| name == "*" || Instrument::exact(name).is_some())
                        .take(10)
                        .collect(),
                    per_deal_usd: mandate.max_notional_usd.amount().unwrap_or_default(),
                    valid_until: mandate.valid_until,
                    on_disconnect: steps.filter(|step| posture::ALL.contains(&step.as_str())).collect(),
                })
            }
        };
        let link = listing
            .evm_link
            .as_ref()
            .and_then(|signed| EvmLink::read(signed).ok())
            .filter(|link| link.ed_pk == listing.pk);
        let attestation = desk.attestation.map(|shown| shown.as_str().map_or_else(|| shown.to_string(), Into::into));
        let about =
            desk.name.into_iter().chain(attestation).reduce(|name, attestation| format!("{name}; {attestation}"));
        Some(Self {
            code: name_of(listing),
            pk: listing.pk,
            status: listing.status,
            barred: listing.bar().map(Into::into),
            mandate,
            wallet: link.map(|link| link.address.to_string()),
            record: listing.reputation,
            untrusted_text: Untrusted { text: about, ..Untrusted::default() },
        })
    }
}

/// Its authority and its record, in a sentence or two.
impl fmt::Display for DealerView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.barred.iter().try_for_each(|bar| write!(f, "{}. ", bar.to_uppercase()))?;
        match &self.mandate {
            None => f.write_str("A desk.")?,
            Some(MandateView { instruments, per_deal_usd, valid_until, on_disconnect }) => {
                let unsupervised =
                    if on_disconnect.is_empty() { "carries on".into() } else { on_disconnect.join(", ") };
                let (instruments, most, until) = (instruments.join(", "), per_deal_usd.as_money(), utc(*valid_until));
                write!(
                    f,
                    "An agent for {instruments}, {most} USD a deal, until {until}; unsupervised: {unsupervised}."
                )?;
            }
        }
        match self.record {
            None => f.write_str(" Its record is unavailable."),
            Some(Reputation { confirmed, settled, left_unconfirmed, left_unfunded, failed, counterparties }) => write!(
                f,
                " Record: {confirmed} confirmed, {settled} settled, {failed} failed, {left_unconfirmed} left unconfirmed, {left_unfunded} left \
                 unfunded; counterparties: {counterparties}."
            ),
        }
    }
}

/// A desk's indicative interest. The only response to it is a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AxeView {
    /// The desk's dealing code.
    pub code: String,
    /// The instrument.
    pub instrument: Instrument,
    /// Which way it leans.
    pub side: AxeSide,
    /// A price that binds nobody.
    pub indic_price: Option<Amount>,
    /// When it lapses.
    pub valid_until: Millis,
    /// The size band, in the desk's words.
    pub untrusted_text: Untrusted,
}

impl AxeView {
    /// `None` unless it is signed, and names an instrument that can be dealt in.
    pub(crate) fn checked(row: AxeRow) -> Option<Self> {
        let axe = Axe::verify(&row.axe).ok().filter(|_| check_code("dealing code", &row.code).is_ok())?;
        Some(Self {
            code: row.code,
            instrument: Instrument::exact(&axe.instrument)?,
            side: axe.side,
            indic_price: axe.indic_price.and_then(|price| price.amount().ok()),
            valid_until: axe.valid_until?,
            untrusted_text: Untrusted { text: axe.qty_band, ..Untrusted::default() },
        })
    }
}
