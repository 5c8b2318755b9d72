//! Where a deal stands on chain, read from its contract at one block.

use alloy_primitives::U256;
use odw_protocol::Side;

use crate::{
    At, ChainError, Fields, Milestone, Rpc, TaskState, Ticket,
    contracts::{CollarDealV2::statusCall, IERC20, SwapDeal::swappedCall},
};

/// A deal's state in its contract.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// The contract does not know it.
    #[default]
    Absent,
    /// Opened, and not fully funded.
    Open,
    /// Funded by both.
    Active,
    /// Settled, or swapped.
    Settled,
    /// Not funded in time.
    Cancelled,
    /// Not settled in time.
    Void,
}

/// A deal on chain. Arrays are indexed by [`Side`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    /// Its state.
    pub phase: Phase,
    /// Who has funded.
    pub funded: [bool; 2],
    /// What each can claim.
    pub owed: [U256; 2],
    /// A settled collar's price.
    pub price: u128,
    /// A task's own state.
    pub task: TaskState,
}

impl Ticket {
    /// Reads the deal. A ticket that differs from the one opened in any field reads as absent.
    pub async fn position(&self, rpc: &Rpc, at: At) -> Result<Position, ChainError> {
        if !self.needs_signatures() && rpc.code(self.contract, at).await?.is_empty() {
            return Ok(Position::default());
        }
        Ok(match self.fields.clone() {
            Fields::Swap(ticket) => match rpc.view(self.contract, swappedCall { ticket }, at).await? {
                true => Position { phase: Phase::Settled, funded: [true; 2], ..Position::default() },
                false => Position::default(),
            },
            Fields::Collar(ticket) => {
                let status = rpc.view(self.contract, statusCall { ticket }, at).await?;
                let phases = [Phase::Absent, Phase::Open, Phase::Active, Phase::Settled, Phase::Cancelled, Phase::Void];
                Position {
                    phase: phases.get(usize::from(status.state)).copied().unwrap_or_default(),
                    funded: [status.buyerFunded, status.sellerFunded],
                    owed: [status.buyerOwed, status.sellerOwed],
                    price: status.settlementPrice,
                    task: TaskState::default(),
                }
            }
            Fields::Task(hire) => {
                let task = TaskState::read(rpc, self.contract, &hire.ticket, at).await?;
                let phase = match task.stage {
                    Milestone::Confirmed => Phase::Absent,
                    Milestone::Funded => Phase::Open,
                    stage if stage < Milestone::Settled => Phase::Active,
                    Milestone::Settled => Phase::Settled,
                    _ => Phase::Void,
                };
                // A worker has nothing to put up.
                Position {
                    phase,
                    funded: [phase != Phase::Absent, true],
                    owed: [task.owed[0], task.owed[1]],
                    price: 0,
                    task,
                }
            }
        })
    }

    /// A side's balance of the token that it puts up, and how much of that the contract may take.
    pub async fn means(&self, rpc: &Rpc, side: Side, at: At) -> Result<(U256, U256), ChainError> {
        let (owner, token) = (self.wallets[side as usize], self.deposits[side as usize].token);
        let allowance = IERC20::allowanceCall { owner, spender: self.contract };
        tokio::try_join!(rpc.view(token, IERC20::balanceOfCall { owner }, at), rpc.view(token, allowance, at))
    }
}
