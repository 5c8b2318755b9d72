//! The chosen line: who is on it, what was said, its terms and the armed ticket.

use odw_handset::api::{Event, Happening, LineView, Side};
use odw_protocol::{
    Amount, State,
    terms::{Layout, Product},
    text::utc,
};
use ratatui::{
    Frame,
    layout::Rect,
    style::Style,
    text::Line,
    widgets::{Block, Paragraph},
};

use super::{ATTENTION, QUIET, prompt::describe, row, wrapped};
use crate::{
    desk::{Armed, Desk},
    panes::time_of_day,
};

fn said(event: &Event, width: u16) -> Vec<Line<'static>> {
    let (at, who) =
        (time_of_day(event.at), if event.ours { event.agent.as_deref().unwrap_or("you") } else { &event.with });
    let words = event
        .untrusted_text
        .text
        .as_ref()
        .filter(|text| !text.is_empty())
        .map(|text| format!(" “{text}”"))
        .unwrap_or_default();
    let (text, style) = match (event.kind, &event.quote, &event.deal) {
        (_, Some(quote), _) => {
            let [bid, offer] = [quote.bid, quote.offer].map(|price| price.map_or("-".into(), Amount::as_price));
            (format!("{who} {bid}/{offer}{}", if quote.firm { "" } else { " indic" }), QUIET)
        }
        (_, _, Some(deal)) => {
            let verb = if deal.side == Side::Buy { "BOUGHT" } else { "SOLD" };
            (format!("{verb} {} at {}: {}", deal.qty, deal.price.as_price(), deal.stage()), Style::new().green().bold())
        }
        (Happening::Chat, ..) => (format!("{who}{words}"), Style::new()),
        (Happening::Ring, ..) => (format!("{who} called{words}"), QUIET),
        (Happening::Pickup, ..) => (format!("{who} picked up"), QUIET),
        (Happening::Off, ..) => (format!("{who} OFF"), QUIET),
        (Happening::Checking, ..) => (format!("{who} CHECKING"), QUIET),
        _ => (format!("{}{words}", event.message), QUIET),
    };
    wrapped(&format!("{at} {text}"), "  ┆ ", width, style)
}

fn layout_of(line: &LineView) -> Option<Layout> {
    Product::read(Some(&line.untrusted_text.product.as_ref()?.parse().ok()?)).ok().map(|product| product.layout())
}

/// The line's product in brief. For a collar at a known price, what `side` gains and what each side can lose.
fn terms(line: &LineView, priced: Option<(Side, Amount, Amount)>) -> Option<String> {
    Some(match layout_of(line) {
        Some(Layout::Collar(collar)) => {
            let (low, high, expiry) = (&collar.strike_low, &collar.strike_high, utc(collar.expiry));
            let payoff = priced.and_then(|(side, qty, price)| {
                let [floor, cap] = collar.gains(qty, price)?;
                let ([at_floor, at_cap], [ours, theirs]) =
                    if side == Side::Buy { ([floor, cap], [-floor, cap]) } else { ([-floor, -cap], [cap, -floor]) };
                let gain = |amount: Amount| format!("{}{}", amount.plus_sign(), amount.as_money());
                let verb = if side == Side::Buy { "If you buy" } else { "If you sell" };
                Some(format!(
                    " {verb}: {} at ≤{low}, {} at ≥{high}. Most lost: you {}, they {}.",
                    gain(at_floor),
                    gain(at_cap),
                    ours.as_money(),
                    theirs.as_money()
                ))
            });
            format!("Collar {low}-{high} to {}Z.{}", expiry.get(..16).unwrap_or_default(), payoff.unwrap_or_default())
        }
        Some(Layout::Swap(_)) => "A swap: both tokens move on chain at once.".into(),
        Some(Layout::Task(task)) => format!("Task “{}”, checked by “{}”.", task.task, task.params),
        _ => format!("Terms: {}", line.untrusted_text.product.as_ref()?),
    })
}

