//! Strict JSON that keeps every number's spelling, and its canonical form.
//!
//! Canonical means Python's `json.dumps(obj, sort_keys=True, separators=(",", ":"))`. The grammar is `serde_json`'s;
//! this module adds what signed text needs: no duplicate keys, a nesting limit, and numbers that never become floats.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
    str::FromStr,
};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, MapAccess, Visitor},
    ser,
};
use serde_json::value::RawValue;

use crate::{Amount, AmountError, Fields, limits::NESTING_MAX_LEVELS};

/// Why a text is not the JSON that was expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct JsonError(pub String);

impl From<serde_json::Error> for JsonError {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

/// A JSON number, as it was spelled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Number(pub(crate) String);

impl Number {
    /// The exact value.
    pub fn amount(&self) -> Result<Amount, AmountError> {
        self.0.parse()
    }

    /// The value of an integer, clamped to the range of `u64`.
    pub(crate) fn clamped(&self) -> Option<u64> {
        let digits = self.0.trim_start_matches('-');
        let negative = digits.len() < self.0.len();
        digits
            .bytes()
            .all(|b| b.is_ascii_digit())
            .then(|| if negative { 0 } else { digits.parse().unwrap_or(u64::MAX) })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A JSON value. `Display` writes its canonical form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Json {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number.
    Number(Number),
    /// A string.
    String(String),
    /// An array.
    Array(Vec<Json>),
    /// An object. UTF-8 byte order is code point order, which is how Python sorts keys.
    Object(BTreeMap<String, Json>),
    /// JSON text to write unchanged, such as the terms that a CONFIRM must repeat. Parsing never gives this.
    Verbatim(String),
}

/// Builds a [`Json`] object from `"key": value` pairs, leaving out each value that is `None` or null.
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::Json::object([$(($key, $crate::Json::from($value))),*])
    };
}

impl Json {
    /// An object of the members that are not null.
    pub fn object<const N: usize>(members: [(&str, Json); N]) -> Self {
        let present = members.into_iter().filter(|(_, value)| *value != Self::Null);
        Self::Object(present.map(|(key, value)| (key.to_owned(), value)).collect())
    }

    /// This object with the members of another added.
    pub fn merge(self, more: Self) -> Self {
        match (self, more) {
            (Self::Object(members), Self::Object(more)) => Self::Object(members.into_iter().chain(more).collect()),
            (other, _) => other,
        }
    }

    /// The value that `value` serialises to, without the members that are null. It must hold no float.
    pub fn encode(value: &impl Serialize) -> Result<Self, JsonError> {
        serde_json::to_string(value)?.parse().map(Self::without_nulls)
    }

    fn without_nulls(self) -> Self {
        let Self::Object(members) = self else { return self };
        let present = members.into_iter().filter(|(_, value)| *value != Self::Null);
        Self::Object(present.map(|(key, value)| (key, value.without_nulls())).collect())
    }

    /// Reads this value as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, JsonError> {
        // Positions would point into our re-encoding, not into what the sender wrote.
        serde_json::from_str(&self.to_string())
            .map_err(|error| JsonError(error.to_string().split(" at line ").next().unwrap_or_default().to_owned()))
    }

