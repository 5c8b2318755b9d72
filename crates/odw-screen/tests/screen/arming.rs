//! Nothing deals at a worse price, on another line, or without a deliberate Enter.

use ratatui::crossterm::event::{
    Event,
    KeyCode::{Enter, F, Tab},
};
use serde_json::{Value, json};

use crate::bench::{Bench, conv, line, quote};

fn quoted(number: u8, offer: &str, qty: &str) -> Value {
    line(number, "GOLD", json!({"state": "QUOTED", "their_quote": quote("3344.5", offer, qty)}))
}

fn armed() -> Bench {
    let mut bench = Bench::new(&[quoted(1, "3345.5", "5"), quoted(2, "9999", "5")]);
    bench.press(Tab);
    bench.press(F(3));
    bench
}

#[test]
fn enter_hits_the_armed_line_with_the_armed_price_as_its_limit() {
    for offer in ["3345.5", "3345"] {
        let mut bench = armed();
        bench.show(&[quoted(1, offer, "5"), quoted(2, "9999", "5")]);
        bench.press(Enter);
        bench.press(Enter);
        let [order] = &bench.orders()[..] else { panic!("one hit") };
        let params = &order["params"];
        assert_eq!(
            (&order["method"], &params["line"], &params["max_price"], &params["qty"]),
            (&json!("mine"), &json!(conv(1)), &json!("3345.5"), &json!("5"))
        );
    }
}

#[test]
fn any_change_for_the_worse_disarms() {
    let other_terms =
        line(1, "GOLD", json!({"their_quote": quote("1", "3345.5", "5"), "untrusted_text": {"product": "{}"}}));
    let changes: [&dyn Fn(&mut Bench); 8] = [
        &|bench| bench.show(&[quoted(1, "3345.51", "5")]),
        &|bench| bench.show(&[quoted(1, "3345.5", "50")]),
        &|bench| bench.show(std::slice::from_ref(&other_terms)),
        &|bench| bench.show(&[line(1, "GOLD", json!({}))]),
        &|bench| bench.show(&[quoted(3, "3345.5", "5")]),
        &|bench| bench.status(&[quoted(1, "3345.5", "5")], false),
        &|bench| bench.press(Tab),
        &|bench| bench.desk.connection(None),
    ];
    for (case, change) in changes.iter().enumerate() {
        let mut bench = armed();
        change(&mut bench);
        assert!(bench.screen(80, 24).contains("DISARMED"), "case {case}");
        bench.press(Enter);
        assert_eq!(bench.orders(), [] as [Value; 0], "case {case}");
    }
}

#[test]
fn marked_paste_is_chat_whatever_it_says() {
    let mut bench = armed();
    bench.desk.input(bench.now, Event::Paste("/m\r\r".into()));
    bench.press(Enter);
    bench.press(Enter);
    assert_eq!(bench.orders(), [json!({"method": "chat", "params": {"line": conv(1), "text": "/m  "}})]);
}

#[test]
fn unmarked_paste_neither_hits_nor_quotes_firm() {
    for pasted in ["/m\r\r\r", "/y\r\r", "/q 1/2 5\r\r", "/q 1/2 5\r/r\r\r"] {
        let mut bench = armed();
        bench.keys(pasted, 0);
        assert_eq!(bench.orders(), [] as [Value; 0], "{pasted:?}");
    }
    let mut bench = armed();
    bench.keys("/q 1/2 5", 0);
    bench.press(Enter);
    assert_eq!(bench.orders(), [] as [Value; 0]);
    assert!(bench.screen(80, 24).contains("ARMED: QUOTE 3341.00 / 3342.00"));
}

#[test]
fn a_big_figure_from_the_other_side_is_armed_and_our_own_is_not() {
    let mut bench = armed();
    bench.keys("/q 44/46\r", 40);
    assert_eq!(bench.orders(), [] as [Value; 0]);
    bench.press(Enter);
    assert_eq!(bench.orders()[0]["params"]["bid"], "3344");
    bench.show(&[line(1, "GOLD", json!({"their_quote": quote("2344", "2345", "5")}))]);
    bench.keys("/q 45/47\r", 40);
    assert_eq!(bench.orders()[0]["params"]["offer"], "3347");
}

#[test]
fn a_ring_takes_neither_the_focus_nor_the_slot_of_a_draft() {
    let mut bench = Bench::new(&[line(1, "GOLD", json!({}))]);
    bench.press(Tab);
    bench.keys("our limit is 3350", 40);
    bench.show(&[line(2, "KRKN", json!({"state": "RINGING", "incoming": true}))]);
    bench.press(Enter);
    assert_eq!(bench.orders(), [] as [Value; 0]);
    let screen = bench.screen(80, 24);
    assert!(screen.contains(" 2 KRKN") && screen.contains("GOLD> our limit is 3350"), "{screen}");
}
