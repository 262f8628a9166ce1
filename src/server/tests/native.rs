//! The routes of the native API that give a single response, and their errors.

use std::time::Duration;

use axum::body::{Body, Bytes};
use futures::stream;
use serde_json::json;

use super::harness::*;
use crate::model::State;
use crate::sim::testing::{DiskSpace, Fault, Program};

#[tokio::test(start_paused = true)]
async fn an_apply_says_what_it_changes_and_the_status_shows_the_result() {
    let agent = Agent::start().await;
    let preview = agent.apply(small_stack(), json!({"dryRun": true})).await.ok();
    assert_eq!(column(&items(preview["changes"].clone()), "change"), ["created", "created"]);
    assert_eq!(agent.get("status").await.ok()["workloads"], json!([]));

    let changes = items(agent.apply(small_stack(), json!({})).await.ok()["changes"].take());
    assert_eq!(column(&changes, "name"), ["logs", "web"]);
    agent.settle().await;
    let status = agent.get("status").await.ok();
    assert_eq!(status["capacity"]["memory"], 8_192);
    assert_eq!(column(&items(status["workloads"].clone()), "state"), ["ready", "ready"]);
    assert_eq!(column(&items(agent.get("tasks").await.ok()), "kind"), ["daemon", "service"]);
    assert_eq!(agent.get("resolve?target=test").await.ok(), json!({"workloads": ["logs", "web"], "tasks": []}));
}

#[tokio::test(start_paused = true)]
async fn a_token_starts_one_task_and_a_stopped_task_is_listed_only_with_all() {
    let mut agent = Agent::start().await;
    let request = run_request("job", task([running(Program::job(100, 7))])).with(json!({"token": "once"}));
    let response = agent.post("tasks", request.clone()).await.ok();
    assert_eq!(response["docker"], "unix:///docker.sock");
    assert_eq!(agent.wait_for("job", State::Stopped).await["exitCode"], 7);
    agent.host.restart_agent().await;
    assert_eq!(agent.post("tasks", request).await.ok(), response);
    agent.wait_for("job", State::Stopped).await;
    assert_eq!(agent.get("tasks").await.ok(), json!([]));
    assert_eq!(column(&agent.rows("job").await, "id"), [text(&response["id"])]);
}

#[tokio::test(start_paused = true)]
async fn a_container_that_awaits_its_client_starts_once_the_client_has_attached() {
    let agent = Agent::start().await;
    let request = run_request("job", task([container("main")])).with(json!({"attach": ["main"]}));
    let id = agent.post("tasks", request).await.ok()["id"].take();
    agent.host.wait_until(|snapshot| snapshot.tasks[0].containers[0].awaits_client).await;
    assert!(agent.host.running().is_empty());
    assert_eq!(agent.post("attached", json!({"task": id, "container": "main", "restarts": 0})).await.ok(), json!(null));
    // Without the request, the container would wait for half a minute.
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(agent.host.running(), ["job"]);
}

