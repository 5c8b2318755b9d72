//! `odw schemas`.

use odw_handset::Error;
use odw_protocol::terms::{self};
use serde_json::Value;

use crate::output::Printer;

pub fn run(name: Option<&str>, out: Printer) -> Result<(), Error> {
    let all = terms::catalogue();
    let chosen: Vec<_> =
        all.iter().filter(|entry| name.is_none_or(|name| entry.name.eq_ignore_ascii_case(name.trim()))).collect();
    if chosen.is_empty() {
        return Err(Error::usage(format!("the schemas are {}", all.map(|entry| entry.name).join(", "))));
    }
    #[derive(serde::Serialize)]
    struct Listed<'a> {
        schemas: &'a [&'a terms::Entry],
    }
    out.show(&Listed { schemas: &chosen }, || {
        chosen.iter().flat_map(|entry| describe(entry, name.is_some())).collect()
    });
    Ok(())
}

fn describe(entry: &terms::Entry, in_full: bool) -> Vec<String> {
    fn text(schema: &Value) -> String {
        schema["description"].as_str().unwrap_or_default().replace('\n', " ")
    }
    fn fields(schema: &Value, indent: &str) -> Vec<String> {
        let members = schema["properties"].as_object().into_iter().flatten();
        members
            .flat_map(|(name, field)| {
                [vec![format!("{indent}{name}: {}", text(field))], fields(field, &format!("{indent}  "))].concat()
            })
            .collect()
    }
    let mut lines = vec![format!("{}: {}", entry.name, text(&entry.terms)), format!("  --set {}", entry.set)];
    if in_full {
        lines.extend(
            [vec!["Fields:".into()], fields(&entry.terms, "  "), vec![format!("Example: {}", entry.example_terms)]]
                .concat(),
        );
    }
    lines
}
