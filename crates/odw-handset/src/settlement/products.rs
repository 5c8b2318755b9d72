//! Products from typed settings. Whatever follows from the profile's chain is filled in, never typed.

use odw_chain::contracts::shared_address;
use odw_protocol::{
    Json, Millis, Number,
    terms::{COLLAR, Collar, Layout, Product, SWAP, Settlement, Submitter, Swap, TASK, Task, Template, Timeouts},
};

use super::{ChainSettings, allowed::underlying_of};
use crate::{
    Error,
    api::{Figure, Setting, Span},
    tasks::Offer,
};

/// Whoever holds both signatures has an option until the ticket lapses, so this is short.
const FUNDING_DEFAULT_MS: Millis = 300_000;

/// The profile's chain, or the error that says how to get one.
pub fn required(chain: Option<&ChainSettings>) -> Result<&ChainSettings, Error> {
    chain.ok_or_else(|| {
        Error::new("no_chain", "this profile has no chain to settle on; `odw chain set --rpc URL` gives it one")
    })
}

/// `product` with each setting applied. Naming another schema starts afresh.
pub fn with_settings(
    product: &Product,
    settings: &[Setting],
    instrument: &str,
    chain: Option<&ChainSettings>,
    now: Millis,
) -> Result<Product, Error> {
    if settings.is_empty() {
        return Ok(product.clone());
    }
    let named =
        settings.iter().rfind(|setting| setting.key == "schema").map(|setting| setting.value.to_ascii_lowercase());
    let schema = named.unwrap_or_else(|| product.schema().into());
    let base = if schema == product.schema() { product.clone() } else { Product::default() };
    let settings: Vec<_> = settings.iter().filter(|setting| setting.key != "schema").collect();
    let terms = match schema.as_str() {
        COLLAR => Json::encode(&collar(base.layout(), &settings, instrument, required(chain)?, now)?),
        SWAP => Json::encode(&swap(base.layout(), &settings, instrument, required(chain)?)?),
        TASK => Json::encode(&task(base.layout(), &settings, required(chain)?)?),
        _ => Ok(free_form(&base, schema, &settings)),
    };
    terms.and_then(|terms| Product::read(Some(&terms))).map_err(Error::usage)
}

/// An empty value removes its term.
fn free_form(base: &Product, schema: String, settings: &[&Setting]) -> Json {
    let Json::Object(mut terms) = base.to_json() else { unreachable!("a product is an object") };
    terms.insert("schema".into(), schema.into());
    for setting in settings {
        match setting.value.is_empty() {
            true => terms.remove(&setting.key),
            false => terms.insert(setting.key.clone(), setting.free_form()),
        };
    }
    Json::Object(terms)
}

fn settlement(contract: Template, chain: &ChainSettings) -> Settlement {
    Settlement {
        contract,
        chain_id: chain.chain_id,
        chain: None,
        address: shared_address(contract).map(|address| address.to_string()),
        submitter: None,
        funding_ms: FUNDING_DEFAULT_MS,
        mode: None,
        token: None,
        oracle: None,
        pyth_id: None,
        fund_by: None,
        transcript_hash: None,
    }
}

fn adjust(on: &mut Settlement, Setting { key, value }: &Setting) -> Result<(), Error> {
    match (key.as_str(), value.to_ascii_lowercase().as_str()) {
        ("submitter", "buyer") => on.submitter = Some(Submitter::Buyer),
        ("submitter", "seller") => on.submitter = Some(Submitter::Seller),
        ("submitter", "either") => on.submitter = None,
        ("submitter", _) => return Err(Error::usage("`submitter` is buyer, seller or either")),
        ("funding", _) => on.funding_ms = value.parse::<Span>()?.0,
        ("contract", name) => {
            let template = odw_chain::contracts::template_named(name).map_err(Error::usage)?;
            (on.contract, on.address) = (template, shared_address(template).map(|address| address.to_string()));
        }
        _ => return Err(Error::usage(format!("`{key}` is not a term of this schema; `odw schemas` lists them"))),
    }
    Ok(())
}

