//! Who is listening: sockets and long polls, and what each may see.

use std::{collections::BTreeSet, sync::Arc};

use odw_disk::DiskError;
use odw_protocol::{
    Ciphertext, ConvId, PublicKey, Refusal, Seq, Standing, State,
    feeds::Availability,
    limits::NOTE_MAX_BYTES,
    message::{FromRelay, Presence, Sync},
};
use tokio::sync::oneshot;

use super::Exchange;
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
}

impl Exchange {
    pub fn tell(&mut self, socket: &Arc<Socket>, message: &FromRelay) {
        self.announcements.push((Arc::clone(socket), message.into()));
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
        for (index, key) in audience.iter().enumerate().filter(|(index, key)| !audience[..*index].contains(key)) {
            let Some(seat) = key.and_then(|key| self.seats.get_mut(&key)) else { continue };
            for socket in seat.sockets.iter().filter(|socket| index < 2 || socket.supervise || *key == sender) {
                self.announcements.push((Arc::clone(socket), item.clone()));
            }
            // A woken poll asks again, so it sees this only once it is stored.
            seat.watchers.clear();
        }
    }

    pub fn connect(&mut self, socket: Arc<Socket>) -> Result<(), DiskError> {
        let agents = if socket.supervise { self.journal.agents_of(socket.pk)? } else { Vec::new() };
        let open: BTreeSet<_> = agents.into_iter().chain([socket.pk]).flat_map(|key| self.open_lines(key)).collect();
        let convs = open.into_iter().map(|conv| self.sync(conv)).collect::<Result<_, _>>()?;
        self.tell(&socket, &FromRelay::Welcome { convs });
        for conv in self.open_lines(socket.pk) {
            let other = self.lines[&conv].conversation.parties().into_iter().find(|key| *key != socket.pk);
            let connected = other.and_then(|key| self.seats.get(&key)).map(|seat| !seat.sockets.is_empty());
            self.tell(
                &socket,
                &FromRelay::Presence(Presence { conv: Some(conv), pk: other, connected, ..Presence::default() }),
            );
        }
        let seat = self.seats.entry(socket.pk).or_default();
        seat.sockets.push(Arc::clone(&socket));
        if seat.sockets.len() == 1 {
            self.present(socket.pk, &Presence { connected: Some(true), ..Presence::default() });
        }
        Ok(())
    }

    pub fn disconnect(&mut self, socket: &Socket) {
        let seat = self.seats.entry(socket.pk).or_default();
        seat.sockets.retain(|other| other.id != socket.id);
        if seat.sockets.is_empty() {
            self.present(socket.pk, &Presence { connected: Some(false), ..Presence::default() });
        }
        for conv in self.open_lines(socket.pk) {
            let line = self.line(conv);
            let party = line.conversation.party(socket.pk).expect("it is one of this key's conversations");
            if line.quote_sockets[party as usize] == Some(socket.id) && line.conversation.kill_quote(party) {
                let _ = self.attempt(|exchange| Ok(exchange.push_sync(conv)?));
            }
        }
    }

    pub fn close_sockets(&self) {
        self.seats.values().flat_map(|seat| &seat.sockets).for_each(|socket| socket.outbox.close());
    }

    pub(super) fn open_lines(&self, key: PublicKey) -> Vec<ConvId> {
        self.seats.get(&key).into_iter().flat_map(|seat| seat.open.iter().copied()).collect()
    }

    /// Passes a key's presence to its counterparty on the conversation named, or on all that are open.
    pub fn present(&mut self, key: PublicKey, presence: &Presence) {
        if let Some(seat) = self.seats.get_mut(&key) {
            seat.away = presence.away.unwrap_or(seat.away) && presence.connected != Some(false);
        }
        for conv in self.open_lines(key).into_iter().filter(|conv| presence.conv.is_none_or(|named| named == *conv)) {
            let [caller, callee] = self.lines[&conv].conversation.parties();
            let message = FromRelay::Presence(Presence { conv: Some(conv), pk: Some(key), ..presence.clone() });
            let other = self.seats.get(if key == caller { &callee } else { &caller });
            for socket in other.into_iter().flat_map(|seat| &seat.sockets) {
                self.announcements.push((Arc::clone(socket), (&message).into()));
            }
        }
    }

    pub fn availability(&self, key: PublicKey) -> Availability {
        let is_talking =
            |conv| self.lines.get(conv).is_some_and(|line| line.conversation.state(self.now) != State::Ringing);
        match self.seats.get(&key).filter(|seat| !seat.sockets.is_empty()) {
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
            let sockets = self
                .seats
                .get(&to)
                .into_iter()
                .flat_map(|seat| &seat.sockets)
                .filter(|socket| socket.supervise || !is_upward);
            self.announcements.extend(sockets.map(|socket| (Arc::clone(socket), item.clone())));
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
