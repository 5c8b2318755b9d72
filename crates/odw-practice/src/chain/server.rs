//! The few JSON-RPC methods that ODW calls, and a stand-in for Hermes. State is always read at the newest block.

use std::collections::HashMap;

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::SolValue;
use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::{get, post},
};
use odw_chain::Transaction;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    SETTLEMENT_PRICE_CENTS, SharedEvm,
    evm::{CHAIN_ID, Evm, Failure, GAS_PRICE_WEI},
};

pub fn routes(evm: SharedEvm) -> Router {
    Router::new().route("/", post(json_rpc)).route("/v2/updates/price/{when}", get(price)).with_state(evm)
}

async fn json_rpc(State(evm): State<SharedEvm>, Json(call): Json<Value>) -> Json<Value> {
    Json(match answer(&mut evm.lock(), call["method"].as_str().unwrap_or_default(), &call["params"]) {
        Ok(result) => json!({"jsonrpc": "2.0", "id": call["id"], "result": result}),
        Err(Failure(message, data)) => {
            json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32000, "message": message, "data": data}})
        }
    })
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Failure> {
    T::deserialize(value).map_err(|error| Failure(format!("bad parameter: {error}"), Bytes::new()))
}

fn answer(evm: &mut Evm, method: &str, params: &Value) -> Result<Value, Failure> {
    let (first, newest) = (&params[0], evm.blocks.len() - 1);
    let height = |tag: &Value| read::<U64>(tag).map_or(newest, |number| number.saturating_to());
    let simulate = |evm: &Evm| {
        let (from, value) = (read::<Option<Address>>(&first["from"])?, read::<Option<U256>>(&first["value"])?);
        evm.simulate(
            from.unwrap_or_default(),
            Transaction { to: read(&first["to"])?, data: read(&first["data"])?, value: value.unwrap_or_default() },
        )
    };
    Ok(match method {
        "eth_chainId" => json!(U64::from(CHAIN_ID)),
        "eth_gasPrice" => json!(U256::from(GAS_PRICE_WEI)),
        "eth_getBalance" => json!(evm.account(read(first)?).balance),
        "eth_getTransactionCount" => json!(U64::from(evm.account(read(first)?).nonce)),
        "eth_getCode" => json!(evm.account(read(first)?).code.map(|code| code.original_bytes()).unwrap_or_default()),
        "eth_call" => json!(simulate(evm)?.0),
        "eth_estimateGas" => json!(U64::from(simulate(evm)?.1)),
        "eth_sendRawTransaction" => json!(evm.send(&read::<Bytes>(first)?)?),
        "eth_getBlockByNumber" => evm.blocks.get(height(first)).map_or(Value::Null, |block| {
            json!({"number": U64::from(height(first)), "hash": block.hash, "timestamp": U64::from(block.time), "baseFeePerGas": "0x0"})
        }),
        "eth_getLogs" => {
            let topics: Vec<Option<Vec<B256>>> = read(&first["topics"])?;
            let blocks = evm.blocks.iter().enumerate().take(height(&first["toBlock"]).saturating_add(1)).skip(height(&first["fromBlock"]));
            let logs = blocks.flat_map(|(number, block)| block.logs.iter().enumerate().map(move |(index, log)| (number, block.hash, index, log)));
            let matching = logs.filter(|(.., log)| {
                topics.iter().enumerate().all(|(at, any)| any.as_ref().is_none_or(|any| log.topics().get(at).is_some_and(|topic| any.contains(topic))))
            });
            (matching.map(|(number, hash, index, log)| {
                json!({
                    "address": log.address, "topics": log.topics(), "data": log.data.data, "blockNumber": U64::from(number),
                    "blockHash": hash, "transactionHash": hash, "logIndex": U64::from(index),
                })
            }))
            .collect()
        }
        _ => return Err(Failure(format!("the practice chain has no {method}"), Bytes::new())),
    })
}

async fn price(
    State(evm): State<SharedEvm>,
    Path(when): Path<String>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, StatusCode> {
    let id: B256 = query.get("ids[]").and_then(|id| id.parse().ok()).ok_or(StatusCode::BAD_REQUEST)?;
    let now = evm.lock().now();
    let time = Some(when.parse().unwrap_or(now)).filter(|time| *time <= now).ok_or(StatusCode::NOT_FOUND)?;
    let update = Bytes::from((id, SETTLEMENT_PRICE_CENTS, -2i32, time, time.saturating_sub(1)).abi_encode());
    let price = json!({"price": SETTLEMENT_PRICE_CENTS.to_string(), "expo": -2, "publish_time": time});
    Ok(Json(json!({"binary": {"encoding": "hex", "data": [update]}, "parsed": [{"id": id, "price": price}]})))
}
