//! What the name of a service or a job stands for, in `needs` and on the network.
//!
//! The first stack to use a name has it host-wide. A later stack's workload of that name is known as `STACK/NAME`, and
//! only its own stack finds it by the plain name. Either is found from everywhere as `NAME.STACK.internal`.

use std::collections::BTreeMap;

use crate::engine::state::{State, WorkloadRecord};
use crate::model::{HostNames, Kind};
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

/// The names of a new run of the workload.
pub fn of_run(state: &State, workload: &WorkloadRecord) -> HostNames {
    let mut own: Vec<_> = names_of(workload).map(|(name, _)| in_domain(&name, &workload.stack)).collect();
    own.extend(workload.desired.host_wide_aliases.iter().cloned());
    // A daemon serves the whole host, so to it a plain name means what it does to any other stack.
    let stack = (workload.kind() != Kind::Daemon).then_some(&workload.stack);
    HostNames { own, links: links(state, stack), resolver: None }
}

/// The names that a task of this stack must look up as others.
pub fn links(state: &State, stack: Option<&Name>) -> BTreeMap<String, String> {
    let mut links = stack.map(|stack| links_within(state, stack)).unwrap_or_default();
    // A running container cannot be given another name. One that has only its plain name is reached through that.
    for workload in state.workloads().values().filter(|workload| workload.status.release.is_first()) {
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
