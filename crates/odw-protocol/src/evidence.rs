//! The exported deal: one self-contained file, and its offline check.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    ChainHash, ConvId, Fault, Json, Millis, Outcome, Party, PublicKey, Round, Seq, Side, Step, Tid, Transcript,
    Verifier,
    document::{Desk, Document},
    message::Delivery,
    terms::{Bargain, Difference, deal_id},
    text::without_bom,
};

const FORMAT: &str = "odw-deal";
const VERSION: u32 = 1;

/// A deal's evidence: its conversation from the CALL to the CONFIRM, with every frame as it was signed.
///
/// ```no_run
/// let proof = odw_protocol::evidence::Evidence::parse(&std::fs::read_to_string("deal.odw")?)?.verify()?;
/// println!("{} bought {} at {}, notarised by {}", proof.buyer.pk, proof.qty, proof.price, proof.relay_pk);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    format: String,
    version: u32,
    /// The notary.
    pub relay_pk: PublicKey,
    /// The conversation.
    pub conv: ConvId,
    /// The hit that struck the deal.
    pub hit_seq: Seq,
    /// The deal's id, or `None` for a hit that was never confirmed.
    pub tid: Option<Tid>,
    /// The parties' signed `desk1` documents, each as a string, so that reformatting the file cannot change one.
    pub desks: Vec<String>,
    /// A sealed line's key, if it is disclosed. It opens this conversation and no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<crate::SealKey>,
    /// The frames, from `seq` 1.
    #[serde(deserialize_with = "read_frames")]
    pub frames: Vec<Delivery>,
}

fn read_frames<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Delivery>, D::Error> {
    let frames = Vec::<&RawValue>::deserialize(from)?;
    frames
        .par_iter()
        .map(|frame| serde_json::from_str(frame.get()))
        .collect::<Result<_, _>>()
        .map_err(serde::de::Error::custom)
}

/// Why a file proves nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EvidenceError {
    /// It is not an exported deal.
    #[error("this is not an exported deal: {0}")]
    Unreadable(String),
    /// A later release wrote it.
    #[error("this file has format version {0}, and this program reads version {VERSION}; upgrade odw")]
    Version(u32),
    /// A frame does not hold up.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The frames hold up, and their bodies cannot be read.
    #[error(
        "the line is sealed, and the file does not hold its key. Its {frames} frames hold up, and show that {} and {} \
         exchanged encrypted messages, but not what they said; either can run `odw export --disclose`",
        parties[0], parties[1]
    )]
    Sealed {
        /// How many frames were checked.
        frames: usize,
        /// The caller and the callee.
        parties: [PublicKey; 2],
    },
    /// The frames hold up, and do not show what the file says they do.
    #[error("{0}")]
    Claim(String),
}

/// One party to a proven deal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Signer {
    /// The key.
    pub pk: PublicKey,
    /// The dealing code that this key claimed in a signed document.
    pub code: Option<String>,
    /// Whether it named this relay as its notary when it called or picked up.
    pub named_the_relay: bool,
}

/// What an exported deal proves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Proof {
    /// The deal's id, if both parties signed its terms.
    pub tid: Option<Tid>,
    /// `conv:hit_seq`.
    pub deal_id: String,
    /// The chain value at the hit.
    pub transcript_hash: ChainHash,
    /// The notary.
    pub relay_pk: PublicKey,
    /// The buyer.
    pub buyer: Signer,
    /// The seller.
    pub seller: Signer,
    /// What the taker did: `buy` is MINE and `sell` is YOURS.
    pub taker: Side,
    /// The line's instrument.
    pub instrument: String,
    /// The quote's size, as it was spelled.
    pub qty: String,
    /// The price that was hit, as it was spelled.
    pub price: String,
    /// The quote's product, as JSON text.
    pub product: Option<String>,
    /// When the relay received the hit.
    pub hit_at: Millis,
    /// How long before the quote expired.
    pub margin_ms: Millis,
    /// The exact text of the confirmed terms.
    pub terms: Option<String>,
    /// Where those terms depart from the hit. `None` if their schema is not one that we can rebuild.
    pub differences: Option<Vec<Difference>>,
    /// Whether the file shows the conversation ending, so that no CONFIRM can have followed.
    pub ended: bool,
    /// How many frames were checked.
    pub frames: usize,
}

impl Evidence {
    /// Packs a deal. Frames after the last receipt are left out, since nothing vouches for their order.
    pub fn new(relay_pk: PublicKey, hit_seq: Seq, tid: Option<Tid>, desks: &[Json], mut frames: Vec<Delivery>) -> Self {
        frames.truncate(frames.iter().rposition(|frame| frame.receipt.is_some()).map_or(0, |last| last + 1));
        let conv = frames.first().map_or(ConvId([0; 8]), |frame| frame.conv);
        let desks = desks.iter().map(Json::to_string).collect();
        Self { format: FORMAT.into(), version: VERSION, relay_pk, conv, hit_seq, tid, desks, key: None, frames }
    }

    /// The file's text.
    pub fn to_text(&self) -> String {
        serde_json::to_string_pretty(self).expect("evidence holds only strings, integers and lists") + "\n"
    }

