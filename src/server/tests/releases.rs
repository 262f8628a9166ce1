//! `history`, `rollback`, `scale` and copies of a stack, as a client of the API sees them.

use serde_json::{Value, json};

use super::harness::*;
use crate::sim::testing::Program;

fn version(number: u32) -> Value {
    let environment = json!([{"name": "KEY", "value": format!("value-{number}")}]);
    workload(container("main").with(json!({"image": format!("app:{number}"), "environment": environment})))
}

fn web(workload: Value) -> Value {
    json!({"services": {"web": workload}})
}

fn migration(version: u32) -> Value {
    workload(running(Program { version, ..Program::job(100, 0) }))
}

impl Agent {
    /// Each release as `NUMBER CAUSE STATE`.
    async fn history(&self, stack: &str) -> Vec<String> {
        let rows = items(self.get(&format!("history?stack={stack}")).await.ok());
        rows.iter().map(|row| format!("{} {} {}", row["release"], text(&row["cause"]), text(&row["state"]))).collect()
    }

    /// Each running task as `STACK/NAME RELEASE IMAGE-ID`.
    async fn tasks(&self) -> Vec<String> {
        let line = |row: &Value| {
            let image = text(&row["containers"][0]["imageId"]);
            format!("{}/{} {} {image}", text(&row["stack"]), text(&row["name"]), row["release"])
        };
        items(self.get("tasks").await.ok()).iter().map(line).collect()
    }

    async fn change(&self, route: &str, body: Value) -> Value {
        let result = self.post(route, body).await.ok();
        self.settle().await;
        result
    }
}

