//! What can be asked of a handset, and what it answers.
//!
//! Each command is defined once. The command line, the local socket and the reference docs derive from these types.

mod agents;
mod event;
mod market;
mod network;
mod reply;
mod request;
mod settlement;
mod tasks;
mod typed;

pub use agents::{AgentReport, AgentView, LimitsLeft, Waiting};
pub use event::{Event, Happening};
pub use market::{ListContract, ListVerifier, RecoverToken, Register, SearchContracts, SearchTraders, SearchVerifiers};
pub(crate) use network::name_of;
pub use network::{AxeView, DealerView, MandateView};
pub use odw_protocol::Side;
pub use reply::{Deal, DealStatus, LineView, Outcome, QuoteView, Reply, Status, Untrusted};
pub use request::{
    Axes, Call, Chat, Close, Confirm, DealFilter, Deals, Export, Halt, Instruct, Mine, Nothing, Off, OnLine, Order,
    Pickup, PostAxe, Presence, PullAxe, Quote, Request, Revoke, Settle, Tail, Take, Tape, Who, Yours,
};
pub use settlement::{NextStep, Progress, Settlement};
pub use tasks::{Action, Guide, RequestSign, SignAnswer, TaskAct, TaskHire};
pub use typed::{Day, Figure, Instrument, Prices, Setting, Share, Span};
