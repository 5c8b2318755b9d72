//! The one thread that orders everything: decide a batch, store it, then announce it.
//!
//! While one batch is being synced the next gathers in the queue, so batches grow with load and need no timer.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use odw_protocol::{
    Millis, PublicKey, Refusal, VerifiedFrame,
    message::{FromRelay, Presence, Reject},
};
use tokio::sync::{mpsc, oneshot};

use crate::{
    Clock, Failure,
    exchange::{Exchange, Socket},
    outbox::Item,
};

/// Senders wait when this many commands are queued.
const QUEUE_MAX_COMMANDS: usize = 4096;
const BATCH_MAX_COMMANDS: usize = 1024;
const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(250);

/// Delivers a result once its batch is stored, or reports that it was not.
type Answer = Box<dyn FnOnce(bool) + Send>;
type Task = Box<dyn FnOnce(&mut Exchange) -> Answer + Send>;

pub enum Command {
    Frame(Box<VerifiedFrame>, Arc<Socket>),
    /// A refusal that needed no state. It queues like a frame, so that a socket's answers keep their order.
    Reject(Reject, Arc<Socket>),
    Presence(PublicKey, Presence),
    Disconnect(Arc<Socket>),
    Task(Task),
    /// Another node has left a bulletin.
    Wake,
    Stop(oneshot::Sender<()>),
}

impl Command {
    /// A task, and where its result will come.
    pub fn task<T: Send + 'static>(
        task: impl FnOnce(&mut Exchange) -> Result<T, Failure> + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<T, Refusal>>) {
        let (reply, answer) = oneshot::channel();
        let task: Task = Box::new(|exchange| {
            let result = exchange.attempt(task);
            Box::new(move |stored| drop(reply.send(if stored { result } else { Err(Refusal::Unavailable) })))
        });
        (Self::Task(task), answer)
    }
}

#[derive(Clone)]
pub struct Sequencer(mpsc::Sender<Command>);

impl Sequencer {
    /// The queue comes first, since the exchange must be able to wake it.
    pub fn new() -> (Self, mpsc::Receiver<Command>) {
        let (sender, commands) = mpsc::channel(QUEUE_MAX_COMMANDS);
        (Self(sender), commands)
    }

    /// A full queue will read the bulletin anyway.
    pub fn wake(&self) {
        let _ = self.0.try_send(Command::Wake);
    }

    pub fn start(&self, commands: mpsc::Receiver<Command>, exchange: Exchange, clock: Clock) {
        thread::spawn(move || run(exchange, commands, &clock));
        let housekeeper = self.clone();
        tokio::spawn(async move {
            while !housekeeper.0.is_closed() {
                tokio::time::sleep(HOUSEKEEPING_EVERY).await;
                while housekeeper.ask(|exchange| Ok(exchange.keep_house()?)).await == Ok(true) {}
            }
        });
    }

    /// Returns whether the sequencer is still running.
    pub async fn send(&self, command: Command) -> bool {
        self.0.send(command).await.is_ok()
    }

    /// Runs `task` in its turn. Its result comes back only once everything that it saw or wrote is on disk.
    pub async fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Exchange) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (command, answer) = Command::task(task);
        self.send(command).await;
        answer.await.unwrap_or(Err(Refusal::Unavailable))
    }

    pub async fn stop(&self) {
        let (done, stopped) = oneshot::channel();
        self.send(Command::Stop(done)).await;
        let _ = stopped.await;
    }
}

fn run(mut exchange: Exchange, mut commands: mpsc::Receiver<Command>, clock: &Clock) {
    let (mut batch, mut stop) = (Vec::new(), None);
    while stop.is_none() && commands.blocking_recv_many(&mut batch, BATCH_MAX_COMMANDS) > 0 {
        stop = decide(&mut exchange, &mut batch, clock());
    }
    drop((exchange, commands, stop));
}

/// Decides, stores and announces one batch. Returns whoever has asked the sequencer to stop.
pub fn decide(exchange: &mut Exchange, batch: &mut Vec<Command>, now: Millis) -> Option<oneshot::Sender<()>> {
    let (began, mut answers, mut senders, mut stop) =
        (Instant::now(), Vec::new(), Vec::with_capacity(batch.len()), None);
    exchange.begin(now, batch.iter().any(|command| !matches!(command, Command::Wake)));
    for command in batch.drain(..) {
        match command {
            Command::Frame(frame, socket) => {
                let (conv, n) = (Some(frame.conv), Some(frame.n));
                if let Err(refusal) = exchange.attempt(|exchange| exchange.submit(*frame, Some(&socket))) {
                    exchange.refuse(&socket, Reject::new(&refusal, conv, n));
                }
                senders.push((socket, conv, n));
            }
            Command::Reject(reject, socket) => {
                senders.push((Arc::clone(&socket), reject.conv, reject.n));
                exchange.refuse(&socket, reject);
            }
            Command::Presence(from, Presence { pk: Some(to), note: Some(note), .. }) => {
                let _ = exchange.attempt(|exchange| Ok(exchange.pass_note(from, to, note)?));
            }
            Command::Presence(key, presence) => exchange.present(key, &presence),
            Command::Disconnect(socket) => exchange.disconnect(&socket),
            Command::Task(task) => answers.push(task(exchange)),
            Command::Stop(done) => stop = Some(done),
            Command::Wake => {}
        }
    }
    let stored = exchange.commit();
    if !senders.is_empty() {
        exchange.metrics.batch_seconds.observe(began.elapsed().as_secs_f64());
    }
    // In doubt, the sockets are only closed, and their clients learn the truth when they resume.
    for (socket, conv, n) in senders.into_iter().filter(|_| !stored && !exchange.is_in_doubt) {
        socket.outbox.push(Item::from(&FromRelay::Reject(Reject::new(&Refusal::Unavailable, conv, n))));
        socket.outbox.wake();
    }
    answers.into_iter().for_each(|answer| answer(stored));
    exchange.close_sockets(stop.is_some());
    stop
}
