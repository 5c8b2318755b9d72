//! What a mandate allows: ours, and that of an agent on the other end.

use odw_protocol::{
    Amount, ConvId, Millis,
    document::{Document, Mandate},
};

use super::{
    Dealer, Query, Stop,
    limits::{refused, within},
};
use crate::api::Instrument;

const MANDATE_RECHECK_MS: Millis = 2_000;

/// Checks what a mandate says of an instrument. `whose` is `mandate` or `their_mandate`.
pub(super) fn check_instrument(whose: &str, mandate: &Mandate, instrument: &str, now: Millis) -> Result<(), Stop> {
    if now > mandate.valid_until {
        Err(refused(whose, format!("the mandate ended at {}", odw_protocol::text::utc(mandate.valid_until))))
    } else if !mandate.instruments.iter().any(|allowed| allowed == "*" || allowed == instrument) {
        Err(refused(
            if whose == "mandate" { "instrument" } else { whose },
            format!(
                "the mandate does not cover {}",
                if instrument.is_empty() { Instrument::UNNAMED } else { instrument }
            ),
        ))
    } else {
        Ok(())
    }
}

pub(super) fn check_notional(
    name: &str,
    mandate: &Mandate,
    instrument: &str,
    usd: Option<Amount>,
) -> Result<Amount, Stop> {
    let usd = usd.ok_or_else(|| refused(name, format!("this deal in {instrument} cannot be valued in USD")))?;
    within(name, "this deal is worth", usd, mandate.max_notional_usd.amount().unwrap_or_default(), "USD").map(|()| usd)
}

impl Dealer {
    /// The mandates that a counterparty is under: the one that it showed, and the directory's. A desk has none.
    fn their_mandates(&mut self, conv: ConvId) -> Result<Vec<Mandate>, Stop> {
        let (line, peer) = (&self.lines[&conv], self.lines[&conv].peer);
        if let Some((checked, asked_at)) = line.their_mandates.clone() {
            // A mandate can be revoked or renewed during a call.
            if !checked.is_empty() && self.now >= asked_at + MANDATE_RECHECK_MS {
                self.look_up(Query::Key(peer));
            }
            return Ok(checked);
        }
        let shown =
            line.transcript.as_ref().and_then(|transcript| transcript.greeting(line.us.other())?.mandate.clone());
        let Some(listing) = self.ledger.listing(peer)? else {
            self.look_up(Query::Key(peer));
            return Err(refused(
                "their_mandate",
                "the directory has not told us who they are, so their authority is unknown",
            ));
        };
        if listing.revoked {
            self.look_up(Query::Key(peer));
            return Err(refused("their_mandate", "their mandate is revoked"));
        }
        let verify = |signed| Mandate::verify(&signed).ok().filter(|mandate| mandate.agent_pk == peer);
        let mandates: Option<Vec<_>> = shown.into_iter().chain(listing.mandate).map(verify).collect();
        let mut mandates = mandates
            .ok_or_else(|| refused("their_mandate", "the mandate that they show is not theirs, or is not signed"))?;
        mandates.retain(|mandate| mandate.operator_pk != peer);
        Ok(self.lines.get_mut(&conv).expect("it was just read").their_mandates.insert((mandates, self.now)).0.clone())
    }

    /// An agent's deal beyond its mandate might not bind its operator, so we do not make one with it.
    pub(super) fn check_their_mandate(
        &mut self,
        conv: ConvId,
        instrument: &str,
        usd: Option<Amount>,
    ) -> Result<(), Stop> {
        let (mut mandates, now) = (self.their_mandates(conv)?, self.relay_now());
        if mandates.iter().any(|mandate| now <= mandate.valid_until) {
            mandates.retain(|mandate| now <= mandate.valid_until);
        }
        let check = |mandate| {
            check_instrument("their_mandate", mandate, instrument, now)
                .and_then(|()| check_notional("their_mandate", mandate, instrument, usd))
        };
        // It may have been renewed since the call, which the next try will see.
        mandates
            .iter()
            .try_for_each(|mandate| check(mandate).map(drop))
            .inspect_err(|_| self.look_up(Query::Key(self.lines[&conv].peer)))
    }
}
