//! Translates the settings of an ECS service into the definition of a workload.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::error::{Result, invalid};
use crate::spec::{TaskDefinition, Update, Workload};

/// The tag, on a service or on its task definition, that has the meaning of the field `update` in a stack file.
const UPDATE_TAG: &str = "longshore:update";

/// A service's `deploymentConfiguration`. A field that is left out keeps its value.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeploymentConfiguration {
    minimum_healthy_percent: Option<u32>,
    maximum_percent: Option<u32>,
    deployment_circuit_breaker: Option<CircuitBreaker>,
    /// This is parsed only to refuse every strategy but `ROLLING`.
    #[serde(rename = "strategy")]
    _strategy: Option<DeploymentStrategy>,
}

#[derive(Deserialize)]
struct CircuitBreaker {
    enable: bool,
    rollback: bool,
}

#[derive(Deserialize)]
enum DeploymentStrategy {
    #[serde(rename = "ROLLING")]
    Rolling,
}

/// Applies `healthCheckGracePeriodSeconds` by lengthening each health check's start period. Failed checks do not count
/// during either.
pub fn with_grace_period(mut task: Arc<TaskDefinition>, seconds: Option<u64>) -> Arc<TaskDefinition> {
    let grace_period = Duration::from_secs(seconds.unwrap_or_default());
    for container in &mut Arc::make_mut(&mut task).containers {
        if let Some(check) = &mut container.health_check {
            check.start_period = check.start_period.max(grace_period);
        }
    }
    task
}

/// Sets the workload's `update` from [`UPDATE_TAG`]. The service's tag takes precedence over that of its definition.
pub fn apply_update_tag(workload: &mut Workload, service_tags: &[Value], definition_tags: &Value) -> Result<()> {
    let mut tags = service_tags.iter().chain(definition_tags.as_array().into_iter().flatten());
    let tag = tags.find(|tag| tag["key"] == UPDATE_TAG);
    let Ok(update) = tag.map(|tag| Update::deserialize(&tag["value"])).transpose() else {
        return invalid(format!("tags: the value of {UPDATE_TAG} is overlap or replace"));
    };
    match workload {
        Workload::Service(service) => service.update = update,
        Workload::Daemon(daemon) => daemon.update = update.unwrap_or_default(),
        Workload::Job(_) => {}
    }
    Ok(())
}

/// Applies `desiredCount`, if the request has one.
pub fn apply_count(workload: &mut Workload, count: Option<u32>) -> Result<()> {
    let Some(count) = count else { return Ok(()) };
    if workload.daemon().is_some() && count != 1 {
        return invalid("desiredCount: a DAEMON service has one task; leave it out");
    }
    workload.set_count(count);
    Ok(())
}

/// Applies `deploymentConfiguration`, if the request has one.
pub fn apply_deployment(workload: &mut Workload, deployment: Option<DeploymentConfiguration>) -> Result<()> {
    let Some(deployment) = deployment else { return Ok(()) };
    let rollout = match workload {
        Workload::Service(service) => {
            let limits = &mut service.bounds;
            limits.minimum_healthy_percent = deployment.minimum_healthy_percent.or(limits.minimum_healthy_percent);
            limits.maximum_percent = deployment.maximum_percent.or(limits.maximum_percent);
            &mut service.rollout
        }
        Workload::Daemon(daemon) => {
            if deployment.maximum_percent.is_some_and(|percent| percent != 100) {
                return invalid("maximumPercent: for a DAEMON service it is 100");
            }
            &mut daemon.rollout
        }
        Workload::Job(_) => return Ok(()),
    };
    if let Some(breaker) = deployment.deployment_circuit_breaker {
        rollout.rollback = breaker.enable && breaker.rollback;
    }
    Ok(())
}
