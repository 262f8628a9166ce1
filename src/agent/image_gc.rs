//! Removes the images that this agent pulled and nobody needs any more: when they have long been unused, or sooner if
//! their disk runs low. An image that came in any other way is never touched.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use futures::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{MissedTickBehavior, interval};

use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::ports::runtime::{ImageStore, Pull};
use crate::ports::store::{Record, Store, StoreError};
use crate::spec::{Image, ImagesConfig};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// A pull that is given up in its last moments can still leave its image.
const CANCELLING: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PulledImage {
    image: Image,
    id: String,
    /// On the wall clock, as it has to outlast reboots.
    unused_since: Option<Timestamp>,
}

impl Record for PulledImage {
    const KIND: &str = "image";
}

/// A pull that may have put an image on the host. It is stored first, so that a kill leaves no image unaccounted for.
#[derive(Clone, Serialize, Deserialize)]
struct Intent {
    image: Image,
    /// The id that the name had before.
    replaced: Option<String>,
}

impl Record for Intent {
    const KIND: &str = "pull";
}

fn name(image: &Image, id: &str) -> String {
    format!("{id}/{}", image.familiar())
}

pub struct ImageGc {
    pub images: Arc<dyn ImageStore>,
    pub store: Arc<dyn Store>,
    pub engine: EngineHandle,
    pub config: ImagesConfig,
}

/// The pulls that have not ended, and those whose intent could not be stored.
#[derive(Default)]
struct Pulls {
    under_way: BTreeSet<String>,
    unstored: BTreeMap<String, Intent>,
}

fn locked(pulls: &Mutex<Pulls>) -> MutexGuard<'_, Pulls> {
    pulls.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ImageGc {
    pub async fn run(self, mut announced: UnboundedReceiver<Pull>) {
        let (pulls, pull_ended) = (Mutex::default(), Notify::new());
        let following = stream::poll_fn(|context| announced.poll_recv(context))
            .for_each_concurrent(None, |pull| self.follow(pull, &pulls, &pull_ended))
            .boxed();
        let collecting = async {
            let mut rounds = interval(self.config.collect_every);
            rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                // A pull is when the disk fills, so it is followed by a round too. Whatever fails is tried at the next.
                tokio::select! {
                    () = pull_ended.notified() => {}
                    _ = rounds.tick() => {}
                }
                if let Err(error) = self.settle(&pulls).await.and(self.collect().await) {
                    tracing::debug!("images are not collected this time: {error}");
                }
            }
        };
        futures::future::join(following, collecting).await;
    }

    async fn records(&self) -> Result<BTreeMap<String, PulledImage>, StoreError> {
        let records = self.store.scan(PulledImage::key("")).await?;
        let read = records.iter().filter_map(|(key, json)| PulledImage::read(key, json).ok());
        Ok(read.map(|record| (name(&record.image, &record.id), record)).collect())
    }

    /// Stores the intent before the pull begins, and calls for a round when it has ended.
    async fn follow(&self, Pull { image, replaced, hold, ended }: Pull, pulls: &Mutex<Pulls>, pull_ended: &Notify) {
        let key = format!("{:016x}", fastrand::u64(..));
        locked(pulls).under_way.insert(key.clone());
        // A name that was on the host before any pull of ours is still its owner's.
        let is_ours = match &replaced {
            Some(old) => self.records().await.is_ok_and(|records| records.contains_key(&name(&image, old))),
            None => true,
        };
        let intent = Intent { image, replaced };
        if is_ours && self.store.commit(vec![intent.put(&key)]).await.is_err() {
            locked(pulls).unstored.insert(key.clone(), intent);
        }
        drop(hold);
        if ended.await.is_err() {
            tokio::time::sleep(CANCELLING).await;
        }
        locked(pulls).under_way.remove(&key);
        pull_ended.notify_one();
    }

    /// Turns the intent of each pull that has ended, under this agent or an earlier one, into a record of its image.
    async fn settle(&self, pulls: &Mutex<Pulls>) -> Outcome {
        let (prefix, mut intents) = (Intent::key(""), locked(pulls).unstored.clone());
        for (key, json) in self.store.scan(prefix.clone()).await? {
            intents.extend(Intent::read(&key, &json).map(|intent| (key[prefix.len()..].to_owned(), intent)));
        }
        intents.retain(|key, _| !locked(pulls).under_way.contains(key));
        for (key, Intent { image, replaced }) in intents {
            let id = self.images.pulled_id(&image).await?.filter(|id| Some(id) != replaced.as_ref());
            let record = id.map(|id| (name(&image, &id), PulledImage { image, id, unused_since: None }));
            let writes = record.map(|(key, record)| record.put(key)).into_iter().chain([Intent::delete(&key)]);
            self.store.commit(writes.collect()).await?;
            locked(pulls).unstored.remove(&key);
        }
        Ok(())
    }

    async fn collect(&self) -> Outcome {
        let records = self.records().await?;
        if records.is_empty() {
            return Ok(());
        }
        let (now, mut needed) = (Timestamp(SystemTime::now()), self.images.in_use().await?);
        for image in self.engine.needed_images().await? {
            needed.extend(self.images.id_of(&image.tagged()).await?);
        }
        let mut unused = Vec::new();
        for (key, record) in records {
            let unused_since = (!needed.contains(&record.id)).then(|| record.unused_since.unwrap_or(now));
            if self.images.id_of(&record.id).await?.is_none() {
                self.store.commit(vec![PulledImage::delete(key)]).await?;
                continue;
            }
            if unused_since != record.unused_since {
                // A full disk is no reason not to make room on it.
                let _ = self.store.commit(vec![PulledImage { unused_since, ..record.clone() }.put(&key)]).await;
            }
            unused.extend(unused_since.map(|since| (since, key, record)));
        }
        unused.sort_by_key(|(since, ..)| *since);
        for (since, key, PulledImage { image, id, .. }) in unused {
            let why = match now.since(since) >= self.config.keep_unused {
                true => "has long been unused",
                false if self.images.free_space().await?.is_some_and(|free| free < self.config.min_free) => {
                    "is unused, and the disk is low"
                }
                false => break,
            };
            match self.images.remove(&image, &id).await {
                Ok(()) => tracing::info!("removed image {image}, which {why}"),
                Err(error) => {
                    tracing::debug!("image {image} stays: {error}");
                    continue;
                }
            }
            let _ = self.store.commit(vec![PulledImage::delete(key)]).await;
        }
        Ok(())
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    crate::base::golden::assert_round_trips::<PulledImage>("records/image");
    crate::base::golden::assert_round_trips::<Intent>("records/pull");
}
