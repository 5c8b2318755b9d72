//! `odw agent`: making and managing agents.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use odw_handset::{
    Error, Grant, Operator, Profile,
    api::{AgentView, Figure, Instruct, Instrument, Nothing, Request, Revoke, Setting, Span},
    local::Connection,
    policy::{Limits, Papers, posture},
};
use odw_protocol::{DAY_MS, text::utc};
use serde_json::json;

use crate::{Context, block_on, line, mcp, passphrase, render, system};

const LASTS_DEFAULT: Span = Span(30 * DAY_MS);

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Make an agent's key, mandate and policy in a home of its own, and print its MCP configuration
    New {
        /// Its name within your desk
        handle: String,
        #[command(flatten)]
        terms: Terms,
        /// Where its home goes [default: beside your profile]
        #[arg(long, value_name = "DIR")]
        home: Option<PathBuf>,
    },
    /// Show each agent, the limits that it has left, and what it waits for
    List,
    /// Give an agent a new mandate; what you leave out stays, and `none` removes a --band, --position or --approve-above
    Renew {
        /// The agent's handle
        handle: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// End an agent's mandate, and publish that
    Revoke(Revoke),
}

#[derive(Args)]
pub struct Terms {
    /// An instrument that it may deal in, or '*'
    #[arg(long = "instrument", value_name = "NAME", value_delimiter = ',')]
    instruments: Vec<String>,
    /// The most that one deal may be worth
    #[arg(long, value_name = "USD")]
    per_deal: Option<Figure>,
    /// The most that all deals in any 24 hours may be worth [default: at first, the same as --per-deal]
    #[arg(long, value_name = "USD")]
    per_day: Option<Figure>,
    /// The prices at which it may deal firm: XAU-USD=3200..3500, or XAU-USD=2% around the oracle
    #[arg(long, value_name = "NAME=BAND")]
    band: Vec<Setting>,
    /// Its largest net position, long or short, in units
    #[arg(long, value_name = "NAME=QTY")]
    position: Vec<Setting>,
    /// A dealing code that it may talk to, or '*' [default: at first, anyone]
    #[arg(long = "counterparty", value_name = "CODE", value_delimiter = ',')]
    counterparties: Vec<String>,
    /// The most of a token that it may have put up on chain; a new agent then gets a wallet
    #[arg(long, value_name = "SYMBOL=AMOUNT")]
    escrow: Vec<Setting>,
    /// A deal worth more than this waits for `odw approve`
    #[arg(long, value_name = "USD")]
    approve_above: Option<String>,
    /// Let it deal on free-form terms, whose worth no limit can measure
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    free_terms: Option<bool>,
    /// How long the mandate lasts [default: as long as the last, at first 30d]
    #[arg(long = "for", value_name = "TIME")]
    lasts: Option<Span>,
    /// What all your agents do when your handset is unreachable [default: as before, at first off,no_hits,checking]
    #[arg(long, value_name = "STEPS", value_delimiter = ',', ignore_case = true, value_parser = ["none", posture::OFF, posture::NO_HITS, posture::CHECKING])]
    on_disconnect: Vec<String>,
}

/// Whether a mandate's instrument is priced in this market.
fn covers(instrument: &str, market: &str) -> bool {
    instrument == "*" || instrument == market || instrument.starts_with(&format!("{market}-"))
}

fn unless_none(typed: &str) -> Option<&str> {
    Some(typed).filter(|typed| !typed.trim().eq_ignore_ascii_case("none"))
}

impl Terms {
    fn posture(&self) -> Option<Vec<String>> {
        let steps = self.on_disconnect.iter().map(|step| step.to_ascii_lowercase()).filter(|step| step != "none");
        (!self.on_disconnect.is_empty()).then(|| steps.collect())
    }

