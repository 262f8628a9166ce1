//! CSI drivers: which daemon serves a plugin, which of its runs takes the calls, and whether it is present at all.

use crate::engine::state::{Index, State, TrackedRun, TrackedVolume, WorkloadRecord};
use crate::model::{Instance, Presence};
use crate::spec::{Name, Role, serving};

/// The daemon that serves the node side or the controller side of a plugin.
pub fn daemon_for<'a>(state: &'a State, plugin: &Name, side: Role) -> Option<&'a WorkloadRecord> {
    let specs = state.workloads().iter().map(|(name, workload)| (name, workload.spec()));
    state.workload(serving(specs, plugin, side)?)
}

/// The CSI driver that has this name, or else the one that serves the node side of the plugin with this name.
pub fn named<'a>(state: &'a State, name: &Name) -> Option<&'a WorkloadRecord> {
    match state.workload(name) {
        Some(daemon) if daemon.spec().driver().is_some() => Some(daemon),
        _ => daemon_for(state, name, Role::Node),
    }
}

/// A daemon's runs, by attempt.
fn runs_of<'a>(state: &'a State, daemon: &'a Name) -> impl DoubleEndedIterator<Item = &'a TrackedRun> + Clone {
    state.runs().indexed(&Index::Daemons).filter(move |run| run.name() == daemon)
}

/// The run that takes a plugin's calls: the newest that is ready. It is looked up each time, so the exit of an older
/// run cannot take the driver away.
pub fn instance(state: &State, plugin: &Name, side: Role) -> Option<Instance> {
    let run = runs_of(state, &daemon_for(state, plugin, side)?.name).rfind(|run| run.is_serving())?;
    let container = run.report.containers.get(run.assignment().driver_container()?)?.runtime_id.clone()?;
    Some(Instance { run: run.id().clone(), container })
}

/// Whether nothing calls for this daemon to run. Either it starts on demand and nothing has needed it, or it is a CSI
/// controller whose node side has not said that the plugin has one.
pub fn is_idle(state: &State, workload: &WorkloadRecord) -> bool {
    if workload.starts_on_demand() && !workload.status.is_demanded {
        return true;
    }
    if let Some(csi) = workload.spec().driver()
        && csi.role == Role::Controller
        && let Some(node) = daemon_for(state, &csi.plugin, Role::Node)
    {
        return !runs_of(state, &node.name).any(|run| run.report.has_controller);
    }
    false
}

/// Whether the daemon is a driver of the volume's plugin.
pub fn provides(daemon: &WorkloadRecord, volume: &TrackedVolume) -> bool {
    daemon.spec().driver().is_some_and(|csi| csi.plugin == *volume.plugin())
}

/// The live volumes that depend on a daemon, because it is their driver.
pub fn live_volumes_of<'a>(state: &'a State, daemon: &'a WorkloadRecord) -> impl Iterator<Item = &'a TrackedVolume> {
    state.volumes().values().filter(move |volume| volume.is_live() && provides(daemon, volume))
}

/// Whether the shared mount under which drivers stage and publish volumes is still needed.
pub fn needs_mount_root(state: &State) -> bool {
    let mut daemons = state.runs().indexed(&Index::Daemons);
    daemons.any(|run| run.assignment().driver.is_some() && !run.has_ended())
        || state.volumes().values().any(TrackedVolume::is_live)
}

/// Answers "is this CSI driver present?" from the runs on record. The answer is therefore right from before a container
/// is created, and across restarts of the agent.
pub fn presence(state: &State, name: &Name) -> Presence {
    let Some(driver) = named(state, name) else { return Presence::NeverStarted };
    let mut runs = runs_of(state, &driver.name);
    let unended: Vec<_> = runs.clone().filter(|run| !run.has_ended()).collect();
    if unended.iter().any(|run| run.is_serving()) {
        return Presence::Ready;
    }
    if unended.iter().any(|run| run.report.status_unknown) {
        return Presence::Unknown;
    }
    if let Some(newest) = unended.last() {
        let is_wanted = !driver.is_stopped() && !state.is_draining();
        if newest.record.history.failures > 0 || (newest.report.stop_reason.is_some() && is_wanted) {
            return Presence::Restarting;
        }
        if !newest.is_leaving() {
            return Presence::Starting;
        }
    }
    if runs.next().is_some() { Presence::Stopped } else { Presence::NeverStarted }
}
