//! What the systemd units depend on: notifications, the watchdog and the drain at shutdown.

use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::kit::proxy::{Proxy, Reply};
use crate::kit::*;

tests![
    the_agent_exits_without_docker_says_when_it_is_ready_and_feeds_the_watchdog,
    a_shutdown_drains_in_order_and_ends_at_the_next_boot,
    a_shutdown_takes_over_from_an_agent_that_is_dead_or_dies,
    a_shutdown_keeps_time_for_the_daemons,
    an_operators_drain_outlasts_a_shutdown,
];

fn the_agent_exits_without_docker_says_when_it_is_ready_and_feeds_the_watchdog() {
    let mut host = Host::new();
    let (systemd, proxy) = (UnixDatagram::bind(host.path("notify")).unwrap(), Proxy::start(&host.path("docker.sock")));
    systemd.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let next = || {
        let mut buffer = [0; 1024];
        let length = systemd.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    };
    proxy.on("", Reply::Cut);
    host.environment.insert("DOCKER_HOST", format!("unix://{}", host.path("docker.sock").display()));
    host.environment
        .extend([("NOTIFY_SOCKET", host.path("notify").display().to_string()), ("WATCHDOG_USEC", "300000".to_owned())]);
    host.launcher = ["sh", "-c", "WATCHDOG_PID=$$ exec \"$0\" \"$@\""].map(String::from).into();
    // The unit has Restart=always, so systemd starts an agent again that exits with 1.
    host.call(&["agent"]).exits(1).says("cannot reach Docker");
    proxy.heal();
    host.launch();
    assert!(next().starts_with("READY=1"));
    host.ok(&["status"]);
    assert!([next(), next()].iter().all(|said| said.starts_with("WATCHDOG=1")));
    assert!(host.ok(&["trace"]).stdout.contains("Ping"));
}

fn with_work(script: &str) -> Host {
    let host = Host::started();
    host.apply(&json!({"daemons": {"logs": runs(sh("main", SLOW_TO_STOP).with(json!({"stopTimeout": 4})))}, "services": {"web": runs(sh("main", script))}}));
    host
}

fn a_shutdown_drains_in_order_and_ends_at_the_next_boot() {
    let mut host = with_work(SLOW_TO_STOP);
    host.ok(&["shutdown"]);
    host.events.assert_order(&["die web", "kill logs", "die logs"]);
    host.start();
    assert_eq!((text(&host.status()["drain"]["cause"]), host.running().len()), ("shutdown", 0));
    host.power_off();
    host.start();
    host.ready("web");
}

fn a_shutdown_takes_over_from_an_agent_that_is_dead_or_dies() {
    for dies_first in [true, false] {
        let mut host = with_work(
            "trap 'until [ -e /go ]; do sleep 0.1; done; exit 0' TERM; while :; do sleep 1000 & wait $!; done",
        );
        let web = runtime_id(&host.row("web"));
        host.signal(if dies_first { Signal::KILL } else { Signal::CONT });
        let shutdown = host.spawn(&["shutdown"]);
        host.events.times(1, "kill", "web");
        host.kill();
        docker(&["exec", "--detach", &web, "mkdir", "/go"]);
        shutdown.finish().exits(0).says("this command does its work");
        host.events.assert_order(&["die web", "kill logs", "die logs"]);
    }
}

fn a_shutdown_keeps_time_for_the_daemons() {
    let host = with_work(IGNORES_SIGTERM);
    host.call(&["shutdown", "--set", "shutdown.budget=16s"]).exits(4).says("killed at the deadline: web");
    assert_eq!(["web", "logs"].map(|name| host.row(name)["containers"][0]["exitCode"].take()), [137, 0]);
}

fn an_operators_drain_outlasts_a_shutdown() {
    let mut host = with_work(IDLE);
    host.ok(&["drain", "--keep-daemons"]);
    host.ok(&["shutdown"]);
    assert_eq!(host.running().len(), 0);
    host.power_off();
    host.start();
    host.ready("logs");
    assert_eq!((text(&host.status()["drain"]["cause"]), host.running().len()), ("operator", 1));
}
