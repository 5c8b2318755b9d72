//! The real relay and two real handsets, with simulated time, network and disk, and faults drawn from a seed.
//!
//! An agent under limits and a desk deal with each other and with a hostile counterparty, while an operator halts and
//! frees the agent. In one run of four the relay lies to the agent too. Then the faults stop, and all must finish.
//!
//! `ODW_SEED` runs one seed, and shows each handset's inputs and outputs.
//! `ODW_SEEDS` says how many to run, from that seed or from 0, instead of the quick set.

mod hostile;
mod judge;
mod network;
mod traders;

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use odw_protocol::{
    Millis, SecretKey,
    document::{Agent, Desk, Document, HaltAll},
};
use odw_relay::simulated::{Mishap, SimulatedRelay};

use self::{hostile::Hostile, judge::Judge, traders::Trader};
use crate::world::Dice;

const QUICK_SEEDS: u64 = 800;
const START: Millis = 1_800_000_000_000;
/// Most storms are short, since the start of a line has its own faults. One in ten is long enough to reach the limits.
const STORMY_STEPS: [u64; 2] = [40, 240];
const CALM_MAX_STEPS: usize = 600;
const AGENT: usize = 0;
const DESK: usize = 1;

/// How often each thing that is worth reaching was reached.
type Tally = BTreeMap<&'static str, u64>;

/// The agent's, the desk's, the hostile counterparty's, the operator's and the relay's.
fn keys() -> &'static [SecretKey; 5] {
    static KEYS: std::sync::LazyLock<[SecretKey; 5]> =
        std::sync::LazyLock::new(|| [1, 2, 3, 4, 5].map(|seed| SecretKey::from_seed(&[seed; 32])));
    &KEYS
}

struct World {
    /// The handsets' time, which never jumps.
    now: Millis,
    /// How far relay time is ahead of that.
    skew: i64,
    dice: Dice,
    is_stormy: bool,
    relay_lies: bool,
    relay: Option<SimulatedRelay>,
    traders: [Trader; 2],
    hostile: Hostile,
    judge: Judge,
    sockets: u64,
    tally: Tally,
}

impl World {
    fn new(seed: u64) -> Self {
        let ([agent, desk, hostile, operator, relay], mut dice) = (keys(), Dice(seed));
        let (mut relay, traders) =
            (SimulatedRelay::new(relay.clone(), START).unwrap(), [AGENT, DESK].map(|who| Trader::new(who, &mut dice)));
        for (key, code) in [(operator, "BOSS"), (desk, "DESK"), (hostile, "EVIL")] {
            relay
                .register(
                    Desk {
                        operator_pk: key.public(),
                        code: code.into(),
                        name: None,
                        attestation: None,
                        recovery_pk: None,
                        ts: START,
                    }
                    .sign(key),
                )
                .unwrap();
        }
        let mandate = traders[AGENT].settings.agent.as_ref().unwrap().papers.policy.mandate.clone();
        relay
            .register(Agent { agent_pk: agent.public(), handle: Some("bot".into()), mandate, ts: START }.sign(agent))
            .unwrap();
        let (relay_lies, hostile, judge) = (dice.below(4) == 0, Hostile::default(), Judge::default());
        Self {
            now: START,
            skew: 0,
            dice,
            is_stormy: true,
            relay_lies,
            relay: Some(relay),
            traders,
            hostile,
            judge,
            sockets: 0,
            tally: Tally::new(),
        }
    }

