//! The foot of the screen: the last outcome, what to do next, and what is being typed.

use odw_handset::api::Quote;
use odw_protocol::{State, text::inert};
use ratatui::{Frame, layout::Rect, style::Style, text::Line, widgets::Paragraph};

use super::{ATTENTION, QUIET, row, span, wrapped};
use crate::{desk::Desk, shorthand::Command};

/// A quote of ours, with its prices in full.
pub fn describe(quote: &Quote) -> String {
    let [bid, offer] =
        [quote.prices.bid, quote.prices.offer].map(|price| price.map_or("-".into(), |price| price.0.as_price()));
    let time = quote.firm.map_or("INDICATIVE".into(), |time| format!("FIRM for {time}"));
    format!("QUOTE {bid} / {offer} in {}, {time}", quote.qty)
}

impl Desk {
    /// What Enter would do with the draft, if that is not plain to see.
    fn preview(&self) -> Option<String> {
        match (self.draft().command(), self.slot()) {
            (Ok(Command::Chat(_)), _) if self.draft().is_pasted => {
                Some("Pasted text is always chat. Enter sends it; Esc clears it.".into())
            }
            (Ok(Command::Quote(typed)), Some(slot)) => Some(
                slot.quote(&typed).map_or_else(|error| error.message, |quote| format!("Enter: {}", describe(&quote))),
            ),
            _ => None,
        }
    }

    fn hint(&self) -> String {
        let ringing = self.slots.values().find(|slot| Self::is_ringing_for_us(&slot.line));
        let is_hittable =
            self.slot().and_then(|slot| self.live(slot.line.their_quote.as_ref())).is_some_and(|quote| quote.firm);
        let hint = match (ringing, self.slot().map(|slot| &slot.line)) {
            _ if self.armed.is_some() => "Enter sends it. Esc disarms.",
            (Some(slot), _) => return format!("{} is calling. Type /p and Enter (or F5) to pick up.", slot.line.with),
            (_, Some(line)) if line.agent.is_none() && is_hittable => {
                "/m (F3) buys at their offer, /y (F4) sells at their bid."
            }
            (_, Some(line)) if line.agent.is_none() && matches!(line.state, State::Open | State::Quoted) => {
                "/q BID/OFFER QTY quotes, F2 requotes, F8 pulls all."
            }
            _ if self.is_supervising => "F9 halts all. /halt AGENT, /lift AGENT, /approve ID, /deny ID.",
            _ => "/call CODE INSTRUMENT QTY rings a dealer.",
        };
        format!("{hint} F1: help")
    }

    pub(super) fn draw_prompt(&self, frame: &mut Frame<'_>, area: Rect) {
        let mut rows = match &self.notice {
            Some((text, true)) => wrapped(&format!("! {text}"), "  ", area.width, ATTENTION),
            Some((text, false)) => wrapped(text, "  ", area.width, Style::new()),
            None => Vec::new(),
        };
        let preview = self.preview().map(|text| row(text, Style::new().bold().magenta()));
        // Bad news may take the hint's row, but never the row of a price that is about to go.
        let is_cut = rows.len() > 1;
        let keeps_both = preview.is_none() && is_cut && self.notice.as_ref().is_some_and(|(_, is_bad)| *is_bad);
        if let Some(first) = rows.first_mut().filter(|_| is_cut && !keeps_both) {
            first.push_span("…");
        }
        rows.resize(if keeps_both { 2 } else { 1 }, Line::default());
        rows.extend((!keeps_both).then(|| preview.unwrap_or_else(|| row(self.hint(), Style::new().cyan()))));

        let (draft, at) = (self.draft(), self.draft().text.len() - self.draft().from_end);
        let (label, before, after) = match &self.unlocking {
            Some(_) => ("Passphrase: ".into(), String::new(), String::new()),
            None => (
                format!("{}> ", self.slot().map_or("", |slot| &slot.line.with)),
                inert(&draft.text[..at]),
                draft.text[at..].to_owned(),
            ),
        };
        let (label, mut shown) = (span(label, QUIET.bold()), before.as_str());
        let room = usize::from(area.width).saturating_sub(label.width() + 2);
        let mut excess = span(shown, Style::new()).width().saturating_sub(room);
        while let Some(first) = shown.chars().next().filter(|_| excess > 0) {
            let (gone, rest) = shown.split_at(first.len_utf8());
            (excess, shown) = (excess.saturating_sub(span(gone, Style::new()).width()), rest);
        }
        let typed = Line::from(vec![label, span(shown, Style::new())]);
        frame.set_cursor_position((area.x + u16::try_from(typed.width()).unwrap_or(0), area.y + 2));
        rows.push(typed + span(after, Style::new()));
        frame.render_widget(Paragraph::new(rows), area);
    }
}
