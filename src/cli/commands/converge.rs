//! Waits until what was applied or restarted is ready, or says why it never will be.

use std::collections::BTreeSet;

use super::volume;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::progress::Watch;
use crate::client::Client;
use crate::model::{Change, ChangeKind, Kind, Snapshot, Subject, WorkloadState};

/// So many failures in a row are a crash loop. The agent goes on trying, but nobody need wait for it.
const FAILURES_MAX: u32 = 3;

#[derive(PartialEq)]
enum Standing {
    Done,
    OnItsWay,
    /// It has failed, and the host is not yet as it was.
    GoingBack,
    Failed(String),
}

pub async fn converged(changes: &[Change], client: &Client) -> Outcome {
    let is_applied = |name: &_| changes.iter().any(|each| each.name == *name && each.change != ChangeKind::Left);
    let mut watch = Watch::new(client, |task| task.kind != Kind::Task && is_applied(&task.name));
    let mut noted = BTreeSet::new();
    loop {
        let snapshot = watch.next().await?;
        for note in ignored_checks(changes, &snapshot) {
            if noted.insert(note.clone()) {
                output::tell(note);
            }
        }
        let standings = changes.iter().map(|change| standing(change, &snapshot)).collect::<Outcome<Vec<_>>>()?;
        if standings.iter().all(|it| *it == Standing::Done) {
            return Ok(());
        }
        if standings.iter().any(|it| matches!(it, Standing::Failed(_))) && !standings.contains(&Standing::GoingBack) {
            drop(watch);
            return report(changes.iter().zip(standings).collect(), client).await;
        }
    }
}

/// Docker shows the verdict of an image's own check, and a user would take that for one which Longshore acts on.
fn ignored_checks<'a>(changes: &'a [Change], snapshot: &'a Snapshot) -> impl Iterator<Item = String> {
    let containers = snapshot.tasks.iter().flat_map(|task| task.containers.iter().map(move |it| (task, it)));
    containers.filter(|(_, container)| container.ignores_image_check).filter_map(|(task, container)| {
        let change = changes.iter().find(|it| it.name == task.name && it.kind == task.kind.into())?;
        let is_new =
            matches!(change.change, ChangeKind::Created | ChangeKind::Changed) && !change.stops.contains(&task.id);
        is_new.then(|| {
            format!(
                "note: {}: as in ECS, the HEALTHCHECK of image {} is not heeded; give container {} a healthCheck",
                task.name, container.image, container.name
            )
        })
    })
}

fn standing(Change { name, kind, change, definition, .. }: &Change, snapshot: &Snapshot) -> Outcome<Standing> {
    let done_if = |is_done| Ok(if is_done { Standing::Done } else { Standing::OnItsWay });
    let workload = match (change, snapshot.workload(name)) {
        (ChangeKind::Left, _) => return done_if(true),
        _ if *kind == Subject::Volume => return done_if(snapshot.volume(name).map_or(Ok(true), volume::is_done)?),
        (ChangeKind::Pruned, workload) => return done_if(workload.is_none()),
        (_, None) => return Ok(Standing::Failed("was removed meanwhile".to_owned())),
        (_, Some(workload)) if definition.is_some_and(|ours| workload.definition > ours) => {
            return Ok(Standing::Failed("was superseded: another request has replaced its definition".to_owned()));
        }
        (_, Some(workload)) => workload,
    };
    let (why, failures) = (workload.last_failure.as_ref().map_or("", |it| &it.message), workload.failures);
    // A program that fails at once is ready for a moment first.
    let state = if workload.state == WorkloadState::Ready && workload.settling {
        WorkloadState::Converging
    } else {
        workload.state
    };
    Ok(Standing::Failed(match (state, &workload.rollback) {
        (WorkloadState::Converging, Some(_)) if failures < FAILURES_MAX => return Ok(Standing::GoingBack),
        (_, Some(rollback)) if workload.kind == Kind::Job => format!("failed: {}", rollback.reason),
        (WorkloadState::Ready, Some(rollback)) => format!("was rolled back, and runs as before: {}", rollback.reason),
        (WorkloadState::Converging | WorkloadState::Failed, Some(rollback)) => {
            format!("was rolled back ({}), and its earlier definition fails too: {why}", rollback.reason)
        }
        (_, Some(rollback)) => format!("was rolled back, and is not ready yet: {}", rollback.reason),
        (WorkloadState::Ready | WorkloadState::Idle | WorkloadState::Finished, _) => return done_if(true),
        (WorkloadState::Converging, _) if failures < FAILURES_MAX => return done_if(false),
        (WorkloadState::Converging, _) => {
            format!("has failed {failures} times in a row: {why}; the agent keeps trying")
        }
        (WorkloadState::Failed, _) if workload.kind == Kind::Job => format!("failed: {why}"),
        (WorkloadState::Failed, _) => format!("failed, and its policy does not restart it: {why}"),
        (WorkloadState::Stopping | WorkloadState::Stopped | WorkloadState::Removing, _) => {
            "is stopped, by a drain or a request".to_owned()
        }
    }))
}

async fn report(standings: Vec<(&Change, Standing)>, client: &Client) -> Outcome {
    for (Change { kind, name, .. }, standing) in &standings {
        let Standing::Failed(what) = standing else { continue };
        output::tell(format!("error: {kind} {name} {what}"));
        let why = client.why(Some(name.to_string())).await.unwrap_or_default();
        for line in why.iter().flat_map(|explanation| &explanation.last_lines) {
            output::tell(format!("  {name} | {}", console::strip_ansi_codes(line)));
        }
    }
    let stays = |(change, standing): &&(&Change, Standing)| {
        matches!(change.change, ChangeKind::Created | ChangeKind::Changed | ChangeKind::Pruned)
            && !matches!(standing, Standing::Failed(_))
    };
    let others = listed(standings.iter().filter(stays).map(|(change, _)| change));
    if !others.is_empty() {
        output::tell(format!("note: the rest of this apply is not undone: {others}"));
    }
    Err(Exit::Failed.silently())
}
