//! Implements [`ContainerInfo`] with Docker's `stats` and `inspect` calls.

use async_trait::async_trait;
use bollard::models::{ContainerInspectResponse, ContainerStatsResponse};
use bollard::query_parameters::StatsOptions;
use futures::TryStreamExt;

use super::error::with_timeout;
use super::{Docker, labels, observe};
use crate::model::RuntimeId;
use crate::ports::runtime::{ContainerDetails, ContainerInfo, MountDetails, READ_TIMEOUT, ResourceUsage, Result};

#[async_trait]
impl ContainerInfo for Docker {
    async fn usage(&self, id: &RuntimeId) -> Result<Option<ResourceUsage>> {
        Ok(self.sample(id).await?.and_then(usage))
    }

    async fn stats(&self, id: &RuntimeId) -> Result<Option<serde_json::Value>> {
        Ok(self.sample(id).await?.map(|stats| serde_json::json!(stats)))
    }

    async fn details(&self, id: &RuntimeId) -> Option<ContainerDetails> {
        self.inspector.inspect(id.as_str()).await.ok()?.map(details)
    }
}

impl Docker {
    async fn sample(&self, id: &RuntimeId) -> Result<Option<ContainerStatsResponse>> {
        let mut samples = self.client.get()?.stats(id.as_str(), Some(StatsOptions { stream: false, one_shot: true }));
        Ok(with_timeout(READ_TIMEOUT, samples.try_next()).await?)
    }
}

fn usage(stats: ContainerStatsResponse) -> Option<ResourceUsage> {
    let cpu_nanos = stats.cpu_stats?.cpu_usage?.total_usage?;
    let memory = stats.memory_stats?;
    let counters = memory.stats.unwrap_or_default();
    // The first name is that of cgroup v1, and the second that of cgroup v2.
    let cache = counters.get("total_inactive_file").or(counters.get("inactive_file"));
    Some(ResourceUsage { cpu_nanos, memory_bytes: memory.usage?.saturating_sub(cache.copied().unwrap_or_default()) })
}

fn details(container: ContainerInspectResponse) -> ContainerDetails {
    let options = observe::log_options(&container).filter(|(key, _)| key.starts_with("awslogs-"));
    let log_options = options.map(|(key, value)| (key.clone(), value.clone())).collect();
    let state = container.state.unwrap_or_default();
    let labels = container.config.and_then(|config| config.labels);
    let mounts = container.mounts.into_iter().flatten();
    ContainerDetails {
        name: container.name.unwrap_or_default().trim_start_matches('/').to_owned(),
        image_id: container.image.unwrap_or_default(),
        labels: labels.into_iter().flatten().filter(|(label, _)| label != labels::ASSIGNMENT).collect(),
        created_at: observe::time(&container.created),
        started_at: observe::time(&state.started_at),
        finished_at: observe::time(&state.finished_at),
        log_driver: container.host_config.and_then(|host| host.log_config?.typ),
        log_options,
        address: container.network_settings.and_then(observe::address),
        mounts: mounts
            .map(|mount| MountDetails { name: mount.name, source: mount.source, destination: mount.destination })
            .collect(),
    }
}
