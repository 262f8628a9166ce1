//! Finds a target for one request or TCP connection, and holds it while there is none.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::balancer::{Balancer, Lease};
use super::pool::Pool;
use super::worker::Worker;
use crate::model::ingress::Hop;

/// How soon targets that have all refused a connection are tried again.
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Search {
    balancer: Rc<Balancer>,
    tried: Vec<Rc<Pool>>,
    held_since: Option<Instant>,
    last_hop: Option<Hop>,
}

impl Search {
    pub fn new(balancer: Rc<Balancer>, last_hop: Option<Hop>) -> Search {
        Search { balancer, last_hop, tried: Vec::new(), held_since: None }
    }

    /// Passes over a target until all the others have been tried.
    pub fn avoid(&mut self, lease: Lease) {
        self.tried.push(Rc::clone(&lease));
    }

    /// Returns the next target to try, or nothing once the backend's `hold` has passed.
    pub async fn next(&mut self, worker: &Worker) -> Option<Lease> {
        if self.tried.is_empty()
            && let Some(lease) = self.balancer.choose(&[], self.last_hop)
        {
            return Some(lease);
        }
        // Few requests come this far, so the state of the wait is kept out of every request's future.
        Box::pin(self.hold(worker)).await
    }

    async fn hold(&mut self, worker: &Worker) -> Option<Lease> {
        let held_since = *self.held_since.get_or_insert_with(Instant::now);
        loop {
            self.balancer = worker.view().balancer(&self.balancer.backend.key())?.clone();
            if let Some(lease) = self.balancer.choose(&self.tried, self.last_hop) {
                return Some(lease);
            }
            let mut wait = self.balancer.backend.spec.hold.saturating_sub(held_since.elapsed());
            if wait.is_zero() {
                return None;
            }
            if !self.tried.is_empty() {
                wait = wait.min(RETRY_DELAY);
            }
            let _ = timeout(wait, worker.changed.notified()).await;
            self.tried.clear();
        }
    }
}
