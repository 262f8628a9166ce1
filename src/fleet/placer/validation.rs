//! What a fleet refuses to run, beyond what a single host refuses.

use std::collections::{BTreeMap, BTreeSet};

use super::Placer;
use super::records::WorkloadRecord;
use super::rules::written_by;
use crate::model::Subject;
use crate::model::fleet::Revision;
use crate::spec::{Name, OnHostLost, Problem, Stack, ValidationContext, VolumeSource, Workload};

/// etcd takes a request of 1.5 MiB by default.
const REVISION_BYTES_MAX: usize = 1 << 20;

impl Placer {
    /// Checks the stacks against each other and against what stays in the fleet.
    pub(super) fn check_stacks(&self, stacks: &[Stack], pruned: &BTreeSet<Name>) -> Vec<Problem> {
        let given: BTreeSet<_> = stacks.iter().flat_map(Stack::workloads).map(|(name, _)| name).collect();
        let staying = self
            .stored
            .workloads
            .values()
            .filter(|it| !it.is_removed && !given.contains(&it.name) && !pruned.contains(&it.name));
        let specs = staying.clone().map(|it| (&it.name, &self.revision(&it.target).spec)).collect();
        let mut problems = Stack::check(stacks, &ValidationContext::Exactly(specs, BTreeMap::new()));
        for stack in stacks {
            let mut found = stack.check_plain_names();
            found.extend(self.check_stack_name(stack));
            for (name, spec) in stack.workloads() {
                found.extend(self.check_workload(stack, name, &spec).into_iter().map(|it| it.under(&spec.field(name))));
            }
            for other in staying.clone().filter(|other| other.stack != stack.name) {
                for volume in
                    self.revision(&other.target).volumes.keys().filter(|name| stack.volumes.contains_key(*name))
                {
                    found.push(Problem::new(
                        format!("volumes.{volume}"),
                        format!("this name belongs to stack {}; rename it", other.stack),
                    ));
                }
            }
            problems.extend(found.into_iter().map(|problem| problem.in_file(stack.file.as_deref())));
        }
        problems.extend(self.check_needed(pruned, staying));
        problems
    }

    /// Objects if one of the workloads that stay needs one of those that go.
    pub(super) fn check_needed<'a>(
        &self,
        going: &BTreeSet<Name>,
        mut staying: impl Iterator<Item = &'a WorkloadRecord>,
    ) -> Option<Problem> {
        staying.find_map(|other| {
            let revision = self.revision(&other.target);
            let drivers = self.daemons_needed_by(revision).into_iter().map(|daemon| &daemon.name);
            let needed = revision.spec.needs().iter().chain(drivers).find(|name| going.contains(*name))?;
            Some(Problem::new("", format!("{needed} is needed by {}; remove that too", other.label())))
        })
    }

    fn check_stack_name(&self, stack: &Stack) -> Option<Problem> {
        let name = &stack.name;
        if name.as_str() == Stack::OF_ECS {
            return Some(Problem::new("name", "this name is kept for the ECS API; choose another"));
        }
        let (source, owner) = (stack.source.as_ref()?, self.stored.stacks.get(name)?.folder.as_ref()?);
        let message =
            format!("this file has no name, and {name} is the stack that was applied from {owner}; add `name:`");
        (!source.is_named && *owner != source.folder).then(|| Problem::new("name", message))
    }

    fn check_workload(&self, stack: &Stack, name: &Name, spec: &Workload) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(old) = self.stored.workloads.get(name) {
            if old.stack != stack.name || Subject::from(old.kind) != Subject::of(spec) {
                let message = format!(
                    "the fleet has a {} of this name in stack {}; rename this, or remove that first",
                    old.kind, old.stack
                );
                problems.push(Problem::new("", message));
            }
            problems.extend(self.check_count(old, spec));
        }
        let task = spec.task();
        for volume in &task.volumes {
            if let VolumeSource::Beside { path, .. } = &volume.source
                && !task.read_only_files().any(|(copied, _)| copied == path)
            {
                let message = format!(
                    "volume {}: only a file that is mounted read-only is sent to other hosts; \
                     give an absolute path that each host has",
                    volume.name
                );
                problems.push(Problem::new("task", message));
            }
        }
        for bound in spec.volumes().values() {
            match stack.volumes.get(bound) {
                None => problems.push(Problem::new(
                    "volumes",
                    format!("in a fleet, volume {bound} must be in this stack; move it here"),
                )),
                Some(volume)
                    if spec.placement().on_host_lost == Some(OnHostLost::Replace)
                        && (volume.id.is_none() || volume.needs_claim()) =>
                {
                    problems.push(Problem::new(
                        "onHostLost",
                        format!(
                            "volume {bound} can be on only one host, so this would give it two writers; leave it out"
                        ),
                    ));
                }
                Some(_) => {}
            }
        }
        problems
    }

    /// Objects if a service of one task that writes data would get more, which would each have other data.
    fn check_count(&self, old: &WorkloadRecord, new: &Workload) -> Option<Problem> {
        let before = &self.revision(&old.target).spec;
        let data = written_by(new).shared_with(&written_by(before))?;
        let is_claimed = self.stored.claims.contains_key(&format!("{data} of stack {}", old.stack));
        let message = format!(
            "its one task writes to {data}, which the others would not share; keep it at 1, or add `update: overlap`"
        );
        (is_claimed && old.count <= 1 && new.count() > 1 && !new.overlaps()).then(|| Problem::new("count", message))
    }
}

pub fn check_size(revision: &Revision) -> Option<Problem> {
    let message = "with its files, this is over a fleet's limit of 1 MiB as stored; put the large files in an image";
    serde_json::to_vec(revision)
        .is_ok_and(|json| json.len() > REVISION_BYTES_MAX)
        .then(|| Problem::new("task", message))
}
