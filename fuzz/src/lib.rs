//! What must hold of any input to each parser. Each check panics if it does not, and returns whether the input was
//! taken, so that a test can show that the seeds reach past the first refusal.

use std::{fmt::Display, str::FromStr, sync::LazyLock};

use odw_handset::{
    RelayUrl,
    api::{Day, Figure, Instrument, Prices, Setting, Share, Span},
    policy::Band,
};
use odw_protocol::{
    Amount, Authority, ConvId, Conversation, Envelope, Frame, Json, SecretKey, Transcript, Verifier,
    document::{Agent, Axe, Desk, Document, HaltAll, Mandate, Posture, Restore, Revoke, Suspension},
    evidence::{Evidence, Proof},
    message::{Delivery, FromRelay, ToRelay},
    object,
    terms::{Product, read_settling},
    text::{acts, inert},
    verb::Verb,
};
use odw_screen::shorthand::{self, Command};

const CONV: ConvId = ConvId([7; 8]);

/// The caller's, the callee's and the relay's.
static KEYS: LazyLock<[SecretKey; 3]> = LazyLock::new(|| [1, 2, 3].map(|seed| SecretKey::from_seed(&[seed; 32])));

/// A line is `A VERB BODY` or `B VERB BODY`, or a whole envelope. It is signed here, since no fuzzer forges a signature.
fn frame_of(line: &str, n: u64, last_hit: &str) -> Frame {
    let line = line
        .replace("$A", &KEYS[0].public().to_string())
        .replace("$B", &KEYS[1].public().to_string())
        .replace("$HIT", last_hit);
    let [who, verb, body] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return Frame::signed(&KEYS[0], line) };
    let Ok(verb) = Verb::named(verb) else { return Frame::signed(&KEYS[0], line) };
    Envelope { conv: CONV, n, prev: None, ts: n, verb, body: Json::Verbatim(body.into()) }
        .sign(&KEYS[usize::from(who == "B")])
}

/// Whatever frames a relay accepts, a handset accepts too, and an auditor can read. Returns whether they prove a deal.
pub fn frames(text: &str) -> bool {
    let (notary, mut conversation, mut record) = (&KEYS[2], None, Vec::new());
    let (mut hit_seq, mut hit_chain, mut tid) = (0, String::new(), None);
    for (now, line) in (1..).zip(text.lines().take(24)) {
        let _ = (ToRelay::parse(line), serde_json::from_str::<FromRelay>(line));
        let signed = frame_of(line, now, &hit_chain);
        let _ = signed.claimed_address();
        let Ok(frame) = signed.verify(&[]) else { continue };
        let Some(mut next) = conversation.clone().or_else(|| Conversation::for_call(&frame, now).ok()) else {
            continue;
        };
        let names_another_relay = frame.body.greeting().is_some_and(|greeting| greeting.relay_pk.is_some());
        let ruling = next.judge(&frame, now, &Authority::Registry(Default::default()));
        let Some(ruling) = ruling.ok().filter(|_| frame.conv == next.id() && !names_another_relay) else { continue };
        if let Some(odw_protocol::Outcome::Confirmed(deal)) = next.apply(&frame, &ruling) {
            tid = Some(deal.tid);
        }
        if matches!(frame.verb, Verb::Mine | Verb::Yours) {
            (hit_seq, hit_chain, tid) = (ruling.stamp.seq, ruling.stamp.chain.to_string(), None);
        }
        let receipt = frame.verb.is_receipted().then(|| notary.sign(&ruling.stamp.receipt_text(frame.conv)));
        record.push(Delivery::new(frame.conv, ruling.stamp, receipt, frame.signed));
        conversation = Some(next);
    }
    let (Some((first, rest)), relay) = (record.split_first(), Verifier::new(notary.public())) else { return false };
    let mut transcript = Transcript::begin(first, &relay).expect("an honest relay's CALL holds up").0;
    rest.iter().for_each(|frame| _ = transcript.accept(frame, &relay).expect("an honest relay's frame holds up"));
    Evidence::new(notary.public(), hit_seq, tid, &[], record).verify().is_ok_and(|proof| proof.tid.is_some())
}

