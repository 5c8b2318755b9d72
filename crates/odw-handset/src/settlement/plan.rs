//! The next step of a deal, worked out afresh from what the chain shows. Nothing here remembers what was sent, so
//! there is no state for a crash to leave wrong.

use odw_chain::{
    At, Block, Deposit, Fields, Phase, Position, Ticket, Transaction, U256,
    contracts::{CollarDealV2 as collar, IERC20, IPyth, SwapDeal},
};
use odw_protocol::{Side, terms::Submitter};

use super::keeper::{Case, Keeper};
use crate::Error;

/// Unsettled this long after expiry, a collar can be voided.
const VOID_AFTER_SECONDS: u64 = 30 * 86_400;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Send(Move),
    /// Something that time or the other side will bring.
    Wait(String),
    /// Something that a person must do.
    Blocked(String),
    /// A decision that is the owner's, with nothing in its way.
    Yours(String),
    Done(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Move {
    /// What it does, as in "claim 725.00 USDC".
    pub what: String,
    pub call: Transaction,
    /// Whether the other side's keeper is expected to send it, so that ours first gives it time.
    pub is_theirs_first: bool,
    /// Whether it could cost us money that waiting would not, so that only a person sends it.
    pub needs_a_person: bool,
}

pub fn send(what: impl Into<String>, call: Transaction) -> Step {
    Step::Send(Move { what: what.into(), call, is_theirs_first: false, needs_a_person: false })
}

impl Case {
    pub fn deposit(&self) -> Deposit {
        self.ticket.deposits[self.side as usize]
    }

    /// The contract that may take our deposit, and its token.
    pub fn allowance(&self) -> (odw_chain::Address, odw_chain::Address) {
        (self.ticket.contract, self.deposit().token)
    }

    /// Whether our deposit is still to be paid.
    pub fn is_unfunded(&self, head: &Block) -> bool {
        let Position { phase, funded, .. } = self.position;
        matches!(phase, Phase::Absent | Phase::Open)
            && !funded[self.side as usize]
            && head.timestamp <= self.ticket.fund_by
    }

    /// Whether our money is in escrow, or promised to it.
    pub fn is_committed(&self, head: &Block) -> bool {
        let is_held =
            matches!(self.position.phase, Phase::Open | Phase::Active) && self.position.funded[self.side as usize];
        is_held || self.progress.authorised && self.is_unfunded(head)
    }

    /// A step that either side may send.
    pub fn shared(&self, what: &str, call: Transaction) -> Step {
        Step::Send(Move {
            what: what.into(),
            call,
            is_theirs_first: self.ticket.leader() != self.side,
            needs_a_person: false,
        })
    }
}

impl Keeper {
    pub(super) async fn plan(&mut self, case: &Case, head: &Block) -> Result<Step, Error> {
        let (Case { ticket, position, side, .. }, to) = (case, case.ticket.contract);
        if let Some(hire) = ticket.task() {
            return self.plan_task(case, hire, head).await;
        }
        let owed = Deposit { units: position.owed[*side as usize], ..case.deposit() };
        Ok(match (position.phase, ticket.collar().cloned()) {
            _ if case.is_unfunded(head) => self.plan_funding(case, head).await?,
            (Phase::Open, Some(ticket)) if position.funded[*side as usize] => match head.timestamp > ticket.fundBy {
                true => send(
                    "cancel the deal, which they did not fund",
                    Transaction::call(to, &collar::cancelCall { ticket }),
                ),
                false => Step::Wait("Funded; waiting for them to fund".into()),
            },
            (Phase::Absent | Phase::Open, _) => self.plan_release(case, head).await?,
            (Phase::Active, Some(ticket)) => self.plan_settling(case, ticket, head).await?,
            (_, Some(ticket)) if !owed.units.is_zero() => {
                let claim = collar::claimCall { ticket, party: self.address };
                send(format!("claim {}", self.chain.show(owed)), Transaction::call(to, &claim))
            }
            (_, None) => {
                let [paid, got] = [*side, side.opposite()].map(|side| self.chain.show(ticket.deposits[side as usize]));
                Step::Done(format!("Swapped: you gave {paid} and got {got}"))
            }
            (Phase::Settled, _) => {
                let units = ticket.payouts(position.price).unwrap_or_default()[*side as usize];
                let (price, paid) =
                    (Ticket::price_of(position.price).as_price(), self.chain.show(Deposit { units, ..owed }));
                Step::Done(format!("Settled at {price}: you put up {} and got {paid}", self.chain.show(case.deposit())))
            }
            (Phase::Cancelled, _) if !position.funded[*side as usize] => self.plan_release(case, head).await?,
            (Phase::Cancelled | Phase::Void, _) => {
                Step::Done("Ended without settlement; any deposit of yours is back".into())
            }
        })
    }

    /// The sum of our deposits that this deal's contract may take in this deal's token, over the deals that `counts`.
    fn sum_for_contract(&self, case: &Case, counts: impl Fn(&Case) -> bool) -> U256 {
        let alike = |other: &&Case| other.allowance() == case.allowance();
        self.cases.values().filter(alike).filter(|other| counts(other)).map(|other| other.deposit().units).sum()
    }

    fn approval(&self, case: &Case, units: U256) -> Step {
        let (deposit, spender) = (case.deposit(), case.ticket.contract);
        let what = format!("let the contract take {}", self.chain.show(Deposit { units, ..deposit }));
        send(what, Transaction::call(deposit.token, &IERC20::approveCall { spender, amount: units }))
    }

    /// Some tokens refuse to change an allowance that is not zero.
    pub(super) async fn raise_allowance(&self, case: &Case, allowance: U256, needed: U256) -> Step {
        let must_clear = !allowance.is_zero() && self.would_revert(&self.approval(case, needed)).await;
        self.approval(case, if must_clear { U256::ZERO } else { needed })
    }

    /// The step that says that our wallet cannot pay.
    pub(super) fn short_of(&self, case: &Case, balance: U256, needed: U256) -> Step {
        let [held, needed] = [balance, needed].map(|units| self.chain.show(Deposit { units, ..case.deposit() }));
        Step::Blocked(format!("Too little balance: your wallet holds {held}, and this deal needs {needed}"))
    }

    /// Takes back the approval of a deal that lapsed. A larger one is the wallet owner's own doing, and stays.
    async fn plan_release(&self, case: &Case, head: &Block) -> Result<Step, Error> {
        let (_, allowance) = case.ticket.means(&self.rpc, case.side, At::Number(head.number)).await?;
        let pending = self.sum_for_contract(case, |other| other.progress.authorised && other.is_unfunded(head));
        let ever = self.sum_for_contract(case, |other| other.progress.was_authorised);
        if case.progress.was_authorised && pending < allowance && allowance <= ever {
            return Ok(self.approval(case, pending));
        }
        Ok(Step::Done("NOT FUNDED in time by both, so it did not settle; any deposit of yours is back. The signed deal stands between you".into()))
    }

    async fn plan_funding(&mut self, case: &Case, head: &Block) -> Result<Step, Error> {
        let (Case { ticket, position, side, .. }, at) = (case, At::Number(head.number));
        let (to, them, deposit, id) = (ticket.contract, side.opposite(), case.deposit(), ticket.tid.short());
        let may_submit = ticket.submitter == Submitter::Either || ticket.leader() == *side;
        let ((balance, allowance), (their_balance, their_allowance)) =
            tokio::try_join!(ticket.means(&self.rpc, *side, at), ticket.means(&self.rpc, them, at))?;
        if ticket.needs_signatures() && position.phase == Phase::Absent {
            if case.signatures[*side as usize].is_none() {
                return Ok(Step::Blocked(format!(
                    "Your wallet must sign the ticket: `odw settle {id} --typed-data`, then `--signature`"
                )));
            } else if case.signatures[them as usize].is_none() {
                return Ok(Step::Wait("Waiting for their wallet's signature".into()));
            }
        }
        if balance < deposit.units {
            return Ok(self.short_of(case, balance, deposit.units));
        }
        if let Some(collar) = ticket.collar() {
            self.check_price_access(collar.feedId).await?;
        }
        if !ticket.needs_signatures() && position.phase == Phase::Absent {
            return Ok(if may_submit {
                case.shared("deploy the deal's contract", ticket.deployment())
            } else {
                Step::Wait("Waiting for them to deploy".into())
            });
        }
        let pending = self.sum_for_contract(case, |other| {
            other.ticket.tid == ticket.tid || other.progress.authorised && other.is_unfunded(head)
        });
        if allowance < pending {
            return Ok(self.raise_allowance(case, allowance, pending).await);
        }
        let they_can_pay = their_balance.min(their_allowance) >= ticket.deposits[them as usize].units;
        let funds_alone = position.funded[them as usize] || !ticket.needs_signatures() && ticket.leader() == *side;
        Ok(match (ticket.fields.clone(), case.signatures.clone()) {
            (Fields::Collar(ticket), _) if funds_alone => {
                send(format!("fund {}", self.chain.show(deposit)), Transaction::call(to, &collar::fundCall { ticket }))
            }
            _ if !ticket.needs_signatures() => Step::Wait("Waiting for them to fund first".into()),
            _ if !they_can_pay => {
                Step::Wait("Waiting for them: their wallet has too little balance or allowance".into())
            }
            // Funding both at once leaves the later side no free option.
            (Fields::Collar(ticket), [Some(buyer), Some(seller)]) if may_submit => case.shared(
                "open and fund both sides",
                Transaction::call(to, &collar::openAndFundCall::from((ticket, buyer, seller))),
            ),
            (Fields::Swap(ticket), [Some(buyer), Some(seller)]) if may_submit => {
                case.shared("swap", Transaction::call(to, &SwapDeal::swapCall::from((ticket, buyer, seller))))
            }
            _ => {
                Step::Wait(format!("Waiting for the {} to submit", if them == Side::Buy { "buyer" } else { "seller" }))
            }
        })
    }

    async fn would_revert(&self, step: &Step) -> bool {
        let Step::Send(planned) = step else { return false };
        matches!(self.rpc.estimate(self.address, &planned.call).await, Err(odw_chain::ChainError::Reverted(_)))
    }

    async fn plan_settling(&mut self, case: &Case, ticket: collar::CollarTicket, head: &Block) -> Result<Step, Error> {
        let to = case.ticket.contract;
        if head.timestamp < ticket.expiry {
            return Ok(Step::Wait(format!(
                "Funded by both; it settles at {}",
                odw_protocol::text::utc(ticket.expiry * 1000)
            )));
        }
        let id = case.ticket.tid.short();
        let (may_void, void) = (
            head.timestamp > ticket.expiry + VOID_AFTER_SECONDS,
            Transaction::call(to, &collar::voidDealCall { ticket: ticket.clone() }),
        );
        let unpriced = match self.settlement_price(ticket.feedId, ticket.expiry).await {
            // There may be a price that we cannot see, and it may be in our favour.
            Err(error) if may_void => {
                let what = format!("void the deal, whose price cannot be fetched ({error})");
                return Ok(Step::Send(Move { what, call: void, is_theirs_first: false, needs_a_person: true }));
            }
            Err(error) => return Ok(Step::Blocked(format!("The settlement price cannot be fetched: {error}"))),
            Ok(None) => "The oracle has no price since expiry yet",
            Ok(Some(tick)) => {
                let value = self
                    .rpc
                    .view(ticket.oracle, IPyth::getUpdateFeeCall { update: tick.update.clone() }, At::Latest)
                    .await?;
                let call = Transaction {
                    value,
                    ..Transaction::call(to, &collar::settleCall::from((ticket.clone(), tick.update)))
                };
                let step = case.shared(&format!("settle at the oracle's price of {}", tick.price.as_price()), call);
                if !self.would_revert(&step).await {
                    return Ok(step);
                }
                // A price this close to expiry is one that the contract takes, so the fault may be a passing one.
                if may_void && tick.published <= ticket.expiry + 7 * 86_400 {
                    let what = "void the deal, whose price the oracle refuses".into();
                    return Ok(Step::Send(Move { what, call: void, is_theirs_first: false, needs_a_person: true }));
                }
                "The oracle refuses the price that Hermes gave"
            }
        };
        Ok(match may_void {
            true => send("void the deal, which has had no price for 30 days", void),
            false => Step::Wait(format!("{unpriced}; `odw settle {id} --price P` settles at one that you both sign")),
        })
    }
}
