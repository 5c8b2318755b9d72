//! From a deal's signed terms to the ticket that its contract takes. Nothing is typed twice, and nothing is rounded.

use alloy_primitives::{Address, B256, U256, keccak256};
use alloy_sol_types::{Eip712Domain, SolStruct, SolValue, eip712_domain};
use odw_protocol::{
    Amount, ChainHash, Number, Side, Tid,
    terms::{self, Collar, Layout, Struck, Submitter, Template, Token},
};
use serde_json::{Value, json};

use crate::{
    ChainError, Hire, Transaction,
    contracts::{Artifact, CollarDealV2::CollarTicket, SwapDeal::SwapTicket, shared_address},
    invalid,
};

/// The decimal places of a collar's size and prices on chain.
const PLACES: u8 = 18;

/// Reads an address. One in mixed case must have a good checksum, which catches a mistyped digit.
pub fn parse_address(text: &str) -> Result<Address, ChainError> {
    let (text, address) = (text.trim(), text.trim().parse::<Address>());
    let address =
        address.ok().filter(|_| text.starts_with("0x")).ok_or_else(|| invalid("an address is 0x and 40 hex digits"))?;
    let is_mixed = text[2..].contains(char::is_lowercase) && text[2..].contains(char::is_uppercase);
    if is_mixed && text != address.to_string() {
        Err(invalid(format!("the checksum of {text} is wrong; check each digit")))
    } else {
        Ok(address)
    }
}

/// An amount in units of 10^-`places`. `what` names it in an error.
pub fn units(what: &str, amount: Amount, places: u8) -> Result<u128, ChainError> {
    let units = amount.units(places.into()).map_err(|error| invalid(format!("the {what} {amount}: {error}")))?;
    units.try_into().map_err(|_| invalid(format!("the {what} is negative")))
}

/// The reverse, for showing. Beyond 28 digits it drops the least significant.
pub fn amount_of(units: U256, places: u8) -> Amount {
    let shortened = (0..78u8).find_map(|cut| {
        let digits = i128::try_from(units / U256::from(10).pow(U256::from(cut))).ok()?;
        Amount::from_parts(digits, i64::from(cut) - i64::from(places)).ok()
    });
    shortened.unwrap_or(u64::MAX.into())
}

/// What a contract takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fields {
    /// A collar.
    Collar(CollarTicket),
    /// A swap.
    Swap(SwapTicket),
    /// A task.
    Task(Box<Hire>),
}

/// What one side puts up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deposit {
    /// The token.
    pub token: Address,
    /// Its decimal places.
    pub decimals: u8,
    /// How many of its smallest unit.
    pub units: U256,
}

impl Deposit {
    /// In whole tokens.
    pub fn amount(&self) -> Amount {
        amount_of(self.units, self.decimals)
    }
}

/// A deal as the chain will know it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ticket {
    /// The deal.
    pub tid: Tid,
    /// The chain.
    pub chain_id: u64,
    /// The template.
    pub template: Template,
    /// The contract, derived from the template.
    pub contract: Address,
    /// Who opens it.
    pub submitter: Submitter,
    /// The last second at which it can be funded.
    pub fund_by: u64,
    /// The buyer's and the seller's wallets, indexed by [`Side`].
    pub wallets: [Address; 2],
    /// What each puts up, likewise.
    pub deposits: [Deposit; 2],
    /// What the contract takes.
    pub fields: Fields,
}

fn positive(what: &str, number: &Number) -> Result<Amount, ChainError> {
    number
        .amount()
        .ok()
        .filter(|amount| *amount > Amount::ZERO)
        .ok_or_else(|| invalid(format!("the {what} must be above zero")))
}

fn deposit(token: &Token, units: U256) -> Result<Deposit, ChainError> {
    Ok(Deposit { token: parse_address(&token.address)?, decimals: token.decimals, units })
}

