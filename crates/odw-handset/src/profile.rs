//! A profile: one key's private folder, with its settings, key file and ledger.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use odw_disk::{DiskError, KeyFile};
use odw_protocol::{
    PublicKey, SecretKey,
    document::{Desk, Document, check_code, check_name},
};
use serde::{Deserialize, Serialize};

use crate::{
    Error, RelayUrl,
    relay_client::RelayClient,
    settlement::{ChainSettings, LinkedWallet},
};

const VERSION: u32 = 1;
pub(crate) const LEDGER_FILE: &str = "ledger.db";
pub(crate) const SETTINGS_FILE: &str = "profile.json";
pub(crate) const KEY_FILE: &str = "key.json";

/// What `profile.json` holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    version: u32,
    /// Our dealing code.
    pub code: String,
    /// The relay.
    pub relay: RelayUrl,
    /// Its key, pinned when the profile was made.
    pub relay_pk: PublicKey,
    /// Leaves DONE and CONFIRM to `odw done` and `odw confirm`.
    #[serde(default)]
    pub manual_confirm: bool,
    /// The linked settlement wallet.
    pub wallet: Option<LinkedWallet>,
    /// Each wallet link that it has signed, oldest first, for a relay that loses them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wallet_links: Vec<String>,
    /// The chain that deals settle on.
    pub chain: Option<ChainSettings>,
    /// An agent's papers. A desk has none.
    pub agent: Option<AgentSettings>,
    /// The market that it searches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub market: Option<odw_http::Endpoint>,
    /// What the desk registered beside its code.
    #[serde(default)]
    pub about: About,
}

/// What an operator signed for an agent when it made its profile. Later papers arrive in its ledger.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentSettings {
    /// Its mandate and policy.
    pub papers: crate::policy::Papers,
    /// The desk's signed disconnect posture.
    pub posture: String,
}

impl Settings {
    /// The defaults for a dealer on a relay.
    pub fn new(code: &str, relay: RelayUrl, relay_pk: PublicKey) -> Self {
        Self {
            version: VERSION,
            code: code.into(),
            relay,
            relay_pk,
            manual_confirm: false,
            wallet: None,
            wallet_links: Vec::new(),
            chain: None,
            agent: None,
            market: None,
            about: About::default(),
        }
    }

    /// The linked wallet.
    pub fn linked_wallet(&self) -> Result<odw_chain::Address, Error> {
        let linked = self.wallet.map(|wallet| wallet.address);
        linked.ok_or_else(|| {
            Error::new("no_link", "this profile has linked no wallet; `odw wallet new` makes one. Nothing was signed")
        })
    }

    /// Refuses an agent.
    pub fn check_is_desk(&self) -> Result<(), Error> {
        if self.agent.is_some() {
            Err(Error::new("not_supervisor", "only the operator can do that, from the desk's own profile"))
        } else {
            Ok(())
        }
    }
}

/// What a desk may register beside its code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct About {
    /// What it calls itself.
    pub name: Option<String>,
    /// What it offers to show who it is, such as the address of a page that names its key.
    pub attestation: Option<String>,
    /// An offline key that can have it suspended if its own is stolen. It is fixed at first registration.
    pub recovery_pk: Option<PublicKey>,
}

impl About {
    pub(crate) fn sign(&self, key: &SecretKey, code: &str, ts: odw_protocol::Millis) -> odw_protocol::Json {
        Desk {
            operator_pk: key.public(),
            code: code.into(),
            name: self.name.clone(),
            attestation: self.attestation.as_deref().map(Into::into),
            recovery_pk: self.recovery_pk,
            ts,
        }
        .sign(key)
    }
}

/// A profile's secrets, unlocked.
#[derive(Clone)]
pub struct Keys {
    /// The dealing key.
    pub key: SecretKey,
    /// The key in the profile's keystore, if it has one.
    pub wallet: Option<odw_chain::Wallet>,
}

impl From<SecretKey> for Keys {
    fn from(key: SecretKey) -> Self {
        Self { key, wallet: None }
    }
}

/// A profile on disk.
#[derive(Debug, Clone)]
pub struct Profile {
    folder: PathBuf,
    /// Its settings.
    pub settings: Settings,
}

