//! Checks on when a container may be created and started.

use std::collections::BTreeSet;
use std::time::Duration;

use super::exemptions::ADMITTED;
use super::observed::Observed;
use super::{Verdict, ensure};
use crate::model::Kind;
use crate::sim::journal::{ContainerInfo, DockerCall, Entry, Transition};
use crate::sim::program::{Client, DATA_PATH, Program};
use crate::sim::world::MEMORY;
use crate::spec::{Condition, Overlap, Workload};

/// How long the manual says that a container waits for a client to attach.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn check(observed: &Observed, entry: &Entry) -> Verdict {
    match entry {
        Entry::Called(DockerCall::Create, Some(container)) => {
            check_commit(observed, container)?;
            check_needs(observed, container)?;
            check_backoff(observed, container)
        }
        Entry::Called(DockerCall::Start, Some(container)) => {
            check_commit(observed, container)?;
            // A `restartPolicy` starts a container again whatever has become of its needs.
            if !observed.history(container, container.index).is_some_and(|history| history.may_restart) {
                check_needs(observed, container)?;
            }
            check_client(observed, container)?;
            check_dependencies(observed, container)
        }
        Entry::Happened(container, Transition::Started) => {
            let is_first =
                observed.history(container, container.index).is_none_or(|it| !it.has_started || it.may_restart);
            ensure!(observed, ContainerRunsOnce, is_first, "{container} runs a second time");
            check_replicas(observed, container)?;
            check_writers(observed, container)?;
            check_capacity(observed, container)
        }
        _ => Ok(()),
    }
}

/// The run's admission and the intent to create are stored before a create, and the container's id before a start.
fn check_commit(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let run = container.run();
    let intent = container.id.as_ref().map_or("creating", |id| id.as_str());
    let is_stored =
        observed.has_stored(&format!("run/{run}"), ADMITTED) && observed.has_stored(&format!("progress/{run}"), intent);
    ensure!(observed, CommitBeforeDockerCall, is_stored, "an effect on {container} comes before its commit");
    Ok(())
}

/// A run waits for the daemons and services that it needs, unless the user has taken them away.
fn check_needs(observed: &Observed, container: &ContainerInfo) -> Verdict {
    for needed in observed.needs(container) {
        if matches!(observed.wanted.get(needed), None | Some(Workload::Job(_)))
            || observed.exemptions.was_admitted_without(container.run(), needed)
        {
            continue;
        }
        let need = observed.wanted.get(container.name()).map(|own| own.need(needed)).unwrap_or_default();
        let mut runs = observed.runs.values().filter(|run| run.assignment.name == *needed);
        let has_served = observed.have_served.contains(needed)
            || (need.until_started && runs.any(|run| run.containers.values().any(|it| it.has_started)));
        ensure!(observed, DaemonsStartFirst, has_served, "{container} goes ahead before {needed} has been ready");
    }
    Ok(())
}

fn check_backoff(observed: &Observed, container: &ContainerInfo) -> Verdict {
    if let Some(failed_at) = observed.failed_at.get(container.name())
        && let Some(daemon) = observed.daemons.get(container.name())
        && !observed.runs.contains_key(container.run())
    {
        let has_waited = observed.now >= *failed_at + daemon.restart().delay;
        ensure!(observed, RestartWaitsForBackoff, has_waited, "{container} is restarted before its delay is over");
    }
    Ok(())
}

/// A client that asked to attach misses no output, and the agent waits its full time for a client that has died.
fn check_client(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let history = observed.history(container, container.index);
    match Program::of(container.definition()).client {
        Some(Client::Attaches) => {
            let is_attached = history.is_some_and(|history| history.is_attached);
            ensure!(
                observed,
                StartWaitsForClient,
                is_attached,
                "{container} is started before its client has attached"
            );
        }
        Some(Client::Dies) => {
            let has_waited = history.is_some_and(|history| observed.now >= history.created_at + CLIENT_TIMEOUT);
            ensure!(
                observed,
                DeadClientGetsItsTime,
                has_waited,
                "{container} is started before its client's time is up"
            );
        }
        None => {}
    }
    Ok(())
}

