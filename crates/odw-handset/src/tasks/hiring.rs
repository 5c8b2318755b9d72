//! The hirer's side: asking verifiers for quotes, and hiring with one.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use odw_chain::{Address, QuoteScope, Treasury, command_spec, parse_address};
use odw_protocol::{
    State,
    terms::{TASK, TASK_PREFIX, VerifierQuote},
};
use serde::{Deserialize, Serialize};

use super::{
    Clerk, SIGN,
    quoting::{Inquiry, QUOTE_MAX_SECONDS, Response, now_seconds},
    shelf::Note,
};
use crate::{
    Error,
    api::{
        Call, Figure, Mine, Outcome, Reply, RequestSign, Setting, Side, SignAnswer, Span, TaskAct, TaskHire, Untrusted,
    },
    settlement::{ChainSettings, required},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const QUOTE_DEFAULT: Span = Span(3_600_000);
/// Time to haggle, and then to fund.
const QUOTE_MIN_SECONDS: u64 = 600;
const WAIT_DEFAULT: Span = Span(15_000);
/// The rest of a product's room goes to addresses and the signature.
const WORDS_MAX_BYTES: usize = 560;

/// A verifier's quote that we have checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    pub scope: QuoteScope,
    pub quote: VerifierQuote,
    /// Whether we know that it has made a deal.
    is_spent: bool,
}

impl Note for Offer {
    const KIND: &'static str = "offer";
}

impl Offer {
    /// The setting in which it reaches the dealer.
    pub const SETTING: &str = "verifier_quote";

    fn id(&self) -> String {
        odw_protocol::ConvId(*odw_chain::keccak256(&self.quote.sig).first_chunk().expect("a hash is longer"))
            .to_string()
    }
}

/// A spec as it is typed: its address, or the name of the one that we ship.
pub fn spec_named(typed: &str) -> Result<Address, Error> {
    if typed.trim().eq_ignore_ascii_case("CommandSpec") {
        Ok(command_spec())
    } else {
        parse_address(typed).map_err(Error::usage)
    }
}

fn chosen<'a>(chain: &'a ChainSettings, typed: Option<&str>) -> Result<Vec<(&'a String, &'a Address)>, Error> {
    let not_allowed = |what: &str| {
        Error::new("not_allowed", format!("{what}; the operator's `odw chain set --verifier CODE=ADDRESS` allows one"))
    };
    let find = |name: &str| {
        let is_named =
            |(code, wallet): &(&String, &Address)| code.eq_ignore_ascii_case(name) || name.parse() == Ok(**wallet);
        chain
            .verifiers
            .iter()
            .find(is_named)
            .ok_or_else(|| not_allowed(&format!("{name} is not a verifier that you allow")))
    };
    let names = typed.unwrap_or_default().split([',', ' ']).filter(|name| !name.is_empty());
    let mut named = names.map(find).collect::<Result<Vec<_>, _>>()?;
    named.sort();
    named.dedup();
    match (named.is_empty(), chain.verifiers.is_empty()) {
        (_, true) => Err(not_allowed("you allow no verifier")),
        (true, _) => Ok(chain.verifiers.iter().collect()),
        _ => Ok(named),
    }
}

impl Clerk {
    pub(super) async fn wallet_of(&self, name: &str) -> Result<Address, Error> {
        let unlinked = || Error::new("no_link", format!("{name} has linked no wallet, so it could not be paid"));
        Ok(parse_address(&self.dealer(name).await?.wallet.ok_or_else(unlinked)?)?)
    }

    async fn inquiry(&self, chain: &ChainSettings, asked: &RequestSign) -> Result<Inquiry, Error> {
        if asked.params.len() >= WORDS_MAX_BYTES {
            return Err(Error::new(
                "too_large",
                format!("the task and its check may take {WORDS_MAX_BYTES} bytes together"),
            ));
        }
        let treasury = match asked.treasury.as_deref().map(parse_address).transpose().map_err(Error::usage)? {
            None => Treasury::NOBODY,
            Some(named) => chain.allowed_treasuries().find(|allowed| allowed.address == named).ok_or_else(|| {
                Error::new("not_allowed", "that treasury is not one that you allow; the operator's `odw chain set --treasury ADDRESS=FEE` allows it")
            })?,
        };
        let lasts = asked.deadline.unwrap_or(QUOTE_DEFAULT).0 / 1000;
        if !(QUOTE_MIN_SECONDS..=QUOTE_MAX_SECONDS).contains(&lasts) {
            return Err(Error::usage("a verifier's quote lasts from 10 minutes to 7 days"));
        }
        let token = chain.token(asked.pay_in.as_deref().unwrap_or(&chain.collateral).trim())?;
        let now = now_seconds(chain).await?;
        Ok(Inquiry {
            scope: QuoteScope { chain_id: chain.chain_id, treasury, token, params: asked.params.trim().into() },
            hirer: self.settings.linked_wallet()?,
            worker: self.wallet_of(&asked.worker).await?,
            spec: asked.spec.as_deref().map_or(Ok(command_spec()), spec_named)?,
            deadline: now + lasts,
        })
    }

