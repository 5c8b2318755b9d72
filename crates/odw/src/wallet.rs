//! `odw wallet`: the settlement wallet, and its link to the dealing key.

use std::path::PathBuf;

use clap::Subcommand;
use odw_chain::{Address, Bytes, Wallet, parse_address};
use odw_handset::{Error, Profile};
use serde_json::json;

use crate::{Context, block_on, line, passphrase};

#[derive(Subcommand)]
pub enum WalletCommand {
    /// Make a wallet, store it as an encrypted keystore file, and link it
    New,
    /// Store and link a wallet from a keystore file, or from a file that holds a private key in hex
    Import {
        /// The file; a keystore's password is asked for, or read from ODW_KEYSTORE_PASSWORD
        file: PathBuf,
    },
    /// Link the stored wallet, or an outside one such as a hardware wallet or a Safe
    Link {
        /// The outside wallet; alone, this prints the text that it must sign
        #[arg(long, value_parser = parse_address)]
        address: Option<Address>,
        /// Its personal_sign signature of that text
        #[arg(long, value_name = "HEX", requires = "address")]
        signature: Option<Bytes>,
    },
}

pub fn run(command: WalletCommand, context: &Context) -> Result<(), Error> {
    let mut profile = Profile::open(&context.folder()?)?;
    let passphrase = passphrase::to_unlock(profile.folder())?;
    let keys = profile.unlock(passphrase.as_deref())?;
    let store = |wallet: Wallet| profile.store_wallet(&wallet, passphrase.as_deref()).map(|()| wallet);
    let own = match command {
        WalletCommand::New => store(Wallet::random())?,
        WalletCommand::Import { file } => match odw_disk::read_text(&file)? {
            text if text.trim_start().starts_with('{') => store(Wallet::decrypt(&text, &passphrase::of_keystore()?)?)?,
            text => store(Wallet::from_hex(&text).map_err(|error| {
                Error::new("chain", format!("{} is no keystore file, and {error}", file.display()))
            })?)?,
        },
        WalletCommand::Link { address: None, .. } => keys.wallet.ok_or_else(|| {
            Error::new(
                "no_wallet",
                "no wallet is stored; `odw wallet new` makes one, and --address links an outside one",
            )
        })?,
        WalletCommand::Link { address: Some(address), signature: None } => {
            let message = profile.link_message(&keys.key, address).to_string();
            let next = format!(
                "Have the wallet sign this text with personal_sign, then: odw wallet link --address {address} --signature HEX"
            );
            context.out.show(&json!({"outcome": "ok", "message_to_sign": message}), || vec![next, message.clone()]);
            return Ok(());
        }
        WalletCommand::Link { address: Some(address), signature: Some(signature) } => {
            block_on(profile.link(&keys.key, address, &signature))?;
            return linked(
                &profile,
                address,
                passphrase.as_deref(),
                "It signs each ticket and sends each transaction; see `odw settle --help`.",
                context,
            );
        }
    };
    block_on(profile.link_own(&keys.key, &own)).map_err(|error| {
        Error::new(&error.code, format!("the wallet is stored, and not linked: {error}; `odw wallet link` tries again"))
    })?;
    let advice = format!(
        "Its keystore is {}; back it up. It needs some of the chain's coin for gas.",
        profile.keystore().display()
    );
    linked(&profile, own.address(), passphrase.as_deref(), &advice, context)
}

fn linked(
    profile: &Profile,
    address: Address,
    passphrase: Option<&str>,
    advice: &str,
    context: &Context,
) -> Result<(), Error> {
    line::reload(profile.folder(), passphrase)?;
    let message = format!("Wallet {address} is linked to {}. {advice}", profile.settings.code);
    context.out.say_with(&message, json!({"address": address.to_string()}));
    Ok(())
}
