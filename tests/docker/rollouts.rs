//! Rollouts, and what goes back when one fails.

use crate::kit::*;

tests![
    a_new_task_is_healthy_before_an_old_one_stops,
    a_fixed_port_stops_the_old_task_first,
    a_failing_version_is_rolled_back_with_its_reason_and_last_lines,
    a_rollout_and_its_rollback_carry_on_across_kills_of_the_agent,
    a_daemon_that_never_listens_is_rolled_back,
    an_unhealthy_task_is_replaced,
    restart_replaces_a_services_tasks_and_starts_what_was_stopped,
];

fn web(container: Value, count: usize, more: Value) -> Value {
    let service = runs(container).with(json!({"count": count, "rollout": {"settle": "500ms"}})).with(more);
    json!({"services": {"web": service}})
}

/// The starts and the stop signals, in order.
fn steps(host: &Host, starts: usize) -> Vec<String> {
    host.events.times(starts, "start", "web");
    let actions = host.events.all().into_iter().map(|event| event.action);
    actions.filter(|action| action == "start" || action == "kill").collect()
}

fn a_new_task_is_healthy_before_an_old_one_stops() {
    let host = Host::started();
    host.apply(&web(sh("main", IDLE), 2, json!({})));
    let (old, gated) = (host.running(), sh("main", SLOW_TO_STOP).with(checked("cat /shared/go")));
    let next = web(idle(), 2, json!({"task": host.sharing([gated])}));
    host.apply_detached(&next);
    host.events.times(3, "start", "web");
    until("why says so", || host.ok(&["why", "web"]).stdout.contains("to pass its health check"));
    assert_eq!((steps(&host, 3).len(), host.rows("web").len()), (3, 3));
    assert!(host.ok(&["status", "web"]).stdout.contains("2/2 (0 new)"));

    host.write("shared/go", "");
    host.apply(&next);
    assert!(host.running().len() == 2 && host.running().iter().all(|id| !old.contains(id)));
    assert_eq!(steps(&host, 4)[2..], ["start", "kill", "start", "kill"]);
}

fn a_fixed_port_stops_the_old_task_first() {
    let host = Host::started();
    let port = json!({"portMappings": [{"containerPort": 80, "hostPort": http::free_port()}]});
    for script in [IDLE, SLOW_TO_STOP] {
        host.apply(&web(sh("main", script).with(port.clone()), 1, json!({})));
    }
    assert_eq!(steps(&host, 2), ["start", "kill", "start"]);
    assert_eq!(host.events.most_at_once("web"), 1);
}

fn a_failing_version_is_rolled_back_with_its_reason_and_last_lines() {
    let host = Host::started();
    let version = |container| web(container, 2, json!({"rollout": {"settle": "10s"}}));
    host.apply(&version(sh("main", IDLE)));
    let old = host.running();
    let failed = host.try_apply(&version(sh("main", "echo no such table; sleep 1; exit 3")), &[]).exits(1);
    failed
        .says("service web was rolled back, and runs as before: container main exited with code 3")
        .says("web | no such table");
    assert!(host.ok(&["why", "web"]).stdout.contains("its last line was \"no such table\""));

    let absent = sh("main", IDLE).with(json!({"image": "127.0.0.1:1/absent:1", "pullPolicy": "never"}));
    host.try_apply(&version(absent), &[]).exits(1).says("was rolled back").says("127.0.0.1:1/absent:1");
    assert_eq!((host.running(), host.events.count("kill", "web")), (old, 0));
    assert!(host.apply(&version(sh("main", IDLE))).stdout.contains("service web unchanged"));
    assert_eq!(host.status()["workloads"][0]["rollback"], Value::Null);
}

fn a_rollout_and_its_rollback_carry_on_across_kills_of_the_agent() {
    let mut host = Host::started();
    let version =
        |script, settle| web(sh("main", script), 3, json!({"maximumPercent": 140, "rollout": {"settle": settle}}));
    host.apply(&version(IDLE, 0));
    host.apply_detached(&version(SLOW_TO_STOP, 1));
    for starts in 4..=6 {
        host.events.times(starts, "start", "web");
        host.start();
    }
    host.ok(&["wait", "web"]);
    let good = host.running();
    host.apply_detached(&version("exit 1", 10));
    host.events.times(7, "start", "web");
    host.start();
    host.ok(&["wait", "web"]);
    assert!(host.status()["workloads"][0]["rollback"].is_object());
    assert_eq!((host.running(), host.events.count("start", "web"), host.events.most_at_once("web")), (good, 8, 4));
}

fn a_daemon_that_never_listens_is_rolled_back() {
    let host = Host::started();
    let proxy = |port: &str| {
        let container =
            builtin("main", &["sample-app", "--port", port]).with(json!({"portMappings": [{"containerPort": 80}]}));
        json!({"daemons": {"proxy": runs(container).with(json!({"rollout": {"timeout": "2s"}}))}})
    };
    host.apply(&proxy("80"));
    host.try_apply(&proxy("81"), &[])
        .exits(1)
        .says("daemon proxy was rolled back")
        .says("proxy | listening on port 81");
    assert_eq!(docker::inspect(&runtime_id(&host.ready("proxy")))["Config"]["Cmd"][2], "80");
    assert_eq!(host.events.most_at_once("proxy"), 1);
}

fn an_unhealthy_task_is_replaced() {
    let host = Host::started();
    let check = json!({"healthCheck": {"command": ["CMD-SHELL", "echo checked; [ ! -e /ill ]"], "interval": "300ms", "retries": 1}});
    host.apply(&web(sh("main", IDLE).with(check), 1, json!({})));
    until("describe shows the check", || host.ok(&["describe", "web"]).stdout.contains("printed \"checked\""));
    host.ok(&["exec", "web", "mkdir", "/ill"]);
    host.row_when("web", |row| row["restarts"] == 1 && row["ready"] == true);
    assert_eq!(host.rows("web")[0]["stopReason"]["code"], "unhealthy");
}

fn restart_replaces_a_services_tasks_and_starts_what_was_stopped() {
    let host = Host::started();
    let stack = web(sh("main", IDLE), 1, json!({}));
    host.apply(&stack);
    host.ok(&["restart", "web"]);
    assert_eq!(steps(&host, 2), ["start", "start", "kill"]);
    assert!(host.apply(&stack).stdout.contains("unchanged"));
    host.ok(&["stop", "web"]);
    assert!(host.ok(&["why", "web"]).stdout.contains("`longshore restart web` starts it"));
    host.ok(&["restart", "web"]);
    let id = host.row("web")["id"].take();
    host.ok(&["restart", &text(&id)[..6]]);
    assert!(host.row("web")["ready"] == true && host.row("web")["id"] != id);
    host.call(&["restart", "wbe"]).exits(2).says("did you mean \"web\"?");
}
