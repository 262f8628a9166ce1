//! Tells `notify.command` of each rollback, failed job and crash loop.
//!
//! ```text
//!  stored events ─► detector ─► queue ─► command
//! ```
//!
//! The notifier only reads the engine's events, so it cannot hold the engine up. A notification is stored in one commit
//! with the detector's cursor, and is deleted after the command has succeeded. So a crash loses none, and repeats at
//! most the one that was being delivered.

mod command;
mod detector;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};

use self::command::{Command, CommandError};
use self::detector::{Detector, Notification};
use crate::base::os;
use crate::engine::EngineHandle;
use crate::model::{History, HostId, HostStatus};
use crate::ports::store::{Record, Records, STORE_RETRY_DELAY, Store, Write};
use crate::spec::{Config, Name};

/// Beyond this many notifications, the oldest is dropped.
const QUEUE_MAX: usize = 1_000;
/// The delays after which a command that has failed is tried again. After the last try, its notification is dropped.
const RETRY_DELAYS: [Duration; 3] = [Duration::from_secs(10), Duration::from_secs(60), Duration::from_secs(600)];
/// Events that give no notification can be read again after a crash, so the cursor is stored only after this many. The
/// engine keeps four times as many.
const UNSTORED_EVENTS_MAX: u64 = 500;

/// Hands one line of JSON to the command.
type Deliver = Box<dyn Fn(String) -> BoxFuture<'static, Result<(), CommandError>> + Send + Sync>;

/// What the command reads.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Input<'a> {
    #[serde(flatten)]
    notification: &'a Notification,
    /// This is left out if the workload has been removed meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    stack: Option<&'a Name>,
    hostname: String,
    host_id: &'a HostId,
}

struct Queued {
    notification: Notification,
    failures: usize,
    due_at: Instant,
}

/// Runs for as long as the agent does.
pub fn run(
    engine: EngineHandle,
    store: Arc<dyn Store>,
    config: &Config,
    state_dir: &Path,
) -> impl Future<Output = ()> + use<> {
    let deliver = config.notify_command.split_first().map(|(program, arguments)| {
        let command = Arc::new(Command {
            program: program.clone(),
            arguments: arguments.to_vec(),
            timeout: config.notify_timeout(),
            state_dir: state_dir.to_owned(),
        });
        let deliver = move |input| {
            let command = command.clone();
            async move { command.run(input).await }.boxed()
        };
        Box::new(deliver) as Deliver
    });
    run_with(engine, store, deliver)
}

async fn run_with(engine: EngineHandle, store: Arc<dyn Store>, deliver: Option<Deliver>) {
    let records = read_records(&*store).await;
    let Some(deliver) = deliver else {
        // A command that is set later must not be told of what happens until then.
        let deletions: Vec<_> = records.into_keys().map(|key| Write { key, json: None }).collect();
        while !deletions.is_empty() && store.commit(deletions.clone()).await.is_err() {
            sleep(STORE_RETRY_DELAY).await;
        }
        return std::future::pending().await;
    };
    let mut history = engine.history().await;
    let newest = history.borrow().newest();
    let mut notifier = Notifier::restore(&records, newest);

    let mut delivery = Fuse::terminated();
    loop {
        notifier.read_events(&history.borrow_and_update());
        notifier.commit(&*store).await;
        let next = notifier.next_due().filter(|_| delivery.is_terminated());
        tokio::select! {
            biased;
            (cursor, outcome) = &mut delivery => notifier.record_outcome(cursor, outcome),
            () = sleep_until(next.map_or_else(Instant::now, |(due_at, _)| due_at)), if next.is_some() => {
                let Some((_, cursor)) = next else { continue };
                let input = to_json(&notifier.queue[&cursor].notification, &engine.snapshot().host);
                delivery = deliver(input).map(move |outcome| (cursor, outcome)).boxed().fuse();
            }
            changed = history.changed() => if changed.is_err() {
                // The agent is about to exit, and is to name the engine as the cause.
                std::future::pending::<()>().await;
            },
            () = sleep(STORE_RETRY_DELAY), if !notifier.unstored.is_empty() => {}
        }
    }
}

async fn read_records(store: &dyn Store) -> Records {
    loop {
        match futures::try_join!(store.scan(Detector::key("")), store.scan(Notification::key(""))) {
            Ok((detector, queue)) => return detector.into_iter().chain(queue).collect(),
            Err(_) => sleep(STORE_RETRY_DELAY).await,
        }
    }
}

