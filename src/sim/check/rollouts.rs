//! Checks on rollouts, on jobs, and on needs between services.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::exemptions::RECOVERY;
use super::observed::{Observed, Rollback};
use super::{Verdict, ensure};
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::model::{Kind, RunId};
use crate::sim::fault::Fault;
use crate::sim::journal::{ContainerInfo, DockerCall, Entry, Transition};
use crate::sim::program::{ABSENT_IMAGE, DATA_PATH, STACK};
use crate::sim::script::Request;
use crate::spec::{Name, Pins, Resources, Stack, TaskDefinition};

/// If no fault intervenes, the agent knows of every task that has served for this long.
const NOTICE_DELAY: Duration = Duration::from_secs(2);
/// A task that has died can pass for healthy for this long, if its event is lost and a list has to show it.
const STALE_HEALTH: Duration = Duration::from_secs(25);
/// The shortest `rollout.timeout` of any simulated workload.
const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Rollouts {
    /// Every stack that the client has sent, with the time.
    applied: Vec<(Duration, Stack)>,
    /// The tasks of services that have served, and that the agent has not begun to stop.
    healthy: BTreeMap<RunId, HealthyTask>,
    /// The runs of jobs that have succeeded, oldest first.
    successes: Vec<JobSuccess>,
    /// When the present agent started or met its last fault. It is `None` while no agent runs.
    undisturbed_since: Option<Duration>,
}

struct HealthyTask {
    since: Duration,
    /// The agent must know by now that the task is healthy, and must have known it before any decision to stop it.
    is_known: bool,
    died_at: Option<Duration>,
    /// When it last died, if its `restartPolicy` has brought it back.
    died_before_at: Option<Duration>,
}

struct JobSuccess {
    run: RunId,
    task: Arc<TaskDefinition>,
    pins: Arc<Pins>,
    at: Duration,
    /// The run was no longer wanted, the host rebooted before the agent was sure to have stored the success, or the
    /// store or the job was lost afterwards.
    may_be_lost: bool,
}

impl Rollouts {
    pub fn check_and_follow(&mut self, observed: &Observed, entry: &Entry) -> Verdict {
        // An apply that comes before the agent has seen a success can make that of no account.
        for success in self.successes.iter_mut().filter(|success| observed.runs[&success.run].is_unwanted) {
            let job = &observed.runs[&success.run].assignment.name;
            success.may_be_lost |=
                observed.now <= success.at + RECOVERY || observed.exemptions.may_lag(job, observed.now);
        }
        // A task counts as serving only once the system daemons have confirmed it.
        if [NETWORK_DAEMON, PROXY_DAEMON].into_iter().any(|daemon| observed.exemptions.is_frozen(daemon)) {
            self.undisturbed_since = self.undisturbed_since.map(|_| observed.now);
        }
        if let Some(undisturbed_since) = self.undisturbed_since {
            for (run, task) in self.healthy.iter_mut().filter(|(_, task)| !task.is_known) {
                let is_noticed = observed.now >= undisturbed_since.max(task.since) + NOTICE_DELAY;
                task.is_known = is_noticed && !observed.is_told_to_stop(run);
            }
        }
        match entry {
            Entry::Called(DockerCall::Create, Some(container)) if !observed.runs.contains_key(container.run()) => {
                self.check_jobs_came_first(observed, container)?;
                self.check_job_is_no_repeat(observed, container)?;
            }
            Entry::Called(DockerCall::Stop | DockerCall::Kill, Some(container)) => {
                let Some(task) = self.healthy.remove(container.run()) else { return Ok(()) };
                if task.is_known && task.died_at.is_none() && !observed.may_lag(container) {
                    self.check_minimum(observed, container)?;
                    check_users_have_exited(observed, container)?;
                }
                // A task that has died goes on counting for a while, as another's stop may have been decided before.
                if let died_at @ Some(_) = task.died_at.or(task.died_before_at) {
                    self.healthy.insert(container.run().clone(), HealthyTask { died_at, ..task });
                }
            }
            Entry::Committed(writes, _) => {
                // A record shows its rollback again each time that it is written.
                for rollback in writes.iter().filter_map(Rollback::of) {
                    if observed.fallbacks.get(&rollback.name) != Some(&rollback.restored) {
                        let has_reason = self.explains(observed, &rollback);
                        ensure!(
                            observed,
                            RollbackHasReason,
                            has_reason,
                            "{} is rolled back for no reason",
                            rollback.name
                        );
                    }
                }
            }
            _ => self.follow(observed, entry),
        }
        Ok(())
    }

