//! Limit-take: the caller states a limit, and the handset hits the live or next firm quote that meets it.

use odw_protocol::{
    Amount, ConvId, LiveQuote, Millis, Seq, Side, Signature, message::Reject, object, terms::Product, verb::Verb,
};
use serde::{Deserialize, Serialize};

use super::{
    Dealer, Stop,
    jobs::{Stage, refusal},
    limits::Intent,
    line::Line,
    requests::{Parked, wait_of},
};
use crate::{
    Error,
    api::{Figure, Outcome, Reply, Take},
};

const WAIT_DEFAULT_MS: Millis = 5_000;

/// With more looks than this, a quoter could walk its price down to find the limit.
const LOOKS_MAX_QUOTES: usize = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Taking {
    side: Side,
    qty: Amount,
    limit: Amount,
    product: Product,
    pinned: Option<Seq>,
    #[serde(default)]
    mark: Option<String>,
    /// The firm quotes looked at so far.
    seen: Vec<Seq>,
    /// Why the last of them made no deal.
    miss: Option<String>,
    /// The refusal, if a limit was why.
    refusal: Option<Box<Reply>>,
    /// Whether a person has approved this take.
    is_approved: bool,
    #[serde(skip)]
    pub until: Millis,
}

/// The fact that holds the deal which a hit with this mark made.
pub fn marked(mark: &str) -> String {
    format!("mark:{mark}")
}

fn no_deal(code: &str, why: &str) -> Stop {
    Reply::not(Outcome::NoDeal, code, format!("NO DEAL: {why}.")).into()
}

impl Taking {
    pub fn has_seen(&self, quote: Seq) -> bool {
        self.seen.contains(&quote)
    }

    /// Goes on looking after a hit lost its race, if anyone still wants the deal.
    pub fn after_miss(self, reject: &Reject, wanted: bool) -> Result<Self, Stop> {
        let why = match reject.code.as_str() {
            "no_such_quote" | "stale_n" => "the quote was withdrawn or replaced before the hit arrived",
            "quote_expired" | "clock_skew" => "the quote expired before the hit arrived",
            "wrong_state" => return Err(no_deal("wrong_state", "they hit your quote first; see `odw deals`")),
            "closed" => return Err(no_deal("closed", "the line closed before the hit arrived")),
            _ => return Err(refusal(reject)),
        };
        if wanted { Ok(Self { miss: Some(why.into()), refusal: None, ..self }) } else { Err(no_deal("missed", why)) }
    }

    /// The price to deal at, or why this quote will not do.
    fn price(&self, live: &LiveQuote) -> Result<Amount, String> {
        let name = if self.side == Side::Buy { "offer" } else { "bid" };
        let price = live.quote.price_for(self.side).and_then(|price| price.amount().ok());
        let price = price.filter(|price| *price > Amount::ZERO).ok_or_else(|| format!("their quote has no {name}"))?;
        let qty = live.quote.qty.amount().unwrap_or_default();
        let is_outside = if self.side == Side::Buy { price > self.limit } else { price < self.limit };
        if qty != self.qty {
            Err(format!("their quote is for {qty}, not {}", self.qty))
        } else if !self.product.is_quoted_in(&live.quote) {
            Err("their quote is for other terms than yours; `odw status` shows them".into())
        } else if is_outside {
            Err(format!("their {name} of {} is outside your limit of {}", price.as_price(), self.limit.as_price()))
        } else {
            Ok(price)
        }
    }
}

impl Dealer {
    /// A hit carries this for its request's id, so that a profile restored with no ledger still never deals twice under
    /// one. Only our key can make it, so it tells nobody the id.
    pub(super) fn mark_of(&self, id: &str) -> String {
        self.key.sign(&format!("odw-request1|{id}")).to_string()[..24].into()
    }

