//! `trace`, and the agent's log.

use rustix::process::Signal;

use crate::kit::*;

tests![
    a_trace_follows_a_task_from_its_request_in_every_format,
    no_environment_value_leaves_its_container_and_the_store
];

fn a_trace_follows_a_task_from_its_request_in_every_format() {
    let host = Host::started();
    let follower = host.spawn(&["trace", "--follow", "--format", "perfetto"]);
    host.apply(&json!({"daemons": {"logs": idle()}}));
    host.run("job", &task([sh("main", "")])).exits(0);
    let actor = format!("job/{}", text(&host.row("job")["id"]));

    let all = json_lines(&host.ok(&["trace", "--json"]).stdout);
    let assignment = all.iter().find(|entry| entry["receiver"] == actor).unwrap();
    let cause = all.iter().find(|entry| entry["id"] == assignment["cause"]).unwrap();
    assert_eq!([&assignment["kind"], &cause["kind"], &cause["sender"]], ["Order", "Run", "client"]);
    assert!(assignment["queuedMicros"].is_u64() && cause["handledMicros"].as_u64() > Some(0));

    let about = host.ok(&["trace", "--task", "job"]).stdout;
    assert!(about.contains(&actor) && about.contains("main died") && !about.contains("logs/"), "{about}");
    let watcher = json_lines(&host.ok(&["trace", "--actor", "watcher", "--json"]).stdout);
    assert!(!watcher.is_empty() && watcher.iter().all(|entry| entry["sender"] == "watcher"));
    assert!(host.ok(&["trace", "--format", "mermaid"]).stdout.contains(&format!(" as {actor}\n")));

    until("the follower has it too", || follower.stdout().contains("main died"));
    follower.signal(Signal::INT);
    assert!(follower.finish().exits(0).json()["traceEvents"].as_array().unwrap().len() > all.len());
}

fn no_environment_value_leaves_its_container_and_the_store() {
    let mut host = Host::new();
    host.environment.extend([("RUST_LOG", "trace".to_owned()), ("LONGSHORE_LOG_FORMAT", "json".to_owned())]);
    host.start();
    let leaky = json!({
        "environment": [{"name": "TOKEN", "value": "canary-4711"}],
        "healthCheck": {"command": ["CMD-SHELL", "echo $TOKEN; exit 1"], "interval": "200ms", "retries": 1},
    });
    host.apply_detached(
        &json!({"daemons": {"logs": runs(sh("main", IDLE).with(leaky)).with(json!({"restart": "never"}))}}),
    );
    let stopped = host.stopped("logs");
    assert!(text(&stopped["stopReason"]["message"]).contains("canary-4711"), "the check should have tried to leak it");

    let labels = docker::inspect(&runtime_id(&stopped))["Config"]["Labels"].to_string();
    for written in [host.log(), host.ok(&["trace", "--json"]).stdout, host.ok(&["store", "export"]).stdout, labels] {
        assert!(written.contains("logs") && !written.contains("canary"), "{written}");
    }
    let log = json_lines(&host.log());
    assert!(log.iter().all(|line| line["span"]["id"].is_string()), "a line does not name its actor: {log:#?}");
    assert!(log.iter().any(|line| text(&line["span"]["id"]).starts_with("logs/")));
}
