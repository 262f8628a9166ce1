//! Swarm, with one node. Tuned, it restarts with no delay. It is a part of Docker, so it has no process of its own.

use std::process::Command;

use super::{Contender, Settings};
use crate::docker::{docker, try_docker};
use crate::hosts::address;
use crate::image;
use crate::process::succeed;
use crate::stage::{EXIT_CODE, Role, Stage, until};

pub struct Swarm<'a> {
    stage: &'a Stage,
    settings: Settings,
    /// A service cannot join the stage's own network.
    network: String,
    node: String,
    count: u32,
    one_offs: u32,
}

impl Swarm<'_> {
    pub fn new(stage: &Stage, settings: Settings) -> Swarm<'_> {
        docker(&["swarm", "init", "--advertise-addr", &address(1)]);
        let (network, node) = (format!("{}-swarm", stage.name), docker(&["node", "ls", "--quiet"]));
        let swarm = Swarm { stage, settings, network, node, count: 0, one_offs: 0 };
        docker(&["network", "create", "--driver=bridge", "--scope=swarm", &swarm.network]);
        swarm
    }

    fn create(&self, name: &str, role: Role, flags: &[&str]) {
        let mut command = Command::new("docker");
        command.args(["service", "create", "--detach", "--no-resolve-image", "--name", name]);
        command.args(["--network", &self.network]).args(flags);
        command.args(self.stage.label_flags("--container-label", role));
        command.args((self.settings == Settings::Tuned).then_some("--restart-delay=0s"));
        succeed(command.arg(image::name()).args(role.command()));
    }
}

impl Contender for Swarm<'_> {
    fn start_daemon(&mut self) {
        self.create("daemon", Role::Daemon, &["--mode=global"]);
    }

    fn run_one_off(&mut self) -> Option<i32> {
        self.one_offs += 1;
        let name = format!("once-{}", self.one_offs);
        self.create(&name, Role::OneOff, &["--mode=replicated-job", "--restart-condition=none"]);
        let error = || docker(&["service", "ps", "--no-trunc", "--format", "{{.Error}}", &name]);
        let error = until("an exit", || Some(error()).filter(|error| !error.is_empty()));
        error.contains(&format!("exit ({EXIT_CODE})")).then_some(EXIT_CODE)
    }

    /// The default delay is 5 s.
    fn revivals(&self, wanted: usize) -> usize {
        if self.settings == Settings::Tuned { wanted } else { 1 }
    }

    fn start_tasks(&mut self, count: u32) {
        self.count = count;
        self.create("tasks", Role::Task, &["--replicas", &count.to_string()]);
    }

    fn settle(&mut self) {
        let replicas = || docker(&["service", "ls", "--filter", "name=tasks", "--format", "{{.Replicas}}"]);
        until("running tasks", || (replicas() == format!("{0}/{0}", self.count)).then_some(()));
    }

    fn list(&mut self) {
        docker(&["service", "ps", "tasks"]);
    }

    fn drain(&mut self) {
        docker(&["node", "update", "--availability=drain", &self.node]);
    }

    fn awaits_drain(&self) -> bool {
        false
    }
}

impl Drop for Swarm<'_> {
    fn drop(&mut self) {
        let _ = try_docker(&["swarm", "leave", "--force"]);
        self.stage.clear();
        let _ = try_docker(&["network", "rm", &self.network]);
    }
}
