//! `up`, with the quick start.

use rustix::process::Signal;

use crate::kit::*;

tests![the_quick_start_runs_drains_on_ctrl_c_and_resumes, a_second_ctrl_c_forces, an_operators_drain_outlasts_up];

fn the_quick_start_runs_drains_on_ctrl_c_and_resumes() {
    let host = Host::new();
    host.copy_example("quickstart", "/run/longshore-quickstart");
    for round in 1..=2 {
        let up = host.spawn(&["up", "."]);
        until("the sink gets a line", || up.stdout().contains("received from web: tick 1"));
        up.signal(Signal::INT);
        let shown = up.finish().exits(0).says("Drained.").stdout;
        assert!(shown.contains("received from web: this is the last line"), "{shown}");
        assert!(host.events.times(round, "die", "web").pop() < host.events.times(round, "kill", "logs").pop());
        assert!(host.running().is_empty());
    }
}

fn a_second_ctrl_c_forces() {
    let host = Host::new();
    let web = runs(sh("main", &format!("echo up; {IGNORES_SIGTERM}")).with(json!({"stopTimeout": 600})));
    host.write("longshore.json", json!({"daemons": {"logs": idle()}, "services": {"web": web}}));
    let up = host.spawn(&["up", "."]);
    until("it runs", || up.stdout().contains("| up"));
    up.signal(Signal::INT);
    host.events.times(1, "kill", "web");
    up.signal(Signal::INT);
    up.finish().exits(4).says("killed at the deadline: web");
    host.events.assert_order(&["die web", "kill logs"]);
}

fn an_operators_drain_outlasts_up() {
    let mut host = Host::started();
    host.ok(&["drain"]);
    host.kill();
    host.write("longshore.json", json!({"services": {"web": idle()}}));
    let up = host.spawn(&["up", "."]);
    until("it says why it waits", || up.stderr().contains("waiting for `longshore resume`"));
    assert!(host.containers().is_empty());
    host.ok(&["resume"]);
    host.ready("web");
    up.signal(Signal::TERM);
    up.finish().exits(0);
    assert_eq!(host.running().len(), 1);
}
