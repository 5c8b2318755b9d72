//! The carrier's own controls, on a Unix socket in the data folder. They are never reachable on the public port.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    sync::Arc,
};

use odw_disk::DiskError;
use odw_protocol::document::Ground;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use crate::Shared;

const SOCKET_FILE: &str = "admin.sock";
const REQUEST_MAX_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Order {
    code: String,
    ground: Ground,
    suspended: bool,
}

pub fn listen(data: &Path) -> Result<UnixListener, DiskError> {
    let (listener, path) = odw_disk::listen_privately(data, SOCKET_FILE)?;
    UnixListener::from_std(listener).map_err(|error| DiskError::at(path, error))
}

pub async fn serve(listener: UnixListener, shared: Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(answer(stream, Arc::clone(&shared)))),
            // Most likely out of file descriptors, which is just when a carrier may need to suspend someone.
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

async fn answer(mut stream: UnixStream, shared: Arc<Shared>) -> std::io::Result<()> {
    let (mut line, patience) = (String::new(), std::time::Duration::from_secs(10));
    let mut reader = tokio::io::BufReader::new((&mut stream).take(REQUEST_MAX_BYTES));
    let failure =
        match tokio::time::timeout(patience, reader.read_line(&mut line)).await.map(|_| serde_json::from_str(&line)) {
            Ok(Ok(Order { code, ground, suspended })) => {
                let done =
                    shared.sequencer.ask(move |exchange| exchange.suspend_as_carrier(&code, ground, suspended)).await;
                done.err().map(|refusal| refusal.to_string())
            }
            Ok(Err(error)) => Some(format!("that is not an order of at most {REQUEST_MAX_BYTES} bytes: {error}")),
            Err(_) => Some("that is not an order: it did not end in time".into()),
        };
    stream.write_all(format!("{}\n", serde_json::json!(failure)).as_bytes()).await
}

/// Has the relay that is running on `data` suspend a desk and its agents, or reinstate them, and publish that.
pub fn suspend(data: &Path, code: &str, ground: Ground, suspended: bool) -> Result<(), String> {
    let path = odw_disk::socket_path(data, SOCKET_FILE).map_err(|error| error.to_string())?;
    let ask = || -> std::io::Result<Option<String>> {
        let (mut stream, mut line) = (std::os::unix::net::UnixStream::connect(&path)?, String::new());
        writeln!(stream, "{}", serde_json::json!(Order { code: code.trim().into(), ground, suspended }))?;
        BufReader::new(stream).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    };
    ask()
        .map_err(|error| format!("no relay answers on {} ({error}); `odw relay serve` starts it", data.display()))?
        .map_or(Ok(()), Err)
}
