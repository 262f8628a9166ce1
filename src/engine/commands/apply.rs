//! `apply`: checks some stacks against the host, and records their daemons, services, jobs and volumes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::copies::{self, Named};
use super::releases::{self, Origin};
use super::shared_volumes::SharedVolumes;
use super::{changes, drain, feasibility, fleet, restart, revise, roles, secrets, stacks, stop, volume};
use crate::base::clock::Now;
use crate::base::text::listed;
use crate::engine::controllers;
use crate::engine::policy::{pins, volumes, workload_status, writers};
use crate::engine::state::{RequestFacts, State, WorkloadRecord};
use crate::model::{Apply, ApplyResult, ApplySource, Change, ChangeKind, DrainCause, Kind, ReleaseCause, RequestError};
use crate::spec::{Name, Pins, Problem, Problems, Stack, ValidationContext, differences};

/// A workload as a request has it, with the stack that it comes from.
struct Wanted<'a> {
    stack: &'a Stack,
    workload: WorkloadRecord,
}

impl Wanted<'_> {
    /// Adds the file and the field of this workload to a problem.
    fn locate(&self, problem: Problem) -> Problem {
        problem.under(&self.workload.spec().field(&self.workload.name)).in_file(self.stack.file.as_deref())
    }
}

pub fn apply(
    state: &mut State,
    now: Now,
    mut request: Apply,
    facts: &RequestFacts,
) -> Result<ApplyResult, RequestError> {
    state.record_mount_facts(facts);
    let mut problems = Vec::new();
    for stack in &mut request.stacks {
        problems.extend(stacks::name_after_its_file(state, stack));
        problems.extend(stack.check_plain_names().into_iter().map(|problem| problem.in_file(stack.file.as_deref())));
    }
    let mut to_apply = request.stacks.clone();
    if request.source == ApplySource::Startup {
        to_apply.retain(|stack| !stacks::is_up_to_date(state, stack));
    }
    problems.extend(to_apply.iter().filter_map(|stack| stacks::check_name(state, stack)));
    problems.extend(to_apply.iter().flat_map(|stack| fleet::check_owner(state, &request, stack)));
    Problems::fail_if_any(problems)?;

    let named = copies::assign_names(state, &to_apply);
    let role_notes = roles::adopt(state, &named.stacks);
    let before = state.clone();
    let changes = apply_stacks(state, now, &request, &named, facts)?;
    let mut result = ApplyResult { changes, notes: role_notes, ..ApplyResult::default() };
    for stack in &named.stacks {
        let series = releases::series(stack);
        let number = before.next_release(&series);
        if releases::record(state, now, &series, number, &origin(&request, stack)) {
            result.releases.insert(series, number);
        }
        if !matches!(request.source, ApplySource::Rollback(_)) {
            copies::record_sharing(state, &stack.name, &named.shared);
        }
        result.notes.extend(copies::restart_for_new_names(state, now, &stack.name)?);
    }
    for change in &mut result.changes {
        changes::explain(&before, state, change, request.show_values);
        secrets::explain(&before, state, change, &facts.secrets);
        result.notes.extend(changes::notes_on_pins(state, change, &request.source, facts));
    }
    result.notes.extend(secrets::notes(&before, state, &request, &result.changes, &facts.secrets));
    result.notes.extend(fleet::notes_on_placement(&request));
    result.changes.extend(named.shared);
    result.notes.extend(stacks::record_sources(state, &request, &to_apply));
    Ok(result)
}

fn origin<'a>(request: &'a Apply, stack: &Stack) -> Origin<'a> {
    let by = request.by.as_deref();
    let origin = match request.source {
        ApplySource::Rollback(number) => Origin { restores: Some(number), ..Origin::new(ReleaseCause::Rollback, by) },
        ApplySource::Startup => Origin::new(ReleaseCause::Apply, Some("agent")),
        ApplySource::Ecs { .. } => Origin::new(ReleaseCause::Apply, Some(Stack::OF_ECS)),
        ApplySource::Fleet { .. } => Origin::new(ReleaseCause::Apply, Some("fleet")),
        ApplySource::Client | ApplySource::Up | ApplySource::Reload => Origin::new(ReleaseCause::Apply, by),
    };
    Origin { is_copy: stack.is_copy, ..origin }
}

