//! Several identical nodes on one PostgreSQL journal.
//!
//! Every node holds every open conversation in memory, and decides with the same code as a lone relay. To decide a
//! batch it takes the journal's lock, reads the bulletins that other nodes have left, and leaves its own in the same
//! commit. So there is one order of all decisions, and the database is the only thing that nodes talk to.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use odw_disk::DiskError;
use odw_protocol::{ConvId, Conversation, Millis, Party, PublicKey, message::Presence};
use odw_sql::{Json, Place, values};
use serde::{Deserialize, Serialize};

use super::{Exchange, Line};
use crate::{
    journal::{Journal, LogId, NodeId, Quoters},
    outbox::Item,
};

/// A node that has not read a bulletin by this age has long since lost its connection.
const BULLETIN_LASTS_MS: Millis = 30_000;
const REJOIN_EVERY_MS: Millis = 200;
const DATABASE_TIME: &str = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)";
/// Each live node holds the advisory lock with this number and its own.
const ALIVE: u64 = 0x4f44_574e;

/// What a node needs in order to join.
pub struct Joining {
    pub journal: Place,
    /// Called when another node has left a bulletin.
    pub wake: Arc<dyn Fn() + Send + Sync>,
    /// Told the database's time, which is relay time.
    pub set_time: Box<dyn Fn(Millis) + Send>,
}

#[derive(Serialize, Deserialize)]
pub enum Change {
    /// The writer is new, and knows nothing that is not in the journal.
    Joined,
    /// This bulletin lists every key that has a socket on the writer's node.
    Seats,
    /// A conversation's new state, and the log row and rate window of each new frame.
    Line(Box<Conversation>, Quoters, Vec<(LogId, usize)>),
    /// A message for these keys. It is left out if none of them has a socket on another node.
    Notice(Vec<(PublicKey, bool)>, Option<String>),
    /// Whether a key has a socket on the writer's node.
    Seated(PublicKey, bool),
    Away(PublicKey, bool),
    Called(PublicKey),
    Subscriber(PublicKey),
}

#[derive(Serialize, Deserialize)]
struct Bulletin {
    node: NodeId,
    last: LogId,
    shipped: LogId,
    changes: Vec<Change>,
}

pub struct Cluster {
    joining: Joining,
    node: NodeId,
    peers: BTreeSet<NodeId>,
    /// Those that have not yet said who is seated there, so that anyone may be.
    unheard: BTreeSet<NodeId>,
    /// The last bulletin read or written.
    read: u64,
    told_shipped: LogId,
    is_locked: bool,
    /// Whether a node has joined that must be told who is seated here.
    owes_seats: bool,
    tried_at: Millis,
    changes: Vec<Change>,
    touched: HashMap<ConvId, Vec<(LogId, usize)>>,
}

impl Cluster {
    pub fn new(joining: Joining) -> Self {
        let (peers, unheard, changes, touched) = Default::default();
        Self {
            joining,
            node: 0,
            peers,
            unheard,
            read: 0,
            told_shipped: 0,
            is_locked: false,
            owes_seats: false,
            tried_at: 0,
            changes,
            touched,
        }
    }
}

/// The nodes that are connected to a PostgreSQL journal.
pub fn live_nodes(journal: &odw_sql::Sql) -> Result<BTreeSet<NodeId>, DiskError> {
    let sql = "SELECT CAST(objid AS BIGINT) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2
               AND CAST(classid AS BIGINT) = ?1 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    journal.rows(sql, values![ALIVE], |row| row.get(0)).map(BTreeSet::from_iter)
}

impl Journal {
    /// Relay time, for one who is not yet a node. It is the database's if that is shared, and otherwise our `own`.
    pub fn time(&self, own: Millis) -> Result<Millis, DiskError> {
        let shared = if self.db.is_shared() { self.db.value(&format!("SELECT {DATABASE_TIME}"), &[])? } else { None };
        Ok(shared.unwrap_or(own))
    }
}

