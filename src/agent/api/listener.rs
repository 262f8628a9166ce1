//! The listener of `[api]`, which serves the dashboard's pages to anyone and the API to those who have a token.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::identity;
use crate::adapters::linux::StateDir;
use crate::engine::EngineHandle;
use crate::server::access::{Hosts, Tokens, for_own_pages_only, require_token};
use crate::server::listener::{Limits, serve, serve_tls};
use crate::server::{dashboard, tls};
use crate::spec::ApiConfig;

/// After this long in silence, the kernel checks that a client is still there, as a closed laptop is not.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);

/// Gives `None` only for a listener that is off, or that is on loopback and has no certificate of the user's.
pub fn acceptor(config: &ApiConfig, dir: &StateDir) -> Result<Option<TlsAcceptor>, String> {
    let (certificate, key) = match (config.listen, config.certificate.clone().zip(config.private_key.clone())) {
        (Some(_), Some(files)) => files,
        (Some(address), None) if !address.ip().is_loopback() => {
            identity::files(dir, address).map_err(|error| format!("cannot make a certificate: {error}"))?
        }
        _ => return Ok(None),
    };
    tls::acceptor(certificate, key).map(Some)
}

/// Never returns.
pub async fn run(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    api: Router,
    tokens: Arc<Tokens>,
    engine: EngineHandle,
) {
    // Each connection inherits these from the listening socket.
    let socket = SockRef::from(&listener);
    let _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME));
    let _ = socket.set_tcp_nodelay(true);
    let routes = dashboard::routes().fallback_service(require_token(api, tokens, engine));
    match tls {
        Some(tls) => serve_tls(listener, tls, for_own_pages_only(routes, Hosts::Any), Limits::API).await,
        None => serve(listener, for_own_pages_only(routes, Hosts::Loopback), Limits::API).await,
    }
}
