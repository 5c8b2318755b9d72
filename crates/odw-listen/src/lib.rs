//! What every public listener needs: TLS, limits on slow and large requests, client addresses and rate limits.
//!
//! It never knows what a request means.

mod server;
mod window;

use std::net::{IpAddr, SocketAddr};

use axum::{extract::ConnectInfo, http::request::Parts};
pub use server::{Tls, serve};
pub use window::{Approach, Edge, Window, Windows};

/// A request's client. Behind a proxy it is the last entry of `X-Forwarded-For`, since a client can write the others.
pub fn client_address(request: &Parts, behind_proxy: bool) -> IpAddr {
    let header = request.headers.get_all("x-forwarded-for").iter().next_back().filter(|_| behind_proxy);
    let forwarded = header.and_then(|value| value.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
    forwarded.unwrap_or_else(|| {
        request.extensions.get::<ConnectInfo<SocketAddr>>().expect("`serve` gives every request its peer").ip()
    })
}
