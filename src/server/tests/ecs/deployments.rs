//! What a client sees of a deployment, and what holds one up.

use std::time::Duration;

use tokio::time::sleep;

use super::services::{describe, service, tasks_of, update, with_web};
use super::*;
use crate::sim::testing::{Crash, Fault, Program};

/// The condition of the waiter `services-stable`.
fn is_stable(service: &Value) -> bool {
    items(service["deployments"].clone()).len() == 1 && service["runningCount"] == service["desiredCount"]
}

async fn statuses(agent: &Agent) -> Vec<String> {
    let mut listed = agent.ecs("ListServiceDeployments", json!({"service": "web"})).await.ok();
    column(&items(listed["serviceDeployments"].take()), "status")
}

async fn register_failing(agent: &Agent) -> String {
    agent.register("web", task([running(Program::job(1_000, 1))])).await
}

#[tokio::test(start_paused = true)]
async fn a_deployment_that_fails_never_looks_stable_and_its_rollback_is_another() {
    let mut agent = with_web(idle_task(), json!({})).await;
    let first = describe(&agent, "web").await["deployments"][0]["id"].take();
    let bad = register_failing(&agent).await;
    let id = update(&agent, "web", json!({"taskDefinition": bad})).await.ok()["service"]["deployments"][0]["id"].take();
    for _ in 0..300 {
        let seen = describe(&agent, "web").await;
        assert!(!is_stable(&seen), "{seen}");
        sleep(Duration::from_millis(200)).await;
    }
    agent.host.restart_agent().await;
    agent.settle().await;
    let back = describe(&agent, "web").await;
    let deployments = items(back["deployments"].clone());
    assert_eq!(column(&deployments, "rolloutState"), ["COMPLETED", "FAILED"]);
    assert!(deployments[1]["id"] == id && ![&id, &first].contains(&&deployments[0]["id"]), "{back}");
    assert!(back["events"].to_string().contains(&format!("unable to deploy {bad}")), "{back}");
    assert_eq!(statuses(&agent).await, ["ROLLBACK_SUCCESSFUL", "SUCCESSFUL"]);

    update(&agent, "web", json!({"taskDefinition": agent.register("web", idle_task()).await})).await.ok();
    agent.settle().await;
    assert!(is_stable(&describe(&agent, "web").await));
}

#[tokio::test(start_paused = true)]
async fn the_circuit_breaker_decides_whether_a_failed_deployment_goes_back() {
    for (rolls_back, status) in [(true, "ROLLBACK_SUCCESSFUL"), (false, "STOPPED")] {
        let breaker = json!({"deploymentCircuitBreaker": {"enable": true, "rollback": rolls_back}});
        let agent = with_web(idle_task(), json!({"deploymentConfiguration": breaker})).await;
        update(&agent, "web", json!({"taskDefinition": register_failing(&agent).await})).await.ok();
        sleep(Duration::from_secs(120)).await;
        assert_eq!(statuses(&agent).await, [status, "SUCCESSFUL"]);
        let seen = describe(&agent, "web").await;
        assert_eq!((is_stable(&seen), seen["deployments"][0]["rolloutState"] == "FAILED"), (rolls_back, !rolls_back));
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_deployment_whose_tasks_crash_never_looks_stable() {
    let agent = Agent::start().await;
    register_failing(&agent).await;
    agent.ecs("CreateService", service("web", 1)).await.ok();
    for _ in 0..300 {
        assert!(!is_stable(&describe(&agent, "web").await));
        sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(describe(&agent, "web").await["deployments"][0]["rolloutState"], "FAILED");
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_on_record_wherever_the_agent_is_killed() {
    for crash in [Crash::KillBefore, Crash::KillAfter] {
        for skipped in 0.. {
            let mut agent = with_web(idle_task(), json!({"desiredCount": 1})).await;
            update(&agent, "web", json!({"taskDefinition": register_failing(&agent).await})).await.ok();
            agent.host.crash_after(skipped, crash);
            sleep(Duration::from_secs(40)).await;
            if agent.host.engine.ping().await.is_ok() {
                assert!(skipped > 10);
                break;
            }
            agent.host.restart_agent().await;
            sleep(Duration::from_secs(40)).await;
            assert_eq!(
                statuses(&agent).await,
                ["ROLLBACK_SUCCESSFUL", "SUCCESSFUL"],
                "{crash} after {skipped} effects"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_service_has_its_own_history_and_rolls_back_alone() {
    let agent = with_web(idle_task(), json!({"tags": [{"key": "team", "value": "shop"}]})).await;
    agent.ecs("CreateService", service("web", 1).with(json!({"serviceName": "other"}))).await.ok();
    let second = agent.register("web", task([container("second")])).await;
    for name in ["web", "other"] {
        update(&agent, name, json!({"taskDefinition": second})).await.ok();
        agent.settle().await;
    }
    assert_eq!(column(&items(agent.get("history?stack=web").await.ok()), "state"), ["succeeded"; 2]);
    agent.get("history?stack=ecs-api").await.fails(404, "not-found", "other");

    agent.post("rollback", json!({"stack": "web"})).await.ok();
    agent.settle().await;
    let back = describe(&agent, "web").await;
    assert!(back["taskDefinition"] == arn("task-definition/web:1") && back["tags"][0]["key"] == "team", "{back}");
    assert_eq!(describe(&agent, "other").await["taskDefinition"], second);
    assert_eq!(statuses(&agent).await, ["SUCCESSFUL"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_protected_task_outlasts_a_deployment_and_a_restart_until_its_time_is_up() {
    let mut agent = with_web(idle_task(), json!({"desiredCount": 1})).await;
    let old = tasks_of(&agent, "web").await;
    let request = json!({"tasks": old, "protectionEnabled": true, "expiresInMinutes": 5});
    agent.ecs("UpdateTaskProtection", request).await.ok();
    update(&agent, "web", json!({"forceNewDeployment": true})).await.ok();
    agent.host.restart_agent().await;
    sleep(Duration::from_secs(280)).await;
    assert!(tasks_of(&agent, "web").await.contains(&old[0]));
    assert!(agent.rows("web").await.iter().any(|row| row["waiting"]["code"] == "protection"));
    assert_eq!(statuses(&agent).await, ["IN_PROGRESS", "SUCCESSFUL"]);
    sleep(Duration::from_secs(40)).await;
    assert!(!tasks_of(&agent, "web").await.contains(&old[0]));
    assert_eq!(statuses(&agent).await, ["SUCCESSFUL"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_stops_a_protected_task() {
    let agent = with_web(idle_task(), json!({})).await;
    let request = json!({"tasks": tasks_of(&agent, "web").await, "protectionEnabled": true});
    agent.ecs("UpdateTaskProtection", request).await.ok();
    agent.post("drain", json!({})).await.ok();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(agent.host.running(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_passes_and_then_fails_its_check_has_all_of_its_grace() {
    let check = json!({"healthCheck": {"command": ["CMD", "true"], "interval": 5}});
    let fields = json!({"desiredCount": 1, "healthCheckGracePeriodSeconds": 200});
    let agent = with_web(task([container("main").with(check)]), fields).await;
    let first = tasks_of(&agent, "web").await;
    agent.host.inject(Fault::Sicken(Some("web"))).await;
    sleep(Duration::from_secs(150)).await;
    assert!(tasks_of(&agent, "web").await.contains(&first[0]));
    sleep(Duration::from_secs(100)).await;
    assert!(!tasks_of(&agent, "web").await.contains(&first[0]));
}
