//! Derives each host's orders from what is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use super::Placer;
use super::hosts::is_in_service;
use super::records::{SecretRecord, WorkloadRecord};
use crate::model::fleet::{HostPort, HostRecord, HostReport, HostState, Liveness, Order, Orders, Version};
use crate::model::{HostId, RequestError};
use crate::spec::Name;

/// A proxy sends to at most this many other hosts for one service, because it checks each of them every second.
const PEERS_MAX: usize = 8;

impl Placer {
    /// Makes the orders that have changed, and returns their hosts. Call this only once the writes are committed.
    pub fn publish(&mut self) -> Vec<HostId> {
        if !self.is_acting() || self.stale_orders.is_empty() {
            return Vec::new();
        }
        let removed = self.stored.hosts.iter().filter(|(_, host)| host.state == HostState::Removed);
        let common = Orders {
            managers: self.managers(),
            removed: removed.map(|(id, _)| id.clone()).collect(),
            ..Orders::default()
        };
        let mut stale = std::mem::take(&mut self.stale_orders);
        // The managers' orders have the same overview, and the leader's stand for all of them.
        if stale.contains(&self.leader) {
            stale.extend(common.managers.keys().cloned());
        }
        self.edition += 1;
        let version = Version { term: self.term, serial: self.stored.header.serial, edition: self.edition };
        stale.retain(|host| {
            let Some(record) = self.host(host) else { return false };
            let old = self.orders.get(host);
            let new = Orders {
                version: old.map_or(version, |old| old.version),
                ..self.orders_for(host, record, common.clone())
            };
            let is_changed = old.is_none_or(|old| **old != new);
            if is_changed {
                self.orders.insert(host.clone(), Arc::new(Orders { version, ..new }));
            }
            is_changed
        });
        // Whatever has waited to see that these orders stay the same can go on.
        self.has_news |= !self.unfinished.is_empty();
        stale.into_iter().collect()
    }

    pub fn orders_of(&self, host: &HostId) -> Option<&Arc<Orders>> {
        self.orders.get(host).filter(|_| self.is_acting())
    }

    /// A host's latest orders and its report, if its engine has taken those orders.
    pub(super) fn obeyed_orders(&self, host: &HostId) -> Option<(&Orders, &HostReport)> {
        let (orders, report) = self.orders.get(host).zip(self.report_of(host))?;
        (orders.version == report.obeyed).then_some((orders, report))
    }

    /// Whether the host has been told to run no task of the workload, and has reported that it runs none.
    pub(super) fn has_stopped(&self, host: &HostId, name: &Name) -> bool {
        self.obeyed_orders(host).is_some_and(|(orders, report)| {
            let is_kept =
                report.refusals.contains_key(name) && report.facts.workloads.get(name).is_some_and(|it| it.count > 0);
            orders.workloads.get(name).is_none_or(|order| order.count == 0)
                && !is_kept
                && report.facts.workloads.get(name).is_none_or(|facts| facts.unended == 0)
        })
    }

