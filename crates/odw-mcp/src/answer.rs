//! A tool's result: the handset's reply, with the line's token and the tools that may follow.

use std::collections::HashMap;

use odw_handset::{
    Error,
    api::{LineView, Outcome, Reply},
};
use odw_protocol::State;
use rmcp::model::{CallToolResult, JsonObject};
use serde_json::{Value, json};

use crate::tools::in_tool_words;

/// What a model has no use for, and could only miscopy.
const OMITTED: [&str; 10] = [
    "changes",
    "signatures",
    "signed_for",
    "read_to",
    "transcript_hash",
    "counterparty",
    "booked_at",
    "insisted",
    "was_authorised",
    "file_was_timely",
];

pub struct Answer(Value);

/// The same for every tool, and brief, since it is repeated for each.
pub fn schema() -> JsonObject {
    let outcomes = ["ok", "dealt", "no_deal", "refused", "needs_approval", "unknown", "error"];
    let (text, object) = (json!({"type": "string"}), json!({"type": "object"}));
    let properties = json!({"outcome": {"enum": outcomes}, "message": text, "token": text, "next": {"type": "array", "items": text}, "limits": object});
    [
        ("type".into(), json!("object")),
        ("properties".into(), properties),
        ("required".into(), json!(["outcome", "message", "next"])),
    ]
    .into_iter()
    .collect()
}

fn next_on(line: &LineView) -> &'static [&'static str] {
    match line.state {
        State::Closed => &["cdp_call", "cdp_status"],
        State::Ringing if line.incoming => &["cdp_pickup", "cdp_decline"],
        State::Ringing => &["cdp_tail", "cdp_end"],
        State::Agreed => &["cdp_tail", "cdp_done", "cdp_confirm", "cdp_chat"],
        State::Open | State::Quoted if line.halted => &["cdp_chat", "cdp_end", "cdp_tail"],
        State::Open | State::Quoted => &["cdp_mine", "cdp_yours", "cdp_quote", "cdp_off", "cdp_chat", "cdp_end"],
    }
}

fn trim(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|key, value| !value.is_null() && !OMITTED.contains(&key.as_str()));
            members.iter_mut().filter(|(key, _)| *key != "untrusted_text").for_each(|(_, value)| trim(value));
        }
        Value::Array(items) => items.iter_mut().for_each(trim),
        _ => {}
    }
}

impl From<Reply> for Answer {
    fn from(mut reply: Reply) -> Self {
        let next = match (reply.outcome, &reply.line) {
            (Outcome::Unknown | Outcome::NeedsApproval, _) => &["cdp_tail", "cdp_status"],
            _ if reply.guide.is_some() => &["task_act", "cdp_tail"],
            _ if reply.quotes.is_some() => &["task_hire", "request_sign"],
            _ if reply.results.is_some() => &["request_sign", "cdp_call"],
            (_, Some(line)) => next_on(line),
            (_, None) => &["cdp_call", "cdp_tail", "cdp_status"],
        };
        let repeat = if reply.repeated { "REPEAT of an earlier call, so nothing new was sent. " } else { "" };
        reply.message = format!("{repeat}{}", in_tool_words(&reply.message));
        reply.step = None;
        if let Some(settlement) =
            reply.deal.as_mut().and_then(|deal| deal.settlement.as_mut()).filter(|_| reply.guide.is_some())
        {
            settlement.progress.guide = None;
        }
        if let Some(events) = &mut reply.events {
            // A quoter can move twice a second, and a model has use only for its latest price.
            let quotes = events.iter().filter(|event| event.quote.is_some());
            let latest: HashMap<_, _> = quotes.map(|event| ((event.conv, event.ours), event.cursor)).collect();
            events.retain(|event| event.quote.is_none() || latest[&(event.conv, event.ours)] == event.cursor);
        }
        let mut answer =
            Self(json!(reply)).with("next", json!(next)).with("token", json!(reply.line.map(|line| line.token)));
        trim(&mut answer.0);
        answer
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        let (ours, theirs) = error
            .message
            .split_once(Error::THEIR_WORDS)
            .map_or((&*error.message, None), |(ours, theirs)| (ours, Some(theirs)));
        let answer = Self(
            json!({"outcome": "error", "code": error.code, "message": in_tool_words(ours), "next": ["cdp_status"]}),
        );
        theirs.into_iter().fold(answer, |answer, text| answer.with("untrusted_text", json!({"text": text})))
    }
}

impl Answer {
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.0[key] = value;
        self
    }

    /// The JSON is also given as text, which is all that clients of older protocol revisions read.
    pub fn into_result(self) -> CallToolResult {
        if self.0["outcome"] == "error" {
            CallToolResult::structured_error(self.0)
        } else {
            CallToolResult::structured(self.0)
        }
    }
}
