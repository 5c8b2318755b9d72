//! The tools. Each one's input schema is that of its request, less the parameters that a model may not use.

use std::sync::Arc;

use odw_handset::{
    Error,
    api::{Deals, Order, Outcome, Reply, Request, Span},
};
use odw_protocol::terms::catalogue;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::answer::{self, Answer};

/// Most clients give up on a tool after a minute, and a hit's answer and confirmation may follow the wait.
const WAIT_MAX: Span = Span(30_000);
const STATUS_MAX_DEALS: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    /// Says something that binds nobody, or gets us out of a risk.
    Talks,
    /// Carries on a deal that is already binding.
    Completes,
    /// Can bind us, so it needs a token.
    Binds,
}

pub struct Tool {
    name: &'static str,
    /// The handset's method.
    method: &'static str,
    effect: Effect,
    /// Its parameters that are not for a model.
    withheld: &'static [&'static str],
    description: &'static str,
}

const fn tool(
    name: &'static str,
    method: &'static str,
    effect: Effect,
    withheld: &'static [&'static str],
    description: &'static str,
) -> Tool {
    Tool { name, method, effect, withheld, description }
}

const SCHEMAS: &str = "instrument_schemas";
/// Its verifier's quote serves as its token.
const HIRE: &str = "task_hire";

#[rustfmt::skip]
const TOOLS: &[Tool] = &[
    tool("cdp_call", "call", Effect::Talks, &["reuse", "hide_instrument"], "Ring a dealer and get its first quote. Repeating it reuses the line."),
    tool("cdp_mine", "mine", Effect::Binds, &[], "BUY qty at the live or next firm offer, at max_price or lower."),
    tool("cdp_yours", "yours", Effect::Binds, &[], "SELL qty at the live or next firm bid, at min_price or higher."),
    tool("cdp_quote", "quote", Effect::Binds, &[], "Show your bid, offer or both. Give ttl_s for a firm quote, or indic."),
    tool("cdp_off", "off", Effect::Talks, &[], "Withdraw your quote on one line, or on all."),
    tool("cdp_pickup", "pickup", Effect::Talks, &[], "Answer a call."),
    tool("cdp_decline", "decline", Effect::Talks, &[], "Refuse a call."),
    tool("cdp_chat", "chat", Effect::Talks, &[], "Say something. Chat never deals."),
    tool("cdp_checking", "checking", Effect::Talks, &[], "Ask them to hold on."),
    tool("cdp_end", "end", Effect::Talks, &[], "Hang up."),
    tool("cdp_done", "done", Effect::Completes, &[], "Send the agreed terms. Only for a deal that stays unconfirmed."),
    tool("cdp_confirm", "confirm", Effect::Completes, &["accept_differences"], "Countersign terms that match the hit. Only for a deal that stays unconfirmed."),
    tool("cdp_settle", "settle", Effect::Completes, &["typed_data", "signature", "their_signature", "price"], "Show how a deal's settlement on chain stands, or push it on."),
    tool("cdp_tail", "tail", Effect::Reads, &["changes"], "Read or wait for events after a cursor, with only each line's latest quote. Reading consumes nothing."),
    tool("cdp_status", "status", Effect::Reads, &[], "What you hold and owe: lines with their tokens, positions, latest deals and limits left."),
    tool("cdp_halt", "halt", Effect::Completes, &["agent"], "Stop yourself from dealing. Only your operator can lift it."),
    tool("cdp_directory", "who", Effect::Reads, &[], "Look dealers up, with their mandates and records."),
    tool("cdp_axes", "axes", Effect::Reads, &[], "List indicative interests. To respond to one, call its dealer."),
    tool("search_traders", "search_traders", Effect::Reads, &[], "Find desks and workers in the market. Call one by its code."),
    tool("search_contracts", "search_contracts", Effect::Reads, &[], "Find deal contracts in the market."),
    tool("search_verifiers", "search_verifiers", Effect::Reads, &[], "Find verifiers by query, spec or both. You can use only those that your operator allows."),
    tool("request_sign", "request_sign", Effect::Talks, &[], "Ask verifiers, all at once, to quote for checking a worker's delivery."),
    tool(HIRE, "task_hire", Effect::Completes, &["check"], "HIRE a worker at its price, if that is max_reward or less, and fund the escrow."),
    tool("task_act", "task_act", Effect::Completes, &["file"], "Show a task's action guide, or act on it: deliver, read, pay, verify or split."),
    tool("register", "register", Effect::Talks, &["signature"], "Join the market, or change your listing. It links a wallet if you have none."),
    tool("get_nonce", "get_nonce", Effect::Reads, &[], "Show the market's login text. Logging in is automatic."),
    tool("recover_token", "recover_token", Effect::Talks, &["signature"], "Log in to the market again. This too is automatic."),
    tool(SCHEMAS, "", Effect::Reads, &[], "The kinds of product, and what to pass as `set` for each."),
];

