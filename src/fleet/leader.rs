//! The actor of a manager. It campaigns, and while it leads, it runs the placer.
//!
//! It takes messages in batches, commits what the placer has decided, and only then answers or acts. If anything goes
//! wrong with etcd, it drops the placer and campaigns again, so there is one way back from every fault.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

pub use super::placer::hash_of_token;
use super::placer::{Placer, WATCH_INTERVAL};
use crate::base::clock::Clock;
use crate::model::fleet::{Command, HostAction, HostRecord, HostReport, HostState, Poll, PollReply};
use crate::model::{HostId, RequestError};
use crate::ports::fleet::{Etcd, Hosts, LEASE_TIME, Lease, POLL_TIME};

const CAMPAIGN_INTERVAL: Duration = Duration::from_millis(500);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);
const FENCE_RETRY_DELAY: Duration = Duration::from_secs(30);

/// After a batch, messages gather for this long, so that a large fleet's reports share their passes and commits.
const BATCH_PAUSE: Duration = Duration::from_millis(20);

/// The pause grows by this for each share that the pass has looked at, so the number of passes does not grow with the
/// fleet.
const PAUSE_PER_SHARE: Duration = Duration::from_micros(20);
const PAUSE_MAX: Duration = Duration::from_millis(800);

#[derive(Clone)]
pub struct LeaderPorts {
    pub etcd: Arc<dyn Etcd>,
    pub hosts: Arc<dyn Hosts>,
    pub clock: Arc<dyn Clock>,
    /// Seeds the numbers of the terms.
    pub seed: u64,
}

/// Why a manager has not answered.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// Nothing has been done, so the request can go to another manager.
    #[error("this manager does not lead the fleet")]
    NotLeader,
    #[error("the fleet lost its leader while it handled the request, which may or may not have taken effect")]
    Deposed,
    #[error(transparent)]
    Refused(#[from] RequestError),
}

type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

enum Message {
    Command(Command, Option<String>, Reply<Value>),
    Poll(HostId, Poll, Reply<(PollReply, Option<HostRecord>)>),
    Report(HostId, Box<HostReport>, Reply<()>),
    Host(HostId, Reply<Option<HostRecord>>),
}

impl Message {
    fn refuse(self) {
        match self {
            Message::Command(.., reply) => drop(reply.send(Err(Refusal::NotLeader))),
            Message::Poll(.., reply) => drop(reply.send(Err(Refusal::NotLeader))),
            Message::Report(.., reply) => drop(reply.send(Err(Refusal::NotLeader))),
            Message::Host(.., reply) => drop(reply.send(Err(Refusal::NotLeader))),
        }
    }
}

#[derive(Clone)]
pub struct LeaderHandle(mpsc::UnboundedSender<Message>);

impl LeaderHandle {
    /// Returns the handle, and the actor, which runs until it is dropped.
    pub fn new(ports: LeaderPorts, fleet: String, host: HostId) -> (LeaderHandle, impl Future<Output = ()>) {
        let (sender, mailbox) = mpsc::unbounded_channel();
        (LeaderHandle(sender), run(ports, fleet, host, mailbox))
    }

    pub async fn execute(&self, command: Command, by: Option<String>) -> Result<Value, Refusal> {
        self.ask(|reply| Message::Command(command, by, reply)).await
    }

    /// Also gives the host's record, which has the key to seal its secrets to.
    pub async fn poll(&self, host: HostId, poll: Poll) -> Result<(PollReply, Option<HostRecord>), Refusal> {
        self.ask(|reply| Message::Poll(host, poll, reply)).await
    }

    pub async fn report(&self, host: HostId, report: HostReport) -> Result<(), Refusal> {
        self.ask(|reply| Message::Report(host, Box::new(report), reply)).await
    }

    /// The record of a host that has not been removed.
    pub async fn host(&self, host: HostId) -> Result<Option<HostRecord>, Refusal> {
        self.ask(|reply| Message::Host(host, reply)).await
    }

    async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.0.send(message(reply)).map_err(|_| Refusal::NotLeader)?;
        answer.await.unwrap_or(Err(Refusal::Deposed))
    }
}

async fn run(ports: LeaderPorts, fleet: String, host: HostId, mut mailbox: mpsc::UnboundedReceiver<Message>) {
    let mut rng = fastrand::Rng::with_seed(ports.seed);
    loop {
        let (lease, placer) = refusing(&mut mailbox, campaign(&ports, &fleet, &host, rng.u64(1..))).await;
        tracing::info!("this host now leads the fleet");
        let mut term = Term {
            ports: ports.clone(),
            lease,
            placer,
            polls: BTreeMap::new(),
            heard: BTreeSet::new(),
            swept_at: Instant::now(),
            calls: JoinSet::new(),
            fences: BTreeMap::new(),
            maintained_at: None,
        };
        let why = tokio::select! {
            biased;
            why = keep_renewing(&*ports.etcd, lease) => why,
            why = term.lead(&mut mailbox) => why,
        };
        drop(term);
        tracing::warn!("this host no longer leads the fleet: {why}");
        refusing(&mut mailbox, ports.etcd.resign(lease)).await;
    }
}

