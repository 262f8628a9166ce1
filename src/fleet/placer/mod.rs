//! Decides which host runs what. It reads no clock and does no I/O.
//!
//! The leader feeds it commands, reports and signs of life, and then repeats three calls: [`Placer::step`] decides,
//! [`Placer::take_writes`] gives what must be committed, and only after that [`Placer::publish`] makes new orders.
//!
//! | To find | Read |
//! |---|---|
//! | whether a workload is replaced, waits or stays with its data | `rules.rs` |
//! | when a host is lost, and the commands on hosts | `hosts.rs` |
//! | when tasks are added to a host or taken from it | `shares.rs` |
//! | which host gets a task | `choice.rs` |
//! | when a volume may move | `claims.rs` |
//! | the waves of a rollout, and its verdict | `rollout.rs` |
//! | `apply`, `scale`, `rollback` and `remove` | `stacks.rs`, `validation.rs` |
//! | which image a name stands for | `images.rs` |
//! | the ECS API's records, and the host for a one-off | `ecs.rs` |
//! | a state that has been lost or set back, and backups | `recovery.rs`, `backup.rs` |

mod backup;
mod choice;
mod claims;
mod ecs;
mod hosts;
mod images;
mod orders;
mod records;
mod recovery;
mod releases;
mod rollout;
mod rules;
mod shares;
mod stacks;
mod status;
mod table;
mod validation;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use self::hosts::Seen;
pub use self::hosts::hash_of_token;
use self::records::{Stored, WorkloadRecord};
use crate::base::clock::{Moment, Now};
use crate::model::fleet::{Command, Digest, Orders, Revision};
use crate::model::{Event, EventKind, HostId, Kind, ReleaseState, RequestError, Subject};
use crate::ports::store::{Records, StoreError, Write};
use crate::spec::{Name, Resources};

const EVENTS_MAX: usize = 1_000;

/// How often every host is looked at. Between those times, a step costs only what has changed.
pub const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub struct Placer {
    /// The host that leads.
    leader: HostId,
    stored: Stored,
    term: u64,
    edition: u64,
    now: Now,
    began: Moment,
    watched_at: Moment,
    /// How many shares the steps have looked at since the leader last asked.
    effort: usize,
    /// The hosts have had time to report, so that what is not known of one is no accident of the election.
    is_warm: bool,
    seen: BTreeMap<HostId, Seen>,
    /// So many hosts are silent that the fault is more likely the leader's, or the network's.
    is_mass_loss: bool,
    orders: BTreeMap<HostId, Arc<Orders>>,
    /// The workloads of which each host has a share, and what those reserve.
    by_host: BTreeMap<HostId, (BTreeSet<Name>, Resources)>,
    /// The hosts whose last report has a refusal.
    refusing: BTreeSet<HostId>,
    /// For each service with ports, the hosts that have ready tasks.
    peers: BTreeMap<Name, Vec<HostId>>,
    /// The workloads that the next step looks at.
    stale_workloads: BTreeSet<Name>,
    /// The workloads that wait for something, which any report can bring. Each has the reason, if it is a problem.
    unfinished: BTreeMap<Name, Option<String>>,
    stale_orders: BTreeSet<HostId>,
    /// The stacks that have lost a workload since the last step.
    shrunk_stacks: BTreeSet<Name>,
    has_news: bool,
    events: VecDeque<Event>,
}

impl Placer {
    /// Begins a term, which the first commit records.
    pub fn new(records: &Records, fleet: &str, leader: HostId, term: u64, now: Now) -> Result<Placer, StoreError> {
        let mut placer = Placer {
            leader,
            stored: Stored::read(records, fleet)?,
            term,
            edition: 0,
            now,
            began: now.at,
            watched_at: now.at,
            effort: 0,
            is_warm: false,
            seen: BTreeMap::new(),
            is_mass_loss: false,
            orders: BTreeMap::new(),
            by_host: BTreeMap::new(),
            refusing: BTreeSet::new(),
            peers: BTreeMap::new(),
            stale_workloads: BTreeSet::new(),
            unfinished: BTreeMap::new(),
            stale_orders: BTreeSet::new(),
            shrunk_stacks: BTreeSet::new(),
            has_news: true,
            events: VecDeque::new(),
        };
        for workload in placer.stored.workloads.values() {
            if !workload.revisions().all(|it| placer.stored.revisions.contains_key(it)) {
                return Err(StoreError::Damaged(format!("a revision of {} is missing", workload.label())));
            }
            for host in workload.shares.keys() {
                placer.by_host.entry(host.clone()).or_default().0.insert(workload.name.clone());
            }
        }
        for host in placer.by_host.keys().cloned().collect::<Vec<_>>() {
            placer.recount(&host);
        }
        placer.stored.begin_term(term);
        placer.reconsider_all();
        Ok(placer)
    }

