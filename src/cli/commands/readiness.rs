//! Waits until the workloads that were applied or restarted are ready, or reports why they never will be.

use std::collections::BTreeSet;

use super::volume;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::progress::HostWatch;
use crate::client::Client;
use crate::model::{Change, ChangeKind, Kind, Snapshot, Subject, WorkloadState, WorkloadStatus};

/// This many failures in a row are a crash loop. The agent keeps trying, but the command stops waiting.
const FAILURES_MAX: u32 = 3;

/// How far the host has come with one change.
#[derive(Debug, PartialEq)]
enum Progress {
    Done,
    Pending,
    /// The change has failed, and the earlier definition is not running again yet.
    RollingBack,
    /// The text completes a sentence that begins with the workload's name.
    Failed(String),
}

impl Progress {
    fn done_if(is_done: bool) -> Progress {
        if is_done { Progress::Done } else { Progress::Pending }
    }

    fn is_failed(&self) -> bool {
        matches!(self, Progress::Failed(_))
    }
}

/// Waits until every change is done, or until one has failed and no rollback is still in progress.
pub async fn wait_until_ready(changes: &[Change], client: &Client) -> Outcome {
    let is_applied = |name: &_| changes.iter().any(|change| change.name == *name && change.change != ChangeKind::Left);
    let mut watch = HostWatch::new(client, |task| task.kind != Kind::Task && is_applied(&task.name));
    let mut printed_notes = BTreeSet::new();
    loop {
        let snapshot = watch.next().await?;
        for note in ignored_health_checks(changes, &snapshot) {
            if printed_notes.insert(note.clone()) {
                output::eprint(note);
            }
        }
        let progress = changes.iter().map(|change| change_progress(change, &snapshot)).collect::<Outcome<Vec<_>>>()?;
        if progress.iter().all(|progress| *progress == Progress::Done) {
            return Ok(());
        }
        if progress.iter().any(Progress::is_failed) && !progress.contains(&Progress::RollingBack) {
            // Dropping the watch prints its last lines, which belong before the errors.
            drop(watch);
            report_failures(changes, &progress, client).await;
            return Err(Exit::Failed.silently());
        }
    }
}

/// Gives a note for each new container whose image has a health check that is ignored. Docker shows that check's
/// result, so a user would expect Longshore to act on it.
fn ignored_health_checks(changes: &[Change], snapshot: &Snapshot) -> Vec<String> {
    let mut notes = Vec::new();
    for task in &snapshot.tasks {
        for container in task.containers.iter().filter(|container| container.ignores_image_check) {
            let change = changes.iter().find(|change| change.name == task.name && change.kind == task.kind.into());
            if let Some(change) = change
                && matches!(change.change, ChangeKind::Created | ChangeKind::Changed)
                && !change.stops.contains(&task.id)
            {
                notes.push(format!(
                    "note: {}: as in ECS, the HEALTHCHECK of image {} is not heeded; give container {} a healthCheck",
                    task.name, container.image, container.name
                ));
            }
        }
    }
    notes
}

/// Judges one change. A volume that has failed is an error, which ends the wait at once.
fn change_progress(change: &Change, snapshot: &Snapshot) -> Outcome<Progress> {
    if matches!(change.change, ChangeKind::Left | ChangeKind::Shared) {
        return Ok(Progress::Done);
    }
    if change.kind == Subject::Volume {
        return Ok(Progress::done_if(snapshot.volume(&change.name).map_or(Ok(true), volume::is_done)?));
    }
    let workload = snapshot.workload(&change.name);
    if change.change == ChangeKind::Pruned {
        return Ok(Progress::done_if(workload.is_none()));
    }
    Ok(match workload {
        None => Progress::Failed("was removed meanwhile".to_owned()),
        Some(workload) if change.definition.is_some_and(|ours| workload.definition > ours) => {
            Progress::Failed("was superseded: another request has replaced its definition".to_owned())
        }
        Some(workload) => workload_progress(workload),
    })
}