/// Refuses every message until `work` is done.
async fn refusing<T>(mailbox: &mut mpsc::UnboundedReceiver<Message>, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return done,
            Some(message) = mailbox.recv() => message.refuse(),
        }
    }
}

async fn campaign(ports: &LeaderPorts, fleet: &str, host: &HostId, term: u64) -> (Lease, Placer) {
    let mut last_error = None;
    loop {
        let attempt = async {
            let Some(lease) = ports.etcd.campaign().await? else { return Ok(None) };
            let records = ports.etcd.load().await?;
            let placer = Placer::new(&records, fleet, host.clone(), term, ports.clock.now());
            Ok::<_, String>(Some((lease, placer.map_err(|error| format!("its state cannot be used, as {error}"))?)))
        };
        match attempt.await {
            Ok(Some(won)) => return won,
            Ok(None) => last_error = None,
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => {
                tracing::warn!("this manager cannot use etcd, and keeps trying: {}", last_error.insert(error))
            }
        }
        sleep(CAMPAIGN_INTERVAL).await;
    }
}

/// Returns once the lease has ended, or may have.
async fn keep_renewing(etcd: &dyn Etcd, lease: Lease) -> String {
    let mut renewed_at = Instant::now();
    loop {
        sleep(RENEWAL_INTERVAL).await;
        let asked_at = Instant::now();
        match etcd.renew(lease).await {
            Ok(true) => renewed_at = asked_at,
            Ok(false) => return "its lease has expired".to_owned(),
            Err(error) if renewed_at.elapsed() >= LEASE_TIME => return error,
            Err(_) => {}
        }
    }
}

/// The outcome of a call that the leader has not waited for.
enum Outcome {
    Probed(HostId, bool),
    Fenced(HostId, u64, Result<(), String>),
    Maintained,
}

struct HeldPoll {
    poll: Poll,
    until: Instant,
    reply: Reply<(PollReply, Option<HostRecord>)>,
}

struct Term {
    ports: LeaderPorts,
    lease: Lease,
    placer: Placer,
    polls: BTreeMap<HostId, HeldPoll>,
    /// The hosts that have sent something in this batch.
    heard: BTreeSet<HostId>,
    /// When every poll and every host was last looked at.
    swept_at: Instant,
    calls: JoinSet<Outcome>,
    /// When the fence command may next run for a host. It has no time while that command runs.
    fences: BTreeMap<HostId, Option<Instant>>,
    /// When etcd's maintenance last began.
    maintained_at: Option<Instant>,
}

impl Term {
    /// Returns why the term has ended.
    async fn lead(&mut self, mailbox: &mut mpsc::UnboundedReceiver<Message>) -> String {
        // A command waits until the hosts have reported, so that it is judged by what they have.
        let mut commands = Vec::new();
        loop {
            let mut batch = Vec::new();
            let _ = timeout(WATCH_INTERVAL, mailbox.recv_many(&mut batch, usize::MAX)).await;
            let mut needs_proof = false;
            for message in batch {
                match message {
                    Message::Command(command, by, reply) => commands.push((command, by, reply)),
                    other => needs_proof |= self.take(other),
                }
            }
            if let Err(why) = self.decide(&mut commands, needs_proof).await {
                commands.into_iter().for_each(|(.., reply)| drop(reply.send(Err(Refusal::NotLeader))));
                return why;
            }
            let effort = u32::try_from(self.placer.take_effort()).unwrap_or(u32::MAX);
            sleep(PAUSE_MAX.min(BATCH_PAUSE + PAUSE_PER_SHARE * effort)).await;
        }
    }

    /// Returns whether the answer needs proof that this is still the leader.
    fn take(&mut self, message: Message) -> bool {
        let now = self.ports.clock.now();
        match message {
            Message::Poll(host, poll, reply) => {
                let needs_proof = poll.needs_proof;
                self.placer.hear(now, &host);
                self.heard.insert(host.clone());
                self.polls.insert(host, HeldPoll { poll, until: Instant::now() + POLL_TIME, reply });
                return needs_proof;
            }
            Message::Report(host, report, reply) => {
                self.placer.take_report(now, &host, *report);
                self.heard.insert(host);
                let _ = reply.send(Ok(()));
            }
            Message::Host(host, reply) => {
                let _ = reply.send(Ok(self.placer.host(&host).filter(|it| it.state != HostState::Removed).cloned()));
            }
            Message::Command(..) => {}
        }
        false
    }

