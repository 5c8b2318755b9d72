//! A task's next step and its action guide, worked out afresh from the escrow's state.
//!
//! Unasked, the keeper never pays for work, and never lets silence cost its owner: it disputes a delivery that nobody
//! has reviewed, sends every time-out that is ours to send, and offers a split before the reward is forfeited.

use odw_chain::{
    At, B256, Block, Deposit, Hire, Milestone, TaskState, Transaction, U256, amount_of, contracts::TaskDeal as escrow,
};
use odw_protocol::{Side, text::utc};

use super::{
    keeper::{Case, Keeper},
    plan::{Step, send},
};
use crate::{
    Error,
    api::{Action, Guide},
};

/// The keeper steps in when half of a time limit is left, or this much of a long one.
const GUARD_MAX_SECONDS: u64 = 6 * 3_600;

/// A verifier waits for a file until shortly before its deadline, and we need time to pass one on.
const TIMELY_SECONDS: u64 = crate::tasks::LAST_CALL_SECONDS + 60;

/// An action that needs a decision, with what it needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Deliver(B256),
    Pay,
    Verify,
    Propose(U256),
    Agree(U256),
}

impl Wish {
    fn action(self) -> Action {
        match self {
            Self::Deliver(_) => Action::Deliver,
            Self::Pay => Action::Pay,
            Self::Verify => Action::Verify,
            Self::Propose(_) => Action::Propose,
            Self::Agree(_) => Action::Agree,
        }
    }

    /// Whether the escrow shows it as done.
    pub fn is_met(self, state: &TaskState, side: Side) -> bool {
        match self {
            Self::Deliver(hash) => state.deliverable == Some(hash),
            Self::Pay => side == Side::Buy && state.stage == Milestone::Settled && state.requester.is_none(),
            Self::Verify => state.requester.is_some(),
            Self::Propose(units) => state.proposal == Some((side, units)),
            Self::Agree(units) => {
                state.stage == Milestone::Settled && state.proposal.is_some_and(|(_, to_worker)| to_worker == units)
            }
        }
    }
}

/// What the contract lets `side` send now.
fn open_actions(state: &TaskState, side: Side, is_late: bool) -> Vec<Action> {
    use Milestone::*;
    use Side::{Buy as Hirer, Sell as Worker};
    let mut actions = match (state.stage, side, is_late) {
        (Funded, Worker, false) => vec![Action::Accept],
        (Active, Worker, false) => vec![Action::Deliver],
        (Delivered, Hirer, false) => vec![Action::Pay, Action::Verify],
        (Delivered, Worker, false) => vec![Action::Verify],
        (Settling, _, false) if state.proposal.is_some_and(|(by, _)| by != side) => {
            vec![Action::Agree, Action::Propose]
        }
        (Settling, _, false) => vec![Action::Propose],
        (Funded | Active, Hirer, true) | (Delivered, Worker, true) | (Verifying | Settling, _, true) => {
            vec![Action::Timeout]
        }
        _ => Vec::new(),
    };
    actions.extend((!state.owed[side as usize].is_zero()).then_some(Action::Withdraw));
    actions
}

/// One side's view of an escrow at one block.
struct Outlook<'a> {
    case: &'a Case,
    hire: &'a Hire,
    state: TaskState,
    has_file: bool,
    file_was_timely: bool,
    /// The worker's part in our last proposal.
    proposed: Option<U256>,
}

