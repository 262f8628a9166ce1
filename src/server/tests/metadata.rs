//! Task metadata and introspection.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use serde_json::json;
use tokio::sync::watch;

use super::harness::*;
use crate::model::State;
use crate::model::fleet::Orders;
use crate::server::task_endpoint::{self, MetadataSource};

fn endpoint(agent: &Agent) -> Router {
    task_endpoint::routes(agent.metadata_source(), agent.docker.clone())
}

async fn get(endpoint: &Router, path: &str) -> Reply {
    call(endpoint.clone(), request("GET", path, Body::empty())).await
}

/// Starts an agent with a service `web` of two containers, and gives its task's id.
async fn with_web() -> (Agent, String) {
    let main = container("main").with(json!({
        "cpu": 128,
        "memory": 32,
        "portMappings": [{"containerPort": 80, "hostPort": 8080}],
        "healthCheck": {"command": ["CMD", "true"], "interval": 5},
    }));
    let web = task([main, container("side")]).with(json!({"cpu": 256}));
    let agent = Agent::with_stack(json!({"services": {"web": {"task": web}, "other": idle()}})).await;
    let id = text(&agent.rows("web").await[0]["id"]);
    (agent, id)
}

#[tokio::test(start_paused = true)]
async fn a_container_reads_its_own_document_and_that_of_its_task() {
    let (agent, id) = with_web().await;
    let endpoint = endpoint(&agent);
    let main = get(&endpoint, &format!("/v4/{id}-0")).await.ok();
    let side = get(&endpoint, &format!("/v4/{id}-1")).await.ok();
    assert_eq!([&main["Name"], &main["DockerName"], &main["KnownStatus"]], ["main", "docker-name", "RUNNING"]);
    assert_eq!(main["DockerId"], agent.rows("web").await[0]["containers"][0]["runtimeId"]);
    assert_eq!(main["Limits"], json!({"CPU": 128, "Memory": 32}));
    assert_eq!(main["Health"], json!({"status": "HEALTHY"}));
    assert_eq!(main["Volumes"], json!([{"Source": "/srv", "Destination": "/data"}]));
    assert_eq!(side["Limits"], json!({"CPU": 2, "Memory": 0}));
    assert_eq!([side.get("Health"), side.get("Ports"), side.get("ExitCode")], [None; 3]);

    let task = get(&endpoint, &format!("/v4/{id}-1/task")).await.ok();
    assert_eq!(task["TaskARN"], format!("arn:aws:ecs:us-east-1:000000000000:task/default/{id}{:020}", 1));
    assert_eq!([&task["Family"], &task["ServiceName"], &task["KnownStatus"]], ["web", "web", "RUNNING"]);
    assert_eq!(task["Limits"], json!({"CPU": 0.25}));
    assert_eq!(task["Containers"], json!([main, side]));
    assert_eq!(get(&endpoint, &format!("/v3/{id}-1/task")).await.ok(), task);
    assert_eq!(get(&endpoint, &format!("/v3/{id}-0")).await.ok(), main);
}

#[tokio::test(start_paused = true)]
async fn a_task_of_the_ecs_api_has_its_tags() {
    let agent = Agent::start().await;
    agent.register("job", task([container("main")])).await;
    agent.ecs("RunTask", json!({"taskDefinition": "job", "tags": [{"key": "team", "value": "shop"}]})).await.ok();
    let id = text(&agent.wait_for("job", State::Running).await["id"]);
    let task = get(&endpoint(&agent), &format!("/v4/{id}-0/taskWithTags")).await.ok();
    assert_eq!(task["TaskTags"], json!({"team": "shop"}));
    assert_eq!(task["Revision"], "1");
    assert_eq!(task.get("ServiceName"), None);
}

