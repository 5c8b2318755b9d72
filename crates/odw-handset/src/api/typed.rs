//! Values as people and models type them. What is ambiguous is refused, with the reason.

use std::{borrow::Cow, fmt, str::FromStr};

use odw_protocol::{Amount, DAY_MS, Json, Millis, Side};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::Error;

/// Gives a type that has `FromStr` and `Display` its JSON form: a string, or a number that a double held exactly.
macro_rules! typed {
    ($name:ident, $schema:tt) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                spelled(Value::deserialize(deserializer)?).and_then(|text| text.parse()).map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

fn spelled(value: Value) -> Result<String, Error> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => {
            let text = number.to_string();
            let digits = text.split('e').next().unwrap_or_default().replace(['.', '-'], "");
            if number.is_f64() && digits.trim_matches('0').len() > 15 {
                return Err(Error::usage(format!("{text} has too many digits for a JSON number; send it as a string")));
            }
            Ok(text)
        }
        _ => Err(Error::usage("expected a string or a number")),
    }
}

/// A price or a size above zero: `3345.5`, `3,345.50`, `5k`, `2m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Figure(pub Amount);

typed!(Figure, {"type": ["string", "number"]});

impl Figure {
    /// Reads a figure where zero makes sense too.
    pub fn or_zero(typed: &str) -> Result<Amount, Error> {
        if typed.trim().parse() == Ok(Amount::ZERO) {
            Ok(Amount::ZERO)
        } else {
            typed.parse().map(|Self(amount)| amount)
        }
    }
}

impl FromStr for Figure {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let refuse = |why: &dyn fmt::Display| Error::usage(format!("`{}` {why}", typed.trim()));
        let text = typed.trim().to_lowercase();
        let suffixes = [("k", 1_000), ("mm", 1_000_000), ("m", 1_000_000), ("bn", 1_000_000_000), ("", 1)];
        let split = suffixes.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, *factor)));
        let (digits, factor) = split.expect("the empty suffix always matches");
        let plain = without_separators(digits.trim_end()).map_err(|why| refuse(&why))?;
        let amount = plain.parse::<Amount>().and_then(|amount| amount.times(factor.into()));
        match amount.map_err(|error| refuse(&format!("is {error}")))? {
            amount if amount <= Amount::ZERO => Err(refuse(&"must be above zero")),
            amount if !amount.survives_a_double() => Err(refuse(&"has over 15 digits, which some peers would round")),
            amount => Ok(Self(amount)),
        }
    }
}

/// A sum of money that may be nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share(pub Amount);
typed!(Share, {"type": ["string", "number"]});

impl FromStr for Share {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        Figure::or_zero(typed).map(Self)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Rewrites a number with a point and no grouping.
fn without_separators(text: &str) -> Result<String, String> {
    let is_group_mark = |c: char| matches!(c, ',' | '.' | '_' | '\'' | '’') || c.is_whitespace();
    let grouped = |whole: &str| {
        let mut groups = whole.split(is_group_mark);
        let leads = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
        leads && groups.all(|group| group.len() == 3)
    };
    // The last point or comma is the decimal mark, unless it repeats.
    let mark = text.rfind(['.', ',']).filter(|at| text.matches(&text[*at..=*at]).count() == 1);
    let (whole, fraction) = mark.map_or((text, "0"), |at| (&text[..at], &text[at + 1..]));
    if mark.is_some_and(|at| &text[at..=at] == ",") && grouped(text) && !whole.contains(is_group_mark) {
        return Err(format!("is ambiguous: write {whole}{fraction} or {whole}.{fraction}"));
    }
    if whole.contains(is_group_mark) && (!grouped(whole) || whole.matches('.').count() > 0 && whole.contains(',')) {
        return Err("is not a number: group its digits in threes, or not at all".into());
    }
    let whole = if whole.is_empty() && mark.is_some() { "0".into() } else { whole.replace(is_group_mark, "") };
    Ok(if mark.is_some() && !fraction.is_empty() { format!("{whole}.{fraction}") } else { whole })
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A length of time: `5s`, `500ms`, `2m`, `1h`, `30d`. A bare number is seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Millis);

typed!(Span, {"type": ["number", "string"]});

impl FromStr for Span {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let text = typed.trim().to_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit_ms = match unit {
            "ms" => Some(1),
            "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(1_000),
            "m" | "min" | "mins" | "minute" | "minutes" => Some(60_000),
            "h" | "hr" | "hour" | "hours" => Some(3_600_000),
            "d" | "day" | "days" => Some(DAY_MS),
            _ => None,
        };
        let millis = || {
            let amount: Amount = without_separators(number.trim()).ok()?.parse().ok()?;
            let millis: Millis = amount.times(unit_ms?.into()).ok()?.units(0).ok()?.try_into().ok()?;
            u32::try_from(millis / 1_000).ok().map(|_| millis) // Keeps every deadline far from overflow.
        };
        millis().map(Self).ok_or_else(|| Error::usage(format!("`{typed}` is not a time such as 5s, 500ms, 2m or 30d")))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(DAY_MS, "d"), (3_600_000, "h"), (60_000, "m"), (1_000, "s")];
        match units.iter().find(|(size, _)| self.0 >= *size && self.0.is_multiple_of(*size)) {
            Some((size, unit)) => write!(f, "{}{unit}", self.0 / size),
            None => write!(f, "{}ms", self.0),
        }
    }
}

