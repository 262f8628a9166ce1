//! What the executable does without Docker: with no agent, and with an agent that can start no container.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

const QUICKSTART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/quickstart");

/// Prepares a command in `dir`, which also holds the state directory and Docker's socket.
fn command(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_longshore"));
    command.args(args).current_dir(dir).env("LONGSHORE_STATE_DIR", "state");
    command.env("DOCKER_HOST", format!("unix://{}/docker.sock", dir.display()));
    command
}

/// Runs a command in `dir`, and gives its exit code, stdout and stderr.
fn longshore(dir: &Path, args: &[&str]) -> (i32, String, String) {
    let output = command(dir, args).output().unwrap();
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
    assert!(stderr.ends_with("s.yaml: there are more problems; correct these first\n"), "{stderr}");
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
    for (verdict, field) in [
        ("honoured", "volumesFrom"),
        ("mapped", "awslogs"),
        ("mapped", "taskRoleArn: has no effect"),
        ("AWS only", "requiresCompatibilities"),
    ] {
        assert!(
            printed.lines().any(|line| line.trim_start().starts_with(verdict) && line.contains(field)),
            "{printed}"
        );
    }
}

#[test]
fn the_ecs_api_does_not_listen_without_keys_or_in_the_open() {
    let dir = tempfile::tempdir().unwrap();
    let keys = "access_key_id = \"deploy\"\nsecret_access_key = \"dummy\"";
    for (address, keys, fix) in [("127.0.0.1:1", "", "access_key_id"), ("0.0.0.0:1", keys, "behind_tls")] {
        fs::write(dir.path().join("config.toml"), format!("[ecs]\nlisten = \"{address}\"\n{keys}")).unwrap();
        let (code, _, stderr) = longshore(dir.path(), &["agent", "--config", "config.toml"]);
        assert!(code == 2 && stderr.contains("config.toml: ecs.listen") && stderr.contains(fix), "{stderr}");
    }
}

/// An agent that accepts and stores requests, but whose tasks never start.
///
/// Its Docker is a stub that has no containers and only the image `present:1`, and that drops every other call. So a
/// task with that image is admitted and waits for its container, and any other task waits for its image.
struct Agent {
    process: Option<Child>,
    dir: TempDir,
}

