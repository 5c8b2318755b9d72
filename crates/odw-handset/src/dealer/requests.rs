//! Turning a client's request into frames, or into the reason why not.

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Json, Millis, Party, PublicKey, Side, State,
    message::{Presence, ToRelay},
    object,
    terms::Product,
    verb::{self, Verb},
};

use super::{
    ClientId, Dealer, Link, Output, Query, Stop, Ticket,
    exposure::market_of,
    jobs::{ANSWER_WAIT_MS, Job, Repeatable, Stage},
    limits::{Intent, refused},
    line::Line,
    sealing::INTEREST_KIND,
};
use crate::{
    Chore, Error,
    api::{self, Call, Close, Halt, Order, Outcome, Prices, Quote, Reply, Request, Setting, Span},
    settlement::products::with_settings,
};

/// How long a request waits for the link to come up, or for the directory.
const LINK_WAIT_MS: Millis = 5_000;
const CALL_WAIT_DEFAULT_MS: Millis = 3_000;
const WAIT_MAX_MS: Millis = 120_000;
/// How long an indicative quote is shown as live.
const INDICATIVE_MS: Millis = 60_000;
/// A line that idles for an hour closes, so a longer quote could not be kept.
const FIRM_MAX_MS: Millis = odw_protocol::limits::IDLE_MAX_MS;
/// A plaintext of this size fits a frame once it is padded, encrypted and in base64.
const SEALED_MAX_BYTES: usize = 2_600;
const ID_MAX_BYTES: usize = 200;

/// A request that has not started.
#[derive(Debug)]
pub struct Parked {
    ticket: Ticket,
    pub client: ClientId,
    order: Order,
    pub received_at: Millis,
    pub deadline: Millis,
    /// For a call, the look-up that it waits for and then its answer.
    pub query: Option<Query>,
    pub callee: Option<Result<PublicKey, Error>>,
}

impl Parked {
    pub fn new(ticket: Ticket, client: ClientId, order: Order, now: Millis) -> Self {
        Self { ticket, client, order, received_at: now, deadline: now + LINK_WAIT_MS, query: None, callee: None }
    }
}

pub fn wait_of(typed: Option<Span>, default: Millis) -> Result<Millis, Error> {
    let wait = typed.map_or(default, |span| span.0);
    if wait > WAIT_MAX_MS { Err(Error::usage(format!("the longest wait is {}", Span(WAIT_MAX_MS)))) } else { Ok(wait) }
}

impl Dealer {
    pub(super) fn unpark(&mut self) -> Result<(), DiskError> {
        std::mem::take(&mut self.parked).into_iter().try_for_each(|parked| self.receive_order(parked))
    }

    pub(super) fn receive_order(&mut self, mut parked: Parked) -> Result<(), DiskError> {
        let result = match self.is_ready(&mut parked) {
            Ok(false) => Err(Stop::Wait),
            Ok(true) => self.start(&mut parked),
            Err(error) => Err(error.into()),
        };
        match result {
            Ok(()) => {}
            Err(Stop::Wait) if self.now < parked.deadline => self.parked.push(parked),
            Err(Stop::Wait) => self.answer(
                parked.ticket,
                Err(Error::new("chain", "the chain's provider did not answer in time. Nothing was signed")),
            ),
            Err(Stop::Disk(error)) => return Err(error),
            Err(Stop::Failed(error)) => self.answer(parked.ticket, Err(error)),
            Err(Stop::Answered(reply)) => self.answer(parked.ticket, Ok(*reply)),
        }
        Ok(())
    }

