//! A relay that says, under its key, that it was restored: what it has lost is no lie, and we give back what we can.

use std::collections::BTreeSet;

use odw_disk::DiskError;
use odw_protocol::{
    ConvId, Fault, Millis, Transcript,
    document::{Document, Restore},
    message::FromRelay,
};

use super::{Dealer, Output, Query};
use crate::{Recovery, api::Happening};

/// The fact that holds the time of the last restore that we have made good.
const RECOVERED: &str = "recovered";
/// The fact that lists the time of each restore that we have heard of.
const RESTORES: &str = "restores";

impl Dealer {
    pub(super) fn receive_restore(&mut self, signed: Option<&str>) -> Result<(), DiskError> {
        let restore = signed.and_then(|signed| Restore::verify(&signed.parse().ok()?).ok());
        let restored_at =
            restore.filter(|restore| restore.relay_pk == self.relay.key()).map_or(0, |restore| restore.ts);
        self.restored_at = restored_at;
        if restored_at <= self.ledger.fact(RECOVERED)? {
            return Ok(());
        }
        let mut restores: BTreeSet<Millis> = self.ledger.fact(RESTORES)?;
        restores.insert(restored_at);
        self.ledger.set_fact(RESTORES, &restores)?;
        let (receipts, next_restore) =
            (self.ledger.call_receipts(restored_at)?, |rts| restores.range(rts + 1..).next());
        let receipts = receipts.chunk_by(|one, other| next_restore(one.rts) == next_restore(other.rts));
        let recovery = Recovery {
            restored_at,
            receipts: receipts.map(Vec::from).collect(),
            desk: self.agent.is_none().then(|| (self.settings.code.clone(), self.settings.about.clone())),
            posture: self.wards.posture().filter(|_| self.agent.is_none()),
            revoked: self.wards.revoked_nonces(),
            papers: self.agent.as_ref().map(|agent| agent.papers.clone()),
            links: self.settings.wallet_links.iter().filter_map(|signed| signed.parse().ok()).collect(),
        };
        self.outputs.push(Output::Recover(Box::new(recovery)));
        Ok(())
    }

    pub(super) fn receive_recovered(&mut self, restored_at: Millis) -> Result<(), DiskError> {
        self.look_up(Query::Key(self.key.public()));
        self.ledger.set_fact(RECOVERED, &restored_at)
    }

    /// A relay that has published a restore may lack the end of an older line, or have let its id be used again.
    pub(super) fn is_explained_by_restore(&self, conv: ConvId, fault: &Fault, offered: &FromRelay) -> bool {
        let head =
            self.lines.get(&conv).and_then(|line| line.transcript.as_ref()).map(|held| held.conversation().head());
        let is_since = match offered {
            FromRelay::Frame(frame) => frame.rts >= self.restored_at,
            FromRelay::Sync(sync) => sync.rts >= self.restored_at,
            _ => false,
        };
        head.is_some_and(|head| head.rts < self.restored_at) && (is_since || matches!(fault, Fault::Rollback { .. }))
    }

    /// Closes the line, and keeps our own receipted copy of it. What we had out may have been recorded and lost.
    pub(super) fn lose_to_restore(&mut self, conv: ConvId) -> Result<(), DiskError> {
        let line = self.line(conv);
        let was_open = !line.is_closed();
        line.transcript.iter_mut().filter(|_| was_open).for_each(Transcript::time_out);
        self.give_up(conv, "restored", "before the relay was restored from a backup")?;
        if !was_open {
            return Ok(());
        }
        let detail = "the relay was restored from a backup, and lost its last frames; ask them whether they dealt";
        self.note(conv, Happening::Closed, false, self.relay_now(), |event| event.message = detail.into())
    }
}