impl Ticket {
    /// The ticket of a deal with these terms. `None` if they do not settle on a chain.
    pub fn from_terms(text: &str, tid: Tid, transcript_hash: ChainHash) -> Result<Option<Self>, ChainError> {
        let Some((struck, layout)) = terms::read_settling(text)? else { return Ok(None) };
        let on = layout.settlement().expect("`read_settling` gives no free-form deal");
        let wallet = |dealer: &terms::Dealer| parse_address(dealer.evm.as_deref().unwrap_or_default());
        let wallets @ [buyer, seller] = [wallet(&struck.buyer)?, wallet(&struck.seller)?];
        if buyer == seller || wallets.contains(&Address::ZERO) {
            return Err(invalid("the buyer and the seller must have different wallets"));
        }
        let fund_by = on.fund_by.filter(|_| on.transcript_hash == Some(transcript_hash));
        let fund_by =
            fund_by.ok_or_else(|| invalid("the terms need `fund_by`, and this hit's `transcript_hash`"))? / 1000;
        let (id, hash) = (B256::from(tid.0), B256::from(transcript_hash.0));
        let (fields, deposits) = match &layout {
            Layout::Collar(collar) => {
                let ticket = collar_ticket(&struck, collar, (id, hash), wallets, fund_by)?;
                let token = on.token.as_ref().expect("a collar's layout has a token");
                let [buyer, seller] = [ticket.price - ticket.strikeLow, ticket.strikeHigh - ticket.price]
                    .map(|move_| worth(&ticket, move_, true));
                (Fields::Collar(ticket), [deposit(token, buyer)?, deposit(token, seller)?])
            }
            Layout::Swap(swap) => {
                let qty = positive("size", &struck.qty)?;
                let cost = qty.times(positive("price", &struck.price)?).map_err(invalid)?;
                let paid = deposit(&swap.quote, U256::from(units("cost", cost, swap.quote.decimals)?))?;
                let delivered = deposit(&swap.base, U256::from(units("size", qty, swap.base.decimals)?))?;
                let ticket = SwapTicket {
                    tid: id,
                    transcriptHash: hash,
                    buyer,
                    seller,
                    baseToken: delivered.token,
                    baseAmount: delivered.units,
                    quoteToken: paid.token,
                    quoteAmount: paid.units,
                    fundBy: fund_by,
                };
                (Fields::Swap(ticket), [paid, delivered])
            }
            Layout::Task(task) => {
                let token = on.token.as_ref().expect("a task's layout has a token");
                let reward =
                    positive("size", &struck.qty)?.times(positive("price", &struck.price)?).map_err(invalid)?;
                let hire = Hire::new(task, (id, hash), wallets, reward)?;
                // The hirer must be able to pay for a verdict too, or silence would cost it the reward.
                let most = hire.cost() + hire.ticket.verifierFee;
                (Fields::Task(Box::new(hire)), [deposit(token, most)?, deposit(token, U256::ZERO)?])
            }
            Layout::Freeform => unreachable!("it has no settlement"),
        };
        let contract = match &fields {
            Fields::Task(hire) => hire.treasury.contract(),
            _ => shared_address(on.contract).unwrap_or_else(|| Artifact::of(on.contract).address(&fields.abi_encode())),
        };
        if on.address.as_deref().map(parse_address).transpose()?.is_some_and(|named| named != contract) {
            return Err(invalid(format!(
                "the terms name a contract that is not {:?}, which lives at {contract}",
                on.contract
            )));
        }
        let (chain_id, template, submitter) = (on.chain_id, on.contract, on.submitter.unwrap_or_default());
        Ok(Some(Self { tid, chain_id, template, contract, submitter, fund_by, wallets, deposits, fields }))
    }

    /// The collar's fields, if it is one.
    pub fn collar(&self) -> Option<&CollarTicket> {
        if let Fields::Collar(ticket) = &self.fields { Some(ticket) } else { None }
    }

    /// The task, if it is one.
    pub fn task(&self) -> Option<&Hire> {
        if let Fields::Task(hire) = &self.fields { Some(hire) } else { None }
    }

    /// Whether the contract wants both wallets' signatures. The others take each side's transaction as consent.
    pub fn needs_signatures(&self) -> bool {
        matches!(self.template, Template::CollarDealV2 | Template::SwapDeal)
    }

    /// The transaction that deploys a `CollarDeal`.
    pub fn deployment(&self) -> Transaction {
        Artifact::of(self.template).deployment(&self.fields.abi_encode())
    }

    /// The hash that the contract's events carry.
    pub fn hash(&self) -> B256 {
        match &self.fields {
            Fields::Collar(ticket) => ticket.eip712_hash_struct(),
            Fields::Swap(ticket) => ticket.eip712_hash_struct(),
            Fields::Task(hire) => hire.ticket.eip712_hash_struct(),
        }
    }

    fn domain(&self) -> Eip712Domain {
        let name = if self.collar().is_some() { "ODW CollarDealV2" } else { "ODW SwapDeal" };
        eip712_domain! { name: name, version: "1", chain_id: self.chain_id, verifying_contract: self.contract, }
    }

    /// What a wallet signs to authorise the deal.
    pub fn digest(&self) -> B256 {
        keccak256([&[0x19, 0x01], self.domain().separator().as_slice(), self.hash().as_slice()].concat())
    }

    /// What a wallet signs to settle a collar at `price` without the oracle.
    pub fn agreed_price_digest(&self, price: u128) -> B256 {
        AgreedPrice { ticketHash: self.hash(), price }.eip712_signing_hash(&self.domain())
    }

