//! Keeps the files and their catalog in step, and within the limits on age, size and free space.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::catalog::{BLOCK_BYTES, Catalog};
use super::format::{self, FILE_SUFFIX, KeptLog};
use crate::base::clock::{Clock, Timestamp};
use crate::model::{Output, RunId, RuntimeId, TaskId};
use crate::ports::log_files::{DiskSpace, Draft, ListedFile, LogFiles};
use crate::spec::Config;

/// How often the limits are applied, apart from each write.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// One container's log may take one part in this many of the room.
const FILE_SHARE_DIVISOR: u64 = 10;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// The output of the containers that have been removed.
pub struct Archive {
    files: Arc<dyn LogFiles>,
    clock: Arc<dyn Clock>,
    max_age: Duration,
    max_bytes: u64,
    /// The catalog is read at its first use, so a large one does not delay the agent's start. The lock is held while
    /// files are deleted, so that its holder never sees the catalog and the disk's free space disagree.
    catalog: OnceCell<Mutex<Catalog>>,
    /// The space that the files which are being written take.
    draft_bytes: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("it is over the limit of {limit} bytes")]
    TooLarge { bytes: u64, limit: u64 },
    #[error("the disk of the state directory is low on space")]
    DiskIsLow,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Archive {
    pub fn new(files: Arc<dyn LogFiles>, clock: Arc<dyn Clock>, config: &Config) -> Arc<Archive> {
        Arc::new(Archive {
            files,
            clock,
            max_age: config.log_max_age(),
            max_bytes: config.log_max_size().0.unsigned_abs(),
            catalog: OnceCell::new(),
            draft_bytes: AtomicU64::new(0),
        })
    }

    /// Whether the configuration says to keep nothing.
    pub fn is_off(&self) -> bool {
        self.max_age.is_zero() || self.max_bytes == 0
    }

    /// Deletes logs as they expire, and when the disk runs low. It writes nothing while neither happens.
    pub async fn sweep_forever(self: Arc<Archive>) {
        loop {
            let mut catalog = self.catalog().await;
            if catalog.bytes() > 0 {
                let room = self.room(&catalog).await;
                self.evict(&mut catalog, room).await;
            }
            drop(catalog);
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    /// Every log that has not expired, with those of one run together and in the order of its containers.
    pub async fn logs(&self) -> Vec<Arc<KeptLog>> {
        let now = self.now();
        self.catalog().await.logs().filter(|log| now.since(log.kept_at) < self.max_age).cloned().collect()
    }

    pub async fn find(&self, task: &TaskId, id: &RuntimeId) -> Option<Arc<KeptLog>> {
        let runs = RunId::all_of(task);
        self.catalog().await.of_runs(runs.start(), runs.end()).find(|log| log.runtime_id == *id).cloned()
    }

    /// Streams a log's entries. The stream ends with an error if the log's end could not be copied.
    pub fn read(&self, log: &KeptLog) -> BoxStream<'static, io::Result<Output>> {
        let (files, name) = (self.files.clone(), log.file_name());
        let opened = async move {
            let file = files.open(&name).await.map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other("it is no longer kept"),
                _ => error,
            })?;
            let reader = BufReader::with_capacity(READ_BUFFER_BYTES, file);
            Ok(stream::try_unfold(reader, next_entry))
        };
        let error = log.error.as_ref().map(|error| {
            let part = if log.entries == 0 { "it" } else { "the rest" };
            Err(io::Error::other(format!("{part} could not be kept when the container was removed: {error}")))
        });
        opened.try_flatten_stream().into_stream().chain(stream::iter(error)).boxed()
    }

    pub(super) fn now(&self) -> Timestamp {
        self.clock.now().wall
    }

    pub(super) async fn catalog(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.get_or_init(async || Mutex::new(self.read_catalog().await)).await.lock().await
    }

    pub(super) fn writer(&self, log: &KeptLog) -> Writer<'_> {
        Writer { archive: self, name: log.file_name(), draft: None, bytes: 0, reserved: 0 }
    }

    async fn read_catalog(&self) -> Catalog {
        let mut catalog = Catalog::default();
        let mut damaged = Vec::new();
        let files = self.files.scan().await.inspect_err(|error| tracing::warn!("cannot list the kept logs: {error}"));
        for ListedFile { name, bytes, last_line } in files.unwrap_or_default() {
            match serde_json::from_slice::<KeptLog>(&last_line) {
                Ok(log) if log.file_name() == name => catalog.insert(log, bytes),
                _ if is_name_of_log(&name) => damaged.push(name),
                _ => {}
            }
        }
        if !damaged.is_empty() {
            tracing::warn!("{} of the kept logs are damaged, and are deleted", damaged.len());
            self.delete(damaged).await;
        }
        catalog
    }

    /// The space that the logs and the drafts may take together.
    async fn room(&self, catalog: &Catalog) -> u64 {
        let Ok(Some(disk)) = self.files.disk_space().await else { return self.max_bytes };
        let taken = catalog.bytes() + self.draft_bytes.load(Ordering::SeqCst);
        taken.saturating_add(disk.free).saturating_sub(left_free(disk)).min(self.max_bytes)
    }

    async fn evict(&self, catalog: &mut Catalog, room: u64) {
        let room = room.saturating_sub(self.draft_bytes.load(Ordering::SeqCst));
        let names = catalog.evict(self.now(), self.max_age, room);
        if !names.is_empty() {
            self.delete(names).await;
        }
    }

    async fn delete(&self, names: Vec<String>) {
        if let Err(error) = self.files.delete(names).await {
            tracing::warn!("cannot delete a kept log: {error}");
        }
    }
}