impl Profile {
    /// The folder of the profile with this name: under `ODW_HOME`, or the platform's data folder.
    pub fn locate(name: &str) -> Result<PathBuf, Error> {
        let name = name.trim().to_ascii_lowercase();
        if name.is_empty() || name.len() > 40 || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
        {
            return Err(Error::usage("a profile's name is up to 40 letters, digits, `_` or `-`"));
        }
        let chosen = std::env::var_os("ODW_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = chosen.or_else(|| Some(dirs::data_dir()?.join("odw")));
        let home = home.ok_or_else(|| Error::new("no_home", "this user has no home folder; set ODW_HOME"))?;
        std::path::absolute(home.join(name)).map_err(|error| DiskError::at(home, error).into())
    }

    /// Reads a profile.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(SETTINGS_FILE);
        if !path.exists() {
            let beside = folder.parent().and_then(|home| home.read_dir().ok()).into_iter().flatten().flatten();
            let others: Vec<_> = beside
                .filter(|other| other.path().join(SETTINGS_FILE).exists())
                .map(|other| other.file_name().display().to_string())
                .collect();
            let choose = if others.is_empty() {
                String::new()
            } else {
                format!(", and `--as NAME` picks one of {}", others.join(", "))
            };
            let message =
                format!("there is no profile in {}; `odw init CODE --relay URL` makes one{choose}", folder.display());
            return Err(Error::new("no_profile", message));
        }
        let settings: Settings = odw_disk::read_versioned(&path, VERSION)?;
        check_name(&settings.code).map_err(|error| DiskError::at(path, error))?;
        if settings.code.contains('/') != settings.agent.is_some() {
            return Err(DiskError::at(folder, "an agent's profile must hold its policy").into());
        }
        Ok(Self { folder: folder.into(), settings })
    }

    /// Makes a key, registers `code` with the relay, and pins the relay's key.
    ///
    /// It is safe to repeat. For a profile that exists, it registers again and takes a new URL of the same relay.
    pub async fn init(
        folder: &Path,
        relay: RelayUrl,
        code: &str,
        about: About,
        passphrase: Option<&str>,
    ) -> Result<(Self, SecretKey), Error> {
        let code = code.trim();
        check_code("dealing code", code).map_err(Error::usage)?;
        let client = RelayClient::new(relay.clone())?;
        let status = client.status().await?;
        let mut settings = match Self::open(folder) {
            Ok(Self { settings: old, .. })
                if old.code.eq_ignore_ascii_case(code) && old.relay_pk == status.relay_pk =>
            {
                Settings { relay, ..old }
            }
            Ok(Self { settings: old, .. }) => {
                let message = format!(
                    "this profile is already {} on the relay at {}; `--as NAME` makes another",
                    old.code, old.relay
                );
                return Err(Error::new("profile_exists", message));
            }
            Err(error) if error.code == "no_profile" => Settings::new(code, relay, status.relay_pk),
            Err(error) => return Err(error),
        };
        let key = Self::make_key(folder, passphrase)?;
        client.register("desk", &about.sign(&key, code, status.now)).await?;
        settings.about = About { recovery_pk: settings.about.recovery_pk.or(about.recovery_pk), ..about };
        Ok((Self::create(folder, settings)?, key))
    }

    /// The key in `folder`, which a try that failed may have left there, or a new one.
    pub(crate) fn make_key(folder: &Path, passphrase: Option<&str>) -> Result<SecretKey, Error> {
        odw_disk::create_private_dir(folder)?;
        Ok(KeyFile::open_or_create(&folder.join(KEY_FILE), passphrase)?)
    }

    pub(crate) fn create(folder: &Path, settings: Settings) -> Result<Self, Error> {
        let profile = Self { folder: folder.into(), settings };
        profile.save().map(|()| profile)
    }

    /// Writes the settings. A running handset reads them when it next starts.
    pub fn save(&self) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(&self.settings).expect("settings hold no map") + "\n";
        Ok(odw_disk::write_private(&self.folder.join(SETTINGS_FILE), text.as_bytes(), true)?)
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the profile in `folder` has a key, and if so whether it is encrypted.
    pub fn key_is_encrypted(folder: &Path) -> Result<Option<bool>, Error> {
        let path = folder.join(KEY_FILE);
        Ok(path.exists().then(|| KeyFile::read(&path)).transpose()?.map(|file| file.is_encrypted()))
    }

    /// Its keys.
    pub fn unlock(&self, passphrase: Option<&str>) -> Result<Keys, Error> {
        let file = KeyFile::read(&self.folder.join(KEY_FILE))?;
        Ok(Keys {
            key: file.unlock(passphrase)?,
            wallet: self.unlock_wallet(passphrase.filter(|_| file.is_encrypted()))?,
        })
    }

    pub(crate) fn ledger(&self) -> Result<crate::Ledger, Error> {
        Ok(crate::Ledger::open(&self.folder.join(LEDGER_FILE))?)
    }

    /// Claims the profile, since two handsets on one key would each count only their own deals.
    pub(crate) fn lock(&self) -> Result<File, Error> {
        Ok(odw_disk::lock(&self.folder)?)
    }
}
