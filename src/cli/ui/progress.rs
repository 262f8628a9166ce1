//! Waits for the host to reach some state, and meanwhile reports what the host is doing.

use std::time::Duration;

use futures::stream::{BoxStream, TryStreamExt};
use tokio::time::{Instant, sleep_until};

use super::bars::PullBars;
use super::changes::ChangeReporter;
use crate::base::clock::Roughly;
use crate::cli::failure::{Exit, Outcome};
use crate::client::{Client, ClientError};
use crate::model::{HostStatus, Snapshot, TaskStatus};
use crate::spec::duration;

/// The shortest time between two reports of progress, so that they can be read.
pub const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// The flags of a command that waits.
#[derive(clap::Args)]
pub struct WaitFlags {
    /// Return as soon as the agent has recorded the request
    #[arg(short, long)]
    pub detach: bool,
    /// Give up waiting after this long, with exit code 4; the agent carries on
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m", conflicts_with = "detach")]
    timeout: Duration,
}

impl WaitFlags {
    /// Waits for `done` until the timeout, or not at all with `--detach`.
    pub async fn wait_for(&self, done: impl Future<Output = Outcome>) -> Outcome {
        if self.detach {
            return Ok(());
        }
        tokio::time::timeout(self.timeout, done).await.unwrap_or_else(|_| {
            let waited = Roughly(self.timeout);
            Err(Exit::TimedOut.because(format!("not done after {waited}; the agent carries on, see `longshore why`")))
        })
    }
}

/// Fails if the agent could not store a stop or a drain. Those go ahead anyway, so the user has to be told.
pub fn require_durable(host: &HostStatus) -> Outcome {
    if host.durable {
        return Ok(());
    }
    let why = host.store_error.as_deref().unwrap_or_default();
    let message = format!("this is not durable, and a restart of the agent would undo it; fix the store, where {why}");
    Err(Exit::Failed.because(message))
}

/// Follows the host's snapshots, and prints what changes on stderr. The last snapshot is reported when this is dropped.
pub struct HostWatch<F: Fn(&TaskStatus) -> bool> {
    snapshots: BoxStream<'static, Result<Snapshot, ClientError>>,
    unreported: Option<Snapshot>,
    next_report_at: Instant,
    reporter: ChangeReporter,
    bars: PullBars,
    is_relevant: F,
}

impl<F: Fn(&TaskStatus) -> bool> HostWatch<F> {
    /// Reports only on the tasks for which `is_relevant` holds.
    pub fn new(client: &Client, is_relevant: F) -> HostWatch<F> {
        HostWatch {
            snapshots: client.watch(None),
            unreported: None,
            next_report_at: Instant::now(),
            reporter: ChangeReporter::default(),
            bars: PullBars::default(),
            is_relevant,
        }
    }

    /// Waits for the next snapshot, and meanwhile reports the last one when that is due.
    pub async fn next(&mut self) -> Outcome<Snapshot> {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.next_report_at), if self.unreported.is_some() => self.report(),
                snapshot = self.snapshots.try_next() => {
                    let snapshot = snapshot?.ok_or(Exit::Unreachable.silently())?;
                    self.unreported = Some(snapshot.clone());
                    return Ok(snapshot);
                }
            }
        }
    }

    fn report(&mut self) {
        let Some(snapshot) = self.unreported.take() else { return };
        let tasks = || snapshot.tasks.iter().map(AsRef::as_ref).filter(|task| (self.is_relevant)(task));
        for line in self.reporter.update(&snapshot.host, tasks()) {
            self.bars.eprint(line);
        }
        self.bars.show(tasks());
        self.next_report_at = Instant::now() + REPORT_INTERVAL;
        if self.reporter.has_deferred_line() {
            self.unreported = Some(snapshot);
        }
    }
}

impl<F: Fn(&TaskStatus) -> bool> Drop for HostWatch<F> {
    fn drop(&mut self) {
        self.report();
    }
}
