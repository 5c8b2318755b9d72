//! Sign-In with Ethereum. A challenge is answered once, and only a token's hash is stored.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use odw_chain::{
    Address, Bytes,
    login::{self, CHALLENGE_LASTS_MS},
    parse_address,
};
use odw_disk::wall_clock;
use odw_protocol::{
    DAY_MS, Millis,
    market::{Challenge, Login, Session},
};
use sha2::{Digest, Sha256};

use crate::{MarketError, Shared, malformed};

const TOKEN_LASTS_MS: Millis = 7 * DAY_MS;
const CHALLENGES_MAX: usize = 100_000;

/// The challenges of the last five minutes. A restart forgets them, which costs a client one more request.
#[derive(Default)]
pub struct Challenges {
    open: HashMap<String, (Address, Millis)>,
    latest: HashMap<Address, String>,
    order: VecDeque<(Millis, Address, String)>,
}

impl Challenges {
    fn add(&mut self, wallet: Address, nonce: &str, now: Millis) {
        let is_full = |order: &VecDeque<_>| order.len() >= CHALLENGES_MAX;
        while self.order.front().is_some_and(|(at, ..)| at + CHALLENGE_LASTS_MS < now) || is_full(&self.order) {
            let Some((_, wallet, old)) = self.order.pop_front() else { break };
            self.open.remove(&old);
            if self.latest.get(&wallet) == Some(&old) {
                self.latest.remove(&wallet);
            }
        }
        self.open.insert(nonce.into(), (wallet, now));
        self.latest.insert(wallet, nonce.into());
        self.order.push_back((now, wallet, nonce.into()));
    }

    /// The wallet's open challenge, and its time.
    fn find(&self, wallet: Address, nonce: Option<&String>, now: Millis) -> Option<(String, Millis)> {
        let nonce = nonce.or(self.latest.get(&wallet))?;
        let (owner, at) = *self.open.get(nonce)?;
        (owner == wallet && now <= at + CHALLENGE_LASTS_MS).then(|| (nonce.clone(), at))
    }
}

fn hash_of(token: &str) -> String {
    const_hex::encode(Sha256::digest(token))
}

impl Shared {
    fn message(&self, wallet: Address, nonce: &str, at: Millis) -> String {
        login::message(&self.url, wallet, self.chain_id, nonce, at).expect("our own nonce and time are plain")
    }

    pub(crate) fn challenge(&self, wallet: &str) -> Result<Challenge, MarketError> {
        let (wallet, nonce, issued_at) = (parse_address(wallet).map_err(malformed)?, odw_disk::nonce(), wall_clock());
        self.challenges.lock().add(wallet, &nonce, issued_at);
        Ok(Challenge { message_to_sign: self.message(wallet, &nonce, issued_at), nonce, issued_at })
    }

    /// The wallet that has answered its challenge, which is then used up. A wrong answer leaves it open, so that a
    /// stranger cannot spoil it.
    pub(crate) async fn authenticate(&self, login: &Login) -> Result<Address, MarketError> {
        let wallet = parse_address(&login.address).map_err(malformed)?;
        let signature: Bytes = login.signature.trim().parse().map_err(|_| malformed("`signature` must be hex"))?;
        let stale = || {
            MarketError::Refused(
                401,
                "bad_nonce",
                "this wallet has no open challenge: it was used, or has expired; ask get_nonce again".into(),
            )
        };
        let (nonce, at) = self.challenges.lock().find(wallet, login.nonce.as_ref(), wall_clock()).ok_or_else(stale)?;
        let digest = login::digest(&self.message(wallet, &nonce, at));
        if !self.rpc.accepts(wallet, digest, &odw_chain::as_contracts_take_it(digest, &signature, wallet)).await? {
            return Err(MarketError::Refused(
                401,
                "bad_signature",
                "that is not this wallet's signature of this market's challenge".into(),
            ));
        }
        self.challenges.lock().open.remove(&nonce).map(|_| wallet).ok_or_else(stale)
    }

    pub(crate) async fn open_session(self: &Arc<Self>, wallet: Address) -> Result<Session, MarketError> {
        let (auth_token, now) = (const_hex::encode(odw_disk::random::<32>()), wall_clock());
        let (hash, expires_at) = (hash_of(&auth_token), now + TOKEN_LASTS_MS);
        self.apart(move |shared| Ok(shared.store.lock().add_token(&hash, wallet, now, expires_at)?)).await?;
        Ok(Session { auth_token, expires_at })
    }

    pub(crate) async fn holder(self: &Arc<Self>, token: &str) -> Result<Address, MarketError> {
        let hash = hash_of(token.trim());
        let holder = self.apart(move |shared| Ok(shared.store.lock().holder(&hash, wall_clock())?)).await?;
        holder.ok_or_else(|| {
            MarketError::Refused(
                401,
                "bad_token",
                "this needs a live `Authorization: Bearer` token, from register or recover_token".into(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_its_own_wallets_and_lasts_five_minutes() {
        let (mut challenges, ours, theirs, nonce) =
            (Challenges::default(), Address::repeat_byte(1), Address::repeat_byte(2), "n".to_owned());
        challenges.add(ours, &nonce, 1_000);
        assert_eq!(challenges.find(ours, None, 301_000), Some((nonce.clone(), 1_000)));
        assert_eq!(challenges.find(ours, None, 301_001), None);
        assert_eq!(challenges.find(theirs, Some(&nonce), 1_000), None);
        challenges.add(theirs, "later", 301_001);
        assert_eq!((challenges.open.len(), challenges.latest.len()), (1, 1));
    }
}