    /// Carries out a command. One that fails has changed nothing.
    pub fn execute(&mut self, now: Now, command: Command, by: Option<String>) -> Result<Value, RequestError> {
        self.now = now;
        let by = by.unwrap_or_else(|| "unknown".to_owned());
        let changes_work =
            matches!(
                command,
                Command::Apply(_) | Command::RollBack(_) | Command::Scale(_) | Command::Remove(_) | Command::Join(_)
            ) || matches!(command, Command::AbortRollout(_) | Command::WriteEcs(_) | Command::PlaceOneOff(_));
        if let Some(why) = self.frozen().filter(|_| changes_work) {
            return Err(RequestError::InUse(why));
        }
        Ok(match command {
            Command::Apply(apply) => json!(self.apply(*apply, by)?),
            Command::RollBack(request) => json!(self.roll_back(request, by)?),
            Command::Scale(request) => json!(self.scale(request, by)?),
            Command::Remove(targets) => json!(self.remove(&targets)?),
            Command::Host(host, action) => json!(self.act_on_host(&host, action)?),
            Command::AddToken { hash, is_manager } => json!(self.add_token(hash, is_manager)),
            Command::Join(join) => json!(self.admit(join)?),
            Command::SetSecret(name, sealed) => json!(self.set_secret(name, sealed)?),
            Command::Restore(backup) => json!(self.restore(backup)?),
            Command::Adopt => json!(self.adopt(by)?),
            Command::AbortRollout(name) => json!(self.abort_rollout(&name)?),
            Command::Annotate(name, annotation) => json!(self.annotate(&name, annotation)),
            Command::WriteEcs(writes) => json!(self.write_ecs(writes)?),
            // The refusal is a part of the answer, because ECS reports each kind in its own way.
            Command::PlaceOneOff(task) => json!(self.place_one_off(task)),
            Command::Workloads => self.stored.workloads.values().map(|it| json!(self.workload_view(it))).collect(),
            Command::ReadEcs(prefix) => json!(self.read_ecs(prefix)),
            Command::Images => json!(self.stored.images.keys().collect::<Vec<_>>()),
            Command::Secret(name) => json!(self.stored.secrets.get(&name).map(|secret| &secret.sealed)),
            Command::Overview => json!(self.overview()),
            Command::Resolve(target) => json!(self.resolve(&target)?),
            Command::Why(target) => json!(self.why(target.as_deref())?),
            Command::History(query) => json!(self.history(&query)?),
            Command::Events => json!(self.events),
            Command::Secrets => json!(self.stored.secrets.keys().collect::<Vec<_>>()),
            Command::Backup => json!(self.backup()),
        })
    }

    pub fn step(&mut self, now: Now) {
        self.now = now;
        if !self.is_warm || now.at.since(self.watched_at) >= WATCH_INTERVAL {
            self.watched_at = now.at;
            self.watch_hosts();
            self.expire_one_offs();
        }
        if !self.is_acting() {
            return;
        }
        // A change to one workload can free another, which waits for it or for its room.
        while std::mem::take(&mut self.has_news) {
            let mut names = std::mem::take(&mut self.stale_workloads);
            names.extend(self.unfinished.keys().cloned());
            let mut workloads: Vec<_> =
                names.iter().filter_map(|name| self.stored.workloads.get(name).cloned()).collect();
            workloads.sort_by_key(|workload| workload.kind);
            for workload in workloads {
                self.reconcile(workload);
            }
            self.reconcile_claims();
            self.record_outcomes();
        }
        self.collect_stacks();
    }

    pub fn take_effort(&mut self) -> usize {
        std::mem::take(&mut self.effort)
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        self.stored.take_writes()
    }

    /// Whether the placer decides anything, and gives out orders.
    pub fn is_acting(&self) -> bool {
        self.is_warm && self.stored.header.frozen.is_none()
    }

    pub fn is_warm(&self) -> bool {
        self.is_warm
    }

