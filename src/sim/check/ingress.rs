//! Checks on the system daemons, and on the order in which a task joins and leaves their tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::observed::{Observed, TOLD_TO_STOP};
use super::{Verdict, ensure};
use crate::model::ingress::{PROXY_DAEMON, Table};
use crate::model::{Kind, RunId};
use crate::sim::journal::{ContainerInfo, DockerCall, Entry, Transition};
use crate::sim::world::ingress::address_of;

/// How long the manual says that a stop waits for requests, and for a name alone, less the time of a slow commit.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(29);
const NAME_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Ingress {
    /// The system daemons that run.
    daemons: BTreeMap<RunId, Daemon>,
    has_network_daemon_run: bool,
    /// When the agent first tried to store that a run is to stop, by the key of the run's record.
    stops: BTreeMap<String, Duration>,
}

#[derive(Default)]
struct Daemon {
    is_proxy: bool,
    table: Arc<Table>,
    /// The tasks that have left the table and still have requests.
    open: BTreeSet<RunId>,
    /// Another proxy that had a table has exited since this daemon was told to stop.
    has_lost_successor: bool,
}

impl Daemon {
    fn can_serve(&self) -> bool {
        self.is_proxy && self.table.number > 0
    }

    /// Whether this daemon sends new traffic to the container's task.
    fn leads_to(&self, container: &ContainerInfo) -> bool {
        if self.is_proxy {
            return self.table.backends.iter().flat_map(|it| &it.targets).any(|it| it.run == *container.run());
        }
        let (Some(workload), Some(id)) = (&container.assignment.workload_ref, &container.id) else { return false };
        let name = format!("{}.{}.internal", container.name().local(), workload.stack);
        self.table.names.get(&name).is_some_and(|entry| entry.ready.contains(&address_of(id)))
    }
}

/// Whether the entry is about a container of a system daemon. No other check follows those.
pub fn is_about_system_daemon(entry: &Entry) -> bool {
    match entry {
        Entry::Called(_, Some(container)) | Entry::Happened(container, _) => container.assignment.is_system(),
        _ => false,
    }
}

fn running_tasks(observed: &Observed) -> impl Iterator<Item = &Arc<ContainerInfo>> {
    observed.running.values().filter(|container| container.assignment.kind == Kind::Service)
}

impl Ingress {
    pub fn check_and_follow(&mut self, observed: &Observed, entry: &Entry) -> Verdict {
        match entry {
            Entry::Happened(container, transition) if container.assignment.is_system() => {
                self.follow_daemon(observed, container, *transition);
            }
            Entry::Called(DockerCall::Stop, Some(container)) if self.daemons.contains_key(container.run()) => {
                self.check_daemon_is_last(observed, container)?;
            }
            Entry::Called(DockerCall::Start, Some(container)) if container.assignment.host_names.resolver.is_some() => {
                let has_run = self.has_network_daemon_run;
                ensure!(observed, NamesAreUpFirst, has_run, "{container} is started before its name server");
            }
            Entry::Called(DockerCall::Stop, Some(container))
                if container.assignment.kind == Kind::Service && observed.is_running(container) =>
            {
                self.check_signal(observed, container)?;
            }
            Entry::TableInForce(container, table) => {
                let Some(daemon) = self.daemons.get_mut(container.run()) else { return Ok(()) };
                daemon.table = table.clone();
                check_targets_are_ready(observed, daemon)?;
            }
            Entry::Requests { proxy, task, are_open } => {
                let Some(proxy) = self.daemons.get_mut(proxy) else { return Ok(()) };
                let _ = if *are_open { proxy.open.insert(task.clone()) } else { proxy.open.remove(task) };
            }
            Entry::Committed(writes, _) if !self.daemons.is_empty() => {
                for write in writes.iter().filter(|write| write.key.starts_with("run/")) {
                    if write.json.as_ref().is_some_and(|json| String::from_utf8_lossy(json).contains(TOLD_TO_STOP)) {
                        self.stops.entry(write.key.clone()).or_insert(observed.now);
                    }
                }
            }
            Entry::Rebooted => self.has_network_daemon_run = false,
            Entry::Settled(..) => self.check_settled(observed)?,
            _ => {}
        }
        Ok(())
    }

