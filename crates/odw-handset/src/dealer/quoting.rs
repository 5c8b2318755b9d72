//! Making and pulling quotes, and what any quote or hit needs of its line.

use odw_protocol::{
    ConvId, Millis, Party, State,
    terms::Product,
    verb::{self, Verb},
};

use super::{
    Dealer, Stop,
    exposure::market_of,
    jobs::Stage,
    limits::{Intent, halted},
    line::Line,
    requests::Parked,
};
use crate::{
    Error,
    api::{Prices, Quote, Reply, Request, Setting, Span},
    settlement::products::with_settings,
};

/// How long an indicative quote is shown as live.
const INDICATIVE_MS: Millis = 60_000;
/// A line that idles for an hour closes, so a longer quote could not be kept.
const FIRM_MAX_MS: Millis = odw_protocol::limits::IDLE_MAX_MS;

impl Dealer {
    pub(super) fn start_quote(&mut self, typed: &Quote, parked: &mut Parked) -> Result<(ConvId, Stage), Stop> {
        let Prices { bid, offer } = typed.prices;
        let lasts = match (typed.firm, typed.indic) {
            (Some(Span(time @ 1..=FIRM_MAX_MS)), false) => time,
            (Some(_), false) => {
                return Err(Error::usage(format!("a firm quote lasts from 1ms to {}", Span(FIRM_MAX_MS))).into());
            }
            (None, true) => INDICATIVE_MS,
            _ => return Err(Error::usage("say either how long the quote is firm, or that it is indicative").into()),
        };
        if bid.is_none() && offer.is_none() {
            return Err(Error::usage("a quote needs a bid, an offer or both").into());
        }
        if let Some((bid, offer)) = bid.zip(offer).filter(|(bid, offer)| bid > offer) {
            return Err(
                Error::usage(format!("your bid of {bid} is above your offer of {offer}; write both in full")).into()
            );
        }
        let conv = self.find_line(&typed.line, Line::is_picked_up)?;
        self.check_can_deal(conv)?;
        let product = self.product_for(parked, conv, &typed.set)?;
        let (prices, valid_until) = ([bid, offer].map(|price| price.map(|price| price.0)), self.relay_now() + lasts);
        let intent = Intent { conv, product: &product, qty: typed.qty.0, prices, is_quote: true, until: valid_until };
        let risk = if typed.indic { None } else { self.check_limits(&intent)? };
        risk.as_ref().map(|risk| self.check_approval(&intent, risk.usd, prices)).transpose()?;
        let owner = (!parked.order.detach).then_some(parked.client);
        let quote = verb::Quote {
            bid: bid.map(|bid| bid.0.number()),
            offer: offer.map(|offer| offer.0.number()),
            qty: typed.qty.0.number(),
            firm: !typed.indic,
            valid_until,
            product: product.on_the_wire(),
        };
        let sig = self.send(conv, Verb::Quote, quote.to_json(), risk)?;
        let line = self.line(conv);
        (line.product, line.quoter, line.has_owner) = (Some(product), owner, owner.is_some());
        Ok((conv, Stage::Sent { sig, verb: Verb::Quote, linger: 0 }))
    }

    /// A quote that still waits for the oracle or the chain must not go out after the OFF that followed it.
    pub(super) fn drop_parked_quotes(&mut self, conv: Option<ConvId>) {
        for parked in std::mem::take(&mut self.parked) {
            match &parked.order.request {
                Request::Quote(quote)
                    if conv.is_none() || self.find_line(&quote.line, Line::is_picked_up).ok() == conv =>
                {
                    self.answer(parked.tag, Err(Error::new("withdrawn", "the quote was withdrawn before it was sent")));
                }
                _ => self.parked.push(parked),
            }
        }
    }

    pub(super) fn start_pulling_all(&mut self) -> Result<Vec<(ConvId, Stage)>, Stop> {
        match self.pull_all_quotes() {
            pulled if pulled.is_empty() => Err(Reply::ok("You have no live quote.").into()),
            pulled => {
                Ok(pulled.iter().map(|&(conv, sig)| (conv, Stage::PullingAll { sig, count: pulled.len() })).collect())
            }
        }
    }

    /// Whether we may quote or hit on this line now.
    pub(super) fn check_can_deal(&self, conv: ConvId) -> Result<(), Stop> {
        self.check_trusted()?;
        let line = &self.lines[&conv];
        let (code, problem) = match line.state(self.relay_now()) {
            State::Ringing if line.us == Party::Callee => {
                ("not_picked_up", "this call is still ringing; `odw pickup` answers it")
            }
            State::Ringing => ("not_picked_up", "they have not picked up yet; `odw tail` shows when they do"),
            State::Agreed => ("wrong_state", "a deal on this line is not confirmed yet; see `odw deals`"),
            _ if !self.is_current(conv) => ("offline", "this line is catching up with the relay; try again"),
            _ if line.instrument.is_none() => ("bad_instrument", "the caller named no instrument that can be dealt in"),
            _ if line.halted => return Err(halted()),
            _ => return Ok(()),
        };
        Err(Error::new(code, problem).into())
    }

    /// The line's product, changed by what the user has now stated, if we could settle it.
    pub(super) fn product_for(
        &mut self,
        parked: &mut Parked,
        conv: ConvId,
        settings: &[Setting],
    ) -> Result<Product, Stop> {
        let line = &self.lines[&conv];
        if parked.order.id_is_token && parked.order.id.as_ref() != Some(&line.token) {
            return Err(Error::new(
                "bad_token",
                "that is not this line's token, so nothing was sent; `odw status` shows it, and what you have dealt",
            )
            .into());
        }
        if line.product.is_none() && settings.is_empty() {
            return Err(Error::new("bad_terms", "the caller's terms are unusable; state your own with --set").into());
        }
        let (base, instrument) = (line.product.clone().unwrap_or_default(), self.instrument(conv));
        let product = with_settings(&base, settings, &instrument, self.settings.chain.as_ref(), self.relay_now())?;
        let peer = line.peer;
        self.check_quote_is_unspent(&product, parked.client)?;
        self.check_can_settle(parked, peer, &instrument, &product)?;
        self.await_price(parked, &market_of(&instrument, &product)).map(|()| product)
    }
}
