use std::fs;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::model::{Drain, DrainCause};
use crate::sim::testing::TestHost;

/// A stack file with one service.
fn stack_file(service: &str, count: u32) -> String {
    let task = json!({"family": service, "containerDefinitions": [{"name": "app", "image": "app:1"}]});
    json!({"services": {service: {"task": task, "count": count}}}).to_string()
}

fn dir_with(files: &[(&str, &str)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, content) in files {
        fs::write(dir.path().join(name), content).unwrap();
    }
    dir
}

/// The name and the count of each workload.
async fn workloads(host: &TestHost) -> Vec<String> {
    host.engine.ping().await.unwrap();
    let snapshot = host.engine.snapshot();
    snapshot.host.workloads.iter().map(|workload| format!("{} {}", workload.name, workload.count)).collect()
}

#[test]
fn only_a_configured_directory_that_exists_is_found() {
    let dir = dir_with(&[]);
    let present = dir.path().to_owned();
    for (stacks_dir, is_found) in [(None, false), (Some(present.join("missing")), false), (Some(present), true)] {
        let config = Config { stacks_dir, ..Config::default() };
        assert_eq!(find(&config).is_some(), is_found, "{:?}", config.stacks_dir);
    }
}

#[tokio::test(start_paused = true)]
async fn the_stacks_are_applied_together_or_not_at_all() {
    let api = stack_file("api", 1);
    let cases: [(_, &str, &[&str]); 4] = [
        // (the file beside web.json, its content, the workloads)
        ("api.json", &api, &["api 1", "web 2"]),
        (".api.json", &api, &["web 2"]),
        ("notes.txt", "{", &["web 2"]),
        ("broken.json", "{", &[]),
    ];
    for (file, content, expected) in cases {
        let host = TestHost::start().await;
        let dir = dir_with(&[("web.json", &stack_file("web", 2)), (file, content)]);
        let result = apply(&host.engine, dir.path()).await;
        assert_eq!(workloads(&host).await, expected, "{file}: {result:?}");
        assert_eq!(matches!(result, Err(RequestError::Invalid(_))), expected.is_empty(), "{file}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_applies_a_changed_file_and_keeps_the_stack_of_a_missing_one() {
    let mut host = TestHost::start().await;
    let dir = dir_with(&[("api.json", &stack_file("api", 1)), ("web.json", &stack_file("web", 1))]);
    apply(&host.engine, dir.path()).await.unwrap();
    fs::remove_file(dir.path().join("api.json")).unwrap();
    fs::write(dir.path().join("web.json"), stack_file("web", 3)).unwrap();
    host.restart_agent().await;
    apply(&host.engine, dir.path()).await.unwrap();
    assert_eq!(workloads(&host).await, ["api 1", "web 3"]);
}

#[tokio::test(start_paused = true)]
async fn a_drained_host_gets_its_stacks_when_it_resumes() {
    let host = TestHost::start().await;
    let dir = dir_with(&[("web.json", &stack_file("web", 1))]);
    host.engine.drain(Drain { cause: DrainCause::Operator, deadline: None, keep_daemons: false }).await.unwrap();
    assert!(matches!(apply(&host.engine, dir.path()).await, Err(RequestError::Drained)));
    let resume = async {
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert!(workloads(&host).await.is_empty());
        host.engine.resume(DrainCause::Operator).await.unwrap();
    };
    let (applied, ()) = tokio::join!(apply_after_drain(&host.engine, dir.path()), resume);
    applied.unwrap();
    assert_eq!(workloads(&host).await, ["web 1"]);
}
