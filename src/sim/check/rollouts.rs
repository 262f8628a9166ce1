//! What must hold of rollouts, of jobs, and of needs between services.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::observed::{Observed, Run, rolled_back};
use super::{Verdict, ensure};
use crate::model::{Kind, RunId};
use crate::sim::fault::Fault;
use crate::sim::journal::{ContainerRef, DockerCall, Entry, Line, Transition};
use crate::sim::program::DATA;
use crate::sim::script::Request;
use crate::spec::{Name, Resources, Service, Stack, TaskDefinition, Workload};

/// With nothing going wrong, the agent knows of whatever has served for this long.
const NOTICE: Duration = Duration::from_secs(2);
/// A task that has died can pass for healthy until the next list.
const STALE: Duration = Duration::from_secs(25);
/// The least `rollout.timeout`.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Rollouts {
    applied: Vec<(Duration, Stack)>,
    /// The tasks of services that serve, and that the agent has not begun to stop.
    healthy: BTreeMap<RunId, Healthy>,
    /// The runs of jobs that have.
    succeeded: Vec<(RunId, Arc<TaskDefinition>)>,
    /// How many stacks had been applied when each run began.
    begun: BTreeMap<RunId, usize>,
    calm_since: Option<Duration>,
    has_deadline: bool,
}

struct Healthy {
    since: Duration,
    is_known: bool,
    died_at: Option<Duration>,
}

