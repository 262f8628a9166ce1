//! `logs`: prints the output of containers, each line to the stream that it was written to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::base::clock::Timestamp;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::printer::{Label, Printer, Style};
use crate::client::Client;
use crate::model::api_v1::LogQuery;
use crate::model::{State, TaskStatus};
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
    /// Only the container of this name
    #[arg(short, long)]
    container: Option<Name>,
    /// Print each line as a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let Args { targets, follow, tail, since, until, timestamps, previous, container, json } = args;
    let label = match &targets[..] {
        [target] => choose_label(target, container.is_some(), since.or(until).is_some(), &client.tasks(true).await?),
        _ => Label::Everything,
    };
    let targets = if targets.is_empty() { vec![None] } else { targets.into_iter().map(Some).collect() };
    let query = LogQuery { target: None, container, tail, follow, since, until, previous };
    let opened =
        try_join_all(targets.into_iter().map(|target| client.logs(LogQuery { target, ..query.clone() }))).await?;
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

/// Parses a duration as so long ago, or else a time. A time without a zone is in UTC.
pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = duration(text).ok().map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    let zoned = || text.parse::<jiff::Timestamp>().ok().and_then(|at| at.try_into().ok());
    let at = ago.or_else(zoned).or_else(|| humantime::parse_rfc3339_weak(text).ok());
    at.map(|at| Timestamp(at.max(UNIX_EPOCH)))
        .ok_or("write how long ago, as in 10m, or a time, as in 2030-01-31T08:00:00Z")
}

/// Chooses the shortest label that tells the target's containers apart.
fn choose_label(target: &str, one_container: bool, includes_ended_runs: bool, tasks: &[TaskStatus]) -> Label {
    let is_selected = |task: &&TaskStatus| task.name.as_str() == target || task.id.as_str().starts_with(target);
    let selected: Vec<_> = tasks.iter().filter(is_selected).collect();
    let shown_together = selected.iter().filter(|task| includes_ended_runs || task.state != State::Stopped).count();
    let names: BTreeSet<_> = selected.iter().map(|task| &task.name).collect();
    if names.len() != 1 || shown_together > 1 {
        Label::Everything
    } else if one_container || selected.iter().all(|task| task.containers.len() == 1) {
        Label::None
    } else {
        Label::Container
    }
}
