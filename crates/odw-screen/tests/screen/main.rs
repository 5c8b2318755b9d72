//! The screen with a scripted handset and a hand-moved clock.
#![allow(clippy::unwrap_used, reason = "tests")]

mod arming;
mod bench;
mod looks;
mod shorthand;