    /// What these options grant, on top of an agent's present papers.
    fn grant(&self, old: Option<&Papers>) -> Result<Grant, Error> {
        let name = |typed: &str| {
            if typed.trim() == "*" { Ok("*".into()) } else { typed.parse::<Instrument>().map(|name| name.to_string()) }
        };
        let mut instruments = self.instruments.iter().map(|typed| name(typed)).collect::<Result<Vec<String>, _>>()?;
        if instruments.is_empty() {
            instruments = old
                .ok_or_else(|| Error::usage("say what it may deal in, as in --instrument XAU-USD"))?
                .mandate
                .instruments
                .clone();
        }
        let per_deal_usd = self.per_deal.map(|usd| usd.0).or_else(|| old?.mandate.max_notional_usd.amount().ok());
        let per_deal_usd =
            per_deal_usd.ok_or_else(|| Error::usage("say how much one deal may be worth, as in --per-deal 100k"))?;
        let mut limits =
            old.map_or(Limits { per_day_usd: per_deal_usd, ..Limits::default() }, |old| old.policy.limits.clone());
        // A limit under a mistyped name would limit nothing.
        let market = |typed: &str| {
            let market = name(typed)?;
            let is_covered = market != "*" && instruments.iter().any(|name| covers(name, &market));
            if is_covered {
                Ok(market)
            } else {
                Err(Error::usage(format!("{market} is not one of this agent's instruments")))
            }
        };
        for Setting { key, value } in &self.band {
            match unless_none(value) {
                Some(band) => limits.bands.insert(market(key)?, band.parse()?),
                None => limits.bands.remove(&name(key)?),
            };
        }
        for Setting { key, value } in &self.position {
            match unless_none(value) {
                Some(qty) => limits.positions.insert(market(key)?, Figure::or_zero(qty)?),
                None => limits.positions.remove(&name(key)?),
            };
        }
        for Setting { key, value } in &self.escrow {
            limits.escrow.insert(key.to_ascii_uppercase(), Figure::or_zero(value)?);
        }
        if !self.counterparties.is_empty() {
            let codes = self.counterparties.iter().map(|code| code.trim().to_ascii_uppercase());
            limits.counterparties = if codes.clone().any(|code| code == "*") { Vec::new() } else { codes.collect() };
        }
        limits.per_day_usd = self.per_day.map_or(limits.per_day_usd, |usd| usd.0);
        if let Some(typed) = &self.approve_above {
            limits.approve_above_usd = unless_none(typed).map(Figure::or_zero).transpose()?;
        }
        limits.free_terms = self.free_terms.unwrap_or(limits.free_terms);
        Ok(Grant {
            instruments,
            per_deal_usd,
            lasts: self
                .lasts
                .map(|span| span.0)
                .or(old.map(|old| old.mandate.valid_until - old.policy.ts))
                .unwrap_or(LASTS_DEFAULT.0),
            limits,
        })
    }
}

/// The operator's key, asked for again, and a connection to its handset.
pub fn operator(context: &Context) -> Result<(Operator, Connection), Error> {
    operator_in(&context.folder()?, passphrase::to_unlock)
}

/// The same, for a caller that has its own way to the passphrase.
pub fn operator_in(
    folder: &Path,
    passphrase: impl FnOnce(&Path) -> Result<Option<String>, Error>,
) -> Result<(Operator, Connection), Error> {
    let profile = Profile::open(folder)?;
    profile.settings.check_is_desk()?;
    let passphrase = passphrase(folder)?;
    let key = profile.unlock(passphrase.as_deref())?.key;
    let handset = line::reach(profile.folder(), |_| Ok(passphrase))?;
    Ok((Operator::new(profile, key)?, handset))
}

pub fn agents(handset: &mut Connection) -> Result<Vec<AgentView>, Error> {
    Ok(handset.request(Request::Agents(Nothing {}))?.agents.unwrap_or_default())
}

pub fn named(agents: Vec<AgentView>, typed: &str) -> Result<AgentView, Error> {
    let found = agents.into_iter().find(|agent| agent.papers.answers_to(typed));
    found.ok_or_else(|| Papers::no_such_agent(typed))
}

