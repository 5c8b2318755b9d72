//! A verifier's jobs: it wakes on the chain's event, waits for the file, has it judged, reports, and collects its fee.

use std::{collections::HashMap, sync::Arc};

use alloy_sol_types::{SolEvent, SolValue};
use odw_chain::{
    Address, At, B256, Block, Bytes, Cursor, Follower, Milestone, Rpc, Sender, TaskState, Transaction,
    contracts::TaskDeal::{TaskTicket, VerificationRequested, reportResultCall, withdrawCall},
};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::{
    Clerk,
    judge::Verdict,
    quoting::{Hirer, Params},
    shelf::Note,
};
use crate::{Error, settlement::ChainSettings};

/// With no file this near its deadline, the verdict is that there is none.
pub const LAST_CALL_SECONDS: u64 = 240;
/// A check ends this long before the deadline at the latest, so that its verdict can be mined.
const REPORT_SECONDS: u64 = 60;
const CHECKS_MAX_AT_ONCE: usize = 2;

#[derive(Serialize, Deserialize)]
struct Job {
    name: String,
    contract: Address,
    ticket: Bytes,
    verdict: Option<Verdict>,
}

impl Note for Job {
    const KIND: &'static str = "job";
}

impl Note for Cursor {
    const KIND: &'static str = "cursor";
}

pub struct Docket {
    clerk: Arc<Clerk>,
    rpc: Rpc,
    follower: Follower,
    chain_id: u64,
    contracts: Vec<Address>,
    wallet: Address,
    followed: Option<B256>,
    checks: HashMap<String, JoinHandle<Verdict>>,
    last_failure: Option<Error>,
}

impl Docket {
    /// `None` unless this handset is a verifier's.
    pub fn of(clerk: &Arc<Clerk>, chain: &ChainSettings, rpc: &Rpc, wallet: Address) -> Option<Self> {
        clerk.verifier.as_ref().map(|_| Self {
            clerk: Arc::clone(clerk),
            rpc: rpc.clone(),
            follower: Follower::new(rpc.clone(), chain.confirmations)
                .of_contracts(chain.allowed_treasuries().map(|treasury| treasury.contract()).collect()),
            chain_id: chain.chain_id,
            contracts: chain.allowed_treasuries().map(|treasury| treasury.contract()).collect(),
            wallet,
            followed: None,
            checks: HashMap::new(),
            last_failure: None,
        })
    }

    pub async fn round(&mut self, sender: &Sender) {
        let failure = self.work(sender).await.err();
        if let Some(error) = failure.as_ref().filter(|_| failure != self.last_failure) {
            tracing::warn!("the verifier will try again: {error}");
        }
        self.last_failure = failure;
    }

    async fn work(&mut self, sender: &Sender) -> Result<(), Error> {
        let mut is_clear = sender.is_clear().await?;
        let head = self.rpc.block(At::Latest).await?;
        let mut result = self.follow(&head).await;
        let (mut jobs, mut calls) = (Vec::new(), Vec::new());
        // One job's trouble must not hold up another's verdict.
        for job in self.clerk.shelf.all::<Job>()? {
            result = self.read(&job, &head).await.map(|(ticket, state)| jobs.push((job, ticket, state))).and(result);
        }
        jobs.sort_by_key(|(.., state)| state.deadline);
        for (job, ticket, state) in jobs {
            result = self.advance(job, ticket, state, &head).await.map(|call| calls.extend(call)).and(result);
        }
        calls.sort_by_key(|(due, _)| *due);
        for (_, call) in calls {
            if is_clear {
                result = sender.send(call).await.map(drop).map_err(Error::from).and(result);
                is_clear = sender.is_idle();
            }
        }
        result
    }

    async fn follow(&mut self, head: &Block) -> Result<(), Error> {
        if self.followed == Some(head.hash) {
            return Ok(());
        }
        let (shelf, name) = (&self.clerk.shelf, self.chain_id.to_string());
        let cursor = match shelf.get(&name)? {
            Some(cursor) => cursor,
            None => self.follower.cursor_before(head.timestamp).await?,
        };
        let topics = [Some(vec![VerificationRequested::SIGNATURE_HASH]), None, Some(vec![self.wallet.into_word()])];
        let batch = self.follower.read(cursor, head, &topics).await?;
        for log in batch.sightings.iter().filter(|log| self.contracts.contains(&log.address)) {
            let Ok(asked) = VerificationRequested::decode_raw_log(&log.topics, &log.data) else { continue };
            let name = format!("{} {}", log.address, asked.ticketHash);
            if shelf.get::<Job>(&name)?.is_none() {
                shelf.put(&name.clone(), &Job { name, contract: log.address, ticket: asked.ticket, verdict: None })?;
            }
        }
        shelf.put(&name, &batch.cursor)?;
        self.followed = batch.is_caught_up.then_some(head.hash);
        Ok(())
    }

