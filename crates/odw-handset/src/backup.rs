//! A profile's keys and settings as one encrypted file. Deals are not in it: a restored handset reads them back from
//! the relay and the chain before it deals.

use std::{collections::BTreeMap, path::Path};

use odw_disk::DiskError;
use odw_protocol::document::check_code;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Error, Ledger, Operator, Profile,
    operator::AGENT_PROFILE,
    profile::{KEY_FILE, LEDGER_FILE, SETTINGS_FILE},
    settlement::{KEYSTORE_FILE, PASSWORD_FILE},
};

const FORMAT: &str = "odw-backup";
const VERSION: u32 = 1;
/// The settings come last, since a folder that has them counts as a profile.
const FILES: [&str; 4] = [KEY_FILE, KEYSTORE_FILE, PASSWORD_FILE, SETTINGS_FILE];
/// What only the ledger knows: a desk's agents, an agent's own later papers, what stops either, and a relay's fault.
const FACTS: [&str; 8] =
    ["agents", "nonces_revoked", "agents_replaced", "agents_stops", "posture", "papers", "stops", "fault"];

#[derive(Serialize, Deserialize)]
struct Backup {
    format: String,
    version: u32,
    files: BTreeMap<String, String>,
    facts: BTreeMap<String, Value>,
    /// The profiles of a desk's agents, by handle. Their wallets may hold money.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    agents: BTreeMap<String, Backup>,
}

impl Profile {
    /// Its public key, which needs no passphrase.
    pub fn public_key(&self) -> Result<odw_protocol::PublicKey, Error> {
        Ok(odw_disk::KeyFile::read(&self.folder().join(KEY_FILE))?.public())
    }

    /// An armoured `age` file under `passphrase`, with each agent whose home is here.
    pub fn back_up(&self, passphrase: &str) -> Result<String, Error> {
        Ok(odw_disk::encrypt(serde_json::json!(self.pack()?).to_string().as_bytes(), passphrase))
    }

    fn pack(&self) -> Result<Backup, Error> {
        let (ledger, present) = (self.ledger()?, FILES.into_iter().filter(|name| self.folder().join(name).exists()));
        let files = present
            .map(|name| Ok((name.into(), odw_disk::read_text(&self.folder().join(name))?)))
            .collect::<Result<_, DiskError>>()?;
        let facts =
            FACTS.into_iter().map(|name| Ok((name.into(), ledger.fact(name)?))).collect::<Result<_, DiskError>>()?;
        let here = self.agents_here()?.into_iter().filter_map(|(papers, agent)| Some((papers.policy.handle, agent?)));
        let agents = here.map(|(handle, agent)| Ok((handle, agent.pack()?))).collect::<Result<_, Error>>()?;
        Ok(Backup { format: FORMAT.into(), version: VERSION, files, facts, agents })
    }

    /// Makes a profile from a backup. A folder that holds other keys is left as it is.
    pub fn restore(folder: &Path, armoured: &str, passphrase: &str) -> Result<Self, Error> {
        // Mail and editors add spacing, and none of it is part of the file.
        let armoured: String = armoured
            .split(['\r', '\n'])
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .flat_map(|line| [line, "\n"])
            .collect();
        let opened =
            odw_disk::decrypt(&armoured, passphrase)?.and_then(|bytes| serde_json::from_slice::<Backup>(&bytes).ok());
        let backup = opened
            .filter(|backup| backup.format == FORMAT)
            .ok_or_else(|| Error::new("bad_backup", "this is not a backup from `odw key backup`, or it is damaged"))?;
        if backup.version != VERSION {
            return Err(Error::new("bad_backup", format!("backup format {} needs a newer odw", backup.version)));
        }
        Self::unpack(folder, &backup)
    }

    fn unpack(folder: &Path, backup: &Backup) -> Result<Self, Error> {
        let is_other = |name: &&str| {
            folder.join(name).exists()
                && odw_disk::read_text(&folder.join(name)).ok().as_ref() != backup.files.get(*name)
        };
        if Self::open(folder).is_ok() || FILES.iter().any(is_other) {
            return Err(Error::new(
                "profile_exists",
                format!("{} already holds a profile; `--as NAME` restores to another", folder.display()),
            ));
        }
        for (handle, agent) in &backup.agents {
            check_code("handle", handle).map_err(|error| Error::new("bad_backup", error))?;
            let home = Operator::usable_home_of(folder, handle).join(AGENT_PROFILE);
            // One that has outlived its desk knows more than the backup does.
            if Self::open(&home).is_err() {
                Self::unpack(&home, agent)?;
            }
        }
        odw_disk::create_private_dir(folder)?;
        let ledger = Ledger::open(&folder.join(LEDGER_FILE))?;
        FACTS
            .iter()
            .filter_map(|name| backup.facts.get_key_value(*name))
            .filter(|(_, value)| !value.is_null())
            .try_for_each(|(name, value)| ledger.set_fact(name, value))?;
        ledger.db.commit()?;
        for (name, text) in FILES.iter().filter_map(|name| backup.files.get_key_value(*name)) {
            odw_disk::write_private(&folder.join(name), text.as_bytes(), true)?;
        }
        Self::open(folder)
    }
}
