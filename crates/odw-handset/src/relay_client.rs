//! The relay's address, and its HTTP interface.

use std::{
    fmt,
    str::FromStr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use odw_protocol::{
    Json, Millis, PublicKey, SecretKey,
    message::{Listing, Page, Reject, Sync, http_text},
    text::inert,
};
use reqwest::RequestBuilder;
use rustls_platform_verifier::BuilderVerifierExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::{Host, Url};

use crate::{Error, dealer::Query};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A page of 500 rows is far smaller.
const ANSWER_MAX_BYTES: usize = 16 << 20;

/// A relay's base URL: `https://`, or `http://` on this machine. `ws://`, `wss://` and a bare `host:port` are read too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RelayUrl(Url);

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl FromStr for RelayUrl {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let typed = typed.trim();
        let (scheme, rest) = typed.split_once("://").unwrap_or(("", typed));
        let parse = |scheme| {
            let rest = rest.trim_end_matches('/');
            Url::parse(&format!("{scheme}://{}/", rest.strip_suffix("/ws").unwrap_or(rest)))
                .map_err(|error| Error::usage(format!("`{typed}` is not a relay's URL: {error}")))
        };
        let plain = parse("http")?;
        match scheme.to_ascii_lowercase().as_str() {
            "" | "http" | "ws" if is_loopback(&plain) => Ok(Self(plain)),
            "" | "https" | "wss" => parse("https").map(Self),
            "http" | "ws" => {
                Err(Error::usage("a plain connection would show your prices to the network; use https://"))
            }
            _ => Err(Error::usage(format!("`{typed}` is not a relay's URL: it starts with https://"))),
        }
    }
}

impl TryFrom<String> for RelayUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<RelayUrl> for String {
    fn from(url: RelayUrl) -> Self {
        url.to_string()
    }
}

impl fmt::Display for RelayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl RelayUrl {
    pub(crate) fn socket(&self) -> String {
        format!("{self}/ws").replacen("http", "ws", 1)
    }

    pub(crate) fn tls(&self) -> Result<Arc<rustls::ClientConfig>, Error> {
        tls_for(&self.0)
    }
}

/// The platform's trust store, which is slow to load, or an empty one for a plain URL.
fn tls_for(url: &Url) -> Result<Arc<rustls::ClientConfig>, Error> {
    static PLATFORM: OnceLock<Result<Arc<rustls::ClientConfig>, rustls::Error>> = OnceLock::new();
    #[allow(deprecated, reason = "the other provider adds post-quantum key exchange, and minutes of C to every build")]
    let builder = || {
        rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
    };
    let config = if url.scheme() == "https" {
        PLATFORM.get_or_init(|| Ok(builder()?.with_platform_verifier()?.with_no_client_auth().into())).clone()
    } else {
        builder()
            .map(|builder| builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth().into())
    };
    config.map_err(|error| Error::caused("tls", "cannot set up TLS", &error))
}

/// What `GET /status` tells a handset.
#[derive(Debug, Deserialize)]
pub struct RelayStatus {
    pub relay_pk: PublicKey,
    pub now: Millis,
}

#[derive(Debug, Clone)]
pub struct RelayClient {
    url: RelayUrl,
    http: reqwest::Client,
}

impl RelayClient {
    pub fn new(url: RelayUrl) -> Result<Self, Error> {
        let builder = reqwest::Client::builder().tls_backend_preconfigured((*url.tls()?).clone()).no_proxy();
        let http = builder.redirect(reqwest::redirect::Policy::none()).timeout(REQUEST_TIMEOUT).build();
        Ok(Self { url, http: http.map_err(|error| Error::caused("tls", "cannot set up HTTP", &error))? })
    }

    async fn answer<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let unreachable = |error| Error::caused("offline", &format!("cannot reach the relay at {}", self.url), &error);
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)?.filter(|_| body.len() < ANSWER_MAX_BYTES) {
            body.extend(chunk);
        }
        let status = response.status();
        let foreign =
            |_| Error::new("not_a_relay", format!("{} answered ({status}), but not as an ODW relay does", self.url));
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(foreign);
        }
        let reject: Reject = serde_json::from_slice(&body).map_err(foreign)?;
        Err(Error::new(&inert(&reject.code), format!("the relay refused: {}", inert(&reject.error))))
    }

    fn get(&self, target: &str) -> RequestBuilder {
        self.http.get(format!("{}{target}", self.url))
    }

    pub async fn status(&self) -> Result<RelayStatus, Error> {
        self.answer(self.get("/status")).await
    }

    pub async fn register(&self, kind: &str, document: &Json) -> Result<(), Error> {
        let request = self.http.post(format!("{}/reg/{kind}", self.url)).json(document);
        self.answer::<serde::de::IgnoredAny>(request).await.map(drop)
    }

    pub async fn look_up(&self, query: &Query) -> Result<Option<Listing>, Error> {
        // A name has been checked to hold nothing that a URL would read.
        let target = match query {
            Query::Key(key) => format!("/pub/directory?pk={key}"),
            Query::Name(name) => format!("/pub/directory?code={name}"),
        };
        Ok(self.answer::<Page<Listing, String>>(self.get(&target)).await?.rows.pop())
    }

    /// Every conversation of `key` after the cursor. `now` gives relay time.
    pub async fn inbox(
        &self,
        key: &SecretKey,
        relay: PublicKey,
        mut after: u64,
        now: impl Fn() -> Millis,
    ) -> Result<Vec<(u64, Sync)>, Error> {
        #[derive(Deserialize)]
        struct Row {
            cursor: u64,
            #[serde(flatten)]
            sync: Sync,
        }
        let mut rows = Vec::new();
        loop {
            let (target, ts) = (format!("/pub/inbox?after={after}"), now());
            let token = format!("ODW {}:{ts}:{}", key.public(), key.sign(&http_text(relay, "GET", &target, ts)));
            let page: Page<Row> = self.answer(self.get(&target).header("authorization", token)).await?;
            rows.extend(page.rows.into_iter().map(|row| (row.cursor, row.sync)));
            match page.next.filter(|next| *next > after) {
                Some(next) => after = next,
                None => return Ok(rows),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relay_url_is_read_as_people_paste_it_and_is_plain_only_on_this_machine() {
        let read = |typed: &str| typed.parse::<RelayUrl>().map(|url| url.to_string()).ok();
        for typed in ["127.0.0.1:7720", " HTTP://127.0.0.1:7720/ ", "ws://127.0.0.1:7720/ws"] {
            assert_eq!(read(typed).as_deref(), Some("http://127.0.0.1:7720"), "{typed}");
        }
        for typed in ["relay.example", "wss://Relay.Example/ws", "https://relay.example/"] {
            assert_eq!(read(typed).as_deref(), Some("https://relay.example"), "{typed}");
        }
        for typed in ["http://relay.example", "ws://127.0.0.1@relay.example", "ftp://localhost", ""] {
            assert_eq!(read(typed), None, "{typed}");
        }
    }
}
