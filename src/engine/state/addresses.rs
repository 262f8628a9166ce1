//! Which of Longshore's own addresses on the host's network each stack and service has.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::ingress::AddressIndex;
use crate::model::{Assignment, Kind};
use crate::spec::Name;

/// A name server tells who asks by the address that is asked, so it needs to know no client's address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Addresses {
    /// The name server of each stack's jobs and one-offs.
    pub stack_resolvers: BTreeMap<Name, AddressIndex>,
    /// The name server of each service's tasks.
    pub service_resolvers: BTreeMap<Name, AddressIndex>,
    /// The address of each service that has had `ports`.
    pub services: BTreeMap<Name, AddressIndex>,
}

/// Picks one of the three tables.
pub type Purpose = fn(&mut Addresses) -> &mut BTreeMap<Name, AddressIndex>;

impl Addresses {
    pub fn is_empty(&self) -> bool {
        *self == Addresses::default()
    }

    /// Returns the owner's address, which is the lowest free one if it has none yet.
    pub fn assign(&mut self, purpose: Purpose, owner: &Name) -> AddressIndex {
        if let Some(address) = purpose(self).get(owner) {
            return *address;
        }
        let tables = [&self.stack_resolvers, &self.service_resolvers, &self.services];
        let taken: BTreeSet<_> = tables.into_iter().flat_map(BTreeMap::values).copied().collect();
        let mut address = AddressIndex(AddressIndex::HOST_VIEW.0 + 1);
        while taken.contains(&address) {
            address.0 += 1;
        }
        purpose(self).insert(owner.clone(), address);
        address
    }

    /// Records the addresses that a run was created with, in case the store has lost them.
    pub fn recover(&mut self, assignment: &Assignment) {
        let (Some(resolver), Some(workload)) = (&assignment.host_names.resolver, &assignment.workload_ref) else {
            return;
        };
        match assignment.kind {
            Kind::Service => self.service_resolvers.entry(assignment.name.clone()).or_insert(resolver.address),
            Kind::Job => self.stack_resolvers.entry(workload.stack.clone()).or_insert(resolver.address),
            Kind::Daemon | Kind::Task => return,
        };
        if let Some(address) = workload.address {
            self.services.entry(assignment.name.clone()).or_insert(address);
        }
    }
}
