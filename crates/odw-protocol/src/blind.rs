//! What a relay can referee on a sealed line, where it sees verbs and no bodies.

use serde::{Deserialize, Serialize};

use crate::{
    Confirmation, ConvId, Party, Refusal, Seq, Stamp, Tid,
    verb::{Sealed, Verb},
};

/// How many unconfirmed hits and DONEs a CONFIRM can reach back over. An honest line has one of each.
const RECALL_MAX_FRAMES: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blind {
    /// Each side's last QUOTE since its last OFF, and since its quotes last died.
    pub quoted: [Option<Seq>; 2],
    hits: Vec<Stamp>,
    dones: Vec<(Party, Seq)>,
    /// Whether each side has had its DONE let through the rate limit since the last hit.
    restated: [bool; 2],
    /// Whether a party that knows of the choice did not choose to print.
    pub withholds_print: bool,
}

impl Blind {
    pub fn check(&self, from: Party, verb: Verb, body: &Sealed) -> Result<(), Refusal> {
        match verb {
            Verb::Mine | Verb::Yours if self.quoted[from.other() as usize].is_none() => {
                Err(Refusal::NoSuchQuote { quote: 0 })
            }
            Verb::Done if self.hits.is_empty() => Err(Refusal::WrongState("no hit awaits a DONE on this line")),
            Verb::Confirm if self.confirmed(from, body).is_none() => {
                Err(Refusal::WrongState("`done_seq` and `hit_seq` must name the other side's DONE and an earlier hit"))
            }
            _ => Ok(()),
        }
    }

    fn confirmed(&self, from: Party, body: &Sealed) -> Option<(Stamp, Seq)> {
        let done_seq = body.done_seq.filter(|seq| self.dones.contains(&(from.other(), *seq)))?;
        let hit = self.hits.iter().rfind(|hit| body.hit_seq.is_none_or(|seq| seq == hit.seq))?;
        (hit.seq < done_seq).then_some((*hit, done_seq))
    }

    pub fn is_exit(&self, from: Party, verb: Verb) -> bool {
        match verb {
            Verb::Off => self.quoted[from as usize].is_some(),
            Verb::Done => !self.restated[from as usize],
            _ => verb == Verb::Confirm,
        }
    }

    pub fn apply(&mut self, conv: ConvId, from: Party, verb: Verb, body: &Sealed, at: Stamp) -> Option<Confirmation> {
        match verb {
            Verb::Quote => self.quoted[from as usize] = Some(at.seq),
            Verb::Off => self.quoted[from as usize] = None,
            Verb::Mine | Verb::Yours => {
                remember(&mut self.hits, at);
                self.restated = [false; 2];
            }
            Verb::Done => {
                remember(&mut self.dones, (from, at.seq));
                self.restated[from as usize] = true;
            }
            Verb::Confirm => {
                let (hit, done_seq) = self.confirmed(from, body)?;
                self.hits.retain(|other| other.seq > hit.seq);
                self.dones.retain(|(_, seq)| *seq > done_seq);
                return Some(Confirmation { tid: Tid::derive(conv, done_seq, hit.chain), hit, done_seq, clear: None });
            }
            _ => {}
        }
        None
    }
}

fn remember<T>(recent: &mut Vec<T>, item: T) {
    if recent.len() == RECALL_MAX_FRAMES {
        recent.remove(0);
    }
    recent.push(item);
}
