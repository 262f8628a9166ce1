//! What a client has asked of a service or a daemon. It is stored in the workload's definition, and so is a part of
//! each release.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Launch, PropagateTags, Switch};
use crate::server::ecs::error::{Result, unsupported};
use crate::server::ecs::without_nulls;
use crate::spec::Name;

/// Which operation has made a workload, and with which settings.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Requested {
    Service(Box<ServiceSettings>),
    Daemon(Box<DaemonSettings>),
}

impl Requested {
    pub fn stored(&self) -> Arc<Value> {
        Arc::new(without_nulls(json!(self)))
    }

    fn read(stored: Option<&Arc<Value>>) -> Option<Requested> {
        Requested::deserialize(&**stored?).ok()
    }
}

/// The fields that `CreateService` and `UpdateService` share. One that a request leaves out is `None`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ServiceSettings {
    pub launch: Launch,
    pub deployment_configuration: Option<DeploymentConfiguration>,
    pub deployment_controller: Option<DeploymentController>,
    pub health_check_grace_period_seconds: Option<u32>,
    pub load_balancers: Option<Vec<LoadBalancer>>,
    pub service_registries: Option<Vec<ServiceRegistry>>,
    pub service_connect_configuration: Option<ServiceConnect>,
    pub volume_configurations: Option<Vec<VolumeConfiguration>>,
    pub availability_zone_rebalancing: Option<Switch>,
    pub role: Option<String>,
    pub monitoring: Option<Value>,
}

impl ServiceSettings {
    pub fn read(stored: Option<&Arc<Value>>) -> Option<ServiceSettings> {
        if let Requested::Service(settings) = Requested::read(stored)? { Some(*settings) } else { None }
    }

    /// Refuses what Longshore cannot do, and a client would rely on.
    pub fn check(&self) -> Result<()> {
        if self.deployment_controller.as_ref().is_some_and(|controller| controller.r#type != "ECS") {
            return unsupported("this deploymentController", "it has no task sets");
        }
        self.deployment_configuration.iter().try_for_each(DeploymentConfiguration::check)?;
        self.launch.check()
    }