impl Desk {
    /// What stays at the foot, most important last.
    fn ticket(&self, line: &LineView, width: u16) -> Vec<Line<'static>> {
        let (theirs, ours) = (self.live(line.their_quote.as_ref()), self.live(line.our_quote.as_ref()));
        let priced = match (&self.armed, &theirs, &ours) {
            (Some(Armed::Hit { side, qty, price, .. }), ..) => Some((*side, *qty, *price)),
            (_, Some(quote), _) => quote.qty.zip(quote.offer).map(|(qty, price)| (Side::Buy, qty, price)),
            (_, _, Some(quote)) => quote.qty.zip(quote.offer).map(|(qty, price)| (Side::Sell, qty, price)),
            _ => None,
        };
        let mut rows: Vec<_> =
            terms(line, priced).iter().flat_map(|terms| wrapped(terms, " ", width, Style::new())).take(6).collect();
        rows.extend(
            line.presence.iter().map(|doing| row(format!("{}: {}", line.with, doing.to_uppercase()), ATTENTION)),
        );
        rows.extend(line.unknown.first().map(|verb| row(format!("Your {verb} is on its way"), QUIET)));
        for (who, quote, style) in [("ME", ours, Style::new().magenta()), ("THEM", theirs, Style::new().cyan().bold())]
        {
            let Some(quote) = quote.filter(|_| self.armed.is_none()) else { continue };
            let [bid, offer] = [quote.bid, quote.offer].map(|price| price.map_or("-".into(), Amount::as_price));
            let time = if quote.firm { format!("{}s", quote.good_for_ms.div_ceil(1000)) } else { "indic".into() };
            let other = if quote.our_product { "" } else { " ON OTHER TERMS" };
            rows.extend(wrapped(
                &format!("{who} {bid} / {offer} in {}, {time}{other}", quote.qty.unwrap_or_default()),
                " ",
                width,
                style,
            ));
        }
        let armed = match &self.armed {
            Some(Armed::Hit { side, qty, price, .. }) => {
                let (verb, worth) = (
                    if *side == Side::Buy { "BUY" } else { "SELL" },
                    qty.times(*price).map(Amount::as_money).unwrap_or_default(),
                );
                let currency = line.instrument.as_ref().and_then(|name| name.currency()).unwrap_or_default();
                let sign = if matches!(layout_of(line), Some(Layout::Collar(_))) { "Notional" } else { "=" };
                let public = if line.sealed && layout_of(line).is_some_and(|layout| layout != Layout::Freeform) {
                    " Settling PUBLISHES the terms."
                } else {
                    ""
                };
                vec![
                    format!("ARMED: YOU {verb} {qty} at {}", price.as_price()),
                    format!("{sign} {worth} {currency}.{public} Enter sends"),
                ]
            }
            Some(Armed::Quote(quote)) => vec![format!("ARMED: {}. Enter sends", describe(quote))],
            None => Vec::new(),
        };
        rows.extend(armed.iter().flat_map(|text| wrapped(text, "", width, ATTENTION.reversed())));
        rows
    }

    pub(super) fn draw_conversation(&self, frame: &mut Frame<'_>, area: Rect) {
        let inner = Block::bordered().inner(area);
        let (width, height) = (inner.width, usize::from(inner.height));
        // With no line chosen, a caller is shown without taking the keyboard.
        let ringing = self.slots.iter().find(|(_, slot)| Self::is_ringing_for_us(&slot.line));
        let Some((number, slot)) = self.focus.and_then(|focus| self.slots.get_key_value(&focus)).or(ringing) else {
            let text =
                wrapped("No line is chosen. Tab picks one, and /call CODE INSTRUMENT opens one.", "", width, QUIET);
            return frame.render_widget(Paragraph::new(text).block(Block::bordered()), area);
        };
        let (line, mut rows) = (&slot.line, Vec::new());
        let talk =
            self.talk.get(&line.conv).into_iter().flat_map(|talk| talk.iter().skip(talk.len().saturating_sub(height)));
        rows.extend(talk.flat_map(|event| said(event, width)));
        if let Some(caller) = line.caller.as_ref().filter(|_| line.state == State::Ringing) {
            rows.extend(wrapped(&caller.to_string(), "", width, Style::new().bold()));
        }
        let ticket = self.ticket(line, width);
        rows.resize(rows.len().max(height.saturating_sub(ticket.len())), Line::default());
        rows.extend(ticket);
        rows.drain(..rows.len().saturating_sub(height));
        let (name, sealed) =
            (line.instrument.as_ref().map_or("?", |name| name.as_str()), if line.sealed { "sealed " } else { "" });
        let title = row(format!(" {number} {} {name} {sealed}", line.with), Style::new().bold());
        frame.render_widget(Paragraph::new(rows).block(Block::bordered().title(title)), area);
    }
}
