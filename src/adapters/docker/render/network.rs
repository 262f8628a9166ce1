//! A container's network: its ports, its names and its name servers. In an `awsvpc` task, the pause container has
//! those of all the others.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, EndpointSettings, NetworkingConfig, PortBinding, PortMap};

use super::{Owner, logs, unless_empty};
use crate::model::Kind;
use crate::ports::runtime::Container;
use crate::spec::{ContainerDefinition, NetworkMode, Publication};

enum Attachment {
    /// This host's Docker network.
    Ours,
    /// On any other, Docker's own resolver would stand in front of the `dnsServers`.
    DefaultBridge,
    Host,
    None,
    /// That of the member at this place.
    Joined(usize),
}

fn attachment(container: &Container) -> Attachment {
    let (task, owner) = (&container.assignment.task, container.assignment.task.network_owner(container.index));
    let holds_only_processes = task.pause() == Some(container.index) && task.network_mode != NetworkMode::Awsvpc;
    match task.network_mode {
        _ if holds_only_processes || container.definition().network.is_disabled => Attachment::None,
        _ if owner != container.index => Attachment::Joined(owner),
        _ if container.assignment.allocated.cni => Attachment::None,
        NetworkMode::None => Attachment::None,
        NetworkMode::Host => Attachment::Host,
        _ if task.containers.iter().any(|any| !any.network.dns_servers.is_empty()) => Attachment::DefaultBridge,
        NetworkMode::Bridge | NetworkMode::Awsvpc => Attachment::Ours,
    }
}

/// Whether it is the user's, and can reach the host.
pub fn has_a_network(container: &Container) -> bool {
    !matches!(attachment(container), Attachment::None) && container.assignment.task.pause() != Some(container.index)
}

pub fn joins_host_network(container: &Container) -> bool {
    matches!(attachment(container), Attachment::Ours)
}

/// The containers whose settings this one's network has.
fn represented(container: &Container) -> impl Iterator<Item = (usize, &ContainerDefinition)> + Clone {
    let task = &container.assignment.task;
    task.containers.iter().enumerate().filter(move |(index, _)| task.network_owner(*index) == container.index)
}

pub fn equip(body: &mut ContainerCreateBody, container: &Container, owner: &Owner) {
    let (host, attachment) = (body.host_config.get_or_insert_default(), attachment(container));
    host.network_mode = Some(match attachment {
        Attachment::Ours => owner.network_name(),
        Attachment::DefaultBridge => "bridge".to_owned(),
        Attachment::Host => "host".to_owned(),
        Attachment::None => "none".to_owned(),
        Attachment::Joined(pause) => format!("container:{}", owner.member_name(&container.assignment, pause)),
    });
    body.network_disabled = container.definition().network.is_disabled.then_some(true);

    let settings = represented(container).map(|(_, definition)| &definition.network);
    body.hostname = settings.clone().find_map(|network| network.hostname.clone());
    host.dns = distinct(settings.clone().flat_map(|network| &network.dns_servers));
    host.dns_search = distinct(settings.clone().flat_map(|network| &network.dns_search_domains));
    host.extra_hosts =
        distinct(settings.flat_map(|network| &network.extra_hosts).map(|(name, ip)| format!("{name}:{ip}")));
    match attachment {
        Attachment::Ours => {
            let (aliases, links) = (Some(aliases(container)), links(container, owner));
            let endpoint = (owner.network_name(), EndpointSettings { aliases, links, ..Default::default() });
            body.networking_config = Some(NetworkingConfig { endpoints_config: Some(HashMap::from([endpoint])) });
        }
        Attachment::DefaultBridge => host.links = links(container, owner),
        Attachment::Host | Attachment::None | Attachment::Joined(_) => return,
    }
    let ports = ports(container);
    (body.exposed_ports, host.port_bindings) = (Some(ports.keys().cloned().collect()), Some(ports));
}

fn distinct<T: ToString>(items: impl Iterator<Item = T>) -> Option<Vec<String>> {
    let mut seen = std::collections::BTreeSet::new();
    unless_empty(items.map(|item| item.to_string()).filter(|item| seen.insert(item.clone())))
}

fn links(container: &Container, owner: &Owner) -> Option<Vec<String>> {
    let stated = container.definition().network.links.iter().map(|link| (&link.container, link.alias.as_str()));
    let links = stated.chain(logs::linked_router(container).map(|router| (router, router.as_str())));
    distinct(links.map(|(to, alias)| format!("{}:{alias}", owner.part_name(&container.assignment, to))))
}

/// A service's or daemon's name leads to its containers that map ports, or else to its first essential one.
/// `CONTAINER.NAME` leads to any of them.
fn aliases(container: &Container) -> Vec<String> {
    let (assignment, all) = (&container.assignment, &container.assignment.task.containers);
    if assignment.kind == Kind::Task {
        return Vec::new();
    }
    let serves =
        represented(container).any(|(index, definition)| match all.iter().any(|any| !any.port_mappings.is_empty()) {
            true => !definition.port_mappings.is_empty(),
            false => all.iter().position(|any| any.essential) == Some(index),
        });
    let each = represented(container).map(|(_, definition)| format!("{}.{}", definition.name, assignment.name));
    each.chain(serves.then(|| assignment.name.to_string())).collect()
}

/// A port that Docker picks is on the order's address. A stated one is on every address, unless it names one.
fn ports(Container { assignment, index, .. }: &Container) -> PortMap {
    let mut ports = PortMap::new();
    for Publication { address, host_port, container_port, protocol } in assignment.task.publications(*index) {
        let address = address.or(assignment.port_address.filter(|_| host_port.is_none()));
        let binding =
            PortBinding { host_ip: address.map(|it| it.to_string()), host_port: host_port.map(|it| it.to_string()) };
        ports.entry(format!("{container_port}/{protocol}")).or_default().get_or_insert_default().push(binding);
    }
    ports
}
