//! The things that the agent runs under a name: daemons, services and jobs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, VariantArray};

use super::{
    Bindings, DeploymentLimits, Driver, Name, Need, NeedOptions, Placement, Role, Rollout, Route, Schedule, SecretRef,
    ServicePort, TaskDefinition, Tls,
};

/// A task of which the host runs one, and which starts before the tasks that depend on it and stops after them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Daemon {
    pub task: Arc<TaskDefinition>,
    /// The daemons that start before this one and stop after it.
    #[serde(default)]
    pub after: Vec<Name>,
    /// Whether a task that names no daemon in its `needs` waits for this one.
    pub required: bool,
    #[serde(default)]
    pub restart: Restart,
    #[serde(default)]
    pub ready: Ready,
    /// This is set if the daemon is a CSI driver.
    pub csi: Option<Driver>,
    /// Whether the daemon starts only when something first needs it.
    #[serde(default)]
    pub on_demand: bool,
    #[serde(default)]
    pub update: Update,
    #[serde(default)]
    pub rollout: Rollout,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub placement: Placement,
    /// The same as for a [`Service`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ecs: Option<Arc<Value>>,
}

impl Daemon {
    /// Returns a required daemon with the default settings.
    pub fn new(task: Arc<TaskDefinition>) -> Daemon {
        Daemon {
            task,
            after: Vec::new(),
            required: true,
            restart: Restart::default(),
            ready: Ready::default(),
            csi: None,
            on_demand: false,
            update: Update::default(),
            ecs: None,
            placement: Placement::default(),
            rollout: Rollout::default(),
        }
    }
}

/// How the task of a changed daemon or service replaces the old one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Update {
    /// The old task exits before the new one starts.
    #[default]
    Replace,
    /// The old task is stopped when the new one is ready.
    Overlap,
}

/// A number of replicas of one task, which the agent keeps running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub task: Arc<TaskDefinition>,
    pub count: u32,
    /// The daemons, services and jobs that the tasks wait for. If this names no daemon, they wait for every required
    /// one.
    #[serde(default)]
    pub needs: Vec<Name>,
    #[serde(default, rename = "needOptions", skip_serializing_if = "BTreeMap::is_empty")]
    pub need_options: NeedOptions,
    /// Which exits are followed by a new task. A task that is unhealthy or cannot start is always replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    #[serde(default)]
    pub volumes: Bindings,
    #[serde(default)]
    pub bounds: DeploymentLimits,
    /// If this is absent, a single task that writes data gets `Replace`, and any other service gets `Overlap`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Update>,
    #[serde(default)]
    pub rollout: Rollout,
    /// The ports of the service's own address, by name. A change to these or to the routes replaces no task.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ports: BTreeMap<Name, ServicePort>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub placement: Placement,
    /// What a client of the ECS API has asked for. The engine does not read it, but as a part of the definition it is
    /// in each release, and is rolled back with the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ecs: Option<Arc<Value>>,
}

impl Service {
    /// Returns a service with the default settings.
    pub fn new(task: Arc<TaskDefinition>, count: u32) -> Service {
        Service {
            task,
            count,
            needs: Vec::new(),
            need_options: NeedOptions::new(),
            restart: None,
            volumes: Bindings::new(),
            bounds: DeploymentLimits::default(),
            update: None,
            rollout: Rollout::default(),
            ports: BTreeMap::new(),
            routes: Vec::new(),
            ecs: None,
            placement: Placement::default(),
        }
    }
}

/// A task that runs until it succeeds, once for each version of its definition, or else at the times of its schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub task: Arc<TaskDefinition>,
    #[serde(default)]
    pub needs: Vec<Name>,
    #[serde(default, rename = "needOptions", skip_serializing_if = "BTreeMap::is_empty")]
    pub need_options: NeedOptions,
    /// Without this, a job that fails is not tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    #[serde(default)]
    pub volumes: Bindings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Arc<Schedule>>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub placement: Placement,
}

