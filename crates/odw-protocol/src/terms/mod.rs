//! The terms of a deal. They follow wholly from the line and the quote that was hit, so each side builds them itself
//! and confirms only what it would have written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConvId, Json, JsonError, Number, PublicKey, Round, Seq, Transcript, object};

/// The schema of a deal that the parties settle by their own arrangement.
pub const FREEFORM: &str = "freeform1";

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
pub struct Product(BTreeMap<String, Json>);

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
        if product.to_string().len() > PRODUCT_MAX_BYTES {
            return Err(JsonError(format!("a product may take {PRODUCT_MAX_BYTES} bytes at most")));
        }
        read.0.extend(product.fields("a product")?.0.clone());
        if let Some(key) = RESERVED.iter().find(|key| read.0.contains_key(**key)) {
            return Err(JsonError(format!("`{key}` follows from the line and the hit, so a product cannot set it")));
        }
        match read.schema() {
            FREEFORM => Ok(read),
            _ => Err(JsonError(format!("`schema` must be {FREEFORM}"))),
        }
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

/// All that the terms of a deal are built from.
#[derive(Debug, Clone)]
pub struct Bargain {
    /// The conversation.
    pub conv: ConvId,
    /// The hit's frame.
    pub hit_seq: Seq,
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
    /// The quote's product.
    pub product: Option<Json>,
}

impl Bargain {
    /// The bargain that `round` struck.
    pub fn of(transcript: &Transcript, round: &Round) -> Self {
        let parties = transcript.conversation().parties();
        Self {
            conv: transcript.conversation().id(),
            hit_seq: round.hit.seq,
            instrument: transcript.call().instrument.clone().unwrap_or_default(),
            qty: round.quoted.quote.qty.clone(),
            price: round.price.clone(),
            buyer: parties[round.buyer() as usize],
            seller: parties[round.buyer().other() as usize],
            product: round.quoted.quote.product.clone(),
        }
    }

    /// The terms to put in a DONE.
    pub fn terms(&self) -> Result<Json, JsonError> {
        let mut terms = Product::read(self.product.as_ref())?.0;
        let decided = object! {
            "deal_id": deal_id(self.conv, self.hit_seq),
            "conv": self.conv,
            "instrument": self.instrument.as_str(),
            "qty": self.qty.clone(),
            "price": self.price.clone(),
            "buyer": object! {"ed_pk": self.buyer},
            "seller": object! {"ed_pk": self.seller},
        };
        terms.extend(decided.fields("terms")?.0.clone());
        Ok(Json::Object(terms))
    }

    /// Where the terms of a DONE depart from this bargain. Numbers are compared by value.
    pub fn differences(&self, stated: &str) -> Result<Vec<Difference>, JsonError> {
        let (agreed, stated) = (self.terms()?, stated.parse()?);
        let mut found = Vec::new();
        compare("", Some(&agreed), Some(&stated), &mut found);
        found.retain(|difference| difference.stated.is_some() || !IMPLIED.contains(&difference.field.as_str()));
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
