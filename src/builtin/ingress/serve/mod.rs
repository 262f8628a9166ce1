//! Carries the traffic. Each worker thread runs all of this for its own connections, and so takes no locks.
//!
//! `connection` finds out what a client speaks, and passes it to `http1`, `http2` or `tunnel`. For each request,
//! `request` finds the backend, `forward` sends it to the target that `search` chooses, and `exchange` follows it until
//! its answer has ended.

mod access_log;
mod balancer;
mod client;
mod connection;
mod exchange;
mod forward;
mod forwarded;
mod headers;
mod http1;
mod http2;
mod pool;
mod progress;
mod refusal;
mod request;
mod search;
mod stream;
mod tunnel;
mod upload;
mod worker;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

pub use self::connection::Accepted;
use self::worker::Worker;
use super::shared::{Phase, Shared};

/// How often a stopping worker looks whether its requests have ended.
const STOP_POLL: Duration = Duration::from_millis(10);

/// Serves connections until their channel has closed and the phase lets the thread end. Each connection comes with a
/// value that is dropped when it ends.
pub fn run(shared: Arc<Shared>, connections: UnboundedReceiver<(Accepted, Arc<()>)>) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let worker = Rc::new(Worker::new(shared));
    runtime.block_on(async {
        spawn_local(worker.clone().publish_records());
        spawn_local(worker.clone().close_idle_upstreams());
        spawn_local(worker.clone().relieve_shortages());
        // This is a task, because the runtime looks at its main future only between long runs of tasks.
        spawn_local(serve(worker.clone(), connections)).await
    })?;
    // The requests that are cut here still get their lines.
    drop(runtime);
    worker.publish();
    Ok(())
}

async fn serve(worker: Rc<Worker>, mut connections: UnboundedReceiver<(Accepted, Arc<()>)>) {
    let mut routings = worker.shared.routing.subscribe();
    let mut phases = worker.shared.phase.subscribe();
    phases.mark_changed();
    let mut is_accepting = true;
    while is_accepting || !(worker.clients.is_empty() || worker.phase.get() == Phase::Stopping) {
        tokio::select! {
            next = connections.recv(), if is_accepting => match next {
                Some((accepted, load)) => connection::start(&worker, accepted, load),
                None => is_accepting = false,
            },
            Ok(()) = routings.changed() => {
                // Looking at the new table closes the idle connections to the targets that have left.
                worker.view();
                worker.changed.notify_waiters();
            }
            Ok(()) = phases.changed() => {
                worker.phase.set(*phases.borrow_and_update());
                worker.changed.notify_waiters();
            }
            () = worker.clients.emptied.notified(), if !is_accepting => {}
        }
    }
    let deadline = Instant::now() + worker.shared.limits.stop_grace;
    while !worker.clients.is_empty() && Instant::now() < deadline {
        let was_busy = worker.clients.are_busy();
        // The pause also lets the last answers be written, and a request that has just arrived begin.
        sleep(STOP_POLL).await;
        if !was_busy && !worker.clients.are_busy() {
            break;
        }
    }
}
