//! What a container uses. Docker measures it only while someone asks.

use bollard::models::ContainerStatsResponse;
use bollard::query_parameters::StatsOptions;
use futures::TryStreamExt;

use super::Docker;
use super::error::{QUICK, within};
use crate::model::RuntimeId;
use crate::ports::runtime::Result;

impl Docker {
    /// The nanoseconds of CPU that it has had, and its bytes of memory as `docker stats` counts them.
    pub async fn usage(&self, id: &RuntimeId) -> Result<Option<(u64, u64)>> {
        let read = |stats: ContainerStatsResponse| {
            let (cpu, memory) = (stats.cpu_stats?.cpu_usage?.total_usage?, stats.memory_stats?);
            let parts = memory.stats.unwrap_or_default();
            let cache = parts.get("total_inactive_file").or(parts.get("inactive_file"));
            Some((cpu, memory.usage?.saturating_sub(cache.copied().unwrap_or_default())))
        };
        Ok(self.sample(id).await?.and_then(read))
    }

    /// As Docker has it.
    pub async fn stats(&self, id: &RuntimeId) -> Result<Option<serde_json::Value>> {
        Ok(self.sample(id).await?.map(|stats| serde_json::json!(stats)))
    }

    async fn sample(&self, id: &RuntimeId) -> Result<Option<ContainerStatsResponse>> {
        let mut samples = self.client.get()?.stats(id.as_str(), Some(StatsOptions { stream: false, one_shot: true }));
        Ok(within(QUICK, samples.try_next()).await?)
    }
}