    /// A handset that has just started first catches up, so that even a read sees what happened meanwhile.
    fn is_ready(&mut self, parked: &mut Parked) -> Result<bool, Error> {
        let is_read = parked.order.request.is_read();
        let is_exit = matches!(
            parked.order.request,
            Request::Off(_) | Request::Trust(_) | Request::Settle(_) | Request::Instruct(_)
        );
        match (&self.link, &parked.order.request) {
            // A halt needs neither the socket nor the ledger, and must not wait for them once relay time is known.
            (link, Request::Halt(Halt { line: None, .. })) if *link != Link::Starting => Ok(true),
            _ if self.now >= parked.deadline => Ok(true),
            (Link::Down(_), _) => Ok(is_read || is_exit),
            (Link::Starting | Link::CatchingUp, _) => Ok(false),
            (Link::Live, Request::Quote(_) | Request::Mine(_) | Request::Yours(_) | Request::Limits(_))
                if self.agent.as_ref().is_some_and(|agent| agent.awaits_heartbeat()) =>
            {
                Ok(false)
            }
            (Link::Live, Request::Agents(_)) => {
                if parked.query.replace(Query::Key(self.key.public())).is_none() {
                    // Each agent answers a heartbeat with a report, in about the time that the directory takes.
                    self.wards.next_beat = None;
                    self.beat();
                    self.wards.keys().into_iter().for_each(|agent| self.look_up(Query::Key(agent)));
                }
                Ok(!self.peers.is_waiting())
            }
            (Link::Live, Request::Call(call)) if parked.query.is_none() => {
                let query = Query::typed(&call.code)?;
                parked.query = Some(query.clone());
                self.look_up(query);
                Ok(false)
            }
            (Link::Live, Request::Call(_)) => Ok(parked.callee.is_some()),
            (Link::Live, Request::Pickup(_) | Request::Decline(_) | Request::Status(_)) => {
                Ok(!self.is_naming_a_caller())
            }
            (Link::Live, _) => Ok(true),
        }
    }

    fn is_naming_a_caller(&self) -> bool {
        self.peers.is_waiting()
            && self.lines.values().any(|line| !line.is_picked_up() && self.peers.is_asking_about(line.peer))
    }

    /// `Ok` means that a job or a reader will answer later.
    fn start(&mut self, parked: &mut Parked) -> Result<(), Stop> {
        let (waiter, order) = ((parked.ticket, parked.client), parked.order.clone());
        let repeatable = match &order.request {
            Request::Status(_) => return Err(self.status()?.into()),
            Request::Deals(deals) => return Err(self.deals(deals)?.into()),
            Request::Export(export) => return Err(self.export(export)?.into()),
            Request::Tail(tail) => return Ok(self.add_reader(waiter, tail)?),
            Request::Settle(settle) => return self.start_settle(parked.ticket, settle),
            Request::Limits(_) => {
                return Err(Reply { limits: self.limits_left()?, ..Reply::ok("These are the limits left.") }.into());
            }
            Request::Agents(_) => {
                return Err(
                    Reply { agents: Some(self.agent_views()?), ..Reply::ok("These are this desk's agents.") }.into()
                );
            }
            Request::Revoke(revoke) => return self.start_revoke(parked.ticket, &revoke.agent),
            Request::Instruct(instruct) => return Err(self.instruct(&instruct.document)?.into()),
            Request::PostAxe(_) | Request::PullAxe(_) if self.agent.is_some() => {
                return Ok(self.settings.check_is_desk()?);
            }
            Request::Who(_) | Request::Axes(_) | Request::Tape(_) | Request::PostAxe(_) | Request::PullAxe(_) => {
                self.outputs.push(Output::Chore(Some(parked.ticket), Chore::Network(Box::new(order.request))));
                return Ok(());
            }
            Request::Trust(_) => return Err(self.trust()?.into()),
            request => order.id.as_ref().map(|id| Repeatable { id: id.clone(), request: request.fingerprint() }),
        };
        if let Some(repeatable) = &repeatable
            && self.repeat(repeatable, waiter)?
        {
            return Ok(());
        }
        for (conv, stage) in self.act(&order.request, parked)? {
            let deadline = match &stage {
                Stage::Looking(taking) => taking.until,
                Stage::Calling(until) => *until,
                _ => self.now + ANSWER_WAIT_MS,
            };
            let job = Job { repeatable: repeatable.clone(), stage, waiters: vec![waiter], deadline };
            self.line(conv).jobs.push(job);
        }
        Ok(())
    }

