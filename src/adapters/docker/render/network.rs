//! Renders a container's network: what it attaches to, its published ports, its DNS names and its name servers.
//!
//! The containers of an `awsvpc` task share the network namespace of its pause container, so all their network settings
//! go into the request for that container.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, EndpointSettings, NetworkingConfig, PortBinding, PortMap};
use itertools::Itertools;

use super::{Owner, logs, unless_empty};
use crate::model::Kind;
use crate::ports::runtime::Container;
use crate::spec::{ContainerDefinition, NetworkMode, Publication};

/// The network that Docker attaches a container to.
enum Attachment {
    /// The bridge network that the agent creates for its host id.
    AgentNetwork,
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
    let states_dns_servers = task.containers.iter().any(|definition| !definition.network.dns_servers.is_empty());
    match task.network_mode {
        NetworkMode::None => Attachment::None,
        NetworkMode::Host => Attachment::Host,
        NetworkMode::Bridge | NetworkMode::Awsvpc if states_dns_servers => Attachment::DefaultBridge,
        NetworkMode::Bridge | NetworkMode::Awsvpc => Attachment::AgentNetwork,
    }
}

/// Whether the container gets task metadata URLs: it must be one of the user's, and be able to reach the host.
pub fn needs_task_metadata(container: &Container) -> bool {
    !matches!(attachment(container), Attachment::None) && container.assignment.task.pause() != Some(container.index)
}

/// Whether the container is on the agent's network, which must then exist before the container is created.
pub fn joins_agent_network(container: &Container) -> bool {
    matches!(attachment(container), Attachment::AgentNetwork)
}

/// Returns the definitions whose network namespace this container owns, each with its index. That is usually just its
/// own. In an `awsvpc` task it is all of them for the pause container, and none for the others.
fn namespace_users(container: &Container) -> impl Iterator<Item = (usize, &ContainerDefinition)> {
    let task = &container.assignment.task;
    task.containers.iter().enumerate().filter(move |(index, _)| task.network_owner(*index) == container.index)
}

/// Adds the container's network settings to the request.
pub fn apply(body: &mut ContainerCreateBody, container: &Container, owner: &Owner) {
    let host = body.host_config.get_or_insert_default();
    let attachment = attachment(container);
    host.network_mode = Some(match attachment {
        Attachment::AgentNetwork => owner.network_name(),
        Attachment::DefaultBridge => "bridge".to_owned(),
        Attachment::Host => "host".to_owned(),
        Attachment::None => "none".to_owned(),
        Attachment::Joined(pause) => format!("container:{}", owner.member_name(&container.assignment, pause)),
    });
    body.network_disabled = container.definition().network.is_disabled.then_some(true);

    let settings = || namespace_users(container).map(|(_, definition)| &definition.network);
    body.hostname = settings().find_map(|network| network.hostname.clone());
    host.dns = distinct(settings().flat_map(|network| &network.dns_servers));
    host.dns_search = distinct(settings().flat_map(|network| &network.dns_search_domains));
    host.extra_hosts =
        distinct(settings().flat_map(|network| &network.extra_hosts).map(|(name, ip)| format!("{name}:{ip}")));

    match attachment {
        Attachment::AgentNetwork => {
            let endpoint = EndpointSettings {
                aliases: Some(aliases(container)),
                links: unless_empty(links(container, owner).into_iter().flatten().chain(stack_links(container))),
                ..Default::default()
            };
            let endpoints = HashMap::from([(owner.network_name(), endpoint)]);
            body.networking_config = Some(NetworkingConfig { endpoints_config: Some(endpoints) });
        }
        Attachment::DefaultBridge => host.links = links(container, owner),
        // Only a container on a bridge has links and published ports.
        Attachment::Host | Attachment::None | Attachment::Joined(_) => return,
    }
    let ports = port_bindings(container);
    body.exposed_ports = Some(ports.keys().cloned().collect());
    host.port_bindings = Some(ports);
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

/// Returns the links that lead the container to the rest of its stack. Docker resolves the target of such a link at each
/// look-up, and never falls back on another container of the linked name. So a copy whose `db` is down does not reach
/// the original's. A link that the definition states takes precedence.
fn stack_links(container: &Container) -> impl Iterator<Item = String> {
    let is_stated = |name: &str| container.definition().network.links.iter().any(|link| link.alias == name);
    let links = container.assignment.host_names.links.iter().filter(move |(name, _)| !is_stated(name));
    links.map(|(name, target)| format!("{target}:{name}"))
}

/// Returns the container's DNS names. A one-off task has none.
///
/// For each name of the workload, `CONTAINER.NAME` resolves to that container. `NAME` resolves to the containers that
/// map ports, or to the first essential container if none does.
fn aliases(container: &Container) -> Vec<String> {
    let assignment = &container.assignment;
    if assignment.kind == Kind::Task {
        return Vec::new();
    }
    let all = &assignment.task.containers;
    let has_workload_name = if all.iter().any(|definition| !definition.port_mappings.is_empty()) {
        namespace_users(container).any(|(_, definition)| !definition.port_mappings.is_empty())
    } else {
        let first_essential = all.iter().position(|definition| definition.essential);
        namespace_users(container).any(|(index, _)| Some(index) == first_essential)
    };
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
/// address. A publication that names its own address overrides both.
fn port_bindings(Container { assignment, index, .. }: &Container) -> PortMap {
    let mut ports = PortMap::new();
    for Publication { address, host_port, container_port, protocol } in assignment.task.publications(*index) {
        let default_address = if host_port.is_none() { assignment.port_address } else { None };
        let binding = PortBinding {
            host_ip: address.or(default_address).map(|address| address.to_string()),
            host_port: host_port.map(|port| port.to_string()),
        };
        ports.entry(format!("{container_port}/{protocol}")).or_default().get_or_insert_default().push(binding);
    }
    ports
}
