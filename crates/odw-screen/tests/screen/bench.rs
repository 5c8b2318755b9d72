//! A desk, and the handset's answers to it.

use odw_handset::api::Request;
use odw_screen::{Desk, Effect, Purpose};
use ratatui::{
    Terminal,
    backend::TestBackend,
    crossterm::event::{Event, KeyCode},
};
use serde_json::{Value, json};

pub const NOON: u64 = 1_798_891_200_000;

pub struct Bench {
    pub desk: Desk,
    pub now: u64,
}

pub fn conv(number: u8) -> String {
    format!("{number:02x}").repeat(8)
}

pub fn quote(bid: &str, offer: &str, qty: &str) -> Value {
    json!({"seq": 3, "bid": bid, "offer": offer, "qty": qty, "firm": true, "good_for_ms": 4_000, "our_product": true})
}

/// An open line, with `more` on top.
pub fn line(number: u8, with: &str, more: Value) -> Value {
    let mut line = json!({
        "conv": conv(number), "with": with, "counterparty": "11".repeat(32), "token": "t", "incoming": false,
        "instrument": "XAU-USD", "qty": "5", "state": "OPEN", "sealed": false, "halted": false,
    });
    line.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    line
}

impl Bench {
    pub fn new(lines: &[Value]) -> Self {
        let mut bench = Self { desk: Desk::new(false), now: 1_000 };
        bench.show(lines);
        bench
    }

    pub fn answer(&mut self, purpose: Purpose, reply: Value) {
        self.desk.answer(self.now, purpose, Ok(serde_json::from_value(reply).unwrap()));
    }

    pub fn show(&mut self, lines: &[Value]) {
        self.status(lines, true);
    }

    pub fn status(&mut self, lines: &[Value], connected: bool) {
        let status = json!({
            "code": "ABCD", "pk": "22".repeat(32), "relay": "https://relay.example", "relay_pk": "33".repeat(32),
            "connected": connected, "polling": false, "clock_offset_ms": 0, "changes": 0, "positions": {"XAU-USD": "-5"},
            "lines": lines, "missed": [], "unconfirmed": [], "settling": [],
        });
        self.answer(Purpose::Status, json!({"status": status, "cursor": 0}));
    }

    pub fn chat(&mut self, number: u8, with: &str, text: &str) {
        let event = json!({
            "cursor": 1, "at": NOON, "kind": "chat", "message": "", "ours": false, "conv": conv(number), "with": with,
            "counterparty": "11".repeat(32), "untrusted_text": {"text": text},
        });
        self.answer(Purpose::Tail, json!({"events": [event], "cursor": 1}));
    }

    /// A key, after a pause that a person would make.
    pub fn press(&mut self, key: KeyCode) {
        self.now += 120;
        self.desk.input(self.now, Event::Key(key.into()));
    }

    /// Keys that are `gap` apart, after the first.
    pub fn keys(&mut self, text: &str, gap: u64) {
        self.now += 120;
        for c in text.chars() {
            self.desk.input(self.now, Event::Key(if c == '\r' { KeyCode::Enter } else { KeyCode::Char(c) }.into()));
            self.now += gap;
        }
    }

    /// What the dealer has asked for since this was last called.
    pub fn orders(&mut self) -> Vec<Value> {
        self.now += 20;
        let order = |effect| {
            if let Effect::Ask(Purpose::Order, request) = effect { Some::<Box<Request>>(request) } else { None }
        };
        self.desk.effects(self.now).into_iter().filter_map(order).map(|request| json!(request)).collect()
    }

    pub fn terminal(&self, width: u16, height: u16) -> Terminal<TestBackend> {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| self.desk.draw(frame)).unwrap();
        terminal
    }

    pub fn screen(&self, width: u16, height: u16) -> String {
        self.terminal(width, height).backend().to_string()
    }
}
