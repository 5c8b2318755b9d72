//! Taking listings in: what is checked on the chain and the relay before one is shown.

use std::sync::Arc;

use odw_chain::{
    Address, At, ChainError, EvmLink, Treasury,
    contracts::{IVerifierSpec, TaskDeal},
    parse_address,
};
use odw_protocol::{
    PublicKey,
    document::check_name,
    feeds,
    market::{Kind, Login, NewListing, Words},
    message::Page,
};
use serde::{Deserialize, Serialize};

use crate::{MarketError, Shared, malformed};

const NAME_MAX_CHARS: usize = 80;
const DESCRIPTION_MAX_CHARS: usize = 1_000;
const TAG_MAX_CHARS: usize = 40;
pub const TAGS_MAX: usize = 10;
const SPECS_MAX: usize = 10;
const CONTRACTS_MAX_PER_OWNER: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listing {
    pub kind: Kind,
    pub address: Address,
    /// Who may change it.
    pub owner: Address,
    pub dealer: Option<(String, PublicKey)>,
    pub specs: Vec<Address>,
    pub words: Words,
    #[serde(skip)]
    pub vector: Vec<f32>,
}

impl Listing {
    /// All that a query is matched with.
    pub fn text(&self) -> String {
        format!("{}. {} {}", self.words.name, self.words.description, self.words.tags.join(", "))
    }

    pub fn is_shown(&self) -> bool {
        !self.words.description.is_empty()
    }
}

