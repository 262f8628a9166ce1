//! The model of a stack: the daemons and services that one owner wants on the host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{Bindings, CsiVolume, Driver, Name, TaskDefinition};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub name: Name,
    /// Where it was read from, for messages.
    pub file: Option<String>,
    #[serde(default)]
    pub daemons: BTreeMap<Name, Daemon>,
    #[serde(default)]
    pub services: BTreeMap<Name, Service>,
    #[serde(default)]
    pub volumes: BTreeMap<Name, CsiVolume>,
}

impl Stack {
    /// Daemons first, then services.
    pub fn workloads(&self) -> impl Iterator<Item = (&Name, Workload)> {
        let daemons = self.daemons.iter().map(|(name, daemon)| (name, Workload::Daemon(daemon.clone())));
        daemons.chain(self.services.iter().map(|(name, service)| (name, Workload::Service(service.clone()))))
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
}

/// How a changed daemon takes over.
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
    /// The daemons that its tasks wait for. None means every required one.
    #[serde(default)]
    pub needs: Vec<Name>,
    #[serde(default)]
    pub volumes: Bindings,
}

/// Something that the agent keeps running under a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workload {
    Daemon(Daemon),
    Service(Service),
}

impl Workload {
    pub fn task(&self) -> &Arc<TaskDefinition> {
        match self {
            Workload::Daemon(daemon) => &daemon.task,
            Workload::Service(service) => &service.task,
        }
    }

    pub fn count(&self) -> u32 {
        match self {
            Workload::Daemon(_) => 1,
            Workload::Service(service) => service.count,
        }
    }

    /// A daemon's is always 1.
    pub fn set_count(&mut self, count: u32) {
        if let Workload::Service(service) = self {
            service.count = count;
        }
    }

    /// The daemons that it names: a daemon's `after`, a service's `needs`.
    pub fn needs(&self) -> &[Name] {
        match self {
            Workload::Daemon(daemon) => &daemon.after,
            Workload::Service(service) => &service.needs,
        }
    }

    pub fn restart(&self) -> Restart {
        self.daemon().map(|daemon| daemon.restart).unwrap_or_default()
    }

    pub fn daemon(&self) -> Option<&Daemon> {
        match self {
            Workload::Daemon(daemon) => Some(daemon),
            Workload::Service(_) => None,
        }
    }

    pub fn driver(&self) -> Option<&Driver> {
        self.daemon()?.csi.as_ref()
    }

    pub fn overlaps(&self) -> bool {
        self.daemon().is_some_and(|daemon| daemon.update == Update::Overlap)
    }

    pub fn volumes(&self) -> &Bindings {
        static NONE: Bindings = Bindings::new();
        if let Workload::Service(service) = self { &service.volumes } else { &NONE }
    }

    /// Where it stands in a stack file.
    pub fn field(&self, name: &Name) -> String {
        match self {
            Workload::Daemon(_) => format!("daemons.{name}"),
            Workload::Service(_) => format!("services.{name}"),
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
