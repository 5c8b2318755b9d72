//! The commands. A field's doc comment is its help text and its schema description.

use clap::{Args, Subcommand};
use odw_chain::Bytes;
use odw_protocol::{Seq, Side, document::AxeSide};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Day, Figure, Instrument, ListContract, ListVerifier, Prices, RecoverToken, Register, RequestSign, SearchContracts,
    SearchTraders, SearchVerifiers, Setting, Span, TaskAct, TaskHire,
    typed::{lean, side},
};

/// A request, and how to treat it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Order {
    /// What to do.
    pub request: Request,
    /// Makes it safe to repeat: the same id gives the first outcome again, and sends nothing new.
    pub id: Option<String>,
    /// Whether `id` is a line's token, which must be that line's present one unless the request is a repeat. A caller
    /// that cannot be trusted to keep its own ids then cannot deal twice by making up a new one.
    pub id_is_token: bool,
    /// Lets a quote outlive the client that made it.
    pub detach: bool,
}

impl<R: Into<Request>> From<R> for Order {
    fn from(request: R) -> Self {
        Self { request: request.into(), id: None, id_is_token: false, detach: false }
    }
}

impl Order {
    /// A quote or a hit that uses up a line's token.
    pub fn with_token(token: impl Into<String>, request: impl Into<Request>) -> Self {
        Self { id_is_token: true, ..Self::once(token, request) }
    }

    /// A request that is safe to repeat under `id`.
    ///
    /// ```
    /// use odw_handset::api::{Mine, Order};
    ///
    /// let buy = Order::once("hedge-17", Mine::new("GOLD", "5".parse()?, "3,346.50".parse()?));
    /// assert_eq!(buy.id.as_deref(), Some("hedge-17"));
    /// # Ok::<(), odw_handset::Error>(())
    /// ```
    pub fn once(id: impl Into<String>, request: impl Into<Request>) -> Self {
        Self { id: Some(id.into()), ..request.into().into() }
    }
}

/// Everything that a handset does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Subcommand)]
#[serde(tag = "method", content = "params", rename_all = "snake_case")]
pub enum Request {
    /// Show the link, the open lines and anything that needs attention
    Status(Nothing),
    /// Ring a dealer, and wait briefly for the pickup and a first quote
    Call(Call),
    /// Answer a call
    Pickup(Pickup),
    /// Refuse a call
    Decline(Close),
    /// Show a price, replacing your last on that line
    Quote(Quote),
    /// Withdraw your quote on one line, or on all
    Off(Off),
    /// Buy: take the live or next firm offer at your limit or better
    Mine(Mine),
    /// Sell: take the live or next firm bid at your limit or better
    Yours(Yours),
    /// Restate the agreed terms (the handset does this by itself unless confirmation is manual)
    Done(OnLine),
    /// Countersign the other side's terms (likewise)
    Confirm(Confirm),
    /// Say something
    Chat(Chat),
    /// Ask the other side to hold on
    Checking(OnLine),
    /// Hang up
    End(Close),
    /// List deals, newest first, or show one
    #[command(skip)]
    Deals(Deals),
    /// Show a deal's next step on chain and its cost, or send it
    Settle(Settle),
    /// Look dealers up, with their mandates and records
    Who(Who),
    /// Show the latest confirmed deals on the network, without parties or prices
    Tape(Tape),
    /// Tell your counterparties that you are away, back, or typing
    Presence(Presence),
    /// List everyone's axes, in code order
    #[command(skip)]
    Axes(Axes),
    /// Post or replace an axe
    #[command(skip)]
    PostAxe(PostAxe),
    /// Withdraw an axe
    #[command(skip)]
    PullAxe(PullAxe),
    /// Read events after a cursor; reading never consumes them
    #[command(skip)]
    Tail(Tail),
    /// Give a deal's evidence
    #[command(skip)]
    Export(Export),
    /// Deal again after the relay was caught in a fault, giving up the lines that it spoiled
    #[command(skip)]
    Trust(Nothing),
    /// Ask the relay for its status, and time the answer
    #[command(skip)]
    Ping(Nothing),
    /// Stop agents from dealing; an agent stops itself
    #[command(skip)]
    Halt(Halt),
    /// Show what an agent has left of its limits
    #[command(skip)]
    Limits(Nothing),
    /// List a desk's agents, with their limits and what waits for a person
    #[command(skip)]
    Agents(Nothing),
    /// End an agent's mandate
    #[command(skip)]
    Revoke(Revoke),
    /// Pass on a policy, posture or decision that the operator has signed
    #[command(skip)]
    Instruct(Instruct),
    /// Ask verifiers, all at once, for signed quotes
    #[command(skip)]
    RequestSign(RequestSign),
    /// Ring a worker about a task, and take its price if that is within your limit
    #[command(skip)]
    TaskHire(TaskHire),
    /// Show a task's action guide, or act on it
    #[command(skip)]
    TaskAct(TaskAct),
    /// Get the text that logs your wallet in to the market
    #[command(skip)]
    GetNonce(Nothing),
    /// Join the market, or change your listing
    #[command(skip)]
    Register(Register),
    /// Log in to the market again
    #[command(skip)]
    RecoverToken(RecoverToken),
    /// List a deal contract
    #[command(skip)]
    ListContract(ListContract),
    /// List yourself as a verifier
    #[command(skip)]
    ListVerifier(ListVerifier),
    /// Find traders
    #[command(skip)]
    SearchTraders(SearchTraders),
    /// Find deal contracts
    #[command(skip)]
    SearchContracts(SearchContracts),
    /// Find verifiers
    #[command(skip)]
    SearchVerifiers(SearchVerifiers),
}