#[tokio::test(start_paused = true)]
async fn stop_and_restart_act_on_their_targets() {
    let agent = Agent::with_stack(small_stack()).await;
    let first = agent.wait_for("web", State::Running).await;
    assert_eq!(agent.post("restart", json!({"target": "web"})).await.ok()["workloads"], json!(["web"]));
    agent.settle().await;
    assert_ne!(agent.wait_for("web", State::Running).await["id"], first["id"]);

    agent.post("stop", json!({"target": "logs"})).await.fails(409, "in-use", "is needed by web");
    agent.post("stop", json!({"target": "logs", "force": true})).await.ok();
    agent.wait_for("logs", State::Stopped).await;
    assert_eq!(agent.host.running(), ["web"]);
    let removed = agent.post("stop", json!({"target": "web", "others": ["logs"], "remove": true})).await.ok();
    assert_eq!(removed["workloads"], json!(["web", "logs"]));
    agent.host.wait_until(|snapshot| snapshot.tasks.is_empty() && snapshot.host.workloads.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_drained_host_refuses_new_work_until_it_is_resumed() {
    let agent = Agent::with_stack(small_stack()).await;
    assert_eq!(column(&items(agent.get("drain").await.ok()["steps"].take()), "name"), ["web", "logs"]);
    // An empty body counts as an empty object.
    assert_eq!(agent.send("POST", "drain", ()).await.ok()["drain"]["cause"], "operator");
    agent.wait_for("logs", State::Stopped).await;
    agent.post("tasks", run_request("job", task([container("main")]))).await.fails(409, "drained", "longshore resume");
    agent.apply(small_stack(), json!({})).await.fails(409, "drained", "longshore resume");
    assert_eq!(agent.send("DELETE", "shutdown", ()).await.ok(), json!({"resumed": false}));
    assert_eq!(agent.send("POST", "resume", ()).await.ok(), json!({"resumed": true}));
    assert_eq!(agent.send("POST", "resume", ()).await.ok(), json!({"resumed": false}));
    agent.wait_for("web", State::Running).await;
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_is_a_drain_that_can_be_cancelled() {
    let agent = Agent::with_stack(small_stack()).await;
    assert_eq!(agent.post("shutdown", json!({"budget": "1m"})).await.ok()["drain"]["cause"], "shutdown");
    agent.wait_for("logs", State::Stopped).await;
    assert_eq!(agent.send("DELETE", "shutdown", ()).await.ok(), json!({"resumed": true}));
    agent.wait_for("web", State::Running).await;
}

#[tokio::test(start_paused = true)]
async fn why_and_describe_add_the_last_lines_the_health_checks_and_the_events() {
    let checked = container("main").with(json!({"healthCheck": {"command": ["CMD", "true"], "interval": 5}}));
    let agent = Agent::with_stack(json!({"services": {"web": workload(checked)}})).await;
    agent.run("job", task([running(Program::job(100, 7))])).await;
    agent.wait_for("job", State::Stopped).await;
    let why = agent.get("why?target=job").await.ok()[0].take();
    assert!(text(&why["message"]).ends_with("; its last line was \"up\""), "{why}");
    assert_eq!(why["lastLines"], json!(["up"]));
    assert_eq!(agent.get("describe?target=job").await.ok()["why"][0], why);

    // Docker runs its first check after one interval.
    tokio::time::sleep(Duration::from_secs(10)).await;
    let web = agent.get("describe?target=web").await.ok();
    assert_eq!([&web["workloads"][0]["name"], &web["tasks"][0]["name"]], ["web", "web"]);
    assert_eq!([&web["healthChecks"][0]["container"], &web["events"][0]["event"]], ["main", "applied"], "{web}");
}

#[tokio::test(start_paused = true)]
async fn usage_is_summed_over_the_running_containers_of_each_task() {
    let agent = Agent::with_stack(json!({"services": {"web": {"task": task([container("a"), container("b")])}}})).await;
    agent.run("job", task([running(Program::job(100, 0))])).await;
    agent.wait_for("job", State::Stopped).await;
    let usage = items(agent.get("usage").await.ok());
    assert_eq!(column(&usage, "id"), column(&agent.rows("web").await, "id"));
    assert_eq!([&usage[0]["cpuNanos"], &usage[0]["memoryBytes"]], [14, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_driver_starts_on_request_and_a_volume_takes_its_actions() {
    let agent = Agent::start().await;
    let disks = idle().with(json!({"csi": "both", "start": "on-demand"}));
    agent
        .apply(json!({"daemons": {"disks": disks}, "volumes": {"pg": {"driver": "disks", "size": "1GiB"}}}), json!({}))
        .await
        .ok();
    assert_eq!(agent.get("drivers/disks").await.ok(), json!({"present": false, "state": "never-started"}));
    assert_eq!(agent.send("POST", "drivers/disks", ()).await.ok()["present"], true);

    assert_eq!(agent.post("volumes/pg", json!({"attach": {}})).await.ok()["name"], "pg");
    agent.host.wait_until(|snapshot| snapshot.host.volumes[0].state.to_string() == "staged").await;
    assert_eq!(column(&items(agent.get("volumes").await.ok()), "state"), ["staged"]);
    agent.post("volumes/pg", json!({"expand": 1})).await.fails(400, "invalid", "cannot shrink");
    agent.post("volumes/pg", json!("shred")).await.fails(400, "invalid", "unknown variant");
    agent.post("volumes/absent", json!("remove")).await.fails(404, "not-found", "absent");
    assert_eq!(agent.get("drivers/absent").await.ok()["present"], false);
    agent.send("POST", "drivers/absent", ()).await.fails(404, "not-found", "absent");
    agent.get("drivers/a%20b").await.fails(400, "invalid", "");
    agent.post("volumes/pg", json!("remove")).await.ok();
    agent.host.wait_until(|snapshot| snapshot.host.volumes.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn an_unknown_route_method_or_target_is_not_found() {
    let agent = Agent::with_stack(small_stack()).await;
    for (method, route) in [("GET", "absent"), ("GET", "/api/v2/status"), ("PUT", "status"), ("GET", "apply")] {
        agent.send(method, route, ()).await.fails(404, "not-found", "no such route");
    }
    for route in ["resolve", "describe", "why", "logs", "events"] {
        agent.get(&format!("{route}?target=wbe")).await.fails(404, "not-found", "did you mean \"web\"?");
    }
    for route in ["stop", "restart"] {
        agent.post(route, json!({"target": "wbe"})).await.fails(404, "not-found", "did you mean \"web\"?");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_body_or_query_is_invalid() {
    let agent = Agent::start().await;
    for route in ["apply", "tasks", "attached", "stop", "restart", "exec", "drain", "shutdown", "volumes/pg"] {
        for body in ["{", "7", r#"{"unknown": true}"#] {
            agent.send("POST", route, body).await.fails(400, "invalid", "the request's body is not valid");
        }
    }
    agent.post("drain", json!({"deadline": 30})).await.fails(400, "invalid", "duration");
    for route in ["tasks", "watch", "logs", "events", "why", "describe", "resolve", "trace"] {
        agent.get(&format!("{route}?unknown=1")).await.fails(400, "invalid", "unknown field `unknown`");
    }
    for route in ["tasks?all=maybe", "logs?tail=-1", "logs?since=yesterday", "events?after=last", "describe"] {
        agent.get(route).await.fails(400, "invalid", "the query is not valid");
    }
    assert_eq!(agent.get("status").await.ok()["drain"], json!(null));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_request_lists_its_problems() {
    let agent = Agent::start().await;
    let request = run_request("job", task([container("main")])).with(json!({"needs": ["db"], "attach": ["other"]}));
    let mut error = agent.post("tasks", request).await.fails(400, "invalid", "named db");
    assert_eq!(column(&items(error["problems"].take()), "field"), ["needs", "attach"]);

    let huge = run_request("job", task([container("main").with(json!({"memory": 9_000}))]));
    let error = agent.post("tasks", huge).await.fails(400, "invalid", "can never fit");
    assert_eq!(error["problems"][0]["message"], error["message"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_too_large_too_slow_or_cut_off_is_refused() {
    let agent = Agent::start().await;
    agent.send("POST", "apply", vec![0; (32 << 20) + 1]).await.fails(413, "too-large", "32 MiB");
    // A streamed body does not declare its length.
    let endless = stream::repeat(Ok::<_, std::fmt::Error>(Bytes::from(vec![0; 1 << 20])));
    agent.send("POST", "apply", Body::from_stream(endless)).await.fails(413, "too-large", "32 MiB");
    let stalled = stream::pending::<Result<Bytes, std::fmt::Error>>();
    agent.send("POST", "apply", Body::from_stream(stalled)).await.fails(408, "too-slow", "10s");
    let cut_off = stream::iter([Ok("{"), Err(std::fmt::Error)]);
    agent.send("POST", "apply", Body::from_stream(cut_off)).await.fails(400, "invalid", "cannot be read");
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_and_a_dead_engine_have_their_own_codes() {
    let agent = Agent::start().await;
    agent.host.inject(Fault::Disk(DiskSpace::None, LONG)).await;
    agent.apply(small_stack(), json!({})).await.fails(507, "store", "free some space");
    agent.host.kill_agent();
    agent.get("why").await.fails(503, "unavailable", "shutting down");
    // The status is read from the last snapshot, so it needs no engine.
    assert_eq!(agent.get("status").await.ok()["workloads"], json!([]));
}
