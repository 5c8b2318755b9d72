//! `evmlink1`: a dealing key and a wallet, each signing for the other.

use alloy_primitives::{Address, B256, Bytes, eip191_hash_message};
use odw_protocol::{Fields, Json, JsonError, PublicKey, Refusal, SecretKey, Verifier, object};

use crate::{parse_address, signed_by};

/// A link that its dealing key has signed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EvmLink {
    /// The dealing key.
    pub ed_pk: PublicKey,
    /// The wallet.
    pub address: Address,
    /// What the wallet signed: the `personal_sign` hash of the document without its signatures.
    pub digest: B256,
    /// The wallet's signature.
    pub sig_evm: Bytes,
}

impl EvmLink {
    /// The value of its `v` field.
    pub const V: &str = "evmlink1";

    /// The document, as JSON Schema.
    pub fn schema() -> serde_json::Value {
        let text = serde_json::json!({"type": "string"});
        serde_json::json!({
            "description": "Binds a dealing key to a settlement wallet. Both sign it, less the two signatures.",
            "type": "object",
            "properties": {"v": {"const": Self::V}, "ed_pk": text, "evm_addr": text, "replaces": text, "sig_ed": text, "sig_evm": text},
            "required": ["v", "ed_pk", "evm_addr", "sig_ed", "sig_evm"],
        })
    }

    /// The text that both sign. A link that was replaced is never accepted again, so each names the one before it,
    /// which lets a dealer go back to an earlier wallet.
    pub fn message(ed_pk: PublicKey, address: Address, replaces: Option<B256>) -> Json {
        object! {"v": Self::V, "ed_pk": ed_pk, "evm_addr": address.to_string(), "replaces": replaces.map(|hash| hash.to_string())}
    }

    /// The hash that a wallet's `personal_sign` signs.
    pub fn digest(message: &Json) -> B256 {
        eip191_hash_message(message.to_string())
    }

    /// Adds both signatures to the message.
    pub fn sign(message: Json, key: &SecretKey, sig_evm: &[u8]) -> Json {
        let sig_ed = key.sign(&message.to_string());
        message.merge(object! {"sig_ed": sig_ed, "sig_evm": alloy_primitives::hex::encode_prefixed(sig_evm)})
    }

    /// Reads a link, and checks the dealing key's signature. The wallet's may need a chain: see
    /// [`Rpc::accepts`](crate::Rpc::accepts).
    pub fn read(document: &Json) -> Result<Self, Refusal> {
        Refusal::check_size(&document.to_string())?;
        let fields = document.fields("a link")?;
        if fields.text("v")? != Some(Self::V) {
            return Err(Refusal::Malformed(format!("`v` must be \"{}\"", Self::V)));
        }
        let address =
            parse_address(fields.need("evm_addr", Fields::text)?).map_err(|error| JsonError(error.to_string()))?;
        let (ed_pk, sig_ed) = (fields.need("ed_pk", Fields::parsed)?, fields.need("sig_ed", Fields::parsed)?);
        let sig_evm = fields.need("sig_evm", Fields::parsed)?;
        let mut signed = fields.0.clone();
        signed.retain(|key, _| key != "sig_ed" && key != "sig_evm");
        let message = Json::Object(signed);
        if !Verifier::new(ed_pk).verifies(&message.to_string(), &sig_ed) {
            return Err(Refusal::BadSignature);
        }
        Ok(Self { ed_pk, address, digest: Self::digest(&message), sig_evm })
    }

    /// Whether the wallet is a plain key, and signed.
    pub fn is_signed_by_a_key(&self) -> bool {
        signed_by(self.digest, &self.sig_evm, self.address)
    }
}