/// Applies the stacks of the request that are not skipped.
fn apply_stacks(
    state: &mut State,
    now: Now,
    request: &Apply,
    named: &Named,
    facts: &RequestFacts,
) -> Result<Vec<Change>, RequestError> {
    let stacks = &named.stacks;
    let wanted = wanted_workloads(state, request, named, facts);
    let mut dropped = dropped_workloads(state, request, stacks, &wanted);
    // A daemon that another stack lists too is that stack's from now on.
    dropped.retain(|old| !copies::hand_over(state, now, &old.name));
    validate(state, request, stacks, &wanted, &dropped, facts)?;
    if request.source == ApplySource::Up {
        drain::resume(state, DrainCause::Interrupt);
    }
    if state.is_draining() {
        return Err(RequestError::Drained);
    }

    let states: BTreeMap<_, _> = workload_status::all(state).into_iter().map(|each| (each.name, each.state)).collect();
    let mut volume_changes = Vec::new();
    for stack in stacks {
        volume_changes.extend(volume::apply_volumes(state, stack)?);
    }
    let mut changes = Vec::new();
    for Wanted { workload, .. } in &wanted {
        let change = revise::record(state, now, &request.source, workload, states.get(&workload.name).copied());
        changes.push(change.of(workload.kind(), &workload.name));
        if matches!(request.source, ApplySource::Ecs { restarts: true, .. }) {
            restart::restart_workload(state, now, &workload.name)?;
            restart::repin(state, &workload.name, workload.status.release, workload.status.pins.clone());
        }
    }
    if secrets::rolls_users(&request.source) {
        // Whether a task can run beside its replacement depends on the others, so this waits until all are on record.
        for (Wanted { workload, .. }, change) in wanted.iter().zip(&mut changes) {
            secrets::roll_user(state, now, change, workload.status.release, &facts.secrets)?;
        }
    }
    if request.prune {
        stop::prune(state, &request.stacks, &dropped)?;
    }

    // The runs that this apply scales down or removes must be leaving by now, since what they free counts as available.
    controllers::reconcile_workloads(state, now);
    Problems::fail_if_any(check_outcome(state, stacks, &wanted, &changes))?;

    let of_dropped = if request.prune { ChangeKind::Pruned } else { ChangeKind::Left };
    changes.extend(dropped.iter().map(|old| of_dropped.of(old.kind(), &old.name)));
    changes.extend(volume_changes);
    Ok(changes)
}

/// Checks what can be judged only once every workload is on record.
fn check_outcome(state: &State, stacks: &[Stack], wanted: &[Wanted<'_>], changes: &[Change]) -> Vec<Problem> {
    let is_copy = |name: &Name| {
        let was_a_copy = state.releases().latest(name).is_some_and(|latest| latest.is_copy);
        was_a_copy || stacks.iter().any(|stack| stack.name == *name && stack.is_copy)
    };
    let mut problems = Vec::new();
    for (wanted, change) in wanted.iter().zip(changes).filter(|(_, change)| change.change != ChangeKind::Unchanged) {
        let workload = &state.workloads()[&change.name];
        let problem = copies::check_own_data(state, workload, is_copy).or_else(|| feasibility::check(state, workload));
        problems.extend(problem.map(|problem| wanted.locate(problem)));
    }
    problems
}

fn wanted_workloads<'a>(state: &State, request: &Apply, named: &'a Named, facts: &RequestFacts) -> Vec<Wanted<'a>> {
    let specs: BTreeMap<_, _> = named.stacks.iter().flat_map(Stack::workloads).collect();
    let others =
        state.workloads().values().filter(|other| !specs.contains_key(&other.name) && !other.is_being_removed());
    let writable_paths = pins::writable_paths(state, specs.values().chain(others.map(|other| other.spec())));
    let mut wanted = Vec::new();
    for stack in &named.stacks {
        let series = releases::series(stack);
        let release = state.next_release(&series);
        for (name, spec) in stack.workloads() {
            let mut workload = WorkloadRecord::new(name.clone(), stack.name.clone(), spec);
            workload.desired.is_from_directory = request.source.is_stacks_directory();
            workload.desired.predecessors = writers::predecessors(state, stack, &workload);
            workload.desired.host_wide_aliases = named.host_wide_aliases(name, workload.spec());
            workload.status.release = release;
            let available = facts.pins_of_workloads.get(name).unwrap_or(&facts.pins);
            workload.status.pins = Arc::new(pins::select(workload.spec().task(), available, &writable_paths));
            match &request.source {
                ApplySource::Ecs { annotation, .. } => {
                    workload.desired.annotation = annotation.clone();
                    workload.status.pins = Arc::new(Pins { pulls_first: true, ..Pins::default() });
                }
                ApplySource::Rollback(number) => {
                    let mut members = state.releases().get(&series, *number).into_iter().flat_map(|it| &it.members);
                    if let Some((_, member)) = members.find(|(other, _)| other.local() == name.local()) {
                        workload.status.pins = member.pins.clone();
                    }
                    if let Some(old) = state.workload(name) {
                        workload.desired.is_from_directory = old.desired.is_from_directory;
                        workload.desired.annotation = old.desired.annotation.clone();
                    }
                }
                _ => {}
            }
            wanted.push(Wanted { stack, workload });
        }
    }
    wanted
}

