//! The envelope, its signed form, and the place that the relay gives it.

use serde::{Deserialize, Serialize};

use crate::{
    ChainHash, ConvId, Fields, Json, JsonError, Millis, PublicKey, Refusal, SecretKey, Seq, Signature, Verifier,
    json::member_text,
    object,
    verb::{Body, Verb},
};

/// A frame before it is signed.
#[derive(Debug, Clone)]
pub struct Envelope {
    /// The conversation.
    pub conv: ConvId,
    /// The sender's own counter, which must rise.
    pub n: u64,
    /// The last chain value that the sender saw.
    pub prev: Option<ChainHash>,
    /// The sender's reading of relay time.
    pub ts: Millis,
    /// The verb.
    pub verb: Verb,
    /// The verb's body.
    pub body: Json,
}

impl Envelope {
    /// Writes the envelope as canonical JSON and signs it.
    pub fn sign(self, key: &SecretKey) -> Frame {
        let Self { conv, n, prev, ts, verb, body } = self;
        let prev = Json::Verbatim(Json::from(prev).to_string()); // Present even when it is null.
        let envelope = object! {
            "v": 1, "conv": conv, "n": n, "prev": prev, "ts": ts, "from": key.public(), "type": verb.name(), "body": body,
        };
        Frame::signed(key, envelope.to_string())
    }
}

/// A signed string as it travels. Nothing about it is known until it is verified.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Frame {
    /// The signer.
    pub pk: PublicKey,
    /// The signature over `body`.
    pub sig: Signature,
    /// The envelope, byte for byte as it was signed.
    pub body: String,
}

impl Frame {
    /// Signs `body` as it stands.
    pub fn signed(key: &SecretKey, body: String) -> Self {
        Self { pk: key.public(), sig: key.sign(&body), body }
    }

    /// Checks size, signature, form and sender. `known` holds keys that are already prepared.
    ///
    /// A refused frame is handed back, so that the refusal can be addressed.
    pub fn verify(self, known: &[Verifier]) -> Result<VerifiedFrame, Box<(Refusal, Self)>> {
        match self.check(known) {
            Ok(Parsed { conv, n, ts, verb, body }) => Ok(VerifiedFrame { signed: self, conv, n, ts, verb, body }),
            Err(refusal) => Err(Box::new((refusal, self))),
        }
    }

    fn check(&self, known: &[Verifier]) -> Result<Parsed, Refusal> {
        Refusal::check_size(&self.body)?;
        let genuine = match known.iter().find(|verifier| verifier.key() == self.pk) {
            Some(verifier) => verifier.verifies(&self.body, &self.sig),
            None => Verifier::new(self.pk).verifies(&self.body, &self.sig),
        };
        if !genuine {
            return Err(Refusal::BadSignature);
        }
        let (from, parsed) = Parsed::read(&self.body)?;
        if from == self.pk { Ok(parsed) } else { Err(Refusal::WrongSender) }
    }

    /// The `conv` and `n` that the frame claims, as far as they can be read.
    pub fn claimed_address(&self) -> (Option<ConvId>, Option<u64>) {
        let read = |key| member_text(&self.body, key);
        let conv = read("conv").and_then(|text| serde_json::from_str(text).ok());
        (conv, read("n").and_then(|text| text.parse().ok()))
    }
}

struct Parsed {
    conv: ConvId,
    n: u64,
    ts: Millis,
    verb: Verb,
    body: Body,
}

impl Parsed {
    fn read(text: &str) -> Result<(PublicKey, Self), JsonError> {
        let json: Json = text.parse()?;
        let f = json.fields("the envelope")?;
        if f.need("v", Fields::integer)? != 1 {
            return Err(JsonError("`v` must be 1".into()));
        }
        f.text("prev")?;
        let verb = Verb::named(f.need("type", Fields::text)?)?;
        let body = f.need("body", Fields::object)?.fields("`body`")?;
        let parsed = Self {
            conv: f.need("conv", Fields::parsed)?,
            n: f.need("n", Fields::counter)?,
            ts: f.need("ts", Fields::integer)?,
            verb,
            body: Body::read(verb, body, || member_text(text, "body"))?,
        };
        Ok((f.need("from", Fields::parsed)?, parsed))
    }
}

/// A well-formed frame with a good signature. Only [`Frame::verify`] makes one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct VerifiedFrame {
    /// The frame as it was sent.
    pub signed: Frame,
    /// Its conversation.
    pub conv: ConvId,
    /// The sender's counter.
    pub n: u64,
    /// The sender's time.
    pub ts: Millis,
    /// Its verb.
    pub verb: Verb,
    /// What it says.
    pub body: Body,
}

/// A frame's place in the record, as the relay gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Its number.
    pub seq: Seq,
    /// The chain value after it.
    pub chain: ChainHash,
    /// When the relay received it.
    pub rts: Millis,
}

impl Stamp {
    /// The text that the relay signs as its receipt.
    pub fn receipt_text(&self, conv: ConvId) -> String {
        format!("odw-receipt1|{conv}|{}|{}|{}", self.seq, self.chain, self.rts)
    }
}
