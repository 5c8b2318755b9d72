//! The `odw` command: argument parsing, printing and wiring. It holds no rule of its own.

mod agent;
mod axe;
mod chain;
mod config;
mod deals;
mod demo;
mod deploy;
mod desk;
mod doctor;
mod evidence;
mod export;
mod init;
mod key;
mod line;
mod market;
mod mcp;
mod output;
mod page;
mod passphrase;
mod relay;
mod render;
mod schemas;
mod service;
mod supervision;
mod tail;
mod task;
mod upkeep;
mod verifier;
mod wallet;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use odw_handset::{
    Error, Profile,
    api::{Order, Outcome, Request},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::output::Printer;

const AFTER_HELP: &str = "\
New here? `odw demo` lets you deal on a practice network.
Exit codes: 0 done, 1 error, 2 usage, 3 refused by a limit, 4 no deal, 5 outcome unknown.";

/// Onchain Dealing Wire: provable bilateral dealing for people and AI agents
#[derive(Parser)]
#[command(name = "odw", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The profile to use; profiles live under ODW_HOME
    #[arg(long = "as", global = true, value_name = "PROFILE", env = "ODW_PROFILE", default_value = "default")]
    #[arg(help_heading = "Global options")]
    profile: String,
    /// Print JSON, one object a line
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// Make a dealing command safe to repeat: the same id gives the first outcome and sends nothing new
    #[arg(long, global = true, value_name = "TEXT", help_heading = "Global options")]
    id: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Try ODW on a practice network
    Demo(demo::Demo),
    /// Make a key and take a dealing code on a relay
    Init(init::Init),
    /// Open the dealing screen
    Desk {
        /// Watch your agents: their lines, limits and what waits for you
        #[arg(long)]
        supervise: bool,
    },
    #[command(flatten)]
    Handset(Request),
    /// List deals, newest first, or show one
    Deals(deals::Deals),
    /// Follow events as they happen
    Tail(tail::Follow),
    /// Write the evidence of a deal, or of a period, as self-contained files
    Export(export::Export),
    /// Check an exported deal, with no network and no profile
    Verify(evidence::Verify),
    /// Show, withdraw or list indicative interest
    #[command(subcommand)]
    Axe(axe::AxeCommand),
    /// Make and manage agents that deal for you under a mandate
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// Stop every agent at once, or one; --lift frees them
    Halt(supervision::Halt),
    /// List what your agents wait for, or answer one
    Approve(supervision::Approve),
    /// Serve an agent's tools to an MCP client, on standard input and output
    Mcp {
        /// Let a model deal on a desk's own profile, where no mandate bounds it
        #[arg(long)]
        no_limits: bool,
        /// The market that `register` joins; with it, `register` can also make the profile
        #[arg(long, value_name = "URL", env = "ODW_MARKET")]
        market: Option<odw_http::Endpoint>,
    },
    /// Hire work, do it, and see it through its escrow
    #[command(subcommand)]
    Task(task::TaskCommand),
    /// Ask verifiers for quotes, or be one
    #[command(subcommand)]
    Verifier(verifier::VerifierCommand),
    /// Search a market, be listed in it, or run one
    #[command(subcommand)]
    Market(market::MarketCommand),
    /// List the layouts of terms, or show one in full
    Schemas {
        /// Such as collar1
        name: Option<String>,
    },
    /// Make, import or link the wallet that settles your deals
    #[command(subcommand)]
    Wallet(wallet::WalletCommand),
    /// Choose the chain that your deals settle on
    #[command(subcommand)]
    Chain(chain::ChainCommand),
    /// Put a settlement contract on your chain
    Deploy(deploy::Deploy),
    /// Control the handset that runs in the background
    #[command(subcommand)]
    Line(line::LineCommand),
    /// Check the keys, clock, relay, link, chain and oracle
    Doctor,
    /// Back your keys up, or restore them
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Print completions for a shell
    Completions {
        /// Such as bash, zsh or fish
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Run a carrier
    #[command(subcommand)]
    Relay(relay::RelayCommand),
}

/// What every command is given.
struct Context {
    profile: String,
    out: Printer,
}

impl Context {
    fn folder(&self) -> Result<PathBuf, Error> {
        Profile::locate(&self.profile)
    }
}

fn main() -> ExitCode {
    // A service must not run on without one of its threads, however it was built.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let arguments: Vec<_> = std::env::args_os().collect();
    let json = arguments.iter().any(|argument| argument == "--json");
    let parsed = match config::apply(Cli::command(), &arguments) {
        Ok(command) => command.try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches)),
        Err(error) => return fail(Printer { json }, &error),
    };
    let cli = match parsed {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && json => {
            let text = error.render().to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            return fail(Printer { json: true }, &Error::usage(cause.trim()));
        }
        Err(error) => error.exit(),
    };
    let context = Context { profile: cli.profile, out: Printer { json: cli.json } };
    match run(cli.command, cli.id, &context) {
        Ok(Outcome::Ok | Outcome::Dealt) => ExitCode::SUCCESS,
        Ok(Outcome::Refused | Outcome::NeedsApproval) => ExitCode::from(3),
        Ok(Outcome::NoDeal) => ExitCode::from(4),
        Ok(Outcome::Unknown) => ExitCode::from(5),
        Err(error) => fail(context.out, &error),
    }
}

