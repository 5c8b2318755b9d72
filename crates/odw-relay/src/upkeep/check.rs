//! Checking every signature, chain value and receipt that a relay holds, on every core and in bounded memory.

use std::{
    collections::HashMap,
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
};

use odw_disk::DiskError;
use odw_protocol::{
    ChainHash, ConvId, Conversation, Json, PublicKey, Seq, Stamp, Verifier,
    document::{Document, Mandate, Restore},
    message::Delivery,
};
use odw_sql::Sql;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::Serialize;

use super::Watch;
use crate::{
    StartError, Storage,
    exchange::Post,
    journal::{Journal, Kind},
    record::Record,
};

const RUN_MAX_FRAMES: usize = 256;
const FAULTS_MAX_SHOWN: usize = 100;

/// What a check found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Checked {
    /// The frames that it read.
    pub frames: u64,
    /// The conversations.
    pub conversations: u64,
    /// The registry's documents.
    pub documents: u64,
    /// How many things are wrong.
    pub faults: u64,
    /// The first hundred of them.
    pub examples: Vec<String>,
}

#[derive(Default)]
struct Findings(Mutex<Checked>);

impl Findings {
    fn add(&self, fault: String) {
        let mut found = self.0.lock();
        found.faults += 1;
        if found.examples.len() < FAULTS_MAX_SHOWN {
            found.examples.push(fault);
        }
    }
}

/// A frame as it is stored: its conversation, `seq` and text.
type Stored = (ConvId, Seq, String);

fn stamp_of(text: &str) -> Option<Stamp> {
    serde_json::from_str::<Delivery>(text).ok().map(|frame| frame.stamp())
}

/// Checks a frame against the one before it.
fn check_frame(
    (conv, seq, _): &Stored,
    frame: Delivery,
    before: Option<Stamp>,
    relay: &Verifier,
    known: &mut Vec<Verifier>,
) -> Result<(), &'static str> {
    if known.iter().all(|verifier| verifier.key() != frame.pk) {
        known.truncate(3);
        known.insert(0, Verifier::new(frame.pk));
    }
    let signed = frame.frame().verify(known).map_err(|_| "its signature or form is wrong")?;
    let origin = (*seq == 1).then(|| Stamp { seq: 0, chain: ChainHash::origin(*conv), rts: 0 });
    let before = origin.or(before).filter(|before| before.seq + 1 == *seq).ok_or("the frame before it is missing")?;
    let is_receipted = frame.receipt().map_or(!signed.verb.is_receipted(), |receipt| receipt.is_signed_by(relay));
    match () {
        () if (frame.conv, signed.conv, frame.seq) != (*conv, *conv, *seq) => Err("it is filed in the wrong place"),
        () if frame.chain != before.chain.extend(&frame.sig) => Err("its chain value is wrong"),
        () if frame.rts < before.rts => Err("its time is before the last frame's"),
        () if !is_receipted => Err("its receipt is wrong or missing"),
        () => Ok(()),
    }
}

/// Checks frames that follow each other. `before` is the one that comes before the first.
fn check_run(before: Option<&Stored>, run: &[Stored], relay: &Verifier, findings: &Findings) {
    let (mut known, mut last) = (Vec::new(), before.and_then(|(conv, _, text)| Some((*conv, stamp_of(text)?))));
    for stored @ (conv, seq, text) in run {
        let frame = serde_json::from_str::<Delivery>(text).map_err(|_| "it cannot be read");
        let before = std::mem::replace(&mut last, frame.as_ref().ok().map(|frame| (*conv, frame.stamp())));
        let before = before.filter(|(other, _)| other == conv).map(|(_, stamp)| stamp);
        if let Err(why) = frame.and_then(|frame| check_frame(stored, frame, before, relay, &mut known)) {
            findings.add(format!("frame {seq} of {conv}: {why}"));
        }
    }
}

/// Refuses a record that another key notarised.
pub fn check_notary(record: &Record, key: PublicKey) -> Result<(), StartError> {
    let first = record.db.json::<Delivery>("SELECT message FROM cdp_msg ORDER BY conv, seq LIMIT 1", &[])?;
    if first.and_then(|frame| frame.receipt()).is_some_and(|receipt| !receipt.is_signed_by(&Verifier::new(key))) {
        Err(StartError::WouldFork("this record was notarised by another key".into()))
    } else {
        Ok(())
    }
}

