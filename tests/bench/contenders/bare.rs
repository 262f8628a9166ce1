//! The floor: Docker's API, with nothing recorded and nothing checked.

use std::process::Command;
use std::time::SystemTime;

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::json;

use super::Contender;
use crate::image;
use crate::process::{exit_code, succeed};
use crate::stage::{Role, Stage};

pub struct Bare<'a> {
    stage: &'a Stage,
    /// How many starts are under way at once. Stops are quickest with no limit.
    width: u32,
    daemon: String,
    tasks: Vec<String>,
}

impl Bare<'_> {
    pub fn new(stage: &Stage, width: u32) -> Bare<'_> {
        Bare { stage, width, daemon: String::new(), tasks: Vec::new() }
    }

    async fn start(&self, role: Role) -> String {
        let Stage { client, name, .. } = self.stage;
        let labels = self.stage.labels(role);
        let body = json!({"Image": image::name(), "Cmd": role.command(), "Labels": labels, "HostConfig": {"NetworkMode": name}});
        let id = client.create_container(None, serde_json::from_value(body).unwrap()).await.unwrap().id;
        client.start_container(&id, None).await.unwrap();
        id
    }
}

impl Contender for Bare<'_> {
    fn start_daemon(&mut self) {
        self.daemon = self.stage.runtime.block_on(self.start(Role::Daemon));
    }

    fn run_one_off(&mut self) -> Option<i32> {
        let mut run = Command::new("docker");
        run.args(["run", "--pull=never", "--network", &self.stage.name]);
        exit_code(
            run.args(self.stage.label_flags("--label", Role::OneOff)).arg(image::name()).args(Role::OneOff.command()),
        )
    }

    fn crash_daemon(&mut self, stage: &Stage) -> SystemTime {
        let (_, died) = stage.crash(Role::Daemon);
        self.start_daemon();
        died
    }

    fn start_tasks(&mut self, count: u32) {
        let starts = stream::iter(0..count).map(|_| self.start(Role::Task)).buffer_unordered(self.width as usize);
        self.tasks = self.stage.runtime.block_on(starts.collect());
    }

    fn list(&mut self) {
        succeed(Command::new("docker").arg("ps"));
    }

    fn drain(&mut self) {
        let stop = async |id: &String| self.stage.client.stop_container(id, None).await.unwrap();
        self.stage.runtime.block_on(async {
            join_all(self.tasks.iter().map(stop)).await;
            stop(&self.daemon).await;
        });
    }
}
