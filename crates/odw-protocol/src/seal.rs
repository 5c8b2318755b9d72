//! Sealing: a key that two dealers derive and the carrier cannot, and the bodies encrypted under it.

use base64::{Engine, engine::general_purpose::STANDARD};
use chacha20poly1305::{
    ChaCha20Poly1305, KeyInit,
    aead::{Aead, Payload},
};
use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use x25519_dalek::StaticSecret;
use zeroize::Zeroizing;

use crate::{Nonce, PublicKey, SecretKey};

fn derive(material: &[u8], salt: Option<&str>, info: &str) -> Zeroizing<[u8; 32]> {
    let mut key = Zeroizing::new([0; 32]);
    Hkdf::<Sha256>::new(salt.map(str::as_bytes), material)
        .expand(info.as_bytes(), &mut *key)
        .expect("32 bytes is one block");
    key
}

impl SecretKey {
    fn x25519(&self) -> StaticSecret {
        StaticSecret::from(*derive(&*self.seed(), None, "cdp-seal-x25519-v1"))
    }

    /// Our half of a key agreement.
    pub fn x25519_public(&self) -> PublicKey {
        PublicKey(x25519_dalek::PublicKey::from(&self.x25519()).to_bytes())
    }

    /// The key that we share with the holder of `theirs`. A conversation's `salt` is its id. `None` if their key is one
    /// of the few that would give a result known to all.
    pub fn agree(&self, theirs: PublicKey, salt: &str) -> Option<SealKey> {
        let shared = self.x25519().diffie_hellman(&theirs.0.into());
        shared.was_contributory().then(|| SealKey(derive(shared.as_bytes(), Some(salt), "cdp-seal-1")))
    }
}

/// Ciphertext, with the random nonce that it was made under.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ciphertext {
    /// The nonce. Both directions share one key, so a counter would repeat.
    pub n: Nonce,
    /// Ciphertext and tag, in base64.
    pub ct: String,
}

/// A shared key. Its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct SealKey(Zeroizing<[u8; 32]>);

impl std::fmt::Debug for SealKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SealKey")
    }
}

impl SealKey {
    /// Reads 64 hex digits.
    pub fn from_hex(hex: &str) -> Option<Self> {
        hex.parse().ok().map(|PublicKey(bytes)| Self(bytes.into()))
    }

    /// The key itself, for disclosing it.
    pub fn to_hex(&self) -> String {
        const_hex::encode(*self.0)
    }

    /// Encrypts. `context` is not hidden, and must be the same to open it.
    pub fn seal(&self, context: &str, nonce: Nonce, plaintext: &str) -> Ciphertext {
        let payload = Payload { msg: plaintext.as_bytes(), aad: context.as_bytes() };
        let sealed = ChaCha20Poly1305::new(&(*self.0).into()).encrypt(&nonce.0.into(), payload);
        Ciphertext { n: nonce, ct: STANDARD.encode(sealed.expect("a body is far below the cipher's limit")) }
    }

    /// Decrypts, if this key sealed it in this context.
    pub fn open(&self, context: &str, sealed: &Ciphertext) -> Option<String> {
        let payload = Payload { msg: &STANDARD.decode(&sealed.ct).ok()?, aad: context.as_bytes() };
        String::from_utf8(ChaCha20Poly1305::new(&(*self.0).into()).decrypt(&sealed.n.0.into(), payload).ok()?).ok()
    }
}

impl Serialize for SealKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_hex())
    }
}

impl<'de> Deserialize<'de> for SealKey {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        PublicKey::deserialize(deserializer).map(|PublicKey(bytes)| Self(bytes.into()))
    }
}
