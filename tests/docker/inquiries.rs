//! `why`, `describe`, `events`, `logs` and `wait`.

use crate::kit::*;

tests![
    why_follows_the_chain_through_a_volume_to_a_driver_that_crashes,
    describe_tells_of_exit_codes_and_a_lack_of_memory,
    events_are_followed_and_resumed_across_kills_with_none_lost_or_repeated,
    logs_reach_back_to_the_previous_run,
    wait_ends_with_a_task_or_a_timeout,
    no_text_steers_the_terminal_and_a_closed_pipe_ends_quietly,
];

fn why_follows_the_chain_through_a_volume_to_a_driver_that_crashes() {
    let host = Host::started();
    assert!(host.ok(&["why"]).stdout.starts_with("Nothing waits"));
    let disks = runs(sh("main", "echo starting; echo no such disk; exit 1"))
        .with(json!({"csi": "both", "restart": {"delay": "1s"}}));
    let mounted = sh("main", IDLE).with(json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]}));
    let web =
        json!({"task": task([mounted]).with(json!({"volumes": [{"name": "data"}]})), "volumes": {"data": "pgdata"}});
    host.apply_detached(&json!({"daemons": {"disks": disks}, "services": {"web": web}, "volumes": {"pgdata": {"driver": "disks", "size": "1MiB"}}}));
    let why = eventually("it has failed often", || {
        Some(host.ok(&["why", "web"]).stdout).filter(|it| it.contains("times and restarts"))
    });
    let chain = "web waits for volume pgdata, which waits for driver disks, which exited 1 ";
    assert!(why.starts_with(chain) && why.ends_with("s; its last line was \"no such disk\".\n"), "{why}");
    assert_eq!(host.ok(&["why", "--json", "pgdata"]).json()[0]["chain"], json!(["volume pgdata", "driver disks"]));
}

fn describe_tells_of_exit_codes_and_a_lack_of_memory() {
    let host = Host::started();
    host.run_hog(&[non_essential(sh("side", IDLE))]);
    let shown = host.ok(&["describe", "hog"]).stdout;
    for expected in
        ["main: stopped, exit code 137, OOM-killed", "timeline", "container main exited with code 137: it ran out"]
    {
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
    host.call(&["describe", "hug"]).exits(2).says("did you mean \"hog\"?");
}

fn events_are_followed_and_resumed_across_kills_with_none_lost_or_repeated() {
    let mut host = Host::started();
    let follower = host.spawn(&["events", "--follow", "--json"]);
    host.apply(&json!({"daemons": {"logs": idle()}}));
    let cursor = json_lines(&host.ok(&["events", "--json"]).stdout).pop().unwrap()["cursor"].to_string();
    host.kill();
    docker(&["kill", &host.running()[0]]);
    host.start();
    host.row_when("logs", |row| row["restarts"] == 1 && row["ready"] == true);
    host.start();
    host.ok(&["remove", "logs"]);

    let later = json_lines(&host.ok(&["events", "logs", "--json", "--after", &cursor]).stdout);
    let mut kinds: Vec<_> = later.iter().map(|event| text(&event["event"])).collect();
    kinds.retain(|event| *event != "waiting");
    assert_eq!(
        kinds,
        ["exited", "stopped", "restarting", "started", "ready", "stopping", "exited", "stopped", "removed"]
    );
    assert_eq!(later[0]["exitCode"], 137);
    let all = host.ok(&["events", "--json"]).stdout;
    until("the follower has them all, once", || follower.stdout() == all);
    host.call(&["events", "--after", "9999"]).exits(2);
}

fn logs_reach_back_to_the_previous_run() {
    let host = Host::started();
    let script = format!("cat /shared/word; {IDLE}");
    host.write("shared/word", "first\n");
    host.apply(&json!({"daemons": {"logs": {"task": host.sharing([sh("main", &script)])}}}));
    host.call(&["logs", "--previous", "logs"]).exits(2).says("no earlier run");
    host.write("shared/word", "second\n");
    let between = humantime::format_rfc3339_nanos(std::time::SystemTime::now()).to_string();
    host.ok(&["restart", "logs"]);
    let shown = |flags: &[&str]| host.ok(&[&["logs", "logs"], flags].concat()).stdout;
    assert_eq!([shown(&[]), shown(&["--previous"])], ["second\n", "first\n"]);
    assert_eq!([shown(&["--since", "1h"]), shown(&["--since", &between])], ["first\nsecond\n", "second\n"]);
}

fn wait_ends_with_a_task_or_a_timeout() {
    let host = Host::started();
    let id =
        host.run_detached("job", &host.sharing([sh("main", "until [ -e /shared/go ]; do sleep 0.1; done; exit 3")]));
    host.ok(&["wait", "--for", "ready", "job"]);
    host.call(&["wait", &id[..5], "--timeout", "100ms"]).exits(4);
    host.write("shared/go", "");
    assert!(host.call(&["wait", "job"]).exits(1).stdout.contains("exited with code 3"));
    host.ok(&["wait", "--for", "stopped", "job"]);
}

fn no_text_steers_the_terminal_and_a_closed_pipe_ends_quietly() {
    let mut host = Host::started();
    let hostile = r"printf '\033]0;owned\007\033[2J\r\302\233oops\n'";
    let check = json!({"healthCheck": {"command": ["CMD-SHELL", format!("{hostile}; exit 1")], "interval": "200ms", "retries": 1}});
    let web = runs(sh("main", &format!("seq 100000; {hostile}; {IDLE}")).with(check));
    host.apply_detached(&json!({"daemons": {"web": web.with(json!({"restart": "never"}))}}));
    host.stopped("web");
    for args in [&["ps", "--all"][..], &["status"], &["why", "web"], &["describe", "web"], &["events"]] {
        let shown = host.ok(args).stdout;
        assert!(shown.contains("oops") && !shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    }
    host.launcher = ["bash", "-o", "pipefail", "-c", "\"$0\" \"$@\" | true"].map(String::from).into();
    for args in [&["logs", "web"][..], &["events"], &["describe", "web"], &["completion", "bash"]] {
        assert_eq!(host.ok(args).stderr, "");
    }
}
