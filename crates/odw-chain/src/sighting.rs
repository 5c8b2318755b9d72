//! What our contracts' logs say of a deal.

use alloy_primitives::{Address, B256};
use alloy_sol_types::{SolEvent, SolEventInterface};
use odw_protocol::{Side, Tid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Log, Ticket,
    contracts::{CollarDealV2::CollarDealV2Events as Event, SwapDeal::Swapped, TaskDeal::TaskDealEvents},
};

/// A step in a deal's life.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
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
    /// A task's worker has delivered.
    Delivered,
    /// A task is with its verifier.
    Verifying,
    /// A task has no verdict, so its parties must agree a split.
    Settling,
    /// Settled, swapped or paid.
    Settled,
    /// Not funded in time; deposits return.
    Cancelled,
    /// Not settled in time; deposits return.
    Void,
    /// A task was not delivered, or failed its check; the reward returns.
    Violated,
    /// A task's parties agreed no split, so the treasury has the reward.
    Forfeited,
    /// One side has been paid.
    Claimed,
}

impl Milestone {
    /// What `IDeal`'s `DealEnded` means.
    pub fn ending(phase: u8, violator: Address) -> Self {
        match phase {
            3 => Self::Settled,
            4 if violator.is_zero() => Self::Forfeited,
            4 => Self::Violated,
            _ => Self::Cancelled,
        }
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
    pub fn fact_between(&self, wallets: [Address; 2]) -> Fact {
        Fact {
            side: [Side::Buy, Side::Sell].into_iter().find(|side| self.party == Some(wallets[*side as usize])),
            ..self.fact.clone()
        }
    }
}

/// The first topic of every log that can be a sighting.
pub(crate) fn kinds() -> Vec<B256> {
    Event::SELECTORS.iter().chain(TaskDealEvents::SELECTORS).map(B256::from).chain([Swapped::SIGNATURE_HASH]).collect()
}

impl Log {
    /// The event, the ticket's hash, and whom the log names.
    fn of_a_task(&self) -> Option<(Milestone, B256, Option<Address>)> {
        let (event, party) = match TaskDealEvents::decode_raw_log(&self.topics, &self.data).ok()? {
            TaskDealEvents::DealCreated(log) => (Milestone::Funded, Some(log.partyA)),
            TaskDealEvents::DealAccepted(_) => (Milestone::Active, None),
            TaskDealEvents::DoneClaimed(_) => (Milestone::Delivered, None),
            TaskDealEvents::VerificationRequested(log) => (Milestone::Verifying, Some(log.requester)),
            TaskDealEvents::ResultReported(log) if log.result == 0 => (Milestone::Settling, None),
            TaskDealEvents::VerificationReset(_) => (Milestone::Settling, None),
            TaskDealEvents::DealEnded(log) => (Milestone::ending(log.phase, log.violator), None),
            _ => return None,
        };
        Some((event, B256::try_from(self.data.get(..32)?).ok()?, party))
    }

    pub(crate) fn sighting(&self, final_block: u64) -> Option<Sighting> {
        let (event, ticket_hash, party, wallets) = match Event::decode_raw_log(&self.topics, &self.data) {
            Ok(Event::Opened(log)) => (Milestone::Opened, log.ticketHash, None, Some([log.buyer, log.seller])),
            Ok(Event::Funded(log)) => (Milestone::Funded, log.ticketHash, Some(log.party), None),
            Ok(Event::Activated(log)) => (Milestone::Active, log.ticketHash, None, None),
            Ok(Event::Settled(log)) => (Milestone::Settled, log.ticketHash, None, None),
            Ok(Event::Claimed(log)) => (Milestone::Claimed, log.ticketHash, Some(log.party), None),
            Ok(Event::Cancelled(log)) => (Milestone::Cancelled, log.ticketHash, None, None),
            Ok(Event::Voided(log)) => (Milestone::Void, log.ticketHash, None, None),
            Err(_) => match Swapped::decode_raw_log(&self.topics, &self.data) {
                Ok(log) => (Milestone::Settled, log.ticketHash, None, Some([log.buyer, log.seller])),
                // Its wallets are left out: only the hirer has consented when an escrow is created.
                Err(_) => self.of_a_task().map(|(event, hash, party)| (event, hash, party, None))?,
            },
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
