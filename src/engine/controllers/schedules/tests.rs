use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use crate::base::clock::Timestamp;
use crate::engine::policy::workload_status;
use crate::engine::queries::why;
use crate::engine::state::{RequestFacts, ScheduleRecord, WorkloadRecord};
use crate::engine::testing::{Host, job, name, needing, service, stack, task};
use crate::engine::{commands, restore};
use crate::model::{
    ChangeKind, DrainCause, JobOutcome, RequestError, Restart, RunReport, RunTask, Stop, TaskId, WorkloadState,
    WorkloadStatus,
};
use crate::spec::{Job, Missed, Overlap, Schedule, Workload};

const NONE: [&str; 0] = [];
const HOUR: u64 = 3_600;
const YEAR: i64 = 365 * 24 * 3_600;

fn backup(tag: &str, schedule: Schedule) -> Workload {
    Workload::Job(Job { schedule: Some(Arc::new(schedule)), ..Job::new(task("backup", tag)) })
}

fn hourly() -> Schedule {
    Schedule::new("@hourly")
}

/// A host at 00:30 on 1 January 2030, on which the job has just been applied.
fn host_with(schedule: Schedule) -> Host {
    let mut host = Host::new();
    host.now.wall = Timestamp(humantime::parse_rfc3339("2030-01-01T00:30:00Z").unwrap());
    host.apply([backup("1", schedule)]);
    host
}

/// Steps the wall clock. The engine is not told, and has to notice.
fn step_clock(host: &mut Host, seconds: i64) {
    let step = Duration::from_secs(seconds.unsigned_abs());
    host.now.wall.0 = if seconds < 0 { host.now.wall.0 - step } else { host.now.wall.0 + step };
}

/// Lets time pass, ends each run at once, and returns the due times of those runs.
fn run_for(host: &mut Host, seconds: u64) -> Vec<String> {
    let mut due_times = Vec::new();
    for _ in 0..seconds / 10 {
        host.pass_time(10);
        if !host.runs().is_empty() {
            due_times.push(host.newest("backup").assignment().due().unwrap().to_string()[..16].to_owned());
            host.exit("backup", 0);
        }
    }
    due_times
}

fn workload(host: &Host) -> &WorkloadRecord {
    host.state.workload(&name("backup")).unwrap()
}

fn record(host: &Host) -> &ScheduleRecord {
    workload(host).status.schedule.as_ref().unwrap()
}

fn status(host: &Host) -> WorkloadStatus {
    workload_status::of(&host.state, workload(host))
}

fn why(host: &Host) -> String {
    why::why(&host.state, host.now, Some("backup"), &Default::default()).unwrap().remove(0).message
}

fn run_now(host: &mut Host, job: &str) -> Result<TaskId, RequestError> {
    let request = RunTask { job: Some(name(job)), ..Host::request_to_run(task("other", "9")) };
    host.execute(|state, now| commands::run::run(state, now, request, &RequestFacts::default()))
}

fn stop(host: &mut Host) {
    host.execute(|state, now| commands::stop::stop(state, now, &Stop::of("backup"))).unwrap();
}

fn resume(host: &mut Host) {
    host.execute(|state, _| Ok(commands::drain::resume(state, DrainCause::Operator))).unwrap();
}

#[test]
fn a_job_runs_at_each_due_time_and_its_record_rests_in_between() {
    let mut host = host_with(hourly());
    let applied = workload(&host).clone();
    host.pass_time(1_799);
    assert_eq!((host.runs().len(), status(&host).state, workload(&host)), (0, WorkloadState::Idle, &applied));
    assert_eq!(why(&host), "backup runs next at 2030-01-01T01:00:00Z, in 1s, and has not run yet");
    host.pass_time(1);
    assert_eq!((host.runs(), why(&host)), (vec!["backup:1 run".to_owned()], "backup is running".to_owned()));
    host.exit("backup", 0);
    assert_eq!(run_for(&mut host, 2 * HOUR), ["2030-01-01T02:00", "2030-01-01T03:00"]);
    assert_eq!(record(&host).last_success, Some(host.now.wall));
}

