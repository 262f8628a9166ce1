//! Translates an ECS service into the definition of a workload.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::ingress::Exposure;
use crate::server::ecs::Ecs;
use crate::server::ecs::definitions::RegisteredDefinition;
use crate::server::ecs::error::{Result, invalid, unsupported};
use crate::server::ecs::shapes::{Requested, SchedulingStrategy, ServiceRecord, ServiceSettings};
use crate::spec::{Daemon, DeploymentLimits, Placement, Rollout, Service, Stack, Update, Workload};

/// The tag, on a service or on its task definition, that has the meaning of the field `update` in a stack file.
const UPDATE_TAG: &str = "longshore:update";

impl Ecs {
    /// Makes the stack that has the service alone, with the volumes that are made for it.
    pub async fn service_stack(
        &self,
        record: &ServiceRecord,
        registered: &RegisteredDefinition,
        count: u32,
        settings: ServiceSettings,
    ) -> Result<Stack> {
        settings.check()?;
        let name = &record.name;
        let mut task = Arc::unwrap_or_clone(registered.task()?);
        let grace = settings
            .health_check_grace_period_seconds
            .filter(|seconds| *seconds > 0)
            .map(|seconds| Duration::from_secs(seconds.into()));
        // The engine spares an unhealthy task for the whole period. This also keeps Docker from calling it so too soon.
        for check in task.containers.iter_mut().filter_map(|container| container.health_check.as_mut()) {
            check.start_period = check.start_period.max(grace.unwrap_or_default());
        }
        let Exposure { ports, routes, aliases } = Exposure::of(&settings, &registered.definition, &self.ingress)?;
        task.aliases = aliases.into_iter().filter(|alias| alias != name.as_str()).collect();

        let mut stack = Stack::empty(Stack::OF_ECS.parse().expect("a valid name"));
        let configurations = settings.volume_configurations.as_deref().unwrap_or_default();
        let mut volumes = self.volumes_for(&task, &registered.definition, configurations).await?;
        for (in_task, volume) in volumes.new {
            let on_host = format!("{name}-{in_task}")
                .parse()
                .or_else(|_| invalid(format!("volume {in_task}: its name is too long")))?;
            // A stack may have defined the volume, with parameters that this API has no fields for.
            let owner = self.backend.volumes().into_iter().find(|known| known.name == on_host).map(|known| known.stack);
            if owner.is_none_or(|owner| owner.as_ref() == Some(&stack.name)) {
                stack.volumes.insert(on_host.clone(), volume.spec);
            }
            volumes.bound.insert(in_task, on_host);
        }

        let deployment = settings.deployment_configuration.clone().unwrap_or_default();
        let rollout =
            Rollout { rollback: deployment.rolls_back().unwrap_or(true), health_grace: grace, ..Rollout::default() };
        let update = update_tag(record.tags.iter().chain(&registered.tags()))?;
        let placement = self.placement_of(&settings.launch, &registered.definition)?;
        let (task, ecs) = (Arc::new(task), Some(Requested::Service(Box::new(settings)).stored()));
        let workload = match record.strategy {
            SchedulingStrategy::Replica => {
                let bounds = DeploymentLimits {
                    minimum_healthy_percent: deployment.minimum_healthy_percent,
                    maximum_percent: deployment.maximum_percent,
                };
                Workload::Service(Service {
                    bounds,
                    placement,
                    update,
                    rollout,
                    ports,
                    routes,
                    volumes: volumes.bound,
                    ecs,
                    ..Service::new(task, count)
                })
            }
            SchedulingStrategy::Daemon if count != 1 => {
                return invalid("desiredCount: a DAEMON service has one task; leave it out");
            }
            SchedulingStrategy::Daemon if deployment.maximum_percent.is_some_and(|percent| percent != 100) => {
                return invalid("maximumPercent: for a DAEMON service it is 100");
            }
            SchedulingStrategy::Daemon if !ports.is_empty() || !volumes.bound.is_empty() => {
                return unsupported(
                    "a load balancer, a named port or a CSI volume for a DAEMON service",
                    "only a REPLICA service has those",
                );
            }
            SchedulingStrategy::Daemon => {
                let placement = Placement { labels: placement.labels, ..Placement::default() };
                Workload::Daemon(Daemon {
                    update: update.unwrap_or_default(),
                    placement,
                    rollout,
                    ecs,
                    ..Daemon::new(task)
                })
            }
        };
        stack.insert(name.clone(), workload);
        Ok(stack)
    }
}

/// Reads the first [`UPDATE_TAG`] among the tags.
fn update_tag<'a>(mut tags: impl Iterator<Item = &'a Value>) -> Result<Option<Update>> {
    let update = tags.find(|tag| tag["key"] == UPDATE_TAG).map(|tag| Update::deserialize(&tag["value"]));
    update.transpose().or_else(|_| invalid(format!("tags: the value of {UPDATE_TAG} is overlap or replace")))
}
