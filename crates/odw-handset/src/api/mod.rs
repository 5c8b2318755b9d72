//! What can be asked of a handset, and what it answers.
//!
//! Each command is defined once. The command line, the local socket and the reference docs derive from these types.

mod agents;
mod dealing;
mod deals;
mod event;
mod market;
mod network;
mod reply;
mod request;
mod settlement;
mod tasks;
mod typed;

pub use agents::{AgentReport, AgentView, Halt, Instruct, LimitsLeft, Revoke, Waiting};
pub use dealing::{Call, Chat, Close, Confirm, Mine, Off, OnLine, Pickup, Quote, Take, Yours};
pub use deals::{Deal, DealFilter, DealStatus, Deals, Export};
pub use event::{Event, Happening, Tail};
pub use market::{ListContract, ListVerifier, RecoverToken, Register, SearchContracts, SearchTraders, SearchVerifiers};
pub(crate) use network::name_of;
pub use network::{AxeView, Axes, DealerView, MandateView, PostAxe, Presence, PullAxe, Tape, Who};
pub use odw_protocol::Side;
pub use reply::{LineView, Outcome, QuoteView, Reply, Status, Untrusted};
pub use request::{Nothing, Order, Request};
pub use settlement::{NextStep, Progress, Settle, Settlement};
pub use tasks::{Action, Guide, RequestSign, SignAnswer, TaskAct, TaskHire};
pub use typed::{Day, Figure, Instrument, Prices, Setting, Share, Span};
