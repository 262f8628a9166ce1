//! Waits for the host to reach some state, and meanwhile says what it is doing.

use std::time::Duration;

use futures::stream::{BoxStream, TryStreamExt};
use tokio::time::{Instant, sleep_until};

use super::bars::Bars;
use super::narrator::Narrator;
use crate::base::clock::Roughly;
use crate::cli::failure::{Exit, Outcome};
use crate::client::{Client, ClientError};
use crate::model::{HostStatus, Snapshot, TaskStatus};
use crate::spec::duration;

pub const PACE: Duration = Duration::from_millis(500);

/// The flags of a command that waits.
#[derive(clap::Args)]
pub struct Wait {
    /// Return as soon as the agent has recorded the request
    #[arg(short, long)]
    pub detach: bool,
    /// Give up waiting after this long, with exit code 4; the agent carries on
    #[arg(long, value_parser = duration, default_value = "5m", conflicts_with = "detach")]
    timeout: Duration,
}

impl Wait {
    pub async fn for_it(&self, waiting: impl Future<Output = Outcome>) -> Outcome {
        if self.detach {
            return Ok(());
        }
        tokio::time::timeout(self.timeout, waiting).await.unwrap_or_else(|_| {
            let waited = Roughly(self.timeout);
            Err(Exit::TimedOut.because(format!("not done after {waited}; the agent carries on, see `longshore why`")))
        })
    }
}

/// A stop goes ahead even if it cannot be stored, and the user has to know.
pub fn is_durable(host: &HostStatus) -> Outcome {
    let why = host.store_error.as_deref().unwrap_or_default();
    let message = format!("this is not durable, and a restart of the agent would undo it; mend the store, where {why}");
    if host.durable { Ok(()) } else { Err(Exit::Failed.because(message)) }
}

/// The host's snapshots, narrated at a pace that can be read. The last is always told.
pub struct Watch<F: Fn(&TaskStatus) -> bool> {
    snapshots: BoxStream<'static, Result<Snapshot, ClientError>>,
    untold: Option<Snapshot>,
    tell_at: Instant,
    narrator: Narrator,
    bars: Bars,
    matters: F,
}

impl<F: Fn(&TaskStatus) -> bool> Watch<F> {
    pub fn new(client: &Client, matters: F) -> Watch<F> {
        let (untold, narrator, bars) = Default::default();
        Watch { snapshots: client.watch(None), untold, tell_at: Instant::now(), narrator, bars, matters }
    }

    pub async fn next(&mut self) -> Outcome<Snapshot> {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.tell_at), if self.untold.is_some() => self.tell(),
                snapshot = self.snapshots.try_next() => {
                    return Ok(self.untold.insert(snapshot?.ok_or(Exit::Unreachable.silently())?).clone());
                }
            }
        }
    }

    fn tell(&mut self) {
        let Some(snapshot) = self.untold.take() else { return };
        let tasks = || snapshot.tasks.iter().map(AsRef::as_ref).filter(|task| (self.matters)(task));
        self.narrator.news(&snapshot.host, tasks()).into_iter().for_each(|news| self.bars.tell(news));
        self.bars.show(tasks());
        self.tell_at = Instant::now() + PACE;
        self.untold = Some(snapshot).filter(|_| self.narrator.has_more_to_say());
    }
}

impl<F: Fn(&TaskStatus) -> bool> Drop for Watch<F> {
    fn drop(&mut self) {
        self.tell();
    }
}
