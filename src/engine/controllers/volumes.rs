//! Gives each CSI volume its assignment, and lets a run start once its volumes are published.
//!
//! A run is admitted first, which makes it a user of its volumes. It is told to run only once they are all published,
//! and it stays their user until it has ended.

use std::time::Duration;

use crate::base::clock::Now;
use crate::engine::policy::{drivers, volumes};
use crate::engine::state::{Index, State, TrackedRun, TrackedVolume, Wait};
use crate::model::{DesiredState, StopCode, StopReason, Use, VolumeAssignment};
use crate::spec::Role;

const DEFAULT_DEVICE_TIMEOUT: Duration = Duration::from_secs(120);

pub fn assign_volumes(state: &mut State) {
    state.forget_removed_volumes();
    let assignments: Vec<_> = state.volumes().values().map(|volume| assignment_of(state, volume)).collect();
    for assignment in assignments {
        if let Some(volume) = state.volume_mut(&assignment.name) {
            volume.assign(assignment);
        }
    }
}

fn assignment_of(state: &State, volume: &TrackedVolume) -> VolumeAssignment {
    let record = &volume.record;
    let plugin = volume.plugin();
    let node_daemon = drivers::daemon_for(state, plugin, Role::Node);
    let use_by = |user: &TrackedRun| match (user.desired(), user.binding(volume.name())) {
        (DesiredState::Prepare, Some(binding)) => Use::Wants { read_only: binding.read_only },
        _ => Use::Holds,
    };
    let source_snapshot_id = record
        .spec
        .from_snapshot
        .as_ref()
        .and_then(|source| state.volumes().get(&source.volume)?.report.snapshots.get(&source.snapshot)?.clone());
    VolumeAssignment {
        seq: 0,
        name: record.name.clone(),
        csi_name: format!("longshore-{}-{}", state.host_info().host_id, record.name),
        spec: record.spec.clone(),
        revision: volume.revision,
        node: drivers::instance(state, plugin, Role::Node),
        controller: drivers::instance(state, plugin, Role::Controller),
        declares_controller: drivers::daemon_for(state, plugin, Role::Controller).is_some(),
        makes_target: node_daemon.and_then(|daemon| daemon.spec().driver()).is_some_and(|csi| csi.make_target),
        fenced_node: state.fleet().and_then(|fleet| fleet.fenced_nodes.get(volume.name()).cloned()),
        users: volumes::users(state, volume.name()).map(|user| (user.id().clone(), use_by(user))).collect(),
        provision: node_daemon.is_some_and(|daemon| !daemon.is_stopped() && !daemon.starts_on_demand()),
        pin: record.is_pinned,
        device_timeout: record.device_timeout.unwrap_or(DEFAULT_DEVICE_TIMEOUT),
        snapshots: record.snapshots.clone(),
        source: source_snapshot_id,
        remove: record.is_being_removed,
        forget: record.is_being_forgotten,
        forgotten_snapshots: record.forgotten_snapshots.clone(),
        is_draining: state.is_draining(),
        measure: volume.measure,
    }
}

/// Lets a user run once its volumes are published, and stops one that has been refused a volume or has lost it.
pub fn reconcile_volume_users(state: &mut State, now: Now) {
    for user in state.runs().copy_of(&Index::VolumeUsers).iter().filter(|user| !user.is_leaving()) {
        match (volume_failure(state, user), first_unpublished(state, user)) {
            // A run that is ending by itself has a truer reason than its volume.
            (Some(reason), _) if user.report.stop_reason.is_none() => state.stop_run(now, user.id(), reason),
            (None, None) => state.set_desired(now, user.id(), DesiredState::Run),
            _ if *user.desired() == DesiredState::Run => state.set_wait(user.id(), None),
            (_, wait) => state.set_wait(user.id(), wait),
        }
    }
}

fn volumes_of<'a>(state: &'a State, user: &'a TrackedRun) -> impl Iterator<Item = &'a TrackedVolume> {
    user.assignment().volumes.values().filter_map(|binding| state.volumes().get(&binding.volume))
}

fn volume_failure(state: &State, user: &TrackedRun) -> Option<StopReason> {
    volumes_of(state, user).find_map(|volume| {
        let error = volume.report.failed.get(user.id())?;
        Some(StopCode::VolumeFailed.because(error.prefixed(format_args!("{}: ", volume.label()))))
    })
}

fn first_unpublished(state: &State, user: &TrackedRun) -> Option<Wait> {
    let volume = volumes_of(state, user).find(|volume| !volume.report.published.contains(user.id()))?;
    Some(Wait::VolumeNotPublished {
        volume: volume.name().clone(),
        wait: volumes::wait_of(state, volume),
        error: volume.report.error.clone(),
    })
}