impl Outlook<'_> {
    /// When the keeper stops waiting for its owner.
    fn guard_from(&self) -> u64 {
        let ticket = &self.hire.ticket;
        let limit = if self.state.stage == Milestone::Settling { ticket.settleTimeout } else { ticket.confirmTimeout };
        self.state.deadline.saturating_sub(GUARD_MAX_SECONDS.min(u64::from(limit) / 2))
    }

    /// The worker's part that the keeper offers, and settles for. Otherwise a worker could earn half by claiming a file
    /// that it never hands over, or only once nobody will check it.
    fn fair_split(&self) -> U256 {
        let is_owed_nothing = self.case.side == Side::Buy && !self.file_was_timely;
        self.proposed.unwrap_or(if is_owed_nothing { U256::ZERO } else { self.hire.ticket.reward / U256::from(2) })
    }

    fn their_proposal(&self) -> Option<U256> {
        self.state
            .proposal
            .filter(|(by, _)| *by != self.case.side && self.state.stage == Milestone::Settling)
            .map(|(_, units)| units)
    }

    /// What the keeper does for an owner who has stayed silent.
    fn guard(&self) -> Option<Wish> {
        let (fair, is_hirer) = (self.fair_split(), self.case.side == Side::Buy);
        match (self.state.stage, self.their_proposal()) {
            (Milestone::Delivered, _) if is_hirer => Some(Wish::Verify),
            // Taking less would pay the other side for offering less.
            (_, Some(theirs)) if theirs == fair || (theirs < fair) == is_hirer => Some(Wish::Agree(theirs)),
            (Milestone::Settling, _) if self.proposed.is_none() => Some(Wish::Propose(fair)),
            _ => None,
        }
    }

    /// How things stand, and what happens if we do nothing.
    fn tell(&self, is_late: bool, show: impl Fn(U256) -> String) -> (String, String) {
        use Milestone::*;
        use Side::{Buy as Hirer, Sell as Worker};
        let (ticket, side) = (&self.hire.ticket, self.case.side);
        let (reward, due, guard) =
            (show(ticket.reward), utc(self.state.deadline * 1000), utc(self.guard_from() * 1000));
        let ended = |how: String| (how, String::new());
        match (self.state.stage, side) {
            (Confirmed, _) if is_late => ended(
                "The escrow was NOT FUNDED in time, so there is no work to do. The signed deal stands between you"
                    .into(),
            ),
            (Confirmed, Hirer) => (
                "The escrow is not funded yet".into(),
                format!("the keeper puts up {}, within your escrow limit", show(self.hire.cost())),
            ),
            (Confirmed, Worker) => {
                ("The escrow is not funded yet, so do not start".into(), "the keeper accepts once it is".into())
            }
            (Funded, Worker) if !is_late => (format!("{reward} is in escrow"), "the keeper accepts".into()),
            (Funded, Worker) => ended("It was not accepted in time, so the hirer cancels".into()),
            (Funded, Hirer) => (
                "The worker has not accepted yet".into(),
                format!("after {due} the keeper cancels, and all that you paid returns"),
            ),
            (Active, Worker) if !is_late => (
                format!("{reward} is in escrow for you, so do the work"),
                format!("after {due} you are in breach, and the reward returns to the hirer"),
            ),
            (Active, Worker) => ended("It was not delivered in time, so the reward returns to the hirer".into()),
            (Active, Hirer) => (
                "The worker is at work".into(),
                format!("after {due} with no delivery, the keeper takes the reward back"),
            ),
            (Delivered, Hirer) if is_late => {
                ended("The time to review has passed, so the reward is the worker's".into())
            }
            (Delivered, Hirer) => (
                if self.has_file {
                    "The work is delivered"
                } else {
                    "The worker has claimed, and its file has NOT arrived"
                }
                .into(),
                format!(
                    "at {guard} the keeper pays the verifier {} to decide, since silence until {due} would release the reward",
                    show(ticket.verifierFee)
                ),
            ),
            (Delivered, Worker) => (
                "Your work is with the hirer".into(),
                format!("after {due} with no answer, the keeper collects your {reward}"),
            ),
            (Verifying, _) => (
                "The verifier is deciding".into(),
                format!("its verdict stands; after {due} with none, the fee is refunded and you must agree a split"),
            ),
            (Settling, _) => {
                let theirs = self
                    .their_proposal()
                    .map(|units| format!("; they propose {} to the worker", show(units)))
                    .unwrap_or_default();
                let plan = format!(
                    "from {guard} the keeper offers, and takes, {} to the worker or better",
                    show(self.fair_split())
                );
                (
                    format!("There is no verdict, so you must agree a split{theirs}"),
                    format!("{plan}; with no agreement by {due}, BOTH LOSE the reward"),
                )
            }
            (Cancelled, _) => ended("It was not accepted in time, and the hirer is refunded".into()),
            (Violated, _) if self.state.requester.is_some() => {
                ended(format!("The verifier failed the work, and {reward} returns to the hirer"))
            }
            (Violated, _) => ended(format!("It was not delivered in time, and {reward} returns to the hirer")),
            (Forfeited, _) => ended(format!("No split was agreed in time, and {reward} went to the treasury")),
            _ => ended(format!("The worker is paid {}", self.state.proposal.map_or(reward, |(_, units)| show(units)))),
        }
    }
}

