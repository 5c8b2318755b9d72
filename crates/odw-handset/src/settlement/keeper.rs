//! The keeper: it follows each confirmed deal on chain, and opens, funds, settles, claims and refunds unattended.
//!
//! It puts money up only within the operator's escrow limit, or when a person says so. Whatever brings money back, it
//! does without asking.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use odw_chain::{
    Address, At, B256, Block, Bytes, Follower, Hermes, Milestone, Phase, Position, Rpc, Sender, Tick, Ticket,
    Transaction, U256, Wallet,
};
use odw_protocol::{Side, Tid};
use tokio::sync::mpsc;

use super::{
    Balances, ChainSettings, Need,
    plan::{Move, Step},
    task_plan::Wish,
};
use crate::{
    Error,
    api::{Deal, Progress, Reply, Settle, TaskAct},
    dealer::{self, Input},
    tasks::{Clerk, Docket},
};

/// The pause between rounds: on a local chain, while a deal is on the move, and while all wait for expiry.
const PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_secs(2), Duration::from_secs(30)];
/// How long the other side's keeper is given for a step that is its to send first: locally, and on a real chain.
const COURTESY: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(45)];
/// A step that simulates well and keeps failing in blocks is not sent more often than this without a person.
pub const STEP_MAX_SENDS: u32 = 5;

/// Work for the keeper.
#[derive(Debug)]
pub enum Errand {
    /// Deals to see through, or that have gained a signature.
    Keep(Vec<Deal>),
    /// Check what a deal would rely on.
    Survey(Need),
    /// A person's `odw settle`, to answer under this tag.
    Settle(dealer::Tag, Box<Deal>, Settle),
    /// Likewise, an action on a task.
    Act(dealer::Tag, Box<Deal>, TaskAct),
}

/// What the keeper tells the dealer.
#[derive(Debug)]
pub enum Report {
    /// The deal with this `deal_id` has moved on.
    Progress(String, Box<Progress>),
    /// A side's checked signature of that deal's ticket, given by hand.
    Signature(String, Side, Bytes),
    /// The answer to [`Errand::Survey`].
    Survey(Need, Result<Balances, Error>),
    /// The answer to [`Errand::Settle`] or [`Errand::Act`], about that deal.
    Answer(dealer::Tag, String, Box<Result<Reply, Error>>),
}

/// A deal in the keeper's care.
#[derive(Debug, Clone)]
pub struct Case {
    deal_id: String,
    struck_at: u64,
    pub counterparty: odw_protocol::PublicKey,
    /// What a person has asked of a task, while it is being sent.
    pub wish: Option<Wish>,
    /// Whether something that a person must mend stands in the way of the next step.
    pub is_blocked: bool,
    pub side: Side,
    pub ticket: Ticket,
    pub signatures: [Option<Bytes>; 2],
    pub position: Position,
    /// Why the position could not be read at the last look.
    unread: Option<Error>,
    pub progress: Progress,
    reported: Progress,
    /// The step in hand, since when, and how often it has been sent.
    due: Option<(String, Instant, u32)>,
    /// The block at which there was first nothing left to do.
    done_at: Option<u64>,
}

impl Case {
    fn stall(&mut self, error: &Error) {
        (self.progress.next, self.progress.needs_you) = (error.message.clone(), true);
    }
}

type FirstTick = Result<Option<Tick>, Error>;

pub struct Keeper {
    pub(super) chain: ChainSettings,
    pub(super) rpc: Rpc,
    pub(super) hermes: Hermes,
    /// The linked wallet.
    pub(super) address: Address,
    /// `None` for an outside wallet, whose owner sends each step.
    pub(super) sender: Option<Sender>,
    pub(super) cases: BTreeMap<Tid, Case>,
    pub(super) feeds_checked: BTreeMap<B256, Instant>,
    /// Hermes' last answer about each feed and expiry.
    ticks: BTreeMap<(B256, u64), (Instant, FirstTick)>,
    follower: Follower,
    /// The head up to which every case's trail has been read.
    followed: Option<B256>,
    pub(super) clerk: Arc<Clerk>,
    /// A verifier's jobs, which share the wallet.
    docket: Option<Docket>,
}

impl Keeper {
    pub fn new(
        chain: ChainSettings,
        address: Address,
        wallet: Option<Wallet>,
        folder: &Path,
        clerk: Arc<Clerk>,
    ) -> Result<Self, Error> {
        let rpc = chain.provider()?;
        Ok(Self {
            sender: wallet.map(|wallet| chain.sender(rpc.clone(), wallet, folder)),
            follower: Follower::new(rpc.clone(), chain.confirmations),
            hermes: chain.price_service()?,
            docket: Docket::of(&clerk, &chain, &rpc, address),
            chain,
            rpc,
            address,
            cases: BTreeMap::new(),
            feeds_checked: BTreeMap::new(),
            ticks: BTreeMap::new(),
            followed: None,
            clerk,
        })
    }