    pub(super) fn start_take(
        &mut self,
        parked: &mut Parked,
        take: &Take,
        side: Side,
        limit: Figure,
    ) -> Result<(ConvId, Stage), Stop> {
        let conv = self.find_line(&take.line, Line::is_picked_up)?;
        self.check_can_deal(conv)?;
        let line = &self.lines[&conv];
        if line.is_sending(Verb::Mine) || line.is_sending(Verb::Yours) || line.jobs.iter().any(|job| job.is_looking()) {
            let message = "an earlier hit on this line has no outcome yet, so nothing was sent; see `odw status`";
            return Err(Error::new("hit_pending", message).into());
        }
        let until = self.now + wait_of(take.wait, WAIT_DEFAULT_MS)?;
        let product = self.product_for(parked, conv, &take.set)?;
        let (qty, limit, pinned) = (take.qty.0, limit.0, take.quote_seq);
        self.check_best_case(conv, &product, side, qty, limit)?;
        Ok((
            conv,
            Stage::Looking(Taking {
                side,
                qty,
                limit,
                product,
                pinned,
                mark: parked.order.id.as_ref().filter(|_| !parked.order.id_is_token).map(|id| self.mark_of(id)),
                seen: Vec::new(),
                miss: None,
                refusal: None,
                is_approved: false,
                until,
            }),
        ))
    }

    /// Hits their quote if it will do. `Ok(None)` means to go on waiting.
    pub(super) fn look(&mut self, conv: ConvId, taking: &mut Taking) -> Result<Option<Signature>, Stop> {
        let (line, now) = (&self.lines[&conv], self.relay_now());
        if line.is_closed() || line.round().is_some() || self.fault.is_some() {
            return Err(no_deal("interrupted", "the line closed, dealt or failed meanwhile; see `odw status`"));
        }
        let live = line.quote(line.us.other(), now).filter(|_| self.is_current(conv));
        let wanted =
            |live: &&LiveQuote| !taking.seen.contains(&live.seq) && taking.pinned.is_none_or(|seq| seq == live.seq);
        // The first look is always taken, so that a wait of 0 means "the live quote or nothing".
        let may_look = taking.seen.is_empty() || taking.seen.len() < LOOKS_MAX_QUOTES && self.now <= taking.until;
        match live.filter(wanted).filter(|_| may_look) {
            Some(live) if live.quote.firm => {
                taking.seen.push(live.seq);
                match taking.price(live).map(|price| (price, (live.seq, live.quote.valid_until))) {
                    Ok((price, quote)) => match self.hit(conv, taking, quote, price) {
                        // The next quote may be inside the limit that this one is outside.
                        Err(Stop::Answered(reply)) if reply.outcome == Outcome::Refused => taking.refusal = Some(reply),
                        sent => return sent.map(Some),
                    },
                    Err(why) => taking.miss = Some(why),
                }
            }
            Some(_) => taking.miss = Some("their quote is only indicative".into()),
            None => {}
        }
        if taking.seen.len() >= LOOKS_MAX_QUOTES || taking.pinned.is_some() || self.now >= taking.until {
            let nothing = if taking.pinned.is_some() { "that quote is not live" } else { "they showed no firm quote" };
            return Err(taking
                .refusal
                .take()
                .map_or_else(|| no_deal("no_quote", taking.miss.as_deref().unwrap_or(nothing)), Stop::Answered));
        }
        Ok(None)
    }

    fn hit(
        &mut self,
        conv: ConvId,
        taking: &mut Taking,
        (quote, until): (Seq, Millis),
        price: Amount,
    ) -> Result<Signature, Stop> {
        let on_our_side = |price| [Side::Buy, Side::Sell].map(|side| (side == taking.side).then_some(price));
        let intent = Intent {
            conv,
            product: &taking.product,
            qty: taking.qty,
            prices: on_our_side(price),
            is_quote: false,
            until,
        };
        let risk = self.check_limits(&intent)?;
        if let Some(risk) = risk.as_ref().filter(|_| !taking.is_approved) {
            taking.is_approved = self.check_approval(&intent, risk.usd, on_our_side(taking.limit))?;
        }
        Ok(self.send(
            conv,
            if taking.side == Side::Buy { Verb::Mine } else { Verb::Yours },
            object! {"quote_seq": quote, "mark": taking.mark.clone()},
            risk,
        )?)
    }
}
