//! The verbs and their bodies. Reading a body checks types and never values; unknown fields are ignored.

use serde::{Deserialize, Serialize};

use crate::{
    ChainHash, Ciphertext, Fields, Json, JsonError, Millis, Number, PublicKey, Seq, Side, Tid, json::member_text,
    object,
};

/// The `kind` of the CHAT in which a wallet's signature travels.
pub const SIGNATURE_KIND: &str = "evm_sig";
/// The `kind` of the sealed CHAT that carries what a sealed CALL held back.
pub const INTEREST_KIND: &str = "interest";

/// An envelope's `type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
#[allow(missing_docs, reason = "`Body` documents the verbs")]
pub enum Verb {
    Call,
    Pickup,
    Decline,
    Quote,
    Off,
    Mine,
    Yours,
    Done,
    Confirm,
    Chat,
    Checking,
    End,
    Halt,
    Key,
}

impl Verb {
    /// The verb as it is written on the wire.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The verb with this name on the wire.
    pub fn named(name: &str) -> Result<Self, JsonError> {
        name.parse().map_err(|_| JsonError("`type` is not a known verb".into()))
    }

    /// Whether the relay signs a receipt for it. The next receipt covers the others through the chain.
    pub fn is_receipted(self) -> bool {
        !matches!(self, Self::Quote | Self::Chat | Self::Checking)
    }

    /// Whether its body is ciphertext on a sealed line.
    pub fn is_negotiation(self) -> bool {
        !matches!(self, Self::Call | Self::Pickup | Self::Decline | Self::End | Self::Halt | Self::Key)
    }
}

/// What a frame says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body {
    /// Rings a counterparty.
    Call(Box<Call>),
    /// Answers a call.
    Pickup(Greeting),
    /// Refuses a call, perhaps with a reason.
    Decline(Option<String>),
    /// Shows a price, replacing the sender's last.
    Quote(Quote),
    /// Withdraws the sender's quote.
    Off,
    /// MINE buys at a quote's offer; YOURS sells at its bid.
    Hit {
        /// What the sender does.
        side: Side,
        /// The quote's frame.
        quote_seq: Seq,
        /// The sender's own note of the request behind it, which means nothing to anyone else.
        mark: Option<String>,
    },
    /// Restates the agreed terms. This is their exact text.
    Done(String),
    /// Countersigns the other side's DONE.
    Confirm(Box<Confirm>),
    /// Free text.
    Chat {
        /// The text.
        text: String,
        /// A label for programs.
        kind: Option<String>,
        /// The deal that a wallet signature in `text` is for.
        tid: Option<Tid>,
        /// What a sealed CALL held back: its `instrument`, `qty`, `side` and `product`.
        interest: Option<Json>,
    },
    /// "Hold on."
    Checking,
    /// Closes the conversation, perhaps with a reason.
    End(Option<String>),
    /// Stops a side from dealing, or lifts that.
    Halt(Halt),
    /// Gives a sealed line's key to the sender's supervisor.
    Key(Option<Ciphertext>),
    /// A negotiation body that only the parties can read.
    Sealed(Box<Sealed>),
}

/// The body of a CALL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Who is rung. `None` if the body names no key.
    pub callee: Option<PublicKey>,
    /// What the line deals in. Only a sealed call may leave it out.
    pub instrument: Option<String>,
    /// The caller's interest, which binds nobody.
    pub side: Option<String>,
    /// The size of that interest.
    pub qty: Option<Number>,
    /// Free text.
    pub note: Option<String>,
    /// The product that the caller wants quoted.
    pub product: Option<Json>,
    /// Whether negotiation will be encrypted.
    pub sealed: bool,
    /// Whether a sealed call's size, note and product follow the PICKUP, encrypted.
    pub more: bool,
    /// The time of the relay's last restore, which shows that this call was signed since.
    pub restored_at: Option<Millis>,
    /// What the caller shows of itself.
    pub greeting: Greeting,
}

