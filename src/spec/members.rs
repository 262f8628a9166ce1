//! The containers that a task really runs, and the order in which they start and stop.
//!
//! A task's members are the containers of its definition, followed by a pause container if they share a namespace.
//! Their order comes from `dependsOn`, and is also implied by links, `volumesFrom`, the log router and the pause
//! container.

use std::sync::LazyLock;
use std::time::Duration;

use super::graph::{Graph, longest_chain, reachable};
use super::{Condition, ContainerDefinition, Image, IpcMode, Name, NetworkMode, PidMode, TaskDefinition};

/// The name of the pause container. No container of the user's may have it.
pub const PAUSE_CONTAINER_NAME: &str = "longshore-pause";

static PAUSE_CONTAINER: LazyLock<ContainerDefinition> = LazyLock::new(|| {
    let name = PAUSE_CONTAINER_NAME.parse().expect("a valid name");
    let image = Image::BUILTIN.parse().expect("a valid image");
    ContainerDefinition {
        command: vec!["pause".to_owned()],
        stop_timeout: Some(Duration::from_secs(2)),
        ..ContainerDefinition::new(name, image)
    }
});

/// A member that another one starts after and stops before, with the condition that it must meet. Without a condition,
/// it need only have been created.
type NamedDependency<'a> = (&'a Name, Option<Condition>);

impl TaskDefinition {
    /// Returns the index of the pause container, if the task has one. It is the last member, and owns the namespaces
    /// that the others share.
    pub fn pause(&self) -> Option<usize> {
        let shares_a_namespace = self.network_mode == NetworkMode::Awsvpc
            || self.pid_mode == Some(PidMode::Task)
            || self.ipc_mode == Some(IpcMode::Task);
        if shares_a_namespace { Some(self.containers.len()) } else { None }
    }

    /// Returns the definition's containers, and then the pause container if there is one.
    pub fn members(&self) -> impl Iterator<Item = &ContainerDefinition> + Clone {
        self.containers.iter().chain(self.pause().map(|_| &*PAUSE_CONTAINER))
    }

    /// Returns the member at `index`. An index past the definition's containers means the pause container.
    pub fn member(&self, index: usize) -> &ContainerDefinition {
        self.containers.get(index).unwrap_or_else(|| &PAUSE_CONTAINER)
    }

    /// Returns the index of the member with this name.
    pub fn position(&self, container: &Name) -> Option<usize> {
        self.members().position(|definition| definition.name == *container)
    }

    /// Returns the index of the member that owns the network namespace of the member at `index`.
    pub fn network_owner(&self, index: usize) -> usize {
        match self.pause() {
            Some(pause) if self.network_mode == NetworkMode::Awsvpc => pause,
            _ => index,
        }
    }

    /// Returns the indexes of the containers that the workload's name leads to. Those are the ones that map ports, or
    /// the first essential one if none does.
    pub fn named_containers(&self) -> impl Iterator<Item = usize> {
        let maps_ports = |index: &usize| !self.containers[*index].port_mappings.is_empty();
        let mapping = (0..self.containers.len()).filter(maps_ports);
        let first_essential = self.containers.iter().position(|container| container.essential);
        mapping.clone().chain(first_essential.filter(|_| mapping.count() == 0))
    }

    /// Whether the task can find others by name, and be found. One that states `dnsServers` is on Docker's default
    /// bridge instead, and one that has networks of its own finds only those who share them.
    pub fn has_host_names(&self) -> bool {
        if let Some(options) = self.docker_options() {
            return options.ingress_names.is_some();
        }
        matches!(self.network_mode, NetworkMode::Bridge | NetworkMode::Awsvpc)
            && self.containers.iter().all(|container| container.network.dns_servers.is_empty())
    }

    /// Returns the dependencies of each member, both declared and implied.
    fn named_dependencies(&self) -> Vec<Vec<NamedDependency<'_>>> {
        let mut declared = Graph::new();
        for container in &self.containers {
            declared.insert(&container.name, container.declared_dependencies().map(|(name, _)| name).collect());
        }
        let pause = self.pause().map(|index| &self.member(index).name);
        let router = self.router().map(|router| &router.name);
        // A container that the router itself waits for cannot wait for the router.
        let needed_by_router = reachable(&declared, router);

        let mut by_member = Vec::new();
        for container in &self.containers {
            let mut dependencies = Vec::new();
            if let Some(pause) = pause {
                dependencies.push((pause, Some(Condition::Start)));
            }
            if let Some(router) = router
                && container.routed_logs().is_some()
                && !needed_by_router.contains(&container.name)
            {
                dependencies.push((router, Some(Condition::Start)));
            }
            dependencies.extend(container.declared_dependencies());
            by_member.push(dependencies);
        }
        if pause.is_some() {
            by_member.push(Vec::new());
        }
        by_member
    }

    /// Returns, for each member, the indexes of the members that it starts after and stops before, each with the
    /// condition that it waits for. The definition must be valid, because a name that no member has is left out.
    pub fn gates(&self) -> Vec<Vec<(usize, Option<Condition>)>> {
        let by_index = |(name, condition)| Some((self.position(name)?, condition));
        self.named_dependencies().into_iter().map(|named| named.into_iter().filter_map(by_index).collect()).collect()
    }

    /// Returns the graph of the members' dependencies.
    pub fn dependencies(&self) -> Graph<'_> {
        let mut graph = Graph::new();
        for (member, dependencies) in self.members().zip(self.named_dependencies()) {
            graph.insert(&member.name, dependencies.into_iter().map(|(name, _)| name).collect());
        }
        graph
    }

    /// Returns the log router if the member at `index` logs to it and starts after it.
    pub fn awaited_router(&self, index: usize) -> Option<&ContainerDefinition> {
        let router = self.router()?;
        let is_awaited = self.member(index).routed_logs().is_some()
            && self.named_dependencies()[index].iter().any(|(name, _)| **name == router.name);
        if is_awaited { Some(router) } else { None }
    }

    /// Returns the longest that an orderly stop can take. Stop timeouts add up along a chain of dependencies.
    pub fn longest_stop(&self) -> Duration {
        longest_chain(&self.dependencies(), |name| {
            self.position(name).map(|index| self.member(index).grace()).unwrap_or_default()
        })
    }
}

impl ContainerDefinition {
    /// Returns the containers that this one names in `dependsOn`, `links` and `volumesFrom`.
    fn declared_dependencies(&self) -> impl Iterator<Item = NamedDependency<'_>> {
        let depends_on = self.depends_on.iter().map(|entry| (&entry.container_name, Some(entry.condition)));
        let links = self.network.links.iter().map(|link| (&link.container, Some(Condition::Start)));
        let volumes_from = self.volumes_from.iter().map(|from| (&from.source_container, None));
        depends_on.chain(links).chain(volumes_from)
    }
}
