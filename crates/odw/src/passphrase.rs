//! Getting a key's passphrase: from `ODW_PASSPHRASE`, or from the person at the terminal.

use std::{io::IsTerminal, path::Path};

use odw_handset::{Error, Profile};

use crate::system;

pub const VARIABLE: &str = "ODW_PASSPHRASE";

pub fn given() -> Option<String> {
    std::env::var(VARIABLE).ok().filter(|passphrase| !passphrase.is_empty())
}

fn ask(prompt: &str) -> Result<Option<String>, Error> {
    std::io::stdin().is_terminal().then(|| rpassword::prompt_password(prompt).map_err(system)).transpose()
}

/// The passphrase of the profile's key, if it has one and there is a way to get it.
pub fn to_unlock(folder: &Path) -> Result<Option<String>, Error> {
    if Profile::key_is_encrypted(folder)? != Some(true) {
        return Ok(None);
    }
    existing()
}

/// The passphrase of the profile's key or, if it has no key yet, for a new one.
pub fn for_profile(folder: &Path) -> Result<Option<String>, Error> {
    if Profile::key_is_encrypted(folder)?.is_some() { to_unlock(folder) } else { choose() }
}

/// The passphrase of a key that has one.
pub fn existing() -> Result<Option<String>, Error> {
    given().map_or_else(|| ask("Passphrase: "), |passphrase| Ok(Some(passphrase)))
}

/// The passphrase for a new key. With no terminal and no variable there is none.
pub fn choose() -> Result<Option<String>, Error> {
    if let Some(passphrase) = given() {
        return Ok(Some(passphrase));
    }
    match ask("Choose a passphrase for your key: ")? {
        Some(first) if first.is_empty() => {
            Err(Error::usage("the passphrase is empty; choose one, or pass --no-passphrase"))
        }
        Some(first) if ask("Type it again: ")?.as_ref() != Some(&first) => {
            Err(Error::usage("the two passphrases differ; run this again"))
        }
        chosen => Ok(chosen),
    }
}

/// The password of a keystore file that is being imported.
pub fn of_keystore() -> Result<String, Error> {
    let asked = std::env::var("ODW_KEYSTORE_PASSWORD")
        .map_or_else(|_| ask("The keystore's password: "), |given| Ok(Some(given)));
    asked?.ok_or_else(|| {
        Error::usage("a keystore needs its password; run this on a terminal, or set ODW_KEYSTORE_PASSWORD")
    })
}
