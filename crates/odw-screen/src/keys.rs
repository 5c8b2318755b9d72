//! Keys and commands.
//!
//! A terminal that does not mark pasted text sends it as keys, all at once. So what arrives faster than anyone types
//! can at most arm a quote or a hit, and only an Enter that stands apart sends what is armed.

use odw_handset::{
    Error,
    api::{Chat, Close, Confirm, Figure, Halt, Mine, Off, OnLine, Pickup, Presence, Quote, Request, Side, Span, Yours},
};
use odw_protocol::{Millis, State};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use crate::{
    desk::{Armed, Desk, Draft, Effect, Power, Purpose, Slot},
    shorthand::{self, Command, Typed},
};

const HASTY_WITHIN_MS: Millis = 5;
const DELIBERATE_AFTER_MS: Millis = 100;
const TYPING_EVERY_MS: Millis = 3_000;
const DRAFT_MAX_BYTES: usize = 2_000;
const FIRM_DEFAULT: Span = Span(5_000);
/// Long enough to take a requote, at our price or better, that crossed the hit on the way.
const HIT_WAIT: Span = Span(300);

impl Draft {
    fn insert(&mut self, text: &str) -> bool {
        let fits = self.text.len() + text.len() <= DRAFT_MAX_BYTES;
        if fits {
            self.text.insert_str(self.text.len() - self.from_end, text);
        }
        fits
    }

    fn edit(&mut self, key: KeyCode) {
        let at = self.text.len() - self.from_end;
        let [before, after] =
            [self.text[..at].chars().next_back(), self.text[at..].chars().next()].map(|c| c.map_or(0, char::len_utf8));
        match key {
            KeyCode::Backspace => self.text.replace_range(at - before..at, ""),
            KeyCode::Delete => {
                self.text.replace_range(at..at + after, "");
                self.from_end -= after;
            }
            KeyCode::Left => self.from_end += before,
            KeyCode::Right => self.from_end -= after,
            KeyCode::Home => self.from_end = self.text.len(),
            KeyCode::End => self.from_end = 0,
            _ => {}
        }
        if self.text.is_empty() {
            *self = Self::default();
        }
    }

    pub(crate) fn command(&self) -> Result<Command, Error> {
        if self.is_pasted { Ok(Command::Chat(self.text.clone())) } else { shorthand::parse(&self.text) }
    }
}

impl Slot {
    /// The quote that shorthand stands for. What it leaves out is as in the last.
    pub(crate) fn quote(&self, typed: &Typed) -> Result<Quote, Error> {
        let (last, asked) = (self.last_quote.as_ref(), self.line.qty.map(Figure));
        let qty = typed
            .qty
            .or(last.map(|last| last.qty))
            .or(asked)
            .ok_or_else(|| Error::usage("say the size too, as in /q 3344.5/3345.5 5"))?;
        let firm = typed.firm.or((!typed.indic).then(|| last.and_then(|last| last.firm).unwrap_or(FIRM_DEFAULT)));
        Ok(Quote {
            line: self.line.conv.to_string(),
            prices: typed.in_full(self.near)?,
            qty,
            firm,
            indic: typed.indic,
            set: typed.set.clone(),
        })
    }
}

