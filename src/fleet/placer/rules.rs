//! What a workload's definition allows: whether it may run twice, whether it may move, and which data ties it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Placer;
use super::records::WorkloadRecord;
use crate::model::Kind;
use crate::model::fleet::{Digest, Revision};
use crate::spec::{DataLocation, Name, OnHostLost, Role, Update, Workload, WritableMounts};

pub struct Rules {
    pub revision: Arc<Revision>,
    /// A lost host's tasks start elsewhere.
    pub replaces: bool,
    /// In a move, the new tasks start before the old ones stop.
    pub overlaps: bool,
    /// Each of several replicas has data on its host, and so is not replaced while that host is in the fleet.
    pub keeps_shares: bool,
    /// The labels that the workload asks for, and those of the daemons that it cannot do without.
    pub labels: BTreeSet<(String, String)>,
    pub data: Vec<Data>,
}

/// Something that must be on the workload's host.
pub struct Data {
    /// The key of its claim, which is also its name in messages.
    pub key: String,
    /// The volume, if it is one that can move.
    pub movable: Option<Name>,
    /// The workload takes the claim. One that only reads follows a claim that another has taken.
    pub is_claimed: bool,
}

/// The data that a workload writes on its host. Sockets and devices hold none.
pub fn written_by(spec: &Workload) -> WritableMounts<'_> {
    let is_special = |path: &&String| path.ends_with(".sock") || path.starts_with("/dev/");
    WritableMounts::of(spec.task(), spec.volumes(), &spec.task().host_paths().filter(is_special).cloned().collect())
}

pub fn is_once_job(spec: &Workload) -> bool {
    matches!(spec, Workload::Job(job) if job.schedule.is_none())
}

impl Rules {
    /// Whether the workload is a job that runs once, and has succeeded or failed.
    pub fn is_over(&self, workload: &WorkloadRecord) -> bool {
        is_once_job(&self.revision.spec) && (workload.is_stable() || workload.failure.is_some())
    }
}

impl Placer {
    pub(super) fn rules(&self, workload: &WorkloadRecord, digest: &Digest) -> Rules {
        let revision = self.revision(digest).clone();
        let spec = &revision.spec;
        let written: Vec<_> = written_by(spec).all().collect();
        let chosen = spec.placement().on_host_lost;
        let stays = !written.is_empty() && chosen != Some(OnHostLost::Replace) && workload.kind != Kind::Daemon;

        let mut data = Vec::new();
        for (name, volume) in revision.volumes.iter().filter(|(_, it)| it.id.is_none() || it.needs_claim()) {
            data.push(Data {
                key: format!("volume {name}"),
                movable: volume.needs_claim().then(|| name.clone()),
                is_claimed: true,
            });
        }
        let has_claims = !data.is_empty();
        if workload.count <= 1 && workload.kind != Kind::Daemon && chosen != Some(OnHostLost::Replace) {
            let task = spec.task();
            let paths = task.host_paths().map(|path| DataLocation::Path(path));
            for place in paths.chain(task.shared_volumes().map(|(name, _)| DataLocation::Volume(name))) {
                data.push(Data {
                    key: format!("{place} of stack {}", workload.stack),
                    movable: None,
                    is_claimed: written.contains(&place),
                });
            }
        }

        let is_service = workload.kind == Kind::Service;
        let stops_first =
            spec.update() == Some(Update::Replace) || spec.deployment_limits().maximum_percent == Some(100);
        let is_stateless = written.is_empty() && revision.volumes.is_empty();
        let replaces =
            chosen.map_or(workload.count > 1 && is_stateless && !stops_first, |it| it == OnHostLost::Replace);
        let mut labels = BTreeSet::new();
        self.add_labels(&revision, &mut labels, &mut BTreeSet::new());
        Rules {
            replaces: is_service && !has_claims && replaces,
            overlaps: is_service && !has_claims && !stays && !stops_first,
            keeps_shares: stays && workload.count > 1,
            labels,
            data,
            revision,
        }
    }

    fn add_labels(&self, revision: &Revision, labels: &mut BTreeSet<(String, String)>, visited: &mut BTreeSet<Name>) {
        labels.extend(revision.spec.placement().labels.clone());
        for daemon in self.daemons_needed_by(revision) {
            if visited.insert(daemon.name.clone()) {
                self.add_labels(self.revision(&daemon.target), labels, visited);
            }
        }
    }

    /// The daemons that the revision names, and the nodes of its volumes' drivers.
    pub(super) fn daemons_needed_by(&self, revision: &Revision) -> Vec<&WorkloadRecord> {
        let named = revision.spec.needs().iter().filter_map(|name| self.stored.workloads.get(name));
        let drivers = revision.volumes.values().filter_map(|volume| {
            let specs = self.stored.workloads.iter().map(|(name, it)| (name, &self.revision(&it.target).spec));
            self.stored.workloads.get(crate::spec::serving(specs, &volume.driver, Role::Node)?)
        });
        named.chain(drivers).filter(|workload| workload.kind == Kind::Daemon).collect()
    }
}
