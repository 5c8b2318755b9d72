//! What is drawn.

use odw_screen::{Pane, Purpose};
use ratatui::crossterm::event::KeyCode::{F, Tab};
use serde_json::json;

use crate::bench::{Bench, NOON, conv, line, quote};

fn busy() -> Bench {
    let collar = odw_protocol::terms::catalogue()[1].example_product.to_string();
    let caller = json!({
        "code": "CMBL/bot", "pk": "11".repeat(32), "status": "ONLINE",
        "mandate": {"instruments": ["XAU-USD"], "per_deal_usd": "100000", "valid_until": NOON, "on_disconnect": ["off"]},
    });
    let mut bench = Bench::new(&[
        line(1, "KRKN", json!({"state": "QUOTED", "our_quote": quote("3344.5", "3345.5", "5")})),
        line(
            2,
            "GOLD",
            json!({"state": "QUOTED", "sealed": true, "their_quote": quote("3344", "3345", "5"), "untrusted_text": {"product": collar}}),
        ),
        line(3, "WNTR", json!({"instrument": "BTC-USD", "presence": "checking"})),
        line(4, "BOT7", json!({"state": "AGREED"})),
        line(5, "CMBL/bot", json!({"state": "RINGING", "incoming": true, "caller": caller})),
    ]);
    let deal = json!({
        "deal_id": "x:4", "tid": "9f".repeat(32), "status": "confirmed", "conv": conv(1), "hit_seq": 4, "transcript_hash": "00".repeat(32),
        "at": NOON, "booked_at": NOON, "side": "sell", "qty": "5", "instrument": "XAU-USD", "price": "3345.5", "with": "KRKN",
        "counterparty": "11".repeat(32),
    });
    bench.answer(Purpose::Fill(Pane::Blotter, false), json!({"deals": [deal], "total": 1}));
    bench.chat(2, "GOLD", "good for 10");
    bench.press(Tab);
    bench.press(Tab);
    bench.press(F(3));
    bench
}

#[test]
fn five_calls_with_a_collar_armed() {
    let bench = busy();
    insta::assert_snapshot!("80x24", bench.screen(80, 24));
    insta::assert_snapshot!("160x50", bench.screen(160, 50));
}

#[test]
fn a_ringing_call_shows_its_mandate() {
    let mut bench = busy();
    bench.keys("/5\r", 40);
    assert!(bench.screen(160, 50).contains("An agent for XAU-USD, 100,000.00 USD a deal"));
}

#[test]
fn no_size_of_window_breaks_it() {
    let mut bench = busy();
    for _ in 0..2 {
        for (width, height) in [(1, 1), (59, 15), (60, 16), (61, 200), (400, 16)] {
            assert_eq!(bench.screen(width, height).lines().count(), usize::from(height));
        }
        bench.press(F(1));
    }
}

#[test]
fn chat_is_inert_and_stays_inside_its_frame() {
    let mut bench = Bench::new(&[line(1, "GOLD", json!({}))]);
    bench.press(Tab);
    bench.chat(1, "GOLD", &format!("\x1b[2J\u{202e}\nARMED: YOU BUY {}", "金😀".repeat(30)));
    let terminal = bench.terminal(80, 24);
    let cells = terminal.backend().buffer();
    assert!(cells.content.iter().all(|cell| !cell.symbol().chars().any(odw_protocol::text::acts)));
    assert!((2..14).all(|y| cells[(79, y)].symbol() == "│" && cells[(41, y)].symbol() == "│"));
    assert!((3..7).all(|y| cells[(44, y)].symbol() == "┆"), "{}", bench.screen(80, 24));
}

#[test]
fn a_lost_or_silent_relay_takes_the_header() {
    let mut bench = Bench::new(&[]);
    bench.orders();
    bench.now += 1_000;
    bench.orders();
    assert!(bench.screen(80, 24).contains("RELAY SILENT"));
    bench.status(&[], false);
    assert!(bench.screen(80, 24).contains("OFFLINE"));
}
