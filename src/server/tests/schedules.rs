//! Scheduled jobs: their status, events and metrics, and `/job`.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::harness::*;
use crate::model::State;
use crate::sim::testing::Program;

fn backup(program: Program, schedule: &str) -> Value {
    json!({"jobs": {"backup": workload(running(program)).with(json!({"schedule": schedule}))}})
}

async fn schedule_status(agent: &Agent) -> Value {
    agent.get("status").await.ok()["workloads"][0]["schedule"].take()
}

#[tokio::test(start_paused = true)]
async fn each_failed_run_and_each_due_time_without_a_run_has_an_event() {
    let mut agent = Agent::with_stack(backup(Program::job(70_000, 3), "* * * * *")).await;
    sleep(Duration::from_secs(245)).await;
    agent.host.kill_agent();
    sleep(Duration::from_secs(185)).await;
    agent.host.restart_agent().await;
    agent.wait_for("backup", State::Running).await;
    let of_due_times = agent.events("backup", &["started", "skipped", "missed"]).await;
    assert_eq!(of_due_times, ["started", "skipped", "started", "skipped", "missed", "started"]);
    assert_eq!(agent.events("backup", &["failed", "rolled-back"]).await, ["failed"; 2]);

    let status = schedule_status(&agent).await;
    let last = &status["lastResult"];
    assert_eq!([&status["next"], &last["due"]], ["2030-01-01T00:08:00Z", "2030-01-01T00:03:00Z"]);
    assert!(text(&last["endedAt"]).starts_with("2030-01-01T00:04:1"), "{last}");
    assert_eq!(
        (&last["outcome"], &last["exitCode"], &status["lastSuccess"]),
        (&json!("failed"), &json!(3), &Value::Null)
    );
    let metrics = agent.get("/metrics").await.text;
    assert!(metrics.contains("\nlongshore_job_last_run_failed{name=\"backup\"} 1\n"), "{metrics}");
    assert!(metrics.contains("\nlongshore_job_next_run_timestamp_seconds{name=\"backup\"} 1893456480\n"), "{metrics}");
    assert!(!metrics.contains("job_last_success"), "{metrics}");
    let why = agent.get("why").await.text;
    assert!(why.contains("backup"), "{why}");
}

#[tokio::test(start_paused = true)]
async fn a_job_is_run_by_hand_once_for_each_token_and_its_success_is_a_metric() {
    let agent =
        Agent::with_stack(backup(Program::job(5_000, 0), "@yearly").with(json!({"services": {"web": idle()}}))).await;
    let task = agent.get("job?target=backup").await.ok()["task"].take();
    assert_eq!(task["containerDefinitions"][0]["environment"]["PROGRAM"], "");
    agent.post("job", json!({"target": "web"})).await.fails(404, "not-found", "is not a job");
    agent.post("job", json!({"target": "backup", "attach": ["other"]})).await.fails(
        400,
        "invalid",
        "no container other",
    );

    let request = json!({"target": "job/backup", "token": "a"});
    let id = agent.post("job", request.clone()).await.ok()["id"].take();
    assert_eq!(agent.post("job", request).await.ok()["id"], id);
    agent.post("job", json!({"target": "backup"})).await.fails(409, "in-use", "cannot run now");
    agent.wait_for("backup", State::Stopped).await;
    let metrics = agent.get("/metrics").await.text;
    assert!(metrics.contains("\nlongshore_job_last_success_timestamp_seconds{name=\"backup\"} 18934560"), "{metrics}");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_schedule_from_any_client_is_refused_and_changes_nothing() {
    let agent = Agent::start().await;
    let task = run_request("backup", task([container("main")]))["task"].take();
    for (schedule, words) in [
        (json!({"expression": "0 25 * * *"}), "jobs.backup.schedule: the hour field"),
        (json!({"expression": "@daily", "timezone": "Mars/Base"}), "jobs.backup.timezone: there is no time zone"),
    ] {
        let stack = json!({"name": "test", "jobs": {"backup": {"task": task, "schedule": schedule}}});
        agent.post("apply", json!({"stacks": [stack]})).await.fails(400, "invalid", words);
    }
    assert_eq!(agent.get("status").await.ok()["workloads"], json!([]));
}
