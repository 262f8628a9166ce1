//! The thread that owns the database. Commits that queue up behind one sync share the next.

use std::sync::mpsc;
use std::{io, thread};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::Database;
use crate::ports::store::{Records, Store, StoreError, Write};
use crate::telemetry::metrics;

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Request {
    Commit(Vec<Write>, Reply<()>),
    Scan(String, Reply<Records>),
    HasRoom(Reply<()>),
}

/// The queue has no bound of its own: each actor waits for its commit, so there is at most one entry per actor.
pub struct Writer(mpsc::Sender<Request>);

impl Writer {
    /// The future ends when the thread does. While the writer lives, only a panic ends it.
    pub fn start(mut database: Database) -> io::Result<(Writer, impl Future<Output = ()> + Send + use<>)> {
        let ((requests, queue), (alive, ended)) = (mpsc::channel(), oneshot::channel::<()>());
        thread::Builder::new().name("store".to_owned()).spawn(move || {
            let _alive = alive;
            while let Ok(first) = queue.recv() {
                serve(&mut database, [first].into_iter().chain(queue.try_iter()));
            }
        })?;
        Ok((Writer(requests), async { drop(ended.await) }))
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        // If the thread has gone, so has `reply`, and that is reported below.
        let _ = self.0.send(request(reply));
        answer.await.unwrap_or_else(|_| Err(StoreError::Io("the store's thread has failed".to_owned())))
    }
}

fn serve(database: &mut Database, batch: impl Iterator<Item = Request>) {
    let (mut commits, mut scans) = (Vec::new(), Vec::new());
    for request in batch {
        match request {
            Request::Commit(writes, reply) => commits.push((writes, reply)),
            Request::Scan(prefix, reply) => scans.push((prefix, reply)),
            Request::HasRoom(reply) => drop(reply.send(database.has_room())),
        }
    }
    if !commits.is_empty() {
        let result =
            database.commit(commits.iter().flat_map(|(writes, _)| writes)).inspect_err(|_| metrics::store_failed());
        for (_, reply) in commits {
            let _ = reply.send(result.clone());
        }
    }
    // After the commits, so that a rebuilt actor reads the last thing that its predecessor wrote.
    for (prefix, reply) in scans {
        let _ = reply.send(database.scan(&prefix));
    }
}

#[async_trait]
impl Store for Writer {
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.ask(|reply| Request::Commit(writes, reply)).await
    }

    async fn scan(&self, prefix: String) -> Result<Records, StoreError> {
        self.ask(|reply| Request::Scan(prefix, reply)).await
    }

    async fn has_room(&self) -> Result<(), StoreError> {
        self.ask(Request::HasRoom).await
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

        fn keep_room(&self) -> io::Result<()> {
            if self.0.load(Ordering::Relaxed) { std::panic::resume_unwind(Box::new("a bug")) } else { Ok(()) }
        }
    }

    #[tokio::test]
    async fn a_panic_of_the_thread_is_reported_to_its_owner() {
        let panics = Arc::new(AtomicBool::new(false));
        let (writer, ended) = Writer::start(Database::create(Faulty(panics.clone())).unwrap()).unwrap();
        let mut ended = Box::pin(ended);
        assert!(writer.has_room().await.is_ok() && ended.as_mut().now_or_never().is_none());
        panics.store(true, Ordering::Relaxed);
        assert!(writer.has_room().await.is_err());
        ended.await;
    }
}
