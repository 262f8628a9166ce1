//! Samples the CPU and memory that each task uses.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{Stream, stream};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::cli::ui::output::or_empty;
use crate::client::Client;
use crate::model::TaskId;
use crate::model::api_v1::TaskUsage;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// What one task uses now.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    /// The percentage of one core. It is known from the second sample on.
    cpu_percent: Option<f64>,
    memory_bytes: Option<u64>,
}

impl Load {
    fn between(previous: Option<&TaskUsage>, current: &TaskUsage) -> Load {
        let mut cpu_percent = None;
        if let Some(previous) = previous
            && previous.at < current.at
            && let Some(used) = current.cpu_nanos.checked_sub(previous.cpu_nanos)
        {
            cpu_percent = Some(Duration::from_nanos(used).div_duration_f64(current.at.since(previous.at)) * 100.0);
        }
        Load { cpu_percent, memory_bytes: Some(current.memory_bytes) }
    }

    /// The cells of the CPU and MEMORY columns.
    pub fn columns(self) -> [String; 2] {
        [
            or_empty(self.cpu_percent.map(|percent| format!("{percent:.1}%"))),
            or_empty(self.memory_bytes.map(HumanBytes)),
        ]
    }
}

/// Yields the load of every task at once, and then each second. A sample that fails is empty.
pub fn samples(client: Client) -> impl Stream<Item = BTreeMap<TaskId, Load>> {
    stream::unfold((client, None), async |(client, previous): (Client, Option<BTreeMap<TaskId, TaskUsage>>)| {
        if previous.is_some() {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
        let previous = previous.unwrap_or_default();
        let usages = client.usage().await.unwrap_or_default();
        let current: BTreeMap<_, _> = usages.into_iter().map(|usage| (usage.id.clone(), usage)).collect();
        let loads = current.iter().map(|(id, usage)| (id.clone(), Load::between(previous.get(id), usage))).collect();
        Some((loads, (client, Some(current))))
    })
}
