//! A short conversation between two handsets: JSON messages as the chat of a sealed line.

use std::{collections::HashMap, sync::Arc, time::Duration};

use odw_chain::Address;
use odw_protocol::{ConvId, PublicKey};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;

use super::{Clerk, SIGN};
use crate::{
    Error,
    api::{Call, Chat, Close, Event, Happening, Outcome, Pickup, Request, Span},
    chores::RATE_PAUSES,
};

const PATIENCE: Duration = Duration::from_secs(30);
const UNREAD_MAX_MESSAGES: usize = 256;
const TALKS_MAX: usize = 256;
const TALKS_MAX_PER_PEER: usize = 8;

struct Plug {
    peer: PublicKey,
    /// Whether it is a call for a verifier's quote, which anyone may make.
    is_public: bool,
    /// That of whoever brings a file. Any number of keys can link one wallet.
    wallet: Option<Address>,
    queue: mpsc::Sender<Box<Event>>,
    /// The queue's far end, until whoever rang learns the line's id.
    unclaimed: Option<mpsc::Receiver<Box<Event>>>,
}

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
            if let Some(plug) = talks.get(&conv).filter(|_| !event.ours) {
                let _ = plug.queue.try_send(event);
            }
            if is_over && talks.get(&conv).is_some_and(|plug| plug.unclaimed.is_some()) {
                talks.remove(&conv);
            }
            return;
        }
        if event.ours {
            let (queue, heard) = mpsc::channel(UNREAD_MAX_MESSAGES);
            talks.insert(conv, Plug { peer, is_public: false, wallet: None, queue, unclaimed: Some(heard) });
            return;
        }
        let is_sign = event.instrument.as_ref().is_some_and(|name| name.as_str() == SIGN);
        let is_served = if is_sign { self.verifier.is_some() } else { self.settings.chain.is_some() };
        if !is_served {
            return self.hang_up(conv);
        }
        let clerk = Arc::clone(self);
        tokio::spawn(async move {
            let mut talk = clerk.admit(conv, peer, is_sign).await.inspect_err(|_| clerk.hang_up(conv))?;
            clerk.ask(Pickup::new(conv)).await?;
            if is_sign { clerk.give_quote(&mut talk, peer).await } else { clerk.take_file(&mut talk).await }
        });
    }

    /// Strangers can use up only the room for public calls, so they cannot keep a file from its verifier.
    async fn admit(self: &Arc<Self>, conv: ConvId, peer: PublicKey, is_public: bool) -> Result<Talk, Error> {
        let wallet = if is_public { None } else { Some(self.await_sender(peer).await?) };
        let (talks, (queue, heard)) = (&mut self.switchboard.lock().0, mpsc::channel(UNREAD_MAX_MESSAGES));
        let alike = talks.values().filter(|plug| plug.is_public == is_public);
        let is_theirs = |plug: &&Plug| plug.peer == peer || wallet.is_some() && plug.wallet == wallet;
        if alike.clone().count() >= TALKS_MAX || alike.filter(is_theirs).count() >= TALKS_MAX_PER_PEER {
            return Err(Error::new("busy", "too many talks are open"));
        }
        talks.insert(conv, Plug { peer, is_public, wallet, queue, unclaimed: None });
        Ok(Talk { clerk: Arc::clone(self), conv, heard })
    }

    /// Rings another handset, and waits this long for it to pick up.
    pub(super) async fn ring(self: &Arc<Self>, whom: &str, service: &str, patience: Duration) -> Result<Talk, Error> {
        let reply = self.ask(Call { sealed: true, wait: Some(Span(0)), ..Call::new(whom, service.parse()?) }).await?;
        let claim = |conv| Some((conv, self.switchboard.lock().0.get_mut(&conv)?.unclaimed.take()?));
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
                // No handset says such things here, and each would be stored.
                Some(event) if matches!(event.kind, Happening::Quote | Happening::Checking) => {
                    return Err(silent("it made no sense"));
                }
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