/// The free space that is left to the store and to other programs.
fn left_free(disk: DiskSpace) -> u64 {
    (disk.total / 10).clamp(16 << 20, 1 << 30)
}

/// Whether the agent could have made a file of this name. It deletes no other.
fn is_name_of_log(name: &str) -> bool {
    let parts = name.strip_suffix(FILE_SUFFIX).and_then(|stem| stem.rsplit_once('_'));
    parts.is_some_and(|(run, index)| RunId::from_flat(run).is_some() && index.parse::<usize>().is_ok())
}

async fn next_entry<R: AsyncBufRead + Unpin>(mut reader: R) -> io::Result<Option<(Output, R)>> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await?;
    if format::is_last_line(&line) {
        return Ok(None);
    }
    let entry = format::decode_entry(&line).ok_or_else(|| io::Error::other("the file that keeps it is damaged"))?;
    Ok(Some((entry, reader)))
}

/// Writes one log. It makes room before each write, so the limits also hold while it is under way.
pub struct Writer<'a> {
    archive: &'a Archive,
    name: String,
    draft: Option<Box<dyn Draft>>,
    bytes: u64,
    /// This writer's part of the archive's `draft_bytes`.
    reserved: u64,
}

impl Writer<'_> {
    /// How many bytes have been appended.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub async fn append(&mut self, chunk: Vec<u8>) -> Result<(), WriteError> {
        self.bytes += chunk.len() as u64;
        self.make_room().await?;
        let draft = match &mut self.draft {
            Some(draft) => draft,
            None => self.draft.insert(self.archive.files.draft(&self.name).await?),
        };
        Ok(draft.append(chunk).await?)
    }

    pub async fn commit(mut self, log: KeptLog) -> Result<(), WriteError> {
        let mut last_line = Vec::new();
        log.encode(&mut last_line);
        self.append(last_line).await?;
        self.draft.take().expect("a write makes the draft").commit().await?;
        self.archive.catalog().await.insert(log, self.bytes);
        Ok(())
    }

    async fn make_room(&mut self) -> Result<(), WriteError> {
        let needed = self.bytes.next_multiple_of(BLOCK_BYTES);
        if needed == self.reserved {
            return Ok(());
        }
        let mut catalog = self.archive.catalog().await;
        let room = self.archive.room(&catalog).await;
        let limit = room / FILE_SHARE_DIVISOR;
        if limit < BLOCK_BYTES {
            return Err(WriteError::DiskIsLow);
        }
        if needed > limit {
            return Err(WriteError::TooLarge { bytes: needed, limit });
        }
        self.archive.draft_bytes.fetch_add(needed - self.reserved, Ordering::SeqCst);
        self.reserved = needed;
        self.archive.evict(&mut catalog, room).await;
        Ok(())
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.archive.draft_bytes.fetch_sub(self.reserved, Ordering::SeqCst);
    }
}
