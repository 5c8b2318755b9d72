//! The few JSON-RPC methods that we call.

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_sol_types::SolCall;
use odw_http::{Client, Endpoint};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{ChainError, contracts::revert_reason, quoted};

/// What nodes say of a call that fails without reverting.
const HALTS: [&str; 5] = ["invalid opcode", "invalid jump", "out of gas", "stack underflow", "EVM error"];

/// Which block to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum At {
    /// The newest.
    Latest,
    /// The newest, with the provider's waiting transactions.
    Pending,
    /// The newest that cannot be undone.
    Finalized,
    /// This one.
    Number(u64),
}

impl Serialize for At {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Latest => "latest".serialize(serializer),
            Self::Pending => "pending".serialize(serializer),
            Self::Finalized => "finalized".serialize(serializer),
            Self::Number(number) => U64::from(*number).serialize(serializer),
        }
    }
}

pub(crate) fn quantity<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    U64::deserialize(deserializer).map(|number| number.to())
}

/// A block's header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    /// Its height.
    #[serde(deserialize_with = "quantity")]
    pub number: u64,
    /// Its hash.
    pub hash: B256,
    /// Its time, in seconds.
    #[serde(deserialize_with = "quantity")]
    pub timestamp: u64,
    /// Its base fee, on a chain that has one.
    pub base_fee_per_gas: Option<U64>,
}

/// A chain provider.
#[derive(Debug, Clone)]
pub struct Rpc(Client);

impl Rpc {
    /// A client of `endpoint`.
    pub fn new(endpoint: Endpoint) -> Result<Self, ChainError> {
        Ok(Self(Client::new(endpoint)?))
    }

    /// Whether the provider is on this machine, where polling is free.
    pub fn is_local(&self) -> bool {
        self.0.endpoint().is_loopback()
    }

    /// Calls a method.
    pub async fn request<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, ChainError> {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let answer = self.0.send(self.0.post(None, &call)).await?;
        let origin = self.0.endpoint().origin();
        let strange = || {
            ChainError::Unreachable(format!("{origin} gave no JSON-RPC answer to {method} (HTTP {})", answer.status))
        };
        // Providers put errors under any HTTP status, so the body decides.
        let mut body: Value = serde_json::from_slice(&answer.body).map_err(|_| strange())?;
        if let Some(message) = body.pointer("/error/message").and_then(Value::as_str) {
            let message = &self.0.endpoint().redact(message);
            let data = ["/error/data", "/error/data/data"]
                .iter()
                .find_map(|path| body.pointer(path)?.as_str()?.parse::<Bytes>().ok());
            return Err(match data.as_ref().and_then(|data| revert_reason(data)) {
                Some(reason) => ChainError::Reverted(reason),
                None if message.contains("revert") => ChainError::Reverted(quoted(message)),
                None if answer.status == 429 => ChainError::Unreachable(format!("{origin} is limiting our requests")),
                None => ChainError::Refused(quoted(message)),
            });
        }
        serde_json::from_value(body.get_mut("result").ok_or_else(strange)?.take()).map_err(|_| strange())
    }

    /// The chain's id.
    pub async fn chain_id(&self) -> Result<u64, ChainError> {
        self.request("eth_chainId", json!([])).await.map(|id: U64| id.to())
    }

    /// Refuses a provider of any other chain.
    pub async fn check_chain(&self, expected: u64) -> Result<(), ChainError> {
        match self.chain_id().await? {
            found if found == expected => Ok(()),
            found => Err(crate::invalid(format!(
                "{} serves chain {found}, not chain {expected}",
                self.0.endpoint().origin()
            ))),
        }
    }

    /// A block.
    pub async fn block(&self, at: At) -> Result<Block, ChainError> {
        let block: Option<Block> = self.request("eth_getBlockByNumber", json!([at, false])).await?;
        block.ok_or_else(|| ChainError::Refused(format!("it has no block {}", json!(at))))
    }

    /// An account's code.
    pub async fn code(&self, address: Address, at: At) -> Result<Bytes, ChainError> {
        self.request("eth_getCode", json!([address, at])).await
    }

    /// An account's balance of the chain's own coin, in wei.
    pub async fn balance(&self, address: Address) -> Result<crate::U256, ChainError> {
        self.request("eth_getBalance", json!([address, At::Latest])).await
    }

    /// Calls a view.
    pub async fn view<C: SolCall>(&self, to: Address, call: C, at: At) -> Result<C::Return, ChainError> {
        let output: Bytes =
            self.request("eth_call", json!([{"to": to, "data": Bytes::from(call.abi_encode())}, at])).await?;
        C::abi_decode_returns(&output)
            .map_err(|_| crate::invalid(format!("{to} does not answer {} on this chain", C::SIGNATURE)))
    }

    /// Whether the wallet at `signer`, a key or an EIP-1271 contract, stands behind `signature`.
    pub async fn accepts(&self, signer: Address, digest: B256, signature: &Bytes) -> Result<bool, ChainError> {
        use crate::contracts::IERC1271::isValidSignatureCall as Check;
        if crate::signed_by(digest, signature, signer) {
            return Ok(true);
        }
        match self.view(signer, Check { digest, signature: signature.clone() }, At::Latest).await {
            // The whole word, as the contracts compare it: an address that echoes its input begins the same way.
            Ok(answer) => Ok(answer == B256::right_padding_from(&Check::SELECTOR)),
            Err(ChainError::Reverted(_) | ChainError::Invalid(_)) => Ok(false),
            Err(ChainError::Refused(why)) if HALTS.iter().any(|halt| why.contains(halt)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