impl Request {
    /// Whether it changes nothing.
    pub fn is_read(&self) -> bool {
        matches!(
            self,
            Self::Status(_)
                | Self::Deals(Deals { write_off: false, .. })
                | Self::Tail(_)
                | Self::Export(_)
                | Self::Limits(_)
                | Self::Agents(_)
                | Self::Who(_)
                | Self::Tape(_)
                | Self::Axes(_)
                | Self::Ping(_)
                | Self::GetNonce(_)
                | Self::SearchTraders(_)
                | Self::SearchContracts(_)
                | Self::SearchVerifiers(_)
        )
    }

    /// What must be the same for a repeat to count as one. How long it waits, and letter case in a name, may differ.
    pub(crate) fn fingerprint(&self) -> String {
        let mut call = serde_json::json!(self);
        if let Some(params) = call["params"].as_object_mut() {
            params.retain(|name, value| name != "wait_s" && !value.is_null());
            for (_, name) in params.iter_mut().filter(|(key, _)| matches!(key.as_str(), "line" | "code")) {
                *name = name.as_str().unwrap_or_default().trim().to_ascii_lowercase().into();
            }
        }
        call.to_string()
    }
}

macro_rules! requests {
    ($($name:ident),+) => {
        $(impl From<$name> for Request {
            fn from(params: $name) -> Self {
                Self::$name(params)
            }
        })+
    };
}

requests!(
    Call,
    Quote,
    Off,
    Mine,
    Yours,
    Confirm,
    Chat,
    Deals,
    Settle,
    Tail,
    Export,
    Halt,
    Revoke,
    Instruct,
    Pickup,
    Who,
    Tape,
    Presence,
    Axes,
    PostAxe,
    PullAxe,
    RequestSign,
    TaskHire,
    TaskAct,
    Register,
    RecoverToken,
    ListContract,
    ListVerifier,
    SearchTraders,
    SearchContracts,
    SearchVerifiers
);

/// No parameters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// A command on one line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct OnLine {
    /// The counterparty's code, or the line's id
    pub line: String,
}

/// Starts a conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// A dealing code, CODE/HANDLE for an agent, or a key
    pub code: String,
    /// What to deal in, such as XAU-USD
    pub instrument: Instrument,
    /// The size that interests you
    #[arg(long)]
    pub qty: Option<Figure>,
    /// Your direction, if you want to show it
    #[arg(long, value_parser = side, value_name = "buy|sell")]
    pub side: Option<Side>,
    /// Terms of the product, each KEY=VALUE; only a quote for exactly these is ever hit
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(default)]
    pub set: Vec<Setting>,
    /// A word to go with the ring
    #[arg(long)]
    pub note: Option<String>,
    /// Seconds to wait for the pickup and a first quote (default 3)
    #[arg(long, value_name = "TIME")]
    #[serde(rename = "wait_s")]
    pub wait: Option<Span>,
    /// If an open line of yours asks that dealer the same thing, use it instead of ringing again
    #[arg(long)]
    #[serde(default)]
    pub reuse: bool,
    /// Encrypt the negotiation, so that the relay sees only who, when, the instrument and the verbs
    #[arg(long)]
    #[serde(default)]
    pub sealed: bool,
    /// Let a sealed deal show its instrument and size band on the tape, if they choose that too
    #[arg(long, requires = "sealed")]
    #[serde(default)]
    pub print: bool,
}

