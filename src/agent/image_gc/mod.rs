//! Removes the images that this agent pulled and that nothing needs: when they have long been unused, or sooner if
//! their disk runs low. An image that reached the host in any other way is left alone.
//!
//! Docker does not record who pulled an image, so the agent does. It stores a [`PendingPull`] before each pull, and
//! replaces that with a [`PulledImage`] after the pull has ended.

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use futures::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{MissedTickBehavior, interval};

use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::model::RequestError;
use crate::ports::runtime::{ImageStore, Pull, RuntimeError};
use crate::ports::store::{Record, Store, StoreError};
use crate::spec::{Image, ImagesConfig};

/// How long to wait after a pull is cancelled, because one that is cancelled at its very end can still leave its image.
const CANCELLED_PULL_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum GcError {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Engine(#[from] RequestError),
}

/// The stored record of an image that this agent pulled.
#[derive(Serialize, Deserialize)]
struct PulledImage {
    image: Image,
    id: String,
    /// When a round first found the image unused. This is wall-clock time, because it has to outlast reboots.
    unused_since: Option<Timestamp>,
}

impl Record for PulledImage {
    const KIND: &str = "image";
}

/// The key of a [`PulledImage`], without the record's kind.
fn image_key(image: &Image, id: &str) -> String {
    format!("{id}/{}", image.familiar())
}

/// A pull that may have put an image on the host. It is stored before the pull, so that a crash leaks no image.
#[derive(Clone, Serialize, Deserialize)]
struct PendingPull {
    image: Image,
    /// The id that the image's name had before the pull.
    replaced: Option<String>,
}

impl Record for PendingPull {
    const KIND: &str = "pull";
}

/// What the collector knows of pulls beyond their stored records, by the key of each [`PendingPull`].
#[derive(Default)]
struct Pulls {
    in_progress: BTreeSet<String>,
    /// The pulls whose record could not be stored, for example because the disk is full.
    unstored: BTreeMap<String, PendingPull>,
}

fn lock(pulls: &Mutex<Pulls>) -> MutexGuard<'_, Pulls> {
    pulls.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The image garbage collector.
pub struct ImageGc {
    pub images: Arc<dyn ImageStore>,
    pub store: Arc<dyn Store>,
    pub engine: EngineHandle,
    pub config: ImagesConfig,
}

impl ImageGc {
    /// Tracks each announced pull, and collects at the configured interval. Never returns.
    pub async fn run(self, mut announced: UnboundedReceiver<Pull>) {
        let pulls = Mutex::default();
        let pull_ended = Notify::new();
        let track_pulls = stream::poll_fn(|context| announced.poll_recv(context))
            .for_each_concurrent(None, |pull| self.track_pull(pull, &pulls, &pull_ended))
            .boxed();
        let collect_in_rounds = async {
            let mut rounds = interval(self.config.collect_every);
            rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                // Pulls are what fills the disk, so a round follows each pull too.
                tokio::select! {
                    () = pull_ended.notified() => {}
                    _ = rounds.tick() => {}
                }
                // The second step runs even if the first fails. The next round retries whatever failed.
                let recorded = self.record_ended_pulls(&pulls).await;
                let collected = self.collect(Timestamp(SystemTime::now())).await;
                if let Err(error) = recorded.and(collected) {
                    tracing::debug!("images are not collected this time: {error}");
                }
            }
        };
        futures::future::join(track_pulls, collect_in_rounds).await;
    }

    /// Reads the records of pulled images by [`image_key`], and skips any that is damaged.
    async fn pulled_images(&self) -> Result<BTreeMap<String, PulledImage>, StoreError> {
        let records = self.store.scan(PulledImage::key("")).await?;
        let readable = records.iter().filter_map(|(key, json)| PulledImage::read(key, json).ok());
        Ok(readable.map(|record| (image_key(&record.image, &record.id), record)).collect())
    }

    /// Stores a [`PendingPull`], lets the pull begin, and triggers a round when the pull has ended.
    async fn track_pull(&self, pull: Pull, pulls: &Mutex<Pulls>, pull_ended: &Notify) {
        let Pull { image, replaced, hold, ended } = pull;
        let key = format!("{:016x}", fastrand::u64(..));
        lock(pulls).in_progress.insert(key.clone());
        // A name that someone else put on the host stays theirs, even when the agent pulls a newer image for it.
        let is_ours = match &replaced {
            Some(old_id) => self.pulled_images().await.is_ok_and(|ours| ours.contains_key(&image_key(&image, old_id))),
            None => true,
        };
        let pending = PendingPull { image, replaced };
        if is_ours && self.store.commit(vec![pending.put(&key)]).await.is_err() {
            lock(pulls).unstored.insert(key.clone(), pending);
        }
        // The pull begins when this sender is dropped.
        drop(hold);
        if ended.await.is_err() {
            tokio::time::sleep(CANCELLED_PULL_DELAY).await;
        }
        lock(pulls).in_progress.remove(&key);
        pull_ended.notify_one();
    }

    /// Replaces the record of each pull that has ended, under this agent or an earlier one, with that of its image.
    ///
    /// Any new image from a registry under the pull's name counts as the pull's. So if the agent dies in a pull, and
    /// someone pulls the same name before it is back, their image becomes the agent's. Docker keeps nothing that tells
    /// the two pulls apart, and to disown the image would leak one at each crash at the end of a pull.
    async fn record_ended_pulls(&self, pulls: &Mutex<Pulls>) -> Result<(), GcError> {
        let prefix = PendingPull::key("");
        let mut ended = lock(pulls).unstored.clone();
        for (key, json) in self.store.scan(prefix.clone()).await? {
            if let Ok(pending) = PendingPull::read(&key, &json) {
                ended.insert(key[prefix.len()..].to_owned(), pending);
            }
        }
        ended.retain(|key, _| !lock(pulls).in_progress.contains(key));
        for (key, PendingPull { image, replaced }) in ended {
            let mut writes = Vec::new();
            if let Some(id) = self.images.pulled_id(&image).await?
                && replaced.as_ref() != Some(&id)
            {
                let record = PulledImage { image, id, unused_since: None };
                writes.push(record.put(image_key(&record.image, &record.id)));
            }
            writes.push(PendingPull::delete(&key));
            self.store.commit(writes).await?;
            lock(pulls).unstored.remove(&key);
        }
        Ok(())
    }

    /// Removes each image that has been unused for too long, and then others for as long as the disk is low.
    async fn collect(&self, now: Timestamp) -> Result<(), GcError> {
        for (unused_since, PulledImage { image, id, .. }) in self.find_unused(now).await? {
            let reason = if now.since(unused_since) >= self.config.keep_unused {
                "has long been unused"
            } else if self.images.free_space().await?.is_some_and(|free| free < self.config.min_free) {
                "is unused, and the disk is low"
            } else {
                break;
            };
            match self.images.remove(&image, &id).await {
                Ok(()) => {
                    tracing::info!("removed image {image}, which {reason}");
                    // If this commit fails, the next round finds that the image is gone.
                    let _ = self.store.commit(vec![PulledImage::delete(image_key(&image, &id))]).await;
                }
                Err(error) => tracing::debug!("image {image} stays: {error}"),
            }
        }
        Ok(())
    }

    /// Brings the records up to date, and gives each unused image with the time since when, the longest unused first.
    async fn find_unused(&self, now: Timestamp) -> Result<Vec<(Timestamp, PulledImage)>, GcError> {
        let records = self.pulled_images().await?;
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let needed = self.needed_ids().await?;
        let mut unused = Vec::new();
        for (key, mut record) in records {
            if self.images.id_of(&record.id).await?.is_none() {
                self.store.commit(vec![PulledImage::delete(key)]).await?;
                continue;
            }
            let unused_since = if needed.contains(&record.id) { None } else { record.unused_since.or(Some(now)) };
            if unused_since != record.unused_since {
                record.unused_since = unused_since;
                // A failed commit is ignored, because a full disk is when images most need to be removed.
                let _ = self.store.commit(vec![record.put(&key)]).await;
            }
            if let Some(since) = unused_since {
                unused.push((since, record));
            }
        }
        unused.sort_by_key(|(since, _)| *since);
        Ok(unused)
    }

    /// The ids of the images that have a container, or that a workload, a recent release or a waiting task needs.
    async fn needed_ids(&self) -> Result<BTreeSet<String>, GcError> {
        let mut needed = self.images.in_use().await?;
        for image in self.engine.needed_images().await? {
            needed.extend(self.images.id_of(&image).await?);
        }
        Ok(needed)
    }
}
