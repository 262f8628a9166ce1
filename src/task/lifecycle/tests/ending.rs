//! Stops, exits and restarts of containers.

use super::*;

fn app_with_restart_policy() -> Value {
    container("app", json!({"restartPolicy": {"ignoredExitCodes": [0], "attemptPeriod": "60s"}}))
}

#[test]
fn containers_stop_in_reverse_order_and_are_killed_after_their_grace() {
    let db = container("db", json!({"stopTimeout": "10s"}));
    let mut run = Run::started(&[db, app_after("db", "START")], json!({}));
    assert_eq!(run.assign(stop()), "Stop app");
    assert_eq!(run.wait_message(), "waiting for app to exit");

    // The default grace is 30 seconds, and Docker gets two more to kill the container itself.
    assert_eq!(run.advance(31_999), "");
    assert_eq!(run.advance(1), "Kill app, Inspect app, Stop db");
    assert_eq!(run.status("app").reason, Some(crate::model::ContainerNote::KilledAfterGrace));
    assert_eq!(run.advance(11_999), "");
    assert_eq!(run.exit("db", 0), "Inspect db");
    assert_eq!(run.status("db").reason, None);

    let report = run.report();
    assert_eq!((report.stage, run.stop_code(), report.exit_code), (Stage::Stopped, Some(StopCode::Requested), None));
}

#[test]
fn a_kill_keeps_the_order_and_gives_no_grace() {
    let mut run = Run::started(&[container("db", json!({})), app_after("db", "START")], json!({}));
    let kill = DesiredState::Kill(StopCode::Requested.because("killed by request"));
    assert_eq!(run.assign(kill), "Kill app, Inspect app, Kill db, Inspect db");
}

#[test]
fn a_stop_goes_ahead_while_the_progress_is_not_stored() {
    let mut run = Run::started(&[app()], json!({}));
    run.is_stored = false;
    assert_eq!(run.assign(stop()), "Stop app");
}

#[test]
fn a_container_that_is_stopped_before_it_has_started_is_removed() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    run.answer("Start app", unavailable());
    run.settle();
    assert_eq!(run.assign(stop()), "Remove app");
    assert_eq!(run.report().stage, Stage::Stopped);
}

#[test]
fn a_removal_that_seemed_to_fail_is_not_blamed_on_something_else() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    run.answer("Start app", unavailable());
    run.settle();
    run.answer("Remove app", unavailable());
    run.docker.clear();
    assert_eq!(run.assign(stop()), "Remove app, Inspect app");
    assert_eq!(run.status("app").reason.unwrap().to_string(), "no longer exists");
}

#[test]
fn only_the_exit_of_an_essential_container_ends_the_run() {
    let mut run = Run::started(&[app(), sidecar()], json!({}));
    assert_eq!(run.exit("sidecar", 3), "Inspect sidecar");
    assert_eq!((run.report().ready, run.status("sidecar").exit_code), (true, Some(3)));

    let mut run = Run::started(&[app(), sidecar()], json!({}));
    assert_eq!(run.exit("app", 3), "Inspect app, Stop sidecar");
    run.exit("sidecar", 143);
    assert_eq!((run.report().stage, run.report().exit_code), (Stage::Stopped, Some(3)));
    assert_eq!(run.stop_message(), "container app exited with code 3");
}

#[test]
fn only_a_kill_with_the_oom_flag_counts_as_out_of_memory() {
    let cases = [
        (137, true, StopCode::OutOfMemory, Some("ran out of memory and was killed")),
        (1, true, StopCode::Exited, Some("had a process killed for lack of memory")),
        (137, false, StopCode::Exited, None),
    ];
    for (code, oom, stop_code, note) in cases {
        let mut run = Run::started(&[app()], json!({}));
        run.end_process("app", Status::Exited { code, oom, at: None, ran_for: Duration::ZERO });
        run.settle();
        assert_eq!(run.stop_code(), Some(stop_code), "{code}, {oom}");
        assert_eq!(run.status("app").oom_killed, stop_code == StopCode::OutOfMemory, "{code}, {oom}");
        assert_eq!(run.status("app").reason.map(|note| note.to_string()).as_deref(), note);
    }
}

