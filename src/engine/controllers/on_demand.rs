//! Starts the daemons that have `start: on-demand`, when a pending run or a volume needs one.

use std::collections::BTreeSet;

use crate::engine::policy::{dependencies, drivers};
use crate::engine::state::{State, WorkloadRecord};

/// This only records the demand. The slot rule then makes one run of it, however many have asked.
pub fn start_on_demand(state: &mut State) {
    let is_waiting_for_demand = |daemon: &WorkloadRecord| daemon.starts_on_demand() && !daemon.status.is_demanded;
    if !state.workloads().values().any(|workload| is_waiting_for_demand(workload)) {
        return;
    }
    let mut needed: BTreeSet<_> = dependencies::daemons_needed_by_pending_runs(state).cloned().collect();
    for volume in state.volumes().values() {
        if let Some(side) = volume.report.needs
            && let Some(driver) = drivers::daemon_for(state, volume.plugin(), side)
        {
            needed.insert(driver.name.clone());
        }
    }
    for name in needed {
        state.update_workload(&name, WorkloadRecord::demand);
    }
}
