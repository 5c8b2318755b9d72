//! The dealer's part in settlement: checking that a deal could settle before striking it, and exchanging the wallets'
//! signatures. The keeper does the rest.

use std::collections::BTreeMap;

use odw_chain::{Bytes, Deposit, EvmLink, Milestone, Ticket, U256, signed_by};
use odw_disk::DiskError;
use odw_protocol::{
    Amount, ChainHash, ConvId, Millis, PublicKey, Side, Stamp, Tid, object,
    terms::{self, Bargain, Layout, Product},
    verb::{SIGNATURE_KIND, Verb},
};

use super::{Answered, Dealer, Output, Query, Stop, limits::Intent, requests::Parked};
use crate::{
    Error,
    api::{Deal, Progress, Reply, Settle},
    settlement::{Balances, Errand, Need, Report, products},
};

/// How long a good survey serves later requests.
const SURVEY_FRESH_MS: Millis = 2_000;

#[derive(Debug, Default)]
pub struct Settling {
    /// Each need's last answer and its time, or `None` while the keeper is asking.
    surveys: BTreeMap<Need, Option<Answered<()>>>,
    balances: Balances,
    /// The deals that the keeper is seeing through.
    pub kept: BTreeMap<String, Option<Kept>>,
}

/// Our deposit in a deal that has not ended.
#[derive(Debug, Clone, Copy)]
pub struct Kept {
    pub deposit: Deposit,
    /// What our wallet must still be able to pay: the deposit, and then a hirer's fee for a verdict.
    due: U256,
}

impl Dealer {
    fn link_of(&self, peer: PublicKey) -> Option<EvmLink> {
        let listing = self.ledger.listing(peer).ok()??;
        EvmLink::read(&listing.evm_link?).ok().filter(|link| link.ed_pk == peer)
    }

    /// The buyer's and the seller's wallets, when we are on `side`.
    pub(super) fn wallets(&self, peer: PublicKey, side: Side) -> Option<[String; 2]> {
        let (ours, theirs) = (self.settings.linked_wallet().ok()?, self.link_of(peer)?.address);
        Some(if side == Side::Buy { [ours, theirs] } else { [theirs, ours] }.map(|address| address.to_string()))
    }

    /// Refuses a product that we could not settle with `peer`. It may first have to wait for the directory or the chain.
    pub(super) fn check_can_settle(
        &mut self,
        parked: &mut Parked,
        peer: PublicKey,
        instrument: &str,
        product: &Product,
    ) -> Result<(), Stop> {
        let layout = product.layout();
        let Some(on) = layout.settlement() else { return Ok(()) };
        products::required(self.settings.chain.as_ref())?.vet(&layout, instrument, self.relay_now())?;
        self.settings.linked_wallet()?;
        // They may have linked another wallet since the call, and terms that name the old one would be disputed.
        if parked.callee.is_none() {
            self.look_up(parked.query.insert(Query::Key(peer)).clone());
            return Err(Stop::Wait);
        }
        let unlinked =
            format!("{} has linked no wallet, so this could not settle. Nothing was signed", self.name(peer)?);
        let link = self.link_of(peer).ok_or_else(|| Error::new("no_link", unlinked))?;
        let contract_wallet = (!link.is_signed_by_a_key()).then_some((link.address, link.digest, link.sig_evm));
        let need = Need {
            template: on.contract,
            feed: on.pyth_id.as_ref().and_then(|id| id.parse().ok()),
            contract_wallet,
            task: if let Layout::Task(task) = &layout { Some(task.clone()) } else { None },
        };
        match self.settling.surveys.get(&need) {
            Some(None) => {}
            Some(Some((at, Ok(())))) if self.now < at + SURVEY_FRESH_MS => return Ok(()),
            Some(Some((at, Err(error)))) if *at >= parked.received_at => {
                return Err(Error::new(&error.code, format!("{error}. Nothing was signed")).into());
            }
            _ => {
                self.settling.surveys.insert(need.clone(), None);
                self.outputs.push(Output::Keeper(Errand::Survey(need)));
            }
        }
        Err(Stop::Wait)
    }

