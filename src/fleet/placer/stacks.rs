//! `apply`, `scale`, `rollback` and `remove` for a fleet. Each records what is wanted, and the next step acts on that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::images::Pinned;
use super::records::{ImageRecord, WorkloadRecord};
use super::releases::Origin;

use super::Placer;
use super::rules::is_once_job;
use super::validation::check_size;
use crate::base::text::suggestion;
use crate::model::api_v1::{ApplyRequest, RollbackRequest, ScaleRequest};
use crate::model::fleet::{ECS_STACK_PREFIX, EcsApply, FleetApply, Revision};
use crate::model::{
    ApplyResult, Change, ChangeKind, FileCopy, Kind, ReleaseCause, ReleaseNumber, ReleaseState, RequestError, Selection,
};
use crate::spec::{Image, Name, Problem, Problems, Stack, Workload, digest_of};

/// The label that makes a changed secret into a changed definition, so that `apply` rolls the tasks that have it.
const SECRETS_LABEL: &str = "fleet.longshore.secrets";

/// A workload as a request wants it.
pub struct Wanted {
    pub name: Name,
    pub revision: Revision,
    pub count: u32,
}

/// A request, once it has been checked.
struct Plan {
    ecs: Option<EcsApply>,
    stacks: Vec<(Name, Vec<Wanted>)>,
    prune: bool,
    is_dry_run: bool,
    shows_values: bool,
}

/// Turns workloads back into a stack, so that the rules of a stack can be checked.
fn stack_of(name: &Name, wanted: &[Wanted]) -> Stack {
    let mut stack = Stack::empty(name.clone());
    for Wanted { name, revision, count } in wanted {
        let mut spec = revision.spec.clone();
        spec.set_count(*count);
        stack.insert(name.clone(), spec);
        stack.volumes.extend(revision.volumes.clone());
    }
    stack
}

impl Placer {
    pub(super) fn apply(
        &mut self,
        FleetApply { request, files, images, ecs }: FleetApply,
        by: String,
    ) -> Result<ApplyResult, RequestError> {
        let ApplyRequest { stacks, prune, dry_run, show_values, from_directory, .. } = request;
        if from_directory {
            return Err(RequestError::invalid("a fleet has no stacks directory; use `longshore apply --fleet`"));
        }
        let mut plan = Plan { ecs, stacks: Vec::new(), prune, is_dry_run: dry_run, shows_values: show_values };
        let Pinned { records: images, mut problems, mut notes } = self.pin_images(images);
        for stack in &stacks {
            if stack.name.as_str().starts_with(ECS_STACK_PREFIX) && plan.ecs.is_none() {
                let message =
                    format!("names that begin with {ECS_STACK_PREFIX} are kept for the ECS API; choose another");
                problems.push(Problem::new("name", message).in_file(stack.file.as_deref()));
            }
            let wanted: Vec<_> =
                stack.workloads().map(|(name, spec)| self.wanted(stack, name, spec, &files, &images)).collect();
            for Wanted { name, revision, .. } in &wanted {
                problems.extend(
                    check_size(revision).map(|it| it.under(&revision.spec.field(name)).in_file(stack.file.as_deref())),
                );
            }
            let unused =
                stack.volumes.keys().filter(|name| !wanted.iter().any(|it| it.revision.volumes.contains_key(*name)));
            notes.extend(unused.map(|name| format!("note: no host gets volume {name} until something binds it")));
            notes.extend(
                stack
                    .source
                    .iter()
                    .filter(|_| !self.stored.stacks.contains_key(&stack.name))
                    .flat_map(|it| it.notes.clone()),
            );
            plan.stacks.push((stack.name.clone(), wanted));
        }
        problems.extend(self.check_stacks(&stacks, &self.pruned_by(&plan)));
        Problems::fail_if_any(problems)?;

        for (name, record) in images.into_iter().filter(|_| !dry_run) {
            self.stored.images.put(name, record);
        }
        let mut result = self.carry_out(plan, &Origin { cause: ReleaseCause::Apply, by, restores: None });
        for stack in stacks.iter().filter(|_| !dry_run) {
            if let Some((source, mut record)) = stack.source.as_ref().zip(self.stored.stacks.get(&stack.name).cloned())
            {
                record.folder = Some(source.folder.clone());
                self.stored.stacks.put(stack.name.clone(), record);
            }
        }
        result.notes.extend(notes);
        Ok(result)
    }

