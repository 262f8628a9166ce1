//! Stops the tasks that are beyond their service's count, which are those of its highest replicas.
//!
//! The replicas that stay may be down at that moment. As many of the others as the minimum of healthy tasks needs then
//! serve in their place, until they are back.

use super::runs::stop_unless_spared;
use crate::base::clock::Now;
use crate::engine::policy::restart;
use crate::engine::state::{Slot, State, TrackedRun, Wait, WorkloadRecord};
use crate::model::{Kind, StopCode};

pub fn stop_surplus_tasks(state: &mut State, now: Now) {
    stop_all_but(state, now, |state, service| lacking_tasks(state, service, |_| false));
}

/// Also stops those that a replica within the count waits for. This needs the waits that admission has just set.
pub fn make_room(state: &mut State, now: Now) {
    stop_all_but(state, now, |state, service| {
        let is_being_vacated = state.runs().of_workload(&service.name).any(|run| run.is_live() && run.is_leaving());
        lacking_tasks(state, service, |slot| !is_being_vacated && slot.any(TrackedRun::needs_a_place))
    });
}

fn stop_all_but(state: &mut State, now: Now, how_many: impl Fn(&State, &WorkloadRecord) -> usize) {
    if state.is_draining() {
        return;
    }
    let (mut to_keep, mut to_stop) = (Vec::new(), Vec::new());
    for service in state.workloads_of_kind(Kind::Service).filter(|service| !service.is_stopped()) {
        let surplus = state.runs().slots(service).skip(service.count() as usize).flat_map(|(_, slot)| slot.iter());
        let mut lacking = None;
        for run in surplus.filter(|run| !run.is_leaving() && !run.has_ended()) {
            let lacking = lacking.get_or_insert_with(|| how_many(state, service));
            if *lacking > 0 && !run.is_down() {
                *lacking -= 1;
                to_keep.push(run.id().clone());
            } else {
                to_stop.push(run.id().clone());
            }
        }
    }
    for id in to_keep {
        state.set_wait(&id, Some(Wait::MinimumHealthy));
    }
    for id in to_stop {
        state.set_wait(&id, None);
        stop_unless_spared(state, now, &id, StopCode::ScaledDown.because("the service was scaled down"));
    }
}

/// How many healthy tasks the replicas within the count lack for the minimum. It leaves out those that will not come
/// back, and those that are blocked.
fn lacking_tasks(state: &State, service: &WorkloadRecord, is_blocked: impl Fn(&Slot) -> bool) -> usize {
    let (mut healthy, mut expected) = (0, 0);
    for slot in state.runs().wanted_slots(service) {
        if slot.any(TrackedRun::is_serving) {
            healthy += 1;
        } else if !restart::has_given_up(service, slot) && !is_blocked(slot) {
            expected += 1;
        }
    }
    service.spec().deployment_limits().min_healthy(service.count()).saturating_sub(healthy).min(expected)
}
