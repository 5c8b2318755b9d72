//! `odw tail`: prints events, and can wake a program for each.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use clap::Args;
use odw_handset::{
    Error,
    api::{Event, Span, Tail},
};

use crate::{Context, line, output, render, system};

const FOLLOW_WAIT: Span = Span(60_000);

#[derive(Args)]
pub struct Follow {
    #[command(flatten)]
    tail: Tail,
    /// Print the events so far, and exit
    #[arg(long)]
    once: bool,
    /// Run this shell command for each new event from the other side, with the event as JSON on its standard input
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,
}

pub fn run(follow: Follow, context: &Context) -> Result<(), Error> {
    let (mut connection, mut asked) = (line::connect(context)?, follow.tail);
    if follow.exec.is_some() && asked.since.is_none() {
        // A program must not be woken for what is already history.
        asked.since = connection.request(Tail::default())?.cursor;
    }
    loop {
        let reply = connection.request(asked)?;
        let events = reply.events.unwrap_or_default();
        for event in &events {
            context.out.show(event, || render::event(event));
            if let Some(command) = follow.exec.as_ref().filter(|_| !event.ours || event.deal.is_some()) {
                wake(command, event)?;
            }
        }
        if follow.once && events.len() < Tail::PAGE_MAX_EVENTS as usize {
            return Ok(());
        }
        asked = Tail { since: reply.cursor, wait: (!follow.once).then_some(FOLLOW_WAIT), changes: None };
    }
}

/// The event reaches the command only as data on its standard input, never as part of the command.
fn wake(command: &str, event: &Event) -> Result<(), Error> {
    let mut child = Command::new("sh").args(["-c", command]).stdin(Stdio::piped()).spawn().map_err(system)?;
    // A command need not read its input.
    let _ = writeln!(child.stdin.take().expect("it is piped"), "{}", output::json_line(event));
    let status = child.wait().map_err(system)?;
    if !status.success() {
        eprintln!("odw: the command failed on event {} ({status}); going on", event.cursor);
    }
    Ok(())
}