fn check_record(record: &Record, relay: &Verifier, findings: &Findings, watch: Watch<'_>) -> Result<u64, DiskError> {
    let (total, done) = (record.db.value::<u64>("SELECT count(*) FROM cdp_msg", &[])?.unwrap_or(0), AtomicU64::new(0));
    let (runs, queue) = mpsc::sync_channel::<(Option<Stored>, Vec<Stored>)>(16);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            queue.into_iter().par_bridge().for_each(|(before, run)| {
                check_run(before.as_ref(), &run, relay, findings);
                done.fetch_add(run.len() as u64, Ordering::Relaxed);
            })
        });
        let (runs, mut before, mut run) = (runs, None, Vec::new());
        record.db.for_each("SELECT conv, seq, message FROM cdp_msg ORDER BY conv, seq", &[], |row| {
            run.push((row.parsed(0)?, row.get(1)?, row.get(2)?));
            if run.len() == RUN_MAX_FRAMES {
                let _ = runs.send((std::mem::replace(&mut before, run.last().cloned()), std::mem::take(&mut run)));
                watch(done.load(Ordering::Relaxed), total);
            }
            Ok(())
        })?;
        let _ = runs.send((before, run));
        Ok::<_, DiskError>(())
    })?;
    Ok(done.into_inner())
}

/// The journal's log, and that the last frame of each conversation is somewhere. Returns how many frames only the log
/// holds, and how many conversations and documents there are.
fn check_journal(
    journal: &Journal,
    record: &Record,
    relay: &Verifier,
    findings: &Findings,
) -> Result<[u64; 3], DiskError> {
    let (mut newest, mut counts) = (HashMap::<ConvId, Stored>::new(), [0; 3]);
    let recorded = |conv, seq| record.frames(conv, seq, seq).map(|mut found| found.pop());
    journal.scan(|entry| {
        let Some(conv) = entry.conv.parse().ok().filter(|_| entry.kind == Kind::Frame) else { return Ok(()) };
        let frame = (conv, entry.seq, entry.text);
        match recorded(conv, entry.seq)? {
            Some(text) if text == frame.2 => {}
            Some(_) => findings.add(format!("frame {} of {conv}: the journal and the record differ", entry.seq)),
            None => {
                let before = newest.remove(&conv).filter(|(_, seq, _)| seq + 1 == entry.seq).map_or_else(
                    || recorded(conv, entry.seq.saturating_sub(1)).map(|text| text.map(|text| (conv, 0, text))),
                    |last| Ok(Some(last)),
                )?;
                check_run(before.as_ref(), std::slice::from_ref(&frame), relay, findings);
                newest.insert(conv, frame);
                counts[0] += 1;
            }
        }
        Ok(())
    })?;
    journal.db.for_each("SELECT state FROM conversation", &[], |row| {
        let conversation: Conversation = row.json(0)?;
        let (conv, head) = (conversation.id(), conversation.head());
        if newest.get(&conv).is_none_or(|(_, seq, _)| *seq < head.seq)
            && recorded(conv, head.seq)?.as_deref().and_then(stamp_of) != Some(head)
        {
            findings.add(format!("frame {} of {conv}: the journal gave it, and it is missing or changed", head.seq));
        }
        counts[1] += 1;
        Ok(())
    })?;
    counts[2] = check_documents(&journal.db, "document", findings)?;
    check_documents(&record.db, "registry", findings).map(|_| counts)
}

fn check_documents(db: &Sql, table: &str, findings: &Findings) -> Result<u64, DiskError> {
    let (holds_up, mut count) = (
        |signed: Json| {
            Post::read(&signed).is_ok() || Mandate::verify(&signed).is_ok() || Restore::verify(&signed).is_ok()
        },
        0,
    );
    db.for_each(&format!("SELECT id, document FROM {table}"), &[], |row| {
        if !row.parsed(1).is_ok_and(holds_up) {
            findings.add(format!("document {} in `{table}`: its signature or form is wrong", row.get::<u64>(0)?));
        }
        count += 1;
        Ok(())
    })?;
    Ok(count)
}

/// Checks a relay, which may be running, or a backup.
pub fn check(storage: &Storage, watch: Watch<'_>) -> Result<Checked, StartError> {
    // Or a setting that names PostgreSQL would have the live stores checked in a backup's place.
    storage.check_files()?;
    let (journal, record) = storage.unchanged()?;

    let key = journal
        .relay_key()?
        .ok_or_else(|| DiskError::at(storage.journal.to_string(), "no relay has used this journal"))?;
    let (relay, findings) = (Verifier::new(key), Findings::default());
    let [unshipped, conversations, documents] =
        journal.db.at_once(|| check_journal(&journal, &record, &relay, &findings))?;
    let frames = unshipped + check_record(&record, &relay, &findings, watch)?;
    Ok(Checked { frames, conversations, documents, ..findings.0.into_inner() })
}
