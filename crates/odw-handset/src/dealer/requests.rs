//! Taking a client's request: waiting until it can start, answering a repeat, and passing it to what carries it out.

use odw_disk::DiskError;
use odw_protocol::{ConvId, Millis, Party, PublicKey, Side, object, verb::Verb};

use super::{
    ClientId, Dealer, Link, Output, Query, Stop, Tag,
    jobs::{ANSWER_WAIT_MS, Job, Repeatable, Stage},
    limits::refused,
    line::Line,
    take::marked,
};
use crate::{
    Chore, Error,
    api::{Halt, Order, Reply, Request, Span},
};

/// How long a request waits for the link to come up, or for the directory.
const LINK_WAIT_MS: Millis = 5_000;
const WAIT_MAX_MS: Millis = 120_000;
const ID_MAX_BYTES: usize = 200;

/// A request that has not started.
#[derive(Debug)]
pub struct Parked {
    pub tag: Tag,
    pub client: ClientId,
    pub order: Order,
    pub received_at: Millis,
    pub deadline: Millis,
    /// For a call, the look-up that it waits for and then its answer.
    pub query: Option<Query>,
    pub callee: Option<Result<PublicKey, Error>>,
}

impl Parked {
    pub fn new(tag: Tag, client: ClientId, order: Order, now: Millis) -> Self {
        Self { tag, client, order, received_at: now, deadline: now + LINK_WAIT_MS, query: None, callee: None }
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
                parked.tag,
                Err(Error::new("chain", "the chain's provider did not answer in time. Nothing was signed")),
            ),
            Err(Stop::Disk(error)) => return Err(error),
            Err(Stop::Failed(error)) => self.answer(parked.tag, Err(error)),
            Err(Stop::Answered(reply)) => self.answer(parked.tag, Ok(*reply)),
        }
        Ok(())
    }

    /// A handset that has just started first catches up, so that even a read sees what happened meanwhile.
    fn is_ready(&mut self, parked: &mut Parked) -> Result<bool, Error> {
        let is_read = parked.order.request.is_read();
        let is_exit = matches!(
            parked.order.request,
            Request::Off(_) | Request::Trust(_) | Request::Settle(_) | Request::TaskAct(_) | Request::Instruct(_)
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
            (Link::Live, Request::Status(_)) => {
                // Nothing announces a reinstatement, so a bar is checked again before it is reported.
                if parked.query.is_none() && self.own_bar().is_ok_and(|bar| bar.is_some()) {
                    self.look_up(parked.query.insert(Query::Key(self.key.public())).clone());
                }
                Ok(!self.is_naming_a_caller() && parked.query.is_some() == parked.callee.is_some())
            }
            (Link::Live, Request::Pickup(_) | Request::Decline(_)) => Ok(!self.is_naming_a_caller()),
            (Link::Live, _) => Ok(true),
        }
    }

    fn is_naming_a_caller(&self) -> bool {
        self.peers.is_waiting()
            && self.lines.values().any(|line| !line.is_picked_up() && self.peers.is_asking_about(line.peer))
    }

    /// `Ok` means that a job or a reader will answer later.
    fn start(&mut self, parked: &mut Parked) -> Result<(), Stop> {
        let (waiter, order) = ((parked.tag, parked.client), parked.order.clone());
        let repeatable = match &order.request {
            Request::Status(_) => return Err(self.status()?.into()),
            Request::Deals(deals) => return Err(self.deals(deals)?.into()),
            Request::Export(export) => return Err(self.export(export)?.into()),
            Request::Transcript(on) => return Err(self.transcript(&on.line)?.into()),
            Request::Tail(tail) => return Ok(self.add_reader(waiter, tail)?),
            Request::Settle(settle) => return self.start_settle(parked.tag, settle),
            Request::Limits(_) => {
                return Err(Reply { limits: self.limits_left()?, ..Reply::ok("These are the limits left.") }.into());
            }
            Request::Agents(_) => {
                return Err(
                    Reply { agents: Some(self.agent_views()?), ..Reply::ok("These are this desk's agents.") }.into()
                );
            }
            Request::Revoke(revoke) => return self.start_revoke(parked.tag, &revoke.agent),
            Request::Instruct(instruct) => return Err(self.instruct(&instruct.document)?.into()),
            Request::PostAxe(_) | Request::PullAxe(_) if self.agent.is_some() => {
                return Ok(self.settings.check_is_desk()?);
            }
            Request::Ping(_)
            | Request::Who(_)
            | Request::Axes(_)
            | Request::Tape(_)
            | Request::PostAxe(_)
            | Request::PullAxe(_) => {
                self.outputs.push(Output::Chore(Some(parked.tag), Chore::Network(Box::new(order.request))));
                return Ok(());
            }
            Request::Trust(_) => return Err(self.trust()?.into()),
            Request::TaskAct(act) => return self.start_task_act(parked.tag, act),
            Request::RequestSign(_)
            | Request::TaskHire(_)
            | Request::GetNonce(_)
            | Request::Register(_)
            | Request::RecoverToken(_)
            | Request::ListContract(_)
            | Request::ListVerifier(_)
            | Request::SearchTraders(_)
            | Request::SearchContracts(_)
            | Request::SearchVerifiers(_) => {
                self.outputs.push(Output::Clerk(parked.tag, parked.client, Box::new(order.request)));
                return Ok(());
            }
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
    fn repeat(&mut self, repeatable: &Repeatable, waiter: (Tag, ClientId)) -> Result<bool, Stop> {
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
            let dealt = self.ledger.deal(&self.ledger.fact::<String>(&marked(&self.mark_of(id)))?)?;
            return dealt.map_or(Ok(false), |deal| Err(Reply { repeated: true, ..self.dealt(deal)? }.into()));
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
            Request::Halt(halt) => return self.start_halt(parked.tag, halt),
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
}
