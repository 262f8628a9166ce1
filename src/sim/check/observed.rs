//! What the journal has shown so far: what the client asked for, what is in Docker, and what is in the store.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::exemptions::{Exemptions, is_path_of};
use super::{Check, Counts};
use crate::model::{Assignment, Kind, ReleaseNumber, RunId, RuntimeId, TaskId};
use crate::ports::store::Write;
use crate::sim::fault::Fault;
use crate::sim::journal::{Answer, ContainerInfo, DockerCall, Durability, Entry, Transition};
use crate::sim::program::{DATA_PATH, STACK};
use crate::sim::script::Request;
use crate::sim::world::ports::layout;
use crate::spec::{Name, Service, Stack, TaskDefinition, Update, Workload};

/// A drain that is given no deadline has at least this long.
const SHORTEST_DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// The part of a run's record which says that the run is to stop. Only a stop and a kill are stored as an object.
pub const TOLD_TO_STOP: &str = r#""want":{"#;

type Workloads = BTreeMap<Name, Workload>;

#[derive(Default)]
pub struct Observed {
    /// The time of the line that is being checked.
    pub now: Duration,
    pub exemptions: Exemptions,
    pub counts: RefCell<Counts>,

    /// What the client has asked for, whether or not it has had an answer.
    pub wanted: Workloads,
    /// What the client had asked for at its last acknowledged request. Until the next answer, either may be in force.
    confirmed: Option<Workloads>,
    /// The definitions that a rollback has put in the place of those that were asked for.
    pub fallbacks: Workloads,
    /// The highest count that each workload has ever had.
    pub highest_counts: BTreeMap<Name, u32>,
    /// The last definition of each daemon that was ever asked for.
    pub daemons: Workloads,
    /// The one-off tasks that the agent has acknowledged.
    pub one_offs: BTreeMap<TaskId, OneOff>,
    /// When the client first sent each token.
    submitted_at: BTreeMap<usize, Duration>,
    last_request: Option<Request>,
    pub drain: Option<Drain>,
    drains: u32,
    /// When a drain was last asked for, the agent last started or Docker last came back, whichever is latest.
    pub drain_counts_from: Duration,

    pub runs: BTreeMap<RunId, Run>,
    pub existing: BTreeSet<RuntimeId>,
    pub running: BTreeMap<RuntimeId, Arc<ContainerInfo>>,
    /// The daemons and services that have been ready in this boot, and have not been drained since.
    pub have_served: BTreeSet<Name>,
    /// When each daemon failed, unless something has happened since that may end its back-off.
    pub failed_at: BTreeMap<Name, Duration>,

    /// All the JSON that has been on disk under each key, one version after another.
    pub stored: BTreeMap<String, String>,
    /// The writes of commits that failed. Only an actor that reads the store anew may find that they took effect.
    doubtful: Vec<(String, String)>,
    /// The keys whose last write has failed.
    unstored: BTreeSet<String>,
    /// The mounts that have died. One can do so before its user is created.
    dead_mounts: Vec<PathBuf>,

    has_secret_changed: bool,
    have_tags_moved: bool,
    /// The stored release of each workload whose definition no longer says which tasks are wanted, because tags have
    /// moved or a secret has changed. After commits that have failed, it may be any of several.
    releases: BTreeMap<Name, BTreeSet<ReleaseNumber>>,

    /// How many faults have happened.
    pub faults: usize,
    /// Whether the next removal of a container is a fault, and not the agent's doing.
    is_outside_removal_next: bool,
    /// What the script waited for in vain.
    pub gave_up_on: Option<String>,
    pub has_settled: bool,
}

#[derive(Clone, Copy)]
pub struct Drain {
    pub number: u32,
    pub asked_at: Duration,
    /// The earliest time at which a deadline that the client gave can pass.
    pub deadline: Option<Duration>,
    keeps_daemons: bool,
    is_durable: bool,
    /// The client has asked for a resume, and has had no answer yet.
    may_be_over: bool,
}

pub struct OneOff {
    pub task: Arc<TaskDefinition>,
    pub submitted_at: Duration,
    /// What the client has asked for since it submitted this task.
    pub is_stopped: bool,
    pub is_removed: bool,
    pub is_drained: bool,
}