pub fn run(command: AgentCommand, context: &Context) -> Result<(), Error> {
    match command {
        AgentCommand::New { handle, terms, home } => {
            let (grant, handle) = (terms.grant(None)?, handle.trim());
            let beside = Operator::home_of(&context.folder()?, handle);
            let home = std::path::absolute(home.unwrap_or(beside)).map_err(system)?;
            let (operator, mut handset) = operator(context)?;
            let (profile, papers) = block_on(operator.new_agent(handle, &home, grant, terms.posture()))?;
            let posture = profile.settings.agent.as_ref().map(|agent| agent.posture.clone());
            for document in posture.into_iter().chain([papers.clone().into()]) {
                handset.request(Instruct { document })?;
            }
            introduce(&profile, &papers, &home, context);
        }
        AgentCommand::Renew { handle, terms } => {
            let (operator, mut handset) = operator(context)?;
            let old = named(agents(&mut handset)?, &handle)?.papers;
            if let Some(steps) = terms.posture() {
                handset.request(Instruct { document: block_on(operator.publish_posture(Some(steps)))? })?;
            }
            let papers = block_on(operator.renew(&old, terms.grant(Some(&old))?))?;
            let desk = Profile::open(&context.folder()?)?;
            let is_stale = desk.revoked_agents()?.contains(&old) && !crate::chain::bring_up_to_date(&desk, &old)?;
            let caveat = if is_stale {
                "\nIts chain settings were NOT brought up to yours; compare `odw chain show` in its home."
            } else {
                ""
            };
            let delivery = handset.request(Instruct { document: papers.clone().into() })?.message;
            context.out.say(&format!(
                "{}\n{delivery} Until then its old limits hold; `odw halt` stops it now.{caveat}",
                describe(&papers)
            ));
        }
        AgentCommand::Revoke(revoke) => context.out.say(&line::connect(context)?.request(revoke)?.message),
        AgentCommand::List => {
            let agents = agents(&mut line::connect(context)?)?;
            let none = agents.is_empty().then(|| "This desk has no agents; `odw agent new` makes one.".to_owned());
            context.out.show(&json!({"outcome": "ok", "agents": agents}), || {
                agents.iter().flat_map(list).chain(none).collect()
            });
        }
    }
    Ok(())
}

fn describe(Papers { policy, mandate, .. }: &Papers) -> String {
    let (instruments, per_deal) =
        (mandate.instruments.join(", "), mandate.max_notional_usd.amount().unwrap_or_default().as_money());
    let (per_day, until) = (policy.limits.per_day_usd.as_money(), utc(mandate.valid_until));
    let has_band = |name: &&String| policy.limits.bands.keys().any(|market| covers(name, market));
    let caveat: String = mandate
        .instruments
        .iter()
        .filter(|name| !has_band(name))
        .map(|name| format!(" With no --band, it cannot deal firm in {name}."))
        .collect();
    format!(
        "Agent {} may deal {instruments} until {until}: {per_deal} USD a deal and {per_day} a day.{caveat}",
        policy.handle
    )
}

fn list(agent: &AgentView) -> Vec<String> {
    let flags = [(agent.halted, "HALTED"), (agent.revoked, "REVOKED"), (agent.report.is_none(), "not running")];
    let flags: String = flags.iter().filter(|(holds, _)| *holds).map(|(_, flag)| format!(" [{flag}]")).collect();
    let details = agent.report.iter().flat_map(|report| {
        let behind = (report.policy_ts < agent.papers.policy.ts).then(|| "Its new papers are on their way.".into());
        let waiting =
            report.waiting.iter().map(|waiting| format!("WAITS for `odw approve {}`: {}", waiting.id, waiting.what));
        render::limits(&report.limits)
            .into_iter()
            .chain(render::positions(&report.positions))
            .chain(behind)
            .chain(waiting)
    });
    std::iter::once(describe(&agent.papers) + &flags).chain(details.map(|line| format!("  {line}"))).collect()
}

fn introduce(profile: &Profile, papers: &Papers, home: &Path, context: &Context) {
    let (config, wallet) = (mcp::config(home), profile.settings.wallet.map(|wallet| wallet.address.to_string()));
    let facts = json!({"outcome": "ok", "code": profile.settings.code, "pk": papers.policy.agent_pk, "home": home, "wallet": wallet, "mcp": config});
    let quoted = |text: String| shlex::try_quote(&text).expect("a path holds no NUL").into_owned();
    let command = format!("ODW_HOME={} -- {} mcp", quoted(home.display().to_string()), quoted(mcp::program()));
    context.out.show(&facts, || {
        let mut lines = vec![
            describe(papers),
            format!(
                "Others call it as {}. Its home, {}, holds no key of yours.",
                profile.settings.code,
                home.display()
            ),
        ];
        lines.extend(
            wallet.iter().map(|wallet| format!("Its wallet is {wallet}; send it tokens, and some coin for gas.")),
        );
        lines.extend([
            "Your handset now stays running, as its heartbeat. `odw halt` stops it at any time.".into(),
            String::new(),
            "Claude Desktop, Cursor and most other MCP clients take this configuration:".into(),
            format!("  {config}"),
            "VS Code takes the same with \"servers\" for \"mcpServers\". Claude Code and Codex take a command:".into(),
            format!("  claude mcp add odw --env {command}"),
            format!("  codex mcp add odw --env {command}"),
        ]);
        lines
    });
}
