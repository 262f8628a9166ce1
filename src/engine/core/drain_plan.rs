//! The order in which a drain would stop what is live now, and how long it takes if everything takes all its time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Core, TrackedRun};
use crate::model::{DrainPlan, DrainStep, Kind, Subject};
use crate::spec::{Graph, Name, reachable};

/// How long volumes may take to leave the host after their last user, before they are called stuck.
const TEARDOWN: Duration = Duration::from_secs(60);

impl Core {
    pub fn drain_plan(&self) -> DrainPlan {
        let end = |steps: &[DrainStep]| steps.iter().map(DrainStep::ends).max().unwrap_or_default();
        let mut steps = self.phase(self.live().filter(|run| !run.is_daemon()), Duration::ZERO);
        let tasks = end(&steps);
        steps.extend(self.volumes.values().filter(|volume| volume.is_live()).map(|volume| DrainStep {
            name: volume.record.name.clone(),
            kind: Subject::Volume,
            count: 1,
            after: Vec::new(),
            begins: tasks,
            takes: TEARDOWN,
        }));
        let released = end(&steps);
        steps.extend(self.phase(self.live().filter(|run| run.is_daemon()), released));
        DrainPlan { tasks, volumes: released - tasks, daemons: end(&steps) - released, steps }
    }

    fn phase<'a>(&'a self, runs: impl Iterator<Item = &'a TrackedRun>, begins: Duration) -> Vec<DrainStep> {
        let (assignment, mut groups) = (self.need_graph(), BTreeMap::<_, (u32, Duration, BTreeSet<_>)>::new());
        for run in runs {
            let (count, takes, leans_on) = groups.entry((run.kind(), run.name())).or_default();
            (*count, *takes) = (*count + 1, run.run.assignment.task.longest_stop().max(*takes));
            leans_on.extend(self.leans_on(&assignment, run));
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        // A user leans on all that what it needs leans on, and on that too.
        groups.sort_by_key(|(_, (.., leans_on))| Reverse(leans_on.len()));
        let mut steps: Vec<(DrainStep, BTreeSet<&Name>)> = Vec::new();
        for ((kind, name), (count, takes, leans_on)) in groups {
            let is_needed = matches!(kind, Kind::Daemon | Kind::Service);
            let users = steps.iter().filter(|(_, needs)| is_needed && needs.contains(name)).map(|(step, _)| step);
            let begins = users.clone().map(DrainStep::ends).max().unwrap_or(begins);
            let after = users.map(|step| step.name.clone()).collect();
            steps.push((DrainStep { name: name.clone(), kind: kind.into(), count, after, begins, takes }, leans_on));
        }
        steps.sort_by_key(|(step, _)| step.begins);
        steps.into_iter().map(|(step, _)| step).collect()
    }

    /// All that the run names, however indirectly. That is as it was last applied, and so forms no cycle.
    pub(super) fn leans_on<'a>(&'a self, assignment: &Graph<'a>, run: &'a TrackedRun) -> BTreeSet<&'a Name> {
        let applied = self.workloads.get(run.name()).filter(|_| run.kind() != Kind::Task);
        reachable(assignment, applied.map_or(&run.run.peers[..], |applied| applied.spec.needs()))
    }
}
