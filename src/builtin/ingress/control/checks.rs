//! Checks a target for as long as it is in the table.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{CONNECTION, HOST, USER_AGENT};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::builtin::ingress::shared::{BackendKey, LiveTarget, Shared};

const TIMEOUT: Duration = Duration::from_secs(2);

/// A target that has served is taken out after this many failures in a row.
const FAILURES_MAX: u32 = 2;

/// A check reads the answer's body for this long at most, so that the application does not log a broken connection.
const BODY_TIME: Duration = Duration::from_millis(100);

type Error = Box<dyn std::error::Error + Send + Sync>;

pub async fn run(shared: Arc<Shared>, backend: BackendKey, target: Arc<LiveTarget>) {
    tokio::select! {
        biased;
        () = target.left() => {}
        () = keep_checking(&shared, &backend, &target) => {}
    }
}

async fn keep_checking(shared: &Shared, backend: &BackendKey, target: &LiveTarget) {
    let mut has_passed = false;
    let mut failures = 0u32;
    loop {
        let started = Instant::now();
        let verdict = check(shared, backend, target).await;
        has_passed |= verdict.is_ok();
        failures = if verdict.is_ok() { 0 } else { failures.saturating_add(1) };
        let is_joining = !has_passed && !target.is_confirmed();
        if (failures == 0 || failures >= FAILURES_MAX || is_joining) && target.set_verdict(verdict) {
            shared.routing.send_modify(|_| {});
        }
        // A rollout waits for a new target's first pass, so that one is checked more often.
        let interval = if is_joining { shared.limits.interval / 10 } else { shared.limits.interval };
        sleep_until(started + interval).await;
    }
}

async fn check(shared: &Shared, backend: &BackendKey, target: &LiveTarget) -> Result<(), String> {
    let port = target.address.port();
    let stream = match timeout(TIMEOUT, target.connect()).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            return Err(format!("port {port} refuses connections"));
        }
        Ok(Err(error)) => return Err(format!("port {port} cannot be reached: {error}")),
        Err(_) => return Err(format!("port {port} accepts no connection within {}s", TIMEOUT.as_secs())),
    };
    let Some(path) = &target.check else { return Ok(()) };
    // An application that checks the header `Host` knows its public name, or else the name of its service.
    let host = shared.routing.borrow().host_of(backend).map_or_else(|| backend.0.local().to_string(), str::to_owned);
    match timeout(TIMEOUT, Box::pin(get(stream, target, &host, path))).await {
        Ok(Ok(status)) if status.is_success() || status.is_redirection() => Ok(()),
        Ok(Ok(status)) => Err(format!("GET {path} answers {}", status.as_u16())),
        Ok(Err(error)) => Err(format!("GET {path} fails: {error}")),
        Err(_) => Err(format!("GET {path} gets no answer within {}s", TIMEOUT.as_secs())),
    }
}

async fn get(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    target: &LiveTarget,
    host: &str,
    path: &str,
) -> Result<StatusCode, Error> {
    let request = Request::builder().header(USER_AGENT, "longshore-check");
    let body = Empty::<Bytes>::new();
    // Dropping the set closes the connection.
    let mut connections = JoinSet::new();
    let mut response: Response<Incoming> = if target.speaks_http2() {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        connections.spawn(connection);
        sender.send_request(request.uri(format!("http://{host}{path}")).body(body)?).await?
    } else {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        connections.spawn(connection);
        sender.send_request(request.uri(path).header(HOST, host).header(CONNECTION, "close").body(body)?).await?
    };
    let _ = timeout(BODY_TIME, async { while let Some(Ok(_)) = response.frame().await {} }).await;
    Ok(response.status())
}
