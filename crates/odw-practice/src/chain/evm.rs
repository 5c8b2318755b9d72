//! A one-node chain on revm. Each transaction is a block, and every block is final.

use alloy_consensus::{Transaction as _, TxEnvelope, transaction::SignerRecoverable};
use alloy_eips::Decodable2718;
use alloy_primitives::{Address, B256, Bytes, Log, U256, keccak256};
use odw_chain::{
    Transaction,
    contracts::{Artifact, DEPLOYER},
};
use revm::{
    Context, DatabaseCommit, DatabaseRef, ExecuteEvm, MainBuilder, MainContext,
    bytecode::Bytecode,
    context::{
        TxEnv,
        result::{ExecutionResult, ResultAndState},
    },
    database::{InMemoryDB, WrapDatabaseRef},
    primitives::hardfork::SpecId,
    state::AccountInfo,
};

/// An id that no public chain uses, so that nothing signed here means anything elsewhere.
pub const CHAIN_ID: u64 = 0x0d3_0d3_0d3;
pub const GAS_PRICE_WEI: u128 = 1_000_000_000;
const GAS_MAX: u64 = 15_000_000;

pub struct Block {
    pub hash: B256,
    pub time: u64,
    pub logs: Vec<Log>,
}

/// Why a call failed, with its revert data.
pub struct Failure(pub String, pub Bytes);

fn failure(message: impl ToString) -> Failure {
    Failure(message.to_string(), Bytes::new())
}

pub struct Evm {
    state: InMemoryDB,
    pub blocks: Vec<Block>,
    /// How far the chain's clock has been moved ahead, in seconds.
    ahead: u64,
}

impl Evm {
    pub fn new() -> Self {
        let mut evm = Self { state: InMemoryDB::default(), blocks: Vec::new(), ahead: 0 };
        let [deployer, ..] = Artifact::practice();
        evm.state.insert_account_info(
            DEPLOYER,
            AccountInfo::default().with_code(Bytecode::new_raw(deployer.deployed_bytecode)),
        );
        evm.mine(B256::ZERO, Vec::new());
        evm
    }

    pub fn now(&self) -> u64 {
        odw_disk::wall_clock() / 1000 + self.ahead
    }

    fn mine(&mut self, hash: B256, logs: Vec<Log>) {
        self.blocks.push(Block { hash, time: self.now(), logs });
    }

    /// Moves the clock on to `time`, with a block there.
    pub fn warp(&mut self, time: u64) {
        self.ahead += time.saturating_sub(self.now());
        self.mine(odw_disk::random().into(), Vec::new());
    }

    pub fn account(&self, address: Address) -> AccountInfo {
        let Ok(account) = self.state.basic_ref(address);
        account.unwrap_or_default()
    }

    pub fn give_coin(&mut self, address: Address, wei: U256) {
        self.state.insert_account_info(address, self.account(address).with_balance(wei));
    }

    fn execute(&self, tx: TxEnv) -> Result<ResultAndState, Failure> {
        let context = Context::mainnet().with_db(WrapDatabaseRef(&self.state));
        let context = context.modify_cfg_chained(|cfg| {
            cfg.chain_id = CHAIN_ID;
            cfg.set_spec_and_mainnet_gas_params(SpecId::CANCUN);
        });
        let context = context.modify_block_chained(|block| {
            (block.number, block.timestamp) = (U256::from(self.blocks.len()), U256::from(self.now()))
        });
        context.build_mainnet().transact(tx).map_err(failure)
    }

    fn unsigned(&self, from: Address, call: Transaction) -> TxEnv {
        let (nonce, kind, chain_id) = (self.account(from).nonce, call.to.into(), Some(CHAIN_ID));
        TxEnv {
            caller: from,
            nonce,
            kind,
            data: call.data,
            value: call.value,
            gas_limit: GAS_MAX,
            chain_id,
            ..TxEnv::default()
        }
    }

    /// Runs a call and keeps nothing. Returns its output, and enough gas for it.
    pub fn simulate(&self, from: Address, call: Transaction) -> Result<(Bytes, u64), Failure> {
        match self.execute(self.unsigned(from, call))?.result {
            ExecutionResult::Success { output, gas, .. } => Ok((output.into_data(), gas.total_gas_spent())),
            ended => Err(Failure("execution reverted".into(), ended.into_output().unwrap_or_default())),
        }
    }

    /// Runs a call that sets the chain up, at no cost to anyone.
    pub fn arrange(&mut self, call: Transaction) -> Result<(), Failure> {
        self.simulate(Address::ZERO, call.clone())?;
        self.commit(odw_disk::random().into(), self.unsigned(Address::ZERO, call))
    }

    fn commit(&mut self, hash: B256, tx: TxEnv) -> Result<(), Failure> {
        let ResultAndState { result, state } = self.execute(tx)?;
        self.state.commit(state);
        self.mine(hash, result.into_logs());
        Ok(())
    }

    /// Mines a signed transaction. Its block takes its hash.
    pub fn send(&mut self, raw: &[u8]) -> Result<B256, Failure> {
        let signed = TxEnvelope::decode_2718_exact(raw).map_err(failure)?;
        let tx = TxEnv {
            caller: signed.recover_signer().map_err(failure)?,
            nonce: signed.nonce(),
            kind: signed.kind(),
            data: signed.input().clone(),
            value: signed.value(),
            gas_limit: signed.gas_limit(),
            gas_price: GAS_PRICE_WEI,
            chain_id: signed.chain_id(),
            ..TxEnv::default()
        };
        self.commit(keccak256(raw), tx).map(|()| keccak256(raw))
    }
}
