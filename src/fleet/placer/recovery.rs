//! Notices that etcd has lost what the hosts know, and rebuilds the state from their orders. This stops no task.

use std::collections::{BTreeMap, BTreeSet};

use super::Placer;
use super::hosts::is_in_service;
use super::records::{ImageRecord, Share, WorkloadRecord};
use super::releases::Origin;
use super::rollout::job_key;
use super::rules::is_once_job;
use crate::base::text::listed;
use crate::model::fleet::{HostRecord, HostReport, HostState, Liveness, Orders};
use crate::model::{HostId, Kind, ReleaseCause, RequestError};

use crate::spec::Name;

/// An adoption skips this many serials, so that it also outranks the orders of a host that was off meanwhile.
const SERIAL_GAP: u64 = 1_000_000;

impl Placer {
    pub(super) fn frozen(&self) -> Option<String> {
        let why = self.stored.header.frozen.as_ref()?;
        Some(format!("the fleet is frozen, because {why}; run `longshore fleet adopt` to take up what the hosts run"))
    }

    pub fn wants_orders_of(&self, host: &HostId) -> bool {
        self.stored.header.frozen.is_some() && self.report_of(host).is_none_or(|report| report.orders.is_none())
    }

    pub(super) fn freeze(&mut self, why: String) {
        if self.stored.header.frozen.is_none() {
            (self.stored.header.frozen, self.stored.is_header_changed) = (Some(why), true);
            tracing::warn!("{}", self.frozen().unwrap_or_default());
        }
    }

    /// Freezes the fleet if a host has orders that this state knows nothing of.
    pub(super) fn check_history(&mut self, host: &HostId, report: &HostReport) {
        let is_foreign = match self.host(host) {
            Some(record) if matches!(record.state, HostState::Fenced | HostState::Removed) => false,
            Some(_) => !self.stored.header.descends_from(report.stored),
            None => report.stored.serial > 0,
        };
        if is_foreign {
            self.freeze(format!("host {} has orders that etcd has no record of", report.profile.name));
        }
        // The hosts that have not been heard must be known, so that nothing of theirs is started a second time.
        for (id, record) in report.orders.iter().flat_map(|orders| &orders.hosts) {
            if id != host && self.host(id).is_none() {
                self.put_host(id, HostRecord { is_manager: false, ..record.clone() });
            }
        }
    }

    /// Rebuilds the workloads and the claims from the hosts' orders. Returns the names of those hosts.
    pub(super) fn adopt(&mut self, by: String) -> Result<Vec<String>, RequestError> {
        if self.stored.header.frozen.is_none() {
            return Err(RequestError::InUse("the fleet is not frozen, so there is nothing to adopt".to_owned()));
        }
        let orders_of =
            |host: &HostId| self.report_of(host).filter(|_| self.liveness(host) == Liveness::Up)?.orders.clone();
        let silent: Vec<_> = self
            .present_hosts()
            .filter(|(host, _)| orders_of(host).is_none())
            .map(|(host, _)| self.name_of(host))
            .collect();
        if !silent.is_empty() {
            let message = format!(
                "these hosts have not said what they run: {}; wait for them, or fence each that is off",
                listed(silent)
            );
            return Err(RequestError::InUse(message));
        }
        let mut held: Vec<_> =
            self.present_hosts().filter_map(|(host, _)| Some((host.clone(), orders_of(host)?))).collect();
        held.sort_by_key(|(_, orders)| (orders.version.serial, orders.version.edition));

        let mut workloads = BTreeMap::new();
        for (host, orders) in &held {
            self.adopt_overview(host, orders, &mut workloads);
        }
        for (host, orders) in &held {
            for (name, order) in orders.workloads.iter().filter(|(_, order)| order.count > 0) {
                if let Some(workload) = workloads.get_mut(name) {
                    workload.shares.insert(host.clone(), Share::new(order.digest.clone(), order.count));
                }
            }
        }
        let heard: BTreeSet<_> = held.iter().map(|(host, _)| host.clone()).collect();
        // Only a backup knows what ran on a lost host alone, if no manager of that time is left.
        let is_unknown =
            |host: &HostId| !heard.contains(host) && !held.iter().any(|(_, it)| it.hosts.contains_key(host));
        for mut old in
            self.stored.workloads.values().filter(|old| !workloads.contains_key(&old.name)).cloned().collect::<Vec<_>>()
        {
            let is_done = old.is_stable() && is_once_job(&self.revision(&old.target).spec);
            old.shares.retain(|host, _| is_unknown(host));
            old.is_removed |= old.shares.is_empty() && !(is_done && self.stored.hosts.keys().any(is_unknown));
            self.put_workload(old);
        }
        for mut workload in workloads.into_values() {
            for (name, pinned) in self.revision(&workload.target).images.clone() {
                self.stored.images.put(name, ImageRecord { pinned, seen: BTreeMap::new() });
            }
            self.guard_unheard(&mut workload, &heard);
            self.put_workload(workload);
        }
        for stack in self.stored.workloads.values().map(|it| it.stack.clone()).collect::<BTreeSet<_>>() {
            self.adopt_release(&stack, &by);
        }

        let header = &mut self.stored.header;
        header.serial = held.iter().map(|(_, orders)| orders.version.serial).fold(header.serial, u64::max) + SERIAL_GAP;
        header.frozen = None;
        header.terms.clear();
        self.stored.begin_term(self.term);
        self.orders.clear();
        self.reconsider_all();
        Ok(held.iter().map(|(host, _)| self.name_of(host)).collect())
    }

