//! The one log follower. It keeps no filter on the provider, so there is none to drop.
//!
//! Final blocks are read once, from a stored cursor. The blocks above them are read anew whenever the head moves, so a
//! reorganisation simply replaces what was seen there.

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::{SolEvent, SolEventInterface};
use odw_protocol::{Side, Tid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    At, Block, ChainError, Rpc, Ticket,
    contracts::{CollarDealV2::CollarDealV2Events as Event, SwapDeal::Swapped},
    rpc::quantity,
};

const RANGE_MAX_BLOCKS: u64 = 2_000;
/// A poll reads this many ranges of final blocks at most, so that a long catch-up is stored as it goes.
const POLL_MAX_RANGES: u64 = 20;
/// How deep a block must be to count as final on a chain that does not say.
const FALLBACK_DEPTH_BLOCKS: u64 = 64;
/// How far to go back if a block that counted as final is replaced all the same.
const REWIND_BLOCKS: u64 = 1_000;

/// A step in a deal's life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Milestone {
    /// Signed on the wire; the chain has not seen it.
    #[default]
    Confirmed,
    /// The contract knows it.
    Opened,
    /// One side has funded.
    Funded,
    /// Both have.
    Active,
    /// Settled, or swapped.
    Settled,
    /// Not funded in time; deposits return.
    Cancelled,
    /// Not settled in time; deposits return.
    Void,
    /// One side has been paid.
    Claimed,
}

impl std::fmt::Display for Milestone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// Something that the chain shows of a deal. It holds no price or amount.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fact {
    /// The deal.
    pub tid: Tid,
    /// What happened.
    pub event: Milestone,
    /// Who funded or was paid.
    pub side: Option<Side>,
    /// The transaction.
    #[schemars(with = "String")]
    pub tx: B256,
    /// Its block.
    pub block: u64,
    /// The log's place in that block.
    pub log_index: u64,
    /// Whether the block is final. Until it is, the fact may go away.
    #[serde(rename = "final")]
    pub is_final: bool,
}

impl std::fmt::Display for Fact {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let by = self.side.map_or("", |side| if side == Side::Buy { " by the buyer" } else { " by the seller" });
        let finality = if self.is_final { "" } else { ", not yet final" };
        write!(f, "{}{by} in block {}{finality}: {}", self.event, self.block, self.tx)
    }
}

/// A log that looks like one of ours. Anyone can emit such a log, so it is no fact until a ticket matches it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    /// Who emitted it.
    pub contract: Address,
    /// The ticket that it names.
    pub ticket_hash: B256,
    /// The buyer and the seller, if it opens or swaps a deal.
    pub wallets: Option<[Address; 2]>,
    party: Option<Address>,
    fact: Fact,
}

impl Sighting {
    /// The deal that it claims to be about.
    pub fn tid(&self) -> Tid {
        self.fact.tid
    }

    /// The fact, if this ticket's own contract said it of this ticket.
    pub fn fact_of(&self, ticket: &Ticket) -> Option<Fact> {
        (self.contract == ticket.contract && self.ticket_hash == ticket.hash())
            .then(|| self.fact_between(ticket.wallets))
    }

    /// The fact, for a caller that has checked the contract and the ticket in another way.
    pub fn fact_between(&self, [buyer, _]: [Address; 2]) -> Fact {
        Fact { side: self.party.map(|party| if party == buyer { Side::Buy } else { Side::Sell }), ..self.fact.clone() }
    }
}

/// The last final block that has been read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Its height.
    pub number: u64,
    hash: B256,
}

impl From<Block> for Cursor {
    fn from(block: Block) -> Self {
        Self { number: block.number, hash: block.hash }
    }
}

/// One poll's result. Store it and its cursor together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    /// Everything known of the blocks above this one is replaced by `sightings`.
    pub above: u64,
    /// The logs, in the chain's order.
    pub sightings: Vec<Sighting>,
    /// Where to go on from.
    pub cursor: Cursor,
    /// Whether it reaches the head. If not, poll again at once.
    pub is_caught_up: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Log {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    #[serde(deserialize_with = "quantity")]
    block_number: u64,
    transaction_hash: B256,
    #[serde(deserialize_with = "quantity")]
    log_index: u64,
    #[serde(default)]
    removed: bool,
}