    fn follow_daemon(&mut self, observed: &Observed, container: &ContainerInfo, transition: Transition) {
        let is_proxy = container.name().as_str() == PROXY_DAEMON;
        match transition {
            Transition::Started => {
                self.has_network_daemon_run |= !is_proxy;
                self.daemons.insert(container.run().clone(), Daemon { is_proxy, ..Daemon::default() });
            }
            Transition::Exited(_) => {
                let could_serve = self.daemons.remove(container.run()).is_some_and(|daemon| daemon.can_serve());
                for (run, other) in &mut self.daemons {
                    other.has_lost_successor |= could_serve && observed.is_told_to_stop(run);
                }
            }
            _ => {}
        }
    }

    /// The network daemon outlives all that asks it for names. A proxy outlives its targets, unless another has a
    /// table.
    fn check_daemon_is_last(&self, observed: &Observed, container: &ContainerInfo) -> Verdict {
        let daemon = &self.daemons[container.run()];
        let mut others = self.daemons.iter().filter(|(run, _)| *run != container.run());
        let has_successor = daemon.has_lost_successor || others.any(|(_, other)| other.can_serve());
        for user in observed.running.values().filter(|user| !observed.may_lag(user) && !observed.may_lag(container)) {
            let is_needed = if daemon.is_proxy {
                let has_ports = observed.in_force(user.name()).is_some_and(|service| !service.ports().is_empty());
                has_ports && daemon.leads_to(user) && !has_successor
            } else {
                user.assignment.host_names.resolver.is_some()
            };
            ensure!(observed, SystemDaemonsStopLast, !is_needed, "{container} is stopped while {user} runs");
        }
        Ok(())
    }

    /// A task is signalled only when it is in no table and has no request, or when its time for that is up.
    fn check_signal(&self, observed: &Observed, container: &ContainerInfo) -> Verdict {
        let run = &observed.runs[container.run()];
        // A task that has lost a container stops by itself, and a failed commit may have hidden an endpoint.
        if run.containers.values().any(|it| it.exit_code.is_some())
            || observed.exemptions.may_fail_to_start(observed.now)
        {
            return Ok(());
        }
        let is_past_deadline = run.drain_deadline.is_some_and(|deadline| observed.now >= deadline);
        let stopped_at = self.stops.get(&format!("run/{}", container.run()));
        for daemon in self.daemons.values().filter(|_| !is_past_deadline) {
            let timeout = if daemon.is_proxy { DRAIN_TIMEOUT } else { NAME_TIMEOUT };
            if stopped_at.is_some_and(|at| observed.now >= *at + timeout) {
                continue;
            }
            let gets_traffic = daemon.leads_to(container);
            ensure!(observed, RemovalBeforeSignal, !gets_traffic, "{container} is signalled while it gets traffic");
            let has_requests = daemon.open.contains(container.run());
            ensure!(observed, RequestsBeforeSignal, !has_requests, "{container} is signalled while it has requests");
        }
        Ok(())
    }

    /// On a settled host, each daemon that a task needs runs once, and leads to that task and to nothing that has
    /// ended.
    fn check_settled(&self, observed: &Observed) -> Verdict {
        for task in running_tasks(observed).filter(|task| task.assignment.host_names.resolver.is_some()) {
            let has_ports = observed.in_force(task.name()).is_some_and(|service| !service.ports().is_empty());
            let is_named = task.assignment.task.pause().is_none()
                && task.assignment.task.named_containers().any(|it| it == task.index);
            for (is_proxy, is_expected) in [(true, has_ports), (false, is_named)] {
                let leading = self.daemons.values().filter(|it| it.is_proxy == is_proxy && it.leads_to(task)).count();
                ensure!(observed, ReadyTasksGetTraffic, leading == 1 || !is_expected, "nothing leads to {task}");
            }
        }
        for target in self.daemons.values().flat_map(|it| &it.table.backends).flat_map(|backend| &backend.targets) {
            let runs = observed.has_running_container(&target.run);
            ensure!(observed, EndedTasksGetNoTraffic, runs, "the table still has {}, which has ended", target.run);
        }
        let left = self.daemons.len();
        ensure!(observed, DrainStopsSystemDaemons, observed.drain.is_none() || left == 0, "{left} still run");
        Ok(())
    }
}

fn check_targets_are_ready(observed: &Observed, daemon: &Daemon) -> Verdict {
    for task in running_tasks(observed).filter(|task| task.definition().health_check.is_some() && daemon.leads_to(task))
    {
        let has_served = observed.history(task, task.index).is_some_and(|history| history.has_served);
        ensure!(observed, OnlyReadyTasksGetTraffic, has_served, "{task} gets traffic before it is ready");
    }
    Ok(())
}