    fn follow(&mut self, observed: &Observed, entry: &Entry) {
        let now = observed.now;
        match entry {
            Entry::Asked(Request::Apply(stack) | Request::RollBack(stack)) => self.applied.push((now, stack.clone())),
            // A job that is removed is forgotten, with its successes.
            Entry::Asked(Request::Stop { target, remove: true }) => {
                for success in &mut self.successes {
                    let job = &observed.runs[&success.run].assignment.name;
                    success.may_be_lost |= target == job || target.as_str() == STACK;
                }
            }
            Entry::AgentStarted => self.undisturbed_since = Some(now),
            Entry::AgentDied => self.undisturbed_since = None,
            Entry::Fault(fault) => {
                if self.undisturbed_since.is_some() {
                    self.undisturbed_since = Some(now);
                }
                for success in &mut self.successes {
                    success.may_be_lost |= *fault == Fault::LoseStore;
                }
            }
            Entry::Rebooted => {
                for success in &mut self.successes {
                    let job = &observed.runs[&success.run].assignment.name;
                    success.may_be_lost |= now <= success.at + RECOVERY || observed.exemptions.may_lag(job, now);
                }
            }
            Entry::Happened(container, transition) => self.follow_transition(observed, container, *transition),
            _ => {}
        }
    }

    fn follow_transition(&mut self, observed: &Observed, container: &ContainerInfo, transition: Transition) {
        let (run, now) = (container.run(), observed.now);
        match (container.assignment.kind, transition) {
            (Kind::Service, Transition::Serving) if !container.is_pause() => {
                let died_before_at = self.healthy.get(run).and_then(|task| task.died_at);
                self.healthy
                    .insert(run.clone(), HealthyTask { since: now, is_known: false, died_at: None, died_before_at });
            }
            (Kind::Service, Transition::Exited(_) | Transition::Unhealthy) => {
                if let Some(task) = self.healthy.get_mut(run) {
                    task.died_at = Some(now);
                }
            }
            (Kind::Job, Transition::Exited(0))
                if !container.assignment.is_scheduled()
                    && observed.runs[run].containers[&container.index].signalled_at.is_none() =>
            {
                let task = container.assignment.task.clone();
                self.successes.push(JobSuccess {
                    run: run.clone(),
                    task,
                    pins: container.assignment.pins.clone(),
                    at: now,
                    may_be_lost: observed.runs[run].is_unwanted,
                });
            }
            _ => {}
        }
    }

    /// Stopping a healthy task leaves its service's minimum healthy, unless the task cannot run beside its successor.
    fn check_minimum(&self, observed: &Observed, container: &ContainerInfo) -> Verdict {
        let (assignment, run) = (&container.assignment, &observed.runs[container.run()]);
        let must_stop_first = Resources::of(&assignment.task).exclusive_resources().next().is_some()
            || !assignment.volumes.is_empty()
            || assignment.task.host_paths().any(|path| path == DATA_PATH);
        let minimum = run.bounds.minimum_healthy as usize;
        if must_stop_first || run.has_failed || run.drained_by.is_some() || minimum == 0 {
            return Ok(());
        }
        let others = self.healthy.iter().filter(|(id, _)| observed.runs[*id].assignment.name == assignment.name);
        let left = others.filter(|(_, task)| task.died_at.is_none_or(|at| observed.now < at + STALE_HEALTH)).count();
        ensure!(
            observed,
            MinimumStaysHealthy,
            left >= minimum,
            "stopping {container} leaves {left} healthy, and the minimum is {minimum}"
        );
        Ok(())
    }

