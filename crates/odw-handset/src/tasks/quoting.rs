//! The verifier's side of `request_sign`.

use std::time::Duration;

use odw_chain::{Address, At, Bytes, QuoteScope, parse_address};
use odw_protocol::{Amount, PublicKey, terms::VerifierQuote};
use serde::{Deserialize, Serialize};

use super::{Clerk, Judge, Pattern, shelf::Note, talk::Talk};
use crate::{
    Error,
    settlement::{ChainSettings, required},
};

/// A quote cannot be withdrawn, so it is not given for long.
pub const QUOTE_MAX_SECONDS: u64 = 7 * 86_400;
const CLOCK_SLACK_SECONDS: u64 = 600;

/// What a quote's deadline is counted from: the chain's time, or ours if that is later.
pub async fn now_seconds(chain: &ChainSettings) -> Result<u64, Error> {
    let head = chain.provider()?.block(At::Latest).await?;
    Ok(head.timestamp.max(odw_disk::wall_clock() / 1000))
}

/// What a verifier offers.
#[derive(Debug, Clone)]
pub struct Verifier {
    /// The spec that it serves.
    pub spec: Address,
    /// The symbol of the token that it is paid in.
    pub token: String,
    /// What a verdict costs.
    pub fee: Amount,
    /// The parameters that it quotes for. With none, an outside judge takes any and the built-in one takes nothing.
    pub allowed: Vec<Pattern>,
    /// Who decides.
    pub judge: Judge,
    /// A check that takes longer is inconclusive.
    pub time_limit: Duration,
}

impl Verifier {
    pub(super) fn takes(&self, params: &str) -> bool {
        self.allowed.is_empty() && matches!(self.judge, Judge::Outside(_))
            || self.allowed.iter().any(|pattern| pattern.admits(params))
    }
}

/// What a hirer asks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inquiry {
    #[serde(flatten)]
    pub scope: QuoteScope,
    pub hirer: Address,
    pub worker: Address,
    pub spec: Address,
    pub deadline: u64,
}

impl Inquiry {
    pub fn quote(&self, verifier: Address, fee: Amount, nonce: u64, sig: String) -> VerifierQuote {
        let [verifier, hirer, worker, spec] =
            [verifier, self.hirer, self.worker, self.spec].map(|address| address.to_string());
        VerifierQuote { verifier, hirer, worker, spec, fee, deadline: self.deadline, nonce, sig }
    }
}

/// What a verifier answers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Response {
    pub accepted: bool,
    pub fee: Option<Amount>,
    pub nonce: Option<u64>,
    pub sig: Option<Bytes>,
    pub reason: Option<String>,
}

/// The parameters behind a hash that we have signed. The chain carries only the hash.
#[derive(Serialize, Deserialize)]
pub struct Params(pub String);

impl Note for Params {
    const KIND: &'static str = "params";
}

/// The key that last asked for a quote with a hirer's wallet.
#[derive(Serialize, Deserialize)]
pub struct Hirer(pub PublicKey);

impl Note for Hirer {
    const KIND: &'static str = "hirer";
}

impl Clerk {
    pub(super) async fn give_quote(&self, talk: &mut Talk, caller: PublicKey) -> Result<(), Error> {
        let inquiry = talk.listen().await?;
        let response = match self.consider(&inquiry, caller).await {
            Ok(response) => response,
            // Our own faults may name a provider or a path, which are not the caller's to know.
            Err(error) if error.code != "declined" => {
                tracing::warn!("a quote could not be given ({})", error.code);
                Response { reason: Some("I cannot quote at the moment".into()), ..Response::default() }
            }
            Err(error) => Response { reason: Some(error.message), ..Response::default() },
        };
        talk.say(&response).await
    }

    async fn consider(&self, inquiry: &Inquiry, caller: PublicKey) -> Result<Response, Error> {
        let (chain, scope) = (required(self.settings.chain.as_ref())?, &inquiry.scope);
        let (verifier, wallet) =
            self.verifier.as_ref().zip(self.wallet.as_ref()).expect("only a verifier with a wallet picks up");
        let now = now_seconds(chain).await?;
        let calling = self.dealer(&caller.to_string()).await?.wallet.as_deref().map(parse_address).transpose()?;
        let commands =
            || verifier.allowed.iter().take(10).map(|pattern| format!("`{pattern}`")).collect::<Vec<_>>().join(", ");
        let reason = match () {
            () if scope.chain_id != chain.chain_id => format!("I serve only chain {}", chain.chain_id),
            () if !chain.allowed_treasuries().any(|allowed| allowed == scope.treasury) => {
                "I do not follow that contract".into()
            }
            () if scope.token != chain.token(&verifier.token)? => format!("I am paid only in {}", verifier.token),
            () if inquiry.spec != verifier.spec => format!("I serve only spec {}", verifier.spec),
            () if calling != Some(inquiry.hirer) => "I quote only to the hirer's own linked wallet".into(),
            () if [inquiry.hirer, inquiry.worker].contains(&wallet.address()) => "I cannot judge my own deal".into(),
            () if !(now..=now + QUOTE_MAX_SECONDS + CLOCK_SLACK_SECONDS).contains(&inquiry.deadline) => {
                "I quote for 7 days ahead at most".into()
            }
            () if !verifier.takes(&scope.params) => format!("I run only {}", commands()),
            () => {
                let nonce = u64::from_le_bytes(odw_disk::random()) >> 11;
                let digest = scope.digest(&inquiry.quote(wallet.address(), verifier.fee, nonce, String::new()))?;
                self.shelf.put(&odw_chain::params_hash(&scope.params).to_string(), &Params(scope.params.clone()))?;
                self.shelf.put(&inquiry.hirer.to_string(), &Hirer(caller))?;
                let sig = Some(wallet.sign(digest).as_bytes().into());
                return Ok(Response { accepted: true, fee: Some(verifier.fee), nonce: Some(nonce), sig, reason: None });
            }
        };
        Err(Error::new("declined", reason))
    }
}
