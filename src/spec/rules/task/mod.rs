//! The rules for a task definition.

mod container;
mod logs;
mod network;

use std::collections::BTreeSet;

use super::DURATION_MAX;
use crate::base::text::{listed, suggestion};
use crate::spec::{
    ContainerDefinition, Memory, Name, NetworkMode, Problem, Problems, StoredFile, TaskDefinition, VolumeSource, graph,
};

/// This is generous: ECS allows 10.
const CONTAINERS_MAX: usize = 100;
const VOLUMES_MAX: usize = 1_000;
const ALIASES_MAX: usize = 100;
/// Docker rejects a lower memory limit.
const MEMORY_MIN: Memory = Memory(6);

impl TaskDefinition {
    /// Returns all the problems of this definition.
    pub fn check(&self) -> Vec<Problem> {
        let mut validator = Validator { task: self, problems: Vec::new() };
        if !(1..=CONTAINERS_MAX).contains(&self.containers.len()) {
            validator.report("containerDefinitions", format!("list between 1 and {CONTAINERS_MAX} containers"));
        } else if self.volumes.len() > VOLUMES_MAX {
            validator.report("volumes", format!("list at most {VOLUMES_MAX} volumes"));
        } else {
            validator.check_task();
        }
        validator.problems
    }
}

/// Collects the problems of one task. In its methods, `at` is the path of the field that is being checked.
struct Validator<'a> {
    task: &'a TaskDefinition,
    problems: Vec<Problem>,
}

impl<'a> Validator<'a> {
    fn report(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.problems.push(Problem::new(field, message));
    }

    fn check_task(&mut self) {
        let task = self.task;
        if !task.containers.iter().any(|container| container.essential) {
            self.report("containerDefinitions", "no container is essential; set \"essential\": true on at least one");
        }
        if let Err(cycle) = graph::topological_order(&task.dependencies()) {
            let field = format!("containerDefinitions[{}].dependsOn", task.position(cycle[0]).unwrap_or_default());
            let cycle = graph::format_cycle(&cycle);
            let message = format!("the dependencies form a cycle ({cycle}); remove a dependsOn, link or volumesFrom");
            self.report(field, message);
        }
        self.check_memory_minimum("memory", task.memory);
        self.check_unique("containerDefinitions", task.containers.iter().map(|container| &container.name));
        self.check_unique("volumes", task.volumes.iter().map(|volume| &volume.name));
        if task.max_runtime > Some(DURATION_MAX) {
            self.report("maxRuntime", "this is more than a year; the unit is seconds");
        }
        self.check_plain_names();
        self.check_aliases();
        self.check_ports();
        self.check_interfaces();
        for (index, volume) in task.volumes.iter().enumerate() {
            let is_sent = |path: &str| path.starts_with(StoredFile::SENT) && task.only_reads(&volume.name);
            match &volume.source {
                VolumeSource::Beside { path, sha256: Some(_) } if is_sent(path) => {}
                VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => {
                    self.check_absolute(format!("volumes[{index}].host.sourcePath"), path);
                }
                _ => {}
            }
        }
        for (index, container) in task.containers.iter().enumerate() {
            let at = format!("containerDefinitions[{index}]");
            self.check_names_and_paths(&at, container);
            self.check_memory(&at, container);
            self.check_mounts(&at, container);
            self.check_dependencies(&at, container);
            self.check_durations(&at, container);
            self.check_health_command(&at, container);
            self.check_linux(&at, container);
            self.check_network(&at, container);
            self.check_logs(&at, container);
            self.check_docker_options(&at, container);
        }
    }

    /// The reader of a file gives only plain names, but a request's JSON can have qualified ones.
    fn check_plain_names(&mut self) {
        let task = self.task;
        let containers = task.containers.iter().map(|container| &container.name);
        let volumes = task.volumes.iter().map(|volume| &volume.name).filter(|name| name.is_qualified());
        let names = containers.chain(volumes).chain([&task.family]);
        self.problems.extend(super::name::check_plain("", names));
    }

    fn check_aliases(&mut self) {
        let task = self.task;
        if task.aliases.len() > ALIASES_MAX {
            return self.report("aliases", format!("list at most {ALIASES_MAX} aliases"));
        }
        for alias in task.aliases.iter().filter(|alias| !super::name::is_host_name(alias)) {
            let fix = "use up to 63 letters, digits, hyphens and underscores, or several such parts with dots between";
            self.report("aliases", format!("{alias:?} is not a host name; {fix}"));
        }
        let has_own_dns = task.containers.iter().any(|container| !container.network.dns_servers.is_empty());
        let is_off_the_network = has_own_dns || matches!(task.network_mode, NetworkMode::Host | NetworkMode::None);
        if is_off_the_network && !task.aliases.is_empty() {
            self.report("aliases", "a task with dnsServers, or in networkMode host or none, has no names; remove them");
        }
    }

    fn check_unique(&mut self, list: &str, names: impl Iterator<Item = &'a Name>) {
        let mut seen = BTreeSet::new();
        for (index, name) in names.enumerate() {
            if !seen.insert(name) {
                self.report(format!("{list}[{index}].name"), format!("the name {name} is used twice; rename one"));
            }
        }
    }

    fn check_absolute(&mut self, field: String, path: &str) {
        if !path.starts_with('/') {
            self.report(field, format!("{path:?} is not an absolute path; start it with /"));
        }
    }

    fn check_memory_minimum(&mut self, field: &str, memory: Option<Memory>) {
        if let Some(memory) = memory
            && memory < MEMORY_MIN
        {
            self.report(field, format!("{memory} is too little for Docker; give at least {MEMORY_MIN}"));
        }
    }

    /// Reports that the task has no container or volume, as `kind` says, with this name.
    fn report_unknown(&mut self, field: String, kind: &str, name: &Name, known: impl Iterator<Item = &'a Name>) {
        if self.problems.len() >= Problems::MAX {
            return;
        }
        let known: Vec<_> = known.map(Name::as_str).collect();
        let fix = match suggestion(name.as_str(), known.iter().copied()) {
            Some(suggestion) => suggestion,
            None if known.is_empty() => format!("add it to the task's {kind}s"),
            None => format!("the task has {}", listed(known)),
        };
        self.report(field, format!("there is no {kind} named {name}; {fix}"));
    }

    /// Returns the container that `field` refers to, or reports that there is none.
    fn resolve_container(&mut self, field: String, name: &Name) -> Option<&'a ContainerDefinition> {
        let containers = &self.task.containers;
        let found = containers.iter().find(|container| container.name == *name);
        if found.is_none() {
            self.report_unknown(field, "container", name, containers.iter().map(|container| &container.name));
        }
        found
    }
}
