//! A settlement wallet's key, and its standard encrypted keystore file.

use std::path::Path;

use aes::Aes128;
use alloy_primitives::{Address, B256, Signature, hex, keccak256};
use ctr::{
    Ctr128BE,
    cipher::{KeyIvInit, StreamCipher},
};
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
        let bytes = hex::decode(text.trim()).map(Zeroizing::new).ok().filter(|bytes| bytes.len() == 32);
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
    /// `work_factor` is scrypt's log2(N). The library's own writer fixes it at 13, too low for a person's passphrase.
    pub fn save(&self, path: &Path, password: &str, work_factor: u8) -> Result<(), ChainError> {
        let (salt, iv): ([u8; 32], [u8; 16]) = (odw_disk::random(), odw_disk::random());
        let (cost, mut derived) = (scrypt::Params::new(work_factor, 8, 1).map_err(invalid)?, Zeroizing::new([0; 32]));
        scrypt::scrypt(password.as_bytes(), &salt, &cost, &mut *derived).map_err(invalid)?;
        let (cipher_key, mac_key) = derived.split_at(16);
        let mut ciphertext = self.0.to_bytes();
        Ctr128BE::<Aes128>::new(cipher_key.into(), &iv.into()).apply_keystream(&mut ciphertext);
        let keystore = serde_json::json!({
            "version": 3,
            "id": uuid::Builder::from_random_bytes(odw_disk::random()).into_uuid().to_string(),
            "address": hex::encode(self.address()),
            "crypto": {
                "cipher": "aes-128-ctr",
                "cipherparams": { "iv": hex::encode(iv) },
                "ciphertext": hex::encode(ciphertext),
                "kdf": "scrypt",
                "kdfparams": { "dklen": 32, "n": 1_u64 << work_factor, "r": cost.r(), "p": cost.p(), "salt": hex::encode(salt) },
                "mac": hex::encode(keccak256([mac_key, &ciphertext].concat())),
            },
        });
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
