//! A container's stats, with the rates that ECS adds. Docker is asked only when a container asks, so a rate is over
//! the time since it last did, and the first answer has none.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::model::RuntimeId;
use crate::ports::runtime::ContainerInfo;

/// Docker measures no more often, so a container that asks in a loop does not reach it.
const FRESH: Duration = Duration::from_secs(1);
const KEPT: Duration = Duration::from_secs(600);

type Latest = BTreeMap<RuntimeId, (Instant, Value)>;

#[derive(Default)]
pub struct Samples(Mutex<Latest>);

impl Samples {
    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn take(&self, containers: &dyn ContainerInfo, id: &RuntimeId) -> Option<Value> {
        let last = self.latest().get(id).cloned();
        if let Some((_, fresh)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return Some(fresh.clone());
        }
        let mut stats = containers.stats(id).await.ok()??;
        if let Some((at, mut last)) = last {
            let rate =
                |field| bytes(&stats, field).saturating_sub(bytes(&last, field)) as f64 / at.elapsed().as_secs_f64();
            stats["network_rate_stats"] =
                json!({"rx_bytes_per_sec": rate("rx_bytes"), "tx_bytes_per_sec": rate("tx_bytes")});
            (stats["preread"], stats["precpu_stats"]) = (last["read"].take(), last["cpu_stats"].take());
        }
        let mut latest = self.latest();
        latest.retain(|_, (at, _)| at.elapsed() < KEPT);
        latest.insert(id.clone(), (Instant::now(), stats.clone()));
        Some(stats)
    }
}

fn bytes(stats: &Value, field: &str) -> u64 {
    stats["networks"].as_object().into_iter().flatten().filter_map(|(_, interface)| interface[field].as_u64()).sum()
}
