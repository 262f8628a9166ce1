//! What a run needs, and whether that is ready for it. A need only delays a start; it never stops anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{drivers, restart, system};
use crate::engine::state::{Blocked, Index, State, TrackedRun, Wait, WorkloadRecord};
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::model::{Kind, Stage};
use crate::spec::{Graph, Name, reachable};

/// Where each daemon, service and job stands, for the runs that need it.
pub struct DependencyStatus {
    by_name: BTreeMap<Name, Dependency>,
    /// The daemons that a task needs if it names none.
    required: Vec<Name>,
    /// The network daemon, and then the proxy.
    system: [Name; 2],
}

struct Dependency {
    workload: Arc<WorkloadRecord>,
    /// One of its tasks has started.
    has_started: bool,
    /// A task of the definition in force has started.
    has_current_started: bool,
    /// Why no run that needs this may start.
    blocked: Option<Blocked>,
    /// Why a run of a new definition may not start. A stable definition does not wait for this, because its tasks must
    /// be able to restart while a migration is under way or has failed.
    blocked_for_new: Option<Blocked>,
}

impl DependencyStatus {
    pub fn of(state: &State) -> DependencyStatus {
        let by_name = state.workloads().iter().map(|(name, workload)| (name.clone(), dependency(state, workload)));
        let required = state.workloads_of_kind(Kind::Daemon).filter(|daemon| daemon.is_required());
        DependencyStatus {
            by_name: by_name.collect(),
            required: required.map(|daemon| daemon.name.clone()).collect(),
            system: [NETWORK_DAEMON, PROXY_DAEMON].map(system::name),
        }
    }

    /// The first of the run's needs that is not ready for it.
    pub fn wait_of(&self, run: &TrackedRun) -> Option<Wait> {
        // Nothing has shown that the definition of a one-off or of a scheduled job works without what it waits for.
        let own = self.by_name.get(run.name()).filter(|_| !run.is_one_off()).map(|own| &own.workload);
        let is_new = run.assignment().is_scheduled() || own.is_none_or(|own| !own.status.is_stable);
        let required = if needs_all_required(run) { &self.required[..] } else { &[] };
        let [network, proxy] = &self.system;
        let has_ports = run.assignment().workload_ref.as_ref().is_some_and(|workload| !workload.ports.is_empty());
        let system = [run.resolver().map(|_| network), has_ports.then_some(proxy)].into_iter().flatten();
        let system =
            system.filter(|name| self.by_name.get(*name).is_some_and(|it| it.blocked != Some(Blocked::Stopped)));
        for name in system.chain(&run.record.needed_daemons).chain(required).chain(&run.record.needed_workloads) {
            let need = own.map(|own| own.spec().need(name)).unwrap_or_default();
            let Some(dependency) = self.by_name.get(name) else {
                if need.is_optional {
                    continue;
                }
                return Some(Wait::Dependency { name: name.clone(), kind: None, blocked: Blocked::Removed });
            };
            let blocked = match &dependency.blocked_for_new {
                Some(blocked) if is_new => Some(blocked),
                _ => dependency.blocked.as_ref(),
            };
            let has_started = if is_new { dependency.has_current_started } else { dependency.has_started };
            if let Some(blocked) = blocked
                && !(need.until_started && has_started)
                && !(need.is_optional && is_failure_or_stop(blocked))
            {
                let kind = Some(dependency.workload.kind());
                return Some(Wait::Dependency { name: name.clone(), kind, blocked: blocked.clone() });
            }
        }
        None
    }
}

fn is_failure_or_stop(blocked: &Blocked) -> bool {
    use Blocked::{JobFailed, NotRestarted, Restarting, ScaledToZero, Stopped};
    matches!(blocked, JobFailed | NotRestarted | Restarting(_) | ScaledToZero | Stopped)
}

fn dependency(state: &State, workload: &Arc<WorkloadRecord>) -> Dependency {
    let (blocked, blocked_for_new) = if workload.kind() == Kind::Job {
        let blocked_for_new = why_job_blocks(state, workload);
        let has_ever_succeeded = workload.status.is_stable || workload.is_rolling_out();
        (if has_ever_succeeded { None } else { blocked_for_new.clone() }, blocked_for_new)
    } else {
        let serves_in_mid_rollout = workload.kind() == Kind::Service
            && workload.is_rolling_out()
            && state.runs().of_workload(&workload.name).any(TrackedRun::is_serving);
        (why_not_ready(state, workload), serves_in_mid_rollout.then_some(Blocked::RollingOut))
    };
    let started = state.runs().of_workload(&workload.name).filter(|run| is_running(run) || has_exited_by_itself(run));
    Dependency {
        has_started: started.clone().next().is_some(),
        has_current_started: started.clone().any(|run| workload.is_current(run)),
        workload: workload.clone(),
        blocked,
        blocked_for_new,
    }
}

/// Whether the run is known to be running, and has not been told to stop.
pub fn is_running(run: &TrackedRun) -> bool {
    run.is_staying() && run.report.stage == Stage::Running && !run.report.status_unknown
}

