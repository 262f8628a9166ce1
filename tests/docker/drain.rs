//! The drain: tasks first, daemons last, and no line lost between them.

use crate::kit::proxy::Reply;
use crate::kit::*;

tests![
    the_log_daemon_outlives_every_task_and_has_every_line,
    so_it_does_if_the_agent_is_killed_in_mid_drain,
    so_it_does_if_it_dies_in_mid_drain,
    daemons_stop_in_reverse_order_and_side_by_side_where_they_can,
    a_drain_lasts_until_resume,
    at_its_deadline_a_drain_kills_still_in_order,
    daemons_wait_for_a_tasks_exit_and_not_for_its_teardown,
    a_daemon_waits_for_a_later_daemons_exit_and_not_for_its_teardown,
    daemons_wait_for_the_teardown_of_a_task_that_has_volumes,
];

/// A sink, and a service's task and a one-off that print numbered lines to it until they are killed. Each also notes
/// every number in a file just after printing it, so the test knows what was printed without trusting any log.
fn chatty_host(stop_timeouts: [u32; 2]) -> Host {
    let host = Host::started();
    let chatty = |tag: &str, stop_timeout: u32| {
        let script = format!(
            "trap '' TERM; n=0; while :; do n=$((n+1)); echo $n; echo $n >>/shared/{tag}.printed; sleep 0.01; done"
        );
        host.sharing([sh("main", &script).with(host.logs_to_sink(tag)).with(json!({"stopTimeout": stop_timeout}))])
    };
    host.apply(
        &json!({"daemons": {"logs": host.sink()}, "services": {"web": {"task": chatty("web", stop_timeouts[0])}}}),
    );
    host.run_detached("job", &chatty("job", stop_timeouts[1]));
    until("both are logging", || !host.read("shared/web.log").is_empty() && !host.read("shared/job.log").is_empty());
    host
}

#[track_caller]
fn assert_no_line_is_lost(host: &Host) {
    for tag in ["web", "job"] {
        let (printed, collected) =
            (host.read(&format!("shared/{tag}.printed")), host.read(&format!("shared/{tag}.log")));
        // The kill can fall between printing a line and noting it.
        let (count, extra) =
            (printed.lines().count(), collected.strip_prefix(&printed).map(|rest| rest.lines().count()));
        assert!(
            matches!(extra, Some(0 | 1)),
            "{tag} printed {count} lines; the sink has {}",
            collected.lines().count()
        );
        assert_eq!(host.row(tag)["containers"][0]["exitCode"], 137);
        let signalled = host.events.times(1, "die", "logs").into_iter().chain(host.events.times(1, "kill", "logs"));
        assert!(signalled.max() > host.events.times(1, "die", tag).pop());
    }
    assert!(host.running().is_empty());
}

fn the_log_daemon_outlives_every_task_and_has_every_line() {
    let host = chatty_host([2, 4]);
    host.ok(&["drain"]).says("stops after");
    assert_no_line_is_lost(&host);
    host.events.assert_order(&["die web", "kill logs"]);
    host.events.assert_order(&["die job", "kill logs"]);
    until("the network is gone", || host.owned(&["network", "ls"]).is_empty());
}

fn so_it_does_if_the_agent_is_killed_in_mid_drain() {
    let mut host = chatty_host([6, 3]);
    let drain = host.spawn(&["drain"]);
    for (action, who) in [("kill", "web"), ("die", "job")] {
        host.events.times(1, action, who);
        host.start();
    }
    drain.finish().exits(0);
    assert_no_line_is_lost(&host);
    host.events.assert_order(&["die web", "kill logs"]);
    host.events.assert_order(&["die job", "kill logs"]);
    assert_eq!(["logs", "web", "job"].map(|name| host.events.count("create", name)), [1; 3]);
}

fn so_it_does_if_it_dies_in_mid_drain() {
    let host = chatty_host([12, 12]);
    let drain = host.spawn(&["drain"]);
    host.events.times(1, "kill", "web");
    docker(&["stop", &runtime_id(&host.row("logs"))]);
    drain.finish().exits(0);
    assert_no_line_is_lost(&host);
    assert_eq!((host.events.times(2, "start", "logs").len(), host.events.most_at_once("logs")), (2, 1));
}