    fn reconcile(&mut self, mut workload: WorkloadRecord) {
        self.effort += workload.shares.len();
        self.judge(&mut workload);
        let (revision, gate) = self.revision_to_place(&workload);
        let problem = match workload.kind {
            Kind::Daemon => self.arrange_daemon(&mut workload),
            _ => self.arrange(&mut workload, revision.as_ref()),
        };
        if let Some(revision) = &revision {
            self.advance_rollout(&mut workload, revision);
        }
        let problem = gate.or(problem);
        let is_finished = problem.is_none() && self.is_finished(&workload);
        if is_finished {
            self.mark_stable(&mut workload);
            self.end_rollout(&workload, ReleaseState::Succeeded, None);
        } else if let Some(why) = &workload.failure {
            self.end_rollout(&workload, ReleaseState::Failed, Some(why));
        }
        // Whatever needs this workload may have waited for it.
        self.has_news |= match is_finished {
            true => self.unfinished.remove(&workload.name).is_some(),
            false => self.unfinished.insert(workload.name.clone(), problem).is_none(),
        };
        self.follow_peers(&workload);
        self.put_workload(workload);
    }

    fn put_workload(&mut self, new: WorkloadRecord) {
        let name = new.name.clone();
        let is_gone = new.is_removed && new.shares.is_empty();
        let old = self.stored.workloads.get(&name);
        if old == Some(&new) && !is_gone {
            return;
        }
        let heading =
            |it: &WorkloadRecord| (it.target.clone(), it.count, it.release, it.is_removed, it.annotation.clone());
        let is_restated = old.is_none_or(|old| heading(old) != heading(&new));
        let hosts = old.iter().flat_map(|old| old.shares.keys()).chain(new.shares.keys());
        let is_changed =
            |host: &&HostId| is_restated || old.and_then(|old| old.shares.get(*host)) != new.shares.get(*host);
        let changed: BTreeSet<_> = hosts.filter(is_changed).cloned().collect();
        let has_ports = |it: &WorkloadRecord| !self.revision(&it.target).spec.ports().is_empty();
        if is_restated && (has_ports(&new) || old.is_some_and(has_ports)) {
            self.stale_orders.extend(self.stored.hosts.keys().cloned());
        }
        for host in &changed {
            let (names, _) = self.by_host.entry(host.clone()).or_default();
            if new.shares.contains_key(host) {
                names.insert(name.clone())
            } else {
                names.remove(&name)
            };
        }
        if is_gone {
            self.note(new.kind.into(), &name, EventKind::Removed, "removed from the fleet".to_owned());
            self.stored.workloads.remove(&name);
            self.unfinished.remove(&name);
            self.peers.remove(&name);
            self.shrunk_stacks.insert(new.stack);
        } else {
            self.stored.workloads.put(name.clone(), new);
            self.stale_workloads.insert(name);
        }
        for host in changed {
            self.recount(&host);
            self.stale_orders.insert(host);
        }
        self.stale_orders.insert(self.leader.clone());
        self.has_news = true;
    }

    fn recount(&mut self, host: &HostId) {
        let Some((names, reserved)) = self.by_host.get_mut(host) else { return };
        *reserved = Resources::default();
        for share in names.iter().filter_map(|name| self.stored.workloads.get(name)?.shares.get(host)) {
            if !share.has_ended {
                reserved.add(&Resources::of(self.stored.revisions[&share.revision].spec.task()).times(share.count));
            }
        }
    }

    fn reconsider_all(&mut self) {
        self.stale_workloads.extend(self.stored.workloads.keys().cloned());
        self.stale_orders.extend(self.stored.hosts.keys().cloned());
        self.has_news = true;
    }

    fn revision(&self, digest: &Digest) -> &Arc<Revision> {
        &self.stored.revisions[digest]
    }

    fn workloads_on(&self, host: &HostId) -> impl Iterator<Item = &WorkloadRecord> {
        self.by_host
            .get(host)
            .into_iter()
            .flat_map(|(names, _)| names)
            .filter_map(|name| self.stored.workloads.get(name))
    }

    fn note(&mut self, kind: Subject, name: &Name, event: EventKind, message: String) {
        tracing::info!("in the fleet, {kind} {name}: {}", message.escape_debug());
        let cursor = self.events.back().map_or(1, |last| last.cursor + 1);
        self.events.push_back(Event { cursor, message, ..Event::new(self.now.wall, kind, Some(name), None, event) });
        self.events.drain(..self.events.len().saturating_sub(EVENTS_MAX));
    }
}
