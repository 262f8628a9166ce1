//! Admits pending runs: first to pull their images, and then to run. Daemons go first, and then tasks, oldest first.
//!
//! A run is admitted only while no other run in its slot is live, except one that it is allowed to replace by starting
//! first. That one rule is why nothing is ever doubled.
//!
//! Smaller tasks may overtake a task that does not fit, so that it blocks nobody. If it would fit but for the tasks
//! that overtook it, it claims the resources that it needs, so that it does not starve. Those tasks may never end, so
//! after 10 s, 20 s, 40 s and so on, the tasks that are waiting by then may ignore the claim.

use std::sync::Arc;
use std::time::Duration;

use crate::base::clock::{Moment, Now};
use crate::engine::policy::capacity::{self, Reservations};
use crate::engine::policy::dependencies::{self, DependencyStatus};
use crate::engine::policy::replacement::Surge;
use crate::engine::policy::{allocation, fleet, volumes, writers};
use crate::engine::state::{Index, Label, Network, Shortage, State, TrackedRun, Wait};
use crate::model::{DesiredState, Stage};
use crate::spec::Resources;

/// How long tasks hold back for a daemon that they do not need, so that the daemon is still the first to start.
const DAEMON_HEAD_START: Duration = Duration::from_secs(2);
/// During a drain a daemon backs off no longer than this, because tasks are waiting to hand it their last lines.
const DRAIN_BACKOFF_MAX: Duration = Duration::from_secs(1);
const FIRST_CLAIM_LIFT: Duration = Duration::from_secs(10);

/// The resources that a task keeps free for itself after younger tasks have overtaken it.
struct Claim {
    task: Label,
    resources: Resources,
    /// Tasks that were already waiting at this moment are not bound by the claim.
    lifted_at: Option<Moment>,
}

/// Sets the wait of every pending run, or admits it.
pub fn admit(state: &mut State, now: Now) {
    let mut prepared = Vec::new();
    for mut run in state.runs().copy_of(&Index::Pending) {
        if *run.desired() == DesiredState::Wait {
            end_backoff(state, now, &run);
            run = Arc::new(state.runs().get(run.id()).expect("a pending run stays on record").clone());
        } else if !run.is_prepared() {
            show_wait(state, &run, None);
        }
        if run.is_prepared() {
            prepared.push(run);
        }
    }
    let (daemons, tasks): (Vec<_>, Vec<_>) = prepared.into_iter().partition(|run| run.is_daemon());
    if daemons.is_empty() && tasks.is_empty() {
        return;
    }
    // A container that joined the network while that is being removed might find it gone when it starts.
    if !state.orphan_check().has_passed() || state.network() == Network::Removing {
        let wait = state.orphan_check().error().map(|error| Wait::Orphans(error.into()));
        for run in daemons.iter().chain(&tasks) {
            show_wait(state, run, wait.clone());
        }
        return;
    }
    let dependencies = DependencyStatus::of(state);
    for daemon in &daemons {
        admit_daemon(state, now, daemon, &dependencies);
    }
    if !tasks.is_empty() {
        admit_tasks(state, now, tasks, &dependencies);
    }
}

fn show_wait(state: &mut State, run: &TrackedRun, wait: Option<Wait>) {
    if run.wait != wait {
        state.set_wait(run.id(), wait);
    }
}

/// Lets a run pull its images once its back-off is over.
fn end_backoff(state: &mut State, now: Now, run: &TrackedRun) {
    let mut until = run.record.not_before;
    if state.is_draining() {
        until = until.min(run.record.since + DRAIN_BACKOFF_MAX);
    }
    if state.due_or_wake_at(now, until) {
        show_wait(state, run, None);
        state.set_desired(now, run.id(), DesiredState::Prepare);
    } else {
        let last_failure = run.record.history.last_failure.clone();
        show_wait(state, run, Some(Wait::Backoff { last_failure, until: now.wall_at(until) }));
    }
}

fn admit_daemon(state: &mut State, now: Now, daemon: &TrackedRun, dependencies: &DependencyStatus) {
    let wait = wait_for_turn(state, daemon, dependencies, may_start_first(state, daemon)).or_else(|| {
        // A daemon's resources are reserved for it. They are short only if the capacity has shrunk, or if their last
        // holder has yet to exit.
        let mut in_use = Reservations::default().with_runs(state.runs().indexed(&Index::Reserving));
        let shortage = capacity::find_shortage(state.host_info().capacity, &in_use.total, &daemon.resources)?;
        Some(wait_for_capacity(state, daemon, shortage, &mut in_use))
    });
    admit_unless(state, now, daemon, wait);
}

/// Whether a daemon with `update: overlap` may start beside its one outdated run.
fn may_start_first(state: &State, new: &TrackedRun) -> bool {
    let Some(daemon) = state.workload_of(new) else { return false };
    // Proxies that have handed over may keep their connections for an hour, and hold up no successor.
    let has_handed_over = |run: &TrackedRun| run.is_system() && run.is_leaving();
    let runs = state.runs().of_workload(&daemon.name);
    let live: Vec<_> = runs.filter(|run| run.is_live() && !has_handed_over(run)).collect();
    if daemon.is_system() && daemon.spec().overlaps() && live.is_empty() {
        return true;
    }
    daemon.spec().overlaps()
        && matches!(live[..], [old] if !daemon.is_current(old))
        && !dependencies::are_daemons_frozen(state)
}

