//! The terms of a deal. They follow wholly from the line and the quote that was hit, so each side builds them itself
//! and confirms only what it would have written.

mod catalogue;
mod schemas;
mod task;

use std::collections::BTreeMap;

pub use catalogue::{Entry, catalogue};
use schemars::JsonSchema;
pub use schemas::{Collar, Dealer, Freeform, Layout, Settlement, Struck, Submitter, Swap, Template, Token};
use serde::{Deserialize, Serialize};
pub use task::{Task, Timeouts, VerifierQuote};

use crate::{ConvId, Json, JsonError, Number, PublicKey, Round, Seq, Stamp, Transcript, object};

/// The schema of a deal that the parties settle by their own arrangement.
pub const FREEFORM: &str = "freeform1";

/// The schema of a collar.
pub const COLLAR: &str = "collar1";
/// The schema of a token swap.
pub const SWAP: &str = "swap1";
/// The schema of hired work.
pub const TASK: &str = "task1";
/// How a task's instrument starts. The symbol of its token follows.
pub const TASK_PREFIX: &str = "TASK-";

/// The longest product, so that the terms still fit a sealed CONFIRM.
pub const PRODUCT_MAX_BYTES: usize = 1_500;

/// Terms that the line or the hit decides, so that a product cannot.
const RESERVED: [&str; 7] = ["instrument", "price", "qty", "deal_id", "conv", "buyer", "seller"];

/// Terms that a `freeform1` DONE may leave out, because the transcript hash already fixes them.
const IMPLIED: [&str; 4] = ["deal_id", "conv", "buyer", "seller"];

/// The id that a deal has from the moment of the hit, before it has a `tid`.
pub fn deal_id(conv: ConvId, hit_seq: Seq) -> String {
    format!("{conv}:{hit_seq}")
}

/// Every term other than price, size and side. No product at all is plain `freeform1`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Json")]
pub struct Product(BTreeMap<String, Json>);

impl TryFrom<Json> for Product {
    type Error = JsonError;

    fn try_from(product: Json) -> Result<Self, JsonError> {
        Self::read(Some(&product))
    }
}

impl Default for Product {
    fn default() -> Self {
        Self(BTreeMap::from([("schema".into(), FREEFORM.into())]))
    }
}

impl PartialEq for Product {
    fn eq(&self, other: &Self) -> bool {
        self.to_json().same_value(&other.to_json())
    }
}

impl Product {
    /// Reads the `product` of a CALL or a QUOTE.
    pub fn read(product: Option<&Json>) -> Result<Self, JsonError> {
        let mut read = Self::default();
        let Some(product) = product else { return Ok(read) };
        read.0.extend(product.fields("a product")?.0.clone());
        if read.to_json().to_string().len() > PRODUCT_MAX_BYTES {
            return Err(JsonError(format!("a product may take {PRODUCT_MAX_BYTES} bytes at most")));
        }
        if let Some(key) = RESERVED.iter().find(|key| read.0.contains_key(**key)) {
            return Err(JsonError(format!("`{key}` follows from the line and the hit, so a product cannot set it")));
        }
        layout_of(&read.0).map(|_| read)
    }

    /// Its terms, by their schema.
    pub fn layout(&self) -> Layout {
        layout_of(&self.0).expect("a product is checked when it is read")
    }

    /// Whether `quote` is for exactly this product.
    pub fn is_quoted_in(&self, quote: &crate::verb::Quote) -> bool {
        Self::read(quote.product.as_ref()).is_ok_and(|quoted| quoted == *self)
    }

    /// The name of its schema.
    pub fn schema(&self) -> &str {
        self.0.get("schema").and_then(Json::as_str).unwrap_or_default()
    }

    /// All its terms.
    pub fn to_json(&self) -> Json {
        Json::Object(self.0.clone())
    }

    /// What a CALL or a QUOTE carries: nothing, for plain `freeform1`.
    pub fn on_the_wire(&self) -> Option<Json> {
        (self.0.len() > 1).then(|| self.to_json())
    }
}

fn layout_of(terms: &BTreeMap<String, Json>) -> Result<Layout, JsonError> {
    let own = || Json::Object(terms.clone().into_iter().filter(|(key, _)| !RESERVED.contains(&key.as_str())).collect());
    let layout = match terms.get("schema").and_then(Json::as_str) {
        Some(FREEFORM) => Layout::Freeform,
        Some(COLLAR) => Layout::Collar(own().decode()?),
        Some(SWAP) => Layout::Swap(own().decode()?),
        Some(TASK) => Layout::Task(own().decode()?),
        _ => return Err(JsonError(format!("`schema` must be {FREEFORM}, {COLLAR}, {SWAP} or {TASK}"))),
    };
    layout.check().map(|()| layout)
}

/// Reads the terms of a deal that settles on chain. `None` for any other deal.
pub fn read_settling(terms: &str) -> Result<Option<(Struck, Layout)>, JsonError> {
    let terms: Json = terms.parse()?;
    match layout_of(terms.fields("terms")?.0)? {
        Layout::Freeform => Ok(None),
        layout => Ok(Some((terms.decode()?, layout))),
    }
}