    pub async fn run(mut self, mut errands: mpsc::UnboundedReceiver<Errand>) {
        let mut next_round = tokio::time::Instant::now();
        loop {
            tokio::select! {
                errand = errands.recv() => match errand {
                    None => return,
                    Some(Errand::Keep(deals)) => {
                        // A deal on another chain or wallet waits, untouched, for a profile that is set to it again.
                        for deal in deals {
                            if let Err(error) = self.adopt(&deal) && let Some(settlement) = deal.settlement {
                                let progress = Progress { next: error.message, needs_you: true, ..settlement.progress };
                                self.report(Report::Progress(deal.deal_id, Box::new(progress))).await;
                            }
                        }
                        next_round = tokio::time::Instant::now();
                    }
                    Some(Errand::Survey(need)) => {
                        let found = self.survey(&need).await;
                        self.report(Report::Survey(need, found)).await;
                    }
                    Some(Errand::Settle(tag, deal, asked)) => {
                        let answer = self.settle_by_hand(&deal, &asked).await;
                        self.report_progress().await;
                        self.report(Report::Answer(tag, deal.deal_id, Box::new(answer))).await;
                    }
                    Some(Errand::Act(tag, deal, asked)) => {
                        let answer = self.act_on_task(&deal, &asked).await;
                        self.report_progress().await;
                        self.report(Report::Answer(tag, deal.deal_id, Box::new(answer))).await;
                    }
                },
                () = tokio::time::sleep_until(next_round), if !self.cases.is_empty() || self.docket.is_some() => {
                    if let Some((docket, sender)) = self.docket.as_mut().zip(self.sender.as_ref()) {
                        docket.round(sender).await;
                    }
                    if let Err(error) = self.round().await {
                        for case in self.cases.values_mut().filter(|case| case.done_at.is_none()) {
                            case.stall(&error);
                        }
                    }
                    self.report_progress().await;
                    let is_quiet = self.docket.is_none() && self.cases.values().all(|case| case.due.is_none() && (case.position.phase == Phase::Active && case.ticket.task().is_none() || case.done_at.is_some()));
                    next_round = tokio::time::Instant::now() + PAUSES[if self.rpc.is_local() { 0 } else { 1 + usize::from(is_quiet) }];
                }
            }
        }
    }

    pub(super) async fn report(&self, report: Report) {
        let _ = self.clerk.mail.send(Input::Keeper(report).into()).await;
    }

    async fn report_progress(&mut self) {
        let changed = self.cases.values_mut().filter(|case| case.progress != case.reported);
        let reports: Vec<_> = (changed.map(|case| {
            case.reported = case.progress.clone();
            Report::Progress(case.deal_id.clone(), Box::new(case.progress.clone()))
        }))
        .collect();
        for report in reports {
            self.report(report).await;
        }
        self.cases.retain(|_, case| !case.progress.finished);
    }

    pub(super) fn adopt(&mut self, deal: &Deal) -> Result<Tid, Error> {
        let (ticket, settlement) = deal
            .ticket()?
            .zip(deal.settlement.as_ref())
            .ok_or_else(|| Error::new("no_settlement", "this deal does not settle on chain"))?;
        let wallet = ticket.wallets[deal.side as usize];
        if (ticket.chain_id, wallet) != (self.chain.chain_id, self.address) {
            return Err(Error::new(
                "chain",
                format!(
                    "This deal settles on chain {} by wallet {wallet}, and the profile no longer does",
                    ticket.chain_id
                ),
            ));
        }
        let tid = ticket.tid;
        let case = self.cases.entry(tid).or_insert_with(|| Case {
            deal_id: deal.deal_id.clone(),
            struck_at: deal.at / 1000,
            counterparty: deal.counterparty,
            wish: None,
            is_blocked: false,
            side: deal.side,
            ticket,
            signatures: [None, None],
            position: Position::default(),
            unread: None,
            progress: settlement.progress.clone(),
            reported: settlement.progress.clone(),
            due: None,
            done_at: None,
        });
        case.signatures = settlement.signatures.clone();
        self.followed = None;
        Ok(tid)
    }

    pub(super) fn case(&mut self, tid: Tid) -> &mut Case {
        self.cases.get_mut(&tid).expect("a case is adopted before it is used")
    }

