//! Implements the store port with a thread that owns the database. Commits that arrive during one disk sync are
//! written together in the next.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::Database;
use crate::ports::store::{Records, Store, StoreError, Write};
use crate::telemetry::metrics::Metrics;

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Request {
    Commit(Vec<Write>, Reply<()>),
    Scan(String, Reply<Records>),
    CheckFreeSpace(Reply<()>),
}

/// The handle to the store's thread. Its queue needs no bound: each actor waits for its commit, so the queue has at
/// most one entry for each actor.
pub struct Writer(mpsc::Sender<Request>);

impl Writer {
    /// Starts the thread, and also returns a future that completes when the thread ends. Until the writer is dropped,
    /// only a panic ends the thread.
    pub fn start(
        mut database: Database,
        metrics: Arc<Metrics>,
    ) -> io::Result<(Writer, impl Future<Output = ()> + Send + use<>)> {
        let (requests, queue) = mpsc::channel();
        let (alive, ended) = oneshot::channel::<()>();
        thread::Builder::new().name("store".to_owned()).spawn(move || {
            let _alive = alive;
            while let Ok(first) = queue.recv() {
                serve(&mut database, &metrics, [first].into_iter().chain(queue.try_iter()));
            }
        })?;
        Ok((Writer(requests), async {
            let _ = ended.await;
        }))
    }

    async fn request<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        // If the thread has ended, the request is dropped together with `reply`, and the wait below fails.
        let _ = self.0.send(request(reply));
        answer.await.unwrap_or_else(|_| Err(StoreError::Io("the store's thread has failed".to_owned())))
    }
}

/// Answers a batch of requests, with one transaction for all its commits.
fn serve(database: &mut Database, metrics: &Metrics, batch: impl Iterator<Item = Request>) {
    let mut commits = Vec::new();
    let mut scans = Vec::new();
    for request in batch {
        match request {
            Request::Commit(writes, reply) => commits.push((writes, reply)),
            Request::Scan(prefix, reply) => scans.push((prefix, reply)),
            Request::CheckFreeSpace(reply) => {
                let _ = reply.send(database.check_free_space());
            }
        }
    }
    if !commits.is_empty() {
        let result = database.commit(commits.iter().flat_map(|(writes, _)| writes));
        if result.is_err() {
            metrics.store_failed();
        }
        for (_, reply) in commits {
            let _ = reply.send(result.clone());
        }
    }
    // Scans run after the commits, so that a restarted actor reads the last record that it wrote before it failed.
    for (prefix, reply) in scans {
        let _ = reply.send(database.scan(&prefix));
    }
}

#[async_trait]
impl Store for Writer {
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.request(|reply| Request::Commit(writes, reply)).await
    }

    async fn scan(&self, prefix: String) -> Result<Records, StoreError> {
        self.request(|reply| Request::Scan(prefix, reply)).await
    }

    async fn check_free_space(&self) -> Result<(), StoreError> {
        self.request(Request::CheckFreeSpace).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures::FutureExt;

    use super::*;
    use crate::adapters::redb::Medium;

    /// A medium in memory, which panics once the flag is set.
    struct Faulty(Arc<AtomicBool>);

    impl Medium for Faulty {
        fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
            builder.create_with_backend(redb::backends::InMemoryBackend::new())
        }

        fn reserve_space(&self) -> io::Result<()> {
            if self.0.load(Ordering::Relaxed) { std::panic::resume_unwind(Box::new("a bug")) } else { Ok(()) }
        }
    }

    #[tokio::test]
    async fn a_panic_of_the_thread_is_reported_to_its_owner() {
        let panics = Arc::new(AtomicBool::new(false));
        let (writer, ended) = Writer::start(Database::create(Faulty(panics.clone())).unwrap(), Arc::default()).unwrap();
        let mut ended = Box::pin(ended);
        assert!(writer.check_free_space().await.is_ok() && ended.as_mut().now_or_never().is_none());
        panics.store(true, Ordering::Relaxed);
        assert!(writer.check_free_space().await.is_err());
        ended.await;
    }
}
