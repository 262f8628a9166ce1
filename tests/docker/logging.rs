//! Docker's real `fluentd` driver, and a collector that is late, dead or paused.

use crate::kit::*;

tests![
    a_start_is_retried_until_its_collector_listens,
    a_sidecar_collector_gets_the_last_line,
    by_default_a_paused_collector_does_not_stop_the_application,
];

fn a_start_is_retried_until_its_collector_listens() {
    let host = Host::started();
    let run = host.spawn_run("job", &task([sh("main", "echo hello").with(host.logs_to_sink("job"))]), &[]);
    until("it says what it waits for", || run.stderr().contains("waits for its log collector"));
    host.apply(&json!({"daemons": {"logs": host.sink()}}));
    run.finish().exits(0);
    until("the sink has the line", || host.read("shared/job.log") == "hello\n");
}

fn a_sidecar_collector_gets_the_last_line() {
    let host = Host::started();
    let script = "trap 'sleep 1; echo last; exit 0' TERM; echo first; while :; do sleep 0.1; done";
    let app = sh("app", script).with(host.logs_to_sink("app")).with(after("sink", "HEALTHY"));
    host.run_detached("job", &host.sharing([host.sink()["task"]["containerDefinitions"][0].take(), app]));
    until("it logs", || host.read("shared/app.log") == "first\n");
    host.ok(&["stop", "job"]);
    assert_eq!(host.read("shared/app.log"), "first\nlast\n");
}

fn by_default_a_paused_collector_does_not_stop_the_application() {
    let host = Host::started();
    let mut logging = host.logs_to_sink("web");
    logging["logConfiguration"]["options"].as_object_mut().unwrap().remove("mode");
    // Far more than a socket and a pipe can hold.
    let script = format!("until [ -e /shared/go ]; do sleep 0.1; done; seq 50000; : >/shared/done; {IDLE}");
    let mut sink = host.sink();
    sink["task"]["containerDefinitions"][0]["healthCheck"].take();
    host.apply(&json!({"daemons": {"logs": sink}, "services": {"web": {"task": host.sharing([sh("main", &script).with(logging)])}}}));

    let logs = runtime_id(&host.row("logs"));
    docker(&["pause", &logs]);
    host.write("shared/go", "");
    until("the application is through", || host.shared("done").exists());
    let paused = host.row_when("logs", |row| row["ready"] == false);
    assert!(text(&paused["waiting"]["message"]).contains("paused"), "{paused}");
    docker(&["unpause", &logs]);
    host.ready("logs");
    until("the sink has caught up", || host.read("shared/web.log").lines().count() == 50_000);
}
