//! Sign-In with Ethereum (EIP-4361). Market and handset each write the text, so a handset never signs what it was sent.

use alloy_primitives::{Address, B256, eip191_hash_message};
use odw_http::Endpoint;
use odw_protocol::Millis;

/// How long a challenge can be answered.
pub const CHALLENGE_LASTS_MS: Millis = 300_000;

/// The text that logs `wallet` in to `market`. `None` unless the nonce is plain and the time is a possible one.
pub fn message(market: &Endpoint, wallet: Address, chain_id: u64, nonce: &str, issued_at: Millis) -> Option<String> {
    let time = |at: Millis| jiff::Timestamp::from_millisecond(at.try_into().ok()?).ok();
    let (issued, expires) = (time(issued_at)?, time(issued_at.checked_add(CHALLENGE_LASTS_MS)?)?);
    let origin = market.origin();
    // With no scheme, a wallet assumes https.
    let domain = origin.strip_prefix("https://").unwrap_or(&origin);
    ((8..=64).contains(&nonce.len()) && nonce.bytes().all(|b| b.is_ascii_alphanumeric())).then(|| {
        format!(
            "{domain} wants you to sign in with your Ethereum account:\n{wallet}\n\n\
             Sign in to this ODW market. This cannot deal or move funds.\n\n\
             URI: {market}\nVersion: 1\nChain ID: {chain_id}\nNonce: {nonce}\nIssued At: {issued}\nExpiration Time: {expires}"
        )
    })
}

/// What `personal_sign` signs for it.
pub fn digest(message: &str) -> B256 {
    eip191_hash_message(message)
}
