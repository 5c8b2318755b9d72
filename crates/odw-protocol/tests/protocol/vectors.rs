//! The bytes that every implementation must produce.

use odw_protocol::{
    Envelope, Json, Outcome, SecretKey, Transcript, Verifier,
    document::{Document, Mandate},
    message::Delivery,
};
use serde_json::Value;

const VECTORS: &str = include_str!("vectors.json");

fn vectors() -> Value {
    serde_json::from_str(VECTORS).unwrap()
}

fn key(name: &str) -> SecretKey {
    SecretKey::from_seed(&const_hex::decode_to_array(vectors()["keys"][name]["seed"].as_str().unwrap()).unwrap())
}

#[test]
fn canonical_json() {
    for case in vectors()["canonical"].as_array().unwrap() {
        assert_eq!(case["input"].as_str().unwrap().parse::<Json>().unwrap().to_string(), case["output"]);
    }
}

#[test]
fn public_keys() {
    for name in ["taker", "maker", "relay"] {
        assert_eq!(key(name).public().to_string(), vectors()["keys"][name]["pk"]);
    }
}

#[test]
fn a_mandate_verifies_with_its_number_spelled_as_it_came_and_signs_to_the_same_bytes() {
    let signed = VECTORS.parse::<Json>().unwrap().get("mandate").unwrap().clone();
    let mandate = Mandate::verify(&signed).unwrap();
    assert_eq!(mandate.sign(&key("maker")), signed);
    assert!(Mandate::verify(&signed.to_string().replace("100000.0", "100000").parse().unwrap()).is_err());
}

#[test]
fn a_whole_deal_signs_chains_and_receipts_to_the_same_bytes() {
    let deal = &vectors()["deal"];
    let frames: Vec<Delivery> = serde_json::from_value(deal["frames"].clone()).unwrap();
    let relay = Verifier::new(key("relay").public());
    let (mut transcript, first) = Transcript::begin(&frames[0], &relay).unwrap();
    let steps: Vec<_> =
        [first].into_iter().chain(frames[1..].iter().map(|frame| transcript.accept(frame, &relay).unwrap())).collect();
    for (at, (step, expected)) in steps.iter().zip(&frames).enumerate() {
        let body = expected.body.parse::<Json>().unwrap().get("body").unwrap().clone();
        let (frame, prev) = (&step.frame, at.checked_sub(1).map(|before| frames[before].chain));
        let signer = key(if expected.pk == key("taker").public() { "taker" } else { "maker" });
        let ours = Envelope { conv: frame.conv, n: frame.n, prev, ts: frame.ts, verb: frame.verb, body }.sign(&signer);
        let receipt = frame.verb.is_receipted().then(|| key("relay").sign(&step.stamp.receipt_text(frame.conv)));
        assert_eq!(&Delivery::new(frame.conv, step.stamp, receipt, ours), expected);
    }
    let Some(Outcome::Confirmed(confirmed)) = &steps[5].outcome else { panic!("frame 6 confirms") };
    assert_eq!(confirmed.tid.to_string(), deal["tid"]);
    assert_eq!(confirmed.hit.chain.to_string(), deal["transcript_hash"]);
}

#[test]
fn sealing_keys_and_a_sealed_body() {
    let (all, text) = (vectors(), |value: &Value| value.as_str().unwrap().to_owned());
    for name in ["taker", "maker", "relay"] {
        assert_eq!(key(name).x25519_public().to_string(), all["keys"][name]["x25519_pk"]);
    }
    let (sealed, conv) = (&all["sealed"], text(&all["sealed"]["conv"]));
    let shared = key("taker").agree(key("maker").x25519_public(), &conv).unwrap();
    assert_eq!(Some(&shared), key("maker").agree(key("taker").x25519_public(), &conv).as_ref());
    assert_eq!(shared.to_hex(), sealed["key"]);
    let context =
        odw_protocol::seal_context(conv.parse().unwrap(), odw_protocol::verb::Verb::Chat, key("taker").public());
    let body = shared.seal(&context, text(&sealed["body"]["n"]).parse().unwrap(), &text(&sealed["plaintext"]));
    assert_eq!(body.ct, sealed["body"]["ct"]);
    assert_eq!(shared.open(&context, &body), Some(text(&sealed["plaintext"])));
    assert_eq!(shared.open(&context.replace("CHAT", "MINE"), &body), None);
}
