//! The chain side of ODW: the contracts' bytecode, tickets, wallets, the oracle's price service, sending transactions
//! and following logs.
//!
//! It speaks plain JSON-RPC to any provider, and believes no contract that it cannot derive from a template. It never
//! knows how the wire is carried.

pub mod contracts;
mod follower;
mod hermes;
mod link;
pub mod login;
pub mod markets;
mod position;
mod rpc;
mod sender;
mod sighting;
mod task;
mod ticket;
mod wallet;

pub use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
pub use follower::{Batch, Cursor, Follower, Log};
pub use hermes::{Hermes, Tick};
pub use link::EvmLink;
pub use position::{Phase, Position};
pub use rpc::{At, Block, Rpc};
pub use sender::{Estimate, Sender, Transaction};
pub use sighting::{Fact, Milestone, Sighting};
pub use task::{Hire, QuoteScope, TaskState, Treasury, command_spec, params_hash};
pub use ticket::{Deposit, Fields, Ticket, amount_of, parse_address, units};
pub use wallet::{Wallet, as_contracts_take_it, signed_by};

/// Why something on the chain side could not be done.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    /// The provider or the price service could not be reached, or made no sense. It may pass.
    #[error("{0}")]
    Unreachable(String),
    /// The provider refused the request.
    #[error("the chain provider refused: {0}")]
    Refused(String),
    /// The call would revert.
    #[error("the contract would refuse it: {0}")]
    Reverted(String),
    /// Terms, a document, a file or a balance will not do.
    #[error("{0}")]
    Invalid(String),
}

impl From<odw_http::HttpError> for ChainError {
    fn from(error: odw_http::HttpError) -> Self {
        Self::Unreachable(error.0)
    }
}

impl From<odw_disk::DiskError> for ChainError {
    fn from(error: odw_disk::DiskError) -> Self {
        invalid(error)
    }
}

impl From<odw_protocol::JsonError> for ChainError {
    fn from(error: odw_protocol::JsonError) -> Self {
        Self::Invalid(error.0)
    }
}

fn invalid(problem: impl ToString) -> ChainError {
    ChainError::Invalid(problem.to_string())
}

/// Another service's words, cut short and made inert.
fn quoted(text: &str) -> String {
    odw_protocol::text::excerpt(text, 200)
}
