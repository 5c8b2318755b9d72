//! Hired work as `TaskDeal` knows it: the ticket, the verifier's quote and the escrow's state.

use std::sync::LazyLock;

use alloy_primitives::{Address, B256, Bytes, U256, address, keccak256};
use alloy_sol_types::{SolStruct, SolValue, eip712_domain};
use odw_protocol::{
    Amount, Side,
    terms::{self, Task, Template, Token},
};
use serde::{Deserialize, Serialize};

use crate::{
    At, ChainError, Milestone, Rpc,
    contracts::{
        Artifact,
        TaskDeal::{TaskTicket, statusCall},
    },
    invalid, parse_address, units,
};

/// The two settings of a `TaskDeal`. Its address follows from them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Treasury {
    /// Who gets fees and forfeited rewards.
    pub address: Address,
    /// The fee on each deal, in the smallest unit of its token.
    pub fee: u64,
}

impl Treasury {
    /// No fee, and an address to which nobody has the key.
    pub const NOBODY: Self = Self { address: address!("0x000000000000000000000000000000000000dEaD"), fee: 0 };

    /// The one that a task names.
    pub fn of(task: &Task) -> Result<Self, ChainError> {
        Ok(Self { address: parse_address(&task.treasury)?, fee: task.protocol_fee })
    }

    /// The constructor's arguments.
    pub fn arguments(self) -> Vec<u8> {
        (self.address, U256::from(self.fee)).abi_encode()
    }

    /// Where that `TaskDeal` lives.
    pub fn contract(self) -> Address {
        Artifact::of(Template::TaskDeal).address(&self.arguments())
    }
}

/// Where `CommandSpec` lives.
pub fn command_spec() -> Address {
    static ADDRESS: LazyLock<Address> = LazyLock::new(|| Artifact::command_spec().address(&[]));
    *ADDRESS
}

/// The hash of a spec's one parameter, a string.
pub fn params_hash(params: &str) -> B256 {
    keccak256(params.abi_encode())
}

alloy_sol_types::sol! {
    struct VerifierQuote {
        address verifier;
        address hirer;
        address worker;
        address spec;
        bytes32 paramsHash;
        address token;
        uint256 fee;
        uint64 deadline;
        uint64 nonce;
    }
}

/// What a verifier's quote signs beyond its own fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuoteScope {
    /// The chain.
    pub chain_id: u64,
    /// The contract, by its settings.
    pub treasury: Treasury,
    /// What the fee is paid in.
    pub token: Token,
    /// The spec's parameter.
    pub params: String,
}

impl QuoteScope {
    /// That of a task's quote.
    pub fn of(task: &Task) -> Result<Self, ChainError> {
        let token = task.settlement.token.clone().ok_or_else(|| invalid("a task needs a token"))?;
        Ok(Self {
            chain_id: task.settlement.chain_id,
            treasury: Treasury::of(task)?,
            token,
            params: task.params.clone(),
        })
    }

    fn fields(&self, quote: &terms::VerifierQuote) -> Result<VerifierQuote, ChainError> {
        Ok(VerifierQuote {
            verifier: parse_address(&quote.verifier)?,
            hirer: parse_address(&quote.hirer)?,
            worker: parse_address(&quote.worker)?,
            spec: parse_address(&quote.spec)?,
            paramsHash: params_hash(&self.params),
            token: parse_address(&self.token.address)?,
            fee: U256::from(units("verifier's fee", quote.fee, self.token.decimals)?),
            deadline: quote.deadline,
            nonce: quote.nonce,
        })
    }

    /// What the verifier signs.
    pub fn digest(&self, quote: &terms::VerifierQuote) -> Result<B256, ChainError> {
        let contract = self.treasury.contract();
        let domain = eip712_domain! { name: "ODW TaskDeal", version: "1", chain_id: self.chain_id, verifying_contract: contract, };
        Ok(self.fields(quote)?.eip712_signing_hash(&domain))
    }

    /// Refuses a quote that the contract would: not the verifier's, for something else, expired or used.
    pub async fn check(&self, rpc: &Rpc, quote: &terms::VerifierQuote) -> Result<(), ChainError> {
        let (verifier, signature) = (parse_address(&quote.verifier)?, quote.sig.parse().unwrap_or_default());
        if !rpc.accepts(verifier, self.digest(quote)?, &signature).await? {
            return Err(invalid(format!("verifier {verifier} did not sign this quote for these parties and terms")));
        }
        if rpc.block(At::Latest).await?.timestamp > quote.deadline {
            return Err(invalid("the verifier's quote has expired"));
        }
        if self.is_used(rpc, quote).await? {
            Err(invalid("the verifier's quote was used for another deal"))
        } else {
            Ok(())
        }
    }