pub fn tag_of(typed: &str) -> String {
    typed.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

fn words(name: &str, description: &str, tags: &[String]) -> Result<Words, MarketError> {
    let mut tags: Vec<_> = tags.iter().map(|tag| tag_of(tag)).filter(|tag| !tag.is_empty()).collect();
    tags.sort();
    tags.dedup();
    let (name, description, length) = (name.trim(), description.trim(), |text: &str| text.chars().count());
    if !(1..=NAME_MAX_CHARS).contains(&length(name)) || length(description) > DESCRIPTION_MAX_CHARS {
        return Err(malformed(format!(
            "a name takes 1 to {NAME_MAX_CHARS} characters, and a description {DESCRIPTION_MAX_CHARS} at most"
        )));
    }
    if tags.len() > TAGS_MAX || tags.iter().any(|tag| length(tag) > TAG_MAX_CHARS) {
        return Err(malformed(format!("a listing takes {TAGS_MAX} tags of {TAG_MAX_CHARS} characters at most")));
    }
    Ok(Words { name: name.into(), description: description.into(), tags })
}

/// A contract that does not answer is the lister's fault. A provider that does not is not.
fn conforms<T>(answer: Result<T, ChainError>, problem: String) -> Result<T, MarketError> {
    answer.map_err(|error| {
        if matches!(error, ChainError::Reverted(_) | ChainError::Invalid(_)) {
            malformed(problem)
        } else {
            error.into()
        }
    })
}

impl Shared {
    async fn publish(self: &Arc<Self>, mut listing: Listing) -> Result<(), MarketError> {
        self.apart(move |shared| {
            if listing.is_shown() {
                listing.vector = shared.encoder.encode(&listing.text())?;
            }
            // Held throughout, so that two writers leave the same listing on disk and in memory.
            let store = shared.store.lock();
            if shared.catalogue.lock().get(listing.kind, listing.address).is_some_and(|old| old.owner != listing.owner)
            {
                return Err(MarketError::Refused(403, "taken", "someone else has listed that contract".into()));
            }
            store.save(&listing)?;
            Ok(shared.catalogue.lock().put(listing)?)
        })
        .await
    }

    pub(crate) fn trader(&self, wallet: Address) -> Option<Listing> {
        self.catalogue.lock().get(Kind::Trader, wallet).cloned()
    }

    /// A code, if the relay shows it linked to this wallet. With no relay, none is shown.
    async fn dealer(&self, code: Option<&str>, wallet: Address) -> Result<Option<(String, PublicKey)>, MarketError> {
        let Some((code, relay)) = code.map(str::trim).zip(self.relay.as_ref()) else { return Ok(None) };
        check_name(code).map_err(malformed)?;
        let answer = relay.send(relay.get("/pub/directory").query(&[("code", code)])).await?;
        let page = serde_json::from_slice::<Page<feeds::Listing, String>>(&answer.body);
        let listed = page.map_err(|_| MarketError::Setup("the relay's directory made no sense".into()))?.rows.pop();
        let link =
            listed.and_then(|listed| EvmLink::read(&listed.evm_link?).ok().filter(|link| link.ed_pk == listed.pk));
        match link.filter(|link| link.address == wallet) {
            Some(link) => Ok(Some((code.into(), link.ed_pk))),
            None => Err(MarketError::Refused(
                403,
                "no_link",
                format!("this market's relay does not show {code} as linked to this wallet"),
            )),
        }
    }

    /// What is left out stays as it was.
    pub(crate) async fn register(self: &Arc<Self>, login: &Login) -> Result<Address, MarketError> {
        let claimed = parse_address(&login.address).map_err(malformed)?;
        let old = self.trader(claimed);
        let (old_words, old_dealer) = old.map(|old| (old.words, old.dealer)).unwrap_or_default();
        let unnamed = "Unnamed".into();
        let name = [login.name.as_ref(), Some(&old_words.name), login.code.as_ref(), Some(&unnamed)]
            .into_iter()
            .flatten()
            .find(|name| !name.is_empty());
        let words =
            words(name.map_or("", |name| name), login.description.as_ref().unwrap_or(&old_words.description), &[])?;
        // First, so that a refused code does not use the challenge up.
        let dealer = self.dealer(login.code.as_deref(), claimed).await?.or(old_dealer);
        let wallet = self.authenticate(login).await?;
        let listing = Listing {
            kind: Kind::Trader,
            address: wallet,
            owner: wallet,
            dealer,
            specs: Vec::new(),
            words,
            vector: Vec::new(),
        };
        self.publish(listing).await.map(|()| wallet)
    }

    pub(crate) async fn list_contract(self: &Arc<Self>, owner: Address, new: NewListing) -> Result<(), MarketError> {
        let address = parse_address(new.address.as_deref().unwrap_or_default()).map_err(malformed)?;
        let words = words(&new.name, &new.description, &new.tags)?;
        if self.catalogue.lock().contracts_of(owner).filter(|listed| *listed != address).count()
            >= CONTRACTS_MAX_PER_OWNER
        {
            return Err(malformed(format!("one wallet may list {CONTRACTS_MAX_PER_OWNER} contracts")));
        }
        let answers = tokio::try_join!(
            self.rpc.view(address, TaskDeal::requiredSpecsCall {}, At::Latest),
            self.rpc.view(address, TaskDeal::instructionCall {}, At::Latest),
            self.rpc.view(address, TaskDeal::phaseCall { ticketHash: Default::default() }, At::Latest),
        );
        let (mut specs, ..) = conforms(answers, format!("{address} does not implement IDeal on this chain"))?;
        specs.truncate(SPECS_MAX);
        self.publish(Listing { kind: Kind::Contract, address, owner, dealer: None, specs, words, vector: Vec::new() })
            .await
    }

    pub(crate) async fn list_verifier(self: &Arc<Self>, wallet: Address, new: NewListing) -> Result<(), MarketError> {
        let words = words(&new.name, &new.description, &[])?;
        if !(1..=SPECS_MAX).contains(&new.specs.len()) {
            return Err(malformed(format!("a verifier serves 1 to {SPECS_MAX} specs")));
        }
        let specs =
            new.specs.iter().map(|spec| parse_address(spec)).collect::<Result<Vec<_>, _>>().map_err(malformed)?;
        for spec in &specs {
            let described = self.rpc.view(*spec, IVerifierSpec::parametersCall {}, At::Latest).await;
            conforms(described, format!("{spec} is not a verifier spec on this chain"))?;
        }
        let dealer = self.trader(wallet).and_then(|trader| trader.dealer);
        self.publish(Listing {
            kind: Kind::Verifier,
            address: wallet,
            owner: wallet,
            dealer,
            specs,
            words,
            vector: Vec::new(),
        })
        .await
    }

    /// The contract that handsets hire through is the market's own listing, so that nobody else can describe it.
    pub(crate) async fn list_task_deal(self: &Arc<Self>) -> Result<(), MarketError> {
        let description = "Escrow for hired work. The hirer locks a reward, the worker delivers a file, and a verifier decides any dispute. No protocol fee.";
        let words = words("ODW TaskDeal", description, &["escrow", "task", "verifier"].map(Into::into))?;
        let (address, specs) = (Treasury::NOBODY.contract(), vec![Address::ZERO]);
        self.publish(Listing {
            kind: Kind::Contract,
            address,
            owner: Address::ZERO,
            dealer: None,
            specs,
            words,
            vector: Vec::new(),
        })
        .await
    }
}
