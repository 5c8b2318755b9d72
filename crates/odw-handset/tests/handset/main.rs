//! The SDK against a real relay whose clock the test moves, and an agent in a simulated world.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test does")]

mod network;
mod relay_time;
mod simulated_agent;
mod simulation;
mod world;
