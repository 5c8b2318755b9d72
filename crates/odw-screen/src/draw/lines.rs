//! The slots: one row for each line.

use odw_handset::api::QuoteView;
use odw_protocol::{Amount, State};
use ratatui::{
    Frame,
    layout::Rect,
    style::Style,
    text::{Line, Span},
    widgets::{Block, Paragraph},
};

use super::{ATTENTION, QUIET, row, span};
use crate::desk::{Desk, Slot};

const WIDE_FROM_COLUMNS: u16 = 64;
const BAR_MAX_SECONDS: u64 = 5;

fn cut(text: &str, width: usize) -> String {
    match text.chars().count() > width {
        true => text.chars().take(width - 1).chain(['…']).collect(),
        false => format!("{text:width$}"),
    }
}

/// A price is never cut short: one that does not fit is left to the conversation.
fn prices(who: &str, quote: &QuoteView, room: usize) -> String {
    let [bid, offer] = [quote.bid, quote.offer].map(|price| price.as_ref().map_or("-".into(), Amount::to_string));
    let seconds = quote.good_for_ms.div_ceil(1000);
    let time = match (quote.our_product, quote.firm) {
        (false, _) => "TERMS?".into(),
        (_, false) => "ind".into(),
        _ if seconds > 99 => format!("{}m", seconds / 60),
        _ => format!("{seconds}s"),
    };
    let bar = if quote.firm && quote.our_product {
        "▮".repeat(usize::try_from(seconds.min(BAR_MAX_SECONDS)).unwrap_or(0))
    } else {
        String::new()
    };
    let forms = [format!("{who:<4} {bid}/{offer} {time} {bar}"), format!("{who:<4} {bid}/{offer} {time}")];
    forms.into_iter().find(|form| form.chars().count() <= room).unwrap_or(format!("{who:<4} quoted {time}"))
}

impl Desk {
    fn doing(&self, slot: &Slot, room: usize) -> Span<'static> {
        let (line, waited) = (&slot.line, (self.now - slot.since) / 1000);
        let (theirs, ours) = (self.live(line.their_quote.as_ref()), self.live(line.our_quote.as_ref()));
        match (line.state, theirs, ours) {
            (State::Closed, ..) => span("closed", QUIET),
            (State::Ringing, ..) if line.incoming => span(format!("RINGING {waited}s"), ATTENTION.reversed()),
            (State::Ringing, ..) => span(format!("calling {waited}s"), Style::new()),
            (State::Agreed, ..) => span(format!("UNCONFIRMED {waited}s !"), ATTENTION),
            _ if line.halted => span("HALTED", ATTENTION),
            (_, Some(theirs), Some(_)) => span(prices("BOTH", &theirs, room), Style::new().cyan()),
            (_, Some(theirs), None) => span(prices("THEM", &theirs, room), Style::new().cyan()),
            (_, None, Some(ours)) => span(prices("ME", &ours, room), Style::new().magenta()),
            _ => line.presence.as_ref().map_or(span("open", QUIET), |doing| span(doing.to_uppercase(), Style::new())),
        }
    }

    fn slot_row(&self, number: usize, slot: &Slot, width: u16) -> Line<'static> {
        let (line, is_chosen, is_wide) = (&slot.line, self.focus == Some(number), width >= WIDE_FROM_COLUMNS);
        let name = line.instrument.as_ref().map_or("?", |name| name.as_str());
        let name = if is_wide { cut(name, 10) } else { cut(name.split('-').next().unwrap_or_default(), 3) };
        let with = line.agent.as_ref().map_or(line.with.clone(), |handle| format!("{handle}>{}", line.with));
        let quoted = [&line.their_quote, &line.our_quote].into_iter().find_map(|quote| self.live(quote.as_ref())?.qty);
        let qty = quoted.or(line.qty).map(|qty| qty.to_string()).unwrap_or_default();
        let mark = if is_chosen {
            '>'
        } else if slot.is_unread {
            '+'
        } else if slot.draft.text.is_empty() {
            ' '
        } else {
            '*'
        };
        let room = if is_wide {
            14
        } else if line.agent.is_some() {
            9
        } else {
            5
        };
        let start = format!("{mark}{number} {} {name} {qty:>2} ", cut(&with, room));
        let doing = self.doing(slot, usize::from(width).saturating_sub(start.chars().count()));
        Line::from(vec![
            span(
                start,
                if is_chosen {
                    Style::new().bold()
                } else if slot.is_unread {
                    ATTENTION
                } else {
                    Style::new()
                },
            ),
            doing,
        ])
    }

    pub(super) fn draw_lines(&self, frame: &mut Frame<'_>, area: Rect) {
        let inner = Block::bordered().inner(area);
        let (height, last) = (usize::from(inner.height), self.slots.keys().next_back().copied().unwrap_or(0));
        // Whole pages, so that a slot always has the same row.
        let first = (self.focus.unwrap_or(1) - 1) / height * height + 1;
        let slot = |number| {
            self.slots
                .get(&number)
                .map_or(row(format!(" {number}"), QUIET), |slot| self.slot_row(number, slot, inner.width))
        };
        let rows: Vec<_> = (first..first + height).map(slot).collect();
        let ringing = self.slots.values().filter(|slot| Self::is_ringing_for_us(&slot.line)).count();
        let block = Block::bordered()
            .title(" LINES ")
            .title(row(if ringing > 0 { format!(" {ringing} RINGING ") } else { String::new() }, ATTENTION))
            .title_bottom(row(
                if last > height { format!(" {} lines ", self.slots.len()) } else { String::new() },
                QUIET,
            ));
        frame.render_widget(Paragraph::new(rows).block(block), area);
    }
}
