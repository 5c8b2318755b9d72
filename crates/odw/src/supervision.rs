//! `odw halt` and `odw approve`. Halting never asks for the passphrase; lifting and approving always do.

use std::path::Path;

use clap::Args;
use odw_handset::{
    Error, Operator, Profile,
    api::{self, AgentView, Instruct, Nothing, Request, Waiting},
    local::Connection,
};
use serde_json::json;

use crate::{
    Context,
    agent::{agents, named, operator},
    block_on, line, passphrase,
};

#[derive(Args)]
pub struct Halt {
    #[command(flatten)]
    whom: api::Halt,
    /// Free them instead
    #[arg(long)]
    lift: bool,
}

pub fn halt(Halt { whom, lift }: Halt, context: &Context) -> Result<(), Error> {
    if lift {
        return self::lift(&whom, operator(context)?).map(|message| context.out.say(&message));
    }
    let folder = context.folder()?;
    let message = match line::reach(&folder, |_| Ok(passphrase::given())) {
        Ok(mut handset) => handset.request(whom)?.message,
        Err(error) if error.code == "passphrase" => block_on(halt_while_locked(&folder, whom.agent.as_deref()))?,
        Err(error) => return Err(error),
    };
    context.out.say(&message);
    Ok(())
}

/// The operator's key is locked and its handset is not running, so each agent whose home is here halts itself.
async fn halt_while_locked(folder: &Path, only: Option<&str>) -> Result<String, Error> {
    let (desk, mut halted, mut missed) = (Profile::open(folder)?, Vec::new(), Vec::new());
    for (papers, profile) in
        desk.agents_here()?.into_iter().filter(|(papers, _)| only.is_none_or(|typed| papers.answers_to(typed)))
    {
        match profile {
            Some(profile) if profile.halt_itself().await.is_ok() => halted.push(papers.policy.handle),
            _ => missed.push(papers.policy),
        }
    }
    if missed.is_empty() && !halted.is_empty() {
        return Ok(format!("HALTED agents: {}. Only `odw halt --lift` frees them.", halted.len()));
    }
    // Otherwise unlocking the key would bring their heartbeat back, and set them dealing.
    desk.halt_at_next_start(&missed.iter().map(|policy| policy.agent_pk).collect::<Vec<_>>())?;
    let missed: Vec<_> = missed.into_iter().map(|policy| policy.handle).collect();
    let message = format!(
        "halted [{}], but NOT [{}], which only your locked key can reach; run `odw line start`, then this again",
        halted.join(", "),
        missed.join(", ")
    );
    Err(Error::new("passphrase", message))
}

pub fn lift(whom: &api::Halt, (operator, mut handset): (Operator, Connection)) -> Result<String, Error> {
    let agent = whom.agent.as_ref().map(|typed| named(agents(&mut handset)?, typed)).transpose()?;
    let line = whom.line.as_ref().map(|typed| {
        let (typed, status) = (typed.trim().to_ascii_lowercase(), handset.request(Request::Status(Nothing {}))?.status);
        let lines = status.into_iter().flat_map(|status| status.lines);
        match lines
            .filter(|line| line.conv.to_string().starts_with(&typed) || line.with.eq_ignore_ascii_case(&typed))
            .collect::<Vec<_>>()[..]
        {
            [ref line] => Ok(line.conv),
            _ => {
                Err(Error::new("no_such_line", format!("`{typed}` is not one open line; `odw status` lists their ids")))
            }
        }
    });
    if line.is_none() {
        let known = agent.clone().map_or_else(|| agents(&mut handset), |agent| Ok(vec![agent]))?;
        for document in block_on(operator.lifts(&known.iter().map(|agent| agent.pk).collect::<Vec<_>>()))? {
            handset.request(Instruct { document })?;
        }
    }
    let count = block_on(operator.lift(agent.into_iter().map(|agent| agent.pk).collect(), line.transpose()?))?;
    Ok(match whom.line {
        Some(_) => "Lifted on that line.".into(),
        None => format!("Agents freed: {count}. A halt of a single line stands until it is lifted with --line."),
    })
}

#[derive(Args)]
pub struct Approve {
    /// The id of what waits; leave it out to list all
    #[arg(value_name = "ID")]
    question: Option<String>,
    /// Say no
    #[arg(long, requires = "question")]
    deny: bool,
}

pub fn approve(approve: Approve, context: &Context) -> Result<(), Error> {
    if let Some(typed) = approve.question {
        return decide(&typed, !approve.deny, operator(context)?).map(|message| context.out.say(&message));
    }
    let agents = agents(&mut line::connect(context)?)?;
    let waiting: Vec<_> = waiting(&agents).collect();
    let rows: Vec<_> = waiting
        .iter()
        .map(|(agent, waiting)| json!({"id": waiting.id, "agent": agent.handle, "what": waiting.what}))
        .collect();
    let lines = waiting
        .iter()
        .map(|(agent, waiting)| format!("{}  agent {} asks to {}", waiting.id, agent.handle, waiting.what));
    let none = waiting.is_empty().then(|| "No running agent waits for you.".into());
    context.out.show(&json!({"outcome": "ok", "waiting": rows}), || lines.chain(none).collect());
    Ok(())
}

fn waiting(agents: &[AgentView]) -> impl Iterator<Item = (&AgentView, &Waiting)> {
    agents
        .iter()
        .flat_map(|agent| agent.report.iter().flat_map(|report| &report.waiting).map(move |waiting| (agent, waiting)))
}

pub fn decide(typed: &str, granted: bool, (operator, mut handset): (Operator, Connection)) -> Result<String, Error> {
    let agents = agents(&mut handset)?;
    let found = waiting(&agents).find(|(_, waiting)| waiting.id.eq_ignore_ascii_case(typed.trim()));
    let (agent, question) = found.ok_or_else(|| {
        Error::new("no_such_request", format!("no running agent waits under `{typed}`; `odw approve` lists what does"))
    })?;
    handset.request(Instruct { document: block_on(operator.decide(agent.pk, &question.id, granted))? })?;
    Ok(format!(
        "{}: agent {} asked to {}.",
        if granted { "Approved, once" } else { "Denied" },
        agent.handle,
        question.what
    ))
}
