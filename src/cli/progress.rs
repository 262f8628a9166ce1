//! Waits for the host to reach some state, and meanwhile says what it is doing.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{BoxStream, TryStreamExt};

use super::bars::Bars;
use super::failure::{Exit, Outcome};
use super::ps;
use crate::api::{Client, ClientError};
use crate::clock::Roughly;
use crate::protocol::{HostStatus, Kind, Snapshot, State, TaskStatus};
use crate::spec::{Name, duration, listed};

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
            Err(Exit::TimedOut.because(format!("not done after {waited}; the agent carries on, see `longshore ps`")))
        })
    }
}

/// A stop goes ahead even if it cannot be stored, and the user has to know.
pub fn is_durable(host: &HostStatus) -> Outcome {
    let why = host.store_error.as_deref().unwrap_or_default();
    let message = format!("this is not durable, and a restart of the agent would undo it; mend the store, where {why}");
    if host.durable { Ok(()) } else { Err(Exit::Failed.because(message)) }
}

/// The host's snapshots, each narrated as it is taken.
pub struct Watch<F> {
    snapshots: BoxStream<'static, Result<Snapshot, ClientError>>,
    narrator: Narrator,
    bars: Bars,
    matters: F,
}

impl<F: Fn(&TaskStatus) -> bool> Watch<F> {
    pub fn new(client: &Client, matters: F) -> Watch<F> {
        Watch { snapshots: client.watch(None), narrator: Narrator::default(), bars: Bars::default(), matters }
    }

    pub async fn next(&mut self) -> Outcome<Snapshot> {
        let snapshot = self.snapshots.try_next().await?.ok_or(Exit::Unreachable.silently())?;
        let tasks = || snapshot.tasks.iter().filter(|task| (self.matters)(task));
        self.narrator.news(tasks()).into_iter().for_each(|news| self.bars.tell(news));
        self.bars.show(tasks());
        Ok(snapshot)
    }
}

/// Says of each name what has changed. Replicas share a line.
#[derive(Default)]
pub struct Narrator(BTreeMap<(Kind, Name), String>);

impl Narrator {
    pub fn news<'a>(&mut self, tasks: impl Iterator<Item = &'a TaskStatus>) -> Vec<String> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        tasks.for_each(|task| groups.entry((task.kind, task.name.clone())).or_default().push(task));
        let mut news = Vec::new();
        for (key, tasks) in groups {
            let (line, last) = (format!("{}: {}", key.1, summary(&tasks)), self.0.get(&key));
            // What had stopped before anyone looked is no news.
            if last.map_or(tasks.iter().any(|task| task.state != State::Stopped), |last| *last != line) {
                self.0.insert(key, line.clone());
                news.push(line);
            }
        }
        news
    }
}

fn summary(tasks: &[&TaskStatus]) -> String {
    let mut shown: Vec<_> = tasks.iter().filter(|task| task.state != State::Stopped).collect();
    if shown.is_empty() {
        shown.extend(tasks.iter().max_by_key(|task| task.stopped_at));
    }
    let word = |task: &TaskStatus| if task.ready { "ready".to_owned() } else { task.state.to_string() };
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    shown.iter().for_each(|task| *counts.entry(word(task)).or_default() += 1);
    let states =
        listed(counts.iter().map(|(word, n)| if shown.len() == 1 { word.clone() } else { format!("{n} {word}") }));
    shown.iter().find_map(|task| ps::why(task)).map_or(states.clone(), |why| format!("{states} ({why})"))
}
