//! Joins the output of a target's containers into one stream, taking in those that start later.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;

use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::model::api_v1::{LogLine, LogQuery};
use crate::model::{LogSource, LogSources, RequestError, Runs, RuntimeId, Snapshot};
use crate::ports::runtime;
use crate::ports::runtime::{LogOptions, Runtime};

type Lines = BoxStream<'static, LogLine>;

/// It is read no faster than the client reads, so a slow client costs no memory.
pub async fn read(engine: EngineHandle, runtime: Arc<dyn Runtime>, query: LogQuery) -> Result<Lines, RequestError> {
    let mut snapshots = engine.snapshots();
    snapshots.mark_unchanged();
    let LogSources { sources, more } = engine.log_sources(query.selector()).await?;
    let (wanted, past): (Vec<_>, Vec<_>) = sources
        .into_iter()
        .partition(|it| query.target.is_some() || query.selector().runs != Runs::Latest || !it.run_has_ended);
    let reading = LogOptions { tail: query.tail, follow: query.follow, after: query.since, before: query.until };
    if !query.follow {
        let readers: Vec<_> = wanted.into_iter().map(|source| reader(&*runtime, source, reading)).collect();
        return Ok(stream::iter(readers).flatten().boxed());
    }
    let seen = past
        .into_iter()
        .map(|it| (it.id, Place { restarts: it.restarts, is_being_read: false, after: None }))
        .collect();
    let mut follower = Follower { engine, runtime, query, snapshots, seen, readers: SelectAll::new(), more };
    wanted.into_iter().for_each(|source| follower.follow(source, reading.tail));
    Ok(stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower))).boxed())
}

struct Follower {
    engine: EngineHandle,
    runtime: Arc<dyn Runtime>,
    query: LogQuery,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    seen: BTreeMap<RuntimeId, Place>,
    readers: SelectAll<BoxStream<'static, Piece>>,
    /// Whether other containers may yet start.
    more: bool,
}

/// How far a container has been read. A reading ends at each exit, and a `restartPolicy` then calls for another.
struct Place {
    restarts: Option<u32>,
    is_being_read: bool,
    after: Option<Timestamp>,
}

enum Piece {
    Line(LogLine),
    End(RuntimeId),
}

impl Follower {
    async fn next(&mut self) -> Option<LogLine> {
        loop {
            let piece = tokio::select! {
                Some(piece) = self.readers.next() => piece,
                Ok(()) = self.snapshots.changed(), if self.more => {
                    self.look_for_newcomers().await;
                    continue;
                }
                else => return None,
            };
            match piece {
                Piece::Line(line) => {
                    let place = self.seen.get_mut(&line.runtime_id)?;
                    place.after = place.after.max(line.at);
                    return Some(line);
                }
                Piece::End(id) => {
                    let place = self.seen.get_mut(&id)?;
                    place.is_being_read = false;
                    if place.restarts.is_some() {
                        self.look_for_newcomers().await;
                    }
                }
            }
        }
    }

    async fn look_for_newcomers(&mut self) {
        // A refusal now means that the target has been removed.
        let LogSources { sources, more } = self.engine.log_sources(self.query.selector()).await.unwrap_or_default();
        self.more = more;
        for source in sources {
            if self.seen.get(&source.id).is_none_or(|place| !place.is_being_read && place.restarts < source.restarts) {
                self.follow(source, None);
            }
        }
    }

    fn follow(&mut self, source: LogSource, tail: Option<u32>) {
        let (id, restarts) = (source.id.clone(), source.restarts);
        let after = self
            .seen
            .get(&id)
            .and_then(|place| place.after)
            .or(self.query.since)
            .or(restarts.map(|_| Timestamp(UNIX_EPOCH)));
        let lines = reader(&*self.runtime, source, LogOptions { tail, follow: true, after, before: None });
        self.readers.push(lines.map(Piece::Line).chain(stream::iter([Piece::End(id.clone())])).boxed());
        // What a tail has left out is not for a later reading either.
        let after = after.map(|after| if tail.is_some() { Timestamp(SystemTime::now()) } else { after });
        self.seen.insert(id, Place { restarts, is_being_read: true, after });
    }
}

fn reader(runtime: &dyn Runtime, source: LogSource, reading: LogOptions) -> Lines {
    // Docker would take the tail first, and then drop what is too late of it.
    let own_tail = reading.tail.filter(|_| reading.before.is_some());
    let output = runtime.logs(&source.id, LogOptions { tail: reading.tail.filter(|_| own_tail.is_none()), ..reading });
    let blank = LogLine::blank(source.task, source.name, source.container, source.id);
    let mut joiner = runtime::Lines::default();
    let lines = output.map(Some).chain(stream::iter([None])).flat_map(move |piece| {
        let (whole, error) = match piece {
            Some(Ok(piece)) => (joiner.push(piece.stream, piece.text.exact(), piece.at), None),
            Some(Err(error)) => (joiner.finish(), Some(LogLine { error: Some(error.to_string()), ..blank.clone() })),
            None => (joiner.finish(), None),
        };
        stream::iter(whole.into_iter().map(|line| blank.with(line)).chain(error).collect::<Vec<_>>())
    });
    match own_tail {
        Some(count) => last(lines.boxed(), count as usize).map(stream::iter).flatten_stream().boxed(),
        None => lines.boxed(),
    }
}

async fn last(mut lines: Lines, count: usize) -> VecDeque<LogLine> {
    let mut last = VecDeque::new();
    while let Some(line) = lines.next().await {
        last.push_back(line);
        if last.len() > count {
            last.pop_front_if(|line| line.error.is_none());
        }
    }
    last
}
