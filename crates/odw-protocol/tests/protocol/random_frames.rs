//! The state machine over random frames, against a model written from the rules alone.

use odw_protocol::{Party, State, Transcript, Verifier, object, verb::Verb};
use proptest::{collection, prelude::*};

use crate::line::*;

#[derive(Debug, Clone)]
enum Act {
    Quote {
        firm: bool,
        has_offer: bool,
        lasts: u64,
    },
    /// Hits the frame this far back from the other side's last quote.
    Hit {
        mine: bool,
        back: u64,
    },
    Off,
    Done,
    Confirm {
        same_terms: bool,
        right_hash: bool,
    },
    Chat,
    Replay,
    Pickup,
    Halt,
    End,
}

fn acts() -> impl Strategy<Value = (bool, u64, Act)> {
    let mostly = || prop::bool::weighted(0.85);
    let act = prop_oneof![
        60 => (mostly(), mostly(), 0..3_000u64).prop_map(|(firm, has_offer, lasts)| Act::Quote { firm, has_offer, lasts }),
        60 => (any::<bool>(), 0..4u64).prop_map(|(mine, back)| Act::Hit { mine, back: back / 3 }),
        15 => Just(Act::Off),
        50 => Just(Act::Done),
        60 => (mostly(), mostly()).prop_map(|(same_terms, right_hash)| Act::Confirm { same_terms, right_hash }),
        10 => Just(Act::Chat),
        5 => Just(Act::Replay),
        30 => Just(Act::Pickup),
        1 => Just(Act::Halt),
        1 => Just(Act::End),
    ];
    (any::<bool>(), 0..400u64, act)
}

#[derive(Default)]
struct Model {
    open: bool,
    closed: bool,
    /// Frame, firm, has an offer, and valid until.
    quotes: [Option<(u64, bool, bool, u64)>; 2],
    last_quote: [u64; 2],
    /// Who has sent DONE, while a deal is agreed.
    agreed: Option<[bool; 2]>,
    halted: [bool; 2],
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn only_what_the_rules_allow_is_recorded_and_anyone_can_replay_it(script in collection::vec(acts(), 1..80)) {
        let (mut line, mut model, mut hit_chain) = (Line::ringing(), Model::default(), None);
        for (by_maker, pause, act) in script {
            line.now += pause;
            let from = if by_maker { MAKER } else { TAKER };
            let (us, them, now, before) = (from as usize, from.other() as usize, line.now, line.conversation.clone());
            let (talking, next) = (model.open && !model.closed, line.frames.len() as u64 + 1);
            let dealing = talking && model.agreed.is_none() && !model.halted[us];
            let (allowed, result) = match act {
                Act::Quote { firm, has_offer, lasts } => {
                    if dealing {
                        (model.quotes[us], model.last_quote[us]) = (Some((next, firm, has_offer, now + lasts)), next);
                    }
                    let body = object! {"bid": 1, "offer": has_offer.then_some(2), "qty": 5, "firm": firm, "valid_until": now + lasts};
                    (dealing, line.say(from, Verb::Quote, body))
                }
                Act::Hit { mine, back } => {
                    let named = model.last_quote[them].saturating_sub(back);
                    let live = model.quotes[them].is_some_and(|(seq, firm, offer, until)| seq == named && firm && (offer || !mine) && now <= until);
                    let result = line.say(from, if mine { Verb::Mine } else { Verb::Yours }, object! {"quote_seq": named});
                    if dealing && live {
                        (model.quotes, model.agreed) = ([None; 2], Some([false; 2]));
                        hit_chain = result.as_ref().ok().map(|stamp| stamp.chain);
                    }
                    (dealing && live, result)
                }
                Act::Off => {
                    model.quotes[us] = None;
                    (talking, line.say(from, Verb::Off, object! {}))
                }
                Act::Done => {
                    let first = talking && model.agreed.as_mut().is_some_and(|dones| !std::mem::replace(&mut dones[us], true));
                    (first, line.say(from, Verb::Done, object! {"terms": json(TERMS)}))
                }
                Act::Confirm { same_terms, right_hash } => {
                    let good = talking && same_terms && right_hash && model.agreed.is_some_and(|dones| dones[them]);
                    model.agreed.take_if(|_| good);
                    let terms = if same_terms { TERMS.into() } else { TERMS.replace(":5,", ":5.0,") };
                    let hash = hit_chain.filter(|_| right_hash).unwrap_or(line.frames[0].chain);
                    (good, line.say(from, Verb::Confirm, object! {"terms": json(&terms), "transcript_hash": hash}))
                }
                Act::Chat => (talking, line.say(from, Verb::Chat, object! {"text": "hi"})),
                Act::Replay => (false, line.sign(&key_of(TAKER), 1, Verb::Checking, object! {})),
                Act::Pickup => {
                    let answers = by_maker && !model.open && !model.closed;
                    model.open |= answers;
                    (answers, line.say(from, Verb::Pickup, object! {}))
                }
                Act::Halt => {
                    (model.halted[us], model.quotes[us]) = (true, None);
                    (!model.closed, line.say(from, Verb::Halt, object! {"scope": "conv"}))
                }
                Act::End => (!std::mem::replace(&mut model.closed, true), line.say(from, Verb::End, object! {})),
            };
            prop_assert_eq!(result.is_ok(), allowed, "{:?} by {:?}: {:?}", act, from, result);
            prop_assert!(allowed || line.conversation == before, "a refusal changed the conversation");
            let quoted = model.quotes.iter().flatten().any(|(_, firm, _, until)| *firm && now <= *until);
            let states = [(model.closed, State::Closed), (!model.open, State::Ringing), (model.agreed.is_some(), State::Agreed), (quoted, State::Quoted)];
            prop_assert_eq!(line.state(), states.iter().find(|(holds, _)| *holds).map_or(State::Open, |(_, state)| *state));
        }
        let relay = Verifier::new(relay().public());
        let (mut transcript, _) = Transcript::begin(&line.frames[0], &relay).unwrap();
        for frame in &line.frames[1..] {
            transcript.accept(frame, &relay).unwrap();
        }
        let conversation = line.conversation.unwrap();
        prop_assert_eq!(transcript.conversation(), &conversation);
        let stored = serde_json::to_string(&conversation).unwrap();
        prop_assert_eq!(Party::BOTH.map(|party| transcript.quote(party)), Party::BOTH.map(|party| conversation.quote(party)));
        prop_assert_eq!(serde_json::from_str::<odw_protocol::Conversation>(&stored).unwrap(), conversation);
    }
}
