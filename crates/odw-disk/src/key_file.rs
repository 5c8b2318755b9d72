//! A signing key at rest: its seed in the clear, or in an `age` file under a passphrase.

use std::path::Path;

use age::secrecy::SecretString;
use odw_protocol::{PublicKey, SecretKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{DiskError, random, read_text, write_private};

const FORMAT: &str = "odw-key";
const VERSION: u32 = 1;

/// scrypt's log2(N): 256 MiB and most of a second. It is fixed, so that a slower machine still opens the file.
pub const WORK_FACTOR: u8 = 18;

/// The contents of a key file.
#[derive(Serialize, Deserialize)]
pub struct KeyFile {
    format: String,
    version: u32,
    pk: PublicKey,
    #[serde(flatten)]
    secret: Secret,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Secret {
    /// Hex.
    Seed(String),
    /// An armoured age file that holds the same hex.
    Age(String),
}

/// An armoured `age` file under a passphrase.
pub fn encrypt(secret: &[u8], passphrase: &str) -> String {
    let mut recipient = age::scrypt::Recipient::new(SecretString::from(passphrase));
    recipient.set_work_factor(WORK_FACTOR);
    age::encrypt_and_armor(&recipient, secret).expect("writing to memory cannot fail")
}

/// The reverse. `None` if the text is no such file.
pub fn decrypt(armoured: &str, passphrase: &str) -> Result<Option<Vec<u8>>, DiskError> {
    let mut identity = age::scrypt::Identity::new(SecretString::from(passphrase));
    identity.set_max_work_factor(WORK_FACTOR + 2);
    match age::decrypt(&identity, armoured.as_bytes()) {
        Err(age::DecryptError::DecryptionFailed) => Err(DiskError::WrongPassphrase),
        opened => Ok(opened.ok()),
    }
}

impl KeyFile {
    /// Its public key, which needs no passphrase.
    pub fn public(&self) -> PublicKey {
        self.pk
    }

    /// Makes a new key and stores it. A file that is already there is never replaced.
    pub fn create(path: &Path, passphrase: Option<&str>) -> Result<SecretKey, DiskError> {
        let key = SecretKey::from_seed(&Zeroizing::new(random()));
        let seed = Zeroizing::new(const_hex::encode(key.seed()));
        let secret = match passphrase {
            None => Secret::Seed(seed.to_string()),
            Some(passphrase) => Secret::Age(encrypt(seed.as_bytes(), passphrase)),
        };
        let file = Self { format: FORMAT.into(), version: VERSION, pk: key.public(), secret };
        let text = Zeroizing::new(serde_json::to_string_pretty(&file).expect("the fields are strings") + "\n");
        write_private(path, text.as_bytes(), false)?;
        Ok(key)
    }

    /// Reads a key file without unlocking it.
    pub fn read(path: &Path) -> Result<Self, DiskError> {
        // The parser's error could quote the seed, unless it is about syntax.
        let file = match serde_json::from_str::<Self>(&Zeroizing::new(read_text(path)?)) {
            Err(error) if !error.is_data() => {
                return Err(DiskError::at(path, format!("this is not an ODW key file: {error}")));
            }
            parsed => parsed.ok(),
        };
        match file.filter(|file| file.format == FORMAT) {
            Some(file) if file.version == VERSION => Ok(file),
            Some(file) => Err(DiskError::at(path, format!("key format {} needs a newer odw", file.version))),
            None => Err(DiskError::at(path, "this is not an ODW key file")),
        }
    }

    /// The key in `path`, made now if there is none.
    pub fn open_or_create(path: &Path, passphrase: Option<&str>) -> Result<SecretKey, DiskError> {
        if path.exists() { Self::read(path)?.unlock(passphrase) } else { Self::create(path, passphrase) }
    }

    /// Whether unlocking needs a passphrase.
    pub fn is_encrypted(&self) -> bool {
        matches!(self.secret, Secret::Age(_))
    }

    /// The key.
    pub fn unlock(&self, passphrase: Option<&str>) -> Result<SecretKey, DiskError> {
        let damaged = || DiskError::at("the key file", "it is damaged; restore it from a backup");
        let hex = Zeroizing::new(match &self.secret {
            Secret::Seed(hex) => hex.clone().into_bytes(),
            Secret::Age(armoured) => {
                decrypt(armoured, passphrase.ok_or(DiskError::PassphraseNeeded)?)?.ok_or_else(damaged)?
            }
        });
        let seed = Zeroizing::new(const_hex::decode_to_array(&*hex).map_err(|_| damaged())?);
        Some(SecretKey::from_seed(&seed)).filter(|key| key.public() == self.pk).ok_or_else(damaged)
    }
}
