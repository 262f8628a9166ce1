//! Metrics and health, and the limits of the API.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::kit::*;

tests![
    metrics_count_what_happened_and_promtool_accepts_them,
    a_client_that_stalls_or_sends_too_much_holds_nothing_up,
    a_log_that_nobody_reads_holds_nothing_up
];

fn promtool(args: &[&str], input: &std::path::Path) {
    let output = Command::new("promtool").args(args).stdin(std::fs::File::open(input).unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn metrics_count_what_happened_and_promtool_accepts_them() {
    let port = http::free_port();
    let host = Host::new().configured(&format!("[metrics]\nlisten = \"127.0.0.1:{port}\""));
    let stubborn = runs(sh("main", IGNORES_SIGTERM).with(json!({"stopTimeout": 1, "memory": 32})));
    let backup = idle().with(json!({"schedule": "cron(0 0 1 1 ? 2100)"}));
    host.apply(&json!({"daemons": {"logs": idle()}, "services": {"web": stubborn}, "jobs": {"backup": backup}}));
    docker(&["kill", &runtime_id(&host.row("logs"))]);
    let id = host.row_when("logs", |row| row["restarts"] == 1 && row["ready"] == true)["id"].take();
    host.run_hog(&[]);
    let running = http::get(port, "/metrics").1;
    assert_eq!([http::get(port, "/readyz").0, http::get(port, "/api/v1/status").0], [200, 404]);
    host.ok(&["drain"]);
    assert_eq!(
        (http::get(port, "/healthz").0, http::get(port, "/readyz")),
        (200, (503, "the host is drained\n".to_owned()))
    );

    let all = http::get(port, "/metrics").1;
    for (scrape, line) in [
        (&running, r#"tasks{kind="service",state="running"} 1"#),
        (&running, r#"daemon_ready{name="logs"} 1"#),
        (&running, "reserved_memory_bytes 33554432"),
        (&running, r#"restarts_total{kind="daemon",name="logs"} 1"#),
        (&running, r#"oom_kills_total{kind="task",name="hog"} 1"#),
        (&running, r#"forced_kills_total{kind="service",name="web"} 0"#),
        (&all, r#"forced_kills_total{kind="service",name="web"} 1"#),
        (&all, r#"docker_calls_total{call="create",result="ok"} 5"#),
        (&all, r#"start_duration_seconds_count{kind="daemon"} 2"#),
        (&all, "drain_duration_seconds_count 1"),
        (&all, "restore_duration_seconds_count 1"),
        (&all, "store_errors_total 0"),
    ] {
        assert!(scrape.contains(&format!("\nlongshore_{line}\n")), "{line}: {scrape}");
    }
    assert!(!all.contains(text(&id)) && all.contains(r#"mailbox_delay_seconds_count{actor="worker"}"#));
    host.write("metrics", &all);
    promtool(&["check", "metrics"], &host.path("metrics"));
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yml");
    promtool(&["check", "rules", rules], rules.as_ref());
    let rules = std::fs::read_to_string(rules).unwrap();
    // This host has no certificate, so `certificates.rs` checks those metrics.
    let is_metric = |word: &&str| word.starts_with("longshore_") && !word.starts_with("longshore_certificate_");
    for metric in rules.split([' ', '(', '[', '\n']).filter(is_metric) {
        assert!(running.contains(&format!("# TYPE {metric} ")), "an alert is on {metric}");
    }
    host.ok(&["remove", "web", "hog"]);
    let left = http::get(port, "/metrics").1;
    assert!(
        left.contains(r#"name="logs""#) && !left.contains(r#"name="web""#) && !left.contains(r#"name="hog""#),
        "{left}"
    );
}

fn a_client_that_stalls_or_sends_too_much_holds_nothing_up() {
    let host = Host::started();
    host.apply(&json!({"services": {"web": runs(sh("main", &format!("seq 200000; {IDLE}")))}}));
    let send = |request: &str| {
        let mut socket = UnixStream::connect(host.path("state/api.sock")).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).and_then(|()| socket.write_all(request.as_bytes())).unwrap();
        socket
    };
    let answer = |mut socket: UnixStream| {
        let mut text = String::new();
        socket.read_to_string(&mut text).map(|_| text).unwrap()
    };
    let post = |length: u64| send(&format!("POST /api/v1/apply HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{{"));
    let unread = ["logs?follow=true", "watch", "events?follow=true", "trace?follow=true"];
    let _unread = unread.map(|route| send(&format!("GET /api/v1/{route} HTTP/1.1\r\n\r\n")));
    let _unfinished = (send("GET /api/v1/sta"), post(100));

    assert!(answer(post(1 << 40)).starts_with("HTTP/1.1 413"));
    host.run("job", &task([sh("main", "exit 3")])).exits(3);
    host.ok(&["drain"]);
}

fn a_log_that_nobody_reads_holds_nothing_up() {
    let (mut host, port) = (Host::new(), http::free_port());
    assert!(Command::new("mkfifo").arg(host.path("log")).status().unwrap().success());
    host.launcher = ["sh", "-c", r#"[ "$1" = agent ] && exec 2<>log; exec "$0" "$@""#].map(String::from).into();
    host.environment.insert("RUST_LOG", "trace".to_owned());
    let mut host = host.configured(&format!("[metrics]\nlisten = \"127.0.0.1:{port}\""));
    host.apply(&json!({"services": {"web": idle()}}));
    // Each scrape of the health is a message to the engine, and each message a line of this log.
    until("lines are dropped", || {
        (0..200).for_each(|_| assert_eq!(http::get(port, "/healthz").0, 200));
        !http::get(port, "/metrics").1.contains("\nlongshore_log_lines_dropped_total 0\n")
    });
    docker(&["kill", &runtime_id(&host.row("web"))]);
    host.row_when("web", |row| row["restarts"] == 1 && row["ready"] == true);
    host.terminate().exits(0);
}
