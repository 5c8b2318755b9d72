//! Using a market. The handset writes the login text itself, and logs in again whenever its token is refused.

use odw_chain::{command_spec, login};
use odw_http::{Client, Endpoint, RequestBuilder};
use odw_protocol::{
    market::{Challenge, Found, GetNonce, Login, MarketStatus, NewListing, Results, Search, Session},
    text::utc,
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{Clerk, hiring::spec_named, shelf::Note};
use crate::{
    Error,
    api::{Register, Reply, Request},
    service::answer,
};

impl Note for Session {
    const KIND: &'static str = "session";
}

/// The challenge that an outside wallet is signing.
#[derive(Serialize, Deserialize)]
struct Pending(Challenge);

impl Note for Pending {
    const KIND: &'static str = "challenge";
}

struct Market<'a> {
    clerk: &'a Clerk,
    http: Client,
    /// What the token and the challenge are stored under.
    name: String,
}

/// A market's chain and relay.
pub async fn market_status(market: &Endpoint) -> Result<MarketStatus, Error> {
    let http = Client::new(market.clone())?;
    answer("market", &http, http.get("/status")).await
}

/// A result with only well-formed names outside `untrusted_text`.
fn is_plain(found: &Found) -> bool {
    let are_addresses =
        found.specs.iter().chain([&found.address]).all(|text| text.parse::<odw_chain::Address>().is_ok());
    are_addresses && found.code.as_ref().is_none_or(|code| odw_protocol::document::check_name(code).is_ok())
}

impl Market<'_> {
    async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
        token: Option<&str>,
    ) -> Result<T, Error> {
        let request = token.into_iter().fold(self.http.post(Some(path), body), RequestBuilder::bearer_auth);
        answer("market", &self.http, request).await
    }

    async fn challenge(&self) -> Result<Challenge, Error> {
        let (wallet, market) = (self.clerk.settings.linked_wallet()?, self.http.endpoint());
        let chain_id = market_status(market).await?.chain_id;
        let given: Challenge = self.post("/get_nonce", &GetNonce { wallet_address: wallet.to_string() }, None).await?;
        if login::message(market, wallet, chain_id, &given.nonce, given.issued_at).as_ref()
            != Some(&given.message_to_sign)
        {
            let message = format!(
                "the market's login text is not the one for {market} and your wallet, so nothing was signed; check its URL"
            );
            return Err(Error::new("bad_login", message));
        }
        Ok(given)
    }

    async fn log_in(&self, path: &str, listing: Login, outside: Option<String>) -> Result<Session, Error> {
        let (nonce, signature) = match (outside, &self.clerk.wallet) {
            (Some(signature), _) => {
                (self.clerk.shelf.get::<Pending>(&self.name)?.map(|pending| pending.0.nonce), signature)
            }
            (None, Some(wallet)) => {
                let Challenge { nonce, message_to_sign, .. } = self.challenge().await?;
                (
                    Some(nonce),
                    odw_chain::Bytes::from(wallet.sign(login::digest(&message_to_sign)).as_bytes()).to_string(),
                )
            }
            (None, None) => {
                return Err(Error::new(
                    "outside_wallet",
                    "your wallet must sign the text from `odw market get-nonce`; then give --signature to `odw market register`",
                ));
            }
        };
        let address = self.clerk.settings.linked_wallet()?.to_string();
        let session = self.post(path, &Login { address, signature, nonce, ..listing }, None).await?;
        self.clerk.shelf.put(&self.name, &session)?;
        Ok(session)
    }

    async fn register(&self, Register { name, description, signature, .. }: Register) -> Result<Session, Error> {
        let code = Some(self.clerk.settings.code.clone());
        let listing = Login { name, description, code, ..Login::default() };
        match self.log_in("/register", listing.clone(), signature.clone()).await {
            // The market checks codes on another relay, so it can list only our wallet.
            Err(error) if error.code == "no_link" => {
                self.log_in("/register", Login { code: None, ..listing }, signature).await
            }
            registered => registered,
        }
    }

    async fn authorised<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        if let Some(session) = self.clerk.shelf.get::<Session>(&self.name)? {
            match self.post(path, body, Some(&session.auth_token)).await {
                Err(error) if error.code == "bad_token" => {}
                answered => return answered,
            }
        }
        let session = match self.log_in("/recover_token", Login::default(), None).await {
            Err(error) if error.code == "unregistered" => self.register(Register::default()).await,
            recovered => recovered,
        };
        self.post(path, body, Some(&session?.auth_token)).await
    }

    async fn search(&self, path: &str, search: Search) -> Result<Reply, Error> {
        let mut results = self.authorised::<Results>(path, &search).await?.results;
        results.retain(is_plain);
        Ok(Reply {
            message: format!("Results, best first: {}.", results.len()),
            results: Some(results),
            ..Reply::default()
        })
    }

    async fn list(&self, path: &str, listing: NewListing) -> Result<Reply, Error> {
        self.authorised::<IgnoredAny>(path, &listing).await?;
        Ok(Reply::ok(if listing.description.trim().is_empty() { "The listing is withdrawn." } else { "It is listed." }))
    }
}

