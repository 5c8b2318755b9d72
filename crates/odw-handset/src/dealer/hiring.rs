//! The dealer's part in hired work: one verifier's quote makes one deal, and a stopped agent gives nothing away.

use odw_disk::DiskError;
use odw_protocol::{
    Side,
    terms::{Layout, Product},
};

use super::{ClientId, Dealer, Output, Stop, Tag};
use crate::{
    Error,
    api::{Action, Deal, Outcome, Reply, TaskAct},
    settlement::{Errand, required},
    tasks::CLERK,
};

/// The name under which the ledger notes that a task's verifier quote has made a deal.
fn spent(product: &Product) -> Option<String> {
    let Layout::Task(task) = product.layout() else { return None };
    Some(format!("quote:{}:{}", task.quote.verifier.to_ascii_lowercase(), task.quote.nonce))
}

impl Dealer {
    pub(super) fn spend_quote(&self, deal: &Deal) -> Result<(), DiskError> {
        spent(&deal.product()).map_or(Ok(()), |name| self.ledger.set_fact(&name, &deal.deal_id))
    }

    /// A second deal on one quote would bind us, and could never be funded. A hire that is repeated gets the first.
    pub(super) fn check_quote_is_unspent(&mut self, product: &Product, client: ClientId) -> Result<(), Stop> {
        let Some(name) = spent(product) else { return Ok(()) };
        match self.ledger.deal(&self.ledger.fact::<String>(&name)?)? {
            None => Ok(()),
            Some(deal) if client == CLERK && deal.product() == *product => {
                Err(Reply { repeated: true, ..self.dealt(deal)? }.into())
            }
            Some(deal) => {
                let message = format!("the verifier's quote was used for deal {}. Nothing was signed", deal.short_id());
                Err(Error::new("quote_used", message).into())
            }
        }
    }

    pub(super) fn start_task_act(&mut self, tag: Tag, act: &TaskAct) -> Result<(), Stop> {
        let deal = self.find_deal(&act.tid)?;
        if spent(&deal.product()).is_none() {
            return Err(Error::new("no_task", "this deal is not a task; `odw deals` shows it").into());
        }
        if deal.agent.is_some() {
            return Err(Error::new("no_task", "this is an agent's task, and its own handset sees it through").into());
        }
        if deal.tid.is_none() {
            return Err(Error::new("wrong_state", "this deal is not confirmed yet; see `odw deals`").into());
        }
        required(self.settings.chain.as_ref())?;
        self.settings.linked_wallet()?;
        self.check_reachable(&deal)?;
        if let Some(agent) = &self.agent {
            let refuse = |code, why: &str| Reply {
                guide: deal.guide().cloned(),
                ..Reply::not(Outcome::Refused, code, format!("REFUSED: {why}. Nothing was sent."))
            };
            if agent.is_stopped() && matches!(act.action, Action::Pay | Action::Propose | Action::Agree) {
                return Err(refuse(
                    "halted",
                    "a halted or revoked agent neither pays nor splits; its keeper still guards each deadline",
                )
                .into());
            }
            if act.action == Action::Verify && deal.side == Side::Sell {
                return Err(refuse(
                    "escrow",
                    "a worker's limits cover no verifier's fee, and the hirer's silence pays you anyway",
                )
                .into());
            }
        }
        self.outputs.push(Output::Keeper(Errand::Act(tag, Box::new(deal), act.clone())));
        Ok(())
    }
}
