//! Waits until what was applied or restarted is ready, or says why it never will be.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::failure::{Exit, Outcome};
use super::progress::Watch;
use super::{output, volume};
use crate::api::Client;
use crate::protocol::{Change, ChangeKind, Kind, Snapshot, Subject, WorkloadState};

/// A program that fails at once is ready for a moment first, so success has to last this long.
const SETTLE: Duration = Duration::from_millis(500);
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
    let mut snapshot = watch.next().await?;
    let mut is_news = changes.iter().any(|each| !matches!(each.change, ChangeKind::Unchanged | ChangeKind::Left));
    let mut done_at = None;
    loop {
        let standings = changes.iter().map(|change| standing(change, &snapshot)).collect::<Outcome<Vec<_>>>()?;
        if standings.iter().any(|it| matches!(it, Standing::Failed(_))) && !standings.contains(&Standing::GoingBack) {
            drop(watch);
            return report(changes.iter().zip(standings), client).await;
        }
        done_at = standings.iter().all(|it| *it == Standing::Done).then(|| done_at.unwrap_or_else(Instant::now));
        snapshot = match done_at {
            Some(_) if !is_news => return Ok(()),
            Some(at) => match timeout_at(at + SETTLE, watch.next()).await {
                Ok(snapshot) => snapshot?,
                Err(_) => return Ok(()),
            },
            None => watch.next().await?,
        };
        is_news = true;
    }
}

fn standing(Change { name, kind, change, .. }: &Change, snapshot: &Snapshot) -> Outcome<Standing> {
    let done_if = |is_done| Ok(if is_done { Standing::Done } else { Standing::OnItsWay });
    let workload = match (change, snapshot.workload(name)) {
        (ChangeKind::Left, _) => return done_if(true),
        _ if *kind == Subject::Volume => return done_if(snapshot.volume(name).map_or(Ok(true), volume::is_done)?),
        (ChangeKind::Pruned, workload) => return done_if(workload.is_none()),
        (_, None) => return Ok(Standing::Failed("was removed meanwhile".to_owned())),
        (_, Some(workload)) => workload,
    };
    let (why, failures) = (workload.last_failure.as_ref().map_or("", |it| &it.message), workload.failures);
    Ok(Standing::Failed(match (workload.state, &workload.rollback) {
        (WorkloadState::Converging, Some(_)) if failures < FAILURES_MAX => return Ok(Standing::GoingBack),
        (_, Some(rollback)) if workload.kind == Kind::Job => format!("failed: {}", rollback.reason),
        (WorkloadState::Ready, Some(rollback)) => format!("was rolled back, and runs as before: {}", rollback.reason),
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

async fn report(standings: impl Iterator<Item = (&Change, Standing)>, client: &Client) -> Outcome {
    for (Change { kind, name, .. }, standing) in standings {
        let Standing::Failed(what) = standing else { continue };
        output::tell(format!("error: {kind} {name} {what}"));
        let why = client.why(Some(name.to_string())).await.unwrap_or_default();
        for line in why.iter().flat_map(|explanation| &explanation.last_lines) {
            output::tell(format!("  {name} | {}", console::strip_ansi_codes(line)));
        }
    }
    Err(Exit::Failed.silently())
}
