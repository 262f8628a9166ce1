//! The status of the host, of its tasks and of its volumes, as `status`, `ps` and `volume ls` show it.

use crate::base::clock::Now;
use crate::engine::policy::{capacity, drain, system, volumes, workload_status};
use crate::engine::state::{Slot, State, TrackedRun, TrackedVolume};
use crate::model::fleet::ETCD_DAEMON;
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::model::{self, DesiredState, HostStatus, Stage, SystemStatus, TaskStatus, VolumeStatus, WaitCode};

pub fn host_status(state: &State, now: Now) -> HostStatus {
    let info = state.host_info();
    let conditions = state.conditions();
    let mut reserved = capacity::total_reserved(state);
    reserved.gpus = reserved.gpus.min(info.capacity.gpus);
    HostStatus {
        host_id: info.host_id.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        docker_error: conditions.docker_error.clone(),
        store_error: conditions.store_error.clone().or_else(|| state.orphan_check().error()),
        durable: !conditions.has_unsaved_changes,
        capacity: info.capacity,
        reserved,
        capabilities: info.capabilities.capabilities.clone(),
        ignored_limits: info.capabilities.ignored_limits.clone(),
        stacks_dir: info.stacks_dir.clone(),
        drain: drain::status(state, now),
        workloads: workload_status::all(state),
        volumes: state.volumes().values().map(|volume| volume_status(state, volume)).collect(),
        system: system_status(state),
    }
}

/// Each run of a system daemon that has not ended gets a row, so that a proxy which is handing over shows too.
fn system_status(state: &State) -> SystemStatus {
    let mut status = SystemStatus::default();
    for daemon in [NETWORK_DAEMON, PROXY_DAEMON, ETCD_DAEMON].iter().filter_map(|name| system::on_record(state, name)) {
        status.workloads.push(workload_status::of(state, daemon));
        let runs = state.runs().of_workload(&daemon.name).filter(|run| !run.has_ended());
        status.tasks.extend(runs.map(|run| task_status(state, run)));
    }
    status
}

/// The rows of `ps` for one slot. The last row is its live run, or else the one to come. A service's other tasks have
/// rows of their own, but a daemon is always one row.
pub fn slot_rows(state: &State, slot: &Slot) -> Vec<TaskStatus> {
    let live = slot.newest(TrackedRun::is_serving).or(slot.newest(TrackedRun::is_live));
    let next = slot.newest(TrackedRun::is_pending);
    let Some(main) = live.or(next).or(slot.iter().next_back()) else { return Vec::new() };

    let mut rows = Vec::new();
    for run in slot.iter().filter(|run| !run.is_daemon() && run.id() != main.id()) {
        let waits_for_its_turn = run.assignment().is_scheduled() && !run.has_ended();
        if run.is_live() || waits_for_its_turn || (run.has_ended() && *run.desired() != DesiredState::Remove) {
            rows.push(task_status(state, run));
        }
    }
    let mut row = task_status(state, main);
    if live.is_some()
        && row.waiting.is_none()
        && let Some(mut waiting) = next.filter(|next| !next.assignment().is_scheduled()).and_then(TrackedRun::waiting)
    {
        waiting.message = format!("its replacement: {}", waiting.message);
        row.waiting = Some(waiting);
    }
    rows.push(row);
    rows
}

/// The status of one run. It depends only on that run and on whether Docker can be reached.
pub fn task_status(state: &State, run: &TrackedRun) -> TaskStatus {
    let TrackedRun { record, report, .. } = run;
    let shown_state = shown_state(run);
    let is_stopped = shown_state == model::State::Stopped;
    let waiting = match &state.conditions().docker_error {
        Some(error) if !is_stopped => Some(WaitCode::Docker.because(format!("cannot reach Docker: {error}"))),
        _ => run.waiting(),
    };
    let gpus = run.assignment().allocated.gpus.values().flatten();
    TaskStatus {
        host: None,
        id: run.id().task.clone(),
        name: run.name().clone(),
        kind: run.kind(),
        stack: run.stack().cloned(),
        release: run
            .assignment()
            .workload_ref
            .as_ref()
            .map(|it| run.assignment().task.fleet_release().unwrap_or(it.release)),
        attempt: run.id().attempt,
        state: shown_state,
        ready: run.is_serving(),
        health: report.health,
        restarts: record.history.restarts,
        waiting,
        stop_reason: run.stop_reason().cloned(),
        exit_code: report.exit_code,
        created_at: record.created_at,
        started_at: report.started_at,
        stopping_at: report.stopping_at,
        stopped_at: report.stopped_at,
        gpus: if is_stopped { Vec::new() } else { gpus.cloned().collect() },
        containers: report.containers.clone(),
    }
}

fn shown_state(run: &TrackedRun) -> model::State {
    if run.has_exited() {
        model::State::Stopped
    } else if run.report.status_unknown {
        model::State::Unknown
    } else if run.is_leaving() {
        model::State::Stopping
    } else if !run.record.admitted {
        model::State::Pending
    } else {
        match run.report.stage {
            Stage::Pending | Stage::Prepared | Stage::Starting => model::State::Starting,
            Stage::Running => model::State::Running,
            Stage::Stopping => model::State::Stopping,
            Stage::Stopped | Stage::Removed => model::State::Stopped,
        }
    }
}

pub fn volume_status(state: &State, volume: &TrackedVolume) -> VolumeStatus {
    let TrackedVolume { record, report, .. } = volume;
    let ready_snapshots = report.snapshots.iter().filter(|(_, id)| id.is_some());
    VolumeStatus {
        name: record.name.clone(),
        driver: record.spec.driver.clone(),
        stack: record.stack.clone(),
        id: report.id.clone(),
        state: report.state,
        access: record.spec.access,
        form: record.spec.form,
        size: report.size.or(record.spec.size),
        usage: report.usage,
        users: volumes::users(state, volume.name()).map(|user| user.id().task.clone()).collect(),
        snapshots: ready_snapshots.map(|(name, _)| name.clone()).collect(),
        waiting: volumes::wait_of(state, volume).map(|wait| wait.to_string()),
        error: report.error.clone(),
        failed: report.has_given_up && volume.has_current_report(),
    }
}
