//! A whole deal against the robot desk, told step by step. Every line shown is a real answer.

use std::time::Duration;

use odw_handset::{
    Error, Handset,
    api::{Call, Close, Export, Mine, Outcome, Reply, Request, Span},
};
use odw_protocol::evidence::Evidence;

use crate::{INSTRUMENT, Network, ROBOT};

fn derailed(cause: impl std::fmt::Display) -> Error {
    Error::new("practice", format!("the tour went wrong: {cause}"))
}

/// The reply, if it has the outcome that the tour counts on.
fn expect(outcome: Outcome, reply: Reply) -> Result<Reply, Error> {
    if reply.outcome == outcome { Ok(reply) } else { Err(derailed(reply.message)) }
}

impl Network {
    /// Plays the tour, giving each step's name and text to `show`, and pausing for `pace` after it.
    pub async fn tour(&self, pace: Duration, show: impl Fn(&str, &str)) -> Result<(), Error> {
        let step = async |name: &str, text: &str| {
            show(name, text);
            tokio::time::sleep(pace).await;
        };
        let you = Handset::start(&self.you, self.you.unlock(None)?)?;
        step(
            "RELAY",
            &format!("A practice relay is up at {}. It notarises; it never deals or holds money.", self.relay_url()),
        )
        .await;

        step("CALL", &format!("$ odw call {ROBOT} {INSTRUMENT} --qty 5")).await;
        let qty = "5".parse()?;
        let call = Call { qty: Some(qty), wait: Some(Span(10_000)), ..Call::new(ROBOT, INSTRUMENT.parse()?) };
        step("QUOTE", &expect(Outcome::Ok, you.request(call).await?)?.message).await;

        step("MINE", &format!("$ odw mine {ROBOT} --qty 5 --max 3346")).await;
        let dealt = expect(Outcome::Dealt, you.request(Mine::new(ROBOT, qty, "3346".parse()?)).await?)?;
        let tid =
            dealt.deal.as_ref().and_then(|deal| deal.tid).ok_or_else(|| derailed("the deal was not confirmed"))?;
        step("DONE", &format!("{ROBOT} restated the terms. Your handset rebuilt them from the quote, and they match."))
            .await;
        step("CONFIRM", &dealt.message).await;

        let exported = you.request(Export { tid: tid.to_string() }).await?.evidence.unwrap_or_default();
        let mut evidence = Evidence::parse(&exported).map_err(derailed)?;
        let proof = evidence.verify().map_err(derailed)?;
        step("EXPORT", &format!("$ odw export {} -o deal.odw && odw verify deal.odw", tid.short())).await;
        let (frames, margin) = (proof.frames, proof.margin_ms);
        step(
            "VERIFY",
            &format!("VALID with no network: {frames} signed frames, and MINE came {margin} ms before expiry."),
        )
        .await;

        for frame in &mut evidence.frames {
            frame.body = frame.body.replace(&format!("\"price\":{}", proof.price), "\"price\":3000");
        }
        let caught = evidence.verify().err().ok_or_else(|| derailed("a changed price passed verification"))?;
        step("TAMPER", &format!("With the price changed to 3000, it is INVALID: {caught}.")).await;

        you.request(Request::End(Close::new(ROBOT))).await?;
        you.stop().await;
        show("NEXT", "`odw demo --headless` keeps this network up, so that you can type those commands yourself.");
        Ok(())
    }
}
