//! A conversation with its own notary, for tests to deal on.

use odw_protocol::{
    Authority, ConvId, Conversation, Envelope, Json, Millis, Party, Refusal, SecretKey, Seq, Stamp, Standing, State,
    Tid, message::Delivery, object, verb::Verb,
};

pub const TAKER: Party = Party::Caller;
pub const MAKER: Party = Party::Callee;
pub const CONV: ConvId = ConvId([7; 8]);
pub const START: Millis = 1_800_000_000_000;

pub fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed(&[seed; 32])
}

pub fn key_of(party: Party) -> SecretKey {
    key(party as u8 + 1)
}

pub fn relay() -> SecretKey {
    key(3)
}

pub fn json(text: &str) -> Json {
    Json::Verbatim(text.into())
}

pub const TERMS: &str = r#"{"instrument":"XAU-USD","price":3345.1,"qty":5,"schema":"freeform1"}"#;

pub struct Line {
    pub now: Millis,
    pub conversation: Option<Conversation>,
    pub standings: [Standing; 2],
    pub frames: Vec<Delivery>,
}

impl Line {
    pub fn ringing() -> Self {
        let mut line = Self { now: START, conversation: None, standings: Default::default(), frames: Vec::new() };
        let call = object! {"callee": key_of(MAKER).public(), "instrument": "XAU-USD", "relay_pk": relay().public()};
        line.say(TAKER, Verb::Call, call).unwrap();
        line
    }

    pub fn picked_up() -> Self {
        let mut line = Self::ringing();
        line.say(MAKER, Verb::Pickup, object! {}).unwrap();
        line
    }

    pub fn state(&self) -> State {
        self.conversation.as_ref().unwrap().state(self.now)
    }

    pub fn say(&mut self, from: Party, verb: Verb, body: Json) -> Result<Stamp, Refusal> {
        let n = self.frames.len() as u64 + 1;
        self.sign(&key_of(from), n, verb, body)
    }

    pub fn sign(&mut self, key: &SecretKey, n: u64, verb: Verb, body: Json) -> Result<Stamp, Refusal> {
        let frame = Envelope { conv: CONV, n, prev: None, ts: self.now, verb, body }.sign(key);
        let frame = frame.verify(&[]).map_err(|refused| refused.0)?;
        if self.conversation.is_none() {
            self.conversation = Some(Conversation::for_call(&frame, self.now)?);
        }
        let conversation = self.conversation.as_mut().unwrap();
        let ruling = conversation.judge(&frame, self.now, &Authority::Registry(self.standings))?;
        conversation.apply(&frame, &ruling);
        let receipt = verb.is_receipted().then(|| relay().sign(&ruling.stamp.receipt_text(CONV)));
        self.frames.push(Delivery::new(CONV, ruling.stamp, receipt, frame.signed));
        Ok(ruling.stamp)
    }

    pub fn offers(&mut self, from: Party, lasts: Millis) -> Seq {
        let until = self.now + lasts;
        let body = json(&format!(r#"{{"firm":true,"offer":3345.1,"qty":5,"valid_until":{until}}}"#));
        self.say(from, Verb::Quote, body).unwrap().seq
    }

    pub fn mine(&mut self, from: Party, quote: Seq) -> Result<Stamp, Refusal> {
        self.say(from, Verb::Mine, object! {"quote_seq": quote})
    }

    /// Quote, hit, DONE and CONFIRM.
    pub fn deal(&mut self, terms: &str) -> (Seq, Tid) {
        let quote = self.offers(MAKER, 5_000);
        self.now += 900;
        let hit = self.mine(TAKER, quote).unwrap();
        let done = self.say(MAKER, Verb::Done, object! {"terms": json(terms)}).unwrap();
        self.say(TAKER, Verb::Confirm, object! {"terms": json(terms), "transcript_hash": hit.chain}).unwrap();
        (hit.seq, Tid::derive(CONV, done.seq, hit.chain))
    }
}
