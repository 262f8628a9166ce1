//! Managed daemons: first up, restarted by their policy, and never two of a name.

use crate::kit::proxy::Reply;
use crate::kit::registry::Registry;
use crate::kit::*;

tests![
    daemons_start_in_order_and_tasks_wait_until_theirs_are_ready,
    a_daemon_with_ports_is_ready_once_it_listens,
    a_killed_daemon_is_restarted_whole_and_its_tasks_run_on,
    a_back_off_survives_a_restart_of_the_agent_and_an_apply_ends_it,
    an_unhealthy_daemon_is_restarted,
    a_changed_daemon_is_replaced_old_before_new,
    a_daemon_serves_on_until_its_new_image_can_be_pulled,
    a_needed_daemon_stops_only_by_force_and_stays_stopped,
    a_daemon_does_not_queue_behind_tasks,
];

fn daemons_start_in_order_and_tasks_wait_until_theirs_are_ready() {
    let host = Host::started();
    let gated =
        |file: &str| json!({"task": host.sharing([sh("main", IDLE).with(checked(&format!("[ -e /shared/{file} ]")))])});
    host.apply_detached(&json!({
        "daemons": {
            "logs": gated("logs"),
            "proxy": idle().with(json!({"after": ["logs"]})),
            "extra": gated("never").with(json!({"required": false})),
        },
        "services": {"web": idle()},
    }));
    host.row_when("logs", |row| row["waiting"]["code"] == "health");
    for name in ["proxy", "web"] {
        let row = host.row_when(name, |row| row["waiting"]["code"] == "daemon");
        assert!(row["state"] == "pending" && text(&row["waiting"]["message"]).contains("daemon logs"), "{row}");
    }
    host.write("shared/logs", "");
    host.ready("web");
    host.events.assert_order(&["start logs", "create proxy", "start proxy", "create web"]);
    assert_eq!(host.row("extra")["ready"], false);
}

fn a_daemon_with_ports_is_ready_once_it_listens() {
    let host = Host::started();
    let listening_on = |port: &str| {
        let app = builtin("app", &["sample-app", "--port", port]);
        json!({"daemons": {"proxy": runs(app.with(json!({"portMappings": [{"containerPort": 80}]})))}})
    };
    host.try_apply(&listening_on("81"), &["--timeout", "1s"]).exits(4);
    assert_eq!(host.row_when("proxy", |row| row["waiting"]["code"] == "listening")["ready"], false);
    host.apply(&listening_on("80"));
    assert_eq!(host.row("proxy")["ready"], true);
}

fn a_killed_daemon_is_restarted_whole_and_its_tasks_run_on() {
    let host = Host::started();
    let logs = json!({"task": task([sh("main", IDLE), sh("side", SLOW_TO_STOP)]), "restart": {"delay": 0}});
    host.apply(&json!({"daemons": {"logs": logs}, "services": {"web": idle()}}));
    let (before, web) = (host.row("logs"), host.row("web"));
    docker(&["kill", &runtime_id(&before)]);
    let after = host.row_when("logs", |row| row["restarts"] == 1 && row["ready"] == true);
    assert!(after["id"] == before["id"] && runtime_id(&after) != runtime_id(&before));
    assert!(host.events.times(1, "die", "logs/side")[0] < host.events.times(2, "create", "logs/main")[1]);
    assert_eq!(runtime_id(&host.row("web")), runtime_id(&web));
}

fn a_back_off_survives_a_restart_of_the_agent_and_an_apply_ends_it() {
    let mut host = Host::started();
    let script = format!("[ -e /shared/mended ] || exit 1; {IDLE}");
    let stack = json!({"daemons": {"logs": {"task": host.sharing([sh("main", &script)]), "restart": {"delay": "1h"}}}});
    host.apply_detached(&stack);
    let until = |row: &Value| humantime::parse_rfc3339(text(&row["waiting"]["until"])).unwrap();
    let before = until(&host.row_when("logs", |row| row["waiting"]["code"] == "backoff"));
    host.start();
    let after = until(&host.row_when("logs", |row| row["waiting"]["code"] == "backoff"));
    assert!(after.max(before).duration_since(after.min(before)).unwrap().as_millis() <= 200);
    assert_eq!(host.containers().len(), 1);

    host.write("shared/mended", "");
    host.apply(&stack);
    assert_eq!(host.row("logs")["restarts"], 1);
}