impl Clerk {
    pub(super) async fn use_market(&self, request: Request) -> Result<Reply, Error> {
        let none = || {
            Error::new(
                "no_market",
                "this profile has no market; the operator's `odw market register --market URL` gives it one",
            )
        };
        let endpoint = self.settings.market.clone().ok_or_else(none)?;
        let (name, code) = (format!("{endpoint} {}", self.settings.linked_wallet()?), &self.settings.code);
        let market = Market { clerk: self, http: Client::new(endpoint)?, name };
        let logged_in = |how: &str, session: Session| {
            Reply::ok(format!(
                "{code} is {how}. The handset keeps the token, which lasts until {}.",
                utc(session.expires_at)
            ))
        };
        match request {
            Request::GetNonce(_) => {
                let challenge = market.challenge().await?;
                self.shelf.put(&market.name, &Pending(challenge.clone()))?;
                Ok(Reply {
                    challenge: Some(challenge),
                    ..Reply::ok(
                        "This text logs your wallet in. The handset signs it by itself, unless the wallet is an outside one.",
                    )
                })
            }
            Request::Register(asked)
                if asked.code.as_ref().is_some_and(|asked| !asked.trim().eq_ignore_ascii_case(code)) =>
            {
                Err(Error::new("profile_exists", format!("this profile is already {code}; leave the code out")))
            }
            Request::Register(asked) => {
                let is_listed = asked.description.as_ref().is_some_and(|text| !text.trim().is_empty());
                let how = if is_listed { "registered and listed" } else { "registered" };
                Ok(logged_in(how, market.register(asked).await?))
            }
            Request::RecoverToken(asked) => {
                Ok(logged_in("logged in", market.log_in("/recover_token", Login::default(), asked.signature).await?))
            }
            Request::ListContract(asked) => {
                let (address, name, description) = (Some(asked.address), asked.name, asked.description);
                market
                    .list(
                        "/list_contract",
                        NewListing { address, name, description, tags: asked.tags, ..NewListing::default() },
                    )
                    .await
            }
            Request::ListVerifier(asked) => {
                let mut specs = asked
                    .specs
                    .iter()
                    .map(|spec| spec_named(spec).map(|spec| spec.to_string()))
                    .collect::<Result<Vec<_>, _>>()?;
                specs.extend(specs.is_empty().then(|| command_spec().to_string()));
                market
                    .list(
                        "/list_verifier",
                        NewListing { name: asked.name, description: asked.description, specs, ..NewListing::default() },
                    )
                    .await
            }
            Request::SearchTraders(asked) => {
                market
                    .search(
                        "/search_traders",
                        Search { query: Some(asked.query), limit: asked.limit, ..Search::default() },
                    )
                    .await
            }
            Request::SearchContracts(asked) => {
                market
                    .search(
                        "/search_contracts",
                        Search { query: Some(asked.query), tags: asked.tags, limit: asked.limit, spec: None },
                    )
                    .await
            }
            Request::SearchVerifiers(asked) if asked.query.is_none() && asked.spec.is_none() => {
                Err(Error::usage("give a query, a spec or both"))
            }
            Request::SearchVerifiers(asked) => {
                let spec = asked.spec.as_deref().map(spec_named).transpose()?.map(|spec| spec.to_string());
                market
                    .search(
                        "/search_verifiers",
                        Search { query: asked.query, spec, limit: asked.limit, tags: Vec::new() },
                    )
                    .await
            }
            _ => unreachable!("the dealer passes on no other request"),
        }
    }
}
