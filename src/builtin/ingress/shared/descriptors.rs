//! Counts the proxy's connections, so that it never runs out of file descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::watch;

pub struct Descriptors {
    limit: usize,
    in_use: AtomicUsize,
    /// Is marked as changed to ask every worker to close its longest idle connections.
    pub shortage: watch::Sender<()>,
}

/// Counts one connection until it is dropped.
pub struct Descriptor(Arc<Descriptors>);

impl Descriptors {
    pub fn new(limit: usize) -> Arc<Descriptors> {
        Arc::new(Descriptors { limit, in_use: AtomicUsize::new(0), shortage: watch::Sender::new(()) })
    }

    /// Counts a client's connection. Clients stop short of the limit, so that their requests can still reach the
    /// targets, and strangers stop sooner, so that they cannot cut the host's tasks off from each other.
    pub fn for_client(self: &Arc<Self>, is_public: bool) -> Option<Descriptor> {
        self.take_below(self.limit - self.limit / if is_public { 4 } else { 16 })
    }

    pub fn for_target(self: &Arc<Self>, is_public: bool) -> Option<Descriptor> {
        self.take_below(if is_public { self.limit - self.limit / 8 } else { self.limit })
    }

    /// Counts a connection that is open already.
    pub fn count(self: &Arc<Self>) -> Descriptor {
        self.in_use.fetch_add(1, Ordering::Relaxed);
        Descriptor(self.clone())
    }

    fn take_below(self: &Arc<Self>, limit: usize) -> Option<Descriptor> {
        if self.in_use.load(Ordering::Relaxed) >= limit {
            self.shortage.send_replace(());
            return None;
        }
        Some(self.count())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.in_use.fetch_sub(1, Ordering::Relaxed);
    }
}
