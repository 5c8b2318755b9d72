//! Exact decimals. An operation that would have to round fails instead.

use std::{borrow::Cow, fmt, ops::Neg, str::FromStr};

use rust_decimal::Decimal;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Number;

/// A price, size or sum of money: up to 28 digits, never a float. It serialises as a string.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(Decimal);

/// Why a value has no exact decimal form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    /// The text is no decimal number.
    #[error("not a decimal number")]
    NotANumber,
    /// The value has more digits than an amount holds.
    #[error("too large or too precise to hold exactly (28 digits at most)")]
    Inexact,
    /// The value has more decimal places than its unit.
    #[error("has more than {0} decimal places")]
    ExcessPrecision(u32),
}

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self(Decimal::ZERO);

    /// `digits` × 10^`exponent`.
    pub fn from_parts(mut digits: i128, mut exponent: i64) -> Result<Self, AmountError> {
        if digits == 0 {
            return Ok(Self::ZERO);
        }
        while exponent < 0 && digits % 10 == 0 {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        let places = u32::try_from(exponent.unsigned_abs()).map_err(|_| AmountError::Inexact)?;
        let (digits, scale) = if exponent < 0 { (digits, places) } else { (shift(digits, places)?, 0) };
        Decimal::try_from_i128_with_scale(digits, scale).map(Self).map_err(|_| AmountError::Inexact)
    }

    /// The value in units of 10^-`places`: 4.35 at two places is 435.
    pub fn units(self, places: u32) -> Result<i128, AmountError> {
        shift(self.0.mantissa(), places.checked_sub(self.0.scale()).ok_or(AmountError::ExcessPrecision(places))?)
    }

    /// The exact product.
    pub fn times(self, other: Self) -> Result<Self, AmountError> {
        let digits = self.0.mantissa().checked_mul(other.0.mantissa()).ok_or(AmountError::Inexact)?;
        Self::from_parts(digits, -i64::from(self.0.scale() + other.0.scale()))
    }

    /// The exact sum.
    pub fn plus(self, other: Self) -> Result<Self, AmountError> {
        let places = self.0.scale().max(other.0.scale());
        let digits = self.units(places)?.checked_add(other.units(places)?).ok_or(AmountError::Inexact)?;
        Self::from_parts(digits, -i64::from(places))
    }

    /// The exact difference.
    pub fn minus(self, other: Self) -> Result<Self, AmountError> {
        self.plus(-other)
    }

    /// The value without its sign.
    pub fn abs(self) -> Self {
        Self(self.0.abs())
    }

    /// Whether a program that reads JSON fractions as doubles gets this value back unchanged.
    pub fn survives_a_double(self) -> bool {
        self.0.scale() == 0 || self.0.mantissa().unsigned_abs() < 10u128.pow(15)
    }

    /// The value as Python would write it: `5`, `3345.5`, `1e-05`.
    pub fn number(self) -> Number {
        let digits = self.0.mantissa().unsigned_abs().to_string();
        let exponent = digits.len() as i64 - 1 - i64::from(self.0.scale());
        if exponent >= -4 {
            return Number(self.to_string());
        }
        let (sign, (first, rest)) = (if self < Self::ZERO { "-" } else { "" }, digits.split_at(1));
        Number(format!("{sign}{first}{}{rest}e-{:02}", if rest.is_empty() { "" } else { "." }, -exponent))
    }

    /// As a price is shown: at least two decimal places, as in `3345.50`.
    pub fn as_price(self) -> String {
        format!("{:.*}", self.0.scale().max(2) as usize, self.0)
    }

    /// What goes before a gain or a position that is shown with its sign: `+`, or nothing.
    pub fn plus_sign(self) -> &'static str {
        if self > Self::ZERO { "+" } else { "" }
    }

    /// As a sum of money is shown: `16,727.50`.
    pub fn as_money(self) -> String {
        let mut text = self.as_price();
        let first = usize::from(self < Self::ZERO);
        let mut at = text.find('.').unwrap_or(text.len());
        while at > first + 3 {
            at -= 3;
            text.insert(at, ',');
        }
        text
    }
}

fn shift(digits: i128, places: u32) -> Result<i128, AmountError> {
    10i128.checked_pow(places).and_then(|factor| digits.checked_mul(factor)).ok_or(AmountError::Inexact)
}

impl From<u64> for Amount {
    fn from(value: u64) -> Self {
        Self(value.into())
    }
}

impl Neg for Amount {
    type Output = Self;

    fn neg(self) -> Self {
        Self((-self.0).normalize())
    }
}

impl FromStr for Amount {
    type Err = AmountError;

    /// Reads any JSON number. `Decimal`'s own readers round some long inputs and accept underscores.
    fn from_str(text: &str) -> Result<Self, AmountError> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (sign, unsigned) = mantissa.strip_prefix('-').map_or((1, mantissa), |rest| (-1, rest));
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if ![whole, fraction, exponent.strip_prefix(['+', '-']).unwrap_or(exponent)].into_iter().all(is_digits) {
            return Err(AmountError::NotANumber);
        }
        let fraction = fraction.trim_end_matches('0');
        let digits: i128 = format!("{whole}{fraction}").parse().map_err(|_| AmountError::Inexact)?;
        let exponent: i32 = exponent.parse().map_err(|_| AmountError::Inexact)?;
        Self::from_parts(sign * digits, i64::from(exponent) - fraction.len() as i64)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Amount {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string"})
    }
}
