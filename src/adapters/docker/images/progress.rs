//! Follows Docker's progress reports for a pull, load or import, and detects when one has stalled.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::CreateImageInfo;
use futures::{Stream, TryStreamExt};
use tokio::time::{Instant, timeout_at};

use crate::adapters::docker::error::CallError;
use crate::base::clock::Roughly;
use crate::model::Transfer;
use crate::ports::runtime::{Result, RuntimeError};

/// The least stall timeout once every layer is downloaded. The containerd image store reports no progress while it
/// unpacks a layer.
const UNPACK_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Default, PartialEq)]
struct Layer {
    status: String,
    download: Transfer,
    unpacked_bytes: u64,
}

impl Layer {
    fn is_downloaded(&self) -> bool {
        ["Download complete", "Already exists", "Extracting", "Pull complete"].contains(&self.status.as_str())
    }
}

/// The layers that Docker has reported on so far, by id.
#[derive(Default)]
struct Layers(BTreeMap<String, Layer>);

impl Layers {
    /// Applies a report, and returns whether it shows progress. A report may show none, because the containerd image
    /// store repeats its reports ten times a second.
    fn update(&mut self, report: CreateImageInfo) -> bool {
        let (Some(id), Some(status)) = (report.id, report.status) else { return true };
        // In this report the id is the image's tag, not a layer.
        if status.starts_with("Pulling from") {
            return true;
        }
        let detail = report.progress_detail.unwrap_or_default();
        let bytes = |count: Option<i64>| u64::try_from(count.unwrap_or(0)).unwrap_or(0);
        let (current, total) = (bytes(detail.current), bytes(detail.total));

        let layer = self.0.entry(id).or_default();
        let before = layer.clone();
        match status.as_str() {
            "Downloading" => layer.download = Transfer { done: current, total: total.max(current) },
            // Without a total, `current` counts seconds, which also pass during a stall.
            "Extracting" if total > 0 => layer.unpacked_bytes = current,
            _ => {}
        }
        layer.status = status;
        if layer.is_downloaded() {
            layer.download.done = layer.download.total;
        }
        *layer != before
    }

    fn sum(&self) -> Transfer {
        Transfer {
            done: self.0.values().map(|layer| layer.download.done).sum(),
            total: self.0.values().map(|layer| layer.download.total).sum(),
        }
    }

    fn are_downloaded(&self) -> bool {
        !self.0.is_empty() && self.0.values().all(Layer::is_downloaded)
    }
}

/// Waits for a pull to end. It may take any length of time, provided that some layer advances within each
/// `stall_timeout`.
pub async fn follow_pull(
    reports: impl Stream<Item = Result<CreateImageInfo, Error>>,
    stall_timeout: Duration,
    mut on_progress: impl FnMut(Transfer),
) -> Result<()> {
    let mut layers = Layers::default();
    let next_timeout = |report| {
        if !layers.update(report) {
            return None;
        }
        on_progress(layers.sum());
        Some(if layers.are_downloaded() { stall_timeout.max(UNPACK_TIMEOUT) } else { stall_timeout })
    };
    follow(reports, stall_timeout, next_timeout).await
}

/// Waits for a load or an import to end. It may take any length of time, provided that Docker reports something within
/// each `stall_timeout`.
pub async fn follow_load<T>(reports: impl Stream<Item = Result<T, Error>>, stall_timeout: Duration) -> Result<()> {
    follow(reports, stall_timeout, |_| Some(stall_timeout)).await
}

/// Reads the reports to their end. For a report that shows progress, `next_timeout` returns the time within which
/// there must be more. For any other it returns `None`, and the present deadline stands.
async fn follow<T>(
    reports: impl Stream<Item = Result<T, Error>>,
    mut timeout: Duration,
    mut next_timeout: impl FnMut(T) -> Option<Duration>,
) -> Result<()> {
    let mut reports = pin!(reports);
    let mut progressed_at = Instant::now();
    loop {
        let Ok(next) = timeout_at(progressed_at + timeout, reports.try_next()).await else {
            return Err(RuntimeError::Refused(format!("it made no progress for {}", Roughly(timeout))));
        };
        let Some(report) = next.map_err(CallError::Client)? else { return Ok(()) };
        if let Some(renewed) = next_timeout(report) {
            timeout = renewed;
            progressed_at = Instant::now();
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

    /// Follows a pull whose reports come `seconds` apart, and returns its error, if any.
    async fn pull(seconds: u64, reports: impl IntoIterator<Item = Value>) -> Option<String> {
        let late = |report| {
            tokio::time::sleep(Duration::from_secs(seconds)).map(|()| Ok(serde_json::from_value(report).unwrap()))
        };
        let finished = follow_pull(stream::iter(reports).then(late), Duration::from_secs(300), drop).await;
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
