//! `odw line`: the handset as a background process, started on demand.

use std::{
    fs::OpenOptions,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use clap::Subcommand;
use odw_handset::{
    Error, Handset, Keys, Profile,
    api::{Nothing, Request},
    local::{self, Connection, Ending},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Context, block_on, interrupted, output, passphrase, system};

/// A handset that was started on demand ends after this long with no client, open line or deadline.
const IDLE: Duration = Duration::from_secs(15 * 60);
/// How long to wait for another process that is starting or stopping the same handset.
const CONTENTION: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum LineCommand {
    /// Start the handset, and keep it running until it is stopped
    Start {
        /// Stay in the foreground, as a service manager expects
        #[arg(long)]
        foreground: bool,
    },
    /// Stop the handset; its quotes die, and its lines stay open
    Stop,
    /// Join standard input and output to the handset's JSON-RPC socket
    Stdio,
    /// Write a systemd user service that keeps the handset running
    Install,
    /// Deal again after the relay was caught in a fault, giving up the lines that it spoiled
    Trust,
    /// The background process. It reads a passphrase on standard input, and reports its start on standard output
    #[command(hide = true)]
    Background { folder: PathBuf },
}

pub fn run(command: LineCommand, context: &Context) -> Result<(), Error> {
    match command {
        LineCommand::Start { foreground: true } => {
            let folder = context.folder()?;
            let passphrase = passphrase::to_unlock(&folder)?;
            run_service(&folder, passphrase.as_deref(), Handset::start, || {})
        }
        LineCommand::Start { foreground: false } => {
            let folder = context.folder()?;
            connect(context)?.stay()?;
            let socket = local::socket_path(&folder)?;
            let message = format!("The handset is running, on {}.", socket.display());
            context.out.show(&serde_json::json!({"outcome": "ok", "socket": socket}), || vec![message]);
            Ok(())
        }
        LineCommand::Stop => {
            let was_running = stop(&context.folder()?)?;
            context.out.say(if was_running { "The handset has stopped." } else { "The handset was not running." });
            Ok(())
        }
        LineCommand::Install => crate::service::install(context),
        LineCommand::Stdio => bridge(connect(context)?).map_err(system),
        LineCommand::Trust => {
            connect(context)?.request(Request::Trust(Nothing {})).map(|reply| context.out.say(&reply.message))
        }
        LineCommand::Background { folder } => block_on(async {
            let mut passphrase = String::new();
            io::stdin().read_to_string(&mut passphrase).map_err(system)?;
            let _outlive_the_terminal = signal(SignalKind::hangup()).map_err(system)?;
            crate::start_logging();
            let started = Profile::open(&folder).and_then(|profile| {
                let keys = profile.unlock(Some(passphrase.as_str()).filter(|text| !text.is_empty()))?;
                serve(Handset::start(&profile, keys)?, &folder, Some(IDLE))
            });
            let _ = writeln!(io::stdout(), "{}", output::json_line(&started.as_ref().err()));
            if let Ok(serving) = started {
                serving.await;
            }
            Ok(())
        }),
    }
}

/// Runs a handset in this process until it is stopped, starting it again whenever its profile changes. `greet` is
/// called once it first listens.
pub fn run_service(
    folder: &Path,
    passphrase: Option<&str>,
    start: impl Fn(&Profile, Keys) -> Result<Handset, Error>,
    greet: impl FnOnce(),
) -> Result<(), Error> {
    crate::start_logging();
    let mut greet = Some(greet);
    block_on(async {
        loop {
            let profile = Profile::open(folder)?;
            match start(&profile, profile.unlock(passphrase)?) {
                // A command has started a plain one in the moment between.
                Err(error) if greet.is_none() && error.code == "already_running" => {
                    stop(folder)?;
                    tokio::time::sleep(RETRY).await;
                }
                started => {
                    let serving = serve(started?, folder, None)?;
                    greet.take().into_iter().for_each(|greet| greet());
                    if serving.await == Ending::Stopped {
                        return Ok(());
                    }
                }
            }
        }
    })
}

/// Serves a handset's socket until it is stopped or interrupted.
fn serve(
    handset: Handset,
    folder: &Path,
    idle: Option<Duration>,
) -> Result<impl Future<Output = Ending> + use<>, Error> {
    let (serving, interrupted) = (local::serve(handset.clone(), folder, idle)?, interrupted()?);
    Ok(async move {
        tokio::select! {
            ending = serving => ending,
            () = interrupted => {
                handset.stop().await;
                Ending::Stopped
            }
        }
    })
}

/// Has a running handset read its settings again. It then stays, since it may have been started to.
pub fn reload(folder: &Path, passphrase: Option<&str>) -> Result<(), Error> {
    let Some(running) = Connection::open(folder)? else { return Ok(()) };
    let (is_service, began) = (running.reload()?, Instant::now());
    while is_service && began.elapsed() < CONTENTION {
        if Connection::open(folder)?.is_some_and(|mut again| again.request(Request::Limits(Nothing {})).is_ok()) {
            return Ok(());
        }
        std::thread::sleep(RETRY);
    }
    launch(folder, passphrase)?.stay()
}

/// Returns whether it was running.
pub fn stop(folder: &Path) -> Result<bool, Error> {
    Profile::open(folder)?;
    Ok(Connection::open(folder)?.map(Connection::stop).transpose()?.is_some())
}

/// Connects to the profile's handset, starting it if need be.
pub fn connect(context: &Context) -> Result<Connection, Error> {
    reach(&context.folder()?, passphrase::to_unlock)
}

/// Connects to the handset in `folder`. `passphrase` is asked only if it must be started.
pub fn reach(
    folder: &Path,
    passphrase: impl FnOnce(&Path) -> Result<Option<String>, Error>,
) -> Result<Connection, Error> {
    if let Ok(Some(connection)) = Connection::open(folder) {
        return Ok(connection);
    }
    Profile::open(folder)?;
    launch(folder, passphrase(folder)?.as_deref())
}

fn launch(folder: &Path, passphrase: Option<&str>) -> Result<Connection, Error> {
    let began = Instant::now();
    loop {
        let refusal = spawn(folder, passphrase.unwrap_or_default()).map_err(system)?;
        match (Connection::open(folder)?, refusal) {
            (Some(connection), _) => return Ok(connection),
            (None, Some(error)) if error.code == "already_running" && began.elapsed() < CONTENTION => {
                std::thread::sleep(RETRY);
            }
            (None, Some(error)) => return Err(error),
            (None, None) => {
                return Err(Error::new(
                    "stopped",
                    format!("the handset stopped at once; see {}/line.log", folder.display()),
                ));
            }
        }
    }
}

/// Starts the background process, and returns why it gave up, if it did.
fn spawn(folder: &Path, passphrase: &str) -> io::Result<Option<Error>> {
    let log = OpenOptions::new().create(true).append(true).mode(0o600).open(folder.join("line.log"))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["line", "background"]).arg(folder);
    command.current_dir("/").env_remove(passphrase::VARIABLE).process_group(0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
    child.stdin.take().expect("it is piped").write_all(passphrase.as_bytes())?;
    let mut report = String::new();
    BufReader::new(child.stdout.take().expect("it is piped")).read_line(&mut report)?;
    // A long-lived caller must not collect zombies.
    std::thread::spawn(move || child.wait());
    Ok(serde_json::from_str(&report).unwrap_or(None))
}

fn bridge(connection: Connection) -> io::Result<()> {
    let socket = connection.stream()?;
    let mut sending = socket.try_clone()?;
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut sending);
        sending.shutdown(std::net::Shutdown::Write)
    });
    BufReader::new(socket)
        .lines()
        .try_for_each(|line| line.map(|line| output::write(&(output::escape_json(&line) + "\n"))))
}
