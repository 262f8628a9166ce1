use super::{needed, status, why};
use crate::engine::publisher::Publisher;
use crate::engine::state::Conditions;
use crate::engine::testing::{Host, daemon, job, needing, service, task, task_of_size};
use crate::model::WaitCode;

fn why(host: &Host, target: Option<&str>) -> Vec<String> {
    let explanations = why::why(&host.state, host.now, target, &Default::default()).unwrap();
    explanations.into_iter().map(|explanation| explanation.message).collect()
}

#[test]
fn why_follows_a_wait_to_its_root() {
    let mut host = Host::with([daemon("logs", "sick"), service("web", "1", 1)]);
    assert_eq!(why(&host, Some("web")), ["web waits for daemon logs, which waits for main to pass its check"]);
    host.exit("logs", 3);
    assert_eq!(why(&host, Some("web")), ["web waits for daemon logs, which exited 3 and restarts in 2s"]);

    let host = Host::with([job("migrate", "1"), needing(service("web", "1", 1), "migrate")]);
    assert_eq!(why(&host, Some("web")), ["web waits for job migrate, which is running"]);
}

#[test]
fn why_without_a_target_shows_only_what_is_wrong() {
    let mut host = Host::with([service("web", "1", 2)]);
    assert_eq!(why(&host, Some("web")), ["web is ready, with all 2 tasks"]);
    assert!(why(&host, None).is_empty());

    let first = host.run(task_of_size("large", 600));
    let second = host.run(task_of_size("large", 600));
    let expected = format!("large ({second}) needs 600 MiB of memory, and only 400 MiB is left beside large ({first})");
    assert_eq!(why(&host, None), [expected]);
}

#[test]
fn why_says_what_a_drain_waits_for() {
    let mut host = Host::with([daemon("logs", "1"), service("web", "1", 1)]);
    let web = host.newest("web").label();
    host.drain(60);
    assert_eq!(why(&host, None), [format!("the drain waits for {web}, which is stopping (the host was drained)")]);
    assert_eq!(why(&host, Some("logs")), [format!("logs stops after {web}, which is stopping (the host was drained)")]);
}

#[test]
fn the_images_of_the_last_five_successful_releases_are_needed() {
    let needed = |host: &Host| Vec::from_iter(needed::images(&host.state));
    let mut host = Host::with([daemon("logs", "1")]);
    host.apply([daemon("logs", "2")]);
    host.exit("logs:1", 0);
    assert_eq!(needed(&host), ["app:1", "app:2"]);
    host.pass_time(60);
    for tag in 3..=6 {
        host.apply([daemon("logs", &tag.to_string())]);
        host.exit(&format!("logs:{}", tag - 1), 0);
        host.pass_time(60);
    }
    assert_eq!(needed(&host), ["app:2", "app:3", "app:4", "app:5", "app:6"]);
}

#[test]
fn a_snapshot_that_follows_the_changes_equals_one_that_is_built_afresh() {
    let steps: [fn(&mut Host); 7] = [
        |host| drop(host.apply([daemon("logs", "1"), service("web", "1", 2)])),
        |host| drop(host.run(task("once", "1"))),
        |host| host.exit("web", 1),
        |host| drop(host.apply([daemon("logs", "2")])),
        |host| host.exit("web", 0),
        |host| host.exit("once", 0),
        |host| {
            host.state.set_conditions(Conditions { docker_error: Some("it is down".into()), ..Conditions::default() })
        },
    ];
    let mut host = Host::new();
    let mut publisher = Publisher::new(&host.state, status::host_status(&host.state, host.now));
    for (number, step) in steps.into_iter().enumerate() {
        step(&mut host);
        for run in host.state.take_changed_runs().values() {
            publisher.mark_changed(run);
        }
        let status = status::host_status(&host.state, host.now);
        publisher.publish(&host.state, status.clone());
        let afresh = Publisher::new(&host.state, status).subscribe();
        assert_eq!(*publisher.subscribe().borrow(), *afresh.borrow(), "after step {number}");
    }
    let last = publisher.subscribe().borrow().clone();
    assert_eq!(last.tasks[0].waiting.as_ref().map(|waiting| waiting.code), Some(WaitCode::Docker));
}
