//! Starts a run of each scheduled job when it is due, and records how its runs come out.
//!
//! A due time is closed in the job's record in the same pass, and so in the same commit, that creates its run. Only
//! `run --job` creates any other run of a scheduled job, so one that fails or is cut short is not repeated.

#[cfg(test)]
mod tests;

use std::time::{Duration, UNIX_EPOCH};

use super::runs::new_run;
use crate::base::clock::{Now, Timestamp};
use crate::engine::policy::schedule::{self, Obstacle};
use crate::engine::state::{
    ActiveSchedule, Omission, RestartHistory, RunRecord, ScheduleRecord, State, WorkloadRecord,
};
use crate::model::{JobOutcome, RunId, StopCode};
use crate::spec::{Missed, Schedule, Timetable};

/// A due time that the agent comes to later than this counts as missed.
const LATENESS_MAX: Duration = Duration::from_secs(60);
/// Timers run on the monotonic clock. A step of the wall clock is noticed within this time.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A timer can go off just before the wall clock has reached the due time.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

pub fn reconcile_schedules(state: &mut State, now: Now) {
    let jobs = state.workloads().values().filter(|job| job.is_scheduled() || job.status.schedule.is_some());
    for job in jobs.cloned().collect::<Vec<_>>() {
        if job.is_scheduled() && !job.status.is_stable {
            // No run has to prove the definition, and none that fails rolls it back.
            state.update_workload(&job.name, WorkloadRecord::mark_stable);
        }
        let mut record = job.status.schedule.clone().unwrap_or_default();
        record_results(state, &mut record);
        record.next = None;
        match job.spec().schedule() {
            Some(schedule) if !job.is_stopped() => follow_schedule(state, now, &job, schedule, &mut record),
            _ => record.active = None,
        }
        let unfinished = state.runs().of_workload(&job.name).filter(|run| !run.has_ended());
        record.unfinished =
            unfinished.filter(|run| run.assignment().is_scheduled()).map(|run| run.id().task.clone()).collect();
        if job.status.schedule.as_ref() != Some(&record) {
            state.update_workload(&job.name, |job| job.status.schedule = Some(record));
        }
    }
}

fn record_results(state: &State, record: &mut ScheduleRecord) {
    let runs = record.unfinished.iter().flat_map(|task| state.runs().of_task(task));
    let mut ended: Vec<_> = runs.filter(|run| run.has_ended()).collect();
    ended.sort_by_key(|run| (run.ended_at, run.record.seq));
    for result in ended.into_iter().filter_map(schedule::result_of) {
        if result.outcome == JobOutcome::Succeeded {
            record.last_success = Some(result.ended_at);
        }
        record.last_result = Some(result);
    }
}

fn follow_schedule(
    state: &mut State,
    now: Now,
    job: &WorkloadRecord,
    schedule: &Schedule,
    record: &mut ScheduleRecord,
) {
    let since = activate(now, schedule, record);
    // The due times of a drain stay open, and count as missed when it is over.
    if state.is_draining() {
        return;
    }
    let Ok(timetable) = schedule.timetable(since) else { return };
    if record.closed.has_gone_back(now.wall) {
        // No due time was missed, but one may have come between the step and this pass.
        record.closed.close(whole_second_before(now, CLOCK_CHECK_INTERVAL));
    }
    // After a restart of the agent, the last run may have ended unseen. Its report brings the next pass.
    let is_last_run_known = schedule::ongoing_runs(state, job).iter().all(|run| !run.report.status_unknown);
    if is_last_run_known
        && let Some(due) = take_due_time(now, schedule, &timetable, record)
        && let Err(obstacle) = start_scheduled_run(state, now, job, schedule, |run| set_due_time(run, due))
    {
        Omission::record(&mut record.skipped, format!("the run due at {due} is skipped, as {obstacle}"));
    }

    record.next = record.closed.first_open(&timetable, now.wall);
    let until_next = record.next.filter(|next| *next > now.wall).map(|next| next.since(now.wall));
    state.wake_at(now, now.at + until_next.unwrap_or(Duration::MAX).clamp(SHORTEST_SLEEP, CLOCK_CHECK_INTERVAL));
}

/// Returns since when the schedule has been in force. One that is new, changed or resumed has no earlier due times.
fn activate(now: Now, schedule: &Schedule, record: &mut ScheduleRecord) -> Timestamp {
    let text = schedule.to_string();
    if let Some(active) = record.active.as_ref().filter(|active| active.text == text) {
        return active.since;
    }
    let since = whole_second_before(now, Duration::ZERO);
    record.active = Some(ActiveSchedule { text, since });
    record.closed.close(since);
    since
}

/// The time `span` ago, rounded down to a second, and no earlier than 1970.
fn whole_second_before(now: Now, span: Duration) -> Timestamp {
    let seconds = now.wall.since(Timestamp(UNIX_EPOCH)).saturating_sub(span).as_secs();
    Timestamp(UNIX_EPOCH + Duration::from_secs(seconds))
}

/// Closes the latest due time that has come, and returns it if it is to get a run.
fn take_due_time(
    now: Now,
    schedule: &Schedule,
    timetable: &Timetable<'_>,
    record: &mut ScheduleRecord,
) -> Option<Timestamp> {
    let first = record.closed.first_open(timetable, now.wall).filter(|first| *first <= now.wall)?;
    let latest = timetable.last_until(now.wall)?.max(first);
    let missed = if latest == first {
        record.closed.close_until(latest);
        if now.wall.since(latest) <= LATENESS_MAX {
            return Some(latest);
        }
        format!("the due time {latest} was missed")
    } else {
        record.closed.close(latest);
        format!("the due times from {first} to {latest} were missed")
    };
    let (due, consequence) = match schedule.missed {
        Missed::Once => (Some(latest), "one run is due now"),
        Missed::Skip => (None, "no run makes up for that"),
    };
    Omission::record(&mut record.missed, format!("{missed}, and {consequence}"));
    due
}

fn set_due_time(run: &mut RunRecord, due: Timestamp) {
    if let Some(job) = &mut run.assignment.workload_ref {
        job.due = Some(due);
    }
}

/// Adds a pending run of the job, as far as its `overlap` allows. `complete` notes in the record what the run is for.
pub fn start_scheduled_run(
    state: &mut State,
    now: Now,
    job: &WorkloadRecord,
    schedule: &Schedule,
    complete: impl FnOnce(&mut RunRecord),
) -> Result<RunId, Obstacle> {
    let placement = schedule::place(state, job, schedule)?;
    let mut run = new_run(state, now, job, placement.replica, RestartHistory::default()).ok_or(Obstacle::Incomplete)?;
    complete(&mut run);
    let id = run.assignment.run.clone();
    state.add_run(now, run.into(), None);
    for old in &placement.replaces {
        state.stop_run(now, old, StopCode::Replaced.because("replaced by the job's next run"));
    }
    Ok(id)
}