    /// The fields that ask for something, and have no effect.
    pub fn without_effect(&self, is_fleet: bool) -> Vec<&'static str> {
        let connect = self.service_connect();
        let mut connected = connect.into_iter().flat_map(|connect| &connect.services);
        let deployment = self.deployment_configuration.clone().unwrap_or_default();
        let breaker = deployment.deployment_circuit_breaker.as_ref();
        let own = [
            ("role", self.role.is_some()),
            ("monitoring", self.monitoring.is_some()),
            ("bakeTimeInMinutes", deployment.bake_time_in_minutes > Some(0)),
            ("earlySuccessCriteria", deployment.early_success_criteria.is_some_and(|it| it["enable"] == true)),
            ("thresholdConfiguration", breaker.is_some_and(|it| it.threshold_configuration.is_some())),
            ("ingressPortOverride", connected.any(|service| service.ingress_port_override.is_some())),
            ("the logs of Service Connect", connect.is_some_and(ServiceConnect::has_log_settings)),
            (
                "the EBS settings of volumeConfigurations",
                self.volume_configurations.iter().flatten().any(VolumeConfiguration::has_ebs_settings),
            ),
        ];
        let own = own.into_iter().filter(|(_, is_given)| *is_given).map(|(field, _)| field);
        self.launch.without_effect(is_fleet).into_iter().chain(own).collect()
    }

    pub fn service_connect(&self) -> Option<&ServiceConnect> {
        self.service_connect_configuration.as_ref().filter(|connect| connect.enabled)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeploymentController {
    pub r#type: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DeploymentConfiguration {
    pub minimum_healthy_percent: Option<u32>,
    pub maximum_percent: Option<u32>,
    pub deployment_circuit_breaker: Option<CircuitBreaker>,
    pub strategy: Option<DeploymentStrategy>,
    pub bake_time_in_minutes: Option<u32>,
    alarms: Option<Alarms>,
    lifecycle_hooks: Option<Vec<Value>>,
    early_success_criteria: Option<Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CircuitBreaker {
    enable: bool,
    rollback: bool,
    reset_on_healthy_task: Option<bool>,
    threshold_configuration: Option<Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Alarms {
    alarm_names: Vec<String>,
    enable: bool,
    rollback: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DeploymentStrategy {
    Rolling,
}

impl DeploymentConfiguration {
    fn check(&self) -> Result<()> {
        if self.lifecycle_hooks.as_ref().is_some_and(|hooks| !hooks.is_empty()) {
            return unsupported("lifecycleHooks", "a deployment would go on without them");
        }
        self.alarms.iter().try_for_each(Alarms::check)
    }

    /// Whether the client has asked for a rollback, or for none. It may have said nothing of that.
    pub fn rolls_back(&self) -> Option<bool> {
        self.deployment_circuit_breaker.as_ref().map(|breaker| breaker.enable && breaker.rollback)
    }

    /// Fills in ECS's defaults.
    pub fn with_defaults(mut self) -> DeploymentConfiguration {
        self.deployment_circuit_breaker.get_or_insert_default();
        self.strategy.get_or_insert(DeploymentStrategy::Rolling);
        self.bake_time_in_minutes.get_or_insert(0);
        self
    }
}

impl Alarms {
    fn check(&self) -> Result<()> {
        if self.enable && !self.alarm_names.is_empty() {
            return unsupported("alarms that are enabled", "it cannot watch them");
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LoadBalancer {
    pub target_group_arn: Option<String>,
    pub load_balancer_name: Option<String>,
    pub container_name: Name,
    pub container_port: u16,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServiceRegistry {
    pub registry_arn: String,
    pub port: Option<u16>,
    pub container_name: Option<Name>,
    pub container_port: Option<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServiceConnect {
    enabled: bool,
    pub namespace: Option<String>,
    #[serde(default)]
    pub services: Vec<ConnectedService>,
    log_configuration: Option<Value>,
    access_log_configuration: Option<Value>,
    container_configurations: Option<Value>,
}

impl ServiceConnect {
    fn has_log_settings(&self) -> bool {
        self.log_configuration.is_some()
            || self.access_log_configuration.is_some()
            || self.container_configurations.is_some()
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConnectedService {
    pub port_name: String,
    pub discovery_name: Option<String>,
    #[serde(default)]
    pub client_aliases: Vec<ClientAlias>,
    ingress_port_override: Option<u16>,
    pub timeout: Option<Timeouts>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientAlias {
    pub port: u16,
    pub dns_name: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Timeouts {
    pub idle_timeout_seconds: Option<u32>,
    pub per_request_timeout_seconds: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeConfiguration {
    pub name: Name,
    #[serde(rename = "managedEBSVolume", default)]
    pub ebs: EbsVolume,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct EbsVolume {
    #[serde(rename = "sizeInGiB")]
    pub size_in_gib: Option<u32>,
    pub filesystem_type: Option<String>,
    pub termination_policy: Option<TerminationPolicy>,
    role_arn: Option<String>,
    encrypted: Option<bool>,
    kms_key_id: Option<String>,
    volume_type: Option<String>,
    iops: Option<u32>,
    throughput: Option<u32>,
    volume_initialization_rate: Option<u32>,
    tag_specifications: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TerminationPolicy {
    pub delete_on_termination: bool,
}

impl VolumeConfiguration {
    pub fn has_ebs_settings(&self) -> bool {
        let EbsVolume { encrypted, kms_key_id, volume_type, iops, throughput, .. } = &self.ebs;
        *encrypted == Some(true) || kms_key_id.is_some() || volume_type.is_some() || iops.or(*throughput).is_some()
    }
}

/// The fields that `CreateDaemon` and `UpdateDaemon` share.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DaemonSettings {
    pub daemon_task_definition_arn: String,
    pub capacity_provider_arns: Vec<String>,
    pub deployment_configuration: Option<DaemonDeploymentConfiguration>,
    pub propagate_tags: Option<PropagateTags>,
    #[serde(rename = "enableECSManagedTags")]
    pub enable_managed_tags: Option<bool>,
    pub enable_execute_command: Option<bool>,
    pub critical: Option<bool>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DaemonDeploymentConfiguration {
    drain_percent: Option<f64>,
    alarms: Option<Alarms>,
    bake_time_in_minutes: Option<u32>,
}

impl DaemonSettings {
    pub fn read(stored: Option<&Arc<Value>>) -> Option<DaemonSettings> {
        if let Requested::Daemon(settings) = Requested::read(stored)? { Some(*settings) } else { None }
    }

    pub fn check(&self) -> Result<()> {
        self.deployment_configuration.iter().filter_map(|it| it.alarms.as_ref()).try_for_each(Alarms::check)
    }
}
