//! From the first assignment to running containers.

use super::*;
use crate::ports::secrets::SecretError;

#[test]
fn a_run_goes_from_pull_to_removal_as_its_assignment_allows() {
    let mut run = Run::new(assignment(&[app()], json!({"want": "wait"})));
    let steps = [
        (DesiredState::Wait, "", Stage::Pending),
        (DesiredState::Prepare, "PullImage app", Stage::Prepared),
        (DesiredState::Run, "Create app, Start app, Inspect app", Stage::Running),
        (stop(), "Stop app", Stage::Stopping),
    ];
    for (desired, calls, stage) in steps {
        assert_eq!(run.assign(desired), calls);
        assert_eq!((run.report().stage, run.report().ready), (stage, stage == Stage::Running));
    }
    assert_eq!(run.exit("app", 0), "Inspect app");
    assert_eq!(run.report().stage, Stage::Stopped);
    assert_eq!(run.assign(DesiredState::Remove), "Remove app, RemoveVolumes app");
    assert_eq!(run.report().stage, Stage::Removed);
    assert_eq!(run.lifecycle.wake_at(run.now().at), None);
}

#[test]
fn nothing_is_created_or_started_while_the_progress_is_not_stored() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    run.is_stored = false;
    assert_eq!(run.settle(), "PullImage app");

    run.is_stored = true;
    run.answer("Start app", unavailable());
    assert_eq!(run.settle(), "Create app, Start app, Inspect app");
    run.is_stored = false;
    assert_eq!(run.advance(10_000), "");
}

#[test]
fn a_container_is_created_when_its_dependency_is_met() {
    type Fulfil = fn(&mut Run) -> String;
    let cases: [(&str, &str, Fulfil); 4] = [
        ("START", "start", |run| {
            run.answers.clear();
            run.advance(25)
        }),
        ("COMPLETE", "exit", |run| run.exit("init", 3)),
        ("SUCCESS", "succeed", |run| run.exit("init", 0)),
        ("HEALTHY", "be healthy", |run| run.set_health("init", Health::Healthy)),
    ];
    for (condition, awaited, fulfil) in cases {
        let init = container("init", json!({"essential": false, "healthCheck": health_check()}));
        let mut run = Run::new(assignment(&[app_after("init", condition), init], json!({})));
        if condition == "START" {
            run.answer("Start init", Answer::Done);
        }
        run.settle();
        assert_eq!(run.status("app").state, State::Pending, "{condition}");
        assert_eq!(run.wait_message(), format!("app waits for init to {awaited}"));

        fulfil(&mut run);
        assert_eq!(run.status("app").state, State::Running, "{condition}");
    }
}

#[test]
fn a_dependency_that_can_never_be_met_ends_the_run() {
    type Break = fn(&mut Run) -> String;
    let refuse_start: Break = |run| {
        run.answer("Start init", refused());
        run.advance(25)
    };
    let vanish: Break = |run| {
        run.docker.remove("init");
        run.list()
    };
    let cases: [(&str, Break, StopCode, &str); 7] = [
        ("START", refuse_start, StopCode::DependencyFailed, "init cannot start: no"),
        ("COMPLETE", vanish, StopCode::DependencyFailed, "init ended without an exit code"),
        ("SUCCESS", |run| run.exit("init", 3), StopCode::DependencyFailed, "init exited with code 3"),
        ("HEALTHY", |run| run.exit("init", 0), StopCode::DependencyFailed, "init exited before it was healthy"),
        ("HEALTHY", |run| run.set_health("init", Health::Unhealthy), StopCode::DependencyFailed, "init is unhealthy"),
        (
            "SUCCESS",
            |run| run.advance(5_000),
            StopCode::StartTimeout,
            "init did not reach SUCCESS within its startTimeout of 5s",
        ),
        (
            "HEALTHY",
            |run| run.set_health("init", Health::Unhealthy) + &run.advance(5_000),
            StopCode::StartTimeout,
            "init did not reach HEALTHY within its startTimeout of 5s; init is unhealthy",
        ),
    ];
    for (condition, break_it, code, why) in cases {
        let timeout = (code == StopCode::StartTimeout).then_some("5s");
        let init =
            container("init", json!({"essential": false, "healthCheck": health_check(), "startTimeout": timeout}));
        let mut run = Run::new(assignment(&[app_after("init", condition), init], json!({})));
        if condition == "START" {
            run.answer("Start init", unavailable());
        }
        run.settle();
        assert_eq!(run.stop_code(), None, "{why}");

        break_it(&mut run);
        assert_eq!(run.stop_code(), Some(code), "{why}");
        assert_eq!(run.stop_message(), format!("container app cannot start, because {why}"));
        assert!(!run.docker.contains_key("app"), "{why}");
    }
}

