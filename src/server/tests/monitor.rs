//! `/healthz`, `/readyz` and `/metrics`.

use axum::body::Body;
use serde_json::json;

use super::harness::*;
use crate::model::State;
use crate::server::v1;
use crate::sim::testing::{DiskSpace, Fault};

/// Gives the status and the text of `/healthz` and of `/readyz`.
async fn probes(agent: &Agent) -> [String; 2] {
    [agent.get("/healthz").await, agent.get("/readyz").await].map(|reply| format!("{} {}", reply.status, reply.text))
}

#[tokio::test(start_paused = true)]
async fn readiness_names_what_keeps_a_task_from_starting_and_liveness_ignores_it() {
    let agent = Agent::with_stack(small_stack()).await;
    assert_eq!(probes(&agent).await, ["200 ok\n", "200 ok\n"]);

    agent.post("stop", json!({"target": "logs", "force": true})).await.ok();
    agent.wait_for("logs", State::Stopped).await;
    assert_eq!(probes(&agent).await, ["200 ok\n", "503 daemon logs is not ready\n"]);

    agent.post("drain", json!({})).await.ok();
    assert_eq!(probes(&agent).await, ["200 ok\n", "503 the host is drained\n"]);

    agent.host.inject(Fault::Disk(DiskSpace::None, LONG)).await;
    agent.post("resume", json!({})).await;
    agent.host.wait_until(|snapshot| snapshot.host.store_error.is_some()).await;
    assert_eq!(probes(&agent).await, ["200 ok\n", "503 the store takes no new work\n"]);

    agent.host.inject(Fault::DockerDown(LONG)).await;
    agent.host.wait_until(|snapshot| snapshot.host.docker_error.is_some()).await;
    assert_eq!(probes(&agent).await, ["200 ok\n", "503 Docker cannot be reached\n"]);

    agent.host.kill_agent();
    assert_eq!(probes(&agent).await, ["503 the engine does not answer\n"; 2]);
}

/// The counters are shared by all the tests of a process, so this checks only the gauges.
#[tokio::test(start_paused = true)]
async fn the_gauges_follow_the_status() {
    let web = workload(container("main").with(json!({"memory": 32, "cpu": 256}))).with(json!({"count": 2}));
    let agent = Agent::with_stack(json!({"daemons": {"logs": idle()}, "services": {"web": web}})).await;
    let running = agent.get("/metrics").await;
    assert_eq!(running.headers["content-type"], prometheus::TEXT_FORMAT);
    agent.post("drain", json!({})).await.ok();
    agent.follow("watch").await.find(|snapshot| snapshot["host"]["drain"]["state"] == "drained").await;
    let drained = agent.get("/metrics").await;
    for (scrape, line) in [
        (&running, r#"tasks{kind="service",state="running"} 2"#),
        (&running, r#"tasks{kind="task",state="running"} 0"#),
        (&running, r#"daemon_ready{name="logs"} 1"#),
        (&running, r#"service_desired_tasks{name="web"} 2"#),
        (&running, r#"service_ready_tasks{name="web"} 2"#),
        (&running, r#"rolled_back{kind="service",name="web"} 0"#),
        (&running, "capacity_cpu_cores 4"),
        (&running, "reserved_cpu_cores 0.5"),
        (&running, "reserved_memory_bytes 67108864"),
        (&running, "docker_up 1"),
        (&running, "drained 0"),
        (&drained, "drained 1"),
        (&drained, r#"service_desired_tasks{name="web"} 0"#),
    ] {
        assert!(scrape.text.contains(&format!("\nlongshore_{line}\n")), "{line}: {}", scrape.text);
    }
    assert!(!drained.text.contains("daemon_ready{"), "a daemon that should not run has no series");
}

#[tokio::test(start_paused = true)]
async fn the_monitoring_port_has_no_route_of_the_api() {
    let agent = Agent::start().await;
    for (route, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("status", 404), ("/v1/tasks", 404)]
    {
        let routes = v1::monitor_routes(agent.host.engine.clone(), agent.certificates.clone());
        assert_eq!(call(routes, request("GET", route, Body::empty())).await.status, status, "{route}");
    }
}