/// A run that the agent has begun to create.
pub struct Run {
    pub assignment: Assignment,
    pub created_at: Duration,
    pub containers: BTreeMap<usize, ContainerHistory>,
    pub bounds: Bounds,
    /// The number of the drain that may stop it.
    pub drained_by: Option<u32>,
    /// From this time on, the deadline of a drain may cut its grace short.
    pub drain_deadline: Option<Duration>,
    /// The user has stopped, replaced or scaled away its workload.
    pub is_unwanted: bool,
    /// One of its containers or mounts has failed.
    pub has_failed: bool,
    /// Something other than the agent has removed one of its containers.
    pub has_vanished: bool,
    /// The agent has removed one of its containers.
    is_removed: bool,
    /// The agent has died before it could store that removal.
    pub is_removal_forgotten: bool,
    /// The agent has made a call to stop it, or one of its containers has exited.
    is_ending: bool,
    /// The agent has died before it could store its stop of the run, so each exit looks like one that nobody asked for.
    is_stop_forgotten: bool,
}

/// The loosest bounds on the number of a workload's tasks that have been in force during the life of one run.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// How many other tasks must stay healthy when this run is stopped.
    pub minimum_healthy: u32,
    pub count: u32,
    pub maximum_in_rollout: u32,
}

#[derive(Default)]
pub struct ContainerHistory {
    pub created_at: Duration,
    started_at: Duration,
    pub has_started: bool,
    pub has_served: bool,
    pub signalled_at: Option<Duration>,
    pub exit_code: Option<i32>,
    /// A client holds its streams, which close at each exit and at each start that fails.
    pub is_attached: bool,
    /// It has exited in a way that its `restartPolicy` covers.
    pub may_restart: bool,
}

impl Run {
    pub fn has_served(&self) -> bool {
        self.containers.values().any(|container| container.has_served)
    }

    fn forget_stop(&mut self) {
        self.is_stop_forgotten = true;
        for (index, history) in &mut self.containers {
            if history.signalled_at.is_some() && history.exit_code.is_some() {
                history.may_restart |= self.assignment.task.member(*index).restart_policy.is_some();
                self.has_failed = true;
            }
        }
    }
}

impl Bounds {
    /// Loosens the bounds of this replica to allow whatever `workload` allows. `None` is a workload that is stopped.
    fn allow(&mut self, workload: Option<&Workload>, replica: u32) {
        self.count = self.count.max(workload.map_or(0, Workload::count));
        let mut minimum_healthy = 0;
        if let Some(Workload::Service(Service { count, bounds, update, .. })) = workload {
            self.maximum_in_rollout = self.maximum_in_rollout.max(count * bounds.maximum_percent.unwrap_or(200) / 100);
            // A task beyond the count may have to make room at once, unless the service has the default maximum.
            if replica < *count || bounds.maximum_percent.is_none() {
                minimum_healthy = (count * bounds.minimum_healthy_percent.unwrap_or(100)).div_ceil(100);
                if *update == Some(Update::Replace) {
                    minimum_healthy = minimum_healthy.min(count.saturating_sub(1));
                }
            }
        }
        self.minimum_healthy = self.minimum_healthy.min(minimum_healthy);
    }
}

impl Observed {
    pub fn count(&self, check: Check) {
        *self.counts.borrow_mut().entry(check).or_default() += 1;
    }

    /// The definition that should run under a name.
    pub fn in_force(&self, name: &Name) -> Option<&Workload> {
        self.wanted.get(name).map(|wanted| self.fallbacks.get(name).unwrap_or(wanted))
    }

    pub fn history(&self, container: &ContainerInfo, index: usize) -> Option<&ContainerHistory> {
        self.runs[container.run()].containers.get(&index)
    }

    pub fn is_running(&self, container: &ContainerInfo) -> bool {
        container.id.as_ref().is_some_and(|id| self.running.contains_key(id))
    }

    pub fn has_running_container(&self, run: &RunId) -> bool {
        self.running.values().any(|container| container.run() == run)
    }

    /// Whether any version of the record under `key` has held `text`.
    pub fn has_stored(&self, key: &str, text: &str) -> bool {
        self.stored.get(key).is_some_and(|json| json.contains(text))
    }

    /// Whether the agent has stored its decision to stop the run. The call to Docker can come much later.
    pub fn is_told_to_stop(&self, run: &RunId) -> bool {
        self.has_stored(&format!("run/{run}"), TOLD_TO_STOP)
    }

    /// Whether the agent may have an outdated view of this container's workload, or may be acting on it late.
    pub fn may_lag(&self, container: &ContainerInfo) -> bool {
        self.exemptions.may_lag(container.name(), self.now)
    }

