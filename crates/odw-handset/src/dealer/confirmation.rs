//! From a good hit to a confirmed deal. The handset signs only terms that it would have written itself.

use odw_disk::DiskError;
use odw_protocol::{
    Confirmation, ConvId, Done, Json, JsonError, Millis, Round, Signature, object,
    terms::{Bargain, Difference, deal_id},
    verb::Verb,
};

use super::{Dealer, Stop};
use crate::{
    Error,
    api::{Deal, DealStatus, Happening, Outcome, Reply, Untrusted},
};

/// A hit that is still unconfirmed after this long is flagged.
const FLAG_AFTER_MS: Millis = 30_000;

impl Dealer {
    fn bargain(&self, conv: ConvId, round: &Round) -> Bargain {
        let line = &self.lines[&conv];
        let bargain = Bargain::of(line.transcript.as_ref().expect("a line with a round has a transcript"), round);
        Bargain {
            wallets: bargain.product.as_ref().and_then(|_| self.wallets(line.peer, round.side_of(line.us))),
            ..bargain
        }
    }

    /// Their DONE in the open round.
    fn their_done(&self, conv: ConvId) -> Option<(&Round, &Done)> {
        let (line, round) = (&self.lines[&conv], self.lines[&conv].round()?);
        Some((round, round.dones[line.us.other() as usize].as_ref()?))
    }

    pub(super) fn record_hit(&mut self, conv: ConvId, ours: bool) -> Result<(), DiskError> {
        let last_n = self.lines[&conv]
            .transcript
            .as_ref()
            .and_then(|transcript| transcript.conversation().last_n(self.key.public()));
        // With no risk on the line, this is an old deal that a restored ledger is learning of.
        let is_ours_now = !self.lines[&conv].risks.is_empty();
        self.line(conv).release_at_hit(last_n.unwrap_or(0));
        let line = &self.lines[&conv];
        let Some(round) = line.round() else { return Ok(()) };
        let deal = Deal {
            agent: self.ward_of(line),
            deal_id: deal_id(conv, round.hit.seq),
            tid: None,
            status: DealStatus::Agreed,
            conv,
            hit_seq: round.hit.seq,
            transcript_hash: round.hit.chain,
            confirm_seq: None,
            settlement: None,
            at: round.hit.rts,
            booked_at: if is_ours_now { self.now } else { round.hit.rts.min(self.now) },
            side: round.side_of(line.us),
            // We quote and hit only amounts that we can hold.
            qty: round.quoted.quote.qty.amount().unwrap_or_default(),
            instrument: line.named_instrument().map(|name| name.to_string()).unwrap_or_default(),
            price: round.price.amount().unwrap_or_default(),
            with: String::new(),
            counterparty: line.peer,
            untrusted_text: Untrusted {
                product: round.quoted.quote.product.as_ref().map(Json::to_string),
                ..Untrusted::default()
            },
        };
        self.spend_quote(&deal)?;
        self.book(deal.at, ours, deal)
    }

    /// Saves a deal, and tells of it.
    pub(super) fn book(&mut self, at: Millis, ours: bool, deal: Deal) -> Result<(), DiskError> {
        self.save_deal(&deal, true)?;
        self.tell_of(at, ours, deal)
    }

    pub(super) fn tell_of(&mut self, at: Millis, ours: bool, deal: Deal) -> Result<(), DiskError> {
        self.note(deal.conv, Happening::Deal, ours, at, |event| {
            event.counterparty = deal.counterparty;
            event.deal = Some(deal);
        })
    }

