//! Longshore. Tuned, it restarts its daemon with no delay.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Agent, Contender, Settings};
use crate::docker::{docker, labelled, try_docker};
use crate::image;
use crate::process::{Background, exit_code, succeed};
use crate::stage::{Role, Stage, pause, until};

/// Longer than a rollout takes to settle and to be written into the history.
const SETTLING: Duration = Duration::from_secs(6);

pub struct Longshore<'a> {
    stage: &'a Stage,
    settings: Settings,
    folder: PathBuf,
    agent: Option<Background>,
    count: u32,
}

impl Longshore<'_> {
    pub fn new(stage: &Stage, settings: Settings) -> Longshore<'_> {
        Longshore::configured(stage, settings, "")
    }

    pub fn configured<'a>(stage: &'a Stage, settings: Settings, config: &str) -> Longshore<'a> {
        let mut longshore = Longshore { stage, settings, folder: stage.new_folder(), agent: None, count: 0 };
        fs::write(longshore.folder.join("config.toml"), config).unwrap();
        fs::write(longshore.folder.join("once.json"), longshore.task(Role::OneOff).to_string()).unwrap();
        longshore.start_agent();
        longshore
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.join("state")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_longshore"));
        command.current_dir(&self.folder).env("LONGSHORE_STATE_DIR", self.state_dir()).args(args);
        command
    }

    /// Returns when it answers.
    pub fn start_agent(&mut self) {
        self.agent = Some(Background::start(&mut self.command(&["agent", "--config", "config.toml"])));
        until("the agent's answer", || self.ask(&["status"]));
    }

    pub fn ask(&self, args: &[&str]) -> Option<Value> {
        serde_json::from_slice(&self.command(args).arg("--json").output().unwrap().stdout).ok()
    }

    pub fn task(&self, role: Role) -> Value {
        let labels = self.stage.labels(role);
        let container =
            json!({"name": "main", "image": image::name(), "command": role.command(), "dockerLabels": labels});
        json!({"family": role.to_string(), "containerDefinitions": [container]})
    }

    /// Writes a definition where the commands find it, and returns the file's name.
    pub fn write(&self, name: &str, definition: &Value) -> String {
        let file = format!("{name}.json");
        fs::write(self.folder.join(&file), definition.to_string()).unwrap();
        file
    }

    /// The processes of the system daemons, and those of Docker's shims for them.
    pub fn system_processes(&self) -> (Vec<u32>, Vec<u32>) {
        let (mut daemons, mut shims) = (Vec::new(), Vec::new());
        for row in self.ask(&["status"]).unwrap()["system"]["tasks"].as_array().into_iter().flatten() {
            let listing = docker(&["top", row["containers"][0]["runtimeId"].as_str().unwrap(), "-o", "pid,ppid"]);
            let ids: Vec<u32> = listing.split_whitespace().filter_map(|word| word.parse().ok()).collect();
            let own: Vec<_> = ids.iter().step_by(2).copied().collect();
            shims.extend(ids.iter().filter(|id| !own.contains(id)));
            daemons.extend(own);
        }
        (daemons, shims)
    }

    fn apply(&self, name: &str, stack: &Value) {
        succeed(&mut self.command(&["apply", "--detach", &self.write(name, stack)]));
    }
}

impl Contender for Longshore<'_> {
    fn start_daemon(&mut self) {
        let mut daemon = json!({"task": self.task(Role::Daemon)});
        if self.settings == Settings::Tuned {
            daemon["restart"] = json!({"delay": "0s"});
        }
        self.apply("daemon", &json!({"name": "platform", "daemons": {"daemon": daemon}}));
    }

    fn run_one_off(&mut self) -> Option<i32> {
        exit_code(&mut self.command(&["run", "once.json"]))
    }

    /// The default delay doubles with each death.
    fn revivals(&self, wanted: usize) -> usize {
        if self.settings == Settings::Tuned { wanted } else { 1 }
    }

    fn start_tasks(&mut self, count: u32) {
        self.count = count;
        let service = json!({"task": self.task(Role::Task), "count": count});
        self.apply("tasks", &json!({"name": "work", "services": {"task": service}}));
    }

    fn settle(&mut self) {
        succeed(&mut self.command(&["wait", "task"]));
        pause(SETTLING);
    }

    fn processes(&self) -> Vec<u32> {
        self.agent.iter().map(Background::id).collect()
    }

    fn own_daemons(&self) -> Option<Vec<u32>> {
        Some(self.system_processes().0)
    }

    fn list(&mut self) {
        succeed(&mut self.command(&["ps"]));
    }

    fn agent(&mut self) -> Option<&mut dyn Agent> {
        Some(self)
    }

    fn drain(&mut self) {
        succeed(&mut self.command(&["drain"]));
    }
}

impl Agent for Longshore<'_> {
    fn kill(&mut self) {
        self.agent = None;
    }

    fn recover(&mut self, victim: &Value) {
        self.start_agent();
        until("a true answer", || {
            let rows = self.ask(&["ps", "--all"])?;
            let tasks = rows.as_array()?.iter().filter(|row| row["kind"] == "service");
            let (dead, others): (Vec<_>, Vec<_>) =
                tasks.partition(|row| row["containers"][0]["runtimeId"] == victim["Id"]);
            let running = others.iter().filter(|row| row["state"] == "running").count();
            (dead.first()?["state"] == "stopped" && running + 1 >= self.count as usize).then_some(())
        });
    }
}

impl Drop for Longshore<'_> {
    fn drop(&mut self) {
        self.agent = None;
        self.stage.clear();
        // The system daemons and their image have no label of the benchmark's.
        let label = format!(
            "longshore.host={:-<12}",
            fs::read_to_string(self.state_dir().join("host-id")).unwrap_or_default().trim()
        );
        let kinds: [(&[&str], &[&str]); 3] =
            [(&["ps", "--all"], &["rm", "--force"]), (&["network", "ls"], &["network", "rm"]), (&["images"], &["rmi"])];
        for (list, remove) in kinds {
            for id in labelled(list, &label) {
                let _ = try_docker(&[remove, &[&id]].concat());
            }
        }
    }
}
