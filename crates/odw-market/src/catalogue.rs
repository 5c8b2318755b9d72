//! Every listing in memory, with a keyword index that is rebuilt at each start.

use std::collections::HashMap;

use odw_chain::Address;
use odw_disk::DiskError;
use odw_protocol::market::Kind;
use rusqlite::{Connection, params};

use crate::listing::Listing;

/// Words that match almost every listing, and so cost the most time while saying the least.
const COMMON_WORDS: &str =
    "a an and are at be by can for from i in is it me my need of on or some someone that the this to want who with";
/// They are part of a word to FTS5.
const COMBINING_ACCENTS: std::ops::RangeInclusive<char> = '\u{300}'..='\u{36f}';
const QUERY_MAX_WORDS: usize = 32;

pub struct Catalogue {
    pub listings: Vec<Listing>,
    places: HashMap<(Kind, Address), usize>,
    /// One table of each kind, so that a word is as rare as it is among its rivals.
    keywords: Connection,
}

impl Catalogue {
    pub fn new(listings: Vec<Listing>) -> Result<Self, DiskError> {
        let keywords = Connection::open_in_memory()?;
        for kind in [Kind::Trader, Kind::Contract, Kind::Verifier] {
            keywords.execute_batch(&format!(
                "CREATE VIRTUAL TABLE {kind:?} USING fts5(text, tokenize = 'porter unicode61')"
            ))?;
        }
        let mut catalogue = Self { listings: Vec::new(), places: HashMap::new(), keywords };
        catalogue.keywords.execute_batch("BEGIN")?;
        listings.into_iter().try_for_each(|listing| catalogue.put(listing))?;
        catalogue.keywords.execute_batch("COMMIT")?;
        Ok(catalogue)
    }

    pub fn get(&self, kind: Kind, address: Address) -> Option<&Listing> {
        self.places.get(&(kind, address)).map(|place| &self.listings[*place])
    }

    pub fn contracts_of(&self, owner: Address) -> impl Iterator<Item = Address> {
        self.listings
            .iter()
            .filter(move |listing| listing.kind == Kind::Contract && listing.owner == owner)
            .map(|listing| listing.address)
    }

    pub fn put(&mut self, listing: Listing) -> Result<(), DiskError> {
        let place = *self.places.entry((listing.kind, listing.address)).or_insert(self.listings.len());
        let text = if listing.is_shown() { listing.text() } else { String::new() };
        let sql = format!("INSERT OR REPLACE INTO {:?} (rowid, text) VALUES (?1, ?2)", listing.kind);
        match self.listings.get_mut(place) {
            Some(old) => *old = listing,
            None => self.listings.push(listing),
        }
        Ok(self.keywords.prepare_cached(&sql)?.execute(params![place, text]).map(drop)?)
    }

    /// The BM25 score of each listing that shares a word with the query, by its place.
    pub fn keyword_scores(&self, kind: Kind, query: &str) -> Result<HashMap<usize, f32>, DiskError> {
        let query = query.to_lowercase();
        let is_telling = |word: &&str| !word.is_empty() && !COMMON_WORDS.split(' ').any(|common| common == *word);
        // Each word is quoted and holds only letters, accents and digits, so none can be read as FTS5 syntax.
        let words: Vec<_> = query
            .split(|c: char| !c.is_alphanumeric() && !COMBINING_ACCENTS.contains(&c))
            .filter(is_telling)
            .take(QUERY_MAX_WORDS)
            .map(|word| format!("\"{word}\""))
            .collect();
        if words.is_empty() {
            return Ok(HashMap::new());
        }
        let mut statement = self
            .keywords
            .prepare_cached(&format!("SELECT rowid, -bm25({kind:?}) FROM {kind:?} WHERE {kind:?} MATCH ?1"))?;
        Ok(statement
            .query_map([words.join(" OR ")], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?)
    }
}