    /// Whether the container is a CSI driver that has never answered, or has stopped answering.
    pub fn is_unresponsive_driver(&self, container: &ContainerInfo) -> bool {
        let run = &self.runs[container.run()];
        container.assignment.driver.is_some() && (run.has_failed || !run.has_served())
    }

    /// Whether the drain under way is the only reason to stop this container.
    pub fn is_only_drained(&self, container: &ContainerInfo) -> bool {
        let run = &self.runs[container.run()];
        !self.is_unresponsive_driver(container)
            && !run.is_unwanted
            && !run.has_failed
            && self.drain.is_some_and(|drain| !drain.may_be_over && run.drained_by == Some(drain.number))
    }

    /// The workloads that a container's run needs: those that it names, and every required daemon unless it is a
    /// daemon.
    pub fn needs<'a>(&'a self, container: &'a ContainerInfo) -> BTreeSet<&'a Name> {
        let mut needs: BTreeSet<_> = container.named_needs().iter().collect();
        for (name, workload) in &self.daemons {
            if !container.is_daemon() && workload.daemon().is_some_and(|daemon| daemon.required) {
                needs.insert(name);
            }
        }
        needs
    }

    pub fn follow(&mut self, entry: &Entry) {
        self.exemptions.follow(self.now, entry);
        match entry {
            Entry::Asked(request) => self.follow_request(request),
            Entry::Answered(answer) => self.follow_answer(answer),
            Entry::GaveUp(what) => self.gave_up_on = Some(what.clone()),
            Entry::Called(DockerCall::Create, Some(container)) => self.follow_create(container),
            Entry::Called(call @ (DockerCall::Stop | DockerCall::Kill), Some(container)) => {
                self.follow_stop(*call, container)
            }
            Entry::Happened(container, transition) => self.follow_transition(container, *transition),
            Entry::Committed(writes, durability) => {
                for write in writes {
                    self.follow_write(write, *durability);
                }
            }
            Entry::Fault(fault) => {
                self.faults += 1;
                match fault {
                    Fault::Crash(_) => self.follow_restart(),
                    Fault::RemoveContainer(_) => self.is_outside_removal_next = true,
                    Fault::ChangeSecret => self.has_secret_changed = true,
                    _ => {}
                }
            }
            Entry::AgentStarted | Entry::Healed(Fault::DockerDown(_) | Fault::DockerHung(_)) => {
                self.drain_counts_from = self.now;
            }
            Entry::AgentDied => {
                self.follow_restart();
                // A drain that was not stored may have died with the agent, and the client's retry is then a new one.
                if let Some(drain) = self.drain.as_mut().filter(|drain| !drain.is_durable) {
                    self.drains += 1;
                    drain.number = self.drains;
                }
            }
            Entry::MountDied(path) => {
                self.dead_mounts.push(path.clone());
                for run in self.runs.values_mut() {
                    run.has_failed |= run.assignment.volumes.values().any(|binding| is_path_of(path, &binding.volume));
                }
            }
            Entry::Rebooted => {
                self.have_served.clear();
                self.failed_at.clear();
            }
            Entry::Settled(..) => self.has_settled = true,
            _ => {}
        }
    }

    fn follow_write(&mut self, write: &Write, durability: Durability) {
        if let Some(Rollback { name, restored, .. }) = Rollback::of(write) {
            self.failed_at.remove(&name);
            self.fallbacks.insert(name, restored);
            self.review_runs();
        } else if let Some(name) = write.key.strip_prefix("workload/")
            && durability == Durability::Sure
        {
            let fallback = self.fallbacks.remove_entry(name);
            // To scale a service that was rolled back is to ask for the definition that it has.
            if let (Some(Request::Scale(scaled, _)), Some((name, fallback))) = (&self.last_request, fallback)
                && *scaled == name
            {
                self.wanted.insert(name, fallback);
            }
        }
        self.follow_release(write, durability);
        if durability == Durability::Sure {
            self.unstored.remove(&write.key);
        } else {
            self.unstored.insert(write.key.clone());
        }
        let Some(json) = write.json.as_deref().map(String::from_utf8_lossy) else { return };
        match durability {
            Durability::Sure => self.stored.entry(write.key.clone()).or_default().push_str(&json),
            Durability::Unsure => self.doubtful.push((write.key.clone(), json.into_owned())),
            Durability::None => {}
        }
    }

