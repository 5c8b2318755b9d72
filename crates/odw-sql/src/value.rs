//! What goes into a statement, and what comes out of a row.

use std::borrow::Cow;

use bytes::BytesMut;
use odw_disk::DiskError;
use rusqlite::types::{Assign, ValueRef};
use serde::{Serialize, de::DeserializeOwned};
use tokio_postgres::types::{self as pg, IsNull, Type};

use crate::Result;

/// One cell.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is its name")]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

/// A value kept in a text column as JSON.
#[derive(Debug)]
pub struct Json<T>(pub T);

impl Value<'_> {
    pub(crate) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Integer(number),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Blob(bytes) => Value::Blob(bytes.into_owned().into()),
        }
    }
}

macro_rules! conversions {
    ($($kind:ty: |$value:ident| $made:expr;)+) => {
        $(impl<'a> From<$kind> for Value<'a> {
            fn from($value: $kind) -> Self {
                $made
            }
        })+
    };
}
conversions! {
    // SQL integers are signed, and no row lies beyond them.
    u64: |number| Self::Integer(number.try_into().unwrap_or(i64::MAX));
    usize: |number| (number as u64).into();
    &'a str: |text| Self::Text(text.into());
    &'a String: |text| Self::Text(text.into());
    String: |text| Self::Text(text.into());
    Vec<u8>: |bytes| Self::Blob(bytes.into());
}

impl<T: Serialize> From<Json<T>> for Value<'_> {
    fn from(Json(value): Json<T>) -> Self {
        serde_json::to_string(&value).expect("what we store has string keys").into()
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => rusqlite::types::Null.to_sql(target),
            Self::Integer(number) => rusqlite::ToSql::to_sql(number, target),
            Self::Text(text) => rusqlite::ToSql::to_sql(&**text, target),
            Self::Blob(bytes) => rusqlite::ToSql::to_sql(&**bytes, target),
        }
    }
}

/// PostgreSQL's text cannot hold U+0000, which a subscriber can sign. So that and U+0001 are each stored as two
/// characters, in a way that keeps their order.
fn escaped(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|b| b < 2) {
        text.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}").into()
    } else {
        text.into()
    }
}

fn unescaped(text: &str) -> Cow<'_, str> {
    if !text.contains('\u{1}') {
        return text.into();
    }
    let mut chars = text.chars();
    std::iter::from_fn(|| chars.next().map(|c| if c == '\u{1}' && chars.next() == Some(c) { '\0' } else { c }))
        .collect()
}

type Failure = Box<dyn std::error::Error + Sync + Send>;

impl pg::ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> std::result::Result<IsNull, Failure> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) if *kind == Type::INT4 => i32::try_from(*number)?.to_sql_checked(kind, out),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => escaped(text).to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    pg::to_sql_checked!();
}

impl<'a> pg::FromSql<'a> for Value<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> std::result::Result<Self, Failure> {
        Ok(match *kind {
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::BYTEA => Self::Blob(raw.into()),
            _ => Self::Text(unescaped(std::str::from_utf8(raw)?)),
        })
    }

    fn from_sql_null(_: &Type) -> std::result::Result<Self, Failure> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT8, Type::INT4, Type::BYTEA, Type::TEXT].contains(kind)
    }
}

/// What a cell can be read as.
pub trait FromValue: Sized {
    /// `None` if it holds something else.
    fn from_value(value: Value<'_>) -> Option<Self>;
}

impl FromValue for u64 {
    fn from_value(value: Value<'_>) -> Option<Self> {
        if let Value::Integer(number) = value { number.try_into().ok() } else { None }
    }
}

impl FromValue for String {
    fn from_value(value: Value<'_>) -> Option<Self> {
        if let Value::Text(text) = value { Some(text.into_owned()) } else { None }
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: Value<'_>) -> Option<Self> {
        if let Value::Blob(bytes) = value { Some(bytes.into_owned()) } else { None }
    }
}

impl<T: DeserializeOwned> FromValue for Json<T> {
    fn from_value(value: Value<'_>) -> Option<Self> {
        if let Value::Text(text) = value { serde_json::from_str(&text).ok().map(Self) } else { None }
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value<'_>) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

/// One row of a result.
#[derive(Debug)]
pub enum Row<'a> {
    #[doc(hidden)]
    Lite(&'a rusqlite::Row<'a>),
    #[doc(hidden)]
    Postgres(&'a tokio_postgres::Row),
}

/// A parser's own error could quote a price or chat, and this one may be logged.
fn damaged(column: usize) -> DiskError {
    DiskError::at("the database", format!("column {column} of a row is damaged"))
}

impl Row<'_> {
    pub(crate) fn width(&self) -> usize {
        match self {
            Self::Lite(row) => row.as_ref().column_count(),
            Self::Postgres(row) => row.len(),
        }
    }

    pub(crate) fn value(&self, column: usize) -> Result<Value<'_>> {
        Ok(match self {
            Self::Postgres(row) => row.try_get(column).map_err(|_| damaged(column))?,
            Self::Lite(row) => match row.get_ref(column)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => Value::Integer(number),
                ValueRef::Text(text) => std::str::from_utf8(text).map_err(|_| damaged(column))?.into(),
                ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
                ValueRef::Real(_) => return Err(damaged(column)),
            },
        })
    }

    /// A cell.
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        T::from_value(self.value(column)?).ok_or_else(|| damaged(column))
    }

    /// A cell of JSON.
    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        self.get(column).map(|Json(value)| value)
    }

    /// A cell of text, such as a key in hex.
    pub fn parsed<T: std::str::FromStr>(&self, column: usize) -> Result<T> {
        if let Value::Text(text) = self.value(column)? {
            text.parse().map_err(|_| damaged(column))
        } else {
            Err(damaged(column))
        }
    }
}
