//! The rules that a task definition must keep, whoever sends it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{
    Condition, ContainerDefinition, Memory, Name, NetworkMode, Problem, TaskDefinition, VolumeSource, graph, listed,
    suggestion,
};

/// ECS allows 10.
const CONTAINERS_MAX: usize = 100;
/// Docker refuses less.
const MEMORY_MIN: Memory = Memory(6);
/// Longer than any real timeout, and short enough that no sum of them overflows.
pub(super) const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
/// Labels with this prefix say which agent and task a container belongs to.
const OUR_LABELS: &str = "longshore.";

impl TaskDefinition {
    /// Everything that is wrong with this definition.
    pub fn check(&self) -> Vec<Problem> {
        let mut rules = Rules { task: self, found: Vec::new() };
        if (1..=CONTAINERS_MAX).contains(&self.containers.len()) {
            rules.task();
        } else {
            rules.broken("containerDefinitions", format!("list between 1 and {CONTAINERS_MAX} containers"));
        }
        rules.found
    }
}

struct Rules<'a> {
    task: &'a TaskDefinition,
    found: Vec<Problem>,
}

impl Rules<'_> {
    fn broken(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.found.push(Problem::new(field, message));
    }

    fn task(&mut self) {
        let task = self.task;
        if !task.containers.iter().any(|container| container.essential) {
            self.broken("containerDefinitions", "no container is essential; set \"essential\": true on at least one");
        }
        if let Err(cycle) = graph::sorted(&task.dependencies()) {
            let field = format!("containerDefinitions[{}].dependsOn", task.position(cycle[0]).unwrap_or_default());
            self.broken(field, format!("the dependencies form a cycle ({}); remove one", graph::drawn(&cycle)));
        }
        self.enough_memory("memory", task.memory);
        self.unique("containerDefinitions", task.containers.iter().map(|container| &container.name));
        self.unique("volumes", task.volumes.iter().map(|volume| &volume.name));
        self.ports();
        for (index, volume) in task.volumes.iter().enumerate() {
            if let VolumeSource::Host { path } | VolumeSource::Beside { path, .. } = &volume.source {
                self.absolute(format!("volumes[{index}].host.sourcePath"), path);
            }
        }
        for (index, container) in task.containers.iter().enumerate() {
            let at = format!("containerDefinitions[{index}]");
            self.process(&at, container);
            self.memory(&at, container);
            self.mounts(&at, container);
            self.dependencies(&at, container);
            self.timing(&at, container);
            self.logs(&at, container);
        }
    }

    fn unique<'n>(&mut self, list: &str, names: impl Iterator<Item = &'n Name>) {
        let mut seen = BTreeSet::new();
        for (index, name) in names.enumerate().filter(|(_, name)| !seen.insert(*name)) {
            self.broken(format!("{list}[{index}].name"), format!("the name {name} is used twice; rename one"));
        }
    }

    fn absolute(&mut self, field: String, path: &str) {
        if !path.starts_with('/') {
            self.broken(field, format!("{path:?} is not an absolute path; start it with /"));
        }
    }

    fn enough_memory(&mut self, field: &str, memory: Option<Memory>) {
        if let Some(memory) = memory.filter(|memory| *memory < MEMORY_MIN) {
            self.broken(field, format!("{memory} is too little for Docker; give at least {MEMORY_MIN}"));
        }
    }

    fn unknown<'n>(&mut self, field: String, what: &str, name: &Name, known: impl Iterator<Item = &'n Name> + Clone) {
        let fix = suggestion(name.as_str(), known.clone().map(Name::as_str)).unwrap_or_else(|| match listed(known) {
            none if none.is_empty() => format!("add it to the task's {what}s"),
            names => format!("the task has {names}"),
        });
        self.broken(field, format!("there is no {what} named {name}; {fix}"));
    }

    fn process(&mut self, at: &str, container: &ContainerDefinition) {
        if let Some(path) = &container.working_directory {
            self.absolute(format!("{at}.workingDirectory"), path);
        }
        for (index, device) in container.devices.iter().enumerate() {
            self.absolute(format!("{at}.linuxParameters.devices[{index}].hostPath"), &device.host_path);
        }
        if container.environment.keys().any(|name| name.is_empty() || name.contains('=')) {
            self.broken(format!("{at}.environment"), "a name is empty or holds \"=\"; give name and value apart");
        }
        for label in container.docker_labels.keys().filter(|label| label.starts_with(OUR_LABELS)) {
            let message = format!("labels that start with {OUR_LABELS:?} are the agent's own; rename it");
            self.broken(format!("{at}.dockerLabels.{label}"), message);
        }
    }

    fn memory(&mut self, at: &str, container: &ContainerDefinition) {
        for (field, memory) in [("memory", container.memory), ("memoryReservation", container.memory_reservation)] {
            let field = format!("{at}.{field}");
            self.enough_memory(&field, memory);
            let limit = [self.task.memory, container.memory].into_iter().flatten().min();
            if let Some((memory, limit)) = memory.zip(limit).filter(|(memory, limit)| memory > limit) {
                self.broken(field, format!("{memory} is above the memory limit of {limit}; lower it or raise that"));
            }
        }
    }

    fn ports(&mut self) {
        let mode = self.task.network_mode;
        let mut holders = BTreeMap::new();
        for (index, container) in self.task.containers.iter().enumerate() {
            for (position, mapping) in container.port_mappings.iter().enumerate() {
                let at = format!("containerDefinitions[{index}].portMappings[{position}]");
                if mapping.container_port == 0 || mapping.host_port == Some(0) {
                    self.broken(at, "0 is not a port; use 1 to 65535");
                } else if mode == NetworkMode::None {
                    self.broken(at, "networkMode \"none\" has no ports; remove the mapping or use \"bridge\"");
                } else if mode == NetworkMode::Host && mapping.host_port.is_some_and(|p| p != mapping.container_port) {
                    self.broken(at, "networkMode \"host\" cannot map a port to another; remove hostPort");
                } else if let Some(port) = mapping.fixed(mode)
                    && let Some(holder) = holders.insert(port, &container.name)
                {
                    self.broken(at, format!("host port {port} is also mapped by container {holder}; change one"));
                }
            }
        }
    }

    fn mounts(&mut self, at: &str, container: &ContainerDefinition) {
        let volumes = self.task.volumes.iter().map(|volume| &volume.name);
        let mut targets = BTreeSet::new();
        for (index, mount) in container.mount_points.iter().enumerate() {
            let at = format!("{at}.mountPoints[{index}]");
            if !volumes.clone().any(|name| *name == mount.source_volume) {
                self.unknown(format!("{at}.sourceVolume"), "volume", &mount.source_volume, volumes.clone());
            }
            self.absolute(format!("{at}.containerPath"), &mount.container_path);
            if !targets.insert(mount.container_path.trim_end_matches('/')) {
                self.broken(format!("{at}.containerPath"), "another volume is mounted at this path; change one");
            }
        }
    }

    fn dependencies(&mut self, at: &str, container: &ContainerDefinition) {
        let task = self.task;
        for (index, dependency) in container.depends_on.iter().enumerate() {
            let (name, condition) = (&dependency.container_name, dependency.condition);
            let at = format!("{at}.dependsOn[{index}]");
            match (task.position(name).map(|position| &task.containers[position]), condition) {
                (None, _) => {
                    let containers = task.containers.iter().map(|container| &container.name);
                    self.unknown(format!("{at}.containerName"), "container", name, containers);
                }
                (Some(other), Condition::Complete | Condition::Success) if other.essential => self.broken(
                    format!("{at}.condition"),
                    format!(
                        "{condition} waits for {name} to exit, which ends the task; set \"essential\": false on it"
                    ),
                ),
                (Some(other), Condition::Healthy) if other.health_check.is_none() => self.broken(
                    format!("{at}.condition"),
                    format!("{name} has no healthCheck, so it is never HEALTHY; add one, or use START"),
                ),
                (Some(_), _) => {}
            }
        }
    }

    fn timing(&mut self, at: &str, container: &ContainerDefinition) {
        let check = container.health_check.as_ref();
        let spans = [
            ("startTimeout", container.start_timeout),
            ("stopTimeout", container.stop_timeout),
            ("healthCheck.interval", check.map(|check| check.interval)),
            ("healthCheck.timeout", check.map(|check| check.timeout)),
            ("healthCheck.startPeriod", check.map(|check| check.start_period)),
        ];
        for (field, _) in spans.into_iter().filter(|(_, span)| *span > Some(DURATION_MAX)) {
            self.broken(format!("{at}.{field}"), "this is more than a year; the unit is seconds");
        }
        let command = check.map(|check| check.command.as_slice());
        if command.is_some_and(|command| !matches!(command, [kind, _, ..] if kind == "CMD" || kind == "CMD-SHELL")) {
            let message = "write [\"CMD\", program, arguments...] or [\"CMD-SHELL\", script]";
            self.broken(format!("{at}.healthCheck.command"), message);
        }
    }

    fn logs(&mut self, at: &str, container: &ContainerDefinition) {
        let Some(logs) = &container.log_configuration else { return };
        if ["awslogs", "awsfirelens"].contains(&logs.log_driver.as_str()) {
            let message = format!("{} is not supported yet; use json-file, local or fluentd", logs.log_driver);
            self.broken(format!("{at}.logConfiguration.logDriver"), message);
        }
        if logs.options.get("mode").is_some_and(|mode| mode != "blocking" && mode != "non-blocking") {
            self.broken(format!("{at}.logConfiguration.options.mode"), "write blocking or non-blocking");
        }
    }
}
