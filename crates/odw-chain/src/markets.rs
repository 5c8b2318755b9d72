//! What we know of the world without being told: Pyth's feeds, when their markets trade, and well-known chains.

use alloy_primitives::{Address, B256, address, b256};
use jiff::{Timestamp, civil::Weekday, tz::TimeZone};
use odw_protocol::Millis;

/// The Pyth feed of a well-known underlying.
pub fn feed(underlying: &str) -> Option<B256> {
    Some(match underlying {
        "XAU-USD" => b256!("0x765d2ba906dbc32ca17cc11f5310a89e9ee1f6420508c63861f2f8ba4ee34bb2"),
        "XAG-USD" => b256!("0xf2fb02c32b055c805e7238d628e5e9dadef274376114eb1f012337cabe93871e"),
        "BTC-USD" => b256!("0xe62df6c8b4a85fe1a67db44dc12de5db330f7ac66b72dc658afedf0f4a415b43"),
        "ETH-USD" => b256!("0xff61491a931112ddf1bd8147cd1b641375f79f5825126d665480874634fd0ace"),
        "SOL-USD" => b256!("0xef0d8b6fda2ceba41da15d4095d1da392a0d2f8ed0c6c7bc0f4cfac8c280b56d"),
        "EUR-USD" => b256!("0xa995d00bb36a63cef7fd2c287dc105fc8f3d93779f062f09551b0af3e81ec30b"),
        _ => return None,
    })
}

/// Those of native USDC on every well-known chain, which no provider need be trusted for.
pub const USDC_DECIMALS: u8 = 6;

/// Pyth's contract and native USDC on a well-known chain.
pub fn well_known(chain_id: u64) -> Option<(Address, Address)> {
    Some(match chain_id {
        1 => (
            address!("0x14b9932cc9AC8Ee03301665a8644A753f46D8552"),
            address!("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"),
        ),
        137 => (
            address!("0x6E7D74FA7d5c90FEF9F0512987605a6d546181Bb"),
            address!("0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359"),
        ),
        8453 => (
            address!("0xbC16aee60f64864882BC6C4E428e148Fc0E272F5"),
            address!("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
        ),
        42161 => (
            address!("0xe15357fB7ab31E091583b9c4b4135BB2f176f38e"),
            address!("0xaf88d065e77c8cC2239327C5EDb3A432268e5831"),
        ),
        _ => return None,
    })
}

/// Why the underlying has no price at that time, if its market is closed in an ordinary week. Holidays are not known;
/// a deal that expires on one settles at the next price.
pub fn closure(underlying: &str, at: Millis) -> Option<&'static str> {
    let new_york = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").expect("it is a valid rule");
    let local = new_york.to_datetime(Timestamp::from_millisecond(at.try_into().ok()?).ok()?);
    let (day, hour) = (local.weekday(), local.hour());
    let is_weekend =
        day == Weekday::Saturday || day == Weekday::Friday && hour >= 17 || day == Weekday::Sunday && hour < 17;
    match underlying.split('-').next()? {
        "XAU" | "XAG" | "XPT" | "XPD" if is_weekend || hour == 17 => Some(
            "metals do not trade from Friday 17:00 to Sunday 18:00 New York time, nor from 17:00 to 18:00 on any day",
        ),
        "EUR" | "GBP" | "AUD" | "NZD" if is_weekend => {
            Some("currencies do not trade from Friday 17:00 to Sunday 17:00 New York time")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::closure;

    #[test]
    fn gold_keeps_new_york_hours_in_winter_and_in_summer() {
        let is_closed = |underlying, at: &str| {
            closure(underlying, at.parse::<jiff::Timestamp>().unwrap().as_millisecond().unsigned_abs()).is_some()
        };
        for open in ["2027-01-08T21:59:59Z", "2027-01-10T23:00:00Z", "2027-01-06T21:30:00Z", "2027-07-07T22:30:00Z"] {
            assert!(!is_closed("XAU-USD", open), "{open}");
        }
        for closed in ["2027-01-08T22:00:00Z", "2027-01-10T22:59:59Z", "2027-01-06T22:30:00Z", "2027-07-07T21:30:00Z"] {
            assert!(is_closed("XAU-USD", closed) && !is_closed("BTC-USD", closed), "{closed}");
        }
    }
}
