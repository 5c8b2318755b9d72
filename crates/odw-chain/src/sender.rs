//! Sending a wallet's transactions, one at a time.
//!
//! Each is simulated first, and noted on disk before it is sent. Until its nonce is used, nothing else is sent; if it
//! sticks, the same call replaces it at a higher fee. So a crash at any point sends a call at most once.

use std::path::PathBuf;

use alloy_consensus::{SignableTransaction, TxEip1559, TxEnvelope, TxLegacy};
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use alloy_sol_types::SolCall;
use odw_protocol::Amount;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{At, ChainError, Rpc, Wallet, amount_of, invalid};

const NOTE_VERSION: u32 = 1;

/// How long a transaction may wait before it is replaced: on a real chain, and on one on this machine.
const STUCK_AFTER_MS: (u64, u64) = (30_000, 2_000);

/// Replacements stop rising at this many times the going fee.
const FEE_MAX_MULTIPLE: u128 = 4;

/// No call of ours comes near this, so a larger estimate is the provider's mistake.
const GAS_MAX: u64 = 30_000_000;

/// A call to send.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// The contract.
    pub to: Address,
    /// The calldata.
    pub data: Bytes,
    /// The wei sent with it.
    pub value: U256,
}

impl Transaction {
    /// A call that carries no coin.
    pub fn call(to: Address, call: &impl SolCall) -> Self {
        Self { to, data: call.abi_encode().into(), value: U256::ZERO }
    }
}

/// What a call will cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    /// The gas that it needs now.
    pub gas: u64,
    max_fee: U128,
    /// `None` on a chain with no base fee.
    tip: Option<U128>,
    value: U256,
}

impl Estimate {
    /// State can change between the estimate and the block.
    fn gas_limit(&self) -> u64 {
        self.gas + self.gas / 4
    }

    fn most_wei(&self) -> U256 {
        U256::from(self.gas_limit()) * U256::from(self.max_fee) + self.value
    }

    /// The most that it can cost, in the chain's coin.
    pub fn most(&self) -> Amount {
        amount_of(self.most_wei(), 18)
    }
}

impl Rpc {
    /// Simulates a call from `from`, and prices it.
    pub async fn estimate(&self, from: Address, call: &Transaction) -> Result<Estimate, ChainError> {
        let request = json!([{"from": from, "to": call.to, "data": call.data, "value": call.value}]);
        let gas: U64 = self.request("eth_estimateGas", request).await?;
        if gas > U64::from(GAS_MAX) {
            return Err(ChainError::Refused(format!("it puts this call at {gas} gas, which cannot be right")));
        }
        Ok(Estimate { value: call.value, ..self.price(gas.to()).await? })
    }

    /// Prices an amount of gas. Twice the base fee survives six full blocks in a row.
    pub async fn price(&self, gas: u64) -> Result<Estimate, ChainError> {
        let (head, going): (_, U128) =
            tokio::try_join!(self.block(At::Latest), self.request("eth_gasPrice", json!([])))?;
        let base = head.base_fee_per_gas.map(U128::from);
        let tip = base.map(|base| going.saturating_sub(base).max(U128::ONE));
        Ok(Estimate {
            gas,
            max_fee: base.zip(tip).map_or(going, |(base, tip)| (base + base).saturating_add(tip)),
            tip,
            value: U256::ZERO,
        })
    }

    /// Refuses a cost that the wallet cannot pay.
    pub async fn check_gas(&self, wallet: Address, cost: &Estimate) -> Result<(), ChainError> {
        let held = self.balance(wallet).await?;
        if held >= cost.most_wei() {
            return Ok(());
        }
        let (held, most) = (amount_of(held, 18), cost.most());
        Err(invalid(format!(
            "too little for gas: wallet {wallet} holds {held} of the chain's coin, and needs up to {most}"
        )))
    }
}

/// The transaction in flight.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Note {
    version: u32,
    nonce: u64,
    call: Transaction,
    cost: Estimate,
    sent_at: u64,
}

/// A wallet on one chain.
pub struct Sender {
    rpc: Rpc,
    wallet: Wallet,
    chain_id: u64,
    ceiling: U128,
    note: PathBuf,
}

impl Sender {
    /// A sender that keeps its note in `folder`, and never offers more than a price for gas.
    pub fn new(rpc: Rpc, wallet: Wallet, chain_id: u64, max_gas_price_gwei: u64, folder: &std::path::Path) -> Self {
        let note = folder.join(format!("sending-{chain_id}-{}.json", wallet.address()));
        Self { rpc, wallet, chain_id, ceiling: U128::from(max_gas_price_gwei) * U128::from(1_000_000_000), note }
    }

    /// The wallet.
    pub fn wallet(&self) -> &Wallet {
        &self.wallet
    }

    async fn nonce(&self, at: At) -> Result<u64, ChainError> {
        self.rpc
            .request("eth_getTransactionCount", json!([self.wallet.address(), at]))
            .await
            .map(|count: U64| count.to())
    }

    /// Whether nothing has been sent since [`Self::is_clear`] was last true.
    pub fn is_idle(&self) -> bool {
        !self.note.exists()
    }