fn collar(
    base: Layout,
    settings: &[&Setting],
    instrument: &str,
    chain: &ChainSettings,
    now: Millis,
) -> Result<Collar, Error> {
    let underlying = underlying_of(instrument);
    let (mut low, mut high, mut expiry, mut on) = match base {
        Layout::Collar(base) => (Some(base.strike_low), Some(base.strike_high), Some(base.expiry), base.settlement),
        _ => {
            let (oracle, feed) = (chain.oracle()?.to_string(), chain.feed(&underlying)?.to_string());
            let (mode, token) = (Some("pyth-dual".into()), Some(chain.token(&chain.collateral)?));
            (
                None,
                None,
                None,
                Settlement {
                    mode,
                    token,
                    oracle: Some(oracle),
                    pyth_id: Some(feed),
                    ..settlement(Template::CollarDealV2, chain)
                },
            )
        }
    };
    let strike = |value: &str| value.parse::<Figure>().map(|figure| Some::<Number>(figure.0.number()));
    for setting in settings {
        match setting.key.as_str() {
            "strike_low" => low = strike(&setting.value)?,
            "strike_high" => high = strike(&setting.value)?,
            "expiry" => expiry = Some(moment(&setting.value, now)?),
            _ => adjust(&mut on, setting)?,
        }
    }
    let (Some(strike_low), Some(strike_high), Some(expiry)) = (low, high, expiry) else {
        return Err(Error::usage("a collar needs --set strike_low=PRICE --set strike_high=PRICE --set expiry=TIME"));
    };
    Ok(Collar {
        schema: COLLAR.into(),
        underlying,
        strike_low,
        strike_high,
        expiry,
        notional_usd: None,
        settlement: on,
    })
}

fn swap(base: Layout, settings: &[&Setting], instrument: &str, chain: &ChainSettings) -> Result<Swap, Error> {
    let mut swap = match base {
        Layout::Swap(base) => *base,
        _ => {
            let [base, quote] = chain.pair(instrument)?;
            Swap { schema: SWAP.into(), base, quote, settlement: settlement(Template::SwapDeal, chain) }
        }
    };
    settings.iter().try_for_each(|setting| adjust(&mut swap.settlement, setting))?;
    Ok(swap)
}

fn task(base: Layout, settings: &[&Setting], chain: &ChainSettings) -> Result<Task, Error> {
    let offer = settings
        .iter()
        .rfind(|setting| setting.key == Offer::SETTING)
        .map(|setting| serde_json::from_str(&setting.value));
    let mut task = match (offer, base) {
        (Some(Ok(Offer { scope, quote, .. })), _) => Task {
            schema: TASK.into(),
            task: String::new(),
            params: scope.params,
            quote,
            timeouts: Timeouts::default(),
            treasury: scope.treasury.address.to_string(),
            protocol_fee: scope.treasury.fee,
            settlement: Settlement {
                address: Some(scope.treasury.contract().to_string()),
                token: Some(scope.token),
                ..settlement(Template::TaskDeal, chain)
            },
        },
        (None, Layout::Task(base)) => *base,
        _ => return Err(Error::usage("a task needs a verifier's quote, so `odw task hire` opens its line")),
    };
    for Setting { key, value } in settings.iter().filter(|setting| setting.key != Offer::SETTING) {
        let seconds = match key.as_str() {
            "task" => {
                task.task.clone_from(value);
                continue;
            }
            "accept" => &mut task.timeouts.accept,
            "deliver" => &mut task.timeouts.deliver,
            "review" => &mut task.timeouts.review,
            "verify" => &mut task.timeouts.verify,
            "settle" => &mut task.timeouts.settle,
            _ => return Err(Error::usage(format!("`{key}` is not a term of a task; `odw schemas` lists them"))),
        };
        *seconds = (value.parse::<Span>()?.0 / 1000).try_into().unwrap_or(u32::MAX);
    }
    Ok(task)
}

/// A time with its zone, epoch milliseconds, or a span from now, which is cut to a whole minute.
fn moment(typed: &str, now: Millis) -> Result<Millis, Error> {
    let zoned = typed
        .to_ascii_uppercase()
        .replace(" UTC", "Z")
        .parse::<jiff::Timestamp>()
        .ok()
        .and_then(|at| at.as_millisecond().try_into().ok());
    let epoch = typed.parse().ok().filter(|millis| *millis >= 1_000_000_000_000);
    let ahead = typed
        .parse::<Span>()
        .ok()
        .filter(|_| typed.ends_with(char::is_alphabetic))
        .map(|span| (now + span.0) / 60_000 * 60_000);
    zoned.or(epoch).or(ahead).ok_or_else(|| {
        Error::usage(format!("`{typed}` is not one exact moment: give the time and its zone, as in 2027-06-24T15:00Z, or a span such as 30d"))
    })
}