    /// What we would put up if we dealt on `side` at this size and price. It refuses terms that make no valid ticket,
    /// and a deposit that our wallet cannot pay on top of those already due.
    pub(super) fn check_deposit(
        &mut self,
        intent: &Intent<'_>,
        side: Side,
        price: Amount,
    ) -> Result<Option<Deposit>, Error> {
        let &Intent { conv, product, qty, is_quote, until, .. } = intent;
        let (line, Some(chain)) = (&self.lines[&conv], &self.settings.chain) else { return Ok(None) };
        if product.layout() == Layout::Freeform {
            return Ok(None);
        }
        // Keys and hashes do not change a deposit. The hit is dated as late as it could come.
        let (hit, nobody) = (
            Stamp { seq: 0, chain: ChainHash([0; 32]), rts: if is_quote { until } else { self.relay_now() } },
            PublicKey([0; 32]),
        );
        let (wallets, product) = (self.wallets(line.peer, side), Some(product.to_json()));
        let bargain = Bargain {
            conv,
            hit,
            instrument: String::new(),
            qty: qty.number(),
            price: price.number(),
            buyer: nobody,
            seller: nobody,
            wallets,
            product,
        };
        let unsound = |error: &dyn std::fmt::Display| Error::new("bad_terms", format!("{error}. Nothing was signed"));
        let terms = bargain.terms().map_err(|error| unsound(&error))?.to_string();
        let Some(ticket) = Ticket::from_terms(&terms, Tid([0; 32]), hit.chain).map_err(|error| unsound(&error))? else {
            return Ok(None);
        };
        let deposit = ticket.deposits[side as usize];
        let due = self.settling.kept.values().flatten().filter(|other| other.deposit.token == deposit.token);
        let needed = due.map(|other| other.due).fold(deposit.units, U256::saturating_add);
        let held = self.settling.balances.get(&deposit.token).copied().unwrap_or_default();
        if held < needed {
            let [held, needed] = [held, needed].map(|units| chain.show(Deposit { units, ..deposit }));
            self.settling.surveys.retain(|_, answer| answer.is_none()); // The wallet may be topped up at once.
            return Err(Error::new(
                "balance",
                format!(
                    "too little balance: your wallet holds {held}, and needs {needed} with this deal. Nothing was signed"
                ),
            ));
        }
        Ok(Some(deposit))
    }

    /// The ticket of `terms` under `tid`, if we may sign it: it is on our side's wallet, uses only what the operator
    /// allows, and no other ticket was ever signed for this hit.
    fn signable(&self, deal: &Deal, terms: &str, tid: Tid) -> Result<Option<Ticket>, Error> {
        let Some(ticket) = Ticket::from_terms(terms, tid, deal.transcript_hash)? else { return Ok(None) };
        let (_, layout) = terms::read_settling(terms).ok().flatten().expect("a ticket was just made from these terms");
        products::required(self.settings.chain.as_ref())?.vet(&layout, &deal.instrument, deal.at)?;
        if ticket.wallets[deal.side as usize] != self.settings.linked_wallet()? {
            return Err(Error::new("not_allowed", "these terms do not name your wallet"));
        }
        if deal.settlement.as_ref().is_some_and(|settlement| settlement.signed_for.is_some_and(|signed| signed != tid))
        {
            return Err(Error::new(
                "not_allowed",
                "your wallet already signed another ticket for this hit, so it signs no second",
            ));
        }
        Ok(Some(ticket))
    }

    /// Signs the ticket with our wallet, if we hold its key, and notes that in the deal.
    pub(super) fn sign_ticket(&self, deal: &mut Deal, terms: &str, tid: Tid) -> Result<Option<Bytes>, Error> {
        let ticket = self.signable(deal, terms, tid)?.filter(Ticket::needs_signatures);
        let Some((ticket, wallet)) = ticket.zip(self.wallet.as_ref()) else { return Ok(None) };
        let signature = Bytes::from(wallet.sign(ticket.digest()).as_bytes());
        let settlement = deal.settlement.get_or_insert_default();
        (settlement.signed_for, settlement.signatures[deal.side as usize]) = (Some(tid), Some(signature.clone()));
        Ok(Some(signature))
    }

