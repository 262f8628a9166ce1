//! What someone who has read the journal so far knows: what was asked for, and what is in Docker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Assignment, Kind, RunId, RuntimeId, TaskId};
use crate::ports::store::Write;
use crate::sim::fault::{DiskSpace, Fault};
use crate::sim::journal::{Answer, ContainerRef, DockerCall, Durability, Entry, Line, Transition};
use crate::sim::script::Request;
use crate::spec::{Name, Service, Workload};

#[derive(Default)]
pub struct Observed {
    /// What the client has asked for, whether or not it has had an answer.
    pub wanted: BTreeMap<Name, Workload>,
    /// The same as of the last answer. Until the next, either may be in force.
    confirmed: BTreeMap<Name, Workload>,
    /// What has been put back in the place of what was asked for.
    pub fallbacks: BTreeMap<Name, Workload>,
    pub has_rolled_back: bool,
    /// The highest count ever asked for, and the most that a rollout was ever allowed.
    pub most: BTreeMap<Name, u32>,
    pub most_in_rollout: BTreeMap<Name, u32>,
    /// The daemons that were ever asked for.
    pub daemons: BTreeMap<Name, Workload>,
    pub drain: Option<Drain>,
    pub drains: u32,
    /// When the last drain was asked for, or else the agent last started, whichever is later.
    pub drain_counts_from: Duration,
    last_request: Option<Request>,
    /// The one-off tasks that were acknowledged, each with its family.
    pub one_offs: BTreeMap<TaskId, Name>,
    pub stopped: BTreeSet<Name>,
    pub removed: BTreeSet<Name>,

    pub runs: BTreeMap<RunId, Run>,
    /// The containers that exist, and those of them that run.
    pub existing: BTreeSet<RuntimeId>,
    pub running: BTreeMap<RuntimeId, Arc<ContainerRef>>,
    /// The daemons and services that have been ready in this boot, and have not been drained since.
    pub have_served: BTreeSet<Name>,
    /// When each daemon failed, unless something has happened since that may cut its back-off short.
    pub failed_at: BTreeMap<Name, Duration>,
    /// All the JSON that has been on disk under each key, one version after another.
    pub stored: BTreeMap<String, String>,
    /// Of commits that failed. Only an actor that reads the store anew may find that they did take effect.
    doubtful: Vec<(String, String)>,

    pub faults: Vec<Fault>,
    pub is_disk_failing: bool,
    pub panics: usize,
    pub has_csi_failed: bool,
    pub has_rebooted: bool,
    pub has_settled: bool,
}

#[derive(Clone, Copy)]
pub struct Drain {
    pub number: u32,
    pub keeps_daemons: bool,
    pub is_durable: bool,
}

/// A run that the agent has begun to create.
pub struct Run {
    pub assignment: Assignment,
    pub containers: BTreeMap<usize, Container>,
    /// The first drain that concerned it.
    pub drained_by: Option<u32>,
    /// The user has stopped, replaced or scaled away its workload.
    pub is_unwanted: bool,
    /// One of its containers has failed it.
    pub has_failed: bool,
}

#[derive(Default)]
pub struct Container {
    pub has_started: bool,
    pub has_served: bool,
    pub has_failed_to_start: bool,
    pub signalled_at: Option<Duration>,
    pub exit_code: Option<i32>,
    pub created_at: Duration,
    /// A client holds its streams, which close at each exit and each start that fails.
    pub is_attached: bool,
    started_at: Duration,
    /// It has exited in a way that its `restartPolicy` covers.
    pub may_rerun: bool,
}

