//! The definitions of CSI drivers and of the volumes that they serve.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{Name, SecretRef, Size};

/// Maps each volume name in a task definition to the name of the CSI volume that is bound to it.
pub type Bindings = BTreeMap<Name, Name>;

/// The settings that make a daemon a CSI driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Driver {
    pub role: Role,
    /// The name by which volumes refer to the driver. A node daemon and a controller daemon with the same plugin name
    /// make a pair.
    pub plugin: Name,
    /// Whether a changed definition waits until the driver has no users. This is for drivers whose mounts end when they
    /// exit, as FUSE mounts do.
    #[serde(default)]
    pub hold_upgrade: bool,
    /// Whether the driver is left running when it stops answering.
    #[serde(default)]
    pub keep_hung: bool,
    /// Whether the agent creates the target folder. The CSI specification leaves that to the driver, but some drivers
    /// expect it to exist.
    #[serde(default)]
    pub make_target: bool,
}

/// Which of CSI's services a driver provides.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Node,
    Controller,
    Both,
}

impl Role {
    /// Whether this role includes `side`, which is `Node` or `Controller`.
    pub fn serves(self, side: Role) -> bool {
        self == side || self == Role::Both
    }
}

/// An entry of a stack's `volumes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CsiVolume {
    /// The name of the plugin that serves the volume.
    pub driver: Name,
    /// The driver's id for a volume that was created elsewhere. The agent neither creates nor deletes such a volume.
    pub id: Option<String>,
    pub size: Option<Size>,
    #[serde(default)]
    pub access: Access,
    #[serde(default, rename = "type")]
    pub form: VolumeMode,
    pub fs_type: Option<String>,
    #[serde(default)]
    pub mount_flags: Vec<String>,
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    /// Entries that are added to the volume context that the driver returns.
    #[serde(default)]
    pub context: BTreeMap<String, String>,
    /// The secrets for the driver's calls, under the keys that the driver expects.
    #[serde(default)]
    pub secrets: BTreeMap<String, SecretRef>,
    pub from_snapshot: Option<SnapshotName>,
    /// The device as which the volume appears, if something other than the driver attaches it.
    pub device: Option<Device>,
}

impl CsiVolume {
    /// Returns a volume of this driver with nothing else set.
    pub fn of(driver: Name) -> CsiVolume {
        CsiVolume {
            driver,
            id: None,
            size: None,
            access: Access::default(),
            form: VolumeMode::default(),
            fs_type: None,
            mount_flags: Vec::new(),
            parameters: BTreeMap::new(),
            context: BTreeMap::new(),
            secrets: BTreeMap::new(),
            from_snapshot: None,
            device: None,
        }
    }

    /// Whether the volume can go from one host of a fleet to another, and must be on only one at a time. A volume
    /// without an `id` is created by one host's driver, and may exist nowhere else.
    pub fn needs_claim(&self) -> bool {
        self.id.is_some() && !self.access.allows_several_hosts()
    }

    /// Returns the first field that differs among those that cannot change once the volume exists.
    pub fn fixed_difference(&self, other: &CsiVolume) -> Option<&'static str> {
        let fields = [
            ("driver", self.driver != other.driver),
            ("id", self.id != other.id),
            ("access", self.access != other.access),
            ("type", self.form != other.form),
            ("fsType", self.fs_type != other.fs_type),
            ("parameters", self.parameters != other.parameters),
        ];
        fields.into_iter().find(|(_, differs)| *differs).map(|(field, _)| field)
    }
}

/// A volume's access mode, named as in the CSI specification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Access {
    #[default]
    SingleNodeWriter,
    SingleNodeReaderOnly,
    MultiNodeReaderOnly,
    MultiNodeSingleWriter,
    MultiNodeMultiWriter,
    SingleNodeSingleWriter,
    SingleNodeMultiWriter,
}

impl Access {
    pub fn is_read_only(self) -> bool {
        matches!(self, Access::SingleNodeReaderOnly | Access::MultiNodeReaderOnly)
    }

    /// Whether several hosts may use the volume at once, whatever each does with it.
    pub fn allows_several_hosts(self) -> bool {
        matches!(self, Access::MultiNodeReaderOnly | Access::MultiNodeMultiWriter)
    }

    /// Whether two users may have the volume at once, given whether each of them only reads. Drivers often allow more
    /// than this.
    pub fn allows_both(self, read_only: [bool; 2]) -> bool {
        match self {
            Access::SingleNodeWriter | Access::SingleNodeReaderOnly | Access::SingleNodeSingleWriter => false,
            Access::MultiNodeSingleWriter => read_only.contains(&true),
            Access::MultiNodeReaderOnly | Access::MultiNodeMultiWriter | Access::SingleNodeMultiWriter => true,
        }
    }
}

/// Whether a container gets the volume as a mounted file system or as a block device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

/// Identifies a block device of the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    #[strum(to_string = "the device with serial {0}")]
    Serial(String),
    #[strum(to_string = "device {0}")]
    Path(String),
}

/// Names a snapshot of a volume. Users write it as `VOLUME/SNAPSHOT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotName {
    pub volume: Name,
    pub snapshot: Name,
}

impl FromStr for SnapshotName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<SnapshotName, &'static str> {
        if let Some((volume, snapshot)) = text.split_once('/')
            && let (Ok(volume), Ok(snapshot)) = (volume.parse(), snapshot.parse())
        {
            return Ok(SnapshotName { volume, snapshot });
        }
        Err("write VOLUME/SNAPSHOT")
    }
}
