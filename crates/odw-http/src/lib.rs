//! The HTTP client that talks to relays, chain providers and the price service.
//!
//! It never speaks in the clear to anything but this machine, follows no redirect, and bounds every answer in time and
//! size. Providers put API keys in their URLs, so an error names only the host.

use std::{
    fmt,
    str::FromStr,
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use reqwest::RequestBuilder;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Servers close idle connections, ours after ten seconds, and a request must not race that.
const IDLE_MAX: Duration = Duration::from_secs(4);
const ANSWER_MAX_BYTES: usize = 32 << 20;

/// Why a URL is refused, or a request got no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct HttpError(pub String);

/// The words of the error at the bottom of a chain, which says what really went wrong.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// A URL that is `https://`, or `http://` on this machine. With no scheme, it gets the one that it may have.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint(Url);

impl Endpoint {
    /// Whether it is on this machine.
    pub fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    /// Its scheme, host and port, which hold no secret.
    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// `text` without any part of this URL that could be a key, since services echo what they were sent.
    pub fn redact(&self, text: &str) -> String {
        let parts = self
            .0
            .path()
            .split('/')
            .chain(self.0.query().unwrap_or_default().split(['&', '=']))
            .chain(self.0.password());
        parts.filter(|part| part.len() >= 8).fold(text.into(), |text, secret| text.replace(secret, "[hidden]"))
    }

    fn unreachable(&self, error: reqwest::Error) -> HttpError {
        let root = root_cause(&error.without_url());
        HttpError(format!("cannot reach {}: {root}", self.origin()))
    }

    fn builder(&self) -> Result<reqwest::ClientBuilder, HttpError> {
        let builder = reqwest::Client::builder().tls_backend_preconfigured((*self.tls()?).clone());
        Ok(if self.is_loopback() { builder.no_proxy() } else { builder })
    }

    /// The platform's trust store, which is slow to load, or an empty one for a plain URL.
    pub fn tls(&self) -> Result<Arc<ClientConfig>, HttpError> {
        if self.0.scheme() == "https" { platform_tls() } else { tls_trusting(RootCertStore::empty()) }
    }
}

/// The cryptography of all our TLS.
#[allow(deprecated, reason = "the other provider adds post-quantum key exchange, and minutes of C to every build")]
pub fn tls_provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn tls_builder() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()
}

fn no_tls(error: rustls::Error) -> HttpError {
    HttpError(format!("cannot set up TLS: {error}"))
}

/// Client settings that trust what the platform does.
pub fn platform_tls() -> Result<Arc<ClientConfig>, HttpError> {
    static PLATFORM: OnceLock<Result<Arc<ClientConfig>, rustls::Error>> = OnceLock::new();
    PLATFORM
        .get_or_init(|| Ok(tls_builder()?.with_platform_verifier()?.with_no_client_auth().into()))
        .clone()
        .map_err(no_tls)
}

/// Client settings that trust only these roots.
pub fn tls_trusting(roots: RootCertStore) -> Result<Arc<ClientConfig>, HttpError> {
    Ok(tls_builder().map_err(no_tls)?.with_root_certificates(roots).with_no_client_auth().into())
}

impl FromStr for Endpoint {
    type Err = HttpError;

    fn from_str(typed: &str) -> Result<Self, HttpError> {
        let (scheme, rest) = typed.trim().split_once("://").unwrap_or(("", typed.trim()));
        let parse = |scheme| {
            Url::parse(&format!("{scheme}://{rest}"))
                .map(Self)
                .map_err(|error| HttpError(format!("not a URL: {error}")))
        };
        let plain = parse("http")?;
        match scheme.to_ascii_lowercase().as_str() {
            "" | "http" if plain.is_loopback() => Ok(plain),
            "" | "https" => parse("https"),
            "http" => Err(HttpError("a plain connection could be read and changed on the way; use https://".into())),
            _ => Err(HttpError("the URL must start with https://".into())),
        }
    }
}

impl TryFrom<String> for Endpoint {
    type Error = HttpError;

    fn try_from(text: String) -> Result<Self, HttpError> {
        text.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin())
    }
}

/// A status and a body.
#[derive(Debug)]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The body.
    pub body: Vec<u8>,
}

/// A pool of connections to one endpoint.
#[derive(Debug, Clone)]
pub struct Client {
    endpoint: Endpoint,
    http: reqwest::Client,
}

impl Client {
    /// A client of `endpoint`.
    pub fn new(endpoint: Endpoint) -> Result<Self, HttpError> {
        let http = endpoint
            .builder()?
            .redirect(reqwest::redirect::Policy::none())
            .timeout(TIMEOUT)
            .pool_idle_timeout(IDLE_MAX)
            .build();
        Ok(Self { endpoint, http: http.map_err(|error| HttpError(format!("cannot set up HTTP: {error}")))? })
    }

    /// Where it connects.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// A GET of `target`, a path and query below the endpoint.
    pub fn get(&self, target: &str) -> RequestBuilder {
        self.http.get(format!("{}{target}", self.endpoint))
    }

    /// A POST of JSON to `target`, or to the endpoint exactly as it was given.
    pub fn post(&self, target: Option<&str>, body: &impl Serialize) -> RequestBuilder {
        self.http
            .post(target.map_or(self.endpoint.0.to_string(), |target| format!("{}{target}", self.endpoint)))
            .json(body)
    }

    /// Sends a request, and reads its whole answer.
    pub async fn send(&self, request: RequestBuilder) -> Result<Answer, HttpError> {
        let failed = |error| self.endpoint.unreachable(error);
        let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend(chunk);
            if body.len() > ANSWER_MAX_BYTES {
                return Err(HttpError(format!("{} sent too long an answer", self.endpoint.origin())));
            }
        }
        Ok(Answer { status: response.status().as_u16(), body })
    }
}

/// Fetches a large public file, within limits on its bytes and on silence, giving `take` each part and the whole
/// length. Model hubs redirect to their mirrors, so this does follow redirects: check the file's hash.
pub async fn download(
    endpoint: &Endpoint,
    target: &str,
    (most, silence): (u64, Duration),
    mut take: impl FnMut(&[u8], Option<u64>),
) -> Result<(), HttpError> {
    let failed = |error| endpoint.unreachable(error);
    let http = endpoint
        .builder()?
        .https_only(!endpoint.is_loopback())
        .connect_timeout(TIMEOUT)
        .read_timeout(silence)
        .build()
        .map_err(failed)?;
    let mut response = http
        .get(format!("{endpoint}{target}"))
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .map_err(failed)?;
    let (total, mut taken) = (response.content_length(), 0);
    while let Some(part) = response.chunk().await.map_err(failed)? {
        taken += part.len() as u64;
        if taken > most {
            return Err(HttpError(format!("{} sent too long a file", endpoint.origin())));
        }
        take(&part, total);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_be_plain() {
        let origin = |typed: &str| typed.parse::<Endpoint>().map(|endpoint| endpoint.origin()).ok();
        for host in ["127.0.0.1:7720", "localhost:7720", "[::1]:7720"] {
            assert_eq!(origin(host), Some(format!("http://{host}")));
            assert_eq!(origin(&format!(" HTTP://{host} ")), Some(format!("http://{host}")));
        }
        for host in ["relay.example", "192.0.2.1:7720", "localhost.example", "127.0.0.1.example"] {
            assert_eq!(origin(host), Some(format!("https://{host}")));
            assert_eq!(origin(&format!("http://{host}")), None);
        }
        assert_eq!(origin("http://localhost@relay.example"), None);
    }
}
