//! Catching up after a connection is made: the frames, and the whole calls, that we missed.

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Fault, Millis, Refusal,
    message::{FromRelay, Presence, Reject, Sync, ToRelay},
};

use super::{Dealer, Link, Output, Query, line::Line, sending::RETRY_MS};
use crate::Error;

/// A conversation whose missing frames we have asked for.
#[derive(Debug, Default)]
pub struct Gap {
    /// When to ask again, after the relay said that its record is unavailable.
    pub retry_at: Option<Millis>,
}

impl Dealer {
    pub(super) fn receive_welcome(&mut self, convs: &[Sync]) -> Result<(), DiskError> {
        (self.link, self.inbox) = (Link::CatchingUp, None);
        self.gaps.clear();
        let mut unmentioned: std::collections::BTreeSet<_> = self.lines.keys().copied().collect();
        for conv in &unmentioned {
            self.line(*conv).outbox.iter_mut().for_each(|outgoing| outgoing.sent = false);
        }
        for sync in convs {
            unmentioned.remove(&sync.conv);
            self.receive_sync(sync)?;
        }
        unmentioned.into_iter().for_each(|conv| self.resume(conv));
        self.outputs.push(Output::FetchInbox(self.ledger.fact("inbox")?));
        self.look_up(Query::Key(self.key.public()));
        self.outputs.extend(
            self.is_away.then(|| Output::Send(ToRelay::Presence(Presence { away: Some(true), ..Presence::default() }))),
        );
        self.wards.next_beat = None;
        self.send_halts_owed()?;
        self.greet_operator()
    }

    /// Finds the calls that came and went while we were away, or that a restored ledger has never seen.
    pub(super) fn receive_inbox(&mut self, rows: Result<Vec<(u64, Sync)>, Error>) -> Result<(), DiskError> {
        if self.link != Link::CatchingUp {
            return Ok(());
        }
        // Without it, a ledger restored from a backup would deal before it knew what it had already dealt.
        let Ok(rows) = rows else {
            self.inbox_retry_at = Some(self.now + RETRY_MS);
            return Ok(());
        };
        let mut cursor = self.ledger.fact("inbox")?;
        for (after, sync) in rows {
            cursor = after;
            // It came over HTTP, in no order with the socket, so it is only a hint.
            if !self.lines.contains_key(&sync.conv) && self.ledger.line(sync.conv)?.is_none() {
                self.resume(sync.conv);
            }
        }
        self.inbox = Some(cursor);
        Ok(())
    }

    /// Asks again for what was unavailable, and goes live once nothing else is awaited.
    pub(super) fn catch_up(&mut self) -> Result<(), DiskError> {
        if self.inbox_retry_at.take_if(|at| *at <= self.now).is_some() && self.link == Link::CatchingUp {
            self.outputs.push(Output::FetchInbox(self.ledger.fact("inbox")?));
        }
        let due = self.gaps.iter().filter(|(_, gap)| gap.retry_at.is_some_and(|at| at <= self.now));
        for conv in due.map(|(conv, _)| *conv).collect::<Vec<_>>() {
            self.gaps.remove(&conv);
            self.resume(conv);
        }
        if self.link == Link::CatchingUp
            && let Some(cursor) = self.inbox
            && self.gaps.values().all(|gap| gap.retry_at.is_some())
            && !self.peers.is_waiting()
        {
            self.link = Link::Live;
            if self.gaps.is_empty() {
                self.ledger.set_fact("inbox", &cursor)?;
            }
        }
        Ok(())
    }

    pub(super) fn resume(&mut self, conv: ConvId) {
        if let std::collections::btree_map::Entry::Vacant(slot) = self.gaps.entry(conv) {
            slot.insert(Gap::default());
            let after = self.lines.get(&conv).map_or(0, Line::head_seq);
            self.outputs.push(Output::Send(ToRelay::Resume { conv, after }));
        }
    }

    pub(super) fn resume_refused(&mut self, conv: ConvId, reject: &Reject) -> Result<(), DiskError> {
        let Some(gap) = self.gaps.get_mut(&conv) else { return Ok(()) };
        if reject.code != Refusal::UnknownConv.code() {
            gap.retry_at = Some(self.now + RETRY_MS);
            return Ok(());
        }
        self.gaps.remove(&conv);
        self.touched.insert(conv); // Our CALL never arrived, so it goes again.
        match self.lines.get(&conv).map_or(0, Line::head_seq) {
            0 => Ok(()),
            held => self.accuse(conv, &Fault::Rollback { held, claimed: 0 }, held, &FromRelay::Reject(reject.clone())),
        }
    }
}