/// All that the terms of a deal are built from.
#[derive(Debug, Clone)]
pub struct Bargain {
    /// The conversation.
    pub conv: ConvId,
    /// The hit.
    pub hit: Stamp,
    /// The line's instrument.
    pub instrument: String,
    /// The quote's size.
    pub qty: Number,
    /// The price that was hit.
    pub price: Number,
    /// The buyer's key.
    pub buyer: PublicKey,
    /// The seller's key.
    pub seller: PublicKey,
    /// The buyer's and the seller's linked wallets, which a deal that settles on chain needs.
    pub wallets: Option<[String; 2]>,
    /// The quote's product.
    pub product: Option<Json>,
}

impl Bargain {
    /// The bargain that `round` struck.
    pub fn of(transcript: &Transcript, round: &Round) -> Self {
        let parties = transcript.conversation().parties();
        Self {
            conv: transcript.conversation().id(),
            hit: round.hit,
            wallets: None,
            instrument: transcript.call().instrument.clone().unwrap_or_default(),
            qty: round.quoted.quote.qty.clone(),
            price: round.price.clone(),
            buyer: parties[round.buyer() as usize],
            seller: parties[round.buyer().other() as usize],
            product: round.quoted.quote.product.clone(),
        }
    }

    /// The same, with the wallets that confirmed terms name. The transcript does not say which wallet is whose, so
    /// afterwards the terms that both signed are the word on that.
    pub fn with_wallets_of(self, terms: &str) -> Self {
        let struck = read_settling(terms).ok().flatten().map(|(struck, _)| struck);
        Self { wallets: struck.and_then(|struck| Some([struck.buyer.evm?, struck.seller.evm?])), ..self }
    }

    /// The terms to put in a DONE.
    pub fn terms(&self) -> Result<Json, JsonError> {
        let product = Product::read(self.product.as_ref())?;
        let (layout, mut terms) = (product.layout(), product.0);
        let [mut buyer, mut seller] = [None, None];
        if let (Some(on), Some(Json::Object(settlement))) = (layout.settlement(), terms.get_mut("settlement")) {
            [buyer, seller] =
                self.wallets.clone().ok_or_else(|| JsonError("a party has linked no wallet".into()))?.map(Some);
            settlement.insert("fund_by".into(), (self.hit.rts.saturating_add(on.funding_ms) / 1000 * 1000).into());
            settlement.insert("transcript_hash".into(), self.hit.chain.into());
        }
        if matches!(layout, Layout::Collar(_)) {
            let notional = self.qty.amount().and_then(|qty| qty.times(self.price.amount()?));
            terms.insert(
                "notional_usd".into(),
                notional.map_err(|error| JsonError(format!("the notional is {error}")))?.into(),
            );
        }
        let decided = object! {
            "deal_id": deal_id(self.conv, self.hit.seq),
            "conv": self.conv,
            "instrument": self.instrument.as_str(),
            "qty": self.qty.clone(),
            "price": self.price.clone(),
            "buyer": object! {"ed_pk": self.buyer, "evm": buyer},
            "seller": object! {"ed_pk": self.seller, "evm": seller},
        };
        terms.extend(decided.fields("terms")?.0.clone());
        Ok(Json::Object(terms))
    }

    /// Where the terms of a DONE depart from this bargain. Numbers are compared by value.
    pub fn differences(&self, stated: &str) -> Result<Vec<Difference>, JsonError> {
        let (agreed, stated) = (self.terms()?, stated.parse()?);
        let mut found = Vec::new();
        compare("", Some(&agreed), Some(&stated), &mut found);
        if agreed.get("schema").and_then(Json::as_str) == Some(FREEFORM) {
            found.retain(|difference| difference.stated.is_some() || !IMPLIED.contains(&difference.field.as_str()));
        }
        Ok(found)
    }
}

/// One field in which a DONE departs from the hit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// The field's path, such as `buyer.ed_pk`.
    pub field: String,
    /// The value that follows from the hit, as JSON text.
    pub agreed: Option<String>,
    /// The DONE's value, as JSON text.
    pub stated: Option<String>,
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [agreed, stated] = [&self.agreed, &self.stated].map(|value| value.as_deref().unwrap_or("nothing"));
        write!(f, "{}: agreed {agreed}, but the DONE says {stated}", self.field)
    }
}

fn compare(path: &str, agreed: Option<&Json>, stated: Option<&Json>, found: &mut Vec<Difference>) {
    match (agreed, stated) {
        (Some(Json::Object(agreed)), Some(Json::Object(stated))) => {
            for key in agreed.keys().chain(stated.keys().filter(|key| !agreed.contains_key(*key))) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&path, agreed.get(key), stated.get(key), found);
            }
        }
        (Some(agreed), Some(stated)) if agreed.same_value(stated) => {}
        _ => {
            let [agreed, stated] = [agreed, stated].map(|value| value.map(Json::to_string));
            found.push(Difference { field: path.to_owned(), agreed, stated });
        }
    }
}
