//! Gives a definition that was stored without its `taskRoleArn` the role that its file has had all along.

use std::sync::Arc;

use crate::engine::state::State;
use crate::spec::{Stack, TaskDefinition};

/// Adds the role to each such workload and to its runs, so that the role alone replaces no task. Returns a note about
/// each whose containers thus go without credentials for now.
pub fn adopt(state: &mut State, stacks: &[Stack]) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, spec) in stacks.iter().flat_map(Stack::workloads).filter(|(_, spec)| spec.task().role.is_some()) {
        let Some(old) = state.workloads().get(name).filter(|old| old.may_lack_its_role()).cloned() else { continue };
        let task = spec.task();
        if **old.spec().task() != (TaskDefinition { role: None, ..TaskDefinition::clone(task) }) {
            continue;
        }
        let runs: Vec<_> = state.runs().of_workload(name).filter(|run| old.is_current(run)).cloned().collect();
        for run in &runs {
            state.set_task(run.id(), Arc::clone(task));
        }
        state.update_workload(name, |workload| match &mut workload.status.rollback {
            Some(rollback) => *rollback.spec.task_mut() = Arc::clone(task),
            None => *workload.desired.spec.task_mut() = Arc::clone(task),
        });
        if state.host_info().roles.source.is_some() && runs.iter().any(|run| run.is_live()) {
            notes.push(format!(
                "note: {} gets its role when its tasks are replaced, as by `longshore restart`",
                old.label()
            ));
        }
    }
    notes
}
