//! `logs`: prints the output of containers, each line to the stream that it was written to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::base::clock::Timestamp;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::printer::{Label, Printer, Style};
use crate::client::Client;
use crate::model::api_v1::{LogLine, LogQuery};
use crate::model::{Runs, State, TaskId, TaskStatus};
use crate::spec::{Name, duration};

#[derive(clap::Args)]
pub struct Args {
    /// Daemons, services, jobs, task families, stacks, or the starts of task ids [default: everything that runs]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Go on with new output, also from the containers that replace these
    #[arg(short, long)]
    follow: bool,
    /// Only the last so many lines of each container
    #[arg(short = 'n', long, value_name = "LINES")]
    tail: Option<u32>,
    /// Only since so long ago, as in 10m, or since a time, as in 2030-01-31T08:00:00Z; also from runs that have ended
    #[arg(long, value_parser = parse_time, value_name = "WHEN")]
    since: Option<Timestamp>,
    /// Only until so long ago, or until a time; also from runs that have ended
    #[arg(long, value_parser = parse_time, value_name = "WHEN", conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Show when each line was written
    #[arg(short, long)]
    timestamps: bool,
    /// The last run that has ended, as after a crash
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// Every run whose output is still kept
    #[arg(short, long, conflicts_with = "previous")]
    all: bool,
    /// Only the container of this name
    #[arg(short, long, value_name = "NAME")]
    container: Option<Name>,
    /// Print each line as a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let Args { targets, follow, tail, since, until, timestamps, previous, all, container, json } = args;
    let targets = if targets.is_empty() { vec![None] } else { targets.into_iter().map(Some).collect() };
    let query = LogQuery { target: None, container, tail, follow, since, until, previous, all, list: false };
    let queries: Vec<_> = targets.into_iter().map(|target| LogQuery { target, ..query.clone() }).collect();
    let listed = try_join_all(queries.iter().map(|query| list(client, query))).await?.concat();
    super::host::note_silent_hosts(client).await?;
    for gap in listed.iter().filter_map(|line| line.error.as_ref()).unique() {
        output::eprint(gap);
    }
    let label = match &queries[..] {
        [LogQuery { target: Some(target), .. }] => choose_label(target, &query, &client.tasks(true).await?, &listed),
        _ => Label::Everything,
    };
    let opened = try_join_all(queries.into_iter().map(|query| client.logs(query))).await?;
    let numbered = opened.into_iter().enumerate().map(|(number, lines)| lines.map_ok(move |line| (number, line)));
    let mut lines =
        if follow { stream::select_all(numbered).boxed() } else { stream::iter(numbered).flatten().boxed() };

    let mut printer = Printer::new(Style { label, timestamps, json, is_trusted: false });
    // Targets can overlap, so each container is shown only from the first target that yields one of its lines.
    let mut target_by_container = BTreeMap::new();
    let mut outcome = Ok(());
    while let Some((number, line)) = lines.try_next().await? {
        if *target_by_container.entry(line.runtime_id.clone()).or_insert(number) != number {
            continue;
        }
        match &line.error {
            Some(error) => {
                outcome = Err(Exit::Failed.silently());
                output::eprint(format!("cannot read the output of {} in {}: {error}", line.container, line.name));
            }
            None => printer.print(&line)?,
        }
    }
    printer.finish()?;
    outcome
}

/// Lists the containers that the query reads, and the parts of their output that are no longer kept.
async fn list(client: &Client, query: &LogQuery) -> Outcome<Vec<LogLine>> {
    Ok(client.logs(LogQuery { list: true, follow: false, ..query.clone() }).await?.try_collect().await?)
}

/// Parses a duration as so long ago, or else a time. A time without a zone is in UTC.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = duration(text).ok().map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    let zoned = || text.parse::<jiff::Timestamp>().ok().and_then(|at| at.try_into().ok());
    let at = ago.or_else(zoned).or_else(|| humantime::parse_rfc3339_weak(text).ok());
    at.map(|at| Timestamp(at.max(UNIX_EPOCH)))
        .ok_or("write how long ago, as in 10m, or a time, as in 2030-01-31T08:00:00Z")
}

/// Chooses the shortest label that tells the target's containers apart.
fn choose_label(target: &str, query: &LogQuery, tasks: &[TaskStatus], listed: &[LogLine]) -> Label {
    // Several stacks can have one name, and the list shows which of them is meant.
    let local_name = target.rsplit('/').next().unwrap_or_default();
    let meant = listed.iter().map(|line| &line.name).find(|name| name.local().as_str() == local_name);
    let meant = meant.map_or(target, Name::as_str);
    let is_selected = |name: &Name, id: &TaskId| name.as_str() == meant || id.as_str().starts_with(target);
    let selected: Vec<_> = tasks.iter().filter(|task| is_selected(&task.name, &task.id)).collect();
    // The list has the containers that are gone, and the tasks have those that are yet to start.
    let read: Vec<_> = listed.iter().filter(|line| !line.runtime_id.as_str().is_empty()).collect();
    let read_containers: BTreeSet<_> = read.iter().map(|line| &line.container).collect();

    let includes_ended_runs = query.selector().runs == Runs::All;
    let shown_together = selected.iter().filter(|task| includes_ended_runs || task.state != State::Stopped).count();
    let is_one_task =
        shown_together <= 1 && read.iter().all(|line| line.task == read[0].task && is_selected(&line.name, &line.task));
    let names: BTreeSet<_> = selected.iter().map(|task| &task.name).chain(read.iter().map(|line| &line.name)).collect();
    if names.len() != 1 || !is_one_task {
        Label::Everything
    } else if query.container.is_some()
        || (read_containers.len() <= 1 && selected.iter().all(|task| task.containers.len() == 1))
    {
        Label::None
    } else {
        Label::Container
    }
}
