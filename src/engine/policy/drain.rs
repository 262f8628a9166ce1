//! What a drain waits for, and when it gives up waiting. `controllers/drain.rs` acts on this.
//!
//! Every task stops first, and a service only after the tasks that need it. Volumes then leave the host. The daemons
//! stop last, each before those that it is `after`.
//!
//! ```text
//!  drain ─► stop tasks ─┬─ all exited ──────────────────────────────► stop daemons, in order ─► drained
//!                       └─ deadline ─► kill them ─┬─ all exited ────► ┘
//!                                                 └─ 10 s more ─► stop the daemons that the rest do not need ─► stuck
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{dependencies, drivers, system};
use crate::base::clock::{Moment, Now};
use crate::engine::state::{Label, Network, State, TrackedRun, TrackedVolume};
use crate::model::ingress::NETWORK_DAEMON;
use crate::model::{DesiredState, DrainCause, DrainState, DrainStatus, Kind, StopCode, StopReason};
use crate::spec::{Name, reachable};

/// How long Docker may take to confirm an exit after the kill, before the run is called stuck.
pub const EXIT_CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(10);

/// The daemons or services that a drain must leave running for now, each with what depends on it.
pub type InUse = BTreeMap<Name, Arc<[Label]>>;

pub fn stop_reason() -> StopReason {
    StopCode::Drained.because("the host was drained")
}

fn unexited(state: &State) -> impl Iterator<Item = &TrackedRun> {
    state.runs().live().filter(|run| !run.has_exited())
}

/// The services that must wait for the tasks that need them.
pub fn services_in_use(state: &State) -> InUse {
    let graph = dependencies::graph(state);
    let mut dependents: BTreeMap<&Name, Vec<&TrackedRun>> = BTreeMap::new();
    for run in unexited(state).filter(|run| !run.is_daemon()) {
        for need in dependencies::all_needs_of(state, &graph, run) {
            dependents.entry(need).or_default().push(run);
        }
    }
    dependents.into_iter().map(|(service, runs)| (service.clone(), grouped_labels(runs).into())).collect()
}

/// The daemons that must wait for tasks, volumes or other daemons. Returns `None` unless daemons are being drained.
pub fn daemons_in_use(state: &State, now: Now) -> Option<InUse> {
    if state.drain()?.keep_daemons {
        return None;
    }
    let graph = dependencies::graph(state);
    let daemons: Vec<_> = state.workloads_of_kind(Kind::Daemon).collect();

    let mut dependents: BTreeMap<&Name, Vec<&TrackedRun>> = BTreeMap::new();
    for run in unexited(state) {
        // Every daemon outlives every task, until the task is stuck. A stuck task holds only the daemons that it needs.
        let holds_all = !run.is_daemon() && !is_stuck(state, now, run);
        // The system daemons outlive the other daemons in the same way.
        let holds_system = !run.is_system() && !is_stuck(state, now, run);
        let held = daemons.iter().filter(|daemon| {
            holds_all || (holds_system && daemon.is_system()) || dependencies::depends_directly_on(run, daemon)
        });
        for daemon in reachable(&graph, held.map(|daemon| &daemon.name)) {
            // A daemon's run can be older than the graph, and so seem to need itself.
            if !(run.is_daemon() && run.name() == daemon) {
                dependents.entry(daemon).or_default().push(run);
            }
        }
    }
    let mut in_use: BTreeMap<_, _> = dependents.into_iter().map(|(name, runs)| (name, grouped_labels(runs))).collect();

    // Likewise every daemon outlives every mount. A stuck volume holds only its driver.
    let are_volumes_stuck = volumes_stuck_at(state).is_some_and(|at| at <= now.at);
    for volume in state.volumes().values().filter(|volume| volume.is_live()) {
        let held = daemons.iter().filter(|daemon| !are_volumes_stuck || drivers::provides(daemon, volume));
        for daemon in reachable(&graph, held.map(|daemon| &daemon.name)) {
            in_use.entry(daemon).or_default().push(volume.label());
        }
    }
    // A daemon that is still needed may have to be restarted, which it cannot be without its name server.
    let needed = daemons.iter().find(|daemon| !daemon.is_system() && in_use.contains_key(&daemon.name));
    if let Some((needed, network)) = needed.zip(system::on_record(state, NETWORK_DAEMON)) {
        in_use.entry(&network.name).or_insert_with(|| vec![needed.label()]);
    }
    Some(in_use.into_iter().map(|(daemon, labels)| (daemon.clone(), labels.into())).collect())
}

