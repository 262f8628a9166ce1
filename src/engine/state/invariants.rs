//! What must hold of the state after every pass.
//!
//! A debug build, and so every test and simulation, checks this after each pass and panics. A release build checks it
//! from time to time and logs an error, since a panic over stored state would recur at every start.

use std::collections::BTreeSet;

use super::{State, TrackedRun, WorkloadRecord};
use crate::model::{DesiredState, GpuId, RunId};
use crate::spec::Name;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Violation {
    #[error("the indexes of the runs differ from the runs")]
    StaleIndex,
    #[error("run {0} belongs to a workload that is not on record")]
    RunWithoutWorkload(RunId),
    #[error("run {0} is told to run, and has not been admitted")]
    RunsWithoutAdmission(RunId),

    #[error("replica {1} of {0} has two live runs of one definition")]
    DoubledReplica(Name, u32),
    #[error("GPU {0} is allocated to two runs")]
    DoubledGpu(GpuId),
    #[error("{0} is stable, and still has a definition to go back to")]
    StableInMidRollout(Name),
    #[error("{0} was rolled back to a definition that is not stable")]
    UnstableRollback(Name),
}

impl State {
    pub fn check_invariants(&self) -> Result<(), Violation> {
        if !self.runs.has_consistent_indexes() {
            return Err(Violation::StaleIndex);
        }
        let mut gpus = BTreeSet::new();
        for run in self.runs.all() {
            self.check_run(run)?;
            let own: BTreeSet<_> = run.assignment().allocated.gpus.values().flatten().collect();
            for gpu in own {
                if !run.has_ended() && !gpus.insert(gpu) {
                    return Err(Violation::DoubledGpu(gpu.clone()));
                }
            }
        }
        self.workloads.values().try_for_each(|workload| self.check_workload(workload))
    }

    fn check_run(&self, run: &TrackedRun) -> Result<(), Violation> {
        if !run.is_one_off() && self.workload_of(run).is_none() {
            return Err(Violation::RunWithoutWorkload(run.id().clone()));
        }
        if *run.desired() == DesiredState::Run && !run.record.admitted {
            return Err(Violation::RunsWithoutAdmission(run.id().clone()));
        }
        Ok(())
    }

    fn check_workload(&self, workload: &WorkloadRecord) -> Result<(), Violation> {
        if workload.status.is_stable && workload.is_rolling_out() {
            return Err(Violation::StableInMidRollout(workload.name.clone()));
        }
        if workload.is_rolled_back() && !workload.status.is_stable {
            return Err(Violation::UnstableRollback(workload.name.clone()));
        }
        for (replica, slot) in self.runs.slots(workload) {
            if slot.iter().filter(|run| run.is_staying() && workload.is_current(run)).count() > 1 {
                return Err(Violation::DoubledReplica(workload.name.clone(), replica));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::engine::state::RunRecord;
    use crate::engine::testing::{Host, name, service};

    /// Adds a second run like the service's, after `change` has altered its record.
    fn add_twin(host: &mut Host, change: impl FnOnce(&mut RunRecord)) {
        let mut twin = host.newest("web").clone();
        let record = Arc::make_mut(&mut twin.record);
        record.assignment.run = host.state.new_run_id();
        change(record);
        host.state.runs.replace(&twin.id().clone(), Some(Arc::new(twin)));
    }

    #[test]
    fn each_kind_of_damage_is_found() {
        type Damage = fn(&mut Host);
        let cases: [(Damage, &str); 6] = [
            (|host| host.state.forget_workload(&name("web")), "not on record"),
            (|host| add_twin(host, |record| record.admitted = false), "has not been admitted"),
            (|host| add_twin(host, |_| {}), "two live runs"),
            (
                |host| {
                    for _ in 0..2 {
                        add_twin(host, |record| {
                            record.assignment.allocated.gpus = [(name("main"), vec!["a".into()])].into()
                        });
                    }
                },
                "allocated to two runs",
            ),
            (
                |host| {
                    host.state.update_workload(&name("web"), |web| {
                        web.begin_rollout(true);
                        web.status.is_stable = true;
                    });
                },
                "still has a definition to go back to",
            ),
            (
                |host| {
                    host.apply([service("web", "sick", 1)]);
                    host.pass_time(3_600);
                    host.state.update_workload(&name("web"), |web| web.status.is_stable = false);
                },
                "not stable",
            ),
        ];
        for (damage, message) in cases {
            let mut host = Host::with([service("web", "1", 1)]);
            assert_eq!(host.state.check_invariants(), Ok(()));
            damage(&mut host);
            let violation = host.state.check_invariants().unwrap_err().to_string();
            assert!(violation.contains(message), "{message}: {violation}");
        }
    }
}