    async fn decide(
        &mut self,
        commands: &mut Vec<(Command, Option<String>, Reply<Value>)>,
        needs_proof: bool,
    ) -> Result<(), String> {
        while let Some(outcome) = self.calls.try_join_next() {
            self.take_outcome(outcome.map_err(|error| error.to_string())?);
        }
        let now = self.ports.clock.now();
        let managers = (!commands.is_empty()).then(|| self.placer.managers());
        self.placer.step(now);
        let mut answers = Vec::new();
        for (command, by, reply) in commands.extract_if(.., |_| self.placer.is_warm()).collect::<Vec<_>>() {
            if matches!(command, Command::Host(_, HostAction::Fence)) && !self.ports.hosts.can_fence() {
                let message = "the leader has no fleet.fence_command; \
                    set it on every manager, or turn the host off and add --is-off";
                answers.push((Err(RequestError::InUse(message.to_owned())), reply));
            } else if !reply.is_closed() {
                answers.push((self.placer.execute(now, command, by), reply));
            }
        }
        if self.ports.hosts.can_fence() {
            self.placer.fence_lost_holders();
        }
        self.placer.step(now);

        let writes = self.placer.take_writes();
        if !writes.is_empty() || needs_proof || !answers.is_empty() {
            self.ports.etcd.commit(self.lease, writes).await?;
        }
        // A manager that is removed stops its etcd, which must have left the quorum by then.
        if self.placer.is_acting() && managers.as_ref().is_some_and(|before| *before != self.placer.managers()) {
            let _ = self.ports.etcd.maintain(&Vec::from_iter(self.placer.managers().into_values())).await;
        }
        let mut hosts = std::mem::take(&mut self.heard);
        hosts.extend(self.placer.publish());
        for (answer, reply) in answers {
            let _ = reply.send(answer.map_err(Refusal::Refused));
        }
        if managers.is_some() || self.swept_at.elapsed() >= WATCH_INTERVAL {
            self.swept_at = Instant::now();
            hosts = self.polls.keys().cloned().collect();
            self.begin_calls();
        }
        self.answer_polls(hosts);
        Ok(())
    }

    fn take_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Probed(host, answers) => self.placer.take_probe_result(&host, answers),
            Outcome::Fenced(host, since, Ok(())) => {
                self.fences.remove(&host);
                self.placer.confirm_fence(&host, since);
            }
            Outcome::Fenced(host, _, Err(why)) => {
                tracing::warn!("the fence command has failed for host {host}, and will be tried again: {why}");
                self.fences.insert(host, Some(Instant::now() + FENCE_RETRY_DELAY));
            }
            Outcome::Maintained => {}
        }
    }

    fn answer_polls(&mut self, hosts: BTreeSet<HostId>) {
        let now = Instant::now();
        let news = |host: &HostId, HeldPoll { poll, until, .. }: &HeldPoll| {
            let placer = &self.placer;
            let lacks_report =
                placer.report_of(host).is_none_or(|report| report.number != poll.report && now >= *until);
            Some(match placer.orders_of(host) {
                _ if placer.host(host).is_some_and(|record| record.state == HostState::Removed) => PollReply::Removed,
                _ if lacks_report || placer.wants_orders_of(host) => {
                    PollReply::NeedsReport { with_orders: placer.wants_orders_of(host) }
                }
                Some(orders) if orders.version != poll.obeyed => PollReply::Orders(orders.clone()),
                Some(_) if poll.needs_proof || now >= *until => PollReply::Unchanged,
                None if now >= *until => PollReply::Wait,
                _ => return None,
            })
        };
        let replies: Vec<_> =
            hosts.iter().filter_map(|host| Some((host.clone(), news(host, self.polls.get(host)?)?))).collect();
        for (host, reply) in replies {
            if let Some(held) = self.polls.remove(&host) {
                let _ = held.reply.send(Ok((reply, self.placer.host(&host).cloned())));
            }
        }
    }

    fn begin_calls(&mut self) {
        for (host, address) in self.placer.take_probes() {
            let hosts = self.ports.hosts.clone();
            self.calls.spawn(async move { Outcome::Probed(host, hosts.probe(address).await) });
        }
        for (host, record) in self.placer.hosts_to_fence().filter(|_| self.ports.hosts.can_fence()) {
            if self.fences.get(host).is_none_or(|next| next.is_some_and(|next| next <= Instant::now())) {
                self.fences.insert(host.clone(), None);
                let (hosts, host, record) = (self.ports.hosts.clone(), host.clone(), record.clone());
                self.calls
                    .spawn(async move { Outcome::Fenced(host, record.since, hosts.fence(&record.profile).await) });
            }
        }
        if self.placer.is_acting() && self.maintained_at.is_none_or(|at| at.elapsed() >= MAINTENANCE_INTERVAL) {
            self.maintained_at = Some(Instant::now());
            let (etcd, managers) = (self.ports.etcd.clone(), Vec::from_iter(self.placer.managers().into_values()));
            self.calls.spawn(async move {
                if let Err(error) = etcd.maintain(&managers).await {
                    tracing::debug!("etcd's members are not yet the managers: {error}");
                }
                Outcome::Maintained
            });
        }
    }
}
