//! The model of a stack: the daemons, services, jobs and volumes that one owner wants on the host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{Bindings, CsiVolume, DeploymentLimits, Driver, Name, Rollout, Source, TaskDefinition};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub name: Name,
    /// Where it was read from, for messages.
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<Source>>,
    #[serde(default)]
    pub daemons: BTreeMap<Name, Daemon>,
    #[serde(default)]
    pub services: BTreeMap<Name, Service>,
    #[serde(default)]
    pub jobs: BTreeMap<Name, Job>,
    #[serde(default)]
    pub volumes: BTreeMap<Name, CsiVolume>,
}

impl Stack {
    /// The owner of what the ECS API has made. No file may have this name.
    pub const OF_ECS: &str = "ecs-api";

    pub fn empty(name: Name) -> Stack {
        let (file, source, daemons, services, jobs, volumes) = Default::default();
        Stack { name, file, source, daemons, services, jobs, volumes }
    }

    /// Daemons, then services, then jobs.
    pub fn workloads(&self) -> impl Iterator<Item = (&Name, Workload)> {
        let daemons = self.daemons.iter().map(|(name, daemon)| (name, Workload::Daemon(daemon.clone())));
        let services = self.services.iter().map(|(name, service)| (name, Workload::Service(service.clone())));
        daemons.chain(services).chain(self.jobs.iter().map(|(name, job)| (name, Workload::Job(job.clone()))))
    }

    pub fn tasks_mut(&mut self) -> impl Iterator<Item = (&Name, &mut Arc<TaskDefinition>)> {
        let daemons = self.daemons.iter_mut().map(|(name, daemon)| (name, &mut daemon.task));
        let services = self.services.iter_mut().map(|(name, service)| (name, &mut service.task));
        daemons.chain(services).chain(self.jobs.iter_mut().map(|(name, job)| (name, &mut job.task)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Daemon {
    pub task: Arc<TaskDefinition>,
    /// The daemons that are up before this one and down after it.
    #[serde(default)]
    pub after: Vec<Name>,
    /// Whether tasks that name no needs wait for it.
    pub required: bool,
    #[serde(default)]
    pub restart: Restart,
    #[serde(default)]
    pub ready: Ready,
    pub csi: Option<Driver>,
    /// It starts when something first needs it.
    #[serde(default)]
    pub on_demand: bool,
    #[serde(default)]
    pub update: Update,
    #[serde(default)]
    pub rollout: Rollout,
}

impl Daemon {
    pub fn new(task: Arc<TaskDefinition>) -> Daemon {
        let (after, restart, ready, csi, on_demand, update, rollout) = Default::default();
        Daemon { task, after, required: true, restart, ready, csi, on_demand, update, rollout }
    }
}

/// How a changed daemon or service takes over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Update {
    /// The old one exits first.
    #[default]
    Replace,
    /// The old one is stopped when the new one is ready.
    Overlap,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub task: Arc<TaskDefinition>,
    pub count: u32,
    /// The daemons, services and jobs that its tasks wait for. To name no daemon is to name every required one.
    #[serde(default)]
    pub needs: Vec<Name>,
    #[serde(default)]
    pub volumes: Bindings,
    #[serde(default)]
    pub bounds: DeploymentLimits,
    /// Without one, a lone task that writes data is replaced, and any other overlaps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Update>,
    #[serde(default)]
    pub rollout: Rollout,
}

impl Service {
    pub fn new(task: Arc<TaskDefinition>, count: u32) -> Service {
        let (needs, volumes, bounds, update, rollout) = Default::default();
        Service { task, count, needs, volumes, bounds, update, rollout }
    }
}

/// A task that runs to success once for each definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub task: Arc<TaskDefinition>,
    #[serde(default)]
    pub needs: Vec<Name>,
    #[serde(default)]
    pub volumes: Bindings,
}

/// Something that the agent runs under a name.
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

    pub fn count(&self) -> u32 {
        match self {
            Workload::Daemon(_) | Workload::Job(_) => 1,
            Workload::Service(service) => service.count,
        }
    }

    /// Only a service's can be set.
    pub fn set_count(&mut self, count: u32) {
        if let Workload::Service(service) = self {
            service.count = count;
        }
    }

    /// A daemon's `after`, or else its `needs`.
    pub fn needs(&self) -> &[Name] {
        match self {
            Workload::Daemon(Daemon { after: needs, .. })
            | Workload::Service(Service { needs, .. })
            | Workload::Job(Job { needs, .. }) => needs,
        }
    }

    pub fn retain_needs(&mut self, is_kept: impl Fn(&Name) -> bool) {
        let (Workload::Daemon(Daemon { after: needs, .. })
        | Workload::Service(Service { needs, .. })
        | Workload::Job(Job { needs, .. })) = self;
        needs.retain(is_kept);
    }

    pub fn restart(&self) -> Restart {
        match self {
            Workload::Daemon(daemon) => daemon.restart,
            Workload::Service(_) => Restart::default(),
            Workload::Job(_) => Restart { policy: RestartPolicy::Never, ..Restart::default() },
        }
    }

    pub fn rollout(&self) -> Rollout {
        match self {
            Workload::Daemon(Daemon { rollout, .. }) | Workload::Service(Service { rollout, .. }) => *rollout,
            Workload::Job(_) => Rollout::default(),
        }
    }

    pub fn bounds(&self) -> DeploymentLimits {
        if let Workload::Service(service) = self { service.bounds } else { DeploymentLimits::default() }
    }

    pub fn daemon(&self) -> Option<&Daemon> {
        if let Workload::Daemon(daemon) = self { Some(daemon) } else { None }
    }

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

    /// Whether it has said that its old and new tasks may run at once, and so share what they write.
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

    /// Where it stands in a stack file.
    pub fn field(&self, name: &Name) -> String {
        match self {
            Workload::Daemon(_) => format!("daemons.{name}"),
            Workload::Service(_) => format!("services.{name}"),
            Workload::Job(_) => format!("jobs.{name}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Restart {
    pub policy: RestartPolicy,
    /// The wait before the first restart. It doubles with each failure in a row.
    #[serde(with = "humantime_serde")]
    pub delay: Duration,
    #[serde(with = "humantime_serde")]
    pub max_delay: Duration,
    /// How many restarts in a row before giving up.
    pub max_attempts: Option<u32>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
}

/// When a daemon counts as ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Ready {
    /// When its health checks pass; if it has none, when its mapped TCP ports accept; if it has none, when it runs.
    #[default]
    Auto,
    Running,
}
