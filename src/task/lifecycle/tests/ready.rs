//! Health and readiness.

use super::*;

fn checked_app() -> Value {
    container("app", json!({"healthCheck": health_check()}))
}

fn driver(keep_hung: bool) -> Value {
    let driver = json!({"role": "both", "plugin": "disks", "keepHung": keep_hung});
    json!({"kind": "daemon", "readiness": "probed", "driver": driver})
}

#[test]
fn each_kind_of_readiness_waits_for_its_own_probe() {
    let listener = container("app", json!({"portMappings": [{"containerPort": 80}]}));
    let cases = [
        (checked_app(), json!({"readiness": "healthy"}), "pass its health check", Answer::Done),
        (listener, json!({"readiness": "listening"}), "listen on port 80", Answer::Done),
        (app(), driver(false), "answer its CSI probe", Answer::DriverReady { has_controller: true }),
    ];
    for (app, fields, awaited, pass) in cases {
        let is_driver = matches!(pass, Answer::DriverReady { .. });
        let mut run = Run::started(&[app], fields);
        assert_eq!((run.report().stage, run.report().ready), (Stage::Running, false), "{awaited}");
        assert_eq!(run.wait_message(), format!("waiting for app to {awaited}"));

        run.answer("Probe app", pass);
        assert_eq!(run.advance(5_000), "Probe app", "{awaited}");
        assert_eq!((run.report().ready, run.report().has_controller), (true, is_driver), "{awaited}");
    }
}

#[test]
fn health_affects_readiness_only_where_the_assignment_says_so() {
    let cases = [
        ("healthy", true, Health::Healthy, true),
        ("healthy", true, Health::Unhealthy, false),
        ("healthy", false, Health::Unhealthy, true),
        ("running", true, Health::Unhealthy, true),
    ];
    for (readiness, essential, health, ready) in cases {
        let checked = container("checked", json!({"essential": essential, "healthCheck": health_check()}));
        let mut run = Run::started(&[app(), checked], json!({"readiness": readiness}));
        run.set_health("checked", health);
        let case = format!("{readiness}, essential: {essential}, {health}");
        assert_eq!(run.report().ready, ready, "{case}");
        assert_eq!(run.report().health, essential.then_some(health), "{case}");
    }
}

#[test]
fn the_health_error_quotes_the_last_line_of_the_check() {
    let mut run = Run::started(&[checked_app()], json!({}));
    let health_output = "connecting\nconnection refused\n".to_owned();
    run.update("app", RunningInfo { health: Some(Health::Unhealthy), health_output, ..RunningInfo::default() });
    let error = run.report().health_error.unwrap();
    assert_eq!(&*error, "app is unhealthy: its check says \"connection refused\"");
    assert_eq!(error.without_quote(), "app is unhealthy");
}

#[test]
fn a_paused_container_is_not_ready() {
    let mut run = Run::started(&[app()], json!({}));
    run.update("app", RunningInfo { is_paused: true, ..RunningInfo::default() });
    assert!(!run.report().ready);
    run.update("app", RunningInfo::default());
    assert!(run.report().ready);
}

#[test]
fn a_start_timeout_ends_an_unready_service_but_not_a_one_off() {
    for (kind, code) in [("service", Some(StopCode::StartTimeout)), ("task", None)] {
        let app = container("app", json!({"healthCheck": health_check(), "startTimeout": "5s"}));
        let mut run = Run::started(&[app], json!({"kind": kind, "readiness": "healthy"}));
        run.advance(4_999);
        assert_eq!(run.stop_code(), None, "{kind}");
        run.advance(1);
        assert_eq!(run.stop_code(), code, "{kind}");
    }
}

#[test]
fn the_agent_runs_the_health_check_when_docker_has_stopped_running_it() {
    let mut run = Run::started(&[checked_app()], json!({"readiness": "healthy"}));
    let checked_at = Some(run.now().wall);
    run.update("app", RunningInfo { health: Some(Health::Healthy), checked_at, ..RunningInfo::default() });
    run.input(Input::RuntimeUnreachable);
    run.list();
    assert!(run.report().ready);

    // The result is too old after three times the check's interval and timeout.
    assert_eq!(run.advance(44_999), "");
    assert_eq!(run.advance(1), "Inspect app, Probe app");
    assert_eq!((run.report().ready, run.report().health), (false, Some(Health::Unknown)));
    run.answer("Probe app", Answer::Done);
    assert_eq!(run.advance(10_000), "Inspect app, Probe app");
    assert!(run.report().ready);
}

#[test]
fn a_driver_that_fails_three_probes_is_killed_unless_it_is_to_be_kept() {
    for keep_hung in [false, true] {
        let mut run = Run::new(assignment(&[app()], driver(keep_hung)));
        run.answer("Probe app", Answer::DriverReady { has_controller: false });
        run.settle();
        run.answer("Probe app", unavailable());
        assert_eq!(run.advance(10_000), "Probe app");
        assert_eq!((run.report().ready, run.stop_code()), (false, None));

        let calls = run.advance(1_000);
        if keep_hung {
            assert_eq!(run.status("app").state, State::Running);
        } else {
            assert_eq!(calls, "Probe app, Probe app, Kill app, Inspect app, RemoveRunFiles app");
            assert_eq!(run.stop_code(), Some(StopCode::Unhealthy));
        }
    }
}

#[test]
fn a_driver_gets_more_time_while_it_answers_that_it_is_starting() {
    for (answer, code) in [(Answer::NotYet, None), (unavailable(), Some(StopCode::StartTimeout))] {
        let mut run = Run::new(assignment(&[app()], driver(false)));
        run.answer("Probe app", answer);
        run.settle();
        run.advance(30_000);
        assert_eq!(run.stop_code(), code);
    }
}

#[test]
fn a_requested_inspection_is_reported_once_it_has_succeeded_and_finds_an_exit_that_had_no_event() {
    let at = |ms| Now::at_ms(ms).at;
    let mut run = Run::started(&[app(), sidecar()], json!({}));
    assert_eq!(run.input(Input::InspectionRequested(at(1))), "Inspect app, Inspect sidecar");
    assert_eq!((run.report().ready, run.report().inspected_at), (true, Some(at(1))));

    run.answer("Inspect app", unavailable());
    run.input(Input::InspectionRequested(at(2)));
    assert_eq!(run.report().inspected_at, Some(at(1)));

    run.answers.clear();
    run.docker.insert("app".to_owned(), exited(1, 0));
    run.advance(1_000);
    assert_eq!((run.report().ready, run.stop_code()), (false, Some(StopCode::Exited)));
}
