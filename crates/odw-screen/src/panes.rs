//! The lower pane: the blotter, the network's feeds, tasks and agents. Only the one that is shown is kept up.

use odw_handset::{
    Error,
    api::{AgentView, AxeView, Axes, Deal, DealerView, Deals, Nothing, Reply, Request, Side, Tape, Who},
};
use odw_protocol::{Amount, Millis, feeds::TapeRow, terms::TASK_PREFIX, text::utc};

use crate::desk::{Desk, Purpose};

const PAGE_DEALS: u32 = 100;
const FEED_EVERY_MS: Millis = 2_000;

/// What the lower pane can show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is its name")]
pub enum Pane {
    #[default]
    Blotter,
    Axes,
    Tape,
    Desks,
    Tasks,
    Agents,
}

impl Pane {
    pub(crate) const ALL: [Self; 6] = [Self::Blotter, Self::Axes, Self::Tape, Self::Desks, Self::Tasks, Self::Agents];

    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn next(self) -> Self {
        Self::ALL[(self as usize + 1) % Self::ALL.len()]
    }

    fn request(self, after: Option<String>) -> Request {
        match self {
            Self::Blotter | Self::Tasks => {
                Deals { limit: Some(PAGE_DEALS), tasks: self == Self::Tasks, after, ..Deals::default() }.into()
            }
            Self::Axes => Axes { instrument: None, after }.into(),
            Self::Tape => Tape::default().into(),
            Self::Desks => Who { text: None, after }.into(),
            Self::Agents => Request::Agents(Nothing {}),
        }
    }
}

#[derive(Debug, Default)]
pub struct Panes {
    pub shown: Pane,
    /// The first row in view.
    pub top: usize,
    /// How many rows were in view when it was last drawn.
    pub height: std::cell::Cell<usize>,
    pub next_refill: Option<Millis>,
    pub total: Option<u64>,
    pub failure: Option<String>,
    is_started: bool,
    is_asking: bool,
    after: Option<String>,
    deals: Vec<Deal>,
    rows: Vec<String>,
}

pub fn time_of_day(at: Millis) -> String {
    utc(at).get(11..19).unwrap_or_default().into()
}

pub fn signed(amount: Amount) -> String {
    format!("{}{amount}", amount.plus_sign())
}

fn deal_row(deal: &Deal, pane: Pane) -> String {
    let (at, price) = (utc(deal.at), deal.price.as_price());
    let (at, by) = (
        at.get(5..16).unwrap_or_default(),
        deal.agent.as_ref().map(|handle| format!(" by {handle}")).unwrap_or_default(),
    );
    let next = deal.settlement.as_ref().map_or("", |settlement| &settlement.progress.next);
    match deal.guide().filter(|_| pane == Pane::Tasks) {
        Some(guide) => {
            format!("{at} {} {:<6} {price:>9} {:<8} {:<15} {next}", deal.short_id(), guide.role, deal.with, guide.state)
        }
        None => {
            let verb = if deal.side == Side::Buy { "BOUGHT" } else { "SOLD" };
            format!(
                "{at} {verb:<6} {:>4} {:<8} {price:>9} {:<6}{by} {}  {next}",
                deal.qty,
                deal.instrument,
                deal.with,
                deal.stage().to_uppercase()
            )
        }
    }
}

fn axe_row(axe: &AxeView) -> String {
    let (price, size) =
        (axe.indic_price.map_or("-".into(), Amount::as_price), axe.untrusted_text.text.as_deref().unwrap_or_default());
    format!(
        "{:<10} {:<4} {:<12} {price:>10} until {}  size {size:?}",
        axe.code,
        axe.side.to_string(),
        axe.instrument.as_str(),
        time_of_day(axe.valid_until)
    )
}

fn tape_row(row: &TapeRow) -> String {
    format!(
        "{} {} {:<10} {:?} in {:?}",
        time_of_day(row.time),
        row.tid.short(),
        row.lifecycle,
        row.instrument,
        row.qty_band.as_deref().unwrap_or("-")
    )
}

fn desk_row(dealer: &DealerView) -> String {
    format!("{:<14} {:<8} {dealer}", dealer.code, dealer.status.to_string())
}