    fn follow_release(&mut self, write: &Write, durability: Durability) -> Option<()> {
        let name = Name::parse_qualified(write.key.strip_prefix("workload/")?).ok()?;
        if self.have_tags_moved || self.may_roll_for_a_secret(&name) || self.releases.contains_key(&name) {
            let mut record: serde_json::Value = serde_json::from_slice(write.json.as_ref()?).ok()?;
            let possible = self.releases.entry(name).or_default();
            if durability == Durability::Sure {
                possible.clear();
            }
            possible.insert(serde_json::from_value(record["release"].take()).unwrap_or_default());
            self.review_runs();
        }
        Some(())
    }

    /// A changed secret is a reason for a release that replaces every task, unless the old task must stop first.
    fn may_roll_for_a_secret(&self, name: &Name) -> bool {
        let Some(wanted) = self.wanted.get(name) else { return false };
        let may_overlap = match wanted {
            Workload::Service(service) => !service.task.host_paths().any(|path| path == DATA_PATH),
            other => other.overlaps(),
        };
        self.has_secret_changed && wanted.task().has_secrets() && may_overlap
    }

    /// An actor that starts anew knows only the store. A failed commit may be in it, and may not.
    fn follow_restart(&mut self) {
        for (key, json) in self.doubtful.drain(..) {
            self.stored.entry(key).or_default().push_str(&json);
        }
        for (id, run) in &mut self.runs {
            if self.unstored.contains(&format!("progress/{id}")) {
                run.is_removal_forgotten |= run.is_removed;
                if run.is_ending {
                    run.forget_stop();
                }
            }
        }
    }

    fn follow_request(&mut self, request: &Request) {
        self.last_request = Some(request.clone());
        match request {
            Request::Apply(stack) | Request::RollBack(stack) => self.follow_apply(stack),
            Request::Scale(service, count) => self.follow_scale(service, *count),
            Request::MoveTags => self.have_tags_moved = true,
            Request::Stop { target, remove } => self.follow_stop_request(target, *remove),
            Request::Drain { deadline, keep_daemons } => self.follow_drain(*deadline, *keep_daemons),
            Request::Resume => {
                self.failed_at.clear();
                if let Some(drain) = &mut self.drain {
                    drain.may_be_over = true;
                }
            }
            Request::Run(_, token) => {
                self.submitted_at.entry(*token).or_insert(self.now);
                return;
            }
            Request::Attach(_) | Request::Volume(..) => return,
        }
        self.review_runs();
    }

    fn follow_apply(&mut self, stack: &Stack) {
        self.failed_at.clear();
        let is_copy = stack.name.as_str() != STACK;
        let mut wanted = self.wanted.clone();
        wanted.retain(|name, _| name.is_qualified() != is_copy);
        for (name, workload) in stack.workloads() {
            // A script's copy has only services that the original has too, and shares its daemons.
            match (is_copy, workload.daemon()) {
                (false, _) => wanted.extend([(name.clone(), workload)]),
                (true, None) => wanted.extend([(name.in_stack(&stack.name), workload)]),
                (true, Some(_)) => {}
            }
        }
        for name in std::mem::replace(&mut self.wanted, wanted).into_keys() {
            if !self.wanted.contains_key(&name) {
                self.exemptions.note_removed(name);
            }
        }
        for (name, workload) in &self.wanted {
            let highest = self.highest_counts.entry(name.clone()).or_default();
            *highest = workload.count().max(*highest);
            if workload.daemon().is_some() {
                self.daemons.insert(name.clone(), workload.clone());
            }
        }
    }

    fn follow_scale(&mut self, service: &Name, count: u32) {
        for workload in self.wanted.get_mut(service).into_iter().chain(self.fallbacks.get_mut(service)) {
            workload.set_count(count);
        }
        self.highest_counts.entry(service.clone()).and_modify(|highest| *highest = count.max(*highest));
    }

    fn follow_stop_request(&mut self, target: &Name, remove: bool) {
        let is_target = |name: &&Name| *name == target || (target.as_str() == STACK && !name.is_qualified());
        for name in self.highest_counts.keys().filter(is_target) {
            self.wanted.remove(name);
            self.failed_at.remove(name);
            if remove {
                self.exemptions.note_removed(name.clone());
            }
        }
        for one_off in self.one_offs.values_mut().filter(|one_off| one_off.task.family == *target) {
            one_off.is_stopped = true;
            one_off.is_removed |= remove;
        }
    }

