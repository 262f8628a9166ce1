//! The settings of where and how ECS launches a task, which a service and `RunTask` both have. On one host they have no
//! effect, apart from `propagateTags`. They are echoed, because tools compare them with what they have sent.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Switch;
use crate::server::ecs::error::{Result, invalid};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Launch {
    pub launch_type: Option<LaunchType>,
    pub capacity_provider_strategy: Option<Vec<StrategyItem>>,
    platform_version: Option<String>,
    network_configuration: Option<NetworkConfiguration>,
    pub placement_constraints: Option<Vec<PlacementConstraint>>,
    pub placement_strategy: Option<Vec<PlacementStrategy>>,
    #[serde(rename = "enableECSManagedTags")]
    pub enable_managed_tags: Option<bool>,
    pub enable_execute_command: Option<bool>,
    pub propagate_tags: Option<PropagateTags>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LaunchType {
    Ec2,
    Fargate,
    External,
    ManagedInstances,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PropagateTags {
    TaskDefinition,
    Service,
    Daemon,
    None,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StrategyItem {
    pub capacity_provider: String,
    #[serde(default)]
    weight: u32,
    #[serde(default)]
    base: u32,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NetworkConfiguration {
    awsvpc_configuration: Option<AwsVpcConfiguration>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct AwsVpcConfiguration {
    subnets: Vec<String>,
    #[serde(default)]
    security_groups: Vec<String>,
    #[serde(default = "disabled")]
    assign_public_ip: Switch,
}

fn disabled() -> Switch {
    Switch::Disabled
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PlacementConstraint {
    pub r#type: Option<String>,
    pub expression: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PlacementStrategy {
    r#type: Option<String>,
    pub field: Option<String>,
}

impl PlacementStrategy {
    pub fn is_spread(&self) -> bool {
        self.r#type.as_deref() == Some("spread")
    }
}

/// The fields that a service, a deployment and a revision all show, with ECS's defaults.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub launch_type: Option<LaunchType>,
    capacity_provider_strategy: Option<Vec<StrategyItem>>,
    pub platform_version: Option<String>,
    pub platform_family: Option<&'static str>,
    network_configuration: Option<NetworkConfiguration>,
}

impl Launch {
    pub const FIELDS: [&str; 9] = [
        "launchType",
        "capacityProviderStrategy",
        "platformVersion",
        "networkConfiguration",
        "placementConstraints",
        "placementStrategy",
        "enableECSManagedTags",
        "enableExecuteCommand",
        "propagateTags",
    ];

    pub fn check(&self) -> Result<()> {
        if self.launch_type.is_some() && self.capacity_provider().is_some() {
            return invalid("give either launchType or capacityProviderStrategy, not both");
        }
        Ok(())
    }

    pub fn capacity_provider(&self) -> Option<&str> {
        Some(&self.capacity_provider_strategy.as_ref()?.first()?.capacity_provider)
    }

    /// The launch type that the tasks show, and that the lists filter by.
    pub fn launch_type(&self) -> LaunchType {
        match self.capacity_provider() {
            Some("FARGATE" | "FARGATE_SPOT") => LaunchType::Fargate,
            Some(_) => LaunchType::Ec2,
            None => self.launch_type.unwrap_or(LaunchType::Ec2),
        }
    }

    pub fn subnet(&self) -> Option<&String> {
        self.network_configuration.as_ref()?.awsvpc_configuration.as_ref()?.subnets.first()
    }

    pub fn placement(&self) -> Placement {
        let is_fargate = self.launch_type() == LaunchType::Fargate;
        Placement {
            launch_type: self.capacity_provider().is_none().then(|| self.launch_type()),
            capacity_provider_strategy: self.capacity_provider_strategy.clone().filter(|items| !items.is_empty()),
            platform_version: self.platform_version.clone().or(is_fargate.then(|| "LATEST".to_owned())),
            platform_family: is_fargate.then_some("Linux"),
            network_configuration: self.network_configuration.clone().filter(|it| it.awsvpc_configuration.is_some()),
        }
    }

    /// The fields that ask for something, and have no effect.
    pub fn without_effect(&self, is_fleet: bool) -> Vec<&'static str> {
        let fields = json!(self);
        let asks =
            |value: &Value| ![json!(null), json!(false), json!([]), json!("EC2"), json!("EXTERNAL")].contains(value);
        let has_effect = |key: &str| match key {
            "placementConstraints" => is_fleet,
            "placementStrategy" => {
                is_fleet && self.placement_strategy.iter().flatten().all(PlacementStrategy::is_spread)
            }
            other => other == "propagateTags",
        };
        Launch::FIELDS.into_iter().filter(|key| !has_effect(key) && asks(&fields[key])).collect()
    }
}