impl Log {
    fn sighting(&self, final_block: u64) -> Option<Sighting> {
        let (event, ticket_hash, party, wallets) = match Event::decode_raw_log(&self.topics, &self.data) {
            Ok(Event::Opened(log)) => (Milestone::Opened, log.ticketHash, None, Some([log.buyer, log.seller])),
            Ok(Event::Funded(log)) => (Milestone::Funded, log.ticketHash, Some(log.party), None),
            Ok(Event::Activated(log)) => (Milestone::Active, log.ticketHash, None, None),
            Ok(Event::Settled(log)) => (Milestone::Settled, log.ticketHash, None, None),
            Ok(Event::Claimed(log)) => (Milestone::Claimed, log.ticketHash, Some(log.party), None),
            Ok(Event::Cancelled(log)) => (Milestone::Cancelled, log.ticketHash, None, None),
            Ok(Event::Voided(log)) => (Milestone::Void, log.ticketHash, None, None),
            Err(_) => {
                let log = Swapped::decode_raw_log(&self.topics, &self.data).ok()?;
                (Milestone::Settled, log.ticketHash, None, Some([log.buyer, log.seller]))
            }
        };
        let (tid, block) = (Tid(self.topics.get(1)?.0), self.block_number);
        let fact = Fact {
            tid,
            event,
            side: None,
            tx: self.transaction_hash,
            block,
            log_index: self.log_index,
            is_final: block <= final_block,
        };
        Some(Sighting { contract: self.address, ticket_hash, wallets, party, fact })
    }
}

/// Reads a chain's logs of our events.
#[derive(Debug)]
pub struct Follower {
    rpc: Rpc,
    depth: Option<u64>,
    range: u64,
}

impl Follower {
    /// With a `depth`, a block is final once that many stand above it. Otherwise the chain says which are.
    pub fn new(rpc: Rpc, depth: Option<u64>) -> Self {
        Self { rpc, depth, range: RANGE_MAX_BLOCKS }
    }

    /// The newest final block.
    pub async fn final_block(&self, head: &Block) -> Result<u64, ChainError> {
        let depth = match self.depth {
            Some(depth) => depth,
            None => match self.rpc.block(At::Finalized).await {
                Ok(block) => return Ok(block.number.min(head.number)),
                Err(ChainError::Refused(_)) => FALLBACK_DEPTH_BLOCKS,
                Err(error) => return Err(error),
            },
        };
        Ok(head.number.saturating_sub(depth))
    }

    /// A cursor at a final block from before `time`, in seconds.
    pub async fn cursor_before(&self, time: u64) -> Result<Cursor, ChainError> {
        let (mut number, mut stride) = (self.final_block(&self.rpc.block(At::Latest).await?).await?, 16);
        loop {
            let block = self.rpc.block(At::Number(number)).await?;
            if block.timestamp < time || number == 0 {
                return Ok(block.into());
            }
            (number, stride) = (number.saturating_sub(stride), stride * 2);
        }
    }

    /// Reads on from `cursor` towards `head`: the logs of the deals in `tids`, or of all. After an error, poll again.
    pub async fn poll(&mut self, cursor: Cursor, head: &Block, tids: Option<&[Tid]>) -> Result<Batch, ChainError> {
        let is_canonical =
            async |rpc: &Rpc, at: Cursor| rpc.block(At::Number(at.number)).await.map(|block| block.hash == at.hash);
        let above = if is_canonical(&self.rpc, cursor).await? {
            cursor.number
        } else {
            cursor.number.saturating_sub(REWIND_BLOCKS)
        };
        let final_block = self.final_block(head).await?.max(above);
        let reach = above + POLL_MAX_RANGES * self.range;
        let (final_block, last) = if final_block > reach { (reach, reach) } else { (final_block, head.number) };
        let cursor = self.rpc.block(At::Number(final_block)).await?.into();
        let (mut sightings, mut from, mut was_refused) = (Vec::new(), above + 1, false);
        while from <= last {
            let to = last.min(from + self.range - 1);
            match self.logs(from, to, tids).await {
                Ok(logs) => {
                    sightings
                        .extend(logs.iter().filter(|log| !log.removed).filter_map(|log| log.sighting(final_block)));
                    from = to + 1;
                }
                // Each provider words its cap differently, and some just time out.
                Err(error) => {
                    (self.range, was_refused) = ((to - from).div_ceil(2).max(1), true);
                    if to == from || matches!(error, ChainError::Unreachable(_)) {
                        return Err(error);
                    }
                }
            }
        }
        if !was_refused {
            self.range = (self.range + self.range.div_ceil(8)).min(RANGE_MAX_BLOCKS);
        }
        if !is_canonical(&self.rpc, (*head).into()).await? {
            return Err(ChainError::Unreachable("the chain reorganised while it was being read".into()));
        }
        sightings.sort_by_key(|sighting| (sighting.fact.block, sighting.fact.log_index));
        Ok(Batch { above, sightings, cursor, is_caught_up: last == head.number })
    }

    async fn logs(&self, from: u64, to: u64, tids: Option<&[Tid]>) -> Result<Vec<Log>, ChainError> {
        let kinds: Vec<_> = Event::SELECTORS.iter().map(B256::from).chain([Swapped::SIGNATURE_HASH]).collect();
        // Nodes take a thousand values for a topic at most.
        let tids: Option<Vec<_>> =
            tids.filter(|tids| tids.len() <= 500).map(|tids| tids.iter().map(|tid| B256::from(tid.0)).collect());
        let filter = json!({"fromBlock": At::Number(from), "toBlock": At::Number(to), "topics": [kinds, tids]});
        self.rpc.request("eth_getLogs", json!([filter])).await
    }
}
