//! Removes the images that this agent pulled and nobody needs any more: when they have long been unused, or sooner if
//! their disk runs low. An image that came in any other way is never touched.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::Receiver;
use tokio::time::{MissedTickBehavior, interval};

use crate::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::runtime::docker::{Images, Pulled};
use crate::spec::{Image, ImagesConfig};
use crate::store::{Record, Store, StoreError};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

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

fn name(image: &Image, id: &str) -> String {
    format!("{id}/{}", image.familiar())
}

pub struct Collector {
    pub images: Arc<Images>,
    pub store: Arc<dyn Store>,
    pub engine: EngineHandle,
    pub config: ImagesConfig,
}

impl Collector {
    pub async fn run(self, mut pulls: Receiver<Pulled>) {
        let mut rounds = interval(self.config.collect_every);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let outcome = tokio::select! {
                Ok(pulled) = pulls.recv() => self.note(pulled).await,
                _ = rounds.tick() => Ok(()),
            };
            // A pull is when the disk fills, so it is followed by a round too. Whatever fails is tried at the next.
            if let Err(error) = outcome.and(self.collect().await) {
                tracing::debug!("images are not collected this time: {error}");
            }
        }
    }

    async fn records(&self) -> Result<BTreeMap<String, PulledImage>, StoreError> {
        let records = self.store.scan(PulledImage::key("")).await?;
        let read = records.iter().filter_map(|(key, json)| PulledImage::read(key, json).ok());
        Ok(read.map(|record| (name(&record.image, &record.id), record)).collect())
    }

    async fn note(&self, Pulled { image, id, replaced }: Pulled) -> Outcome {
        // A name that was on the host before any pull of ours is still its owner's.
        let records = self.records().await?;
        if replaced.is_none_or(|old| old != id && records.contains_key(&name(&image, &old))) {
            let key = name(&image, &id);
            self.store.commit(vec![PulledImage { image, id, unused_since: None }.put(key)]).await?;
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
