//! A market maker on the SDK. It picks up calls about gold, and keeps a firm two-way price on each line.
//!
//! Run it as `cargo run -p odw-handset --example market_maker -- PROFILE`. It is the profile's handset, so stop any
//! other first. On an agent's profile, the mandate and the policy bound every quote.

use odw_handset::{
    Error, Handset, Profile,
    api::{Happening, Nothing, Pickup, Quote, Request, Span, Tail},
};
use odw_protocol::State;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let profile = Profile::open(&Profile::locate(&std::env::args().nth(1).unwrap_or("default".into()))?)?;
    let handset = Handset::start(&profile, profile.unlock(std::env::var("ODW_PASSPHRASE").ok().as_deref())?)?;
    let (prices, qty, mut since) = ("3344.50/3345.50".parse()?, "5".parse()?, None);
    loop {
        let now = handset.request(Request::Status(Nothing {})).await?;
        since = since.or(now.cursor);
        let lines = now.status.into_iter().flat_map(|status| status.lines);
        // A caller can attach terms, and this desk prices none.
        let plain = lines.filter(|line| line.untrusted_text.product.is_none() && !line.sealed);
        for line in plain.filter(|line| line.instrument.as_ref().is_some_and(|name| name.as_str() == "XAU-USD")) {
            let answer = match line.state {
                State::Ringing => handset.request(Pickup::new(line.conv)).await,
                State::Open | State::Quoted
                    if line.our_quote.as_ref().is_none_or(|quote| quote.good_for_ms < 2_000) =>
                {
                    handset.request(Quote::firm(line.conv, prices, qty, Span(5_000))).await
                }
                _ => continue,
            };
            // A line can deal or close at any moment, so a request that fails is only reported.
            println!("{}", answer.map_or_else(|error| error.message, |reply| reply.message));
        }
        // Sleeps until something happens, or until it is time to look at the quotes again.
        let heard = handset.request(Tail { since, wait: Some(Span(1_000)), ..Tail::default() }).await?;
        since = heard.cursor;
        for event in heard.events.into_iter().flatten().filter(|event| event.kind == Happening::Deal) {
            println!("{}", event.message);
        }
    }
}
