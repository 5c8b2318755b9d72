//! Accepting connections. A client that sends too slowly or too much costs one task for a bounded time.

use std::{collections::HashMap, net::IpAddr, path::Path, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::{ConnectInfo, Request},
    http::{StatusCode, header::CONNECTION},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use odw_protocol::{
    limits::{MESSAGE_MAX_BYTES, REQUEST_MAX_MS},
    message::Reject,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::window::customer;

const PATIENCE: Duration = Duration::from_millis(REQUEST_MAX_MS);
const HEAD_MAX_BYTES: usize = 32 * 1024;
/// Each can hold a half-sent request. A WebSocket no longer counts once it is upgraded.
const CONNECTIONS_MAX_PER_ADDRESS: usize = 256;
/// With no descriptor to spare, accepting fails at once, again and again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A certificate and its key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Reads a certificate chain and a private key, both in PEM.
    pub fn load(chain: &Path, key: &Path) -> Result<Self, String> {
        let read = |path: &Path| odw_disk::read_text(path).map_err(|error| error.to_string());
        let certificates = CertificateDer::pem_slice_iter(read(chain)?.as_bytes()).collect::<Result<Vec<_>, _>>();
        let certificates = certificates
            .ok()
            .filter(|all| !all.is_empty())
            .ok_or(format!("{} holds no certificate in PEM", chain.display()))?;
        let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
            .map_err(|_| format!("{} holds no private key in PEM", key.display()))?;
        let builder = rustls::ServerConfig::builder_with_provider(odw_http::tls_provider());
        let config = builder
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret));
        Ok(Self(
            Arc::new(
                config.map_err(|error| format!("{} does not go with {}: {error}", key.display(), chain.display()))?,
            )
            .into(),
        ))
    }
}

/// Serves `routes` until the future is dropped, which also drops every connection that is not a WebSocket.
///
/// With `limits_addresses`, one address may hold only so many connections. Behind a proxy, all share one.
pub async fn serve(listener: TcpListener, routes: Router, tls: Option<Tls>, limits_addresses: bool) {
    // Each connection holds a clone of its address's token.
    let mut open = HashMap::<IpAddr, Arc<()>>::new();
    let (routes, mut connections) = (routes.layer(middleware::from_fn(read_whole_body)), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((stream, peer)) = accepted else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if open.len() > 2 * connections.len() + 64 {
            open.retain(|_, token| Arc::strong_count(token) > 1);
        }
        let token = Arc::clone(open.entry(customer(peer.ip())).or_default());
        if limits_addresses && Arc::strong_count(&token) > CONNECTIONS_MAX_PER_ADDRESS + 1 {
            continue;
        }
        let (routes, tls) = (routes.clone(), tls.clone());
        let _ = stream.set_nodelay(true);
        // Ends the connection of a client that never reads its answers.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream)
            .set_tcp_user_timeout(Some(Duration::from_millis(odw_protocol::limits::SILENCE_MAX_MS)));
        connections.spawn(async move {
            let _token = token;
            match tls {
                None => converse(stream, peer, routes).await,
                Some(Tls(acceptor)) => {
                    let secure = async { timeout(PATIENCE, acceptor.accept(stream)).await.ok()?.ok() };
                    if let Some(stream) = Box::pin(secure).await {
                        Box::pin(converse(stream, peer, routes)).await;
                    }
                }
            }
        });
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: std::net::SocketAddr,
    routes: Router,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(HEAD_MAX_BYTES);
    let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

async fn read_whole_body(request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    let reading = async {
        let too_large = || {
            (StatusCode::PAYLOAD_TOO_LARGE, "too_large", format!("a request's body may hold {MESSAGE_MAX_BYTES} bytes"))
        };
        let (mut parts, mut whole) = (body.into_data_stream(), Vec::new());
        while let Some(part) = parts.next().await {
            whole.extend(
                part.map_err(|_| (StatusCode::BAD_REQUEST, "malformed", "the request's body was cut short".into()))?,
            );
            if whole.len() > MESSAGE_MAX_BYTES {
                return Err(too_large());
            }
        }
        Ok(whole)
    };
    let late = |_| {
        Err((
            StatusCode::REQUEST_TIMEOUT,
            "malformed",
            format!("a request must arrive within {} s", PATIENCE.as_secs()),
        ))
    };
    match timeout(PATIENCE, reading).await.unwrap_or_else(late) {
        Ok(whole) => next.run(Request::from_parts(head, Body::from(whole))).await,
        Err((status, code, error)) => {
            (status, [(CONNECTION, "close")], Json(Reject { conv: None, n: None, code: code.into(), error }))
                .into_response()
        }
    }
}
