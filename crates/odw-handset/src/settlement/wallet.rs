//! A profile's settlement wallet, and its link to the dealing key.

use std::path::PathBuf;

use odw_chain::{Address, B256, EvmLink, Wallet};
use odw_protocol::{Json, SecretKey};
use serde::{Deserialize, Serialize};

use crate::{Error, Profile, relay_client::RelayClient};

pub(crate) const KEYSTORE_FILE: &str = "wallet.json";
/// A keystore must have a password. A profile with no passphrase keeps a random one beside it.
pub(crate) const PASSWORD_FILE: &str = "wallet.password";

/// The wallet that the directory shows for this profile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkedWallet {
    /// Its address.
    pub address: Address,
    /// The link's hash, which the next link names.
    pub link: B256,
}

impl Profile {
    /// Where its keystore file is, or would be.
    pub fn keystore(&self) -> PathBuf {
        self.folder().join(KEYSTORE_FILE)
    }

    fn wallet_password(&self, passphrase: Option<&str>) -> Result<String, Error> {
        let path = self.folder().join(PASSWORD_FILE);
        match passphrase {
            Some(passphrase) if !path.exists() => return Ok(passphrase.into()),
            None if !path.exists() && !self.keystore().exists() => {
                odw_disk::write_private(&path, odw_disk::nonce().as_bytes(), false)?
            }
            _ => {}
        }
        Ok(odw_disk::read_text(&path)?.trim().into())
    }

    pub(crate) fn unlock_wallet(&self, passphrase: Option<&str>) -> Result<Option<Wallet>, Error> {
        if !self.keystore().exists() {
            return Ok(None);
        }
        Ok(Some(Wallet::decrypt(&odw_disk::read_text(&self.keystore())?, &self.wallet_password(passphrase)?)?))
    }

    /// Stores a wallet under the profile's passphrase. One that is already there may hold money, so it is never replaced.
    pub fn store_wallet(&self, wallet: &Wallet, passphrase: Option<&str>) -> Result<(), Error> {
        if self.keystore().exists() {
            let message = format!(
                "this profile has a wallet, which may hold money; move {} away first",
                self.keystore().display()
            );
            return Err(Error::new("wallet_exists", message));
        }
        // Without a passphrase the password is random, so slowing down guesses would gain nothing.
        let work_factor = if passphrase.is_some() { odw_disk::WORK_FACTOR } else { 10 };
        Ok(wallet.save(&self.keystore(), &self.wallet_password(passphrase)?, work_factor)?)
    }

    /// The text that the wallet at `address` must sign, with `personal_sign`, to be linked.
    pub fn link_message(&self, key: &SecretKey, address: Address) -> Json {
        EvmLink::message(key.public(), address, self.settings.wallet.map(|old| old.link))
    }

    /// Publishes the link, given the wallet's signature of [`Self::link_message`].
    pub async fn link(&mut self, key: &SecretKey, address: Address, signature: &[u8]) -> Result<(), Error> {
        let message = self.link_message(key, address);
        let link = EvmLink::digest(&message);
        let signature = &odw_chain::as_contracts_take_it(link, signature, address);
        if self.settings.wallet.is_some_and(|old| old.address != address) {
            self.check_nothing_is_settling()?;
        }
        let signed = EvmLink::sign(message, key, signature);
        RelayClient::new(self.settings.relay.clone())?.register("evmlink", &signed).await?;
        self.settings.wallet_links.push(signed.to_string());
        self.settings.wallet = Some(LinkedWallet { address, link });
        self.save()
    }

    /// Refuses a change of wallet or chain that would leave a deal without its keeper.
    pub fn check_nothing_is_settling(&self) -> Result<(), Error> {
        let settling = self.ledger()?.settling_deals()?;
        match settling.iter().find(|deal| deal.has_steps_left()) {
            Some(deal) => Err(Error::new(
                "settling",
                format!("deal {} is still settling by the present wallet and chain; let it end first", deal.short_id()),
            )),
            None => Ok(()),
        }
    }

    /// Links a wallet whose key we hold.
    pub async fn link_own(&mut self, key: &SecretKey, wallet: &Wallet) -> Result<(), Error> {
        let signature = wallet.sign(EvmLink::digest(&self.link_message(key, wallet.address())));
        self.link(key, wallet.address(), &signature.as_bytes()).await
    }
}