fn daemons_stop_in_reverse_order_and_side_by_side_where_they_can() {
    let host = Host::started();
    let waits_for_the_other = |own: &str, other: &str| {
        let script = format!(
            "trap ': >/shared/{own}; until [ -e /shared/{other} ]; do sleep 0.1; done; exit 0' TERM; while :; do sleep 0.1; done"
        );
        json!({"task": host.sharing([sh("main", &script)]), "after": ["base"], "required": false})
    };
    let daemons = json!({"base": idle(), "left": waits_for_the_other("left", "right"), "right": waits_for_the_other("right", "left")});
    host.apply(&json!({"daemons": daemons, "services": {"web": runs(sh("main", SLOW_TO_STOP))}}));
    host.ok(&["drain"]);
    for side in ["left", "right"] {
        host.events.assert_order(&["die web", &format!("kill {side}"), &format!("die {side}"), "kill base"]);
        assert_eq!(host.row(side)["containers"][0]["exitCode"], 0);
    }
}

fn a_drain_lasts_until_resume() {
    let mut host = Host::started();
    let stack = json!({"daemons": {"logs": idle()}, "services": {"web": idle()}});
    host.apply(&stack);
    host.ok(&["drain"]);
    host.start();
    host.run("job", &task([sh("main", "")])).exits(125).says("longshore resume");
    host.power_off();
    host.start();
    host.try_apply(&stack, &[]).exits(1).says("longshore resume");
    until("the drain is seen to have lasted", || host.status()["drain"]["state"] == "drained");
    assert_eq!(host.containers().len(), 2);

    host.ok(&["resume"]);
    host.ready("web");
    assert!(host.events.times(2, "start", "logs")[1] < host.events.times(2, "create", "web")[1]);
    assert_eq!(host.events.count("start", "logs"), 2);
}

fn at_its_deadline_a_drain_kills_still_in_order() {
    let host = Host::started();
    let web = runs(sh("main", IGNORES_SIGTERM).with(json!({"stopTimeout": 600})));
    host.apply(&json!({"daemons": {"logs": runs(sh("main", SLOW_TO_STOP))}, "services": {"web": web}}));
    host.call(&["drain", "--deadline", "1s"]).exits(4).says("killed at the deadline: web");
    host.events.assert_order(&["die web", "kill logs"]);
    assert_eq!(["web", "logs"].map(|name| host.row(name)["containers"][0]["exitCode"].take()), [137, 0]);
}

fn daemons_wait_for_a_tasks_exit_and_not_for_its_teardown() {
    let (host, proxy) = Host::behind_proxy();
    host.apply(&json!({"daemons": {"logs": idle()}, "services": {"web": idle()}}));
    proxy.on(&format!("{}/json", runtime_id(&host.row("web"))), Reply::Hold);
    let drain = host.spawn(&["drain"]);
    host.events.assert_order(&["die web", "kill logs"]);
    let (web, remaining) = (host.row("web"), host.status()["drain"]["remaining"].to_string());
    assert!(web["state"] == "stopped" && remaining.contains("web"), "{web} {remaining}");

    proxy.heal();
    drain.finish().exits(0);
    assert_eq!(host.row("web")["stoppedAt"], web["stoppedAt"]);
    assert!(text(&web["stoppedAt"]) <= text(&host.row("logs")["stoppingAt"]));
    assert!(host.running().is_empty());
    until("the network is gone", || host.owned(&["network", "ls"]).is_empty());
}

fn a_daemon_waits_for_a_later_daemons_exit_and_not_for_its_teardown() {
    let (host, proxy) = Host::behind_proxy();
    host.apply(&json!({"daemons": {"logs": idle(), "mesh": idle().with(json!({"after": ["logs"]}))}}));
    proxy.on(&format!("{}/json", runtime_id(&host.row("mesh"))), Reply::Hold);
    let drain = host.spawn(&["drain"]);
    host.events.assert_order(&["die mesh", "kill logs", "die logs"]);
    assert_eq!(host.status()["drain"]["state"], "draining");
    proxy.heal();
    drain.finish().exits(0);
    assert!(host.running().is_empty());
}

fn daemons_wait_for_the_teardown_of_a_task_that_has_volumes() {
    let (host, proxy) = Host::behind_proxy();
    host.apply(&json!({"daemons": {"logs": idle()}, "services": {"web": {"task": host.sharing([sh("main", IDLE)])}}}));
    proxy.on(&format!("{}/json", runtime_id(&host.row("web"))), Reply::Hold);
    let drain = host.spawn(&["drain"]);
    until("its exit is announced", || host.row("web")["containers"][0]["state"] == "stopped");
    assert_eq!(["web", "logs"].map(|name| host.row(name)["state"].take()), ["stopping", "running"]);
    proxy.heal();
    drain.finish().exits(0);
}
