//! A carrier's work on its stores: backing up, restoring, moving and checking.

mod check;
mod copying;
mod restore;

pub(crate) use check::check_notary;
pub use check::{Checked, check};
pub use copying::{back_up, move_to};
pub use restore::{Restored, restore};

/// Hears how much is done, and of how much.
pub type Watch<'a> = &'a mut dyn FnMut(u64, u64);
