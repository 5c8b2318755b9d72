//! The published description of each schema, generated from the types that read it.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Serialize;
use serde_json::Value;

use super::{Bargain, COLLAR, Collar, FREEFORM, Freeform, SWAP, Struck, Swap, TASK, Task};
use crate::{ChainHash, ConvId, Json, Number, PublicKey, Stamp};

/// One schema.
#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    /// The value of `terms.schema`.
    pub name: &'static str,
    /// Its fields, with their units and constraints, as JSON Schema.
    pub terms: Value,
    /// How to state such a product to a handset.
    pub set: &'static str,
    /// The product of the worked example, as a QUOTE carries it.
    pub example_product: Json,
    /// The terms that follow when 5 are bought at 3345.0.
    pub example_terms: Json,
}

const COLLAR_EXAMPLE: &str = r#"{"schema":"collar1","underlying":"XAU-USD","strike_low":3200.0,"strike_high":3500.0,
  "expiry":1813849200000,"settlement":{"mode":"pyth-dual","contract":"CollarDealV2","chain_id":31337,"submitter":"buyer",
  "address":"0x00000000000000000000000000000000000000c0","funding_ms":300000,
  "token":{"address":"0x00000000000000000000000000000000000000d0","decimals":6},
  "oracle":"0x00000000000000000000000000000000000000e0",
  "pyth_id":"0x765d2ba906dbc32ca17cc11f5310a89e9ee1f6420508c63861f2f8ba4ee34bb2"}}"#;

const SWAP_EXAMPLE: &str = r#"{"schema":"swap1","base":{"address":"0x00000000000000000000000000000000000000d1","decimals":18},
  "quote":{"address":"0x00000000000000000000000000000000000000d0","decimals":6},"settlement":{"contract":"SwapDeal",
  "chain_id":31337,"address":"0x00000000000000000000000000000000000000c1","funding_ms":300000}}"#;

const TASK_EXAMPLE: &str = r#"{"schema":"task1","task":"Turn the price list into JSON","params":"python3 -m json.tool",
  "quote":{"verifier":"0x00000000000000000000000000000000000000f0","hirer":"0xb1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1b1",
  "worker":"0x5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e","spec":"0x00000000000000000000000000000000000000f1","fee":"2",
  "deadline":1800003600,"nonce":7,"sig":"0x00"},
  "timeouts":{"accept":3600,"deliver":86400,"review":86400,"verify":3600,"settle":259200},
  "treasury":"0x000000000000000000000000000000000000dEaD","protocol_fee":0,"settlement":{"contract":"TaskDeal",
  "chain_id":31337,"address":"0x00000000000000000000000000000000000000c2","funding_ms":300000,
  "token":{"address":"0x00000000000000000000000000000000000000d0","decimals":6}}}"#;

/// Every schema that a handset deals in.
pub fn catalogue() -> [Entry; 4] {
    let collar = "schema=collar1 strike_low=PRICE strike_high=PRICE expiry=TIME (2027-06-24T15:00Z, or 30d from now); \
                  optionally submitter=buyer|seller, contract=CollarDeal, funding=5m";
    let task = "nothing at first: `odw task hire` opens the line. Then optionally task=TEXT, and accept, deliver, review, \
verify or settle=TIME";
    let swap = "schema=swap1, on an instrument BASE-QUOTE of two allowed tokens; optionally submitter=buyer|seller, funding=5m";
    [
        entry::<Freeform>(
            FREEFORM,
            "XAU-USD",
            "any KEY=VALUE, or nothing",
            r#"{"schema":"freeform1","delivery":"T+2"}"#,
        ),
        entry::<Collar>(COLLAR, "XAU-USD-COLLAR-JUN27", collar, COLLAR_EXAMPLE),
        entry::<Swap>(SWAP, "WETH-USDC", swap, SWAP_EXAMPLE),
        entry::<Task>(TASK, "TASK-USDC", task, TASK_EXAMPLE),
    ]
}

fn describe<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn entry<T: JsonSchema>(name: &'static str, instrument: &str, set: &'static str, product: &str) -> Entry {
    let (mut terms, struck) = (describe::<T>(), describe::<Struck>());
    if let (Some(fields), Some(more)) = (terms["properties"].as_object_mut(), struck["properties"].as_object()) {
        fields.extend(more.clone());
    }
    if let (Some(required), Some(more)) = (terms["required"].as_array_mut(), struck["required"].as_array()) {
        required.extend(more.clone());
    }
    let example_product: Json = product.parse().expect("the example is JSON");
    let bargain = Bargain {
        conv: ConvId([0x01; 8]),
        hit: Stamp { seq: 4, chain: ChainHash([0x42; 32]), rts: 1_800_000_000_000 },
        instrument: instrument.into(),
        qty: Number("5".into()),
        price: Number("3345.0".into()),
        buyer: PublicKey([0xb1; 32]),
        seller: PublicKey([0x5e; 32]),
        wallets: Some(["b1", "5e"].map(|byte| format!("0x{}", byte.repeat(20)))),
        product: Some(example_product.clone()),
    };
    Entry { name, terms, set, example_product, example_terms: bargain.terms().expect("the example is a valid product") }
}
