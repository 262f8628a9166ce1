//! Lists the containers that a query would read, and says which parts of their output are no longer there.

use std::time::Duration;

use futures::{StreamExt, stream};
use humantime::format_rfc3339_seconds;
use tokio::time::{Instant, timeout_at};

use super::lines::{blank_of_kept, blank_of_source};
use super::sources::{LostRun, Sources};
use crate::archive::{ArchivingRuntime, Cut, CutCause};
use crate::model::LogSource;
use crate::model::api_v1::{LogLine, LogQuery};
use crate::ports::runtime::Runtime;

/// If Docker is slow to say which logs it has rotated, the list goes without that.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(2);
const CONCURRENT_CALLS_MAX: usize = 8;

pub async fn list(runtime: &ArchivingRuntime, query: &LogQuery, sources: Sources) -> Vec<LogLine> {
    let mut lines: Vec<_> = sources.lost.into_iter().map(of_lost_run).collect();
    for log in sources.kept {
        let reaches_beginning = query.tail.is_none_or(|tail| tail > log.entries);
        lines.push(with_cut(blank_of_kept(&log), log.cut.filter(|_| reaches_beginning), query));
    }
    let deadline = Instant::now() + DOCKER_TIMEOUT;
    let on_record = stream::iter(sources.on_record.sources).map(|source| of_source(runtime, source, query, deadline));
    lines.extend(on_record.buffered(CONCURRENT_CALLS_MAX).collect::<Vec<_>>().await);
    lines
}

async fn of_source(runtime: &ArchivingRuntime, source: LogSource, query: &LogQuery, deadline: Instant) -> LogLine {
    if query.tail.is_some() || Instant::now() >= deadline {
        return blank_of_source(&source);
    }
    let rotated_before = timeout_at(deadline, runtime.log_rotated_before(&source.id)).await.unwrap_or_default();
    with_cut(blank_of_source(&source), rotated_before.map(|before| Cut { before, cause: CutCause::Rotated }), query)
}

fn with_cut(line: LogLine, cut: Option<Cut>, query: &LogQuery) -> LogLine {
    let Some(Cut { before, cause }) = cut.filter(|cut| query.since < Some(cut.before)) else { return line };
    let fate = match cause {
        CutCause::Rotated => "may no longer be kept, because Docker has rotated its log",
        CutCause::TooLarge => "is no longer kept, because its log was too large to keep whole",
        CutCause::TooSlow => "is no longer kept, because its log took too long to copy",
    };
    let LogLine { container, name, task, .. } = &line;
    let before = format_rfc3339_seconds(before.0);
    LogLine { error: Some(format!("the output of {container} in {name} ({task}) before {before} {fate}")), ..line }
}

/// Nothing is known of a lost run's containers, so the line names none.
fn of_lost_run(LostRun { name, run, ended_at }: LostRun) -> LogLine {
    let ended_at = format_rfc3339_seconds(ended_at.0);
    let error = format!("some output of {name} is no longer kept, most recently that of {} at {ended_at}", run.task);
    let no_container = "-".parse().expect("a valid name");
    LogLine { error: Some(error), ..LogLine::blank(run.task, name, no_container, "".into()) }
}
