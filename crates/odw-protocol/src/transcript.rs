//! A conversation replayed by someone who does not trust the relay: a handset, or an auditor.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Authority, CloseReason, Conversation, LiveQuote, Outcome, Party, PublicKey, Refusal, Round, SealKey, Seq, Stamp,
    VerifiedFrame, Verifier,
    message::{Delivery, Receipt, Sync},
    unsealed::Unsealed,
    verb::{Body, Call, Greeting, INTEREST_KIND, Verb},
};

/// Bounds the memory that checking ahead takes.
const RUN_MAX_FRAMES: usize = 4096;

/// Something that an honest relay never delivers.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Frames are missing or out of order.
    #[error("frame {expected} is missing or out of order: frame {found} stands in its place")]
    Gap {
        /// The frame that should have come.
        expected: Seq,
        /// The one that came.
        found: Seq,
    },
    /// The relay has told two stories about one frame.
    #[error("frame {0} has two different chain values: the relay forked the transcript")]
    Fork(Seq),
    /// The relay has lost frames that it delivered.
    #[error("frame {held} was delivered, but the relay's record now ends at frame {claimed}")]
    Rollback {
        /// The last frame that we hold.
        held: Seq,
        /// The last that the relay admits.
        claimed: Seq,
    },
    /// One frame does not hold up.
    #[error("frame {seq}: {problem}")]
    Frame {
        /// The frame.
        seq: Seq,
        /// What is wrong with it.
        problem: String,
    },
}

/// The verdict on a frame's receipt, if it has one.
fn receipt_of(delivery: &Delivery, relay: &Verifier) -> Option<Result<(), Fault>> {
    delivery.receipt().map(|receipt| check_receipt(&receipt, relay))
}

fn fault(seq: Seq, problem: impl ToString) -> Fault {
    Fault::Frame { seq, problem: problem.to_string() }
}

/// A frame that has passed every check.
#[derive(Debug, Clone)]
pub struct Step {
    /// The frame.
    pub frame: VerifiedFrame,
    /// Its place in the record.
    pub stamp: Stamp,
    /// Its sender, or `None` for a supervisor.
    pub from: Option<Party>,
    /// What it completed.
    pub outcome: Option<Outcome>,
    /// Why a sealed frame counts for nothing, although the relay recorded it. Otherwise, with the line's key, its body
    /// is the plaintext.
    pub void: Option<Refusal>,
}

/// The checked record of one conversation so far.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transcript {
    conversation: Conversation,
    call: Call,
    pickup: Option<Greeting>,
    unsealed: Option<Box<Unsealed>>,
    #[serde(skip)]
    verifiers: Vec<Verifier>,
}

impl Transcript {
    /// Starts from a conversation's first frame.
    pub fn begin(first: &Delivery, relay: &Verifier) -> Result<(Self, Step), Fault> {
        let (frame, receipt) = (verify(first, 1, &[])?, receipt_of(first, relay));
        let conversation = Conversation::for_call(&frame, first.rts).map_err(|_| fault(1, "it is not a valid CALL"))?;
        let Body::Call(call) = &frame.body else { unreachable!("`for_call` takes only a CALL") };
        let mut transcript =
            Self { conversation, call: (**call).clone(), pickup: None, unsealed: None, verifiers: Vec::new() };
        let step = transcript.admit(frame, first, receipt, relay)?;
        Ok((transcript, step))
    }

    /// Checks the next frame's number, signature, chain value, receipt and time, and that the rules allow it.
    /// After a fault, the transcript is as it was.
    pub fn accept(&mut self, delivery: &Delivery, relay: &Verifier) -> Result<Step, Fault> {
        self.prepare_keys();
        let frame = verify(delivery, self.conversation.head().seq + 1, &self.verifiers)?;
        self.admit(frame, delivery, receipt_of(delivery, relay), relay)
    }

    /// The same for many frames, whose signatures are checked on every core.
    pub fn accept_all(
        &mut self,
        deliveries: &[Delivery],
        relay: &Verifier,
        mut see: impl FnMut(Step),
    ) -> Result<(), Fault> {
        self.prepare_keys();
        for run in deliveries.chunks(RUN_MAX_FRAMES) {
            let (next, known) = (self.conversation.head().seq + 1, &self.verifiers);
            let check = |(at, delivery)| (verify(delivery, next + at as Seq, known), receipt_of(delivery, relay));
            for (delivery, (frame, receipt)) in
                run.iter().zip(run.par_iter().enumerate().map(check).collect::<Vec<_>>())
            {
                see(self.admit(frame?, delivery, receipt, relay)?);
            }
        }
        Ok(())
    }

    fn prepare_keys(&mut self) {
        if self.verifiers.is_empty() {
            self.verifiers = self.conversation.parties().map(Verifier::new).into();
        }
    }