    /// The request that an outside wallet's `eth_signTypedData_v4` takes: for the ticket, or for an agreed price.
    pub fn typed_data(&self, price: Option<u128>) -> Value {
        let (kind, words) = match (price, &self.fields) {
            (Some(price), _) => (AgreedPrice::eip712_root_type(), (self.hash(), price).abi_encode()),
            (None, Fields::Collar(_)) => (CollarTicket::eip712_root_type(), self.fields.abi_encode()),
            (None, Fields::Swap(_)) => (SwapTicket::eip712_root_type(), self.fields.abi_encode()),
            (None, Fields::Task(_)) => return Value::Null,
        };
        let ((name, members), (_, domain_members)) = (members_of(&kind), members_of(DOMAIN_TYPE));
        // Each member is static, so it is one word of the encoding.
        let value = |kind: &str, word: &[u8]| match kind {
            "address" => Address::from_slice(&word[12..]).to_string(),
            "bytes32" => B256::from_slice(word).to_string(),
            _ => U256::from_be_slice(word).to_string(),
        };
        let message: Value =
            members.iter().zip(words.chunks(32)).map(|((kind, name), word)| (*name, value(kind, word))).collect();
        let declare = |members: Vec<(&str, &str)>| {
            members.iter().map(|(kind, name)| json!({"name": name, "type": kind})).collect::<Value>()
        };
        json!({
            "types": {"EIP712Domain": declare(domain_members), name: declare(members)},
            "primaryType": name,
            "domain": {"name": self.domain().name, "version": "1", "chainId": self.chain_id, "verifyingContract": self.contract},
            "message": message,
        })
    }

    /// A settlement price, as the contract takes it.
    pub fn price_units(price: Amount) -> Result<u128, ChainError> {
        units("price", price, PLACES)
    }

    /// The reverse.
    pub fn price_of(units: u128) -> Amount {
        amount_of(U256::from(units), PLACES)
    }

    /// What each side of a collar receives at a settlement price. The two add up to the deposits exactly.
    pub fn payouts(&self, price: u128) -> Option<[U256; 2]> {
        let ticket = self.collar()?;
        let price = price.clamp(ticket.strikeLow, ticket.strikeHigh);
        let (moved, [buyer, seller]) =
            (worth(ticket, price.abs_diff(ticket.price), false), self.deposits.map(|deposit| deposit.units));
        Some(if price > ticket.price { [buyer + moved, seller - moved] } else { [buyer - moved, seller + moved] })
    }

    /// The side whose keeper acts first, where either may.
    pub fn leader(&self) -> Side {
        if self.submitter == Submitter::Seller { Side::Sell } else { Side::Buy }
    }
}

alloy_sol_types::sol! {
    struct AgreedPrice {
        bytes32 ticketHash;
        uint128 price;
    }
}

const DOMAIN_TYPE: &str = "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)";

/// An EIP-712 type's name, and each member's type and name.
fn members_of(declaration: &str) -> (&str, Vec<(&str, &str)>) {
    let (name, members) = declaration.trim_end_matches(')').split_once('(').unwrap_or_default();
    (name, members.split(',').filter_map(|member| member.split_once(' ')).collect())
}

impl Fields {
    fn abi_encode(&self) -> Vec<u8> {
        match self {
            Self::Collar(ticket) => ticket.abi_encode(),
            Self::Swap(ticket) => ticket.abi_encode(),
            Self::Task(hire) => hire.ticket.abi_encode(),
        }
    }
}

fn collar_ticket(
    struck: &Struck,
    collar: &Collar,
    ids: (B256, B256),
    wallets: [Address; 2],
    fund_by: u64,
) -> Result<CollarTicket, ChainError> {
    let on = &collar.settlement;
    let scaled = |what, number: &Number| units(what, number.amount().map_err(invalid)?, PLACES);
    let token = on
        .token
        .as_ref()
        .filter(|token| token.decimals <= 2 * PLACES)
        .ok_or_else(|| invalid("the token has too many decimals"))?;
    let ticket = CollarTicket {
        tid: ids.0,
        transcriptHash: ids.1,
        buyer: wallets[0],
        seller: wallets[1],
        token: parse_address(&token.address)?,
        tokenDecimals: token.decimals,
        oracle: parse_address(on.oracle.as_deref().unwrap_or_default())?,
        feedId: on
            .pyth_id
            .as_deref()
            .unwrap_or_default()
            .parse()
            .map_err(|_| invalid("`pyth_id` is 0x and 64 hex digits"))?,
        qty: units("size", positive("size", &struck.qty)?, PLACES)?,
        price: scaled("price", &struck.price)?,
        strikeLow: scaled("floor", &collar.strike_low)?,
        strikeHigh: scaled("cap", &collar.strike_high)?,
        expiry: collar.expiry / 1000,
        fundBy: fund_by,
    };
    if ticket.price <= ticket.strikeLow || ticket.price >= ticket.strikeHigh {
        let Collar { strike_low, strike_high, .. } = collar;
        return Err(invalid(format!(
            "the price {} must lie between the strikes, {strike_low} and {strike_high}",
            struck.price
        )));
    }
    if ticket.expiry <= fund_by || ticket.expiry >= 1 << 40 {
        return Err(invalid("the expiry must lie ahead, beyond the time for funding"));
    }
    Ok(ticket)
}

/// What a price move is worth on this collar, in the token's smallest unit. Deposits round up and transfers down.
fn worth(ticket: &CollarTicket, price_move: u128, round_up: bool) -> U256 {
    let (scaled, unit) = (
        U256::from(ticket.qty) * U256::from(price_move),
        U256::from(10).pow(U256::from(2 * PLACES - ticket.tokenDecimals)),
    );
    if round_up { scaled.div_ceil(unit) } else { scaled / unit }
}