impl Agent {
    /// Sets up the folder and the stub, and writes `settings` to `config.toml`.
    fn new(settings: &str) -> Agent {
        let dir = tempfile::tempdir().unwrap();
        let docker = UnixListener::bind(dir.path().join("docker.sock")).unwrap();
        std::thread::spawn(move || {
            for mut client in docker.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = match head.first() {
                    Some(call) if call.starts_with("GET /containers/json") => "[]",
                    Some(call) if call.starts_with("GET /images/present") => r#"{"Id": "sha256:0"}"#,
                    _ => continue,
                };
                let _ = write!(
                    client,
                    "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        let agent = Agent { process: None, dir };
        // With these off, the agent touches nothing outside its folder, even as root.
        let capabilities =
            ["cgroups", "mounts", "cni", "interfaces", "ingress"].map(|name| format!("{name} = \"off\"\n")).concat();
        agent.write("config.toml", format!("[capabilities]\n{capabilities}{settings}"));
        agent
    }

    fn started(settings: &str) -> Agent {
        let mut agent = Agent::new(settings);
        agent.restart();
        agent
    }

    fn restart(&mut self) {
        self.start_as(command(self.dir.path(), &["agent", "--config", "config.toml"]));
    }

    /// Kills the agent if it runs, starts `command` in its place, and waits until that answers.
    fn start_as(&mut self, mut command: Command) {
        self.kill();
        let process = self.process.insert(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        until("the agent answers", || {
            assert!(process.try_wait().unwrap().is_none(), "the agent has exited");
            longshore(self.dir.path(), &["status"]).0 == 0
        });
    }

    /// Applies `stack.json`, and waits until the host has reserved `memory` for its tasks.
    fn apply_until_admitted(&self, memory: u32) {
        self.ok("apply --detach stack.json");
        until("the tasks are admitted", || self.json("status --json")["reserved"]["memory"] == memory);
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    fn write(&self, name: &str, content: impl ToString) {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// Runs a command that must succeed, and gives its stdout. `line` is split at spaces.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let (code, stdout, stderr) = longshore(self.dir.path(), &Vec::from_iter(line.split(' ')));
        assert_eq!(code, 0, "{line}: {stderr}");
        stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    /// Runs a command that must exit with `expected` and print `words` on stderr. Gives its stderr.
    #[track_caller]
    fn fails(&self, line: &str, expected: i32, words: &str) -> String {
        let (code, _, stderr) = longshore(self.dir.path(), &Vec::from_iter(line.split(' ')));
        assert!(code == expected && stderr.contains(words), "{line}: {code} {stderr}");
        stderr
    }

    /// Writes `stack.json`. The stack's default name is `test`.
    fn write_stack(&self, mut stack: Value) {
        stack.as_object_mut().unwrap().entry("name").or_insert("test".into());
        self.write("stack.json", stack);
    }

    /// The workloads and the ids of their tasks. These change only if a request has had an effect.
    fn workloads_and_tasks(&self) -> (Value, String) {
        (self.json("status --json")["workloads"].take(), self.ok("ps --all -q"))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
    }
}

fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A daemon or a service with one container, which reserves `memory`.
fn workload(memory: u32) -> Value {
    json!({"task": {"containerDefinitions": [{"name": "main", "image": "app:1", "memory": memory}]}})
}

/// The same as [`workload`], with the image that the stub has.
fn admissible(memory: u32) -> Value {
    let mut workload = workload(memory);
    workload["task"]["containerDefinitions"][0]["image"] = json!("present:1");
    workload
}

#[test]
fn a_second_agent_on_one_state_directory_is_refused() {
    let agent = Agent::started("");
    let stderr = agent.fails("agent --config config.toml", 78, "another agent is already running");
    assert_eq!(stderr.lines().count(), 1);
    agent.ok("status");
}

#[test]
fn flags_outrank_the_environment_which_outranks_the_file() {
    let mut agent = Agent::new("[capacity]\ncpu = 100\nmemory = \"100MiB\"\n[gpus]\ndevices = [\"a\"]\n");
    let mut layered = command(agent.dir.path(), &["agent", "--set", "capacity.memory=300MiB"]);
    layered.env("LONGSHORE_CONFIG", "config.toml").env("LONGSHORE_CAPACITY_MEMORY", "200MiB");
    layered.env("LONGSHORE_GPUS_DEVICES", r#"["a", "b"]"#);
    agent.start_as(layered);
    assert_eq!(agent.json("status --json")["capacity"], json!({"cpu": 100, "memory": 300, "gpus": 2}));

    agent.fails("doctor --set capacity.memory=300", 2, "--set: capacity.memory: 300 has no unit");
    let misspelt = command(agent.dir.path(), &["agent"]).env("LONGSHORE_IMAGES_PUL", "never").output().unwrap();
    let stderr = String::from_utf8(misspelt.stderr).unwrap();
    assert_eq!(misspelt.status.code(), Some(2));
    assert!(stderr.contains("LONGSHORE_IMAGES_PUL: images.pul: unknown field; did you mean \"pull\"?"), "{stderr}");
}

#[test]
fn a_task_that_needs_a_missing_gpu_is_refused_at_once() {
    let agent = Agent::started("gpus = \"off\"\n");
    let mut web = workload(10);
    web["task"]["containerDefinitions"][0]["resourceRequirements"] = json!([{"type": "GPU", "value": "1"}]);
    agent.write("job.json", &web["task"]);
    agent.fails("run job.json", 125, "it needs the capability gpus, which is off");
    web["task"]["containerDefinitions"][0]["resourceRequirements"][0]["value"] = json!("ALL");
    agent.write_stack(json!({"services": {"web": web}}));
    agent.fails("apply --detach stack.json", 2, "services.web.task: it needs the capability gpus");
    assert_eq!(agent.json("ps --all --json"), json!([]));
}

#[test]
fn a_refused_apply_changes_nothing() {
    let agent = Agent::started("[capacity]\nmemory = \"100MiB\"\n");
    agent.write_stack(json!({"services": {"web": admissible(60)}}));
    agent.apply_until_admitted(60);
    let before = agent.workloads_and_tasks();
    let fine = json!({"task": {"containerDefinitions": [{"name": "main", "image": "app:1"}]}});
    let mut needy = workload(10);
    needy["needs"] = json!(["logs"]);
    let refused = [
        (json!({"daemons": {"fine": fine, "big": workload(50)}, "services": {"web": admissible(60)}}), "beside web"),
        (json!({"daemons": {"fine": fine}, "services": {"big": workload(101)}}), "services.big.task: it can never fit"),
        (json!({"services": {"api": needy}}), "there is no daemon, service or job named logs"),
        (json!({"name": "other", "daemons": {"web": workload(10)}}), "belongs to stack test"),
    ];
    for (stack, cause) in refused {
        agent.write_stack(stack);
        assert!(agent.fails("apply --detach stack.json", 2, cause).contains("stack.json"));
    }
    assert_eq!(agent.workloads_and_tasks(), before);
}

#[test]
fn a_dry_run_shows_the_diff_and_changes_nothing() {
    let agent = Agent::started("");
    let write_version = |mode| {
        let mut web = admissible(10);
        web["overrides"] = json!({"main": {"environment": {"MODE": mode, "API_KEY": mode}}});
        agent.write_stack(json!({"services": {"web": web}}));
    };
    write_version("old");
    agent.apply_until_admitted(10);
    let before = agent.workloads_and_tasks();
    write_version("new");
    let shown = agent.ok("apply stack.json --dry-run --image present:2");
    for expected in [
        "service web would be changed",
        r#"~ task.containerDefinitions.main.environment.MODE: "(hidden)" -> "(hidden)""#,
        r#"API_KEY: "(hidden)" -> "(hidden)""#,
        r#"-> "present:2""#,
        &format!("at least 1 healthy and at most 2 running (stops {})", agent.ok("ps -q web").trim()),
    ] {
        assert!(shown.contains(expected), "{expected}: {shown}");
    }
    let shown = agent.ok("apply stack.json --dry-run --show-values");
    assert!(shown.contains(r#"MODE: "old" -> "new""#), "{shown}");
    agent.fails("apply --detach stack.json --image other:2", 2, "other:2 fits none of the containers web/main");
    write_version("old");
    assert_eq!(agent.ok("apply --detach stack.json"), "service web unchanged\n");
    assert_eq!(agent.workloads_and_tasks(), before);
}

#[test]
fn a_command_that_changes_something_never_guesses() {
    let agent = Agent::started("");
    agent.write_stack(json!({"services": {"web": workload(10), "db": workload(10)}}));
    agent.ok("apply --detach stack.json");
    agent.write("test.json", &workload(10)["task"]);
    agent.ok("run --detach test.json");
    let before = agent.workloads_and_tasks();
    let id = agent.ok("ps -q web");
    for command in ["remove", "stop", "restart"] {
        agent.fails(&format!("{command} {id:.5}"), 2, "give at least 6 characters");
    }
    assert!(agent.ok(&format!("why {id:.5}")).contains("web"));
    agent.fails("stop test", 2, "family/test, stack/test");
    agent.fails("stop web wbe", 2, "did you mean \"web\"?");
    assert_eq!(agent.workloads_and_tasks(), before);

    agent.ok("stop stack/test");
    let (workloads, _) = agent.workloads_and_tasks();
    assert_eq!([&workloads[0]["state"], &workloads[1]["state"]], ["stopped"; 2]);
}

#[test]
fn a_name_that_a_folder_lends_belongs_to_that_folder() {
    let mut agent = Agent::started("");
    let services = json!({"web": workload(10), "db": workload(10)});
    agent.write("shop/deploy/longshore.json", json!({"services": services}));
    agent.write("blog/deploy/longshore.json", json!({"services": {"web": workload(10)}}));
    agent.ok("apply --detach shop/deploy");
    let tasks = agent.ok("ps --all -q");
    agent.restart();
    agent.fails("apply --detach blog/deploy --prune", 2, "shop/deploy; add `name:`");
    agent.ok("apply --detach blog/../shop/deploy/longshore.json");
    assert_eq!(agent.ok("ps --all -q"), tasks);

    agent.write("moved/deploy/longshore.json", json!({"name": "deploy", "services": services}));
    assert!(agent.ok("apply --detach moved/deploy").contains("service web unchanged"));
    agent.ok("remove deploy");
    agent.ok("apply --detach blog/deploy");
}

#[test]
fn introspection_is_served_on_its_port_with_the_name_of_the_cluster() {
    // This port is below the range from which the kernel picks ports, so nothing takes it in the meantime.
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", fastrand::u16(20_000..31_000)));
    let address = addresses.find(|address| std::net::TcpListener::bind(address).is_ok()).unwrap();
    let _agent = Agent::started(&format!("[metadata]\nintrospection = \"{address}\"\n[ecs]\ncluster = \"edge\""));
    let mut connection = std::net::TcpStream::connect(address).unwrap();
    connection.write_all(b"GET /v1/metadata HTTP/1.0\r\n\r\n").unwrap();
    let response = std::io::read_to_string(connection).unwrap();
    assert!(response.contains(r#""Cluster":"edge""#), "{response}");
}