    /// One verifier's quote, or its own reason for declining.
    async fn consult(
        self: &Arc<Self>,
        code: &str,
        wallet: Address,
        inquiry: &Inquiry,
    ) -> Result<Result<Offer, String>, Error> {
        let mut talk = self.ring(code, SIGN, ANSWER_WITHIN).await?;
        talk.say(inquiry).await?;
        let slow = |_| Error::new("no_answer", "it did not answer in time");
        match tokio::time::timeout(ANSWER_WITHIN, talk.listen()).await.map_err(slow)?? {
            Response { fee: Some(fee), nonce: Some(nonce), sig: Some(sig), accepted: true, .. } => {
                let offer = Offer {
                    scope: inquiry.scope.clone(),
                    quote: inquiry.quote(wallet, fee, nonce, sig.to_string()),
                    is_spent: false,
                };
                offer.scope.check(&required(self.settings.chain.as_ref())?.provider()?, &offer.quote).await?;
                self.shelf.put(&offer.id(), &offer)?;
                Ok(Ok(offer))
            }
            Response { reason, .. } => Ok(Err(reason.unwrap_or_default())),
        }
    }

    pub(super) async fn request_sign(self: &Arc<Self>, asked: &RequestSign) -> Result<Reply, Error> {
        let chain = required(self.settings.chain.as_ref())?;
        let verifiers = chosen(chain, asked.verifier_address.as_deref())?;
        let inquiry = self.inquiry(chain, asked).await?;
        let mut quotes = join_all(verifiers.into_iter().map(async |(code, wallet)| {
            let answer =
                SignAnswer { verifier: code.clone(), verifier_address: wallet.to_string(), ..SignAnswer::default() };
            match self.consult(code, *wallet, &inquiry).await {
                Ok(Ok(offer)) => SignAnswer {
                    accepted: true,
                    quote: Some(offer.id()),
                    fee: Some(offer.quote.fee),
                    valid_until: Some(offer.quote.deadline * 1000),
                    sig: Some(offer.quote.sig),
                    ..answer
                },
                Ok(Err(words)) => SignAnswer {
                    reason: Some("it declined".into()),
                    untrusted_text: Untrusted { text: Some(words), ..Untrusted::default() },
                    ..answer
                },
                Err(error) => SignAnswer { reason: Some(error.message), ..answer },
            }
        }))
        .await;
        quotes.sort_by_key(|answer| (!answer.accepted, answer.fee));
        let accepted = quotes.iter().filter(|answer| answer.accepted).count();
        let reply = match accepted {
            0 => Reply::not(Outcome::NoDeal, "no_quote", "No verifier quoted."),
            _ => Reply::ok(format!(
                "Verifiers that quoted: {accepted} of {}, cheapest first. `odw task hire` takes a quote.",
                quotes.len()
            )),
        };
        Ok(Reply { quotes: Some(quotes), ..reply })
    }

