//! Sliding-window rate limits.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    net::{IpAddr, Ipv6Addr},
};

use odw_protocol::{Millis, Refusal, limits::RATE_WINDOW_MS};
use parking_lot::Mutex;

/// The times of one sender's recent actions. A limit of 0 is no limit.
#[derive(Debug, Default)]
pub struct Window(VecDeque<Millis>);

impl Window {
    /// Whether one more action fits.
    pub fn check(&mut self, limit: u32, now: Millis) -> Result<(), Refusal> {
        while self.0.pop_front_if(|then| then.abs_diff(now) >= RATE_WINDOW_MS).is_some() {}
        match self.0.front() {
            Some(oldest) if self.0.len() >= limit as usize => {
                Err(Refusal::RateLimited { limit, wait: (oldest + RATE_WINDOW_MS).saturating_sub(now) })
            }
            _ => Ok(()),
        }
    }

    /// Counts an action, whether or not it fitted.
    pub fn count(&mut self, limit: u32, now: Millis) {
        if limit > 0 {
            self.0.push_back(now);
            self.0.drain(..self.0.len().saturating_sub(limit as usize));
        }
    }

    /// Counts an action if it fits.
    pub fn admit(&mut self, limit: u32, now: Millis) -> Result<(), Refusal> {
        self.check(limit, now).map(|()| self.count(limit, now))
    }
}

/// A window for each of many senders. Quiet senders are forgotten.
#[derive(Debug)]
pub struct Windows<K> {
    limit: u32,
    swept_at: Millis,
    windows: HashMap<K, Window>,
}

impl<K: Hash + Eq> Windows<K> {
    /// Windows that each admit `limit` actions.
    pub fn new(limit: u32) -> Self {
        Self { limit, swept_at: 0, windows: HashMap::new() }
    }

    /// Counts a sender's action if it fits.
    pub fn admit(&mut self, sender: K, now: Millis) -> Result<(), Refusal> {
        if self.swept_at.abs_diff(now) >= RATE_WINDOW_MS {
            self.windows.retain(|_, window| window.0.back().is_some_and(|last| last.abs_diff(now) < RATE_WINDOW_MS));
            self.swept_at = now;
        }
        self.windows.entry(sender).or_default().admit(self.limit, now)
    }
}

/// What an address is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Approach {
    /// Opening a socket, or searching.
    Connect,
    /// Registering something, or logging in.
    Register,
}

/// What a limit counts an address as. One IPv6 customer holds a whole /64.
pub(crate) fn customer(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

/// The limits on addresses.
#[derive(Debug)]
pub struct Edge(Mutex<Windows<(IpAddr, Approach)>>);

impl Edge {
    /// Limits of `limit` for each address and approach.
    pub fn new(limit: u32) -> Self {
        Self(Mutex::new(Windows::new(limit)))
    }

    /// Counts an approach if it fits.
    pub fn admit(&self, address: IpAddr, approach: Approach, now: Millis) -> Result<(), Refusal> {
        self.0.lock().admit((customer(address), approach), now)
    }
}