/// What a party shows in its CALL or PICKUP.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// An agent's signed mandate.
    pub mandate: Option<Json>,
    /// The party's half of a sealed line's key agreement.
    pub x25519_pk: Option<PublicKey>,
    /// The relay whose receipts this party accepts. It stops another key from passing as the notary.
    pub relay_pk: Option<PublicKey>,
    /// Whether the party lets a sealed line's deals show their instrument and size band on the tape.
    pub print: bool,
}

/// The body of a QUOTE.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quote {
    /// The price at which the quoter buys.
    pub bid: Option<Number>,
    /// The price at which the quoter sells.
    pub offer: Option<Number>,
    /// The size of either.
    pub qty: Number,
    /// Whether a hit binds.
    pub firm: bool,
    /// The last relay time at which a hit is good.
    pub valid_until: Millis,
    /// Every term other than price, size and side.
    pub product: Option<Json>,
}

impl Quote {
    /// The price at which a taker deals on `side`.
    pub fn price_for(&self, side: Side) -> Option<&Number> {
        match side {
            Side::Buy => self.offer.as_ref(),
            Side::Sell => self.bid.as_ref(),
        }
    }

    /// The body to send.
    pub fn to_json(&self) -> Json {
        let Self { bid, offer, qty, firm, valid_until, product } = self.clone();
        object! {"bid": bid, "offer": offer, "qty": qty, "firm": firm, "valid_until": valid_until, "product": product}
    }
}

/// The body of a CONFIRM.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Confirm {
    /// The exact text of the terms.
    pub terms: String,
    /// The chain value at the hit.
    pub transcript_hash: ChainHash,
    /// The deal's id, if the sender states it.
    pub tid: Option<Tid>,
    /// The sender's wallet signature over the settlement ticket.
    pub evm_sig: Option<String>,
}

/// The body of a HALT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Halt {
    /// Whether it covers all of the agent's conversations, future ones too.
    pub all: bool,
    /// Whether it lifts a halt.
    pub lift: bool,
    /// The one agent meant, when an operator supervises both parties.
    pub agent: Option<PublicKey>,
}

/// A sealed body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sealed {
    /// The encrypted body.
    pub ciphertext: Ciphertext,
    /// In a CONFIRM, the DONE that it answers.
    pub done_seq: Option<Seq>,
    /// In a CONFIRM, the hit; the last one if absent.
    pub hit_seq: Option<Seq>,
    /// In a CONFIRM, what the parties choose to show on the tape.
    pub print: Option<Json>,
}

impl Body {
    /// Reads a body. `text` gives its exact bytes, which only DONE and CONFIRM need.
    pub(crate) fn read<'a>(verb: Verb, f: Fields<'_>, text: impl Fn() -> Option<&'a str>) -> Result<Self, JsonError> {
        if verb.is_negotiation() && f.get("sealed").is_some() && f.get("ct").is_some() {
            return Sealed::read(verb, f).map(|sealed| Self::Sealed(Box::new(sealed)));
        }
        let owned = |key| f.text(key).map(|text| text.map(str::to_owned));
        let hit = |side| {
            f.need("quote_seq", Fields::integer).map(|quote_seq| Self::Hit {
                side,
                quote_seq,
                mark: owned("mark").unwrap_or(None),
            })
        };
        let terms = || {
            f.need("terms", Fields::object)?;
            let terms = text().and_then(|body| member_text(body, "terms"));
            terms.map(str::to_owned).ok_or_else(|| JsonError("`terms` is missing".into()))
        };
        Ok(match verb {
            Verb::Call => Self::Call(Box::new(Call::read(f)?)),
            Verb::Pickup => Self::Pickup(Greeting::read(f)?),
            Verb::Decline => Self::Decline(owned("reason")?),
            Verb::Quote => Self::Quote(Quote {
                bid: f.number("bid")?,
                offer: f.number("offer")?,
                qty: f.need("qty", Fields::number)?,
                firm: f.need("firm", Fields::flag)?,
                valid_until: f.need("valid_until", Fields::integer)?,
                product: f.object("product")?.cloned(),
            }),
            Verb::Off => Self::Off,
            Verb::Mine => hit(Side::Buy)?,
            Verb::Yours => hit(Side::Sell)?,
            Verb::Done => Self::Done(terms()?),
            Verb::Confirm => Self::Confirm(Box::new(Confirm {
                terms: terms()?,
                transcript_hash: f.need("transcript_hash", Fields::parsed)?,
                tid: f.parsed("tid")?,
                evm_sig: owned("evm_sig")?,
            })),
            Verb::Chat => Self::Chat {
                text: f.need("text", Fields::text)?.to_owned(),
                kind: owned("kind")?,
                tid: f.parsed("tid").unwrap_or(None),
                interest: f.object("interest").unwrap_or(None).cloned(),
            },
            Verb::Checking => Self::Checking,
            Verb::End => Self::End(owned("reason")?),
            Verb::Halt => Self::Halt(Halt::read(f)?),
            Verb::Key => Self::Key(Ciphertext::read(f).ok()),
        })
    }

    /// The greeting of a CALL or a PICKUP.
    pub fn greeting(&self) -> Option<&Greeting> {
        match self {
            Self::Call(call) => Some(&call.greeting),
            Self::Pickup(greeting) => Some(greeting),
            _ => None,
        }
    }
}

