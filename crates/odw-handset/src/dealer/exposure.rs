//! What we have dealt, and what we could still be held to.

use std::collections::{BTreeMap, VecDeque};

use odw_chain::{Address, Deposit, U256};
use odw_disk::DiskError;
use odw_protocol::{
    Amount, AmountError, DAY_MS, Millis, Side, Signature, VerifiedFrame,
    terms::{COLLAR, Product, TASK},
    verb::Verb,
};
use serde::{Deserialize, Serialize};

use super::{Dealer, line::Line};
use crate::{
    api::{Deal, DealStatus},
    settlement::underlying_of,
};

/// A deal's worth in US dollars. `None` if it cannot be valued in them.
pub fn notional_usd(instrument: &str, qty: Amount, price: Amount) -> Option<Amount> {
    let mut parts = instrument.split(['-', '/']).map(|part| matches!(part, "USD" | "USDC"));
    match (parts.next()?, parts.next()?) {
        (_, true) => qty.times(price).ok(),
        (true, false) => Some(qty),
        (false, false) => None,
    }
}

/// The name under which a position and a price band are kept: a collar's underlying, or else the instrument itself.
pub fn market_of(instrument: &str, product: &Product) -> String {
    if product.schema() == COLLAR { underlying_of(instrument) } else { instrument.into() }
}

/// What one firm quote or one hit could bind us to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Risk {
    pub market: String,
    pub usd: Amount,
    /// How much we could buy, and sell.
    pub qty: [Amount; 2],
    pub deposits: Vec<(Address, U256)>,
    /// The last relay time at which it can be hit.
    pub until: Millis,
}

/// A risk that a line carries, with the `n` and signature of the frame that took it. After a hit, one with no frame
/// holds the deposit until the deal is confirmed.
pub type Carried = (Option<(u64, Signature)>, Risk);

/// Sums over all lines.
#[derive(Debug, Default)]
pub struct Totals {
    pub usd: Amount,
    pub qty: BTreeMap<String, [Amount; 2]>,
    pub deposits: BTreeMap<Address, U256>,
}

impl Totals {
    /// Only one of a line's risks can come true, since a good hit stops all dealing on it. So it counts with its worst.
    fn add_line<'a>(&mut self, risks: impl Iterator<Item = &'a Risk> + Clone) -> Result<(), AmountError> {
        self.usd = self.usd.plus(risks.clone().map(|risk| risk.usd).max().unwrap_or_default())?;
        let mut deposits = BTreeMap::new();
        for (at, risk) in risks.clone().enumerate() {
            let alike = risks.clone().filter(|other| other.market == risk.market);
            if risks.clone().position(|other| other.market == risk.market) == Some(at) {
                if !self.qty.contains_key(&risk.market) {
                    self.qty.insert(risk.market.clone(), Default::default());
                }
                for (side, total) in self.qty.get_mut(&risk.market).into_iter().flatten().enumerate() {
                    *total = total.plus(alike.clone().map(|other| other.qty[side]).max().unwrap_or_default())?;
                }
            }
            for (token, units) in &risk.deposits {
                deposits.entry(*token).and_modify(|most: &mut U256| *most = (*most).max(*units)).or_insert(*units);
            }
        }
        deposits.into_iter().for_each(|(token, units)| self.add_deposit(token, units));
        Ok(())
    }

    fn add_deposit(&mut self, token: Address, units: U256) {
        let total = self.deposits.entry(token).or_default();
        *total = total.saturating_add(units);
    }
}

/// What has been dealt.
#[derive(Debug, Default)]
pub struct Book {
    /// The net position in each market. It is stored with every change.
    pub positions: BTreeMap<String, Amount>,
    /// An agent's deals of the last day, oldest first, and their sum.
    day: VecDeque<(Millis, String, Amount)>,
    day_usd: Amount,
}

impl Deal {
    /// What it adds to our position. A hit that was never confirmed counts until it is written off.
    fn holding(&self) -> Option<(String, Amount)> {
        let product = self.product();
        let progress = self.settlement.as_ref().map(|on| &on.progress).filter(|progress| progress.done);
        let has_run_off = progress.is_some_and(|ended| {
            product.schema() == TASK || product.schema() == COLLAR && ended.stage > odw_chain::Milestone::Active
        });
        let is_held = self.agent.is_none() && self.status != DealStatus::WrittenOff && !has_run_off;
        is_held
            .then(|| (market_of(&self.instrument, &product), if self.side == Side::Buy { self.qty } else { -self.qty }))
    }
}

impl Book {
    fn count_day(&mut self, deal: &Deal) {
        let usd = notional_usd(&deal.instrument, deal.qty, deal.price).unwrap_or_default();
        let place = self.day.partition_point(|(at, ..)| *at <= deal.booked_at);
        self.day.insert(place, (deal.booked_at, deal.deal_id.clone(), usd));
        self.day_usd = self.day_usd.plus(usd).unwrap_or(u64::MAX.into());
    }

