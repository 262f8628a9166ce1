//! The programs that run in simulated containers, and builders for definitions that are made of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::spec::{
    Condition, ContainerDefinition, ContainerRestartPolicy, Cpu, Daemon, Dependency, Gpus, HealthCheck, Interface,
    LogConfiguration, Mac, Memory, MountPoint, Name, NetworkMode, PortMapping, Service, Stack, TaskDefinition, Volume,
    VolumeSource,
};

/// The value of an environment variable in every container. No trace may show it.
pub const PRIVATE_VALUE: &str = "s3cr3t-canary";
/// The first value of every secret. It belongs in CSI calls and in the creation of a container, and nowhere else.
pub const FETCHED_SECRET: &str = "k3y-canary";
/// The secret that containers get, which is the only one that a fault changes.
pub const CHANGING_SECRET: &str = "key";
/// The name of the stack that scripts apply.
pub const STACK: &str = "shop";

/// The name under which a script applies a second copy of a stack.
pub const COPY: &str = "staging";
/// The daemon without which a container that uses the `fluentd` log driver cannot start.
pub const LOG_DAEMON: &str = "logs";
/// An image whose name contains this cannot be pulled.
pub const ABSENT_IMAGE: &str = "absent";
/// A container with this entry point cannot start.
pub const ABSENT_PROGRAM: &str = "/absent";
/// The address of the host's one spare network interface.
pub const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
/// The folder of the host to which only one container may write at a time.
pub const DATA_PATH: &str = "/srv/data";

/// How the process in a container behaves. All times are in milliseconds.
///
/// A program travels as JSON in the container's variable `PROGRAM`, so fingerprints include the names of its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    /// When the program exits by itself, and with which code.
    pub exits: Option<(u64, i32)>,
    /// How long after the stop signal the program exits with 0. With `None`, it ignores the signal.
    pub stops_in: Option<u64>,
    /// When its health check begins to pass.
    pub serves_after: u64,
    /// This many of the workload's first containers exit with 1 at once.
    pub fails_first: usize,
    /// This many of the workload's first containers never serve.
    #[serde(rename = "deaf_first")]
    pub unresponsive_first: usize,
    /// Changes the definition and the image's tag, but not the behaviour.
    pub version: u32,
    /// If this is set in a one-off, the client that runs the task asks to attach to the container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Client>,
}

/// What the client does after it has asked to attach.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Client {
    Attaches,
    Dies,
}

impl Program {
    /// Runs until the stop signal, and exits `stops_in` milliseconds after it.
    pub fn server(stops_in: u64) -> Program {
        Program { stops_in: Some(stops_in), ..Program::default() }
    }

    pub fn ignoring_sigterm() -> Program {
        Program::default()
    }

    /// Exits with `code` after `takes` milliseconds.
    pub fn job(takes: u64, code: i32) -> Program {
        Program { exits: Some((takes, code)), ..Program::server(10) }
    }

    /// The program of a container. One that names none, such as a pause container, runs until it is stopped.
    pub fn of(container: &ContainerDefinition) -> Program {
        let named = container.environment.get("PROGRAM").and_then(|json| serde_json::from_str(json).ok());
        named.unwrap_or(Program::server(5))
    }

    /// A shell script that behaves like this program on real Docker. It prints a line once it handles the stop signal.
    fn script(self) -> String {
        let seconds = |ms: u64| Duration::from_millis(ms).as_secs_f64();
        let on_signal = self.stops_in.map(|ms| format!("sleep {}; exit 0", seconds(ms))).unwrap_or_default();
        let (ms, code) = self.exits.unwrap_or((1_000_000, 0));
        format!("trap '{on_signal}' TERM; echo up; sleep {} & wait $!; exit {code}", seconds(ms))
    }

    /// A container of this name that runs the program.
    pub fn container(self, container: &str) -> ContainerDefinition {
        let environment = [("PROGRAM", serde_json::json!(self).to_string()), ("SECRET", PRIVATE_VALUE.to_owned())];
        let image = format!("{container}:{}", self.version).parse().expect("a name is a valid repository");
        ContainerDefinition {
            command: ["sh", "-c", &self.script()].map(String::from).into(),
            environment: environment.map(|(key, value)| (key.to_owned(), value)).into(),
            stop_timeout: Some(Duration::from_secs(5)),
            ..ContainerDefinition::new(name(container), image)
        }
    }
}

/// Chainable changes to the definition of a container.
pub trait ContainerBuilder: Sized {
    fn with(self, change: impl FnOnce(&mut ContainerDefinition)) -> Self;

    fn non_essential(self) -> Self {
        self.with(|container| container.essential = false)
    }

    /// Adds a `dependsOn`.
    fn after(self, other: &str, condition: Condition) -> Self {
        self.with(|container| container.depends_on.push(Dependency { container_name: name(other), condition }))
    }

