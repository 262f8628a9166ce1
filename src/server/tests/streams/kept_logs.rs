//! `GET /logs` for containers that have been removed.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::model::State;
use crate::server::tests::harness::*;
use crate::sim::log_files::SimLogFiles;
use crate::sim::testing::Program;
use crate::spec::{Config, Size};

const HOUR: Duration = Duration::from_secs(3_600);

async fn start(config: Config) -> (Agent, SimLogFiles) {
    let files = SimLogFiles::default();
    (Agent::archiving(&files, &config).await, files)
}

async fn read(agent: &Agent, query: &str, field: &str) -> Vec<String> {
    column(&agent.get(&format!("logs?{query}")).await.lines(), field)
}

/// What the list says is no longer kept.
async fn gaps(agent: &Agent, query: &str) -> String {
    read(agent, &format!("{query}&list=true"), "error").await.concat()
}

async fn remove(agent: &Agent, target: &str) {
    agent.post("stop", json!({"target": target, "remove": true})).await.ok();
    sleep(Duration::from_secs(30)).await;
}

/// Makes `web` fail so often, and gives the ids of all its tasks, oldest first.
async fn crash_web(agent: &Agent, times: usize) -> Vec<String> {
    for _ in 0..times {
        agent.host.exit("web", 1);
        sleep(Duration::from_secs(60)).await;
    }
    let mut events = agent.get("events?target=web").await.lines();
    events.retain(|event| event["event"] == "started");
    column(&events, "task")
}

#[tokio::test(start_paused = true)]
async fn every_run_of_a_service_is_found_once_and_in_order() {
    let (agent, _) = start(Config::default()).await;
    agent.deploy(small_stack()).await;
    let ids = crash_web(&agent, 4).await;
    assert_eq!((ids.len(), agent.rows("web").await.len()), (5, 2));
    for id in &ids {
        assert_eq!(read(&agent, &format!("target={}", &id[..6]), "task").await, [id.as_str()]);
    }
    assert_eq!(read(&agent, "target=web", "task").await, ids[4..]);
    assert_eq!(read(&agent, "target=web&previous=true", "task").await, ids[3..4]);
    assert_eq!(read(&agent, "target=web&all=true", "task").await, ids);
    assert_eq!(read(&agent, "since=1971-01-01T00:00:00Z", "task").await.len(), 6);
    assert_eq!(read(&agent, "target=logs&all=true", "name").await, ["logs"]);
    assert_eq!(gaps(&agent, "target=web&all=true").await, "");

    let mut follower = agent.follow("logs?target=web&all=true&follow=true").await;
    for id in &ids {
        assert_eq!(follower.next().await.unwrap()["task"], *id);
    }
    assert!(follower.is_quiet().await);
}

#[tokio::test(start_paused = true)]
async fn every_attempt_of_a_daemon_is_found_once() {
    let (agent, _) = start(Config::default()).await;
    agent.deploy(small_stack()).await;
    for _ in 0..3 {
        agent.host.exit("logs", 1);
        sleep(Duration::from_secs(60)).await;
    }
    let id = text(&agent.rows("logs").await[0]["id"]);
    for query in ["target=logs&all=true", &format!("target={id}&all=true")] {
        assert_eq!((read(&agent, query, "text").await.len(), gaps(&agent, query).await.as_str()), (4, ""));
    }
}