#[test]
fn a_retryable_failure_is_retried_after_a_backoff() {
    let log_driver = Answer::Failed(RuntimeError::LogDriver("no collector".to_owned()));
    let cases = [
        ("PullImage app", unavailable(), WaitCode::Docker, "PullImage app, Create app, Start app, Inspect app"),
        ("Create app", unavailable(), WaitCode::Docker, "Create app, Start app, Inspect app"),
        ("Start app", unavailable(), WaitCode::Docker, "Start app, Inspect app"),
        ("Start app", log_driver, WaitCode::LogDriver, "Start app, Inspect app"),
        (
            "Create app",
            Answer::Failed(RuntimeError::NoSuchImage),
            WaitCode::Image,
            "PullImage app, Create app, Start app, Inspect app",
        ),
    ];
    for (call, answer, wait_code, retry) in cases {
        let mut run = Run::new(assignment(&[app()], json!({})));
        run.answer(call, answer);
        run.settle();
        assert_eq!(run.wait_code(), Some(wait_code), "{call}");

        run.answers.clear();
        assert_eq!(run.advance(24), "", "{call}");
        assert_eq!(run.advance(1), retry);
        assert!(run.report().ready, "{call}");
    }
}

#[test]
fn the_backoff_grows_to_five_seconds_for_a_pull_and_to_one_for_a_start() {
    for (call, attempts_in_ten_seconds) in [("PullImage app", 2), ("Start app", 10)] {
        let mut run = Run::new(assignment(&[app()], json!({})));
        run.answer(call, unavailable());
        run.settle();
        run.advance(60_000);
        assert_eq!(run.advance(10_000).matches(call).count(), attempts_in_ten_seconds);
    }
}

#[test]
fn a_refusal_ends_the_run_only_if_the_container_is_essential() {
    let cases = [
        ("PullImage", StopCode::PullFailed, "cannot get image NAME: no"),
        ("Create", StopCode::StartFailed, "cannot be created: no"),
        ("Start", StopCode::StartFailed, "cannot start: no"),
    ];
    for (operation, code, why) in cases {
        let mut run = Run::new(assignment(&[app()], json!({})));
        run.answer(&format!("{operation} app"), refused());
        run.settle();
        assert_eq!((run.report().stage, run.stop_code()), (Stage::Stopped, Some(code)));
        assert_eq!(run.stop_message(), format!("container app {}", why.replace("NAME", "app")));
        assert!(run.docker.is_empty(), "{operation}");

        let mut run = Run::new(assignment(&[app(), sidecar()], json!({})));
        run.answer(&format!("{operation} sidecar"), refused());
        run.settle();
        assert!(run.report().ready, "{operation}");
        assert_eq!(run.status("sidecar").reason.map(|note| note.to_string()), Some(why.replace("NAME", "sidecar")));
    }
}

#[test]
fn a_start_waits_one_minute_for_the_log_collector() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    run.answer("Start app", Answer::Failed(RuntimeError::LogDriver("no collector".to_owned())));
    run.settle();
    run.advance(59_999);
    assert_eq!(run.stop_code(), None);
    run.advance(1_000);
    assert_eq!(run.stop_message(), "container app cannot start: no collector");
}

#[test]
fn a_container_whose_name_is_taken_is_adopted() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    run.docker.insert("app".to_owned(), created());
    assert_eq!(run.settle(), "PullImage app, Create app, Inspect app, Start app, Inspect app");
    assert!(run.report().ready);
}

#[test]
fn a_create_is_repeated_if_the_container_that_holds_its_name_does_not_show() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    run.answer("Create app", Answer::Failed(RuntimeError::NameTaken));
    assert_eq!(run.settle(), "PullImage app, Create app, Inspect app");
    run.answers.clear();
    assert_eq!(run.advance(25), "Create app, Start app, Inspect app");
}