    /// Whether the last transaction is mined, so that another may be planned. If it is stuck, this replaces it.
    pub async fn is_clear(&self) -> Result<bool, ChainError> {
        if self.is_idle() {
            return Ok(true);
        }
        let note: Note = odw_disk::read_versioned(&self.note, NOTE_VERSION)?;
        if self.nonce(At::Latest).await? > note.nonce {
            return std::fs::remove_file(&self.note).map(|()| true).map_err(invalid);
        }
        let patience = if self.rpc.is_local() { STUCK_AFTER_MS.1 } else { STUCK_AFTER_MS.0 };
        if odw_disk::wall_clock().abs_diff(note.sent_at) >= patience {
            let going = self.rpc.price(note.cost.gas).await?;
            // Nodes take a replacement only if both fees rise by a tenth.
            let raise = |old: U128, going: U128| old.saturating_add(old / U128::from(4) + U128::ONE).max(going);
            let tip = note.cost.tip.map(|tip| raise(tip, going.tip.unwrap_or_default()));
            let raised = Estimate { max_fee: raise(note.cost.max_fee, going.max_fee), tip, ..note.cost };
            let is_sane =
                raised.max_fee <= going.max_fee.saturating_mul(U128::from(FEE_MAX_MULTIPLE)).min(self.ceiling);
            match self.broadcast(note.nonce, note.call, if is_sane { raised } else { note.cost }).await {
                Ok(_) => {}
                Err(ChainError::Refused(why))
                    if says(&why, &["already", "known", "underpriced", "toolow", "oldnonce", "replacement"]) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Simulates and sends a call. [`Self::is_clear`] must have been true when the call was planned.
    pub async fn send(&self, call: Transaction) -> Result<B256, ChainError> {
        self.rpc.check_chain(self.chain_id).await?;
        let cost = self.rpc.estimate(self.wallet.address(), &call).await?;
        if cost.max_fee > self.ceiling {
            let [asked, most] = [cost.max_fee, self.ceiling].map(|wei| amount_of(U256::from(wei), 9));
            return Err(invalid(format!(
                "gas may cost {asked} gwei, above your most of {most}; `odw chain set --max-gas-price` changes that"
            )));
        }
        self.rpc.check_gas(self.wallet.address(), &cost).await?;
        // Behind any transaction that the wallet's owner has waiting, which is not ours to replace.
        let sent = self.broadcast(self.nonce(At::Pending).await?, call, cost).await;
        if matches!(sent, Err(ChainError::Refused(_))) {
            std::fs::remove_file(&self.note).map_err(invalid)?;
        }
        sent
    }

    /// Waits until the last transaction is mined, for up to `patience`. Returns whether it was.
    pub async fn mined(&self, patience: std::time::Duration) -> Result<bool, ChainError> {
        let (began, pause) = (std::time::Instant::now(), if self.rpc.is_local() { 10 } else { 1_000 });
        while !self.is_clear().await? {
            if began.elapsed() >= patience {
                return Ok(false);
            }
            tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
        }
        Ok(true)
    }

    async fn broadcast(&self, nonce: u64, call: Transaction, cost: Estimate) -> Result<B256, ChainError> {
        let note = Note { version: NOTE_VERSION, nonce, call: call.clone(), cost, sent_at: odw_disk::wall_clock() };
        odw_disk::write_private(&self.note, json!(note).to_string().as_bytes(), true)?;
        let (chain_id, gas_limit, to, value, input) =
            (self.chain_id, cost.gas_limit(), call.to.into(), call.value, call.data);
        let signed: TxEnvelope = match cost.tip {
            Some(tip) => {
                let (max_fee_per_gas, max_priority_fee_per_gas) = (cost.max_fee.to(), tip.to());
                let access_list = Default::default();
                let tx = TxEip1559 {
                    chain_id,
                    nonce,
                    gas_limit,
                    max_fee_per_gas,
                    max_priority_fee_per_gas,
                    to,
                    value,
                    access_list,
                    input,
                };
                let signature = self.wallet.sign(tx.signature_hash());
                tx.into_signed(signature).into()
            }
            None => {
                let tx = TxLegacy {
                    chain_id: Some(chain_id),
                    nonce,
                    gas_price: cost.max_fee.to(),
                    gas_limit,
                    to,
                    value,
                    input,
                };
                let signature = self.wallet.sign(tx.signature_hash());
                tx.into_signed(signature).into()
            }
        };
        let raw = Bytes::from(signed.encoded_2718());
        let (hash, sent) =
            (crate::keccak256(&raw), self.rpc.request::<B256>("eth_sendRawTransaction", json!([raw])).await);
        // A gateway that retries reports an error for a transaction that it has passed on.
        if let Err(ChainError::Refused(why)) = &sent {
            let found = self.rpc.request::<serde_json::Value>("eth_getTransactionByHash", json!([hash])).await;
            if says(why, &["alreadyknown"]) || found.is_ok_and(|found| found.is_object()) {
                return Ok(hash);
            }
        }
        sent
    }
}

/// Nodes differ in case and spacing: geth's "already known" is Nethermind's "AlreadyKnown".
fn says(why: &str, words: &[&str]) -> bool {
    let why = why.to_lowercase().replace(' ', "");
    words.iter().any(|word| why.contains(word))
}