    async fn read(&self, job: &Job, head: &Block) -> Result<(TaskTicket, TaskState), Error> {
        let ticket = TaskTicket::abi_decode(&job.ticket).map_err(|error| Error::new("chain", error))?;
        let state = TaskState::read(&self.rpc, job.contract, &ticket, At::Number(head.number)).await?;
        Ok((ticket, state))
    }

    /// The transaction that a job needs, with the time by which it is due.
    async fn advance(
        &mut self,
        mut job: Job,
        ticket: TaskTicket,
        state: TaskState,
        head: &Block,
    ) -> Result<Option<(u64, Transaction)>, Error> {
        if state.stage != Milestone::Verifying || head.timestamp > state.deadline {
            self.checks.remove(&job.name).inspect(JoinHandle::abort);
            if !state.owed[2].is_zero() {
                return Ok(Some((
                    u64::MAX,
                    Transaction::call(job.contract, &withdrawCall { ticket, account: self.wallet }),
                )));
            }
            // It is kept until no reorganisation can bring it back.
            let last = At::Number(self.follower.final_block(head).await?);
            let then = TaskState::read(&self.rpc, job.contract, &ticket, last).await.unwrap_or_default();
            if then.stage > Milestone::Verifying && then.owed[2].is_zero() {
                self.clerk.shelf.remove::<Job>(&job.name)?;
            }
            return Ok(None);
        }
        self.clerk.expect_files_from([ticket.hirer, ticket.worker]);
        if job.verdict.is_none() {
            job.verdict = self.check(&job.name, &ticket, &state, head).await?;
            job.verdict.as_ref().map(|_| self.clerk.shelf.put(&job.name, &job)).transpose()?;
        }
        Ok(job.verdict.map(|(result, reason)| {
            (state.deadline, Transaction::call(job.contract, &reportResultCall { ticket, result, reason }))
        }))
    }

    async fn check(
        &mut self,
        name: &str,
        ticket: &TaskTicket,
        state: &TaskState,
        head: &Block,
    ) -> Result<Option<Verdict>, Error> {
        if let Some(check) = self.checks.get_mut(name) {
            let verdict = if check.is_finished() { check.await.ok() } else { return Ok(None) };
            self.checks.remove(name);
            return Ok(verdict);
        }
        let (verifier, hash) =
            (self.clerk.verifier.clone().expect("only a verifier has a docket"), state.deliverable.unwrap_or_default());
        // What the operator allows may have changed since the quote.
        let params = self.clerk.shelf.get::<Params>(&ticket.paramsHash.to_string())?;
        let Some(Params(params)) = params.filter(|params| ticket.spec == verifier.spec && verifier.takes(&params.0))
        else {
            return Ok(Some((0, "The verifier no longer runs this check".into())));
        };
        if !self.clerk.has_or_awaits(hash)? {
            return Ok(
                (head.timestamp + LAST_CALL_SECONDS >= state.deadline).then(|| (0, "The file never arrived".into()))
            );
        }
        // Otherwise a worker could show its work to us alone, and be paid for what the hirer never gets.
        if let Some(Hirer(key)) = self.clerk.shelf.get(&ticket.hirer.to_string())? {
            self.clerk.hand_over(hash, key.to_string());
        }
        if self.checks.len() < CHECKS_MAX_AT_ONCE {
            let content = self.clerk.file(hash)?.unwrap_or_default();
            let job = serde_json::json!({
                "tid": ticket.tid, "hirer": ticket.hirer, "worker": ticket.worker, "spec": ticket.spec,
                "deliverable_hash": hash, "deadline": state.deadline,
            });
            let left = (state.deadline - head.timestamp).saturating_sub(REPORT_SECONDS).max(1);
            let limit = verifier.time_limit.min(std::time::Duration::from_secs(left));
            let check = async move { verifier.judge.decide(&params, &content, job, limit).await };
            self.checks.insert(name.into(), tokio::spawn(check));
        }
        Ok(None)
    }
}
