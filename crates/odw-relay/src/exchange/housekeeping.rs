//! Work that no request asks for: time-outs, catching journal rows up, trimming the log and freeing memory.

use odw_disk::DiskError;
use odw_protocol::Millis;

use super::Exchange;

/// How long a conversation's row may lag. Saving it once for many quotes is what keeps a quote to one append.
const LAG_MAX_MS: Millis = 2_000;
const SWEEP_EVERY_MS: Millis = 1_000;

/// A round does this much, and a small share of any backlog, so that it never holds up a batch for long.
const SAVES_ROWS: usize = 50;
const TRIM_ROWS: u64 = 400;

impl Exchange {
    /// Returns whether another round is due at once.
    pub fn keep_house(&mut self) -> Result<bool, DiskError> {
        let now = self.now;
        let is_due = |since: Millis| since.abs_diff(now) >= LAG_MAX_MS;
        for _ in 0..SAVES_ROWS + self.lagging.len() / 32 {
            let Some((_, _, conv)) = self.lagging.pop_front_if(|(_, since, _)| is_due(*since)) else { break };
            self.line(conv).lagging = false;
            self.journal.save(&self.lines[&conv].conversation)?;
        }
        let saved = self.lagging.front().map_or(self.journal.last(), |(first_lacking, ..)| first_lacking - 1);
        self.bury()?;
        let through = if self.progress.leads() { saved.min(self.progress.shipped()) } else { 0 };
        let backlog = through.saturating_sub(self.journal.trimmed());
        self.journal.trim(through, TRIM_ROWS + (backlog / 64).min(20_000))?;
        if self.swept_at.abs_diff(now) >= SWEEP_EVERY_MS {
            self.swept_at = now;
            self.is_probing = self.failing;
            if self.is_probing {
                self.journal.db.set_fact("probed", &now)?;
            }
            self.journal.expire_axes(now)?;
            self.sweep()?;
        }
        Ok(self.journal.trimmed() < through || self.lagging.front().is_some_and(|(_, since, _)| is_due(*since)))
    }

    fn sweep(&mut self) -> Result<(), DiskError> {
        let (now, shipped) = (self.now, self.progress.shipped());
        self.prune_bulletins()?;
        let mut suspects = Vec::new();
        let unsaved = self.unsaved();
        self.lines.retain(|conv, line| {
            line.forget_shipped(shipped);
            let deadline = line.conversation.deadline();
            if line.is_quoted() || deadline.is_some_and(|deadline| now > deadline) {
                suspects.push((*conv, line.conversation.parties()));
            }
            deadline.is_some() || line.lagging || unsaved.contains(conv) || !line.logged.is_empty()
        });
        suspects.sort_unstable(); // So that a simulation replays exactly.
        for (conv, parties) in suspects {
            let standings = self.standings(parties)?;
            self.reap(conv, &standings)?;
        }
        self.seats.retain(|_, seat| {
            seat.watchers.retain(|watcher| !watcher.is_closed());
            seat.is_connected() || !(seat.open.is_empty() && seat.watchers.is_empty())
        });
        let seats = &self.seats;
        self.registry.retain(|key| seats.contains_key(key));
        Ok(())
    }
}