    /// Answers a repeat with the first outcome, or joins it to the job that is still under way.
    fn repeat(&mut self, repeatable: &Repeatable, waiter: (Ticket, ClientId)) -> Result<bool, Stop> {
        let Repeatable { id, request } = repeatable;
        if id.is_empty() || id.len() > ID_MAX_BYTES {
            return Err(Error::usage(format!("an id is 1 to {ID_MAX_BYTES} bytes")).into());
        }
        let reused = |first: &str| {
            Error::new("id_reused", format!("this id was used for another request, so nothing was sent: {first}"))
        };
        if let Some((first, reply)) = self.ledger.request(id)? {
            if first != *request {
                return Err(reused(&reply.message).into());
            }
            let deal = reply.deal.as_ref().map(|deal| self.ledger.deal(&deal.deal_id)).transpose()?.flatten();
            let line = reply.line.as_ref().map(|line| self.view(line.conv)).transpose()?;
            let reply = deal.map_or(Ok(reply), |deal| self.dealt(deal))?;
            return Err(Reply { line, repeated: true, ..reply }.into());
        }
        let deadline = self.now + ANSWER_WAIT_MS;
        let mut jobs = self.lines.values_mut().flat_map(|line| line.jobs.iter_mut().map(|job| (line.conv, job)));
        let Some((conv, job)) = jobs.find(|(_, job)| job.repeatable.as_ref().is_some_and(|first| first.id == *id))
        else {
            return Ok(false);
        };
        if job.repeatable.as_ref().is_some_and(|first| first.request != *request) {
            return Err(reused("it is still under way").into());
        }
        if job.waiters.is_empty() {
            job.deadline = deadline;
        }
        job.waiters.push(waiter);
        self.touched.insert(conv);
        Ok(true)
    }

    fn act(&mut self, request: &Request, parked: &mut Parked) -> Result<Vec<(ConvId, Stage)>, Stop> {
        if self.link != Link::Live && !matches!(request, Request::Off(_) | Request::Halt(_)) {
            let cause = if let Link::Down(cause) = &self.link { cause } else { "the relay is slow to answer" };
            return Err(Error::new("offline", format!("{cause}. Nothing was sent; `odw status` shows the link")).into());
        }
        let rings_for_us = |line: &Line| line.us == Party::Callee && !line.is_picked_up();
        let (conv, verb, body) = match request {
            Request::Call(call) => return Ok(vec![self.start_call(call, parked)?]),
            Request::Quote(quote) => return Ok(vec![self.start_quote(quote, parked)?]),
            Request::Mine(mine) => return Ok(vec![self.start_take(parked, &mine.take, Side::Buy, mine.max_price)?]),
            Request::Yours(yours) => {
                return Ok(vec![self.start_take(parked, &yours.take, Side::Sell, yours.min_price)?]);
            }
            Request::Off(off) => match &off.line {
                Some(line) => {
                    let conv = self.find_line(line, Line::is_picked_up)?;
                    self.drop_parked_quotes(Some(conv));
                    (conv, Verb::Off, object! {})
                }
                None => {
                    self.drop_parked_quotes(None);
                    return self.start_pulling_all();
                }
            },
            Request::Halt(halt) => return self.start_halt(parked.ticket, halt),
            Request::Pickup(pickup) => {
                let conv = self.check_trusted().and_then(|()| self.find_line(&pickup.line, rings_for_us))?;
                return Ok(vec![self.start_pickup(conv, pickup.print)?]);
            }
            Request::Decline(close) => self
                .find_line(&close.line, rings_for_us)
                .and_then(|conv| Ok((conv, Verb::Decline, self.parting(conv, close)?)))?,
            Request::End(close) => self
                .find_line(&close.line, |_| true)
                .and_then(|conv| Ok((conv, Verb::End, self.parting(conv, close)?)))?,
            Request::Presence(presence) => return Err(self.show_presence(presence)?.into()),
            Request::Checking(on) => (self.find_line(&on.line, Line::is_picked_up)?, Verb::Checking, object! {}),
            Request::Chat(chat) => {
                (self.find_line(&chat.line, Line::is_picked_up)?, Verb::Chat, object! {"text": chat.text.as_str()})
            }
            Request::Done(on) => {
                let conv =
                    self.check_trusted().and_then(|()| self.find_line(&on.line, |line| line.round().is_some()))?;
                return Ok(vec![(conv, Stage::Sent { sig: self.send_done(conv)?, verb: Verb::Done, linger: 0 })]);
            }
            Request::Confirm(confirm) if confirm.accept_differences && self.agent.is_some() => {
                return Err(refused("terms", "an agent signs only the terms of the quote that was hit"));
            }
            Request::Confirm(confirm) => {
                let conv =
                    self.check_trusted().and_then(|()| self.find_line(&confirm.line, |line| line.round().is_some()))?;
                let sig = self.send_confirm(conv, confirm.accept_differences)?;
                return Ok(vec![(conv, Stage::Sent { sig, verb: Verb::Confirm, linger: 0 })]);
            }
            _ => unreachable!("`start` answers the rest"),
        };
        Ok(vec![(conv, Stage::Sent { sig: self.send(conv, verb, body, None)?, verb, linger: 0 })])
    }

