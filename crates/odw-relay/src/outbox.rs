//! The bounded queue between the sequencer and one socket. Pushing never waits, so a stalled reader delays nobody.

use axum::extract::ws::Utf8Bytes;
use odw_protocol::{Seq, message::FromRelay};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::history::Snapshot;

/// A reader that falls this far behind is disconnected. It can resume.
const QUEUE_MAX_BYTES: usize = 4 << 20;

#[derive(Debug, Clone)]
pub enum Item {
    Text(Utf8Bytes),
    /// The frames after a `seq`, then the sync. It holds its place in the queue, so live frames follow in order.
    Replay(Box<Snapshot>, Seq),
    Ping,
    Close,
}

impl From<&FromRelay> for Item {
    fn from(message: &FromRelay) -> Self {
        Self::Text(message.to_text().into())
    }
}

#[derive(Debug, Default)]
struct Queue {
    items: Vec<Item>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
    closed: Notify,
}

impl Outbox {
    /// Queues an item, and returns whether the writer needs [`Self::wake`]. Waking once the whole batch is queued
    /// makes it one write.
    pub fn push(&self, item: Item) -> bool {
        let mut queue = self.queue.lock();
        if queue.bytes > QUEUE_MAX_BYTES {
            queue.items = Vec::new(); // `bytes` stays over the limit, so nothing follows the gap.
            self.close();
            return false;
        }
        queue.bytes += match &item {
            Item::Text(text) => text.len(),
            Item::Ping | Item::Close => 0,
            Item::Replay(snapshot, _) => size_of::<Snapshot>() + size_of_val(&*snapshot.unshipped),
        };
        queue.items.push(item);
        queue.items.len() == 1
    }

    pub fn wake(&self) {
        self.filled.notify_one();
    }

    /// Waits for items, and takes them all.
    pub async fn take(&self) -> Vec<Item> {
        self.filled.notified().await;
        self.take_now()
    }

    pub fn take_now(&self) -> Vec<Item> {
        let mut queue = self.queue.lock();
        if queue.items.is_empty() { Vec::new() } else { std::mem::take(&mut *queue).items }
    }

    pub fn close(&self) {
        self.closed.notify_one();
    }

    pub async fn closed(&self) {
        self.closed.notified().await;
    }
}
