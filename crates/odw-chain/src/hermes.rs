//! Hermes, Pyth's price service: signed price updates, by feed and time.

use alloy_primitives::{B256, Bytes};
use odw_http::{Client, Endpoint};
use odw_protocol::Amount;
use serde::Deserialize;

use crate::{ChainError, invalid, quoted};

/// One signed price.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tick {
    /// The price.
    pub price: Amount,
    /// When it was published, in seconds.
    pub published: u64,
    /// The update that the oracle's contract verifies.
    pub update: Vec<Bytes>,
}

#[derive(Deserialize)]
struct Answer {
    binary: Binary,
    parsed: Vec<Parsed>,
}

#[derive(Deserialize)]
struct Binary {
    data: Vec<Bytes>,
}

#[derive(Deserialize)]
struct Parsed {
    id: B256,
    price: Price,
}

#[derive(Deserialize)]
struct Price {
    price: String,
    expo: i32,
    publish_time: u64,
}

/// A client of the service. It allows ten requests in ten seconds, so callers cache and back off.
#[derive(Clone)]
pub struct Hermes {
    client: Client,
    key: Option<String>,
}

impl Hermes {
    /// The public service.
    pub const DEFAULT_URL: &str = "https://pyth.dourolabs.app/hermes";

    /// A client that shows `key` as its bearer token.
    pub fn new(endpoint: Endpoint, key: Option<String>) -> Result<Self, ChainError> {
        Ok(Self { client: Client::new(endpoint)?, key })
    }

    /// The newest price. While its market is closed, that is an old one.
    pub async fn latest(&self, feed: B256) -> Result<Tick, ChainError> {
        self.fetch("latest", feed).await?.ok_or_else(|| invalid("Hermes has no price for this feed"))
    }

    /// The first price at or after `time`, if there is one yet. The contract proves that it is the first.
    pub async fn first_from(&self, feed: B256, time: u64) -> Result<Option<Tick>, ChainError> {
        let first = self.fetch(&time.to_string(), feed).await?.filter(|tick| tick.published >= time);
        // Hermes also answers 404 when its archive fails. A later price proves that there is a first.
        if first.is_none() && self.latest(feed).await?.published > time + 60 {
            return Err(ChainError::Unreachable(
                "Hermes has later prices, and does not give the first since expiry".into(),
            ));
        }
        Ok(first)
    }

    async fn fetch(&self, when: &str, feed: B256) -> Result<Option<Tick>, ChainError> {
        let request = self.client.get(&format!("/v2/updates/price/{when}?ids%5B%5D={feed}&encoding=hex&parsed=true"));
        let answer =
            self.client.send(if let Some(key) = &self.key { request.bearer_auth(key) } else { request }).await?;
        let said = || {
            let text = self.client.endpoint().redact(&String::from_utf8_lossy(&answer.body));
            quoted(&self.key.iter().filter(|key| !key.is_empty()).fold(text, |text, key| text.replace(key, "[hidden]")))
        };
        match answer.status {
            200 => {}
            401 | 403 => {
                return Err(invalid(format!(
                    "Hermes refused access ({}); `odw chain set --hermes-key` stores a key",
                    said()
                )));
            }
            404 if said().contains("ids not found") => {
                return Err(invalid(format!("Hermes does not know feed {feed}")));
            }
            404 => return Ok(None),
            429 => return Err(ChainError::Unreachable("Hermes is limiting our requests for a minute".into())),
            status => return Err(ChainError::Unreachable(format!("Hermes answered {status}: {}", said()))),
        }
        let read = || {
            let Answer { binary, parsed } = serde_json::from_slice(&answer.body).ok()?;
            let Price { price, expo, publish_time } = parsed.into_iter().find(|parsed| parsed.id == feed)?.price;
            Some(Tick {
                price: Amount::from_parts(price.parse().ok()?, expo.into()).ok()?,
                published: publish_time,
                update: binary.data,
            })
        };
        read().map(Some).ok_or_else(|| ChainError::Unreachable("Hermes' answer holds no price of this feed".into()))
    }
}