    fn wanted(
        &self,
        stack: &Stack,
        name: &Name,
        mut spec: Workload,
        files: &BTreeMap<String, FileCopy>,
        images: &BTreeMap<Image, ImageRecord>,
    ) -> Wanted {
        let pinned =
            |name: &Image| Some((name.clone(), images.get(name).or(self.stored.images.get(name))?.pinned.clone()));
        let count = spec.count();
        spec.set_count(0);
        let paths = spec.task().read_only_files().chain(spec.task().local_environment_files());
        let mut revision = Revision {
            volumes: spec
                .volumes()
                .values()
                .filter_map(|name| Some((name.clone(), stack.volumes.get(name)?.clone())))
                .collect(),
            files: paths.filter_map(|(path, _)| Some((path.clone(), files.get(path)?.clone()))).collect(),
            images: spec.task().images().filter_map(pinned).collect(),
            release: ReleaseNumber::FIRST,
            spec,
        };
        // A job reads its secrets at each run, and one that has succeeded must not run again for a new value.
        if Kind::of(&revision.spec) != Kind::Job {
            let names = revision.spec.task().secret_references().map(Revision::secret_name);
            let versions = names.filter_map(|name| Some((self.stored.secrets.get(&name)?.version, name)));
            let changed: BTreeSet<_> = versions.filter(|(version, _)| *version > 1).collect();
            if let Some(container) = Arc::make_mut(revision.spec.task_mut()).containers.first_mut() {
                let label = (SECRETS_LABEL.to_owned(), digest_of(&changed)[..12].to_owned());
                container.docker_labels.extend((!changed.is_empty()).then_some(label));
            }
        }
        Wanted { name: name.clone(), revision, count }
    }

    /// The workloads that the plan's stacks have, and that the plan leaves out.
    fn dropped_by<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a WorkloadRecord> {
        self.stored.workloads.values().filter(|old| {
            let stack = plan.stacks.iter().find(|(stack, _)| *stack == old.stack);
            !old.is_removed && stack.is_some_and(|(_, wanted)| !wanted.iter().any(|it| it.name == old.name))
        })
    }

    fn pruned_by(&self, plan: &Plan) -> BTreeSet<Name> {
        self.dropped_by(plan).filter(|_| plan.prune).map(|old| old.name.clone()).collect()
    }

    fn carry_out(&mut self, plan: Plan, origin: &Origin) -> ApplyResult {
        let mut result = ApplyResult::default();
        let dropped: Vec<_> = self.dropped_by(&plan).filter(|_| origin.cause != ReleaseCause::Scale).cloned().collect();
        let Plan { ecs, stacks, prune, is_dry_run, shows_values } = plan;
        for (stack, wanted) in stacks {
            let number = self.next_release(&stack);
            let first_change = result.changes.len();
            for wanted in wanted {
                let (record, revision, change) = self.revise(&stack, number, wanted, ecs.as_ref(), shows_values);
                result.changes.push(change);
                if !is_dry_run {
                    self.stored.revisions.put(record.target.clone(), Arc::new(revision));
                    self.unfinished.insert(record.name.clone(), None);
                    self.put_workload(record);
                }
            }
            for old in dropped.iter().filter(|old| old.stack == stack) {
                result
                    .changes
                    .push((if prune { ChangeKind::Pruned } else { ChangeKind::Left }).of(old.kind, &old.name));
                if prune && !is_dry_run {
                    self.put_workload(WorkloadRecord { is_removed: true, ..old.clone() });
                }
            }
            let is_changed = result.changes[first_change..]
                .iter()
                .any(|it| !matches!(it.change, ChangeKind::Unchanged | ChangeKind::Left));
            if is_changed && !is_dry_run {
                self.record_release(&stack, number, origin);
                result.releases.insert(stack, number);
            }
        }
        if !is_dry_run {
            self.has_news = true;
            self.step(self.now);
            let stuck = result.changes.iter().filter_map(|it| Some((it, self.unfinished.get(&it.name)?.as_ref()?)));
            result.notes = stuck.map(|(it, why)| format!("note: {} {}: {why}", it.kind, it.name)).collect();
        }
        result
    }

