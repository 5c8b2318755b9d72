//! What the screen knows, and what it asks of the handset. Time is in milliseconds from any fixed moment.

use std::collections::{BTreeMap, VecDeque};

use odw_handset::api::{Event, LineView, Quote, QuoteView, Request, Side, Status};
use odw_protocol::{Amount, ConvId, Millis, State};

use crate::panes::{Pane, Panes};

/// Why a request was made, which says what to do with its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To learn how things stand.
    Status,
    /// To wait for news.
    Tail,
    /// To see that the relay answers.
    Ping,
    /// To fill a pane, or with `true` to add to it.
    Fill(Pane, bool),
    /// The dealer asked, and is told the outcome.
    Order,
    /// Nobody needs the answer.
    Aside,
}

/// Something that needs the operator's key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Power {
    /// Frees every agent, or one.
    Lift(Option<String>),
    /// Says yes or no to what waits under this id.
    Decide(String, bool),
}

/// Something to do for the screen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Ask the handset, and give the answer to [`Desk::answer`].
    Ask(Purpose, Box<Request>),
    /// Use the operator's key, with this passphrase, and give the outcome to [`Desk::wielded`].
    Wield(Power, Option<String>),
    /// Ring the terminal's bell.
    Bell,
    /// Leave.
    Quit,
}

/// What is being typed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Draft {
    pub text: String,
    /// The cursor, in bytes from the end.
    pub from_end: usize,
    /// Whether the terminal said that any of it was pasted, which makes it chat.
    pub is_pasted: bool,
    /// Whether any of it came faster than anyone types.
    pub is_hasty: bool,
}

/// A line's fixed place.
#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub line: LineView,
    pub draft: Draft,
    /// Whether they have said something since it was last chosen.
    pub is_unread: bool,
    /// When its state last changed.
    pub since: Millis,
    pub last_quote: Option<Quote>,
    /// The last price that either side showed, from which shorthand takes its big figure.
    pub near: Option<Amount>,
}

/// What Enter will send.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Armed {
    Hit { conv: ConvId, side: Side, qty: Amount, price: Amount, product: Option<String> },
    Quote(Box<Quote>),
}

/// The dealing screen's state.
#[derive(Debug, Default)]
pub struct Desk {
    pub(crate) is_supervising: bool,
    pub(crate) now: Millis,
    pub(crate) status: Option<Status>,
    pub(crate) limits: Option<odw_handset::api::LimitsLeft>,
    /// When that status came, from which its countdowns run.
    pub(crate) status_at: Millis,
    pub(crate) slots: BTreeMap<usize, Slot>,
    pub(crate) focus: Option<usize>,
    /// What is typed while no line is chosen.
    pub(crate) draft: Draft,
    pub(crate) armed: Option<Armed>,
    /// When it goes, now that Enter has been pressed.
    pub(crate) fires_at: Option<Millis>,
    pub(crate) talk: BTreeMap<ConvId, VecDeque<Event>>,
    pub(crate) panes: Panes,
    /// The last outcome, and whether it is bad news.
    pub(crate) notice: Option<(String, bool)>,
    pub(crate) shows_help: bool,
    /// What waits for the passphrase, and as much of that as is typed.
    pub(crate) unlocking: Option<(Power, String)>,
    /// Why the handset cannot be reached.
    pub(crate) lost: Option<String>,
    pub(crate) polls: crate::news::Polls,
    /// Whom we have just rung.
    pub(crate) dialled: Option<String>,
    pub(crate) last_key_at: Option<Millis>,
    pub(crate) typing_shown_at: Option<Millis>,
    pub(crate) effects: Vec<Effect>,
}

impl Desk {
    /// A screen for dealing or, with `is_supervising`, for watching this desk's agents too.
    pub fn new(is_supervising: bool) -> Self {
        let mut desk = Self { is_supervising, ..Self::default() };
        desk.panes.shown = if is_supervising { Pane::Agents } else { Pane::Blotter };
        desk
    }

    /// Does what is due at `now`, and returns all that must be done.
    pub fn effects(&mut self, now: Millis) -> Vec<Effect> {
        self.now = now;
        self.review_armed();
        if self.fires_at.take_if(|due| *due <= now).is_some() {
            self.fire();
        }
        self.poll();
        std::mem::take(&mut self.effects)
    }

    pub(crate) fn ask(&mut self, purpose: Purpose, request: impl Into<Request>) {
        self.effects.push(Effect::Ask(purpose, Box::new(request.into())));
    }

    pub(crate) fn slot(&self) -> Option<&Slot> {
        self.slots.get(&self.focus?)
    }

    pub(crate) fn draft(&self) -> &Draft {
        self.slot().map_or(&self.draft, |slot| &slot.draft)
    }

    pub(crate) fn draft_mut(&mut self) -> &mut Draft {
        self.focus.and_then(|focus| self.slots.get_mut(&focus)).map_or(&mut self.draft, |slot| &mut slot.draft)
    }

    pub(crate) fn warn(&mut self, text: impl ToString) {
        self.notice = Some((text.to_string(), true));
    }

    pub(crate) fn disarm(&mut self, why: &str) {
        if self.armed.take().is_some() {
            self.warn(format!("DISARMED: {why}. Nothing was sent."));
        }
    }

    pub(crate) fn choose(&mut self, focus: Option<usize>) {
        if focus != self.focus {
            self.disarm("you changed line");
            self.focus = focus;
            focus.and_then(|focus| self.slots.get_mut(&focus)).into_iter().for_each(|slot| slot.is_unread = false);
            self.free_closed_slots();
        }
    }

    /// A closed line stays while it is chosen, so that what is being typed can never reach the slot's next caller.
    pub(crate) fn free_closed_slots(&mut self) {
        self.slots.retain(|number, slot| slot.line.state != State::Closed || Some(*number) == self.focus);
        self.talk.retain(|conv, _| self.slots.values().any(|slot| slot.line.conv == *conv));
    }

    /// A quote as it stands now, unless it has run out.
    pub(crate) fn live(&self, quote: Option<&QuoteView>) -> Option<QuoteView> {
        let quote = quote?;
        Some(QuoteView { good_for_ms: quote.good_for_ms.checked_sub(self.now - self.status_at)?, ..quote.clone() })
    }

    pub(crate) fn is_ringing_for_us(line: &LineView) -> bool {
        line.state == State::Ringing && line.incoming && line.agent.is_none()
    }

    /// What we would buy and sell of each instrument if every firm quote of ours were hit.
    pub(crate) fn if_all_hit(&self) -> BTreeMap<String, [Amount; 2]> {
        let mut exposure = BTreeMap::<_, [Amount; 2]>::new();
        for line in self.slots.values().map(|slot| &slot.line) {
            let Some(quote) = self.live(line.our_quote.as_ref()).filter(|quote| quote.firm) else { continue };
            let totals =
                exposure.entry(line.instrument.as_ref().map(ToString::to_string).unwrap_or_default()).or_default();
            for (total, _) in totals.iter_mut().zip([quote.bid, quote.offer]).filter(|(_, price)| price.is_some()) {
                *total = total.plus(quote.qty.unwrap_or_default()).unwrap_or(*total);
            }
        }
        exposure
    }
}
