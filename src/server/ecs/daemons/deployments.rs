//! The operations on daemon deployments and daemon revisions. Each rollout is one of either.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::ReleaseState;
use crate::server::ecs::Ecs;
use crate::server::ecs::batch::Batch;
use crate::server::ecs::deployments::{
    ContainerImage, ListDeploymentsRequest, Progress, Rollout, container_images, count,
};
use crate::server::ecs::error::Result;
use crate::server::ecs::page::Page;
use crate::server::ecs::shapes::{DaemonDeploymentConfiguration, DaemonSettings, PropagateTags, Time};

pub const DEPLOYMENT: &str = "daemon-deployment";
pub const REVISION: &str = "daemon-revision";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeDeploymentsRequest {
    daemon_deployment_arns: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeRevisionsRequest {
    daemon_revision_arns: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Brief {
    daemon_deployment_arn: String,
    daemon_arn: String,
    cluster_arn: String,
    #[serde(flatten)]
    progress: Progress,
    target_daemon_revision_arn: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DaemonDeployment {
    daemon_deployment_arn: String,
    cluster_arn: String,
    #[serde(flatten)]
    progress: Progress,
    target_daemon_revision: RevisionDetail,
    source_daemon_revisions: Vec<RevisionDetail>,
    deployment_configuration: Option<DaemonDeploymentConfiguration>,
    rollback: Option<Rollback>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RevisionDetail {
    arn: String,
    capacity_providers: Vec<OnProvider>,
    total_running_instance_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OnProvider {
    arn: String,
    running_instance_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rollback {
    reason: Option<String>,
    started_at: Time,
    rollback_target_daemon_revision_arn: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DaemonRevision {
    daemon_revision_arn: String,
    cluster_arn: String,
    daemon_arn: String,
    daemon_task_definition_arn: String,
    created_at: Time,
    container_images: Vec<ContainerImage>,
    propagate_tags: PropagateTags,
    #[serde(rename = "enableECSManagedTags")]
    enable_managed_tags: bool,
    enable_execute_command: bool,
    critical: bool,
}

fn settings(rollout: Rollout<'_>) -> Option<DaemonSettings> {
    DaemonSettings::read(rollout.view.spec.ecs())
}

/// The ARNs of the capacity providers that the client has named.
pub fn providers(rollout: Rollout<'_>) -> Vec<String> {
    settings(rollout).map(|settings| settings.capacity_provider_arns).unwrap_or_default()
}

impl Ecs {
    pub async fn list_daemon_deployments(&self, request: ListDeploymentsRequest) -> Result<Value> {
        let daemon = self.find_daemon(&request.service).await?;
        let brief = |rollout| Brief {
            daemon_deployment_arn: self.rollout_arn(DEPLOYMENT, rollout),
            daemon_arn: self.cluster.member("daemon", &daemon.status.name),
            cluster_arn: self.cluster.arn(),
            progress: rollout.progress(),
            target_daemon_revision_arn: self.rollout_arn(REVISION, rollout),
        };
        let briefs = request.select(&daemon).into_iter().map(|(key, rollout)| (key, brief(rollout))).collect();
        Page { size: request.max_results, token: request.next_token, is_descending: true }
            .into_response("daemonDeployments", briefs)
    }

    pub async fn describe_daemon_deployments(
        &self,
        request: DescribeDeploymentsRequest,
    ) -> Result<Batch<DaemonDeployment>> {
        self.describe_rollouts(DEPLOYMENT, "daemonDeployments", &request.daemon_deployment_arns, Ecs::daemon_deployment)
            .await
    }

    pub async fn describe_daemon_revisions(&self, request: DescribeRevisionsRequest) -> Result<Batch<DaemonRevision>> {
        self.describe_rollouts(REVISION, "daemonRevisions", &request.daemon_revision_arns, Ecs::daemon_revision).await
    }

    fn daemon_deployment(&self, rollout: Rollout<'_>) -> DaemonDeployment {
        let detail = |rollout: Rollout<'_>| {
            let running_instance_count = count(rollout.runs(), "RUNNING");
            RevisionDetail {
                arn: self.rollout_arn(REVISION, rollout),
                capacity_providers: providers(rollout)
                    .into_iter()
                    .map(|arn| OnProvider { arn, running_instance_count })
                    .collect(),
                total_running_instance_count: running_instance_count,
            }
        };
        DaemonDeployment {
            daemon_deployment_arn: self.rollout_arn(DEPLOYMENT, rollout),
            cluster_arn: self.cluster.arn(),
            progress: rollout.progress(),
            target_daemon_revision: detail(rollout),
            source_daemon_revisions: rollout.source().into_iter().map(detail).collect(),
            deployment_configuration: settings(rollout).and_then(|settings| settings.deployment_configuration),
            rollback: rollout.outcome(ReleaseState::RolledBack).map(|outcome| Rollback {
                reason: outcome.reason.clone(),
                started_at: Time(outcome.at),
                rollback_target_daemon_revision_arn: rollout.source().map(|source| self.rollout_arn(REVISION, source)),
            }),
        }
    }

    fn daemon_revision(&self, rollout: Rollout<'_>) -> DaemonRevision {
        let settings = settings(rollout);
        let given = settings.as_ref();
        DaemonRevision {
            daemon_revision_arn: self.rollout_arn(REVISION, rollout),
            cluster_arn: self.cluster.arn(),
            daemon_arn: self.cluster.member("daemon", &rollout.workload.status.name),
            daemon_task_definition_arn: given
                .map_or_else(|| self.definition_arn(rollout), |it| it.daemon_task_definition_arn.clone()),
            created_at: Time(rollout.view.at),
            container_images: container_images(rollout),
            propagate_tags: given.and_then(|it| it.propagate_tags).unwrap_or(PropagateTags::None),
            enable_managed_tags: given.and_then(|it| it.enable_managed_tags).unwrap_or_default(),
            enable_execute_command: given.and_then(|it| it.enable_execute_command).unwrap_or_default(),
            critical: rollout.view.spec.daemon().is_some_and(|daemon| daemon.required),
        }
    }
}
