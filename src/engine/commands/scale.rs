//! `scale`: sets the counts of services, and changes nothing else about them.

use std::collections::BTreeMap;

use super::releases::{self, Origin};
use super::{changes, feasibility};
use crate::base::clock::Now;
use crate::engine::controllers;
use crate::engine::policy::selector::{self, Purpose};
use crate::engine::policy::{fleet, volumes, writers};
use crate::engine::state::{State, WorkloadRecord};
use crate::model::{ApplyResult, ChangeKind, Kind, ReleaseCause, RequestError, Scale};
use crate::spec::{Name, Problem, Problems, Stack, ValidationContext};

pub fn scale(state: &mut State, now: Now, request: &Scale) -> Result<ApplyResult, RequestError> {
    let counts = resolve(state, request)?;
    if state.is_draining() {
        return Err(RequestError::Drained);
    }
    let before = state.clone();
    let mut result = ApplyResult::default();
    for (name, count) in &counts {
        let old = &before.workloads()[name];
        let change = if old.count() == *count { ChangeKind::Unchanged } else { ChangeKind::Changed };
        let new = scaled(old, *count);
        fail_if_any(&new, check(state, &new))?;
        state.put_workload(new);
        result.changes.push(change.of(Kind::Service, name));
    }
    // The tasks that are scaled away must be leaving by now, since what they free counts as available.
    controllers::reconcile_workloads(state, now);
    for change in &mut result.changes {
        let service = state.workloads()[&change.name].clone();
        changes::explain(&before, state, change, false);
        if change.change == ChangeKind::Changed {
            fail_if_any(&service, Vec::from_iter(feasibility::check(state, &service)))?;
            let series = service.series();
            let number = before.next_release(&series);
            let origin = Origin::new(ReleaseCause::Scale, request.by.as_deref());
            if releases::record(state, now, &series, number, &origin) {
                result.releases.insert(series, number);
            }
        }
    }
    Ok(result)
}

fn resolve(state: &State, request: &Scale) -> Result<BTreeMap<Name, u32>, RequestError> {
    let mut counts = BTreeMap::new();
    for (target, count) in &request.counts {
        selector::resolve(state, target, Purpose::Restart)?;
        let workload = selector::named_workload(state, target, Purpose::Restart).and_then(|name| state.workload(&name));
        let service = match workload {
            Some(workload) if workload.kind() == Kind::Service => workload,
            Some(other) => {
                return Err(RequestError::invalid(format!(
                    "{} has one task, and only a service has a count",
                    other.label()
                )));
            }
            None => {
                return Err(RequestError::invalid(format!(
                    "{target:?} is not a service; write NAME=COUNT or STACK/NAME=COUNT"
                )));
            }
        };
        fleet::check_is_local(state, service)?;
        if service.is_being_removed() {
            return Err(RequestError::InUse(format!(
                "{} is being removed; apply its stack to keep it",
                service.label()
            )));
        }
        if counts.insert(service.name.clone(), *count).is_some() {
            return Err(RequestError::invalid(format!("{} is given twice; give it one count", service.label())));
        }
    }
    Ok(counts)
}

/// The service with another count. A rollout that is under way goes on, and keeps that count if it is rolled back.
fn scaled(old: &WorkloadRecord, count: u32) -> WorkloadRecord {
    let mut new = old.clone();
    new.desired.definition_count += u32::from(old.is_rolled_back());
    new.clear_rollback();
    new.desired.spec.set_count(count);
    if let Some(last_stable) = &mut new.status.last_stable {
        last_stable.spec.set_count(count);
    }
    new.desired.revision += u32::from(count != old.count());
    new.desired.had_one_task = count == 0 && (old.count() == 1 || old.desired.had_one_task);
    new
}

/// Holds the new count to the rules that `apply` would. The last stable definition must allow it too.
fn check(state: &State, new: &WorkloadRecord) -> Vec<Problem> {
    let others = state.workloads().iter().filter(|(name, other)| **name != new.name && !other.is_being_removed());
    let others = others.map(|(name, other)| (name, other.spec())).collect();
    let context = ValidationContext::Exactly(others, volumes::available(state));
    let mut problems = Vec::from_iter(writers::check_count(state, new));
    for spec in new.specs() {
        let mut spec = spec.clone();
        spec.needs_mut().clear();
        let mut stack = Stack::empty(new.stack.clone());
        stack.insert(new.name.clone(), spec);
        problems.extend(Stack::check(&[stack], &context));
    }
    problems.dedup();
    problems
}

fn fail_if_any(service: &WorkloadRecord, problems: Vec<Problem>) -> Result<(), Problems> {
    let about = |problem: Problem| Problem::new(service.name.as_str(), problem.message);
    Problems::fail_if_any(problems.into_iter().map(about).collect())
}
