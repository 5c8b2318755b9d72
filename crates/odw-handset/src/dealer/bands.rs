//! An agent's price bands, and the oracle's price for those that follow it.

use odw_chain::{B256, Tick};
use odw_protocol::{Amount, ConvId, LiveQuote, Millis, terms::Product, verb::Verb};

use super::{Dealer, Output, Stop, exposure::market_of, limits::refused, requests::Parked};
use crate::{Error, policy::Band};

/// Hermes allows one request a second.
const PRICE_REFRESH_MS: Millis = 2_000;
/// An oracle's price that is older than this is no guide to the market.
const PRICE_STALE_MS: Millis = 30_000;

impl Dealer {
    pub(super) fn oracle_feed(&self, market: &str) -> Result<Option<B256>, Stop> {
        match self.agent.as_ref().and_then(|agent| agent.papers.policy.limits.bands.get(market)) {
            Some(Band::OraclePercent(_)) => {
                let feed = self.settings.chain.as_ref().and_then(|chain| chain.feed(market).ok());
                feed.map(Some).ok_or_else(|| {
                    refused(
                        "price_band",
                        format!("its band follows the oracle, and this profile has no price feed for {market}"),
                    )
                })
            }
            _ => Ok(None),
        }
    }

    /// Asks for a feed's price unless the last is recent, and returns when that one came.
    pub(super) fn refresh_price(&mut self, feed: B256) -> Option<Millis> {
        let (last, is_asked) = self.agent.as_mut()?.prices.entry(feed).or_default();
        let came = last.as_ref().map(|(at, _)| *at);
        if came.is_none_or(|at| self.now >= at + PRICE_REFRESH_MS) && !std::mem::replace(is_asked, true) {
            self.outputs.push(Output::FetchPrice(feed));
        }
        came
    }

    /// Has a request wait until the oracle's price for its band is recent.
    pub(super) fn await_price(&mut self, parked: &Parked, market: &str) -> Result<(), Stop> {
        let Some(feed) = self.oracle_feed(market)? else { return Ok(()) };
        let is_recent = self.refresh_price(feed).is_some_and(|at| at + 2 * PRICE_REFRESH_MS > parked.received_at);
        if is_recent || self.now >= parked.deadline { Ok(()) } else { Err(Stop::Wait) }
    }

    pub(super) fn receive_price(&mut self, feed: B256, tick: Result<Tick, Error>) {
        if let Some(agent) = &mut self.agent {
            agent.prices.insert(feed, (Some((self.now, tick)), false));
        }
    }

    /// Pulls our firm quote once the oracle has moved its band away from it, or can no longer be read.
    pub(super) fn watch_band(&mut self, conv: ConvId) {
        let follows_oracle = |band: &Band| matches!(band, Band::OraclePercent(_));
        if !self.agent.as_ref().is_some_and(|agent| agent.papers.policy.limits.bands.values().any(follows_oracle)) {
            return;
        }
        let line = &self.lines[&conv];
        let Some(LiveQuote { quote, .. }) = line.quote(line.us, self.relay_now()).filter(|live| live.quote.firm) else {
            return;
        };
        let prices = [&quote.bid, &quote.offer].map(|price| price.as_ref()?.amount().ok());
        let market = market_of(&self.instrument(conv), &Product::read(quote.product.as_ref()).unwrap_or_default());
        let holds = |(low, high)| prices.iter().flatten().all(|price| (low..=high).contains(price));
        if line.is_sending(Verb::Quote) || self.band(&market).is_ok_and(holds) {
            // On the next tick of one shared clock, so that a busy line does not pile up timers.
            self.wake_at((self.now + 1).next_multiple_of(PRICE_REFRESH_MS), conv);
        } else {
            self.pull_quote(conv);
        }
    }

    /// The lowest and highest price at which this agent may deal firm.
    pub(super) fn band(&mut self, market: &str) -> Result<(Amount, Amount), Stop> {
        let (feed, now) = (self.oracle_feed(market)?, self.relay_now());
        feed.map(|feed| self.refresh_price(feed));
        let agent = self.agent.as_ref().expect("only an agent has bands");
        let percent = match agent.papers.policy.limits.bands.get(market) {
            None => {
                return Err(refused(
                    "price_band",
                    format!("there is none for {market}, and an agent cannot deal firm without one"),
                ));
            }
            Some(Band::Fixed(low, high)) => return Ok((*low, *high)),
            Some(Band::OraclePercent(percent)) => *percent,
        };
        let price = match feed.and_then(|feed| agent.prices.get(&feed)?.0.as_ref()) {
            Some((_, Ok(tick))) if now.abs_diff(tick.published.saturating_mul(1000)) <= PRICE_STALE_MS => tick.price,
            Some((_, Ok(tick))) => {
                return Err(refused(
                    "price_band",
                    format!(
                        "the oracle's price is stale, from {}",
                        odw_protocol::text::utc(tick.published.saturating_mul(1000))
                    ),
                ));
            }
            Some((_, Err(error))) => {
                return Err(refused("price_band", format!("the oracle's price is unknown: {error}")));
            }
            None => return Err(refused("price_band", "the oracle's price has not come")),
        };
        let width = Amount::from_parts(1, -2).and_then(|hundredth| price.times(percent)?.times(hundredth));
        width
            .and_then(|width| Ok((price.minus(width)?, price.plus(width)?)))
            .map_err(|error| refused("price_band", error))
    }
}