/// Canonical JSON reads back as itself, and no document, product or set of terms panics its reader.
pub fn documents(text: &str) -> bool {
    let (signer, text) = (&KEYS[0], text.replace("$A", &KEYS[0].public().to_string()));
    let Ok(json) = text.parse::<Json>() else { return false };
    let canonical = json.to_string();
    assert_eq!(canonical.parse::<Json>().expect("canonical JSON can be read").to_string(), canonical);
    // A product becomes terms once it has a deal's parties, size and price.
    let party = || object! {"ed_pk": signer.public(), "evm": "0x00000000000000000000000000000000000000a1"};
    let struck = object! {"conv": CONV, "deal_id": "0707070707070707:4", "instrument": "XAU-USD", "qty": 5, "price": 7, "buyer": party(), "seller": party()};
    let _ = read_settling(&struck.merge(json.clone()).to_string());
    let settles = json.get("schema").is_some() && Product::read(Some(&json)).is_ok();
    if json.fields("a document").is_err() {
        return false;
    }
    let signed = json.merge(object! {"sig": signer.sign(&canonical)});
    let readers: [fn(&Json) -> bool; 9] = [
        is::<Desk>,
        is::<Mandate>,
        is::<Agent>,
        is::<HaltAll>,
        is::<Revoke>,
        is::<Posture>,
        is::<Axe>,
        is::<Suspension>,
        is::<Restore>,
    ];
    let kinds = readers.iter().filter(|reads| reads(&signed)).count();
    assert!(kinds <= 1, "one signature serves as two kinds of document");
    settles || kinds == 1
}

fn is<D: Document>(signed: &Json) -> bool {
    D::verify(signed).is_ok()
}

/// No change to an exported deal makes it prove other terms.
pub fn evidence(text: &str) -> bool {
    fn essence(text: &str) -> Option<String> {
        let Proof { transcript_hash, relay_pk, buyer, seller, instrument, qty, price, hit_at, .. } =
            Evidence::parse(text).ok()?.verify().ok()?;
        Some(format!("{transcript_hash} {relay_pk} {} {} {instrument} {qty} {price} {hit_at}", buyer.pk, seller.pk))
    }
    essence(text)
        .inspect(|proved| assert_eq!(Some(proved), essence(include_str!("../seeds/evidence/deal.odw")).as_ref()))
        .is_some()
}

fn reads_back<T: FromStr + Display + PartialEq>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else { return false };
    assert!(value.to_string().parse::<T>().is_ok_and(|again| again == value), "`{text}` is shown as `{value}`");
    true
}

/// What a person types is shown in a form that reads as the same value, and sums are exact or refused.
pub fn amounts(text: &str) -> bool {
    if let Some((Ok(Figure(a)), Ok(Figure(b)))) = text.split_once(' ').map(|(a, b)| (a.parse(), b.parse())) {
        assert!(a.plus(b).and_then(|sum| sum.minus(b)).ok().is_none_or(|again| again == a), "a sum was rounded");
        assert_eq!(a.times(b).ok(), b.times(a).ok());
        let _ = (a.as_money(), a.as_price(), a.units(18), a.survives_a_double());
    }
    let readers: [fn(&str) -> bool; 7] = [
        reads_back::<Amount>,
        reads_back::<Figure>,
        reads_back::<Share>,
        reads_back::<Span>,
        reads_back::<Day>,
        reads_back::<Instrument>,
        reads_back::<Setting>,
    ];
    let others = [text.parse::<Prices>().is_ok(), text.parse::<Band>().is_ok(), text.parse::<RelayUrl>().is_ok()];
    readers.map(|reads| reads(text)).contains(&true) || others.contains(&true)
}

/// Only a slash makes a command, and a big figure never moves a price by more than 2% from the last.
pub fn shorthand(text: &str) -> bool {
    assert!(!inert(text).chars().any(acts), "text that acts on a terminal got through");
    let (line, last) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(command) = shorthand::parse(line) else { return false };
    assert!(matches!(command, Command::Chat(_)) || line.trim_start().starts_with('/'));
    if let (Command::Quote(typed), Ok(Figure(last))) = (command, last.parse())
        && let Some(Figure(bid)) = typed.in_full(Some(last)).ok().and_then(|prices| prices.bid)
        && typed.in_full(None).is_ok_and(|prices| prices.bid != Some(Figure(bid)))
    {
        assert!(bid.minus(last).and_then(|gap| gap.abs().times(50.into())).is_ok_and(|gap| gap <= last));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_taken_and_half_of_it_breaks_nothing() {
        type Check = fn(&str) -> bool;
        let checks: [(_, Check); 5] = [
            ("frames", frames),
            ("documents", documents),
            ("evidence", evidence),
            ("amounts", amounts),
            ("shorthand", shorthand),
        ];
        for (name, check) in checks {
            for seed in std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).expect(name) {
                let text = std::fs::read_to_string(seed.expect(name).path()).expect(name);
                assert!(check(&text), "{name} refuses its seed: {text}");
                check(&text[..text.floor_char_boundary(text.len() / 2)]);
            }
        }
    }
}
