//! Signing, and the one signature check that relay, handset and auditor share.

use std::sync::LazyLock;

use curve25519_dalek::constants::EIGHT_TORSION;
use ed25519_dalek::{Signer, SigningKey, Verifier as _, VerifyingKey};
use zeroize::Zeroizing;

use crate::{PublicKey, Signature};

static SMALL_ORDER: LazyLock<[[u8; 32]; 8]> = LazyLock::new(|| EIGHT_TORSION.map(|point| point.compress().to_bytes()));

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
    /// Prepares `key`. One that is no curve point, or is weak, verifies nothing.
    pub fn new(key: PublicKey) -> Self {
        Self { key, point: VerifyingKey::from_bytes(&key.0).ok().filter(|point| !point.is_weak()) }
    }

    /// The key that this checks for.
    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// Whether the key signed `text`. Weak keys and malleable signatures are refused.
    pub fn verifies(&self, text: &str, sig: &Signature) -> bool {
        let sig = ed25519_dalek::Signature::from_bytes(&sig.0);
        // This is the library's `verify_strict`, less a square root. That unpacks R only to see whether its order is
        // small. But a good signature's R is in its one canonical form, so its bytes say as much.
        !SMALL_ORDER.contains(sig.r_bytes())
            && self.point.is_some_and(|point| point.verify(text.as_bytes(), &sig).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::{EdwardsPoint, Scalar};
    use sha2::{Digest, Sha512};

    use super::*;

    /// Keys and nonces with every small-order part, which is where a plain check and a strict one differ.
    #[test]
    fn it_agrees_with_the_librarys_strict_check_on_every_edge() {
        let mut tally = [0; 3];
        for (secret, nonce) in [(0u8, 0u8), (0, 5), (7, 0), (7, 5)].map(|(a, r)| (Scalar::from(a), Scalar::from(r))) {
            for (key_part, nonce_part, text) in
                (0..256).map(|case| (EIGHT_TORSION[case % 8], EIGHT_TORSION[case / 8 % 8], case.to_string()))
            {
                let [key, r] = [(secret, key_part), (nonce, nonce_part)]
                    .map(|(n, part)| (EdwardsPoint::mul_base(&n) + part).compress().to_bytes());
                let challenge = Scalar::from_bytes_mod_order_wide(
                    &Sha512::new().chain_update(r).chain_update(key).chain_update(&text).finalize().into(),
                );
                let sig = ed25519_dalek::Signature::from_components(r, (nonce + challenge * secret).to_bytes());
                let library = VerifyingKey::from_bytes(&key).expect("it is a point");
                let (plain, strict) = (
                    library.verify(text.as_bytes(), &sig).is_ok(),
                    library.verify_strict(text.as_bytes(), &sig).is_ok(),
                );
                assert_eq!(Verifier::new(PublicKey(key)).verifies(&text, &Signature(sig.to_bytes())), strict);
                tally[usize::from(plain) + usize::from(strict)] += 1;
            }
        }
        assert!(tally.iter().all(|count| *count >= 10), "{tally:?}");
    }
}
