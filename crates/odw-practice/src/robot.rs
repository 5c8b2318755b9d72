//! The robot desk: it picks up every call about gold, and streams a firm two-way price on each line.

use std::time::{Duration, Instant};

use odw_handset::{
    Error, Handset,
    api::{Close, Figure, Happening, LineView, Nothing, Pickup, Prices, Quote, Request, Span, Tail},
};
use odw_protocol::{Amount, State};

use crate::INSTRUMENT;

const REQUOTE_EVERY: Duration = Duration::from_secs(1);
const FIRM_FOR: Span = Span(5_000);
const DEFAULT_QTY: u64 = 5;

/// The market's middle in cents, as a slow wave. Each price holds long enough for a visitor to arm a hit and send it.
fn middle(second: u64) -> i128 {
    const WAVE: [i128; 12] = [0, 10, 30, 20, 40, 30, 10, -10, -20, -40, -30, -10];
    334_500 + WAVE[usize::from((second / 10 % 12) as u8)]
}

pub async fn run(desk: Handset) {
    let (opened, mut since, mut next_round) = (Instant::now(), Some(0), Instant::now());
    loop {
        let wait = u64::try_from(next_round.saturating_duration_since(Instant::now()).as_millis()).ok().map(Span);
        let Ok(heard) = desk.request(Tail { since, wait, changes: None }).await else { return };
        since = heard.cursor;
        let is_due = Instant::now() >= next_round;
        if is_due {
            next_round = Instant::now() + REQUOTE_EVERY;
        } else if heard
            .events
            .iter()
            .flatten()
            .all(|event| !matches!(event.kind, Happening::Ring | Happening::Pickup | Happening::Deal))
        {
            continue;
        }
        let Ok(reply) = desk.request(Request::Status(Nothing {})).await else { return };
        for line in reply.status.into_iter().flat_map(|status| status.lines) {
            if is_due || line.our_quote.is_none() {
                // A line can close or deal at any moment; the next round puts that right.
                let _ = serve(&desk, &line, middle(opened.elapsed().as_secs())).await;
            }
        }
    }
}

async fn serve(desk: &Handset, line: &LineView, middle: i128) -> Result<(), Error> {
    if line.instrument.as_ref().is_none_or(|instrument| !instrument.as_str().starts_with(INSTRUMENT)) {
        let reason = Some(format!("The practice desk quotes only {INSTRUMENT}."));
        return desk.request(Request::Decline(Close { reason, ..Close::new(line.conv) })).await.map(drop);
    }
    if line.state == State::Ringing && line.incoming {
        desk.request(Pickup::new(line.conv)).await?;
    }
    let price = |cents| Amount::from_parts(cents, -2).ok().map(Figure);
    let prices = Prices { bid: price(middle - 50), offer: price(middle + 50) };
    let qty = line.qty.filter(|qty| *qty > Amount::ZERO).unwrap_or(DEFAULT_QTY.into());
    desk.request(Quote::firm(line.conv, prices, Figure(qty), FIRM_FOR)).await.map(drop)
}
