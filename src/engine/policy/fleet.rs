//! What being in a fleet changes on one host: who may change a stack, and what waits after a boot.

use std::time::Duration;

use crate::base::clock::{Now, Timestamp};
use crate::engine::state::{State, TrackedRun, Wait, WorkloadRecord};
use crate::model::RequestError;
use crate::spec::Name;

/// How long the fleet's tasks wait for its leader after a boot. Then they start from the stored orders.
const BOOT_WAIT: Duration = Duration::from_secs(10);

fn is_confirmed(state: &State) -> bool {
    state.fleet().is_none_or(|fleet| fleet.confirmed_in.as_ref() == Some(&state.host_info().boot))
}

/// Until when the fleet's tasks wait, if they do.
pub fn boot_wait(state: &mut State, now: Now) -> Option<Timestamp> {
    let until = state.restored_at() + BOOT_WAIT;
    (!is_confirmed(state) && !state.due_or_wake_at(now, until)).then(|| now.wall_at(until))
}

/// Whether a new user must stay off this volume, because another host may have it.
pub fn lacks_claim(state: &State, name: &Name) -> bool {
    let Some((fleet, volume)) = state.fleet().zip(state.volumes().get(name)) else { return false };
    let is_guarded = volume.record.spec.needs_claim()
        && volume.record.stack.as_ref().is_some_and(|stack| fleet.stacks.contains(stack));
    is_guarded && !(fleet.claims.contains(name) && is_confirmed(state))
}

pub fn wait_of(state: &State, run: &TrackedRun, boot_wait: Option<Timestamp>) -> Option<Wait> {
    if let Some(binding) = run.assignment().volumes.values().find(|binding| lacks_claim(state, &binding.volume)) {
        return Some(Wait::Claim(binding.volume.clone()));
    }
    boot_wait.filter(|_| state.workload_of(run).is_some_and(|it| state.is_fleet_stack(&it.stack))).map(Wait::Orders)
}

/// Refuses a local command on one of the fleet's workloads. The leader would not know of its effect.
pub fn check_is_local(state: &State, workload: &WorkloadRecord) -> Result<(), RequestError> {
    if !state.is_fleet_stack(&workload.stack) {
        return Ok(());
    }
    Err(RequestError::InUse(format!(
        "{} is the fleet's; use `scale --fleet` or `remove --fleet` on a manager",
        workload.label()
    )))
}
