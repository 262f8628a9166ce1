//! Runs the proxy and the lender in this process, with a stand-in for the agent. Each test has its own subnet of
//! loopback addresses.

mod app;
mod balancing;
mod client;
mod handover;
mod host;
mod listeners;
mod protocols;
mod routes;
mod safety;
mod sight;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::app::App;
use self::client::{Http, Raw};
use self::host::Host;

/// How long a test waits for a condition. Only a failing test reaches it.
const PATIENCE: Duration = Duration::from_secs(30);

/// A limit that a test means to reach.
const SHORT: Duration = Duration::from_millis(100);

async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(2)).await;
    }
}

async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, async || holds().then_some(())).await;
}

async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("gave up waiting")
}
