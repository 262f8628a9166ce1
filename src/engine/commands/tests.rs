use std::time::Duration;

use super::{drain, restart, stop};
use crate::engine::queries::status;
use crate::engine::testing::{Host, daemon, job, name, needing, service, stack, task, task_of_size};
use crate::model::{ChangeKind, Drain, DrainCause, RequestError, Restart, Stop};
use crate::spec::{Daemon, Service, Stack, Workload};

fn stop(host: &mut Host, request: Stop) -> Result<(), String> {
    host.execute(|state, now| stop::stop(state, now, &request)).map(drop).map_err(|error| error.to_string())
}

fn restart(host: &mut Host, target: &str) {
    let request = Restart { targets: vec![target.to_owned()], ..Restart::default() };
    host.execute(|state, now| restart::restart(state, now, &request, &Default::default())).unwrap();
}

#[test]
fn an_apply_says_what_it_changes() {
    let cases = [
        (service("web", "1", 2), ChangeKind::Unchanged, None),
        (service("web", "1", 3), ChangeKind::Changed, Some("1 to start")),
        (service("web", "1", 0), ChangeKind::Changed, Some("2 to stop")),
        (
            service("web", "2", 2),
            ChangeKind::Changed,
            Some("it restarts a step at a time, with at least 2 healthy and at most 4 running"),
        ),
        (service("new", "1", 1), ChangeKind::Created, Some("1 to start")),
    ];
    for (workload, kind, effect) in cases {
        let change = Host::with([service("web", "1", 2)]).apply([workload]).changes.remove(0);
        assert_eq!((change.change, change.effect.as_deref()), (kind, effect));
    }
}

#[test]
fn an_apply_that_is_refused_leaves_no_trace() {
    let with_web = |other| stack([service("web", "2", 3), other]);
    let cases = [
        (with_web(Workload::Service(Service::new(task_of_size("huge", 2_000), 1))), "it can never fit"),
        (with_web(Workload::Daemon(Daemon::new(task_of_size("large", 600)))), "the daemon does not fit"),
        (with_web(needing(service("api", "1", 1), "absent")), "absent"),
        (stack([daemon("web", "1")]), "web is a service on this host"),
        (Stack { name: name("other"), ..stack([daemon("web", "1")]) }, "belongs to stack shop"),
        (Stack { name: name(Stack::OF_ECS), ..stack([service("api", "1", 1)]) }, "kept for the ECS API"),
    ];
    for (refused, message) in cases {
        let mut host = Host::with([service("web", "1", 1)]);
        host.run(task_of_size("once", 500));
        let before = (host.runs(), status::host_status(&host.state, host.now), host.state.next_seq());
        let error = host.try_apply(refused).unwrap_err().to_string();
        assert!(error.contains(message), "{message}: {error}");
        assert_eq!((host.runs(), status::host_status(&host.state, host.now), host.state.next_seq()), before);
    }
}

#[test]
fn applying_the_last_stable_definition_in_mid_rollout_keeps_its_tasks() {
    let mut host = Host::with([service("web", "1", 1)]);
    host.apply([service("web", "sick", 1)]);
    host.apply([service("web", "1", 1)]);
    assert_eq!(host.runs(), ["web:1 run", "web:sick stop"]);
    assert!(host.state.workloads()["web"].status.is_stable);
}

#[test]
fn an_apply_starts_what_was_stopped_and_ends_a_back_off() {
    let workloads = || [service("stopped", "1", 1), service("failing", "1", 1)];
    let mut host = Host::with(workloads());
    stop(&mut host, Stop::of("stopped")).unwrap();
    host.exit("stopped", 0);
    host.exit("failing", 1);
    assert_eq!(host.runs(), ["failing:1 waits for backoff"]);
    assert_eq!(host.apply(workloads()).changes[1].change, ChangeKind::Started);
    assert_eq!(host.runs(), ["failing:1 run", "stopped:1 run"]);
}

#[test]
fn a_daemon_that_is_needed_stops_only_by_force_or_after_its_dependents() {
    let shop = || Host::with([daemon("logs", "1"), service("web", "1", 1)]);
    assert!(stop(&mut shop(), Stop::of("logs")).unwrap_err().starts_with("daemon logs is needed by web"));

    let mut host = shop();
    stop(&mut host, Stop { force: true, ..Stop::of("logs") }).unwrap();
    assert_eq!(host.runs(), ["logs:1 stop", "web:1 run"]);

    let mut host = shop();
    stop(&mut host, Stop::of("shop")).unwrap();
    assert_eq!(host.runs(), ["logs:1 waits for users", "web:1 stop"]);
}

#[test]
fn a_target_that_stops_something_must_be_unambiguous() {
    let mut host = Host::with([service("web", "1", 1)]);
    let id = host.run(task("web", "1"));
    let cases = [
        ("web", "write one of service/web, family/web"),
        ("wbe", "did you mean \"web\"?"),
        (&id.as_str()[..3], "give at least 6 characters"),
    ];
    for (target, message) in cases {
        let error = stop(&mut host, Stop::of(target)).unwrap_err();
        assert!(error.contains(message), "{target}: {error}");
    }
    stop(&mut host, Stop::of("family/web")).unwrap();
    assert_eq!(host.runs(), ["web:1 run", "web:1 stop"]);
}

#[test]
fn restarting_a_stack_runs_no_finished_job_again() {
    let mut host = Host::with([job("migrate", "1"), service("web", "1", 1)]);
    host.exit("migrate", 0);
    restart(&mut host, "shop");
    assert_eq!(host.runs(), ["web:1 run", "web:1 run"]);
    restart(&mut host, "migrate");
    assert_eq!(host.runs()[2], "migrate:1 run");
}

#[test]
fn a_token_gives_the_same_task_again() {
    let mut host = Host::new();
    let ids =
        [Some("a"), Some("a"), Some("b"), None, None].map(|token| host.try_run(task("once", "1"), token).unwrap());
    assert_eq!(ids[0], ids[1]);
    assert_eq!(host.runs().len(), 4);
}

#[test]
fn a_drained_host_refuses_work_until_someone_who_may_ends_the_drain() {
    let mut host = Host::new();
    host.drain(60);
    assert!(matches!(host.try_run(task("once", "1"), None), Err(RequestError::Drained)));
    assert!(!drain::resume(&mut host.state, DrainCause::Interrupt));
    assert!(drain::resume(&mut host.state, DrainCause::Operator));
    assert!(host.try_run(task("once", "1"), None).is_ok());
}

#[test]
fn a_shutdown_shortens_a_drain_and_takes_the_kept_daemons_only_until_the_next_boot() {
    let mut host = Host::with([daemon("logs", "1"), service("web", "1", 1)]);
    let request = Drain { cause: DrainCause::Operator, deadline: Some(Duration::from_secs(600)), keep_daemons: true };
    drain::drain(&mut host.state, host.now, &request).unwrap();
    drain::shut_down(&mut host.state, host.now, Duration::from_secs(20)).unwrap();
    let record = host.state.drain().unwrap();
    assert_eq!(
        (record.cause, record.keep_daemons, record.keeps_daemons_after_boot),
        (DrainCause::Operator, false, true)
    );
    assert_eq!(record.deadline.since(host.now.at), Duration::from_secs(10));
}
