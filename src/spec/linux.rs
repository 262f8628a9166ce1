//! The Linux settings of a container: capabilities, security options, devices, limits and GPUs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::Memory;

/// The container's `linuxParameters`, and the other ECS fields that configure the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Linux {
    /// The names of capabilities are in upper case, without `CAP_`.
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

/// A device of the host that the container may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceMapping {
    pub host_path: String,
    pub container_path: String,
    /// Any of the letters `r` (read), `w` (write) and `m` (mknod).
    pub permissions: String,
}

/// A file system in memory that is mounted in the container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tmpfs {
    pub container_path: String,
    pub size: Memory,
    pub mount_options: Vec<String>,
}

/// A limit as in setrlimit(2). The value -1 means unlimited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// What a [`Ulimit`] limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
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

/// How many of the host's GPUs a container asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Gpus {
    Count(u32),
    All,
}