#[test]
fn a_failed_run_is_not_retried_rolls_nothing_back_and_blocks_no_later_one() {
    let mut host = host_with(hourly());
    run_for(&mut host, HOUR);
    let success = record(&host).last_success;
    host.apply([backup("2", hourly())]);
    for _ in 0..3 {
        assert_eq!(host.runs(), NONE);
        host.pass_time(HOUR);
        host.exit("backup:2", 3);
    }
    assert_eq!(
        (status(&host).state, status(&host).rollback, record(&host).last_success),
        (WorkloadState::Idle, None, success)
    );
    assert!(
        why(&host).ends_with("; its last run failed just now: container main exited with code 3"),
        "{}",
        why(&host)
    );
}

#[test]
fn overlap_decides_what_a_due_time_does_while_the_last_run_goes_on() {
    for (overlap, expected, skipped) in [
        (Overlap::Skip, &["backup:1 run"][..], 2),
        (Overlap::Queue, &["backup:1 run", "backup:1 waits for predecessor"], 1),
        (Overlap::Replace, &["backup:1 stop", "backup:1 waits for predecessor"], 1),
        (Overlap::Allow, &["backup:1 run"; 3], 0),
    ] {
        let mut host = host_with(Schedule { overlap, ..hourly() });
        host.pass_time(3 * HOUR);
        assert_eq!(host.runs(), expected, "{overlap}");
        assert_eq!(record(&host).skipped.as_ref().map_or(0, |skipped| skipped.number), skipped, "{overlap}");
        host.exit("backup", 143);
        assert_eq!(host.runs(), vec!["backup:1 run"; expected.len() - 1], "{overlap}");
        let outcome = if overlap == Overlap::Replace { JobOutcome::Stopped } else { JobOutcome::Failed };
        assert_eq!(record(&host).last_result.as_ref().unwrap().outcome, outcome, "{overlap}");
    }
}

#[test]
fn runs_that_may_overlap_are_limited() {
    let mut host = host_with(Schedule { overlap: Overlap::Allow, ..Schedule::new("@every 1s") });
    host.pass_time(15);
    assert_eq!(host.runs().len(), 10);
    assert!(record(&host).skipped.as_ref().unwrap().message.ends_with("as 10 runs are still going on"));
}

#[test]
fn nothing_starts_in_a_drain_and_missed_decides_what_follows() {
    for (missed, hours, expected) in [
        (Missed::Once, 3, &["2030-01-01T03:00"][..]),
        (Missed::Once, 1, &["2030-01-01T01:00"]),
        (Missed::Skip, 3, &[]),
        (Missed::Skip, 1, &[]),
    ] {
        let mut host = host_with(Schedule { missed, ..hourly() });
        host.drain(10);
        assert_eq!((run_for(&mut host, hours * HOUR).len(), record(&host).next), (0, None));
        assert!(matches!(run_now(&mut host, "backup"), Err(RequestError::Drained)));
        resume(&mut host);
        assert_eq!(run_for(&mut host, 60), expected, "{missed}, {hours} h");
        assert_eq!((record(&host).missed.as_ref().unwrap().number, run_for(&mut host, HOUR).len()), (1, 1));
    }
}

#[test]
fn a_due_time_waits_until_it_is_known_whether_the_last_run_goes_on() {
    let mut host = host_with(hourly());
    host.pass_time(HOUR);
    host.report(RunReport { status_unknown: true, ..RunReport::clone(&host.newest("backup").report) });
    host.pass_time(HOUR);
    host.exit("backup", 0);
    assert_eq!((host.runs().len(), &record(&host).skipped), (1, &None));
}