impl Keeper {
    pub(super) async fn plan_task(&mut self, case: &Case, hire: &Hire, head: &Block) -> Result<Step, Error> {
        let (state, side, decimals) = (case.position.task, case.side, case.deposit().decimals);
        let deadline = if state.stage == Milestone::Confirmed { case.ticket.fund_by } else { state.deadline };
        let (is_late, has_file) = (head.timestamp > deadline, self.pass_file_on(case, hire)?);
        let last = case
            .progress
            .guide
            .as_ref()
            .and_then(|guide| odw_chain::units("split", guide.our_proposal?, decimals).ok());
        let proposed = state.proposal.filter(|(by, _)| *by == side).map(|(_, units)| units).or(last.map(U256::from));
        let can_be_checked = state.stage == Milestone::Delivered
            || state.stage == Milestone::Verifying && head.timestamp + TIMELY_SECONDS < deadline;
        let file_was_timely = case.progress.file_was_timely || has_file && can_be_checked;
        self.case(case.ticket.tid).progress.file_was_timely = file_was_timely;
        let outlook = Outlook { case, hire, state, has_file, file_was_timely, proposed };

        let mut can_do = open_actions(&state, side, is_late);
        can_do.retain(|action| *action != Action::Verify || side == Side::Buy || !self.clerk.is_an_agents());
        let wish = case.wish.or(outlook.guard().filter(|_| head.timestamp >= outlook.guard_from()));
        let wish = wish.filter(|wish| can_do.contains(&wish.action()) && !wish.is_met(&state, side));
        let step = self.task_step(&outlook, wish, &can_do, head).await?;

        let (stands, otherwise) = outlook.tell(is_late, |units| self.chain.show(Deposit { units, ..case.deposit() }));
        let role = if side == Side::Buy { "hirer" } else { "worker" };
        let needs_you = can_do.iter().any(|action| matches!(action, Action::Deliver | Action::Pay | Action::Propose));
        can_do.extend(has_file.then_some(Action::Read));
        let choices: Vec<_> = can_do.iter().map(Action::to_string).collect();
        let mut text = format!("You are the {role}. {stands}");
        text.extend((!choices.is_empty()).then(|| format!(". You can: {}", choices.join(", "))));
        text.extend((!otherwise.is_empty()).then(|| format!(". If you do nothing: {otherwise}")));
        let has_ended = state.stage >= Milestone::Settled || is_late && state.stage == Milestone::Confirmed;
        self.case(case.ticket.tid).progress.guide = Some(Guide {
            role: role.into(),
            state: state.name().into(),
            deadline: (!has_ended).then_some(deadline * 1000),
            can_do,
            if_you_do_nothing: if otherwise.is_empty() { "nothing more is asked of you".into() } else { otherwise },
            deliverable_hash: state.deliverable.map(|hash| hash.to_string()),
            has_file,
            their_proposal: outlook.their_proposal().map(|units| amount_of(units, decimals)),
            our_proposal: proposed.map(|units| amount_of(units, decimals)),
        });
        Ok(step.unwrap_or(if has_ended {
            Step::Done(text)
        } else if needs_you {
            Step::Yours(text)
        } else {
            Step::Wait(text)
        }))
    }

