//! How a service or a job depends on one of its `needs`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Name;

/// The options of those needs that have any, by the names that their stack gives them.
pub type NeedOptions = BTreeMap<Name, Need>;

/// By default, a task waits until the other workload is ready, and is never stopped on its account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Need {
    /// It is enough that the other workload has started.
    pub until_started: bool,
    /// The wait ends if the other workload fails or is stopped.
    pub is_optional: bool,
    pub restart: Option<RestartWith>,
}

/// Which new tasks of the other workload make a service restart its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RestartWith {
    /// Those of a deploy or of `restart`.
    Deploys,
    /// Also those that follow a failure.
    EveryTask,
}
