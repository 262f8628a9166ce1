//! Translates a container's definition into Docker's create request.
//!
//! Rendering does no I/O. Everything that it needs to know about the host is in the [`RenderContext`].

mod csi;
mod linux;
mod logs;
mod mounts;
mod network;
mod sysctls;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, RestartPolicy, RestartPolicyNameEnum};

pub use self::logs::Routing;
pub use self::mounts::{anonymous_volume, non_csi_mounts};
pub use self::network::{endpoints, joins_agent_network, needs_task_metadata, resolver};
use super::defaults::Defaults;
use super::labels::Owner;
use super::name_servers::NameServers;
use super::run_files::RunFiles;
use crate::model::Kind;
use crate::model::ingress::RUN_VARIABLE;
use crate::ports::csi::Layout;
use crate::ports::runtime::Container;
use crate::spec::{HealthCheck, Name};

/// Some of AWS's SDKs read the first of these variables, and others read the second.
pub const REGION_VARIABLES: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];

/// Everything that a create request depends on, apart from the container itself.
pub struct RenderContext<'a> {
    pub owner: &'a Owner,
    pub layout: &'a Layout,
    pub run_files: &'a RunFiles,
    /// The name by which Docker knows the container's image.
    pub image: String,
    /// Whether the `awslogs` driver is passed to Docker. If not, a local log replaces it.
    pub passes_awslogs: bool,
    pub routing: Routing,
    /// The environment variables that lead to the container's task metadata and to its role's credentials.
    pub metadata: BTreeMap<String, String>,
    pub defaults: &'a Defaults,
    /// The AWS region to give the container, unless its environment sets one.
    pub region: Option<&'a Name>,
    pub name_servers: NameServers,
    /// The agent's own executable, to mount over the built-in image's copy.
    pub executable: Option<PathBuf>,
}

/// Builds the request that creates the container.
pub fn container(container: &Container, context: &RenderContext<'_>) -> ContainerCreateBody {
    let definition = container.definition();
    // The agent's labels come last, so that a user's label cannot replace one.
    let labels = definition.docker_labels.clone().into_iter().chain(context.owner.container_labels(container));
    let mut body = ContainerCreateBody {
        image: Some(context.image.clone()),
        entrypoint: unless_empty(&definition.entry_point),
        cmd: unless_empty(&definition.command),
        working_dir: definition.working_directory.clone(),
        user: definition.user.clone(),
        env: Some(environment(container, context)),
        labels: Some(labels.collect()),
        healthcheck: definition.health_check.as_ref().map(health_check),
        stop_timeout: Some(whole_seconds(definition.grace()).into()),
        open_stdin: Some(definition.linux.has_stdin),
        // A one-off task's input is closed when the input of `longshore run` ends.
        stdin_once: Some(definition.linux.has_stdin && container.assignment.kind == Kind::Task),
        tty: Some(definition.linux.has_terminal),
        host_config: Some(HostConfig {
            log_config: logs::log_config(container, context),
            // The agent restarts containers itself. Docker would start them in the wrong order at boot.
            restart_policy: Some(RestartPolicy { name: Some(RestartPolicyNameEnum::NO), maximum_retry_count: None }),
            // Under `userns-remap`, a system daemon could open neither the ingress folder nor the host's ports.
            userns_mode: container.assignment.is_system().then(|| "host".to_owned()),
            ..linux::host_config(container, context)
        }),
        ..Default::default()
    };
    network::apply(&mut body, container, context);
    sysctls::move_to_endpoint(&mut body, context.defaults.api);
    mounts::apply(body.host_config.get_or_insert_default(), container, context);
    csi::apply(&mut body, container, context.layout, &context.owner.host);
    body
}

/// Rounds up to whole seconds, which is the unit of Docker's stop timeout.
pub fn whole_seconds(span: Duration) -> i32 {
    i32::try_from(span.as_millis().div_ceil(1_000)).unwrap_or(i32::MAX)
}

/// Turns an empty list into none. Docker treats the two differently: an empty list overrides the image's or the
/// daemon's value.
fn unless_empty<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<Vec<String>> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { None } else { Some(items) }
}

/// Merges the container's environment variables into `NAME=value` strings, sorted by name.
fn environment(container: &Container, context: &RenderContext<'_>) -> Vec<String> {
    let router_variables = logs::variables(container);
    // Each source overrides those before it.
    let sources = [
        &context.metadata,
        &router_variables,
        &container.resolved.defaults,
        &container.definition().environment,
        &container.resolved.variables,
    ];
    let mut variables: BTreeMap<_, _> =
        sources.into_iter().flatten().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let run = container.assignment.run.flat();
    if container.assignment.is_system() {
        variables.insert(RUN_VARIABLE, &run);
    }
    if let Some(region) = context.region
        && !REGION_VARIABLES.iter().any(|name| variables.contains_key(name))
    {
        variables.extend(REGION_VARIABLES.map(|name| (name, region.as_str())));
    }
    variables.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn health_check(check: &HealthCheck) -> HealthConfig {
    // Docker rejects a time between zero and one millisecond, so times are rounded up to whole milliseconds.
    let nanos = |span: Duration| i64::try_from(span.as_nanos().next_multiple_of(1_000_000)).ok();
    HealthConfig {
        test: unless_empty(&check.command),
        interval: nanos(check.interval),
        timeout: nanos(check.timeout),
        retries: Some(check.retries.into()),
        start_period: nanos(check.start_period),
        start_interval: check.start_interval.and_then(nanos),
    }
}