    /// The record that results from applying `wanted`. An apply is also how a user says "try again".
    fn revise(
        &self,
        stack: &Name,
        release: ReleaseNumber,
        wanted: Wanted,
        ecs: Option<&EcsApply>,
        shows_values: bool,
    ) -> (WorkloadRecord, Revision, Change) {
        let Wanted { name, mut revision, count } = wanted;
        let old = self.stored.workloads.get(&name);
        let before = old.map(|old| self.revision(&old.target));
        let restarts = ecs.is_some_and(|ecs| ecs.restarts);
        // In ECS, only a new deployment takes up a tag that has moved.
        if let Some(before) = before.filter(|it| ecs.is_some() && !restarts && it.spec.task() == revision.spec.task()) {
            revision.images.clone_from(&before.images);
        }
        // A new number is what replaces the tasks, and what makes a job that has failed run again.
        let is_anew = restarts || (is_once_job(&revision.spec) && old.is_some_and(|old| old.failure.is_some()));
        let running = old.into_iter().flat_map(|old| [&old.target].into_iter().chain(&old.stable));
        let same = running.map(|digest| self.revision(digest)).find(|it| !is_anew && it.has_same_tasks(&revision));
        revision.release = same.map_or(release, |same| same.release);
        let (digest, kind) = (revision.digest(), Kind::of(&revision.spec));
        let mut record = old
            .cloned()
            .unwrap_or_else(|| WorkloadRecord::new(name.clone(), stack.clone(), kind, digest.clone(), release));
        let change = match old {
            None => ChangeKind::Created,
            Some(old) if old.target != digest || old.count != count => ChangeKind::Changed,
            Some(old) if old.is_removed || old.failure.is_some() || !old.refused.is_empty() => ChangeKind::Started,
            Some(_) => ChangeKind::Unchanged,
        };
        if record.target != digest {
            (record.target, record.release, record.definition) = (digest, revision.release, record.definition + 1);
        }
        record.annotation = ecs.map(|ecs| ecs.annotation.clone()).or(record.annotation);
        (record.count, record.is_removed, record.rollback, record.failure) = (count, false, None, None);
        record.refused.clear();
        let diff = old.zip(before).map(|(old, before)| {
            super::releases::differences(Some((before, old.count)), (&revision, count), shows_values)
        });
        let change = Change {
            stack: Some(stack.clone()),
            definition: Some(record.definition),
            diff: diff.unwrap_or_default(),
            ..change.of(kind, &name)
        };
        (record, revision, change)
    }

    pub(super) fn scale(&mut self, request: ScaleRequest, by: String) -> Result<ApplyResult, RequestError> {
        let mut stacks = BTreeMap::<_, Vec<_>>::new();
        for (target, count) in request.counts {
            let found = self
                .resolve(&target)?
                .workloads
                .into_iter()
                .exactly_one()
                .ok()
                .and_then(|name| self.stored.workloads.get(&name));
            let Some(service) =
                found.filter(|it| it.kind == Kind::Service && !it.is_removed && target.ends_with(it.name.as_str()))
            else {
                return Err(RequestError::invalid(format!("{target:?} is not a service; write NAME=COUNT")));
            };
            let revision = Revision::clone(self.revision(&service.target));
            stacks.entry(service.stack.clone()).or_default().push(Wanted {
                name: service.name.clone(),
                revision,
                count,
            });
        }
        let plan = Plan {
            ecs: None,
            stacks: stacks.into_iter().collect(),
            prune: false,
            is_dry_run: request.dry_run,
            shows_values: false,
        };
        self.check_and_carry_out(plan, &Origin { cause: ReleaseCause::Scale, by, restores: None })
    }

