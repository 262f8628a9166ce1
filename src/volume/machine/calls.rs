//! The calls that a volume makes to its driver and to the host, and their answers.

use std::path::PathBuf;

use crate::model::{Instance, RunId};
use crate::ports::csi::{Call, Reply};
use crate::ports::host::MountState;
use crate::spec::{Device, Name, Role};

/// The kinds of call. Traces and status messages show their printed names, as in "cannot stage".
#[derive(Clone, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    /// Asks one side of the plugin for its capabilities.
    #[strum(to_string = "describe its {0}")]
    Describe(Role),
    Create,
    Delete,
    /// Looks on the host for a disk that something else attaches.
    #[strum(to_string = "find its device")]
    FindDevice,
    Attach,
    Detach,
    /// Detaches the volume from the node of a host that has been fenced, and so cannot do that itself.
    #[strum(to_string = "detach it from its fenced host")]
    DetachFenced(String),
    Stage,
    Unstage,
    Publish(RunId),
    /// Checks on the host that this user's target is mounted and responds.
    Verify(RunId),
    Unpublish(RunId),
    Expand,
    #[strum(to_string = "expand its file system")]
    ExpandOnNode,
    Snapshot(Name),
    #[strum(to_string = "delete a snapshot")]
    DeleteSnapshot(Name),
    /// Asks how full the volume is.
    Measure,
    /// Not a call: the goal cannot be reached, for this reason.
    #[strum(to_string = "go on")]
    Impossible(&'static str),
}

impl Operation {
    /// The side of the plugin that serves this call, or `None` if the call does not go to the driver.
    pub(super) fn side(&self) -> Option<Role> {
        use Operation::*;
        match self {
            Describe(side) => Some(*side),
            Stage | Unstage | Publish(_) | Unpublish(_) | ExpandOnNode | Measure => Some(Role::Node),
            Create | Delete | Attach | Detach | DetachFenced(_) | Expand | Snapshot(_) | DeleteSnapshot(_) => {
                Some(Role::Controller)
            }
            FindDevice | Verify(_) | Impossible(_) => None,
        }
    }

    /// Whether this is a step in taking the volume off the host.
    pub(super) fn is_teardown(&self) -> bool {
        matches!(self, Operation::Unpublish(_) | Operation::Unstage | Operation::Detach)
    }

    /// How the message of a failure of this operation begins.
    pub(super) fn error_prefix(&self) -> String {
        format!("cannot {self}")
    }
}

/// A call together with all the arguments that are needed to make it, except for secrets.
pub enum Effect {
    CheckMount(PathBuf),
    FindDevice(Device),
    Csi {
        driver: Instance,
        call: Box<Call>,
        /// The agent creates the target folder of a publish, because this driver does not.
        makes_target: bool,
    },
}

/// The result of a call that has not failed.
pub enum Answer {
    Reply(Reply),
    Mount(MountState),
    /// The path of the device that was looked for.
    Device(String),
    /// The device has not appeared.
    NotYet,
}