pub enum Action {
    Ask(Box<Order>),
    Tell(Box<Answer>),
}

pub fn named(name: &str) -> Option<&'static Tool> {
    TOOLS.iter().find(|tool| tool.name == name)
}

pub fn latest_deals() -> Order {
    Deals { limit: Some(STATUS_MAX_DEALS), ..Deals::default() }.into()
}

/// Our words name commands; a model has tools.
pub fn in_tool_words(message: &str) -> String {
    let commands = TOOLS.iter().map(|tool| (tool.method, tool.name)).chain([
        ("deals", "cdp_status"),
        ("schemas", SCHEMAS),
        ("task hire", HIRE),
        ("verifier ask", "request_sign"),
        ("task act", "task_act"),
    ]);
    commands.fold(message.into(), |message, (command, tool)| message.replace(&format!("`odw {command}`"), tool))
}

pub fn list() -> Vec<rmcp::model::Tool> {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let (requests, output) =
        (settings.into_generator().into_root_schema_for::<Request>().to_value(), Arc::new(answer::schema()));
    let describe = |tool: &Tool| {
        let hints = match tool.effect {
            Effect::Reads => ToolAnnotations::new().read_only(true),
            Effect::Talks => ToolAnnotations::new().destructive(false),
            Effect::Completes | Effect::Binds => ToolAnnotations::new().destructive(true).idempotent(true),
        };
        rmcp::model::Tool::new(tool.name, tool.description, tool.input_schema(&requests))
            .with_raw_output_schema(Arc::clone(&output))
            .with_annotations(hints)
    };
    TOOLS.iter().map(describe).collect()
}

impl Tool {
    fn input_schema(&self, requests: &Value) -> JsonObject {
        let variant = requests["oneOf"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|variant| variant["properties"]["method"]["const"] == self.method);
        let params = variant.map_or(&Value::Null, |variant| &variant["properties"]["params"]);
        let mut properties = params["properties"].as_object().cloned().unwrap_or_default();
        let mut required = params["required"].as_array().cloned().unwrap_or_default();
        properties.retain(|name, _| !self.withheld.contains(&name.as_str()));
        properties.values_mut().for_each(slim);
        if self.effect == Effect::Binds {
            properties.insert(
                "token".into(),
                json!({"type": "string", "description": "From the last result on this line; the same again to retry"}),
            );
            required.push("token".into());
        } else if self.name == HIRE {
            required.push("quote".into());
        } else if self.name == SCHEMAS {
            properties.insert("name".into(), json!({"type": "string", "description": "One schema, in full"}));
        }
        let schema = [
            ("type", json!("object")),
            ("properties", properties.into()),
            ("required", required.into()),
            ("additionalProperties", false.into()),
        ];
        schema.into_iter().filter(|(_, value)| *value != json!([])).map(|(key, value)| (key.into(), value)).collect()
    }

