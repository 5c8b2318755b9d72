//! The handset's Unix socket: JSON-RPC 2.0, one message a line. Each connection is one client.

mod client;
mod server;

use std::path::{Path, PathBuf};

pub use client::{Connection, Pipeline};
use serde_json::{Map, Value, json};
pub use server::{Ending, serve};

use crate::{
    Error,
    api::{Order, Request},
};

/// The socket's own methods: they stop the handset, keep it from stopping when it is idle, and stop it for new settings.
const STOP: &str = "stop";
const STAY: &str = "stay";
const RELOAD: &str = "reload";

const SOCKET_FILE: &str = "line.sock";

/// Where the handset of the profile in `folder` listens: in that folder, unless the path is too long for a socket.
pub fn socket_path(folder: &Path) -> Result<PathBuf, Error> {
    Ok(odw_disk::socket_path(folder, SOCKET_FILE)?)
}

impl Order {
    /// Reads a method and its parameters. `id` or `token`, and `detach`, may stand beside any method's own.
    pub fn from_call(method: &str, mut params: Map<String, Value>) -> Result<Self, Error> {
        let mut take = |name| params.remove(name).unwrap_or_default();
        let mut text = |name| {
            serde_json::from_value::<Option<String>>(take(name))
                .map_err(|_| Error::usage(format!("`{name}` must be a string")))
        };
        let (id, token) = (text("id")?, text("token")?);
        let detach: Option<bool> =
            serde_json::from_value(take("detach")).map_err(|_| Error::usage("`detach` must be true or false"))?;
        let request: Request =
            serde_json::from_value(json!({"method": method, "params": params})).map_err(|error| {
                let unknown = error.to_string().starts_with(&format!("unknown variant `{method}`"));
                Error::new(if unknown { "no_such_method" } else { "usage" }, error)
            })?;
        Ok(Self { request, id_is_token: token.is_some(), id: token.or(id), detach: detach.unwrap_or(false) })
    }

    fn to_call(&self) -> Value {
        let mut call = json!(self.request);
        call["params"][if self.id_is_token { "token" } else { "id" }] = json!(self.id);
        call["params"]["detach"] = json!(self.detach);
        call
    }
}