    fn follow_drain(&mut self, deadline: Option<Duration>, keeps_daemons: bool) {
        self.drain_counts_from = self.now;
        self.failed_at.clear();
        if self.drain.is_none() {
            self.drains += 1;
        }
        let first = Drain {
            number: self.drains,
            asked_at: self.now,
            deadline: None,
            keeps_daemons,
            is_durable: false,
            may_be_over: false,
        };
        let drain = self.drain.get_or_insert(first);
        if let Some(deadline) = deadline {
            drain.deadline = Some(earlier(drain.deadline, self.now + deadline));
        }
        for one_off in self.one_offs.values_mut() {
            one_off.is_drained = true;
        }
    }

    fn follow_answer(&mut self, answer: &Answer) {
        if *answer == Answer::Done {
            self.confirmed = Some(self.wanted.clone());
        }
        match (&self.last_request, answer) {
            (Some(Request::Apply(stack) | Request::RollBack(stack)), Answer::Done) => {
                // An apply ends a back-off when the engine gets it, which may be long after it was sent.
                self.failed_at.clear();
                for name in self.wanted.keys().filter(|name| name.is_qualified() == (stack.name.as_str() != STACK)) {
                    self.exemptions.note_applied(name);
                }
                self.reset_spared_runs(|run| run.is_unwanted = false);
            }
            (Some(Request::Resume), Answer::Done) => {
                self.drain = None;
                self.reset_spared_runs(|run| (run.drained_by, run.drain_deadline) = (None, None));
            }
            (Some(Request::Drain { .. }), Answer::Done) => {
                if let Some(drain) = &mut self.drain {
                    drain.is_durable = true;
                }
            }
            (Some(Request::Run(task, token)), Answer::Started(id)) => {
                let one_off = OneOff {
                    task: task.clone(),
                    submitted_at: self.submitted_at[token],
                    is_stopped: false,
                    is_removed: false,
                    is_drained: self.drain.is_some(),
                };
                self.one_offs.insert(id.clone(), one_off);
            }
            _ => {}
        }
    }

    /// Ends an exemption for the runs that the agent had not decided to stop when the user took the reason back.
    ///
    /// An acknowledged request is committed together with every earlier decision, so the store shows which those are.
    fn reset_spared_runs(&mut self, reset: fn(&mut Run)) {
        for (id, run) in &mut self.runs {
            let is_told_to_stop = self.stored.get(&format!("run/{id}")).is_some_and(|json| json.contains(TOLD_TO_STOP));
            if !run.is_ending && !is_told_to_stop {
                reset(run);
            }
        }
        self.review_runs();
    }

    fn review_runs(&mut self) {
        for id in self.runs.keys().cloned().collect::<Vec<_>>() {
            self.review_run(&id);
        }
    }