fn an_unhealthy_daemon_is_restarted() {
    let host = Host::started();
    let main = sh("main", &format!("rm -f /shared/sick; {IDLE}")).with(checked("[ ! -e /shared/sick ]"));
    host.apply(&json!({"daemons": {"logs": {"task": host.sharing([main])}}}));
    host.events.times(1, "health_status: healthy", "logs");
    host.write("shared/sick", "");
    host.row_when("logs", |row| row["restarts"] == 1 && row["ready"] == true);
    assert!(host.log().contains("is unhealthy"));
    assert_eq!(host.events.most_at_once("logs"), 1);
}

fn a_changed_daemon_is_replaced_old_before_new() {
    let host = Host::started();
    let main = sh("main", &format!("cat /conf; {SLOW_TO_STOP}"));
    let logs = task([main.with(json!({"mountPoints": [{"sourceVolume": "conf", "containerPath": "/conf"}]}))])
        .with(json!({"volumes": [{"name": "conf", "host": {"sourcePath": "logs.conf"}}]}));
    let stack = json!({"daemons": {"logs": {"task": logs}}, "services": {"web": idle()}});
    host.write("logs.conf", "one\n");
    host.apply(&stack);
    assert_eq!(host.apply(&stack).stdout, "daemon logs unchanged\nservice web unchanged\n");
    host.write("logs.conf", "two\n");
    assert_eq!(host.apply(&stack).stdout, "daemon logs changed\nservice web unchanged\n");

    assert_eq!(host.ok(&["logs", "logs"]).stdout, "two\n");
    assert_eq!(host.events.times(2, "start", "logs").len(), 2);
    assert_eq!((host.events.most_at_once("logs"), host.events.count("kill", "web")), (1, 0));
}

fn a_daemon_serves_on_until_its_new_image_can_be_pulled() {
    let registry = Registry::start();
    let host = Host::started();
    let quick = json!({"restart": {"delay": "100ms", "maxDelay": "500ms"}});
    host.apply(&json!({"daemons": {"logs": idle().with(quick.clone())}}));
    registry.set_open(false);
    let new = runs(sh("main", IDLE).with(json!({"image": registry.image})))
        .with(quick)
        .with(json!({"rollout": {"rollback": false}}));
    host.try_apply(&json!({"daemons": {"logs": new}}), &[]).exits(1).says("closed for the day");
    let old = host.row("logs");
    assert_eq!((&old["ready"], host.events.count("kill", "logs")), (&json!(true), 0));
    registry.set_open(true);
    host.row_when("logs", |row| row["ready"] == true && runtime_id(row) != runtime_id(&old));
}

fn a_needed_daemon_stops_only_by_force_and_stays_stopped() {
    let mut host = Host::started();
    let stack = json!({"daemons": {"logs": idle()}, "services": {"web": runs(sh("main", SLOW_TO_STOP))}});
    host.apply(&stack);
    host.call(&["stop", "logs"]).exits(1).says("is needed by web");
    host.call(&["remove", "logs"]).exits(1).says("--force");
    host.call(&["stop", "log"]).exits(2).says("did you mean \"logs\"?");
    host.ok(&["stop", "logs", "--force"]);
    host.start();
    assert_eq!((text(&host.row("logs")["state"]), text(&host.row("web")["state"])), ("stopped", "running"));
    assert_eq!(host.apply(&stack).stdout, "daemon logs started\nservice web unchanged\n");

    host.ok(&["remove", "test"]);
    assert!(host.events.times(1, "die", "web")[0] < host.events.times(2, "kill", "logs")[1]);
    assert_eq!((host.containers(), host.ok(&["ps", "--all", "--json"]).json()), (vec![], json!([])));
    until("the network is gone", || host.owned(&["network", "ls"]).is_empty());
}

fn a_daemon_does_not_queue_behind_tasks() {
    let ((host, proxy), count) = (Host::behind_proxy(), 50 * std::thread::available_parallelism().unwrap().get());
    proxy.on("-crowd-", Reply::Hold);
    let crowd = json!({"crowd": idle().with(json!({"count": count}))});
    host.apply_detached(&json!({"daemons": {"logs": idle()}, "services": crowd}));
    proxy.await_call("-crowd-");
    docker(&["kill", &runtime_id(&host.row("logs"))]);
    host.row_when("logs", |row| row["restarts"] == 1 && row["ready"] == true);
    assert!(proxy.count("-crowd-") < count, "the creates of all tasks went first");
}