    pub(super) fn roll_back(&mut self, request: RollbackRequest, by: String) -> Result<ApplyResult, RequestError> {
        let RollbackRequest { stack, to, prune, dry_run, show_values } = request;
        let releases = self.releases_of(&stack)?;
        let release = match to {
            Some(number) => releases.iter().find(|release| release.number == number),
            None => releases.iter().rev().skip(1).find(|release| release.state == ReleaseState::Succeeded),
        };
        let Some(release) = release else {
            return Err(RequestError::NotFound(format!(
                "stack {stack} has no such release; see `longshore history --fleet {stack}`, and choose one with --to"
            )));
        };
        let wanted = |(name, (digest, count)): (&Name, &(_, u32))| Wanted {
            name: name.clone(),
            revision: Revision::clone(self.revision(digest)),
            count: *count,
        };
        let origin = Origin { cause: ReleaseCause::Rollback, by, restores: Some(release.number) };
        let stacks = vec![(stack, release.members.iter().map(wanted).collect())];
        self.check_and_carry_out(
            Plan { ecs: None, stacks, prune, is_dry_run: dry_run, shows_values: show_values },
            &origin,
        )
    }

    fn check_and_carry_out(&mut self, plan: Plan, origin: &Origin) -> Result<ApplyResult, RequestError> {
        let stacks: Vec<_> = plan.stacks.iter().map(|(name, wanted)| stack_of(name, wanted)).collect();
        Problems::fail_if_any(self.check_stacks(&stacks, &self.pruned_by(&plan)))?;
        Ok(self.carry_out(plan, origin))
    }

    pub(super) fn remove(&mut self, targets: &[String]) -> Result<Selection, RequestError> {
        let mut going = BTreeSet::new();
        for target in targets {
            going.extend(self.resolve(target)?.workloads);
        }
        let staying = self.stored.workloads.values().filter(|it| !it.is_removed && !going.contains(&it.name));
        Problems::fail_if_any(Vec::from_iter(self.check_needed(&going, staying)))?;
        for name in &going {
            self.put_workload(WorkloadRecord { is_removed: true, ..self.stored.workloads[name].clone() });
        }
        Ok(Selection { workloads: going.into_iter().collect(), tasks: Vec::new() })
    }

    /// Finds the workloads that `NAME`, `STACK`, `STACK/NAME`, `KIND/NAME` or `stack/STACK` stands for.
    pub(super) fn resolve(&self, target: &str) -> Result<Selection, RequestError> {
        let all = || self.stored.workloads.values();
        let is_named = |it: &&WorkloadRecord| {
            let WorkloadRecord { name, stack, kind, .. } = it;
            [name.to_string(), format!("{stack}/{name}"), format!("{kind}/{name}"), format!("{kind}/{stack}/{name}")]
                .iter()
                .any(|form| form == target)
        };
        let named: Vec<_> = all().filter(is_named).map(|it| it.name.clone()).collect();
        let of_stack: Vec<_> = all()
            .filter(|it| it.stack.as_str() == target.strip_prefix("stack/").unwrap_or(target))
            .map(|it| it.name.clone())
            .collect();
        let workloads = match (named.is_empty(), of_stack.is_empty()) {
            (true, true) => {
                let fix = suggestion(target, all().flat_map(|it| [it.name.as_str(), it.stack.as_str()]));
                let fix = fix.as_deref().unwrap_or("`longshore status --fleet` shows what there is");
                return Err(RequestError::NotFound(format!("the fleet has no stack or workload {target:?}; {fix}")));
            }
            (false, false) if named != of_stack => {
                return Err(RequestError::invalid(format!(
                    "{target:?} is both a stack and a workload; write its kind in front, as in stack/{target}"
                )));
            }
            (true, false) => of_stack,
            (false, _) => named,
        };
        Ok(Selection { workloads, tasks: Vec::new() })
    }
}
