//! What runs in a simulated container, and definitions made of such containers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::spec::{
    Condition, ContainerDefinition, ContainerRestartPolicy, Cpu, Daemon, Dependency, Gpus, HealthCheck, Interface,
    LogConfiguration, Mac, Memory, MountPoint, Name, NetworkMode, PortMapping, Service, Stack, TaskDefinition, Volume,
    VolumeSource,
};

/// Every container has this in its environment, and no trace may show it.
pub const SECRET: &str = "s3cr3t-canary";
/// What every reference leads to. It belongs in CSI calls and in the creation of a container, and nowhere else.
pub const FETCHED_SECRET: &str = "k3y-canary";
/// The daemon without which a container that uses the `fluentd` driver cannot start.
pub const LOG_DAEMON: &str = "logs";

/// The address of the host's one spare network interface.
pub const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
/// The folder of the host that only one container may write to at a time.
pub const DATA: &str = "/srv/data";

/// All times are milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// When it exits by itself, and with which code.
    pub exits: Option<(u64, i32)>,
    /// How long after the stop signal it exits with 0. `None` ignores the signal.
    pub stops_in: Option<u64>,
    /// When its health check begins to pass.
    pub serves_after: u64,
    /// So many of its first containers exit with 1 at once.
    pub fails_first: usize,
    /// So many of its first containers never serve.
    pub deaf_first: usize,
    /// Changes nothing but the definition.
    pub version: u32,
    /// In a one-off, whoever runs it asks to attach to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Client>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Client {
    Attaches,
    Dies,
}

impl Program {
    pub fn server(stops_in: u64) -> Program {
        Program { stops_in: Some(stops_in), ..Program::default() }
    }

    pub fn ignoring_sigterm() -> Program {
        Program::default()
    }

    pub fn job(takes: u64, code: i32) -> Program {
        Program { exits: Some((takes, code)), ..Program::server(10) }
    }

    pub fn of(container: &ContainerDefinition) -> Program {
        let pause = Program::server(5);
        container.environment.get("PROGRAM").and_then(|json| serde_json::from_str(json).ok()).unwrap_or(pause)
    }

    /// The same behaviour on real Docker. It prints a line once it is set up.
    fn script(self) -> String {
        let seconds = |ms: u64| Duration::from_millis(ms).as_secs_f64();
        let on_signal = self.stops_in.map(|ms| format!("sleep {}; exit 0", seconds(ms))).unwrap_or_default();
        let (ms, code) = self.exits.unwrap_or((1_000_000, 0));
        format!("trap '{on_signal}' TERM; echo up; sleep {} & wait $!; exit {code}", seconds(ms))
    }

    pub fn container(self, container: &str) -> ContainerDefinition {
        let environment = [("PROGRAM", serde_json::json!(self).to_string()), ("SECRET", SECRET.to_owned())];
        let image = format!("{container}:{}", self.version).parse().expect("a name is a valid repository");
        ContainerDefinition {
            command: ["sh", "-c", &self.script()].map(String::from).into(),
            environment: environment.map(|(key, value)| (key.to_owned(), value)).into(),
            stop_timeout: Some(Duration::from_secs(5)),
            ..ContainerDefinition::new(name(container), image)
        }
    }
}

/// Ways to vary a container.
pub trait ContainerBuilder: Sized {
    fn with(self, change: impl FnOnce(&mut ContainerDefinition)) -> Self;

    fn non_essential(self) -> Self {
        self.with(|container| container.essential = false)
    }

    fn after(self, other: &str, condition: Condition) -> Self {
        self.with(|container| container.depends_on.push(Dependency { container_name: name(other), condition }))
    }

    fn memory(self, mebibytes: u32) -> Self {
        self.with(|container| container.memory = Some(Memory(mebibytes)))
    }

    fn port(self, port: u16) -> Self {
        let mapping = PortMapping { container_port: port, host_port: Some(port), ..PortMapping::default() };
        self.with(|container| container.port_mappings.push(mapping))
    }

    fn health_check(self, interval: Duration) -> Self {
        let command = ["CMD-SHELL", "exit 0"].map(String::from).into();
        let check = HealthCheck {
            command,
            interval,
            timeout: Duration::from_secs(5),
            retries: 3,
            start_period: Duration::ZERO,
        };
        self.with(|container| container.health_check = Some(check))
    }

    fn log_to_fluentd(self) -> Self {
        let logs = LogConfiguration {
            log_driver: "fluentd".to_owned(),
            options: BTreeMap::new(),
            secret_options: BTreeMap::new(),
        };
        self.with(|container| container.log_configuration = Some(logs))
    }
}

impl ContainerBuilder for ContainerDefinition {
    fn with(mut self, change: impl FnOnce(&mut ContainerDefinition)) -> Self {
        change(&mut self);
        self
    }
}

pub fn name(text: &str) -> Name {
    text.parse().expect("the simulator's own names are valid")
}

pub fn task(family: &str, containers: impl Into<Vec<ContainerDefinition>>) -> Arc<TaskDefinition> {
    Arc::new(TaskDefinition::new(name(family), containers.into()))
}

/// The same in one namespace and one cgroup. Its first container has a secret, and a `restartPolicy` for when it is killed.
pub fn with_awsvpc(mut task: Arc<TaskDefinition>) -> Arc<TaskDefinition> {
    let TaskDefinition { network_mode, cpu, containers, .. } = Arc::make_mut(&mut task);
    (*network_mode, *cpu) = (NetworkMode::Awsvpc, Some(Cpu(10)));
    containers[0].secrets.variables.insert("KEY".to_owned(), "key".parse().expect("a valid name"));
    containers[0].restart_policy =
        Some(ContainerRestartPolicy { ignored_exit_codes: [0, 1, 2].into(), attempt_period: Duration::from_secs(1) });
    task
}

/// The same with a folder of the host, which its first container writes to.
pub fn with_host_path(mut task: Arc<TaskDefinition>, path: &str) -> Arc<TaskDefinition> {
    let TaskDefinition { containers, volumes, .. } = Arc::make_mut(&mut task);
    volumes.push(Volume { name: name("folder"), source: VolumeSource::Host { path: path.to_owned() } });
    let mount = MountPoint { source_volume: name("folder"), container_path: "/folder".to_owned(), read_only: false };
    containers[0].mount_points.push(mount);
    task
}

/// The same with so many GPUs, and perhaps the host's one spare interface.
pub fn with_devices(task: Arc<TaskDefinition>, gpus: u32, has_interface: bool) -> Arc<TaskDefinition> {
    let mut task = Arc::unwrap_or_clone(with_awsvpc(task));
    task.containers[0].linux.gpus = Some(Gpus::Count(gpus));
    task.interfaces.extend(has_interface.then_some(Interface { mac: MAC, address: None, timeout: None }));
    Arc::new(task)
}

pub fn daemon(task: Arc<TaskDefinition>, after: &[&str]) -> Daemon {
    Daemon { after: after.iter().copied().map(name).collect(), ..Daemon::new(task) }
}

pub fn service(task: Arc<TaskDefinition>, count: u32) -> Service {
    Service::new(task, count)
}

/// Each is named after its task's family.
pub fn stack(daemons: impl IntoIterator<Item = Daemon>, services: impl IntoIterator<Item = Service>) -> Stack {
    Stack {
        daemons: daemons.into_iter().map(|daemon| (daemon.task.family.clone(), daemon)).collect(),
        services: services.into_iter().map(|service| (service.task.family.clone(), service)).collect(),
        ..Stack::empty(name("shop"))
    }
}