    async fn task_step(
        &self,
        outlook: &Outlook<'_>,
        wish: Option<Wish>,
        can_do: &[Action],
        head: &Block,
    ) -> Result<Option<Step>, Error> {
        let &Outlook { case, hire, state, .. } = outlook;
        let (to, ticket) = (case.ticket.contract, hire.ticket.clone());
        let show = |units| self.chain.show(Deposit { units, ..case.deposit() });
        macro_rules! call {
            ($function:ident $(, $more:expr)*) => { Transaction::call(to, &escrow::$function::from((ticket, $($more),*))) };
        }
        let (reward, fee) = (hire.ticket.reward, hire.ticket.verifierFee);
        Ok(Some(match wish {
            Some(Wish::Deliver(hash)) => send("claim the work as done", call!(claimDoneCall, hash)),
            Some(Wish::Pay) => send(format!("pay {}", show(reward)), call!(confirmAndPayCall)),
            Some(Wish::Verify) => {
                let ask = send(format!("ask for a verdict, for {}", show(fee)), call!(requestVerificationCall));
                self.paying(case, fee, ask, head).await?
            }
            Some(Wish::Propose(units)) => {
                send(format!("propose {} to the worker", show(units)), call!(proposeSettlementCall, units))
            }
            Some(Wish::Agree(units)) => {
                send(format!("agree to {} to the worker", show(units)), call!(confirmSettlementCall, units))
            }
            None if case.is_unfunded(head) => {
                let (deadline, nonce, signature) = hire.quote.clone();
                let create = send(
                    format!("put {} in escrow", show(hire.cost())),
                    call!(createDealCall, deadline, nonce, signature),
                );
                self.paying(case, hire.cost(), create, head).await?
            }
            None if can_do.contains(&Action::Accept) => send("accept the task", call!(acceptCall)),
            None if can_do.contains(&Action::Timeout) => match state.stage {
                Milestone::Funded => send("cancel the task", call!(cancelDealCall)),
                Milestone::Verifying => case.shared("give up on the verifier", call!(resetVerificationCall)),
                Milestone::Settling => case.shared("close the task as forfeited", call!(triggerSettlementTimeoutCall)),
                _ => send("claim the reward by time-out", call!(triggerTimeoutCall)),
            },
            None if can_do.contains(&Action::Withdraw) => {
                send(format!("withdraw {}", show(state.owed[case.side as usize])), call!(withdrawCall, self.address))
            }
            None => return Ok(None),
        }))
    }

    /// `step`, once the contract can take `units` from us.
    async fn paying(&self, case: &Case, units: U256, step: Step, head: &Block) -> Result<Step, Error> {
        Ok(match case.ticket.means(&self.rpc, case.side, At::Number(head.number)).await? {
            (balance, _) if balance < units => self.short_of(case, balance, units),
            (_, allowance) if allowance < units => self.raise_allowance(case, allowance, units).await,
            _ => step,
        })
    }

    /// Has the clerk take the delivered file in, or hand it to whoever needs it. Returns whether we hold it.
    fn pass_file_on(&self, case: &Case, hire: &Hire) -> Result<bool, Error> {
        let state = case.position.task;
        if case.side == Side::Buy {
            self.clerk.expect_files_from([hire.ticket.worker, hire.ticket.verifier]);
        }
        let Some(hash) = state.deliverable else { return Ok(false) };
        if !self.clerk.has_or_awaits(hash)? {
            return Ok(false);
        }
        if case.side == Side::Sell {
            self.clerk.hand_over(hash, case.counterparty.to_string());
        }
        if let Some(code) = self.chain.verifier_at(hire.ticket.verifier).filter(|_| state.stage == Milestone::Verifying)
        {
            self.clerk.hand_over(hash, code.into());
        }
        Ok(true)
    }
}
