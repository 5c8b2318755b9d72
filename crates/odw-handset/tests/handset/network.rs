//! A relay with a clock that can be moved, and handsets on it.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use odw_handset::{
    Handset, Profile,
    api::{Call, Event, Happening, Nothing, Pickup, Quote, Request, Span, Status, Tail},
};
use odw_relay::{Config, Relay};
use tempfile::TempDir;

pub struct Network {
    folder: TempDir,
    relay: Relay,
    ahead: Arc<AtomicI64>,
}

impl Network {
    pub async fn start() -> Self {
        let (folder, ahead) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
        let shift = Arc::clone(&ahead);
        let clock = Arc::new(move || odw_disk::wall_clock().saturating_add_signed(shift.load(Ordering::Relaxed)));
        let relay = Relay::start(Config { clock, ..Config::new(folder.path().join("relay")) }).await.unwrap();
        Self { folder, relay, ahead }
    }

    pub fn move_clock(&self, millis: i64) {
        self.ahead.fetch_add(millis, Ordering::Relaxed);
    }

    pub async fn desk(&self, code: &str) -> Handset {
        let url = self.relay.url().parse().unwrap();
        let (profile, key) =
            Profile::init(&self.folder.path().join(code), url, code, Default::default(), None).await.unwrap();
        Handset::start(&profile, key).unwrap()
    }

    pub fn restart(&self, code: &str, change: impl FnOnce(&mut Profile)) -> Handset {
        let mut profile = Profile::open(&self.folder.path().join(code)).unwrap();
        change(&mut profile);
        Handset::start(&profile, profile.unlock(None).unwrap()).unwrap()
    }
}

pub async fn ring(caller: &Handset, code: &str) {
    caller.request(Call { wait: Some(Span(0)), ..Call::new(code, "XAU-USD".parse().unwrap()) }).await.unwrap();
}

/// TAKER calls, and MAKER picks up.
pub async fn connect(taker: &Handset, maker: &Handset) {
    ring(taker, "MAKER").await;
    hears(maker, |event| event.kind == Happening::Ring).await;
    maker.request(Pickup::new("TAKER")).await.unwrap();
    hears(taker, |event| event.kind == Happening::Pickup).await;
}

pub fn quote(lasts: u64) -> Quote {
    Quote::firm("TAKER", "3344.5/3345.5".parse().unwrap(), "5".parse().unwrap(), Span(lasts))
}

pub async fn status(handset: &Handset) -> Status {
    handset.request(Request::Status(Nothing {})).await.unwrap().status.unwrap()
}

/// The first event that is wanted, waiting for it if need be.
pub async fn hears(handset: &Handset, wanted: impl Fn(&Event) -> bool) -> Event {
    let mut since = Some(0);
    loop {
        let reply = handset.request(Tail { since, wait: Some(Span(30_000)), ..Tail::default() }).await.unwrap();
        assert_ne!(reply.cursor, since, "the event never came");
        since = reply.cursor;
        if let Some(event) = reply.events.unwrap().into_iter().find(&wanted) {
            return event;
        }
    }
}
