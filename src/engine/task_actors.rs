//! Sends each task's actor its assignments, once each, and passes on what Docker says about its containers.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use futures::TryFutureExt;
use ractor::{Actor, ActorId, SpawnErr};

use super::checkpoint::Checkpoint;
use super::message;
use super::state::{State, TrackedRun};
use super::supervisor::{Child, Supervisor};
use crate::actor::ActorContext;
use crate::base::clock::Moment;
use crate::model::{Assignment, Attached, DesiredState, RunId, TaskId};
use crate::ports::Ports;
use crate::ports::runtime::{Event, ListedContainer};
use crate::task::{Args, Message, TaskActor};

type Context = ActorContext<message::Message>;

#[derive(Default)]
pub struct TaskActors {
    supervisor: Supervisor<TaskId, Message, Sent>,
    /// The tasks whose assignments may differ from what their actors were sent.
    changed: BTreeSet<TaskId>,
}

/// What one task actor has been sent.
#[derive(Default)]
struct Sent {
    /// This is a `Vec` because a `BTreeMap` allocates eleven entries at once, and most tasks have one run.
    desired: Vec<(RunId, DesiredState)>,
    inspections: Vec<(RunId, Moment)>,
    containers: Vec<ListedContainer>,
    /// How many times in a row `containers` has been sent since the actor's last report.
    times: u8,
}

impl TaskActors {
    pub fn mark_changed(&mut self, tasks: impl Iterator<Item = TaskId>) {
        self.changed.extend(tasks);
    }

    /// Brings the actors of the changed tasks into line with their assignments, and restarts those that have failed.
    pub async fn dispatch(
        &mut self,
        ports: &Ports,
        ctx: &Context,
        now: Moment,
        stored: &Checkpoint,
        state: &State,
    ) -> Result<(), SpawnErr> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.extend(self.supervisor.failed().cloned());
        let mut wanted = Vec::new();
        for task in changed {
            match assignments(&task, stored, state) {
                none if none.is_empty() => self.supervisor.stop(&task),
                assignments => wanted.push((task, assignments)),
            }
        }
        for (task, assignments) in wanted {
            let spawn = || {
                let args = Args {
                    task: task.clone(),
                    name: assignments[0].name.clone(),
                    ports: ports.clone(),
                    sender: ctx.sender(),
                    engine: ctx.me().clone(),
                };
                Actor::spawn_linked(None, TaskActor::default(), args, ctx.me().get_cell())
                    .map_ok(|(address, _)| address)
            };
            if let Some(child) = self.supervisor.ensure(&task, now, spawn).await? {
                send_assignments(ctx, child, &assignments);
                request_inspections(ctx, child, state.runs().of_task(&task));
            }
        }
        Ok(())
    }

    pub fn child_ended(&mut self, actor: ActorId, now: Moment) -> Option<TaskId> {
        self.supervisor.child_ended(actor, now)
    }

    pub fn next_restart(&self) -> Option<Moment> {
        self.supervisor.next_restart()
    }

    pub fn forward_event(&mut self, ctx: &Context, event: Event) {
        if let Some(child) = self.supervisor.get_mut(&event.identity.run.task) {
            ctx.send(&child.address, Message::Happened(event));
        }
    }

    pub fn forward_attached(&mut self, ctx: &Context, attached: Attached) {
        if let Some(child) = self.supervisor.get_mut(&attached.task) {
            ctx.send(&child.address, Message::Attached(attached));
        }
    }

    /// Notes that an actor's view has changed, so that it is sent the next lists even if they are the same.
    pub fn has_reported(&mut self, task: &TaskId) {
        if let Some(child) = self.supervisor.get_mut(task) {
            child.sent.times = 0;
        }
    }

    /// Sends each actor its containers from Docker's list, even if there are none. An unchanged list is sent twice,
    /// because the first may have been taken before the actor's last report.
    pub fn forward_list(&mut self, ctx: &Context, list: Vec<ListedContainer>) {
        let mut by_task: BTreeMap<TaskId, Vec<ListedContainer>> = BTreeMap::new();
        for container in list {
            by_task.entry(container.identity.run.task.clone()).or_default().push(container);
        }
        for (task, Child { address, sent }) in self.supervisor.running() {
            let containers = by_task.remove(task).unwrap_or_default();
            if containers != sent.containers {
                sent.containers.clone_from(&containers);
                sent.times = 0;
            }
            if sent.times < 2 {
                ctx.send(address, Message::Listed(containers));
                sent.times += 1;
            }
        }
    }

    /// Tells every actor that Docker cannot be reached, so that the status of its containers is unknown.
    pub fn runtime_unreachable(&mut self, ctx: &Context) {
        for (_, child) in self.supervisor.running() {
            ctx.send(&child.address, Message::RuntimeUnreachable);
            child.sent.times = 0;
        }
    }
}

/// The assignments that a task's actor may act on, which are those in the store. The one exception is a stop: it goes
/// ahead while the store cannot be written, since it does no harm if a crash then forgets it. A task that is
/// finishing its requests is told to go on running.
fn assignments<'a>(task: &TaskId, stored: &'a Checkpoint, state: &'a State) -> Vec<Cow<'a, Assignment>> {
    let mut assignments = Vec::new();
    for (id, record) in stored.runs.range(RunId::all_of(task)) {
        assignments.push(match state.runs().get(id) {
            Some(run) if run.is_withdrawing() => {
                Cow::Owned(Assignment { desired: DesiredState::Run, ..record.assignment.clone() })
            }
            Some(run) if run.requested_stop().is_some() => Cow::Borrowed(run.assignment()),
            _ => Cow::Borrowed(&record.assignment),
        });
    }
    assignments
}

fn send_assignments(
    ctx: &Context,
    Child { address, sent }: &mut Child<Message, Sent>,
    assignments: &[Cow<'_, Assignment>],
) {
    for (run, _) in &sent.desired {
        if !assignments.iter().any(|assignment| assignment.run == *run) {
            ctx.send(address, Message::Forget(run.clone()));
        }
    }
    let desired: Vec<_> = assignments.iter().map(|each| (each.run.clone(), each.desired.clone())).collect();
    for (assignment, now_desired) in assignments.iter().zip(&desired) {
        if !sent.desired.contains(now_desired) {
            ctx.send(address, Message::Assign(Box::new(Assignment::clone(assignment))));
        }
    }
    sent.desired = desired;
}

fn request_inspections<'a>(
    ctx: &Context,
    Child { address, sent }: &mut Child<Message, Sent>,
    runs: impl Iterator<Item = &'a TrackedRun>,
) {
    let requests: Vec<_> = runs.filter_map(|run| Some((run.id().clone(), run.inspection_requested_at?))).collect();
    for (run, at) in requests.iter().filter(|request| !sent.inspections.contains(request)) {
        ctx.send(address, Message::Inspect(run.clone(), *at));
    }
    sent.inspections = requests;
}
