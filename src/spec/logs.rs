//! The settings that say where a container's output goes: its log driver and FireLens.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{SecretRef, is_default};

/// A container's log driver, with its options.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogConfiguration {
    pub log_driver: String,
    #[serde(default)]
    pub options: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_options: BTreeMap<String, SecretRef>,
}

impl LogConfiguration {
    pub const AWSLOGS: &str = "awslogs";
    pub const FIRELENS: &str = "awsfirelens";
    /// This option and the next two configure `awsfirelens` itself, and are not passed to its output plugin.
    pub const BUFFER_LIMIT: &str = "log-driver-buffer-limit";
    pub const INCLUDE: &str = "include-pattern";
    pub const EXCLUDE: &str = "exclude-pattern";

    /// Returns the options of `awsfirelens` that configure an output of the router, including the plugin's name.
    pub fn output_options(&self) -> impl Iterator<Item = (&String, &String)> {
        self.options
            .iter()
            .filter(|(key, _)| ![Self::BUFFER_LIMIT, Self::INCLUDE, Self::EXCLUDE].contains(&key.as_str()))
    }
}

/// The settings that make a container its task's log router.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Firelens {
    pub router: Router,
    /// Whether the router adds the task's id and family to each record.
    pub adds_metadata: bool,
    pub include: Option<RouterFile>,
}

/// The program that routes the logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Router {
    Fluentbit,
    Fluentd,
}

impl Router {
    /// Returns the option that names an output's plugin.
    pub fn plugin_key(self) -> &'static str {
        match self {
            Router::Fluentbit => "Name",
            Router::Fluentd => "@type",
        }
    }
}

/// A file of the user's that the router's generated configuration includes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum RouterFile {
    /// A path in the router's container.
    Inside(String),
    /// A file that the agent fetches as it does a secret.
    Fetched(SecretRef),
}
