//! Carrying a delivered file to the hirer and the verifier. A handset picks such a call up only from a wallet that
//! shares a task with it, and takes in only a file whose hash the chain shows.

use std::{collections::HashSet, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use odw_chain::{Address, B256, keccak256};
use odw_protocol::PublicKey;
use serde::{Deserialize, Serialize};

use super::{Clerk, FILE, shelf::Note, talk::Talk};
use crate::Error;

/// The largest delivery. At a relay's default rate limit it takes under a minute.
pub const FILE_MAX_BYTES: usize = 256 * 1024;
/// In base64 and quotes, this fits a sealed frame.
const PART_BYTES: usize = 1_800;
/// A call rings for two minutes, so a handset that comes back finds one waiting.
const RING_FOR: Duration = Duration::from_secs(100);
const RETRY_AFTER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(300));
const TRIES_MAX: u32 = 12;
/// The sender may have seen the block before we have.
const CHAIN_LAG: (u32, Duration) = (400, Duration::from_millis(50));

#[derive(Default)]
pub struct Transfers {
    awaited: HashSet<B256>,
    /// The wallets that share a task with us.
    senders: HashSet<Address>,
    /// What is on its way to someone, or has reached them.
    going: HashSet<(B256, String)>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    hash: B256,
    bytes: usize,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Receipt {
    Send,
    Held,
}

#[derive(Serialize, Deserialize)]
struct Handed;

impl Note for Handed {
    const KIND: &'static str = "handed";
}

impl Clerk {
    pub fn file(&self, hash: B256) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.shelf.file(hash)?)
    }

    pub fn keep_file(&self, content: &[u8]) -> Result<(), Error> {
        Ok(self.shelf.keep_file(content)?)
    }

    /// Whether we hold a file. If not, it is taken in from now on.
    pub fn has_or_awaits(&self, hash: B256) -> Result<bool, Error> {
        let is_held = self.shelf.has_file(hash)?;
        let awaited = &mut self.transfers.lock().awaited;
        let _ = if is_held { awaited.remove(&hash) } else { awaited.insert(hash) };
        Ok(is_held)
    }

    pub fn expect_files_from(&self, wallets: [Address; 2]) {
        self.transfers.lock().senders.extend(wallets);
    }

    /// Waits until a caller's wallet is one that may bring us a file. Meanwhile its call only rings, and holds no talk.
    pub(super) async fn await_sender(&self, caller: PublicKey) -> Result<Address, Error> {
        let wallet = self.wallet_of(&caller.to_string()).await?;
        for _ in 0..CHAIN_LAG.0 {
            if self.transfers.lock().senders.contains(&wallet) {
                return Ok(wallet);
            }
            tokio::time::sleep(CHAIN_LAG.1).await;
        }
        Err(Error::new("unwanted", "no task is shared with this caller"))
    }

    /// Sees that `whom` gets a file that we hold. Asking again meanwhile does nothing.
    pub fn hand_over(self: &Arc<Self>, hash: B256, whom: String) {
        if !self.transfers.lock().going.insert((hash, whom.clone())) {
            return;
        }
        let clerk = Arc::clone(self);
        tokio::spawn(async move {
            for tries in 0..TRIES_MAX {
                if clerk.send_file(hash, &whom).await.is_ok() || clerk.mail.is_closed() {
                    return;
                }
                tokio::time::sleep(RETRY_AFTER.1.min(RETRY_AFTER.0 * 2u32.pow(tries))).await;
            }
            clerk.transfers.lock().going.remove(&(hash, whom));
        });
    }

    async fn send_file(self: &Arc<Self>, hash: B256, whom: &str) -> Result<(), Error> {
        let name = format!("{hash} {whom}");
        if self.shelf.get::<Handed>(&name)?.is_some() {
            return Ok(());
        }
        let (mut talk, content) = (self.ring(whom, FILE, RING_FOR).await?, self.file(hash)?.unwrap_or_default());
        talk.say(&Label { hash, bytes: content.len() }).await?;
        if talk.listen::<Receipt>().await? == Receipt::Send {
            for part in content.chunks(PART_BYTES) {
                talk.say(&BASE64_STANDARD.encode(part)).await?;
            }
            talk.listen::<Receipt>().await?;
        }
        Ok(self.shelf.put(&name, &Handed)?)
    }

    pub(super) async fn take_file(&self, talk: &mut Talk) -> Result<(), Error> {
        let (Label { hash, bytes }, unwanted) =
            (talk.listen().await?, || Error::new("unwanted", "no task has this file"));
        let mut waits = 0..CHAIN_LAG.0;
        while !self.shelf.has_file(hash)? {
            if bytes <= FILE_MAX_BYTES && self.transfers.lock().awaited.contains(&hash) {
                talk.say(&Receipt::Send).await?;
                let mut content = Vec::new();
                for _ in 0..bytes.div_ceil(PART_BYTES) {
                    BASE64_STANDARD.decode_vec(talk.listen::<String>().await?, &mut content).map_err(|_| unwanted())?;
                }
                if keccak256(&content) != hash || content.len() != bytes {
                    return Err(unwanted());
                }
                self.keep_file(&content)?;
            } else {
                waits.next().ok_or_else(unwanted)?;
                tokio::time::sleep(CHAIN_LAG.1).await;
            }
        }
        talk.say(&Receipt::Held).await
    }
}