    /// The members of an object; `name` says in an error what the value was meant to be.
    pub fn fields(&self, name: &str) -> Result<Fields<'_>, JsonError> {
        match self {
            Self::Object(members) => Ok(Fields(members)),
            _ => Err(JsonError(format!("{name} must be a JSON object"))),
        }
    }

    /// An object's member. A null member counts as absent.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.fields(key).ok()?.get(key)
    }

    /// The text of a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Whether two values mean the same, so that `5` equals `5.0`, and `0xAB` equals `0xab`.
    pub fn same_value(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a == b || a.amount().is_ok_and(|a| Ok(a) == b.amount()),
            (Self::String(a), Self::String(b))
                if a.strip_prefix("0x").is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit())) =>
            {
                a.eq_ignore_ascii_case(b)
            }
            (Self::Array(a), Self::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.same_value(b)),
            (Self::Object(a), Self::Object(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && a.1.same_value(b.1))
            }
            _ => self == other,
        }
    }

    /// `raw` is one value that `serde_json` has delimited, or a whole text that starts like an array or an object.
    fn build(raw: &str, depth: usize) -> Result<Self, JsonError> {
        Ok(match raw.as_bytes().first() {
            Some(b'{' | b'[') if depth == NESTING_MAX_LEVELS => {
                return Err(JsonError(format!("nested deeper than {NESTING_MAX_LEVELS} levels")));
            }
            Some(b'{') => {
                let mut members = BTreeMap::new();
                for (key, value) in serde_json::from_str::<Members<'_>>(raw)?.0 {
                    if members.contains_key(&key) {
                        return Err(JsonError(format!("duplicate key {}", Self::String(key))));
                    }
                    members.insert(key, Self::build(value.get(), depth + 1)?);
                }
                Self::Object(members)
            }
            Some(b'[') => {
                let items = serde_json::from_str::<Vec<&RawValue>>(raw)?;
                Self::Array(items.iter().map(|item| Self::build(item.get(), depth + 1)).collect::<Result<_, _>>()?)
            }
            Some(b'"') => Self::String(serde_json::from_str(raw)?),
            Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            _ => Self::Number(Number(raw.to_owned())),
        })
    }
}

impl FromStr for Json {
    type Err = JsonError;

    fn from_str(text: &str) -> Result<Self, JsonError> {
        Self::build(if text.starts_with('{') { text } else { serde_json::from_str::<&RawValue>(text)?.get() }, 0)
    }
}

/// An object's members in the order written, duplicates included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// The exact text of the member `key` of the object `text`.
pub(crate) fn member_text<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let members = serde_json::from_str::<Members<'a>>(text).ok()?.0;
    members.into_iter().find(|(name, _)| name == key).map(|(_, value)| value.get())
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(Number(text)) | Self::Verbatim(text) => f.write_str(text),
            Self::String(text) => write_string(f, text),
            Self::Array(items) => {
                f.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", if index == 0 { "" } else { "," })?;
                }
                f.write_char(']')
            }
            Self::Object(members) => {
                f.write_char('{')?;
                for (index, (key, value)) in members.iter().enumerate() {
                    f.write_str(if index == 0 { "" } else { "," })?;
                    write_string(f, key)?;
                    write!(f, ":{value}")?;
                }
                f.write_char('}')
            }
        }
    }
}

fn write_string(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_char('"')?;
    for c in text.chars() {
        match c {
            '"' => f.write_str("\\\"")?,
            '\\' => f.write_str("\\\\")?,
            '\n' => f.write_str("\\n")?,
            '\r' => f.write_str("\\r")?,
            '\t' => f.write_str("\\t")?,
            '\u{8}' => f.write_str("\\b")?,
            '\u{c}' => f.write_str("\\f")?,
            ' '..='~' => f.write_char(c)?,
            _ => c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(f, "\\u{unit:04x}"))?,
        }
    }
    f.write_char('"')
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.to_string()).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::build(Box::<RawValue>::deserialize(deserializer)?.get(), 0).map_err(de::Error::custom)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Json::Number(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Json::deserialize(deserializer)? {
            Json::Number(number) => Ok(number),
            _ => Err(de::Error::custom("expected a number")),
        }
    }
}

impl schemars::JsonSchema for Json {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Object".into()
    }

    /// Wherever one is described, it is a signed document or a print.
    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "object"})
    }
}

impl schemars::JsonSchema for Number {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Number".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "number"})
    }
}

macro_rules! json_from {
    ($($source:ty),+ => |$value:ident| $json:expr) => {
        $(impl From<$source> for Json {
            fn from($value: $source) -> Self {
                $json
            }
        })+
    };
}

json_from!(bool => |value| Self::Bool(value));
json_from!(u64 => |value| Self::Number(Number(value.to_string())));
json_from!(Number => |value| Self::Number(value));
json_from!(Amount => |value| Self::Number(value.number()));
json_from!(String => |value| Self::String(value));
json_from!(&str, crate::PublicKey, crate::Signature, crate::ConvId, crate::ChainHash, crate::Tid
    => |value| Self::String(value.to_string()));

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
