//! `odw settle`: a person looks at a deal's next step, sends it, or brings signatures that were made elsewhere.

use std::time::Duration;

use odw_chain::{B256, Bytes, Phase, Ticket, Transaction, contracts::CollarDealV2::settleAgreedCall};
use odw_protocol::{Side, Tid};

use super::{
    keeper::{Case, Keeper, Report, STEP_MAX_SENDS},
    plan::Move,
};
use crate::{
    Error,
    api::{Deal, NextStep, Outcome, Reply, Settle},
};

/// How long `--send` waits for each transaction.
const MINING_PATIENCE: Duration = Duration::from_secs(30);

/// How often, and at what intervals, we look for the effect of a step before we take it to have failed.
const PROVIDER_LAG: (u32, Duration) = (10, Duration::from_millis(500));

impl Keeper {
    /// Shows the next step or, when told to, sends every step that is possible now.
    pub(super) async fn settle_by_hand(&mut self, deal: &Deal, asked: &Settle) -> Result<Reply, Error> {
        let tid = self.adopt(deal)?;
        self.case(tid).progress.finished = false;
        if asked.price.is_none() {
            for (side, signature) in [(deal.side, &asked.signature), (deal.side.opposite(), &asked.their_signature)] {
                let Some(signature) = signature else { continue };
                let signature = self.checked(tid, side, self.cases[&tid].ticket.digest(), signature).await?;
                self.case(tid).signatures[side as usize] = Some(signature.clone());
                self.report(Report::Signature(deal.deal_id.clone(), side, signature.clone())).await;
            }
        }
        let (mut sent, mut is_insisting, mut just_mined) = (Vec::new(), false, None::<(Transaction, u32)>);
        loop {
            let (head, is_clear) = self.look().await?;
            let mut planned = self.review(tid, &head).await;
            if let Some(price) = asked.price.filter(|_| sent.is_empty()) {
                match self.agree_price(tid, Ticket::price_units(price.0)?, asked).await? {
                    Ok(settling) => planned = Ok(Some(settling)),
                    Err(half_signed) => return Ok(half_signed),
                }
            }
            let case = self.case(tid);
            if asked.send && case.is_unfunded(&head) {
                if is_insisting && !case.progress.insisted {
                    return Err(Error::new(
                        "chain",
                        "they used your approval to open another deal that you have signed; run this again to fund this one too",
                    ));
                }
                is_insisting = true;
                (case.progress.insisted, case.progress.authorised, case.progress.was_authorised) = (true, true, true);
            }
            let summary =
                |next: &str| sent.iter().map(|what| format!("Sent: {what}. ")).collect::<String>() + next + ".";
            let Some(Move { what, call, .. }) = planned? else {
                let Case { progress, is_blocked, .. } = &self.cases[&tid];
                let is_stuck = *is_blocked && asked.send;
                return if is_stuck {
                    Err(Error::new("chain", summary(&progress.next)))
                } else {
                    Ok(Reply::ok(summary(&progress.next)))
                };
            };
            // A provider can count a transaction as mined before its latest block shows that.
            if let Some((_, looks @ 1..)) = just_mined.as_mut().filter(|(last, _)| *last == call) {
                *looks -= 1;
                tokio::time::sleep(PROVIDER_LAG.1).await;
                continue;
            }
            if !asked.send || sent.len() >= STEP_MAX_SENDS as usize {
                let cost = self.rpc.estimate(self.address, &call).await?;
                let how = if self.sender.is_some() { "--send sends it" } else { "Send it from your wallet" };
                let message = summary(&format!(
                    "Next: {what}, for {} gas and at most {} of the chain's coin. {how}",
                    cost.gas,
                    cost.most()
                ));
                let step = NextStep {
                    what,
                    to: call.to.to_string(),
                    data: call.data.to_string(),
                    value: call.value.to_string(),
                    gas: cost.gas,
                    max_cost: cost.most(),
                };
                return Ok(Reply { step: Some(step), ..Reply::ok(message) });
            }
            if is_clear || self.sender.is_none() {
                just_mined = Some((call.clone(), PROVIDER_LAG.0));
                let hash = self.send(tid, call).await?;
                sent.push(format!("{what} ({hash})"));
            }
            if let Some(sender) = &self.sender
                && !sender.mined(MINING_PATIENCE).await?
            {
                let message = sent.iter().map(|what| format!("Sent: {what}. ")).collect::<String>();
                let message = message + "A transaction is not mined yet; the keeper sees it through.";
                return Ok(Reply::not(Outcome::Unknown, "not_mined", message));
            }
        }
    }

    /// The signature in the form that the contract takes, if that side's wallet made it.
    async fn checked(&self, tid: Tid, side: Side, digest: B256, signature: &Bytes) -> Result<Bytes, Error> {
        let wallet = self.cases[&tid].ticket.wallets[side as usize];
        let signature = odw_chain::as_contracts_take_it(digest, signature, wallet);
        let is_good = self.rpc.accepts(wallet, digest, &signature).await?;
        if is_good {
            Ok(signature)
        } else {
            Err(Error::new("bad_signature", format!("wallet {wallet} did not sign this; nothing was sent")))
        }
    }

    /// The step that settles at an agreed price or, until we hold both signatures, the reply that gives ours.
    async fn agree_price(&self, tid: Tid, price: u128, asked: &Settle) -> Result<Result<Move, Reply>, Error> {
        let Case { ticket, side, position, .. } = &self.cases[&tid];
        let fields = ticket.collar().filter(|_| position.phase == Phase::Active).cloned();
        let fields = fields.ok_or_else(|| {
            Error::new("wrong_state", "only a funded, unsettled collar can settle at an agreed price")
        })?;
        let (digest, shown) = (ticket.agreed_price_digest(price), Ticket::price_of(price).as_price());
        let own = self.sender.as_ref().map(|sender| sender.wallet().sign(digest).as_bytes().into());
        let ours = asked
            .signature
            .clone()
            .or(own)
            .ok_or_else(|| Error::usage("your wallet must sign the price: add --typed-data, then --signature"))?;
        let ours = self.checked(tid, *side, digest, &ours).await?;
        let Some(theirs) = asked.their_signature.clone() else {
            let units = ticket.payouts(price).unwrap_or_default()[*side as usize];
            let paid = self.chain.show(odw_chain::Deposit { units, ..ticket.deposits[*side as usize] });
            let message = format!(
                "At {shown} you get {paid}. Whoever holds this signature can settle there at any time, so give it only if you agree: \
                 odw settle {} --price {shown} --their-signature {ours} --send",
                tid.short()
            );
            return Ok(Err(Reply { signature: Some(ours.to_string()), ..Reply::ok(message) }));
        };
        let theirs = self.checked(tid, side.opposite(), digest, &theirs).await?;
        let (buyer, seller) = if *side == Side::Buy { (ours, theirs) } else { (theirs, ours) };
        let call = Transaction::call(ticket.contract, &settleAgreedCall::from((fields, price, buyer, seller)));
        Ok(Ok(Move {
            what: format!("settle at the agreed price of {shown}"),
            call,
            is_theirs_first: false,
            needs_a_person: false,
        }))
    }
}
