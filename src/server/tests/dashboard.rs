//! The routes that the dashboard leans on: updates, the graph of needs, and dry runs.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::harness::*;
use crate::model::State;

fn web(count: u32) -> Value {
    json!({"daemons": {"logs": idle()}, "services": {"web": idle().with(json!({"count": count})), "db": idle()}})
}

#[tokio::test(start_paused = true)]
async fn updates_carry_only_what_has_changed_and_add_up_to_the_present() {
    let agent = Agent::with_stack(web(20)).await;
    let mut updates = agent.follow("updates").await;
    let mut tasks: BTreeMap<String, Value> =
        serde_json::from_value(updates.next().await.unwrap()["tasks"].take()).unwrap();
    assert_eq!((tasks.len(), updates.next().await), (22, Some(json!({}))));

    agent.post("scale", json!({"counts": {"web": 21}})).await.ok();
    agent.post("stop", json!({"target": "db", "remove": true})).await.ok();
    let mut workloads = serde_json::Map::new();
    while let Some(mut update) = updates.next().await.filter(|update| *update != json!({})) {
        let changed: BTreeMap<String, Value> = serde_json::from_value(update["tasks"].take()).unwrap_or_default();
        assert!(changed.len() <= 2, "{changed:?}");
        tasks.extend(changed);
        workloads.extend(update["workloads"].as_object().cloned().unwrap_or_default());
    }
    tasks.retain(|_, task| !task.is_null());
    let present = items(agent.get("tasks?all=true").await.ok());
    assert_eq!(
        tasks,
        present.into_iter().map(|task| (format!("{}/{}", text(&task["id"]), task["attempt"]), task)).collect()
    );
    assert_eq!(
        (Vec::from_iter(workloads.keys().map(String::as_str)), &workloads["db"]),
        (vec!["db", "web"], &Value::Null)
    );
}

#[tokio::test(start_paused = true)]
async fn needs_has_the_required_daemons_and_the_chain_to_what_holds_a_service_up() {
    let agent = Agent::start().await;
    let services = json!({"web": idle().with(json!({"needs": ["migrate"]}))});
    agent
        .apply(json!({"daemons": {"logs": idle()}, "jobs": {"migrate": idle()}, "services": services}), json!({}))
        .await
        .ok();
    agent.wait_for("migrate", State::Running).await;
    let graph = agent.get("needs").await.ok();
    assert_eq!(graph["needs"], json!({"logs": [], "migrate": ["logs"], "web": ["logs", "migrate"]}));
    assert!(items(graph["chains"].clone()).contains(&json!(["web", "migrate"])), "{graph}");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_of_a_restart_or_a_scale_names_what_stops_and_changes_nothing() {
    let agent = Agent::with_stack(web(3)).await;
    let before = (agent.get("tasks?all=true").await.ok(), agent.get("history?stack=test").await.ok());
    let one = text(&agent.rows("web").await[0]["id"]);
    for (route, request, stops) in [
        ("restart", json!({"target": "web"}), 3),
        ("restart", json!({"target": one}), 1),
        ("scale", json!({"counts": {"web": 1}}), 2),
    ] {
        let changes = agent.post(route, request.with(json!({"dryRun": true}))).await.ok()["changes"].take();
        assert_eq!((&changes[0]["name"], items(changes[0]["stops"].clone()).len()), (&json!("web"), stops));
    }
    agent.post("restart", json!({"target": "web", "dryRun": true, "pull": true})).await.fails(400, "invalid", "a pull");
    tokio::time::sleep(LONG).await;
    assert_eq!((agent.get("tasks?all=true").await.ok(), agent.get("history?stack=test").await.ok()), before);
}

#[tokio::test(start_paused = true)]
async fn usage_measures_only_its_target() {
    let agent = Agent::with_stack(web(3)).await;
    assert_eq!([agent.get("usage").await, agent.get("usage?target=web").await].map(|it| items(it.ok()).len()), [5, 3]);
}
