//! The input and output of an attached `run`.

use std::fs::{self, File};
use std::io::Read;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::kit::process::Process;
use crate::kit::proxy::Reply;
use crate::kit::*;

tests![
    any_bytes_pass_through_unchanged_with_either_agent,
    a_slow_reader_holds_the_task_up_and_gets_every_byte,
    a_client_that_was_suspended_past_the_exit_says_what_it_may_have_lost,
    output_and_input_flow_while_the_agent_is_dead,
    a_broken_connection_to_docker_is_reported,
    input_outlasts_a_start_that_fails,
    an_interactive_task_gets_the_end_of_its_input_even_with_a_terminal,
    input_and_output_can_be_those_of_one_container_among_several,
    output_that_cannot_be_written_is_a_failure_unless_the_reader_has_left,
    a_repeat_that_has_only_a_doubtful_log_says_so,
    a_hangup_stops_the_task_except_under_nohup,
];

const GO: &str = "until [ -e /shared/go ]; do sleep 0.1; done";

/// Starts `run` from a shell, in whose command line it stands as `RUN`.
fn in_shell(host: &mut Host, line: &str, task: &Value, flags: &[&str]) -> Process {
    host.launcher = ["sh", "-c", &line.replace("RUN", r#""$0" "$@""#)].map(String::from).into();
    let run = host.spawn_run("job", task, flags);
    host.launcher.clear();
    run
}

/// Writes 3 MB of every kind of byte to the file `in`.
fn write_input(host: &Host) -> Vec<u8> {
    let mut bytes = vec![0; 3_000_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    fs::write(host.path("in"), &bytes).unwrap();
    bytes
}

fn output(host: &Host) -> Vec<u8> {
    fs::read(host.path("out")).unwrap_or_default()
}

fn interactive(script: &str) -> Value {
    sh("main", script).with(json!({"interactive": true}))
}

fn any_bytes_pass_through_unchanged_with_either_agent() {
    let mut host = Host::started();
    let (input, script) = (write_input(&host), r"cat; printf 'a\377\200b' >&2; exit 4");
    for (container, flags) in [(interactive(script), &[][..]), (sh("main", script), &["-i", "--standalone"])] {
        in_shell(&mut host, "cat in | RUN >out 2>err", &task([container]), flags).finish().exits(4);
        assert!(output(&host) == input, "{flags:?} gave {} bytes", output(&host).len());
        assert!(fs::read(host.path("err")).unwrap().ends_with(b"a\xff\x80b"));
    }
    // A terminal's output has no frames, although this output begins like the header of one.
    let job = task([sh("main", r"printf '\1\0\0\0\0\0\0\1ab\377'")]);
    in_shell(&mut host, "RUN >out", &job, &["-t"]).finish().exits(0);
    assert_eq!(output(&host), b"\x01\0\0\0\0\0\0\x01ab\xff");
    let line = host.spawn_run("job", &task([sh("main", r"printf 'a\377\n'")]), &["--json"]).finish().exits(0).json();
    assert_eq!([&line["text"], &line["base64"]], ["a\u{FFFD}\n", "Yf8K"]);
}

/// Prints numbered lines without end, and exits once that is held up. `/shared/count` has a line for each.
fn until_held_up() -> Value {
    let script = format!(
        r#"echo >/shared/up; {GO}; : >/shared/count
        (n=0; while printf '%03999d\n' $n; do echo >>/shared/count; n=$((n + 1)); done) &
        until [ "$last" = "${{count:=0}}" ] && [ $count -gt 250 ]; do last=$count; sleep 1; count=$(grep -c '' /shared/count); done
        : >/shared/ended"#
    );
    let logs = json!({"logDriver": "json-file", "options": {"max-size": "100k", "max-buffer-size": "100k"}});
    sh("main", &script).with(json!({"logConfiguration": logs}))
}

fn is_whole(host: &Host, output: &[u8]) -> bool {
    let expected: String = (0..host.read("shared/count").lines().count()).map(|n| format!("{n:03999}\n")).collect();
    output.starts_with(expected.as_bytes())
}

fn a_slow_reader_holds_the_task_up_and_gets_every_byte() {
    let mut host = Host::started();
    mkfifoat(CWD, host.path("pipe"), Mode::RWXU).unwrap();
    host.write("shared/go", "");
    let job = host.sharing([until_held_up()]);
    let run = in_shell(&mut host, "exec RUN >pipe", &job, &[]);
    let (mut pipe, mut read) = (File::open(host.path("pipe")).unwrap(), Vec::new());
    host.stopped("job");
    pipe.read_to_end(&mut read).unwrap();
    run.finish().exits(0);
    assert!(is_whole(&host, &read), "{} bytes", read.len());
}

fn a_client_that_was_suspended_past_the_exit_says_what_it_may_have_lost() {
    let host = Host::started();
    // Docker reports no exit while it is held up, so another container tells when its two seconds are over.
    let timer = sh("timer", "until [ -e /shared/ended ]; do sleep 0.1; done; sleep 5; : >/shared/late");
    let run = host.spawn_run("job", &host.sharing([until_held_up(), non_essential(timer)]), &["--attach", "main"]);
    until("it runs", || host.shared("up").exists());
    run.signal(Signal::STOP);
    host.write("shared/go", "");
    until("Docker has stopped copying", || host.shared("late").exists());
    run.signal(Signal::CONT);
    let ran = run.finish();
    // On a busy machine the task can take a pause for being held up, and exit with nothing left behind.
    if ran.code != Some(0) || !is_whole(&host, ran.stdout.as_bytes()) {
        ran.exits(125).says("some output of main may be lost").says("exited with code 0");
    }
}

fn output_and_input_flow_while_the_agent_is_dead() {
    let mut host = Host::started();
    let logs = json!({"logConfiguration": {"logDriver": "json-file", "options": {"max-size": "10k"}}});
    let job = task([interactive("seq 5000; cat").with(logs)]);
    let line = "(echo early; until [ -e shared/go ]; do sleep 0.1; done; seq 100) | RUN";
    let run = in_shell(&mut host, line, &job, &[]);
    until("the first lines show", || run.stdout() == numbers(1..=5_000) + "early\n");
    host.kill();
    host.write("shared/go", "");
    let all = numbers(1..=5_000) + "early\n" + &numbers(1..=100);
    until("the rest shows", || run.stdout() == all);
    host.start();
    assert!(run.finish().exits(0).stdout == all);
}

fn a_broken_connection_to_docker_is_reported() {
    let (host, proxy) = Host::behind_proxy();
    let run = host.spawn_run("job", &host.sharing([sh("main", &format!("echo first; {GO}; echo last"))]), &[]);
    until("it runs", || run.stdout() == "first\n");
    let readings = proxy.count("/logs");
    proxy.on("/attach", Reply::Cut);
    until("it turns to the log", || proxy.count("/logs") > readings);
    host.write("shared/go", "");
    assert_eq!(run.finish().exits(125).says("the connection to Docker broke").stdout, "first\nlast\n");
}

fn input_outlasts_a_start_that_fails() {
    let mut host = Host::started();
    let (input, job) = (write_input(&host), task([interactive("cat").with(host.logs_to_sink("job"))]));
    let run = in_shell(&mut host, "RUN <in >out", &job, &[]);
    until("a start has failed", || run.stderr().contains("waits for its log collector"));
    host.apply(&json!({"daemons": {"logs": host.sink()}}));
    run.finish().exits(0);
    assert!(output(&host) == input, "{} bytes", output(&host).len());
}

fn an_interactive_task_gets_the_end_of_its_input_even_with_a_terminal() {
    let mut host = Host::started();
    let job = task([interactive("cat; if [ -t 0 ]; then exit 7; fi").with(json!({"pseudoTerminal": true}))]);
    host.run("job", &job).exits(7);
    let input = write_input(&host);
    in_shell(&mut host, "RUN <in >out", &job, &[]).finish().exits(0).says("gets no pseudoTerminal");
    assert!(output(&host) == input);
    host.spawn_run("job", &job, &["-it"]).finish().exits(125).says("not a terminal");
    in_shell(&mut host, "RUN <.", &job, &[]).finish().exits(125).says("cannot read standard input");
}

fn input_and_output_can_be_those_of_one_container_among_several() {
    let mut host = Host::started();
    let first = non_essential(sh("first", "printf unfinished"));
    let job = task([first, sh("main", "cat").with(after("first", "SUCCESS"))]);
    let both = in_shell(&mut host, "echo text | RUN", &job, &["-i"]).finish().exits(0);
    assert_eq!(both.stdout, "first | unfinished\nmain | text\n");
    let one = in_shell(&mut host, "echo text | RUN", &job, &["-i", "--attach", "main"]).finish().exits(0);
    assert_eq!(one.stdout, "text\n");
    host.spawn_run("job", &job, &["--attach", "other"]).finish().exits(125).says("choose among first, main");
    host.spawn_run("job", &job, &["-i", "--attach", "first"]).finish().exits(125).says("is for main");
}

fn output_that_cannot_be_written_is_a_failure_unless_the_reader_has_left() {
    let (mut host, job) = (Host::started(), task([sh("main", "seq 100000; exit 3")]));
    in_shell(&mut host, "RUN >/dev/full", &job, &[]).finish().exits(125).says("cannot write the task's output");
    let left = in_shell(&mut host, "(RUN; echo $? >code) | head -n 1", &job, &[]).finish();
    assert_eq!([left.stdout, host.read("code")], ["1\n", "3\n"]);
}

fn a_repeat_that_has_only_a_doubtful_log_says_so() {
    let host = Host::started();
    let logs = json!({"logConfiguration": {"logDriver": "json-file", "options": {"max-size": "10k"}}});
    let run = || host.spawn_run("job", &task([sh("main", "seq 5000").with(logs.clone())]), &["--token", "t"]).finish();
    assert_eq!(run().exits(0).stdout.lines().count(), 5_000);
    assert!(run().exits(125).says("only what its log has").stdout.lines().count() < 5_000);
}

fn a_hangup_stops_the_task_except_under_nohup() {
    let mut host = Host::started();
    let job = host.sharing([sh("main", &format!("trap 'exit 0' TERM; echo up; {GO}; exit 6"))]);
    // The tests themselves may run under `nohup`.
    let run = in_shell(&mut host, "exec env --default-signal=HUP RUN", &job, &[]);
    until("it runs", || run.stdout() == "up\n");
    host.kill();
    run.signal(Signal::HUP);
    host.start();
    run.finish().exits(125).says("stopped by request");
    assert!(host.running().is_empty());

    let run = in_shell(&mut host, "exec nohup RUN", &job, &[]);
    until("it runs", || run.stdout() == "up\n");
    run.signal(Signal::HUP);
    host.write("shared/go", "");
    assert!(!run.finish().exits(6).stderr.contains("stopping"));
}
