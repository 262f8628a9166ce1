//! Joins the output of a target's containers into one stream, taking in those that start later.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream, SelectAll};
use tokio::sync::watch;

use super::wire::{LogLine, LogQuery};
use crate::engine::EngineHandle;
use crate::protocol::{LogSource, LogSources, Refusal, RuntimeId, Snapshot};
use crate::runtime::{Output, Runtime, Stream};

type Lines = BoxStream<'static, LogLine>;

/// It is read no faster than the client reads, so a slow client costs no memory.
pub async fn read(engine: EngineHandle, runtime: Arc<dyn Runtime>, query: LogQuery) -> Result<Lines, Refusal> {
    let mut snapshots = engine.snapshots();
    snapshots.mark_unchanged();
    let LogSources { sources, more } = engine.log_sources(query.selector()).await?;
    let seen = sources.iter().map(|source| source.id.clone()).collect();
    let wanted = sources.into_iter().filter(|source| query.target.is_some() || !source.run_has_ended);
    let readers: Vec<_> = wanted.map(|source| reader(&*runtime, source, query.tail, query.follow)).collect();
    if !query.follow {
        return Ok(stream::iter(readers).flatten().boxed());
    }
    let follower = Follower { engine, runtime, query, snapshots, seen, readers: stream::select_all(readers), more };
    Ok(stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower))).boxed())
}

struct Follower {
    engine: EngineHandle,
    runtime: Arc<dyn Runtime>,
    query: LogQuery,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    seen: BTreeSet<RuntimeId>,
    readers: SelectAll<Lines>,
    /// Whether other containers may yet start.
    more: bool,
}

impl Follower {
    async fn next(&mut self) -> Option<LogLine> {
        loop {
            tokio::select! {
                Some(line) = self.readers.next() => return Some(line),
                Ok(()) = self.snapshots.changed(), if self.more => self.look_for_newcomers().await,
                else => return None,
            }
        }
    }

    async fn look_for_newcomers(&mut self) {
        // A refusal now means that the target has been removed.
        let LogSources { sources, more } = self.engine.log_sources(self.query.selector()).await.unwrap_or_default();
        self.more = more;
        for source in sources.into_iter().filter(|source| self.seen.insert(source.id.clone())) {
            self.readers.push(reader(&*self.runtime, source, None, true));
        }
    }
}

fn reader(runtime: &dyn Runtime, source: LogSource, tail: Option<u32>, follow: bool) -> Lines {
    let LogSource { task, name, container, id, .. } = source;
    let output = runtime.logs(&id, tail, follow);
    let blank =
        LogLine { task, name, container, runtime_id: id, stream: Stream::Stderr, text: String::new(), error: None };
    let lines = output.map(move |piece| match piece {
        Ok(Output { stream, text }) => LogLine { stream, text, ..blank.clone() },
        Err(error) => LogLine { error: Some(error.to_string()), ..blank.clone() },
    });
    lines.boxed()
}
