//! What the executable does without Docker and without an agent.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const QUICKSTART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/quickstart");

/// Runs a command in `dir`, where Docker's socket would also be. Gives its exit code, stdout and stderr.
fn longshore(dir: &Path, args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_longshore"));
    command.args(args).current_dir(dir).env("LONGSHORE_STATE_DIR", "state");
    let output = command.env("DOCKER_HOST", format!("unix://{}/docker.sock", dir.display())).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn check_says_what_the_quick_start_means() {
    let dir = tempfile::tempdir().unwrap();
    let (code, stdout, _) = longshore(dir.path(), &["check", "--json", QUICKSTART]);
    let web = &serde_json::from_str::<Value>(&stdout).unwrap()[0]["stack"]["services"]["web"];
    assert_eq!((code, &web["needs"][0], &web["task"]["networkMode"]), (0, &"logs".into(), &"bridge".into()));
}

#[test]
fn check_looks_for_a_daemon_in_all_the_stacks_that_it_is_given() {
    let dir = tempfile::tempdir().unwrap();
    let stack = "services:\n  api:\n    task: {containerDefinitions: [{name: a, image: a}]}\n    needs: [logs]\n";
    fs::write(dir.path().join("api.yaml"), stack).unwrap();
    let (code, _, stderr) = longshore(dir.path(), &["check", "api.yaml"]);
    assert!(
        code == 2 && stderr.contains("api.yaml: services.api.needs[0]: there is no daemon, service or job named logs"),
        "{stderr}"
    );
    assert_eq!(longshore(dir.path(), &["check", "api.yaml", QUICKSTART, QUICKSTART]).0, 0);
}

#[test]
fn check_says_what_a_configuration_means_and_hides_its_key() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("c.toml"), "[images]\npull = \"always\"\n[ecs]\nsecret_access_key = \"canary\"\n")
        .unwrap();
    let (code, stdout, _) = longshore(dir.path(), &["check", "--json", "c.toml"]);
    let images = &serde_json::from_str::<Value>(&stdout).unwrap()[0]["config"]["images"];
    assert_eq!((code, &images["pull"], &images["pulls_at_once"]), (0, &"always".into(), &3.into()));
    assert!(!stdout.contains("canary"), "{stdout}");
}

#[test]
fn check_stops_looking_after_a_hundred_misspelt_needs() {
    let dir = tempfile::tempdir().unwrap();
    let service = |n| format!("  web{n}: {{task: {{name: a, image: a}}, needs: [wbe{n}]}}\n");
    fs::write(dir.path().join("s.yaml"), format!("services:\n{}", (0..300).map(service).collect::<String>())).unwrap();
    let (code, _, stderr) = longshore(dir.path(), &["check", "s.yaml"]);
    assert_eq!((code, stderr.matches("did you mean").count()), (2, 100), "{stderr}");
    assert!(stderr.ends_with("s.yaml: there are more problems; mend these first\n"), "{stderr}");
}

#[test]
fn bad_input_is_refused_before_anything_is_touched() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("bad.yaml"), "services:\n  \"a\\e[2J\": {task: a.json}\n").unwrap();
    let commands: [&[&str]; 5] = [
        &["check", "bad.yaml"],
        &["apply", "bad.yaml"],
        &["up", "bad.yaml"],
        &["run", "--detach", "bad.yaml"],
        &["agent", "--config", "bad.yaml"],
    ];
    for args in commands {
        let (code, stdout, stderr) = longshore(dir.path(), args);
        assert!(code == 2 && stdout.is_empty() && stderr.starts_with("error: bad.yaml"), "{args:?}: {code} {stderr}");
        assert!(!stderr.contains('\u{1b}'));
    }
    assert!(!dir.path().join("state").exists());
}

#[test]
fn without_docker_the_agent_says_what_to_do_in_one_sentence() {
    let dir = tempfile::tempdir().unwrap();
    for args in [&["agent"][..], &["up", QUICKSTART]] {
        let (code, _, stderr) = longshore(dir.path(), args);
        assert!(
            code == 1 && stderr.lines().count() == 1 && stderr.contains("start Docker, or set DOCKER_HOST"),
            "{stderr}"
        );
    }
    assert!(!dir.path().join("state").exists());
}

#[test]
fn without_an_agent_commands_exit_with_3() {
    let dir = tempfile::tempdir().unwrap();
    for args in [&["ps"][..], &["status"], &["drain"], &["resume"], &["logs"], &["stop", "a"], &["apply", QUICKSTART]] {
        let (code, _, stderr) = longshore(dir.path(), args);
        assert!(code == 3 && stderr.contains("start one with `longshore agent`"), "{args:?}: {code} {stderr}");
    }
}

#[test]
fn check_reads_standard_input_and_says_what_becomes_of_each_field() {
    let task = fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/every-field.json")).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_longshore")).args(["check", "-"]).stdin(task).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && printed.starts_with("standard input: ok, task shop with 3 containers\n"),
        "{printed}"
    );
    for (verdict, field) in [("honoured", "volumesFrom"), ("mapped", "awslogs"), ("AWS only", "taskRoleArn")] {
        assert!(
            printed.lines().any(|line| line.trim_start().starts_with(verdict) && line.contains(field)),
            "{printed}"
        );
    }
}
