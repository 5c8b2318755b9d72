//! An agent under its limits and its supervisor: dealing through MCP, quoting, and being halted.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use odw_handset::api::{Happening, Outcome, Span, Tail};
use serde_json::{Value, json};

use crate::{
    handset::{Desk, open_line, quote, quote_rate, report, requote},
    process::{Server, odw},
};

const DEALS: usize = 500;
const OPEN_LINES: usize = 1_000;
const HALTS: usize = 5;

/// A client of `odw mcp`, on its standard input and output.
struct Mcp(Child, BufReader<ChildStdout>);

impl Mcp {
    fn start(agent: &Desk) -> Result<Self> {
        let mut child =
            odw()?.env("ODW_HOME", &agent.home).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().context("no output")?);
        let mut mcp = Self(child, answers);
        mcp.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "0"}}))?;
        mcp.say(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        Ok(mcp)
    }

    fn say(&mut self, message: &Value) -> Result<()> {
        Ok(self.0.stdin.as_mut().context("no input")?.write_all(format!("{message}\n").as_bytes())?)
    }

    fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        self.say(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))?;
        let mut line = String::new();
        self.1.read_line(&mut line)?;
        Ok(serde_json::from_str::<Value>(&line)?["result"].take())
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        Ok(self.ask("tools/call", json!({"name": tool, "arguments": arguments}))?["structuredContent"].take())
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn run() -> Result<()> {
    let relay = Server::relay()?;
    let (operator, other) = (Desk::start(&relay, "DESK")?, Desk::start(&relay, "OTHER")?);
    let limits = "--instrument XAU-USD --per-deal 100k --per-day 10bn --band XAU-USD=3000..4000 --position XAU-USD=1m";
    operator.command(&["agent", "new", "bot"].into_iter().chain(limits.split(' ')).collect::<Vec<_>>())?;
    let agent = Desk { home: operator.home.join("desk.agents/bot"), code: "default" };
    agent.command(&["line", "start"])?;
    let (mut mcp, mut bot, mut counterparty) = (Mcp::start(&agent)?, agent.connect()?, other.connect()?);
    println!("| What | Result |\n|---|---|");
    let tools = &mcp.ask("tools/list", json!({}))?["tools"];
    println!("| The tool list | {} tools, {} bytes |", tools.as_array().map_or(0, Vec::len), tools.to_string().len());

    let conv = open_line(&mut bot, &mut counterparty, "OTHER", false)?;
    let (mut token, mut times) = (mcp.call("cdp_status", json!({}))?["status"]["lines"][0]["token"].take(), Vec::new());
    for _ in 0..DEALS {
        requote(&mut counterparty, conv)?;
        let began = Instant::now();
        let mut result = mcp.call("cdp_mine", json!({"line": "OTHER", "qty": 5, "max_price": 3346, "token": token}))?;
        times.push(began.elapsed());
        ensure!(result["deal"]["status"] == "confirmed", "a deal was not confirmed: {result}");
        token = result["token"].take();
    }
    report("`cdp_mine`, from tool call to confirmed deal", times);
    let rate = quote_rate(&other, &agent, "DESK/bot", false)?;
    println!("| An agent quoting on 50 lines with its limits on, to a desk and its supervisor | {rate:.0} quotes/s |");

    let lines = (0..OPEN_LINES)
        .map(|_| open_line(&mut counterparty, &mut bot, "DESK/bot", false))
        .collect::<Result<Vec<_>>>()?;
    let (mut until_dead, mut until_heard) = (Vec::new(), Vec::new());
    for _ in 0..HALTS {
        for conv in &lines {
            // The lift may still be on its way to the agent.
            let mut tries = (0..100_000).map(|_| anyhow::Ok(bot.request(quote(*conv)?)?.outcome));
            tries.find(|outcome| !matches!(outcome, Ok(Outcome::Refused))).context("the agent stayed halted")??;
        }
        let (mut since, mut live) =
            (counterparty.request(Tail::default())?.cursor, lines.iter().collect::<std::collections::BTreeSet<_>>());
        let began = Instant::now();
        until_dead.push(operator.command(&["halt"])?);
        while !live.is_empty() {
            let heard = counterparty.request(Tail { since, wait: Some(Span(10_000)), ..Tail::default() })?;
            ensure!(heard.cursor != since, "a quote outlived the halt");
            heard
                .events
                .iter()
                .flatten()
                .filter(|event| event.kind == Happening::Off)
                .for_each(|event| _ = live.remove(&event.conv));
            since = heard.cursor;
        }
        until_heard.push(began.elapsed());
        operator.command(&["halt", "--lift"])?;
    }
    report(
        &format!("`odw halt`, the whole process: quotes on {OPEN_LINES} lines are dead, and that is on disk"),
        until_dead,
    );
    report("The same, until one counterparty's handset has reported each of them", until_heard);
    Ok(())
}
