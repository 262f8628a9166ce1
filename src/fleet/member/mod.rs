//! A host's side of the fleet: it polls for orders, stores them, gives them to its engine, and reports.
//!
//! Silence changes nothing. Only orders that are no older than the stored ones stop or start anything.

mod stacks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::sleep;

use crate::engine::EngineHandle;
use crate::model::fleet::{Digest, Duties, HostPort, HostReport, Orders, Poll, PollReply, Profile, Revision, Version};
use crate::model::{BootId, HostId, RequestError};
use crate::ports::fleet::Leader;
use crate::ports::store::{Record, Store, StoreError};
use crate::spec::{Name, Problem};

const RETRY_DELAY: Duration = Duration::from_millis(250);

/// The least time between two reports, in which changes gather.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

impl Record for Orders {
    const KIND: &str = "fleet-orders";
}

/// The orders that a host has stored. They are empty if it has none.
pub async fn stored_orders(store: &dyn Store) -> Result<Orders, StoreError> {
    let records = store.scan(Orders::key("")).await?;
    Ok(records.first_key_value().map(|(key, json)| Orders::read(key, json)).transpose()?.unwrap_or_default())
}

pub struct Member {
    pub engine: EngineHandle,
    pub store: Arc<dyn Store>,
    pub leader: Arc<dyn Leader>,
    pub host: HostId,
    pub boot: BootId,
    pub profile: Profile,
    /// The stored orders, which the secrets and the addresses of the managers are read from.
    pub orders: watch::Sender<Arc<Orders>>,
    /// Seeds the numbers of the reports.
    pub seed: u64,
    /// Its lock keeps a poll's answer from bringing the fleet back while the host leaves.
    pub has_left: Mutex<bool>,
}

/// How far the engine has followed the orders. Its lock keeps a report from seeing half of a change.
#[derive(Default)]
struct Progress {
    obeyed: Version,
    revisions: BTreeMap<Name, Digest>,
    refusals: BTreeMap<Name, (Digest, String)>,
    is_confirmed: bool,
    /// The report that the leader has.
    sent: Option<HostReport>,
    sends_orders: bool,
}

impl Member {
    /// Runs until the leader says that the host has been removed.
    pub async fn run(&self) {
        let duties = self.engine.duties().await.ok().flatten();
        let is_confirmed = duties.is_some_and(|duties| duties.confirmed_in.as_ref() == Some(&self.boot));
        let (progress, is_due) = (Mutex::new(Progress { is_confirmed, ..Progress::default() }), Notify::new());
        self.obey(&mut *progress.lock().await, false).await;
        tokio::select! {
            biased;
            () = self.keep_polling(&progress, &is_due) => {}
            () = self.keep_reporting(&progress, &is_due) => {}
        }
    }

    /// Removes all that the host runs for the fleet, and forgets the fleet.
    pub async fn leave(&self) -> Result<(), RequestError> {
        let mut has_left = self.has_left.lock().await;
        let stacks = self.engine.duties().await?.map(|duties| duties.stacks).unwrap_or_default();
        self.engine.apply(stacks::request(&self.host, &Orders::default(), &stacks, &BTreeSet::new())).await?;
        self.store.commit(vec![Orders::delete("")]).await.map_err(|error| RequestError::Store(error.to_string()))?;
        self.orders.send_replace(Arc::default());
        self.engine.set_duties(None).await?;
        *has_left = true;
        Ok(())
    }