/// Goes through the prepared tasks, and through the live ones that reserve anything, oldest first.
fn admit_tasks(state: &mut State, now: Now, prepared: Vec<Arc<TrackedRun>>, dependencies: &DependencyStatus) {
    let host_capacity = state.host_info().capacity;
    let head_start = daemon_head_start(state, now);
    let boot_wait = fleet::boot_wait(state, now);
    let mut surge = Surge::of(state);
    let mut reserved = capacity::reserved_by_daemons(state);
    // What the daemons and the tasks that are older than the one at hand have reserved.
    let mut reserved_by_older = reserved.total.clone();
    reserved = reserved.with_runs(capacity::reserving_tasks(state));
    let mut claim: Option<Claim> = None;

    let live = state.runs().copy_of(&Index::Reserving).into_iter().filter(|run| !run.is_daemon());
    for task in itertools::merge_join_by(live, prepared, |live, new| live.record.seq <= new.record.seq) {
        let task = task.into_inner();
        if !task.is_live() {
            let mut wait = wait_for_turn(state, &task, dependencies, surge.allows(&task))
                .or_else(|| surge.is_at_maximum(&task).then_some(Wait::Predecessor))
                .or_else(|| fleet::wait_of(state, &task, boot_wait))
                .or_else(|| volumes::find_conflict(state, &task))
                .or_else(|| head_start.clone());
            if wait.is_none() {
                if let Some(shortage) = capacity::find_shortage(host_capacity, &reserved.total, &task.resources) {
                    wait = Some(wait_for_capacity(state, &task, shortage, &mut reserved));
                    let was_overtaken =
                        || capacity::find_shortage(host_capacity, &reserved_by_older, &task.resources).is_none();
                    if claim.is_none() && was_overtaken() {
                        claim = Some(make_claim(state, now, &task));
                    }
                } else if let Some(claim) = &claim {
                    wait = wait_for_claim(state, &task, claim, &reserved.total);
                }
            }
            if !admit_unless(state, now, &task, wait) {
                continue;
            }
            surge.take(&task);
            reserved.add(task.label(), &task.resources);
        }
        reserved_by_older.add(&task.resources);
    }
}

/// Admits the run unless it has this or anything else to wait for. Returns whether it did.
fn admit_unless(state: &mut State, now: Now, run: &TrackedRun, wait: Option<Wait>) -> bool {
    let outcome = match wait.or_else(|| writers::find_other_writer(state, run)) {
        Some(wait) => Err(wait),
        None => allocation::allocate(state, run),
    };
    match outcome {
        Ok(allocated) => {
            state.admit_run(now, run, allocated);
            true
        }
        Err(wait) => {
            show_wait(state, run, Some(wait));
            false
        }
    }
}

/// Holds a run back while one of its needs is not ready, or while its slot has a live run that it may not overlap.
fn wait_for_turn(state: &State, run: &TrackedRun, dependencies: &DependencyStatus, may_overlap: bool) -> Option<Wait> {
    if let Some(wait) = dependencies.wait_of(run) {
        return Some(wait);
    }
    (!may_overlap && is_slot_occupied(state, run)).then_some(Wait::Predecessor)
}

fn is_slot_occupied(state: &State, run: &TrackedRun) -> bool {
    !run.is_one_off() && state.runs().slot(run.name(), run.record.replica).any(TrackedRun::is_live)
}

fn wait_for_capacity(state: &State, run: &TrackedRun, shortage: Shortage, reserved: &mut Reservations) -> Wait {
    // A host whose GPUs are turned off also has too few of them, and the capability is the more useful reason.
    match allocation::check_capabilities(state, &run.assignment().task, None) {
        Err(unsupported) => Wait::Unsupported(unsupported),
        Ok(()) => Wait::Capacity { shortage, holders: reserved.holders_of(shortage) },
    }
}

fn make_claim(state: &mut State, now: Now, task: &TrackedRun) -> Claim {
    let mut lifted_at = None;
    let mut span = FIRST_CLAIM_LIFT;
    while state.due_or_wake_at(now, task.record.since + span) {
        lifted_at = Some(task.record.since + span);
        span *= 2;
    }
    Claim { task: task.label(), resources: task.resources.clone(), lifted_at }
}

/// Holds back a task that fits, but not beside what an older task has claimed.
fn wait_for_claim(state: &State, task: &TrackedRun, claim: &Claim, reserved: &Resources) -> Option<Wait> {
    if claim.lifted_at.is_some_and(|lifted_at| task.record.since <= lifted_at) {
        return None;
    }
    let mut with_claim = reserved.clone();
    with_claim.add(&claim.resources);
    let shortage = capacity::find_shortage(state.host_info().capacity, &with_claim, &task.resources)?;
    Some(Wait::ReservedFor { shortage, task: claim.task.clone() })
}

/// Holds every task back for a moment if a daemon that has not failed is about to start.
fn daemon_head_start(state: &mut State, now: Now) -> Option<Wait> {
    let is_about_to_start = |daemon: &&TrackedRun| {
        let is_next = daemon.is_live() || (daemon.is_pending() && !is_slot_occupied(state, daemon));
        is_next && daemon.record.history.failures == 0 && daemon.report.stage < Stage::Running
    };
    let latest = state.runs().indexed(&Index::Daemons).filter(is_about_to_start).max_by_key(|run| run.record.since)?;
    let daemon = latest.label();
    let until = latest.record.since + DAEMON_HEAD_START;
    if state.due_or_wake_at(now, until) {
        None
    } else {
        Some(Wait::DaemonHeadStart { daemon, until: now.wall_at(until) })
    }
}
