//! Serving the socket. A connection's requests start in the order sent, and are answered as each finishes.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use odw_disk::DiskError;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::mpsc,
};

use super::{RELOAD, SOCKET_FILE, STAY, STOP};
use crate::{
    Error, Handset,
    api::{Order, Reply},
};

const MESSAGE_MAX_BYTES: u64 = 64 * 1024;
/// A connection is not read while this many of its answers are outstanding.
const IN_FLIGHT_MAX_REQUESTS: usize = 1024;

/// Why a server ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// For good.
    Stopped,
    /// The profile has changed, and its owner is waiting for the handset to be started again.
    Reload,
}

/// What clients have asked of the server itself. Each connection holds a copy, so its count is also that of clients.
#[derive(Default)]
struct Wishes {
    stay: AtomicBool,
    reload: AtomicBool,
}

/// Listens, and returns the server to run. It ends when the handset stops, when its socket file is removed, or after
/// `idle` with no client, open line or deadline. One with no `idle` is a service's, which must heed [`Ending::Reload`].
pub fn serve(
    handset: Handset,
    folder: &Path,
    idle: Option<Duration>,
) -> Result<impl Future<Output = Ending> + use<>, Error> {
    let ((listener, path), marker) = (odw_disk::listen_privately(folder, SOCKET_FILE)?, folder.join("lock"));
    let listener = UnixListener::from_std(listener).map_err(|error| DiskError::at(&path, error))?;
    Ok(async move {
        let (wishes, mut used_at) = (Arc::<Wishes>::default(), Instant::now());
        let mut checks = tokio::time::interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                () = handset.stopped() => break,
                Ok((stream, _)) = listener.accept() => {
                    used_at = Instant::now();
                    tokio::spawn(converse(stream, handset.client(), Arc::clone(&wishes), idle.is_none()));
                }
                _ = checks.tick() => {
                    if handset.is_busy() || Arc::strong_count(&wishes) > 1 || wishes.stay.load(Ordering::Relaxed) {
                        used_at = Instant::now();
                    }
                    if !path.exists() || !marker.exists() || idle.is_some_and(|idle| used_at.elapsed() > idle) {
                        break handset.stop().await;
                    }
                }
            }
        }
        if wishes.reload.load(Ordering::Relaxed) { Ending::Reload } else { Ending::Stopped }
    })
}

#[derive(Deserialize)]
struct Call {
    id: Option<Value>,
    method: String,
    params: Option<Map<String, Value>>,
}

fn response(id: Option<Value>, result: Result<Reply, Error>) -> String {
    #[derive(Serialize)]
    struct Success {
        jsonrpc: &'static str,
        id: Option<Value>,
        result: Reply,
    }
    let text = match result {
        Ok(result) => serde_json::to_string(&Success { jsonrpc: "2.0", id, result }).expect("a reply has string keys"),
        Err(Error { code, message }) => {
            let number = match code.as_str() {
                "not_json" => -32700,
                "not_a_request" => -32600,
                "no_such_method" => -32601,
                "usage" => -32602,
                _ => -32000,
            };
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": number, "message": message, "data": {"code": code}}})
                .to_string()
        }
    };
    text + "\n"
}

async fn converse(stream: UnixStream, handset: Handset, wishes: Arc<Wishes>, is_service: bool) {
    let (reader, mut writer) = stream.into_split();
    let (responses, mut queue) = mpsc::channel::<String>(IN_FLIGHT_MAX_REQUESTS);
    tokio::spawn(async move {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, 256).await > 0 && writer.write_all(batch.concat().as_bytes()).await.is_ok() {
            batch.clear();
        }
    });
    let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
    while let Ok(slot) = responses.clone().reserve_owned().await {
        line.clear();
        match (&mut reader).take(MESSAGE_MAX_BYTES).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return,
            Ok(read) if read as u64 == MESSAGE_MAX_BYTES && !line.ends_with(b"\n") => {
                slot.send(response(None, Err(Error::new("not_a_request", "a message may hold 64 KiB"))));
                return;
            }
            Ok(_) if line.trim_ascii().is_empty() => continue,
            Ok(_) => {}
        }
        let Call { id, method, params } =
            match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
                Ok(call) => call,
                Err(error) => {
                    slot.send(response(
                        None,
                        Err(Error::new(if error.is_data() { "not_a_request" } else { "not_json" }, error)),
                    ));
                    continue;
                }
            };
        if method == RELOAD && is_service {
            wishes.reload.store(true, Ordering::Relaxed);
            handset.stop().await;
            return drop(slot.send(response(id, Ok(Reply::ok("The handset is starting again.")))));
        }
        if method == STOP || method == RELOAD {
            return handset.stop().await;
        }
        if method == STAY {
            wishes.stay.store(true, Ordering::Relaxed);
            slot.send(response(id, Ok(Reply::ok("The handset runs until it is stopped."))));
            continue;
        }
        let submitted = async { handset.submit(Order::from_call(&method, params.unwrap_or_default())?).await }.await;
        tokio::spawn(async move {
            let result = async { submitted?.await }.await;
            // A call with no id is a notification, which gets no answer.
            if id.is_some() {
                slot.send(response(id, result));
            }
        });
    }
}
