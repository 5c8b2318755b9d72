//! Every request, and how one is repeated safely. A variant's doc comment is its help text.

use clap::{Args, Subcommand};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Axes, Call, Chat, Close, Confirm, Deals, Export, Halt, Instruct, ListContract, ListVerifier, Mine, Off, OnLine,
    Pickup, PostAxe, Presence, PullAxe, Quote, RecoverToken, Register, RequestSign, Revoke, SearchContracts,
    SearchTraders, SearchVerifiers, Settle, Tail, Tape, TaskAct, TaskHire, Who, Yours,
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
    /// Give every frame of a line, open or closed
    #[command(skip)]
    Transcript(OnLine),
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
                | Self::Transcript(_)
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
