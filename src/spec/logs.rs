//! Where a container's output goes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{ContainerDefinition, SecretRef, TaskDefinition, is_default};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The options of `awsfirelens` that are not its output plugin's.
    pub const BUFFER_LIMIT: &str = "log-driver-buffer-limit";
    pub const INCLUDE: &str = "include-pattern";
    pub const EXCLUDE: &str = "exclude-pattern";

    /// The options of `awsfirelens` that configure an output of the router, its plugin's name among them.
    pub fn output_options(&self) -> impl Iterator<Item = (&String, &String)> {
        self.options
            .iter()
            .filter(|(key, _)| ![Self::BUFFER_LIMIT, Self::INCLUDE, Self::EXCLUDE].contains(&key.as_str()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Firelens {
    pub router: Router,
    /// Each record gets the task's id and family.
    pub adds_metadata: bool,
    pub include: Option<RouterFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Router {
    Fluentbit,
    Fluentd,
}

impl Router {
    /// The option that names an output's plugin.
    pub fn plugin_key(self) -> &'static str {
        match self {
            Router::Fluentbit => "Name",
            Router::Fluentd => "@type",
        }
    }
}

/// More configuration for a router.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum RouterFile {
    /// A path in its container.
    Inside(String),
    Fetched(SecretRef),
}

impl ContainerDefinition {
    /// Its log configuration, if that sends its output to the task's router.
    pub fn routed_logs(&self) -> Option<&LogConfiguration> {
        self.log_configuration.as_ref().filter(|logs| logs.log_driver == LogConfiguration::FIRELENS)
    }
}

impl TaskDefinition {
    pub fn router(&self) -> Option<&ContainerDefinition> {
        self.containers.iter().find(|container| container.firelens.is_some())
    }

    /// Each secret option of a container whose logs are routed: the container, the option, the variable in which the
    /// router gets its value, and where that comes from. So no value is in the router's configuration.
    pub fn router_secrets(&self) -> Vec<(&ContainerDefinition, &String, String, &SecretRef)> {
        let routed = self.containers.iter().filter_map(|container| Some((container, container.routed_logs()?)));
        let options = routed.flat_map(|(container, logs)| logs.secret_options.iter().map(move |it| (container, it)));
        options
            .enumerate()
            .map(|(n, (container, (key, from)))| (container, key, format!("FIRELENS_{n}"), from))
            .collect()
    }
}
