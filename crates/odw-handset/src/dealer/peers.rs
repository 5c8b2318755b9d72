//! Who is on the other end. The directory is the relay's word, so each listing is checked and each code is pinned.

use std::collections::{BTreeMap, BTreeSet};

use odw_disk::DiskError;
use odw_protocol::{PublicKey, document::check_name, feeds::Listing};

use super::{Dealer, Output, Query, Stop};
use crate::{
    Error,
    api::{DealerView, name_of},
};

/// Names are dropped from memory beyond this many; the ledger keeps them.
const CACHE_MAX_NAMES: usize = 10_000;

#[derive(Debug, Default)]
pub struct Peers {
    names: BTreeMap<PublicKey, String>,
    asked: BTreeSet<Query>,
}

impl Peers {
    pub fn knows(&self, key: PublicKey) -> bool {
        self.names.contains_key(&key)
    }

    pub fn is_waiting(&self) -> bool {
        !self.asked.is_empty()
    }

    pub fn is_asking_about(&self, key: PublicKey) -> bool {
        self.asked.contains(&Query::Key(key))
    }
}

impl Query {
    /// What a person typed to name a dealer.
    pub(crate) fn typed(name: &str) -> Result<Self, Error> {
        let name = name.trim().to_ascii_lowercase();
        if let Ok(key) = name.parse() {
            return Ok(Self::Key(key));
        }
        check_name(&name).map_err(Error::usage)?;
        Ok(Self::Name(name))
    }
}

impl Dealer {
    pub(super) fn look_up(&mut self, query: Query) {
        if self.peers.asked.insert(query.clone()) {
            self.outputs.push(Output::Lookup(query));
        }
    }

    pub(super) fn receive_listing(
        &mut self,
        query: &Query,
        found: Result<Option<Box<Listing>>, Error>,
    ) -> Result<(), DiskError> {
        self.peers.asked.remove(query);
        let resolved = match found.map_err(Stop::Failed).and_then(|listing| self.admit_listing(query, listing)) {
            Ok(key) => Ok(key),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Answered(_) | Stop::Wait) => unreachable!("a listing is admitted or fails"),
            Err(Stop::Disk(error)) => return Err(error),
        };
        for parked in self.parked.iter_mut().filter(|parked| parked.query.as_ref() == Some(query)) {
            parked.callee = Some(resolved.clone());
        }
        Ok(())
    }

    fn admit_listing(&mut self, query: &Query, listing: Option<Box<Listing>>) -> Result<PublicKey, Stop> {
        let asked = match query {
            Query::Key(key) => key.short(),
            Query::Name(name) => name.to_ascii_uppercase(),
        };
        let listing = listing.ok_or_else(|| Error::nobody(&asked))?;
        let (name, operator) = (name_of(&listing), listing.operator.unwrap_or(listing.pk));
        let holds_up = DealerView::checked(&listing).is_some()
            && (*query == Query::Key(listing.pk) || *query == Query::Name(name.to_ascii_lowercase()));
        if !holds_up || !self.ledger.pin_code(&listing.code, operator)? {
            let cause = if holds_up { "another key than before" } else { "an entry that its keys did not sign" };
            return Err(Error::new(
                "relay_fault",
                format!("the relay's directory gives {asked} {cause}; nothing was sent"),
            )
            .into());
        }
        self.ledger.save_listing(&listing)?;
        for line in self.lines.values_mut().filter(|line| line.peer == listing.pk) {
            line.their_mandates = None;
            self.touched.extend(line.round().map(|_| line.conv)); // A new wallet link may settle a dispute.
        }
        self.remember_name(listing.pk, name);
        Ok(listing.pk)
    }

    fn remember_name(&mut self, key: PublicKey, name: String) {
        if self.peers.names.len() >= CACHE_MAX_NAMES {
            self.peers.names.clear();
        }
        self.peers.names.insert(key, name);
    }

    /// What the directory last said of a key.
    pub(super) fn dealer(&self, key: PublicKey) -> Result<Option<Box<DealerView>>, DiskError> {
        Ok(self.ledger.listing(key)?.and_then(|listing| DealerView::checked(&listing)).map(Box::new))
    }

    /// What the directory last said stops us from dealing. A stored listing was checked when it came.
    pub(super) fn own_bar(&self) -> Result<Option<&'static str>, DiskError> {
        Ok(self.ledger.listing(self.key.public())?.and_then(|listing| listing.bar()))
    }

    /// A key's checked name. An unchecked key shows as `#` and its first digits, which no code can look like.
    pub(super) fn name(&mut self, key: PublicKey) -> Result<String, DiskError> {
        if let Some(name) = self.peers.names.get(&key) {
            return Ok(name.clone());
        }
        let Some(listing) = self.ledger.listing(key)? else { return Ok(format!("#{}", key.short())) };
        self.remember_name(key, name_of(&listing));
        Ok(name_of(&listing))
    }
}
