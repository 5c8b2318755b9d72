//! `odw demo`: a practice network in a temporary folder. It touches no real profile.

use std::{io::IsTerminal, time::Duration};

use clap::Args;
use odw_handset::{Error, Handset, Profile, local};
use odw_practice::Network;
use serde_json::json;

use crate::{interrupted, output::Printer};

/// Long enough for a person to read each step.
const PACE: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Demo {
    /// Play a whole deal, step by step, and exit (the default where there is no terminal)
    #[arg(long, conflicts_with = "headless")]
    tour: bool,
    /// Keep the network up, so that you can deal with the robot desk from another terminal
    #[arg(long)]
    headless: bool,
}

pub async fn run(demo: Demo, out: Printer) -> Result<(), Error> {
    let interrupted = interrupted()?;
    let network = Network::start().await?;
    let on_screen =
        !(demo.tour || demo.headless || out.json) && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let playing = async {
        if demo.headless {
            invite(&network, out);
            return std::future::pending().await;
        }
        if on_screen {
            return deal_on_screen(&network).await;
        }
        let pace = if std::io::stdout().is_terminal() { PACE } else { Duration::ZERO };
        network
            .tour(pace, |step, text| {
                out.show(&json!({"step": step, "message": text}), || vec![format!("{step:>9}  {text}")])
            })
            .await
    };
    let result = tokio::select! {
        result = playing => result,
        // The screen hears the signal too, and puts the terminal right before it ends.
        () = interrupted, if !on_screen => Ok(()),
    };
    network.stop().await;
    result
}

async fn deal_on_screen(network: &Network) -> Result<(), Error> {
    let folder = network.home().join("default");
    let profile = Profile::open(&folder)?;
    let handset = Handset::start(&profile, profile.unlock(None)?)?;
    tokio::spawn(local::serve(handset.clone(), &folder, None)?);
    network.ring_visitor().await?;
    let screen = tokio::task::spawn_blocking(move || {
        crate::desk::open(folder.clone(), crate::line::reach(&folder, |_| Ok(None))?, false)
    });
    let result = screen.await.map_err(|error| Error::new("system", error))?;
    handset.stop().await;
    result
}

fn invite(network: &Network, out: Printer) {
    let (relay, home, mcp) = (network.relay_url(), network.home(), crate::mcp::config(&network.agent_home()));
    out.show(
        &json!({"outcome": "ok", "relay": relay, "home": home, "agent_home": network.agent_home(), "mcp": mcp}),
        || {
            let text = format!(
                "The practice relay is at {relay}, and the robot desk GOLD quotes XAU-USD. In another terminal:

  export ODW_HOME='{}'
  odw call GOLD XAU-USD --qty 5
  odw mine GOLD --qty 5 --max 3400
  odw deals

The worker SCRIBE takes tasks, and JUDGE verifies them:

  odw task hire SCRIBE 'Write a note on gold' --check 'grep -q gold' --max 50
  odw task list

An agent with a practice mandate is ready too. Give an MCP client this configuration:

  {mcp}

Ctrl-C ends the network and deletes all of it.",
                home.display()
            );
            text.lines().map(Into::into).collect()
        },
    );
}
