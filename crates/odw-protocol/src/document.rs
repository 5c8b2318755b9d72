//! Signed documents: what the registry holds, and the mandate that an agent shows.
//!
//! A document is signed over its canonical JSON minus `sig`. Fields that we do not know are signed and kept too.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Fields, Json, JsonError, Millis, Number, PublicKey, Refusal, SecretKey, Verifier};

/// A kind of signed document.
pub trait Document: Serialize + DeserializeOwned {
    /// The value of its `v` field.
    const V: &'static str;

    /// The key that must have signed it.
    fn signer(&self) -> PublicKey;

    /// Checks the form of fields whose type does not say it all.
    fn check(&self) -> Result<(), JsonError> {
        Ok(())
    }

    /// Signs the document.
    fn sign(&self, key: &SecretKey) -> Json {
        let unsigned = Json::encode(self).expect("a document has string keys").merge(crate::object! {"v": Self::V});
        let sig = key.sign(&unsigned.to_string());
        unsigned.merge(crate::object! {"sig": sig})
    }

    /// Reads a document and checks its signature.
    fn verify(document: &Json) -> Result<Self, Refusal> {
        Refusal::check_size(&document.to_string())?;
        let fields = document.fields("a document")?;
        if fields.text("v")? != Some(Self::V) {
            return Err(Refusal::Malformed(format!("`v` must be \"{}\"", Self::V)));
        }
        let (sig, content) = (fields.need("sig", Fields::parsed)?, document.decode::<Self>()?);
        let mut signed = fields.0.clone();
        signed.remove("sig");
        if !Verifier::new(content.signer()).verifies(&Json::Object(signed).to_string(), &sig) {
            return Err(Refusal::BadSignature);
        }
        content.check()?;
        Ok(content)
    }
}

/// Checks the form that dealing codes and agents' handles share.
pub fn check_code(what: &str, code: &str) -> Result<(), JsonError> {
    let plain = code.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
    if plain && (2..=16).contains(&code.len()) {
        Ok(())
    } else {
        Err(JsonError(format!("a {what} is 2 to 16 letters, digits, `_` or `-`")))
    }
}

/// Checks a dealer's name: `CODE`, or `CODE/handle`.
pub fn check_name(name: &str) -> Result<(), JsonError> {
    name.splitn(2, '/').try_for_each(|part| check_code("dealing code", part))
}

/// Takes a dealing code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Desk {
    /// The desk's key.
    pub operator_pk: PublicKey,
    /// Unique ignoring case, and never reassigned.
    pub code: String,
    /// What the desk calls itself.
    pub name: Option<String>,
    /// Whatever it offers to show who it is. The relay publishes this, and vouches for none of it.
    pub attestation: Option<Json>,
    /// An offline key that can have the desk suspended. It is fixed at first registration.
    pub recovery_pk: Option<PublicKey>,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for Desk {
    const V: &'static str = "desk1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }

    fn check(&self) -> Result<(), JsonError> {
        check_code("dealing code", &self.code)
    }
}

/// An operator's authority for an agent. It binds only once the agent has signed it too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mandate {
    /// The desk that answers for the agent.
    pub operator_pk: PublicKey,
    /// The agent.
    pub agent_pk: PublicKey,
    /// Exact instrument names, or `*`.
    pub instruments: Vec<String>,
    /// The most that one deal may be worth.
    pub max_notional_usd: Number,
    /// When it ends.
    pub valid_until: Millis,
    /// Names the mandate in a revocation.
    pub nonce: String,
}

impl Document for Mandate {
    const V: &'static str = "mandate1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }
}

/// An agent's countersignature of its mandate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Agent {
    /// The agent.
    pub agent_pk: PublicKey,
    /// Its name within its desk.
    pub handle: Option<String>,
    /// The signed [`Mandate`].
    pub mandate: Json,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for Agent {
    const V: &'static str = "agent1";

    fn signer(&self) -> PublicKey {
        self.agent_pk
    }

    fn check(&self) -> Result<(), JsonError> {
        self.handle.as_deref().map_or(Ok(()), |handle| check_code("handle", handle))
    }
}

/// Halts an agent on all its conversations, or lifts that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HaltAll {
    /// The agent's supervisor.
    pub operator_pk: PublicKey,
    /// The agent.
    pub agent_pk: PublicKey,
    /// Whether it is halted from now on.
    pub halted: bool,
    /// The time of the relay's last restore, which shows that a lift was signed since.
    pub restored_at: Option<Millis>,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for HaltAll {
    const V: &'static str = "halt1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }
}

/// Ends a mandate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Revoke {
    /// The mandate's operator.
    pub operator_pk: PublicKey,
    /// The mandate's nonce.
    pub mandate_nonce: String,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for Revoke {
    const V: &'static str = "revoke1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }
}

/// What an operator says its agents do when its supervision is unreachable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Posture {
    /// The operator.
    pub operator_pk: PublicKey,
    /// The steps, such as `off`, `no_hits` and `checking`.
    pub on_disconnect: Vec<String>,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for Posture {
    const V: &'static str = "posture1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }
}

/// Which way a desk leans.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum AxeSide {
    /// It would buy.
    Buy,
    /// It would sell.
    Sell,
    /// It would do either.
    Both,
    /// It withdraws its axe.
    Pull,
}

/// Shows a desk's interest in one instrument, replacing its last. Nothing can be dealt on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Axe {
    /// The desk.
    pub operator_pk: PublicKey,
    /// The instrument.
    pub instrument: String,
    /// Which way it leans.
    pub side: AxeSide,
    /// Roughly what size. Only a PULL may leave it out.
    pub qty_band: Option<String>,
    /// A price that binds nobody.
    pub indic_price: Option<Number>,
    /// When it lapses. Only a PULL may leave it out.
    pub valid_until: Option<Millis>,
    /// Any text.
    pub nonce: String,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for Axe {
    const V: &'static str = "axe1";

    fn signer(&self) -> PublicKey {
        self.operator_pk
    }

    fn check(&self) -> Result<(), JsonError> {
        let is_whole = self.side == AxeSide::Pull || self.qty_band.is_some() && self.valid_until.is_some();
        if is_whole && (1..=100).contains(&self.instrument.len()) {
            Ok(())
        } else {
            Err(JsonError("an axe needs `qty_band`, `valid_until` and an `instrument` of 1 to 100 bytes".into()))
        }
    }
}

/// The only grounds on which a carrier suspends a desk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    /// The law forbids serving it.
    Sanctions,
    /// Someone else has its key.
    KeyCompromise,
    /// It attacks the wire.
    ProtocolAbuse,
}

/// Suspends a desk and its agents. Posted here, it must be signed by the desk's recovery key, for key compromise.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Suspension {
    /// The relay's key, or the desk's recovery key.
    pub signer_pk: PublicKey,
    /// The desk.
    pub operator_pk: PublicKey,
    /// Its dealing code.
    pub code: String,
    /// Why.
    pub ground: Ground,
    /// False reinstates the desk, which only the carrier does.
    pub suspended: bool,
    /// When it was signed.
    pub ts: Millis,
}

impl Document for Suspension {
    const V: &'static str = "suspend1";

    fn signer(&self) -> PublicKey {
        self.signer_pk
    }
}

/// `restore1`: the relay's own word that it was restored, so that frames from before then may be missing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Restore {
    /// The relay.
    pub relay_pk: PublicKey,
    /// When.
    pub ts: Millis,
}

impl Document for Restore {
    const V: &'static str = "restore1";

    fn signer(&self) -> PublicKey {
        self.relay_pk
    }
}