    fn memory(self, mebibytes: u32) -> Self {
        self.with(|container| container.memory = Some(Memory(mebibytes)))
    }

    /// Maps a port to the same port of the host.
    fn port(self, port: u16) -> Self {
        let mapping = PortMapping { container_port: port, host_port: Some(port), ..PortMapping::default() };
        self.with(|container| container.port_mappings.push(mapping))
    }

    fn health_check(self, interval: Duration) -> Self {
        let command = ["CMD-SHELL", "exit 0"].map(String::from).into();
        let check = HealthCheck {
            start_interval: None,
            extends_image: false,
            command,
            interval,
            timeout: Duration::from_secs(5),
            retries: 3,
            start_period: Duration::ZERO,
        };
        self.with(|container| container.health_check = Some(check))
    }

    fn secret(self) -> Self {
        let reference = CHANGING_SECRET.parse().expect("a valid name");
        self.with(|container| container.secrets.variables.extend([("KEY".to_owned(), reference)]))
    }

    /// Makes the container unable to start unless [`LOG_DAEMON`] serves.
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

/// The value of [`CHANGING_SECRET`] after so many changes.
pub fn secret_value(changes: u32) -> String {
    FETCHED_SECRET.to_owned() + &"+".repeat(changes as usize)
}

/// Puts the task in one network namespace and one cgroup. Its first container also gets a secret, and a `restartPolicy`
/// that applies if it is killed.
pub fn with_awsvpc(mut task: Arc<TaskDefinition>) -> Arc<TaskDefinition> {
    let TaskDefinition { network_mode, cpu, containers, .. } = Arc::make_mut(&mut task);
    *network_mode = NetworkMode::Awsvpc;
    *cpu = Some(Cpu(10));
    containers[0] = containers[0].clone().secret();
    containers[0].restart_policy =
        Some(ContainerRestartPolicy { ignored_exit_codes: [0, 1, 2].into(), attempt_period: Duration::from_secs(1) });
    task
}

/// Gives the task's first container a folder of the host to write to.
pub fn with_host_path(mut task: Arc<TaskDefinition>, path: &str) -> Arc<TaskDefinition> {
    let TaskDefinition { containers, volumes, .. } = Arc::make_mut(&mut task);
    volumes.push(Volume { name: name("folder"), source: VolumeSource::Host { path: path.to_owned() } });
    let mount = MountPoint { source_volume: name("folder"), container_path: "/folder".to_owned(), read_only: false };
    containers[0].mount_points.push(mount);
    task
}

/// Gives the task's first container a read-only file from beside its definition. A file's content is its own path.
pub fn with_file(mut task: Arc<TaskDefinition>) -> Arc<TaskDefinition> {
    let TaskDefinition { containers, volumes, .. } = Arc::make_mut(&mut task);
    let path = format!("/workspace/{}.conf", Program::of(&containers[0]).version);
    let sha256 = Some(hex::encode(Sha256::digest(&path)));
    volumes.push(Volume { name: name("conf"), source: VolumeSource::Beside { path, sha256 } });
    let mount = MountPoint { source_volume: name("conf"), container_path: "/app.conf".to_owned(), read_only: true };
    containers[0].mount_points.push(mount);
    task
}

/// The stack as `apply --name` makes it.
pub fn as_copy(stack: Stack) -> Stack {
    Stack { name: name(COPY), is_copy: true, ..stack }
}

/// Gives the task `awsvpc` networking, some GPUs, and optionally the host's one spare interface.
pub fn with_devices(task: Arc<TaskDefinition>, gpus: u32, has_interface: bool) -> Arc<TaskDefinition> {
    let mut task = Arc::unwrap_or_clone(with_awsvpc(task));
    task.containers[0].linux.gpus = Some(Gpus::Count(gpus));
    if has_interface {
        task.interfaces.push(Interface { mac: MAC, address: None, timeout: None });
    }
    Arc::new(task)
}

pub fn daemon(task: Arc<TaskDefinition>, after: &[&str]) -> Daemon {
    Daemon { after: after.iter().copied().map(name).collect(), ..Daemon::new(task) }
}

pub fn service(task: Arc<TaskDefinition>, count: u32) -> Service {
    Service::new(task, count)
}

/// The stack [`STACK`], in which each workload is named after its task's family.
pub fn stack(daemons: impl IntoIterator<Item = Daemon>, services: impl IntoIterator<Item = Service>) -> Stack {
    Stack {
        daemons: daemons.into_iter().map(|daemon| (daemon.task.family.clone(), daemon)).collect(),
        services: services.into_iter().map(|service| (service.task.family.clone(), service)).collect(),
        ..Stack::empty(name(STACK))
    }
}
