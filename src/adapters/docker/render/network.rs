//! Renders a container's network: what it attaches to, its published ports, its DNS names and its name servers.
//!
//! The containers of an `awsvpc` task share the network namespace of its pause container, so all their network settings
//! go into the request for that container.

use std::collections::BTreeMap;

use bollard::models::{ContainerCreateBody, EndpointSettings, NetworkingConfig, PortBinding, PortMap};
use itertools::Itertools;
use serde::Deserialize;

use super::{Owner, RenderContext, logs, unless_empty};
use crate::model::{Kind, Resolver};
use crate::ports::runtime::Container;
use crate::spec::{ContainerDefinition, NetworkMode, Publication};

/// A link to this name leads nowhere, so Docker passes the linked name on to the container's name servers.
const NOWHERE: &str = "forwarded.invalid";

/// The network that Docker attaches a container to.
enum Attachment {
    /// The bridge network that the agent creates for its host id.
    AgentNetwork,
    /// The networks that the container's own options name.
    Own,
    /// Docker's default bridge, for a task that states `dnsServers`. On any other network, Docker's embedded resolver
    /// would sit between the container and those servers.
    DefaultBridge,
    Host,
    None,
    /// The network namespace of the task's member with this index.
    Joined(usize),
}

fn attachment(container: &Container) -> Attachment {
    let task = &container.assignment.task;
    // Outside `awsvpc` mode, a pause container holds only the task's PID or IPC namespace.
    let is_pause_without_network = task.pause() == Some(container.index) && task.network_mode != NetworkMode::Awsvpc;
    if is_pause_without_network || container.definition().network.is_disabled {
        return Attachment::None;
    }
    let owner = task.network_owner(container.index);
    if owner != container.index {
        return Attachment::Joined(owner);
    }
    // CNI plugins add the interface once the container runs.
    if container.assignment.allocated.cni {
        return Attachment::None;
    }

    match task.network_mode {
        NetworkMode::None => Attachment::None,
        NetworkMode::Host => Attachment::Host,
        _ if task.docker_options().is_some_and(|options| !options.networks.is_empty()) => Attachment::Own,
        NetworkMode::Bridge | NetworkMode::Awsvpc if !task.has_host_names() => Attachment::DefaultBridge,
        NetworkMode::Bridge | NetworkMode::Awsvpc => Attachment::AgentNetwork,
    }
}

/// Whether the container gets task metadata URLs: it must be one of the user's, and be able to reach the host.
pub fn needs_task_metadata(container: &Container) -> bool {
    !matches!(attachment(container), Attachment::None)
        && container.assignment.task.pause() != Some(container.index)
        && !container.assignment.is_system()
        && container.definition().docker.is_none()
}

/// The run's resolver, if this container has a network namespace from which to ask it.
pub fn resolver(container: &Container) -> Option<&Resolver> {
    let assignment = &container.assignment;
    let is_on_cni = assignment.allocated.cni && assignment.task.pause() == Some(container.index);
    let can_ask = joins_agent_network(container) || (is_on_cni && assignment.task.has_host_names());
    assignment.host_names.resolver.as_ref().filter(|_| can_ask)
}

/// Whether the container is on the agent's network, which must then exist before the container is created.
pub fn joins_agent_network(container: &Container) -> bool {
    match attachment(container) {
        Attachment::Own => container.assignment.task.has_host_names(),
        other => matches!(other, Attachment::AgentNetwork),
    }
}

/// Returns the definitions whose network namespace this container owns, each with its index. That is usually just its
/// own. In an `awsvpc` task it is all of them for the pause container, and none for the others.
fn namespace_users(container: &Container) -> impl Iterator<Item = (usize, &ContainerDefinition)> {
    let task = &container.assignment.task;
    task.containers.iter().enumerate().filter(move |(index, _)| task.network_owner(*index) == container.index)
}

/// Adds the container's network settings to the request.
pub fn apply(body: &mut ContainerCreateBody, container: &Container, context: &RenderContext<'_>) {
    let RenderContext { owner, name_servers, .. } = context;
    let host = body.host_config.get_or_insert_default();
    let (attachment, endpoints) = (attachment(container), endpoints(container, owner));
    host.network_mode = Some(match attachment {
        Attachment::AgentNetwork => owner.network_name(),
        Attachment::Own => endpoints[0].0.clone(),
        Attachment::DefaultBridge => "bridge".to_owned(),
        Attachment::Host => "host".to_owned(),
        Attachment::None => "none".to_owned(),
        Attachment::Joined(pause) => format!("container:{}", owner.member_name(&container.assignment, pause)),
    });
    body.network_disabled = container.definition().network.is_disabled.then_some(true);

    let settings = || namespace_users(container).map(|(_, definition)| &definition.network);
    body.hostname = settings().find_map(|network| network.hostname.clone());
    host.dns = distinct(settings().flat_map(|network| &network.dns_servers)).or(unless_empty(&name_servers.servers));
    host.dns_options = unless_empty(&name_servers.options);
    host.dns_search = distinct(settings().flat_map(|network| &network.dns_search_domains));
    host.extra_hosts =
        distinct(settings().flat_map(|network| &network.extra_hosts).map(|(name, ip)| format!("{name}:{ip}")));

    match attachment {
        // Before API 1.44, Docker takes only one network here. The others are connected before the start.
        Attachment::AgentNetwork | Attachment::Own => {
            let first = endpoints.into_iter().take(1).collect();
            body.networking_config = Some(NetworkingConfig { endpoints_config: Some(first) });
        }
        Attachment::DefaultBridge => host.links = links(container, owner),
        // Only a container on a bridge has links and published ports.
        Attachment::Host | Attachment::None | Attachment::Joined(_) => return,
    }
    let ports = port_bindings(container);
    body.exposed_ports = Some(ports.keys().cloned().collect());
    host.port_bindings = Some(ports);
}

