//! The thread that owns the database. Commits that queue up behind one sync share the next.

use std::sync::mpsc;
use std::{io, thread};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{Database, Records, Store, StoreError, Write};
use crate::metrics;

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Request {
    Commit(Vec<Write>, Reply<()>),
    Scan(String, Reply<Records>),
    HasRoom(Reply<()>),
}

/// The queue has no bound of its own: each actor waits for its commit, so there is at most one entry per actor.
pub struct Writer(mpsc::Sender<Request>);

impl Writer {
    pub fn start(mut database: Database) -> io::Result<Writer> {
        let (requests, queue) = mpsc::channel();
        thread::Builder::new().name("store".to_owned()).spawn(move || {
            while let Ok(first) = queue.recv() {
                serve(&mut database, [first].into_iter().chain(queue.try_iter()));
            }
        })?;
        Ok(Writer(requests))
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
