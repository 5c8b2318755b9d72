//! The SDK's entry point: a [`Dealer`] on its own thread, wired to the relay, the clock and its clients.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use odw_chain::Wallet;
use odw_disk::DiskError;
use odw_protocol::message::ToRelay;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot, watch},
};

use crate::{
    Error, Keys, Profile,
    api::{Order, Outcome, Reply},
    chores::Errands,
    dealer::{ClientId, Dealer, Input, Output, Tag},
    link::{Clock, Link},
    settlement::{ChainSettings, Errand, keeper::Keeper, required},
    tasks::{Clerk, Verifier},
};

const MAILBOX_MAX_ITEMS: usize = 4096;
const BATCH_MAX_ITEMS: usize = 512;

static NEXT_CLIENT: AtomicU64 = AtomicU64::new(0);

type Answer = oneshot::Sender<Result<Reply, Error>>;

pub(crate) enum Mail {
    Input(Input),
    Request(ClientId, Box<Order>, Answer),
    /// A new socket's queue, with its welcome.
    Connected(mpsc::UnboundedSender<ToRelay>, Input),
    Stop,
}

impl From<Input> for Mail {
    fn from(input: Input) -> Self {
        Self::Input(input)
    }
}

/// A running handset, as one client sees it. Clones are the same client.
///
/// When a client's last clone is dropped its quotes are pulled, and when the last client is dropped the handset stops.
#[derive(Clone)]
pub struct Handset(Arc<Client>);

struct Client {
    id: ClientId,
    engine: Arc<Engine>,
}

struct Engine {
    mail: mpsc::Sender<Mail>,
    runtime: Handle,
    /// Whether a line or a deadline needs the handset. It closes when the handset has stopped.
    busy: watch::Receiver<bool>,
}

impl Engine {
    fn post(&self, mail: Mail) {
        if let Err(mpsc::error::TrySendError::Full(mail)) = self.mail.try_send(mail) {
            let sender = self.mail.clone();
            self.runtime.spawn(async move { sender.send(mail).await.is_ok() });
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.engine.post(Input::ClientGone(self.id).into());
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.post(Mail::Stop);
    }
}

impl Handset {
    /// Starts the profile's handset, which connects in the background. Call it inside a Tokio runtime.
    pub fn start(profile: &Profile, keys: impl Into<Keys>) -> Result<Self, Error> {
        Self::start_as(profile, keys.into(), None)
    }

    /// The same, for a handset that also quotes as a verifier and gives verdicts.
    pub fn start_verifier(profile: &Profile, keys: Keys, verifier: Verifier) -> Result<Self, Error> {
        let token = required(profile.settings.chain.as_ref())?.token(&verifier.token)?;
        odw_chain::units("fee", verifier.fee, token.decimals)?;
        if keys.wallet.as_ref().map(Wallet::address) != Some(profile.settings.linked_wallet()?) {
            return Err(Error::new(
                "no_wallet",
                "a verifier signs unattended, so it needs a stored wallet; `odw wallet new` makes one",
            ));
        }
        Self::start_as(profile, keys, Some(verifier))
    }

    fn start_as(profile: &Profile, keys: Keys, verifier: Option<Verifier>) -> Result<Self, Error> {
        let (lock, settings) = (profile.lock()?, profile.settings.clone());
        let ledger = profile.ledger()?;
        let Keys { key, wallet } = keys;
        // A key in the keystore is of no use once another wallet is linked.
        let wallet = wallet.filter(|wallet| settings.wallet.is_some_and(|linked| linked.address == wallet.address()));
        let dealer =
            Dealer::new(Keys { key: key.clone(), wallet: wallet.clone() }, settings.clone(), ledger, odw_disk::random)?;
        let (mail, mailbox) = mpsc::channel(MAILBOX_MAX_ITEMS);
        let (busy_sender, busy) = watch::channel(true);
        let (runtime, clock) = (Handle::current(), Arc::new(Clock::new()));
        let (errands, queue) = mpsc::unbounded_channel();
        let clerk = Clerk::new(mail.clone(), settings.clone(), wallet.clone(), verifier, profile.folder().into());
        let keeper =
            settings.chain.clone().zip(settings.wallet).map(|(chain, linked)| {
                Keeper::new(chain, linked.address, wallet, profile.folder(), Arc::clone(&clerk))
            });
        let keeper = keeper.transpose()?.map(|keeper| runtime.spawn(keeper.run(queue)));
        let driver = Driver {
            keeper: errands,
            clerk,
            errands: Errands::new(&settings, key.clone(), Arc::clone(&clock))?,
            hermes: settings.chain.as_ref().map(ChainSettings::price_service).transpose()?,
            mail: mail.clone(),
            folder: profile.folder().into(),
            runtime: runtime.clone(),
            wire: None,
            answers: HashMap::new(),
            present: HashMap::new(),
        };
        let link = runtime.spawn(Link { key, settings, clock, mail: mail.clone() }.run());
        std::thread::spawn(move || {
            if let Err(error) = driver.run(dealer, mailbox, &busy_sender) {
                tracing::error!("the handset has stopped, because its ledger failed: {error}");
            }
            link.abort(); // Dropping the socket kills our quotes.
            keeper.inspect(tokio::task::JoinHandle::abort);
            drop((lock, busy_sender));
        });
        Ok(Self::join(Arc::new(Engine { mail, runtime, busy })))
    }