    /// Readies a deal that has just been confirmed. `carried` is the wallet signature in the CONFIRM.
    pub(super) fn start_settling(&mut self, deal: &mut Deal, confirmed_by_us: bool, carried: Option<&str>) {
        let (Some(tid), Some(terms)) = (deal.tid, deal.untrusted_text.terms.clone()) else { return };
        if terms::read_settling(&terms).ok().flatten().is_none() {
            return;
        }
        let signed = self.sign_ticket(deal, &terms, tid);
        let progress = &mut deal.settlement.get_or_insert_default().progress;
        // An agent's deal passed its escrow limit before it was struck.
        progress.insisted |= self.agent.is_some();
        match signed {
            Err(error) => {
                *progress = Progress {
                    next: format!("It will NOT settle: {error}"),
                    needs_you: true,
                    done: true,
                    finished: true,
                    ..Progress::default()
                }
            }
            Ok(Some(signature)) if !(confirmed_by_us && carried.is_some()) => {
                self.line(deal.conv).signatures_due.push((tid, signature))
            }
            Ok(_) => {}
        }
        if let Some(signature) = carried.filter(|_| !confirmed_by_us) {
            take_signature(deal, signature);
        }
    }

    /// Sends the wallet signatures that the other side lacks. One that is refused is sent again.
    pub(super) fn send_signatures(&mut self, conv: ConvId) {
        let line = &self.lines[&conv];
        if let Some((tid, signature)) = line.signatures_due.first()
            && !line.is_closed()
            && !line.is_sending(Verb::Chat)
            && self.is_current(conv)
        {
            let _ = self.send(
                conv,
                Verb::Chat,
                object! {"kind": SIGNATURE_KIND, "text": signature.to_string(), "tid": *tid},
                None,
            );
        }
    }

    pub(super) fn receive_signature(
        &mut self,
        conv: ConvId,
        ours: bool,
        tid: Option<Tid>,
        signature: &str,
    ) -> Result<(), DiskError> {
        if ours {
            self.line(conv).signatures_due.retain(|(due, _)| Some(*due) != tid);
            return Ok(());
        }
        let named = tid.map(|tid| self.ledger.deals_named(&tid.to_string()).map(|mut found| found.pop()));
        let Some(mut deal) = named
            .unwrap_or_else(|| self.ledger.last_deal(conv))?
            .filter(|deal| deal.conv == conv && deal.agent.is_none())
        else {
            return Ok(());
        };
        if take_signature(&mut deal, signature) { self.save_deal(&deal, true) } else { Ok(()) }
    }

    /// Saves a deal. `has_news` passes it to the keeper too.
    pub(super) fn save_deal(&mut self, deal: &Deal, has_news: bool) -> Result<(), DiskError> {
        self.rebook(deal)?;
        self.keep(deal, has_news);
        self.ledger.save_deal(deal)
    }

    pub(super) fn keep(&mut self, deal: &Deal, has_news: bool) {
        let Some(progress) =
            deal.settlement.as_ref().map(|settlement| &settlement.progress).filter(|_| deal.is_settling())
        else {
            self.settling.kept.remove(&deal.deal_id);
            return;
        };
        let is_unpaid =
            progress.stage < Milestone::Active && progress.trail.iter().all(|fact| fact.side != Some(deal.side));
        let deposit = deal.ticket().ok().flatten().filter(|_| !progress.done).map(|ticket| {
            let deposit = ticket.deposits[deal.side as usize];
            let hire = ticket.task().filter(|_| deal.side == Side::Buy && progress.stage < Milestone::Verifying);
            Kept {
                deposit,
                due: if is_unpaid { deposit.units } else { hire.map_or(U256::ZERO, |hire| hire.ticket.verifierFee) },
            }
        });
        self.settling.kept.insert(deal.deal_id.clone(), deposit);
        if has_news {
            self.outputs.push(Output::Keeper(Errand::Keep(vec![deal.clone()])));
        }
    }

    /// The ticket of a deal that a person may act on by hand.
    pub(super) fn check_reachable(&self, deal: &Deal) -> Result<Option<Ticket>, Error> {
        let (Some(tid), Some(terms)) = (deal.tid, &deal.untrusted_text.terms) else {
            return Err(Error::new("wrong_state", "this deal is not confirmed yet; see `odw deals`"));
        };
        match deal.settlement.as_ref().is_some_and(|settlement| settlement.progress.stage > Milestone::Confirmed) {
            true => deal.ticket(), // Money that is on chain must be reachable, whatever is allowed today.
            false => self.signable(deal, terms, tid),
        }
    }

