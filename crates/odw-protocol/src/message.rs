//! The messages of the relay's socket and HTTP interface.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ChainHash, ConvId, Frame, JsonError, Millis, PublicKey, Refusal, Seq, Signature, Stamp, State, Verifier};

/// The text that a client signs to open a socket.
pub fn hello_text(relay: PublicKey, nonce: &str) -> String {
    format!("odw-hello1|{relay}|{nonce}")
}

/// The text that a client signs for a private HTTP request. `target` is the path with its query.
pub fn http_text(relay: PublicKey, method: &str, target: &str, ts: Millis) -> String {
    format!("odw-http1|{relay}|{method}|{target}|{ts}")
}

/// What the relay sends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum FromRelay {
    /// The first message.
    Challenge {
        /// To be signed, once.
        nonce: String,
        /// The relay's key.
        relay_pk: PublicKey,
        /// The relay's time.
        now: Millis,
    },
    /// The answer to a good hello.
    Welcome {
        /// The key's conversations that are not closed.
        convs: Vec<Sync>,
        /// The relay's latest `restore1`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        restored: Option<String>,
    },
    /// A frame that is on disk.
    Frame(Delivery),
    /// A refusal, for the sender alone.
    Reject(Reject),
    /// Where a conversation stands.
    Sync(Sync),
    /// What the other side is doing. It is never recorded.
    Presence(Presence),
    /// Relay time, in a session that has no WebSocket pings to carry it.
    Ping {
        /// The time.
        now: Millis,
    },
    /// A message that this version does not know, and ignores.
    #[serde(other)]
    Other,
}

impl FromRelay {
    /// The message as it is sent.
    pub fn to_text(&self) -> String {
        to_text(self)
    }
}

fn to_text(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages hold only strings, integers and lists")
}

/// A frame with its place in the record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    /// The conversation.
    pub conv: ConvId,
    /// The frame's number.
    pub seq: Seq,
    /// The chain value after it.
    pub chain: ChainHash,
    /// When the relay received it.
    pub rts: Millis,
    /// The relay's signature over the four fields above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Signature>,
    /// The sender.
    pub pk: PublicKey,
    /// The sender's signature.
    pub sig: Signature,
    /// The signed string.
    pub body: String,
}

impl Delivery {
    /// Puts a frame and its stamp together.
    pub fn new(conv: ConvId, stamp: Stamp, receipt: Option<Signature>, frame: Frame) -> Self {
        let (Stamp { seq, chain, rts }, Frame { pk, sig, body }) = (stamp, frame);
        Self { conv, seq, chain, rts, receipt, pk, sig, body }
    }

    /// The frame's place in the record.
    pub fn stamp(&self) -> Stamp {
        Stamp { seq: self.seq, chain: self.chain, rts: self.rts }
    }

    /// Its receipt, if it has one.
    pub fn receipt(&self) -> Option<Receipt> {
        let Self { conv, seq, chain, rts, .. } = *self;
        self.receipt.map(|receipt| Receipt { conv, seq, chain, rts, receipt })
    }

    /// The frame as its sender sent it.
    pub fn frame(&self) -> Frame {
        Frame { pk: self.pk, sig: self.sig, body: self.body.clone() }
    }
}

/// The relay's signed word that it gave a frame its place. A `frame` or `sync` message that has one reads as this.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// The conversation.
    pub conv: ConvId,
    /// The frame's number.
    pub seq: Seq,
    /// The chain value after it.
    pub chain: ChainHash,
    /// When the relay received it.
    pub rts: Millis,
    /// The relay's signature over those.
    pub receipt: Signature,
}

impl Receipt {
    /// Whether this relay signed it.
    pub fn is_signed_by(&self, relay: &Verifier) -> bool {
        let Self { conv, seq, chain, rts, receipt } = *self;
        relay.verifies(&Stamp { seq, chain, rts }.receipt_text(conv), &receipt)
    }
}

/// The answer to receipts that are shown to a restored relay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Retired {
    /// How many are of conversations that it has lost. Their ids can never be used again.
    pub lost: usize,
}

/// A refusal as it travels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reject {
    /// The conversation, if it could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conv: Option<ConvId>,
    /// The refused frame's `n`, if it could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub n: Option<u64>,
    /// The stable code.
    pub code: String,
    /// The reason, for people.
    pub error: String,
}

impl Reject {
    /// A refusal, addressed as far as possible.
    pub fn new(refusal: &Refusal, conv: Option<ConvId>, n: Option<u64>) -> Self {
        Self { conv, n, code: refusal.code().into(), error: refusal.to_string() }
    }

