//! Work that no request asks for: time-outs, catching journal rows up, trimming the log and freeing memory.

use odw_disk::DiskError;
use odw_protocol::Millis;

use super::Exchange;

/// How long a conversation's row may lag. Saving it once for many quotes is what keeps a quote to one append.
const LAG_MAX_MS: Millis = 2_000;
const SWEEP_EVERY_MS: Millis = 1_000;

/// Bounds on one round, so that housekeeping never holds up a batch for long.
const SAVES_MAX_ROWS: usize = 2_000;
const TRIM_MAX_ROWS: u64 = 25_000;

impl Exchange {
    pub fn keep_house(&mut self) -> Result<(), DiskError> {
        let now = self.now;
        for _ in 0..SAVES_MAX_ROWS {
            let due = self.lagging.pop_front_if(|(_, since, _)| since.abs_diff(now) >= LAG_MAX_MS);
            let Some((_, _, conv)) = due else { break };
            self.line(conv).lagging = false;
            self.journal.save(&self.lines[&conv].conversation)?;
        }
        let saved = self.lagging.front().map_or(self.journal.last(), |(first_lacking, ..)| first_lacking - 1);
        self.bury()?;
        if self.progress.leads() {
            self.journal.trim(saved.min(self.progress.shipped()), TRIM_MAX_ROWS)?;
        }
        if self.swept_at.abs_diff(now) >= SWEEP_EVERY_MS {
            self.swept_at = now;
            self.is_probing = self.failing;
            if self.is_probing {
                self.journal.db.set_fact("probed", &now)?;
            }
            self.journal.expire_axes(now)?;
            self.sweep()?;
        }
        Ok(())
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