/// Labels the runs, with one label for all the tasks that have one name.
fn grouped_labels(runs: Vec<&TrackedRun>) -> Vec<Label> {
    let mut groups: BTreeMap<_, Vec<&TrackedRun>> = BTreeMap::new();
    for run in runs {
        groups.entry((run.kind(), run.name())).or_default().push(run);
    }
    let label = |((_, name), group): ((Kind, &Name), Vec<&TrackedRun>)| match group[..] {
        [only] => only.label(),
        _ => Label::Tasks(name.clone(), group.len()),
    };
    groups.into_iter().map(label).collect()
}

/// When a killed task, or a daemon that was told to stop, counts as stuck: 10 s after the kill or the grace period.
pub fn stuck_at(state: &State, run: &TrackedRun) -> Option<Moment> {
    if run.has_ended() {
        return None;
    }
    let grace = match run.desired() {
        DesiredState::Kill(_) => Duration::ZERO,
        DesiredState::Stop(_) if run.is_daemon() => run.assignment().task.longest_stop(),
        _ => return None,
    };
    Some(run.record.since.max(state.restored_at()) + grace + EXIT_CONFIRMATION_TIMEOUT)
}

fn is_stuck(state: &State, now: Now, run: &TrackedRun) -> bool {
    stuck_at(state, run).is_some_and(|at| at <= now.at)
}

/// The drain's deadline with the time to confirm exits. A restarted agent gets that time anew.
fn give_up_at(state: &State) -> Option<Moment> {
    Some(state.drain()?.deadline.max(state.restored_at()) + EXIT_CONFIRMATION_TIMEOUT)
}

/// When the volumes that are still on the host will be called stuck.
pub fn volumes_stuck_at(state: &State) -> Option<Moment> {
    if state.volumes().values().any(TrackedVolume::is_live) { give_up_at(state) } else { None }
}

/// When a drain stops waiting for the host's network to be removed, so that a Docker that hangs does not hold it up.
///
/// It waits only if the agent may be about to exit, which would leave the network behind. After an operator's drain of
/// a host that has workloads, the agent stays and removes the network by itself.
pub fn network_given_up_at(state: &State) -> Option<Moment> {
    let has_workloads = || state.workloads().values().any(|workload| !workload.is_system());
    let agent_stays = state.drain()?.cause == DrainCause::Operator && has_workloads();
    if state.network() == Network::Removing && !agent_stays { give_up_at(state) } else { None }
}

/// How far the drain has come, if there is one.
pub fn status(state: &State, now: Now) -> Option<DrainStatus> {
    let drain = state.drain()?;
    let is_kept = |run: &TrackedRun| drain.keep_daemons && run.is_daemon();
    let runs: Vec<_> = state.runs().all().filter(|run| !run.has_ended() && !is_kept(run)).collect();
    let volumes = state.volumes().values().filter(|volume| volume.is_live());
    // The system daemons are named only once nothing else is left.
    let is_named = |run: &&&TrackedRun| !run.is_system() || runs.iter().all(|run| run.is_system());
    let labels = runs.iter().filter(is_named).map(|run| run.label()).chain(volumes.map(TrackedVolume::label));
    let remaining: Vec<_> = labels.map(|label| label.to_string()).collect();

    let is_ahead = |moment: Option<Moment>| moment.is_some_and(|at| at > now.at);
    let is_moving = runs.iter().any(|run| run.is_leaving() && !is_stuck(state, now, run))
        || is_ahead(volumes_stuck_at(state))
        || is_ahead(network_given_up_at(state));
    let progress = if is_moving {
        DrainState::Draining
    } else if remaining.is_empty() {
        DrainState::Drained
    } else {
        DrainState::Stuck
    };
    Some(DrainStatus {
        state: progress,
        cause: drain.cause,
        deadline: now.wall_at(drain.deadline),
        keep_daemons: drain.keep_daemons,
        killed: drain.killed.clone(),
        remaining,
    })
}