    fn trace(&self, who: usize, what: &dyn std::fmt::Debug) {
        static IS_ALONE: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            std::env::var_os("ODW_SEED").is_some() && std::env::var_os("ODW_SEEDS").is_none()
        });
        if *IS_ALONE {
            println!("{} handset {who}: {what:?}", self.now - START);
        }
    }

    fn relay(&mut self) -> &mut SimulatedRelay {
        self.relay.as_mut().unwrap()
    }

    /// Whether a fault of this name strikes, as it does once in `odds` while the storm lasts.
    fn strikes(&mut self, fault: &'static str, odds: u64) -> bool {
        let strikes = self.is_stormy && self.dice.below(odds) == 0;
        *self.tally.entry(fault).or_default() += u64::from(strikes);
        strikes
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| items[usize::try_from(self.dice.below(items.len() as u64)).unwrap()].clone())
    }

    /// Does something at the relay, shows the judge what reached the disk, and puts what was announced on the network.
    fn at_relay<T>(&mut self, work: impl FnOnce(&mut SimulatedRelay) -> T) -> T {
        let done = work(self.relay());
        let stored = self.relay().watch().unwrap();
        stored.into_iter().for_each(|frame| self.judge.see_stored(frame));
        self.collect_announcements();
        done
    }

    fn set_halted(&mut self, halted: bool) -> bool {
        let ([agent, .., operator, _], ts) = (keys(), self.relay().now);
        let order = HaltAll { operator_pk: operator.public(), agent_pk: agent.public(), halted, restored_at: None, ts }
            .sign(operator);
        // What was queued before it is judged before it.
        self.at_relay(SimulatedRelay::step);
        self.judge.is_halted &= halted;
        let is_done = self.at_relay(|relay| relay.register(order)).is_ok();
        if is_done && halted {
            self.judge.halt();
        }
        is_done
    }

    fn step(&mut self) {
        let pause = if self.strikes("long pause", 60) {
            12_000
        } else if self.is_stormy {
            60
        } else {
            700
        };
        self.now += 1 + self.dice.below(pause);
        if self.strikes("clock jump", 80) {
            let reach = if self.dice.below(8) == 0 { 400_000 } else { 4_000 };
            self.skew += i64::try_from(self.dice.below(2 * reach)).unwrap() - i64::try_from(reach).unwrap();
        }
        self.relay().now = self.now.saturating_add_signed(self.skew);
        self.relay().is_record_down =
            self.is_stormy && self.relay().is_record_down != self.strikes("record outage", 50);
        for who in [AGENT, DESK] {
            self.run_link(who);
            if self.is_stormy {
                self.decide_for(who);
            }
            self.run_handset(who);
        }
        self.run_hostile();
        self.run_relay();
    }

    fn run_relay(&mut self) {
        let mishap = [("failed write", Mishap::Lost), ("failed write that persisted", Mishap::Persisted)]
            .into_iter()
            .find(|(name, _)| self.strikes(name, 40));
        mishap.inspect(|(_, mishap)| self.relay().arrange(*mishap));
        self.at_relay(SimulatedRelay::step);
        // After a failed commit this is a power cut in the middle of one.
        if self.strikes("relay crash", if mishap.is_some() { 4 } else { 150 }) {
            self.relay = Some(self.relay.take().unwrap().crash().unwrap());
            [AGENT, DESK].into_iter().for_each(|who| self.cut_link(who));
            self.hostile.socket = None;
        }
        if self.dice.below(8) == 0 {
            let mishap =
                self.strikes("failed shipment", 6).then(|| self.pick(&[Mishap::Lost, Mishap::Persisted])).flatten();
            self.relay().ship(mishap).unwrap();
            let _ = self.at_relay(SimulatedRelay::keep_house);
        }
        if self.strikes("halt or lift", if self.judge.is_halted { 12 } else { 70 }) {
            self.set_halted(!self.judge.is_halted);
        }
    }

    fn play(seed: u64) -> (Tally, Vec<String>) {
        let mut world = Self::new(seed);
        (0..STORMY_STEPS[usize::from(seed.is_multiple_of(10))]).for_each(|_| world.step());
        world.is_stormy = false;
        // Long enough for the slowest message, and the retry that it starts.
        let calm_from = world.now;
        while world.now < calm_from + 4_500 {
            world.step();
        }
        let mut steps = 0..CALM_MAX_STEPS;
        while let Some(unfinished) = world.unfinished() {
            assert!(steps.next().is_some(), "with no faults, this never finished: {unfinished}");
            world.step();
        }
        let story = world.judge.story();
        (world.pass_judgement(), story)
    }
}

#[test]
fn simulation_of_relay_and_handsets_under_faults_keeps_every_promise() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("ODW_SEED");
    let seeds =
        first.unwrap_or(0)..first.unwrap_or(0) + number("ODW_SEEDS").or(first.map(|_| 1)).unwrap_or(QUICK_SEEDS);
    let (next, tally, failed) = (AtomicU64::new(seeds.start), Mutex::new(Tally::new()), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| seeds.contains(seed) && failed.lock().unwrap().len() < 5)
        {
            // A panic names its thread.
            match std::thread::Builder::new()
                .name(format!("ODW_SEED={seed}"))
                .spawn(move || World::play(seed))
                .unwrap()
                .join()
            {
                Ok((counts, _)) => counts
                    .into_iter()
                    .for_each(|(name, count)| *tally.lock().unwrap().entry(name).or_default() += count),
                Err(_) => failed.lock().unwrap().push(format!("ODW_SEED={seed}")),
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work))
    });
    let (tally, failed) = (tally.into_inner().unwrap(), failed.into_inner().unwrap());
    assert!(failed.is_empty(), "these fail: {failed:?}");
    println!("{tally:#?}");
    // Runs that never reached a case would prove nothing about it.
    assert!(seeds.end - seeds.start < QUICK_SEEDS || tally.values().all(|count| *count >= 5), "{tally:#?}");
}

#[test]
fn simulation_passes_the_seeds_that_once_failed() {
    // Frames that are refused for their time, with a quote of unknown fate before them.
    for seed in [56_434, 60_969] {
        World::play(seed);
    }
}

#[test]
fn simulation_replays_a_seed_exactly() {
    let seed = std::env::var("ODW_SEED").map_or(7, |seed| seed.parse().unwrap());
    assert_eq!(World::play(seed), World::play(seed));
    assert_ne!(World::play(seed).1, World::play(seed + 1).1);
}