impl Rollouts {
    pub fn check_and_follow(&mut self, observed: &Observed, Line { at, entry }: &Line) -> Verdict {
        for task in self.healthy.values_mut() {
            task.is_known |= self.calm_since.is_some_and(|calm| *at >= calm.max(task.since) + NOTICE);
        }
        match entry {
            Entry::Asked(Request::Apply(stack)) => self.applied.push((*at, stack.clone())),
            Entry::Asked(Request::Drain { deadline, .. }) => self.has_deadline |= deadline.is_some(),
            Entry::AgentStarted => self.calm_since = Some(*at),
            Entry::AgentDied => self.calm_since = None,
            Entry::Fault(_) => self.calm_since = self.calm_since.map(|_| *at),
            Entry::Called(DockerCall::Create, Some(subject)) if !self.begun.contains_key(subject.run()) => {
                self.begun.insert(subject.run().clone(), self.applied.len());
                self.follows_its_jobs(subject)?;
                self.is_not_a_repeat(observed, subject)?;
            }
            Entry::Called(DockerCall::Stop | DockerCall::Kill, Some(subject))
                if subject.assignment.kind == Kind::Service =>
            {
                let was_healthy = self.healthy.remove(subject.run());
                if was_healthy.is_some_and(|it| it.is_known && it.died_at.is_none()) {
                    self.leaves_enough(observed, *at, subject)?;
                    self.outlives_its_users(observed, subject)?;
                }
            }
            Entry::Happened(subject, Transition::Serving)
                if subject.assignment.kind == Kind::Service && !subject.is_pause() =>
            {
                let serves = Healthy { since: *at, is_known: false, died_at: None };
                self.healthy.insert(subject.run().clone(), serves);
            }
            Entry::Happened(subject, Transition::Exited(0)) if subject.assignment.kind == Kind::Job => {
                let is_its_own = observed.runs[subject.run()].containers[&subject.index].signalled_at.is_none();
                self.succeeded.extend(is_its_own.then(|| (subject.run().clone(), subject.assignment.task.clone())));
            }
            Entry::Happened(subject, Transition::Exited(_) | Transition::Unhealthy) => {
                self.healthy.get_mut(subject.run()).into_iter().for_each(|task| task.died_at = Some(*at));
            }
            Entry::Committed(writes, _) => {
                for (name, _, rejected) in writes.iter().filter_map(rolled_back) {
                    ensure!(self.has_failed(observed, *at, &name, &rejected), "{name} is rolled back for no reason");
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn versions<'a>(&'a self, name: &'a Name, from: usize) -> impl Iterator<Item = Option<&'a Service>> {
        self.applied[from..].iter().map(move |(_, stack)| stack.services.get(name))
    }

    fn leaves_enough(&self, observed: &Observed, at: Duration, subject: &ContainerRef) -> Verdict {
        let (assignment, run) = (&subject.assignment, &observed.runs[subject.run()]);
        let stops_first = Resources::of(&assignment.task).exclusives().next().is_some()
            || !assignment.volumes.is_empty()
            || assignment.task.host_paths().any(|path| path == DATA);
        if stops_first
            || run.has_failed
            || run.drained_by.is_some()
            || !observed.stopped.is_empty()
            || is_blinded(observed)
        {
            return Ok(());
        }
        let replica = assignment.workload_ref.as_ref().map_or(0, |workload_ref| workload_ref.replica);
        let least = |service: Option<&Service>| {
            let service = service.filter(|service| replica < service.count);
            service.map_or(0, |it| (it.count * it.bounds.minimum_healthy_percent.unwrap_or(100)).div_ceil(100))
        };
        // A rollback can bring back the count of any earlier stack.
        let from = if observed.has_rolled_back { 0 } else { self.begun[subject.run()].saturating_sub(2) };
        let least = self.versions(&assignment.name, from).map(least).min().unwrap_or_default() as usize;
        let others = self.healthy.iter().filter(|(id, _)| observed.runs[*id].assignment.name == assignment.name);
        let left = others.filter(|(_, task)| task.died_at.is_none_or(|died| at < died + STALE)).count();
        ensure!(left >= least, "stopping {subject} leaves {left} healthy, and the minimum is {least}");
        Ok(())
    }

    fn outlives_its_users(&self, observed: &Observed, subject: &ContainerRef) -> Verdict {
        if !observed.is_only_drained(subject) || self.has_deadline || is_blinded(observed) || observed.has_rebooted {
            return Ok(());
        }
        let needs_it = |user: &&Arc<ContainerRef>| {
            user.assignment.workload_ref.iter().any(|it| it.needs.contains(&subject.assignment.name))
        };
        observed
            .running
            .values()
            .find(needs_it)
            .map_or(Ok(()), |user| Err(format!("{subject} is drained while {user} runs")))
    }

    /// A new version waits for the job that came with it, or for a later one.
    fn follows_its_jobs(&self, subject: &ContainerRef) -> Verdict {
        let assignment = &subject.assignment;
        let first = self.versions(&assignment.name, 0).position(|it| it.is_some_and(|it| it.task == assignment.task));
        let Some(stacks) = first.map(|first| &self.applied[first..]) else { return Ok(()) };
        for job in
            assignment.workload_ref.iter().flat_map(|it| &it.needs).filter(|need| stacks[0].1.jobs.contains_key(*need))
        {
            let mut tasks = stacks.iter().filter_map(|(_, stack)| Some(&stack.jobs.get(job)?.task));
            let has_succeeded = tasks.any(|task| self.succeeded.iter().any(|(_, done)| done == task));
            ensure!(has_succeeded, "{subject} goes ahead before job {job} has succeeded");
        }
        Ok(())
    }

    fn is_not_a_repeat(&self, observed: &Observed, subject: &ContainerRef) -> Verdict {
        let Some((earlier, _)) = self.succeeded.last().filter(|(_, task)| *task == subject.assignment.task) else {
            return Ok(());
        };
        let run = &observed.runs[earlier];
        let may_be_unknown = observed.has_rebooted || run.drained_by.is_some() || !observed.stopped.is_empty();
        let was_lost =
            observed.faults.iter().any(|fault| matches!(fault, Fault::RemoveContainer(_) | Fault::LoseStore));
        ensure!(may_be_unknown || was_lost || run.is_unwanted, "{subject} has succeeded already");
        Ok(())
    }

    fn has_failed(&self, observed: &Observed, at: Duration, name: &Name, rejected: &Workload) -> bool {
        let fails = |name: &Name, task: &TaskDefinition| {
            let is_bad = |run: &Run| run.has_failed || !run.containers.values().any(|it| it.has_served);
            task.containers.iter().any(|container| container.image.as_str() == "absent")
                || observed
                    .runs
                    .values()
                    .any(|run| run.assignment.name == *name && *run.assignment.task == *task && is_bad(run))
        };
        let jobs = self.applied.iter().flat_map(|(_, stack)| &stack.jobs);
        let has_it = |stack: &Stack| stack.workloads().any(|(_, it)| it.task() == rejected.task());
        let jobs: BTreeSet<_> = jobs.filter(|(job, spec)| fails(job, &spec.task)).map(|(job, _)| job).collect();
        fails(name, rejected.task())
            || rejected.needs().iter().any(|need| jobs.contains(need))
            || self.applied.iter().any(|(applied_at, stack)| has_it(stack) && at >= *applied_at + PATIENCE)
            || (observed.has_csi_failed && !rejected.volumes().is_empty())
    }
}

/// Whether the agent may have acted long after it decided, or on old news.
fn is_blinded(observed: &Observed) -> bool {
    use Fault::{Disk, DockerDown, DockerHung, DockerSlow, Freeze};
    observed.faults.iter().any(|it| matches!(it, DockerDown(_) | DockerHung(_) | DockerSlow(_) | Freeze(..) | Disk(..)))
}
