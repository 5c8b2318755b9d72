//! A settlement wallet's key, and its standard encrypted keystore file.

use std::path::Path;

use alloy_primitives::{Address, B256, Signature};
use eth_keystore::{EthKeystore, KdfparamsType, KeystoreError};
use k256::ecdsa::SigningKey;
use zeroize::Zeroizing;

use crate::{ChainError, invalid};

/// A secp256k1 key. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Wallet(SigningKey);

impl Wallet {
    /// A new key.
    pub fn random() -> Self {
        Self(SigningKey::random(&mut rand_core::OsRng))
    }

    /// The key that these 64 hex digits spell, with or without `0x`.
    pub fn from_hex(text: &str) -> Result<Self, ChainError> {
        let bytes =
            alloy_primitives::hex::decode(text.trim()).map(Zeroizing::new).ok().filter(|bytes| bytes.len() == 32);
        bytes
            .and_then(|bytes| SigningKey::from_slice(&bytes).ok())
            .map(Self)
            .ok_or_else(|| invalid("a private key is 64 hex digits"))
    }

    /// Opens the text of a keystore file.
    pub fn decrypt(keystore: &str, password: &str) -> Result<Self, ChainError> {
        // Some wallets capitalise this field. The library reads only files, and panics on short parameters.
        let text = keystore.replacen("\"Crypto\"", "\"crypto\"", 1);
        let parsed: EthKeystore = serde_json::from_str(&text).map_err(|error| {
            invalid(format!("this is not a version 3 keystore file: see its line {}", error.line()))
        })?;
        let (KdfparamsType::Pbkdf2 { dklen, .. } | KdfparamsType::Scrypt { dklen, .. }) = parsed.crypto.kdfparams;
        if dklen < 32 || parsed.crypto.cipherparams.iv.len() != 16 {
            return Err(invalid("this keystore file is damaged"));
        }
        let file = tempfile::NamedTempFile::new()
            .and_then(|file| std::fs::write(&file, text).map(|()| file))
            .map_err(invalid)?;
        let secret = eth_keystore::decrypt_key(&file, password).map(Zeroizing::new).map_err(|error| match error {
            KeystoreError::MacMismatch => invalid("that password does not open the keystore file"),
            error => invalid(error),
        })?;
        SigningKey::from_slice(&secret).map(Self).map_err(|_| invalid("this keystore file holds no valid key"))
    }

    /// Writes a keystore file that other wallets can import. One that is already there is never replaced.
    pub fn save(&self, path: &Path, password: &str) -> Result<(), ChainError> {
        let (scratch, secret) = (tempfile::tempdir().map_err(invalid)?, Zeroizing::new(self.0.to_bytes().to_vec()));
        eth_keystore::encrypt_key(&scratch, &mut rand_core::OsRng, &*secret, password, Some("key")).map_err(invalid)?;
        let mut keystore: serde_json::Value =
            serde_json::from_str(&odw_disk::read_text(&scratch.path().join("key"))?).map_err(invalid)?;
        keystore["address"] = alloy_primitives::hex::encode(self.address()).into();
        Ok(odw_disk::write_private(path, keystore.to_string().as_bytes(), false)?)
    }

    /// Its address.
    pub fn address(&self) -> Address {
        Address::from_private_key(&self.0)
    }

    /// Signs a digest.
    pub fn sign(&self, digest: B256) -> Signature {
        self.0.sign_prehash_recoverable(digest.as_slice()).expect("a digest has 32 bytes").into()
    }
}

/// Whether a plain key at `signer` made this signature, in the one form that the contracts accept.
pub fn signed_by(digest: B256, signature: &[u8], signer: Address) -> bool {
    let parsed = Signature::from_raw(signature)
        .ok()
        .filter(|parsed| parsed.normalize_s().is_none() && parsed.as_bytes() == signature);
    parsed.is_some_and(|parsed| parsed.recover_address_from_prehash(&digest).is_ok_and(|found| found == signer))
}

/// Some hardware wallets end a signature in 0 or 1, where the contracts want 27 or 28. Any other is left as it is.
pub fn as_contracts_take_it(digest: B256, signature: &[u8], signer: Address) -> alloy_primitives::Bytes {
    let rewritten = Signature::from_raw(signature).ok().map(|parsed| parsed.as_bytes());
    rewritten.filter(|bytes| signed_by(digest, bytes, signer)).map_or_else(|| signature.to_vec().into(), Into::into)
}