impl Job {
    /// Returns a job with the default settings.
    pub fn new(task: Arc<TaskDefinition>) -> Job {
        Job {
            task,
            needs: Vec::new(),
            need_options: NeedOptions::new(),
            restart: None,
            volumes: Bindings::new(),
            schedule: None,
            placement: Placement::default(),
        }
    }
}

/// A daemon, a service or a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workload {
    Daemon(Daemon),
    Service(Service),
    Job(Job),
}

impl Workload {
    pub fn task(&self) -> &Arc<TaskDefinition> {
        match self {
            Workload::Daemon(Daemon { task, .. })
            | Workload::Service(Service { task, .. })
            | Workload::Job(Job { task, .. }) => task,
        }
    }

    pub fn task_mut(&mut self) -> &mut Arc<TaskDefinition> {
        let (Workload::Daemon(Daemon { task, .. })
        | Workload::Service(Service { task, .. })
        | Workload::Job(Job { task, .. })) = self;
        task
    }

    /// Returns what a client of the ECS API has asked for, if the workload comes from there.
    pub fn ecs(&self) -> Option<&Arc<Value>> {
        match self {
            Workload::Daemon(Daemon { ecs, .. }) | Workload::Service(Service { ecs, .. }) => ecs.as_ref(),
            Workload::Job(_) => None,
        }
    }

    /// Returns the desired number of tasks.
    pub fn count(&self) -> u32 {
        match self {
            Workload::Daemon(_) | Workload::Job(_) => 1,
            Workload::Service(service) => service.count,
        }
    }

    /// Sets the count of a service. Daemons and jobs always have one task, and stay as they are.
    pub fn set_count(&mut self, count: u32) {
        if let Workload::Service(service) = self {
            service.count = count;
        }
    }

    /// Returns a daemon's `after`, or the `needs` of a service or a job.
    pub fn needs(&self) -> &[Name] {
        match self {
            Workload::Daemon(Daemon { after: needs, .. })
            | Workload::Service(Service { needs, .. })
            | Workload::Job(Job { needs, .. }) => needs,
        }
    }

    /// Returns how the workload depends on one of its needs.
    pub fn need(&self, name: &Name) -> Need {
        match self {
            Workload::Daemon(_) => Need::default(),
            Workload::Service(Service { need_options, .. }) | Workload::Job(Job { need_options, .. }) => {
                need_options.get(&name.local()).copied().unwrap_or_default()
            }
        }
    }

    pub fn needs_mut(&mut self) -> &mut Vec<Name> {
        let (Workload::Daemon(Daemon { after: needs, .. })
        | Workload::Service(Service { needs, .. })
        | Workload::Job(Job { needs, .. })) = self;
        needs
    }

    pub fn placement(&self) -> &Placement {
        let (Workload::Daemon(Daemon { placement, .. })
        | Workload::Service(Service { placement, .. })
        | Workload::Job(Job { placement, .. })) = self;
        placement
    }

    pub fn placement_mut(&mut self) -> &mut Placement {
        let (Workload::Daemon(Daemon { placement, .. })
        | Workload::Service(Service { placement, .. })
        | Workload::Job(Job { placement, .. })) = self;
        placement
    }

    /// Returns the secrets that hold the certificates of a service's routes, and their keys.
    pub fn route_secrets(&self) -> impl Iterator<Item = &SecretRef> {
        let pairs = self.routes().iter().filter_map(|route| match &route.tls {
            Some(Tls::Secrets { certificate, key }) => Some([certificate, key]),
            _ => None,
        });
        pairs.flatten()
    }

    pub fn restart(&self) -> Restart {
        match self {
            Workload::Daemon(daemon) => daemon.restart,
            Workload::Service(service) => service.restart.unwrap_or_default(),
            Workload::Job(job) => job.restart.unwrap_or(Restart::with(RestartPolicy::Never)),
        }
    }

