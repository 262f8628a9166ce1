//! A state directory of any released format opens, whole. Never change a fixture: add one for each new format.
//!
//! Format 1 has three: one left by an agent that was killed in mid-drain, one by an agent with volumes in use, and one
//! with a job, a rollback, a history and the records of the ECS API. Format 2 has one, with three releases, a schedule,
//! and a service that has ports.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use redb::TableDefinition;
use serde_json::{Value, json};
use tempfile::TempDir;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// A copy of the fixture, on a host without Docker.
struct State {
    dir: TempDir,
    agent: Option<Child>,
}

impl State {
    /// With these records put, or with `None` deleted.
    fn edited(edits: &[(&str, Option<&str>)]) -> State {
        State::of("format-1", edits)
    }

    fn of(fixture: &str, edits: &[(&str, Option<&str>)]) -> State {
        let dir = tempfile::tempdir().unwrap();
        for file in ["store.redb", "host-id"] {
            fs::copy(Path::new(FIXTURES).join(fixture).join(file), dir.path().join(file)).unwrap();
        }
        for (key, json) in edits {
            let database = redb::Database::open(dir.path().join("store.redb")).unwrap();
            let transaction = database.begin_write().unwrap();
            let mut records = transaction.open_table(TableDefinition::<&str, &[u8]>::new("records")).unwrap();
            json.map_or(Ok(()), |json| records.insert(key, json.as_bytes()).map(drop)).unwrap();
            assert!(json.is_some() || records.remove(key).unwrap().is_some());
            drop(records);
            transaction.commit().unwrap();
        }
        State { dir, agent: None }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_longshore"));
        command.args(args).env("LONGSHORE_STATE_DIR", self.dir.path()).env("LONGSHORE_TEST_BOOT_ID", "fixture");
        command.env("DOCKER_HOST", format!("unix://{}/docker.sock", self.dir.path().display()));
        command
    }

