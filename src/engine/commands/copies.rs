//! Lets stacks that use the same names, such as two copies of one stack, run side by side.
//!
//! Each service and job gets its name on the host here, before the rest of `apply` sees it. `policy/names.rs` says what
//! those names then stand for.

use std::collections::{BTreeMap, BTreeSet};

use super::releases::{self, Origin};
use super::restart;
use crate::base::clock::Now;
use crate::engine::policy::{names, replacement};
use crate::engine::state::{State, WorkloadRecord};
use crate::model::{Change, ChangeKind, Kind, ReleaseCause, RequestError};
use crate::spec::{Name, Problem, Stack, Workload, WritableMounts};

/// The stacks of a request with their names on the host, and without the daemons that they share with other stacks.
pub struct Named {
    pub stacks: Vec<Stack>,
    /// A change for each shared daemon.
    pub shared: Vec<Change>,
    /// Each name and alias that leads to one workload from every stack, with that workload.
    owners: BTreeMap<String, Name>,
}

impl Named {
    pub fn host_wide_aliases(&self, name: &Name, spec: &Workload) -> Vec<String> {
        spec.task().aliases.iter().filter(|alias| self.owners.get(*alias) == Some(name)).cloned().collect()
    }
}

pub fn assign_names(state: &State, stacks: &[Stack]) -> Named {
    let mut named = Named { stacks: Vec::new(), shared: Vec::new(), owners: BTreeMap::new() };
    for workload in state.workloads().values().filter(|workload| !workload.name.is_qualified()) {
        let own = workload.desired.host_wide_aliases.iter().cloned().chain([workload.name.to_string()]);
        named.owners.extend(own.map(|name| (name, workload.name.clone())));
    }
    for stack in stacks {
        let with_names = with_host_names(state, stack, &mut named);
        named.stacks.push(with_names);
    }

    let mut in_request = BTreeMap::new();
    for stack in &named.stacks {
        in_request.extend(stack.workloads().map(|(name, _)| (name.in_stack(&stack.name), name.clone())));
    }
    for stack in &mut named.stacks {
        let services = stack.services.values_mut().map(|service| &mut service.needs);
        for need in services.chain(stack.jobs.values_mut().map(|job| &mut job.needs)).flatten() {
            let qualified = if need.is_qualified() { need.clone() } else { need.in_stack(&stack.name) };
            *need = match in_request.get(&qualified) {
                Some(name) => name.clone(),
                None => names::resolve_need(state, Some(&stack.name), need),
            };
        }
    }
    named
}

fn with_host_names(state: &State, stack: &Stack, named: &mut Named) -> Stack {
    let is_own = |owner: &Name| state.workload(owner).is_some_and(|workload| workload.stack == stack.name);
    let is_taken = |named: &Named, name: &Name| named.owners.get(name.as_str()).is_some_and(|owner| !is_own(owner));
    // A copy takes no name host-wide, not even one that the original lacks as yet, and may come to look up.
    let has_an_original = stack.services.keys().chain(stack.jobs.keys()).any(|name| is_taken(named, name));
    let was_a_copy = state.releases().latest(&stack.name).is_some_and(|latest| latest.is_copy);
    let is_copy = was_a_copy || (stack.is_copy && has_an_original);

    let mut renamed =
        Stack { is_copy, daemons: BTreeMap::new(), services: BTreeMap::new(), jobs: BTreeMap::new(), ..stack.clone() };
    let mut claims = Vec::new();
    for (name, spec) in stack.workloads() {
        let on_host = match names::find_in_stack(state, &stack.name, name) {
            Some(known) => known.name.clone(),
            None if spec.daemon().is_some() && is_shared(state, named, name, &spec) => {
                named
                    .shared
                    .push(Change { stack: Some(stack.name.clone()), ..ChangeKind::Shared.of(Kind::Daemon, name) });
                continue;
            }
            // ECS knows a service by its name alone, so a name that is taken is refused later, as a daemon's is.
            None if spec.daemon().is_some() || stack.name.as_str() == Stack::OF_ECS => name.clone(),
            None if is_copy || is_taken(named, name) => name.in_stack(&stack.name),
            None => name.clone(),
        };
        if !on_host.is_qualified() {
            let own = spec.task().aliases.iter().cloned().chain([name.to_string()]);
            claims.extend(own.map(|own| (own, on_host.clone())));
        }
        renamed.insert(on_host, spec);
    }
    for (name, claimant) in claims {
        // Within a stack, an alias may move from one service to another.
        if named.owners.get(&name).is_none_or(|owner| is_own(owner) && owner.as_str() != name) {
            named.owners.insert(name, claimant);
        }
    }
    renamed
}

/// Whether another stack has this very daemon, on the host or earlier in the request.
fn is_shared(state: &State, named: &Named, name: &Name, spec: &Workload) -> bool {
    match named.stacks.iter().find_map(|stack| stack.daemons.get(name)) {
        Some(in_request) => spec.daemon() == Some(in_request),
        None => state.workload(name).is_some_and(|daemon| !daemon.is_being_removed() && daemon.spec() == spec),
    }
}