fn to_json(notification: &Notification, host: &HostStatus) -> String {
    let workload = host.workloads.iter().find(|workload| workload.name == notification.name);
    let input = Input {
        notification,
        stack: workload.map(|workload| &workload.stack),
        hostname: os::hostname(),
        host_id: &host.host_id,
    };
    serde_json::to_string(&input).expect("it holds nothing that JSON cannot") + "\n"
}

struct Notifier {
    detector: Detector,
    /// The detector's cursor when it was last written.
    stored_cursor: u64,
    /// The notifications that have not been delivered, by their cursors.
    queue: BTreeMap<u64, Queued>,
    /// The last write for each record that differs from the store.
    unstored: BTreeMap<String, Write>,
}

impl Notifier {
    /// `newest` is the cursor of the newest event. A notifier that has not run before begins there.
    fn restore(records: &Records, newest: u64) -> Notifier {
        let mut notifier = Notifier {
            detector: Detector::after(newest),
            stored_cursor: newest,
            queue: BTreeMap::new(),
            unstored: BTreeMap::new(),
        };
        let key = Detector::key("");
        match records.get(&key).map(|json| Detector::read(&key, json)) {
            Some(Ok(detector)) if detector.cursor <= newest => {
                notifier.stored_cursor = detector.cursor;
                notifier.detector = detector;
            }
            _ => notifier.store_detector(),
        }
        for (key, json) in records.iter().filter(|(other, _)| **other != key) {
            match Notification::read(key, json) {
                Ok(notification) => notifier.enqueue(notification),
                Err(_) => notifier.write(Write { key: key.clone(), json: None }),
            }
        }
        notifier
    }

    fn read_events(&mut self, history: &History) {
        if history.events.front().is_some_and(|oldest| oldest.cursor > self.detector.cursor + 1) {
            tracing::warn!("some events came too fast to be read, so the notify command may miss a failure");
        }
        let notifications = self.detector.advance(history);
        if !notifications.is_empty() || self.detector.cursor >= self.stored_cursor + UNSTORED_EVENTS_MAX {
            self.store_detector();
        }
        for notification in notifications {
            self.write(notification.put(notification.cursor));
            self.enqueue(notification);
        }
    }

    fn enqueue(&mut self, notification: Notification) {
        self.queue.insert(notification.cursor, Queued { notification, failures: 0, due_at: Instant::now() });
        if self.queue.len() > QUEUE_MAX
            && let Some((cursor, Queued { notification, .. })) = self.queue.pop_first()
        {
            tracing::warn!("the notify command is too far behind, and is not told that {}", notification.message);
            self.write(Notification::delete(cursor));
        }
    }

    /// When the next notification is due, and its cursor. One that waits for a retry holds up no other.
    fn next_due(&self) -> Option<(Instant, u64)> {
        self.queue.iter().map(|(cursor, queued)| (queued.due_at, *cursor)).min()
    }

    fn record_outcome(&mut self, cursor: u64, outcome: Result<(), CommandError>) {
        let Some(queued) = self.queue.get_mut(&cursor) else { return };
        if let Err(error) = outcome {
            let Notification { event, name, .. } = &queued.notification;
            if let Some(delay) = RETRY_DELAYS.get(queued.failures) {
                tracing::warn!("the notify command has failed on {event} of {name}, and is tried again: {error}");
                queued.failures += 1;
                queued.due_at = Instant::now() + *delay;
                return;
            }
            tracing::warn!("the notify command has failed on {event} of {name} for the last time: {error}");
        }
        self.queue.remove(&cursor);
        self.write(Notification::delete(cursor));
    }

    fn store_detector(&mut self) {
        self.stored_cursor = self.detector.cursor;
        self.write(self.detector.put(""));
    }

    fn write(&mut self, write: Write) {
        self.unstored.insert(write.key.clone(), write);
    }

    /// Notifications go out even while the store fails, because they may be what tells someone of the trouble.
    async fn commit(&mut self, store: &dyn Store) {
        if !self.unstored.is_empty() && store.commit(self.unstored.values().cloned().collect()).await.is_ok() {
            self.unstored.clear();
        }
    }
}