    /// What we show of ourselves in a CALL or a PICKUP.
    fn greeting(&self, sealed: bool, print: bool) -> Json {
        object! {
            "relay_pk": self.relay.key(),
            "mandate": self.agent.as_ref().map(|agent| agent.papers.policy.mandate.clone()),
            "x25519_pk": sealed.then(|| self.key.x25519_public()),
            "print": (sealed && print).then_some(true),
        }
    }

    fn start_pickup(&mut self, conv: ConvId, print: bool) -> Result<(ConvId, Stage), Stop> {
        self.check_may_talk(self.lines[&conv].peer, &self.instrument(conv))?;
        let line = &self.lines[&conv];
        if line.sealed && !line.is_picked_up() && self.line_key(line).is_none() {
            self.send(conv, Verb::Decline, object! {"reason": "unsound key"}, None)?;
            return Err(Error::new(
                "bad_key",
                "they showed a key under which the line would not be secret, so the call is declined",
            )
            .into());
        }
        let has_more = line.sealed && line.transcript.as_ref().is_some_and(|transcript| transcript.call().more);
        let sig = self.send(conv, Verb::Pickup, self.greeting(line.sealed, print), None)?;
        Ok((conv, Stage::Sent { sig, verb: Verb::Pickup, linger: if has_more { CALL_WAIT_DEFAULT_MS } else { 0 } }))
    }

    /// The body of a DECLINE or an END. Those are never sealed, so on a sealed line the reason goes ahead as chat.
    fn parting(&mut self, conv: ConvId, close: &Close) -> Result<Json, Error> {
        match close.reason.clone() {
            Some(_) if self.lines[&conv].sealed && !self.lines[&conv].is_picked_up() => Ok(object! {}),
            Some(reason) if self.lines[&conv].sealed => {
                self.send(conv, Verb::Chat, object! {"text": reason}, None).map(|_| object! {})
            }
            reason => Ok(object! {"reason": reason}),
        }
    }

    fn show_presence(&mut self, asked: &api::Presence) -> Result<Reply, Error> {
        let presence = match &asked.typing {
            Some(line) => Presence {
                conv: Some(self.find_line(line, Line::is_picked_up)?),
                typing: Some(true),
                ..Presence::default()
            },
            None => Presence { away: Some(asked.away), ..Presence::default() },
        };
        self.is_away = presence.away.unwrap_or(self.is_away);
        self.outputs.push(Output::Send(ToRelay::Presence(presence)));
        Ok(Reply::ok(if asked.typing.is_some() {
            "You show as typing."
        } else if asked.away {
            "You show as AWAY."
        } else {
            "You no longer show as away."
        }))
    }