    /// A new version of a service waits for the job that came with it, or for a later version of that job.
    fn check_jobs_came_first(&self, observed: &Observed, container: &ContainerInfo) -> Verdict {
        let has_this_version = |(_, stack): &(Duration, Stack)| {
            stack.services.get(container.name()).is_some_and(|service| service.task == container.assignment.task)
        };
        let Some(first) = self.applied.iter().position(has_this_version) else { return Ok(()) };
        let stacks = &self.applied[first..];
        for job in container.named_needs().iter().filter(|need| stacks[0].1.jobs.contains_key(*need)) {
            let mut versions = stacks.iter().filter_map(|(_, stack)| stack.jobs.get(job));
            let has_succeeded = versions.any(|version| self.successes.iter().any(|it| it.task == version.task));
            ensure!(observed, JobSucceedsFirst, has_succeeded, "{container} goes ahead before job {job} has succeeded");
        }
        Ok(())
    }

    /// A version of a job that has succeeded does not run again, unless its success may not have counted.
    fn check_job_is_no_repeat(&self, observed: &Observed, container: &ContainerInfo) -> Verdict {
        let assignment = &container.assignment;
        if assignment.kind != Kind::Job || assignment.is_scheduled() {
            return Ok(());
        }
        for success in &self.successes {
            let run = &observed.runs[&success.run];
            let may_not_count = success.may_be_lost || run.has_vanished || run.drained_by.is_some();
            let is_same = success.task == assignment.task && success.pins.has_same_images(&assignment.pins);
            ensure!(observed, JobSucceedsOnce, !is_same || may_not_count, "{container} has succeeded already");
        }
        Ok(())
    }

    /// Whether the rejected definition has failed, has run out of time, or depends on a job or a volume that has
    /// failed.
    fn explains(&self, observed: &Observed, Rollback { name, rejected, .. }: &Rollback) -> bool {
        let has_it = |stack: &Stack| stack.workloads().any(|(_, workload)| workload.task() == rejected.task());
        let last_applies = self.applied.iter().rev().skip_while(|(_, stack)| !has_it(stack));
        let Some(&(applied_at, _)) = last_applies.take_while(|(_, stack)| has_it(stack)).last() else { return false };
        let mut jobs = self.applied.iter().flat_map(|(_, stack)| &stack.jobs);
        let mut volumes = rejected.volumes().values();
        has_failed(observed, name, rejected.task())
            || observed.now >= applied_at + ROLLOUT_TIMEOUT
            || jobs.any(|(name, job)| rejected.needs().contains(name) && has_failed(observed, name, &job.task))
            || volumes.any(|volume| observed.exemptions.has_volume_failed_since(volume.as_str(), applied_at))
    }
}

/// Whether this version of a workload cannot be pulled, or has a run that has failed or has never served.
fn has_failed(observed: &Observed, name: &Name, task: &TaskDefinition) -> bool {
    let mut runs = observed.runs.values().filter(|run| run.assignment.name == *name && *run.assignment.task == *task);
    task.containers.iter().any(|container| container.image.as_str() == ABSENT_IMAGE)
        || runs.any(|run| run.has_failed || !run.has_served())
}

/// Until the deadline of a drain, a service outlives the tasks that need it.
fn check_users_have_exited(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let Some(drain) = observed.drain else { return Ok(()) };
    if !observed.is_only_drained(container) || drain.deadline.is_some_and(|deadline| observed.now >= deadline) {
        return Ok(());
    }
    for (id, user) in &observed.runs {
        let needs_it = user.assignment.workload_ref.iter().any(|it| it.needs.contains(container.name()));
        // A user that the agent may be unable to stop lets the default deadline pass.
        if needs_it && !observed.exemptions.may_lag(&user.assignment.name, observed.now) {
            let (runs, user) = (observed.has_running_container(id), &user.assignment.name);
            ensure!(observed, ServiceOutlivesUsers, !runs, "{container} is drained while {user} ({id}) runs");
        }
    }
    Ok(())
}