fn is_wanted(wanted: &[Wanted<'_>], name: &Name) -> bool {
    wanted.iter().any(|each| each.workload.name == *name)
}

/// The workloads that are no longer in their stack, or whose stack is no longer in the stacks directory.
fn dropped_workloads(
    state: &State,
    request: &Apply,
    stacks: &[Stack],
    wanted: &[Wanted<'_>],
) -> Vec<Arc<WorkloadRecord>> {
    let mut dropped = Vec::new();
    for old in state.workloads().values() {
        let has_its_stack = |stacks: &[Stack]| stacks.iter().any(|stack| releases::series(stack) == old.series());
        let is_file_gone =
            request.source.is_stacks_directory() && old.desired.is_from_directory && !has_its_stack(&request.stacks);
        let is_kept = matches!(&request.source, ApplySource::Fleet { keeps, .. } if keeps.contains(&old.name));
        if (has_its_stack(stacks) || is_file_gone) && !is_wanted(wanted, &old.name) && !is_kept {
            dropped.push(old.clone());
        }
    }
    dropped
}

/// Checks the stacks against each other and against what stays on the host, and reports every problem at once.
fn validate(
    state: &State,
    request: &Apply,
    stacks: &[Stack],
    wanted: &[Wanted<'_>],
    dropped: &[Arc<WorkloadRecord>],
    facts: &RequestFacts,
) -> Result<(), Problems> {
    let is_pruned = |name: &Name| request.prune && dropped.iter().any(|old| old.name == *name);
    let staying = state
        .workloads()
        .iter()
        .filter(|(name, old)| !is_wanted(wanted, name) && !old.is_being_removed() && !is_pruned(name))
        .map(|(name, old)| (name, old.spec()));
    let all = staying.clone().chain(wanted.iter().map(|each| (&each.workload.name, each.workload.spec())));
    let mut problems = Stack::check(stacks, &ValidationContext::Exactly(staying.collect(), volumes::available(state)));

    let ingress = &state.host_info().ingress;
    for each in wanted {
        let spec = each.workload.spec();
        let mut of_settings = ingress.config.check(spec, all.clone());
        // Only the leader orders a fleet's certificates.
        if !request.source.is_fleet() {
            of_settings.splice(..0, ingress.acme.check(spec));
        }
        problems.extend(of_settings.into_iter().map(|problem| each.locate(problem)));
        problems
            .extend(state.host_info().roles.check_task(spec.task()).map(|problem| each.locate(problem.under("task"))));
        if let Some(message) = name_conflict(state, &each.workload).or_else(|| alias_conflict(state, &each.workload)) {
            problems.push(each.locate(Problem::new("", message)));
        }
    }
    let mut shared_volumes = SharedVolumes::of(state, facts);
    for each in wanted {
        let earlier = state.workload(&each.workload.name).map(|old| &**old.spec().task());
        for problem in shared_volumes.check(each.workload.spec().task(), earlier) {
            problems.push(each.locate(problem.under("task")));
        }
        problems.extend(writers::check_count(state, &each.workload).map(|problem| each.locate(problem)));
    }
    for stack in stacks {
        if stack.name.as_str() == Stack::OF_ECS
            && !matches!(request.source, ApplySource::Ecs { .. } | ApplySource::Rollback(_))
        {
            let problem = Problem::new("name", "this name is kept for the ECS API; choose another");
            problems.push(problem.in_file(stack.file.as_deref()));
        }
    }
    Problems::fail_if_any(problems)
}

/// Says why the workload cannot have its name, if a volume or another workload has it.
fn name_conflict(state: &State, new: &WorkloadRecord) -> Option<String> {
    let name = &new.name;
    if state.volumes().contains_key(name) {
        return Some(format!("{name} is a volume on this host; rename it"));
    }
    let old = state.workload(name)?;
    let fix = format!("rename it, or run `longshore remove {}` first", name.in_stack(&old.stack));
    if old.stack != new.stack && old.kind() == Kind::Daemon && new.kind() == Kind::Daemon {
        let fields = listed(
            differences(&old.spec().daemon(), &new.spec().daemon(), false).iter().take(5).map(|each| &each.field),
        );
        Some(format!(
            "stack {} has a daemon {name} that differs in {fields}, and a daemon serves the whole host; make the two \
             identical, or rename this one",
            old.stack
        ))
    } else if old.stack != new.stack {
        Some(format!("the name {name} belongs to stack {}; {fix}", old.stack))
    } else if old.kind() != new.kind() {
        Some(format!("{name} is a {} on this host; {fix}", old.kind()))
    } else {
        None
    }
}

/// Objects if a service of the ECS API has an alias that leads elsewhere already. A stack's own tasks would find the
/// stack's own service by it, but that API's services are no such group.
fn alias_conflict(state: &State, new: &WorkloadRecord) -> Option<String> {
    let mut aliases = new.spec().task().aliases.iter().filter(|_| new.stack.as_str() == Stack::OF_ECS);
    aliases.find_map(|alias| {
        let mut others = state.workloads().values().filter(|other| other.name != new.name && !other.is_being_removed());
        let owner =
            others.find(|other| other.name.as_str() == alias || other.desired.host_wide_aliases.contains(alias))?;
        Some(format!("the name {alias} leads to {} already; choose another", owner.label()))
    })
}