    async fn keep_polling(&self, progress: &Mutex<Progress>, is_due: &Notify) {
        let mut is_cut_off = false;
        loop {
            let poll = {
                let progress = progress.lock().await;
                let report = progress.sent.as_ref().map_or(0, |report| report.number);
                Poll { obeyed: progress.obeyed, report, needs_proof: !progress.is_confirmed }
            };
            let reply = self.leader.poll(&poll).await;
            match (&reply, std::mem::replace(&mut is_cut_off, reply.is_err())) {
                (Err(error), false) => {
                    tracing::warn!("the fleet has no leader that this host can reach, so it goes on as it is: {error}")
                }
                (Ok(_), true) => tracing::info!("this host has reached the fleet's leader"),
                _ => {}
            }
            let has_left = self.has_left.lock().await;
            if *has_left {
                drop(has_left);
                return std::future::pending().await;
            }
            let mut progress = progress.lock().await;
            let is_done = match reply {
                Ok(PollReply::Removed) => return,
                Ok(PollReply::Orders(orders)) => {
                    self.store_orders(orders).await && self.obey(&mut progress, true).await
                }
                Ok(PollReply::Unchanged) if !progress.is_confirmed || !progress.refusals.is_empty() => {
                    self.obey(&mut progress, true).await
                }
                Ok(PollReply::Unchanged | PollReply::Wait) => continue,
                Ok(PollReply::NeedsReport { with_orders }) => {
                    (progress.sent, progress.sends_orders) = (None, with_orders);
                    false
                }
                Err(_) if progress.obeyed != self.orders.borrow().version => {
                    self.obey(&mut progress, false).await;
                    false
                }
                Err(_) => false,
            };
            drop((progress, has_left));
            is_due.notify_one();
            if !is_done {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Returns whether the orders are now the stored ones. Those of a leader that has been deposed are not.
    async fn store_orders(&self, new: Arc<Orders>) -> bool {
        let old = self.orders.borrow().clone();
        if new.version.serial < old.version.serial {
            return false;
        }
        if new.version == old.version {
            return true;
        }
        // A leader that has lost its secrets must not take them from the tasks that use them.
        let mut new = Arc::unwrap_or_clone(new);
        let secrets_of = |revision: &Revision, count| revision.secrets(count > 0);
        for name in new.workloads.values().flat_map(|order| secrets_of(&order.revision, order.count)) {
            if let Some(sealed) = old.secrets.get(&name) {
                new.secrets.entry(name).or_insert_with(|| sealed.clone());
            }
        }
        // A drained engine takes no orders, so it resumes with the tasks of the old ones.
        if self.engine.snapshot().host.drain.is_some() {
            new.secrets = old.secrets.clone().into_iter().chain(new.secrets).collect();
        }
        let is_stored = self.store.commit(vec![new.put("")]).await.is_ok();
        if is_stored {
            self.orders.send_replace(Arc::new(new));
        }
        is_stored
    }

    /// Gives the stored orders to the engine. `is_fresh` says that a leader has just vouched for them. Returns whether
    /// the engine has taken all of them that it does not refuse for good.
    async fn obey(&self, progress: &mut Progress, is_fresh: bool) -> bool {
        let orders = self.orders.borrow().clone();
        let outcome = async {
            // What waits after a boot is let go only once the engine knows what it is no longer to run.
            let stacks = self.engine.set_duties(Some(self.duties(&orders, progress.is_confirmed))).await?;
            let refusals = self.apply(&orders, &stacks).await?;
            if is_fresh && !progress.is_confirmed {
                self.engine.set_duties(Some(self.duties(&orders, true))).await?;
            }
            Ok::<_, RequestError>(refusals)
        };
        let Ok(refusals) = outcome.await else { return false };
        let taken = orders.workloads.iter().filter(|(_, order)| stacks::is_for_engine(order));
        let mut revisions: BTreeMap<_, _> = taken.map(|(name, order)| (name.clone(), order.digest.clone())).collect();
        for name in refusals.keys() {
            match progress.revisions.remove(name) {
                Some(earlier) => revisions.insert(name.clone(), earlier),
                None => revisions.remove(name),
            };
        }
        let digest_of = |name: &Name| orders.workloads.get(name).map(|order| order.digest.clone()).unwrap_or_default();
        progress.refusals = refusals.into_iter().map(|(name, why)| (name.clone(), (digest_of(&name), why))).collect();
        (progress.obeyed, progress.revisions, progress.sends_orders) = (orders.version, revisions, false);
        progress.is_confirmed |= is_fresh;
        true
    }

    fn duties(&self, orders: &Orders, is_confirmed: bool) -> Duties {
        let here = orders.workloads.iter().filter(|(_, order)| stacks::is_for_engine(order));
        let served = here.clone().filter(|(_, order)| order.total > 0 && !order.revision.spec.ports().is_empty());
        let claims = orders.claims.values().filter(|claim| claim.host == self.host && !claim.is_withdrawn);
        Duties {
            stacks: here.map(|(_, order)| order.stack.clone()).collect(),
            proxy: HostPort::Proxy.of(self.profile.address),
            peers: served.map(|(name, order)| (name.clone(), order.peers.clone())).collect(),
            removed: orders.removed.clone(),
            claims: claims.filter_map(|claim| claim.volume.clone()).collect(),
            confirmed_in: is_confirmed.then(|| self.boot.clone()),
            fenced_nodes: orders.fenced_nodes.clone(),
        }
    }

    /// Applies the orders, and leaves out each workload that the engine objects to. Returns those, with the reasons.
    async fn apply(&self, orders: &Orders, stacks: &BTreeSet<Name>) -> Result<BTreeMap<Name, String>, RequestError> {
        let mut refusals = BTreeMap::new();
        loop {
            let keeps: BTreeSet<_> = refusals.keys().cloned().collect();
            let error = match self.engine.apply(stacks::request(&self.host, orders, stacks, &keeps)).await {
                Ok(_) => return Ok(refusals),
                Err(error @ (RequestError::Drained | RequestError::Store(_) | RequestError::Gone)) => {
                    return Err(error);
                }
                Err(error) => error,
            };
            let mut blamed = match &error {
                RequestError::Invalid(problems) => {
                    problems.0.iter().flat_map(|problem| blame(orders, problem)).collect()
                }
                _ => BTreeMap::new(),
            };
            blamed.retain(|name, _| !keeps.contains(name));
            if blamed.is_empty() {
                // Something of the host's own needs what is to be pruned, or else no workload is named.
                let snapshot = self.engine.snapshot();
                let running = snapshot.host.workloads.iter().filter(|it| stacks.contains(&it.stack)).map(|it| &it.name);
                let is_open = |name: &&Name| !keeps.contains(*name);
                let pruned: Vec<_> = running
                    .filter(|name| !orders.workloads.get(*name).is_some_and(stacks::is_for_engine))
                    .filter(is_open)
                    .collect();
                let ordered =
                    orders.workloads.iter().filter(|(_, order)| stacks::is_for_engine(order)).map(|(name, _)| name);
                let suspects = if pruned.is_empty() { ordered.filter(is_open).collect() } else { pruned };
                blamed = suspects.into_iter().map(|name| (name.clone(), error.to_string())).collect();
            }
            if blamed.is_empty() {
                return Err(error);
            }
            refusals.extend(blamed);
        }
    }

    async fn keep_reporting(&self, progress: &Mutex<Progress>, is_due: &Notify) {
        let mut snapshots = self.engine.snapshots();
        let mut rng = fastrand::Rng::with_seed(self.seed);
        loop {
            snapshots.mark_unchanged();
            let report = self.new_report(&*progress.lock().await).await;
            if let Some(mut report) = report {
                report.number = rng.u64(1..);
                if self.leader.report(&report).await.is_err() {
                    progress.lock().await.sent = None;
                    sleep(RETRY_DELAY).await;
                    continue;
                }
                progress.lock().await.sent = Some(report);
            }
            sleep(REPORT_INTERVAL).await;
            tokio::select! {
                biased;
                () = is_due.notified() => {}
                Ok(()) = snapshots.changed() => {}
            }
        }
    }

    /// The report as of now, unless the leader has the same.
    async fn new_report(&self, progress: &Progress) -> Option<HostReport> {
        let orders = self.orders.borrow().clone();
        let report = HostReport {
            number: progress.sent.as_ref().map_or(0, |sent| sent.number),
            profile: self.profile.clone(),
            stored: orders.version,
            obeyed: progress.obeyed,
            revisions: progress.revisions.clone(),
            refusals: progress.refusals.clone(),
            facts: self.engine.fleet_facts().await.ok()?,
            orders: progress.sends_orders.then_some(orders),
        };
        (progress.sent.as_ref() != Some(&report)).then_some(report)
    }
}

/// The workloads that a problem is about, each with the problem's words.
fn blame(orders: &Orders, problem: &Problem) -> Vec<(Name, String)> {
    let is_under =
        |field: String| problem.field.strip_prefix(&field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let about = orders.workloads.iter().filter(|(name, order)| {
        let is_its_file = problem.file.as_ref().is_some_and(|path| order.revision.files.contains_key(path));
        is_its_file
            || is_under(order.revision.spec.field(name))
            || order.revision.volumes.keys().any(|it| is_under(format!("volumes.{it}")))
    });
    about.map(|(name, _)| (name.clone(), problem.message.clone())).collect()
}