    fn start_call(&mut self, call: &Call, parked: &mut Parked) -> Result<(ConvId, Stage), Stop> {
        self.check_trusted()?;
        let callee = parked
            .callee
            .clone()
            .unwrap_or_else(|| Err(Error::new("offline", "the relay's directory did not answer; nothing was sent")))?;
        if callee == self.key.public() {
            return Err(Error::new("unknown_callee", "that is your own code; call someone else").into());
        }
        let (instrument, linger) = (call.instrument.as_str(), wait_of(call.wait, CALL_WAIT_DEFAULT_MS)?);
        let product =
            with_settings(&Product::default(), &call.set, instrument, self.settings.chain.as_ref(), self.relay_now())?;
        self.check_may_talk(callee, instrument)?;
        let asks_the_same = |line: &&Line| {
            let is_ours = line.us == Party::Caller
                && line.ward.is_none()
                && line.peer == callee
                && !line.is_closed()
                && line.round().is_none();
            is_ours
                && line.instrument.as_ref() == Some(&call.instrument)
                && line.product.as_ref() == Some(&product)
                && (line.qty, line.sealed) == (call.qty.map(|qty| qty.0), call.sealed)
        };
        if let Some(line) = self.lines.values().filter(|_| call.reuse).find(asks_the_same) {
            return Ok((line.conv, Stage::Calling(self.now + linger)));
        }
        self.check_can_settle(parked, callee, instrument, &product)?;
        let (qty, side) =
            (call.qty.map(|qty| qty.0), call.side.map(|side| if side == Side::Buy { "BUY" } else { "SELL" }));
        let (mut body, interest) = (
            self.greeting(call.sealed, call.print),
            object! {"qty": qty, "side": side, "product": product.on_the_wire()},
        );
        let has_more = call.sealed && (interest != object! {} || call.note.is_some());
        let interest_due = has_more.then(|| object! {"kind": INTEREST_KIND, "text": call.note.clone().unwrap_or_default(), "interest": interest.clone()});
        if interest_due.as_ref().is_some_and(|chat| chat.to_string().len() > SEALED_MAX_BYTES) {
            return Err(
                Error::new("too_large", "the note and terms are too long for a sealed line; nothing was sent").into()
            );
        }
        body =
            body.merge(object! {"callee": callee, "instrument": call.instrument.as_str()}).merge(match call.sealed {
                true => object! {"sealed": true, "more": has_more.then_some(true)},
                false => interest.merge(object! {"note": call.note.clone()}),
            });
        let (conv, token) = (ConvId(self.draw()), ConvId(self.draw()).to_string());
        let line = Line::new(conv, Party::Caller, callee, Some(call.instrument.clone()), Some(product));
        self.lines.insert(conv, Line { qty, sealed: call.sealed, interest_due, token, ..line });
        let sig = self.send(conv, Verb::Call, body, None).inspect_err(|_| drop(self.lines.remove(&conv)))?;
        Ok((conv, Stage::Sent { sig, verb: Verb::Call, linger }))
    }

