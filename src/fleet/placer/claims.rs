//! Ties data to one host, and lets a volume move only when its holder has let go of it or is known to be off.

use super::Placer;
use super::hosts::is_in_service;
use super::records::{Attachment, Share};
use super::rules::{Data, Rules};
use crate::model::HostId;
use crate::model::fleet::{Claim, HostRecord, HostState, Liveness};

impl Placer {
    /// Finds data that the workload needs and that another host has.
    pub(super) fn data_elsewhere<'a>(&'a self, host: &HostId, rules: &'a Rules) -> Option<(&'a Data, &'a Claim)> {
        let mut claims = rules.data.iter().filter_map(|data| Some((data, self.stored.claims.get(&data.key)?)));
        claims.find(|(_, claim)| claim.host != *host)
    }

    /// The caller has seen that no other host has any of them.
    pub(super) fn take_claims(&mut self, host: &HostId, rules: &Rules) {
        for Data { key, movable, .. } in rules.data.iter().filter(|data| data.is_claimed) {
            self.put_claim(key, Claim { host: host.clone(), volume: movable.clone(), is_withdrawn: false });
        }
    }

    fn put_claim(&mut self, key: &str, claim: Claim) {
        let host = claim.host.clone();
        if self.stored.claims.put(key.to_owned(), claim) {
            self.stale_orders.extend([host, self.leader.clone()]);
            self.stale_workloads.extend(self.stored.workloads.keys().cloned());
            self.has_news = true;
        }
    }

    pub(super) fn reconcile_claims(&mut self) {
        for (key, claim) in self.stored.claims.clone() {
            self.follow_attachment(&claim);
            let state = self.host(&claim.host).map(|host| host.state);
            let is_free = match &claim.volume {
                None => state == Some(HostState::Removed),
                Some(_) if matches!(state, Some(HostState::Fenced | HostState::Removed)) => true,
                Some(volume) if claim.is_withdrawn => {
                    self.obeyed_orders(&claim.host).is_some_and(|(orders, report)| {
                        orders.claims.get(&key) == Some(&claim) && !report.facts.volumes.contains(volume)
                    })
                }
                Some(volume) => {
                    let uses_it =
                        |share: &Share| !share.has_ended && self.revision(&share.revision).volumes.contains_key(volume);
                    if !self.workloads_on(&claim.host).any(|workload| uses_it(&workload.shares[&claim.host])) {
                        self.put_claim(&key, Claim { is_withdrawn: true, ..claim.clone() });
                    }
                    false
                }
            };
            if is_free {
                self.stored.claims.remove(&key);
                self.stale_orders.extend([claim.host, self.leader.clone()]);
                self.has_news = true;
            }
        }
    }

    /// Records where the holder has had the volume attached, so that the next holder can undo that after a fence.
    fn follow_attachment(&mut self, Claim { host, volume, .. }: &Claim) {
        let Some((volume, report)) = volume.as_ref().zip(self.report_of(host)) else { return };
        let (node, is_there) = (report.facts.nodes.get(volume).cloned(), report.facts.volumes.contains(volume));
        if let Some(node) = node {
            if self.stored.attachments.put(volume.clone(), Attachment { host: host.clone(), node }) {
                self.stale_orders.insert(host.clone());
            }
        } else if !is_there && self.stored.attachments.get(volume).is_some_and(|it| it.host == *host) {
            self.stored.attachments.remove(volume);
        }
    }

    /// Begins to fence each lost host that holds a volume which can move. Only a leader that can fence calls this.
    pub fn fence_lost_holders(&mut self) {
        let holders = self.stored.claims.values().filter(|claim| claim.volume.is_some()).map(|claim| &claim.host);
        let is_due =
            |host: &&HostId| self.liveness(host) == Liveness::Lost && self.host(host).is_some_and(is_in_service);
        if self.is_acting() && !self.is_mass_loss {
            for host in holders.filter(is_due).cloned().collect::<Vec<_>>() {
                self.set_state(&host, HostState::Fencing);
            }
        }
    }

    /// The hosts for which the fence command is to run. Call this only once the writes are committed, so that a host
    /// which comes back after its fence finds its claims revoked.
    pub fn hosts_to_fence(&self) -> impl Iterator<Item = (&HostId, &HostRecord)> {
        self.stored.hosts.iter().filter(|(_, host)| host.state == HostState::Fencing)
    }

    /// The fence command has succeeded, for the fence that began at this serial.
    pub fn confirm_fence(&mut self, host: &HostId, since: u64) {
        if self.host(host).is_some_and(|record| record.state == HostState::Fencing && record.since == since) {
            self.set_state(host, HostState::Fenced);
        }
    }

    /// Says who has the data, and what frees it.
    pub(super) fn explain_claim(&self, key: &str, claim: &Claim) -> String {
        let name = self.name_of(&claim.host);
        let state = self.host(&claim.host).map(|host| host.state);
        match (&claim.volume, state, self.liveness(&claim.host)) {
            (Some(_), Some(HostState::Fencing), _) => format!(
                "{key} is held by host {name}, whose fence command has not succeeded; \
                 once that host is off, run `longshore host fence {name} --is-off`"
            ),
            (Some(_), _, Liveness::Lost) => format!(
                "{key} is held by host {name}, which is lost; \
                 once that host is off, run `longshore host fence {name} --is-off`"
            ),
            (Some(_), ..) if claim.is_withdrawn => {
                format!("{key} is held by host {name}, which has not yet reported that it has let go of it")
            }
            (Some(_), ..) => format!("{key} is in use on host {name}"),
            (None, ..) => format!(
                "{key} is on host {name} alone; \
                 bring that host back, or give the data up with `longshore host remove {name} --force`"
            ),
        }
    }
}