/// A day in UTC, year first: `2027-01-31`. In any other order it could be read two ways.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(jiff::civil::Date);
typed!(Day, {"type": "string"});

impl Day {
    /// Its first and last millisecond.
    pub fn bounds(self) -> (Millis, Millis) {
        let start = jiff::tz::TimeZone::UTC
            .to_timestamp(self.0.into())
            .map_or(0, |at| at.as_millisecond().max(0).unsigned_abs());
        (start, start + DAY_MS - 1)
    }
}

impl FromStr for Day {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let read = || match typed.trim().split(['-', '/', '.']).collect::<Vec<_>>()[..] {
            [year, month, day] if year.len() == 4 => {
                jiff::civil::Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()
            }
            _ => None,
        };
        read()
            .map(Self)
            .ok_or_else(|| Error::usage(format!("`{typed}` is not one day: write the year first, as in 2027-01-31")))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An instrument's name, such as `XAU-USD`. `xau-usd`, `xau/usd` and `XAU USD` are read as that.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instrument(String);

typed!(Instrument, {"type": "string"});

impl Instrument {
    /// What stands in a sentence for one that is hidden, or that cannot be dealt in.
    pub(crate) const UNNAMED: &str = "an unnamed instrument";

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A counterparty's name for an instrument, if it is plain enough to show and to deal in. It is not normalised.
    pub fn exact(name: &str) -> Option<Self> {
        let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._/".contains(&b));
        (plain && (1..=40).contains(&name.len())).then(|| Self(name.into()))
    }

    /// The currency of its prices: `USD` for `XAU-USD`.
    pub fn currency(&self) -> Option<&str> {
        self.0.split(['-', '/']).nth(1)
    }
}

impl FromStr for Instrument {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let words: Vec<_> =
            typed.split(|c: char| c.is_whitespace() || "/-–".contains(c)).filter(|w| !w.is_empty()).collect();
        Self::exact(&words.join("-").to_ascii_uppercase())
            .ok_or_else(|| Error::usage("an instrument is up to 40 letters, digits, `-`, `.` or `_`, such as XAU-USD"))
    }
}

impl fmt::Display for Instrument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The two sides of a quote. Typed, it is `BID/OFFER`, with either left out for a one-way price.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Prices {
    /// The price at which you buy.
    pub bid: Option<Figure>,
    /// The price at which you sell.
    pub offer: Option<Figure>,
}

impl FromStr for Prices {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let (bid, offer) = typed.split_once('/').ok_or_else(|| {
            Error::usage(format!("`{typed}` could be a bid or an offer: write BID/OFFER, {typed}/ or /{typed}"))
        })?;
        let side = |text: &str| (!matches!(text.trim(), "" | "-")).then(|| text.parse()).transpose();
        Ok(Self { bid: side(bid)?, offer: side(offer)? })
    }
}