    fn join(engine: Arc<Engine>) -> Self {
        Self(Arc::new(Client { id: NEXT_CLIENT.fetch_add(1, Ordering::Relaxed), engine }))
    }

    /// Another client of the same handset.
    pub fn client(&self) -> Self {
        Self::join(Arc::clone(&self.0.engine))
    }

    /// Carries out a request. Dropping the future does not cancel it; dropping the client cancels what is not yet sent.
    pub async fn request(&self, order: impl Into<Order>) -> Result<Reply, Error> {
        self.submit(order.into()).await?.await
    }

    /// Queues a request in its turn, and returns its answer to wait for.
    pub(crate) async fn submit(
        &self,
        order: Order,
    ) -> Result<impl Future<Output = Result<Reply, Error>> + use<>, Error> {
        let (is_read, (answer, answered)) = (order.request.is_read(), oneshot::channel());
        let stopped = || Error::new("stopped", "the handset has stopped; see line.log in the profile's folder");
        self.0.engine.mail.send(Mail::Request(self.0.id, Box::new(order), answer)).await.map_err(|_| stopped())?;
        Ok(
            async move { answered.await.unwrap_or_else(|_| if is_read { Err(stopped()) } else { Ok(Reply::cut_off()) }) },
        )
    }

    /// Whether an open line or a deadline needs the handset to keep running.
    pub fn is_busy(&self) -> bool {
        *self.0.engine.busy.borrow()
    }

    /// Stops the handset for every client, and waits until its profile is free.
    pub async fn stop(&self) {
        self.0.engine.post(Mail::Stop);
        self.stopped().await;
    }

    /// Resolves once the handset has stopped.
    pub async fn stopped(&self) {
        let _ = self.0.engine.busy.clone().wait_for(|_| false).await;
    }
}

impl Reply {
    /// The answer to a request that the handset took and then died.
    pub(crate) fn cut_off() -> Self {
        let message = "The handset stopped before it answered, so the OUTCOME IS UNKNOWN. `odw status` restarts it and finds out.";
        Self::not(Outcome::Unknown, "stopped", message)
    }
}

struct Driver {
    clerk: Arc<Clerk>,
    errands: Errands,
    hermes: Option<odw_chain::Hermes>,
    mail: mpsc::Sender<Mail>,
    keeper: mpsc::UnboundedSender<Errand>,
    folder: PathBuf,
    runtime: Handle,
    wire: Option<mpsc::UnboundedSender<ToRelay>>,
    answers: HashMap<Tag, Answer>,
    /// One for each client that has asked something, and is still there.
    present: HashMap<ClientId, Arc<()>>,
}

impl Driver {
    fn run(
        mut self,
        mut dealer: Dealer,
        mut mailbox: mpsc::Receiver<Mail>,
        busy: &watch::Sender<bool>,
    ) -> Result<(), DiskError> {
        let (clock, mut batch, mut tags) = (Arc::clone(&self.errands.signer.clock), Vec::new(), 0);
        loop {
            self.flush(&mut dealer)?;
            busy.send_if_modified(|busy| std::mem::replace(busy, dealer.is_busy()) != *busy);
            let wait = dealer.next_deadline().map(|due| Duration::from_millis(due.saturating_sub(clock.local())));
            self.runtime.block_on(async {
                let _ =
                    tokio::time::timeout(wait.unwrap_or(Duration::MAX), mailbox.recv_many(&mut batch, BATCH_MAX_ITEMS))
                        .await;
            });
            for mail in batch.drain(..) {
                let input = match mail {
                    Mail::Input(input @ Input::ClientGone(client)) => {
                        self.present.remove(&client);
                        input
                    }
                    Mail::Input(input) => input,
                    Mail::Request(client, order, answer) => {
                        tags += 1;
                        self.present.entry(client).or_default();
                        self.answers.insert(tags, answer);
                        Input::Request(tags, client, order)
                    }
                    Mail::Connected(wire, welcome) => {
                        self.flush(&mut dealer)?; // What was meant for the last socket must not go out on this one.
                        self.wire = Some(wire);
                        welcome
                    }
                    Mail::Stop => return self.flush(&mut dealer),
                };
                dealer.handle(clock.local(), input)?;
            }
        }
    }