fn workload_progress(workload: &WorkloadStatus) -> Progress {
    use Progress::Failed;
    let why = workload.last_failure.as_ref().map_or("", |failure| &failure.message);
    let failures = workload.failures;
    let is_job = workload.kind == Kind::Job;
    // A program that fails at once is ready for a moment first, so a workload is not ready until it has settled.
    let state = match workload.state {
        WorkloadState::Ready if workload.settling => WorkloadState::Converging,
        state => state,
    };
    if let Some(rollback) = &workload.rollback {
        let reason = &rollback.reason;
        if state == WorkloadState::Converging && failures < FAILURES_MAX {
            return Progress::RollingBack;
        }
        if is_job {
            return Failed(format!("failed: {reason}"));
        }
        return Failed(match state {
            WorkloadState::Ready if rollback.live.is_empty() => {
                format!("was rolled back, and runs as before: {reason}")
            }
            WorkloadState::Ready => format!(
                "was rolled back, except for {}, which a release does not hold: {reason}",
                listed(&rollback.live)
            ),
            WorkloadState::Converging | WorkloadState::Failed => {
                format!("was rolled back ({reason}), and its earlier definition fails too: {why}")
            }
            _ => format!("was rolled back, and is not ready yet: {reason}"),
        });
    }
    if let Some(problem) = workload.ingress.as_ref().and_then(|ingress| ingress.problem.as_ref())
        && problem.is_error
    {
        return Failed(format!("cannot be reached: {}; the proxy keeps trying", problem.message));
    }
    if let Some(why) = &workload.unhealthy {
        return Failed(format!("is not ready: container {why}; the agent gives it more time, and then restarts it"));
    }
    match state {
        WorkloadState::Ready | WorkloadState::Idle | WorkloadState::Finished => Progress::Done,
        WorkloadState::Converging if failures < FAILURES_MAX => Progress::Pending,
        WorkloadState::Converging => {
            Failed(format!("has failed {failures} times in a row: {why}; the agent keeps trying"))
        }
        WorkloadState::Failed if is_job => Failed(format!("failed: {why}")),
        WorkloadState::Failed => Failed(format!("failed, and its policy does not restart it: {why}")),
        WorkloadState::Stopping | WorkloadState::Stopped | WorkloadState::Removing => {
            Failed("is stopped, by a drain or a request".to_owned())
        }
    }
}

/// Prints each failure with the workload's last lines of output, and then the changes that stay in effect.
async fn report_failures(changes: &[Change], progress: &[Progress], client: &Client) {
    let mut kept = Vec::new();
    for (change, progress) in changes.iter().zip(progress) {
        let Change { kind, name, .. } = change;
        if let Progress::Failed(failure) = progress {
            output::eprint(format!("error: {kind} {name} {failure}"));
            let target = change.stack.as_ref().map_or(name.clone(), |stack| name.in_stack(stack));
            let explanations = client.why(Some(format!("{kind}/{target}"))).await.unwrap_or_default();
            for line in explanations.iter().flat_map(|explanation| &explanation.last_lines) {
                output::eprint(format!("  {name} | {}", console::strip_ansi_codes(line)));
            }
        } else if matches!(change.change, ChangeKind::Created | ChangeKind::Changed | ChangeKind::Pruned) {
            kept.push(change);
        }
    }
    if !kept.is_empty() {
        output::eprint(format!("note: the rest of this apply is not undone: {}", listed(kept)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::Now;
    use crate::cli::testing;
    use crate::model::{Rollback, StopCode};

    #[test]
    fn the_wait_goes_on_only_while_a_workload_can_still_become_ready() {
        use WorkloadState::*;
        let failed = |text: &str| Progress::Failed(text.to_owned());
        let cases = [
            // (the state, whether it is settling, failures in a row, whether it was rolled back, the progress)
            (Ready, false, 0, false, Progress::Done),
            (Idle, false, 0, false, Progress::Done),
            (Ready, true, 0, false, Progress::Pending),
            (Converging, false, 2, false, Progress::Pending),
            (Converging, false, 3, false, failed("has failed 3 times in a row: exit 1; the agent keeps trying")),
            (Failed, false, 1, false, failed("failed, and its policy does not restart it: exit 1")),
            (Stopped, false, 0, false, failed("is stopped, by a drain or a request")),
            (Converging, false, 0, true, Progress::RollingBack),
            (Ready, true, 0, true, Progress::RollingBack),
            (Ready, false, 0, true, failed("was rolled back, and runs as before: too slow")),
            (
                Failed,
                false,
                1,
                true,
                failed("was rolled back (too slow), and its earlier definition fails too: exit 1"),
            ),
        ];
        for (state, settling, failures, is_rolled_back, expected) in cases {
            let mut workload = testing::ready_host().host.workloads.remove(2);
            workload.last_failure = Some(StopCode::Exited.because("exit 1"));
            if is_rolled_back {
                workload.rollback =
                    Some(Rollback { at: Now::at_ms(0).wall, reason: "too slow".to_owned(), live: Vec::new() });
            }
            assert_eq!(workload_progress(&WorkloadStatus { state, settling, failures, ..workload }), expected);
        }
    }
}