    /// Records what runs as a release, under the number that the hosts know it by if that is free.
    fn adopt_release(&mut self, stack: &Name, by: &str) {
        let last = self.releases_of(stack).unwrap_or_default().last();
        if last.is_none_or(|last| last.members != self.members_of(stack)) {
            let running = self.stored.workloads.values().filter(|it| it.stack == *stack).map(|it| it.release).max();
            let number = running.filter(|number| last.is_none_or(|last| last.number < *number));
            let origin = Origin { cause: ReleaseCause::Adoption, by: by.to_owned(), restores: None };
            self.record_release(stack, number.unwrap_or_else(|| self.next_release(stack)), &origin);
        }
    }

    /// Takes what one host knows of the whole fleet. Later orders outrank earlier ones.
    fn adopt_overview(&mut self, host: &HostId, orders: &Orders, workloads: &mut BTreeMap<Name, WorkloadRecord>) {
        if !orders.hosts.is_empty() {
            workloads.retain(|name, _| orders.workloads.contains_key(name));
        }
        for (id, theirs) in &orders.hosts {
            // What an operator has said of a host since the loss stands.
            if let Some(ours) = self.host(id).filter(|ours| is_in_service(ours)) {
                let is_off = matches!(theirs.state, HostState::Fencing | HostState::Fenced) && id == host;
                let state = if is_off { ours.state } else { theirs.state };
                self.put_host(
                    id,
                    HostRecord {
                        is_manager: ours.is_manager,
                        state,
                        is_off: theirs.is_off && !is_off,
                        ..theirs.clone()
                    },
                );
            }
        }
        for (key, claim) in &orders.claims {
            self.stored.claims.put(key.clone(), claim.clone());
        }
        for (name, order) in &orders.workloads {
            self.stored.revisions.put(order.digest.clone(), order.revision.clone());
            if order.is_target || !workloads.contains_key(name) {
                let known = workloads.get(name).or(self.stored.workloads.get(name));
                let mut record = WorkloadRecord {
                    count: order.total,
                    annotation: order.annotation.clone().or_else(|| known?.annotation.clone()),
                    succeeded: known.map(|it| it.succeeded.clone()).unwrap_or_default(),
                    stable: if order.is_done {
                        Some(order.digest.clone())
                    } else {
                        known.and_then(|it| it.stable.clone())
                    },
                    ..WorkloadRecord::new(
                        name.clone(),
                        order.stack.clone(),
                        Kind::of(&order.revision.spec),
                        order.digest.clone(),
                        order.release,
                    )
                };
                record
                    .succeeded
                    .extend((order.is_done && is_once_job(&order.revision.spec)).then(|| job_key(&order.revision)));
                workloads.insert(name.clone(), record);
            }
        }
    }

    /// A job that no host has may have run on one that is gone, so it runs again only if it is applied again.
    fn guard_unheard(&self, workload: &mut WorkloadRecord, heard: &BTreeSet<HostId>) {
        let is_in_doubt = !workload.is_stable()
            && workload.shares.is_empty()
            && self.stored.hosts.keys().any(|it| !heard.contains(it));
        if is_in_doubt && is_once_job(&self.revision(&workload.target).spec) {
            workload.failure = Some(
                "it is not known whether it ran before the fleet's state was lost; apply it again to run it".to_owned(),
            );
        }
    }
}