    /// Its code, cut down to what a code can hold, since it is another's word.
    pub fn plain_code(&self) -> String {
        self.code.chars().filter(|c| c.is_ascii_lowercase() || *c == '_').take(40).collect()
    }
}

/// Where a conversation stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sync {
    /// The conversation.
    pub conv: ConvId,
    /// Its state.
    pub state: State,
    /// The last frame's number.
    pub seq: Seq,
    /// The chain value after it.
    pub chain: ChainHash,
    /// When the relay received it.
    pub rts: Millis,
    /// The relay's signature over those.
    pub receipt: Signature,
    /// Whether negotiation is encrypted.
    pub sealed: bool,
    /// How many of its frames are on disk in the journal and not yet in the record.
    pub unshipped: u64,
    /// The caller.
    pub caller: PublicKey,
    /// The callee.
    pub callee: PublicKey,
    /// The parties that are halted.
    pub halted: Vec<PublicKey>,
    /// The frames of the quotes that are live. It tells whose quote died when both sides had one.
    #[serde(default)]
    pub quotes: Vec<Seq>,
    /// Whether it ends the answer to a `resume`, so that every frame up to `seq` must have come before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumed: bool,
}

impl Sync {
    /// The last frame's stamp.
    pub fn stamp(&self) -> Stamp {
        Stamp { seq: self.seq, chain: self.chain, rts: self.rts }
    }
}

/// A passing fact about a party. Each field that is absent is unchanged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    /// The conversation that it concerns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conv: Option<ConvId>,
    /// Whom it is about. The relay fills this in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pk: Option<PublicKey>,
    /// Whether that key holds a socket. The relay fills this in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connected: Option<bool>,
    /// Whether the dealer is typing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typing: Option<bool>,
    /// Whether the dealer is away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub away: Option<bool>,
    /// A sealed note between an agent and its supervisor. Its sender names the recipient in `pk`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<crate::Ciphertext>,
}

/// A client's answer to the challenge.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The client's key.
    pub pk: PublicKey,
    /// Its signature over [`hello_text`].
    pub sig: Signature,
    /// Asks for the frames of this key's agents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supervise: Option<bool>,
    /// Means `supervise`, and no more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mandate: Option<serde_json::Value>,
    /// Asks that this socket's quotes die when it drops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drop_quotes: Option<bool>,
}

/// What a client sends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum ToRelay {
    /// The answer to the challenge.
    Hello(Hello),
    /// Asks for the frames after a `seq`, then a sync.
    Resume {
        /// The conversation.
        conv: ConvId,
        /// The last `seq` that the client holds.
        #[serde(default)]
        after: Seq,
    },
    /// Typing, or away.
    Presence(Presence),
    /// A frame, which has no `op`.
    #[serde(untagged, skip_deserializing)]
    Frame(Frame),
}

impl ToRelay {
    /// The message as it is sent.
    pub fn to_text(&self) -> String {
        to_text(self)
    }

    /// Reads a socket message. A frame, the common case, takes one pass.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        #[derive(Deserialize)]
        struct Common<'a> {
            op: Option<String>,
            #[serde(borrow)]
            pk: Option<std::borrow::Cow<'a, str>>,
            #[serde(borrow)]
            sig: Option<std::borrow::Cow<'a, str>>,
            body: Option<String>,
        }
        if !text.trim_start().starts_with('{') {
            return Err(JsonError("a message must be a JSON object".into()));
        }
        let hex = |name: &'static str| move |error| JsonError(format!("`{name}`: {error}"));
        match serde_json::from_str(text)? {
            Common { op: Some(op), .. } if matches!(op.as_str(), "hello" | "resume" | "presence") => {
                Ok(serde_json::from_str(text)?)
            }
            Common { op: Some(_), .. } => Err(JsonError("`op` must be hello, resume or presence".into())),
            Common { pk: Some(pk), sig: Some(sig), body: Some(body), .. } => Ok(Self::Frame(Frame {
                pk: pk.parse().map_err(hex("pk"))?,
                sig: sig.parse().map_err(hex("sig"))?,
                body,
            })),
            _ => Err(JsonError("a frame needs `pk`, `sig` and `body`".into())),
        }
    }
}

/// One page of a list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Page<Row, Cursor = u64> {
    /// The rows.
    pub rows: Vec<Row>,
    /// What to pass as `after` for the next page; `None` at the end.
    pub next: Option<Cursor>,
}