/// Returns the networks on which the container has names, with its settings on each. Its primary network comes first.
pub fn endpoints(container: &Container, owner: &Owner) -> Vec<(String, EndpointSettings)> {
    let mut endpoints = Vec::new();
    if let Some(options) = &container.definition().docker {
        let forwarded = options.ingress_names.iter().flatten().filter(|_| resolver(container).is_some());
        for network in &options.networks {
            let mut endpoint = EndpointSettings::deserialize(&network.endpoint).unwrap_or_default();
            let links = forwarded.clone().map(|name| format!("{NOWHERE}:{name}"));
            endpoint.links = unless_empty(endpoint.links.into_iter().flatten().chain(links));
            if let Some(aliases) = endpoint.aliases.as_mut().filter(|_| options.container_name.is_none()) {
                aliases.push(format!("{}-{}-{}", options.project, options.service, container.replica() + 1));
            }
            endpoints.push((network.name.clone(), endpoint));
        }
    }
    if joins_agent_network(container) {
        let endpoint = EndpointSettings {
            aliases: Some(aliases(container)),
            links: unless_empty(links(container, owner).into_iter().flatten().chain(stack_links(container))),
            ..Default::default()
        };
        endpoints.push((owner.network_name(), endpoint));
    }
    endpoints
}

fn distinct<T: ToString>(items: impl Iterator<Item = T>) -> Option<Vec<String>> {
    unless_empty(items.map(|item| item.to_string()).unique())
}

/// Returns the links that the definition states, and the link to the task's log router.
fn links(container: &Container, owner: &Owner) -> Option<Vec<String>> {
    let stated = container.definition().network.links.iter().map(|link| (&link.container, link.alias.as_str()));
    let links = stated.chain(logs::linked_router(container).map(|router| (router, router.as_str())));
    distinct(links.map(|(target, alias)| format!("{}:{alias}", owner.resource_name(&container.assignment, target))))
}

/// Returns the links that lead the container to the rest of its stack. Docker resolves the target of such a link at
/// each look-up, and never falls back on another container of the linked name. So a copy whose `db` is down does not
/// reach the original's. A link that the definition states takes precedence.
fn stack_links(container: &Container) -> impl Iterator<Item = String> {
    let is_stated = |name: &str| container.definition().network.links.iter().any(|link| link.alias == name);
    let names = &container.assignment.host_names;
    let mut links: BTreeMap<_, _> = names.links.iter().map(|(name, target)| (name, target.as_str())).collect();
    links.extend(names.resolver.iter().flat_map(|resolver| &resolver.forwarded).map(|name| (name, NOWHERE)));
    links.into_iter().filter(move |(name, _)| !is_stated(name)).map(|(name, target)| format!("{target}:{name}"))
}

/// Returns the container's DNS names. A one-off task has none.
///
/// For each name of the workload, `CONTAINER.NAME` resolves to that container. A service's `NAME` is left to the
/// network daemon where it can be, because an alias also leads to tasks that are not ready, and Docker answers it
/// first.
fn aliases(container: &Container) -> Vec<String> {
    let assignment = &container.assignment;
    if assignment.kind == Kind::Task {
        return Vec::new();
    }
    let is_left_to_resolver =
        assignment.kind == Kind::Service && assignment.host_names.resolver.as_ref().is_some_and(|it| !it.keeps_aliases);
    let has_workload_name = !is_left_to_resolver
        && assignment.task.named_containers().any(|index| assignment.task.network_owner(index) == container.index);
    let plain_name = (!assignment.name.is_qualified()).then_some(assignment.name.as_str());
    let mut aliases = Vec::new();
    for name in plain_name.into_iter().chain(assignment.host_names.own.iter().map(String::as_str)) {
        aliases.extend(namespace_users(container).map(|(_, definition)| format!("{}.{name}", definition.name)));
        if has_workload_name {
            aliases.push(name.to_owned());
        }
    }
    aliases
}

/// A host port that Docker picks is published on the assignment's `port_address`, and a stated host port on every
/// address. A publication that names its own address overrides both. With Docker's defaults, every port is on every
/// address.
fn port_bindings(Container { assignment, index, .. }: &Container) -> PortMap {
    let mut ports = PortMap::new();
    for Publication { address, host_port, container_port, protocol } in assignment.task.publications(*index) {
        let is_picked = host_port.is_none() && assignment.task.docker_options().is_none();
        let default_address = assignment.port_address.filter(|_| is_picked);
        let binding = PortBinding {
            host_ip: address.or(default_address).map(|address| address.to_string()),
            host_port: host_port.map(|port| port.to_string()),
        };
        ports.entry(format!("{container_port}/{protocol}")).or_default().get_or_insert_default().push(binding);
    }
    ports
}