fn has_exited_by_itself(run: &TrackedRun) -> bool {
    run.has_failed() && run.report.exit_code.is_some()
}

fn why_job_blocks(state: &State, job: &WorkloadRecord) -> Option<Blocked> {
    if is_failed_job(state, job) {
        Some(Blocked::JobFailed)
    } else if job.status.is_stable {
        None
    } else if job.is_stopped() {
        Some(Blocked::Stopped)
    } else if state.runs().of_workload(&job.name).any(TrackedRun::is_live) {
        Some(Blocked::JobRunning)
    } else {
        Some(Blocked::JobNotStarted)
    }
}

/// Whether the workload is a job whose desired definition has failed, or has been rolled back.
pub fn is_failed_job(state: &State, workload: &WorkloadRecord) -> bool {
    if workload.kind() != Kind::Job {
        return false;
    }
    let mut runs = state.runs().of_workload(&workload.name);
    workload.is_rolled_back()
        || (!workload.status.is_stable
            && runs.any(|run| workload.is_current(run) && run.has_failed() && restart::is_final(workload, run)))
}

/// Why a daemon or a service is not ready for those that need it.
pub fn why_not_ready(state: &State, workload: &WorkloadRecord) -> Option<Blocked> {
    if workload.is_stopped() {
        return Some(Blocked::Stopped);
    }
    let runs = state.runs().of_workload(&workload.name);
    if workload.kind() == Kind::Service && runs.clone().any(TrackedRun::is_serving) {
        return None;
    }
    let next = runs.clone().filter(|run| run.is_pending()).min_by_key(|run| run.id());
    if runs.clone().any(TrackedRun::is_serving) {
        // Tasks wait for a replacement that is about to leave a gap, but not for one that keeps failing.
        let is_about_to_be_replaced = next.is_some_and(|next| next.record.history.last_failure.is_none())
            && !workload.spec().overlaps()
            && !are_daemons_frozen(state);
        return is_about_to_be_replaced.then_some(Blocked::BeingReplaced);
    }
    let live = runs.filter(|run| run.is_live()).min_by_key(|run| run.id());
    let last_failure = next.or(live).and_then(|run| run.record.history.last_failure.as_ref());
    Some(match (live, last_failure) {
        (Some(live), _) if live.report.status_unknown => Blocked::StatusUnknown,
        (Some(live), _) if live.is_leaving() => Blocked::Stopping,
        (_, Some(failure)) => Blocked::Restarting(failure.clone()),
        (Some(_), None) => Blocked::Starting,
        (None, None) if next.is_some() || drivers::is_idle(state, workload) => Blocked::NotStarted,
        (None, None) if workload.count() == 0 => Blocked::ScaledToZero,
        (None, None) => Blocked::NotRestarted,
    })
}

/// Whether a drain forbids stopping a daemon for any reason but its turn in that drain. Tasks that are stopping still
/// depend on their daemons, so no daemon is replaced or restarted for its health meanwhile.
pub fn are_daemons_frozen(state: &State) -> bool {
    state.drain().is_some_and(|drain| !drain.keep_daemons || state.runs().live().any(|run| !run.is_daemon()))
}

fn needs_all_required(run: &TrackedRun) -> bool {
    !run.is_daemon() && run.record.needed_daemons.is_empty()
}

/// Whether the run depends on the daemon or service itself, rather than through another.
pub fn depends_directly_on(run: &TrackedRun, other: &WorkloadRecord) -> bool {
    let Some(daemon) = other.spec().daemon() else {
        return other.kind() == Kind::Service && run.record.needed_workloads.contains(&other.name);
    };
    let mut plugins = run.assignment().volumes.values().map(|binding| &binding.plugin);
    let is_its_driver = daemon.csi.as_ref().is_some_and(|csi| plugins.any(|plugin| *plugin == csi.plugin));
    is_its_driver || run.record.needed_daemons.contains(&other.name) || (daemon.required && needs_all_required(run))
}

/// Each daemon, service and job, with the names that it needs.
pub fn graph(state: &State) -> Graph<'_> {
    state.workloads().iter().map(|(name, workload)| (name, workload.spec().needs().iter().collect())).collect()
}

/// All that the run names, however indirectly. This follows the workloads as they were last applied, which form no
/// cycle.
pub fn all_needs_of<'a>(state: &'a State, graph: &Graph<'a>, run: &'a TrackedRun) -> BTreeSet<&'a Name> {
    match state.workload_of(run) {
        Some(workload) => reachable(graph, workload.spec().needs()),
        None => reachable(graph, &run.record.needed_workloads),
    }
}

/// Splits names into the daemons and the others. A name that is not on record counts as a daemon.
pub fn split_needs(state: &State, names: &[Name]) -> (Vec<Name>, Vec<Name>) {
    names.iter().cloned().partition(|name| state.workload(name).is_none_or(|need| need.kind() == Kind::Daemon))
}

/// The daemons that pending runs name.
pub fn daemons_needed_by_pending_runs(state: &State) -> impl Iterator<Item = &Name> {
    state.runs().indexed(&Index::Pending).flat_map(|run| &run.record.needed_daemons)
}
