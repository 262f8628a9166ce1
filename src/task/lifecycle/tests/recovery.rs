//! Outages of Docker, restarts of the agent, and reboots.

use std::sync::Arc;

use super::*;
use crate::base::keyed_hash::HashKey;
use crate::ports::secrets::{ResolvedSecrets, SecretHashes};

#[test]
fn nothing_is_called_or_concluded_while_docker_is_unreachable() {
    let mut run = Run::started(&[app()], json!({}));
    assert_eq!(run.input(Input::RuntimeUnreachable), "");
    assert_eq!(run.advance(600_000), "");
    let report = run.report();
    assert_eq!((report.stage, report.status_unknown, report.ready), (Stage::Running, true, false));
    assert_eq!(run.status("app").state, State::Unknown);

    assert_eq!(run.list(), "Inspect app");
    assert!(run.report().ready);
}

#[test]
fn a_stop_during_an_outage_is_made_when_docker_is_back() {
    let mut run = Run::started(&[app()], json!({}));
    run.input(Input::RuntimeUnreachable);
    assert_eq!(run.assign(stop()), "");
    assert_eq!(run.list(), "Inspect app, Stop app");
}

#[test]
fn a_failed_inspection_ends_the_run_only_after_an_exit_event() {
    let mut run = Run::started(&[app()], json!({}));
    run.answer("Inspect app", unavailable());
    run.update("app", RunningInfo::default());
    assert_eq!((run.status("app").state, run.stop_code()), (State::Unknown, None));
    assert_eq!(run.wait_message(), "Docker could not inspect container app: timed out");

    run.exit("app", 3);
    run.advance(25);
    assert_eq!((run.report().stage, run.report().exit_code), (Stage::Stopped, Some(3)));
}

#[test]
fn a_new_agent_blames_nothing_else_for_a_container_that_is_gone() {
    let assignment = assignment(&[app()], json!({}));
    let stored = json!({"run": assignment.run, "phases": [{"starting": {"id": "app", "since": 0}}]});
    let mut run = Run::resume(assignment, Some(serde_json::from_value(stored).unwrap()), BOOT);
    run.settle();
    assert_eq!(run.stop_code(), Some(StopCode::Vanished));
    assert_eq!(run.stop_message(), "container app no longer exists");
}

#[test]
fn a_new_agent_resumes_from_each_stored_phase_without_a_second_start() {
    let starting = json!({"starting": {"id": "app", "since": 0}});
    let stored_running = |stop| json!({"running": {"id": "app", "since": 0, "proven": false, "stop": stop}});
    let stored_exit = json!({"exited": {"id": "app", "code": 0, "out_of_memory": false}});
    // The stored phase, what Docker has, the calls that follow, and the stage after them.
    let cases = [
        (json!("waiting"), None, "PullImage, Create, Start, Inspect", Stage::Running),
        (json!("creating"), None, "PullImage, Create, Start, Inspect", Stage::Running),
        (json!("creating"), Some(created()), "PullImage, Create, Inspect, Start, Inspect", Stage::Running),
        (starting.clone(), Some(created()), "Inspect, Start, Inspect", Stage::Running),
        (starting.clone(), Some(running()), "Inspect", Stage::Running),
        (starting.clone(), Some(exited(0, 0)), "Inspect", Stage::Stopped),
        (starting, None, "Inspect", Stage::Stopped),
        (stored_running(Value::Null), Some(running()), "Inspect", Stage::Running),
        (stored_running(Value::Null), Some(exited(0, 0)), "Inspect", Stage::Stopped),
        (stored_running(Value::Null), None, "Inspect", Stage::Stopped),
        (stored_exit, Some(exited(0, 0)), "", Stage::Stopped),
        (json!({"unstarted": {"created": true}}), Some(created()), "Remove", Stage::Stopped),
    ];
    for (phase, status, calls, stage) in cases {
        let case = format!("{phase} with {status:?}");
        let assignment = assignment(&[app()], json!({}));
        let progress = serde_json::from_value(json!({"run": assignment.run, "phases": [phase]})).unwrap();
        let mut run = Run::resume(assignment, Some(progress), BOOT);
        run.docker.extend(status.map(|status| ("app".to_owned(), status)));
        assert_eq!(run.settle().replace(" app", ""), calls, "{case}");
        assert_eq!(run.report().stage, stage, "{case}");
    }
}

#[test]
fn a_new_agent_does_not_signal_a_container_again_and_keeps_its_grace() {
    let mut run = Run::started(&[app()], json!({}));
    run.assign(stop());
    run.advance(20_000);
    run.restart_agent(BOOT);
    assert_eq!(run.settle(), "Inspect app");
    assert_eq!(run.advance(11_999), "");
    assert_eq!(run.advance(1), "Kill app, Inspect app");
}

#[test]
fn the_earliest_exit_is_the_cause_when_several_were_missed() {
    let mut run = Run::started(&[app(), container("db", json!({}))], json!({}));
    run.advance(10_000);
    run.docker.insert("app".to_owned(), exited(1, 6_000));
    run.docker.insert("db".to_owned(), exited(2, 5_000));
    run.restart_agent(BOOT);
    run.settle();
    assert_eq!(run.stop_message(), "container db exited with code 2");
}

#[test]
fn a_reboot_ends_a_started_run_and_hides_its_exit_codes() {
    let mut run = Run::started(&[app()], json!({}));
    run.docker.insert("app".to_owned(), exited(255, 0));
    run.restart_agent("boot-1");
    assert_eq!(run.stop_code(), Some(StopCode::Rebooted), "this is known before any inspection");

    assert_eq!(run.settle(), "Inspect app");
    assert_eq!((run.report().stage, run.stop_code()), (Stage::Stopped, Some(StopCode::Rebooted)));
    assert_eq!(run.status("app").exit_code, None);
}

#[test]
fn a_reboot_does_not_end_a_run_that_had_no_container_yet() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    run.answer("Create app", unavailable());
    run.settle();
    run.answers.clear();
    run.restart_agent("boot-1");
    run.settle();
    assert!(run.report().ready);
}

fn hashes(values: &[(&str, &str)]) -> SecretHashes {
    let mut hashes = SecretHashes::default();
    for (name, value) in values {
        hashes.insert(name.parse().unwrap(), HashKey([1; 32]).hash(name, value.as_bytes()));
    }
    hashes
}

#[test]
fn a_secret_that_changes_during_a_lost_create_has_a_hash_only_if_its_value_is_certain() {
    let read = |db| {
        let hashes = hashes(&[("api", "same"), ("db", db)]);
        Answer::Secrets(Ok(Arc::new(ResolvedSecrets { hashes, ..Default::default() })))
    };
    let cases: [(bool, &[_]); 2] = [(true, &[("api", "same")]), (false, &[("api", "same"), ("db", "new")])];
    for (has_first_create_arrived, expected) in cases {
        let app = container("app", json!({"secrets": {"variables": {"API": "api", "DB": "db"}}}));
        let mut run = Run::new(assignment(&[app], json!({})));
        run.answer("ResolveSecrets app", read("old"));
        run.answer("Create app", unavailable());
        run.settle();
        if has_first_create_arrived {
            run.docker.insert("app".to_owned(), created());
        }

        run.restart_agent(BOOT);
        run.answers.clear();
        run.answer("ResolveSecrets app", read("new"));
        run.settle();
        assert!(run.report().ready);
        run.restart_agent(BOOT);
        assert_eq!(run.report().secrets, hashes(expected));
    }
}