    fn orders_for(&self, host: &HostId, record: &HostRecord, mut orders: Orders) -> Orders {
        let may_run = is_in_service(record);
        let names: BTreeSet<_> = match record.is_manager {
            true => self.stored.workloads.keys().collect(),
            false => self.workloads_on(host).map(|workload| &workload.name).chain(self.peers.keys()).collect(),
        };
        for workload in names.into_iter().filter_map(|name| self.stored.workloads.get(name)) {
            let share = workload.shares.get(host).filter(|share| may_run && !share.is_leaving);
            if share.is_none()
                && (workload.is_removed || !(record.is_manager || self.peers.contains_key(&workload.name)))
            {
                continue;
            }
            let digest = share.map_or(&workload.target, |share| &share.revision);
            let revision = self.revision(digest).clone();
            if share.is_some() || !revision.spec.ports().is_empty() {
                let sealed = |name: String| self.stored.secrets.get(&name).map(|secret| (name, secret.sealed.clone()));
                orders
                    .secrets
                    .extend(revision.secrets(share.is_some()).into_iter().filter_map(sealed).filter(|_| may_run));
            }
            let order = Order {
                stack: workload.stack.clone(),
                digest: digest.clone(),
                count: share.map_or(0, |share| share.count),
                total: workload.wanted(),
                release: workload.release,
                is_target: *digest == workload.target,
                is_done: record.is_manager && workload.is_stable(),
                peers: self.peers_for(host, &workload.name),
                annotation: workload.annotation.clone(),
                revision,
            };
            orders.workloads.insert(workload.name.clone(), order);
        }
        for (key, claim) in self.stored.claims.iter().filter(|(_, claim)| record.is_manager || claim.host == *host) {
            let mut claim = claim.clone();
            claim.is_withdrawn |= claim.host == *host && !may_run;
            if let Some(volume) = claim.volume.as_ref().filter(|_| claim.host == *host)
                && let Some(attachment) = self.stored.attachments.get(volume).filter(|it| it.host != *host)
            {
                orders.fenced_nodes.insert(volume.clone(), attachment.node.clone());
            }
            orders.claims.insert(key.clone(), claim);
        }
        for name in self.stored.one_offs.values().filter(|it| may_run && it.host == *host).flat_map(|it| &it.secrets) {
            orders.secrets.extend(self.stored.secrets.get(name).map(|secret| (name.clone(), secret.sealed.clone())));
        }
        let hosts = if record.is_manager { self.stored.hosts.clone() } else { BTreeMap::new() };
        Orders { hosts, labels: record.profile.labels.clone(), ..orders }
    }

    /// The hosts that follow this one in the list, so that each has about as many senders as any other.
    fn peers_for(&self, host: &HostId, service: &Name) -> Vec<SocketAddr> {
        let all = self.peers.get(service).map_or(&[][..], Vec::as_slice);
        let (before, after) = all.split_at(all.partition_point(|other| other <= host));
        let others = after.iter().chain(before).filter(|other| *other != host).take(PEERS_MAX);
        others.filter_map(|other| Some(HostPort::Proxy.of(self.host(other)?.profile.address))).collect()
    }

    /// Notes which hosts have ready tasks of a service with ports. A host that a new leader has not heard is trusted.
    pub(super) fn follow_peers(&mut self, workload: &WorkloadRecord) {
        let has_ports = !workload.is_removed && !self.revision(&workload.target).spec.ports().is_empty();
        let serves = |host: &HostId| {
            let is_up = self.liveness(host) != Liveness::Lost && self.host(host).is_some_and(is_in_service);
            is_up
                && self
                    .report_of(host)
                    .is_none_or(|it| it.facts.workloads.get(&workload.name).is_some_and(|facts| facts.serving > 0))
        };
        let hosts = workload.shares.iter().filter(|(host, share)| !share.is_leaving && serves(host));
        let peers = has_ports.then(|| hosts.map(|(host, _)| host.clone()).collect());
        if self.peers.get(&workload.name) != peers.as_ref() {
            self.stale_orders.extend(self.stored.hosts.keys().cloned());
            match peers {
                Some(peers) => self.peers.insert(workload.name.clone(), peers),
                None => self.peers.remove(&workload.name),
            };
        }
    }

    /// Returns the workloads that use the secret.
    pub(super) fn set_secret(&mut self, name: String, sealed: Option<String>) -> Result<Vec<Name>, RequestError> {
        let uses_it = |it: &&WorkloadRecord| self.revision(&it.target).secrets(true).contains(&name);
        let users: Vec<_> = self.stored.workloads.values().filter(uses_it).map(|it| it.name.clone()).collect();
        let version = self.stored.secrets.get(&name).map(|old| old.version);
        match (sealed, version, users.first()) {
            (Some(sealed), ..) => {
                self.stored.secrets.put(name, SecretRecord { sealed, version: version.unwrap_or_default() + 1 });
            }
            (None, None, _) => return Err(RequestError::NotFound(format!("the fleet has no secret {name:?}"))),
            (None, _, Some(user)) => {
                return Err(RequestError::InUse(format!("{user} uses this secret; change or remove that first")));
            }
            (None, ..) => self.stored.secrets.remove(&name),
        }
        self.reconsider_all();
        Ok(users)
    }
}
