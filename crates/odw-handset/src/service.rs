//! Reading the answer of a relay or a market.

use odw_http::{Client, RequestBuilder};
use odw_protocol::{message::Reject, text::excerpt};
use serde::de::DeserializeOwned;

use crate::Error;

/// What was asked for, or the service's refusal as an error under its own code. `service` is `relay` or `market`.
pub async fn answer<T: DeserializeOwned>(service: &str, http: &Client, request: RequestBuilder) -> Result<T, Error> {
    let answer = http.send(request).await?;
    let foreign = |_| {
        let (origin, status) = (http.endpoint().origin(), answer.status);
        Error::new(
            &format!("not_a_{service}"),
            format!("{origin} answered ({status}), but not as an ODW {service} does"),
        )
    };
    if answer.status == 200 {
        return serde_json::from_slice(&answer.body).map_err(foreign);
    }
    let reject: Reject = serde_json::from_slice(&answer.body).map_err(foreign)?;
    let (code, words) = (reject.plain_code(), excerpt(&reject.error, 300));
    Err(Error::new(&code, format!("the {service} refused it ({code}){}{words}", Error::THEIR_WORDS)))
}