    /// What a call with these arguments comes to.
    pub fn read(&self, mut arguments: JsonObject, may_deal: bool) -> Result<Action, Error> {
        arguments.retain(|_, value| !value.is_null());
        if self.name == SCHEMAS {
            let name = arguments.remove("name");
            if !arguments.is_empty() || name.as_ref().is_some_and(|name| !name.is_string()) {
                return Err(Error::usage(format!("{SCHEMAS} takes only `name`, as text")));
            }
            return schemas(name.as_ref().and_then(Value::as_str)).map(|answer| Action::Tell(Box::new(answer)));
        }
        let is_foreign = |name: &&String| {
            self.withheld.contains(&name.as_str())
                || matches!(name.as_str(), "id" | "detach")
                || (*name == "token" && self.effect != Effect::Binds)
        };
        if let Some(name) = arguments.keys().find(is_foreign) {
            return Err(Error::usage(format!("{} takes no `{name}`", self.name)));
        }
        if !may_deal && matches!(self.effect, Effect::Binds | Effect::Completes) {
            let message = "REFUSED: this is a desk's own profile, which no mandate bounds. Nothing was sent. The operator's `odw agent new` makes a profile for you.";
            return Ok(Action::Tell(Box::new(Reply::not(Outcome::Refused, "no_mandate", message).into())));
        }
        if self.effect == Effect::Binds && !arguments.contains_key("token") {
            return Err(Error::usage(
                "`token` is missing, so nothing was sent; the last result on this line has it, and so has cdp_status",
            ));
        }
        if let Some(wait) = arguments
            .get_mut("wait_s")
            .filter(|wait| serde_json::from_value::<Span>((*wait).clone()).is_ok_and(|wait| wait > WAIT_MAX))
        {
            *wait = json!(WAIT_MAX);
        }
        if self.method == "call" {
            arguments.insert("reuse".into(), true.into());
        }
        Order::from_call(self.method, arguments).map(|order| Action::Ask(Box::new(order)))
    }
}

/// Drops what a model does not need, and what some clients cannot read: null as a type, defaults and formats.
fn slim(property: &mut Value) {
    if let Some(first) = property.pointer("/anyOf/0").and_then(Value::as_object).cloned() {
        property.as_object_mut().into_iter().for_each(|property| {
            first.iter().for_each(|(key, value)| _ = property.entry(key).or_insert(value.clone()))
        });
    }
    let Some(property) = property.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = property.remove("oneOf") {
        property.extend([
            ("type".into(), json!("string")),
            ("enum".into(), choices.iter().map(|choice| choice["const"].clone()).collect()),
        ]);
    }
    property.retain(|key, _| !matches!(key.as_str(), "anyOf" | "default" | "format" | "minimum"));
    if let Some(Value::Array(kinds)) = property.get_mut("type") {
        kinds.retain(|kind| kind != "null");
        if let [only] = &kinds[..] {
            property["type"] = only.clone();
        }
    }
}

fn schemas(name: Option<&str>) -> Result<Answer, Error> {
    let chosen =
        catalogue().into_iter().filter(|entry| name.is_none_or(|name| entry.name.eq_ignore_ascii_case(name.trim())));
    let brief = |entry: odw_protocol::terms::Entry| match name {
        Some(_) => {
            json!({"name": entry.name, "set": entry.set, "terms": entry.terms, "example_terms": entry.example_terms.to_string()})
        }
        None => json!({"name": entry.name, "set": entry.set, "about": entry.terms["description"]}),
    };
    match chosen.map(brief).collect::<Vec<_>>() {
        none if none.is_empty() => Err(Error::usage("there is no such schema; leave out `name` to list them")),
        schemas => Ok(Answer::from(Reply::ok("Pass a product to cdp_call as `set`, a list of KEY=VALUE."))
            .with("schemas", schemas.into())),
    }
}
