//! The relay's address, and its HTTP interface.

use std::{fmt, str::FromStr};

use odw_http::{Client, Endpoint, RequestBuilder};
use odw_protocol::{
    Frame, Json, PublicKey, SecretKey,
    feeds::{Listing, RelayStatus},
    message::{Page, Receipt, Retired, Sync, http_text},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, dealer::Query, link::Clock};

/// A relay's base URL: `https://`, or `http://` on this machine. Its socket's `wss://` URL is read too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayUrl(pub(crate) Endpoint);

impl FromStr for RelayUrl {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let typed = typed.trim().trim_end_matches('/');
        let typed = match typed.split_once("://") {
            Some((scheme, rest)) => format!("{}://{rest}", scheme.to_ascii_lowercase().replacen("ws", "http", 1)),
            None => typed.into(),
        };
        typed.strip_suffix("/ws").unwrap_or(&typed).parse().map(Self).map_err(Error::usage)
    }
}

impl fmt::Display for RelayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl RelayUrl {
    pub(crate) fn socket(&self) -> String {
        format!("{self}/ws").replacen("http", "ws", 1)
    }
}

#[derive(Debug, Clone)]
pub struct RelayClient(Client);

impl RelayClient {
    pub fn new(url: RelayUrl) -> Result<Self, Error> {
        Ok(Self(Client::new(url.0)?))
    }

    async fn answer<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        crate::service::answer("relay", &self.0, request).await
    }

    pub async fn status(&self) -> Result<RelayStatus, Error> {
        self.answer(self.0.get("/status")).await
    }

    pub async fn feed<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T, Error> {
        self.answer(self.0.get(path).query(query)).await
    }

    /// One request of a session that stands in for the socket. `session` is `None` to open it.
    pub async fn tunnel<T: DeserializeOwned>(
        &self,
        path: &str,
        session: Option<&str>,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let request = self.0.post(Some(path), body);
        self.answer(if let Some(token) = session { request.bearer_auth(token) } else { request }).await
    }

    pub async fn register(&self, kind: &str, document: &Json) -> Result<(), Error> {
        let request = self.0.post(Some(&format!("/reg/{kind}")), document);
        self.answer::<serde::de::IgnoredAny>(request).await.map(drop)
    }

    pub async fn show_receipts(&self, receipts: &[Receipt]) -> Result<Retired, Error> {
        self.answer(self.0.post(Some("/reg/receipts"), &receipts)).await
    }

    pub async fn look_up(&self, query: &Query) -> Result<Option<Listing>, Error> {
        // A name has been checked to hold nothing that a URL would read.
        let target = match query {
            Query::Key(key) => format!("/pub/directory?pk={key}"),
            Query::Name(name) => format!("/pub/directory?code={name}"),
        };
        Ok(self.answer::<Page<Listing, String>>(self.0.get(&target)).await?.rows.pop())
    }

    /// Every row of a list, from the cursor on. `ask` makes the request for a cursor.
    async fn all_pages<Row: DeserializeOwned, Cursor: DeserializeOwned + Ord>(
        &self,
        mut after: Cursor,
        ask: impl Fn(&Cursor) -> RequestBuilder,
    ) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        loop {
            let page: Page<Row, Cursor> = self.answer(ask(&after)).await?;
            rows.extend(page.rows);
            match page.next.filter(|next| *next > after) {
                Some(next) => after = next,
                None => return Ok(rows),
            }
        }
    }

    /// The keys of a desk's agents.
    pub async fn agents_of(&self, operator: PublicKey) -> Result<Vec<PublicKey>, Error> {
        let Some(desk) = self.look_up(&Query::Key(operator)).await? else { return Ok(Vec::new()) };
        let ask = |after: &String| {
            self.0.get("/pub/directory").query(&[("prefix", &format!("{}/", desk.code)), ("after", after)])
        };
        Ok(self.all_pages(String::new(), ask).await?.into_iter().map(|listing: Listing| listing.pk).collect())
    }

    /// Every conversation of ours after the cursor.
    pub async fn inbox(&self, signer: &Signer, after: u64) -> Result<Vec<(u64, Sync)>, Error> {
        #[derive(Deserialize)]
        struct Row {
            cursor: u64,
            #[serde(flatten)]
            sync: Sync,
        }
        let rows = self.all_pages(after, |after| self.signed_get(signer, &format!("/pub/inbox?after={after}"))).await?;
        Ok(rows.into_iter().map(|row: Row| (row.cursor, row.sync)).collect())
    }

    fn signed_get(&self, signer: &Signer, target: &str) -> RequestBuilder {
        signer.authorise(self.0.get(target), "GET", target)
    }

    pub async fn send(&self, signer: &Signer, frame: &Frame) -> Result<(), Error> {
        self.answer::<serde::de::IgnoredAny>(signer.authorise(self.0.post(Some("/send"), frame), "POST", "/send"))
            .await
            .map(drop)
    }
}

/// What it takes to sign a private request.
#[derive(Clone)]
pub struct Signer {
    pub key: SecretKey,
    pub relay_pk: PublicKey,
    pub clock: std::sync::Arc<Clock>,
}

impl Signer {
    fn authorise(&self, request: RequestBuilder, method: &str, target: &str) -> RequestBuilder {
        let (pk, ts) = (self.key.public(), self.clock.relay());
        request.header(
            "authorization",
            format!("ODW {pk}:{ts}:{}", self.key.sign(&http_text(self.relay_pk, method, target, ts))),
        )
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