impl Desk {
    /// Takes what the terminal sent at `at`.
    pub fn input(&mut self, at: Millis, event: Event) {
        self.now = self.now.max(at);
        // An Enter with more on its heels was the start of a paste.
        match self.fires_at.take() {
            Some(due) if at < due && !matches!(event, Event::Resize(..)) => {
                self.disarm("more came with the Enter, as a paste does")
            }
            Some(_) => self.fire(),
            None => {}
        }
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                let pause = self.last_key_at.replace(at).map_or(Millis::MAX, |last| at.saturating_sub(last));
                self.press(key, pause);
            }
            Event::Paste(text) => match &mut self.unlocking {
                Some((_, passphrase)) => passphrase.push_str(text.trim_end_matches(['\r', '\n'])),
                None => {
                    self.last_key_at = Some(at);
                    self.write(&text.replace(['\r', '\n', '\t'], " "), false);
                    self.draft_mut().is_pasted = !self.draft().text.is_empty();
                }
            },
            _ => {}
        }
    }

    fn write(&mut self, text: &str, is_hasty: bool) {
        self.disarm("you typed");
        if !self.draft_mut().insert(text) {
            return self.warn(format!("A message may take {DRAFT_MAX_BYTES} bytes."));
        }
        self.draft_mut().is_hasty |= is_hasty;
        // That a price is being typed is nobody else's business.
        let is_due = self.typing_shown_at.is_none_or(|at| self.now >= at + TYPING_EVERY_MS)
            && !self.draft().text.trim_start().starts_with('/');
        if let Some(line) = self.own_line().ok().filter(|_| is_due) {
            self.typing_shown_at = Some(self.now);
            self.ask(Purpose::Aside, Presence { away: false, typing: Some(line) });
        }
    }

    fn press(&mut self, key: KeyEvent, pause: Millis) {
        let (is_hasty, has_control) = (pause < HASTY_WITHIN_MS, key.modifiers.contains(KeyModifiers::CONTROL));
        let was_helping = std::mem::take(&mut self.shows_help);
        let command = match (key.code, &mut self.unlocking) {
            (KeyCode::Char('c'), _) if has_control => Command::Quit,
            // Getting out of a risk works whatever else is going on.
            (KeyCode::F(8), _) => Command::PullAll,
            (KeyCode::F(9), _) => Command::Halt(None),
            (KeyCode::Char(c), Some((_, passphrase))) => return passphrase.push(c),
            (KeyCode::Backspace, Some((_, passphrase))) => {
                return passphrase.truncate(passphrase.floor_char_boundary(passphrase.len().saturating_sub(1)));
            }
            (code, Some(_)) => {
                let asked = self.unlocking.take().filter(|_| code == KeyCode::Enter);
                return self.effects.extend(asked.map(|(power, passphrase)| Effect::Wield(power, Some(passphrase))));
            }
            (KeyCode::F(1) | KeyCode::Esc | KeyCode::Enter, _) if was_helping => return,
            (KeyCode::F(1), _) => Command::Help,
            (KeyCode::F(2), _) => Command::Requote,
            (KeyCode::F(3), _) => Command::Hit(Side::Buy),
            (KeyCode::F(4), _) => Command::Hit(Side::Sell),
            (KeyCode::F(5), _) => Command::Pickup,
            (KeyCode::F(6), _) => Command::Show(self.panes.shown.next()),
            (KeyCode::F(7), _) => Command::Off,
            (KeyCode::Tab | KeyCode::Down, _) => return self.step_focus(true),
            (KeyCode::BackTab | KeyCode::Up, _) => return self.step_focus(false),
            (KeyCode::PageDown | KeyCode::PageUp, _) => return self.scroll(key.code == KeyCode::PageDown),
            (KeyCode::Enter, _) => return self.enter(pause),
            (KeyCode::Esc, _) if self.armed.is_some() => return self.disarm("you pressed Esc"),
            (KeyCode::Esc, _) => return (*self.draft_mut(), self.notice) = (Draft::default(), None),
            (KeyCode::Char('u'), _) if has_control => return *self.draft_mut() = Draft::default(),
            (KeyCode::Char('j'), _) if has_control => return self.write(" ", true),
            (KeyCode::Char(c), _) if !has_control => return self.write(c.encode_utf8(&mut [0; 4]), is_hasty),
            (code, _) => return self.draft_mut().edit(code),
        };
        if let Err(error) = self.obey(command, is_hasty) {
            self.warn(error);
        }
    }

    fn step_focus(&mut self, is_forward: bool) {
        let (numbers, at) = (|| self.slots.keys().copied(), self.focus.unwrap_or(0));
        self.choose(match is_forward {
            true => numbers().find(|number| *number > at).or(numbers().next()),
            false => numbers().rfind(|number| *number < at).or(numbers().next_back()),
        });
    }

    fn enter(&mut self, pause: Millis) {
        if self.armed.is_some() {
            return if pause < DELIBERATE_AFTER_MS {
                self.disarm("Enter came too fast to be meant")
            } else {
                self.fires_at = Some(self.now + HASTY_WITHIN_MS * 2)
            };
        }
        if self.draft().text.trim().is_empty() {
            return;
        }
        let (typed_on, draft) = (self.focus, std::mem::take(self.draft_mut()));
        self.notice = None;
        if let Err(error) =
            draft.command().and_then(|command| self.obey(command, draft.is_hasty || pause < HASTY_WITHIN_MS))
        {
            self.warn(error);
            if typed_on == self.focus && !draft.is_hasty {
                *self.draft_mut() = draft;
            }
        }
    }

    pub(crate) fn fire(&mut self) {
        self.refresh();
        match self.armed.take() {
            Some(Armed::Hit { conv, side, qty, price, .. }) => {
                let mut take = Mine::new(conv, Figure(qty), Figure(price)).take;
                take.wait = Some(HIT_WAIT);
                self.notice = Some(("Sent.".into(), false));
                match side {
                    Side::Buy => self.ask(Purpose::Order, Mine { take, max_price: Figure(price) }),
                    Side::Sell => self.ask(Purpose::Order, Yours { take, min_price: Figure(price) }),
                }
            }
            Some(Armed::Quote(quote)) => self.show_price(*quote, false),
            None => {}
        }
    }

    fn show_price(&mut self, quote: Quote, needs_enter: bool) {
        if needs_enter && !quote.indic {
            return self.armed = Some(Armed::Quote(Box::new(quote)));
        }
        if let Some(slot) = self.focus.and_then(|focus| self.slots.get_mut(&focus)) {
            slot.last_quote = Some(quote.clone());
        }
        self.ask(Purpose::Order, quote);
    }

    fn own_slot(&self) -> Result<&Slot, Error> {
        match self.slot() {
            None => Err(Error::usage("no line is chosen: Tab picks one, and /call opens one")),
            Some(slot) if slot.line.agent.is_some() => {
                Err(Error::usage("that line is an agent's, so you only watch it"))
            }
            Some(slot) if slot.line.state == State::Closed => Err(Error::usage("that line is closed")),
            Some(slot) => Ok(slot),
        }
    }

    fn own_line(&self) -> Result<String, Error> {
        self.own_slot().map(|slot| slot.line.conv.to_string())
    }

    /// The chosen line if it rings, or else the one that has rung longest.
    fn turn_to_ringing(&mut self) -> Result<String, Error> {
        let ringing = self.slots.iter().filter(|(_, slot)| Self::is_ringing_for_us(&slot.line));
        let first =
            ringing.min_by_key(|(number, slot)| (Some(**number) != self.focus, slot.since)).map(|(number, _)| *number);
        self.choose(Some(first.ok_or_else(|| Error::usage("nobody is ringing"))?));
        self.own_line()
    }

    fn arm(&mut self, side: Side) -> Result<(), Error> {
        let line = &self.own_slot()?.line;
        let quote = self
            .live(line.their_quote.as_ref())
            .filter(|quote| quote.firm)
            .ok_or_else(|| Error::usage("they show no firm quote"))?;
        let (price, name) = if side == Side::Buy { (quote.offer, "offer") } else { (quote.bid, "bid") };
        let (price, qty) = price.zip(quote.qty).ok_or_else(|| Error::usage(format!("their quote has no {name}")))?;
        if !quote.our_product {
            return Err(Error::usage(
                "their quote is ON OTHER TERMS than this line's; `odw mine --set` deals on those",
            ));
        }
        (self.armed, self.notice) = (
            Some(Armed::Hit { conv: line.conv, side, qty, price, product: line.untrusted_text.product.clone() }),
            None,
        );
        Ok(())
    }

    fn obey(&mut self, command: Command, is_hasty: bool) -> Result<(), Error> {
        if !matches!(command, Command::Slot(_) | Command::Show(_)) {
            self.armed = None;
        }
        if is_hasty
            && matches!(
                command,
                Command::Decide(_, true)
                    | Command::Lift(_)
                    | Command::Confirm
                    | Command::Done
                    | Command::End(_)
                    | Command::Decline(_)
            )
        {
            return Err(Error::usage("that came too fast to be typed, so it was not done; type it again"));
        }
        if self.lost.is_some()
            && !matches!(command, Command::Quit | Command::Help | Command::Slot(_) | Command::Show(_))
        {
            return Err(Error::usage("the handset is not running, so nothing was sent"));
        }
        match command {
            Command::Quote(typed) => {
                // Until we have quoted, the big figure is the other side's, and they could move it under our fingers.
                let slot = self.own_slot()?;
                self.show_price(
                    slot.quote(&typed)?,
                    is_hasty || slot.last_quote.is_none() && typed.leans_on(slot.near),
                );
            }
            Command::Requote => {
                let last = self.own_slot()?.last_quote.clone();
                self.show_price(
                    last.ok_or_else(|| Error::usage("you have not quoted on this line; /q does"))?,
                    is_hasty,
                );
            }
            Command::Hit(side) => self.arm(side)?,
            Command::Lift(agent) => self.effects.push(Effect::Wield(Power::Lift(agent), None)),
            Command::Decide(id, yes) => self.effects.push(Effect::Wield(Power::Decide(id, yes), None)),
            Command::Slot(number) if self.slots.contains_key(&number) => self.choose(Some(number)),
            Command::Slot(number) => return Err(Error::usage(format!("there is no line {number}"))),
            Command::Show(pane) => self.panes.show(pane),
            Command::Help => self.shows_help = true,
            Command::Quit => self.effects.push(Effect::Quit),
            command => {
                let request = self.request_for(command)?;
                self.ask(Purpose::Order, request);
            }
        }
        Ok(())
    }

    fn request_for(&mut self, command: Command) -> Result<Request, Error> {
        Ok(match command {
            Command::Chat(text) => Chat { line: self.own_line()?, text }.into(),
            Command::Call(call) => {
                self.dialled = Some(call.code.clone());
                (*call).into()
            }
            Command::Pickup => Pickup::new(self.turn_to_ringing()?).into(),
            Command::Decline(reason) => Request::Decline(Close { line: self.turn_to_ringing()?, reason }),
            Command::End(reason) => Request::End(Close { line: self.own_line()?, reason }),
            Command::Off => Off { line: Some(self.own_line()?) }.into(),
            Command::PullAll => Off::default().into(),
            Command::Halt(agent) => Halt { agent, line: None }.into(),
            Command::Checking => Request::Checking(OnLine { line: self.own_line()? }),
            Command::Done => Request::Done(OnLine { line: self.own_line()? }),
            Command::Confirm => Confirm { line: self.own_line()?, accept_differences: false }.into(),
            _ => unreachable!("`obey` carries out the rest"),
        })
    }
}
