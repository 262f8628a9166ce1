//! The operations on service deployments and service revisions. Each rollout is one of either.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::response::deployment_configuration;
use crate::model::{ReleaseState, RequestError};
use crate::server::ecs::Ecs;
use crate::server::ecs::batch::Batch;
use crate::server::ecs::deployments::{
    ContainerImage, DeploymentStatus, ListDeploymentsRequest, Progress, Rollout, container_images, count,
};
use crate::server::ecs::error::{ErrorKind, Result, unsupported};
use crate::server::ecs::page::Page;
use crate::server::ecs::shapes::{
    DeploymentConfiguration, LoadBalancer, Placement, SchedulingStrategy, ServiceConnect, ServiceRegistry,
    ServiceSettings, Time, VolumeConfiguration,
};

const DEPLOYMENT: &str = "service-deployment";
const REVISION: &str = "service-revision";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeDeploymentsRequest {
    service_deployment_arns: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeRevisionsRequest {
    service_revision_arns: Vec<String>,
}

/// The request of `StopServiceDeployment`, and its response.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StopDeployment {
    service_deployment_arn: String,
    stop_type: Option<String>,
}

/// What a deployment has both in a list and in its description.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Common {
    service_deployment_arn: String,
    service_arn: String,
    cluster_arn: String,
    #[serde(flatten)]
    progress: Progress,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Brief {
    #[serde(flatten)]
    common: Common,
    target_service_revision_arn: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceDeployment {
    #[serde(flatten)]
    common: Common,
    updated_at: Time,
    source_service_revisions: Vec<RevisionSummary>,
    target_service_revision: RevisionSummary,
    deployment_configuration: DeploymentConfiguration,
    rollback: Option<Rollback>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RevisionSummary {
    arn: String,
    requested_task_count: u32,
    running_task_count: usize,
    pending_task_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rollback {
    reason: Option<String>,
    started_at: Time,
    service_revision_arn: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRevision {
    service_revision_arn: String,
    service_arn: String,
    cluster_arn: String,
    task_definition: String,
    created_at: Time,
    container_images: Vec<ContainerImage>,
    #[serde(flatten)]
    placement: Placement,
    load_balancers: Vec<LoadBalancer>,
    service_registries: Vec<ServiceRegistry>,
    service_connect_configuration: Option<ServiceConnect>,
    volume_configurations: Option<Vec<VolumeConfiguration>>,
    monitoring: Option<Value>,
}

impl Ecs {
    pub async fn list_service_deployments(&self, request: ListDeploymentsRequest) -> Result<Value> {
        let name = self.service_name(&request.service).await?;
        let workload = self.find_service(name.as_str()).await?.workload;
        let brief = |rollout| Brief {
            common: self.common(rollout),
            target_service_revision_arn: self.rollout_arn(REVISION, rollout),
        };
        let selected = workload.iter().flat_map(|workload| request.select(workload));
        let briefs = selected.map(|(key, rollout)| (key, brief(rollout))).collect();
        Page { size: request.max_results, token: request.next_token, is_descending: true }
            .into_response("serviceDeployments", briefs)
    }

    pub async fn describe_service_deployments(
        &self,
        request: DescribeDeploymentsRequest,
    ) -> Result<Batch<ServiceDeployment>> {
        self.describe_rollouts(
            DEPLOYMENT,
            "serviceDeployments",
            &request.service_deployment_arns,
            Ecs::service_deployment,
        )
        .await
    }

    pub async fn describe_service_revisions(
        &self,
        request: DescribeRevisionsRequest,
    ) -> Result<Batch<ServiceRevision>> {
        self.describe_rollouts(REVISION, "serviceRevisions", &request.service_revision_arns, Ecs::service_revision)
            .await
    }

    pub async fn stop_service_deployment(&self, request: StopDeployment) -> Result<StopDeployment> {
        if request.stop_type.as_deref().is_some_and(|kind| kind != "ROLLBACK") {
            return unsupported("this stopType", "a rollout that is stopped always goes back");
        }
        let arn = &request.service_deployment_arn;
        let found = self
            .describe_rollout(DEPLOYMENT, arn, |it| (it.workload.status.name.clone(), it.progress().status))
            .await?;
        let (name, status) =
            found.ok_or_else(|| ErrorKind::ServiceDeploymentNotFound.because(format!("there is no {arn}")))?;
        self.mutable_service(name.as_str()).await?;
        match status {
            DeploymentStatus::InProgress => self.backend.abort_rollout(name).await.map_err(|error| match error {
                RequestError::InUse(message) => ErrorKind::Conflict.because(message),
                other => other.into(),
            })?,
            DeploymentStatus::RollbackInProgress => {}
            _ => return Err(ErrorKind::Conflict.because("the deployment has ended already")),
        }
        Ok(StopDeployment { stop_type: None, ..request })
    }

    fn common(&self, rollout: Rollout<'_>) -> Common {
        Common {
            service_deployment_arn: self.rollout_arn(DEPLOYMENT, rollout),
            service_arn: self.cluster.member("service", &rollout.workload.status.name),
            cluster_arn: self.cluster.arn(),
            progress: rollout.progress(),
        }
    }

    fn service_deployment(&self, rollout: Rollout<'_>) -> ServiceDeployment {
        let summary = |rollout: Rollout<'_>| RevisionSummary {
            arn: self.rollout_arn(REVISION, rollout),
            requested_task_count: rollout.desired_count(),
            running_task_count: count(rollout.runs(), "RUNNING"),
            pending_task_count: count(rollout.runs(), "PENDING"),
        };
        let view = rollout.view;
        let settings = ServiceSettings::read(view.spec.ecs()).unwrap_or_default();
        ServiceDeployment {
            common: self.common(rollout),
            updated_at: Time(view.outcome.as_ref().map_or(view.at, |outcome| outcome.at)),
            source_service_revisions: rollout.source().into_iter().map(summary).collect(),
            target_service_revision: summary(rollout),
            deployment_configuration: deployment_configuration(
                &settings,
                SchedulingStrategy::of(rollout.workload.status.kind),
            ),
            rollback: rollout.outcome(ReleaseState::RolledBack).map(|outcome| Rollback {
                reason: outcome.reason.clone(),
                started_at: Time(outcome.at),
                service_revision_arn: rollout.source().map(|source| self.rollout_arn(REVISION, source)),
            }),
        }
    }

    fn service_revision(&self, rollout: Rollout<'_>) -> ServiceRevision {
        let settings = ServiceSettings::read(rollout.view.spec.ecs()).unwrap_or_default();
        ServiceRevision {
            service_revision_arn: self.rollout_arn(REVISION, rollout),
            service_arn: self.cluster.member("service", &rollout.workload.status.name),
            cluster_arn: self.cluster.arn(),
            task_definition: self.definition_arn(rollout),
            created_at: Time(rollout.view.at),
            container_images: container_images(rollout),
            placement: settings.launch.placement(),
            load_balancers: settings.load_balancers.unwrap_or_default(),
            service_registries: settings.service_registries.unwrap_or_default(),
            service_connect_configuration: settings.service_connect_configuration,
            volume_configurations: settings.volume_configurations,
            monitoring: settings.monitoring,
        }
    }
}
