//! What a container may do and use, in the kernel's terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::Memory;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Linux {
    /// In upper case, without `CAP_`.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub security_options: Vec<String>,
    pub has_init: bool,
    pub has_read_only_root: bool,
    pub has_stdin: bool,
    pub has_terminal: bool,
    pub shared_memory: Option<Memory>,
    pub tmpfs: Vec<Tmpfs>,
    pub max_swap: Option<Memory>,
    pub swappiness: Option<u32>,
    pub ulimits: Vec<Ulimit>,
    pub sysctls: BTreeMap<String, String>,
    pub gpus: Option<Gpus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceMapping {
    pub host_path: String,
    pub container_path: String,
    /// Some of `r`, `w` and `m`.
    pub permissions: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tmpfs {
    pub container_path: String,
    pub size: Memory,
    pub mount_options: Vec<String>,
}

/// -1 is no limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ulimit {
    pub name: Resource,
    pub soft_limit: i64,
    pub hard_limit: i64,
}

impl Ulimit {
    pub fn open_files(soft_limit: i64, hard_limit: i64) -> Ulimit {
        Ulimit { name: Resource::Nofile, soft_limit, hard_limit }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Resource {
    Core,
    Cpu,
    Data,
    Fsize,
    Locks,
    Memlock,
    Msgqueue,
    Nice,
    Nofile,
    Nproc,
    Rss,
    Rtprio,
    Rttime,
    Sigpending,
    Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gpus {
    Count(u32),
    All,
}
