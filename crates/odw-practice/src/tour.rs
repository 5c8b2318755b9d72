//! A whole deal against the robot desk, from ring to claimed money. Every result shown is a real one.

use std::time::Duration;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use odw_chain::{At, Milestone, amount_of};
use odw_handset::{
    Error, Handset,
    api::{Call, Close, Deal, Export, Mine, Outcome, Reply, Request, Span, Tail},
};
use odw_protocol::{Side, evidence::Evidence};

use crate::{INSTRUMENT, Network, ROBOT, failed};

pub const PATIENCE: Option<Span> = Some(Span(30_000));

/// The reply, if it has the outcome that the tour counts on.
pub fn expect(outcome: Outcome, reply: Reply) -> Result<Reply, Error> {
    if reply.outcome == outcome { Ok(reply) } else { Err(failed(reply.message)) }
}

/// Next Wednesday at 15:00 UTC, when gold trades.
fn expiry() -> Result<Timestamp, jiff::Error> {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let days_ahead = 7 - today.weekday().since(jiff::civil::Weekday::Wednesday);
    TimeZone::UTC.to_timestamp(today.checked_add(days_ahead.days())?.at(15, 0, 0, 0))
}

/// Waits until a deal of ours that `fits` has reached `stage`.
pub async fn reaches(you: &Handset, stage: Milestone, fits: impl Fn(&Deal) -> bool) -> Result<Deal, Error> {
    let mut since = Some(0);
    loop {
        let heard = you.request(Tail { since, wait: PATIENCE, changes: None }).await?;
        if heard.cursor == since {
            return Err(failed(format!("the deal never became {stage}")));
        }
        since = heard.cursor;
        let mut deals = heard.events.into_iter().flatten().filter_map(|event| event.deal).filter(&fits);
        if let Some(deal) = deals.find(|deal| deal.settlement.as_ref().is_some_and(|on| on.progress.stage == stage)) {
            return Ok(deal);
        }
    }
}

pub struct Guide<F> {
    pace: Duration,
    show: F,
}

impl<F: Fn(&str, &str)> Guide<F> {
    pub async fn step(&self, name: impl ToString, text: impl AsRef<str>) {
        (self.show)(&name.to_string(), text.as_ref());
        tokio::time::sleep(self.pace).await;
    }

    /// Names each of our deal's facts after the first `told`, and returns how many there are now.
    async fn trail(&self, deal: &Deal, told: usize) -> Result<usize, Error> {
        let (ticket, settlement) =
            deal.ticket()?.zip(deal.settlement.as_ref()).ok_or_else(|| failed("the deal has no ticket"))?;
        for fact in settlement.progress.trail.iter().skip(told) {
            let (side, is_ours) = (fact.side.unwrap_or(Side::Buy), fact.side == Some(deal.side));
            let text = match fact.event {
                Milestone::Opened => "The contract checked both wallets' signatures of the ticket.".into(),
                Milestone::Funded => {
                    let deposit = ticket.deposits[side as usize].amount().as_money();
                    format!("{} put up {deposit} USDC, the most that can be lost.", if is_ours { "You" } else { ROBOT })
                }
                Milestone::Active => "Both sides are funded, and neither can back out.".into(),
                Milestone::Settled => "A keeper brought the oracle's first price since expiry.".into(),
                _ if is_ours => format!("{}.", settlement.progress.next),
                _ => format!("{ROBOT} took what was left."),
            };
            self.step(fact.event, format!("{text} (block {})", fact.block)).await;
        }
        Ok(settlement.progress.trail.len())
    }
}

impl Network {
    /// Plays the tour, giving each step's name and text to `show`, and pausing for `pace` after it.
    pub async fn tour(&self, pace: Duration, show: impl Fn(&str, &str)) -> Result<(), Error> {
        let (guide, you) = (Guide { pace, show }, Handset::start(&self.you, self.you.unlock(None)?)?);
        guide
            .step(
                "RELAY",
                format!("A practice relay is up at {}. It notarises; it never deals or holds money.", self.relay_url()),
            )
            .await;

        // First, because the collar moves the chain's clock days ahead of the relay's.
        crate::hire_tour::play(&you, &guide).await?;
        let (qty, expiry) = ("5".parse()?, expiry().map_err(failed)?);
        let set =
            ["schema=collar1".into(), "strike_low=3200".into(), "strike_high=3500".into(), format!("expiry={expiry}")];
        guide.step("CALL", format!("$ odw call {ROBOT} {INSTRUMENT} --qty 5 --set {}", set.join(" --set "))).await;
        let set = set.iter().map(|setting| setting.parse()).collect::<Result<_, _>>()?;
        let call = Call { qty: Some(qty), set, wait: PATIENCE, ..Call::new(ROBOT, INSTRUMENT.parse()?) };
        guide.step("QUOTE", expect(Outcome::Ok, you.request(call).await?)?.message).await;

        guide.step("MINE", format!("$ odw mine {ROBOT} --qty 5 --max 3346")).await;
        let dealt = expect(Outcome::Dealt, you.request(Mine::new(ROBOT, qty, "3346".parse()?)).await?)?;
        let tid = dealt.deal.as_ref().and_then(|deal| deal.tid).ok_or_else(|| failed("the deal was not confirmed"))?;
        guide
            .step(
                "DONE",
                format!("{ROBOT} restated the terms. Your handset rebuilt them from the quote, and they match."),
            )
            .await;
        guide.step(Milestone::Confirmed, dealt.message).await;

        let told = guide.trail(&reaches(&you, Milestone::Active, |deal| deal.tid == Some(tid)).await?, 0).await?;
        self.chain.warp(expiry.as_second().unsigned_abs());
        guide.step("EXPIRY", format!("The practice chain's clock jumps to {expiry}.")).await;
        let paid = reaches(&you, Milestone::Claimed, |deal| deal.tid == Some(tid)).await?;
        guide.trail(&paid, told).await?;
        if let Some((ticket, chain)) = paid.ticket()?.zip(self.you.settings.chain.as_ref()) {
            let (balance, _) = ticket.means(&chain.provider()?, paid.side, At::Latest).await?;
            let [before, after] =
                [crate::chain::STARTING_DOLLARS.into(), amount_of(balance, ticket.deposits[0].decimals)]
                    .map(|sum| sum.as_money());
            guide.step("WALLET", format!("You had {before} USDC, and now have {after}.")).await;
        }

        let exported =
            you.request(Export { tid: tid.to_string(), disclose: false }).await?.evidence.unwrap_or_default();
        let mut evidence = Evidence::parse(&exported).map_err(failed)?;
        let proof = evidence.verify().map_err(failed)?;
        guide.step("EXPORT", format!("$ odw export {} -o deal.odw && odw verify deal.odw", tid.short())).await;
        let (frames, margin) = (proof.frames, proof.margin_ms);
        guide
            .step(
                "VERIFY",
                format!("VALID with no network: {frames} signed frames, and MINE came {margin} ms before expiry."),
            )
            .await;
        for frame in &mut evidence.frames {
            frame.body = frame.body.replace(&format!("\"price\":{}", proof.price), "\"price\":3000");
        }
        let caught = evidence.verify().err().ok_or_else(|| failed("a changed price passed verification"))?;
        guide.step("TAMPER", format!("With the price changed to 3000, it is INVALID: {caught}.")).await;

        you.request(Request::End(Close::new(ROBOT))).await?;
        you.stop().await;
        (guide.show)(
            "NEXT",
            "`odw demo --headless` keeps this network up, so that you can type those commands yourself.",
        );
        Ok(())
    }
}