#[test]
fn a_missing_secret_ends_the_run_before_any_container_is_created() {
    let sidecar = container("sidecar", json!({"essential": false, "secrets": {"variables": {"KEY": "key"}}}));
    let mut run = Run::new(assignment(&[app(), sidecar], json!({})));
    run.answer("ResolveSecrets sidecar", Answer::Secrets(Err(SecretError::new(&"key", "it does not exist"))));
    assert_eq!(run.settle(), "ResolveSecrets app, ResolveSecrets sidecar");
    assert_eq!((run.report().stage, run.stop_code()), (Stage::Stopped, Some(StopCode::SecretFailed)));
}

#[test]
fn a_pull_is_aborted_when_the_run_is_stopped() {
    let mut run = Run::new(assignment(&[app()], json!({})));
    assert_eq!(run.lifecycle.begin_calls(run.now().at, true).len(), 1);
    assert_eq!(run.lifecycle.take_obsolete_calls(), []);
    run.assign(stop());
    assert_eq!(run.lifecycle.take_obsolete_calls(), [Operation::PullImage.on(0)]);
}

#[test]
fn a_start_waits_for_the_client_to_attach() {
    let mut run = Run::started(&[app()], json!({"attach": ["app"]}));
    assert_eq!(run.wait_code(), Some(WaitCode::Client));
    let attached = |restarts| Input::ClientAttached { container: "app".parse().unwrap(), restarts };
    assert_eq!(run.input(attached(1)), "", "this client is attached to another start");
    assert_eq!(run.input(attached(0)), "Start app, Inspect app");
}

#[test]
fn without_its_client_a_container_starts_late_unless_it_reads_input() {
    for (has_stdin, calls, code) in
        [(false, "Start app, Inspect app", None), (true, "Remove app", Some(StopCode::StartFailed))]
    {
        let app = container("app", json!({"linux": {"hasStdin": has_stdin}}));
        let mut run = Run::started(&[app], json!({"attach": ["app"]}));
        assert_eq!(run.advance(29_999), "");
        assert_eq!(run.advance(1), calls);
        assert_eq!(run.stop_code(), code);
    }
}

#[test]
fn the_network_is_attached_after_the_pause_container_starts_and_released_after_it_exits() {
    let mut run = Run::new(assignment(&[app()], json!({"task": {"networkMode": "awsvpc"}, "grant": {"cni": true}})));
    assert_eq!(
        run.settle().replace("longshore-", ""),
        "PullImage app, PullImage pause, Create pause, Start pause, Inspect pause, AttachNetwork pause, \
         Create app, Start app, Inspect app"
    );
    assert_eq!(run.status("app").address, Some([10, 0, 0, 7].into()));
    assert_eq!(run.exit("app", 0), "Inspect app, Stop longshore-pause");

    run.answer("ReleaseSandbox app", refused());
    assert_eq!(run.exit("longshore-pause", 0), "Inspect longshore-pause, ReleaseSandbox app");
    assert_eq!((run.report().stage, run.report().has_unreleased_sandbox), (Stage::Stopped, true));
}

#[test]
fn an_interface_that_does_not_appear_ends_the_run() {
    let interfaces = json!([{"mac": "02:42:0a:00:00:05", "timeout": "5s"}]);
    let mut run = Run::started(&[app()], json!({"task": {"networkMode": "awsvpc", "interfaces": interfaces}}));
    run.advance(4_999);
    assert_eq!(run.wait_code(), Some(WaitCode::Interface));
    run.advance(1);
    assert_eq!(run.stop_message(), "interface 02:42:0a:00:00:05 did not appear within 5s");
    assert!(run.docker.is_empty());
}

#[test]
fn what_an_unhealthy_dependency_printed_stays_a_quote_in_the_stop_reason() {
    let init = container("init", json!({"essential": false, "healthCheck": health_check()}));
    let mut run = Run::new(assignment(&[app_after("init", "HEALTHY"), init], json!({})));
    run.settle();
    let health_output = "a secret".to_owned();
    run.update("init", RunningInfo { health: Some(Health::Unhealthy), health_output, ..RunningInfo::default() });
    let message = run.report().stop_reason.unwrap().message;
    assert!(message.contains("a secret"), "{message}");
    assert_eq!(message.without_quote(), "container app cannot start, because init is unhealthy");
}
