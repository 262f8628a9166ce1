//! `apply`: sends stacks to the agent, and waits until the host runs them.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::failure::{Exit, Outcome};
use super::progress::{Wait, Watch};
use super::{notes, output, volume};
use crate::api::Client;
use crate::protocol::{Apply, Change, ChangeKind, Kind, Snapshot, Subject, WorkloadState};
use crate::spec::{Problems, read};

/// A program that fails at once is ready for a moment first, so success has to last this long.
const SETTLE: Duration = Duration::from_millis(500);
/// So many failures in a row are a crash loop. The agent goes on trying, but nobody need wait for it.
const FAILURES_MAX: u32 = 3;

#[derive(clap::Args)]
pub struct Stacks {
    /// Stack files, or folders with a longshore.yaml
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Remove the daemons and services that these stacks no longer have
    #[arg(long)]
    prune: bool,
}

impl Stacks {
    pub fn read(&self) -> Outcome<Apply> {
        let (mut stacks, mut noted, mut problems) = (Vec::new(), Vec::new(), Vec::new());
        for path in &self.paths {
            match read::stack(path) {
                Ok(stack) => {
                    noted.extend(stack.notes);
                    stacks.push(stack.value);
                }
                Err(found) => problems.extend(found.0),
            }
        }
        Problems::none(problems)?;
        notes::tell(&noted);
        Ok(Apply { stacks, prune: self.prune, ..Apply::default() })
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stacks: Stacks,
    #[command(flatten)]
    report: Report,
}

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    wait: Wait,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    send(&args.stacks.read()?, &args.report, client).await
}

pub async fn send(request: &Apply, report: &Report, client: &Client) -> Outcome {
    let changes = client.apply(request).await?;
    let printed = match report.json {
        true => output::print_json(&changes),
        false => changes.iter().try_for_each(|change| output::print(described(change))),
    };
    report.wait.for_it(converged(&changes, client)).await?;
    Ok(printed?)
}

pub fn described(Change { name, kind, change }: &Change) -> String {
    match change {
        ChangeKind::Left if *kind == Subject::Volume => {
            format!("volume {name} is no longer in its stack; `longshore volume remove` deletes it")
        }
        ChangeKind::Left => format!("{kind} {name} is no longer in its stack; --prune removes it"),
        change => format!("{kind} {name} {change}"),
    }
}

async fn converged(changes: &[Change], client: &Client) -> Outcome {
    let is_applied = |name: &_| changes.iter().any(|each| each.name == *name && each.change != ChangeKind::Left);
    let mut watch = Watch::new(client, |task| task.kind != Kind::Task && is_applied(&task.name));
    let mut settled_at = is_done(changes, &watch.next().await?)?.then(Instant::now);
    if settled_at.is_some()
        && changes.iter().all(|each| matches!(each.change, ChangeKind::Unchanged | ChangeKind::Left))
    {
        return Ok(());
    }
    loop {
        let snapshot = match settled_at {
            None => watch.next().await,
            Some(at) => match timeout_at(at + SETTLE, watch.next()).await {
                Ok(snapshot) => snapshot,
                Err(_) => return Ok(()),
            },
        };
        settled_at = is_done(changes, &snapshot?)?.then(|| settled_at.unwrap_or_else(Instant::now));
    }
}

/// Fails if it never will be.
fn is_done(changes: &[Change], snapshot: &Snapshot) -> Outcome<bool> {
    changes.iter().try_fold(true, |done, Change { name, kind, change }| {
        let failed = |what: String| Err(Exit::Failed.because(format!("{kind} {name} {what}")));
        let workload = match (change, snapshot.workload(name)) {
            (ChangeKind::Left, _) => return Ok(done),
            _ if *kind == Subject::Volume => {
                return Ok(snapshot.volume(name).map_or(Ok(true), volume::is_done)? && done);
            }
            (ChangeKind::Pruned, workload) => return Ok(done && workload.is_none()),
            (_, None) => return failed("was removed meanwhile".to_owned()),
            (_, Some(workload)) => workload,
        };
        let why = workload.last_failure.as_ref().map_or("", |failure| &failure.message);
        match workload.state {
            WorkloadState::Ready | WorkloadState::Idle | WorkloadState::Finished => Ok(done),
            WorkloadState::Converging if workload.failures < FAILURES_MAX => Ok(false),
            WorkloadState::Converging => failed(format!(
                "has failed {} times in a row: {why}; the agent keeps trying, see `longshore logs {name}`",
                workload.failures
            )),
            WorkloadState::Failed => {
                failed(format!("failed, and its policy does not restart it: {why}; see `longshore logs {name}`"))
            }
            WorkloadState::Stopping | WorkloadState::Stopped | WorkloadState::Removing => {
                failed("was stopped meanwhile, by a drain or a request".to_owned())
            }
        }
    })
}
