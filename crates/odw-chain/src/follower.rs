//! The one log follower. It keeps no filter on the provider, so there is none to drop.
//!
//! Final blocks are read once, from a stored cursor. The blocks above them are read anew after a reorganisation, which
//! simply replaces what was seen there.

use alloy_primitives::{Address, B256, Bytes};
use odw_protocol::Tid;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{At, Block, ChainError, Rpc, Sighting, rpc::quantity, sighting};

const RANGE_MAX_BLOCKS: u64 = 2_000;
/// A poll reads this many ranges of final blocks at most, so that a long catch-up is stored as it goes.
const POLL_MAX_RANGES: u64 = 20;
/// How far to go back if a block that counted as final is replaced all the same.
const REWIND_BLOCKS: u64 = 1_000;
/// The newest blocks are read twice, since the node that serves logs may lag the one that served the head.
const REREAD_BLOCKS: u64 = 4;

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
pub struct Batch<T = Sighting> {
    /// Everything known of the blocks above this one is replaced by `sightings`.
    pub above: u64,
    /// The logs, in the chain's order.
    pub sightings: Vec<T>,
    /// Where to go on from.
    pub cursor: Cursor,
    /// Whether it reaches the head. If not, poll again at once.
    pub is_caught_up: bool,
}

/// A log, as a provider gives it.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    /// Who emitted it.
    pub address: Address,
    /// Its topics.
    pub topics: Vec<B256>,
    /// Its data.
    pub data: Bytes,
    /// Its block.
    #[serde(deserialize_with = "quantity")]
    pub block_number: u64,
    pub(crate) transaction_hash: B256,
    #[serde(deserialize_with = "quantity")]
    pub(crate) log_index: u64,
    #[serde(default)]
    removed: bool,
}

/// Reads a chain's logs of our events.
#[derive(Debug)]
pub struct Follower {
    rpc: Rpc,
    depth: Option<u64>,
    range: u64,
    /// The contracts to ask about, or none for all.
    contracts: Vec<Address>,
    unfinal: Option<Unfinal>,
}

/// What the last poll found above its final block.
#[derive(Debug, Clone)]
struct Unfinal {
    topics: Vec<Option<Vec<B256>>>,
    above: u64,
    head: Cursor,
    logs: Vec<Log>,
}

impl Follower {
    /// With a `depth`, a block is final once that many stand above it. Otherwise the chain says which are.
    pub fn new(rpc: Rpc, depth: Option<u64>) -> Self {
        Self { rpc, depth, range: RANGE_MAX_BLOCKS, contracts: Vec::new(), unfinal: None }
    }

    /// Asks only for these contracts' logs. Some providers serve no others.
    pub fn of_contracts(self, contracts: Vec<Address>) -> Self {
        Self { contracts, ..self }
    }

    /// The newest final block. A depth is never guessed: nodes answer alike whether they lack the notion or are syncing.
    pub async fn final_block(&self, head: &Block) -> Result<u64, ChainError> {
        if let Some(depth) = self.depth {
            return Ok(head.number.saturating_sub(depth));
        }
        match self.rpc.block(At::Finalized).await {
            Err(ChainError::Refused(why)) => Err(ChainError::Refused(format!(
                "{why}; if this chain names no `finalized` block, give --confirmations"
            ))),
            found => found.map(|block| block.number.min(head.number)),
        }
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
        // Nodes take a thousand values for a topic at most.
        let tids = tids.filter(|tids| tids.len() <= 500).map(|tids| tids.iter().map(|tid| B256::from(tid.0)).collect());
        let Batch { above, sightings, cursor, is_caught_up } =
            self.read(cursor, head, &[Some(sighting::kinds()), tids]).await?;
        let sightings = sightings.iter().filter_map(|log| log.sighting(cursor.number)).collect();
        Ok(Batch { above, sightings, cursor, is_caught_up })
    }

    /// The same for any logs: each topic is one of those listed for its place, or anything.
    pub async fn read(
        &mut self,
        cursor: Cursor,
        head: &Block,
        topics: &[Option<Vec<B256>>],
    ) -> Result<Batch<Log>, ChainError> {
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
        let mut known = self.unfinal.clone().filter(|known| {
            known.topics == topics
                && known.above <= final_block
                && (final_block + REREAD_BLOCKS + 1..=last).contains(&known.head.number)
        });
        if let Some(top) = known.as_ref().map(|known| known.head)
            && !is_canonical(&self.rpc, top).await?
        {
            known = None;
        }
        while from <= last {
            if let Some(known) = known.take_if(|_| from > final_block) {
                let kept = from..=known.head.number - REREAD_BLOCKS;
                sightings.extend(known.logs.into_iter().filter(|log| kept.contains(&log.block_number)));
                from = kept.end() + 1;
            }
            let to = (from + self.range - 1).min(if known.is_some() { final_block } else { last });
            let mut filter = json!([{"fromBlock": At::Number(from), "toBlock": At::Number(to), "topics": topics}]);
            if !self.contracts.is_empty() {
                filter[0]["address"] = json!(self.contracts);
            }
            match self.rpc.request::<Vec<Log>>("eth_getLogs", filter).await {
                Ok(logs) => {
                    sightings.extend(logs.into_iter().filter(|log| !log.removed));
                    from = to + 1;
                }
                Err(ChainError::Unreachable(why)) if why.ends_with("limiting our requests") => {
                    return Err(ChainError::Unreachable(why));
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
        sightings.sort_by_key(|log| (log.block_number, log.log_index));
        self.unfinal = (last == head.number).then(|| Unfinal {
            topics: topics.to_vec(),
            above: final_block,
            head: (*head).into(),
            logs: sightings.iter().filter(|log| log.block_number > final_block).cloned().collect(),
        });
        Ok(Batch { above, sightings, cursor, is_caught_up: last == head.number })
    }
}
