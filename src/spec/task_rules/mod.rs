//! The rules that a task definition must keep, whoever sends it.

mod logs;
mod network;

use std::collections::BTreeSet;
use std::time::Duration;

use super::group::PAUSE;
use super::{Condition, ContainerDefinition, Memory, Name, Problem, Problems, TaskDefinition, VolumeSource, graph};
use crate::base::text::{listed, suggestion};

/// ECS allows 10.
const CONTAINERS_MAX: usize = 100;
const VOLUMES_MAX: usize = 1_000;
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
        if !(1..=CONTAINERS_MAX).contains(&self.containers.len()) {
            rules.broken("containerDefinitions", format!("list between 1 and {CONTAINERS_MAX} containers"));
        } else if self.volumes.len() > VOLUMES_MAX {
            rules.broken("volumes", format!("list at most {VOLUMES_MAX} volumes"));
        } else {
            rules.task();
        }
        rules.found
    }
}

struct Rules<'a> {
    task: &'a TaskDefinition,
    found: Vec<Problem>,
}

impl<'a> Rules<'a> {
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
            self.broken(
                field,
                format!(
                    "the dependencies form a cycle ({}); remove a dependsOn, link or volumesFrom",
                    graph::drawn(&cycle)
                ),
            );
        }
        self.enough_memory("memory", task.memory);
        self.unique("containerDefinitions", task.containers.iter().map(|container| &container.name));
        self.unique("volumes", task.volumes.iter().map(|volume| &volume.name));
        if task.max_runtime > Some(DURATION_MAX) {
            self.broken("maxRuntime", "this is more than a year; the unit is seconds");
        }
        self.ports();
        self.interfaces();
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
            self.linux(&at, container);
            self.network(&at, container);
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
        if self.found.len() >= Problems::MAX {
            return;
        }
        let fix = suggestion(name.as_str(), known.clone().map(Name::as_str)).unwrap_or_else(|| match listed(known) {
            none if none.is_empty() => format!("add it to the task's {what}s"),
            names => format!("the task has {names}"),
        });
        self.broken(field, format!("there is no {what} named {name}; {fix}"));
    }

    fn container_named(&mut self, field: String, name: &Name) -> Option<&'a ContainerDefinition> {
        let containers = &self.task.containers;
        let found = containers.iter().find(|container| container.name == *name);
        if found.is_none() {
            self.unknown(field, "container", name, containers.iter().map(|container| &container.name));
        }
        found
    }

    fn process(&mut self, at: &str, container: &ContainerDefinition) {
        if container.name.as_str() == PAUSE {
            self.broken(format!("{at}.name"), "this name is the agent's own; choose another");
        }
        if let Some(path) = &container.working_directory {
            self.absolute(format!("{at}.workingDirectory"), path);
        }
        for (index, device) in container.devices.iter().enumerate() {
            self.absolute(format!("{at}.linuxParameters.devices[{index}].hostPath"), &device.host_path);
        }
        let is_unusable = |name: &String| name.is_empty() || name.contains('=');
        let secrets = &container.secrets;
        for (field, is_broken) in [
            ("environment", container.environment.keys().any(is_unusable)),
            ("secrets", secrets.variables.keys().any(is_unusable)),
        ] {
            if is_broken {
                self.broken(format!("{at}.{field}"), "a name is empty or holds \"=\"; give name and value apart");
            }
        }
        if secrets.files.keys().any(|name| name.contains('/') || ["", ".", ".."].contains(&name.as_str())) {
            self.broken(format!("{at}.secretFiles"), "a name is not that of a file; write it without a folder");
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

    fn linux(&mut self, at: &str, container: &ContainerDefinition) {
        let linux = &container.linux;
        if linux.max_swap.is_some() && container.memory.or(self.task.memory).is_none() {
            self.broken(format!("{at}.linuxParameters.maxSwap"), "swap is added to a memory limit; set memory too");
        }
        // As unsigned, -1 is the highest.
        for (index, _) in linux
            .ulimits
            .iter()
            .enumerate()
            .filter(|(_, it)| it.soft_limit.cast_unsigned() > it.hard_limit.cast_unsigned())
        {
            self.broken(format!("{at}.ulimits[{index}].softLimit"), "it is above hardLimit; lower it or raise that");
        }
    }

    fn mounts(&mut self, at: &str, container: &ContainerDefinition) {
        let volumes = self.task.volumes.iter().map(|volume| &volume.name);
        for (index, mount) in container.mount_points.iter().enumerate() {
            let at = format!("{at}.mountPoints[{index}]");
            if !volumes.clone().any(|name| *name == mount.source_volume) {
                self.unknown(format!("{at}.sourceVolume"), "volume", &mount.source_volume, volumes.clone());
            }
        }
        let mounts =
            container.mount_points.iter().enumerate().map(|(n, it)| (format!("mountPoints[{n}]"), &it.container_path));
        let tmpfs = container
            .linux
            .tmpfs
            .iter()
            .enumerate()
            .map(|(n, it)| (format!("linuxParameters.tmpfs[{n}]"), &it.container_path));
        let mut targets = BTreeSet::new();
        for (field, path) in mounts.chain(tmpfs) {
            self.absolute(format!("{at}.{field}.containerPath"), path);
            if !targets.insert(path.trim_end_matches('/')) {
                self.broken(
                    format!("{at}.{field}.containerPath"),
                    "another volume is mounted at this path; change one",
                );
            }
        }
        for (index, from) in container.volumes_from.iter().enumerate() {
            self.container_named(format!("{at}.volumesFrom[{index}].sourceContainer"), &from.source_container);
        }
    }

    fn dependencies(&mut self, at: &str, container: &ContainerDefinition) {
        for (index, dependency) in container.depends_on.iter().enumerate() {
            let (name, condition) = (&dependency.container_name, dependency.condition);
            let at = format!("{at}.dependsOn[{index}]");
            match (self.container_named(format!("{at}.containerName"), name), condition) {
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
                _ => {}
            }
        }
    }

    fn timing(&mut self, at: &str, container: &ContainerDefinition) {
        let check = container.health_check.as_ref();
        let spans = [
            ("startTimeout", container.start_timeout),
            ("stopTimeout", container.stop_timeout),
            ("restartPolicy.restartAttemptPeriod", container.restart_policy.as_ref().map(|it| it.attempt_period)),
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
}
