//! Reading a JSON object's members by type.

use std::{collections::BTreeMap, fmt, str::FromStr};

use crate::{Json, JsonError, Number};

/// An object's members, read by type with errors that name the field. A null member counts as absent.
#[derive(Debug, Clone, Copy)]
pub struct Fields<'a>(pub &'a BTreeMap<String, Json>);

impl<'a> Fields<'a> {
    /// The member, of any type.
    pub fn get(self, key: &str) -> Option<&'a Json> {
        self.0.get(key).filter(|value| **value != Json::Null)
    }

    /// Reads a member with one of the other methods, and requires it to be there.
    pub fn need<T>(self, key: &str, read: fn(Self, &str) -> Result<Option<T>, JsonError>) -> Result<T, JsonError> {
        read(self, key)?.ok_or_else(|| JsonError(format!("`{key}` is missing")))
    }

    fn read<T>(self, key: &str, kind: &str, cast: impl Fn(&'a Json) -> Option<T>) -> Result<Option<T>, JsonError> {
        self.get(key).map(|value| cast(value).ok_or_else(|| JsonError(format!("`{key}` must be {kind}")))).transpose()
    }

    /// A string.
    pub fn text(self, key: &str) -> Result<Option<&'a str>, JsonError> {
        self.read(key, "a string", Json::as_str)
    }

    /// A string that spells a `T`, such as a key or a hash.
    pub fn parsed<T: FromStr<Err: fmt::Display>>(self, key: &str) -> Result<Option<T>, JsonError> {
        self.text(key)?.map(|text| text.parse().map_err(|error| JsonError(format!("`{key}`: {error}")))).transpose()
    }

    /// `true` or `false`.
    pub fn flag(self, key: &str) -> Result<Option<bool>, JsonError> {
        self.read(key, "true or false", |value| if let Json::Bool(flag) = value { Some(*flag) } else { None })
    }

    /// A number.
    pub fn number(self, key: &str) -> Result<Option<Number>, JsonError> {
        self.read(key, "a number", |value| if let Json::Number(n) = value { Some(n.clone()) } else { None })
    }

    /// Any integer, clamped to `u64`: a time or a `seq` out of that range compares the same way as its bound.
    pub fn integer(self, key: &str) -> Result<Option<u64>, JsonError> {
        self.read(key, "an integer", |value| if let Json::Number(n) = value { n.clamped() } else { None })
    }

    /// An integer that fits `u64` exactly.
    pub fn counter(self, key: &str) -> Result<Option<u64>, JsonError> {
        let kind = "an integer from 0 to 2^64 - 1";
        self.read(key, kind, |value| if let Json::Number(n) = value { n.0.parse().ok() } else { None })
    }

    /// An object.
    pub fn object(self, key: &str) -> Result<Option<&'a Json>, JsonError> {
        self.read(key, "an object", |value| matches!(value, Json::Object(_)).then_some(value))
    }
}