#[tokio::test(start_paused = true)]
async fn each_change_is_a_release_and_a_rollback_skips_those_that_failed() {
    let agent = Agent::with_stack(web(version(1))).await;
    agent.deploy(web(version(1))).await;
    agent.deploy(web(workload(running(Program::job(100, 1))))).await;
    agent.deploy(web(version(3))).await;
    assert_eq!(agent.history("test").await, ["1 apply succeeded", "2 apply rolled-back", "3 apply succeeded"]);

    let preview = agent.post("rollback", json!({"stack": "test", "dryRun": true})).await.ok();
    assert_eq!((&preview["changes"][0]["change"], agent.history("test").await.len()), (&json!("changed"), 3));
    assert_eq!(agent.change("rollback", json!({"stack": "test"})).await["releases"], json!({"test": 4}));
    assert_eq!(agent.tasks().await, ["test/web 4 app:1#0"]);
    assert_eq!(agent.history("test").await[3], "4 rollback succeeded");

    let diff = agent.get("history?stack=test&release=4").await.ok().to_string();
    assert!(diff.contains(r#""from":"app:3""#) && diff.contains("(hidden)") && !diff.contains("value-"), "{diff}");
    assert!(agent.get("history?stack=test&release=4&showValues=true").await.ok().to_string().contains("value-1"));
}

#[tokio::test(start_paused = true)]
async fn a_first_release_that_crashes_has_failed() {
    let agent = Agent::start().await;
    agent.apply(web(workload(running(Program::job(100, 1)))), json!({})).await.ok();
    agent.host.wait_until(|snapshot| snapshot.host.workloads[0].failures >= 2).await;
    assert_eq!(agent.history("test").await, ["1 apply failed"]);
    agent.post("rollback", json!({"stack": "test"})).await.fails(404, "not-found", "no earlier release that worked");
}

#[tokio::test(start_paused = true)]
async fn only_apply_and_restart_take_a_moved_tag() {
    let mut agent = Agent::with_stack(web(version(1))).await;
    agent.host.move_tags();
    agent.host.exit("web", 1);
    agent.host.restart_agent().await;
    agent.change("scale", json!({"counts": {"web": 2}})).await;
    assert_eq!(agent.tasks().await, ["test/web 1 app:1#0"; 2]);

    agent.change("restart", json!({"target": "web"})).await;
    assert_eq!(agent.tasks().await, ["test/web 3 app:1#1"; 2]);
    agent.host.move_tags();
    let change = agent.apply(web(version(1)), json!({})).await.ok()["changes"][0].take();
    assert!(
        items(change["diff"].clone()).iter().any(|each| text(&each["field"]).ends_with("main.imageId")),
        "{change}"
    );
    agent.settle().await;
    assert_eq!(agent.tasks().await, ["test/web 4 app:1#2"]);

    // The first image has been pruned, and comes back by its digest.
    agent.host.move_tags();
    agent.change("rollback", json!({"stack": "test", "to": 1})).await;
    assert_eq!(agent.tasks().await, ["test/web 5 app:1#0"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_does_not_run_again_with_a_definition_that_has_succeeded() {
    let release = |version| json!({"jobs": {"migrate": migration(version)}});
    let agent = Agent::with_stack(release(1)).await;
    for version in [2, 3, 1] {
        agent.deploy(release(version)).await;
    }
    agent.change("rollback", json!({"stack": "test", "to": 2})).await;
    assert_eq!(agent.events("migrate", &["started"]).await.len(), 3);
    agent.host.move_tags();
    agent.deploy(release(2)).await;
    assert_eq!(agent.events("migrate", &["started"]).await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_count_that_is_set_in_mid_rollout_outlasts_its_rollback() {
    let agent = Agent::with_stack(web(version(1))).await;
    agent.apply(web(workload(running(Program::job(1_000, 1)))), json!({})).await.ok();
    agent.change("scale", json!({"counts": {"test/web": 3}})).await;
    assert_eq!(agent.tasks().await, ["test/web 1 app:1#0"; 3]);
    assert_eq!(agent.history("test").await, ["1 apply succeeded", "2 apply superseded", "3 scale rolled-back"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_rollback_or_count_changes_nothing() {
    let port = json!({"portMappings": [{"containerPort": 80, "hostPort": 80}]});
    let stack = json!({"daemons": {"logs": idle()}, "services": {"web": idle(), "edge": workload(container("main").with(port))}});
    let agent = Agent::with_stack(stack).await;
    let cases = [
        ("rollback", json!({"stack": "test", "to": 7}), "has no release 7, and its latest is 1"),
        ("rollback", json!({"stack": "tset"}), "there is no stack tset; did you mean"),
        ("rollback", json!({"stack": "web"}), "service web is in stack test"),
        ("scale", json!({"counts": {"web": 2, "logs": 2}}), "daemon logs has one task"),
        ("scale", json!({"counts": {"test": 2}}), "is not a service"),
        ("scale", json!({"counts": {"web": 2, "test/web": 3}}), "is given twice"),
        ("scale", json!({"counts": {"web": 2, "edge": 2}}), "replicas cannot share host port 80"),
        ("scale", json!({"counts": {"web": 10_001}}), "use at most 10000"),
    ];
    let before = agent.get("status").await.ok();
    for (route, body, words) in cases {
        let reply = agent.post(route, body).await;
        assert!(reply.status >= 400 && reply.text.contains(words), "{words}: {}", reply.text);
    }
    assert_eq!((agent.get("status").await.ok(), agent.history("test").await.len()), (before, 1));
}

#[tokio::test(start_paused = true)]
async fn fifty_releases_are_kept_and_each_definition_is_stored_once() {
    let agent = Agent::with_stack(web(version(1))).await;
    for count in 0..60 {
        agent.post("scale", json!({"counts": {"web": count % 2}})).await.ok();
    }
    let stored = async |kind: &str| agent.host.ports.store.scan(format!("{kind}/")).await.unwrap().len();
    assert_eq!((stored("release").await, stored("definition").await), (50, 1));
    agent.post("rollback", json!({"stack": "test", "to": 3})).await.fails(404, "not-found", "no longer kept");

    agent.post("stop", json!({"target": "stack/test", "remove": true})).await.ok();
    agent.host.wait_until(|snapshot| snapshot.host.workloads.is_empty()).await;
    assert_eq!((stored("release").await, stored("definition").await), (0, 0));
}

/// A stack with a daemon, and a service that needs another.
fn shop(name: &str) -> Value {
    let services = json!({"db": idle(), "web": version(1).with(json!({"needs": ["db"], "aliases": ["www"]}))});
    json!({"name": name, "daemons": {"logs": idle()}, "services": services})
}

#[tokio::test(start_paused = true)]
async fn services_are_named_within_their_stack() {
    let agent = Agent::with_stack(shop("shop")).await;
    let changes = items(agent.apply(shop("staging"), json!({})).await.ok()["changes"].take());
    assert_eq!(column(&changes, "change"), ["created", "created", "shared"]);
    agent.settle().await;
    assert_eq!(agent.host.running(), ["db", "logs", "staging/db", "staging/web", "web"]);
    assert_eq!(column(&agent.rows("web").await, "stack"), ["staging", "shop"]);

    agent.get("resolve?target=web").await.fails(404, "not-found", "write one of staging/web, shop/web");
    agent.get("resolve?target=blog/web").await.fails(404, "not-found", "did you mean staging/web, shop/web");
    assert_eq!(agent.get("resolve?target=shop/web").await.ok()["workloads"], json!(["web"]));
    assert_eq!(agent.get("resolve?target=logs").await.ok()["workloads"], json!(["logs"]));

    let runs = agent.host.engine.runs(None).await.unwrap();
    let names = |name: &str| &runs.iter().find(|run| run.assignment.name.as_str() == name).unwrap().assignment;
    let (original, copy) = (names("web"), names("staging/web"));
    assert_eq!(original.host_names.own, ["web.shop.internal", "www.shop.internal", "www"]);
    assert_eq!(copy.host_names.own, ["web.staging.internal", "www.staging.internal"]);
    assert!(original.host_names.links.is_empty());
    assert_eq!(
        [&copy.host_names.links["db"], &copy.host_names.links["www"]],
        ["db.staging.internal", "www.staging.internal"]
    );
    assert_eq!(copy.workload_ref.as_ref().unwrap().needs[0].as_str(), "staging/db");
}

#[tokio::test(start_paused = true)]
async fn a_shared_daemon_outlives_its_first_stack_without_a_restart() {
    let agent = Agent::with_stack(shop("shop")).await;
    agent.deploy(shop("staging")).await;
    agent.post("stop", json!({"target": "shop", "remove": true})).await.ok();
    agent.host.wait_until(|snapshot| snapshot.host.workloads.len() == 3).await;
    assert_eq!(agent.host.running(), ["logs", "staging/db", "staging/web"]);
    assert_eq!(column(&agent.rows("logs").await, "stack"), ["staging"]);
    let changes = items(agent.apply(shop("staging"), json!({})).await.ok()["changes"].take());
    assert_eq!(column(&changes, "change"), ["unchanged"; 3]);
    assert_eq!(agent.events("logs", &["started", "stopped"]).await, ["started"]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_would_clash_with_its_original_is_refused() {
    let mount = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]});
    let writing = |source: Value| {
        let volumes = json!({"volumes": [json!({"name": "data"}).with(source)]});
        json!({"services": {"db": {"task": task([container("main").with(mount.clone())]).with(volumes)}}})
    };
    let shared = json!({"dockerVolumeConfiguration": {"scope": "shared", "autoprovision": true}});
    let port = web(workload(container("main").with(json!({"portMappings": [{"containerPort": 80, "hostPort": 80}]}))));
    let cases = [
        (
            writing(json!({"host": {"sourcePath": "/srv/db"}})),
            None,
            "write to host path /srv/db, as service db of stack",
        ),
        (writing(shared), None, "write to Docker volume data"),
        (port, None, "host port 80/tcp is also mapped by web"),
        (json!({"daemons": {"logs": version(1)}}), Some(json!({"daemons": {"logs": version(2)}})), "differs in task."),
    ];
    for (original, copy, words) in cases {
        let agent = Agent::with_stack(original.clone()).await;
        let before = agent.get("status").await.ok();
        agent
            .apply(copy.unwrap_or(original).with(json!({"name": "staging"})), json!({}))
            .await
            .fails(400, "invalid", words);
        assert_eq!(agent.get("status").await.ok(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_would_find_another_stacks_new_namesake_is_restarted() {
    let agent = Agent::with_stack(json!({"name": "shop", "services": {"cache": idle()}})).await;
    agent.deploy(json!({"services": {"web": idle()}})).await;
    let result = agent.apply(json!({"services": {"web": idle(), "cache": idle()}}), json!({})).await.ok();
    assert_eq!(result["notes"], json!(["note: service web is restarted, so that it finds cache in its own stack"]));
    agent.settle().await;
    assert_eq!(agent.events("web", &["started"]).await.len(), 2);
}
