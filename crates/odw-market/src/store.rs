//! The market's database.

use std::{collections::HashMap, path::Path};

use odw_chain::{Address, Cursor};
use odw_disk::{DiskError, Format};
use odw_protocol::{Millis, market::Kind};
use odw_sql::{Json, Place, Schema, Sql, Url, values};
use serde::{Deserialize, Serialize};

use crate::{MarketError, indexer::ChainDeal, listing::Listing};

const FILE: &str = "market.db";
const SCHEMA: Schema =
    Schema { format: FORMAT, respelled: &[], tables: &["fact", "listing", "token", "ruling", "deal"] };
const FORMAT: Format = Format {
    name: "market",
    id: *b"ODWM",
    migrations: &["
        CREATE TABLE fact (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
        CREATE TABLE listing (name TEXT PRIMARY KEY, listing TEXT NOT NULL, vector BLOB NOT NULL) STRICT;
        CREATE TABLE token (hash TEXT PRIMARY KEY, wallet TEXT NOT NULL, expires_at INTEGER NOT NULL) STRICT;
        CREATE INDEX token_expiry ON token (expires_at);
        CREATE TABLE ruling (address TEXT PRIMARY KEY, ruling TEXT NOT NULL) STRICT;
        CREATE TABLE deal (name TEXT PRIMARY KEY, deal TEXT NOT NULL) STRICT"],
};

/// What the market's operator says of a wallet or a contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    /// It is vouched for. A verifier gains a bonus, and a contract's deals count.
    Verified,
    /// It is left out of every search.
    Hidden,
}

pub struct Store(Sql);

type Result<T> = std::result::Result<T, DiskError>;

fn name_of(kind: Kind, address: Address) -> String {
    format!("{kind:?} {address}")
}

impl Store {
    pub fn place(folder: &Path, url: Option<Url>) -> Place {
        url.map_or_else(|| Place::File(folder.join(FILE)), Place::Server)
    }

    pub fn open(place: &Place) -> Result<Self> {
        Sql::open(place, &SCHEMA).map(Self)
    }

    /// A connection that has failed is of no more use, so this makes another if need be.
    pub fn revive(&mut self, place: &Place) {
        if self.cursor().is_err()
            && let Ok(new) = Self::open(place)
        {
            *self = new;
        }
    }

    /// Commits all of `work`, or none.
    fn change(&self, work: impl FnOnce(&Sql) -> Result<()>) -> Result<()> {
        work(&self.0).and_then(|()| self.0.commit()).inspect_err(|_| drop(self.0.discard()))
    }

    pub fn pin_chain(&self, chain_id: u64) -> std::result::Result<(), MarketError> {
        match self.0.fact::<u64>("chain")? {
            Some(pinned) if pinned != chain_id => Err(MarketError::Setup(format!(
                "this market follows chain {pinned}, and that provider serves {chain_id}"
            ))),
            _ => Ok(self.change(|db| db.set_fact("chain", &chain_id))?),
        }
    }

    pub fn listings(&self) -> Result<Vec<Listing>> {
        self.0.rows("SELECT listing, vector FROM listing", &[], |row| {
            let vector = row.get::<Vec<u8>>(1)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
            Ok(Listing { vector, ..row.json(0)? })
        })
    }

    pub fn save(&self, listing: &Listing) -> Result<()> {
        let vector: Vec<u8> = listing.vector.iter().flat_map(|part| part.to_le_bytes()).collect();
        let sql = "INSERT INTO listing VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET listing = ?2, vector = ?3";
        self.change(|db| db.write(sql, values![name_of(listing.kind, listing.address), Json(listing), vector]))
    }

    pub fn add_token(&self, hash: &str, wallet: Address, now: Millis, expires_at: Millis) -> Result<()> {
        self.change(|db| {
            db.write("DELETE FROM token WHERE expires_at < ?1", values![now])?;
            db.write("INSERT INTO token VALUES (?1, ?2, ?3)", values![hash, Json(wallet), expires_at])
        })
    }

    pub fn holder(&self, hash: &str, now: Millis) -> Result<Option<Address>> {
        self.0.json("SELECT wallet FROM token WHERE hash = ?1 AND expires_at >= ?2", values![hash, now])
    }

    pub fn rule(&self, address: Address, ruling: Option<Ruling>) -> Result<()> {
        self.change(|db| match ruling {
            None => db.write("DELETE FROM ruling WHERE address = ?1", values![Json(address)]),
            Some(ruling) => db.write(
                "INSERT INTO ruling VALUES (?1, ?2) ON CONFLICT (address) DO UPDATE SET ruling = ?2",
                values![Json(address), Json(ruling)],
            ),
        })
    }

    pub fn rulings(&self) -> Result<HashMap<Address, Ruling>> {
        let rows = self.0.rows("SELECT address, ruling FROM ruling", &[], |row| Ok((row.json(0)?, row.json(1)?)));
        rows.map(HashMap::from_iter)
    }

    pub fn cursor(&self) -> Result<Option<Cursor>> {
        self.0.fact("cursor")
    }

    pub fn deal(&self, name: &str) -> Result<Option<ChainDeal>> {
        self.0.json("SELECT deal FROM deal WHERE name = ?1", values![name])
    }

    pub fn each_deal(&self, mut visit: impl FnMut(ChainDeal)) -> Result<()> {
        self.0.for_each("SELECT deal FROM deal", &[], |row| row.json(0).map(&mut visit))
    }

    pub fn advance(&self, deals: &HashMap<String, ChainDeal>, cursor: Cursor) -> Result<()> {
        self.change(|db| {
            for (name, deal) in deals {
                db.write(
                    "INSERT INTO deal VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET deal = ?2",
                    values![name, Json(deal)],
                )?;
            }
            db.set_fact("cursor", &cursor)
        })
    }
}
