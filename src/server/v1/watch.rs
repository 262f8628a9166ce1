//! `GET /watch` and `GET /updates`, which follow the engine's snapshots.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use futures::{Stream, StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::Api;
use super::extract::QueryParams;
use super::lines::Lines;
use crate::engine::EngineHandle;
use crate::model::api_v1::{StatusUpdate, WatchQuery};
use crate::model::{Snapshot, TaskId};

/// The shortest time between two snapshots for a client that watches the whole host. The client always gets the latest.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// The same between two updates, which are for the eye.
const UPDATE_INTERVAL: Duration = Duration::from_millis(200);
/// After this long without a change, an empty update tells the client that what it shows is still true.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

pub async fn watch(State(api): State<Api>, QueryParams(query): QueryParams<WatchQuery>) -> Lines<Arc<Snapshot>> {
    Lines::of(snapshots(&api.engine, query.task))
}

pub async fn updates(State(api): State<Api>) -> Lines<StatusUpdate> {
    updates_of(snapshots(&api.engine, None))
}

/// Gives the present snapshot, and then each one that differs from the last one given.
fn snapshots(engine: &EngineHandle, task: Option<TaskId>) -> impl Stream<Item = Arc<Snapshot>> + use<> {
    let mut snapshots = engine.snapshots();
    snapshots.mark_changed();
    stream::unfold((snapshots, task, None), |(mut snapshots, task, last_sent)| async move {
        if task.is_none() && last_sent.is_some() {
            sleep(WATCH_INTERVAL).await;
        }
        loop {
            snapshots.changed().await.ok()?;
            let mut next = snapshots.borrow_and_update().clone();
            if let Some(task) = &task {
                next = Arc::new(next.about(task));
            }
            if last_sent.as_ref() != Some(&next) {
                return Some((next.clone(), (snapshots, task, Some(next))));
            }
        }
    })
}

/// Streams how each snapshot differs from the one before.
pub fn updates_of(snapshots: impl Stream<Item = Arc<Snapshot>> + Send + 'static) -> Lines<StatusUpdate> {
    Lines::of(stream::unfold((snapshots.boxed(), None::<Arc<Snapshot>>), |(mut snapshots, last)| async move {
        if last.is_some() {
            sleep(UPDATE_INTERVAL).await;
        }
        let Ok(next) = timeout(HEARTBEAT_INTERVAL, snapshots.next()).await else {
            return Some((StatusUpdate::default(), (snapshots, last)));
        };
        let next = next?;
        Some((StatusUpdate::between(last.as_deref(), &next), (snapshots, Some(next))))
    }))
}
