//! Finds what keeps a project from being applied. Above all, that is Compose still running it, because two databases on
//! one volume destroy it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bollard::models::{ContainerInspectResponse, RestartPolicyNameEnum};
use itertools::Itertools;

use crate::adapters::docker::{Docker, observe};
use crate::ports::runtime::{Result, Runtime};
use crate::spec::{TaskDefinition, VolumeSource};

/// A message names at most this many containers, and otherwise has Docker list them.
const NAMES_MAX: usize = 4;

impl Docker {
    pub(in crate::adapters::docker) async fn conflicts_of(&self, tasks: &[Arc<TaskDefinition>]) -> Result<Vec<String>> {
        let all: Vec<_> = tasks.iter().filter_map(|task| task.docker_options()).collect();
        let Some(project) = all.first().map(|options| &options.project) else { return Ok(Vec::new()) };

        let mut active = Vec::new();
        for member in self.members(project).await?.into_iter().filter(|member| !member.is_ours) {
            if member.is_running || self.inspector.inspect(&member.id).await?.is_some_and(starts_at_boot) {
                active.push(member.name);
            }
        }
        active.sort();
        let mut found = Vec::from_iter((!active.is_empty()).then(|| still_active(project, &active)));
        for (options, name) in all.iter().filter_map(|options| Some((options, options.container_name.as_ref()?))) {
            if self.holder_of(name).await?.is_some_and(|holder| !self.can_take_name(&holder, options)) {
                found.push(name_is_taken(name));
            }
        }
        found.extend(self.project_networks.conflicts(all.iter().flat_map(|options| &options.networks)).await?);

        let volumes = tasks.iter().filter(|task| task.docker_options().is_some()).flat_map(|task| &task.volumes);
        let external = volumes.filter(|it| matches!(it.source, VolumeSource::Shared { autoprovision: false, .. }));
        for name in external.map(|volume| &volume.name).collect::<BTreeSet<_>>() {
            if self.shared_volume(name).await?.is_none() {
                found.push(format!(
                    "there is no Docker volume {name}; run `docker volume create {name}`, or do not call it external"
                ));
            }
        }
        Ok(found)
    }
}

/// Whether Docker will start this stopped container when it next starts itself.
fn starts_at_boot(container: ContainerInspectResponse) -> bool {
    let state = container.state.unwrap_or_default();
    let would_restart = match container.host_config.and_then(|host| host.restart_policy?.name) {
        Some(RestartPolicyNameEnum::ALWAYS) => true,
        Some(RestartPolicyNameEnum::ON_FAILURE) => state.exit_code != Some(0),
        // Docker does not say whether someone has stopped it. If it is down with an error, its last start has failed.
        Some(RestartPolicyNameEnum::UNLESS_STOPPED) => state.error.is_some_and(|error| !error.is_empty()),
        _ => false,
    };
    would_restart && observe::time(&state.started_at).is_some()
}

/// The fix keeps the containers, because only they say which anonymous volumes are theirs.
pub fn still_active(project: &str, containers: &[impl AsRef<str>]) -> String {
    let names = if containers.len() > NAMES_MAX {
        format!(
            "$(docker ps -aq -f label=com.docker.compose.project={project} -f label=com.docker.compose.config-hash)"
        )
    } else {
        containers.iter().map(AsRef::as_ref).join(" ")
    };
    format!(
        "Compose's own containers of project {project} run, or would start again at boot; stop them for good with \
         `docker stop $(docker update --restart=no {names})`, which keeps their data; `docker compose down` \
         would lose track of anonymous volumes"
    )
}

pub fn name_is_taken(name: &str) -> String {
    format!(
        "another container has the name {name}; change the container_name, or run `docker rename {name} {name}-old`"
    )
}
