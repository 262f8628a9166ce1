//! Samples what tasks use, for as long as the stream is read.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{Stream, stream};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::client::Client;
use crate::model::TaskId;
use crate::model::api_v1::TaskUsage;

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    /// Of one core. It takes two samples.
    cpu_percent: Option<f64>,
    memory_bytes: Option<u64>,
}

impl Load {
    pub fn columns(self) -> [String; 2] {
        [self.cpu_percent.map(|it| format!("{it:.1}%")), self.memory_bytes.map(|it| HumanBytes(it).to_string())]
            .map(Option::unwrap_or_default)
    }
}

pub fn samples(client: Client) -> impl Stream<Item = BTreeMap<TaskId, Load>> {
    stream::unfold((client, None), async |(client, last): (Client, Option<BTreeMap<TaskId, TaskUsage>>)| {
        if last.is_some() {
            tokio::time::sleep(PAUSE).await;
        }
        let next: BTreeMap<_, _> = client.usage().await.into_iter().flatten().map(|it| (it.id.clone(), it)).collect();
        let load = |now: &TaskUsage| {
            let before = last.as_ref().and_then(|last| last.get(&now.id)).filter(|before| before.at < now.at);
            let share = before.and_then(|before| {
                let used = Duration::from_nanos(now.cpu_nanos.checked_sub(before.cpu_nanos)?);
                Some(used.div_duration_f64(now.at.since(before.at)))
            });
            Load { cpu_percent: share.map(|share| share * 100.0), memory_bytes: Some(now.memory_bytes) }
        };
        Some((next.iter().map(|(id, usage)| (id.clone(), load(usage))).collect(), (client, Some(next))))
    })
}