    fn start_quote(&mut self, typed: &Quote, parked: &mut Parked) -> Result<(ConvId, Stage), Stop> {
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
    fn drop_parked_quotes(&mut self, conv: Option<ConvId>) {
        for parked in std::mem::take(&mut self.parked) {
            match &parked.order.request {
                Request::Quote(quote)
                    if conv.is_none() || self.find_line(&quote.line, Line::is_picked_up).ok() == conv =>
                {
                    self.answer(
                        parked.ticket,
                        Err(Error::new("withdrawn", "the quote was withdrawn before it was sent")),
                    );
                }
                _ => self.parked.push(parked),
            }
        }
    }

    fn start_pulling_all(&mut self) -> Result<Vec<(ConvId, Stage)>, Stop> {
        match self.pull_all_quotes() {
            pulled if pulled.is_empty() => Err(Reply::ok("You have no live quote.").into()),
            pulled => {
                Ok(pulled.iter().map(|&(conv, sig)| (conv, Stage::PullingAll { sig, count: pulled.len() })).collect())
            }
        }
    }

    fn trust(&mut self) -> Result<Reply, DiskError> {
        if self.fault.take().is_none() {
            return Ok(Reply::ok("The relay has not been caught in a fault."));
        }
        self.touched.extend(self.lines.keys());
        for conv in self.lines.values().filter(|line| line.spoiled).map(|line| line.conv).collect::<Vec<_>>() {
            self.gaps.remove(&conv);
            // The END is a courtesy to the other side. What else was out is not sent again, and its fate stays unknown.
            if self.lines[&conv].ward.is_none() {
                let _ = self.send(conv, Verb::End, object! {}, None);
            }
            let line = self.line(conv);
            let (end, jobs) = (std::mem::take(&mut line.outbox).pop(), std::mem::take(&mut line.jobs));
            line.abandoned = true;
            self.outputs.extend(end.map(|end| Output::Send(ToRelay::Frame(end.frame))));
            for job in jobs {
                let message =
                    "It was sent on a line that the relay spoiled, so the OUTCOME IS UNKNOWN. Ask the other side.";
                self.finish(conv, job, Reply::not(Outcome::Unknown, "relay_fault", message).into())?;
            }
        }
        self.ledger.set_fact("fault", &self.fault)?;
        Ok(Reply::ok("Dealing again. The lines that the relay spoiled are given up; their frames are kept."))
    }

    fn check_trusted(&self) -> Result<(), Error> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(Error::new("relay_fault", fault)))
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
            _ if line.halted => {
                return Err(Reply::not(Outcome::Refused, "halted", "Your side is halted. Nothing was sent.").into());
            }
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
        self.check_can_settle(parked, line.peer, &instrument, &product)?;
        self.await_price(parked, &market_of(&instrument, &product)).map(|()| product)
    }

    /// The open line that `typed` names: a line's whole id, a counterparty's code, or the start of an id. Among several,
    /// those for which the command makes sense win.
    pub(super) fn find_line(&mut self, typed: &str, fits: impl Fn(&Line) -> bool) -> Result<ConvId, Error> {
        self.find_any_line(typed, false, fits)
    }

    /// The same, and with `watched` among our agents' lines too.
    pub(super) fn find_any_line(
        &mut self,
        typed: &str,
        watched: bool,
        fits: impl Fn(&Line) -> bool,
    ) -> Result<ConvId, Error> {
        let (typed, is_open) =
            (typed.trim().to_ascii_lowercase(), |line: &&Line| !line.is_closed() && (watched || line.ward.is_none()));
        if let Some(line) = typed.parse().ok().and_then(|conv| self.lines.get(&conv)).filter(is_open) {
            return Ok(line.conv);
        }
        let open: Vec<_> = self.lines.values().filter(is_open).map(|line| (line.conv, line.peer, fits(line))).collect();
        // A caller chooses its line's id, so a code that we know is never read as the start of one.
        let (mut found, may_be_id) = (Vec::new(), typed.len() >= 4 && !self.ledger.knows_code(&typed)?);
        for (conv, peer, fits) in open {
            if self.name(peer)?.eq_ignore_ascii_case(&typed) || may_be_id && conv.to_string().starts_with(&typed) {
                found.push((conv, fits));
            }
        }
        if found.iter().any(|(_, fits)| *fits) {
            found.retain(|(_, fits)| *fits);
        }
        match found[..] {
            [(conv, _)] => Ok(conv),
            [] => Err(Error::new(
                "no_such_line",
                format!("no open line is `{typed}`; `odw status` lists them, and `odw call` opens one"),
            )),
            _ => {
                let ids: Vec<_> = found.iter().take(10).map(|(conv, _)| conv.short()).collect();
                Err(Error::new(
                    "ambiguous",
                    format!("`{typed}` is {} lines; name one by its id: {}", found.len(), ids.join(", ")),
                ))
            }
        }
    }
}