    fn admit(
        &mut self,
        mut frame: VerifiedFrame,
        delivery: &Delivery,
        receipt: Option<Result<(), Fault>>,
        relay: &Verifier,
    ) -> Result<Step, Fault> {
        let (seq, head) = (delivery.seq, self.conversation.head());
        if delivery.conv != self.conversation.id() || frame.conv != delivery.conv {
            return Err(fault(seq, "it belongs to another conversation"));
        }
        if delivery.chain != head.chain.extend(&delivery.sig) {
            return Err(fault(seq, "its chain value does not follow from the frames before it"));
        }
        match receipt {
            Some(checked) => checked?,
            None if frame.verb.is_receipted() => return Err(fault(seq, "the relay's receipt is missing")),
            None => {}
        }
        if delivery.rts < head.rts {
            return Err(fault(seq, format!("its relay time is earlier than that of frame {}", head.seq)));
        }
        let broken = |refusal: Refusal| fault(seq, format!("the rules refuse it ({}): {refusal}", refusal.code()));
        if frame.body.greeting().and_then(|greeting| greeting.relay_pk).is_some_and(|named| named != relay.key()) {
            return Err(fault(seq, "its sender named another relay as the notary"));
        }
        let ruling = self.conversation.judge(&frame, delivery.rts, &Authority::Unknown).map_err(broken)?;
        let (mut outcome, mut void) = (self.conversation.apply(&frame, &ruling), None);
        match (&frame.body, self.unsealed.as_mut().zip(ruling.from)) {
            (Body::Pickup(greeting), _) => self.pickup = Some(greeting.clone()),
            (Body::Halt(halt), _) if !halt.lift => self.kill_halted_quotes(frame.signed.pk, halt.agent),
            (Body::Sealed(sealed), Some((unsealed, from))) => {
                match unsealed.take(&frame, &sealed.ciphertext, from, ruling.stamp) {
                    Ok((body, confirmed)) => (frame.body, outcome) = (body, confirmed.map(Outcome::Confirmed)),
                    Err(refusal) => (outcome, void) = (None, Some(refusal)),
                }
            }
            _ => {}
        }
        if let (Body::Chat { kind: Some(kind), interest: Some(interest), .. }, Some(Party::Caller)) =
            (&frame.body, ruling.from)
            && kind == INTEREST_KIND
            && self.call.instrument.is_none()
            && self.round().is_none()
        {
            self.call.instrument = interest.get("instrument").and_then(crate::Json::as_str).map(Into::into);
        }
        Ok(Step { frame, stamp: ruling.stamp, from: ruling.from, outcome, void })
    }

    /// A party that showed its mandate has named its supervisor, so for that one we need not take the relay's word.
    fn kill_halted_quotes(&mut self, sender: PublicKey, named: Option<PublicKey>) {
        for (party, key) in Party::BOTH.into_iter().zip(self.conversation.parties()) {
            let operator = self
                .greeting(party)
                .and_then(|greeting| greeting.mandate.as_ref()?.get("operator_pk")?.as_str()?.parse().ok());
            if named.is_none_or(|named| named == key) && (sender == key || operator == Some(sender)) {
                self.conversation.kill_quote(party);
                self.unsealed.iter_mut().for_each(|unsealed| unsealed.dealing.quotes[party as usize] = None);
            }
        }
    }

    /// Reads a sealed line's bodies from now on. Give it before the first of them.
    pub fn unseal(&mut self, key: SealKey) {
        self.unsealed = Some(Box::new(Unsealed::new(key)));
    }

    /// The key of a sealed line, if we hold it.
    pub fn seal_key(&self) -> Option<&SealKey> {
        self.unsealed.as_ref().map(|unsealed| &unsealed.key)
    }

    /// A stored transcript leaves out the nonces that a sealed line has used. Give it each frame's again to go on.
    pub fn recall_nonce(&mut self, held: &Delivery) {
        let nonce = || {
            let envelope: crate::Json = held.body.parse().ok()?;
            Verb::named(envelope.get("type")?.as_str()?).ok().filter(|verb| verb.is_negotiation())?;
            envelope.get("body")?.get("n")?.as_str()?.parse::<crate::Nonce>().ok()
        };
        self.unsealed.iter_mut().for_each(|unsealed| unsealed.nonces.extend(nonce().map(|nonce| (held.pk, nonce))));
    }

    /// Checks a sync that was sent after every frame that this transcript holds.
    pub fn check_sync(&self, sync: &Sync, relay: &Verifier) -> Result<(), Fault> {
        let Sync { seq, chain, rts, receipt, .. } = *sync;
        check_receipt(&Receipt { conv: self.conversation.id(), seq, chain, rts, receipt }, relay)?;
        let head = self.conversation.head();
        if sync.seq < head.seq {
            Err(Fault::Rollback { held: head.seq, claimed: sync.seq })
        } else if sync.seq == head.seq && sync.stamp() != head {
            Err(Fault::Fork(head.seq))
        } else {
            Ok(())
        }
    }

    /// Closes the conversation because the relay says that it timed out.
    pub fn time_out(&mut self) {
        self.conversation.close(CloseReason::TimedOut);
    }

    /// The state machine.
    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    /// A party's live quote.
    pub fn quote(&self, party: Party) -> Option<&LiveQuote> {
        let plain = self.unsealed.as_ref().filter(|_| self.conversation.close_reason().is_none());
        plain.map_or(self.conversation.quote(party), |unsealed| unsealed.dealing.quotes[party as usize].as_ref())
    }

    /// The agreement that awaits confirmation.
    pub fn round(&self) -> Option<&Round> {
        self.unsealed.as_ref().map_or(self.conversation.round(), |unsealed| unsealed.dealing.round.as_deref())
    }

    /// The CALL, with the instrument that a sealed one has since disclosed.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// What a party showed in its CALL or PICKUP.
    pub fn greeting(&self, party: Party) -> Option<&Greeting> {
        if party == Party::Caller { Some(&self.call.greeting) } else { self.pickup.as_ref() }
    }
}

fn verify(delivery: &Delivery, expected: Seq, known: &[Verifier]) -> Result<VerifiedFrame, Fault> {
    if delivery.seq != expected {
        return Err(Fault::Gap { expected, found: delivery.seq });
    }
    delivery.frame().verify(known).map_err(|refused| fault(expected, refused.0))
}

fn check_receipt(receipt: &Receipt, relay: &Verifier) -> Result<(), Fault> {
    let unsigned = || fault(receipt.seq, format!("its receipt is not signed by relay {}", relay.key().short()));
    receipt.is_signed_by(relay).then_some(()).ok_or_else(unsigned)
}