    pub(super) fn review_done(&mut self, conv: ConvId) -> Result<(), DiskError> {
        let Some((round, done)) = self.their_done(conv) else { return Ok(()) };
        let differences = differences(&self.bargain(conv, round), &done.terms);
        match self.ledger.deal(&deal_id(conv, round.hit.seq))? {
            Some(mut deal)
                if !differences.is_empty() && deal.agent.is_none() && deal.status != DealStatus::WrittenOff =>
            {
                (deal.status, deal.untrusted_text.differences) = (DealStatus::Disputed, differences);
                self.look_up(super::Query::Key(deal.counterparty));
                self.book(self.relay_now(), false, deal)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn record_confirmation(
        &mut self,
        conv: ConvId,
        confirmation: &Confirmation,
        ours: bool,
        wallet_signature: Option<&str>,
    ) -> Result<(), DiskError> {
        let Some((round, terms)) = &confirmation.clear else { return Ok(()) };
        let Some(mut deal) = self.ledger.deal(&deal_id(conv, round.hit.seq))? else { return Ok(()) };
        (deal.status, deal.tid) = (DealStatus::Confirmed, Some(confirmation.tid));
        deal.confirm_seq = Some(self.lines[&conv].head_seq());
        deal.untrusted_text.differences = differences(&self.bargain(conv, round).with_wallets_of(terms), terms);
        deal.untrusted_text.terms = Some(terms.clone());
        self.line(conv).risks.retain(|(frame, _)| frame.is_some());
        if deal.agent.is_none() {
            self.start_settling(&mut deal, ours, wallet_signature);
        }
        self.book(self.relay_now(), ours, deal)
    }

    /// The quoter sends DONE, and whoever gets a DONE that matches the hit confirms it. A hit that stays unconfirmed
    /// is flagged.
    pub(super) fn confirm_automatically(&mut self, conv: ConvId) -> Result<(), DiskError> {
        let line = &self.lines[&conv];
        let Some(round) = line.round() else { return Ok(()) };
        let id = deal_id(conv, round.hit.seq);
        let (is_closed, is_quoter) = (line.is_closed(), round.taker != line.us);
        let left = (round.hit.rts + FLAG_AFTER_MS).saturating_sub(self.relay_now());
        let may_act = !is_closed
            && line.ward.is_none()
            && !self.settings.manual_confirm
            && self.fault.is_none()
            && self.is_current(conv);
        let restates = match may_act.then(|| self.send_confirm(conv, false)) {
            Some(Err(Stop::Disk(error))) => return Err(error),
            // A DONE can be padded until no CONFIRM of it fits.
            Some(Err(Stop::Failed(error))) => is_quoter || error.code == "too_large",
            _ => false,
        };
        if restates {
            // It fails only if our DONE is already out, or there is nothing that we would sign.
            let _ = self.send_done(conv);
        }
        let Some(mut deal) = self.ledger.deal(&id)? else { return Ok(()) };
        if deal.status != DealStatus::Agreed {
            Ok(())
        } else if is_closed || left == 0 && self.is_current(conv) {
            deal.status = DealStatus::Unconfirmed;
            self.book(self.relay_now(), false, deal)
        } else {
            if left > 0 {
                self.wake_at(self.now + left, conv);
            }
            Ok(())
        }
    }

    pub(super) fn send_done(&mut self, conv: ConvId) -> Result<Signature, Error> {
        let line = &self.lines[&conv];
        let round =
            line.round().ok_or_else(|| Error::new("wrong_state", "no deal is agreed on this line; see `odw deals`"))?;
        if round.dones[line.us as usize].is_some() || line.is_sending(Verb::Done) || line.is_sending(Verb::Confirm) {
            return Err(Error::new("wrong_state", "your terms are already out; it is for them to confirm"));
        }
        let terms = self.bargain(conv, round).terms().map_err(|error| Error::new("bad_terms", error))?;
        self.send(conv, Verb::Done, object! {"terms": terms}, None)
    }

    pub(super) fn send_confirm(&mut self, conv: ConvId, accept_differences: bool) -> Result<Signature, Stop> {
        let wrong_state = |message| Error::new("wrong_state", message);
        let (round, done) =
            self.their_done(conv).ok_or_else(|| wrong_state("they have sent no DONE; `odw done` sends yours"))?;
        if self.lines[&conv].is_sending(Verb::Confirm) {
            return Err(wrong_state("your CONFIRM is already out").into());
        }
        if !accept_differences && !differences(&self.bargain(conv, round), &done.terms).is_empty() {
            let deal = deal_id(conv, round.hit.seq);
            let message = format!(
                "their DONE differs from the quote that was hit, so nothing was signed. `odw deals {deal}` shows how; \
                 `odw done` sends the right terms, and `odw confirm --accept-differences` signs theirs"
            );
            return Err(Error::new("terms_differ", message).into());
        }
        let (line, tid) = (&self.lines[&conv], round.tid(conv, done));
        // With our own DONE out, either could become the deal, so the wallet waits to see which does.
        let is_only_done = round.dones[line.us as usize].is_none() && !line.is_sending(Verb::Done);
        let mut deal = self.ledger.deal(&deal_id(conv, round.hit.seq))?.filter(|_| is_only_done);
        let evm_sig =
            deal.as_mut().and_then(|deal| self.sign_ticket(deal, &done.terms, tid).ok()?).map(|sig| sig.to_string());
        let (terms, is_signed) = (Json::Verbatim(done.terms.clone()), evm_sig.is_some());
        let body = object! {"terms": terms, "transcript_hash": round.hit.chain, "tid": tid, "evm_sig": evm_sig};
        let sig = self.send(conv, Verb::Confirm, body, None)?;
        deal.filter(|_| is_signed).map(|deal| self.ledger.save_deal(&deal)).transpose()?;
        Ok(sig)
    }

    /// Stops counting an unconfirmed hit, and hangs up on its line so that it cannot be confirmed later.
    pub(super) fn write_off(&mut self, deal: Deal) -> Result<Option<Deal>, DiskError> {
        if !matches!(deal.status, DealStatus::Unconfirmed | DealStatus::Disputed) {
            return Ok(None);
        }
        if self.lines.get(&deal.conv).is_some_and(|line| !line.is_closed() && line.ward.is_none()) {
            let _ = self.send(deal.conv, Verb::End, object! {}, None);
        }
        let deal = Deal { status: DealStatus::WrittenOff, ..deal };
        self.book(self.relay_now(), true, deal.clone()).map(|()| Some(deal))
    }

    /// The reply that reports a deal.
    pub(super) fn dealt(&mut self, deal: Deal) -> Result<Reply, DiskError> {
        let deal = self.named(deal)?;
        Ok(Reply { outcome: Outcome::Dealt, deal: Some(deal.clone()), ..Reply::ok(deal) })
    }

    pub(super) fn named(&mut self, deal: Deal) -> Result<Deal, DiskError> {
        Ok(Deal { with: self.name(deal.counterparty)?, ..deal })
    }

    /// The one deal whose id starts as typed.
    pub(super) fn find_deal(&mut self, typed: &str) -> Result<Deal, Stop> {
        let prefix = typed.trim().trim_start_matches("0x").to_ascii_lowercase();
        let mut found = match self.ledger.deal(&prefix)? {
            Some(deal) => vec![deal],
            None if prefix.is_empty() => Vec::new(),
            None => self.ledger.deals_named(&prefix)?,
        };
        match (found.pop(), found.is_empty()) {
            (Some(deal), true) => Ok(self.named(deal)?),
            (Some(_), false) => {
                Err(Error::new("ambiguous", format!("several deals start with {prefix}; type more of the id")).into())
            }
            (None, _) => {
                Err(Error::new("no_such_deal", format!("no deal starts with `{prefix}`; `odw deals` lists them"))
                    .into())
            }
        }
    }
}

fn differences(bargain: &Bargain, terms: &str) -> Vec<Difference> {
    let unreadable =
        |error: JsonError| Difference { field: "terms".into(), agreed: Some(error.0), stated: Some(terms.into()) };
    bargain.differences(terms).unwrap_or_else(|error| vec![unreadable(error)])
}
