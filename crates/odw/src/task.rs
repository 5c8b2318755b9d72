//! `odw task`.

use clap::Subcommand;
use odw_handset::api::{Deals, Request, TaskAct, TaskHire};

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Ring a worker about a task, and take its price if that is within your limit
    Hire(TaskHire),
    /// Show a task's action guide, or act on it
    Act(TaskAct),
    /// List tasks, newest first
    List {
        /// The most to list (default 50)
        #[arg(long, value_name = "N")]
        limit: Option<u32>,
    },
}

impl From<TaskCommand> for Request {
    fn from(command: TaskCommand) -> Self {
        match command {
            TaskCommand::Hire(hire) => hire.into(),
            TaskCommand::Act(act) => act.into(),
            TaskCommand::List { limit } => Deals { limit, tasks: true, ..Deals::default() }.into(),
        }
    }
}
