//! How workloads behave as a client of the API sees them, in cases to which a real Docker would add nothing.

mod secrets;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::harness::*;
use crate::model::{State, WorkloadState};
use crate::sim::testing::{Fault, Program};

/// A stack with the service `web`, which has `fields` beside its task.
fn web(container: Value, fields: Value) -> Value {
    json!({"services": {"web": workload(container).with(fields)}})
}

fn version(number: u32) -> Value {
    container("main").with(json!({"image": format!("app:{number}")}))
}

/// The most tasks that ever ran at once, by their events `started` and `stopped`.
fn most_at_once(events: &[String]) -> usize {
    let mut running = 0;
    let mut most = 0;
    for event in events {
        running = if event == "started" { running + 1 } else { running - 1 };
        most = most.max(running);
    }
    most
}

#[tokio::test(start_paused = true)]
async fn a_service_keeps_its_count() {
    let agent = Agent::with_stack(web(version(1), json!({"count": 3}))).await;
    agent.host.inject(Fault::RemoveContainer(Some("web"))).await;
    agent.wait_for("web", State::Stopped).await;
    agent.settle().await;
    let three = column(&items(agent.get("tasks").await.ok()), "id");
    assert_eq!((three.len(), agent.host.running().len()), (3, 3));

    agent.deploy(web(version(1), json!({"count": 1}))).await;
    let left = column(&items(agent.get("tasks").await.ok()), "id");
    assert!(matches!(&left[..], [one] if three.contains(one)) && agent.host.running().len() == 1);
    assert_eq!(most_at_once(&agent.events("web", &["started", "stopped"]).await), 3);
}

#[tokio::test(start_paused = true)]
async fn what_a_stack_drops_stays_until_it_is_pruned() {
    let agent = Agent::with_stack(json!({"name": "other", "services": {"bystander": idle()}})).await;
    agent.deploy(json!({"services": {"web": idle(), "old": idle()}})).await;
    let smaller = json!({"services": {"web": idle()}});
    let changes = items(agent.apply(smaller.clone(), json!({})).await.ok()["changes"].take());
    assert!(changes.iter().any(|change| change["name"] == "old" && change["change"] == "left"), "{changes:?}");
    sleep(LONG).await;
    assert_eq!(agent.host.running(), ["bystander", "old", "web"]);
    agent.apply(smaller, json!({"prune": true})).await.ok();
    agent.host.wait_until(|snapshot| snapshot.tasks.len() == 2).await;
    assert_eq!(agent.host.running(), ["bystander", "web"]);
}

#[tokio::test(start_paused = true)]
async fn each_policy_restarts_what_it_says() {
    let agent = Agent::start().await;
    let daemon = |code, restart| workload(running(Program::job(500, code))).with(json!({"restart": restart}));
    let daemons = json!({
        "always": daemon(0, json!({"policy": "always", "maxAttempts": 1})),
        "done": daemon(0, json!({"policy": "on-failure"})),
        "failing": daemon(1, json!({"policy": "on-failure", "maxAttempts": 2})),
        "never": daemon(1, json!({"policy": "never"})),
    });
    agent.apply(json!({"daemons": daemons}), json!({})).await.ok();
    sleep(Duration::from_secs(120)).await;
    for (name, starts) in [("always", 2), ("done", 1), ("failing", 3), ("never", 1)] {
        assert_eq!(agent.wait_for(name, State::Stopped).await["restarts"], starts - 1, "{name}");
        assert_eq!(agent.events(name, &["started"]).await.len(), starts, "{name}");
    }
    let states: Vec<_> = agent.host.engine.snapshot().host.workloads.iter().map(|workload| workload.state).collect();
    assert_eq!(states[1..], [WorkloadState::Finished, WorkloadState::Failed, WorkloadState::Failed]);
}

