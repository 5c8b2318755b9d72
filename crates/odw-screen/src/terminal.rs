//! Driving a [`Desk`] from a real terminal and the handset's socket. With nothing to count down, it sleeps.

use std::{
    collections::HashMap,
    io::{self, IsTerminal, Read, Write},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use odw_handset::{
    Error,
    api::Reply,
    local::{Connection, Pipeline},
};
use odw_protocol::Millis;
use ratatui::crossterm::{
    event::{self, DisableBracketedPaste, EnableBracketedPaste, Event},
    execute,
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    iterator::Signals,
};

use crate::{Desk, Effect, Power, Purpose};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

type Wield = dyn Fn(&Power, Option<&str>) -> Result<String, Error> + Send + Sync;

/// What the screen needs from outside.
pub struct Wiring {
    /// Reaches the handset again after it was lost, starting it if it can.
    pub connect: Box<dyn Fn() -> Result<Connection, Error> + Send>,
    /// Uses the operator's key. It fails with the code `passphrase` if it needs one.
    pub wield: Arc<Wield>,
}

enum Input {
    Terminal(Millis, Event),
    Answer(u64, Box<Result<Reply, Error>>),
    Connected(Result<Pipeline, String>),
    Wielded(Power, bool, Result<String, Error>),
    Quit,
}

/// A child that puts the terminal right if this process dies in a way that runs no code, such as an abort. It waits
/// on a pipe that only our death closes, and an orderly end stops it first.
struct Undertaker(Child);

impl Undertaker {
    fn hire() -> io::Result<Self> {
        let script = r"trap '' HUP INT TERM; was=$(stty -g <&2) && echo && { read _; stty $was <&2; printf '\033[?2004l\033[?1049l\033[?25h' >&2; }";
        let terminal = std::fs::File::options().read(true).write(true).open("/dev/tty")?;
        let mut child = Command::new("sh")
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(terminal)
            .spawn()?;
        // The settings must be noted before we change them.
        child.stdout.take().map(|mut noted| noted.read(&mut [0])).transpose()?;
        Ok(Self(child))
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn restore() {
    let _ = execute!(io::stdout(), DisableBracketedPaste, ratatui::crossterm::cursor::Show);
    let _ = ratatui::try_restore();
}

/// Runs the screen until the dealer leaves. Its quotes are pulled then, or if it dies.
pub fn run(desk: Desk, first: Connection, wiring: Wiring) -> Result<(), Error> {
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Error::usage("the dealing screen needs a terminal; `odw tail` and `odw status` work without one"));
    }
    // Before the message is printed, and also when a panic aborts.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report(panic);
        std::process::exit(101);
    }));
    let _undertaker = Undertaker::hire();
    let result = drive(desk, first, wiring);
    restore();
    result.map_err(|error| Error::new("system", format!("the terminal failed: {error}")))
}

fn stay_connected(
    first: Connection,
    connect: &dyn Fn() -> Result<Connection, Error>,
    inputs: &Sender<Input>,
) -> Result<(), mpsc::SendError<Input>> {
    let mut next = Ok(first);
    loop {
        match next.and_then(|connection| connection.pipeline().map_err(|error| Error::new("system", error))) {
            Ok((requests, answers)) => {
                inputs.send(Input::Connected(Ok(requests)))?;
                answers.into_iter().try_for_each(|(id, answer)| inputs.send(Input::Answer(id, Box::new(answer))))?;
                inputs.send(Input::Connected(Err("it has stopped".into())))?;
            }
            Err(error) => inputs.send(Input::Connected(Err(error.message)))?,
        }
        thread::sleep(RECONNECT_PAUSE);
        next = connect();
    }
}

fn drive(mut desk: Desk, first: Connection, Wiring { connect, wield }: Wiring) -> io::Result<()> {
    let (opened, (inputs, queue)) = (Instant::now(), mpsc::channel());
    let now = move || Millis::try_from(opened.elapsed().as_millis()).unwrap_or(Millis::MAX);
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut terminal = ratatui::try_init()?;
    execute!(io::stdout(), EnableBracketedPaste)?;
    let [keys, stops, answers] = [(); 3].map(|()| inputs.clone());
    thread::spawn(move || {
        while event::read().is_ok_and(|event| keys.send(Input::Terminal(now(), event)).is_ok()) {}
        keys.send(Input::Quit).is_ok()
    });
    thread::spawn(move || signals.forever().next().map(|_| stops.send(Input::Quit).is_ok()));
    thread::spawn(move || stay_connected(first, &connect, &answers).is_ok());

    let (mut requests, mut asked, mut ids) = (None::<Pipeline>, HashMap::new(), 1..);
    let mut next = queue.recv().map_err(|_| RecvTimeoutError::Disconnected);
    loop {
        for input in next.into_iter().chain(queue.try_iter()) {
            match input {
                Input::Terminal(at, event) => desk.input(at, event),
                Input::Answer(id, answer) => desk.answer(now(), asked.remove(&id).unwrap_or(Purpose::Aside), *answer),
                Input::Connected(connected) => {
                    desk.connection(connected.as_ref().err().cloned());
                    (requests, asked) = (connected.ok(), HashMap::new());
                }
                Input::Wielded(power, had_passphrase, outcome) => desk.wielded(power, had_passphrase, outcome),
                Input::Quit => return Ok(()),
            }
        }
        for (effect, id) in desk.effects(now()).into_iter().zip(&mut ids) {
            match effect {
                Effect::Ask(purpose, request) => {
                    asked.insert(id, purpose);
                    // If this fails, the reading thread is about to say so.
                    let _ = requests.as_mut().map(|requests| requests.send(id, &(*request).into()));
                }
                Effect::Wield(power, passphrase) => {
                    let (wield, inputs) = (Arc::clone(&wield), inputs.clone());
                    thread::spawn(move || {
                        let outcome = wield(&power, passphrase.as_deref());
                        inputs.send(Input::Wielded(power, passphrase.is_some(), outcome)).is_ok()
                    });
                }
                Effect::Bell => io::stdout().write_all(b"\x07")?,
                Effect::Quit => return Ok(()),
            }
        }
        terminal.draw(|frame| desk.draw(frame))?;
        next = queue.recv_timeout(
            desk.next_deadline().map_or(Duration::MAX, |due| Duration::from_millis(due.saturating_sub(now()))),
        );
    }
}
