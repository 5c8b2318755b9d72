//! `odw task act`: a party's decision about a task, checked against the escrow and then sent.

use std::io::Read;

use odw_chain::{B256, U256, keccak256};
use odw_disk::DiskError;
use odw_protocol::{Side, Tid};

use super::{keeper::Keeper, task_plan::Wish};
use crate::{
    Error,
    api::{Action, Deal, Outcome, Reply, Settle, TaskAct, Untrusted},
    tasks::FILE_MAX_BYTES,
};

/// More would crowd out a model's context.
const SHOWN_MAX_BYTES: usize = 32 * 1024;

fn work_in(asked: &TaskAct) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    match (&asked.text, &asked.file) {
        (Some(text), None) => content.extend(text.as_bytes()),
        (None, Some(path)) if path.is_file() => {
            let read = std::fs::File::open(path)
                .and_then(|file| file.take(FILE_MAX_BYTES as u64 + 1).read_to_end(&mut content));
            read.map_err(|error| DiskError::at(path, error))?;
        }
        (None, Some(path)) => return Err(DiskError::at(path, "there is no such file").into()),
        _ => return Err(Error::usage("give the work to deliver, as either `text` or `file`")),
    }
    if content.len() > FILE_MAX_BYTES {
        let most = FILE_MAX_BYTES / 1024;
        return Err(Error::new(
            "too_large",
            format!("a delivery may hold {most} KiB; deliver a list of links and hashes instead. Nothing was sent"),
        ));
    }
    Ok(content)
}

impl Keeper {
    pub(super) async fn act_on_task(&mut self, deal: &Deal, asked: &TaskAct) -> Result<Reply, Error> {
        let tid = self.adopt(deal)?;
        self.case(tid).progress.finished = false;
        let (head, _) = self.look().await?;
        self.review(tid, &head).await?;
        let case = &self.cases[&tid];
        let (state, standing) = (case.position.task, format!("{}.", case.progress.next));
        let split = || -> Result<U256, Error> {
            let units = U256::from(odw_chain::units("split", asked.split()?, case.deposit().decimals)?);
            let fits = case.ticket.task().is_some_and(|hire| units <= hire.ticket.reward);
            if fits { Ok(units) } else { Err(Error::usage("the worker's part cannot be more than the reward")) }
        };
        let work = (asked.action == Action::Deliver).then(|| work_in(asked)).transpose()?;
        let wish = match asked.action {
            Action::Status => return Ok(Reply::ok(standing)),
            Action::Read => return self.read_delivery(state.deliverable, asked, &standing),
            Action::Deliver => work.as_ref().map(|work| Wish::Deliver(keccak256(work))),
            Action::Pay => Some(Wish::Pay),
            Action::Verify => Some(Wish::Verify),
            Action::Propose => Some(Wish::Propose(split()?)),
            Action::Agree => Some(Wish::Agree(split()?)),
            // The keeper sends these by itself, so asking only hurries it.
            Action::Accept | Action::Timeout | Action::Withdraw => None,
        };
        let is_done = wish.is_some_and(|wish| wish.is_met(&state, case.side));
        let is_open = case.progress.guide.as_ref().is_some_and(|guide| guide.can_do.contains(&asked.action));
        let is_theirs =
            !matches!(wish, Some(Wish::Agree(units)) if state.proposal != Some((case.side.opposite(), units)));
        if !(is_done || is_open && is_theirs) {
            let why =
                if is_open { "That is not their proposal".into() } else { format!("You cannot {} now", asked.action) };
            return Ok(Reply::not(Outcome::Refused, "wrong_state", format!("{why}, so nothing was sent. {standing}")));
        }
        if let Some(work) = work.filter(|_| case.side == Side::Sell) {
            // Before the claim, so that a crash cannot leave a claim with no file behind it.
            self.clerk.keep_file(&work)?;
        }
        if is_done {
            return Ok(Reply { repeated: true, ..Reply::ok(standing) });
        }
        self.grant(tid, deal, wish).await
    }

    async fn grant(&mut self, tid: Tid, deal: &Deal, wish: Option<Wish>) -> Result<Reply, Error> {
        self.case(tid).wish = wish;
        let asked = Settle { send: self.sender.is_some(), ..Settle::default() };
        let reply = self.settle_by_hand(deal, &asked).await;
        let case = self.case(tid);
        // One that is still waiting for a block stays the keeper's to see through.
        let is_pending = reply.as_ref().is_ok_and(|reply| reply.outcome == Outcome::Unknown);
        case.wish = wish.filter(|_| is_pending);
        reply
    }

    fn read_delivery(&self, hash: Option<B256>, asked: &TaskAct, standing: &str) -> Result<Reply, Error> {
        let Some(content) = hash.map(|hash| self.clerk.file(hash)).transpose()?.flatten() else {
            return Ok(Reply::not(Outcome::Refused, "wrong_state", format!("No file has arrived. {standing}")));
        };
        let size = content.len();
        if let Some(path) = &asked.file {
            odw_disk::write_private(path, &content, false)?;
            return Ok(Reply::ok(format!("Wrote the {size} delivered bytes to {}. {standing}", path.display())));
        }
        Ok(match String::from_utf8(content).ok().filter(|_| size <= SHOWN_MAX_BYTES) {
            Some(text) => {
                Reply { untrusted_text: Untrusted { text: Some(text), ..Untrusted::default() }, ..Reply::ok(standing) }
            }
            None => Reply::ok(format!(
                "The file, of {size} bytes, is too long to show or is not text; --file saves it. {standing}"
            )),
        })
    }
}