impl Observed {
    pub fn follow(&mut self, Line { at, entry }: &Line) {
        if matches!(entry, Entry::AgentStarted | Entry::Asked(Request::Drain { .. })) {
            self.drain_counts_from = *at;
        }
        if matches!(entry, Entry::AgentDied | Entry::Fault(Fault::Crash(_))) {
            self.doubtful.drain(..).for_each(|(key, json)| self.stored.entry(key).or_default().push_str(&json));
        }
        match entry {
            Entry::Asked(request) => self.asked(request),
            Entry::Answered(answer) => self.answered(answer),
            Entry::Called(DockerCall::Create, Some(subject)) => self.creating(subject),
            Entry::Called(DockerCall::Stop, Some(subject))
                if subject.is_daemon() && self.is_only_drained(subject) && self.drain.is_some_and(|d| d.is_durable) =>
            {
                self.have_served.remove(&subject.assignment.name);
            }
            Entry::Happened(subject, transition) => self.happened(*at, subject, *transition),
            Entry::Committed(writes, durability) => {
                writes.iter().for_each(|write| self.committed(write, *durability));
                let puts = writes.iter().filter_map(|write| Some((write.key.clone(), write.json.as_ref()?)));
                let puts = puts.map(|(key, json)| (key, String::from_utf8_lossy(json).into_owned()));
                match durability {
                    Durability::Sure => {
                        puts.for_each(|(key, json)| self.stored.entry(key).or_default().push_str(&json))
                    }
                    Durability::Unsure => self.doubtful.extend(puts),
                    Durability::None => {}
                }
            }
            Entry::Fault(fault) => {
                self.faults.push(*fault);
                self.is_disk_failing |= matches!(fault, Fault::Disk(DiskSpace::None | DiskSpace::Unsure, _));
            }
            Entry::AgentDied if self.drain.is_some_and(|drain| !drain.is_durable) => {
                // The drain may have died with it, and the next is then a new one.
                self.drains += 1;
                self.drain.iter_mut().for_each(|drain| drain.number = self.drains);
            }
            Entry::AgentFailed(_) if !self.is_disk_failing => self.panics += 1,
            Entry::Message(message) => {
                self.panics += usize::from(message.panicked && message.receiver.as_str() != "engine")
            }
            Entry::MountDied(path) => {
                self.has_csi_failed = true;
                let users = self.runs.values_mut().filter(|run| {
                    path.iter().any(|part| run.assignment.volumes.values().any(|it| part == it.volume.as_str()))
                });
                users.for_each(|run| run.has_failed = true);
            }
            Entry::CsiAnswered(_, Err(_)) => self.has_csi_failed = true,
            Entry::Rebooted => {
                self.has_rebooted = true;
                self.have_served.clear();
                self.failed_at.clear();
            }
            Entry::Settled(..) => self.has_settled = true,
            _ => {}
        }
    }

