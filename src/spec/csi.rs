//! The model of CSI drivers and of the volumes that they serve.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{Name, Problem, SecretRef};

/// What makes a daemon a CSI driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Driver {
    pub role: Role,
    /// What volumes call it. A node daemon and a controller daemon of one plugin make a pair.
    pub plugin: Name,
    /// Its mounts die with it, as FUSE's do, so a changed definition waits until it has no users.
    #[serde(default)]
    pub hold_upgrade: bool,
    /// It is left running when it no longer answers.
    #[serde(default)]
    pub keep_hung: bool,
    /// It needs the target's folder made for it, against the specification.
    #[serde(default)]
    pub make_target: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Node,
    Controller,
    Both,
}

impl Role {
    pub fn serves(self, side: Role) -> bool {
        self == side || self == Role::Both
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CsiVolume {
    /// The plugin.
    pub driver: Name,
    /// The driver's id of a volume that was made elsewhere. Such a one is neither created nor deleted.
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
    /// Added to what the driver itself says of the volume.
    #[serde(default)]
    pub context: BTreeMap<String, String>,
    /// By the keys that the driver expects.
    #[serde(default)]
    pub secrets: BTreeMap<String, SecretRef>,
    pub from_snapshot: Option<SnapshotName>,
    /// Something else attaches it, and it then appears as this device.
    pub device: Option<Device>,
}

impl CsiVolume {
    pub fn of(driver: Name) -> CsiVolume {
        let (access, form, mount_flags, parameters, context, secrets) = Default::default();
        let (id, size, fs_type, from_snapshot, device) = Default::default();
        CsiVolume {
            driver,
            id,
            size,
            access,
            form,
            fs_type,
            mount_flags,
            parameters,
            context,
            secrets,
            from_snapshot,
            device,
        }
    }

    /// The first field that differs and cannot change once the volume exists.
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

    pub fn check(&self) -> Vec<Problem> {
        let broken = [
            (
                "fsType",
                self.form == VolumeMode::Block && self.fs_type.is_some(),
                "a block volume has no file system; remove it",
            ),
            (
                "mountFlags",
                self.form == VolumeMode::Block && !self.mount_flags.is_empty(),
                "a block volume is not mounted; remove them",
            ),
            (
                "parameters",
                self.id.is_some() && !self.parameters.is_empty(),
                "a volume with an id is not created; use context",
            ),
            (
                "fromSnapshot",
                self.id.is_some() && self.from_snapshot.is_some(),
                "a volume with an id is not created; remove one",
            ),
            (
                "id",
                self.id.is_none() && self.device.is_some(),
                "a disk that something else attaches needs its id; add it",
            ),
            (
                "device",
                matches!(&self.device, Some(Device::Path(path)) if !path.starts_with('/')),
                "give an absolute path",
            ),
        ];
        broken.into_iter().filter(|(_, is, _)| *is).map(|(field, _, fix)| Problem::new(field, fix)).collect()
    }
}

/// Named as in the specification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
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

    /// Whether two users, each of which only reads or does not, may have the volume at once. Drivers often allow more.
    pub fn allows_both(self, read_only: [bool; 2]) -> bool {
        match self {
            Access::SingleNodeWriter | Access::SingleNodeReaderOnly | Access::SingleNodeSingleWriter => false,
            Access::MultiNodeSingleWriter => read_only.contains(&true),
            Access::MultiNodeReaderOnly | Access::MultiNodeMultiWriter | Access::SingleNodeMultiWriter => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    #[strum(to_string = "the device with serial {0}")]
    Serial(String),
    #[strum(to_string = "device {0}")]
    Path(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SnapshotName {
    pub volume: Name,
    pub snapshot: Name,
}

impl FromStr for SnapshotName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<SnapshotName, &'static str> {
        let parsed = text.split_once('/').and_then(|(volume, snapshot)| volume.parse().ok().zip(snapshot.parse().ok()));
        parsed.map(|(volume, snapshot)| SnapshotName { volume, snapshot }).ok_or("write VOLUME/SNAPSHOT")
    }
}

/// Bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Size(pub i64);

const UNITS: [&str; 5] = ["KiB", "MiB", "GiB", "TiB", "PiB"];

impl FromStr for Size {
    type Err = String;

    /// As with memory, a GB is a GiB. A bare number is refused: bytes, MiB and GiB are each the custom somewhere.
    fn from_str(text: &str) -> Result<Size, String> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
        let power =
            ["k", "m", "g", "t", "p"].iter().position(|it| *it == unit.trim_end_matches('b').trim_end_matches('i'));
        let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(n, power)| n * 1024_f64.powi(power as i32 + 1));
        let size = bytes.filter(|bytes| (1.0..9e18).contains(bytes)).map(|bytes| Size(bytes.ceil() as i64));
        size.ok_or_else(|| format!("{text:?} is not a size; write a number with a unit, as in 500MiB or 20GiB"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1024).ilog(1024) as usize).min(UNITS.len());
        let number = format!("{:.1}", self.0 as f64 / 1024_f64.powi(power as i32));
        write!(f, "{} {}", number.trim_end_matches(".0"), UNITS[power - 1])
    }
}