#[test]
fn the_list_reveals_a_container_that_was_removed_without_an_event() {
    let mut run = Run::started(&[app()], json!({}));
    assert_eq!(run.list(), "");
    run.docker.clear();
    assert_eq!(run.list(), "Inspect app");
    assert_eq!(run.stop_code(), Some(StopCode::Vanished));
    assert_eq!(run.stop_message(), "container app was removed by something else");
}

#[test]
fn an_exited_container_that_something_else_starts_is_killed() {
    let mut run = Run::started(&[app()], json!({}));
    run.exit("app", 3);
    assert_eq!(run.update("app", RunningInfo::default()), "Inspect app, Kill app, Inspect app");
    assert_eq!(run.status("app").exit_code, Some(3));
}

#[test]
fn the_death_of_the_pause_container_is_the_cause_even_if_it_shows_last() {
    let mut run = Run::started(&[app()], json!({"task": {"pidMode": "task"}}));
    run.exit("app", 137);
    assert_eq!(run.stop_code(), Some(StopCode::Exited));
    run.exit("longshore-pause", 137);
    assert_eq!(run.stop_code(), Some(StopCode::NamespaceLost));
}

#[test]
fn a_run_is_stopped_at_its_max_runtime_even_by_a_new_agent() {
    let mut run = Run::started(&[app()], json!({"task": {"maxRuntime": "10s"}}));
    run.advance(6_000);
    run.restart_agent(BOOT);
    run.settle();
    assert_eq!(run.advance(3_999), "");
    assert_eq!(run.advance(1), "Stop app");
    assert_eq!(run.stop_code(), Some(StopCode::MaxRuntime));
}

#[test]
fn a_drain_need_not_wait_for_the_inspection_of_an_orderly_exit() {
    for (reason, code, has_stopped) in
        [(StopCode::Drained, 0, true), (StopCode::Drained, 137, false), (StopCode::Requested, 0, false)]
    {
        let mut run = Run::started(&[app()], json!({}));
        run.assign(DesiredState::Stop(reason.because("a reason")));
        run.end_process("app", exited(code, 0));
        assert_eq!(run.report().stage, Stage::Stopping);
        assert_eq!(run.report().stopped_at.is_some(), has_stopped, "{reason}, {code}");
    }
}

#[test]
fn a_restart_policy_starts_the_same_container_again() {
    let cases = [
        (1, 60_000, "Inspect app, Start app, Inspect app", 1, Stage::Running),
        (0, 60_000, "Inspect app", 0, Stage::Stopped),
        (1, 59_999, "Inspect app", 0, Stage::Stopped),
    ];
    for (code, ran_for_ms, calls, restarts, stage) in cases {
        let mut run = Run::started(&[app_with_restart_policy()], json!({}));
        run.advance(ran_for_ms);
        assert_eq!(run.exit("app", code), calls, "code {code} after {ran_for_ms} ms");
        assert_eq!((run.status("app").restarts, run.report().stage), (restarts, stage));
    }
}

#[test]
fn a_restart_policy_does_not_apply_to_a_run_that_is_stopping() {
    let mut run = Run::started(&[app_with_restart_policy()], json!({}));
    run.advance(60_000);
    run.assign(stop());
    assert_eq!(run.exit("app", 143), "Inspect app");
    assert_eq!(run.report().stage, Stage::Stopped);
}

#[test]
fn a_new_agent_finishes_a_restart_without_counting_it_twice() {
    let mut run = Run::started(&[app_with_restart_policy()], json!({}));
    run.advance(60_000);
    run.is_stored = false;
    assert_eq!(run.exit("app", 1), "Inspect app");

    run.is_stored = true;
    run.restart_agent(BOOT);
    assert_eq!(run.settle(), "Inspect app, Start app, Inspect app");
    assert_eq!((run.status("app").restarts, run.starts), (1, 2));
}