    pub(super) fn start_settle(&mut self, tag: super::Tag, asked: &Settle) -> Result<(), Stop> {
        let deal = self.find_deal(&asked.tid)?;
        if asked.price.is_some() && self.agent.is_some() {
            return Err(super::limits::refused("agreed_price", "an agent settles only at the oracle's price"));
        }
        if deal.agent.is_some() {
            return Err(Error::new("no_settlement", "this is an agent's deal, and its own handset settles it").into());
        }
        let fields = self.check_reachable(&deal)?;
        let fields = fields.ok_or_else(|| {
            Error::new("no_settlement", "this deal is free-form: you and they settle it your own way")
        })?;
        products::required(self.settings.chain.as_ref())?;
        self.settings.linked_wallet()?;
        if fields.task().is_some() && (asked.typed_data || asked.signature.is_some() || asked.their_signature.is_some())
        {
            return Err(
                Error::usage("no wallet signs a task's ticket: each side's own transaction is its consent").into()
            );
        }
        if asked.typed_data {
            let typed_data =
                Some(fields.typed_data(
                    asked.price.map(|price| Ticket::price_units(price.0)).transpose().map_err(Error::from)?,
                ));
            return Err(Reply {
                typed_data,
                ..Reply::ok("Sign this with eth_signTypedData_v4, and pass the result as --signature.")
            }
            .into());
        }
        self.outputs.push(Output::Keeper(Errand::Settle(tag, Box::new(deal), asked.clone())));
        Ok(())
    }

    pub(super) fn receive_report(&mut self, report: Report) -> Result<(), DiskError> {
        match report {
            Report::Survey(need, found) => {
                let answer = found.map(|balances| self.settling.balances = balances);
                self.settling
                    .surveys
                    .retain(|_, answer| answer.as_ref().is_none_or(|(at, _)| self.now < at + SURVEY_FRESH_MS));
                self.settling.surveys.insert(need, Some((self.now, answer)));
            }
            Report::Progress(deal_id, progress) => {
                let Some(mut deal) = self.ledger.deal(&deal_id)? else { return Ok(()) };
                let old = std::mem::replace(&mut deal.settlement.get_or_insert_default().progress, (*progress).clone());
                self.save_deal(&deal, false)?;
                if (old.stage, &old.next) != (progress.stage, &progress.next) {
                    self.tell_of(self.relay_now(), false, deal)?;
                }
            }
            Report::Signature(deal_id, side, signature) => {
                let Some(mut deal) = self.ledger.deal(&deal_id)? else { return Ok(()) };
                deal.settlement.get_or_insert_default().signatures[side as usize] = Some(signature.clone());
                if let Some(tid) = deal.tid.filter(|_| side == deal.side && self.lines.contains_key(&deal.conv)) {
                    self.line(deal.conv).signatures_due.push((tid, signature));
                }
                self.save_deal(&deal, true)?;
            }
            Report::Answer(tag, deal_id, answer) => {
                let deal = self.ledger.deal(&deal_id)?.map(|deal| self.named(deal)).transpose()?;
                let guide = deal.as_ref().and_then(Deal::guide).cloned();
                self.answer(tag, answer.map(|reply| Reply { deal, guide, ..reply }));
            }
        }
        Ok(())
    }
}

/// Keeps the other side's signature, and returns whether that is news. A contract wallet's can be checked only on
/// chain, where the keeper simulates before it sends; one that we have checked is never replaced.
fn take_signature(deal: &mut Deal, typed: &str) -> bool {
    let (Ok(signature), Ok(Some(ticket)), them) =
        (typed.parse::<Bytes>(), deal.ticket(), deal.side.opposite() as usize)
    else {
        return false;
    };
    let held = &mut deal.settlement.get_or_insert_default().signatures[them];
    let is_settled =
        held.as_ref().is_some_and(|held| *held == signature || signed_by(ticket.digest(), held, ticket.wallets[them]));
    if !is_settled {
        *held = Some(signature);
    }
    !is_settled
}