impl Call {
    /// A plain call.
    pub fn new(code: impl ToString, instrument: Instrument) -> Self {
        Self {
            code: code.to_string(),
            instrument,
            qty: None,
            side: None,
            set: Vec::new(),
            note: None,
            wait: None,
            reuse: false,
            sealed: false,
            print: false,
        }
    }
}

/// Answers a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Pickup {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Let a sealed deal show its instrument and size band on the tape, if they choose that too
    #[arg(long)]
    #[serde(default)]
    pub print: bool,
}

impl Pickup {
    /// With no print.
    pub fn new(line: impl ToString) -> Self {
        Self { line: line.to_string(), print: false }
    }
}

/// Declines or ends a conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Close {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Why
    #[arg(long)]
    pub reason: Option<String>,
}

impl Close {
    /// With no reason.
    pub fn new(line: impl ToString) -> Self {
        Self { line: line.to_string(), reason: None }
    }
}

/// Shows a price.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
#[command(group(clap::ArgGroup::new("firmness").required(true)))]
pub struct Quote {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Your prices in full; leave one out for a one-way price, as in /3345.50
    #[arg(value_name = "BID/OFFER")]
    #[serde(flatten)]
    pub prices: Prices,
    /// The size of either side
    #[arg(long)]
    pub qty: Figure,
    /// Seconds for which a hit binds you
    #[arg(long, value_name = "TIME", group = "firmness")]
    #[serde(rename = "ttl_s")]
    pub firm: Option<Span>,
    /// For information only; it cannot be hit
    #[arg(long, group = "firmness")]
    #[serde(default)]
    pub indic: bool,
    /// Terms that change the line's product, each KEY=VALUE
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(default)]
    pub set: Vec<Setting>,
}

impl Quote {
    /// A firm quote for the line's product.
    pub fn firm(line: impl ToString, prices: Prices, qty: Figure, time: Span) -> Self {
        Self { line: line.to_string(), prices, qty, firm: Some(time), indic: false, set: Vec::new() }
    }
}

/// Withdraws quotes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Off {
    /// The counterparty's code, or the line's id; leave it out to pull every quote
    pub line: Option<String>,
}

/// What buying and selling at a limit share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
pub struct Take {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// The exact size, in units of the instrument
    #[arg(long)]
    pub qty: Figure,
    /// Take only this quote
    #[arg(long, value_name = "SEQ")]
    pub quote_seq: Option<Seq>,
    /// Terms that change the line's product, each KEY=VALUE
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(default)]
    pub set: Vec<Setting>,
    /// Seconds to wait for a good quote (default 5); three firm quotes are looked at, at most
    #[arg(long, value_name = "TIME")]
    #[serde(rename = "wait_s")]
    pub wait: Option<Span>,
}

impl Take {
    fn new(line: String, qty: Figure) -> Self {
        Self { line, qty, quote_seq: None, set: Vec::new(), wait: None }
    }
}

/// Buys at a limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Mine {
    /// The line and the size.
    #[command(flatten)]
    #[serde(flatten)]
    pub take: Take,
    /// The most that you will pay for one unit
    #[arg(long = "max", value_name = "PRICE")]
    pub max_price: Figure,
}

impl Mine {
    /// Buys `qty` at `max_price` or lower.
    pub fn new(line: impl ToString, qty: Figure, max_price: Figure) -> Self {
        Self { take: Take::new(line.to_string(), qty), max_price }
    }
}

/// Sells at a limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Yours {
    /// The line and the size.
    #[command(flatten)]
    #[serde(flatten)]
    pub take: Take,
    /// The least that you will take for one unit
    #[arg(long = "min", value_name = "PRICE")]
    pub min_price: Figure,
}

impl Yours {
    /// Sells `qty` at `min_price` or higher.
    pub fn new(line: impl ToString, qty: Figure, min_price: Figure) -> Self {
        Self { take: Take::new(line.to_string(), qty), min_price }
    }
}

/// Confirms by hand.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Confirm {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// Sign their terms although they differ from the quote that was hit
    #[arg(long)]
    #[serde(default)]
    pub accept_differences: bool,
}

/// Says something.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Chat {
    /// The counterparty's code, or the line's id
    pub line: String,
    /// What to say
    #[arg(allow_hyphen_values = true)]
    pub text: String,
}

/// Reads events.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Tail {
    /// The cursor of the last event that you have; leave it out for the latest twenty
    #[arg(long, value_name = "CURSOR")]
    pub since: Option<u64>,
    /// Seconds to wait for an event if there is none (default 0)
    #[arg(long, value_name = "TIME")]
    #[serde(rename = "wait_s")]
    pub wait: Option<Span>,
    /// Also stop waiting once the link or anyone's presence has changed since the status that gave this count
    #[arg(skip)]
    pub changes: Option<u64>,
}

