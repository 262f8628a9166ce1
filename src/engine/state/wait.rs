//! Why the engine holds a run back. Controllers decide by these types, and they become sentences only when read.

use std::fmt;
use std::sync::Arc;

use super::Label;
use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::model::{Kind, StopReason, WaitCode, Waiting};
use crate::spec::{Access, Capability, Cpu, Mac, Memory, Name, Port};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The delay before a restart.
    Backoff {
        last_failure: Option<StopReason>,
        until: Timestamp,
    },
    /// Containers run that the store does not know. This holds the message for the operator.
    Orphans(Arc<str>),
    /// A daemon, a service or a job that the run needs is not ready. One that has been removed has no kind.
    Dependency {
        name: Name,
        kind: Option<Kind>,
        blocked: Blocked,
    },
    /// A daemon that the run does not need is about to start.
    DaemonHeadStart {
        daemon: Label,
        until: Timestamp,
    },
    /// The run that this one replaces has not exited.
    Predecessor,
    Unsupported(Unsupported),
    /// The host lacks a resource. `holders` lists those that have it, for people to read.
    Capacity {
        shortage: Shortage,
        holders: Arc<str>,
    },
    /// The run would fit, but would take what an older task is waiting for.
    ReservedFor {
        shortage: Shortage,
        task: Label,
    },
    /// Enough GPUs are free by count, but not by id.
    Gpus {
        holders: Vec<Label>,
    },
    /// The volume's access mode does not allow this run beside the one that has it.
    VolumeInUse {
        volume: Name,
        access: Access,
        holder: Label,
    },
    VolumeNotPublished {
        volume: Name,
        wait: Option<VolumeWait>,
        error: Option<String>,
    },
    /// Another run writes to the same data. `removable` is its workload, if that stays until the user removes it.
    OtherWriter {
        writer: Label,
        data: String,
        removable: Option<(Kind, Name)>,
    },
    /// The run is to stop, once these have.
    StopsAfter(Arc<[Label]>),
    /// The host has booted, and its fleet may have moved the run's workload meanwhile.
    Orders(Timestamp),
    /// The host has not seen, since it booted, that it holds the claim on this volume.
    Claim(Name),
    /// The run is to be scaled away or replaced, and is protected from that until the given time.
    Protected(Timestamp),
    /// The run is to be scaled away, and its service would have too few healthy tasks without it.
    MinimumHealthy,
    /// The run is an outdated CSI driver with `holdUpgrade`, and these volumes depend on it.
    UpgradeHeld(Vec<Label>),
    /// The run waits to join its service's name and ports, or to be signalled, which it is at the given time at most.
    Ingress(IngressWait, Option<Timestamp>),
}

impl Wait {
    pub fn code(&self) -> WaitCode {
        match self {
            Wait::Backoff { .. } => WaitCode::Backoff,
            Wait::Orphans(_) => WaitCode::Store,
            Wait::Dependency { name, .. } if [NETWORK_DAEMON, PROXY_DAEMON].contains(&name.as_str()) => {
                WaitCode::Ingress
            }
            Wait::Ingress(IngressWait::Requests(_) | IngressWait::Caches, _) => WaitCode::Requests,
            Wait::Ingress(..) => WaitCode::Ingress,
            Wait::Dependency { kind: Some(Kind::Service), .. } => WaitCode::Service,
            Wait::Dependency { kind: Some(Kind::Job), .. } => WaitCode::Job,
            Wait::Dependency { .. } | Wait::DaemonHeadStart { .. } => WaitCode::Daemon,
            Wait::Predecessor => WaitCode::Predecessor,
            Wait::MinimumHealthy => WaitCode::Health,
            Wait::Protected(_) => WaitCode::Protection,
            Wait::Orders(_) | Wait::Claim(_) => WaitCode::Fleet,
            Wait::Unsupported(_) => WaitCode::Capability,
            Wait::Capacity { shortage, .. } | Wait::ReservedFor { shortage, .. } => shortage.code(),
            Wait::Gpus { .. } => WaitCode::Room,
            Wait::VolumeInUse { .. } | Wait::VolumeNotPublished { .. } | Wait::OtherWriter { .. } => WaitCode::Volume,
            Wait::StopsAfter(_) | Wait::UpgradeHeld(_) => WaitCode::Users,
        }
    }

