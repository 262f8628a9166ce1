//! A task as the group of containers that is run: the user's own, and the pause container if it takes one, in the
//! order that `dependsOn` states and that other fields imply.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use super::graph::{Graph, longest_chain, reachable};
use super::{Condition, ContainerDefinition, Image, IpcMode, Name, NetworkMode, PidMode, TaskDefinition};

/// No container of the user's may have this name.
pub const PAUSE: &str = "longshore-pause";

static PAUSE_CONTAINER: LazyLock<ContainerDefinition> = LazyLock::new(|| {
    let (name, image) = (PAUSE.parse().expect("a valid name"), Image::BUILTIN.parse().expect("a valid image"));
    let (command, stop_timeout) = (vec!["pause".to_owned()], Some(Duration::from_secs(2)));
    ContainerDefinition { command, stop_timeout, ..ContainerDefinition::new(name, image) }
});

impl TaskDefinition {
    /// The place of the container that owns the namespaces which the others share. It is the last.
    pub fn pause(&self) -> Option<usize> {
        let shares = self.network_mode == NetworkMode::Awsvpc
            || self.pid_mode == Some(PidMode::Task)
            || self.ipc_mode == Some(IpcMode::Task);
        shares.then_some(self.containers.len())
    }

    pub fn members(&self) -> impl Iterator<Item = &ContainerDefinition> + Clone {
        self.containers.iter().chain(self.pause().map(|_| &*PAUSE_CONTAINER))
    }

    pub fn member(&self, index: usize) -> &ContainerDefinition {
        self.containers.get(index).unwrap_or_else(|| &PAUSE_CONTAINER)
    }

    pub fn position(&self, container: &Name) -> Option<usize> {
        self.members().position(|definition| definition.name == *container)
    }

    /// The member in whose network namespace this one is.
    pub fn network_owner(&self, index: usize) -> usize {
        self.pause().filter(|_| self.network_mode == NetworkMode::Awsvpc).unwrap_or(index)
    }

    /// For each member, the members that it starts after and stops before, with what it waits for of each. Without a
    /// condition, the other need only have been created.
    fn named_gates(&self) -> Vec<Vec<(&Name, Option<Condition>)>> {
        let stated: Graph<'_> =
            self.containers.iter().map(|it| (&it.name, it.gates().map(|(name, _)| name).collect())).collect();
        let router = self.router().map(|router| &router.name);
        // What the router itself waits for cannot wait for the router.
        let before_router: BTreeSet<_> = reachable(&stated, router);
        let gates = self.containers.iter().map(|container| {
            let router =
                router.filter(|_| container.routed_logs().is_some() && !before_router.contains(&container.name));
            let pause = self.pause().map(|index| &self.member(index).name);
            pause
                .into_iter()
                .chain(router)
                .map(|name| (name, Some(Condition::Start)))
                .chain(container.gates())
                .collect()
        });
        gates.chain(self.pause().map(|_| Vec::new())).collect()
    }

    /// The same by their places, for a definition that keeps the rules.
    pub fn gates(&self) -> Vec<Vec<(usize, Option<Condition>)>> {
        let placed = |(name, condition)| Some((self.position(name)?, condition));
        self.named_gates().into_iter().map(|gates| gates.into_iter().filter_map(placed).collect()).collect()
    }

    /// Each member, with those that it depends on.
    pub fn dependencies(&self) -> Graph<'_> {
        let names = self.named_gates().into_iter().map(|gates| gates.into_iter().map(|(name, _)| name).collect());
        self.members().map(|member| &member.name).zip(names).collect()
    }

    /// The log router, if this member logs to it and starts after it.
    pub fn awaited_router(&self, index: usize) -> Option<&ContainerDefinition> {
        let router = self.router().filter(|_| self.member(index).routed_logs().is_some())?;
        self.named_gates()[index].iter().any(|(name, _)| **name == router.name).then_some(router)
    }

    /// Whether a run of it has files of its own on the host.
    pub fn has_files(&self) -> bool {
        self.containers.iter().any(|container| container.firelens.is_some() || !container.secrets.files.is_empty())
    }

    /// The longest that an orderly stop can take: stop timeouts add up along a chain of dependencies.
    pub fn longest_stop(&self) -> Duration {
        longest_chain(&self.dependencies(), |name| {
            self.position(name).map(|index| self.member(index).grace()).unwrap_or_default()
        })
    }
}

impl ContainerDefinition {
    fn gates(&self) -> impl Iterator<Item = (&Name, Option<Condition>)> {
        let stated = self.depends_on.iter().map(|dependency| (&dependency.container_name, Some(dependency.condition)));
        let linked = self.network.links.iter().map(|link| (&link.container, Some(Condition::Start)));
        stated.chain(linked).chain(self.volumes_from.iter().map(|from| (&from.source_container, None)))
    }
}
