//! The gate that every firm quote and every hit passes before it is signed, whichever interface asked for it.

use odw_chain::{Deposit, amount_of};
use odw_disk::DiskError;
use odw_protocol::{
    Amount, ConvId, Millis, PublicKey, Side,
    terms::{FREEFORM, Product},
};

use super::{
    Dealer, Stop,
    exposure::{Risk, market_of, notional_usd},
    mandates::{check_instrument, check_notional},
};
use crate::{
    api::{LimitsLeft, Outcome, Reply},
    policy::{Papers, posture},
};

/// What we are about to offer or take.
#[derive(Debug, Clone, Copy)]
pub struct Intent<'a> {
    pub conv: ConvId,
    pub product: &'a Product,
    pub qty: Amount,
    /// The price at which we would buy, and sell.
    pub prices: [Option<Amount>; 2],
    /// Whether it is our quote, not our hit.
    pub is_quote: bool,
    /// When that quote, or the one that we hit, expires.
    pub until: Millis,
}

impl Intent<'_> {
    pub fn sides(&self) -> impl Iterator<Item = (Side, Amount)> {
        [Side::Buy, Side::Sell].into_iter().zip(self.prices).filter_map(|(side, price)| Some((side, price?)))
    }
}

/// `limit` is a stable name such as `per_day`.
pub fn refused(limit: &str, why: impl std::fmt::Display) -> Stop {
    Reply::not(
        Outcome::Refused,
        limit,
        format!("REFUSED by the {} limit: {why}. Nothing was sent.", limit.replace('_', "-")),
    )
    .into()
}

pub fn halted() -> Stop {
    Reply::not(Outcome::Refused, "halted", "Your side is halted. Nothing was sent.").into()
}

fn inexact(error: odw_protocol::AmountError) -> Stop {
    refused("per_deal", format!("its worth is {error}"))
}

/// Refuses a figure above its limit, saying by how much.
pub(super) fn within(name: &str, what: &str, figure: Amount, limit: Amount, unit: &str) -> Result<(), Stop> {
    if figure <= limit {
        return Ok(());
    }
    let show = |amount: Amount| if unit == "USD" { amount.as_money() } else { amount.to_string() };
    let over = show(figure.minus(limit).unwrap_or(figure));
    Err(refused(name, format!("{what} {} {unit}, which is {over} over the limit of {}", show(figure), show(limit))))
}

impl Dealer {
    fn papers(&self) -> Option<&Papers> {
        self.agent.as_ref().map(|agent| &agent.papers)
    }

    pub(super) fn instrument(&self, conv: ConvId) -> String {
        self.lines[&conv].instrument.as_ref().map(ToString::to_string).unwrap_or_default()
    }

    /// Whether an agent may talk to this dealer about this instrument at all.
    pub(super) fn check_may_talk(&mut self, peer: PublicKey, instrument: &str) -> Result<(), Stop> {
        let Some(papers) = self.papers() else { return Ok(()) };
        check_instrument("mandate", &papers.mandate, instrument, self.relay_now())?;
        self.check_counterparty(peer)
    }

    pub(super) fn check_counterparty(&mut self, peer: PublicKey) -> Result<(), Stop> {
        let name = self.name(peer)?;
        let Some(papers) = self.papers() else { return Ok(()) };
        let allowed = &papers.policy.limits.counterparties;
        let is_named = |code: &String| {
            [Some(name.as_str()), name.split('/').next()].iter().flatten().any(|name| code.eq_ignore_ascii_case(name))
        };
        if allowed.is_empty() || allowed.iter().any(is_named) {
            return Ok(());
        }
        Err(refused("counterparty", format!("{name} is not one of {}", allowed.join(", "))))
    }

    /// Checks both mandates, our policy and our wallet. Returns the risk that an agent's line must then carry.
    pub(super) fn check_limits(&mut self, intent: &Intent<'_>) -> Result<Option<Risk>, Stop> {
        let instrument = self.instrument(intent.conv);
        let usd =
            notional_usd(&instrument, intent.qty, intent.sides().map(|(_, price)| price).max().unwrap_or_default());
        let mut risk = self.check_policy(intent, &instrument, usd)?;
        self.check_their_mandate(intent.conv, &instrument, usd)?;
        for (side, price) in intent.sides() {
            let deposit = self.check_deposit(intent, side, price)?;
            if let Some((risk, deposit)) = risk.as_mut().zip(deposit) {
                risk.deposits.push((deposit.token, deposit.units));
                self.check_escrow(intent.conv, risk, deposit)?;
            }
        }
        Ok(risk)
    }

    /// Refuses at once a take that would be refused even at the price most in its favour.
    pub(super) fn check_best_case(
        &mut self,
        conv: ConvId,
        product: &Product,
        side: Side,
        qty: Amount,
        limit: Amount,
    ) -> Result<(), Stop> {
        if self.agent.is_none() {
            return Ok(());
        }
        let instrument = self.instrument(conv);
        self.check_may_talk(self.lines[&conv].peer, &instrument)?;
        let (low, _) = self.band(&market_of(&instrument, product))?;
        let mut prices = [None; 2];
        prices[side as usize] = Some(if side == Side::Buy { limit.min(low) } else { limit.max(low) });
        let usd = notional_usd(&instrument, qty, prices[side as usize].unwrap_or_default());
        self.check_policy(&Intent { conv, product, qty, prices, is_quote: false, until: Millis::MAX }, &instrument, usd)
            .map(drop)
    }