#[tokio::test(start_paused = true)]
async fn a_task_of_a_service_has_the_tags_that_are_passed_on() {
    let tags = |value: &str| json!([{"key": "from", "value": value}]);
    for (source, expected) in [
        ("SERVICE", json!({"from": "service"})),
        ("TASK_DEFINITION", json!({"from": "definition"})),
        ("NONE", json!({})),
    ] {
        let agent = Agent::start().await;
        agent.register("web", task([container("main")]).with(json!({"tags": tags("definition")}))).await;
        let service = json!({"serviceName": "web", "taskDefinition": "web", "desiredCount": 1});
        agent.ecs("CreateService", service.with(json!({"tags": tags("service"), "propagateTags": source}))).await.ok();
        let id = text(&agent.wait_for("web", State::Running).await["id"]);
        assert_eq!(get(&endpoint(&agent), &format!("/v4/{id}-0/taskWithTags")).await.ok()["TaskTags"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_zone_is_the_label_of_the_host_or_else_the_first_of_the_region() {
    let (agent, id) = with_web().await;
    let (fleet, orders) = watch::channel(Arc::<Orders>::default());
    let endpoint = task_endpoint::routes(MetadataSource { orders, ..agent.metadata_source() }, agent.docker.clone());
    let zone = async || get(&endpoint, &format!("/v4/{id}-0/task")).await.ok()["AvailabilityZone"].take();
    assert_eq!(zone().await, "us-east-1a");
    fleet.send_modify(|orders| Arc::make_mut(orders).labels.extend([("zone".to_owned(), "cellar".to_owned())]));
    assert_eq!(zone().await, "cellar");
}

#[tokio::test(start_paused = true)]
async fn a_container_whose_start_the_engine_has_not_seen_is_reported_as_running() {
    let agent = Agent::start().await;
    let request = run_request("job", task([container("main")])).with(json!({"attach": ["main"]}));
    let id = text(&agent.post("tasks", request).await.ok()["id"]);
    agent.host.wait_until(|snapshot| snapshot.tasks[0].containers[0].awaits_client).await;
    let task = get(&endpoint(&agent), &format!("/v4/{id}-0/task")).await.ok();
    assert_eq!([&task["KnownStatus"], &task["Containers"][0]["KnownStatus"]], ["RUNNING"; 2]);
}

#[tokio::test(start_paused = true)]
async fn stats_are_sampled_at_most_once_a_second_and_have_rates_from_the_second_sample() {
    let (agent, id) = with_web().await;
    let (endpoint, path) = (endpoint(&agent), format!("/v4/{id}-0/stats"));
    let first = get(&endpoint, &path).await.ok();
    assert_eq!(first.get("network_rate_stats"), None);
    assert_eq!(get(&endpoint, &path).await.ok(), first);
    assert_eq!(agent.docker.samples.load(Ordering::Relaxed), 1);

    tokio::time::sleep(Duration::from_secs(4)).await;
    let second = get(&endpoint, &path).await.ok();
    assert_eq!(second["network_rate_stats"], json!({"rx_bytes_per_sec": 250.0, "tx_bytes_per_sec": 0.0}));
    assert_eq!([&second["preread"], &second["precpu_stats"]], [&first["read"], &first["cpu_stats"]]);

    let of_task = get(&endpoint, &format!("/v4/{id}-0/task/stats")).await.ok();
    let main = text(&agent.rows("web").await[0]["containers"][0]["runtimeId"]);
    assert_eq!((of_task.as_object().unwrap().len(), &of_task[main]), (2, &second));
}

#[tokio::test(start_paused = true)]
async fn the_endpoint_answers_only_to_the_id_of_a_task_on_record() {
    let (agent, id) = with_web().await;
    for path in ["/v4/forged", "/v4/0123456789ab-0", &format!("/v4/{id}-0/other"), "/v1/tasks", "status"] {
        assert_eq!(get(&endpoint(&agent), path).await.status, 404, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn introspection_finds_a_task_by_its_arn_or_a_short_docker_id() {
    let (mut agent, _) = with_web().await;
    agent.cluster.name = "edge".parse().unwrap();
    assert_eq!(agent.get("/").await.ok(), json!({"AvailableCommands": ["/v1/metadata", "/v1/tasks"]}));
    let metadata = agent.get("/v1/metadata").await.ok();
    assert_eq!(metadata["Cluster"], "edge");
    assert!(text(&metadata["Version"]).starts_with("Amazon ECS Agent - v1.39.0 (Longshore "), "{metadata}");

    let all = items(agent.get("/v1/tasks").await.ok()["Tasks"].take());
    assert_eq!(all.len(), 2);
    let docker_id = text(&agent.rows("web").await[0]["containers"][0]["runtimeId"]);
    let found = agent.get(&format!("/v1/tasks?dockerid={docker_id:.12}")).await.ok();
    assert!(found["Family"] == "web" && all.contains(&found), "{found}");
    assert_eq!(found["Containers"][0].get("Labels"), None);
    assert_eq!(agent.get(&format!("/v1/tasks?taskarn={}", text(&found["Arn"]))).await.ok(), found);

    let too_short = format!("dockerid={docker_id:.11}");
    for (query, status) in
        [("dockerid=ffffffffffff", 404), (&too_short, 404), ("taskarn=a", 404), ("dockerid=a&taskarn=b", 400)]
    {
        assert_eq!(agent.get(&format!("/v1/tasks?{query}")).await.status, status, "{query}");
    }
    agent.host.kill_agent();
    assert_eq!(agent.get("/v1/tasks").await.status, 503);
}