    /// Reads a file. Spacing, line ends and a byte order mark outside the signed strings make no difference.
    pub fn parse(text: &str) -> Result<Self, EvidenceError> {
        #[derive(Deserialize)]
        struct Header<'a> {
            format: String,
            version: u32,
            #[serde(borrow, default)]
            frames: Vec<&'a RawValue>,
        }
        let text = without_bom(text);
        let unreadable = |error: serde_json::Error| EvidenceError::Unreadable(error.to_string());
        let error = match serde_json::from_str::<Self>(text) {
            Ok(evidence) if evidence.format == FORMAT && evidence.version == VERSION => return Ok(evidence),
            read => read.err(),
        };
        let header: Header<'_> = serde_json::from_str(text).map_err(unreadable)?;
        if header.format != FORMAT {
            return Err(EvidenceError::Unreadable(format!("its `format` is not \"{FORMAT}\"")));
        }
        if header.version != VERSION {
            return Err(EvidenceError::Version(header.version));
        }
        let damaged = (1..).zip(&header.frames).find_map(|(seq, frame)| {
            let problem = serde_json::from_str::<Delivery>(frame.get()).err()?.to_string();
            Some(Fault::Frame { seq, problem }.into())
        });
        Err(damaged.unwrap_or_else(|| unreadable(error.expect("its format and version are right"))))
    }

    /// Replays the frames through the state machine, and checks that they show the deal that the file names.
    pub fn verify(&self) -> Result<Proof, EvidenceError> {
        self.replay(|_| {})
    }

    /// The same, showing `see` each frame that holds up.
    pub fn replay(&self, mut see: impl FnMut(&Step)) -> Result<Proof, EvidenceError> {
        let claim = |problem: String| Err(EvidenceError::Claim(problem));
        let relay = Verifier::new(self.relay_pk);
        let Some((first, rest)) = self.frames.split_first() else { return claim("frame 1 is missing".into()) };
        let (mut transcript, step) = Transcript::begin(first, &relay)?;
        see(&step);
        if let Some(key) = self.key.clone().filter(|_| transcript.conversation().is_sealed()) {
            transcript.unseal(key);
        }
        let mut confirmed = None;
        transcript.accept_all(rest, &relay, |step| {
            see(&step);
            if let Some(Outcome::Confirmed(deal)) = step.outcome
                && deal.hit.seq == self.hit_seq
            {
                confirmed = deal.clear.map(|(round, terms)| (deal.tid, round, terms));
            }
        })?;
        let last = rest.last().unwrap_or(first);
        if last.receipt.is_none() {
            return claim(format!("frame {} has no receipt, and no later frame vouches for it", last.seq));
        }
        if first.conv != self.conv {
            return claim(format!("frame 1 belongs to conversation {}, not {}", first.conv, self.conv));
        }
        if transcript.conversation().is_sealed() && self.key.is_none() {
            return Err(EvidenceError::Sealed {
                frames: self.frames.len(),
                parties: transcript.conversation().parties(),
            });
        }
        let pending = transcript.round().filter(|round| round.hit.seq == self.hit_seq);
        match (confirmed, pending, self.tid) {
            (Some((tid, round, terms)), _, claimed) if claimed == Some(tid) => {
                self.proof(&transcript, &round, Some(terms))
            }
            (Some((tid, ..)), ..) => {
                claim(format!("the hit at frame {} became deal {tid}, which the file misnames", self.hit_seq))
            }
            (None, Some(round), None) => self.proof(&transcript, round, None),
            (None, Some(_), Some(_)) => {
                claim(format!("frame {} is missing: the file ends before the CONFIRM", last.seq + 1))
            }
            (None, None, _) => claim(format!("frame {} is missing, or is not a good hit", self.hit_seq)),
        }
    }

    fn proof(&self, transcript: &Transcript, round: &Round, terms: Option<String>) -> Result<Proof, EvidenceError> {
        let verify = |text: &String| Desk::verify(&text.parse()?);
        let desks: Vec<Desk> = (self.desks.iter().map(verify).collect::<Result<_, _>>())
            .map_err(|refusal| EvidenceError::Claim(format!("a desk's registration does not hold up: {refusal}")))?;
        let signer = |party: Party| {
            let pk = transcript.conversation().parties()[party as usize];
            let code = desks.iter().find(|desk| desk.operator_pk == pk).map(|desk| desk.code.clone());
            Signer {
                pk,
                code,
                named_the_relay: transcript.greeting(party).is_some_and(|hello| hello.relay_pk.is_some()),
            }
        };
        let bargain = Bargain::of(transcript, round).with_wallets_of(terms.as_deref().unwrap_or_default());
        Ok(Proof {
            tid: self.tid,
            deal_id: deal_id(self.conv, self.hit_seq),
            transcript_hash: round.hit.chain,
            relay_pk: self.relay_pk,
            buyer: signer(round.buyer()),
            seller: signer(round.buyer().other()),
            taker: round.side,
            qty: bargain.qty.to_string(),
            price: bargain.price.to_string(),
            product: bargain.product.as_ref().map(Json::to_string),
            hit_at: round.hit.rts,
            margin_ms: round.quoted.quote.valid_until - round.hit.rts,
            differences: terms.as_deref().map_or(Some(Vec::new()), |terms| bargain.differences(terms).ok()),
            terms,
            instrument: bargain.instrument,
            ended: transcript.conversation().close_reason().is_some(),
            frames: self.frames.len(),
        })
    }
}
