//! Serves routes on a listener, within limits. A client has a task of its own and reads what the engine has published,
//! so one that stalls costs a connection, and that only for a while.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;
use tower::ServiceExt;

/// For the head of a request, and again for its body. A connection that is idle for this long is closed.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Limits {
    connections: usize,
    /// How long a client may leave an answer unread.
    stall: Duration,
}

impl Limits {
    /// Its reader may be a person with a pager.
    pub const SOCKET: Limits = Limits { connections: 4_096, stall: Duration::from_secs(3_600) };
    pub const TCP: Limits = Limits { connections: 256, stall: REQUEST_TIMEOUT };
}

pub async fn serve(mut listener: impl Listener, routes: Router, limits: Limits) {
    let places = Arc::new(Semaphore::new(limits.connections));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (mut stream, routes) = (TimeoutStream::new(listener.accept().await.0), routes.clone());
        stream.set_write_timeout(Some(limits.stall));
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| routes.clone().oneshot(request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT).max_buf_size(64 << 10);
            // A client that goes away is no error of ours.
            let _ = http.serve_connection(TokioIo::new(Box::pin(stream)), service).with_upgrades().await;
            drop(place);
        });
    }
}
