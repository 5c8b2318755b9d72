//! An exported deal proves what happened, and nothing that did not.

use odw_protocol::{evidence::Evidence, object, verb::Verb};

use crate::line::*;

fn exported(terms: &str) -> Evidence {
    let mut line = Line::picked_up();
    line.deal(TERMS);
    line.say(MAKER, Verb::Chat, object! {"text": "again?"}).unwrap();
    let (hit, tid) = line.deal(terms);
    Evidence::new(relay().public(), hit, Some(tid), &[], line.frames)
}

fn failure(evidence: &Evidence) -> String {
    evidence.verify().unwrap_err().to_string()
}

#[test]
fn a_deal_proves_its_price_and_its_margin() {
    let proof = Evidence::parse(&exported(TERMS).to_text()).unwrap().verify().unwrap();
    assert_eq!((proof.price.as_str(), proof.margin_ms, proof.differences), ("3345.1", 4_100, Some(vec![])));
    assert_eq!((proof.buyer.pk, proof.seller.pk), (key_of(TAKER).public(), key_of(MAKER).public()));
}

#[test]
fn signed_terms_that_are_not_those_of_the_hit_are_pointed_out() {
    let differences = exported(&TERMS.replace("3345.1", "3400")).verify().unwrap().differences.unwrap();
    assert_eq!(
        differences.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["price: agreed 3345.1, but the DONE says 3400"]
    );
}

#[test]
fn a_change_to_any_signed_byte_names_its_frame() {
    let good = exported(TERMS);
    for (at, frame) in good.frames.iter().enumerate() {
        for index in (at % 5..frame.body.len()).step_by(5) {
            let (mut bad, mut bytes) = (good.clone(), frame.body.clone().into_bytes());
            bytes[index] ^= 1;
            bad.frames[at].body = String::from_utf8(bytes).unwrap();
            assert!(failure(&bad).starts_with(&format!("frame {}:", frame.seq)));
        }
    }
}

#[test]
fn a_change_to_the_order_or_a_receipt_names_its_frame() {
    let good = exported(TERMS);
    for at in 0..good.frames.len() {
        let named = |change: &dyn Fn(&mut Evidence)| {
            let mut bad = good.clone();
            change(&mut bad);
            let failure = failure(&bad);
            assert!(failure.split([' ', ':']).take(2).eq(["frame", &(at + 1).to_string()]), "{at}: {failure}");
        };
        named(&|bad| drop(bad.frames.remove(at)));
        named(&|bad| bad.frames[at].chain.0[0] ^= 1);
        named(&|bad| bad.frames[at].sig.0[0] ^= 1);
        named(&|bad| bad.frames[at].receipt = Some(key(9).sign(&good.frames[at].stamp().receipt_text(CONV))));
        if at + 1 < good.frames.len() {
            named(&|bad| bad.frames.swap(at, at + 1));
        }
        if good.frames[at].receipt.is_some() {
            named(&|bad| bad.frames[at].receipt = None);
            named(&|bad| bad.frames[at].rts += 1);
        }
    }
}

#[test]
fn another_key_cannot_pass_as_the_notary() {
    let mut forged = exported(TERMS);
    forged.relay_pk = key(9).public();
    for frame in &mut forged.frames {
        frame.receipt = Some(key(9).sign(&frame.stamp().receipt_text(CONV)));
    }
    assert_eq!(failure(&forged), "frame 1: its sender named another relay as the notary");
}

#[test]
fn a_hit_that_was_never_confirmed_is_proved_as_that() {
    let mut line = Line::picked_up();
    let quote = line.offers(MAKER, 5_000);
    let hit = line.mine(TAKER, quote).unwrap().seq;
    line.say(TAKER, Verb::Chat, object! {"text": "hello?"}).unwrap();
    let proof = |line: &Line| Evidence::new(relay().public(), hit, None, &[], line.frames.clone()).verify().unwrap();
    assert_eq!((proof(&line).tid, proof(&line).ended, proof(&line).frames), (None, false, 4));
    line.say(MAKER, Verb::End, object! {}).unwrap();
    assert_eq!((proof(&line).tid, proof(&line).ended, proof(&line).frames), (None, true, 6));
}
