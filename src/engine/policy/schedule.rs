//! The rules for the runs of a scheduled job: whether there may be another, and how one has come out.

use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::{JobOutcome, JobResult, RunId, ScheduleStatus, StopCode, TaskId};
use crate::spec::{Overlap, Schedule};

/// With `overlap: allow`, this many runs may go on at once. A job that hangs would otherwise fill the host.
const CONCURRENT_RUNS_MAX: usize = 10;

/// Where a job's next run goes.
pub struct Placement {
    pub replica: u32,
    /// The runs that are stopped for it.
    pub replaces: Vec<RunId>,
}

/// Why a job gets no further run now.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("task {0} is still running")]
    Running(TaskId),
    #[error("task {0} is still waiting to start")]
    Waiting(TaskId),
    #[error("{CONCURRENT_RUNS_MAX} runs are still going on")]
    TooManyRuns,
    #[error("part of its definition or one of its volumes is gone, until its stack is applied again")]
    Incomplete,
}

/// The runs that are live and have no reason to end yet.
pub fn ongoing_runs<'a>(state: &'a State, job: &WorkloadRecord) -> Vec<&'a TrackedRun> {
    state.runs().of_workload(&job.name).filter(|run| run.is_staying() && run.stop_reason().is_none()).collect()
}

/// Applies the job's `overlap`. Admission holds a run back while its slot has a live one, so only `allow` needs further
/// slots. At most one run waits, whatever the setting, so that none pile up behind a need that is down.
pub fn place(state: &State, job: &WorkloadRecord, schedule: &Schedule) -> Result<Placement, Obstacle> {
    if let Some(waiting) = state.runs().of_workload(&job.name).find(|run| run.is_pending()) {
        return Err(Obstacle::Waiting(waiting.id().task.clone()));
    }
    let ongoing = ongoing_runs(state, job);
    // If `overlap` was `allow` before, the run to wait for may be in any slot.
    let newest = ongoing.iter().max_by_key(|run| run.record.seq);
    let replica = newest.map_or(0, |run| run.record.replica);
    match (schedule.overlap, newest) {
        (Overlap::Skip, Some(run)) => Err(Obstacle::Running(run.id().task.clone())),
        (Overlap::Skip | Overlap::Queue, _) => Ok(Placement { replica, replaces: Vec::new() }),
        (Overlap::Replace, _) => {
            Ok(Placement { replica, replaces: ongoing.iter().map(|run| run.id().clone()).collect() })
        }
        (Overlap::Allow, _) => {
            let is_free = |replica: &u32| !state.runs().slot(&job.name, *replica).any(TrackedRun::is_live);
            let replica = (0..).take(CONCURRENT_RUNS_MAX).find(is_free).ok_or(Obstacle::TooManyRuns)?;
            Ok(Placement { replica, replaces: Vec::new() })
        }
    }
}

/// How the run has come out, once it has exited. One that a reboot has cut short has failed, since it is not repeated.
pub fn result_of(run: &TrackedRun) -> Option<JobResult> {
    let (seen_at, reason) = run.report.stopped_at.zip(run.stop_reason())?;
    // A run that has exited by itself may have done so long before an agent was there to see it.
    let ended_at = run.report.stopping_at.filter(|_| run.report.exit_code.is_some()).unwrap_or(seen_at);
    let outcome = if run.report.exit_code == Some(0) {
        JobOutcome::Succeeded
    } else if reason.code.is_failure() || reason.code == StopCode::Rebooted {
        JobOutcome::Failed
    } else {
        JobOutcome::Stopped
    };
    Some(JobResult {
        task: run.id().task.clone(),
        due: run.assignment().due(),
        ended_at,
        outcome,
        exit_code: run.report.exit_code,
        message: reason.message.clone(),
    })
}

/// Why a scheduled job has no due times, which can only be that its stored schedule can no longer be read.
pub fn error(job: &WorkloadRecord) -> Option<String> {
    job.spec().schedule()?.check().into_iter().next().map(|problem| problem.message)
}

/// The status of the workload's schedule, if it has one.
pub fn status(job: &WorkloadRecord) -> Option<ScheduleStatus> {
    let schedule = job.spec().schedule()?;
    let record = job.status.schedule.as_ref();
    Some(ScheduleStatus {
        expression: schedule.expression.text().to_owned(),
        timezone: schedule.timezone.as_ref().map_or("UTC", |zone| zone.text()).to_owned(),
        next: record.and_then(|record| record.next),
        last_result: record.and_then(|record| record.last_result.clone()),
        last_success: record.and_then(|record| record.last_success),
        error: error(job),
    })
}