    pub fn rollout(&self) -> Rollout {
        match self {
            Workload::Daemon(Daemon { rollout, .. }) | Workload::Service(Service { rollout, .. }) => *rollout,
            Workload::Job(_) => Rollout::default(),
        }
    }

    pub fn deployment_limits(&self) -> DeploymentLimits {
        if let Workload::Service(service) = self { service.bounds } else { DeploymentLimits::default() }
    }

    pub fn daemon(&self) -> Option<&Daemon> {
        if let Workload::Daemon(daemon) = self { Some(daemon) } else { None }
    }

    /// Returns the schedule if this is a job that has one.
    pub fn schedule(&self) -> Option<&Arc<Schedule>> {
        if let Workload::Job(job) = self { job.schedule.as_ref() } else { None }
    }

    /// Returns the CSI settings if this is a daemon that is a CSI driver.
    pub fn driver(&self) -> Option<&Driver> {
        self.daemon()?.csi.as_ref()
    }

    pub fn update(&self) -> Option<Update> {
        match self {
            Workload::Daemon(daemon) => Some(daemon.update),
            Workload::Service(service) => service.update,
            Workload::Job(_) => None,
        }
    }

    /// Whether the user wrote `update: overlap`, which lets old and new tasks run at once and share what they write.
    pub fn overlaps(&self) -> bool {
        self.update() == Some(Update::Overlap)
    }

    pub fn volumes(&self) -> &Bindings {
        static NONE: Bindings = Bindings::new();
        match self {
            Workload::Daemon(_) => &NONE,
            Workload::Service(Service { volumes, .. }) | Workload::Job(Job { volumes, .. }) => volumes,
        }
    }

    /// Returns a service's ports. A daemon or a job has none.
    pub fn ports(&self) -> &BTreeMap<Name, ServicePort> {
        static NONE: BTreeMap<Name, ServicePort> = BTreeMap::new();
        if let Workload::Service(service) = self { &service.ports } else { &NONE }
    }

    pub fn routes(&self) -> &[Route] {
        if let Workload::Service(service) = self { &service.routes } else { &[] }
    }

    /// Returns the path of this workload in a stack file, for messages.
    pub fn field(&self, name: &Name) -> String {
        let name = name.local();
        match self {
            Workload::Daemon(_) => format!("daemons.{name}"),
            Workload::Service(_) => format!("services.{name}"),
            Workload::Job(_) => format!("jobs.{name}"),
        }
    }
}

/// Says whether a workload's task is replaced when it ends, and after what back-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Restart {
    pub policy: RestartPolicy,
    /// The wait before the first restart. It doubles with each failure in a row, up to `max_delay`.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub delay: Duration,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub max_delay: Duration,
    /// How many restarts in a row the agent tries before it gives up.
    pub max_attempts: Option<u32>,
}

impl Restart {
    /// Returns this policy with the default back-off.
    pub fn with(policy: RestartPolicy) -> Restart {
        Restart { policy, ..Restart::default() }
    }
}

impl Default for Restart {
    fn default() -> Restart {
        Restart {
            policy: RestartPolicy::Always,
            delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
            max_attempts: None,
        }
    }
}

/// After which exits a task is restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
}

/// When a daemon counts as ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Ready {
    /// The daemon is ready when its health checks pass. Without health checks, it is ready when its mapped TCP ports
    /// accept connections. Without either, it is ready when it runs.
    #[default]
    Auto,
    /// The daemon is ready as soon as it runs.
    Running,
}

/// Finds the daemon that serves one side of a CSI plugin, which is `Node` or `Controller`.
pub fn serving<'a>(
    workloads: impl IntoIterator<Item = (&'a Name, &'a Workload)>,
    plugin: &Name,
    side: Role,
) -> Option<&'a Name> {
    let serves =
        |workload: &Workload| workload.driver().is_some_and(|csi| csi.plugin == *plugin && csi.role.serves(side));
    workloads.into_iter().find(|(_, workload)| serves(workload)).map(|(name, _)| name)
}
