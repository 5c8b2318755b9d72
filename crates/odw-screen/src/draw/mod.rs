//! Drawing. Every piece of text passes through [`span`], which makes it inert, and no state is shown by colour alone.

mod conversation;
mod lines;
mod prompt;

use odw_protocol::text::inert;
use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Style},
    text::{Line, Span},
    widgets::{Block, Clear, Paragraph},
};

use crate::{
    desk::Desk,
    panes::{Pane, signed},
    shorthand::HELP,
};

const LEAST: (u16, u16) = (60, 16);
/// The record is written behind the journal, so a few frames are always on their way.
const RECORD_LAG_OK_FRAMES: u64 = 1_000;
const ALARM: Style = Style::new().fg(Color::White).bg(Color::Red).bold();
const ATTENTION: Style = Style::new().fg(Color::Yellow).bold();
const QUIET: Style = Style::new().dim();

fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(inert(text.as_ref()), style)
}

fn row(text: impl AsRef<str>, style: Style) -> Line<'static> {
    span(text, style).into()
}

/// Cut between words, since half of a number is another number.
fn clipped(text: &str, width: u16) -> String {
    let whole = inert(text);
    match &textwrap::wrap(
        &whole,
        textwrap::Options::new(usize::from(width) - 1).word_splitter(textwrap::WordSplitter::NoHyphenation),
    )[..]
    {
        [first, _, ..] => format!("{first}…"),
        _ => whole,
    }
}

/// Every row after the first starts with `gutter`, so that long chat cannot pass for a row of ours.
fn wrapped(text: &str, gutter: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    let options = textwrap::Options::new(width.into()).subsequent_indent(gutter);
    textwrap::wrap(&inert(text), options).iter().map(|part| row(part, style)).collect()
}

impl Desk {
    /// Draws the whole screen.
    pub fn draw(&self, frame: &mut Frame<'_>) {
        let area = frame.area();
        if area.width < LEAST.0 || area.height < LEAST.1 {
            return frame.render_widget(
                Paragraph::new(wrapped("Make this window 80 by 24. F8 pulls every quote.", "", area.width, ATTENTION)),
                area,
            );
        }
        let lower = if self.is_supervising { area.height * 2 / 5 } else { (area.height / 4).max(5) };
        let [header, upper, lower, prompt] =
            Layout::vertical([Length(1), Fill(1), Length(lower), Length(3)]).areas(area);
        let [lines, conversation] =
            Layout::horizontal([Length((area.width * 9 / 20).max(41).min(area.width - 24)), Fill(1)]).areas(upper);
        frame.render_widget(self.header(), header);
        self.draw_lines(frame, lines);
        self.draw_conversation(frame, conversation);
        self.draw_pane(frame, lower);
        self.draw_prompt(frame, prompt);
        if self.shows_help {
            draw_help(frame, upper.union(lower));
        }
    }

    fn header(&self) -> Paragraph<'static> {
        let alarm = |text: String| Paragraph::new(row(format!(" {text}"), ALARM)).style(ALARM);
        let status = match (&self.lost, &self.status) {
            (Some(why), _) => return alarm(format!("NO HANDSET, and your quotes are dead. Trying again: {why}")),
            (None, None) => return Paragraph::new(row(" Starting...", QUIET)),
            (None, Some(status)) => status,
        };
        let code = &status.code;
        match (&status.fault, &status.barred) {
            (Some(fault), _) => return alarm(format!("{code}  RELAY FAULT: {fault}")),
            _ if !status.connected => {
                return alarm(format!("{code}  OFFLINE: the relay is lost, and your quotes with it. Reconnecting..."));
            }
            _ if self.is_relay_silent() => {
                return alarm(format!("{code}  RELAY SILENT: your quotes may still be live. Waiting..."));
            }
            (_, Some(bar)) => return alarm(format!("{code}  {}", bar.to_uppercase())),
            _ => {}
        }
        let mut parts = vec![
            span(format!(" {code}  "), Style::new().bold()),
            span(if status.polling { "POLLING" } else { "LIVE" }, Style::new().green().bold()),
        ];
        parts.extend(self.polls.relay.flatten().map(|(took, unshipped)| match unshipped {
            ..RECORD_LAG_OK_FRAMES => span(format!("  rtt {took} ms  record ok"), Style::new()),
            _ => span(format!("  rtt {took} ms  RECORD {unshipped} BEHIND"), ATTENTION),
        }));
        let exposure: Vec<_> = self
            .if_all_hit()
            .iter()
            .map(|(instrument, [buy, sell])| format!("+{buy} / -{sell} {instrument}"))
            .collect();
        parts.push(match exposure.is_empty() {
            true => span("   no firm quote out", QUIET),
            false => span(format!("   if all hit: {}", exposure.join(", ")), ATTENTION),
        });
        parts.extend(
            self.limits
                .as_ref()
                .map(|left| span(format!("   day {} left", left.day_left_usd.as_money()), Style::new())),
        );
        Paragraph::new(Line::from(parts))
    }

    fn draw_pane(&self, frame: &mut Frame<'_>, area: Rect) {
        let tab = |pane: Pane| match pane == self.panes.shown {
            true => span(format!(" {} ", pane.name().to_uppercase()), Style::new().bold().reversed()),
            false => span(format!(" {} ", pane.name()), Style::new()),
        };
        let positions: Vec<_> = self
            .status
            .iter()
            .flat_map(|status| &status.positions)
            .map(|(market, qty)| format!("{} {market}", signed(*qty)))
            .collect();
        let positions =
            if positions.is_empty() { " flat ".into() } else { format!(" position {} ", positions.join(", ")) };
        let count = self
            .panes
            .total
            .filter(|total| *total > 0)
            .map(|total| format!(" {} of {total} ", self.panes.top + 1))
            .unwrap_or_default();
        let block = Block::bordered()
            .title(Line::from_iter(Pane::ALL.map(tab)))
            .title_bottom(row(count, QUIET))
            .title_bottom(row(positions, Style::new().bold()).right_aligned());
        let style =
            |text: &str| if text.starts_with("  !") || text.contains(", NEEDS YOU") { ATTENTION } else { Style::new() };
        let mut rows: Vec<_> = self
            .panes
            .visible(block.inner(area).height.into())
            .iter()
            .map(|text| row(clipped(text, block.inner(area).width), style(text)))
            .collect();
        if let Some(failure) = &self.panes.failure {
            rows.insert(0, row(format!("! {failure}"), ATTENTION));
        } else if rows.is_empty() {
            rows.push(row("Nothing yet.", QUIET));
        }
        frame.render_widget(Paragraph::new(rows).block(block), area);
    }
}

fn draw_help(frame: &mut Frame<'_>, area: Rect) {
    let entry = |[command, key, what]: &[&str; 3]| {
        Line::from(vec![
            span(format!("{key:<7}"), ATTENTION),
            span(format!("{command:<36}"), Style::new().bold()),
            span(what, Style::new()),
        ])
    };
    frame.render_widget(Clear, area);
    frame.render_widget(
        Paragraph::new(HELP.iter().map(entry).collect::<Vec<_>>()).block(Block::bordered().title(" HELP: Esc closes ")),
        area,
    );
}