    /// The wait as the status shows it.
    pub fn describe(&self) -> Waiting {
        let waiting = self.code().because(self.to_string());
        match self {
            Wait::Backoff { until, .. }
            | Wait::DaemonHeadStart { until, .. }
            | Wait::Protected(until)
            | Wait::Orders(until) => waiting.until(*until),
            Wait::Ingress(_, until) => waiting.until(*until),
            _ => waiting,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wait::Backoff { last_failure: Some(failure), .. } => write!(f, "backing off: {}", failure.message),
            Wait::Backoff { last_failure: None, .. } => Ok(()),
            Wait::Orphans(message) => f.write_str(message),
            Wait::Dependency { name, kind: Some(kind), blocked } => {
                write!(f, "waiting for {kind} {name}, which {blocked}")
            }
            Wait::Dependency { name, kind: None, blocked } => write!(f, "waiting for {name}, which {blocked}"),
            Wait::DaemonHeadStart { daemon, .. } => write!(f, "letting {daemon} start first"),
            Wait::Predecessor => f.write_str("waiting for what it replaces to exit"),
            Wait::Unsupported(unsupported) => unsupported.fmt(f),
            Wait::Capacity { shortage, holders } => f.write_str(&shortage.explain(holders)),
            Wait::ReservedFor { task, .. } => write!(f, "room is being kept for {task}, which has waited longer"),
            Wait::Gpus { holders } => write!(f, "needs GPUs that are held by {}", listed(holders)),
            Wait::VolumeInUse { volume, access, holder } => {
                write!(f, "needs volume {volume}, which is {access} and is held by {holder}")
            }
            Wait::VolumeNotPublished { volume, wait, error } => {
                write!(f, "waiting for volume {volume}")?;
                match (wait, error) {
                    (Some(wait), Some(error)) => write!(f, ", which is {wait}; {error}"),
                    (Some(wait), None) => write!(f, ", which is {wait}"),
                    (None, Some(error)) => write!(f, ", which is {error}"),
                    (None, None) => Ok(()),
                }
            }
            Wait::OtherWriter { writer, data, removable } => {
                write!(f, "waiting for {writer} to exit, as both write to {data}")?;
                match removable {
                    Some((kind, name)) => write!(f, "; `longshore remove {kind}/{name}` ends it"),
                    None => Ok(()),
                }
            }
            Wait::StopsAfter(dependents) => write!(f, "stops after {}", listed(dependents.iter())),
            Wait::UpgradeHeld(volumes) => write!(f, "is replaced when it is done with {}", listed(volumes)),
            Wait::Orders(_) => f.write_str("waiting to hear from the fleet's leader after a boot"),
            Wait::Claim(volume) => {
                write!(f, "waiting for the fleet's leader to confirm that volume {volume} is this host's")
            }
            Wait::MinimumHealthy => {
                f.write_str("waiting for enough other tasks to be healthy before it is scaled away")
            }
            Wait::Protected(_) => f.write_str("waiting for its scale-in protection to end before it stops"),
            Wait::Ingress(wait, _) => wait.fmt(f),
        }
    }
}

/// What a run waits for from the system daemons.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IngressWait {
    /// The run is itself a system daemon.
    #[error("waiting for its first report")]
    FirstReport,
    #[error("waiting for daemon {0} to take it in")]
    Table(&'static str),
    #[error("waiting for port {port} to pass the proxy's check: {failure}")]
    Check { port: Name, failure: String },
    #[error("waiting for daemon {0} to let go of it")]
    Removal(&'static str),
    #[error("waiting for {0} {noun} to finish", noun = if *.0 == 1 { "request" } else { "requests" })]
    Requests(u32),
    #[error("waiting for clients to forget its address")]
    Caches,
}

/// Why a daemon, a service or a job is not ready for those that need it. The text follows its name and "which".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocked {
    #[error("has been removed")]
    Removed,
    #[error("is stopped; apply its stack to start it")]
    Stopped,
    #[error("has stopped for good; apply its stack to start it")]
    NotRestarted,
    #[error("has a count of 0")]
    ScaledToZero,
    #[error("has not started yet")]
    NotStarted,
    #[error("is not ready yet")]
    Starting,
    #[error("is restarting: {}", .0.message)]
    Restarting(StopReason),
    #[error("is stopping")]
    Stopping,
    #[error("cannot be seen just now")]
    StatusUnknown,
    #[error("is being replaced")]
    BeingReplaced,
    #[error("is being rolled out")]
    RollingOut,
    #[error("has not run yet")]
    JobNotStarted,
    #[error("is running")]
    JobRunning,
    #[error("has failed; apply its stack to try again")]
    JobFailed,
}

