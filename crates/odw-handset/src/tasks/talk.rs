//! A short conversation between two handsets: JSON messages as the chat of a sealed line.

use std::{collections::HashMap, sync::Arc, time::Duration};

use odw_protocol::{ConvId, PublicKey};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;

use super::{Clerk, FILE, SIGN};
use crate::{
    Error,
    api::{Call, Chat, Close, Event, Happening, Outcome, Pickup, Request, Span},
};

const PATIENCE: Duration = Duration::from_secs(30);
/// A relay's rate limit counts over ten seconds, so a full window clears within this many pauses.
const RATE_PAUSES: (u32, Duration) = (24, Duration::from_millis(500));
const UNREAD_MAX_MESSAGES: usize = 256;
const TALKS_MAX: usize = 256;
const TALKS_MAX_PER_PEER: usize = 8;

/// A talk's peer and queue. The queue's far end waits here until whoever rang learns the line's id.
type Plug = (PublicKey, mpsc::Sender<Box<Event>>, Option<mpsc::Receiver<Box<Event>>>);

/// The open talks.
#[derive(Default)]
pub struct Switchboard(HashMap<ConvId, Plug>);

/// Dropping it hangs up.
pub struct Talk {
    clerk: Arc<Clerk>,
    conv: ConvId,
    heard: mpsc::Receiver<Box<Event>>,
}

impl Drop for Talk {
    fn drop(&mut self) {
        self.clerk.switchboard.lock().0.remove(&self.conv);
        self.clerk.hang_up(self.conv);
    }
}

fn silent(what: &str) -> Error {
    Error::new("no_answer", what)
}

impl Clerk {
    pub fn hang_up(&self, conv: ConvId) {
        let (order, unread) = (Box::new(Request::End(Close::new(conv)).into()), tokio::sync::oneshot::channel().0);
        // If the dealer is too busy to hear this, the line times out.
        let _ = self.mail.try_send(crate::handset::Mail::Request(super::CLERK, order, unread));
    }

    /// Takes an event on one of our lines. Call it inside the runtime.
    pub fn hear(self: &Arc<Self>, event: Box<Event>) {
        let (conv, peer, talks) = (event.conv, event.counterparty, &mut self.switchboard.lock().0);
        if event.kind != Happening::Ring {
            let is_over = matches!(event.kind, Happening::Closed | Happening::Missed);
            if let Some((_, queue, _)) = talks.get(&conv).filter(|_| !event.ours) {
                let _ = queue.try_send(event);
            }
            if is_over && talks.get(&conv).is_some_and(|(_, _, unclaimed)| unclaimed.is_some()) {
                talks.remove(&conv);
            }
            return;
        }
        let (queue, heard) = mpsc::channel(UNREAD_MAX_MESSAGES);
        if event.ours {
            talks.insert(conv, (peer, queue, Some(heard)));
            return;
        }
        let service = event.instrument.as_ref().map_or("", |name| name.as_str());
        let has_room =
            talks.len() < TALKS_MAX && talks.values().filter(|(with, ..)| *with == peer).count() < TALKS_MAX_PER_PEER;
        let is_sign = service == SIGN;
        if !has_room || !(is_sign && self.verifier.is_some() || service == FILE && self.settings.chain.is_some()) {
            return self.hang_up(conv);
        }
        talks.insert(conv, (peer, queue, None));
        let mut talk = Talk { clerk: Arc::clone(self), conv, heard };
        tokio::spawn(async move {
            let clerk = Arc::clone(&talk.clerk);
            clerk.ask(Pickup::new(conv)).await?;
            if is_sign { clerk.give_quote(&mut talk, peer).await } else { clerk.take_file(&mut talk).await }
        });
    }

    /// Rings another handset, and waits this long for it to pick up.
    pub(super) async fn ring(self: &Arc<Self>, whom: &str, service: &str, patience: Duration) -> Result<Talk, Error> {
        let reply = self.ask(Call { sealed: true, wait: Some(Span(0)), ..Call::new(whom, service.parse()?) }).await?;
        let claim = |conv| Some((conv, self.switchboard.lock().0.get_mut(&conv)?.2.take()?));
        let hung_up = || silent("it does not take such calls");
        let (conv, heard) =
            reply.line.ok_or_else(|| silent(&reply.message)).and_then(|line| claim(line.conv).ok_or_else(hung_up))?;
        let mut talk = Talk { clerk: Arc::clone(self), conv, heard };
        match tokio::time::timeout(patience, talk.next(Happening::Pickup)).await {
            Ok(picked_up) => picked_up.map(|_| talk).map_err(|_| hung_up()),
            Err(_) => Err(silent("it did not pick up")),
        }
    }
}

impl Talk {
    async fn next(&mut self, kind: Happening) -> Result<Box<Event>, Error> {
        loop {
            match self.heard.recv().await {
                Some(event) if event.kind == kind => return Ok(event),
                Some(event) if !matches!(event.kind, Happening::Closed | Happening::Missed) => {}
                _ => return Err(silent("it hung up")),
            }
        }
    }

    pub async fn listen<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let event = tokio::time::timeout(PATIENCE, self.next(Happening::Chat))
            .await
            .map_err(|_| silent("it fell silent"))??;
        serde_json::from_str(&event.untrusted_text.text.unwrap_or_default())
            .map_err(|_| silent("its answer made no sense"))
    }

    pub async fn say(&self, message: &impl Serialize) -> Result<(), Error> {
        let chat = Chat { line: self.conv.to_string(), text: serde_json::json!(message).to_string() };
        for _ in 0..RATE_PAUSES.0 {
            match self.clerk.ask(chat.clone()).await? {
                reply if reply.outcome == Outcome::Ok => return Ok(()),
                reply if reply.code.as_deref() == Some("rate_limited") => tokio::time::sleep(RATE_PAUSES.1).await,
                reply => return Err(silent(&reply.message)),
            }
        }
        Err(silent("the relay keeps limiting this line"))
    }
}
