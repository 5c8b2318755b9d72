//! The rules of quoting, hitting and confirming, on bodies that can be read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ConvId, Millis, Number, Refusal, Seq, Stamp, Tid,
    verb::{Body, Confirm, Quote},
};

/// One end of a conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Party {
    /// Sent the CALL.
    Caller,
    /// Was rung.
    Callee,
}

impl Party {
    /// Both ends, in the order that arrays indexed by party use.
    pub const BOTH: [Self; 2] = [Self::Caller, Self::Callee];

    /// The other end.
    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// The direction of a deal, for one party.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// Buying.
    Buy,
    /// Selling.
    Sell,
}

impl Side {
    /// The counterparty's direction.
    pub fn opposite(self) -> Self {
        if self == Self::Buy { Self::Sell } else { Self::Buy }
    }
}

/// A quote that has not been replaced, withdrawn, hit or killed. It may have expired.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveQuote {
    /// Its frame.
    pub seq: Seq,
    /// What it says.
    pub quote: Quote,
}

impl LiveQuote {
    /// Whether a hit that arrives at `now` binds.
    pub fn is_firm_at(&self, now: Millis) -> bool {
        self.quote.firm && now <= self.quote.valid_until
    }
}

/// A party's restatement of the terms.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    /// Its frame.
    pub seq: Seq,
    /// The exact text of the terms.
    pub terms: String,
}

/// An agreement: a good hit, and the DONEs that followed it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    /// The quote that was hit.
    pub quoted: LiveQuote,
    /// Who hit it.
    pub taker: Party,
    /// What the taker does.
    pub side: Side,
    /// The price that was hit.
    pub price: Number,
    /// The hit. Its chain value is the transcript hash.
    pub hit: Stamp,
    /// Each party's DONE.
    pub dones: [Option<Done>; 2],
}

impl Round {
    /// What `party` does in this deal.
    pub fn side_of(&self, party: Party) -> Side {
        if party == self.taker { self.side } else { self.side.opposite() }
    }

    /// The party that buys.
    pub fn buyer(&self) -> Party {
        if self.side == Side::Buy { self.taker } else { self.taker.other() }
    }

    /// The id that the deal has if `done` is confirmed.
    pub fn tid(&self, conv: ConvId, done: &Done) -> Tid {
        Tid::derive(conv, done.seq, self.hit.chain)
    }
}

/// A deal that both parties have signed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Confirmation {
    /// The deal's id.
    pub tid: Tid,
    /// The hit.
    pub hit: Stamp,
    /// The DONE that was confirmed.
    pub done_seq: Seq,
    /// The agreement and the exact text of its terms, unless the line is sealed.
    pub clear: Option<(Box<Round>, String)>,
}

/// The quotes and the agreement of one line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dealing {
    pub quotes: [Option<LiveQuote>; 2],
    pub round: Option<Box<Round>>,
}

impl Dealing {
    /// Whether the verb may be said now, whatever its body holds.
    pub fn check_state(&self, from: Party, body: &Body) -> Result<(), Refusal> {
        let reason = match (body, &self.round) {
            (Body::Quote(_) | Body::Hit { .. }, Some(_)) => "a deal is agreed on this line; confirm it first",
            (Body::Done(_) | Body::Confirm(_), None) => "no deal is agreed on this line",
            (Body::Done(_), Some(round)) if round.dones[from as usize].is_some() => "this side has sent its DONE",
            (Body::Confirm(_), Some(round)) if round.dones[from.other() as usize].is_none() => {
                "the other side has sent no DONE to confirm"
            }
            _ => return Ok(()),
        };
        Err(Refusal::WrongState(reason))
    }

    /// The race rule, and the match of CONFIRM to DONE.
    pub fn check_body(&self, conv: ConvId, from: Party, body: &Body, rts: Millis) -> Result<(), Refusal> {
        match body {
            Body::Hit { side, quote_seq, .. } => self.check_hit(from, *side, *quote_seq, rts),
            Body::Confirm(confirm) => self.check_confirm(conv, from, confirm),
            _ => Ok(()),
        }
    }

    fn check_hit(&self, from: Party, side: Side, quote: Seq, rts: Millis) -> Result<(), Refusal> {
        let theirs = self.quotes[from.other() as usize].as_ref();
        let live = theirs.filter(|live| live.seq == quote && live.quote.price_for(side).is_some());
        let Quote { firm, valid_until, .. } = live.ok_or(Refusal::NoSuchQuote { quote })?.quote;
        if !firm {
            Err(Refusal::QuoteNotFirm { quote })
        } else if rts > valid_until {
            Err(Refusal::QuoteExpired { quote, late: rts - valid_until })
        } else {
            Ok(())
        }
    }

    fn check_confirm(&self, conv: ConvId, from: Party, confirm: &Confirm) -> Result<(), Refusal> {
        let round = self.round.as_ref().expect("`check_state` found a round");
        let done = round.dones[from.other() as usize].as_ref().expect("`check_state` found their DONE");
        if confirm.terms != done.terms {
            Err(Refusal::TermsMismatch { done: done.seq })
        } else if confirm.transcript_hash != round.hit.chain {
            Err(Refusal::BadTranscriptHash { hit: round.hit.seq })
        } else if confirm.tid.is_some_and(|tid| tid != round.tid(conv, done)) {
            Err(Refusal::BadTid { done: done.seq })
        } else {
            Ok(())
        }
    }

    /// Whether this body gets its sender out of a risk, so that no rate limit may block it.
    pub fn is_exit(&self, from: Party, body: &Body, rts: Millis) -> bool {
        match body {
            Body::Off => self.quotes[from as usize].as_ref().is_some_and(|live| rts <= live.quote.valid_until),
            _ => matches!(body, Body::Done(_) | Body::Confirm(_)),
        }
    }

    /// Applies a body that has passed both checks.
    pub fn apply(&mut self, conv: ConvId, from: Party, body: &Body, stamp: Stamp) -> Option<Confirmation> {
        match body {
            Body::Quote(quote) => self.quotes[from as usize] = Some(LiveQuote { seq: stamp.seq, quote: quote.clone() }),
            Body::Off => self.quotes[from as usize] = None,
            &Body::Hit { side, .. } => {
                let quoted = std::mem::take(&mut self.quotes)[from.other() as usize].take()?;
                let price = quoted.quote.price_for(side)?.clone();
                self.round =
                    Some(Box::new(Round { quoted, taker: from, side, price, hit: stamp, dones: [None, None] }));
            }
            Body::Done(terms) => {
                self.round.as_mut()?.dones[from as usize] = Some(Done { seq: stamp.seq, terms: terms.clone() });
            }
            Body::Confirm(_) => {
                let round = self.round.take()?;
                let done = round.dones[from.other() as usize].clone()?;
                let (tid, hit) = (round.tid(conv, &done), round.hit);
                return Some(Confirmation { tid, hit, done_seq: done.seq, clear: Some((round, done.terms)) });
            }
            _ => {}
        }
        None
    }
}
