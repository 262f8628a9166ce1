//! What `apply`, `why` and a rollback do about a secret whose value has changed.

use serde_json::{Value, json};

use crate::model::{Apply, ApplySource, ChangeKind, ReleaseNumber, RollBack, State};
use crate::server::tests::harness::*;
use crate::sim::testing::{ContainerBuilder, Fault, Program, TestHost, service, stack};

/// A container that is given the secret `key`.
fn user(container: Value) -> Value {
    container.with(json!({"secrets": [{"name": "KEY", "valueFrom": "key"}]}))
}

fn web(fields: Value) -> Value {
    json!({"services": {"web": workload(user(container("main"))).with(fields)}})
}

/// An agent that runs the stack, after the secret has changed.
async fn after_a_change(stack: &Value) -> Agent {
    let agent = Agent::with_stack(stack.clone()).await;
    agent.host.inject(Fault::ChangeSecret).await;
    agent
}

async fn tasks(agent: &Agent) -> Vec<String> {
    let mut ids = column(&items(agent.get("tasks").await.ok()), "id");
    ids.sort();
    ids
}

async fn why(agent: &Agent, query: &str) -> Vec<String> {
    column(&items(agent.get(&format!("why{query}")).await.ok()), "message")
}

#[tokio::test(start_paused = true)]
async fn an_apply_rolls_the_users_of_a_changed_secret_once() {
    let mut stack = web(json!({"count": 2}));
    stack["services"]["other"] = idle();
    let mut agent = after_a_change(&stack).await;
    agent.host.restart_agent().await;
    agent.settle().await;
    let before = tasks(&agent).await;

    let diff = json!([{"field": "secret key", "from": "(old value)", "to": "(new value)"}]);
    for dry_run in [true, false] {
        assert_eq!(tasks(&agent).await, before);
        let changes = items(agent.apply(stack.clone(), json!({"dryRun": dry_run})).await.ok()["changes"].take());
        assert_eq!(column(&changes, "change"), ["unchanged", "changed"]);
        assert_eq!((&changes[1]["diff"], items(changes[1]["stops"].clone()).len()), (&diff, 2));
    }
    // The rollout that is under way already brings the new value.
    let changes = items(agent.apply(stack.clone(), json!({})).await.ok()["changes"].take());
    assert_eq!(column(&changes, "change"), ["unchanged", "unchanged"]);
    agent.settle().await;
    agent.deploy(stack).await;
    assert_eq!(agent.events("web", &["started"]).await.len(), 4);
    assert_eq!(agent.events("other", &["started"]).await.len(), 1);
    assert!(why(&agent, "").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_would_stop_first_is_only_reported_until_it_is_restarted() {
    let daemon = |fields| json!({"daemons": {"web": workload(user(container("main"))).with(fields)}});
    let cases = [
        (web(json!({"update": "replace"})), Some("it has `update: replace`")),
        (web(json!({"minimumHealthyPercent": 0, "maximumPercent": 100})), Some("maximumPercent allows no task")),
        (daemon(json!({})), Some("it does not have `update: overlap`")),
        (daemon(json!({"update": "overlap"})), None),
    ];
    for (stack, reason) in cases {
        let agent = after_a_change(&stack).await;
        let result = agent.apply(stack.clone(), json!({})).await.ok();
        agent.settle().await;
        if let Some(reason) = reason {
            let note = text(&result["notes"][0]);
            assert!(note.starts_with("note: secret key has changed, but") && note.contains(reason), "{note}");
            assert!(note.ends_with("`longshore restart web` gives it the new value"), "{note}");
            assert_eq!(result["changes"][0]["change"], "unchanged");
            assert_eq!(agent.events("web", &["started"]).await.len(), 1);
            agent.post("restart", json!({"target": "web"})).await.ok();
            agent.settle().await;
        }
        assert_eq!(agent.events("web", &["started"]).await.len(), 2, "{stack}");
        assert_eq!(agent.apply(stack, json!({})).await.ok()["notes"], Value::Null);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_has_succeeded_does_not_run_for_a_changed_secret() {
    let stack = web(json!({"needs": ["migrate"]}))
        .with(json!({"jobs": {"migrate": workload(user(running(Program::job(100, 0))))}}));
    let agent = after_a_change(&stack).await;
    agent.deploy(stack).await;
    assert_eq!(agent.events("web", &["started"]).await.len(), 2);
    assert_eq!(agent.events("migrate", &["started"]).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_has_read_the_old_value_and_still_waits_starts_with_the_new_one() {
    let stack = web(json!({"needs": ["migrate"], "update": "replace"}))
        .with(json!({"jobs": {"migrate": workload(running(Program::job(60_000, 0)))}}));
    let agent = Agent::start().await;
    agent.apply(stack.clone(), json!({})).await.ok();
    agent.wait_for("migrate", State::Running).await;
    agent.host.inject(Fault::ChangeSecret).await;
    agent.deploy(stack).await;
    assert_eq!(agent.events("web", &["started"]).await.len(), 1);
    assert_eq!(why(&agent, "?target=web").await, ["web is ready"]);
}

#[tokio::test(start_paused = true)]
async fn neither_the_agents_start_nor_an_ecs_call_rolls_for_a_secret() {
    let stack =
        stack([], [service(crate::sim::testing::task("web", [Program::server(10).container("app").secret()]), 1)]);
    let host = TestHost::start().await;
    host.apply(stack.clone()).await;
    host.wait_until_ready().await;
    host.inject(Fault::ChangeSecret).await;
    let cases = [
        (ApplySource::Startup, false),
        (ApplySource::Ecs { annotation: None, restarts: false }, false),
        (ApplySource::Reload, true),
    ];
    for (source, rolls) in cases {
        let result = host.engine.apply(Apply { stacks: vec![stack.clone()], source, ..Apply::default() }).await;
        assert_eq!(result.unwrap().changes.iter().any(|change| !change.stops.is_empty()), rolls);
    }
}

#[tokio::test(start_paused = true)]
async fn why_names_the_tasks_that_hold_an_older_value() {
    let agent = after_a_change(&web(json!({"count": 2}))).await;
    let old = tasks(&agent).await;
    let both = format!(
        "web is ready, with all 2 tasks; tasks {} hold an older value of secret key \
         (`longshore restart web` replaces them)",
        old.join(", ")
    );
    assert_eq!(why(&agent, "").await, [both]);
    let one = why(&agent, &format!("?target={}", old[0])).await;
    assert!(one[0].contains("is running; it holds an older value of secret key"), "{one:?}");

    agent.post("restart", json!({"target": old[0]})).await.ok();
    agent.wait_for("web", State::Stopped).await;
    agent.settle().await;
    let left = why(&agent, "?target=web").await;
    assert!(left[0].contains(&format!("; task {} holds an older value", old[1])), "{left:?}");
}

/// A stack with a version of `web`. Version 0 keeps failing.
fn release(version: u32, fields: Value) -> Value {
    let program = if version == 0 { Program::job(100, 1) } else { Program { version, ..Program::server(10) } };
    json!({"services": {"web": workload(user(running(program))).with(fields)}})
}

#[tokio::test(start_paused = true)]
async fn an_automatic_rollback_names_a_secret_only_if_it_has_changed() {
    for fields in [json!({}), json!({"update": "replace"})] {
        for has_changed in [false, true] {
            let mut agent = Agent::with_stack(release(1, fields.clone())).await;
            // The value that a restart has brought is the one to compare with.
            agent.host.inject(Fault::ChangeSecret).await;
            agent.post("restart", json!({"target": "web"})).await.ok();
            agent.settle().await;
            if has_changed {
                agent.host.inject(Fault::ChangeSecret).await;
            }
            agent.deploy(release(0, fields.clone())).await;
            agent.host.restart_agent().await;

            let rollback = agent.host.wait_until_ready().await.host.workloads[0].rollback.clone().unwrap();
            assert_eq!(rollback.live, Vec::from_iter(has_changed.then_some("secret key")), "{fields}");
            let why = why(&agent, "?target=web").await.concat();
            assert_eq!(why.contains("secret key had changed, which a rollback does not undo"), has_changed, "{why}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_says_which_secret_has_changed_since_its_release_and_rolls_for_none() {
    let stack = release(1, json!({}));
    let agent = after_a_change(&stack).await;
    agent.deploy(stack).await;
    agent.deploy(release(2, json!({}))).await;
    let roll_back = async |to: u32, dry_run| {
        let request = RollBack {
            stack: "test".parse().unwrap(),
            to: Some(ReleaseNumber(to)),
            prune: false,
            dry_run,
            show_values: false,
            by: None,
        };
        agent.host.engine.roll_back(request).await.unwrap()
    };
    let note = |number| {
        format!("note: secret key has changed since release {number}, and a rollback does not restore its value")
    };
    assert!(roll_back(2, true).await.notes.is_empty());
    for dry_run in [true, false] {
        assert_eq!(roll_back(1, dry_run).await.notes, [note(1)]);
    }
    agent.settle().await;

    agent.host.inject(Fault::ChangeSecret).await;
    let result = roll_back(2, false).await;
    assert_eq!((result.notes, result.changes[0].change), (vec![note(2)], ChangeKind::Unchanged));
}
