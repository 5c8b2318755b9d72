//! Who is listening: sockets and long polls, and what each may see.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use odw_disk::DiskError;
use odw_protocol::{
    Ciphertext, ConvId, PublicKey, Refusal, Seq, Standing, State,
    feeds::Availability,
    limits::NOTE_MAX_BYTES,
    message::{FromRelay, Presence, Reject, Sync},
};
use tokio::sync::oneshot;

use super::{Change, Exchange, Seat};
use crate::{
    Failure,
    history::Snapshot,
    outbox::{Item, Outbox},
};

/// A socket whose key has signed the hello.
#[derive(Debug)]
pub struct Socket {
    pub id: u64,
    pub pk: PublicKey,
    pub supervise: bool,
    pub drop_quotes: bool,
    pub outbox: Outbox,
    /// The refusals that its reader has not yet counted.
    pub refusals: AtomicU32,
}

impl Exchange {
    pub fn tell(&mut self, socket: &Arc<Socket>, message: &FromRelay) {
        self.announcements.push((Arc::clone(socket), message.into()));
    }

    pub fn refuse(&mut self, socket: &Arc<Socket>, reject: Reject) {
        self.metrics.count_refusal(&reject.code);
        socket.refusals.fetch_add(1, Ordering::Relaxed);
        self.tell(socket, &FromRelay::Reject(reject));
    }

    /// Queues an item for both parties, and for their supervisors' sockets that asked for it or sent it.
    pub(super) fn announce(
        &mut self,
        parties: [PublicKey; 2],
        who: &[Standing; 2],
        sender: Option<PublicKey>,
        item: &Item,
    ) {
        let audience = [Some(parties[0]), Some(parties[1]), who[0].supervisor, who[1].supervisor];
        let unique = audience.iter().enumerate().filter(|(index, key)| !audience[..*index].contains(key));
        self.deliver(unique.filter_map(|(index, key)| Some(((*key)?, index < 2 || *key == sender))), item);
    }

    /// Queues an item for each key's sockets, on every node: with `true` for all of them, and otherwise for those that supervise.
    pub(super) fn deliver(&mut self, audience: impl Iterator<Item = (PublicKey, bool)> + Clone, item: &Item) {
        if let (true, Item::Text(text)) = (self.has_peers(), item) {
            let is_elsewhere = !self.knows_all_seats()
                || audience.clone().any(|(key, _)| self.seats.get(&key).is_some_and(|seat| !seat.elsewhere.is_empty()));
            self.share(|| Change::Notice(audience.clone().collect(), is_elsewhere.then(|| text.to_string())));
        }
        self.deliver_here(audience, Some(item));
    }

    pub(super) fn deliver_here(&mut self, audience: impl Iterator<Item = (PublicKey, bool)>, item: Option<&Item>) {
        for (key, is_for_all) in audience {
            let Some(seat) = self.seats.get_mut(&key) else { continue };
            let sockets = seat.sockets.iter().filter(|socket| is_for_all || socket.supervise);
            self.announcements.extend(sockets.filter_map(|socket| Some((Arc::clone(socket), item?.clone()))));
            // A woken poll asks again, so it sees this only once it is stored.
            seat.watchers.clear();
        }
    }

    pub fn connect(&mut self, socket: Arc<Socket>) -> Result<(), DiskError> {
        let agents = if socket.supervise { self.journal.agents_of(socket.pk)? } else { Vec::new() };
        let open: BTreeSet<_> = agents.into_iter().chain([socket.pk]).flat_map(|key| self.open_lines(key)).collect();
        let convs = open.into_iter().map(|conv| self.sync(conv)).collect::<Result<_, _>>()?;
        self.tell(
            &socket,
            &FromRelay::Welcome { convs, restored: self.restored.as_ref().map(|(_, signed)| signed.clone()) },
        );
        for conv in self.open_lines(socket.pk) {
            let other = self.lines[&conv].conversation.parties().into_iter().find(|key| *key != socket.pk);
            let connected = other
                .and_then(|key| self.seats.get(&key))
                .map(Seat::is_connected)
                .filter(|connected| *connected || self.knows_all_seats());
            self.tell(
                &socket,
                &FromRelay::Presence(Presence { conv: Some(conv), pk: other, connected, ..Presence::default() }),
            );
        }
        let seat = self.seats.entry(socket.pk).or_default();
        let was_connected = seat.is_connected();
        seat.sockets.push(Arc::clone(&socket));
        self.share(|| Change::Seated(socket.pk, true));
        if !was_connected {
            self.present(socket.pk, &Presence { connected: Some(true), ..Presence::default() });
        }
        Ok(())
    }

    pub fn disconnect(&mut self, socket: &Socket) {
        let (node, seat) = (self.node(), self.seats.entry(socket.pk).or_default());
        seat.sockets.retain(|other| other.id != socket.id);
        let is_connected = seat.is_connected();
        if seat.sockets.is_empty() {
            self.share(|| Change::Seated(socket.pk, false));
        }
        if !is_connected {
            self.present(socket.pk, &Presence { connected: Some(false), ..Presence::default() });
        }
        for conv in self.open_lines(socket.pk) {
            let line = self.line(conv);
            let party = line.conversation.party(socket.pk).expect("it is one of this key's conversations");
            if line.quoters[party as usize] == (node, Some(socket.id)) && line.conversation.kill_quote(party) {
                let _ = self.attempt(|exchange| Ok(exchange.push_sync(conv)?));
            }
        }
    }