    /// Notes the reasons that the user has given for stopping a run, and the bounds that may be in force for it.
    fn review_run(&mut self, id: &RunId) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let Assignment { kind, name, task, workload_ref, .. } = &run.assignment;
        if let Some(workload_ref) = workload_ref {
            run.is_unwanted |= self.releases.get(name).into_iter().flatten().any(|it| *it != workload_ref.release);
            let mut definitions = vec![self.wanted.get(name)];
            definitions.extend(self.confirmed.as_ref().map(|confirmed| confirmed.get(name)));
            definitions.extend(self.fallbacks.get(name).map(Some));
            for definition in definitions {
                run.is_unwanted |= !definition.is_some_and(|it| it.task() == task && workload_ref.replica < it.count());
                run.bounds.allow(definition, workload_ref.replica);
            }
        } else {
            run.is_unwanted |= self.one_offs.get(&id.task).is_some_and(|one_off| one_off.is_stopped);
        }
        if let Some(drain) = self.drain
            && !(*kind == Kind::Daemon && drain.keeps_daemons)
        {
            run.drained_by.get_or_insert(drain.number);
            let deadline = earlier(drain.deadline, drain.asked_at + SHORTEST_DEFAULT_DEADLINE);
            run.drain_deadline = Some(earlier(run.drain_deadline, deadline));
        }
    }

    fn follow_create(&mut self, container: &ContainerInfo) {
        let has_dead_mount = targets_of(container).any(|(path, _)| self.dead_mounts.contains(&path));
        self.runs.entry(container.run().clone()).or_insert_with(|| Run {
            assignment: container.assignment.clone(),
            created_at: self.now,
            containers: BTreeMap::new(),
            bounds: Bounds { minimum_healthy: u32::MAX, count: 0, maximum_in_rollout: 0 },
            drained_by: None,
            drain_deadline: None,
            is_unwanted: false,
            has_failed: has_dead_mount,
            has_vanished: false,
            is_removed: false,
            is_removal_forgotten: false,
            is_ending: false,
            is_stop_forgotten: false,
        });
        self.review_run(container.run());
    }

    fn follow_stop(&mut self, call: DockerCall, container: &ContainerInfo) {
        if call == DockerCall::Stop
            && container.is_daemon()
            && self.is_only_drained(container)
            && self.drain.is_some_and(|drain| drain.is_durable)
        {
            self.have_served.remove(container.name());
        }
        if let Some(run) = self.runs.get_mut(container.run()) {
            run.is_ending = true;
        }
    }

    fn follow_transition(&mut self, container: &Arc<ContainerInfo>, transition: Transition) {
        let (Some(run), Some(id)) = (self.runs.get_mut(container.run()), container.id.clone()) else { return };
        let history = run.containers.entry(container.index).or_default();
        match transition {
            Transition::Created => {
                history.created_at = self.now;
                self.existing.insert(id);
            }
            Transition::Attached => history.is_attached = true,
            Transition::StartCancelled => history.is_attached = false,
            Transition::FailedToStart => {
                history.is_attached = false;
                run.has_failed = true;
            }
            Transition::Started => {
                history.has_started = true;
                history.started_at = self.now;
                history.may_restart = false;
                self.running.insert(id, container.clone());
            }
            Transition::Serving => {
                history.has_served = true;
                let serving = run.containers.values().filter(|history| history.has_served).count();
                if container.assignment.kind != Kind::Task && serving == run.assignment.task.members().count() {
                    self.have_served.insert(container.name().clone());
                }
            }
            Transition::Unhealthy => run.has_failed = true,
            Transition::Signalled => {
                history.signalled_at.get_or_insert(self.now);
            }
            Transition::Exited(code) => {
                self.running.remove(&id);
                let has_failed = history.note_exit(container, code, self.now, run.is_stop_forgotten);
                let is_expected = run.has_failed || run.is_unwanted || run.drained_by.is_some() || self.drain.is_some();
                if has_failed && container.is_daemon() && !is_expected {
                    self.failed_at.insert(container.name().clone(), self.now);
                }
                run.has_failed |= has_failed;
                run.is_ending = true;
            }
            Transition::Removed => {
                run.has_failed = true;
                let is_outside = std::mem::take(&mut self.is_outside_removal_next);
                run.has_vanished |= is_outside;
                run.is_removed |= !is_outside;
                self.existing.remove(&id);
            }
            Transition::Frozen | Transition::Thawed => {}
        }
    }
}

impl ContainerHistory {
    /// Returns whether this exit fails the container's run.
    fn note_exit(&mut self, container: &ContainerInfo, code: i32, now: Duration, is_stop_forgotten: bool) -> bool {
        let definition = container.definition();
        let is_unasked = self.signalled_at.is_none() || is_stop_forgotten;
        let policy_applies = definition.restart_policy.as_ref().is_some_and(|policy| {
            !policy.ignored_exit_codes.contains(&code) && now >= self.started_at + policy.attempt_period
        });
        self.exit_code = Some(code);
        self.is_attached = false;
        self.may_restart = is_unasked && policy_applies;
        let must_keep_running = definition.essential && container.assignment.kind != Kind::Job;
        is_unasked && !policy_applies && (code != 0 || must_keep_running)
    }
}

/// The path at which each of the container's volumes is published, and whether it is read-only.
pub fn targets_of(container: &ContainerInfo) -> impl Iterator<Item = (PathBuf, bool)> {
    let bindings = container.assignment.volumes.values();
    bindings.map(|binding| (layout().target(&binding.plugin, &binding.volume, container.run()), binding.read_only))
}

fn earlier(known: Option<Duration>, time: Duration) -> Duration {
    known.map_or(time, |known| known.min(time))
}

/// A rollback, as the stored record of a workload shows it.
pub struct Rollback {
    pub name: Name,
    pub restored: Workload,
    pub rejected: Workload,
}

impl Rollback {
    pub fn of(write: &Write) -> Option<Rollback> {
        let name = Name::parse_qualified(write.key.strip_prefix("workload/")?).ok()?;
        let mut record: serde_json::Value = serde_json::from_slice(write.json.as_ref()?).ok()?;
        let rejected = serde_json::from_value(record.get_mut("setback")?["rejected"].take()).ok()?;
        Some(Rollback { name, restored: serde_json::from_value(record["spec"].take()).ok()?, rejected })
    }
}
