//! Follows Docker's reports of a transfer, and tells when it has stalled.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::CreateImageInfo;
use futures::{Stream, TryStreamExt};
use tokio::time::{Instant, timeout_at};

use crate::adapters::docker::error::Failure;
use crate::base::clock::Roughly;
use crate::model::Transfer;
use crate::ports::runtime::{Result, RuntimeError};

/// The containerd image store does not say how far it has come with unpacking a layer.
const UNPACKING: Duration = Duration::from_secs(3600);

#[derive(Clone, Default, PartialEq)]
struct Layer {
    status: String,
    download: Transfer,
    unpacked: u64,
}

impl Layer {
    fn is_downloaded(&self) -> bool {
        ["Download complete", "Already exists", "Extracting", "Pull complete"].contains(&self.status.as_str())
    }
}

/// Each layer that Docker has named.
#[derive(Default)]
struct Layers(BTreeMap<String, Layer>);

impl Layers {
    /// Says whether anything has changed. The containerd image store repeats its reports ten times a second.
    fn add(&mut self, info: CreateImageInfo) -> bool {
        // This report has the tag in the place of a layer's id.
        let status = info.status.filter(|status| !status.starts_with("Pulling from"));
        let (Some(id), Some(status)) = (info.id, status) else { return true };
        let (layer, detail) = (self.0.entry(id).or_default(), info.progress_detail.unwrap_or_default());
        let (before, bytes) = (layer.clone(), |count: Option<i64>| count.unwrap_or(0).try_into().unwrap_or(0));
        match status.as_str() {
            "Downloading" => {
                layer.download =
                    Transfer { done: bytes(detail.current), total: bytes(detail.total.max(detail.current)) }
            }
            // Without a total it counts seconds, which pass in a stall too.
            "Extracting" if bytes(detail.total) > 0 => layer.unpacked = bytes(detail.current),
            _ => {}
        }
        layer.status = status;
        if layer.is_downloaded() {
            layer.download.done = layer.download.total;
        }
        *layer != before
    }

    fn sum(&self) -> Transfer {
        let all = self.0.values().map(|layer| layer.download);
        Transfer { done: all.clone().map(|it| it.done).sum(), total: all.map(|it| it.total).sum() }
    }

    fn are_downloaded(&self) -> bool {
        !self.0.is_empty() && self.0.values().all(Layer::is_downloaded)
    }
}

/// A pull may take any time at all, so long as some layer moves on within each `stall`.
pub async fn finish_pull(
    reports: impl Stream<Item = std::result::Result<CreateImageInfo, Error>>,
    stall: Duration,
    mut tell: impl FnMut(Transfer),
) -> Result<()> {
    let mut layers = Layers::default();
    let judge = |report| {
        layers.add(report).then(|| {
            tell(layers.sum());
            if layers.are_downloaded() { stall.max(UNPACKING) } else { stall }
        })
    };
    follow(reports, stall, judge).await
}

/// A load or an import may take any time at all, so long as Docker has something to report within each `stall`.
pub async fn finish<T>(reports: impl Stream<Item = std::result::Result<T, Error>>, stall: Duration) -> Result<()> {
    follow(reports, stall, |_| Some(stall)).await
}

/// For a report that shows progress, `judge` gives the time within which there must be more.
async fn follow<T>(
    reports: impl Stream<Item = std::result::Result<T, Error>>,
    mut patience: Duration,
    mut judge: impl FnMut(T) -> Option<Duration>,
) -> Result<()> {
    let (mut reports, mut since) = (pin!(reports), Instant::now());
    loop {
        let stalled = |_| RuntimeError::Refused(format!("it made no progress for {}", Roughly(patience)));
        let next = timeout_at(since + patience, reports.try_next()).await.map_err(stalled)?;
        let Some(report) = next.map_err(Failure::Client)? else { return Ok(()) };
        if let Some(renewed) = judge(report) {
            (patience, since) = (renewed, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream};
    use serde_json::{Value, json};

    use super::*;

    fn report(id: &str, status: &str, current: u64, total: u64) -> Value {
        json!({"id": id, "status": status, "progressDetail": {"current": current, "total": total}})
    }

    /// Gives the error, if any. The reports come `seconds` apart.
    async fn pull(seconds: u64, reports: impl IntoIterator<Item = Value>) -> Option<String> {
        let late = |report| {
            tokio::time::sleep(Duration::from_secs(seconds)).map(|()| Ok(serde_json::from_value(report).unwrap()))
        };
        let finished = finish_pull(stream::iter(reports).then(late), Duration::from_secs(300), drop).await;
        finished.err().map(|error| error.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn a_pull_may_trickle_for_hours_but_not_stall() {
        let trickle = || (0..100).map(|done| report("a", "Downloading", done, 100));
        let stalled = Some("it made no progress for 5m".to_owned());
        assert_eq!(pull(150, trickle()).await, None);
        assert_eq!(pull(301, trickle()).await, stalled);
        let repeated = (0..1000).flat_map(|n| [report("a", "Downloading", 1, 9), report("b", "Extracting", n, 0)]);
        assert_eq!(pull(1, repeated).await, stalled);
    }

    #[tokio::test(start_paused = true)]
    async fn unpacking_may_show_no_progress_for_an_hour() {
        let unpacking = |minutes| {
            let downloaded = [report("latest", "Pulling from app", 0, 0), report("a", "Download complete", 0, 0)];
            downloaded.into_iter().chain((0..minutes).map(|minute| report("a", "Extracting", minute * 60, 0)))
        };
        assert_eq!(pull(60, unpacking(50)).await, None);
        assert_eq!(pull(60, unpacking(70)).await.unwrap(), "it made no progress for 1h");
    }
}
