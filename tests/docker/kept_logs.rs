//! The output of containers that have been removed, and `notify.command`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::kit::proxy::Reply;
use crate::kit::*;

tests![
    every_flag_shows_the_same_after_the_container_is_gone,
    a_kill_during_the_copy_or_before_the_removal_loses_and_doubles_nothing,
    a_log_that_cannot_be_read_is_removed_all_the_same,
    a_missing_beginning_is_told,
    the_command_is_told_of_each_kind_of_failure,
];

fn every_flag_shows_the_same_after_the_container_is_gone() {
    let mut host = Host::started();
    let script = r"echo one; sleep 0.1; echo two >&2; sleep 0.1; printf '\377%040000d\n' 3; printf 'four\nfive\nend'";
    let id = host.run_detached("job", &task([sh("main", script).with(logs_to("local", json!({})))]));
    host.stopped("job");
    let second = host.ok(&["logs", "-t", "job"]).stderr.split_once(' ').unwrap().0.to_owned();
    let flags: [&[&str]; 9] = [
        &["job"],
        &[&id[..6], "--json"],
        &["job", "-t", "--previous"],
        &["job", "--tail", "2"],
        &["job", "--since", &second],
        &["job", "--until", &second],
        &["job", "--follow"],
        &["job", "--all", "--container", "main"],
        &["--since", "1h"],
    ];
    let read = |host: &Host| flags.map(|flags| host.ok(&[&["logs"], flags].concat())).map(|it| (it.stdout, it.stderr));
    let before = read(&host);
    assert!(before[1].0.contains("\"base64\":\"/zAw") && before[5].0 == "one\n");
    host.ok(&["remove", "job"]);
    host.start();
    assert!(host.containers().is_empty());
    for ((flags, before), after) in flags.iter().zip(before).zip(read(&host)) {
        assert!(before == after, "{flags:?}");
    }

    let mode = |name: &str| fs::metadata(host.path(name)).unwrap().mode() & 0o777;
    assert_eq!((mode("state/kept-logs"), mode(&format!("state/kept-logs/{id}_1_0.log"))), (0o700, 0o600));
    let host = host.configured("[logs]\nmax_age = \"1ms\"");
    host.call(&["logs", &id]).exits(2).says("is no longer kept");
    until("the file is deleted", || fs::read_dir(host.path("state/kept-logs")).unwrap().count() == 0);
}

fn a_kill_during_the_copy_or_before_the_removal_loses_and_doubles_nothing() {
    let (mut host, proxy) = Host::behind_proxy();
    for (family, call) in [("copying", "/logs?"), ("removing", "DELETE ")] {
        host.run(family, &task([sh("main", "seq 1000")])).exits(0);
        let calls = proxy.count(call);
        proxy.on(call, Reply::Begin(String::new()));
        host.ok(&["remove", family, "--detach"]);
        until("the call is made", || proxy.count(call) > calls);
        host.kill();
        proxy.heal();
        host.start();
        until("the task is forgotten", || host.rows(family).is_empty());
        assert_eq!(host.ok(&["logs", family, "--all"]).stdout, numbers(1..=1000));
    }
}

fn a_log_that_cannot_be_read_is_removed_all_the_same() {
    let (host, proxy) = Host::behind_proxy();
    host.run("silent", &task([sh("main", "echo one").with(logs_to("none", json!({})))])).exits(0);
    host.ok(&["remove", "silent"]);
    host.run("cut", &task([sh("main", "echo one")])).exits(0);
    proxy.on("/logs?", Reply::Cut);
    host.ok(&["remove", "cut"]);
    assert!(host.containers().is_empty());
    for family in ["silent", "cut"] {
        host.call(&["logs", family]).exits(1).says("could not be kept when the container was removed");
    }
}

fn a_missing_beginning_is_told() {
    let host = Host::new().configured("[logs]\nmax_size = \"1MiB\"");
    let rotated = sh("main", "seq 1000").with(logs_to("json-file", json!({"max-size": "5k", "max-file": "2"})));
    host.run("rotated", &task([rotated])).exits(0);
    host.run("large", &task([sh("main", "seq 20000")])).exits(0);
    assert_eq!(host.ok(&["logs", "large"]).stderr, "");
    // Only root can see the files of Docker's logs.
    let rotation = if rustix::process::geteuid().is_root() { "Docker has rotated its log" } else { "" };
    host.ok(&["logs", "rotated"]).says(rotation);

    host.ok(&["remove", "rotated", "large"]);
    for (family, last, cause) in [("rotated", 1_000, rotation), ("large", 20_000, "too large to keep whole")] {
        let shown = host.ok(&["logs", family]);
        let count = shown.stdout.lines().count();
        assert!((50..last).contains(&count) && shown.stdout == numbers(last + 1 - count..=last), "{count} lines");
        assert!(shown.stderr.contains(cause), "{}", shown.stderr);
        assert_eq!(host.ok(&["logs", family, "--tail", "1"]).stderr, "");
    }
}

fn the_command_is_told_of_each_kind_of_failure() {
    let host = Host::new().configured(r#"notify.command = ["sh", "-c", "cat >>told"]"#);
    let service = |script| runs(sh("main", script));
    host.apply(&json!({"services": {"web": service(IDLE)}}));
    host.try_apply(&json!({"services": {"web": service("echo broken; exit 7")}}), &[]).exits(1);
    host.apply_detached(&json!({"jobs": {"migrate": runs(sh("main", "exit 3"))}}));
    until("two are told", || host.read("told").lines().count() == 2);
    let flaky = service("exit 5").with(json!({"restart": {"delay": "100ms"}}));
    host.apply_detached(&json!({"daemons": {"flaky": flaky}}));
    host.events.times(5, "die", "flaky");
    until("the loop is told", || host.read("told").lines().count() > 2);

    let told = json_lines(&host.read("told"));
    let summary: Value = told.iter().map(|it| json!([it["event"], it["name"], it["exitCode"]])).collect();
    assert_eq!(
        summary,
        json!([["rolled-back", "web", null], ["job-failed", "migrate", 3], ["crash-loop", "flaky", 5]])
    );
    assert!(text(&told[0]["message"]).contains("code 7"), "{}", told[0]);
    assert!(host.ok(&["logs", "web", "--all"]).stdout.matches("| broken\n").count() >= 2);
    host.ok(&["logs", text(&told[2]["task"])]);

    assert_eq!(host.finding(&["--config", "config.toml"], "notify").level, "ok");
    assert_eq!(host.finding(&["--set", r#"notify.command=["./absent"]"#], "notify").level, "warning");
}
