//! Sends each request in `tests/golden/api/requests` through its route.

use serde_json::{Value, json};

use super::harness::*;
use super::streams::exec;
use crate::base::golden;

fn requests(name: &str) -> Vec<Value> {
    let lines = golden::read(&format!("api/requests/{name}.jsonl"));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Sends the first lines of a file, one for each of `statuses`. An error must come from the engine and not the parser.
async fn assert_statuses(agent: &Agent, name: &str, route: &str, statuses: &[u16]) {
    for (index, status) in statuses.iter().enumerate() {
        let reply = agent.post(route, requests(name).remove(index)).await;
        let was_parsed = !reply.text.contains("body is not valid");
        assert!(was_parsed && reply.status == *status, "{name}, line {}: {} {}", index + 1, reply.status, reply.text);
    }
}

fn shop() -> Value {
    let volumes = json!({"cache": {"driver": "disks", "size": "1GiB"}});
    let daemons = json!({"logs": idle(), "disks": idle().with(json!({"csi": "both"}))});
    json!({"daemons": daemons, "services": {"web": idle(), "db": idle()}, "volumes": volumes})
}

#[tokio::test(start_paused = true)]
async fn each_golden_apply_is_accepted() {
    for request in requests("apply") {
        let agent = Agent::with_ingress().await;
        let changes = items(agent.post("apply", request.clone()).await.ok()["changes"].take());
        assert_eq!(changes.is_empty(), request["dryRun"] == true);
        agent.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_golden_commands_reach_the_engine() {
    let agent = Agent::with_stack(shop()).await;
    // Both tasks bind a volume that they do not declare as `configuredAtLaunch`.
    assert_statuses(&agent, "run", "tasks", &[400, 400]).await;
    let run = requests("run").remove(0).with(json!({"volumes": {}}));
    agent.post("tasks", run).await.ok();
    assert_statuses(&agent, "attached", "attached", &[200]).await;
    assert_statuses(&agent, "restart", "restart", &[200, 200]).await;
    assert_statuses(&agent, "stop", "stop", &[200]).await;
    assert_statuses(&agent, "drain", "drain", &[200, 200]).await;
    assert_statuses(&agent, "shutdown", "shutdown", &[200]).await;

    let agent = Agent::with_stack(shop()).await;
    assert_eq!(agent.post("stop", requests("stop").remove(1)).await.ok()["workloads"], json!(["web"]));
}

#[tokio::test(start_paused = true)]
async fn each_golden_volume_action_is_accepted() {
    for action in requests("volume") {
        let agent = Agent::with_stack(shop()).await;
        if let Some(name) = action.get("removeSnapshot").or(action.get("forgetSnapshot")) {
            agent.post("volumes/cache", json!({"snapshot": name})).await.ok();
        }
        let reply = agent.post("volumes/cache", action.clone()).await;
        assert_eq!(reply.status, 200, "{action}: {}", reply.text);
    }
}

#[tokio::test(start_paused = true)]
async fn the_golden_exec_and_queries_are_understood() {
    let agent = Agent::with_stack(shop()).await;
    let request = requests("exec").remove(0);
    assert!(exec(&agent, &request).await.0.starts_with("HTTP/1.1 101"));
    assert_eq!(json!(agent.docker.commands.lock().unwrap()[0].1), request["command"]);

    let query = |name| serde_urlencoded::to_string(requests(name).remove(0)).unwrap();
    // This query sets every parameter, and two of them exclude each other.
    agent.get(&format!("logs?{}", query("logs-query"))).await.fails(400, "invalid", "follow and until");

    let mut events = agent.follow(&format!("events?{}", query("events-query"))).await;
    agent.post("restart", json!({"target": "web"})).await.ok();
    let event = events.next().await.unwrap();
    assert!(event["name"] == "web" && event["cursor"].as_u64() > Some(7), "{event}");
}
