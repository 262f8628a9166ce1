//! Follows the logs of a target's containers, including those that start or restart later.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::StreamExt;
use futures::stream::{self, BoxStream, SelectAll};
use tokio::sync::watch;

use super::lines::{Lines, read_container};
use crate::archive::ArchivingRuntime;
use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::model::api_v1::{LogLine, LogQuery};
use crate::model::{LogSource, LogSources, RuntimeId, Snapshot};
use crate::ports::runtime::LogOptions;

/// Streams the lines of the `wanted` containers and of later ones. `snapshots` must have been seen last before those
/// containers were looked up.
pub fn follow(
    engine: EngineHandle,
    runtime: Arc<ArchivingRuntime>,
    query: LogQuery,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    wanted: LogSources,
    skipped: Vec<LogSource>,
) -> Lines {
    let tail = query.tail;
    let mut follower = Follower {
        engine,
        runtime,
        query,
        snapshots,
        positions: BTreeMap::new(),
        readers: SelectAll::new(),
        expects_more: wanted.more,
    };
    for source in skipped {
        follower.positions.insert(source.id, ReadPosition { restarts: source.restarts, is_open: false, after: None });
    }
    for source in wanted.sources {
        follower.follow(source, tail);
    }
    stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower))).boxed()
}

struct Follower {
    engine: EngineHandle,
    runtime: Arc<ArchivingRuntime>,
    query: LogQuery,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    /// Has an entry for every container that the follower knows of.
    positions: BTreeMap<RuntimeId, ReadPosition>,
    readers: SelectAll<BoxStream<'static, ReaderItem>>,
    /// Whether other containers may yet start.
    expects_more: bool,
}

/// How far a container's log has been read. Docker ends a log stream at each exit, so the log must be opened again
/// whenever a `restartPolicy` restarts the container.
struct ReadPosition {
    /// The container's restart count when its log was last opened, or `None` if it has no `restartPolicy`.
    restarts: Option<u32>,
    is_open: bool,
    /// The time after which the next reader of this log begins.
    after: Option<Timestamp>,
}

enum ReaderItem {
    Line(LogLine),
    /// The log stream of this container has ended.
    End(RuntimeId),
}

impl Follower {
    /// Gives the next line, or `None` once every log has ended and no other container can start.
    async fn next(&mut self) -> Option<LogLine> {
        loop {
            let item = tokio::select! {
                Some(item) = self.readers.next() => item,
                Ok(()) = self.snapshots.changed(), if self.expects_more => {
                    self.follow_new_containers().await;
                    continue;
                }
                else => return None,
            };
            match item {
                ReaderItem::Line(line) => {
                    let position = self.positions.get_mut(&line.runtime_id)?;
                    position.after = position.after.max(line.at);
                    return Some(line);
                }
                ReaderItem::End(id) => {
                    let position = self.positions.get_mut(&id)?;
                    position.is_open = false;
                    if position.restarts.is_some() {
                        self.follow_new_containers().await;
                    }
                }
            }
        }
    }

    /// Opens the log of each container that has started or restarted since the last call.
    async fn follow_new_containers(&mut self) {
        // An error means that the target has been removed, so nothing more will start.
        let LogSources { sources, more } = self.engine.log_sources(self.query.selector()).await.unwrap_or_default();
        self.expects_more = more;
        for source in sources {
            let has_unread_start = match self.positions.get(&source.id) {
                Some(position) => !position.is_open && position.restarts < source.restarts,
                None => true,
            };
            if has_unread_start {
                self.follow(source, None);
            }
        }
    }

    fn follow(&mut self, source: LogSource, tail: Option<u32>) {
        let id = source.id.clone();
        let restarts = source.restarts;
        let mut after = self.positions.get(&id).and_then(|position| position.after).or(self.query.since);
        if after.is_none() && restarts.is_some() {
            after = Some(Timestamp(UNIX_EPOCH));
        }
        let lines = read_container(&self.runtime, source, LogOptions { tail, follow: true, after, before: None });
        self.readers.push(lines.map(ReaderItem::Line).chain(stream::iter([ReaderItem::End(id.clone())])).boxed());
        if after.is_some() && tail.is_some() {
            // A later reader must not bring the older lines that `tail` leaves out of this one.
            after = Some(Timestamp(SystemTime::now()));
        }
        self.positions.insert(id, ReadPosition { restarts, is_open: true, after });
    }
}
