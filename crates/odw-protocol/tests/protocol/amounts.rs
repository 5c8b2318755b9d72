//! Money is exact, or it is an error.

use odw_protocol::{Amount, AmountError};

fn amount(text: &str) -> Amount {
    text.parse().unwrap()
}

#[test]
fn decimals_become_integers_exactly() {
    assert_eq!(amount("4.35").units(2), Ok(435));
    assert_eq!(amount("1e-05").units(6), Ok(10));
    assert_eq!(amount("3345.0"), amount("3.345E+3"));
    assert_eq!(amount("0.1").plus(amount("0.2")), Ok(amount("0.3")));
    assert_eq!(amount("4.355").units(2), Err(AmountError::ExcessPrecision(2)));
}

#[test]
fn nothing_is_ever_rounded() {
    assert_eq!(amount("1e-20").times(amount("1e-20")), Err(AmountError::Inexact));
    assert_eq!(amount("1e20").times(amount("1e20")), Err(AmountError::Inexact));
    assert_eq!(amount("1e20").plus(amount("1e-20")), Err(AmountError::Inexact));
    for text in ["0.12345678901234567890123456789", "1e29", "1e99999999999", "1e-2000000000"] {
        assert_eq!(text.parse::<Amount>(), Err(AmountError::Inexact), "{text}");
    }
}

#[test]
fn sums_show_their_thousands_and_every_decimal() {
    let shown = ["16727.5", "-123456", "999", "0.00125"].map(|text| amount(text).as_money());
    assert_eq!(shown, ["16,727.50", "-123,456.00", "999.00", "0.00125"]);
}
