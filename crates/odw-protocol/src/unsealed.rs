//! A sealed line as its parties see it: the clear-line rules, run on the plaintext with the receipts' times.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::{
    Ciphertext, Confirmation, ConvId, Json, JsonError, Nonce, Party, PublicKey, Refusal, SealKey, Stamp, VerifiedFrame,
    dealing::Dealing,
    object,
    verb::{Body, Verb},
};

/// Plaintext is padded to a multiple of this, so that its length says little about a price.
const PAD_BYTES: usize = 64;

/// What a sealed body is bound to, so that it cannot be moved to another line, verb or sender.
pub fn seal_context(conv: ConvId, verb: Verb, from: PublicKey) -> String {
    format!("{conv}|{}|{from}", verb.name())
}

impl SealKey {
    /// The body of a sealed frame.
    pub fn seal_body(&self, context: &str, nonce: Nonce, body: &Json) -> Json {
        let plaintext = body.to_string();
        let Ciphertext { n, ct } =
            self.seal(context, nonce, &format!("{plaintext:0$}", plaintext.len().next_multiple_of(PAD_BYTES)));
        object! {"sealed": 1, "n": n.to_string(), "ct": ct}
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Unsealed {
    pub key: SealKey,
    pub dealing: Dealing,
    /// Each sender's own, so that one side cannot void the other's frame by using its nonce first.
    /// It grows with the line, so it is not stored; see [`Transcript::recall_nonce`](crate::Transcript::recall_nonce).
    #[serde(skip)]
    pub nonces: HashSet<(PublicKey, Nonce)>,
}

impl Unsealed {
    pub fn new(key: SealKey) -> Self {
        Self { key, dealing: Dealing::default(), nonces: HashSet::new() }
    }

    /// Opens a recorded frame, and applies it if the rules allow. The relay could not refuse it, so a refusal here
    /// means that it stays in the chain and counts for nothing.
    pub fn take(
        &mut self,
        frame: &VerifiedFrame,
        sealed: &Ciphertext,
        from: Party,
        stamp: Stamp,
    ) -> Result<(Body, Option<Confirmation>), Refusal> {
        if !self.nonces.insert((frame.signed.pk, sealed.n)) {
            return Err(Refusal::Malformed("its nonce was used before".into()));
        }
        let text = self.key.open(&seal_context(frame.conv, frame.verb, frame.signed.pk), sealed);
        let text = text.ok_or_else(|| JsonError("it does not open with this line's key".into()))?;
        let body = Body::read(frame.verb, text.parse::<Json>()?.fields("the plaintext")?, || Some(&text))?;
        self.dealing.check_state(from, &body)?;
        self.dealing.check_body(frame.conv, from, &body, stamp.rts)?;
        let confirmed = self.dealing.apply(frame.conv, from, &body, stamp);
        Ok((body, confirmed))
    }
}