    fn output(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    fn json(&self, args: &[&str]) -> Value {
        serde_json::from_slice(&self.output(args).stdout).unwrap()
    }

    /// Gives the status.
    fn start_agent(&mut self) -> Value {
        self.agent = Some(self.command(&["agent"]).stderr(Stdio::null()).spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(90);
        while !self.output(&["status"]).status.success() {
            assert!(Instant::now() < deadline, "gave up waiting until the agent answers");
            assert_eq!(self.agent.as_mut().unwrap().try_wait().unwrap(), None, "the agent has exited");
            std::thread::sleep(Duration::from_millis(20));
        }
        self.json(&["status", "--json"])
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let _ = self.agent.as_mut().map(|agent| agent.kill().and_then(|()| agent.wait()));
    }
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn format_1_opens_whole() {
    let mut state = State::edited(&[]);
    let export: Value =
        serde_json::from_slice(&fs::read(Path::new(FIXTURES).join("format-1/export.json")).unwrap()).unwrap();
    assert_eq!(state.json(&["store", "export", "--with-values"]), export);

    let status = state.start_agent();
    assert_eq!((&status["hostId"], &status["drain"]["cause"]), (&export["hostId"], &json!("operator")));
    assert_eq!(column(&status["workloads"], "name"), json!(["flaky", "logs", "everything", "held", "web"]));
    let rows = state.json(&["ps", "--all", "--json"]);
    assert_eq!(column(&rows, "name"), json!(["flaky", "logs", "held", "web", "web", "job", "broken"]));
    assert_eq!(
        [&rows[0]["restarts"], &rows[1]["state"], &rows[5]["exitCode"]],
        [&json!(2), &json!("unknown"), &json!(5)]
    );
    assert_eq!([&rows[2]["stopReason"]["code"], &rows[6]["stopReason"]["code"]], ["requested", "start-failed"]);
}

#[test]
fn format_1_opens_with_its_volumes() {
    let mut state = State::of("format-1-volumes", &[]);
    state.start_agent();
    let volumes = state.json(&["volume", "ls", "--json"]);
    assert_eq!(
        (column(&volumes, "name"), column(&volumes, "snapshots")),
        (json!(["counts", "raw"]), json!([["monday"], []]))
    );
    assert!(
        volumes[0]["id"].is_string() && volumes[0]["users"][0].is_string() && volumes[1]["state"] == "staged",
        "{volumes}"
    );
}

#[test]
fn format_1_opens_with_its_releases_and_its_history() {
    let mut state = State::of("format-1-releases", &[]);
    let export = fs::read(Path::new(FIXTURES).join("format-1-releases/export.json")).unwrap();
    assert_eq!(state.json(&["store", "export", "--with-values"]), serde_json::from_slice::<Value>(&export).unwrap());

    let workloads = state.start_agent()["workloads"].take();
    assert_eq!(column(&workloads, "name"), json!(["api", "web", "migrate"]));
    assert!(workloads[1]["rollback"]["reason"].is_string() && workloads[2]["state"] == "finished", "{workloads}");
    assert_eq!(column(&state.json(&["ps", "--all", "--json"]), "state"), json!(["stopped"; 5].to_vec()));
    let history = String::from_utf8(state.output(&["events"]).stdout).unwrap();
    assert_eq!(history.matches("revision 2 has failed").count(), 1, "{history}");
}

#[test]
fn format_1_is_copied_before_it_is_migrated_and_what_runs_becomes_release_1() {
    let mut state = State::of("format-1-releases", &[]);
    let original = fs::read(state.dir.path().join("store.redb")).unwrap();
    let stack = state.start_agent()["workloads"][1]["stack"].take();
    assert!(fs::read(state.dir.path().join("store.format-1.redb")).unwrap() == original);
    assert_eq!(state.json(&["store", "export"])["format"], 2);
    let history = state.json(&["history", stack.as_str().unwrap(), "--json"]);
    assert_eq!((column(&history, "release"), column(&history, "cause")), (json!([1]), json!(["adoption"])));
    assert_eq!(column(&history[0]["changes"], "name"), json!(["web", "migrate"]));
}

#[test]
fn format_2_opens_with_its_releases_its_schedule_and_its_targets() {
    let mut state = State::of("format-2", &[]);
    let export = fs::read(Path::new(FIXTURES).join("format-2/export.json")).unwrap();
    assert_eq!(state.json(&["store", "export", "--with-values"]), serde_json::from_slice::<Value>(&export).unwrap());

    let status = state.start_agent();
    assert_eq!(column(&status["workloads"], "name"), json!(["web", "report"]));
    assert_eq!(status["workloads"][1]["schedule"]["lastResult"]["outcome"], "failed");
    assert_eq!(column(&state.json(&["history", "shop", "--json"]), "release"), json!([1, 2, 3]));
    // Docker has shown no container, and the tasks keep their places.
    let routes = String::from_utf8(state.output(&["routes"]).stdout).unwrap();
    assert_eq!(routes.matches(":8080  serving").count(), 2, "{routes}");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let state = State::edited(&[("format", Some("3"))]);
    let before = fs::read(state.dir.path().join("store.redb")).unwrap();
    for (args, code) in [(&["agent"][..], 78), (&["store", "export"], 1), (&["store", "repair"], 1)] {
        let Output { status, stderr, .. } = state.output(args);
        assert!(
            status.code() == Some(code) && String::from_utf8(stderr).unwrap().contains("upgrade Longshore"),
            "{args:?}"
        );
    }
    assert!(fs::read(state.dir.path().join("store.redb")).unwrap() == before);
}

#[test]
fn a_record_that_cannot_be_read_is_never_taken_for_absent() {
    let Output { status, stderr, .. } =
        State::edited(&[("workload/logs", Some(r#"{"name": "canary"#))]).output(&["agent"]);
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(
        status.code() == Some(78) && stderr.contains("record workload/logs") && !stderr.contains("canary"),
        "{stderr}"
    );
}

#[test]
fn a_dangling_record_does_not_keep_the_rest_from_running() {
    let mut state = State::edited(&[("workload/logs", None), ("run/3439f120f5b8/1", None)]);
    assert_eq!(state.start_agent()["workloads"][1]["name"], "logs");
    assert_eq!(
        column(&state.json(&["ps", "--all", "--json"]), "name"),
        json!(["flaky", "logs", "held", "web", "web", "broken"])
    );
}