    fn committed(&mut self, write: &Write, durability: Durability) {
        if let Some((name, back, _)) = rolled_back(write) {
            self.has_rolled_back = true;
            self.failed_at.remove(&name);
            self.fallbacks.insert(name, back);
            self.runs.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.weigh(id));
        } else if let Some(name) = write.key.strip_prefix("workload/").filter(|_| durability == Durability::Sure) {
            self.fallbacks.remove(name);
        }
    }

    /// What should run under a name.
    pub fn in_force(&self, name: &Name) -> Option<&Workload> {
        self.wanted.get(name).map(|wanted| self.fallbacks.get(name).unwrap_or(wanted))
    }

    /// Whether it is a CSI driver that has never answered, or no longer does.
    pub fn is_deaf_driver(&self, subject: &ContainerRef) -> bool {
        let run = &self.runs[subject.run()];
        subject.assignment.driver.is_some()
            && (run.has_failed || !run.containers.values().any(|container| container.has_served))
    }

    /// Whether the drain under way is the only reason to stop this container.
    pub fn is_only_drained(&self, subject: &ContainerRef) -> bool {
        let run = &self.runs[subject.run()];
        !self.is_deaf_driver(subject)
            && !run.is_unwanted
            && !run.has_failed
            && self.drain.is_some_and(|drain| run.drained_by == Some(drain.number))
    }

    fn asked(&mut self, request: &Request) {
        self.last_request = Some(request.clone());
        self.failed_at.clear();
        match request {
            Request::Apply(stack) => {
                self.wanted = stack.workloads().map(|(name, workload)| (name.clone(), workload)).collect();
                for (name, workload) in &self.wanted {
                    self.most
                        .entry(name.clone())
                        .and_modify(|most| *most = workload.count().max(*most))
                        .or_insert(workload.count());
                    let in_rollout = self.most_in_rollout.entry(name.clone()).or_default();
                    if let Workload::Service(Service { count, bounds, .. }) = workload {
                        *in_rollout = (count * bounds.maximum_percent.unwrap_or(200) / 100).max(*in_rollout);
                    }
                    self.daemons.extend(workload.daemon().map(|_| (name.clone(), workload.clone())));
                }
            }
            Request::Stop { target, remove } => {
                self.wanted.retain(|name, _| name != target && target.as_str() != "shop");
                self.stopped.insert(target.clone());
                self.removed.extend(remove.then(|| target.clone()));
            }
            Request::Drain { keep_daemons, .. } if self.drain.is_none() => {
                self.drains += 1;
                self.drain = Some(Drain { number: self.drains, keeps_daemons: *keep_daemons, is_durable: false });
            }
            Request::Run(..) | Request::Attach(_) | Request::Volume(..) => return,
            Request::Drain { .. } | Request::Resume => {}
        }
        let ids: Vec<_> = self.runs.keys().cloned().collect();
        ids.iter().for_each(|id| self.weigh(id));
    }

    fn answered(&mut self, answer: &Answer) {
        if *answer == Answer::Done {
            self.confirmed.clone_from(&self.wanted);
        }
        match (&self.last_request, answer) {
            (Some(Request::Resume), Answer::Done) => self.drain = None,
            (Some(Request::Drain { .. }), Answer::Done) => {
                self.drain.iter_mut().for_each(|drain| drain.is_durable = true)
            }
            (Some(Request::Run(task, _)), Answer::Started(id)) => {
                drop(self.one_offs.insert(id.clone(), task.family.clone()))
            }
            _ => {}
        }
    }

    /// Notes the reasons that the user has given for stopping a run.
    fn weigh(&mut self, id: &RunId) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let Assignment { kind, name, task, workload_ref, .. } = &run.assignment;
        let is_wanted = |wanted: &Workload| {
            wanted.task() == task && workload_ref.as_ref().is_some_and(|o| o.replica < wanted.count())
        };
        run.is_unwanted |= if *kind == Kind::Task {
            self.stopped.contains(name)
        } else {
            ![&self.wanted, &self.confirmed]
                .iter()
                .all(|all| (all.is_empty() && self.stopped.is_empty()) || all.get(name).is_some_and(is_wanted))
        };
        run.is_unwanted |= *kind != Kind::Task && self.fallbacks.get(name).is_some_and(|back| !is_wanted(back));
        let drain = self.drain.filter(|drain| *kind != Kind::Daemon || !drain.keeps_daemons);
        run.drained_by = run.drained_by.or(drain.map(|drain| drain.number));
    }

    fn creating(&mut self, subject: &ContainerRef) {
        let (assignment, containers) = (subject.assignment.clone(), BTreeMap::new());
        let run = Run { assignment, containers, drained_by: None, is_unwanted: false, has_failed: false };
        self.runs.entry(subject.run().clone()).or_insert(run);
        self.weigh(subject.run());
    }

    fn happened(&mut self, at: Duration, subject: &Arc<ContainerRef>, transition: Transition) {
        let (Some(run), Some(id)) = (self.runs.get_mut(subject.run()), subject.id.clone()) else { return };
        let (container, is_essential) =
            (run.containers.entry(subject.index).or_default(), subject.definition().essential);
        container.is_attached &=
            !matches!(transition, Transition::FailedToStart | Transition::StartCancelled | Transition::Exited(_));
        match transition {
            Transition::Created => {
                container.created_at = at;
                self.existing.insert(id);
            }
            Transition::Attached => container.is_attached = true,
            Transition::StartCancelled => {}
            Transition::Started => {
                (container.has_started, container.started_at, container.may_rerun) = (true, at, false);
                self.running.insert(id, subject.clone());
            }
            Transition::FailedToStart => (container.has_failed_to_start, run.has_failed) = (true, true),
            Transition::Serving => {
                container.has_served = true;
                let all = 0..run.assignment.task.members().count();
                if subject.assignment.kind != Kind::Task
                    && all.into_iter().all(|index| run.containers.get(&index).is_some_and(|c| c.has_served))
                {
                    self.have_served.insert(run.assignment.name.clone());
                }
            }
            Transition::Unhealthy => run.has_failed = true,
            Transition::Signalled => drop(container.signalled_at.get_or_insert(at)),
            Transition::Exited(code) => {
                container.exit_code = Some(code);
                self.running.remove(&id);
                let policy = subject.definition().restart_policy.as_ref().filter(|_| container.signalled_at.is_none());
                container.may_rerun = policy.is_some_and(|it| {
                    !it.ignored_exit_codes.contains(&code) && at >= container.started_at + it.attempt_period
                });
                let has_failed = container.signalled_at.is_none()
                    && !container.may_rerun
                    && (code != 0 || (is_essential && subject.assignment.kind != Kind::Job));
                if has_failed
                    && subject.is_daemon()
                    && !run.has_failed
                    && !run.is_unwanted
                    && run.drained_by.is_none()
                    && self.drain.is_none()
                {
                    self.failed_at.insert(run.assignment.name.clone(), at);
                }
                run.has_failed |= has_failed;
            }
            Transition::Removed => {
                run.has_failed = true;
                self.existing.remove(&id);
            }
        }
    }
}

/// The name, what is put back and what is rejected, if this is the record of a rollback.
pub fn rolled_back(write: &Write) -> Option<(Name, Workload, Workload)> {
    let name = write.key.strip_prefix("workload/")?.parse().ok()?;
    let mut record: serde_json::Value = serde_json::from_slice(write.json.as_ref()?).ok()?;
    let rejected = serde_json::from_value(record.get_mut("setback")?["rejected"].take()).ok()?;
    Some((name, serde_json::from_value(record["spec"].take()).ok()?, rejected))
}
