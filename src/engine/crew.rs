//! The engine's workers: one for each task and daemon on record, each told of every order once.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ractor::{Actor, ActorId, SpawnErr};

use super::message;
use crate::actor::{ActorContext, Address};
use crate::base::clock::Moment;
use crate::model::{Assignment, Attached, DesiredState, RunId, TaskId};
use crate::ports::Ports;
use crate::ports::runtime::{Event, ListedContainer};
use crate::task::{Args, Message, TaskActor};

/// A worker that fails is rebuilt at once, but no more often than this, in case it fails every time.
pub const REBUILD_INTERVAL: Duration = Duration::from_secs(1);

type Mail = ActorContext<message::Message>;

pub struct Crew {
    ports: Ports,
    members: BTreeMap<TaskId, Member>,
    /// Whose each worker is, until it is dismissed.
    tasks: HashMap<ActorId, TaskId>,
}

#[derive(Default)]
struct Member {
    /// `None` before it is built, and after it has failed.
    address: Option<Address<Message>>,
    told: BTreeMap<RunId, DesiredState>,
    build_at: Moment,
    has_failed: bool,
    /// The part of the list that it was last shown, and how many times in a row since its last report.
    shown: (Vec<ListedContainer>, u8),
}

impl Crew {
    pub fn new(ports: Ports) -> Crew {
        Crew { ports, members: BTreeMap::new(), tasks: HashMap::new() }
    }

    /// Brings the crew into line with `orders`, which are all that there are.
    pub async fn dispatch(&mut self, ctx: &Mail, now: Moment, assignments: Vec<&Assignment>) -> Result<(), SpawnErr> {
        let mut by_task: BTreeMap<&TaskId, Vec<&Assignment>> = BTreeMap::new();
        for assignment in assignments {
            by_task.entry(&assignment.run.task).or_default().push(assignment);
        }
        for (_, done) in self.members.extract_if(.., |task, _| !by_task.contains_key(task)) {
            if let Some(address) = done.address {
                self.tasks.remove(&address.get_id());
                address.stop(None);
            }
        }
        for (task, assignments) in by_task {
            let member = self.members.entry(task.clone()).or_default();
            if member.address.is_none() && member.build_at <= now {
                let (ports, sender, engine) = (self.ports.clone(), ctx.sender(), ctx.me().clone());
                let args = Args { task: task.clone(), name: assignments[0].name.clone(), ports, sender, engine };
                let (address, _) = Actor::spawn_linked(None, TaskActor::default(), args, ctx.me().get_cell()).await?;
                self.tasks.insert(address.get_id(), task.clone());
                member.address = Some(address);
            }
            member.brief(ctx, &assignments);
        }
        Ok(())
    }

    /// Notes that a child has ended. Says whose worker it was, unless it had been dismissed.
    pub fn lose(&mut self, child: ActorId, now: Moment) -> Option<TaskId> {
        let task = self.tasks.remove(&child)?;
        let member = self.members.get_mut(&task)?;
        let build_at = if member.has_failed { now.max(member.build_at + REBUILD_INTERVAL) } else { now };
        *member = Member { build_at, has_failed: true, ..Member::default() };
        Some(task)
    }

    /// When the next worker is to be rebuilt.
    pub fn wake_at(&self) -> Option<Moment> {
        self.members.values().filter(|member| member.address.is_none()).map(|member| member.build_at).min()
    }

    pub fn pass_on(&self, ctx: &Mail, event: Event) {
        if let Some(member) = self.members.get(&event.identity.run.task) {
            member.send(ctx, Message::Happened(event));
        }
    }

    pub fn attached(&self, ctx: &Mail, attached: Attached) {
        if let Some(member) = self.members.get(&attached.task) {
            member.send(ctx, Message::Attached(attached));
        }
    }

    /// The worker's view has changed, so the next lists may be news to it even if they have not.
    pub fn heard_from(&mut self, task: &TaskId) {
        self.members.get_mut(task).into_iter().for_each(|member| member.shown.1 = 0);
    }

    /// Gives every worker its part of the list. An empty part is news too, but the same part is news only twice: the
    /// first list may have been taken before the worker's last report, and the second cannot have been.
    pub fn show(&mut self, ctx: &Mail, listed_containers: Vec<ListedContainer>) {
        let mut by_task: BTreeMap<TaskId, Vec<ListedContainer>> = BTreeMap::new();
        for listed_container in listed_containers {
            by_task.entry(listed_container.identity.run.task.clone()).or_default().push(listed_container);
        }
        for (task, member) in self.members.iter_mut().filter(|(_, member)| member.address.is_some()) {
            let part = by_task.remove(task).unwrap_or_default();
            let times = if part == member.shown.0 { member.shown.1 } else { 0 };
            if times < 2 {
                member.send(ctx, Message::Listed(part.clone()));
                member.shown = (part, times + 1);
            }
        }
    }

    pub fn blind(&mut self, ctx: &Mail) {
        for member in self.members.values_mut() {
            member.send(ctx, Message::Blinded);
            member.shown.1 = 0;
        }
    }
}

impl Member {
    fn send(&self, ctx: &Mail, message: Message) {
        if let Some(address) = &self.address {
            ctx.send(address, message);
        }
    }

    fn brief(&mut self, ctx: &Mail, assignments: &[&Assignment]) {
        let Some(address) = &self.address else { return };
        for (run, _) in self.told.extract_if(.., |run, _| !assignments.iter().any(|assignment| assignment.run == *run))
        {
            ctx.send(address, Message::Forget(run));
        }
        for assignment in assignments {
            if self.told.get(&assignment.run) != Some(&assignment.desired) {
                self.told.insert(assignment.run.clone(), assignment.desired.clone());
                ctx.send(address, Message::Order((*assignment).clone()));
            }
        }
    }
}