fn fail(out: Printer, error: &Error) -> ExitCode {
    out.error(error);
    ExitCode::from(if error.code == "usage" { 2 } else { 1 })
}

fn run(command: Command, id: Option<String>, context: &Context) -> Result<Outcome, Error> {
    match command {
        Command::Handset(request) => {
            // This process ends at once, and its quote must not end with it.
            let reply = line::connect(context)?.request(Order { id, detach: true, ..request.into() })?;
            context.out.show(&reply, || render::reply(&reply));
            return Ok(reply.outcome);
        }
        Command::Axe(command) => return run(Command::Handset(command.into()), id, context),
        Command::Demo(demo) => block_on(demo::run(demo, context.out)),
        Command::Init(init) => init::run(init, context),
        Command::Tail(follow) => tail::run(follow, context),
        Command::Export(export) => export::run(export, context),
        Command::Deals(deals::Deals { asked, csv: false }) => return run(Command::Handset(asked.into()), id, context),
        Command::Deals(deals::Deals { asked, csv: true }) => deals::print_csv(line::connect(context)?, asked),
        Command::Desk { supervise } => desk::open(context.folder()?, line::connect(context)?, supervise),
        Command::Doctor => doctor::run(context),
        Command::Key(command) => key::run(command, context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "odw", &mut script);
            output::write_bytes(&script);
            Ok(())
        }
        Command::Verify(verify) => evidence::verify(&verify, context.out),
        Command::Agent(command) => agent::run(command, context),
        Command::Halt(halt) => supervision::halt(halt, context),
        Command::Approve(approve) => supervision::approve(approve, context),
        Command::Mcp { no_limits, market } => mcp::serve(no_limits, market, context),
        Command::Task(command) => return run(Command::Handset(command.into()), id, context),
        Command::Verifier(verifier::VerifierCommand::Ask(asked)) => {
            return run(Command::Handset(asked.into()), id, context);
        }
        Command::Verifier(verifier::VerifierCommand::Serve(serve)) => verifier::serve(serve, context),
        Command::Market(command) => match market::run(command, context)? {
            Some(request) => return run(Command::Handset(request), id, context),
            None => Ok(()),
        },
        Command::Schemas { name } => schemas::run(name.as_deref(), context.out),
        Command::Wallet(command) => wallet::run(command, context),
        Command::Chain(command) => chain::run(command, context),
        Command::Deploy(deploy) => block_on(deploy::run(deploy, context)),
        Command::Line(command) => line::run(command, context),
        Command::Relay(command) => block_on(relay::run(command, context.out)),
    }
    .map(|()| Outcome::Ok)
}

/// Runs async work. Commands that only talk to the handset never pay for a runtime.
fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Runtime::new().map_err(system)?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

fn system(error: std::io::Error) -> Error {
    Error::new("system", error)
}

/// Catches Ctrl-C and SIGTERM from now on, and returns a future that resolves at the first.
fn interrupted() -> Result<impl Future<Output = ()>, Error> {
    let (mut int, mut term) =
        (signal(SignalKind::interrupt()).map_err(system)?, signal(SignalKind::terminate()).map_err(system)?);
    Ok(async move {
        tokio::select! {
            _ = int.recv() => {}
            _ = term.recv() => {}
        }
    })
}

/// Sends the log to standard error.
fn start_logging() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_well_formed() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