impl Exchange {
    pub(super) fn node(&self) -> NodeId {
        self.cluster.as_ref().map_or(0, |cluster| cluster.node)
    }

    pub(super) fn has_peers(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| !cluster.peers.is_empty())
    }

    pub(super) fn knows_all_seats(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.unheard.is_disjoint(&cluster.peers))
    }

    pub fn nodes(&self) -> usize {
        1 + self.cluster.as_ref().map_or(0, |cluster| cluster.peers.len())
    }

    /// Adds to this batch's bulletin.
    pub(super) fn share(&mut self, change: impl FnOnce() -> Change) {
        if let Some(cluster) = self.cluster.as_mut().filter(|cluster| !cluster.peers.is_empty()) {
            cluster.changes.push(change());
        }
    }

    /// Notes that a conversation has changed, perhaps by a frame.
    pub(super) fn touch(&mut self, conv: ConvId, frame: Option<(LogId, usize)>) {
        if let Some(cluster) = &mut self.cluster {
            cluster.touched.entry(conv).or_default().extend(frame);
        }
    }

    pub(super) fn unsaved(&self) -> HashSet<ConvId> {
        self.cluster.iter().flat_map(|cluster| cluster.touched.keys().copied()).collect()
    }

    /// Takes a new identity, and loads the journal under its lock.
    pub(super) fn join(&mut self) -> Result<(), DiskError> {
        let (db, cluster) = (&self.journal.db, self.cluster.as_mut().expect("only a node joins"));
        db.begin()?;
        let (node, wake) = (db.fact("nodes")?.unwrap_or(0) % 2_000_000_000 + 1, Arc::clone(&cluster.joining.wake));
        db.set_fact("nodes", &node)?;
        db.write("SELECT pg_advisory_lock(?1, ?2)", values![ALIVE, node])?;
        db.listen(
            "odw_bulletin",
            Box::new(move |writer| {
                if writer.parse() != Ok(node) {
                    wake()
                }
            }),
        )?;
        (cluster.node, cluster.read) = (node, db.value("SELECT max(id) FROM bulletin", &[])?.unwrap_or(0));
        (cluster.changes, cluster.touched, cluster.peers) = (vec![Change::Joined], HashMap::new(), BTreeSet::new());
        self.seats.clear();
        if self.journal.db.fact(crate::journal::IS_BACKUP)? == Some(true) {
            self.progress.fork(&self.journal)?;
        }
        self.catch_up(true)?;
        self.load()?;
        self.count_nodes()?;
        self.cluster.iter_mut().for_each(|cluster| cluster.unheard.clone_from(&cluster.peers));
        self.kill_orphaned_quotes()?;
        // A lone relay lets rows lag behind the log. Nodes never do.
        for (.., conv) in std::mem::take(&mut self.lagging) {
            self.line(conv).lagging = false;
            self.touch(conv, None);
        }
        self.publish().and_then(|()| self.journal.commit())
    }

    /// After any failure, nobody knows what was stored or missed. So this node's clients are sent away to resume, and
    /// it joins again as a new one.
    pub(super) fn rejoin(&mut self) -> Result<(), DiskError> {
        self.leaving.extend(self.seats.drain().flat_map(|(_, seat)| seat.sockets));
        self.progress.set_leads(false);
        let cluster = self.cluster.as_mut().expect("only a node joins");
        if cluster.tried_at.abs_diff(self.now) < REJOIN_EVERY_MS {
            return Err(DiskError::at("the journal", "it is still down"));
        }
        cluster.tried_at = self.now;
        // The old connection may hold the lock that the new one needs.
        let _ = self.journal.discard();
        self.journal = Journal::open(&cluster.joining.journal)?;
        self.join()
    }

    /// Reads what other nodes have done. With `decides`, none can do more until our commit.
    pub(super) fn catch_up(&mut self, decides: bool) -> Result<(), DiskError> {
        let Some(cluster) = &mut self.cluster else { return Ok(()) };
        cluster.is_locked = decides;
        if decides {
            self.journal.db.begin()?;
        }
        let sql = &format!(
            "SELECT {DATABASE_TIME}, id, at, bulletin FROM (SELECT 1) AS one LEFT JOIN bulletin ON id > ?1 ORDER BY id"
        );
        let rows = self.journal.db.rows(sql, values![cluster.read], |row| {
            let bulletin =
                row.get::<Option<u64>>(1)?.map(|id| Ok::<_, DiskError>((id, row.get(2)?, row.json::<Bulletin>(3)?)));
            Ok((row.get(0)?, bulletin.transpose()?))
        })?;
        self.now = rows.last().map_or(self.now, |(now, _)| *now);
        (cluster.joining.set_time)(self.now);
        for (id, at, bulletin) in rows.into_iter().filter_map(|(_, bulletin)| bulletin) {
            let cluster = self.cluster.as_mut().expect("it was just there");
            if id != std::mem::replace(&mut cluster.read, id) + 1 {
                return Err(DiskError::at("the journal", "this node has missed a bulletin"));
            }
            cluster.peers.insert(bulletin.node);
            cluster.told_shipped = cluster.told_shipped.max(bulletin.shipped);
            self.journal.follow(bulletin.last);
            self.progress.raise_shipped(bulletin.shipped);
            bulletin.changes.into_iter().for_each(|change| self.apply(bulletin.node, at, change));
        }
        Ok(())
    }

    fn apply(&mut self, node: NodeId, at: Millis, change: Change) {
        match change {
            Change::Joined => {
                self.cluster.iter_mut().for_each(|cluster| (cluster.owes_seats, cluster.told_shipped) = (true, 0))
            }
            Change::Seats => self.cluster.iter_mut().for_each(|cluster| _ = cluster.unheard.remove(&node)),
            Change::Line(conversation, quoters, frames) => {
                let conv = conversation.id();
                for key in conversation.parties() {
                    let open = &mut self.seats.entry(key).or_default().open;
                    let _ = if conversation.close_reason().is_none() { open.insert(conv) } else { open.remove(&conv) };
                }
                let line = self.lines.entry(conv).or_insert_with(|| Line::new((*conversation).clone()));
                (line.conversation, line.quoters) = (*conversation, quoters);
                for (id, window) in frames {
                    line.logged.push_back(id);
                    line.rates[window].count(self.rate_limit, at);
                }
            }
            Change::Notice(audience, text) => {
                self.deliver_here(audience.into_iter(), text.map(|text| Item::Text(text.into())).as_ref())
            }
            Change::Seated(key, is_seated) => {
                let elsewhere = &mut self.seats.entry(key).or_default().elsewhere;
                elsewhere.retain(|other| *other != node);
                elsewhere.extend(is_seated.then_some(node));
            }
            Change::Away(key, away) => self.seats.entry(key).or_default().away = away,
            Change::Called(key) => _ = self.calls.admit(key, at),
            Change::Subscriber(key) => self.registry.forget(key),
        }
    }

    /// Saves what this batch changed, and leaves its bulletin.
    pub(super) fn publish(&mut self) -> Result<(), DiskError> {
        let subscribers = std::mem::take(&mut self.registry.changed);
        let Some(cluster) = self.cluster.as_mut().filter(|cluster| cluster.is_locked) else { return Ok(()) };
        let (db, mut changes, touched) =
            (&self.journal.db, std::mem::take(&mut cluster.changes), std::mem::take(&mut cluster.touched));
        self.journal.save_all(touched.keys().map(|conv| (&self.lines[conv].conversation, self.lines[conv].quoters)))?;
        if cluster.peers.is_empty() {
            return Ok(());
        }
        if std::mem::take(&mut cluster.owes_seats) {
            changes.push(Change::Seats);
            let here = self.seats.iter().filter(|(_, seat)| !seat.sockets.is_empty());
            changes.extend(here.flat_map(|(key, seat)| [Change::Seated(*key, true), Change::Away(*key, seat.away)]));
        }
        let line = |(conv, frames)| {
            Change::Line(Box::new(self.lines[&conv].conversation.clone()), self.lines[&conv].quoters, frames)
        };
        changes.extend(touched.into_iter().map(line).chain(subscribers.into_iter().map(Change::Subscriber)));
        let (shipped, last) = (self.progress.shipped(), self.journal.last());
        if changes.is_empty() && shipped <= cluster.told_shipped && !self.journal.has_appended() {
            return Ok(());
        }
        (cluster.read, cluster.told_shipped) = (cluster.read + 1, shipped);
        let bulletin = Bulletin { node: cluster.node, last, shipped, changes };
        db.write("INSERT INTO bulletin VALUES (?1, ?2, ?3)", values![cluster.read, self.now, Json(bulletin)])?;
        db.write("SELECT pg_notify('odw_bulletin', ?1)", values![cluster.node.to_string()])
    }

    /// Returns whether any node has died. The oldest leads.
    fn count_nodes(&mut self) -> Result<bool, DiskError> {
        let Some(cluster) = &mut self.cluster else { return Ok(false) };
        let mut alive = live_nodes(&self.journal.db)?;
        self.progress.set_leads(alive.first() == Some(&cluster.node));
        alive.remove(&cluster.node);
        Ok(!std::mem::replace(&mut cluster.peers, alive).is_subset(&cluster.peers))
    }

    fn is_alive(&self, node: NodeId) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.node == node || cluster.peers.contains(&node))
    }

    fn kill_orphaned_quotes(&mut self) -> Result<(), DiskError> {
        let quotes = self.lines.iter().flat_map(|(conv, line)| Party::BOTH.map(|party| (*conv, party, line)));
        let orphans = quotes.filter(|(_, party, line)| {
            line.conversation.quote_seq(*party).is_some() && !self.is_alive(line.quoters[*party as usize].0)
        });
        for (conv, party) in orphans.map(|(conv, party, _)| (conv, party)).collect::<Vec<_>>() {
            self.line(conv).conversation.kill_quote(party);
            self.push_sync(conv)?;
        }
        Ok(())
    }

    /// A dead node's quotes die, and whoever was connected only there has gone.
    pub(super) fn bury(&mut self) -> Result<(), DiskError> {
        if !self.count_nodes()? {
            return Ok(());
        }
        let (peers, mut gone) =
            (self.cluster.as_ref().map(|cluster| cluster.peers.clone()).unwrap_or_default(), Vec::new());
        for (key, seat) in self.seats.iter_mut().filter(|(_, seat)| !seat.elsewhere.is_empty()) {
            seat.elsewhere.retain(|node| peers.contains(node));
            gone.extend((!seat.is_connected()).then_some(*key));
        }
        // Every node sees this for itself, and tells only its own sockets.
        let told = self.cluster.as_ref().map_or(0, |cluster| cluster.changes.len());
        gone.into_iter().for_each(|key| self.present(key, &Presence { connected: Some(false), ..Presence::default() }));
        self.cluster.iter_mut().for_each(|cluster| cluster.changes.truncate(told));
        self.kill_orphaned_quotes()
    }

    /// The newest always stays, since the next is numbered from it.
    pub(super) fn prune_bulletins(&self) -> Result<(), DiskError> {
        let Some(cluster) = self.cluster.as_ref().filter(|_| self.progress.leads()) else { return Ok(()) };
        let sql = "DELETE FROM bulletin WHERE id < coalesce((SELECT id FROM bulletin WHERE at >= ?1 ORDER BY id LIMIT 1), ?2)";
        self.journal.db.write(sql, values![self.now.saturating_sub(BULLETIN_LASTS_MS), cluster.read])
    }
}
