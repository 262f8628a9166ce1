//! The outcome that `apply` reports.

use crate::kit::process::Finished;
use crate::kit::*;

tests![
    a_first_apply_of_a_service_or_a_daemon_that_soon_exits_fails,
    an_apply_whose_definition_is_replaced_says_that_it_was_superseded,
    a_rollback_is_called_good_only_once_it_has_settled,
    the_check_of_an_image_is_said_to_be_ignored,
    a_note_is_shown_once_and_a_change_is_named,
];

fn web(container: Value) -> Value {
    json!({"services": {"web": runs(container)}})
}

fn a_first_apply_of_a_service_or_a_daemon_that_soon_exits_fails() {
    let host = Host::started();
    let service = runs(sh("main", "sleep 1; exit 3")).with(json!({"rollout": {"settle": "30s"}}));
    host.try_apply(&json!({"services": {"web": service}}), &[])
        .exits(1)
        .says("service web has failed 3 times in a row");
    host.ok(&["remove", "web"]);
    let daemon = runs(sh("main", "exit 1")).with(json!({"restart": "never"}));
    host.try_apply(&json!({"daemons": {"logs": daemon}}), &[]).exits(1).says("exited with code 1");
}

fn an_apply_whose_definition_is_replaced_says_that_it_was_superseded() {
    let host = Host::started();
    host.write("first.json", web(sh("main", IDLE).with(checked("exit 1"))).with(json!({"name": "test"})));
    let first = host.spawn(&["apply", "first.json"]);
    host.events.times(1, "start", "web");
    host.apply(&web(sh("main", IDLE)));
    first.finish().exits(1).says("service web was superseded");
}

fn a_rollback_is_called_good_only_once_it_has_settled() {
    let host = Host::started();
    let stack = |script: &str, other: &str| {
        let db = json!({"task": host.sharing([sh("main", script)]), "rollout": {"settle": "5s"}});
        json!({"services": {"db": db, "other": runs(sh("main", other))}})
    };
    host.apply(&stack(&format!("[ -e /shared/damaged ] && sleep 0.7 && exit 7; {IDLE}"), IDLE));
    let failed = host.try_apply(&stack(": > /shared/damaged; exit 1", SLOW_TO_STOP), &[]).exits(1);
    assert!(!failed.stderr.contains("runs as before"), "{}", failed.stderr);
    failed
        .says("its earlier definition fails too: container main exited with code 7")
        .says("not undone: service other changed");
}

fn the_check_of_an_image_is_said_to_be_ignored() {
    let image = image::Temporary(image::import("HEALTHCHECK --interval=1s CMD exit 1"));
    let host = Host::started();
    let container = sh("main", IDLE).with(json!({"image": image.0, "command": ["/bin/sh", "-c", IDLE]}));
    let stack = json!({"services": {"web": runs(container).with(json!({"count": 2}))}});
    let said = [host.apply(&stack), host.apply(&stack)].map(|it| it.stderr.matches("HEALTHCHECK").count());
    assert_eq!(said, [1, 0]);
}

fn a_note_is_shown_once_and_a_change_is_named() {
    let host = Host::started();
    let stack = |password: &str| {
        let container = sh("main", IDLE).with(json!({"environment": [{"name": "MYSQL_PWD", "value": password}]}));
        let task = task([container])
            .with(json!({"networkMode": "awsvpc", "executionRoleArn": "arn:aws:iam::123456789012:role/a"}));
        json!({"services": {"web": {"task": task, "count": 2, "rollout": {"settle": "1s"}}}})
    };
    host.apply(&stack("canary-one")).says("executionRoleArn");
    let Finished { stdout, stderr, .. } = host.apply(&stack("canary-two"));
    assert_eq!(stdout, "service web changed\n");
    assert!(stderr.contains(r#"MYSQL_PWD: "(hidden)" -> "(hidden)""#), "{stderr}");
    assert!(!["canary", "executionRoleArn", "longshore-pause"].iter().any(|it| stderr.contains(it)), "{stderr}");
}
