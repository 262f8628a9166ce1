//! The operations on the cluster. To an ECS client, the host or its fleet is a cluster that always exists.

mod instances;
mod providers;
mod record;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::instances::{ListRequest, TaskCounts};
pub use self::instances::{find_instance, instance_arn};
pub use self::record::ClusterRecord;
use self::record::{ClusterSetting, ClusterSettings};
use super::batch::{Batch, check_count};
use super::error::{ErrorKind, Result, invalid};
use super::page::Page;
use super::request::RawRequest;
use super::shapes::{SchedulingStrategy, Tag, overlay};
use super::{Ecs, resource_id};
use crate::base::text::listed;
use crate::model::WorkloadState;
use crate::spec::{Name, Stack};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Creation {
    cluster_name: Option<String>,
    #[serde(default)]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeleteClusterRequest {}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeClustersRequest {
    #[serde(default)]
    clusters: Vec<String>,
}

#[derive(Serialize)]
pub struct OneCluster {
    cluster: ClusterResponse,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterResponse {
    cluster_arn: String,
    cluster_name: Name,
    status: &'static str,
    registered_container_instances_count: usize,
    #[serde(flatten)]
    tasks: TaskCounts,
    active_services_count: usize,
    statistics: [(); 0],
    tags: Vec<Tag>,
    #[serde(flatten)]
    settings: ClusterSettings,
}

impl Ecs {
    pub async fn create_cluster(&self, mut raw: RawRequest<'_>) -> Result<OneCluster> {
        let Creation { cluster_name, tags } = raw.take(&["clusterName", "tags"])?;
        let (name, own) = (cluster_name.as_deref().unwrap_or("default"), &self.cluster.name);
        if name != own.as_str() {
            return invalid(format!(
                "this host is the one cluster {own}; to make it {name}, set ecs.cluster in its configuration"
            ));
        }
        let mut record = self.cluster_record().await?;
        Tag::add(&mut record.tags, &tags)?;
        self.change_cluster(record, raw.parse()?).await
    }

    pub async fn update_cluster(&self, given: ClusterSettings) -> Result<OneCluster> {
        self.change_cluster(self.cluster_record().await?, given).await
    }

    async fn change_cluster(&self, mut record: ClusterRecord, given: ClusterSettings) -> Result<OneCluster> {
        record.settings = overlay(&record.settings, &given);
        record.settings.service_connect_defaults.take_if(|defaults| defaults.namespace.is_empty());
        record.is_deleted = false;
        self.store_cluster(&record).await?;
        Ok(OneCluster { cluster: self.cluster_response(record).await? })
    }

    /// Forgets what was said about the cluster. Whatever stacks run on the host stays as it is.
    pub async fn delete_cluster(&self, _: DeleteClusterRequest) -> Result<OneCluster> {
        if let services @ [_, ..] = &self.own_workloads().await?[..] {
            return Err(ErrorKind::ClusterContainsServices.because(format!("delete these first: {}", listed(services))));
        }
        let ClusterRecord { instance_tags, providers, fleet_tags, .. } = self.cluster_record().await?;
        let record =
            ClusterRecord { is_deleted: true, instance_tags, providers, fleet_tags, ..ClusterRecord::default() };
        self.store_cluster(&record).await?;
        Ok(OneCluster { cluster: self.cluster_response(record).await? })
    }

    pub fn list_clusters(&self, request: ListRequest) -> Result<Value> {
        let arns = BTreeMap::from([(self.cluster.arn(), self.cluster.arn())]);
        Page::new(request.max_results, request.next_token).into_response("clusterArns", arns)
    }

    pub async fn describe_clusters(
        &self,
        DescribeClustersRequest { mut clusters }: DescribeClustersRequest,
    ) -> Result<Batch<ClusterResponse>> {
        if clusters.is_empty() {
            clusters.push(self.cluster.arn());
        }
        check_count(100, "clusters", &clusters)?;
        let mut batch = Batch::new("clusters");
        for reference in &clusters {
            let is_own = resource_id(reference) == self.cluster.name.as_str();
            let cluster = if is_own { Some(self.cluster_response(self.cluster_record().await?).await?) } else { None };
            batch.add(reference, cluster, |name| self.cluster.arn_of("cluster", name));
        }
        Ok(batch)
    }

    /// The namespace of a service that uses Service Connect and names none.
    pub async fn default_namespace(&self) -> Result<Option<String>> {
        Ok(self.cluster_record().await?.settings.service_connect_defaults.map(|defaults| defaults.namespace))
    }

    /// The services and daemons that the API has made and has not deleted.
    async fn own_workloads(&self) -> Result<Vec<Name>> {
        let own = self.backend.workloads().await?.into_iter().filter(|it| it.stack.as_str() == Stack::OF_ECS);
        Ok(own.filter(|workload| workload.state != WorkloadState::Removing).map(|workload| workload.name).collect())
    }

    async fn cluster_response(
        &self,
        ClusterRecord { mut settings, tags, is_deleted, .. }: ClusterRecord,
    ) -> Result<ClusterResponse> {
        let insights = ClusterSetting { name: "containerInsights".to_owned(), value: "disabled".to_owned() };
        settings.settings.get_or_insert_with(|| vec![insights]);
        settings.capacity_providers.get_or_insert_default();
        settings.default_capacity_provider_strategy.get_or_insert_default();
        let (workloads, runs) = (self.backend.workloads().await?, self.backend.runs(None).await?);
        Ok(ClusterResponse {
            cluster_arn: self.cluster.arn(),
            cluster_name: self.cluster.name.clone(),
            status: if is_deleted && self.own_workloads().await?.is_empty() { "INACTIVE" } else { "ACTIVE" },
            registered_container_instances_count: self.backend.machines().await?.len(),
            tasks: TaskCounts::of(runs.iter()),
            active_services_count: workloads.iter().filter_map(|it| SchedulingStrategy::of(it.kind)).count(),
            statistics: [],
            tags: Tag::all_in(&tags),
            settings,
        })
    }
}
