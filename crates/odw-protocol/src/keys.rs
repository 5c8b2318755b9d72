//! Signing, and the one signature check that relay, handset and auditor share.

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use zeroize::Zeroizing;

use crate::{PublicKey, Signature};

/// A signing key. It is wiped when dropped, and has no `Debug` so that it cannot reach a log.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// The key with this 32-byte seed.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// The seed, for storing the key.
    pub fn seed(&self) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(self.0.to_bytes())
    }

    /// The matching public key.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Signs the text's UTF-8 bytes.
    pub fn sign(&self, text: &str) -> Signature {
        Signature(self.0.sign(text.as_bytes()).to_bytes())
    }
}

/// A public key made ready for checking. Keep one for a key that signs often: preparing costs a tenth of a check.
#[derive(Debug, Clone)]
pub struct Verifier {
    key: PublicKey,
    point: Option<VerifyingKey>,
}

impl Verifier {
    /// Prepares `key`. One that is no curve point verifies nothing.
    pub fn new(key: PublicKey) -> Self {
        Self { key, point: VerifyingKey::from_bytes(&key.0).ok() }
    }

    /// The key that this checks for.
    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// Whether the key signed `text`. Weak keys and malleable signatures are refused.
    pub fn verifies(&self, text: &str, sig: &Signature) -> bool {
        let sig = ed25519_dalek::Signature::from_bytes(&sig.0);
        self.point.is_some_and(|point| point.verify_strict(text.as_bytes(), &sig).is_ok())
    }
}
