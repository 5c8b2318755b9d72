//! `odw axe`: indicative interest, shown to everyone.

use clap::Subcommand;
use odw_handset::api::{Axes, PostAxe, PullAxe, Request};

#[derive(Subcommand)]
pub enum AxeCommand {
    /// Show your interest in an instrument, replacing your last
    Post(PostAxe),
    /// Withdraw it
    Pull(PullAxe),
    /// List everyone's, in code order; to respond, call the desk
    List(Axes),
}

impl From<AxeCommand> for Request {
    fn from(command: AxeCommand) -> Self {
        match command {
            AxeCommand::Post(post) => post.into(),
            AxeCommand::Pull(pull) => pull.into(),
            AxeCommand::List(list) => list.into(),
        }
    }
}
