//! Reads one container's output as whole lines, from Docker or from the archive.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::archive::{Archive, ArchivingRuntime, KeptLog};
use crate::model::api_v1::LogLine;
use crate::model::{LogSource, Output};
use crate::ports::runtime;
use crate::ports::runtime::{LogOptions, Runtime};

pub type Lines = BoxStream<'static, LogLine>;

/// Reads a container that is on record. It may have been removed by now, and the archive then has its output.
pub fn read_container(runtime: &Arc<ArchivingRuntime>, source: LogSource, options: LogOptions) -> Lines {
    let runtime = runtime.clone();
    let opened = async move {
        let (first, rest) = read_from_docker(&runtime, &source, options).into_future().await;
        if first.as_ref().is_some_and(|line| line.error.is_some())
            && let Some(log) = runtime.archive().find(&source.task, &source.id).await
        {
            return read_kept(runtime.archive(), &log, options);
        }
        match first {
            Some(first) => stream::iter([first]).chain(rest).boxed(),
            None => stream::empty().boxed(),
        }
    };
    opened.flatten_stream().boxed()
}

pub fn read_kept(archive: &Archive, log: &KeptLog, LogOptions { tail, after, before, .. }: LogOptions) -> Lines {
    let is_in_range = move |at| Some(at) > after && before.is_none_or(|before| at < before);
    let output = archive.read(log).try_filter(move |entry| std::future::ready(entry.at.is_none_or(is_in_range)));
    with_tail(whole_lines(output.boxed(), blank_of_kept(log)), tail)
}

pub fn blank_of_kept(log: &KeptLog) -> LogLine {
    LogLine::blank(log.run.task.clone(), log.name.clone(), log.container.clone(), log.runtime_id.clone())
}

pub fn blank_of_source(source: &LogSource) -> LogLine {
    LogLine::blank(source.task.clone(), source.name.clone(), source.container.clone(), source.id.clone())
}

fn read_from_docker(runtime: &ArchivingRuntime, source: &LogSource, mut options: LogOptions) -> Lines {
    // Docker would apply `tail` first and `before` second, so with both the tail is taken here instead.
    let local_tail = if options.before.is_some() { options.tail.take() } else { None };
    with_tail(whole_lines(runtime.logs(&source.id, options), blank_of_source(source)), local_tail)
}

fn with_tail(lines: Lines, tail: Option<u32>) -> Lines {
    match tail {
        Some(count) => last_lines(lines, count as usize).map(stream::iter).flatten_stream().boxed(),
        None => lines,
    }
}

/// Joins chunks of output into lines like `blank`. An error becomes a line with the field `error`.
fn whole_lines<E: Display + Send + 'static>(output: BoxStream<'static, Result<Output, E>>, blank: LogLine) -> Lines {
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
