//! The SDK against a real relay on loopback, whose clock the test moves.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test does")]

mod network;
mod relay_time;
