//! Compose. Tuned, it has a restart policy, and a service for each task in place of replicas.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Map, Value, json};

use super::{Contender, Settings};
use crate::image;
use crate::process::{exit_code, succeed};
use crate::stage::{Role, Stage};

pub struct Compose<'a> {
    stage: &'a Stage,
    settings: Settings,
    file: PathBuf,
    services: Map<String, Value>,
}

impl Compose<'_> {
    pub fn new(stage: &Stage, settings: Settings) -> Compose<'_> {
        Compose { stage, settings, file: stage.new_folder().join("compose.json"), services: Map::new() }
    }

    fn service(&self, role: Role) -> Value {
        let is_restarted = self.settings == Settings::Tuned && role != Role::OneOff;
        json!({
            "image": image::name(),
            "pull_policy": "never",
            "command": role.command(),
            "labels": self.stage.labels(role),
            "restart": if is_restarted { "always" } else { "no" },
            "depends_on": if role == Role::Task { vec!["daemon"] } else { vec![] },
            "profiles": if role == Role::OneOff { vec!["once"] } else { vec![] },
        })
    }

    fn up(&self) {
        let network = json!({"name": self.stage.name, "external": true});
        let project = json!({"services": self.services, "networks": {"default": network}});
        std::fs::write(&self.file, project.to_string()).unwrap();
        succeed(self.command().args(["up", "--detach"]));
    }

    fn command(&self) -> Command {
        let mut command = Command::new("docker-compose");
        command.args(["--project-name", &self.stage.name, "--file"]).arg(&self.file);
        command
    }
}

impl Contender for Compose<'_> {
    fn start_daemon(&mut self) {
        for role in [Role::Daemon, Role::OneOff] {
            self.services.insert(role.to_string(), self.service(role));
        }
        self.up();
    }

    fn run_one_off(&mut self) -> Option<i32> {
        exit_code(self.command().args(["run", "-T", &Role::OneOff.to_string()]))
    }

    /// By default it restarts nothing, and Docker's policy backs off after the first time.
    fn revivals(&self, _: usize) -> usize {
        (self.settings == Settings::Tuned).into()
    }

    fn start_tasks(&mut self, count: u32) {
        let mut task = self.service(Role::Task);
        if self.settings == Settings::Tuned {
            self.services.extend((0..count).map(|number| (format!("task-{number}"), task.clone())));
        } else {
            task["deploy"] = json!({"replicas": count});
            self.services.insert("task".to_owned(), task);
        }
        self.up();
    }

    fn list(&mut self) {
        succeed(self.command().arg("ps"));
    }

    fn drain(&mut self) {
        succeed(self.command().arg("stop"));
    }
}
