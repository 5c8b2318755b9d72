//! The rules that need an exact clock. The Python suite plays the rest against the real relay.

use odw_protocol::{Frame, PublicKey, Refusal, Signature, State, limits::*, object, verb::Verb};

use crate::line::*;

#[test]
fn a_hit_is_good_through_the_last_millisecond_and_not_after() {
    for (late, expected) in [(0, Ok(())), (1, Err(Refusal::QuoteExpired { quote: 3, late: 1 }))] {
        let mut line = Line::picked_up();
        let quote = line.offers(MAKER, 5_000);
        line.now += 5_000 + late;
        assert_eq!(line.state(), if late == 0 { State::Quoted } else { State::Open });
        assert_eq!(line.mine(TAKER, quote).map(drop), expected);
    }
}

#[test]
fn mine_sequenced_after_off_is_refused_and_off_after_mine_undoes_nothing() {
    let mut line = Line::picked_up();
    let quote = line.offers(MAKER, 5_000);
    line.say(MAKER, Verb::Off, object! {}).unwrap();
    assert_eq!(line.mine(TAKER, quote), Err(Refusal::NoSuchQuote { quote }));
    let quote = line.offers(MAKER, 5_000);
    line.mine(TAKER, quote).unwrap();
    line.say(MAKER, Verb::Off, object! {}).unwrap();
    assert_eq!(line.state(), State::Agreed);
}

#[test]
fn a_clock_that_steps_back_does_not_revive_a_quote() {
    let mut line = Line::picked_up();
    let quote = line.offers(MAKER, 5_000);
    line.now += 6_000;
    line.say(TAKER, Verb::Checking, object! {}).unwrap();
    line.now -= 6_000;
    assert_eq!(line.mine(TAKER, quote), Err(Refusal::QuoteExpired { quote, late: 1_000 }));
}

#[test]
fn a_halt_does_not_keep_a_call_ringing_and_any_frame_keeps_a_line_open() {
    let mut line = Line::ringing();
    line.now += 60_000;
    line.say(TAKER, Verb::Halt, object! {"scope": "conv"}).unwrap();
    assert_eq!(line.conversation.as_ref().unwrap().deadline(), Some(START + RING_MAX_MS));
    line.say(MAKER, Verb::Pickup, object! {}).unwrap();
    assert_eq!(line.conversation.as_ref().unwrap().deadline(), Some(line.now + IDLE_MAX_MS));
}

#[test]
fn skew_is_allowed_up_to_the_limit_either_way() {
    for (ts, allowed) in [(START - SKEW_MAX_MS, true), (START + SKEW_MAX_MS, true), (START + SKEW_MAX_MS + 1, false)] {
        assert_eq!(Refusal::check_skew(ts, START).is_ok(), allowed);
    }
}

#[test]
fn the_identity_point_signs_nothing() {
    let identity = format!("01{}", "00".repeat(31));
    let (pk, sig): (PublicKey, Signature) =
        (identity.parse().unwrap(), format!("{identity}{}", "00".repeat(32)).parse().unwrap());
    assert_eq!(Frame { pk, sig, body: "{}".into() }.verify(&[]).unwrap_err().0, Refusal::BadSignature);
}
