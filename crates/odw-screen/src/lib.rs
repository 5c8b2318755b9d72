//! The dealing screen: a terminal program over the handset's socket.
//!
//! [`Desk`] is all of its behaviour, with no terminal, socket or clock of its own; [`run`] drives one. It never signs
//! and never checks a limit, and it sends a hit only with the price that was armed as its limit.

mod desk;
mod draw;
mod keys;
mod news;
mod panes;
pub mod shorthand;
mod terminal;

pub use desk::{Desk, Effect, Power, Purpose};
pub use panes::Pane;
pub use terminal::{Wiring, run};
