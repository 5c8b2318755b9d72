//! Statistics from the chain's final blocks.
//!
//! Anyone can emit `IDeal`'s events, and anyone can mint a token. So a deal counts only in a contract that the operator
//! vouches for and a token that it names, and only once the other side has accepted. Each counterparty counts once.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_sol_types::{SolEvent, SolEventInterface};
use odw_chain::{
    Address, At, B256, Follower, Log, Milestone, Treasury,
    contracts::TaskDeal::{self as events, TaskDealEvents as Event},
};
use odw_protocol::market::{Kind, Track};
use serde::{Deserialize, Serialize};

use crate::{MarketError, Ruling, Shared};

/// The pause between polls: of a chain on this machine, and of a real one.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(4));
const KINDS: [B256; 6] = [
    events::DealCreated::SIGNATURE_HASH,
    events::DealAccepted::SIGNATURE_HASH,
    events::DealEnded::SIGNATURE_HASH,
    events::VerificationRequested::SIGNATURE_HASH,
    events::ResultReported::SIGNATURE_HASH,
    events::VerificationReset::SIGNATURE_HASH,
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ChainDeal {
    contract: Address,
    token: Address,
    parties: [Address; 2],
    is_accepted: bool,
    ending: Option<Milestone>,
    violator: Address,
    verifier: Option<Address>,
    /// Whether the verifier answered in time.
    was_answered: Option<bool>,
}

/// What searches rank by.
#[derive(Debug, Default)]
pub struct Standing {
    pub tracks: HashMap<(Kind, Address), Track>,
    pub rulings: HashMap<Address, Ruling>,
}

impl ChainDeal {
    fn apply(&mut self, event: Event) {
        match event {
            Event::DealAccepted(_) => self.is_accepted = true,
            Event::DealEnded(log) => {
                (self.ending, self.violator) = (Some(Milestone::ending(log.phase, log.violator)), log.violator)
            }
            Event::VerificationRequested(log) => self.verifier = Some(log.verifier),
            Event::ResultReported(_) => self.was_answered = Some(true),
            Event::VerificationReset(_) => self.was_answered = Some(false),
            _ => {}
        }
    }

    /// Each listing that it bears on, who that dealt with, and whether it went well.
    fn marks(&self) -> impl Iterator<Item = ((Kind, Address), [Address; 2], Option<bool>)> {
        let ([a, b], ended_well) = (self.parties, self.ending.map(|ending| ending == Milestone::Settled));
        // A breach is not the other side's failure.
        let trader =
            |own: Address, other| ((Kind::Trader, own), [other; 2], ended_well.filter(|_| self.violator != other));
        let pair = [a.min(b), a.max(b)];
        let verifier = self.verifier.map(|verifier| ((Kind::Verifier, verifier), pair, self.was_answered));
        [trader(a, b), trader(b, a), ((Kind::Contract, self.contract), pair, ended_well)].into_iter().chain(verifier)
    }
}

impl Shared {
    fn rulings(&self) -> Result<HashMap<Address, Ruling>, MarketError> {
        let mut rulings = self.store.lock().rulings()?;
        rulings.entry(Treasury::NOBODY.contract()).or_insert(Ruling::Verified);
        Ok(rulings)
    }

    pub(crate) async fn recount(self: &Arc<Self>) -> Result<(), MarketError> {
        self.apart(|shared| {
            let (rulings, mut dealings) = (shared.rulings()?, HashMap::<_, Option<bool>>::new());
            // A connection of its own, so that logins do not wait for it.
            let store = crate::Store::open(&shared.config.place())?;
            store.each_deal(|deal| {
                let is_real = rulings.get(&deal.contract) == Some(&Ruling::Verified)
                    && shared.config.tokens.contains(&deal.token);
                for (listing, with, went_well) in
                    deal.marks().filter(|_| is_real && deal.is_accepted && deal.parties[0] != deal.parties[1])
                {
                    let so_far = dealings.entry((listing, with)).or_default();
                    *so_far = so_far.iter().copied().chain(went_well).min();
                }
            })?;
            let mut tracks = HashMap::<_, Track>::new();
            for ((listing, _), went_well) in dealings {
                let track = tracks.entry(listing).or_default();
                track.counterparties += 1;
                track.succeeded += u32::from(went_well == Some(true));
                track.failed += u32::from(went_well == Some(false));
            }
            let standing = Standing { tracks, rulings };
            *shared.standing.write() = Arc::new(standing);
            Ok(())
        })
        .await
    }

    /// The deals that these logs change.
    fn changes(&self, logs: &[Log]) -> Result<HashMap<String, ChainDeal>, MarketError> {
        let mut deals = HashMap::new();
        for log in logs {
            let (Ok(event), Some(ticket)) = (Event::decode_raw_log(&log.topics, &log.data), log.data.get(..32)) else {
                continue;
            };
            let name = format!("{} {}", log.address, B256::from_slice(ticket));
            let known = deals.remove(&name).map_or_else(|| self.store.lock().deal(&name), |deal| Ok(Some(deal)))?;
            let deal = match (known, event) {
                (None, Event::DealCreated(created)) if !created.amount.is_zero() => ChainDeal {
                    contract: log.address,
                    token: created.token,
                    parties: [created.partyA, created.partyB],
                    ..ChainDeal::default()
                },
                (None, _) => continue,
                (Some(mut deal), event) => {
                    deal.apply(event);
                    deal
                }
            };
            deals.insert(name, deal);
        }
        Ok(deals)
    }

    /// Returns whether it has reached the chain's head.
    async fn index(self: &Arc<Self>, follower: &mut Follower) -> Result<bool, MarketError> {
        let (head, stored) =
            (self.rpc.block(At::Latest).await?, self.apart(|shared| Ok(shared.store.lock().cursor()?)).await?);
        let cursor = match (stored, self.config.from_block) {
            (Some(cursor), _) => cursor,
            (None, Some(first)) => self.rpc.block(At::Number(first.saturating_sub(1))).await?.into(),
            (None, None) => self.rpc.block(At::Number(follower.final_block(&head).await?)).await?.into(),
        };
        let mut batch = follower.read(cursor, &head, &[Some(KINDS.into())]).await?;
        batch.sightings.retain(|log| log.block_number <= batch.cursor.number);
        let (is_caught_up, block) = (batch.is_caught_up, batch.cursor.number);
        let has_news = self
            .apart(move |shared| {
                let deals = shared.changes(&batch.sightings)?;
                if stored != Some(batch.cursor) {
                    shared.store.lock().advance(&deals, batch.cursor)?;
                }
                Ok(!deals.is_empty() || shared.rulings()? != shared.standing().rulings)
            })
            .await?;
        if has_news {
            let began = Instant::now();
            self.recount().await?;
            // Counting may take a tenth of the time, however long the history.
            tokio::time::sleep(began.elapsed() * 9).await;
        }
        self.indexed.store(block, std::sync::atomic::Ordering::Relaxed);
        Ok(is_caught_up)
    }
}

pub async fn run(shared: Arc<Shared>) {
    let (mut follower, mut last_failure) = (Follower::new(shared.rpc.clone(), shared.config.confirmations), None);
    loop {
        let result = shared.index(&mut follower).await.map_err(|error| error.to_string());
        if let Some(error) = result.as_ref().err().filter(|error| last_failure.as_ref() != Some(*error)) {
            tracing::warn!("the indexer will try again: {error}");
        }
        if result != Ok(false) {
            tokio::time::sleep(if shared.rpc.is_local() { PAUSES.0 } else { PAUSES.1 }).await;
        }
        last_failure = result.err();
    }
}
