//! Gives a container's stats, with the network rates that ECS adds to Docker's.
//!
//! The agent samples a container only when the container asks. So a rate covers the time since its last request, and
//! its first response has no rates.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::model::RuntimeId;
use crate::ports::runtime::ContainerInfo;

/// How long a sample is reused. Docker measures no more often, and a container that polls in a loop must not load it.
const REUSE_FOR: Duration = Duration::from_secs(1);
/// How long a sample is kept as the base of the next rates.
const KEEP_FOR: Duration = Duration::from_secs(600);

#[derive(Clone)]
struct Sample {
    taken_at: Instant,
    stats: Value,
}

/// The latest sample of each container that has asked for its stats.
#[derive(Default)]
pub struct StatsCache(Mutex<BTreeMap<RuntimeId, Sample>>);

impl StatsCache {
    fn samples(&self) -> MutexGuard<'_, BTreeMap<RuntimeId, Sample>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the container's stats, or `None` if Docker has none.
    pub async fn get(&self, containers: &dyn ContainerInfo, id: &RuntimeId) -> Option<Value> {
        let previous = self.samples().get(id).cloned();
        if let Some(previous) = &previous
            && previous.taken_at.elapsed() < REUSE_FOR
        {
            return Some(previous.stats.clone());
        }
        let mut stats = containers.stats(id).await.ok()??;
        if let Some(previous) = previous {
            add_rates(&mut stats, previous);
        }
        let mut samples = self.samples();
        samples.retain(|_, sample| sample.taken_at.elapsed() < KEEP_FOR);
        samples.insert(id.clone(), Sample { taken_at: Instant::now(), stats: stats.clone() });
        Some(stats)
    }
}

/// Adds the network rates, and the earlier CPU figures from which a client computes the CPU rate.
fn add_rates(stats: &mut Value, mut previous: Sample) {
    let seconds = previous.taken_at.elapsed().as_secs_f64();
    let rate =
        |field| network_total(stats, field).saturating_sub(network_total(&previous.stats, field)) as f64 / seconds;
    let rates = json!({"rx_bytes_per_sec": rate("rx_bytes"), "tx_bytes_per_sec": rate("tx_bytes")});
    stats["network_rate_stats"] = rates;
    stats["preread"] = previous.stats["read"].take();
    stats["precpu_stats"] = previous.stats["cpu_stats"].take();
}

/// Sums one counter over all the container's interfaces.
fn network_total(stats: &Value, field: &str) -> u64 {
    stats["networks"].as_object().into_iter().flatten().filter_map(|(_, interface)| interface[field].as_u64()).sum()
}
