//! The commands that only a fleet's member sends, and the rule that a name is the host's own or the fleet's.

use std::collections::BTreeSet;

use crate::engine::controllers;
use crate::engine::policy::system;
use crate::engine::state::State;
use crate::model::fleet::{Duties, ETCD_DAEMON};
use crate::model::{Apply, RequestError};
use crate::spec::{Name, Placement, Problem, Stack, Workload};

/// Records the host's duties, and returns the stacks that are now the fleet's. A stack stays the fleet's while anything
/// of it is left, and one that the host has of its own never becomes so.
pub fn set_duties(state: &mut State, mut duties: Option<Duties>) -> Result<BTreeSet<Name>, RequestError> {
    if let Some(Duties { stacks, .. }) = &mut duties {
        let of_volumes = state.volumes().values().filter_map(|volume| volume.record.stack.as_ref());
        let with_workloads: BTreeSet<_> = state.workloads().values().map(|workload| &workload.stack).collect();
        stacks.retain(|stack| !with_workloads.contains(stack));
        stacks.extend(of_volumes.chain(with_workloads).filter(|stack| state.is_fleet_stack(stack)).cloned());
    }
    let stacks = duties.as_ref().map(|duties| duties.stacks.clone()).unwrap_or_default();
    state.set_fleet(duties);
    Ok(stacks)
}

/// Has the host run this etcd, or none.
pub fn set_etcd(state: &mut State, daemon: Option<Workload>) -> Result<(), RequestError> {
    controllers::reconcile_daemon(state, system::name(ETCD_DAEMON), daemon);
    Ok(())
}

/// Objects if the request comes from the fleet and would take something of the host's own, or the other way round.
pub fn check_owner(state: &State, request: &Apply, stack: &Stack) -> Vec<Problem> {
    let name = &stack.name;
    let problems = match (request.source.is_fleet(), state.is_fleet_stack(name)) {
        (false, false) => Vec::new(),
        (false, true) => vec![Problem::new("name", format!("stack {name} is the fleet's; add --fleet, on a manager"))],
        (true, is_fleets) => {
            let is_taken = |own: &Name| !is_fleets || state.workload(own).is_some_and(|other| other.stack != *name);
            let message = "the host has a stack or a workload of its own with this name; remove that, or rename this";
            let taken = stack.workloads().filter(|(own, _)| is_taken(own));
            taken.map(|(own, spec)| Problem::new(spec.field(own), message)).collect()
        }
    };
    problems.into_iter().map(|problem| problem.in_file(stack.file.as_deref())).collect()
}

/// Says of each workload with a placement that it runs on this host regardless, unless the fleet has put it here.
pub fn notes_on_placement(request: &Apply) -> impl Iterator<Item = String> {
    let workloads = request.stacks.iter().filter(|_| !request.source.is_fleet()).flat_map(Stack::workloads);
    workloads
        .filter(|(_, spec)| *spec.placement() != Placement::default())
        .map(|(name, _)| format!("the placement and onHostLost of {name} have an effect only with `apply --fleet`"))
}
