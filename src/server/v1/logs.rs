//! `GET /logs`: merges the output of a target's containers into one stream of lines.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;

use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::model::api_v1::{LogLine, LogQuery};
use crate::model::{LogSource, LogSources, Output, RequestError, Runs, RuntimeId, Snapshot};
use crate::ports::runtime;
use crate::ports::runtime::{LogOptions, Runtime};

type Lines = BoxStream<'static, LogLine>;

/// Gives the lines that the query asks for. Docker is read no faster than the stream is, so a slow client costs no
/// memory.
pub async fn read(engine: EngineHandle, runtime: Arc<dyn Runtime>, query: LogQuery) -> Result<Lines, RequestError> {
    let mut snapshots = engine.snapshots();
    snapshots.mark_unchanged();
    let LogSources { sources, more } = engine.log_sources(query.selector()).await?;
    // The plain logs of the whole host leave out the runs that had ended before the request.
    let skips_ended = query.target.is_none() && query.selector().runs == Runs::Latest;
    let (skipped, wanted): (Vec<_>, Vec<_>) =
        sources.into_iter().partition(|source| skips_ended && source.run_has_ended);
    let options = LogOptions { tail: query.tail, follow: query.follow, after: query.since, before: query.until };
    if !query.follow {
        let readers: Vec<_> = wanted.into_iter().map(|source| read_container(&*runtime, source, options)).collect();
        return Ok(stream::iter(readers).flatten().boxed());
    }
    let mut follower = Follower {
        engine,
        runtime,
        query,
        snapshots,
        positions: BTreeMap::new(),
        readers: SelectAll::new(),
        expects_more: more,
    };
    for source in skipped {
        follower.positions.insert(source.id, ReadPosition { restarts: source.restarts, is_open: false, after: None });
    }
    for source in wanted {
        follower.follow(source, options.tail);
    }
    Ok(stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower))).boxed())
}

/// Follows the logs of a target's containers, including those that start or restart later.
struct Follower {
    engine: EngineHandle,
    runtime: Arc<dyn Runtime>,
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
        let lines = read_container(&*self.runtime, source, LogOptions { tail, follow: true, after, before: None });
        self.readers.push(lines.map(ReaderItem::Line).chain(stream::iter([ReaderItem::End(id.clone())])).boxed());
        if after.is_some() && tail.is_some() {
            // A later reader must not bring the older lines that `tail` leaves out of this one.
            after = Some(Timestamp(SystemTime::now()));
        }
        self.positions.insert(id, ReadPosition { restarts, is_open: true, after });
    }
}

/// Reads one container's log as whole lines.
fn read_container(runtime: &dyn Runtime, source: LogSource, mut options: LogOptions) -> Lines {
    // Docker would apply `tail` first and `before` second, so with both the tail is taken here instead.
    let local_tail = if options.before.is_some() { options.tail.take() } else { None };
    let output = runtime.logs(&source.id, options);
    let blank = LogLine::blank(source.task, source.name, source.container, source.id);
    let lines = whole_lines(output, blank);
    match local_tail {
        Some(count) => last_lines(lines, count as usize).map(stream::iter).flatten_stream().boxed(),
        None => lines,
    }
}

/// Joins Docker's chunks of output into lines like `blank`. An error becomes a line with the field `error`.
fn whole_lines(output: BoxStream<'static, runtime::Result<Output>>, blank: LogLine) -> Lines {
    let mut joiner = runtime::Lines::default();
    let lines = output.map(Some).chain(stream::iter([None])).flat_map(move |chunk| {
        let complete = match &chunk {
            Some(Ok(chunk)) => joiner.push(chunk.stream, chunk.text.exact(), chunk.at),
            Some(Err(_)) | None => joiner.finish(),
        };
        let mut lines: Vec<_> = complete.into_iter().map(|line| blank.with(line)).collect();
        if let Some(Err(error)) = chunk {
            lines.push(LogLine { error: Some(error.to_string()), ..blank.clone() });
        }
        stream::iter(lines)
    });
    lines.boxed()
}

/// Keeps the last `count` lines. A line with an error is never dropped.
async fn last_lines(mut lines: Lines, count: usize) -> VecDeque<LogLine> {
    let mut last = VecDeque::new();
    while let Some(line) = lines.next().await {
        last.push_back(line);
        if last.len() > count {
            last.pop_front_if(|line| line.error.is_none());
        }
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stream;
    use crate::ports::runtime::RuntimeError;

    /// A log that has two whole lines, and then breaks off in the middle of a third.
    fn broken_log() -> Lines {
        let chunks = ["on", "e\n", "two\n", "thr"]
            .map(|text| Ok(Output { stream: Stream::Stdout, text: text.into(), at: None }));
        let output = stream::iter(chunks).chain(stream::iter([Err(RuntimeError::Unavailable("gone".to_owned()))]));
        let blank = LogLine::blank("task".into(), "web".parse().unwrap(), "main".parse().unwrap(), "id".into());
        whole_lines(output.boxed(), blank)
    }

    fn shown(lines: impl IntoIterator<Item = LogLine>) -> Vec<String> {
        lines
            .into_iter()
            .map(|line| line.error.map_or(line.text.to_string(), |error| format!("error: {error}")))
            .collect()
    }

    #[tokio::test]
    async fn chunks_are_joined_and_an_error_follows_the_unfinished_line() {
        assert_eq!(shown(broken_log().collect::<Vec<_>>().await), ["one\n", "two\n", "thr", "error: gone"]);
    }

    #[tokio::test]
    async fn a_tail_keeps_the_last_lines_and_never_drops_an_error() {
        assert_eq!(shown(last_lines(broken_log(), 2).await), ["thr", "error: gone"]);
        assert_eq!(shown(last_lines(broken_log(), 0).await), ["error: gone"]);
    }
}
