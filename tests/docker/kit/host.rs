//! One test's own agent, state directory and files. Dropping it removes all that they made, and nothing else.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use itertools::Itertools;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::docker::{docker, labelled, try_docker};
use super::events::Events;
use super::process::{Finished, Process};
use super::proxy::Proxy;
use super::{With, eventually, text, until};

pub struct Host {
    pub events: Events,
    pub environment: BTreeMap<&'static str, String>,
    /// A command with which the executable is run, for example to put it in another namespace.
    pub launcher: Vec<String>,
    agent: Option<Process>,
    /// What the agents before the present one logged.
    earlier_log: String,
    dir: TempDir,
}

/// The result of one of `doctor`'s checks.
#[derive(Debug)]
pub struct Finding {
    pub level: String,
    pub message: String,
}

impl Host {
    /// Makes a host without starting its agent.
    pub fn new() -> Host {
        Host::in_folder("")
    }

    pub fn in_folder(name: &str) -> Host {
        let dir = tempfile::Builder::new().prefix(&format!("longshore-test-{name}")).tempdir().unwrap();
        let shared = dir.path().join("shared");
        fs::create_dir(&shared).unwrap();
        fs::set_permissions(shared, fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(dir.path().join("config.toml"), "").unwrap();
        let events = Events::subscribe(&format!("longshore.state-dir={}/state", dir.path().display()));
        Host {
            events,
            environment: BTreeMap::new(),
            launcher: Vec::new(),
            agent: None,
            earlier_log: String::new(),
            dir,
        }
    }

    pub fn started() -> Host {
        Host::new().configured("")
    }

    /// Starts an agent with this configuration.
    pub fn configured(self, config: &str) -> Host {
        let mut host = self;
        host.write("config.toml", config);
        host.start();
        host
    }

    /// Starts an agent that reaches Docker through a proxy.
    pub fn behind_proxy() -> (Host, Proxy) {
        Host::configured_behind_proxy("")
    }

    pub fn configured_behind_proxy(config: &str) -> (Host, Proxy) {
        let mut host = Host::new();
        let proxy = Proxy::start(&host.path("docker.sock"));
        host.environment.insert("DOCKER_HOST", format!("unix://{}", host.path("docker.sock").display()));
        (host.configured(config), proxy)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn shared(&self, name: &str) -> PathBuf {
        self.path("shared").join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    /// Reads a file, or gives an empty string if it does not exist yet.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Copies an example, and replaces its `folder` on the host, which a real run of the example may be using.
    pub fn copy_example(&self, name: &str, folder: &str) {
        for file in fs::read_dir(format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap().map(Result::unwrap)
        {
            let content = fs::read_to_string(file.path()).unwrap().replace(folder, self.shared("").to_str().unwrap());
            self.write(file.file_name().to_str().unwrap(), content);
        }
    }

    /// What is mounted at and under the agent's mount root, and its pinned namespaces, deepest first.
    pub fn mounts(&self) -> Vec<PathBuf> {
        let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let paths = table.lines().rev().filter_map(|line| line.split(' ').nth(4)).map(PathBuf::from);
        paths
            .filter(|path| path.starts_with(self.path("state/mounts")) || path.starts_with(self.path("state/netns")))
            .collect()
    }

    fn unmount(&self) {
        for path in self.mounts() {
            let _ = rustix::mount::unmount(path, rustix::mount::UnmountFlags::DETACH);
        }
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        let words: Vec<_> = self.launcher.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_longshore")]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(args).current_dir(&self.dir).env("LONGSHORE_STATE_DIR", self.path("state"));
        // No test may use the logins of whoever runs it, or reach AWS.
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command.env("HOME", self.dir.path()).env("DOCKER_CONFIG", self.path("docker")).env("TMPDIR", self.dir.path());
        command.env("AWS_ENDPOINT_URL", "http://127.0.0.1:1").env("AWS_EC2_METADATA_DISABLED", "true");
        Process::spawn(command.envs(&self.environment))
    }

    #[track_caller]
    pub fn call(&self, args: &[&str]) -> Finished {
        self.spawn(args).finish()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Finished {
        self.call(args).exits(0)
    }

    /// Starts an agent without waiting for it.
    pub fn launch(&mut self) {
        self.kill();
        self.agent = Some(self.spawn(&["agent", "--config", "config.toml"]));
    }

    /// Kills the agent if there is one, starts another, and waits until it answers.
    pub fn start(&mut self) {
        self.launch();
        until("the agent answers", || {
            assert!(!self.agent.as_mut().unwrap().has_exited(), "the agent has exited");
            self.call(&["status"]).code == Some(0)
        });
    }

    pub fn kill(&mut self) {
        self.earlier_log = self.log();
        self.agent = None;
    }

    pub fn limit_file_size(&self, bytes: Option<u64>) {
        self.agent.as_ref().unwrap().limit_file_size(bytes);
    }

    pub fn signal(&self, signal: Signal) {
        self.agent.as_ref().unwrap().signal(signal);
    }

    pub fn terminate(&mut self) -> Finished {
        let agent = self.agent.take().unwrap();
        agent.signal(Signal::TERM);
        agent.finish()
    }

    /// Imitates a power cut: kills the agent and its containers, unmounts its mounts, and changes the boot id.
    pub fn power_off(&mut self) {
        self.kill();
        for id in self.owned(&["ps"]) {
            // It may have exited by itself since it was listed.
            let _ = try_docker(&["kill", &id]);
        }
        assert_eq!(self.owned(&["ps"]), Vec::<String>::new());
        self.unmount();
        self.environment.insert("LONGSHORE_TEST_BOOT_ID", fastrand::u64(..).to_string());
    }

    pub fn log(&self) -> String {
        self.earlier_log.clone() + &self.agent.as_ref().map(Process::stderr).unwrap_or_default()
    }

    #[track_caller]
    pub fn try_apply(&self, stack: &Value, flags: &[&str]) -> Finished {
        self.write("stack.json", json!({"name": "test"}).with(stack.clone()));
        self.call(&[&["apply", "stack.json"], flags].concat())
    }

    #[track_caller]
    pub fn apply(&self, stack: &Value) -> Finished {
        self.try_apply(stack, &[]).exits(0)
    }

    #[track_caller]
    pub fn apply_detached(&self, stack: &Value) {
        self.try_apply(stack, &["--detach"]).exits(0);
    }

    pub fn spawn_run(&self, family: &str, task: &Value, flags: &[&str]) -> Process {
        let file = format!("{family}.json");
        self.write(&file, task);
        self.spawn(&[&["run", &file], flags].concat())
    }

    #[track_caller]
    pub fn run(&self, family: &str, task: &Value) -> Finished {
        self.spawn_run(family, task, &[]).finish()
    }

    #[track_caller]
    pub fn run_detached(&self, family: &str, task: &Value) -> String {
        self.spawn_run(family, task, &["--detach"]).finish().exits(0).stdout.trim().to_owned()
    }

    pub fn status(&self) -> Value {
        self.ok(&["status", "--json"]).json()
    }

    /// Runs `doctor`, and gives the level and the message of one check. Both are empty if it has no such check.
    pub fn finding(&self, flags: &[&str], check: &str) -> Finding {
        let findings = self.call(&[&["doctor", "--json"], flags].concat()).json();
        let found = findings.as_array().unwrap().iter().find(|finding| finding["check"] == check);
        let field = |name| found.map_or("", |finding| text(&finding[name])).to_owned();
        Finding { level: field("level"), message: field("message") }
    }

    /// The rows of `ps --all` with this name, stopped ones first.
    pub fn rows(&self, name: &str) -> Vec<Value> {
        let mut rows = self.ok(&["ps", "--all", "--json"]).json().as_array().unwrap().clone();
        rows.retain(|row| row["name"] == name);
        rows.sort_by_key(|row| row["state"] != "stopped");
        rows
    }

    #[track_caller]
    pub fn row(&self, name: &str) -> Value {
        self.rows(name).pop().unwrap_or_else(|| panic!("there is no {name}"))
    }

    #[track_caller]
    pub fn row_when(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{name} is as expected"), || self.rows(name).pop().filter(&holds))
    }

    #[track_caller]
    pub fn ready(&self, name: &str) -> Value {
        self.row_when(name, |row| row["ready"] == true)
    }

    #[track_caller]
    pub fn stopped(&self, name: &str) -> Value {
        self.row_when(name, |row| row["state"] == "stopped")
    }

    /// Where the agent keeps secret files and a log router's files.
    pub fn scratch(&self) -> PathBuf {
        format!("/dev/shm/longshore-{:-<12}", self.read("state/host-id").trim()).into()
    }

    /// The cgroups of this host's tasks, in every hierarchy.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        let inside = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let prefix = format!("longshore_{:-<12}_", self.read("state/host-id").trim());
        let all = inside("/sys/fs/cgroup".into()).flat_map(|first| inside(first.clone()).chain([first]));
        all.filter(|path| path.file_name().unwrap().to_string_lossy().contains(&prefix)).collect()
    }

    /// Everything that the agent writes or reports: its status, trace, store, labels and log.
    pub fn all_output(&self) -> String {
        let commands: [&[&str]; 4] = [
            &["ps", "--all", "--json"],
            &["status", "--json"],
            &["trace", "--format", "json"],
            &["store", "export", "--with-values"],
        ];
        let labels_of = |id: String| try_docker(&["inspect", "--format", "{{json .Config.Labels}}", &id]).ok();
        let labels = self.containers().into_iter().filter_map(labels_of);
        let store = String::from_utf8_lossy(&fs::read(self.path("state/store.redb")).unwrap()).into_owned();
        commands.map(|args| self.ok(args).stdout).into_iter().chain(labels).chain([self.log(), store]).collect()
    }

    /// Runs a listing command of Docker's, and gives the ids of the objects that belong to this host.
    pub fn owned(&self, list: &[&str]) -> Vec<String> {
        let mut ids = labelled(list, &format!("longshore.state-dir={}", self.path("state").display()));
        ids.sort();
        ids
    }

    /// The running containers, without those of the system daemons.
    pub fn running(&self) -> Vec<String> {
        self.without_system(&["ps", "--no-trunc"])
    }

    /// All the containers but those of the system daemons.
    pub fn containers(&self) -> Vec<String> {
        self.without_system(&["ps", "--no-trunc", "--all"])
    }

    fn without_system(&self, list: &[&str]) -> Vec<String> {
        let filter = format!("label=longshore.state-dir={}", self.path("state").display());
        let format = ["--filter", &filter, "--format", r#"{{.ID}} {{.Label "longshore.name"}}"#];
        let rows = docker(&[list, &format].concat());
        let rows = rows.lines().filter_map(|row| row.split_once(' '));
        rows.filter(|(_, name)| !name.starts_with("longshore-")).map(|(id, _)| id.to_owned()).sorted().collect()
    }

    /// Docker's id for the container of a system daemon.
    #[track_caller]
    pub fn system_container(&self, daemon: &str) -> String {
        super::runtime_id(&self.ok(&["ps", "--system", "--json", daemon]).json()[0])
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.log(), self.call(&["ps", "--all", "--system"]).stdout);
        }
        self.kill();
        let containers = || self.owned(&["ps", "--all"]);
        // Docker may still be removing a container for the dead agent, so one that was listed can be gone by now.
        let label =
            |id: &String| try_docker(&["inspect", "--format", r#"{{index .Config.Labels "longshore.host"}}"#, id]);
        let host_id = containers().iter().find_map(|id| label(id).ok()).unwrap_or_else(|| self.read("state/host-id"));
        // A create that the agent sent just before it died can arrive late.
        for late in (0..20).map(|_| containers()).take_while(|ids| !ids.is_empty()) {
            remove(&["rm", "--force", "--volumes"], &late);
        }
        self.unmount();
        let _ = fs::remove_dir_all(self.scratch());
        self.cgroups().into_iter().for_each(|cgroup| drop(fs::remove_dir(cgroup)));
        remove(&["network", "rm"], &self.owned(&["network", "ls"]));
        remove(&["volume", "rm"], &self.owned(&["volume", "ls"]));
        remove(&["rmi"], &labelled(&["images"], &format!("longshore.host={:-<12}", host_id.trim())));
    }
}

fn remove(command: &[&str], ids: &[String]) {
    if !ids.is_empty() {
        let _ = try_docker(&command.iter().copied().chain(ids.iter().map(String::as_str)).collect::<Vec<_>>());
    }
}
