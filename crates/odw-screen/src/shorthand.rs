//! Dealing shorthand. Only a line that was typed, and starts with `/`, is a command.

use odw_handset::{
    Error,
    api::{Call, Figure, Prices, Setting, Side, Span},
};
use odw_protocol::Amount;

use crate::panes::Pane;

/// Each command, its key, and what it does.
pub const HELP: &[[&str; 3]] = &[
    ["/call CODE INSTRUMENT [QTY] [K=V]", "", "ring a dealer; add `sealed`"],
    ["/p  /decline", "F5", "pick up a call; refuse it"],
    ["/q BID/OFFER [QTY] [5s|indic] [K=V]", "", "quote; 44.5/45 keeps the big figure"],
    ["/r", "F2", "repeat your last quote"],
    ["/m  /y", "F3 F4", "arm MINE or YOURS; Enter sends"],
    ["/off  /pull", "F7 F8", "pull this quote; pull them all"],
    ["/halt [AGENT]", "F9", "halt every agent, or one"],
    ["/lift [AGENT] /approve ID /deny ID", "", "these ask for your passphrase"],
    ["/c  /end [WHY]", "", "say CHECKING; hang up"],
    ["/done  /confirm", "", "confirm by hand"],
    ["/1  /2 ...", "Tab ↑↓", "change line"],
    ["/blotter /axes /tape", "F6", "change the lower pane"],
    ["/desks /tasks /agents", "", "PgUp and PgDn scroll it"],
    ["/help  /quit", "F1 ^C", "leaving pulls your quotes"],
    ["other text, and all that is pasted", "", "chat; // starts it with a slash"],
];

/// What a dealer can type.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "`HELP` describes each")]
pub enum Command {
    Chat(String),
    Call(Box<Call>),
    Pickup,
    Decline(Option<String>),
    Quote(Typed),
    Requote,
    Hit(Side),
    Off,
    PullAll,
    Halt(Option<String>),
    Lift(Option<String>),
    Decide(String, bool),
    Checking,
    End(Option<String>),
    Done,
    Confirm,
    Slot(usize),
    Show(Pane),
    Help,
    Quit,
}

/// A quote as it was typed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Typed {
    /// The bid and the offer, perhaps without their big figure.
    pub prices: [Option<Short>; 2],
    /// Its size.
    pub qty: Option<Figure>,
    /// How long it is firm.
    pub firm: Option<Span>,
    /// Whether it is only indicative.
    pub indic: bool,
    /// Terms that change the product.
    pub set: Vec<Setting>,
}

/// A price, and how many whole digits were typed. `None` if it was typed with a suffix or grouping, and so is in full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Short(Amount, Option<u32>);

impl Short {
    fn read(typed: &str) -> Result<Option<Self>, Error> {
        let digits = typed.split('.').next().filter(|_| typed.bytes().all(|b| b.is_ascii_digit() || b == b'.'));
        let digits = digits.and_then(|whole| whole.len().try_into().ok());
        (!matches!(typed, "" | "-")).then(|| Ok(Self(Figure::or_zero(typed)?, digits))).transpose()
    }

    /// The price that ends in these digits and is within 2% of `near`. If there is none, it was typed in full.
    fn in_full(self, near: Option<Amount>) -> Option<Amount> {
        let (Self(price, Some(digits @ ..18)), Some(near)) = (self, near) else { return Some(self.0) };
        let step = Amount::from(10u64.pow(digits));
        if near < step {
            return Some(price);
        }
        let whole = near.to_string();
        let whole: u128 = whole.split('.').next()?.parse().ok()?;
        let base =
            Amount::from_parts((whole / 10u128.pow(digits)).try_into().ok()?, digits.into()).ok()?.plus(price).ok()?;
        let distance = |full: &Amount| full.minus(near).ok().map(Amount::abs);
        let nearest = [base.minus(step).ok()?, base, base.plus(step).ok()?].into_iter().min_by_key(distance)?;
        Some(if distance(&nearest)?.times(50.into()).ok()? <= near { nearest } else { price })
    }
}

impl Typed {
    /// Whether either price would change with the big figure.
    pub(crate) fn leans_on(&self, near: Option<Amount>) -> bool {
        self.in_full(near).ok() != self.in_full(None).ok()
    }

