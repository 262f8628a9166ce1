//! Finds out whether the host has cgroup v1 or v2, and whether the agent can use it.

use std::fs;
use std::path::Path;

use rustix::fs::Access;

use super::{CgroupError, ROOT};

/// The version of cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Hierarchy {
    V1,
    V2,
}

impl Hierarchy {
    /// The version that is mounted at `root`.
    pub(super) fn at(root: &Path) -> Hierarchy {
        if root.join("cgroup.controllers").exists() { Hierarchy::V2 } else { Hierarchy::V1 }
    }

    pub fn of_this_host() -> Hierarchy {
        Hierarchy::at(Path::new(ROOT))
    }

    /// Returns this host's version, or the reason why the current user cannot limit CPU and memory with it.
    pub fn usable() -> Result<Hierarchy, CgroupError> {
        let root = Path::new(ROOT);
        let v2_controllers = fs::read_to_string(root.join("cgroup.controllers"));
        for (controller, v1_file) in [("cpu", "cpu.cfs_quota_us"), ("memory", "memory.limit_in_bytes")] {
            let is_available = match &v2_controllers {
                Ok(list) => list.split_whitespace().any(|listed| listed == controller),
                Err(_) => root.join(controller).join(v1_file).exists(),
            };
            if !is_available {
                return Err(CgroupError::NoController(controller));
            }
            let dir = if v2_controllers.is_ok() { root.to_owned() } else { root.join(controller) };
            rustix::fs::access(&dir, Access::WRITE_OK).map_err(|source| CgroupError::NotWritable { dir, source })?;
        }
        Ok(Hierarchy::at(root))
    }
}