#[test]
fn a_clock_that_goes_back_repeats_no_due_time() {
    let mut host = host_with(hourly());
    assert_eq!(run_for(&mut host, 2 * HOUR).len(), 2);
    step_clock(&mut host, -6_000);
    assert_eq!(run_for(&mut host, HOUR), NONE);
    assert!(
        why(&host).contains("the clock has gone back and no due time up to 2030-01-01T02:00:00Z"),
        "{}",
        why(&host)
    );
    assert_eq!(run_for(&mut host, 2 * HOUR), ["2030-01-01T03:00"]);
}

#[test]
fn a_clock_that_was_years_ahead_does_not_stop_the_schedule() {
    let mut host = host_with(hourly());
    assert_eq!(run_for(&mut host, HOUR), ["2030-01-01T01:00"]);
    step_clock(&mut host, 2 * YEAR);
    assert_eq!(run_for(&mut host, 10), ["2032-01-01T01:00"]);
    step_clock(&mut host, -2 * YEAR);
    assert_eq!(run_for(&mut host, HOUR), ["2030-01-01T02:00"]);
    step_clock(&mut host, 2 * YEAR - 7_200);
    assert_eq!(run_for(&mut host, 2 * HOUR), ["2032-01-01T00:00", "2032-01-01T02:00"]);
}

#[test]
fn a_host_that_wakes_in_1970_makes_up_only_for_what_it_has_missed() {
    for (hours_down, expected) in [(0, &[][..]), (5, &["2030-01-01T05:00"])] {
        let mut host = host_with(hourly());
        let true_time = host.now.wall.0 + Duration::from_secs(hours_down * HOUR + 60);
        host.now.wall = Timestamp(UNIX_EPOCH + Duration::from_secs(5));
        assert_eq!(run_for(&mut host, 60), NONE);
        host.now.wall = Timestamp(true_time);
        assert_eq!(run_for(&mut host, 60), expected);
    }
}

#[test]
fn no_due_time_runs_twice_and_the_schedule_goes_on_however_the_clock_jumps() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut host = host_with(Schedule::new("* * * * *"));
        let mut seen = BTreeSet::new();
        for _ in 0..60 {
            step_clock(&mut host, rng.i64(-900..=900));
            for due in run_for(&mut host, rng.u64(0..200)) {
                assert!(seen.insert(due.clone()), "seed {seed}: {due}");
            }
        }
        step_clock(&mut host, -YEAR);
        assert!(run_for(&mut host, 200).len() >= 3, "seed {seed}");
    }
}

#[test]
fn a_change_neither_runs_the_job_nor_moves_its_interval_nor_replays_a_due_time() {
    let mut host = host_with(Schedule::new("@every 1h"));
    host.pass_time(600);
    host.apply([backup("2", Schedule::new("@every 1h"))]);
    assert_eq!(run_for(&mut host, HOUR), ["2030-01-01T01:30"]);
    host.apply([backup("2", Schedule::new("30,35 * * * *"))]);
    assert_eq!(run_for(&mut host, 60), NONE);
    step_clock(&mut host, -900);
    assert_eq!(run_for(&mut host, 300), NONE);
}

#[test]
fn a_job_that_loses_its_schedule_runs_once_and_one_that_gains_one_does_not() {
    let mut host = host_with(hourly());
    run_for(&mut host, HOUR);
    host.apply([job("backup", "1")]);
    host.exit("backup", 0);
    assert_eq!((run_for(&mut host, 2 * HOUR).len(), status(&host).schedule), (0, None));
    host.apply([backup("2", hourly())]);
    assert_eq!(run_for(&mut host, HOUR), ["2030-01-01T04:00"]);
}

