//! The order in which a drain would stop what is live now, and how long it takes if every step takes all its time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::dependencies;
use super::drain::EXIT_CONFIRMATION_TIMEOUT;
use crate::engine::state::{Endpoint, State, TrackedRun};
use crate::model::{DrainPlan, DrainStep, Kind, Subject};
use crate::spec::Name;

/// How long volumes may take to leave the host after their last user has exited.
const VOLUME_TEARDOWN_TIMEOUT: Duration = Duration::from_secs(60);

/// The live runs of one name.
#[derive(Default)]
struct Group<'a> {
    count: u32,
    longest_stop: Duration,
    needs: BTreeSet<&'a Name>,
}

pub fn plan(state: &State) -> DrainPlan {
    let end_of = |steps: &[DrainStep]| steps.iter().map(DrainStep::ends).max().unwrap_or_default();

    let mut steps = phase(state, state.runs().live().filter(|run| !run.is_daemon()), Duration::ZERO);
    let tasks_end = end_of(&steps);
    for volume in state.volumes().values().filter(|volume| volume.is_live()) {
        steps.push(DrainStep {
            name: volume.name().clone(),
            kind: Subject::Volume,
            count: 1,
            after: Vec::new(),
            begins: tasks_end,
            takes: VOLUME_TEARDOWN_TIMEOUT,
        });
    }
    let volumes_end = end_of(&steps);
    steps.extend(phase(state, state.runs().live().filter(|run| run.is_daemon() && !run.is_system()), volumes_end));
    DrainPlan { tasks: tasks_end, volumes: volumes_end - tasks_end, daemons: end_of(&steps) - volumes_end, steps }
}

/// The longest that an orderly drain can take, which is the default deadline.
pub fn longest_drain(state: &State) -> Duration {
    plan(state).longest() + EXIT_CONFIRMATION_TIMEOUT
}

/// The steps that stop these runs, in the order in which they begin.
fn phase<'a>(state: &'a State, runs: impl Iterator<Item = &'a TrackedRun>, phase_begins: Duration) -> Vec<DrainStep> {
    let graph = dependencies::graph(state);
    let mut groups: BTreeMap<(Kind, &Name), Group<'_>> = BTreeMap::new();
    for run in runs {
        let group = groups.entry((run.kind(), run.name())).or_default();
        group.count += 1;
        let with_ports = run.endpoint().filter(|endpoint| !endpoint.ports.is_empty());
        let for_requests = with_ports.map(Endpoint::drain_timeout).unwrap_or_default();
        group.longest_stop = group.longest_stop.max(for_requests + run.assignment().task.longest_stop());
        group.needs.extend(dependencies::all_needs_of(state, &graph, run));
    }
    // A group has more needs than anything that it needs, so this puts each group before those that wait for it.
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, group)| Reverse(group.needs.len()));

    let mut steps: Vec<(DrainStep, BTreeSet<&Name>)> = Vec::new();
    for ((kind, name), group) in groups {
        let can_be_needed = matches!(kind, Kind::Daemon | Kind::Service);
        let dependents = steps.iter().filter(|(_, needs)| can_be_needed && needs.contains(name)).map(|(step, _)| step);
        let step = DrainStep {
            name: name.clone(),
            kind: kind.into(),
            count: group.count,
            after: dependents.clone().map(|step| step.name.clone()).collect(),
            begins: dependents.map(DrainStep::ends).max().unwrap_or(phase_begins),
            takes: group.longest_stop,
        };
        steps.push((step, group.needs));
    }
    steps.sort_by_key(|(step, _)| step.begins);
    steps.into_iter().map(|(step, _)| step).collect()
}
