//! What the name of a service or a job stands for, in `needs` and on the network.
//!
//! The first stack to use a name has it host-wide. A later stack's workload of that name is known as `STACK/NAME`, and
//! only its own stack finds it by the plain name. Either is found from everywhere as `NAME.STACK.internal`.

use std::collections::{BTreeMap, BTreeSet};

use super::system;
use crate::engine::state::{Index, State, TrackedRun, WorkloadRecord};
use crate::model::ingress::{AddressIndex, SYSTEM_STACK};
use crate::model::{HostNames, Kind, Resolver};
use crate::spec::Name;

/// The stack's own workload that its file calls `name`.
pub fn find_in_stack<'a>(state: &'a State, stack: &Name, name: &Name) -> Option<&'a WorkloadRecord> {
    let plain = state.workload(&name.local()).filter(|workload| workload.stack == *stack);
    state.workload(&name.in_stack(stack)).or(plain)
}

/// The host's name for what a task of `stack` means by a need, which is `NAME` or `STACK/NAME`. A need that stands for
/// nothing is returned as it is.
pub fn resolve_need(state: &State, stack: Option<&Name>, need: &Name) -> Name {
    let stated: Option<Name> = need.qualifier().and_then(|stack| stack.parse().ok());
    let found = stated.as_ref().or(stack).and_then(|stack| find_in_stack(state, stack, need));
    found.map_or(need, |workload| &workload.name).clone()
}

fn in_domain(name: &str, stack: &Name) -> String {
    format!("{name}.{stack}.internal")
}

/// Each name of the workload, with whether it leads to the workload from every stack.
fn names_of(workload: &WorkloadRecord) -> impl Iterator<Item = (String, bool)> {
    let aliases = workload.spec().task().aliases.iter();
    let aliases = aliases.map(|alias| (alias.clone(), workload.desired.host_wide_aliases.contains(alias)));
    [(workload.name.local().to_string(), !workload.name.is_qualified())].into_iter().chain(aliases)
}

/// The names that lead to the workload from every stack.
pub fn leading_to(workload: &WorkloadRecord) -> impl Iterator<Item = String> {
    names_of(workload).flat_map(|(name, is_host_wide)| {
        let qualified = in_domain(&name, &workload.stack);
        is_host_wide.then_some(name).into_iter().chain([qualified])
    })
}

/// The resolver of a new run, unless the host gives none.
///
/// A run without a resolver finds a service only by Docker's aliases, so while there is such a run, new tasks keep
/// theirs. Docker would then answer for those names itself, and a new run must have it forward them.
pub fn resolver(state: &mut State, kind: Kind, name: &Name, stack: Option<&Name>) -> Option<Resolver> {
    if !system::gives_names(state) || stack.is_some_and(|stack| stack.as_str() == SYSTEM_STACK) {
        return None;
    }
    let address = match (kind, stack) {
        (Kind::Service, _) => state.addresses_mut().assign(|addresses| &mut addresses.service_resolvers, name),
        (Kind::Job | Kind::Task, Some(stack)) => state.addresses_mut().assign(|it| &mut it.stack_resolvers, stack),
        (Kind::Daemon, _) | (_, None) => AddressIndex::HOST_VIEW,
    };
    let are_aliases_needed = state.runs().indexed(&Index::WithoutResolver).next().is_some();
    let aliased: BTreeSet<_> = if are_aliases_needed {
        state.workloads_of_kind(Kind::Service).map(|service| &service.name).collect()
    } else {
        state.runs().indexed(&Index::KeepingAliases).map(TrackedRun::name).collect()
    };
    let mut forwarded = BTreeSet::new();
    for service in aliased.into_iter().filter_map(|name| state.workload(name)) {
        forwarded.extend(names_of(service).flat_map(|(name, _)| [in_domain(&name, &service.stack), name]));
    }
    let keeps_aliases = are_aliases_needed && kind == Kind::Service;
    Some(Resolver { address, keeps_aliases, forwarded: forwarded.into_iter().collect() })
}

/// The names of a new run of the workload.
pub fn of_run(state: &mut State, workload: &WorkloadRecord) -> HostNames {
    if workload.is_system() {
        return HostNames::default();
    }
    let resolver = resolver(state, workload.kind(), &workload.name, Some(&workload.stack));
    let mut own: Vec<_> = names_of(workload).map(|(name, _)| in_domain(&name, &workload.stack)).collect();
    own.extend(workload.desired.host_wide_aliases.iter().cloned());
    // A daemon serves the whole host, so to it a plain name means what it does to any other stack.
    let stack = (workload.kind() != Kind::Daemon).then_some(&workload.stack);
    HostNames { own, links: links(state, stack), resolver }
}

/// The names that a task of this stack must look up as others.
pub fn links(state: &State, stack: Option<&Name>) -> BTreeMap<String, String> {
    let mut links = stack.map(|stack| links_within(state, stack)).unwrap_or_default();
    // A running container cannot be given another name. One that has only its plain name is reached through that.
    for workload in state.workloads().values().filter(|it| it.status.release.is_first() && !it.is_system()) {
        let oldest = state.runs().of_workload(&workload.name).filter(|run| run.is_live());
        if oldest.take(1).any(|run| run.assignment().host_names.own.is_empty()) {
            for name in with_containers(workload, workload.name.as_str()) {
                links.insert(in_domain(&name, &workload.stack), name);
            }
        }
    }
    links
}

/// The plain names that mean something else within the stack than on the rest of the host.
pub fn links_within(state: &State, stack: &Name) -> BTreeMap<String, String> {
    let mut links = BTreeMap::new();
    for workload in state.workloads_of_stack(stack) {
        for (name, _) in names_of(workload).filter(|(_, is_host_wide)| !is_host_wide) {
            links.extend(with_containers(workload, &name).map(|name| (name.clone(), in_domain(&name, stack))));
        }
    }
    links
}

/// `NAME`, and `CONTAINER.NAME` for each container.
fn with_containers<'a>(workload: &'a WorkloadRecord, name: &'a str) -> impl Iterator<Item = String> {
    let containers = workload.spec().task().containers.iter();
    containers.map(move |container| format!("{}.{name}", container.name)).chain([name.to_owned()])
}
