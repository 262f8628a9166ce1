//! Pieces of task definitions and stacks.

use serde_json::{Value, json};

use super::process::Finished;
use super::{Host, image};

/// Runs until it is signalled, and then exits at once.
pub const IDLE: &str = "trap 'exit 0' TERM; while :; do sleep 1000 & wait $!; done";
/// Takes a second to stop.
pub const SLOW_TO_STOP: &str = "trap 'sleep 1; exit 0' TERM; while :; do sleep 1000 & wait $!; done";
/// Ignores SIGTERM, and so has to be killed.
pub const IGNORES_SIGTERM: &str = "trap '' TERM; while :; do sleep 1; done";

/// A container that runs a script.
pub fn sh(name: &str, script: &str) -> Value {
    json!({"name": name, "image": image::name(), "command": ["sh", "-c", script]})
}

/// A container that runs a program of the built-in image.
pub fn builtin(name: &str, command: &[&str]) -> Value {
    json!({"name": name, "image": "longshore/builtin", "command": command})
}

pub fn non_essential(container: Value) -> Value {
    container.with(json!({"essential": false}))
}

pub fn task(containers: impl IntoIterator<Item = Value>) -> Value {
    json!({"containerDefinitions": containers.into_iter().collect::<Value>()})
}

pub fn awsvpc(containers: impl IntoIterator<Item = Value>) -> Value {
    task(containers).with(json!({"networkMode": "awsvpc"}))
}

/// A daemon or a service with one container.
pub fn runs(container: Value) -> Value {
    json!({"task": task([container])})
}

pub fn idle() -> Value {
    runs(sh("main", IDLE))
}

pub fn after(container: &str, condition: &str) -> Value {
    json!({"dependsOn": [{"containerName": container, "condition": condition}]})
}

pub fn checked(script: &str) -> Value {
    json!({"healthCheck": {"command": ["CMD-SHELL", script], "interval": "500ms", "retries": 2, "startPeriod": 60}})
}

pub fn logs_to(driver: &str, options: Value) -> Value {
    json!({"logConfiguration": {"logDriver": driver, "options": options}})
}

pub trait With {
    /// The same object with more fields.
    fn with(self, more: Value) -> Value;
}

impl With for Value {
    fn with(mut self, more: Value) -> Value {
        self.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self
    }
}

impl Host {
    /// A task whose containers all see the test's shared folder as `/shared`.
    pub fn sharing(&self, containers: impl IntoIterator<Item = Value>) -> Value {
        let mount = json!({"mountPoints": [{"sourceVolume": "shared", "containerPath": "/shared"}]});
        let volumes = json!({"volumes": [{"name": "shared", "host": {"sourcePath": self.shared("")}}]});
        task(containers.into_iter().map(|container| container.with(mount.clone()))).with(volumes)
    }

    /// Runs the task `hog`, whose container `main` is killed for lack of memory. Docker can miss such a kill just
    /// after a start or just before an exit, so children are killed first, until it has seen one.
    pub fn run_hog(&self, sidecars: &[Value]) -> Finished {
        let script = "until [ -e /shared/seen ]; do tail /dev/zero; sleep 0.2; done; exec tail /dev/zero";
        let containers = [sh("main", script).with(json!({"memory": 16}))].into_iter().chain(sidecars.to_vec());
        let hog = self.spawn_run("hog", &self.sharing(containers), &[]);
        self.events.times(1, "oom", "hog");
        self.write("shared/seen", "");
        hog.finish().exits(137)
    }

    /// A daemon that collects logs into the shared folder.
    pub fn sink(&self) -> Value {
        let address = "unix:///shared/fluent.sock";
        let sink = json!({
            "name": "sink",
            "image": "longshore/builtin",
            "command": ["log-sink", "--listen", address, "--dir", "/shared"],
            "healthCheck": {"command": ["CMD", "/longshore", "builtin", "probe", address]},
        });
        json!({"task": self.sharing([sink])})
    }

    /// Sends a container's output to the sink, which keeps it as `TAG.log`.
    pub fn logs_to_sink(&self, tag: &str) -> Value {
        let address = format!("unix://{}", self.shared("fluent.sock").display());
        let options = json!({"fluentd-address": address, "tag": tag, "mode": "blocking"});
        logs_to("fluentd", options)
    }
}
