//! `odw mcp`, and how a client is told to run it.

use std::path::Path;

use odw_handset::{Error, Profile};
use serde_json::{Value, json};

use crate::{Context, block_on, line, passphrase};

pub fn program() -> String {
    std::env::current_exe().map_or("odw".into(), |path| path.display().to_string())
}

/// The `mcpServers` entry that most MCP clients read.
pub fn config(home: &Path) -> Value {
    json!({"mcpServers": {"odw": {"command": program(), "args": ["mcp"], "env": {"ODW_HOME": home, "ODW_PROFILE": "default"}}}})
}

pub fn serve(no_limits: bool, market: Option<odw_http::Endpoint>, context: &Context) -> Result<(), Error> {
    let folder = context.folder()?;
    let is_agent = match Profile::open(&folder) {
        Err(error) if error.code == "no_profile" && market.is_some() => false,
        opened => opened?.settings.agent.is_some(),
    };
    // Standard input belongs to the client, so nobody can be asked for a passphrase.
    let (home, unlock) = (folder.clone(), |_: &Path| Ok(passphrase::given()));
    let enrol = move |code: Option<&str>| crate::market::enrol(&home, market.as_ref(), code, unlock);
    block_on(odw_mcp::serve_stdio(move || line::reach(&folder, unlock), enrol, no_limits || is_agent))
}