fn check_dependencies(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let task = &container.assignment.task;
    if let Some(pause) = task.pause()
        && !container.is_pause()
    {
        let has_started = observed.history(container, pause).is_some_and(|pause| pause.has_started);
        ensure!(observed, PauseStartsFirst, has_started, "{container} is started before its pause container");
    }
    for dependency in &container.definition().depends_on {
        let (name, condition) = (&dependency.container_name, dependency.condition);
        let other = task.position(name).and_then(|index| observed.history(container, index));
        let is_met = other.is_some_and(|other| match condition {
            Condition::Start => other.has_started,
            Condition::Healthy => other.has_served,
            Condition::Complete => other.exit_code.is_some(),
            Condition::Success => other.exit_code == Some(0),
        });
        ensure!(
            observed,
            DependenciesStartFirst,
            is_met,
            "{container} is started before {name} has reached {condition}"
        );
    }
    Ok(())
}

/// A workload runs each replica once, and no more runs than its count or, in a rollout, its maximum.
fn check_replicas(observed: &Observed, container: &ContainerInfo) -> Verdict {
    if container.assignment.kind == Kind::Task {
        return Ok(());
    }
    let own_bounds = observed.runs[container.run()].bounds;
    let (mut count, mut maximum_in_rollout) = (own_bounds.count, own_bounds.maximum_in_rollout);
    let mut is_rollout = false;
    let mut is_handover = observed.daemons.get(container.name()).is_some_and(Workload::overlaps);
    let release = |container: &ContainerInfo| container.assignment.workload_ref.as_ref().map(|it| it.release);
    // A start that Docker has begun goes on, although the run has been told to stop since.
    let is_leaving = observed.runs[container.run()].is_unwanted && observed.is_told_to_stop(container.run());
    let mut others = BTreeSet::new();
    for other in observed.running.values().filter(|it| it.name() == container.name() && it.run() != container.run()) {
        let run = &observed.runs[other.run()];
        let is_same_version = other.assignment.task == container.assignment.task
            && other.assignment.pins == container.assignment.pins
            && release(other) == release(container);
        if is_same_version && !run.is_unwanted && !is_leaving {
            ensure!(
                observed,
                ReplicaHasNoTwin,
                other.replica() != container.replica(),
                "{container} runs beside its twin"
            );
        }
        is_rollout |= run.is_unwanted || is_leaving || !is_same_version;
        is_handover &= !is_same_version;
        count = count.max(run.bounds.count);
        maximum_in_rollout = maximum_in_rollout.max(run.bounds.maximum_in_rollout);
        others.insert(other.run());
    }
    if !others.is_empty() && container.assignment.overlap() != Some(Overlap::Allow) {
        let maximum = (count + u32::from(is_handover)).max(if is_rollout { maximum_in_rollout } else { 0 });
        ensure!(observed, ReplicasWithinMaximum, others.len() < maximum as usize, "{container} is one too many");
    }
    Ok(())
}

/// Every container that mounts [`DATA_PATH`] stands for a database, whatever its name and its kind.
fn check_writers(observed: &Observed, container: &ContainerInfo) -> Verdict {
    if container.writes_data() {
        for other in observed.running.values() {
            ensure!(
                observed,
                HostPathHasOneWriter,
                !other.writes_data(),
                "{container} writes to {DATA_PATH} while {other} does"
            );
        }
    }
    Ok(())
}

fn check_capacity(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let others = || observed.running.values().map(|other| other.definition());
    if let Some(own) = container.definition().memory {
        let memory = own.0 + others().filter_map(|other| other.memory).map(|memory| memory.0).sum::<u32>();
        ensure!(observed, MemoryFits, memory <= MEMORY.0, "with {container}, {memory} MiB are in use");
    }
    for port in container.definition().port_mappings.iter().filter_map(|mapping| mapping.host_port) {
        let is_free = others().flat_map(|other| &other.port_mappings).all(|mapping| mapping.host_port != Some(port));
        ensure!(observed, PortHasOneHolder, is_free, "with {container}, port {port} has two holders");
    }
    Ok(())
}
