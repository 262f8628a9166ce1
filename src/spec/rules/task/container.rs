//! The rules for one container, apart from its network and its logs.

use std::collections::BTreeSet;

use super::Validator;
use crate::spec::members::PAUSE_CONTAINER_NAME;
use crate::spec::rules::DURATION_MAX;
use crate::spec::{Condition, ContainerDefinition, Name};

/// Labels with this prefix say which agent and task a container belongs to.
const AGENT_LABEL_PREFIX: &str = "longshore.";

impl Validator<'_> {
    pub(super) fn check_names_and_paths(&mut self, at: &str, container: &ContainerDefinition) {
        if container.name.as_str() == PAUSE_CONTAINER_NAME {
            self.report(format!("{at}.name"), "this name is the agent's own; choose another");
        }
        if let Some(path) = &container.working_directory {
            self.check_absolute(format!("{at}.workingDirectory"), path);
        }
        for (index, device) in container.devices.iter().enumerate() {
            self.check_absolute(format!("{at}.linuxParameters.devices[{index}].hostPath"), &device.host_path);
        }
        let is_bad_variable = |name: &String| name.is_empty() || name.contains('=');
        let bad_variable = "a name is empty or holds \"=\"; give name and value apart";
        if container.environment.keys().any(is_bad_variable) {
            self.report(format!("{at}.environment"), bad_variable);
        }
        if container.secrets.variables.keys().any(is_bad_variable) {
            self.report(format!("{at}.secrets"), bad_variable);
        }
        if container.secrets.files.keys().any(|name| name.contains('/') || ["", ".", ".."].contains(&name.as_str())) {
            self.report(format!("{at}.secretFiles"), "a name is not that of a file; write it without a folder");
        }
        for label in container.docker_labels.keys().filter(|label| label.starts_with(AGENT_LABEL_PREFIX)) {
            let message = format!("labels that start with {AGENT_LABEL_PREFIX:?} are the agent's own; rename it");
            self.report(format!("{at}.dockerLabels.{label}"), message);
        }
    }

    pub(super) fn check_memory(&mut self, at: &str, container: &ContainerDefinition) {
        let limit = [self.task.memory, container.memory].into_iter().flatten().min();
        for (field, memory) in [("memory", container.memory), ("memoryReservation", container.memory_reservation)] {
            let field = format!("{at}.{field}");
            self.check_memory_minimum(&field, memory);
            if let (Some(memory), Some(limit)) = (memory, limit)
                && memory > limit
            {
                self.report(field, format!("{memory} is above the memory limit of {limit}; lower it or raise that"));
            }
        }
    }

    pub(super) fn check_mounts(&mut self, at: &str, container: &ContainerDefinition) {
        let volumes = self.task.volumes.iter().map(|volume| &volume.name);
        let mut targets = Vec::new();
        for (index, mount) in container.mount_points.iter().enumerate() {
            let at = format!("{at}.mountPoints[{index}]");
            if !volumes.clone().any(|name| *name == mount.source_volume) {
                self.report_unknown(format!("{at}.sourceVolume"), "volume", &mount.source_volume, volumes.clone());
            }
            targets.push((format!("{at}.containerPath"), &mount.container_path));
        }
        for (index, tmpfs) in container.linux.tmpfs.iter().enumerate() {
            targets.push((format!("{at}.linuxParameters.tmpfs[{index}].containerPath"), &tmpfs.container_path));
        }
        let mut seen = BTreeSet::new();
        for (field, path) in targets {
            self.check_absolute(field.clone(), path);
            if !seen.insert(path.trim_end_matches('/')) {
                self.report(field, "another volume is mounted at this path; change one");
            }
        }
        for (index, from) in container.volumes_from.iter().enumerate() {
            self.resolve_container(format!("{at}.volumesFrom[{index}].sourceContainer"), &from.source_container);
        }
    }

    pub(super) fn check_dependencies(&mut self, at: &str, container: &ContainerDefinition) {
        for (index, dependency) in container.depends_on.iter().enumerate() {
            let at = format!("{at}.dependsOn[{index}]");
            let name = &dependency.container_name;
            let Some(other) = self.resolve_container(format!("{at}.containerName"), name) else { continue };
            let message = match dependency.condition {
                condition @ (Condition::Complete | Condition::Success) if other.essential => {
                    format!("{condition} waits for {name} to exit, which ends the task; set \"essential\": false on it")
                }
                Condition::Healthy if other.health_check.is_none() => {
                    format!("{name} has no healthCheck, so it is never HEALTHY; add one, or use START")
                }
                _ => continue,
            };
            self.report(format!("{at}.condition"), message);
        }
    }

    pub(super) fn check_durations(&mut self, at: &str, container: &ContainerDefinition) {
        let restart = container.restart_policy.as_ref();
        let check = container.health_check.as_ref();
        let durations = [
            ("startTimeout", container.start_timeout),
            ("stopTimeout", container.stop_timeout),
            ("restartPolicy.restartAttemptPeriod", restart.map(|restart| restart.attempt_period)),
            ("healthCheck.interval", check.map(|check| check.interval)),
            ("healthCheck.timeout", check.map(|check| check.timeout)),
            ("healthCheck.startPeriod", check.map(|check| check.start_period)),
        ];
        for (field, duration) in durations {
            if duration > Some(DURATION_MAX) {
                self.report(format!("{at}.{field}"), "this is more than a year; the unit is seconds");
            }
        }
    }

    pub(super) fn check_health_command(&mut self, at: &str, container: &ContainerDefinition) {
        let Some(check) = &container.health_check else { return };
        let has_no_command = check.extends_image && check.command.first().is_none_or(|kind| kind == "NONE");
        let has_command = matches!(check.command.as_slice(), [kind, _, ..] if kind == "CMD" || kind == "CMD-SHELL");
        if !has_command && !has_no_command {
            let message = "write [\"CMD\", program, arguments...] or [\"CMD-SHELL\", script]";
            self.report(format!("{at}.healthCheck.command"), message);
        }
    }

    pub(super) fn check_docker_options(&mut self, at: &str, container: &ContainerDefinition) {
        let Some(options) = &container.docker else { return };
        if self.task.members().count() > 1 {
            self.report(format!("{at}.docker"), "these settings are for a task of one container; split the task");
        }
        // These names go into the URLs of Docker's API.
        let networks = options.networks.iter().map(|network| ("networks", &network.name));
        for (field, name) in networks.chain(options.container_name.iter().map(|name| ("containerName", name))) {
            if Name::of_volume(name).is_err() {
                let message =
                    format!("{name:?} is not a valid name; use letters, digits, dots, hyphens and underscores");
                self.report(format!("{at}.docker.{field}"), message);
            }
        }
        for path in options.anonymous_volumes.keys().chain(options.files.keys()) {
            self.check_absolute(format!("{at}.mountPoints"), path);
        }
    }

    pub(super) fn check_linux(&mut self, at: &str, container: &ContainerDefinition) {
        let linux = &container.linux;
        if linux.max_swap.is_some() && container.memory.or(self.task.memory).is_none() {
            self.report(format!("{at}.linuxParameters.maxSwap"), "swap is added to a memory limit; set memory too");
        }
        for (index, ulimit) in linux.ulimits.iter().enumerate() {
            // The limits are compared as unsigned numbers, so that -1 (unlimited) is the highest.
            if ulimit.soft_limit.cast_unsigned() > ulimit.hard_limit.cast_unsigned() {
                let message = "it is above hardLimit; lower it or raise that";
                self.report(format!("{at}.ulimits[{index}].softLimit"), message);
            }
        }
    }
}
