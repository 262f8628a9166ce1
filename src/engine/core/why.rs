//! `why`: says where something stands, and follows what it waits for down to the root.

use std::collections::BTreeMap;
use std::time::Duration;

use super::needs::{Gates, needs};
use super::slots::Slots;
use super::volumes::Volume;
use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::clock::{Now, Roughly, Timestamp};
use crate::model::{
    DesiredState, DrainState, Explanation, Health, Kind, RequestError, RuntimeId, StopCode, WaitCode, Waiting,
    WorkloadState,
};
use crate::spec::Name;

/// No true chain is this long.
const LINKS_MAX: usize = 32;

#[derive(Clone, Copy)]
enum Node<'a> {
    Drain,
    /// With what is wrong with it.
    Store(&'a str),
    Docker(&'a str),
    Workload(&'a WorkloadRecord),
    Run(&'a TrackedRun),
    Volume(&'a Volume),
}

/// How to finish a sentence that begins with a node's name.
enum Link<'a> {
    /// With the container whose last words bear on it.
    Root(String, Option<RuntimeId>),
    /// The name of the next follows these words.
    Via(String, Node<'a>),
}

fn root<'a>(words: impl Into<String>) -> Link<'a> {
    Link::Root(words.into(), None)
}

struct Inquiry<'a> {
    core: &'a Core,
    now: Now,
    gates: Gates,
    slots: BTreeMap<Name, Slots>,
}

impl Core {
    /// Without a target: the drain, or else all that is not as it should be.
    pub fn why(&self, now: Now, target: Option<&str>) -> Result<Vec<Explanation>, RequestError> {
        let inquiry = Inquiry { core: self, now, gates: self.gates(), slots: self.slots() };
        let complaint = self.survey.complaint();
        let mut nodes: Vec<_> = match target.map(|target| (target, self.resolve(target))) {
            None | Some(("drain", Err(_))) if self.host.drain.is_some() => vec![Node::Drain],
            None | Some(("drain", Err(_))) => inquiry.troubled(),
            Some((volume, _)) if self.volumes.contains_key(volume) => vec![Node::Volume(&self.volumes[volume])],
            Some((_, selection)) => {
                let selection = selection?;
                let tasks =
                    self.selected(Some(&selection)).into_iter().filter(|it| selection.tasks.contains(&it.id().task));
                let (mut ended, mut tasks): (Vec<_>, Vec<_>) = tasks.partition(|task| task.has_ended());
                tasks.extend(ended.pop().filter(|_| tasks.is_empty()));
                let workloads = selection.workloads.iter().map(|name| Node::Workload(&self.workloads[name]));
                workloads.chain(tasks.into_iter().map(Node::Run)).collect()
            }
        };
        if target.is_none() {
            nodes.extend(self.store_error.as_deref().or(complaint.as_deref()).map(Node::Store));
            nodes.extend(self.docker_error.as_deref().map(Node::Docker));
        }
        Ok(nodes.into_iter().map(|node| inquiry.explain(node)).collect())
    }
}

impl<'a> Inquiry<'a> {
    fn troubled(&self) -> Vec<Node<'a>> {
        use WorkloadState::{Finished, Idle, Ready};
        let is_well = |it: &WorkloadRecord| it.setback.is_none() && matches!(self.state(it), Ready | Idle | Finished);
        let workloads = self.core.workloads.values().filter(|applied| !is_well(applied)).map(Node::Workload);
        let tasks = self.core.selected(None).into_iter().filter(|it| it.kind() == Kind::Task && !it.has_ended());
        let volumes = self.core.volumes.values().filter(|volume| volume.report.error.is_some()).map(Node::Volume);
        workloads.chain(tasks.filter(|task| task.waiting().is_some()).map(Node::Run)).chain(volumes).collect()
    }

    fn explain(&self, mut node: Node<'a>) -> Explanation {
        let mut chain = vec![if let Node::Workload(own) = node { own.name.to_string() } else { label(node) }];
        let mut message = chain[0].clone();
        let witness = loop {
            match self.link(node) {
                Link::Root(words, witness) => {
                    message += &format!(" {words}");
                    break witness;
                }
                Link::Via(words, next) => {
                    message += &format!(" {words} {}", label(next));
                    if chain.len() > LINKS_MAX {
                        break None;
                    }
                    message += ", which";
                    chain.push(label(next));
                    node = next;
                }
            }
        };
        Explanation { chain, message, last_lines: Vec::new(), witness }
    }

    fn link(&self, node: Node<'a>) -> Link<'a> {
        match node {
            Node::Drain => self.drain(),
            Node::Store(error) => root(format!("is in trouble: {error}")),
            Node::Docker(error) => root(format!("cannot be reached: {error}")),
            Node::Workload(applied) => self.workload(applied),
            Node::Run(tracked) => self.run(tracked),
            Node::Volume(volume) => self.volume(volume),
        }
    }

    fn state(&self, applied: &WorkloadRecord) -> WorkloadState {
        self.core.workload(applied, &self.slots[&applied.name]).state
    }

    fn runs_of(&self, name: &Name) -> impl DoubleEndedIterator<Item = &'a TrackedRun> + Clone {
        self.slots.get(name).into_iter().flat_map(|slots| slots.values().flatten()).map(|id| &self.core.runs[id])
    }

    fn ago(&self, then: Timestamp) -> String {
        let span = self.now.wall.since(then);
        if span.as_secs() == 0 { "just now".to_owned() } else { format!("{} ago", seconds(span)) }
    }

    fn drain(&self) -> Link<'a> {
        let live = || self.core.live();
        let tasks =
            live().filter(|run| !run.is_daemon() && run.is_leaving()).max_by_key(|it| it.waiting().map(|it| it.until));
        let volume = || self.core.volumes.values().find(|volume| volume.is_live()).map(Node::Volume);
        let daemon = || live().find(|run| run.is_leaving()).map(Node::Run);
        match (
            self.core.drain_status(self.now).map(|it| it.state),
            tasks.map(Node::Run).or_else(volume).or_else(daemon),
        ) {
            (Some(DrainState::Draining), Some(next)) => Link::Via("waits for".to_owned(), next),
            (Some(DrainState::Stuck), Some(next)) => Link::Via("is stuck on".to_owned(), next),
            (Some(DrainState::Drained), _) => root("is over, and the host takes no work until `longshore resume`"),
            _ => root("is about to end"),
        }
    }

    fn workload(&self, applied: &'a WorkloadRecord) -> Link<'a> {
        let (runs, count) = (self.runs_of(&applied.name), applied.spec.count());
        let unended = runs.clone().filter(|run| !run.has_ended());
        let last = runs.clone().filter(|run| run.has_ended()).max_by_key(|run| run.run.seq);
        // Of those that are not simply serving, one that has failed says the most.
        let unsettled =
            unended.clone().filter(|run| !run.is_serving() || run.waiting().is_some() || run.kind() == Kind::Job);
        let unsettled = unsettled.max_by_key(|run| (run.run.past.failures, applied.counts_on(run)));
        if let Some(setback) =
            applied.setback.as_ref().filter(|_| unsettled.is_none_or(|run| run.run.past.failures == 0))
            && applied.hold.is_none()
            && self.core.host.drain.is_none()
        {
            let (when, reason) = (self.ago(setback.at), &setback.reason);
            let witness = setback.run.as_ref().and_then(|id| witness(self.core.runs.get(id)?));
            let stands = match self.state(applied) {
                _ if applied.kind() == Kind::Job => return Link::Root(format!("failed {when}: {reason}"), witness),
                WorkloadState::Ready => "is ready on",
                _ => "is going back to",
            };
            return Link::Root(
                format!("{stands} its earlier definition, as the new one failed {when}: {reason}"),
                witness,
            );
        }
        match (self.state(applied), unsettled, last) {
            (_, Some(run), _) => self.run(run),
            (WorkloadState::Idle, ..) => root("has not started, as nothing has called for it"),
            (WorkloadState::Stopped, ..) if applied.hold.is_none() => {
                root("is stopped, as the host is drained; `longshore resume` ends that")
            }
            (WorkloadState::Stopped, ..) => {
                root(format!("was stopped by request; `longshore restart {}` starts it", applied.name))
            }
            (WorkloadState::Removing, ..) => root("is being removed"),
            (WorkloadState::Finished, ..) if applied.kind() == Kind::Job => {
                root("has succeeded, and runs again when its definition changes")
            }
            (WorkloadState::Failed | WorkloadState::Finished, _, Some(last)) => {
                let (how, next) = (self.failures(last), format!("`longshore restart {}` tries again", applied.name));
                Link::Root(format!("{how} and is not restarted ({next})"), witness(last))
            }
            _ if applied.is_incomplete => root("has lost part of its definition; apply its stack"),
            _ if count == 0 => root("has a count of 0"),
            _ if unended.clone().next().is_none() => {
                root("cannot start, as one of its volumes is gone; apply its stack")
            }
            (WorkloadState::Converging, ..) => {
                root("is being rolled out, and its new tasks have to stay ready for a moment")
            }
            _ if let Some(need) = self.unmet_need(applied) => {
                Link::Via("is ready, but needs".to_owned(), Node::Workload(need))
            }
            (_, _, Some(last)) if last.has_failed() => {
                let when = last.report.ending.map(|ending| self.ago(ending.at)).unwrap_or_default();
                Link::Root(
                    format!("is ready, and was restarted {when}, after it {}", self.failures(last)),
                    witness(last),
                )
            }
            _ if count > 1 => root(format!("is ready, with all {count} tasks")),
            _ => root("is ready"),
        }
    }

    /// A daemon or a service that it names, and that has no task which serves.
    fn unmet_need(&self, applied: &WorkloadRecord) -> Option<&'a WorkloadRecord> {
        let mut needs = applied.spec.needs().iter().filter_map(|name| self.core.workloads.get(name));
        needs.find(|need| need.kind() != Kind::Job && !self.runs_of(&need.name).any(TrackedRun::is_serving))
    }

    /// As in "exited 1 four times".
    fn failures(&self, last: &TrackedRun) -> String {
        let times = match last.run.past.failures + 1 {
            1 => String::new(),
            2 => " twice".to_owned(),
            n @ 3..=9 => {
                format!(" {} times", ["three", "four", "five", "six", "seven", "eight", "nine"][n as usize - 3])
            }
            n => format!(" {n} times"),
        };
        match (&last.report.stop_reason, last.report.exit_code) {
            (Some(why), _) if why.code == StopCode::OutOfMemory => format!("ran out of memory{times}"),
            (Some(why), Some(code)) if why.code == StopCode::Exited => format!("exited {code}{times}"),
            (why, _) => format!("failed{times} ({})", why.as_ref().map_or("", |why| &why.message)),
        }
    }

    fn run(&self, run: &'a TrackedRun) -> Link<'a> {
        let TrackedRun { report, .. } = run;
        let ordered = if let DesiredState::Stop(why) | DesiredState::Kill(why) = &run.run.assignment.desired {
            Some(why)
        } else {
            None
        };
        let reason = report.stop_reason.as_ref().or(ordered);
        if let Some((ending, why)) = report.ending.zip(reason) {
            let witness = witness(run).filter(|_| why.code.is_own_doing() && !run.has_succeeded());
            return Link::Root(format!("stopped {}: {}", self.ago(ending.at), why.message), witness);
        } else if let Some(error) = &self.core.docker_error {
            return root(format!("waits for Docker, which cannot be reached: {error}"));
        } else if let Some(why) = reason {
            let awaited = run.waiting().map(|waiting| format!(", and {}", self.wait(waiting))).unwrap_or_default();
            return Link::Root(format!("is stopping ({}){awaited}", why.message), witness(run));
        }
        let slot =
            || self.runs_of(run.name()).filter(|it| run.kind() != Kind::Task && it.run.replica == run.run.replica);
        let failed = slot().rfind(|it| it.has_failed()).filter(|_| run.run.past.failures > 0 && !run.is_serving());
        let via = |words: &str, next: Option<Node<'a>>| next.map(|next| Link::Via(words.to_owned(), next));
        let link = run.waiting().and_then(|waiting| match waiting.code {
            WaitCode::Daemon | WaitCode::Service | WaitCode::Job => {
                via("waits for", self.core.workloads.get(self.gates.first_shut(&run.run)?.0).map(Node::Workload))
            }
            WaitCode::Volume if run.is_live() => {
                let mut volumes =
                    run.run.assignment.volumes.values().filter_map(|it| self.core.volumes.get(&it.volume));
                via("waits for", volumes.find(|it| !it.report.published.contains(run.id())).map(Node::Volume))
            }
            WaitCode::Predecessor => via("waits to replace", slot().find(|old| old.is_live()).map(Node::Run)),
            WaitCode::Users if self.core.host.drain.is_some() || self.is_held(run) => {
                via("stops after", self.user_of(run))
            }
            _ => None,
        });
        link.unwrap_or_else(|| match (failed, run.waiting()) {
            (Some(last), Some(Waiting { code: WaitCode::Backoff, until: Some(until), .. })) => {
                let left = seconds(until.since(self.now.wall) + Duration::from_millis(999));
                Link::Root(format!("{} and restarts in {left}", self.failures(last)), witness(last))
            }
            (Some(last), waiting) => {
                let awaited = waiting.map(|waiting| format!(", and {}", self.wait(waiting))).unwrap_or_default();
                Link::Root(format!("{} and is starting again{awaited}", self.failures(last)), witness(last))
            }
            (None, Some(waiting)) => Link::Root(self.wait(waiting), witness(run).filter(|_| !run.is_serving())),
            (None, None) if report.status_unknown => root("cannot be seen just now, as Docker has not shown it"),
            (None, None) if run.kind() == Kind::Job && run.is_serving() => {
                Link::Root("is running".to_owned(), witness(run))
            }
            (None, None) => root(if run.is_serving() { "is running" } else { "is starting" }),
        })
    }

    fn is_held(&self, run: &TrackedRun) -> bool {
        self.core.workloads.get(run.name()).is_some_and(|applied| applied.hold.is_some())
    }

    /// Something that a daemon or a service is kept up for.
    fn user_of(&self, run: &TrackedRun) -> Option<Node<'a>> {
        let (applied, graph) = (self.core.workloads.get(run.name())?, self.core.need_graph());
        let leans = |user: &&TrackedRun| {
            user.name() != run.name()
                && (needs(&user.run, applied) || self.core.leans_on(&graph, user).contains(run.name()))
        };
        let user = self.core.live().filter(leans).max_by_key(|user| (user.is_leaving(), user.waiting().is_some()));
        let volume = || self.core.volumes_on(applied).next().map(Node::Volume);
        let any = || if let Link::Via(_, next) = self.drain() { Some(next) } else { None };
        user.map(Node::Run).or_else(volume).or_else(any)
    }

    /// A message of the status, as the rest of a sentence.
    fn wait(&self, Waiting { message, until, .. }: &Waiting) -> String {
        let words = match message.split_once(' ') {
            Some(("waiting", rest)) => format!("waits {rest}"),
            Some(("needs" | "stops" | "is", _)) => message.clone(),
            _ => format!("is held up: {message}"),
        };
        until
            .map_or(words.clone(), |until| format!("{words}, for at most {} more", seconds(until.since(self.now.wall))))
    }

    fn volume(&self, volume: &'a Volume) -> Link<'a> {
        let (plugin, report) = (&volume.record.spec.driver, &volume.report);
        let missing = report.needs.filter(|side| self.core.instance(plugin, *side).is_none());
        if let Some(driver) = missing.and_then(|side| self.core.side_of(plugin, side)) {
            return Link::Via("waits for".to_owned(), Node::Workload(driver));
        }
        let error = report.error.as_ref().map(|error| format!("; the last call failed: {error}")).unwrap_or_default();
        let users = self.core.users(&volume.record.name).find(|_| self.core.host.drain.is_some());
        match (self.core.volume_waits(volume), users) {
            (None, Some(user)) => Link::Via("is in use by".to_owned(), Node::Run(user)),
            (doing, _) => root(format!("is {}{error}", doing.unwrap_or_else(|| report.state.to_string()))),
        }
    }
}

fn label(node: Node<'_>) -> String {
    match node {
        Node::Drain => "the drain".to_owned(),
        Node::Store(_) => "the store".to_owned(),
        Node::Docker(_) => "Docker".to_owned(),
        Node::Workload(applied) if applied.spec.driver().is_some() => format!("driver {}", applied.name),
        Node::Workload(applied) => applied.label(),
        Node::Run(tracked) => tracked.label(),
        Node::Volume(volume) => volume.label(),
    }
}

fn seconds(span: Duration) -> Roughly {
    Roughly(Duration::from_secs(span.as_secs()))
}

/// The container that the run's trouble is most likely to be with.
fn witness(tracked: &TrackedRun) -> Option<RuntimeId> {
    let message = tracked.report.stop_reason.as_ref().map_or("", |why| &why.message);
    let containers = tracked.report.containers.iter().zip(&tracked.run.assignment.task.containers);
    let started = containers.rev().filter(|(status, _)| status.runtime_id.is_some());
    let (found, _) = started.max_by_key(|(status, definition)| {
        let has_failed = status.exit_code.is_some_and(|code| code != 0) || status.health > Some(Health::Healthy);
        (message.starts_with(&format!("container {} ", status.name)), has_failed, definition.essential)
    })?;
    found.runtime_id.clone()
}
