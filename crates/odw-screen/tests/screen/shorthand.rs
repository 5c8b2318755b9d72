//! Prices without their big figure.

use odw_screen::shorthand::{Command, parse};

fn in_full(typed: &str, near: &str) -> String {
    let Ok(Command::Quote(typed)) = parse(&format!("/Q  {typed}")) else { panic!("{typed} is no quote") };
    let prices = typed.in_full(near.parse().ok()).unwrap();
    [prices.bid, prices.offer].map(|price| price.map(|price| price.to_string()).unwrap_or_default()).join("/")
}

#[test]
fn a_short_price_takes_the_nearest_big_figure_and_only_a_near_one() {
    for (typed, near, full) in [
        ("44.5/45.5", "3340", "3344.5/3345.5"),
        ("99.5/00.5", "3401", "3399.5/3400.5"),
        ("3344.5/45.5", "", "3344.5/3345.5"),
        ("/5", "3344", "/3345"),
        ("45/", "100", "45/"),
        ("98/99", "101", "98/99"),
        ("3.3k/3,345.5", "9000", "3300/3345.5"),
    ] {
        assert_eq!(in_full(typed, near), full, "{typed} near {near}");
    }
}

#[test]
fn what_could_be_two_things_is_refused() {
    for typed in ["/q 44.5", "/q 1/2 5 2m", "/q 3,345/3,346", "/m 5", "/nope", "/call GOLD", "/q '1/2"] {
        assert!(parse(typed).is_err(), "{typed}");
    }
    assert_eq!(parse("//m"), Ok(Command::Chat("/m".into())));
}
