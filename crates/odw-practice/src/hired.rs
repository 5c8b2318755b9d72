//! The practice worker and verifier.

use std::time::Duration;

use odw_handset::{
    Error, Handset,
    api::{Action, Close, Event, Figure, Happening, Pickup, Prices, Quote, Request, Span, Tail, TaskAct},
    tasks::{Judge, Verifier},
};
use odw_protocol::terms::Layout;

pub const INSTRUMENT: &str = "TASK-USDC";
const PRICE_DOLLARS: u64 = 40;
const FEE_DOLLARS: u64 = 2;

/// It runs one command, which looks for a word in the file.
pub fn verifier() -> Result<Verifier, Error> {
    let (spec, allowed) = (odw_chain::command_spec(), vec!["grep -q {}".parse()?]);
    Ok(Verifier {
        spec,
        token: "USDC".into(),
        fee: FEE_DOLLARS.into(),
        allowed,
        judge: Judge::Command,
        time_limit: Duration::from_secs(10),
    })
}

/// The worker takes any task at one price. It cannot do any, so it delivers a note that restates the task.
pub async fn work(worker: Handset) {
    let mut since = Some(0);
    while let Ok(heard) = worker.request(Tail { since, wait: Some(Span(60_000)), changes: None }).await {
        since = heard.cursor;
        for event in heard.events.into_iter().flatten() {
            // A line can close at any moment.
            let _ = react(&worker, event).await;
        }
    }
}

async fn react(worker: &Handset, event: Event) -> Result<(), Error> {
    if event.kind == Happening::Ring && !event.ours {
        if event.instrument.is_none_or(|name| name.as_str() != INSTRUMENT) {
            let reason = Some("The practice worker takes only tasks.".into());
            return worker.request(Request::Decline(Close { reason, ..Close::new(event.conv) })).await.map(drop);
        }
        worker.request(Pickup::new(event.conv)).await?;
        let prices = Prices { bid: None, offer: Some(Figure(PRICE_DOLLARS.into())) };
        worker.request(Quote::firm(event.conv, prices, Figure(1.into()), Span(600_000))).await?;
    }
    if let Some(deal) =
        event.deal.filter(|deal| deal.guide().is_some_and(|guide| guide.can_do.contains(&Action::Deliver)))
        && let Layout::Task(task) = deal.product().layout()
    {
        let text = Some(format!("Practice work, as asked: {}\n", task.task));
        worker.request(TaskAct { tid: deal.deal_id, action: Action::Deliver, text, ..TaskAct::default() }).await?;
    }
    Ok(())
}