    /// What was dealt in the 24 hours to `now`, by this machine's clock, which no relay can move. A window that slides cannot be used twice around midnight.
    pub fn day_usd(&mut self, now: Millis) -> Amount {
        while let Some((.., usd)) = self.day.pop_front_if(|(at, ..)| at.saturating_add(DAY_MS) <= now) {
            self.day_usd = self.day_usd.minus(usd).unwrap_or(self.day_usd);
        }
        self.day_usd
    }
}

impl Line {
    /// One of our frames is recorded. No other can now have its `n`, and what it replaced or withdrew cannot be hit.
    /// Nothing less frees a risk early: a frame that the relay says it refused is still in its hands.
    pub fn release_for(&mut self, recorded: &VerifiedFrame, counts: bool) {
        let replaces = counts && matches!(recorded.verb, Verb::Quote | Verb::Off);
        let stands =
            |(n, sig)| if n == recorded.n { counts && sig == recorded.signed.sig } else { n > recorded.n || !replaces };
        self.risks.retain(|(frame, _)| frame.is_none_or(stands));
    }

    /// A hit was good, and is now in the book. Its deposit stays reserved until the keeper has the deal.
    pub fn release_at_hit(&mut self, last_n: u64) {
        for (frame, risk) in self.risks.iter_mut().filter(|(frame, _)| frame.is_some_and(|(n, _)| n <= last_n)) {
            (*frame, *risk) =
                (None, Risk { deposits: std::mem::take(&mut risk.deposits), until: Millis::MAX, ..Risk::default() });
        }
    }
}

impl Dealer {
    pub(super) fn load_book(&mut self) -> Result<(), DiskError> {
        self.book.positions = self.ledger.fact("positions")?;
        if self.agent.is_some() {
            self.ledger
                .deals_in_last(DAY_MS)?
                .iter()
                .filter(|deal| deal.status != DealStatus::WrittenOff)
                .for_each(|deal| self.book.count_day(deal));
        }
        Ok(())
    }

    /// Brings the book in step with a deal that is about to be saved.
    pub(super) fn rebook(&mut self, deal: &Deal) -> Result<(), DiskError> {
        let old = self.ledger.deal(&deal.deal_id)?;
        if self.agent.is_some()
            && deal.status != DealStatus::WrittenOff
            && old.as_ref().is_none_or(|old| old.status == DealStatus::WrittenOff)
        {
            self.book.count_day(deal);
        } else if deal.status == DealStatus::WrittenOff {
            for (_, _, usd) in self.book.day.iter_mut().filter(|(_, id, _)| *id == deal.deal_id) {
                self.book.day_usd = self.book.day_usd.minus(std::mem::take(usd)).unwrap_or(self.book.day_usd);
            }
        }
        let (before, after) = (old.and_then(|old| old.holding()), deal.holding());
        if before == after {
            return Ok(());
        }
        for (market, change) in before.map(|(market, qty)| (market, -qty)).into_iter().chain(after) {
            let position = self.book.positions.entry(market).or_default();
            // Only sizes 28 digits apart cannot be added, and then the larger is the position to every digit that it has.
            *position = position.plus(change).unwrap_or(if change.abs() > position.abs() { change } else { *position });
        }
        self.book.positions.retain(|_, position| *position != Amount::ZERO);
        self.ledger.set_fact("positions", &self.book.positions)
    }

    /// The relay time before which no hit can still reach us on this line.
    pub(super) fn heard_on(&self, conv: odw_protocol::ConvId) -> Millis {
        if self.is_current(conv) { self.heard_until.min(self.relay_now()) } else { 0 }
    }

    /// Everything that could still bind us, with `extra` on its line, and all that is in or promised to escrow.
    ///
    /// A quote counts until the relay has sent us something from after its expiry, since a hit may be on its way.
    pub(super) fn totals(&self, extra: Option<(odw_protocol::ConvId, &Risk)>) -> Result<Totals, AmountError> {
        let mut totals = Totals::default();
        for line in self
            .lines
            .values()
            .filter(|line| !line.risks.is_empty() || extra.is_some_and(|(conv, _)| conv == line.conv))
        {
            let heard = self.heard_on(line.conv);
            let live = line.risks.iter().map(|(_, risk)| risk).filter(|risk| risk.until >= heard);
            totals.add_line(live.chain(extra.filter(|(conv, _)| *conv == line.conv).map(|(_, risk)| risk)))?;
        }
        for Deposit { token, units, .. } in self.settling.kept.values().flatten().map(|kept| kept.deposit) {
            totals.add_deposit(token, units);
        }
        Ok(totals)
    }
}