    /// The prices in full, given the line's last price. The offer takes its big figure from the bid.
    pub fn in_full(&self, near: Option<Amount>) -> Result<Prices, Error> {
        let full = |short: Option<Short>, near| {
            let price = short.map(|short| short.in_full(near).filter(|price| *price > Amount::ZERO));
            price.map(|price| price.map(Figure).ok_or_else(|| Error::usage("a price must be above zero"))).transpose()
        };
        let bid = full(self.prices[0], near)?;
        Ok(Prices { bid, offer: full(self.prices[1], bid.map(|bid| bid.0).or(near))? })
    }
}

fn quote(words: &[String]) -> Result<Typed, Error> {
    let prices = words.first().and_then(|prices| prices.split_once('/'));
    let (bid, offer) = prices.ok_or_else(|| Error::usage("write BID/OFFER, or BID/ or /OFFER for a one-way price"))?;
    let mut typed = Typed {
        prices: [Short::read(bid)?, Short::read(offer)?],
        qty: None,
        firm: None,
        indic: false,
        set: Vec::new(),
    };
    for word in &words[1..] {
        let lower = word.to_lowercase();
        match lower.as_str() {
            "indic" => typed.indic = true,
            _ if word.contains('=') => typed.set.push(word.parse()?),
            // `2m` could be two million or two minutes, so a time is in seconds or says `min`.
            _ if typed.firm.is_none() && (lower.ends_with('s') || lower.ends_with("min")) => {
                typed.firm = Some(word.parse()?)
            }
            _ if typed.qty.is_none() => typed.qty = Some(word.parse()?),
            _ => return Err(Error::usage(format!("`{word}` is a second size; write a time as 30s or 2min"))),
        }
    }
    Ok(typed)
}

fn call(words: &[String]) -> Result<Call, Error> {
    let [code, instrument, more @ ..] = words else {
        return Err(Error::usage("write /call CODE INSTRUMENT, and perhaps a size"));
    };
    let mut call = Call { wait: Some(Span(0)), ..Call::new(code, instrument.parse()?) };
    for word in more {
        match word.to_lowercase().as_str() {
            "sealed" => call.sealed = true,
            _ if word.contains('=') => call.set.push(word.parse()?),
            _ if call.qty.is_none() => call.qty = Some(word.parse()?),
            _ => return Err(Error::usage(format!("`{word}` is a second size"))),
        }
    }
    Ok(call)
}

/// Reads one typed line.
pub fn parse(line: &str) -> Result<Command, Error> {
    let Some(command) = line.trim_start().strip_prefix('/') else { return Ok(Command::Chat(line.into())) };
    if command.starts_with('/') {
        return Ok(Command::Chat(command.into()));
    }
    let (name, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    let (name, text) = (name.to_lowercase(), Some(rest.trim().to_owned()).filter(|rest| !rest.is_empty()));
    let words = || shlex::split(rest).ok_or_else(|| Error::usage("a quotation mark is not closed"));
    Ok(match (name.as_str(), text) {
        ("call", _) => Command::Call(Box::new(call(&words()?)?)),
        ("q" | "quote", _) => Command::Quote(quote(&words()?)?),
        ("decline", why) => Command::Decline(why),
        ("end", why) => Command::End(why),
        ("halt", agent) => Command::Halt(agent),
        ("lift", agent) => Command::Lift(agent),
        ("approve" | "deny", Some(id)) => Command::Decide(id, name == "approve"),
        ("approve" | "deny", None) => return Err(Error::usage("say which, by its id under /agents")),
        (name, text) => {
            let bare = match name {
                "p" | "pickup" => Some(Command::Pickup),
                "r" | "requote" => Some(Command::Requote),
                "m" | "mine" => Some(Command::Hit(Side::Buy)),
                "y" | "yours" => Some(Command::Hit(Side::Sell)),
                "off" => Some(Command::Off),
                "pull" => Some(Command::PullAll),
                "c" | "checking" => Some(Command::Checking),
                "done" => Some(Command::Done),
                "confirm" => Some(Command::Confirm),
                "help" | "?" => Some(Command::Help),
                "quit" => Some(Command::Quit),
                name => Pane::ALL
                    .into_iter()
                    .find(|pane| pane.name() == name)
                    .map(Command::Show)
                    .or(name.parse().ok().map(Command::Slot)),
            };
            let bare = bare.ok_or_else(|| Error::usage(format!("/{name} is no command; /help lists them")))?;
            text.map_or(Ok(bare), |_| Err(Error::usage(format!("/{name} takes nothing after it"))))?
        }
    })
}