    /// Reads every deal at one block. Returns that block, and whether a transaction may be sent on what it shows.
    pub(super) async fn look(&mut self) -> Result<(Block, bool), Error> {
        if self.followed.is_none() {
            self.rpc.check_chain(self.chain.chain_id).await?;
        }
        // First, so that the block read next includes whatever we last sent.
        let is_clear = match &self.sender {
            Some(sender) => sender.is_clear().await?,
            None => false,
        };
        let head = self.rpc.block(At::Latest).await?;
        if self.followed != Some(head.hash) {
            for case in self.cases.values_mut() {
                let read = case.ticket.position(&self.rpc, At::Number(head.number)).await;
                case.unread = read.map(|position| case.position = position).err().map(Error::from);
            }
            // The trail is for the record. Money must not wait on a provider that will not serve logs.
            if self.follow(&head).await.is_ok_and(|is_caught_up| is_caught_up)
                && self.cases.values().all(|case| case.unread.is_none())
            {
                self.followed = Some(head.hash);
            }
        }
        self.weigh(&head);
        Ok((head, is_clear))
    }

    /// Decides afresh which unfunded deals fit the escrow limit, oldest first, beside all that is put up or insisted on.
    fn weigh(&mut self, head: &Block) {
        self.recall_spent_consent(head);
        let mut cases: Vec<_> = self.cases.values_mut().collect();
        let is_open_to_choice =
            |case: &Case| case.is_unfunded(head) && !case.progress.insisted && case.unread.is_none();
        cases.sort_by_key(|case| (is_open_to_choice(case), !case.progress.authorised, case.struck_at));
        let mut committed = BTreeMap::<Address, U256>::new();
        for case in cases {
            let (deposit, is_choice) = (case.deposit(), is_open_to_choice(case));
            let total = committed.entry(deposit.token).or_default();
            let with_this = total.saturating_add(deposit.units);
            let limit = self.chain.token_at(deposit.token).and_then(|(_, token)| token.escrow_limit);
            let fits = limit.is_some_and(|limit| odw_chain::amount_of(with_this, deposit.decimals) <= limit);
            case.progress.authorised =
                if is_choice { fits } else { case.progress.authorised || case.progress.insisted };
            case.progress.was_authorised |= case.progress.authorised;
            if case.is_committed(head) || case.unread.is_some() {
                *total = with_this;
            }
        }
    }

    /// A token's approval names no deal, so the other side can open any that we have signed with it. What a person let
    /// the keeper put up is then used, and they are asked again.
    fn recall_spent_consent(&mut self, head: &Block) {
        let is_unasked = |case: &&mut Case| {
            case.ticket.needs_signatures()
                && case.position.funded[case.side as usize]
                && !case.progress.was_authorised
                && !case.progress.insisted
        };
        let spent: Vec<_> = (self.cases.values_mut().filter(is_unasked))
            .map(|case| {
                case.progress.was_authorised = true;
                case.allowance()
            })
            .collect();
        for case in self.cases.values_mut().filter(|case| spent.contains(&case.allowance()) && case.is_unfunded(head)) {
            case.progress.insisted = false;
        }
    }

    async fn follow(&mut self, head: &Block) -> Result<bool, Error> {
        for case in self.cases.values_mut().filter(|case| case.progress.read_to.is_none()) {
            case.progress.read_to = Some(self.follower.cursor_before(case.struck_at.saturating_sub(600)).await?);
        }
        let cursors = self.cases.values().filter_map(|case| case.progress.read_to);
        let (Some(cursor), tids) =
            (cursors.min_by_key(|cursor| cursor.number), Vec::from_iter(self.cases.keys().copied()))
        else {
            return Ok(true);
        };
        let batch = self.follower.poll(cursor, head, Some(&tids)).await?;
        for Case { ticket, progress, .. } in self.cases.values_mut() {
            progress.trail.retain(|fact| fact.block <= batch.above);
            progress.trail.extend(
                batch.sightings.iter().filter(|seen| seen.tid() == ticket.tid).filter_map(|seen| seen.fact_of(ticket)),
            );
            progress.read_to = Some(batch.cursor);
        }
        Ok(batch.is_caught_up)
    }

    async fn round(&mut self) -> Result<(), Error> {
        let (head, mut is_clear) = self.look().await?;
        for tid in Vec::from_iter(self.cases.keys().copied()) {
            let planned = self.review(tid, &head).await;
            let Ok(Some(planned)) = planned.inspect_err(|error| self.case(tid).stall(error)) else {
                continue;
            };
            let courtesy =
                if planned.is_theirs_first { COURTESY[usize::from(!self.rpc.is_local())] } else { Duration::ZERO };
            let (has_key, id, case) = (self.sender.is_some(), tid.short(), self.case(tid));
            let (_, since, sends) = case.due.as_ref().expect("`review` notes each step");
            let obstacle = match () {
                () if !has_key => {
                    Some(format!("Your wallet must {}; `odw settle {id}` shows the transaction", planned.what))
                }
                () if case.is_unfunded(&head) && !case.progress.authorised => {
                    Some(format!("This deal is beyond your escrow limit, so it waits for `odw settle {id} --send`"))
                }
                () if planned.needs_a_person => Some(format!("`odw settle {id} --send` will {}", planned.what)),
                () if *sends >= STEP_MAX_SENDS => {
                    Some(format!("The step to {} keeps failing; `odw settle {id} --send` tries again", planned.what))
                }
                () if is_clear && since.elapsed() >= courtesy => {
                    let sent = self.send(tid, planned.call).await;
                    is_clear = self.sender_is_idle();
                    sent.err().map(|error| format!("Cannot {}: {error}", planned.what))
                }
                () => None,
            };
            if let Some(obstacle) = obstacle {
                let progress = &mut self.case(tid).progress;
                (progress.next, progress.needs_you) = (obstacle, true);
            }
        }
        Ok(())
    }