    /// Does some work off this thread, and gives its result to the request with this tag, if there is one.
    fn answer_with(&mut self, tag: Option<Tag>, work: impl Future<Output = Result<Reply, Error>> + Send + 'static) {
        let answer = tag.and_then(|tag| self.answers.remove(&tag));
        self.runtime.spawn(async move {
            let result = work.await;
            answer.map(|answer| answer.send(result).is_ok())
        });
    }

    fn flush(&mut self, dealer: &mut Dealer) -> Result<(), DiskError> {
        for output in dealer.commit(self.errands.signer.clock.local())? {
            match output {
                Output::Send(message) => _ = self.wire.as_ref().map(|wire| wire.send(message).is_ok()),
                Output::Reply(tag, result) => _ = self.answers.remove(&tag).map(|answer| answer.send(*result).is_ok()),
                Output::KeepProof(name, text) => {
                    odw_disk::write_private(&self.folder.join(name), text.as_bytes(), true)?
                }
                Output::Keeper(errand) => drop(self.keeper.send(errand)),
                Output::Chore(tag, chore) => {
                    let errands = self.errands.clone();
                    self.answer_with(tag, async move { errands.run(chore).await });
                }
                Output::Revoke(tag, papers, earlier) => {
                    let (errands, mail) = (self.errands.clone(), self.mail.clone());
                    self.answer_with(Some(tag), async move {
                        let (reply, other) = errands.revoke_agent(&papers, &earlier).await?;
                        if let Some(nonce) = other {
                            let _ = mail.send(Input::Revoked(nonce).into()).await;
                        }
                        Ok(reply)
                    });
                }
                Output::Clerk(tag, client, request) => {
                    let asker = self.present.get(&client).map(Arc::downgrade).unwrap_or_default();
                    self.answer_with(Some(tag), Arc::clone(&self.clerk).carry_out(*request, asker));
                }
                Output::Service(event) => {
                    let _inside = self.runtime.enter();
                    self.clerk.hear(event);
                }
                Output::Recover(recovery) => {
                    let (errands, mail) = (self.errands.clone(), self.mail.clone());
                    self.runtime.spawn(async move {
                        errands.recover(&recovery).await
                            && mail.send(Input::Recovered(recovery.restored_at).into()).await.is_ok()
                    });
                }
                Output::Abandon(conv) => self.clerk.hang_up(conv),
                Output::FetchPrice(feed) => {
                    let Some(hermes) = self.hermes.clone() else { continue };
                    self.errand(|_| async move { Input::Price(feed, hermes.latest(feed).await.map_err(Error::from)) });
                }
                Output::Lookup(query) => self.errand(|errands| async move {
                    let found = errands.relay.look_up(&query).await;
                    Input::Listing(query, found.map(|listing| listing.map(Box::new)))
                }),
                Output::FetchInbox(after) => self
                    .errand(|errands| async move { Input::Inbox(errands.relay.inbox(&errands.signer, after).await) }),
            }
        }
        Ok(())
    }

    fn errand<F: Future<Output = Input> + Send + 'static>(&self, run: impl FnOnce(Errands) -> F) {
        let (mail, running) = (self.mail.clone(), run(self.errands.clone()));
        self.runtime.spawn(async move { mail.send(running.await.into()).await.is_ok() });
    }
}