#[test]
fn a_stopped_job_misses_nothing_and_a_restart_resumes_it_without_a_run() {
    for target in ["backup", "shop"] {
        let mut host = host_with(hourly());
        host.pass_time(HOUR);
        stop(&mut host);
        host.exit("backup:1 stop", 143);
        assert_eq!((run_for(&mut host, 2 * HOUR).len(), status(&host).state), (0, WorkloadState::Stopped));
        assert!(run_now(&mut host, "backup").unwrap_err().to_string().contains("is stopped"));
        let request = Restart { targets: vec![target.to_owned()], ..Restart::default() };
        host.execute(|state, now| commands::restart::restart(state, now, &request, &Default::default())).unwrap();
        assert_eq!((run_for(&mut host, HOUR), &record(&host).missed), (vec!["2030-01-01T04:00".to_owned()], &None));
    }
}

#[test]
fn an_apply_says_that_it_has_resumed_a_stopped_job() {
    let mut host = host_with(hourly());
    assert_eq!(host.apply([backup("1", hourly())]).changes[0].change, ChangeKind::Unchanged);
    stop(&mut host);
    assert_eq!(host.apply([backup("1", hourly())]).changes[0].change, ChangeKind::Started);
    assert_eq!(run_for(&mut host, HOUR), ["2030-01-01T01:00"]);
}

#[test]
fn a_run_by_hand_obeys_overlap_and_counts_as_a_result() {
    let mut host = host_with(hourly());
    let id = run_now(&mut host, "backup").unwrap();
    assert!(run_now(&mut host, "backup").unwrap_err().to_string().contains(&format!("task {id} is still running")));
    host.pass_time(HOUR);
    assert_eq!(host.runs(), ["backup:1 run"]);
    host.exit("backup", 0);
    let last = record(&host).last_result.clone().unwrap();
    assert_eq!((last.task, last.due, record(&host).last_success), (id, None, Some(host.now.wall)));
}

#[test]
fn a_job_without_a_schedule_is_run_by_hand_as_a_one_off() {
    let mut host = Host::with([job("migrate", "1")]);
    assert!(matches!(run_now(&mut host, "migrate"), Err(RequestError::InUse(_))));
    host.exit("migrate", 0);
    run_now(&mut host, "migrate").unwrap();
    assert!(host.runs() == ["migrate:1 run"] && host.newest("migrate").is_one_off());
}

#[test]
fn a_run_waits_for_its_needs_and_nothing_may_need_a_scheduled_job() {
    let mut host = Host::with([service("db", "sick", 1), needing(backup("1", hourly()), "db")]);
    host.pass_time(3 * HOUR);
    assert_eq!(host.runs(), ["db:sick run", "backup:1 waits for service"]);
    let refused = host.try_apply(stack([backup("1", hourly()), needing(service("web", "1", 1), "backup")]));
    assert!(refused.unwrap_err().to_string().contains("services.web.needs[0]: backup runs on a schedule"));
}

#[test]
fn a_stored_zone_that_is_gone_fails_the_job_and_not_the_store() {
    let host = host_with(Schedule { timezone: Some("Europe/Berlin".to_owned().into()), ..hourly() });
    let stored = serde_json::to_string(workload(&host)).unwrap().replace("Europe/Berlin", "Atlantis/Capital");
    let loaded = restore::LoadedState::read(&[("workload/backup".to_owned(), stored.into_bytes())].into());
    assert!(loaded.unreadable.is_empty());
    let mut host = Host { state: restore::restore(host.now, Host::info(), loaded), ..host };
    host.settle();
    assert_eq!((run_for(&mut host, HOUR).len(), status(&host).state), (0, WorkloadState::Failed));
    assert!(why(&host).starts_with(r#"backup cannot be scheduled: there is no time zone "Atlantis/Capital""#));
}

#[test]
fn a_job_that_is_rebuilt_from_its_container_keeps_its_schedule() {
    let mut host = host_with(hourly());
    host.pass_time(HOUR);
    let rebuilt = WorkloadRecord::from_assignment(host.newest("backup").assignment()).unwrap();
    assert_eq!(rebuilt.spec(), workload(&host).spec());
}
