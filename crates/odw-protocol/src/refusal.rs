//! Why the wire refuses a frame, a document or a request.

use crate::{JsonError, Millis, Seq, limits};

/// A refusal, with the facts needed to recover. Its text never holds a price or chat.
///
/// When several apply, the first of these wins: size, signature, form, sender, skew, conversation, `n`, closed, state,
/// sealing, halt, mandate, quote or terms, rate.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's error text says what it means")]
pub enum Refusal {
    #[error("{bytes} bytes is over the limit of {max}")]
    TooLarge { bytes: usize, max: usize },
    #[error("the signature does not match the key and the signed bytes")]
    BadSignature,
    #[error("{0}")]
    Malformed(String),
    #[error("`pk`, `from` and the authenticated key must be the same")]
    WrongSender,
    #[error("this key is neither a desk nor a desk's agent; register it first")]
    Unregistered,
    #[error("the carrier has suspended this key; it can still OFF, HALT, END and export")]
    Suspended,
    #[error("`ts` is more than {} s from the relay's time, {now}", limits::SKEW_MAX_MS / 1000)]
    ClockSkew { now: Millis },
    #[error("this was signed before the relay was restored at {at}; sign it anew")]
    BeforeRestore { at: Millis },
    #[error("this may date from before the relay's restore; sign it anew, with `restored_at` set to {at}")]
    RestoreUnnamed { at: Millis },
    #[error("this key has no such conversation")]
    UnknownConv,
    #[error("this conversation id has been used; choose a new one")]
    ConvExists,
    #[error("`callee` must be a registered key other than the caller's")]
    UnknownCallee,
    #[error("stale n")]
    StaleN,
    #[error("the conversation is closed; call again")]
    Closed,
    #[error("not picked up")]
    NotPickedUp,
    #[error("{0}")]
    WrongState(&'static str),
    #[error("{0}")]
    NotSealed(&'static str),
    #[error("this side is halted until its supervisor lifts the halt")]
    Halted,
    #[error("only the agent's supervisor can do this")]
    NotSupervisor,
    #[error("{0}")]
    MandateInvalid(&'static str),
    #[error("frame {quote} is not the other side's live quote with that side; ask for a new price")]
    NoSuchQuote { quote: Seq },
    #[error("quote {quote} is indicative; ask for a firm price")]
    QuoteNotFirm { quote: Seq },
    #[error("quote {quote} expired {late} ms before the hit arrived; ask for a new price")]
    QuoteExpired { quote: Seq, late: Millis },
    #[error("`terms` must repeat the bytes of the DONE at frame {done}")]
    TermsMismatch { done: Seq },
    #[error("`transcript_hash` must be the chain value of the hit at frame {hit}")]
    BadTranscriptHash { hit: Seq },
    #[error("`tid` must be derived from the DONE at frame {done}")]
    BadTid { done: Seq },
    #[error("over the limit of {limit} in {} s; try again in {wait} ms", limits::RATE_WINDOW_MS / 1000)]
    RateLimited { limit: u32, wait: Millis },
    #[error("{0}")]
    CodeTaken(&'static str),
    #[error("{0}")]
    StaleDocument(&'static str),
    #[error("the relay's storage is unavailable; send the same bytes again shortly")]
    Unavailable,
}

impl Refusal {
    /// The stable code that clients match on.
    pub fn code(&self) -> &'static str {
        match self {
            Self::TooLarge { .. } => "too_large",
            Self::BadSignature => "bad_signature",
            Self::Malformed(_) => "malformed",
            Self::WrongSender => "wrong_sender",
            Self::Unregistered => "unregistered",
            Self::Suspended => "suspended",
            Self::ClockSkew { .. } | Self::BeforeRestore { .. } | Self::RestoreUnnamed { .. } => "clock_skew",
            Self::UnknownConv => "unknown_conv",
            Self::ConvExists => "conv_exists",
            Self::UnknownCallee => "unknown_callee",
            Self::StaleN => "stale_n",
            Self::Closed => "closed",
            Self::NotPickedUp => "not_picked_up",
            Self::WrongState(_) => "wrong_state",
            Self::NotSealed(_) => "not_sealed",
            Self::Halted => "halted",
            Self::NotSupervisor => "not_supervisor",
            Self::MandateInvalid(_) => "mandate_invalid",
            Self::NoSuchQuote { .. } => "no_such_quote",
            Self::QuoteNotFirm { .. } => "quote_not_firm",
            Self::QuoteExpired { .. } => "quote_expired",
            Self::TermsMismatch { .. } => "terms_mismatch",
            Self::BadTranscriptHash { .. } => "bad_transcript_hash",
            Self::BadTid { .. } => "bad_tid",
            Self::RateLimited { .. } => "rate_limited",
            Self::CodeTaken(_) => "code_taken",
            Self::StaleDocument(_) => "stale_document",
            Self::Unavailable => "unavailable",
        }
    }

    /// Refuses a signed string that is over the size limit.
    pub fn check_size(signed: &str) -> Result<(), Self> {
        let (bytes, max) = (signed.len(), limits::BODY_MAX_BYTES);
        if bytes > max { Err(Self::TooLarge { bytes, max }) } else { Ok(()) }
    }

    /// Refuses a signed time that is too far from `now`.
    pub fn check_skew(ts: Millis, now: Millis) -> Result<(), Self> {
        if ts.abs_diff(now) > limits::SKEW_MAX_MS { Err(Self::ClockSkew { now }) } else { Ok(()) }
    }
}

impl From<JsonError> for Refusal {
    fn from(error: JsonError) -> Self {
        Self::Malformed(error.0)
    }
}
