//! Our canonical JSON against the Python that defines it.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use odw_protocol::{Amount, Json};
use proptest::{collection, prelude::*, strategy::ValueTree, test_runner::TestRunner};

/// What `expression` gives for each `line`, in one run of Python.
fn python(expression: &str, lines: &[String]) -> Vec<String> {
    let script = format!("import json, sys\nfor line in sys.stdin.buffer.read().split(b'\\n'): print({expression})");
    let mut child =
        Command::new("python3").args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(lines.join("\n").as_bytes()).unwrap();
    let answers: Vec<_> =
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().lines().map(String::from).collect();
    assert_eq!(answers.len(), lines.len());
    answers
}

fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = TestRunner::new(crate::seeded(1));
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

/// Decimals of up to 15 digits, which is what the handset lets people type.
fn amounts() -> impl Strategy<Value = Amount> {
    (-999_999_999_999_999i128..=999_999_999_999_999, 0u32..15, -25i64..5)
        .prop_map(|(digits, cut, exponent)| Amount::from_parts(digits / 10i128.pow(cut), exponent).unwrap())
}

/// JSON text that is unsorted, spaced and unescaped.
fn texts() -> impl Strategy<Value = String> {
    let string = || {
        collection::vec(any::<char>(), 0..8).prop_map(|text| serde_json::to_string(&String::from_iter(text)).unwrap())
    };
    let leaf = prop_oneof![
        prop::sample::select(["null", "true", "false"].as_slice()).prop_map(String::from),
        any::<i128>().prop_map(|integer| integer.to_string()),
        amounts().prop_map(|amount| amount.number().to_string()),
        string(),
    ];
    leaf.prop_recursive(4, 40, 6, move |inner| {
        let object = collection::btree_map(string(), inner.clone(), 0..6).prop_map(|members| {
            format!(
                "{{ {} }}",
                members.iter().rev().map(|(key, value)| format!("{key} : {value}")).collect::<Vec<_>>().join(" ,")
            )
        });
        prop_oneof![collection::vec(inner, 0..6).prop_map(|items| format!("[ {}\t]", items.join(", "))), object]
    })
}

#[test]
fn any_value_has_the_canonical_form_that_python_gives_it() {
    let texts = samples(texts(), 3_000);
    let theirs = python("json.dumps(json.loads(line), sort_keys=True, separators=(',', ':'))", &texts);
    for (text, expected) in texts.iter().zip(theirs) {
        assert_eq!(text.parse::<Json>().unwrap().to_string(), expected, "{text}");
    }
}

#[test]
fn any_amount_is_written_as_python_writes_it() {
    let amounts = samples(amounts(), 5_000);
    let theirs = python("json.dumps(json.loads(line))", &amounts.iter().map(Amount::to_string).collect::<Vec<_>>());
    for (amount, expected) in amounts.iter().zip(theirs) {
        assert_eq!(amount.number().to_string(), expected);
        assert_eq!(expected.parse(), Ok(*amount));
    }
}

#[test]
fn what_two_parsers_could_read_differently_is_refused() {
    let nested = |levels| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
    assert!(nested(32).parse::<Json>().is_ok());
    let bad = [
        r#"{"a":1,"\u0061":2}"#,
        r#"[{"x":{"a":1,"a":1}}]"#,
        "[NaN]",
        "Infinity",
        r#""\ud800""#,
        r#"{"\udc00":1}"#,
        "{} {}",
        "01",
        "",
    ];
    for text in bad.into_iter().chain([nested(33).as_str(), nested(30_000).as_str()]) {
        assert!(text.parse::<Json>().is_err(), "{text:.40}");
    }
}