/// Objects if the workload would write to what its counterpart in another stack writes to. For a copy and its
/// original, every workload of the one is a counterpart of every workload of the other.
pub fn check_own_data(state: &State, workload: &WorkloadRecord, is_copy: impl Fn(&Name) -> bool) -> Option<Problem> {
    let own = written_data(state, workload);
    if own.0.first().is_none() && own.1.is_empty() {
        return None;
    }
    let names: BTreeSet<_> = state.workloads_of_stack(&workload.stack).map(|member| member.name.local()).collect();
    let others = state.workloads().values().filter(|other| other.stack != workload.stack && !other.is_being_removed());
    let related: BTreeSet<_> =
        others.clone().filter(|other| names.contains(&other.name.local())).map(|other| &other.stack).collect();
    for other in others.filter(|other| related.contains(&other.stack) && other.spec().driver().is_none()) {
        if other.name.local() != workload.name.local() && !is_copy(&workload.stack) && !is_copy(&other.stack) {
            continue;
        }
        let theirs = written_data(state, other);
        let csi_volume = own.1.intersection(&theirs.1).next().map(|volume| format!("volume {volume}"));
        if let Some(data) = own.0.shared_with(&theirs.0).map(|data| data.to_string()).or(csi_volume) {
            let message = format!(
                "it would write to {data}, as {} {} of stack {} does; give each stack its own folder or volume, or \
                 make the mount readOnly",
                other.kind(),
                other.name.local(),
                other.stack
            );
            return Some(Problem::new("task.volumes", message));
        }
    }
    None
}

/// The host paths and Docker volumes that the workload writes to, and the CSI volumes.
fn written_data<'a>(state: &State, workload: &'a WorkloadRecord) -> (WritableMounts<'a>, BTreeSet<&'a Name>) {
    let (task, bindings) = (workload.spec().task(), workload.spec().volumes());
    let csi = bindings.iter().filter(|(own, _)| !task.only_reads(own)).map(|(_, volume)| volume);
    (WritableMounts::of(task, bindings, state.special_paths()), csi.collect())
}

/// Records which of other stacks' daemons the stack lists now.
pub fn record_sharing(state: &mut State, stack: &Name, shared: &[Change]) {
    let daemons: Vec<_> = state.workloads_of_kind(Kind::Daemon).map(|daemon| daemon.name.clone()).collect();
    for name in daemons {
        let is_listed = shared.iter().any(|change| change.name == name && change.stack.as_ref() == Some(stack));
        if is_listed != state.workloads()[&name].desired.shared_with.contains(stack) {
            state.update_workload(&name, |daemon| {
                let stacks = &mut daemon.desired.shared_with;
                if is_listed {
                    stacks.insert(stack.clone())
                } else {
                    stacks.remove(stack)
                };
            });
        }
    }
}

/// Another stack that lists the daemon, and still has something that runs.
pub fn other_user<'a>(state: &State, daemon: &'a WorkloadRecord) -> Option<&'a Name> {
    let is_there = |stack: &&Name| state.workloads_of_stack(stack).any(|member| !member.is_being_removed());
    daemon.desired.shared_with.iter().find(is_there)
}

/// Gives a shared daemon to another of its stacks, without a restart. Returns false if no other stack has it.
pub fn hand_over(state: &mut State, now: Now, name: &Name) -> bool {
    let daemon = state.workloads()[name].clone();
    let Some(heir) = other_user(state, &daemon) else { return false };
    let number = state.next_release(heir);
    let current = state.runs().of_workload(name).filter(|run| daemon.is_current(run));
    for id in current.map(|run| run.id().clone()).collect::<Vec<_>>() {
        state.move_run(&id, heir, number);
    }
    state.update_workload(name, |daemon| {
        daemon.stack = heir.clone();
        daemon.desired.shared_with.remove(heir);
        daemon.desired.is_from_directory = false;
        daemon.status.release = number;
        if let Some(last_stable) = &mut daemon.status.last_stable {
            last_stable.release = last_stable.release.min(number);
        }
    });
    releases::record(state, now, heir, number, &Origin::new(ReleaseCause::Adoption, Some("agent")));
    state.forget_empty_stacks();
    true
}

/// A running container cannot be told that a name now means something else within its stack. So this restarts each
/// service whose tasks would look up a new name and get another stack's. It returns a note about each that it has
/// restarted, and about each that it leaves, because its restart would leave a gap.
pub fn restart_for_new_names(state: &mut State, now: Now, stack: &Name) -> Result<Vec<String>, RequestError> {
    let links = names::links_within(state, stack);
    let mut found = Vec::new();
    for service in state.workloads_of_stack(stack).filter(|it| it.kind() == Kind::Service && !it.is_stopped()) {
        let mut tasks = state.runs().of_workload(&service.name).filter(|run| service.is_current_and_active(run));
        let outdated = tasks.find_map(|run| {
            let missing = links.keys().filter(|name| !run.assignment().host_names.links.contains_key(*name));
            Some((run, missing.min_by_key(|name| name.len())?))
        });
        let Some((run, name)) = outdated else { continue };
        let restarts = replacement::why_stops_first(state, service, run).is_none();
        let note = match restarts {
            true => format!("note: {} is restarted, so that it finds {name} in its own stack", service.label()),
            false => format!(
                "note: {} finds {name} in its own stack only after `longshore restart {}`",
                service.label(),
                service.name.in_stack(stack)
            ),
        };
        found.push((service.name.clone(), restarts, note));
    }
    for (name, _, _) in found.iter().filter(|(_, restarts, _)| *restarts) {
        restart::restart_workload(state, now, name)?;
    }
    Ok(found.into_iter().map(|(_, _, note)| note).collect())
}