/// One term of a product, typed as `KEY=VALUE`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// The term's name.
    pub key: String,
    /// Its value as typed.
    pub value: String,
}

typed!(Setting, {"type": "string"});

impl Setting {
    /// The value of a free-form term: a number if it is written as a plain one, and otherwise text.
    pub(crate) fn free_form(&self) -> Json {
        let number =
            self.value.parse().ok().and_then(|json| if let Json::Number(n) = json { n.amount().ok() } else { None });
        let plain = number.filter(|amount| amount.survives_a_double() && !self.value.contains(['e', 'E']));
        plain.map_or_else(|| self.value.as_str().into(), Json::from)
    }
}

impl FromStr for Setting {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let (key, value) = (typed.split_once('=').filter(|(key, _)| !key.trim().is_empty()))
            .ok_or_else(|| Error::usage(format!("`{typed}` must be KEY=VALUE")))?;
        Ok(Self { key: key.trim().to_lowercase(), value: value.trim().into() })
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

pub(super) fn side(typed: &str) -> Result<Side, Error> {
    match typed.trim().to_lowercase().as_str() {
        "buy" => Ok(Side::Buy),
        "sell" => Ok(Side::Sell),
        _ => Err(Error::usage("a side is buy or sell")),
    }
}

pub(super) fn lean(typed: &str) -> Result<odw_protocol::document::AxeSide, Error> {
    let side = serde_json::from_value(typed.trim().to_uppercase().into()).ok();
    side.filter(|side| *side != odw_protocol::document::AxeSide::Pull)
        .ok_or_else(|| Error::usage("a side is buy, sell or both"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(typed: &str) -> Result<String, String> {
        typed.parse::<Figure>().map(|figure| figure.to_string()).map_err(|error| error.message)
    }

    #[test]
    fn figures_read_as_people_write_them() {
        let same = ["3345.5", " 3,345.50 ", "3.345,50", "3 345,5", "3'345.5", "3345,50", "3.3455k", "3.3455 K"];
        for typed in same {
            assert_eq!(figure(typed).as_deref(), Ok("3345.5"), "{typed}");
        }
        let others = [("2m", "2000000"), ("1,000,000", "1000000"), (".5", "0.5"), ("0,125", "0.125"), ("5.", "5")];
        for (typed, value) in others.into_iter().chain([("1e-05", "0.00001"), ("9007199254740993", "9007199254740993")])
        {
            assert_eq!(figure(typed).as_deref(), Ok(value), "{typed}");
        }
    }

    #[test]
    fn a_figure_that_could_be_two_things_is_refused_with_both() {
        assert_eq!(figure("3,345"), Err("`3,345` is ambiguous: write 3345 or 3.345".into()));
        for typed in ["", "k", "0", "-5", "1,23,456", "1.2.3", "5 5", "five", "NaN", "1e99", "0.1234567890123456", "é,"]
        {
            assert!(figure(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_json_number_that_lost_digits_is_refused() {
        let read = |json| serde_json::from_str::<Figure>(json).map(|figure| figure.to_string()).ok();
        assert_eq!(read("4.35").as_deref(), Some("4.35"));
        assert_eq!(read("9007199254740993").as_deref(), Some("9007199254740993"));
        assert_eq!(read("9007199254740993.0"), None);
        assert_eq!(read("0.30000000000000004"), None);
    }

    #[test]
    fn spans_and_instruments_ignore_case_and_spacing() {
        for (typed, millis) in
            [("5s", 5_000), ("5 S", 5_000), ("5", 5_000), ("0.25", 250), ("500ms", 500), ("2m", 120_000)]
        {
            assert_eq!(typed.parse(), Ok(Span(millis)), "{typed}");
            assert_eq!(Span(millis).to_string().parse(), Ok(Span(millis)));
        }
        for typed in ["", "s", "-1s", "5 parsecs", "0.0001", "99999999999999d"] {
            assert!(typed.parse::<Span>().is_err(), "{typed}");
        }
        for typed in ["xau-usd", " XAU/USD ", "xau usd", "Xau - Usd"] {
            assert_eq!(typed.parse::<Instrument>().unwrap().as_str(), "XAU-USD");
        }
    }
}