    fn check_policy(
        &mut self,
        intent: &Intent<'_>,
        instrument: &str,
        usd: Option<Amount>,
    ) -> Result<Option<Risk>, Stop> {
        let Some(agent) = &self.agent else { return Ok(None) };
        if agent.stops.halted {
            return Err(halted());
        } else if agent.stops.revoke(&agent.papers) {
            return Err(
                Reply::not(Outcome::Refused, "mandate_invalid", "Your mandate is revoked. Nothing was sent.").into()
            );
        } else if agent.forbids(if intent.is_quote { posture::OFF } else { posture::NO_HITS }) {
            return Err(refused(
                "supervision",
                "the operator's heartbeat has stopped; the operator's `odw line start` brings it back",
            ));
        }
        self.check_may_talk(self.lines[&intent.conv].peer, instrument)?;
        let market = market_of(instrument, intent.product);
        let ((low, high), dealt) = (self.band(&market)?, self.book.day_usd(self.now));
        let Papers { mandate, policy, .. } = self.papers().expect("this is an agent");
        if intent.product.schema() == FREEFORM && intent.product.on_the_wire().is_some() && !policy.limits.free_terms {
            return Err(refused("free_terms", "this product has free-form terms, whose worth cannot be measured"));
        }
        let usd = check_notional("per_deal", mandate, instrument, usd)?;
        if let Some((_, price)) = intent.sides().find(|(_, price)| !(low..=high).contains(price)) {
            let (gap, edge) = if price < low { (low.minus(price), "below") } else { (price.minus(high), "above") };
            let [price, gap, low, high] = [price, gap.map_err(inexact)?, low, high].map(Amount::as_price);
            Err(refused("price_band", format!("{price} is {gap} {edge} the band of {low} to {high}")))?;
        }
        let qty = intent.prices.map(|price| price.map_or(Amount::ZERO, |_| intent.qty));
        let risk = Risk { market, usd, qty, deposits: Vec::new(), until: intent.until };
        let totals = self.totals(Some((intent.conv, &risk))).map_err(inexact)?;
        let day = dealt.plus(totals.usd).map_err(inexact)?;
        within("per_day", "with live quotes, the last 24 hours would come to", day, policy.limits.per_day_usd, "USD")?;
        if let Some(limit) = policy.limits.positions.get(&risk.market) {
            let held = self.book.positions.get(&risk.market).copied().unwrap_or_default();
            for (side, _) in intent.sides() {
                let (start, what) = if side == Side::Buy {
                    (held, "with live quotes, you would be long")
                } else {
                    (-held, "with live quotes, you would be short")
                };
                within(
                    "position",
                    what,
                    start.plus(totals.qty[&risk.market][side as usize]).map_err(inexact)?,
                    *limit,
                    &risk.market,
                )?;
            }
        }
        Ok(Some(risk))
    }

    fn check_escrow(&self, conv: ConvId, risk: &Risk, deposit: Deposit) -> Result<(), Stop> {
        let symbol = self
            .settings
            .chain
            .as_ref()
            .and_then(|chain| chain.token_at(deposit.token))
            .map_or("", |(symbol, _)| symbol);
        let limit =
            self.papers().and_then(|papers| papers.policy.limits.escrow.get(symbol).copied()).unwrap_or_default();
        let units = self.totals(Some((conv, risk))).map_err(inexact)?.deposits[&deposit.token];
        within(
            "escrow",
            "with open deals and live quotes, you would have put up",
            amount_of(units, deposit.decimals),
            limit,
            symbol,
        )
    }

    pub(super) fn limits_left(&mut self) -> Result<Option<LimitsLeft>, DiskError> {
        let dealt = self.book.day_usd(self.now);
        let Some(agent) = &self.agent else { return Ok(None) };
        let (limits, totals) = (&agent.papers.policy.limits, self.totals(None).unwrap_or_default());
        let left = |limit: Amount, used: [Amount; 2]| {
            used.into_iter().try_fold(limit, Amount::minus).unwrap_or_default().max(Amount::ZERO)
        };
        let room = |(market, limit): (&String, &Amount)| {
            let (held, [buy, sell]) = (
                self.book.positions.get(market).copied().unwrap_or_default(),
                totals.qty.get(market).copied().unwrap_or_default(),
            );
            (market.clone(), [left(*limit, [held, buy]), left(*limit, [-held, sell])])
        };
        let escrow = |(symbol, limit): (&String, &Amount)| {
            let token = self.settings.chain.as_ref().and_then(|chain| chain.tokens.get(symbol));
            let used = token.and_then(|token| Some(amount_of(*totals.deposits.get(&token.address)?, token.decimals)));
            (symbol.clone(), left(*limit, [used.unwrap_or_default(), Amount::ZERO]))
        };
        Ok(Some(LimitsLeft {
            instruments: agent.papers.mandate.instruments.clone(),
            per_deal_usd: agent.papers.mandate.max_notional_usd.amount().unwrap_or_default(),
            day_left_usd: left(limits.per_day_usd, [dealt, totals.usd]),
            may_buy_and_sell: limits.positions.iter().map(room).collect(),
            bands: limits.bands.iter().map(|(market, band)| (market.clone(), band.to_string())).collect(),
            escrow_left: limits.escrow.iter().map(escrow).collect(),
            approve_above_usd: limits.approve_above_usd,
            valid_until: agent.papers.mandate.valid_until,
            supervised: agent.is_supervised(),
        }))
    }
}