/// What a CSI volume is busy with, or waits for. The text follows its name and "is".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeWait {
    /// The volume's actor has not yet answered its latest assignment.
    Request,
    /// A call is under way. This holds the actor's words for it.
    Call(String),
    Driver {
        driver: Name,
        blocked: Option<Blocked>,
    },
    NoDriver {
        plugin: Name,
    },
}

impl fmt::Display for VolumeWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            VolumeWait::Request => f.write_str("taking up a request"),
            VolumeWait::Call(call) => write!(f, "trying to {call}"),
            VolumeWait::Driver { driver, blocked: Some(blocked) } => {
                write!(f, "waiting for driver {driver}, which {blocked}")
            }
            VolumeWait::Driver { driver, blocked: None } => {
                write!(f, "waiting for driver {driver}, which is not ready")
            }
            VolumeWait::NoDriver { plugin } => write!(f, "waiting for a driver of plugin {plugin} to be applied"),
        }
    }
}

/// Why this host cannot run a task at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("it needs the capability {capability}, which is off: {why}")]
    CapabilityOff { capability: Capability, why: String },
    #[error("it publishes ports, and the CNI network maps none; add the portmap plugin to its list")]
    CniMapsNoPorts,
    #[error("CNI cannot pick a host port; write HOST_PORT:PORT in publish")]
    CniPicksNoPort,
}

/// A resource of which the host does not have enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Port(Port),
    Interface(Mac),
    Gpus { needed: u32, free: u32 },
    Memory { needed: Memory, free: Memory },
    Cpu { needed: Cpu, free: Cpu },
}

impl Shortage {
    pub fn code(self) -> WaitCode {
        match self {
            Shortage::Port(_) => WaitCode::Port,
            Shortage::Interface(_) => WaitCode::Interface,
            Shortage::Gpus { .. } | Shortage::Memory { .. } | Shortage::Cpu { .. } => WaitCode::Room,
        }
    }

    /// Says what is lacking and who has it, as in "needs 200 MiB of memory, and only 56 MiB is left beside web".
    pub fn explain(self, holders: &str) -> String {
        let (needed, free) = match self {
            Shortage::Port(port) => return format!("needs host port {port}, which is held by {holders}"),
            Shortage::Interface(mac) => return format!("needs interface {mac}, which is held by {holders}"),
            Shortage::Gpus { needed: 1, free } => ("1 GPU".to_owned(), free.to_string()),
            Shortage::Gpus { needed, free } => (format!("{needed} GPUs"), free.to_string()),
            Shortage::Memory { needed, free } => (format!("{needed} of memory"), free.to_string()),
            Shortage::Cpu { needed, free } => (needed.to_string(), free.0.to_string()),
        };
        if holders.is_empty() {
            format!("needs {needed}, and the host has {free}")
        } else {
            format!("needs {needed}, and only {free} is left beside {holders}")
        }
    }

    /// What the user can do about it.
    pub fn remedy(self) -> &'static str {
        match self {
            Shortage::Port(_) => "use another hostPort, or stop the holder",
            Shortage::Interface(_) => "claim another, or stop the holder",
            Shortage::Gpus { .. } => "ask for fewer, or stop a holder",
            Shortage::Memory { .. } => "lower its memory, make room, or raise capacity.memory in the agent's config",
            Shortage::Cpu { .. } => "lower its cpu, make room, or raise capacity.cpu in the agent's config",
        }
    }
}