fn agent_rows(agent: &AgentView) -> Vec<String> {
    let state = [
        (agent.revoked, "REVOKED"),
        (agent.halted, "HALTED"),
        (agent.report.is_none(), "not running"),
        (true, "dealing"),
    ];
    let (state, day) =
        (state.iter().find(|(holds, _)| *holds).map_or("", |(_, state)| state), agent.papers.policy.limits.per_day_usd);
    let mut rows = vec![format!("{:<10} {state:<11}", agent.handle)];
    if let Some(report) = &agent.report {
        let used = day.minus(report.limits.day_left_usd).unwrap_or_default();
        rows[0] += &format!(" day {} of {}", used.as_money(), day.as_money());
        rows[0].extend(report.positions.iter().map(|(market, qty)| format!("  {} {market}", signed(*qty))));
        rows[0].extend(
            report
                .limits
                .may_buy_and_sell
                .iter()
                .map(|(market, [buy, sell])| format!("  room +{buy}/-{sell} {market}")),
        );
        rows[0].extend(
            report
                .limits
                .escrow_left
                .iter()
                .map(|(symbol, left)| format!("  {} {symbol} escrow left", left.as_money())),
        );
        rows.extend(report.waiting.iter().map(|waiting| format!("  ! /approve {}  {}", waiting.id, waiting.what)));
    }
    rows
}

impl Panes {
    pub fn show(&mut self, pane: Pane) {
        *self = Self { shown: pane, height: self.height.clone(), ..Self::default() };
    }

    pub fn start_over(&mut self) {
        (self.is_started, self.is_asking, self.next_refill) = (false, false, None);
    }

    fn holds_deals(&self) -> bool {
        matches!(self.shown, Pane::Blotter | Pane::Tasks)
    }

    fn len(&self) -> usize {
        self.deals.len() + self.rows.len()
    }

    /// The rows in view.
    pub fn visible(&self, height: usize) -> Vec<String> {
        self.height.set(height);
        let deals = self.deals.iter().skip(self.top).map(|deal| deal_row(deal, self.shown));
        deals.chain(self.rows.iter().skip(self.top).cloned()).take(height).collect()
    }

    pub fn fill(&mut self, pane: Pane, is_more: bool, answer: Result<Reply, Error>) {
        if pane != self.shown {
            return;
        }
        (self.is_asking, self.failure) = (false, answer.as_ref().err().map(ToString::to_string));
        let Ok(reply) = answer else { return };
        if !is_more {
            (self.deals, self.rows, self.total) = (Vec::new(), Vec::new(), reply.total);
        }
        self.deals.extend(reply.deals.into_iter().flatten());
        self.rows
            .extend(reply.axes.iter().flatten().map(axe_row).chain(reply.tape.iter().flatten().rev().map(tape_row)));
        self.rows.extend(
            reply.dealers.iter().flatten().map(desk_row).chain(reply.agents.iter().flatten().flat_map(agent_rows)),
        );
        self.after = reply.after;
    }

    pub fn update(&mut self, deal: &Deal) {
        let belongs =
            self.shown == Pane::Blotter || self.shown == Pane::Tasks && deal.instrument.starts_with(TASK_PREFIX);
        let is_in_reach = self.after.is_none() || self.deals.last().is_some_and(|oldest| oldest.at <= deal.at);
        match self.deals.iter_mut().find(|known| known.deal_id == deal.deal_id) {
            Some(known) => *known = deal.clone(),
            None if belongs && is_in_reach => {
                self.deals.insert(self.deals.partition_point(|known| known.at > deal.at), deal.clone());
                self.total = self.total.map(|total| total + 1);
                self.top += usize::from(self.top > 0);
            }
            None => {}
        }
    }
}

impl Desk {
    /// Deals are kept up by their events. The rest are read again, unless the dealer has scrolled into them.
    pub(crate) fn refill_panes(&mut self) {
        let panes = &mut self.panes;
        let is_due = !panes.is_started || panes.top == 0 && panes.next_refill.is_some_and(|due| self.now >= due);
        if is_due && !panes.is_asking {
            (panes.is_started, panes.is_asking) = (true, true);
            panes.next_refill = (!panes.holds_deals()).then_some(self.now + FEED_EVERY_MS);
            self.ask(Purpose::Fill(self.panes.shown, false), self.panes.shown.request(None));
        }
    }

    pub(crate) fn scroll(&mut self, is_down: bool) {
        let (page, panes) = (self.panes.height.get().max(1), &mut self.panes);
        panes.top = if is_down {
            (panes.top + page).min(panes.len().saturating_sub(page))
        } else {
            panes.top.saturating_sub(page)
        };
        if panes.top + 3 * page >= panes.len()
            && !panes.is_asking
            && let Some(after) = panes.after.clone()
        {
            panes.is_asking = true;
            self.ask(Purpose::Fill(self.panes.shown, true), self.panes.shown.request(Some(after)));
        }
    }
}
