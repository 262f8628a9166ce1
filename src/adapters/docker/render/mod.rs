//! Turns a container's definition into Docker's request to create it.

mod csi;
mod linux;
mod logs;
mod mounts;
mod network;
mod sysctls;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, RestartPolicy, RestartPolicyNameEnum};

pub use self::logs::Routing;
pub use self::mounts::mounted;
pub use self::network::{has_a_network, joins_host_network};
use super::defaults::Defaults;
use super::labels::Owner;
use super::run_files::RunFiles;
use crate::model::Kind;
use crate::ports::csi::Layout;
use crate::ports::runtime::Container;
use crate::spec::{HealthCheck, Name};

/// AWS's SDKs read one or the other.
pub const REGION_VARIABLES: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];

/// What a request depends on, beside the container.
pub struct Setting<'a> {
    pub owner: &'a Owner,
    pub layout: &'a Layout,
    pub scratch: &'a RunFiles,
    /// What Docker calls the image.
    pub image: String,
    pub passes_awslogs: bool,
    pub routing: Routing,
    /// The variables that lead to its task metadata.
    pub metadata: BTreeMap<String, String>,
    pub defaults: &'a Defaults,
    /// For a container that names none itself.
    pub region: Option<&'a Name>,
}

pub fn container(container: &Container, setting: &Setting<'_>) -> ContainerCreateBody {
    let definition = container.definition();
    let labels = definition.docker_labels.clone().into_iter().chain(setting.owner.container_labels(container));
    let mut body = ContainerCreateBody {
        image: Some(setting.image.clone()),
        entrypoint: unless_empty(&definition.entry_point),
        cmd: unless_empty(&definition.command),
        working_dir: definition.working_directory.clone(),
        user: definition.user.clone(),
        env: Some(environment(container, setting)),
        labels: Some(labels.collect()),
        healthcheck: definition.health_check.as_ref().map(health_check),
        stop_timeout: Some(whole_seconds(definition.grace()).into()),
        open_stdin: Some(definition.linux.has_stdin),
        // The end of `run`'s input is the end of the task's.
        stdin_once: Some(definition.linux.has_stdin && container.assignment.kind == Kind::Task),
        tty: Some(definition.linux.has_terminal),
        host_config: Some(HostConfig {
            log_config: logs::config(container, setting),
            // Docker's own restarts would start things out of order at boot.
            restart_policy: Some(RestartPolicy { name: Some(RestartPolicyNameEnum::NO), maximum_retry_count: None }),
            ..linux::config(container, setting)
        }),
        ..Default::default()
    };
    network::equip(&mut body, container, setting.owner);
    sysctls::move_to_endpoint(&mut body, setting.defaults.api);
    mounts::equip(body.host_config.get_or_insert_default(), container, setting);
    csi::equip(&mut body, container, setting.layout, &setting.owner.host);
    body
}

pub fn whole_seconds(span: Duration) -> i32 {
    i32::try_from(span.as_millis().div_ceil(1_000)).unwrap_or(i32::MAX)
}

/// To Docker, an empty list is not the same as none: it takes the place of the image's or the daemon's.
fn unless_empty<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<Vec<String>> {
    Some(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

/// Each source outranks those before it.
fn environment(container: &Container, setting: &Setting<'_>) -> Vec<String> {
    let (ours, resolved) = (logs::variables(container), &container.resolved);
    let sources =
        [&setting.metadata, &ours, &resolved.defaults, &container.definition().environment, &resolved.variables];
    let mut variables: BTreeMap<_, _> = sources.into_iter().flatten().map(|(k, v)| (k.as_str(), v.as_str())).collect();
    if let Some(region) = setting.region.filter(|_| !REGION_VARIABLES.iter().any(|it| variables.contains_key(it))) {
        variables.extend(REGION_VARIABLES.map(|name| (name, region.as_str())));
    }
    variables.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn health_check(check: &HealthCheck) -> HealthConfig {
    // Docker takes nothing between zero and a millisecond.
    let nanos = |span: Duration| i64::try_from(span.as_nanos().next_multiple_of(1_000_000)).ok();
    HealthConfig {
        test: Some(check.command.clone()),
        interval: nanos(check.interval),
        timeout: nanos(check.timeout),
        retries: Some(check.retries.into()),
        start_period: nanos(check.start_period),
        start_interval: None,
    }
}