impl Tail {
    /// The most events in one answer.
    pub const PAGE_MAX_EVENTS: u32 = 200;
}

/// Reads the blotter.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Deals {
    /// A deal's id, or the start of it
    pub tid: Option<String>,
    /// The most deals to list (default 50)
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    /// The period and the counterparty.
    #[command(flatten)]
    #[serde(flatten)]
    pub filter: DealFilter,
    /// Go on from where the last answer said
    #[arg(long, value_name = "PLACE")]
    pub after: Option<String>,
    /// Only hired work
    #[arg(long)]
    #[serde(default)]
    pub tasks: bool,
    /// Stop counting that unconfirmed deal in your position
    #[arg(long, requires = "tid")]
    #[serde(default)]
    pub write_off: bool,
}

/// Which deals are meant.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
pub struct DealFilter {
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub from: Option<Day>,
    /// The last day
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub to: Option<Day>,
    /// Only with this desk and its agents, or with one CODE/HANDLE
    #[arg(long, value_name = "CODE")]
    pub with: Option<String>,
}

/// Asks for evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// A deal's id, or the start of it
    pub tid: String,
    /// Include a sealed line's key, so that whoever holds the file can read and verify that one conversation
    #[arg(long)]
    #[serde(default)]
    pub disclose: bool,
}

/// Settles by hand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Settle {
    /// A deal's id, or the start of it
    pub tid: String,
    /// Send every step that is possible now, and let the keeper fund this deal whatever the escrow limit
    #[arg(long)]
    #[serde(default)]
    pub send: bool,
    /// Print what an outside wallet must sign: the ticket or, with --price, the price
    #[arg(long, conflicts_with = "send")]
    #[serde(default)]
    pub typed_data: bool,
    /// Your outside wallet's signature of that
    #[arg(long, value_name = "HEX")]
    #[schemars(with = "Option<String>")]
    pub signature: Option<Bytes>,
    /// Their wallet's signature of it, if it did not come over the line
    #[arg(long, value_name = "HEX")]
    #[schemars(with = "Option<String>")]
    pub their_signature: Option<Bytes>,
    /// Settle a collar at this price, which both wallets sign, instead of the oracle's
    #[arg(long)]
    pub price: Option<Figure>,
}

/// Stops agents from dealing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
#[group(skip)]
pub struct Halt {
    /// An agent's handle; leave it out for every agent
    pub agent: Option<String>,
    /// Only on this line; leave it out for all lines, future ones too
    #[arg(long)]
    pub line: Option<String>,
}

/// Ends a mandate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    /// The agent's handle
    pub agent: String,
}

/// Carries something that the operator has signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Instruct {
    /// The signed document
    pub document: String,
}

/// Reads the directory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Who {
    /// A dealing code or the start of one, or a key; leave it out for everyone
    pub text: Option<String>,
    /// Go on from where the last answer said
    #[arg(long, value_name = "PLACE")]
    pub after: Option<String>,
}

/// Reads the axes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Axes {
    /// Only axes in this instrument
    pub instrument: Option<Instrument>,
    /// Go on from where the last answer said
    #[arg(long, value_name = "PLACE")]
    pub after: Option<String>,
}

/// Reads the tape.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Tape {
    /// The cursor of the last row that you have; leave it out for the latest twenty
    #[arg(long, value_name = "CURSOR")]
    pub since: Option<u64>,
}

/// Shows an interest to everyone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct PostAxe {
    /// The instrument
    pub instrument: Instrument,
    /// Which way you lean
    #[arg(long, value_parser = lean, value_name = "buy|sell|both")]
    pub side: AxeSide,
    /// Roughly what size: a band such as 1-10, or a figure, of which only the band is shown
    #[arg(long, value_name = "BAND")]
    pub qty: String,
    /// A price that binds nobody
    #[arg(long)]
    pub price: Option<Figure>,
    /// How long it stands (default 1h)
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "ttl_s")]
    pub lasts: Option<Span>,
}

/// Withdraws an interest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct PullAxe {
    /// The instrument
    pub instrument: Instrument,
}

/// Says what we are doing. It is never recorded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Args)]
#[serde(deny_unknown_fields)]
pub struct Presence {
    /// Show as AWAY, until this is run again without it
    #[arg(long)]
    #[serde(default)]
    pub away: bool,
    /// Instead, show for a few seconds that you are typing on this line
    #[arg(long, value_name = "LINE", conflicts_with = "away")]
    pub typing: Option<String>,
}
