//! The operations on capacity providers. Every provider stands for this host, so they are only stored and echoed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::record::ProviderRecord;
use crate::server::ecs::batch::Batch;
use crate::server::ecs::error::{ErrorKind, Result, invalid};
use crate::server::ecs::shapes::Tag;
use crate::server::ecs::{Ecs, resource_id};
use crate::spec::Name;

/// The providers that every account has.
const BUILT_IN: [&str; 2] = ["FARGATE", "FARGATE_SPOT"];
/// They all fit on one page of a description.
const PROVIDERS_MAX: usize = 100;

/// The request of `CreateCapacityProvider` and `UpdateCapacityProvider`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderRequest {
    name: Name,
    auto_scaling_group_provider: Option<Value>,
    managed_instances_provider: Option<Value>,
    #[serde(default)]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeleteProviderRequest {
    capacity_provider: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeProvidersRequest {
    capacity_providers: Option<Vec<String>>,
    #[serde(rename = "maxResults")]
    _max_results: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OneProvider {
    capacity_provider: Provider,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    capacity_provider_arn: String,
    name: String,
    status: &'static str,
    r#type: String,
    cluster: Option<Name>,
    auto_scaling_group_provider: Option<Value>,
    managed_instances_provider: Option<Value>,
    tags: Vec<Tag>,
}

fn unknown<T>(name: &str) -> Result<T> {
    Err(ErrorKind::Client.because(format!("there is no capacity provider {name}; create it")))
}

/// Sets each field that is given in a provider's settings.
fn merge(settings: &mut Option<Value>, given: Option<Value>) {
    if let (Some(Value::Object(fields)), Some(Value::Object(given))) = (settings, given) {
        fields.extend(given);
    }
}

impl Ecs {
    pub async fn create_provider(&self, request: ProviderRequest) -> Result<OneProvider> {
        let ProviderRequest { name, auto_scaling_group_provider: group, managed_instances_provider, tags } = request;
        let mut record = self.cluster_record().await?;
        if BUILT_IN.contains(&name.as_str())
            || record.providers.contains_key(&name)
            || record.providers.len() >= PROVIDERS_MAX
        {
            return invalid(format!("the capacity provider {name} exists already, or there are {PROVIDERS_MAX}"));
        }
        let defaults = json!({
            "managedScaling": {"status": "DISABLED"},
            "managedTerminationProtection": "DISABLED",
            "managedDraining": "ENABLED",
        });
        let mut provider = ProviderRecord {
            auto_scaling_group: group.is_some().then_some(defaults),
            managed_instances: managed_instances_provider,
            tags: Tag::stored(&tags)?,
        };
        merge(&mut provider.auto_scaling_group, group);
        record.providers.insert(name.clone(), provider.clone());
        self.store_cluster(&record).await?;
        Ok(OneProvider { capacity_provider: self.provider(name.as_str(), provider) })
    }

    pub async fn update_provider(&self, request: ProviderRequest) -> Result<OneProvider> {
        let mut record = self.cluster_record().await?;
        let Some(provider) = record.providers.get_mut(&request.name) else { return unknown(request.name.as_str()) };
        merge(&mut provider.auto_scaling_group, request.auto_scaling_group_provider);
        merge(&mut provider.managed_instances, request.managed_instances_provider);
        let capacity_provider = self.provider(request.name.as_str(), provider.clone());
        self.store_cluster(&record).await?;
        Ok(OneProvider { capacity_provider })
    }

    pub async fn delete_provider(&self, request: DeleteProviderRequest) -> Result<OneProvider> {
        let name = resource_id(&request.capacity_provider);
        let mut record = self.cluster_record().await?;
        let Some(provider) = record.providers.remove(name) else { return unknown(name) };
        self.store_cluster(&record).await?;
        Ok(OneProvider { capacity_provider: Provider { status: "INACTIVE", ..self.provider(name, provider) } })
    }

    pub async fn describe_providers(&self, request: DescribeProvidersRequest) -> Result<Batch<Provider>> {
        let providers = self.cluster_record().await?.providers;
        let all = || BUILT_IN.into_iter().chain(providers.keys().map(Name::as_str)).map(str::to_owned).collect();
        let mut batch = Batch::new("capacityProviders");
        for reference in request.capacity_providers.filter(|named| !named.is_empty()).unwrap_or_else(all) {
            let name = resource_id(&reference);
            let record = providers.get(name).cloned().or(BUILT_IN.contains(&name).then(ProviderRecord::default));
            batch.add(&reference, record.map(|record| self.provider(name, record)), |name| {
                self.cluster.arn_of("capacity-provider", name)
            });
        }
        Ok(batch)
    }

    fn provider(
        &self,
        name: &str,
        ProviderRecord { auto_scaling_group, managed_instances, tags }: ProviderRecord,
    ) -> Provider {
        let kind = if managed_instances.is_some() { "MANAGED_INSTANCES" } else { "EC2_AUTOSCALING" };
        Provider {
            capacity_provider_arn: self.cluster.arn_of("capacity-provider", name),
            name: name.to_owned(),
            status: "ACTIVE",
            r#type: if BUILT_IN.contains(&name) { name } else { kind }.to_owned(),
            cluster: managed_instances.is_some().then(|| self.cluster.name.clone()),
            auto_scaling_group_provider: auto_scaling_group,
            managed_instances_provider: managed_instances,
            tags: Tag::all_in(&tags),
        }
    }
}
