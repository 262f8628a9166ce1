//! What clients have said about the cluster, its capacity providers and its container instance. None of it has an
//! effect on the host, apart from the default namespace of Service Connect.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::HostId;
use crate::ports::store::Record;
use crate::server::ecs::Ecs;
use crate::server::ecs::backend::Machine;
use crate::server::ecs::error::Result;
use crate::server::ecs::shapes::StrategyItem;
use crate::spec::Name;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRecord {
    pub settings: ClusterSettings,
    pub tags: Vec<Value>,
    /// `DeleteCluster` has been called. Tools then wait until the cluster is inactive.
    pub is_deleted: bool,
    pub instance_tags: Vec<Value>,
    pub providers: BTreeMap<Name, ProviderRecord>,
    /// The same as `instance_tags`, for the hosts of a fleet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fleet_tags: BTreeMap<HostId, Vec<Value>>,
}

impl ClusterRecord {
    pub fn tags_of(&mut self, machine: &Machine) -> &mut Vec<Value> {
        match machine.name {
            Some(_) => self.fleet_tags.entry(machine.id.clone()).or_default(),
            None => &mut self.instance_tags,
        }
    }
}

impl Record for ClusterRecord {
    const KIND: &str = "ecs-cluster";
}

/// The fields that the operations on a cluster set. One that a request leaves out is `None`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSettings {
    pub settings: Option<Vec<ClusterSetting>>,
    configuration: Option<Value>,
    pub capacity_providers: Option<Vec<String>>,
    pub default_capacity_provider_strategy: Option<Vec<StrategyItem>>,
    pub service_connect_defaults: Option<ServiceConnectDefaults>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSetting {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServiceConnectDefaults {
    pub namespace: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProviderRecord {
    pub auto_scaling_group: Option<Value>,
    pub managed_instances: Option<Value>,
    pub tags: Vec<Value>,
}

impl Ecs {
    pub async fn cluster_record(&self) -> Result<ClusterRecord> {
        let records = self.backend.store().scan(ClusterRecord::key("")).await?;
        Ok(records.first_key_value().map(|(key, json)| ClusterRecord::read(key, json)).transpose()?.unwrap_or_default())
    }

    pub async fn store_cluster(&self, record: &ClusterRecord) -> Result<()> {
        self.backend.store().check_free_space().await?;
        Ok(self.backend.store().commit(vec![record.put("")]).await?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_records_keep_their_bytes() {
        crate::base::golden::assert_round_trips::<super::ClusterRecord>("records/ecs-cluster");
    }
}