    /// Whether an escrow was created with it.
    pub async fn is_used(&self, rpc: &Rpc, quote: &terms::VerifierQuote) -> Result<bool, ChainError> {
        let call =
            crate::contracts::TaskDeal::quoteUsedCall { verifier: parse_address(&quote.verifier)?, nonce: quote.nonce };
        rpc.view(self.treasury.contract(), call, At::Latest).await
    }
}

/// All that `createDeal` takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hire {
    /// The ticket.
    pub ticket: TaskTicket,
    /// The contract's settings.
    pub treasury: Treasury,
    /// The quote's deadline, nonce and signature.
    pub quote: (u64, u64, Bytes),
}

impl Hire {
    pub(crate) fn new(
        task: &Task,
        ids: (B256, B256),
        wallets: [Address; 2],
        reward: Amount,
    ) -> Result<Self, ChainError> {
        let scope = QuoteScope::of(task)?;
        let (quote, times) = (scope.fields(&task.quote)?, task.timeouts);
        if [quote.hirer, quote.worker] != wallets {
            return Err(invalid(
                "the hirer must buy and the worker sell, with the wallets that the verifier quoted for",
            ));
        }
        if wallets.contains(&quote.verifier) {
            return Err(invalid("a party cannot be its own verifier"));
        }
        let ticket = TaskTicket {
            tid: ids.0,
            transcriptHash: ids.1,
            hirer: quote.hirer,
            worker: quote.worker,
            token: quote.token,
            reward: U256::from(units("reward", reward, scope.token.decimals)?),
            taskHash: keccak256(&task.task),
            verifier: quote.verifier,
            spec: quote.spec,
            paramsHash: quote.paramsHash,
            verifierFee: quote.fee,
            acceptTimeout: times.accept,
            claimTimeout: times.deliver,
            confirmTimeout: times.review,
            verifyTimeout: times.verify,
            settleTimeout: times.settle,
        };
        let signature = task.quote.sig.parse().map_err(|_| invalid("the verifier's signature is not hex"))?;
        Ok(Self { ticket, treasury: scope.treasury, quote: (quote.deadline, quote.nonce, signature) })
    }

    /// What `createDeal` collects.
    pub fn cost(&self) -> U256 {
        self.ticket.reward + U256::from(self.treasury.fee)
    }
}

/// An escrow on chain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TaskState {
    /// Its state. `Confirmed` means that the contract does not know it.
    pub stage: Milestone,
    /// The last second of that state's actions.
    pub deadline: u64,
    /// The delivered file's keccak-256.
    pub deliverable: Option<B256>,
    /// Who asked for a verdict.
    pub requester: Option<Side>,
    /// The standing proposal: whose it is, and the worker's part.
    pub proposal: Option<(Side, U256)>,
    /// What the hirer, the worker and the verifier can withdraw.
    pub owed: [U256; 3],
}

impl TaskState {
    /// Reads it.
    pub async fn read(rpc: &Rpc, contract: Address, ticket: &TaskTicket, at: At) -> Result<Self, ChainError> {
        use Milestone::*;
        let status = rpc.view(contract, statusCall { ticket: ticket.clone() }, at).await?;
        let stages =
            [Confirmed, Funded, Active, Delivered, Verifying, Settling, Settled, Violated, Cancelled, Forfeited];
        let side = |wallet: Address| {
            (!wallet.is_zero()).then_some(if wallet == ticket.hirer { Side::Buy } else { Side::Sell })
        };
        Ok(Self {
            stage: stages.get(usize::from(status.state)).copied().unwrap_or_default(),
            deadline: status.deadline,
            deliverable: Some(status.deliverableHash).filter(|hash| !hash.is_zero()),
            requester: side(status.requester),
            proposal: side(status.proposer).map(|side| (side, status.proposedToWorker)),
            owed: [status.hirerOwed, status.workerOwed, status.verifierOwed],
        })
    }

    /// Its name in the contract.
    pub fn name(&self) -> &'static str {
        match self.stage {
            Milestone::Confirmed => "NOT_CREATED",
            Milestone::Funded => "WAITING_ACCEPT",
            Milestone::Active => "WAITING_CLAIM",
            Milestone::Delivered => "WAITING_CONFIRM",
            Milestone::Verifying => "VERIFYING",
            Milestone::Settling => "SETTLING",
            Milestone::Violated => "VIOLATED",
            Milestone::Cancelled => "CANCELLED",
            Milestone::Forfeited => "FORFEITED",
            _ => "COMPLETED",
        }
    }
}
