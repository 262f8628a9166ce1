//! What the engine stores: what was applied, and what it has decided.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::{Moment, Now, Timestamp};
use crate::protocol::{BootId, DrainCause, Kind, Order, Origin, Readiness, RunId, StopReason};
use crate::spec::{CsiVolume, Daemon, Name, Protocol, Ready, Service, TaskDefinition, Workload};
use crate::store::Record;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The boot in which every stored [`Moment`] of the engine's was taken.
    pub boot: BootId,
    pub drain: Option<DrainRecord>,
}

impl Record for HostRecord {
    const KIND: &str = "host";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRecord {
    pub cause: DrainCause,
    pub deadline: Moment,
    pub keep_daemons: bool,
    pub killed: Vec<String>,
    /// Only a shutdown has taken the daemons in, so they come back at the next boot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_daemons_after_boot: bool,
}

/// A daemon or a service as it was last applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub name: Name,
    pub stack: Name,
    pub spec: Workload,
    pub hold: Option<Hold>,
    /// A repair could not find all of its definition, so it gets no new run until it is applied again.
    pub is_incomplete: bool,
    /// Something has called for it, which matters if it starts on demand.
    #[serde(default)]
    pub is_summoned: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_directory: bool,
}

impl Record for Applied {
    const KIND: &str = "workload";
}

impl Applied {
    pub fn new(name: Name, stack: Name, spec: Workload) -> Applied {
        Applied { name, stack, spec, hold: None, is_incomplete: false, is_summoned: false, is_from_directory: false }
    }

    pub fn summon(&mut self) {
        self.is_summoned |= self.spec.daemon().is_some_and(|daemon| daemon.on_demand);
    }

    pub fn origin(&self, replica: u32) -> Origin {
        let daemon = self.spec.daemon().map(|it| (it.required, it.ready, it.on_demand, it.update));
        let (required, ready, on_demand, update) = daemon.unwrap_or_default();
        let (stack, needs, restart) = (self.stack.clone(), self.spec.needs().to_vec(), self.spec.restart());
        Origin { stack, replica, needs, required, restart, ready, on_demand, update }
    }

    /// The least that must have been applied for this order to be given.
    pub fn behind(order: &Order) -> Option<Applied> {
        let (Origin { stack, replica, needs, required, restart, ready, on_demand, update }, task) =
            (order.origin.clone()?, order.task.clone());
        let spec = match order.kind {
            Kind::Daemon => Workload::Daemon(Daemon {
                task,
                after: needs,
                required,
                restart,
                ready,
                on_demand,
                update,
                csi: order.driver.clone(),
            }),
            Kind::Service | Kind::Task => {
                Workload::Service(Service { task, count: replica + 1, needs, volumes: order.bindings() })
            }
        };
        Some(Applied { is_summoned: on_demand, ..Applied::new(order.name.clone(), stack, spec) })
    }

    pub fn kind(&self) -> Kind {
        if self.spec.daemon().is_some() { Kind::Daemon } else { Kind::Service }
    }

    pub fn is_being_removed(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.remove)
    }

    /// Whether `run` is of this very definition. Its count, needs and policy can change without replacing anything.
    pub fn matches(&self, run: &Run) -> bool {
        let (order, spec) = (&run.order, &self.spec);
        let volumes = order.volumes.iter().map(|(own, binding)| (own, &binding.volume));
        order.task == *spec.task()
            && order.readiness == self.readiness()
            && order.driver.as_ref() == spec.driver()
            && volumes.eq(spec.volumes())
    }

    pub fn readiness(&self) -> Readiness {
        let Some(daemon) = self.spec.daemon() else { return Readiness::Healthy };
        let TaskDefinition { containers, .. } = &*daemon.task;
        let checked = containers.iter().any(|container| container.essential && container.health_check.is_some());
        let listens = containers.iter().flat_map(|c| &c.port_mappings).any(|port| port.protocol == Protocol::Tcp);
        match daemon.ready {
            _ if daemon.csi.is_some() => Readiness::Probed,
            Ready::Auto if checked => Readiness::Healthy,
            Ready::Auto if listens => Readiness::Listening,
            Ready::Auto | Ready::Running => Readiness::Running,
        }
    }
}

/// It has been stopped, and stays so until it is applied again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub remove: bool,
    /// A daemon's users that are going too. It is kept running until they have exited.
    pub after: Vec<RunId>,
    /// Likewise a driver, until its volumes are off the host.
    #[serde(default)]
    pub after_volumes: bool,
}

/// A CSI volume as it was last asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeRecord {
    pub name: Name,
    /// One that `volume attach` has defined has none.
    pub stack: Option<Name>,
    pub spec: Arc<CsiVolume>,
    pub is_pinned: bool,
    #[serde(with = "humantime_serde")]
    pub device_patience: Option<Duration>,
    pub snapshots: BTreeSet<Name>,
    pub is_being_removed: bool,
}

impl Record for VolumeRecord {
    const KIND: &str = "volume";
}

impl VolumeRecord {
    pub fn new(name: Name, stack: Option<Name>, spec: CsiVolume) -> VolumeRecord {
        let (is_pinned, device_patience, snapshots, is_being_removed) = Default::default();
        VolumeRecord { name, stack, spec: Arc::new(spec), is_pinned, device_patience, snapshots, is_being_removed }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub order: Order,
    /// Its place among all runs. Order comes from this, never from a clock.
    pub seq: u64,
    pub replica: u32,
    /// The daemons that it names. A task that names none needs every required one.
    pub needs: Vec<Name>,
    pub token: Option<String>,
    /// It has been given its room and told to run.
    pub admitted: bool,
    pub created_at: Timestamp,
    /// When its order last changed.
    pub since: Moment,
    /// The end of its back-off.
    pub not_before: Moment,
    pub past: Past,
    /// Its failure is not held against its slot, because an apply or a reboot came after.
    pub forgiven: bool,
    /// It is to be removed as soon as it has ended.
    pub discard: bool,
}

impl Record for Run {
    const KIND: &str = "run";
}

impl Run {
    pub fn new(now: Now, order: Order, seq: u64, needs: Vec<Name>) -> Run {
        Run {
            order,
            seq,
            replica: 0,
            needs,
            token: None,
            admitted: false,
            created_at: now.wall,
            since: now.at,
            not_before: now.at,
            past: Past::default(),
            forgiven: false,
            discard: false,
        }
    }
}

/// What happened in a run's slot before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    pub restarts: u32,
    /// How many runs in a row have ended by their own doing.
    pub failures: u32,
    pub last_failure: Option<StopReason>,
}
