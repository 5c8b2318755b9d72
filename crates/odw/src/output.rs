//! The only way to the terminal. Whatever is printed is first made inert, so no caller can forget to.

use std::io::Write;

use odw_handset::Error;
use odw_protocol::text::{acts, inert};
use serde::Serialize;
use serde_json::json;

#[derive(Debug, Clone, Copy)]
pub struct Printer {
    pub json: bool,
}

impl Printer {
    /// Prints `value` as one line of JSON, or else the lines that describe it.
    pub fn show(self, value: &impl Serialize, lines: impl FnOnce() -> Vec<String>) {
        let lines = if self.json { vec![json_line(value)] } else { lines().iter().map(|line| inert(line)).collect() };
        write(&lines.iter().flat_map(|line| [line, "\n"]).collect::<String>());
    }

    /// Prints a sentence.
    pub fn say(self, message: &str) {
        self.show(&json!({"outcome": "ok", "message": message}), || message.lines().map(Into::into).collect());
    }

    /// Prints a sentence, which in JSON joins the members of `facts`.
    pub fn say_with(self, message: &str, mut facts: serde_json::Value) {
        facts["outcome"] = "ok".into();
        facts["message"] = message.into();
        self.show(&facts, || vec![message.to_owned()]);
    }

    pub fn error(self, error: &Error) {
        if self.json {
            self.show(&json!({"outcome": "error", "code": error.code, "message": error.message}), Vec::new);
        } else {
            eprintln!("odw: {}", inert(&error.message));
        }
    }
}

/// JSON in which the characters that a terminal would obey are escapes. They can occur only inside strings.
pub fn json_line(value: &impl Serialize) -> String {
    escape_json(&serde_json::to_string(value).expect("what we print has string keys"))
}

pub fn escape_json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) && c != '\n' { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    escaped
}

/// Writes to standard output. A reader that has gone, such as `head`, ends the program quietly.
pub fn write(text: &str) {
    write_bytes(text.as_bytes());
}

pub fn write_bytes(bytes: &[u8]) {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => {
            eprintln!("odw: cannot write the output: {error}");
            std::process::exit(1);
        }
    }
}

/// A bar on standard error, which shows only on a terminal.
pub fn progress(what: &'static str) -> indicatif::ProgressBar {
    let style = indicatif::ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}")
        .expect("the template is valid");
    indicatif::ProgressBar::no_length()
        .with_style(style)
        .with_message(what)
        .with_finish(indicatif::ProgressFinish::AndClear)
}
