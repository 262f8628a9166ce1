//! Makes and restores backups. The hosts' orders say what runs, so a backup only adds what no host has: the history,
//! the secrets, the ECS API's records, which jobs have succeeded, and what was on a host that is lost.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Placer;
use super::records::Stored;
use super::releases::RELEASES_MAX;
use crate::model::RequestError;
use crate::model::fleet::{HostRecord, HostState, Version};
use crate::ports::store::{Record, Write};

impl Placer {
    pub(super) fn backup(&self) -> BTreeMap<String, Value> {
        let Stored { header, hosts, revisions, claims, workloads, stacks, secrets, attachments, ecs, .. } =
            &self.stored;
        let writes = [header.put("")].into_iter().chain(hosts.all_writes()).chain(revisions.all_writes());
        let writes = writes.chain(claims.all_writes()).chain(workloads.all_writes()).chain(stacks.all_writes());
        let writes = writes.chain(secrets.all_writes()).chain(attachments.all_writes()).chain(ecs.all_writes());
        writes.filter_map(|Write { key, json }| Some((key, serde_json::from_slice(&json?).ok()?))).collect()
    }

    /// Adds what the fleet lacks. Returns how many releases and how many secrets that are.
    pub(super) fn restore(&mut self, backup: BTreeMap<String, Value>) -> Result<[usize; 2], RequestError> {
        let records = backup.into_iter().map(|(key, value)| (key, value.to_string().into_bytes())).collect();
        let old = Stored::read(&records, "")
            .map_err(|error| RequestError::invalid(format!("the backup cannot be read, as {error}")))?;
        let released = old.stacks.values().flat_map(|it| &it.releases).flat_map(|it| it.members.values());
        let mut digests =
            released.map(|(digest, _)| digest).chain(old.workloads.values().flat_map(|it| it.revisions()));
        if old.header.fleet != self.stored.header.fleet || !digests.all(|digest| old.revisions.contains_key(digest)) {
            return Err(RequestError::invalid(
                "this is not a whole backup of this fleet; give a file that `longshore fleet backup` has written here",
            ));
        }
        self.stored.revisions.fill_from(&old.revisions);
        self.stored.ecs.fill_from(&old.ecs);
        let term = old.header.terms.last().map_or(0, |(term, _)| *term);
        if !self.stored.header.descends_from(Version { term, serial: old.header.serial, edition: 0 }) {
            self.freeze("the backup is newer than what etcd has".to_owned());
            self.restore_hosts(&old);
        }
        self.replace_earlier_host();

        let mut releases = 0;
        for (stack, theirs) in old.stacks.iter() {
            let mut ours = self.stored.stacks.get(stack).cloned().unwrap_or_default();
            let first = ours.releases.first().map(|it| it.number);
            let earlier = theirs.releases.iter().filter(|it| first.is_none_or(|first| it.number < first));
            let earlier: Vec<_> = earlier.rev().take(RELEASES_MAX - ours.releases.len()).cloned().collect();
            releases += earlier.len();
            ours.releases.splice(..0, earlier.into_iter().rev());
            self.stored.stacks.put(stack.clone(), ours);
        }
        for (name, theirs) in old.workloads.iter() {
            if let Some(mut ours) = self.stored.workloads.get(name).cloned() {
                let missing: Vec<_> =
                    theirs.succeeded.iter().filter(|key| !ours.succeeded.contains(key)).cloned().collect();
                ours.succeeded.splice(..0, missing);
                ours.annotation = ours.annotation.or(theirs.annotation.clone());
                self.put_workload(ours);
            }
        }
        let secrets = self.stored.secrets.fill_from(&old.secrets);
        self.collect_revisions();
        self.reconsider_all();
        Ok([releases, secrets])
    }

    /// Brings back the hosts with what they had, so that `fleet adopt` waits for each, and starts nothing twice.
    fn restore_hosts(&mut self, old: &Stored) {
        for (id, theirs) in old.hosts.iter() {
            let ours = self.host(id).filter(|_| theirs.state != HostState::Removed).cloned();
            let record = ours.unwrap_or_else(|| HostRecord { is_manager: false, ..theirs.clone() });
            self.put_host(id, HostRecord { profile: theirs.profile.clone(), ..record });
        }
        self.stored.claims.fill_from(&old.claims);
        self.stored.attachments.fill_from(&old.attachments);
        for workload in old.workloads.values() {
            if !self.stored.workloads.contains_key(&workload.name) {
                self.put_workload(workload.clone());
            }
        }
    }

    /// A host whose address the leader now has is off. It stays on record, because data may be tied to it.
    fn replace_earlier_host(&mut self) {
        let Some(own) = self.host(&self.leader).map(|leader| leader.profile.clone()) else { return };
        let earlier = self.present_hosts().find(|(id, it)| **id != self.leader && it.profile.address == own.address);
        if let Some((id, mut record)) = earlier.map(|(id, record)| (id.clone(), record.clone())) {
            if record.profile.name == own.name {
                record.profile.name = format!("{}-lost", own.name).parse().unwrap_or(own.name);
            }
            self.put_host(&id, HostRecord { is_manager: false, ..record });
            self.mark_off(&id);
        }
    }
}