#[tokio::test(start_paused = true)]
async fn what_has_been_removed_is_found_by_each_of_its_names() {
    let (agent, _) = start(Config::default()).await;
    agent.deploy(small_stack()).await;
    let ids = crash_web(&agent, 2).await;
    agent.run("backup", task([running(Program::job(100, 0)), container("helper")])).await;
    agent.wait_for("backup", State::Stopped).await;
    for target in ["backup", "test"] {
        remove(&agent, target).await;
    }
    assert_eq!(agent.get("tasks?all=true").await.ok(), json!([]));

    for query in ["web", "service/web", "test/web", "web&previous=true", "web&follow=true", "web&container=main"] {
        assert_eq!(read(&agent, &format!("target={query}"), "task").await, ids[2..], "{query}");
    }
    assert_eq!(read(&agent, "target=web&all=true", "task").await, ids);
    assert_eq!(read(&agent, "target=test", "name").await, ["logs", "web"]);
    assert_eq!(read(&agent, "target=backup", "container").await, ["main", "helper"]);
    assert_eq!(read(&agent, "target=family/backup&container=helper", "text").await, ["up\n"]);
    for query in ["", "target=web&tail=0", "target=web&since=2999-01-01T00:00:00Z"] {
        assert!(read(&agent, query, "text").await.is_empty(), "{query}");
    }
    agent.get("logs?target=backup&container=c").await.fails(404, "not-found", "choose among [helper, main]");
    agent.get("logs?target=job/web").await.fails(404, "not-found", "there is no");
}

#[tokio::test(start_paused = true)]
async fn two_stacks_with_one_name_keep_their_output_apart() {
    let (agent, _) = start(Config::default()).await;
    for stack in ["shop", "staging"] {
        agent.deploy(json!({"name": stack, "services": {"web": idle()}})).await;
    }
    remove(&agent, "staging").await;
    assert_eq!(read(&agent, "target=web&all=true", "name").await, ["web"]);
    assert_eq!(read(&agent, "target=staging/web", "name").await, ["staging/web"]);
    remove(&agent, "shop").await;
    assert_eq!(read(&agent, "target=service/shop/web&all=true", "name").await, ["web"]);
    assert_eq!(read(&agent, "target=staging", "name").await, ["staging/web"]);
    agent.get("logs?target=web").await.fails(404, "not-found", "write one of shop/web, staging/web");
}

#[tokio::test(start_paused = true)]
async fn expired_output_is_deleted_and_said_to_be_gone() {
    let (agent, files) = start(Config { log_max_age: Some(HOUR), ..Config::default() }).await;
    agent.deploy(small_stack()).await;
    let ids = crash_web(&agent, 2).await;
    assert_eq!(files.folder().files.len(), 1);
    sleep(HOUR).await;
    assert!(files.folder().files.is_empty());

    agent.get(&format!("logs?target={}", ids[0])).await.fails(404, "not-found", "is no longer kept");
    assert_eq!(read(&agent, "target=web&all=true", "task").await, ids[1..]);
    assert!(
        gaps(&agent, "target=web&all=true")
            .await
            .contains(&format!("no longer kept, most recently that of {}", ids[0]))
    );
    for query in ["target=web", "target=logs&all=true", "target=web&since=2030-01-01T00:30:00Z"] {
        assert_eq!(gaps(&agent, query).await, "", "{query}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_is_known_after_its_events_have_gone() {
    let (agent, files) = start(Config::default()).await;
    agent.deploy(small_stack()).await;
    let ids = crash_web(&agent, 3).await;
    files.folder().files.retain(|name, _| !name.starts_with(&ids[0]));
    let without_events = Agent::archiving(&files, &Config::default()).await;
    assert!(gaps(&without_events, "target=web&all=true").await.contains(&ids[0]));
    assert_eq!(gaps(&without_events, "target=web").await, "");
}

#[tokio::test(start_paused = true)]
async fn with_no_room_nothing_is_kept() {
    let (agent, files) = start(Config { log_max_size: Some(Size(0)), ..Config::default() }).await;
    agent.deploy(small_stack()).await;
    remove(&agent, "web").await;
    assert!(files.folder().files.is_empty() && agent.rows("web").await.is_empty());
    agent.get("logs?target=web").await.fails(404, "not-found", "is no longer kept");
}

#[tokio::test(start_paused = true)]
async fn a_removed_task_that_never_started_has_no_output_and_no_gap() {
    let (agent, _) = start(Config::default()).await;
    let id = agent.run("job", task([container("main").with(json!({"entryPoint": ["/absent"]}))])).await;
    agent.wait_for("job", State::Stopped).await;
    remove(&agent, "job").await;
    assert_eq!(agent.get(&format!("logs?target={id}&list=true")).await.lines(), [] as [Value; 0]);
}
