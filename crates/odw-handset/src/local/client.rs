//! A blocking client of the socket, for short-lived commands that should not pay for a runtime.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{RELOAD, STAY, STOP, socket_path};
use crate::{
    Error,
    api::{Order, Reply},
};

/// One connection to a running handset.
///
/// ```no_run
/// use odw_handset::{Profile, api::{Quote, Span}, local::Connection};
///
/// # fn quote() -> Result<(), Box<dyn std::error::Error>> {
/// let mut handset = Connection::open(&Profile::locate("default")?)?.ok_or("`odw line start` starts it")?;
/// handset.request(Quote::firm("ANNA", "3344.5/3345.5".parse()?, "5".parse()?, Span(5_000)))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Connection(BufReader<UnixStream>);

#[derive(Deserialize)]
struct Response {
    id: Option<u64>,
    result: Option<Reply>,
    error: Option<Value>,
}

impl Response {
    fn into_result(self) -> Result<Reply, Error> {
        let text = |path| self.error.as_ref().and_then(|error| error.pointer(path)?.as_str()).unwrap_or("error");
        self.result.ok_or_else(|| Error::new(text("/data/code"), text("/message")))
    }
}

/// The sending half of a connection on which many requests are out at once. Dropping it ends the client.
#[derive(Debug)]
pub struct Pipeline(UnixStream);

impl Pipeline {
    /// Starts a request, whose answer will bear `id`.
    pub fn send(&mut self, id: u64, order: &Order) -> std::io::Result<()> {
        let mut call = order.to_call();
        (call["jsonrpc"], call["id"]) = (json!("2.0"), json!(id));
        self.0.write_all(format!("{call}\n").as_bytes())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

/// A request's id, and its result.
type Answer = (u64, Result<Reply, Error>);

impl Connection {
    /// Splits it into its requests, and their answers as each finishes. Those end when the handset does.
    pub fn pipeline(self) -> std::io::Result<(Pipeline, impl Iterator<Item = Answer>)> {
        let read = |line: std::io::Result<String>| serde_json::from_str::<Response>(&line.ok()?).ok();
        Ok((
            Pipeline(self.stream()?),
            self.0.lines().map_while(read).map(|response| (response.id.unwrap_or(0), response.into_result())),
        ))
    }

    /// Connects to the handset of the profile in `folder`. `None` if it is not running.
    pub fn open(folder: &Path) -> Result<Option<Self>, Error> {
        Ok(UnixStream::connect(socket_path(folder)?).ok().map(|stream| Self(BufReader::new(stream))))
    }

    /// Another handle on the socket itself. Shutting it down ends this client.
    pub fn stream(&self) -> std::io::Result<UnixStream> {
        self.0.get_ref().try_clone()
    }

    /// `Ok(None)` if the handset took the call and closed the connection.
    fn call(&mut self, mut call: Value) -> Result<Option<Response>, Error> {
        (call["jsonrpc"], call["id"]) = (json!("2.0"), json!(1));
        let gone =
            |error| Error::caused("stopped", "the handset has stopped, and nothing was sent; run this again", &error);
        self.0.get_mut().write_all(format!("{call}\n").as_bytes()).map_err(gone)?;
        let mut line = String::new();
        if self.0.read_line(&mut line).is_err() || !line.ends_with('\n') {
            return Ok(None);
        }
        let foreign =
            |error| Error::caused("version", "the running handset is another version; run `odw line stop`", &error);
        serde_json::from_str(&line).map(Some).map_err(foreign)
    }

    /// Carries out a request, and waits for its answer.
    pub fn request(&mut self, order: impl Into<Order>) -> Result<Reply, Error> {
        let order = order.into();
        match self.call(order.to_call())? {
            Some(response) => response.into_result(),
            None if order.request.is_read() => Err(Error::new("stopped", "the handset has stopped; run this again")),
            None => Ok(Reply::cut_off()),
        }
    }

    /// Keeps the handset running even when it is idle.
    pub fn stay(&mut self) -> Result<(), Error> {
        self.call(json!({"method": STAY})).map(drop)
    }

    /// Stops the handset so that it reads its settings anew. Returns whether it is a service, which starts again by itself.
    pub fn reload(mut self) -> Result<bool, Error> {
        self.call(json!({"method": RELOAD})).map(|answer| answer.is_some())
    }

    /// Stops the handset, and waits until it has.
    pub fn stop(mut self) -> Result<(), Error> {
        self.call(json!({"method": STOP})).map(drop)
    }
}
