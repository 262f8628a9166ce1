//! The operations on services.

use std::time::Duration;

use super::*;
use crate::model::State;
use crate::sim::testing::{Crash, Program};

/// A request that creates a service from the definition with the same name.
pub fn service(name: &str, count: u32) -> Value {
    json!({"serviceName": name, "taskDefinition": name, "desiredCount": count})
}

/// Starts an agent with a service `web` that has settled.
pub async fn with_web(definition: Value, fields: Value) -> Agent {
    let agent = Agent::start().await;
    agent.register("web", definition).await;
    agent.ecs("CreateService", service("web", 2).with(fields)).await.ok();
    agent.settle().await;
    agent
}

pub async fn update(agent: &Agent, name: &str, fields: Value) -> Reply {
    agent.ecs("UpdateService", json!({"service": name}).with(fields)).await
}

pub async fn describe(agent: &Agent, name: &str) -> Value {
    agent.ecs("DescribeServices", json!({"services": [name]})).await.ok()["services"][0].take()
}

pub async fn tasks_of(agent: &Agent, name: &str) -> Vec<String> {
    agent.pages("ListTasks", "taskArns", json!({"serviceName": name})).await.concat()
}

#[tokio::test(start_paused = true)]
async fn a_service_has_two_deployments_during_a_rollout_and_one_after_it() {
    let agent = with_web(idle_task(), json!({"tags": [{"key": "a", "value": "b"}]})).await;
    let stable = describe(&agent, &arn("service/default/web")).await;
    assert_eq!([&stable["status"], &stable["schedulingStrategy"]], ["ACTIVE", "REPLICA"]);
    assert_eq!([&stable["desiredCount"], &stable["runningCount"], &stable["pendingCount"]], [2, 2, 0]);
    assert_eq!(column(&items(stable["deployments"].clone()), "rolloutState"), ["COMPLETED"]);

    let second = agent.register("web", task([container("other")])).await;
    let rolling =
        update(&agent, "web", json!({"taskDefinition": second, "desiredCount": 1})).await.ok()["service"].take();
    let deployments = items(rolling["deployments"].clone());
    assert_eq!(column(&deployments, "status"), ["PRIMARY", "ACTIVE"]);
    assert_eq!(column(&deployments, "taskDefinition"), [second.clone(), arn("task-definition/web:1")]);
    assert_eq!(deployments[0]["rolloutState"], "IN_PROGRESS");
    assert!(rolling["events"].to_string().contains("(service web) applied: revision 2"), "{rolling}");

    agent.settle().await;
    let rolled = describe(&agent, "web").await;
    assert_eq!(column(&items(rolled["deployments"].clone()), "taskDefinition"), [second]);
    assert_eq!(rolled["runningCount"], 1);
    assert_eq!([&rolled["createdAt"], &rolled["tags"]], [&stable["createdAt"], &stable["tags"]]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_revision_is_rolled_back_and_a_forced_deployment_replaces_the_tasks() {
    let agent = with_web(idle_task(), json!({})).await;
    let first = tasks_of(&agent, "web").await;
    agent.register("web", task([running(Program::job(100, 1))])).await;
    update(&agent, "web", json!({"taskDefinition": "web"})).await.ok();
    agent.host.wait_until(|snapshot| snapshot.host.workloads[0].rollback.is_some()).await;
    agent.settle().await;
    let back = describe(&agent, "web").await;
    assert_eq!(back["taskDefinition"], arn("task-definition/web:1"));
    assert!(text(&back["deployments"][0]["rolloutStateReason"]).starts_with("rolled back: "), "{back}");
    assert_eq!(tasks_of(&agent, "web").await, first);

    update(&agent, "web", json!({"forceNewDeployment": true})).await.ok();
    agent.settle().await;
    let replaced = tasks_of(&agent, "web").await;
    assert!(replaced.len() == 2 && replaced.iter().all(|task| !first.contains(task)));
}

#[tokio::test(start_paused = true)]
async fn an_update_keeps_the_settings_that_it_leaves_out() {
    let checked = task([container("main").with(json!({"healthCheck": {"command": ["CMD", "true"], "interval": 5}}))]);
    let breaker = json!({"enable": false, "rollback": false});
    let limits = json!({"minimumHealthyPercent": 50, "deploymentCircuitBreaker": breaker});
    let fields = json!({"deploymentConfiguration": limits, "healthCheckGracePeriodSeconds": 90});
    let agent = with_web(checked.clone(), fields).await;
    agent.register("web", checked).await;
    let change =
        json!({"taskDefinition": "web", "deploymentConfiguration": {"maximumPercent": 150, "strategy": "ROLLING"}});
    let updated = update(&agent, "web", change).await.ok()["service"].take();
    assert_eq!(
        updated["deploymentConfiguration"],
        limits.with(json!({"maximumPercent": 150, "strategy": "ROLLING", "bakeTimeInMinutes": 0}))
    );
    assert_eq!([&updated["healthCheckGracePeriodSeconds"], &updated["desiredCount"]], [90, 2]);
    let workload = agent.host.engine.workload("web".parse().unwrap()).await.unwrap().unwrap();
    let check = workload.spec.task().containers[0].health_check.as_ref().unwrap();
    assert_eq!(check.start_period, Duration::from_secs(90));
}

#[tokio::test(start_paused = true)]
async fn create_service_is_idempotent_wherever_the_agent_is_killed() {
    let request = service("web", 1).with(json!({"clientToken": "first-try"}));
    for crash in [Crash::KillBefore, Crash::KillDuring, Crash::KillAfter] {
        for skipped in 0..4 {
            let mut agent = Agent::start().await;
            agent.register("web", idle_task()).await;
            agent.host.crash_after(skipped, crash);
            // The client gets no response, or an error, if the agent dies first.
            let _ = tokio::time::timeout(LONG / 10, agent.ecs("CreateService", request.clone())).await;
            tokio::time::sleep(LONG / 10).await;
            assert!(agent.host.engine.ping().await.is_err(), "{crash} after {skipped} effects did not happen");
            agent.host.restart_agent().await;
            agent.ecs("CreateService", request.clone()).await.ok();
            agent.settle().await;
            assert_eq!(agent.host.running(), ["web"], "{crash} after {skipped} effects");
        }
    }
}

/// With two records, a kill between their commits would lose the token.
#[tokio::test(start_paused = true)]
async fn a_service_and_its_token_are_one_record() {
    let mut agent = Agent::start().await;
    agent.register("web", idle_task()).await;
    let request = service("web", 0).with(json!({"clientToken": "first-try"}));
    let created = agent.ecs("CreateService", request.clone()).await.ok();
    agent.host.restart_agent().await;
    let mut records = agent.host.ports.store.scan(String::new()).await.unwrap();
    records.retain(|_, json| String::from_utf8_lossy(json).contains("first-try"));
    assert_eq!(records.keys().collect::<Vec<_>>(), ["workload/web"]);
    let again = agent.ecs("CreateService", request.clone()).await.ok();
    assert_eq!(again["service"]["createdAt"], created["service"]["createdAt"]);
    for token in [json!("other"), json!(null)] {
        let other = request.clone().with(json!({"clientToken": token}));
        agent.ecs("CreateService", other).await.throws(400, "InvalidParameter", "not idempotent");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_service_drains_stays_inactive_and_frees_its_name() {
    let mut agent = with_web(task([running(Program::server(5_000))]), json!({})).await;
    agent.ecs("DeleteService", json!({"service": "web"})).await.throws(400, "InvalidParameter", "scaled above 0");
    let deleted = agent.ecs("DeleteService", json!({"service": "web", "force": true})).await.ok()["service"].take();
    assert!(deleted["status"] == "DRAINING" && deleted["desiredCount"] == 0, "{deleted}");
    assert_eq!(agent.ecs("ListServices", json!({})).await.ok(), json!({"serviceArns": []}));
    agent.ecs("CreateService", service("web", 1)).await.throws(400, "InvalidParameter", "still Draining");

    agent.host.wait_until(|snapshot| snapshot.host.workloads.is_empty()).await;
    agent.host.restart_agent().await;
    assert_eq!(describe(&agent, "web").await["status"], "INACTIVE");
    assert_eq!(agent.ecs("DeleteService", json!({"service": "web"})).await.ok()["service"]["status"], "INACTIVE");
    update(&agent, "web", json!({"desiredCount": 1})).await.throws(400, "ServiceNotActive", "has been deleted");
    assert_eq!(agent.ecs("CreateService", service("web", 0)).await.ok()["service"]["status"], "ACTIVE");
    agent.ecs("DeleteService", json!({"service": "web"})).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_daemon_service_is_a_managed_daemon_with_one_task() {
    let agent = Agent::start().await;
    agent.register("logs", idle_task()).await;
    let request = json!({"serviceName": "logs", "taskDefinition": "logs", "schedulingStrategy": "DAEMON"});
    let created = agent.ecs("CreateService", request).await.ok()["service"].take();
    assert!(created["schedulingStrategy"] == "DAEMON" && created["deploymentConfiguration"]["maximumPercent"] == 100);
    assert_eq!(agent.wait_for("logs", State::Running).await["kind"], "daemon");
    update(&agent, "logs", json!({"desiredCount": 2})).await.throws(400, "InvalidParameter", "has one task");
    let surge = json!({"deploymentConfiguration": {"maximumPercent": 200}});
    update(&agent, "logs", surge).await.throws(400, "InvalidParameter", "maximumPercent");
    agent.ecs("DeleteService", json!({"service": "logs"})).await.ok();
}

#[tokio::test(start_paused = true)]
async fn the_services_of_a_stack_are_listed_and_described_but_cannot_be_changed() {
    let agent = Agent::with_stack(small_stack()).await;
    agent
        .apply(json!({"name": "once", "jobs": {"migrate": workload(running(Program::job(100, 0)))}}), json!({}))
        .await
        .ok();
    agent.register("api", idle_task()).await;
    agent.ecs("CreateService", service("api", 0)).await.ok();
    let list = async |request| agent.pages("ListServices", "serviceArns", request).await;
    assert_eq!(list(json!({"maxResults": 2})).await, [&["api", "logs"][..], &["web"]]);
    assert_eq!(list(json!({"schedulingStrategy": "DAEMON"})).await, [["logs"]]);

    let described = agent.ecs("DescribeServices", json!({"services": ["web", "migrate"]})).await.ok();
    assert!(text(&described["services"][0]["taskDefinition"]).ends_with(":task-definition/web:1"));
    assert_eq!(described["failures"], json!([{"arn": arn("service/default/migrate"), "reason": "MISSING"}]));

    let taken = service("api", 1).with(json!({"serviceName": "web"}));
    for (operation, request) in [
        ("UpdateService", json!({"service": "web"})),
        ("DeleteService", json!({"service": "web"})),
        ("CreateService", taken),
    ] {
        agent.ecs(operation, request).await.throws(400, "InvalidParameter", "belongs to stack test");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_writer_stops_first_and_cannot_be_scaled_without_a_tag() {
    let agent = Agent::start().await;
    let main = running(Program::server(1_000))
        .with(json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]}));
    let writer = task([main]).with(json!({"volumes": [{"name": "data", "host": {"sourcePath": "/srv/data"}}]}));
    agent.register("db", writer.clone()).await;
    agent.ecs("CreateService", service("db", 1)).await.ok();
    agent.settle().await;
    update(&agent, "db", json!({"forceNewDeployment": true})).await.ok();
    agent.settle().await;
    update(&agent, "db", json!({"desiredCount": 2})).await.throws(400, "InvalidParameter", "longshore:update=overlap");
    let one_off = agent.ecs("RunTask", json!({"taskDefinition": "db"})).await;
    one_off.throws(400, "InvalidParameter", "service db runs this very command");

    agent.ecs("CreateService", service("db", 1).with(json!({"serviceName": "store"}))).await.ok();
    tokio::time::sleep(Duration::from_secs(30)).await;
    assert_eq!(agent.host.running(), ["db"]);
    agent.ecs("DeleteService", json!({"service": "db", "force": true})).await.ok();
    agent.wait_for("store", State::Running).await;
    let mut events = agent.get("events").await.lines();
    events.retain(|event| event["event"] == "started" || event["event"] == "stopped");
    assert_eq!(column(&events, "event"), ["started", "stopped", "started", "stopped", "started"]);
    assert_eq!(column(&events, "name"), ["db", "db", "db", "db", "store"]);

    agent.register("db", writer.with(json!({"tags": [{"key": "longshore:update", "value": "overlap"}]}))).await;
    update(&agent, "store", json!({"taskDefinition": "db", "desiredCount": 2})).await.ok();
    agent.settle().await;
    assert_eq!(agent.host.running(), ["store", "store"]);
}

#[tokio::test(start_paused = true)]
async fn unknown_services_and_bad_parameters_are_reported() {
    let agent = Agent::start().await;
    agent.register("web", idle_task()).await;
    let create = |fields| ("CreateService", service("web", 1).with(fields));
    let cases = [
        (create(json!({"desiredCount": null})), "InvalidParameter", "a REPLICA service needs one"),
        (create(json!({"taskDefinition": "absent"})), "Client", "register it"),
        (
            create(json!({"deploymentConfiguration": {"alarms": {"alarmNames": ["a"], "enable": true}}})),
            "UnsupportedFeature",
            "alarms",
        ),
        (create(json!({"deploymentConfiguration": {"strategy": "CANARY"}})), "InvalidParameter", "CANARY"),
        (
            create(json!({"tags": [{"key": "longshore:update", "value": "x"}]})),
            "InvalidParameter",
            "overlap or replace",
        ),
        (("UpdateService", json!({"service": "web"})), "ServiceNotFound", "web"),
        (("DeleteService", json!({"service": "not a name"})), "ServiceNotFound", "not a name"),
        (("DescribeServices", json!({"services": vec!["a"; 11]})), "InvalidParameter", "between 1 and 10"),
    ];
    for ((operation, request), kind, words) in cases {
        agent.ecs(operation, request).await.throws(400, kind, words);
    }
    agent.post("drain", json!({})).await.ok();
    agent.ecs("CreateService", service("web", 1)).await.throws(400, "Client", "is DRAINING");
}
