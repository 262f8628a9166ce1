//! The two system daemons: when the host needs them, how they are defined, and what they have reported.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::ingress::{Folder, NETWORK_DAEMON, PROXY_DAEMON, Report};
use crate::spec::{
    Capability, ContainerDefinition, Daemon, Image, LogConfiguration, MountPoint, Name, NetworkMode, Port, Restart,
    Rollout, TaskDefinition, Update, Volume, VolumeSource, Workload,
};

/// How long a proxy that has been replaced keeps the connections that it has.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3_600);
/// How long a system daemon may take to exit when nothing takes its place.
pub const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn name(text: &str) -> Name {
    text.parse().expect("a valid name")
}

/// Whether new runs get the network daemon as their name server.
pub fn gives_names(state: &State) -> bool {
    state.host_info().capabilities.has(Capability::Ingress).is_ok()
        && state.workloads().values().any(|workload| !workload.is_system())
        && state.workloads().get(NETWORK_DAEMON).is_none_or(|workload| workload.is_system())
}

pub fn needs_proxy(state: &State) -> bool {
    // A fleet's leader asks a silent host's proxy whether that host is still there.
    state.fleet().is_some() || state.workloads().values().any(|workload| !workload.spec().ports().is_empty())
}

pub fn needs_network_daemon(state: &State) -> bool {
    if gives_names(state) || needs_proxy(state) {
        return true;
    }
    // A container cannot be given another name server, so the daemon stays until the last that has it has ended.
    is_in_use(state) && state.runs().all().any(|run| !run.has_ended() && run.resolver().is_some())
}

/// Whether the network daemon is on record. Without it there is no table and no endpoint.
pub fn is_in_use(state: &State) -> bool {
    on_record(state, NETWORK_DAEMON).is_some()
}

/// The system daemon of this name. A stack that was applied before the name was reserved may have the name instead.
pub fn on_record<'a>(state: &'a State, daemon: &str) -> Option<&'a WorkloadRecord> {
    state.workloads().get(daemon).map(Arc::as_ref).filter(|workload| workload.is_system())
}

/// The definition of the network daemon. It must stay the same from one release to the next, because every service
/// address and every listening socket goes with a run that is replaced.
pub fn network_daemon(state: &State) -> Workload {
    let mut task = task(state, NETWORK_DAEMON, "network");
    let container = &mut task.containers[0];
    container.linux.add_capabilities.push("NET_ADMIN".to_owned());
    container.mount_points[0].read_only = false;
    container.stop_timeout = Some(EXIT_TIMEOUT);
    Workload::Daemon(daemon(task))
}

/// The definition of the proxy. It names the build, so an upgrade rolls it out like any changed daemon.
pub fn proxy(state: &State) -> Workload {
    let mut task = task(state, PROXY_DAEMON, "ingress");
    task.network_mode = NetworkMode::Host;
    let container = &mut task.containers[0];
    container.environment.insert("LONGSHORE_BUILD".to_owned(), state.host_info().ingress.build.clone());
    container.stop_timeout = Some(HANDOVER_TIMEOUT);
    Workload::Daemon(Daemon { after: vec![name(NETWORK_DAEMON)], update: Update::Overlap, ..daemon(task) })
}

fn task(state: &State, family: &str, program: &str) -> TaskDefinition {
    let mut container = ContainerDefinition::new(name(program), Image::BUILTIN.parse().expect("a valid image"));
    container.command = vec![program.to_owned()];
    // A daemon whose folder has been deleted or restored cannot reach the agent. With this, it is outdated.
    container.environment.insert("LONGSHORE_FOLDER_ID".to_owned(), state.host_info().ingress.folder_id.clone());
    // Docker's default log driver may need a collector, which itself starts only after this daemon.
    container.log_configuration = Some(LogConfiguration {
        log_driver: "json-file".to_owned(),
        options: BTreeMap::new(),
        secret_options: BTreeMap::new(),
    });
    container.linux.has_read_only_root = true;
    // SELinux would keep the container from the folder and from the agent's socket.
    container.linux.security_options = ["no-new-privileges", "label=disable"].map(str::to_owned).into();
    container.linux.drop_capabilities = vec!["ALL".to_owned()];
    // The folder belongs to the agent's user, who need not be root.
    container.linux.add_capabilities = ["DAC_OVERRIDE", "NET_BIND_SERVICE"].map(str::to_owned).into();
    let container_path = Folder::MOUNT_POINT.to_owned();
    container.mount_points = vec![MountPoint { source_volume: name("ingress"), container_path, read_only: true }];
    let source = VolumeSource::Host { path: state.host_info().ingress.folder.clone() };
    let volumes = vec![Volume { name: name("ingress"), source }];
    TaskDefinition { volumes, ..TaskDefinition::new(name(family), vec![container]) }
}

fn daemon(task: TaskDefinition) -> Daemon {
    Daemon {
        required: false,
        restart: Restart { delay: Duration::from_millis(100), max_delay: Duration::from_secs(5), ..Restart::default() },
        // The image is always that of the running agent, so there is nothing to go back to.
        rollout: Rollout { settle: Duration::ZERO, rollback: false, ..Rollout::default() },
        ..Daemon::new(Arc::new(task))
    }
}

/// The runs of a system daemon that may be handling traffic, each with its report if it is connected.
pub fn running<'a>(
    state: &'a State,
    daemon: &str,
) -> impl Iterator<Item = (&'a TrackedRun, Option<&'a Report>)> + Clone + use<'a> {
    let runs = state.runs().of_workload(&name(daemon));
    let running =
        runs.filter(|run| run.is_system() && run.is_live() && !run.has_exited() && run.report.started_at.is_some());
    running.map(|run| (run, state.daemon_report(run.id())))
}

/// The report of the run of a system daemon that takes new traffic. In a handover that is the newer one.
pub fn report_of<'a>(state: &'a State, daemon: &str) -> Option<&'a Report> {
    running(state, daemon).filter(|(run, _)| !run.is_leaving()).filter_map(|(_, report)| report).last()
}

/// The host ports that the proxy holds for a workload.
pub fn host_ports(state: &State, workload: &WorkloadRecord) -> Vec<Port> {
    if workload.is_being_removed() { Vec::new() } else { state.host_info().ingress.config.host_ports(workload.spec()) }
}
