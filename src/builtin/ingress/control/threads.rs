//! Starts the worker threads as they are needed, and gives each new connection to the one that has the fewest.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::builtin::ingress::serve::{self, Accepted};
use crate::builtin::ingress::shared::{Shared, lock};

pub struct Threads {
    shared: Arc<Shared>,
    running: Mutex<Vec<Thread>>,
    failures: UnboundedSender<io::Error>,
}

struct Thread {
    /// The limit on descriptors bounds this queue.
    queue: UnboundedSender<(Accepted, Arc<()>)>,
    /// Each of the thread's connections holds a clone, so the count of references is its load.
    load: Arc<()>,
}

impl Threads {
    /// Also returns a channel that gives the error of a thread that fails. It closes once this value has been dropped
    /// and every thread has ended.
    pub fn new(shared: Arc<Shared>) -> (Threads, UnboundedReceiver<io::Error>) {
        let (failures, ended) = unbounded_channel();
        (Threads { shared, running: Mutex::default(), failures }, ended)
    }

    pub fn serve(&self, accepted: Accepted) {
        let mut running = lock(&self.running);
        let are_all_in_use = running.iter().all(|thread| Arc::strong_count(&thread.load) > 1);
        if are_all_in_use && running.len() < self.shared.limits.threads {
            match self.start() {
                Ok(thread) => running.push(thread),
                Err(error) if running.is_empty() => drop(self.failures.send(error)),
                // The threads that are running can do the work.
                Err(_) => {}
            }
        }
        if let Some(thread) = running.iter().min_by_key(|thread| Arc::strong_count(&thread.load)) {
            let _ = thread.queue.send((accepted, thread.load.clone()));
        }
    }

    fn start(&self) -> io::Result<Thread> {
        let (queue, connections) = unbounded_channel();
        let (shared, failures) = (self.shared.clone(), self.failures.clone());
        std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| serve::run(shared, connections)));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(io::Error::other("a worker thread has panicked"))) {
                let _ = failures.send(error);
            }
        })?;
        Ok(Thread { queue, load: Arc::default() })
    }
}
