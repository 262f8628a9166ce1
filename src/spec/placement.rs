//! Where in a fleet a workload may run, and what becomes of it when its host is lost.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Placement {
    /// The labels that a host must have.
    pub labels: BTreeMap<String, String>,
    /// The label over whose values the tasks are spread. The default is [`Placement::ZONE`].
    pub spread: Option<String>,
    pub max_per_host: Option<u32>,
    /// The default follows from the count, and from what the tasks write.
    pub on_host_lost: Option<OnHostLost>,
}

impl Placement {
    pub const ZONE: &str = "zone";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum OnHostLost {
    /// The tasks start elsewhere, although the lost host may still run them.
    Replace,
    Wait,
}