    /// The quote to hire with, or the reply that says why there is none.
    async fn offer_for(self: &Arc<Self>, asked: &TaskHire) -> Result<Result<Offer, Reply>, Error> {
        let (worker, chain) =
            (self.wallet_of(&asked.worker).await?.to_string(), required(self.settings.chain.as_ref())?);
        let id = match (&asked.quote, &asked.check) {
            (Some(id), None) => id.trim().to_ascii_lowercase(),
            (None, Some(check)) => {
                // An earlier try's quote keeps its terms, and so its line.
                let (soon, token) =
                    (odw_disk::wall_clock() / 1000 + QUOTE_MIN_SECONDS, chain.token(&chain.collateral)?);
                let scope = QuoteScope {
                    chain_id: chain.chain_id,
                    treasury: Treasury::NOBODY,
                    token,
                    params: check.trim().into(),
                };
                let is_allowed = |offer: &Offer| {
                    offer.quote.verifier.parse().is_ok_and(|wallet| chain.verifier_at(wallet).is_some())
                };
                let fits = |offer: &Offer| {
                    !offer.is_spent
                        && offer.scope == scope
                        && offer.quote.spec == command_spec().to_string()
                        && offer.quote.worker == worker
                        && offer.quote.deadline > soon
                };
                if let Some(offer) = self
                    .shelf
                    .all::<Offer>()?
                    .into_iter()
                    .filter(fits)
                    .filter(is_allowed)
                    .min_by_key(|offer| offer.quote.fee)
                {
                    return Ok(Ok(offer));
                }
                let answers = self
                    .request_sign(&RequestSign {
                        worker: asked.worker.clone(),
                        params: check.clone(),
                        ..RequestSign::default()
                    })
                    .await?;
                let Some(id) = answers.quotes.iter().flatten().find_map(|answer| answer.quote.clone()) else {
                    return Ok(Err(answers));
                };
                id
            }
            _ => return Err(Error::usage("give either a verifier's quote or the acceptance command")),
        };
        match self.shelf.get::<Offer>(&id)? {
            Some(offer) if offer.quote.worker == worker => Ok(Ok(offer)),
            Some(_) => Err(Error::new(
                "no_such_quote",
                "that quote is for another worker; `odw verifier ask` gets one for this",
            )),
            None => Err(Error::new("no_such_quote", "you hold no such verifier's quote; `odw verifier ask` gets one")),
        }
    }

    pub(super) async fn hire(self: &Arc<Self>, asked: TaskHire, asker: &Weak<()>) -> Result<Reply, Error> {
        let offer = match self.offer_for(&asked).await? {
            Ok(offer) => offer,
            Err(reply) => return Ok(reply),
        };
        if serde_json::json!([asked.task.trim(), offer.scope.params]).to_string().len() > WORDS_MAX_BYTES {
            let message = format!(
                "the task and its check may take {WORDS_MAX_BYTES} bytes together; name a longer brief by its link and hash"
            );
            return Err(Error::new("too_large", message));
        }
        let turn = {
            let mut turns = self.hiring.lock();
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            Arc::clone(turns.entry(offer.id()).or_default())
        };
        let _turn = turn.lock().await;
        let mut reply = self.haggle(&asked, Offer { is_spent: false, ..offer.clone() }, asker).await?;
        if let Some(deal) = &reply.deal {
            self.shelf.put(&offer.id(), &Offer { is_spent: true, ..offer })?;
            if let Ok(standing) = self.ask(TaskAct { tid: deal.deal_id.clone(), ..TaskAct::default() }).await
                && let Some(deal) = standing.deal
            {
                (reply.message, reply.guide, reply.deal) = (deal.to_string(), standing.guide, Some(deal));
            }
        }
        Ok(reply)
    }

    async fn haggle(&self, asked: &TaskHire, offer: Offer, asker: &Weak<()>) -> Result<Reply, Error> {
        let chain = required(self.settings.chain.as_ref())?;
        let symbol = chain.token_at(parse_address(&offer.scope.token.address)?).map_or("?", |(symbol, _)| symbol);
        let stated = [
            ("schema", TASK.into()),
            (Offer::SETTING, serde_json::json!(offer).to_string()),
            ("task", asked.task.trim().into()),
        ];
        let set =
            asked.set.iter().cloned().chain(stated.map(|(key, value)| Setting { key: key.into(), value })).collect();
        let (one, wait) = (Figure(1.into()), Some(asked.wait.unwrap_or(WAIT_DEFAULT)));
        let call = Call::new(&asked.worker, format!("{TASK_PREFIX}{symbol}").parse()?);
        let called = self
            .ask(Call { qty: Some(one), side: Some(Side::Buy), set, wait, reuse: true, sealed: asked.sealed, ..call })
            .await?;
        let Some(line) = called.line.as_ref().filter(|_| called.outcome == Outcome::Ok) else { return Ok(called) };
        if line.state == State::Ringing || line.their_quote.is_none() {
            let message =
                format!("NO DEAL yet: {} has shown no price. The line stays open, so repeat this later.", line.with);
            return Ok(Reply { line: called.line, ..Reply::not(Outcome::NoDeal, "no_quote", message) });
        }
        if asker.strong_count() == 0 {
            return Err(Error::new("cancelled", "nobody waits for this hire, so no price was taken"));
        }
        let mut mine = Mine::new(line.conv, one, asked.max_reward);
        mine.take.wait = Some(Span(0));
        self.ask(mine).await
    }
}
