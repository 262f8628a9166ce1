//! What `logs` prints.

use std::fs;

use crate::kit::*;

tests![
    a_pipe_gets_the_bytes_that_the_log_has,
    a_long_line_is_one_line,
    json_escapes_what_would_steer_a_terminal,
    lines_are_chosen_and_shown_by_their_time,
    several_targets_show_each_container_once,
    a_follower_goes_on_after_a_restart_of_the_agent_although_the_log_was_rotated,
    a_follower_of_the_tail_gets_no_older_line_after_a_restart_of_the_agent,
];

/// Docker's `json-file` driver stores only UTF-8, and cuts long lines within characters.
fn exact(container: Value) -> Value {
    container.with(json!({"logConfiguration": {"logDriver": "local"}}))
}

fn a_pipe_gets_the_bytes_that_the_log_has() {
    let mut host = Host::started();
    let mut bytes = b"\x01\0\0\0a\xff\x80b\n".to_vec();
    bytes.extend("€".repeat(600_000).bytes());
    fs::write(host.shared("in"), &bytes).unwrap();
    for (name, has_terminal) in [("plain", false), ("terminal", true)] {
        let main =
            sh("main", "stty -opost 2>/dev/null <&1; cat /shared/in").with(json!({"pseudoTerminal": has_terminal}));
        host.run(name, &host.sharing([exact(main)])).exits(0);
    }
    host.launcher = ["sh", "-c", r#""$0" "$@" >out"#].map(String::from).into();
    for args in [&["logs", "plain"][..], &["logs", "terminal"], &["logs", "--follow", "plain"]] {
        host.ok(args);
        assert!(fs::read(host.path("out")).unwrap() == bytes, "{args:?}");
    }
}

fn a_long_line_is_one_line() {
    let host = Host::started();
    let long = non_essential(sh("long", r"printf '%050000d\n%01500000d\n' 1 2"));
    let ran = host.run("job", &task([long, sh("main", "echo end").with(after("long", "SUCCESS"))])).exits(0);
    let expected = format!("long | {}1\nlong | {}2\nmain | end\n", "0".repeat(49_999), "0".repeat(1_499_999));
    assert!(ran.stdout == expected && host.ok(&["logs", "job"]).stdout == expected);
}

fn json_escapes_what_would_steer_a_terminal() {
    let host = Host::started();
    let ran = host.spawn_run("job", &task([sh("main", "echo '\u{9b}2J\u{202E}'")]), &["--json"]).finish().exits(0);
    for shown in [ran, host.ok(&["logs", "job", "--json"])] {
        assert!(shown.stdout.is_ascii(), "{:?}", shown.stdout);
        assert_eq!(shown.json()["text"], "\u{9b}2J\u{202E}\n");
    }
    let host_wide = host.ok(&["describe", "job", "--json"]).stdout + &host.ok(&["why", "job", "--json"]).stdout;
    assert!(!host_wide.contains(['\u{9b}', '\u{202E}']), "{host_wide:?}");
}

fn lines_are_chosen_and_shown_by_their_time() {
    let host = Host::started();
    host.run("job", &task([sh("main", "echo one; echo two; echo three")])).exits(0);
    let stamped = host.ok(&["logs", "-t", "job"]).stdout;
    let (times, words): (Vec<_>, Vec<_>) = stamped.lines().filter_map(|line| line.split_once(' ')).unzip();
    assert_eq!(words, ["one", "two", "three"]);
    let shown = |flags: &[&str]| host.ok(&[&["logs", "job"], flags].concat()).stdout;
    assert_eq!(shown(&["--until", times[2]]), "one\ntwo\n");
    assert_eq!(shown(&["--until", times[2], "--tail", "1"]), "two\n");
    assert_eq!(shown(&["--since", times[0], "--until", times[2]]), "two\n");
    assert_eq!(shown(&["--until", "1h"]), "");
}

fn several_targets_show_each_container_once() {
    let host = Host::started();
    let says = |word| runs(sh("main", &format!("echo {word}; {IDLE}")));
    host.apply(&json!({"services": {"a": says("one"), "b": says("two"), "c": says("three")}}));
    let words =
        |text: String| text.lines().filter_map(|it| Some(it.split_once(" main | ")?.1)).collect::<Vec<_>>().join(" ");
    until("all have printed", || host.ok(&["logs"]).stdout.lines().count() == 3);
    assert_eq!(words(host.ok(&["logs", "b", "a", "b"]).stdout), "two one");
    assert_eq!(host.ok(&["logs", "c", "test"]).stdout.lines().count(), 3);
    let follower = host.spawn(&["logs", "--follow", "a", "c"]);
    until("both are followed", || ["one three", "three one"].contains(&words(follower.stdout()).as_str()));
    assert_eq!(host.call(&["logs", "a", "absent"]).exits(2).stdout, "");
}

fn a_follower_goes_on_after_a_restart_of_the_agent_although_the_log_was_rotated() {
    let mut host = Host::started();
    // A line takes about 70 bytes of the log, so the first ones fill most of its two files.
    let script = "seq 120; until [ -e /shared/go ]; do sleep 0.1; done; seq 121 170";
    let logs = json!({"logDriver": "json-file", "options": {"max-size": "5k", "max-file": "2"}});
    host.run_detached("job", &host.sharing([sh("main", script).with(json!({"logConfiguration": logs}))]));
    until("the first lines are logged", || host.ok(&["logs", "job"]).stdout == numbers(1..=120));
    let follower = host.spawn(&["logs", "--follow", "job"]);
    until("they show", || follower.stdout() == numbers(1..=120));
    host.kill();
    host.write("shared/go", "");
    host.events.times(1, "die", "job");
    host.start();
    assert_eq!(follower.finish().exits(0).stdout, numbers(1..=170));
    assert!(!host.ok(&["logs", "job"]).stdout.starts_with("1\n"), "the log has not been rotated");
}

fn a_follower_of_the_tail_gets_no_older_line_after_a_restart_of_the_agent() {
    let mut host = Host::started();
    let script = "seq 3; until [ -e /shared/go ]; do sleep 0.1; done; seq 4 5";
    host.run_detached("job", &host.sharing([sh("main", script)]));
    until("the first lines are logged", || host.ok(&["logs", "job"]).stdout == numbers(1..=3));
    let follower = host.spawn(&["logs", "--follow", "--tail", "1", "job"]);
    until("the last one shows", || follower.stdout() == "3\n");
    host.kill();
    host.write("shared/go", "");
    host.events.times(1, "die", "job");
    host.start();
    assert_eq!(follower.finish().exits(0).stdout, numbers(3..=5));
}