#[tokio::test(start_paused = true)]
async fn the_deployment_limits_decide_whether_old_or_new_goes_first() {
    let limits = json!({"count": 2, "minimumHealthyPercent": 50, "maximumPercent": 100});
    let agent = Agent::with_stack(web(version(1), limits.clone())).await;
    agent.deploy(web(version(2), limits)).await;
    let events = agent.events("web", &["started", "stopped"]).await;
    assert_eq!(events[2..], ["stopped", "started", "stopped", "started"]);

    let stuck = web(version(1), json!({"count": 2, "minimumHealthyPercent": 90, "maximumPercent": 120}));
    agent.apply(stuck, json!({})).await.fails(
        400,
        "invalid",
        "services.web.minimumHealthyPercent: it keeps every task up",
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_host_stops_the_old_task_first() {
    let big = |number| web(version(number).with(json!({"memory": 5_000})), json!({}));
    let agent = Agent::with_stack(big(1)).await;
    agent.deploy(big(2)).await;
    assert_eq!(agent.events("web", &["started", "stopped"]).await, ["started", "stopped", "started"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_can_keep_the_daemons() {
    let agent = Agent::with_stack(small_stack()).await;
    for (request, left) in [(json!({"keepDaemons": true}), &["logs"][..]), (json!({}), &[])] {
        agent.post("drain", request).await.ok();
        agent.follow("watch").await.find(|snapshot| snapshot["host"]["drain"]["state"] == "drained").await;
        assert_eq!(agent.host.running(), left);
    }
}

#[tokio::test(start_paused = true)]
async fn why_names_what_holds_up_a_drain() {
    let stubborn = workload(running(Program::ignoring_sigterm()).with(json!({"stopTimeout": 600})));
    let agent = Agent::with_stack(json!({"daemons": {"logs": idle()}, "services": {"web": stubborn}})).await;
    assert_eq!(agent.get("why").await.ok(), json!([]));
    agent.post("drain", json!({})).await.ok();
    sleep(Duration::from_secs(5)).await;
    for (route, start) in [("why", "the drain waits for web ("), ("why?target=logs", "logs stops after web (")] {
        let why = text(&agent.get(route).await.ok()[0]["message"]);
        assert!(why.starts_with(start) && why.contains("waits for main to exit"), "{why}");
        assert!(why.ends_with("its last line was \"up\""), "{why}");
    }
    agent.post("drain", json!({"deadline": "0s"})).await.ok();
    assert_eq!(agent.wait_for("web", State::Stopped).await["containers"][0]["exitCode"], 137);
}

#[tokio::test(start_paused = true)]
async fn a_stop_gets_all_of_a_timeout_of_minutes() {
    let agent = Agent::start().await;
    agent.run("slow", task([running(Program::ignoring_sigterm()).with(json!({"stopTimeout": 400}))])).await;
    agent.wait_for("slow", State::Running).await;
    let asked_at = Instant::now();
    agent.post("stop", json!({"target": "slow"})).await.ok();
    assert_eq!(agent.wait_for("slow", State::Stopped).await["containers"][0]["exitCode"], 137);
    assert_eq!(asked_at.elapsed().as_secs(), 400);
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_of_docker_is_polled_calmly_and_replaces_no_task() {
    let agent = Agent::traced().await;
    agent.deploy(small_stack()).await;
    let before = agent.get("tasks").await.ok();
    // The watcher gets one message for each list of the containers, and one for each stream of events that ends.
    let calls = async || {
        let trace = agent.get("trace").await.lines();
        trace.iter().filter(|entry| entry["kind"] == "Listed" || entry["kind"] == "EventsEnded").count()
    };
    let calls_before = calls().await;
    agent.host.inject(Fault::DockerDown(Duration::from_secs(120))).await;
    sleep(Duration::from_secs(119)).await;
    let calls_during = calls().await - calls_before;
    assert!((20..120).contains(&calls_during), "{calls_during} calls");
    assert_eq!(column(&items(agent.get("tasks").await.ok()), "state"), ["unknown", "unknown"]);
    agent.settle().await;
    assert_eq!(agent.get("tasks").await.ok(), before);
}
