//! The settings of a container that Docker has and ECS lacks.
//!
//! A container with these settings also has Docker's defaults in place of ECS's: it gets no task metadata, its memory
//! limit reserves nothing, and its anonymous volumes pass to its replacement.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;

/// Fields of a request to Docker's API, under Docker's own names. Longshore passes them on and does not act on them.
pub type ApiFields = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DockerOptions {
    /// The containers of one project find each other by the names of their services.
    pub project: String,
    pub service: String,
    /// Docker's name for the container while it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub container_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub platform: Option<String>,
    /// Ports that are declared and not published, such as `80/tcp`.
    #[serde(skip_serializing_if = "is_default")]
    pub exposed_ports: BTreeSet<String>,
    /// The networks that the container joins in place of the agent's. The first is its primary one.
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Vec<NetworkAttachment>,
    /// If this is set, the container joins the agent's network too, and asks the network daemon for these names.
    #[serde(skip_serializing_if = "is_default")]
    pub ingress_names: Option<BTreeSet<String>>,
    /// The options of mount points, by their paths in the container.
    #[serde(skip_serializing_if = "is_default")]
    pub mount_options: BTreeMap<String, MountOptions>,
    /// The paths that have an anonymous volume besides those of the image, each with whether it is read-only.
    #[serde(skip_serializing_if = "is_default")]
    pub anonymous_volumes: BTreeMap<String, bool>,
    /// The files whose content is in the definition, by their paths in the container.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, InlineFile>,
    #[serde(skip_serializing_if = "is_default")]
    pub peers: Vec<Peer>,
    /// These are added to the request that creates the container.
    #[serde(skip_serializing_if = "is_default")]
    pub request: ApiFields,
    /// The fields of the container that may hold a secret, such as `command` or `dockerLabels.KEY`. They are hidden as
    /// its environment is.
    #[serde(skip_serializing_if = "is_default")]
    pub private: BTreeSet<String>,
}

/// A Docker network, and a container's place on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkAttachment {
    pub name: String,
    /// The request that creates the network. Without one, the network must exist.
    pub request: Option<ApiFields>,
    /// The container's aliases, links and addresses.
    pub endpoint: ApiFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct MountOptions {
    /// `z` or `Z`, with which Docker relabels the source for SELinux.
    pub relabel: Option<String>,
    pub propagation: Option<String>,
    /// Docker does not create a host path that is missing.
    pub must_exist: bool,
    /// The mounts below a host path are left out.
    pub is_flat: bool,
    /// An empty volume is not filled from the image.
    pub no_copy: bool,
    pub subpath: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InlineFile {
    pub content: String,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: u32,
}

/// Another service of the project, with whose container this one shares something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub service: String,
    pub shares: Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Shared {
    Network,
    Pid,
    Ipc,
    Volumes,
    ReadOnlyVolumes,
}

impl DockerOptions {
    /// Names what only one container with these options can have at a time.
    pub fn fixed_identity(&self) -> Option<String> {
        let has_address = |network: &&NetworkAttachment| {
            let addresses = network.endpoint.get("IPAMConfig").unwrap_or(&Value::Null);
            ["IPv4Address", "IPv6Address"].iter().any(|key| addresses.get(key).is_some())
                || network.endpoint.contains_key("MacAddress")
        };
        let address = self.networks.iter().find(has_address).map(|it| format!("its address on network {}", it.name));
        self.container_name.as_ref().map(|name| format!("the container name {name}")).or(address)
    }

    /// Returns the paths that `private` lists in the JSON of a container.
    pub fn private_fields(container: &ApiFields) -> Vec<String> {
        let listed = container.get("docker").and_then(|docker| Vec::deserialize(&docker["private"]).ok());
        listed.unwrap_or_default()
    }
}
