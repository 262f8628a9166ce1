//! The engine's workers: one for each task and daemon on record, each told of every order once.

use std::collections::BTreeMap;
use std::time::Duration;

use ractor::{Actor, ActorId, SpawnErr};

use super::actor;
use crate::clock::Moment;
use crate::ports::Ports;
use crate::protocol::{Address, Order, Post, RunId, TaskId, Want};
use crate::runtime::{Event, Sighting};
use crate::worker::{Hire, Message, Worker};

/// A worker that fails is rebuilt at once, but no more often than this, in case it fails every time.
const REBUILD_INTERVAL: Duration = Duration::from_secs(1);

type Mail = Post<actor::Message>;

pub struct Crew {
    ports: Ports,
    members: BTreeMap<TaskId, Member>,
}

#[derive(Default)]
struct Member {
    /// `None` before it is built, and after it has failed.
    address: Option<Address<Message>>,
    told: BTreeMap<RunId, Want>,
    build_at: Moment,
    has_failed: bool,
}

impl Crew {
    pub fn new(ports: Ports) -> Crew {
        Crew { ports, members: BTreeMap::new() }
    }

    /// Brings the crew into line with `orders`, which are all that there are.
    pub async fn dispatch(&mut self, post: &Mail, now: Moment, orders: Vec<&Order>) -> Result<(), SpawnErr> {
        let mut by_task: BTreeMap<&TaskId, Vec<&Order>> = BTreeMap::new();
        for order in orders {
            by_task.entry(&order.run.task).or_default().push(order);
        }
        for (_, done) in self.members.extract_if(.., |task, _| !by_task.contains_key(task)) {
            done.address.inspect(|address| address.stop(None));
        }
        for (task, orders) in by_task {
            let member = self.members.entry(task.clone()).or_default();
            if member.address.is_none() && member.build_at <= now {
                let (ports, courier, engine) = (self.ports.clone(), post.courier(), post.me().clone());
                let hire = Hire { task: task.clone(), name: orders[0].name.clone(), ports, courier, engine };
                member.address =
                    Some(Actor::spawn_linked(None, Worker::default(), hire, post.me().get_cell()).await?.0);
            }
            member.brief(post, &orders);
        }
        Ok(())
    }

    /// Notes that a child has ended. Says whose worker it was, unless it had been dismissed.
    pub fn lose(&mut self, child: ActorId, now: Moment) -> Option<TaskId> {
        let is_child = |member: &Member| member.address.as_ref().is_some_and(|address| address.get_id() == child);
        let (task, member) = self.members.iter_mut().find(|(_, member)| is_child(member))?;
        let build_at = if member.has_failed { now.max(member.build_at + REBUILD_INTERVAL) } else { now };
        *member = Member { address: None, told: BTreeMap::new(), build_at, has_failed: true };
        Some(task.clone())
    }

    /// When the next worker is to be rebuilt.
    pub fn wake_at(&self) -> Option<Moment> {
        self.members.values().filter(|member| member.address.is_none()).map(|member| member.build_at).min()
    }

    pub fn pass_on(&self, post: &Mail, event: Event) {
        if let Some(member) = self.members.get(&event.identity.run.task) {
            member.send(post, Message::Happened(event));
        }
    }

    /// Gives every worker its part of the list. An empty part is news too.
    pub fn show(&self, post: &Mail, sightings: Vec<Sighting>) {
        let mut by_task: BTreeMap<TaskId, Vec<Sighting>> = BTreeMap::new();
        for sighting in sightings {
            by_task.entry(sighting.identity.run.task.clone()).or_default().push(sighting);
        }
        for (task, member) in &self.members {
            member.send(post, Message::Listed(by_task.remove(task).unwrap_or_default()));
        }
    }

    pub fn blind(&self, post: &Mail) {
        self.members.values().for_each(|member| member.send(post, Message::Blinded));
    }
}

impl Member {
    fn send(&self, post: &Mail, message: Message) {
        if let Some(address) = &self.address {
            post.send(address, message);
        }
    }

    fn brief(&mut self, post: &Mail, orders: &[&Order]) {
        let Some(address) = &self.address else { return };
        for (run, _) in self.told.extract_if(.., |run, _| !orders.iter().any(|order| order.run == *run)) {
            post.send(address, Message::Forget(run));
        }
        for order in orders {
            if self.told.get(&order.run) != Some(&order.want) {
                self.told.insert(order.run.clone(), order.want.clone());
                post.send(address, Message::Order((*order).clone()));
            }
        }
    }
}