    /// Closes those that a failure has cut off or, with `all`, every one. Each first gets what is queued for it.
    pub fn close_sockets(&mut self, all: bool) {
        self.leaving.extend(self.seats.values().take_while(|_| all).flat_map(|seat| seat.sockets.iter().cloned()));
        self.leaving.drain(..).for_each(|socket| {
            socket.outbox.push(Item::Close);
            socket.outbox.wake();
        });
    }

    pub(super) fn open_lines(&self, key: PublicKey) -> Vec<ConvId> {
        self.seats.get(&key).into_iter().flat_map(|seat| seat.open.iter().copied()).collect()
    }

    /// Passes a key's presence to its counterparty on the conversation named, or on all that are open.
    pub fn present(&mut self, key: PublicKey, presence: &Presence) {
        if let Some(seat) = self.seats.get_mut(&key) {
            let away = presence.away.unwrap_or(seat.away) && presence.connected != Some(false);
            if std::mem::replace(&mut seat.away, away) != away {
                self.share(|| Change::Away(key, away));
            }
        }
        for conv in self.open_lines(key).into_iter().filter(|conv| presence.conv.is_none_or(|named| named == *conv)) {
            let [caller, callee] = self.lines[&conv].conversation.parties();
            let message = FromRelay::Presence(Presence { conv: Some(conv), pk: Some(key), ..presence.clone() });
            let other = if key == caller { callee } else { caller };
            if !self.knows_all_seats() || self.seats.get(&other).is_some_and(Seat::is_connected) {
                self.deliver([(other, true)].into_iter(), &(&message).into());
            }
        }
    }

    /// How many sockets this node holds, and how many conversations are open.
    pub fn load_counts(&self) -> [usize; 2] {
        [
            self.seats.values().map(|seat| seat.sockets.len()).sum(),
            self.seats.values().map(|seat| seat.open.len()).sum::<usize>() / 2,
        ]
    }

    pub fn availability(&self, key: PublicKey) -> Availability {
        let is_talking =
            |conv| self.lines.get(conv).is_some_and(|line| line.conversation.state(self.now) != State::Ringing);
        match self.seats.get(&key).filter(|seat| seat.is_connected()) {
            None => Availability::Offline,
            Some(seat) if seat.away => Availability::Away,
            Some(seat) if seat.open.iter().any(is_talking) => Availability::Busy,
            Some(_) => Availability::Online,
        }
    }

    /// Passes a sealed note from an agent to its supervisor, or back. Any other is dropped, as is a flood of them.
    pub fn pass_note(&mut self, from: PublicKey, to: PublicKey, note: Ciphertext) -> Result<(), DiskError> {
        let [sender, recipient] = self.standings([from, to])?;
        let is_upward = sender.supervisor == Some(to);
        if (is_upward || recipient.supervisor == Some(from))
            && note.ct.len() <= NOTE_MAX_BYTES
            && self.notes.admit((from, to), self.now).is_ok()
        {
            let item =
                Item::from(&FromRelay::Presence(Presence { pk: Some(from), note: Some(note), ..Presence::default() }));
            self.deliver([(to, !is_upward)].into_iter(), &item);
        }
        Ok(())
    }

    /// Where a conversation stands. With a `reader`, only for its parties and their supervisors.
    pub fn snapshot(&mut self, conv: ConvId, reader: Option<PublicKey>) -> Result<Snapshot, Failure> {
        if !self.fetch(conv)? {
            return Err(Refusal::UnknownConv.into());
        }
        let parties = self.line(conv).conversation.parties();
        let standings = self.standings(parties)?;
        if reader.is_some_and(|key| !parties.contains(&key) && standings.iter().all(|s| s.supervisor != reader)) {
            return Err(Refusal::UnknownConv.into());
        }
        self.reap(conv, &standings)?;
        Ok(Snapshot { sync: self.sync(conv)?, unshipped: self.line(conv).logged.iter().copied().collect() })
    }

    pub fn resume(&mut self, socket: Arc<Socket>, conv: ConvId, after: Seq) -> Result<(), Failure> {
        let snapshot = self.snapshot(conv, Some(socket.pk))?;
        self.announcements.push((socket, Item::Replay(Box::new(snapshot), after)));
        Ok(())
    }

    /// One page, and one row more, of a key's conversations, each with its cursor.
    pub fn inbox(&mut self, key: PublicKey, after: u64) -> Result<Vec<(u64, Sync)>, Failure> {
        let found = self.journal.inbox(key, after)?;
        found.into_iter().map(|(id, conv)| Ok((id, self.snapshot(conv, None)?.sync))).collect()
    }

    /// Resolves at the key's next event.
    pub fn watch(&mut self, key: PublicKey) -> oneshot::Receiver<()> {
        let (watcher, woken) = oneshot::channel();
        self.seats.entry(key).or_default().watchers.push(watcher);
        woken
    }
}
