//! Restarts of the agent and of the host. Nothing is started twice, and nothing is forgotten.

use std::time::Duration;

use crate::kit::proxy::Reply;
use crate::kit::*;

tests![
    a_start_that_docker_has_cancelled_is_made_again,
    a_kill_on_each_create_and_start_doubles_nothing,
    stopping_the_agent_is_not_a_drain,
    what_happened_while_the_agent_was_away_is_found_out,
    after_a_reboot_things_come_back_in_order_and_no_one_off_runs_twice,
    two_agents_share_one_docker,
];

fn a_kill_on_each_create_and_start_doubles_nothing() {
    let names = ["logs", "proxy", "t1", "t2", "t3", "t4", "t5"];
    let mut host = Host::started();
    // Each task has a name of its own, so that any second container of a name is a double.
    let services: Value = names[2..].iter().map(|name| (*name, idle())).collect();
    host.apply_detached(
        &json!({"daemons": {"logs": idle(), "proxy": idle().with(json!({"after": ["logs"]}))}, "services": services}),
    );

    let mut answered = 0;
    let deadline = std::time::Instant::now() + WAIT_TIMEOUT;
    while answered < 2 * names.len() {
        assert!(std::time::Instant::now() < deadline, "stuck after {answered} events");
        let seen = host.events.all().iter().filter(|event| event.action == "create" || event.action == "start").count();
        if seen > answered {
            host.launch();
            answered += 1;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    host.start();

    let mut ids = names.map(|name| runtime_id(&host.ready(name)));
    ids.sort();
    assert_eq!((host.running(), host.containers()), (ids.to_vec(), ids.to_vec()));
    for name in names {
        assert_eq!(
            ["create", "start", "kill", "die"].map(|action| host.events.count(action, name)),
            [1, 1, 0, 0],
            "{name}"
        );
    }
}

fn stopping_the_agent_is_not_a_drain() {
    let mut host = Host::started();
    let sick = runs(sh("main", IDLE).with(checked("exit 1"))).with(json!({"required": false}));
    let daemons = json!({"well": runs(sh("main", IDLE).with(checked("exit 0"))), "sick": sick});
    host.apply_detached(&json!({"daemons": daemons, "services": {"web": idle()}}));
    host.ready("web");
    host.row_when("sick", |row| row["waiting"]["code"] == "health");
    let before = host.ok(&["ps", "--json"]).json();
    host.terminate().exits(0);
    host.call(&["ps"]).exits(3).says("no agent is running");
    assert_eq!(host.running().len(), 3);
    host.start();
    until("it shows what it did before", || host.ok(&["ps", "--json"]).json() == before);
    assert!(host.events.all().iter().all(|event| event.action != "kill"));
}

fn what_happened_while_the_agent_was_away_is_found_out() {
    let mut host = Host::started();
    host.apply(&json!({"daemons": {"logs": idle()}}));
    for name in ["kept", "removed"] {
        host.run_detached(name, &task([sh("main", IDLE)]));
    }
    host.run_detached("ended", &host.sharing([sh("main", "until [ -e /shared/go ]; do sleep 0.1; done; exit 6")]));
    let [logs, kept, removed, _] = ["logs", "kept", "removed", "ended"].map(|name| runtime_id(&host.ready(name)));
    host.kill();
    docker(&["rm", "--force", &removed, &logs]);
    host.write("shared/go", "");
    host.events.times(1, "die", "ended");
    host.start();

    assert_eq!(runtime_id(&host.ready("kept")), kept);
    assert_eq!(host.stopped("removed")["stopReason"]["code"], "vanished");
    assert_eq!(host.stopped("ended")["exitCode"], 6);
    assert_eq!(host.ready("logs")["restarts"], 1);
}

fn after_a_reboot_things_come_back_in_order_and_no_one_off_runs_twice() {
    let registry = registry::Registry::start();
    let mut host = Host::started();
    let web =
        sh("main", &format!("echo up; {IDLE}")).with(host.logs_to_sink("web")).with(json!({"image": registry.image}));
    let daemons = json!({"logs": host.sink(), "proxy": idle().with(json!({"after": ["logs"], "restart": "never"}))});
    host.apply(&json!({"daemons": daemons, "services": {"web": runs(web)}}));
    host.run("finished", &task([sh("main", "")])).exits(0);
    host.run_detached("cut-off", &task([sh("main", IDLE)]));
    host.ready("cut-off");
    registry.set_open(false);
    host.power_off();
    host.start();

    until("the service logs again", || host.read("shared/web.log") == "up\nup\n");
    let second = |action, name| host.events.times(2, action, name)[1];
    assert!(second("start", "logs") < second("create", "proxy") && second("start", "proxy") < second("create", "web"));
    let cut_off = host.stopped("cut-off");
    assert_eq!(
        (text(&cut_off["stopReason"]["code"]), &cut_off["containers"][0]["exitCode"]),
        ("rebooted", &Value::Null)
    );
    assert_eq!(host.row("finished")["exitCode"], 0);
    assert_eq!(
        (["finished", "cut-off"].map(|name| host.events.count("start", name)), host.running().len()),
        ([1, 1], 3)
    );
}

fn two_agents_share_one_docker() {
    let (one, other) = (Host::started(), Host::started());
    let stack = json!({"daemons": {"logs": idle()}});
    one.apply(&stack);
    other.apply(&stack);
    one.ok(&["drain"]);
    assert_eq!((one.running().len(), other.running().len()), (0, 1));
}

/// From version 24 on, Docker cancels a start whose caller has gone, and stores that as the container's error.
fn a_start_that_docker_has_cancelled_is_made_again() {
    let (mut host, proxy) = Host::behind_proxy();
    proxy.on("/start", Reply::Begin(String::new()));
    host.run_detached("job", &task([sh("main", "exit 5")]));
    proxy.await_call("/start");
    let id = host.containers().remove(0);
    host.kill();
    proxy.heal();
    proxy.rewrite(&format!("{id}/json"), |body| body.replace(r#""Error":"""#, r#""Error":"context canceled""#));
    host.start();
    assert_eq!((&host.stopped("job")["exitCode"], host.events.times(1, "start", "job").len()), (&json!(5), 1));
}
