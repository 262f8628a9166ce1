//! Copies one container's log from the runtime into the archive.
//!
//! A log's size is not known until it has been read. If it turns out too large or too slow, the copy begins again with
//! only the log's last entries, because those say why the container ended.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::{Instant, timeout};

use super::format::{self, Cut, CutCause, KeptLog};
use super::storage::{Archive, WriteError};
use crate::base::clock::Roughly;
use crate::ports::runtime::{Output, RuntimeError};

/// A copy ends if the runtime sends nothing for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 256 << 10;
/// A copy that is late with fewer entries than this would gain nothing by beginning again.
const SLOW_ENTRIES_MIN: u32 = 1_000;

/// Opens the log: all of it, or so many of its last entries.
pub type Read<'a> = dyn Fn(Option<u32>) -> BoxStream<'static, Result<Output, RuntimeError>> + Sync + 'a;

/// Only so many of a log's last entries are wanted, for this cause.
#[derive(Clone, Copy)]
struct Tail(u32, CutCause);

enum Attempt {
    /// The copy is stored. The error is the one that cut it short, if one did.
    Stored(Option<RuntimeError>),
    Retry(Tail),
}

/// Stores the output of the container that `log` describes, and fills in the rest of that description. If the runtime
/// fails, what was read until then is stored, and the runtime's error is returned.
pub async fn copy(
    archive: &Archive,
    read: &Read<'_>,
    log: KeptLog,
    deadline: Instant,
) -> Result<Option<RuntimeError>, WriteError> {
    let mut tail = None;
    loop {
        // Each attempt leaves half of the time to those after it.
        let deadline = Instant::now() + (deadline - Instant::now()) / 2;
        let mut copied = log.clone();
        tail = match attempt(archive, read, &mut copied, tail, deadline).await {
            Ok(Attempt::Stored(error)) => return Ok(error),
            Ok(Attempt::Retry(tail)) => Some(tail),
            Err(WriteError::TooLarge { bytes, limit }) if copied.entries > 1 => {
                let fitting = f64::from(copied.entries) * limit as f64 / bytes as f64;
                Some(Tail(((fitting * 0.8) as u32).max(1), CutCause::TooLarge))
            }
            Err(error) => return Err(error),
        };
    }
}

async fn attempt(
    archive: &Archive,
    read: &Read<'_>,
    log: &mut KeptLog,
    tail: Option<Tail>,
    deadline: Instant,
) -> Result<Attempt, WriteError> {
    let mut output = read(tail.map(|Tail(entries, _)| entries));
    let mut writer = archive.writer(log);
    let mut chunk = Vec::new();
    let error = loop {
        // The next attempt has half as long as this one, so it asks for a quarter of what this one has read.
        if Instant::now() >= deadline && log.entries >= SLOW_ENTRIES_MIN {
            return Ok(Attempt::Retry(Tail(log.entries / 4, CutCause::TooSlow)));
        }
        let entry = match timeout(STALL_TIMEOUT, output.next()).await {
            Ok(Some(Ok(entry))) => entry,
            Ok(Some(Err(error))) => break Some(error),
            Ok(None) => break None,
            Err(_) => break Some(RuntimeError::Unavailable(format!("no answer within {}", Roughly(STALL_TIMEOUT)))),
        };
        if let (0, Some(Tail(_, cause))) = (log.entries, tail) {
            log.cut = Some(Cut { before: entry.at.unwrap_or(log.ended_at()), cause });
        }
        log.entries = log.entries.saturating_add(1);
        format::encode_entry(&entry, &mut chunk);
        if chunk.len() >= CHUNK_BYTES {
            writer.append(std::mem::take(&mut chunk)).await?;
        }
    };
    writer.append(chunk).await?;
    log.error = error.as_ref().map(|error| format!("{:.500}", error.to_string()));

    let catalog = archive.catalog().await;
    let earlier = catalog.get(&log.run, log.index);
    if error.is_some() && earlier.is_some_and(|earlier| earlier.bytes >= writer.bytes()) {
        return Ok(Attempt::Stored(error));
    }
    log.previous = match earlier {
        Some(earlier) => earlier.log.previous.clone(),
        None => catalog.last_run(&log.name, &log.run),
    };
    log.kept_at = archive.now();
    drop(catalog);
    writer.commit(log.clone()).await?;
    Ok(Attempt::Stored(error))
}
