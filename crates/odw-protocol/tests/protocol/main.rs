//! The wire's bytes and rules, with the clock moved by hand.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test does")]

mod amounts;
mod canonical;
mod evidence;
mod line;
mod random_frames;
mod rules;
mod vectors;

use proptest::test_runner::{Config, RngSeed};

/// Property tests run the same cases every time, unless `ODW_SEED` asks for others.
fn seeded(cases: u32) -> Config {
    let seed = std::env::var("ODW_SEED").map_or(1, |seed| seed.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}
