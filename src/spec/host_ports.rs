//! Works out which host ports a task binds, from its network mode, its `portMappings` and its `publish` entries.

use super::{NetworkMode, Port, PortMapping, Publication, TaskDefinition};

impl PortMapping {
    /// Returns the host ports of this mapping that are known before the container starts.
    pub fn fixed(self, mode: NetworkMode) -> impl Iterator<Item = Port> {
        let numbers = match mode {
            NetworkMode::Host => Some(self.ports()),
            NetworkMode::Bridge => self.host_port.map(|port| port..=port),
            NetworkMode::Awsvpc | NetworkMode::None => None,
        };
        numbers.into_iter().flatten().map(move |number| Port { number, protocol: self.protocol, address: None })
    }
}

impl TaskDefinition {
    /// Returns the host ports that Docker is to bind for the member at `index`. In `awsvpc` mode, the pause container
    /// has them all.
    pub fn publications(&self, index: usize) -> Vec<Publication> {
        match self.network_mode {
            NetworkMode::Awsvpc if self.pause() == Some(index) => self.publish.clone(),
            NetworkMode::Bridge => self.bridge_publications(index),
            _ => Vec::new(),
        }
    }

    /// In `bridge` mode, an entry of `publish` replaces the container's own mapping of the same port.
    fn bridge_publications(&self, index: usize) -> Vec<Publication> {
        let published: Vec<_> =
            self.publish.iter().copied().filter(|entry| self.publisher(*entry) == Some(index)).collect();
        let mut publications = Vec::new();
        for mapping in &self.member(index).port_mappings {
            let PortMapping { host_port, protocol, .. } = *mapping;
            for container_port in mapping.ports() {
                let is_replaced =
                    published.iter().any(|entry| entry.container_port == container_port && entry.protocol == protocol);
                if !is_replaced {
                    publications.push(Publication { address: None, host_port, container_port, protocol });
                }
            }
        }
        publications.extend(published);
        publications
    }

    /// Returns the index of the container that an entry of `publish` leads to in `bridge` mode. That is the first one
    /// that maps the entry's port, or else the first essential one that is not a log router.
    pub fn publisher(&self, entry: Publication) -> Option<usize> {
        let maps_the_port = |mapping: &PortMapping| {
            mapping.protocol == entry.protocol && mapping.ports().contains(&entry.container_port)
        };
        let mapper = self.containers.iter().position(|container| container.port_mappings.iter().any(maps_the_port));
        mapper.or_else(|| {
            self.containers.iter().position(|container| container.essential && container.firelens.is_none())
        })
    }

    /// Returns the host ports that are known before the task starts, and which must therefore be reserved for it.
    pub(super) fn fixed_ports(&self) -> Vec<Port> {
        if self.network_mode == NetworkMode::Bridge && !self.publish.is_empty() {
            let publications = (0..self.containers.len()).flat_map(|index| self.bridge_publications(index));
            return publications.filter_map(Publication::fixed).collect();
        }
        let mappings = self.containers.iter().flat_map(|container| &container.port_mappings);
        let mut ports: Vec<_> = mappings.flat_map(|mapping| mapping.fixed(self.network_mode)).collect();
        ports.extend(self.publish.iter().filter_map(|entry| entry.fixed()));
        ports
    }

    /// Whether the task has a port for which it gives neither the host port nor the address. Docker picks the host
    /// port, and the agent's configuration gives the address.
    pub fn has_picked_ports(&self) -> bool {
        (0..self.members().count())
            .flat_map(|index| self.publications(index))
            .any(|publication| publication.host_port.is_none() && publication.address.is_none())
    }
}