impl Call {
    fn read(f: Fields<'_>) -> Result<Self, JsonError> {
        let sealed = f.flag("sealed")?.unwrap_or(false);
        let instrument = if sealed { f.text("instrument")? } else { Some(f.need("instrument", Fields::text)?) };
        let greeting = Greeting::read(f)?;
        if sealed && greeting.x25519_pk.is_none() {
            return Err(JsonError("a sealed CALL needs `x25519_pk`".into()));
        }
        Ok(Self {
            callee: f.text("callee")?.and_then(|key| key.parse().ok()),
            instrument: instrument.map(str::to_owned),
            side: f.text("side")?.map(str::to_owned),
            qty: f.number("qty")?,
            note: f.text("note")?.map(str::to_owned),
            product: f.object("product")?.cloned(),
            sealed,
            more: f.flag("more").unwrap_or(None) == Some(true),
            restored_at: f.integer("restored_at").unwrap_or(None),
            greeting,
        })
    }
}

impl Greeting {
    fn read(f: Fields<'_>) -> Result<Self, JsonError> {
        let mandate = f.object("mandate")?.cloned();
        Ok(Self {
            mandate,
            x25519_pk: f.parsed("x25519_pk")?,
            relay_pk: f.parsed("relay_pk")?,
            print: f.flag("print").unwrap_or(None) == Some(true),
        })
    }
}

impl Halt {
    fn read(f: Fields<'_>) -> Result<Self, JsonError> {
        let all = match f.text("scope")? {
            None | Some("conv") => false,
            Some("all") => true,
            Some(_) => return Err(JsonError("`scope` must be \"conv\" or \"all\"".into())),
        };
        Ok(Self { all, lift: f.flag("lift")?.unwrap_or(false), agent: f.parsed("agent")? })
    }
}

impl Ciphertext {
    fn read(f: Fields<'_>) -> Result<Self, JsonError> {
        Ok(Self { n: f.need("n", Fields::parsed)?, ct: f.need("ct", Fields::text)?.to_owned() })
    }
}

impl Sealed {
    fn read(verb: Verb, f: Fields<'_>) -> Result<Self, JsonError> {
        if f.need("sealed", Fields::integer)? != 1 {
            return Err(JsonError("`sealed` must be 1".into()));
        }
        Ok(Self {
            ciphertext: Ciphertext::read(f)?,
            done_seq: if verb == Verb::Confirm { Some(f.need("done_seq", Fields::integer)?) } else { None },
            hit_seq: f.integer("hit_seq")?,
            print: f.object("print")?.cloned(),
        })
    }
}