    fn sender_is_idle(&self) -> bool {
        self.sender.as_ref().is_some_and(Sender::is_idle)
    }

    pub(super) async fn send(&mut self, tid: Tid, call: Transaction) -> Result<B256, Error> {
        let no_key = || {
            Error::new("outside_wallet", "your wallet is an outside one, so it must send this itself; leave out --send")
        };
        let hash = self.sender.as_ref().ok_or_else(no_key)?.send(call).await?;
        if let Some((_, _, sends)) = &mut self.case(tid).due {
            *sends += 1;
        }
        Ok(hash)
    }

    /// Brings a deal's progress up to date, and returns the transaction that it needs next, if any.
    pub(super) async fn review(&mut self, tid: Tid, head: &Block) -> Result<Option<Move>, Error> {
        let case = self.case(tid);
        let deposit = case.unread.clone().map_or(Ok(case.deposit()), Err)?;
        let Case { position, side, .. } = *case;
        let payout = case
            .ticket
            .payouts(position.price)
            .filter(|_| position.phase == Phase::Settled)
            .map(|payouts| payouts[side as usize]);
        case.progress.payout = payout.map(|units| odw_chain::amount_of(units, deposit.decimals));
        case.progress.stage = match position.phase {
            _ if case.ticket.task().is_some() => position.task.stage,
            Phase::Absent => Milestone::Confirmed,
            Phase::Open if position.funded.contains(&true) => Milestone::Funded,
            Phase::Open => Milestone::Opened,
            Phase::Active => Milestone::Active,
            Phase::Settled
                if position.owed[side as usize].is_zero() && payout.is_some_and(|units| !units.is_zero()) =>
            {
                Milestone::Claimed
            }
            Phase::Settled => Milestone::Settled,
            Phase::Cancelled => Milestone::Cancelled,
            Phase::Void => Milestone::Void,
        };
        case.wish.take_if(|wish| wish.is_met(&position.task, side));
        let snapshot = case.clone();
        let step = self.plan(&snapshot, head).await?;
        let is_caught_up = self.followed == Some(head.hash);
        let case = self.case(tid);
        case.done_at = matches!(step, Step::Done(_)).then(|| case.done_at.unwrap_or(head.number));
        case.progress.done = case.done_at.is_some();
        // It stays in our care until no reorganisation can undo its end.
        case.progress.finished =
            is_caught_up && case.done_at.zip(case.progress.read_to).is_some_and(|(done, read)| done <= read.number);
        case.progress.needs_you = matches!(step, Step::Blocked(_) | Step::Yours(_));
        case.is_blocked = matches!(step, Step::Blocked(_));
        match step {
            Step::Wait(why) | Step::Blocked(why) | Step::Yours(why) | Step::Done(why) => {
                (case.progress.next, case.due) = (why, None);
                Ok(None)
            }
            Step::Send(planned) => {
                let role = case
                    .progress
                    .guide
                    .as_ref()
                    .map(|guide| format!("You are the {}. ", guide.role))
                    .unwrap_or_default();
                case.progress.next = format!("{role}Next: {}", planned.what);
                case.due.take_if(|(what, ..)| *what != planned.what);
                case.due.get_or_insert_with(|| (planned.what.clone(), Instant::now(), 0));
                Ok(Some(planned))
            }
        }
    }

    /// The first price since expiry. Hermes is not asked again until an answer has aged, since it allows few requests.
    pub(super) async fn settlement_price(&mut self, feed: B256, expiry: u64) -> FirstTick {
        let keep_for = if self.chain.hermes.is_loopback() { PAUSES[0] } else { PAUSES[2] };
        self.ticks.retain(|_, (at, _)| at.elapsed() < keep_for);
        if let Some((_, answer)) = self.ticks.get(&(feed, expiry)) {
            return answer.clone();
        }
        let answer = self.hermes.first_from(feed, expiry).await.map_err(Error::from);
        self.ticks.insert((feed, expiry), (Instant::now(), answer.clone()));
        answer
    }
}
