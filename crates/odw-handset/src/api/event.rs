//! What has happened, in order. Reading an event never consumes it.

use clap::Args;
use odw_protocol::{ConvId, Millis, PublicKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Deal, Instrument, QuoteView, Span, Untrusted};

/// Reads events.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Tail {
    /// The cursor of the last event that you have; leave it out for the latest twenty
    #[arg(long, value_name = "CURSOR")]
    pub since: Option<u64>,
    /// Seconds to wait for an event if there is none (default 0)
    #[arg(long, value_name = "TIME")]
    #[serde(rename = "wait_s")]
    pub wait: Option<Span>,
    /// Also stop waiting once the link or anyone's presence has changed since the status that gave this count
    #[arg(skip)]
    pub changes: Option<u64>,
}

impl Tail {
    /// The most events in one answer.
    pub const PAGE_MAX_EVENTS: u32 = 200;
}

/// The kinds of event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Happening {
    /// A call.
    Ring,
    /// It was answered.
    Pickup,
    /// A quote.
    Quote,
    /// A quote was withdrawn, or died.
    Off,
    /// A deal was struck, or its status changed.
    Deal,
    /// Chat.
    Chat,
    /// "Hold on."
    Checking,
    /// A halt.
    Halt,
    /// A halt was lifted.
    Lift,
    /// A call to us ended without our picking up.
    Missed,
    /// A line closed.
    Closed,
    /// Something waits for a person, or a person has answered.
    Approval,
    /// The relay was caught in a fault, or a sealed call was aborted.
    Fault,
}

/// One event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Its place in the order. Pass it as `since` to read on from here.
    pub cursor: u64,
    /// Its relay time.
    pub at: Millis,
    /// Its kind.
    pub kind: Happening,
    /// What happened, in a sentence.
    pub message: String,
    /// Whether our side did it.
    pub ours: bool,
    /// The agent whose line it is, on a supervisor's handset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The line.
    pub conv: ConvId,
    /// The counterparty's dealing code, or the start of its key.
    pub with: String,
    /// The counterparty's key.
    pub counterparty: PublicKey,
    /// The line's instrument.
    pub instrument: Option<Instrument>,
    /// Who is calling, under what mandate and with what record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Box<super::DealerView>>,
    /// The quote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<QuoteView>,
    /// The deal, as it then stood.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deal: Option<Deal>,
    /// What was written with it.
    #[serde(default, skip_serializing_if = "Untrusted::is_empty")]
    pub untrusted_text: Untrusted,
}

impl Event {
    /// Fills in the counterparty's name, which may not have been known when the event was stored.
    pub(crate) fn addressed(mut self, with: String) -> Self {
        let us = self.agent.as_ref().map_or("YOU".into(), |handle| format!("agent {handle}"));
        let (who, whom) = if self.ours { (&us, &with) } else { (&with, &us) };
        let instrument = self.instrument.as_ref().map_or(Instrument::UNNAMED, Instrument::as_str);
        let detail = &self.message;
        if let Some(deal) = &mut self.deal {
            deal.with.clone_from(&with);
        }
        self.message = match (self.kind, &self.quote, &self.deal) {
            (_, Some(quote), _) => format!("{who} quoted {whom} {instrument}: {quote}."),
            (_, _, Some(deal)) => deal.to_string(),
            (Happening::Ring, ..) => {
                let caller = self.caller.as_ref().map(|caller| format!(" {caller}")).unwrap_or_default();
                format!("{who} called {whom} about {instrument}{detail}.{caller}")
            }
            (Happening::Pickup, ..) => format!("{who} picked up."),
            (Happening::Off, ..) => format!("The quote from {who} to {whom} is off{detail}."),
            (Happening::Chat, ..) => format!("{who} to {whom}:"),
            (Happening::Checking, ..) => format!("{who}: checking, hold on."),
            (Happening::Halt, ..) => format!("A halt on the line with {with}."),
            (Happening::Lift, ..) => format!("A halt was lifted on the line with {with}."),
            (Happening::Missed, ..) => format!("Missed call from {with} about {instrument}."),
            (Happening::Closed, ..) => format!("The line with {with} is closed: {detail}."),
            _ => detail.clone(),
        };
        Self { with, ..self }
    }
}
