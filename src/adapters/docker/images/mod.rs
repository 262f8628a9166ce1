//! Fetches images onto the host. A fetch imports the built-in image from the agent's executable, loads a tarball from
//! the images directory, or pulls from a registry.

mod login;
mod pinned;
mod platform;
mod progress;
mod prune;
mod pull;
mod tarballs;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use bollard::models::ImageConfig;
use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};
use futures::future::{BoxFuture, Shared, WeakShared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, mpsc, watch};

use self::tarballs::Tarballs;
use super::error::with_timeout;
use super::labels::Owner;
use super::{Connection, builtin_image};
use crate::model::Transfer;
use crate::ports::runtime::{ImageStore, Pull, READ_TIMEOUT, Result, RuntimeError, WRITE_TIMEOUT};
use crate::ports::secrets::Login;
use crate::spec::{ContainerDefinition, Image, ImagesConfig, PullPolicy};
use crate::telemetry::metrics::Metrics;

/// Progress is reported no more often than this, because each report makes the engine build a snapshot of the host.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// What a pull needs besides the image's name.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct PullRequest {
    login: Option<Login>,
    platform: Option<String>,
}

impl PullRequest {
    fn new(definition: &ContainerDefinition, login: Option<Login>) -> PullRequest {
        PullRequest { login, platform: definition.platform().map(str::to_owned) }
    }
}

/// Callers with equal keys would make the same fetch, so they share one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FetchKey {
    name: String,
    policy: PullPolicy,
    request: PullRequest,
}

impl FetchKey {
    /// The built-in image has one key, whatever its tag or policy, because a second import would leave the first one
    /// behind without a tag.
    fn new(image: &Image, policy: PullPolicy, request: PullRequest) -> FetchKey {
        let name = FetchKey::name_of(image);
        if image.is_builtin() {
            FetchKey { name, policy: PullPolicy::Missing, request: PullRequest::default() }
        } else {
            FetchKey { name, policy, request }
        }
    }

    fn name_of(image: &Image) -> String {
        if image.is_builtin() { Image::BUILTIN.to_owned() } else { image.familiar() }
    }
}

/// A fetch that falls back on the image that the host has gives the reason.
type FetchFuture = BoxFuture<'static, Result<Option<String>>>;

/// A fetch that other callers can join.
struct ActiveFetch {
    /// The reference is weak, so that the fetch is cancelled when its last caller gives up.
    future: WeakShared<FetchFuture>,
    progress: watch::Receiver<Transfer>,
}

/// The images on this host, and the fetches that are in progress.
pub struct Images {
    client: Connection,
    owner: Owner,
    config: ImagesConfig,
    tarballs: Tarballs,
    metrics: Arc<Metrics>,
    fetches: Mutex<BTreeMap<FetchKey, ActiveFetch>>,
    /// Limits how many pulls and loads run at once.
    transfer_permits: Semaphore,
    /// Tells the image garbage collector of each pull, once it has subscribed.
    pull_listener: OnceLock<mpsc::UnboundedSender<Pull>>,
}

impl Images {
    pub(super) fn new(
        client: Connection,
        owner: Owner,
        config: &ImagesConfig,
        state_dir: &Path,
        metrics: Arc<Metrics>,
    ) -> Images {
        Images {
            metrics,
            tarballs: Tarballs::new(config.dir.clone().unwrap_or_else(|| state_dir.join("images"))),
            transfer_permits: Semaphore::new(config.pulls_at_once as usize),
            config: config.clone(),
            fetches: Mutex::default(),
            pull_listener: OnceLock::new(),
            client,
            owner,
        }
    }

    /// Returns the name by which Docker knows the image.
    pub(super) fn reference(&self, image: &Image) -> Result<String> {
        if image.is_builtin() {
            builtin_image::reference(&self.owner).map_err(builtin_image::runtime_error)
        } else {
            Ok(image.tagged())
        }
    }

    /// Streams the progress of the image's fetch each time that it changes.
    pub(super) fn progress(self: &Arc<Self>, image: &Image) -> BoxStream<'static, Transfer> {
        let start = (self.clone(), FetchKey::name_of(image), Transfer::default());
        let changes = stream::unfold(start, async |(images, name, reported)| {
            loop {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                if let Some(current) = images.furthest_progress(&name)
                    && current != reported
                {
                    return Some((current, (images, name, current)));
                }
            }
        });
        changes.boxed()
    }

    /// Removes this host's built-in images, apart from `keep`. Docker refuses to remove one that a container uses, so
    /// that one stays until a later upgrade.
    pub(super) async fn remove_builtins(&self, keep: Option<&str>) -> Result<()> {
        let client = self.client.get()?;
        let options = ListImagesOptions { filters: Some(self.owner.filter()), ..Default::default() };
        let images = with_timeout(READ_TIMEOUT, client.list_images(Some(options))).await?;
        for tag in images.into_iter().flat_map(|image| image.repo_tags) {
            if Some(tag.as_str()) != keep && tag.parse().is_ok_and(|image: Image| image.is_builtin()) {
                let _ = with_timeout(READ_TIMEOUT, client.remove_image(&tag, None::<RemoveImageOptions>, None)).await;
            }
        }
        Ok(())
    }

    /// Returns the defaults that the image gives its containers.
    pub(super) async fn config(&self, reference: &str) -> Result<ImageConfig> {
        let image = self.client.image(reference).await?.ok_or(RuntimeError::NoSuchImage)?;
        Ok(image.config.unwrap_or_default())
    }

    /// Locks the table of fetches, and drops those that have finished or been cancelled.
    fn active_fetches(&self) -> MutexGuard<'_, BTreeMap<FetchKey, ActiveFetch>> {
        let mut fetches = self.fetches.lock().unwrap_or_else(PoisonError::into_inner);
        fetches.retain(|_, fetch| fetch.future.upgrade().is_some_and(|future| future.peek().is_none()));
        fetches
    }

    /// An image can have several fetches at once, with different policies or logins.
    fn furthest_progress(&self, name: &str) -> Option<Transfer> {
        self.active_fetches()
            .iter()
            .filter(|(key, _)| key.name == name)
            .map(|(_, fetch)| *fetch.progress.borrow())
            .max_by_key(|transfer| transfer.done)
    }

    fn join_or_start_fetch(
        self: &Arc<Self>,
        image: &Image,
        policy: PullPolicy,
        request: PullRequest,
    ) -> Shared<FetchFuture> {
        let key = FetchKey::new(image, policy, request.clone());
        let mut fetches = self.active_fetches();
        if let Some(future) = fetches.get(&key).and_then(|fetch| fetch.future.upgrade()) {
            return future;
        }
        let (reporter, progress) = watch::channel(Transfer::default());
        let images = self.clone();
        let image = image.clone();
        let shared = async move { images.fetch(&image, policy, request, &reporter).await }.boxed().shared();
        if let Some(future) = shared.downgrade() {
            fetches.insert(key, ActiveFetch { future, progress });
        }
        shared
    }

    async fn fetch(
        &self,
        image: &Image,
        policy: PullPolicy,
        request: PullRequest,
        progress: &watch::Sender<Transfer>,
    ) -> Result<Option<String>> {
        let local = self.client.image(&self.reference(image)?).await?;
        let is_on_host = local.as_ref().is_some_and(|local| platform::matches(request.platform.as_deref(), local));
        let local_id = local.and_then(|local| local.id);
        if is_on_host && (policy != PullPolicy::Always || image.is_pinned() || image.is_builtin()) {
            return Ok(None);
        }
        if image.is_builtin() {
            return self.import_builtin(image).await.map(|()| None);
        }
        let result = match self.tarballs.find(image).await {
            Some(tarball) if local_id.as_ref().is_some_and(|id| tarball.has_id(id)) => Ok(()),
            Some(tarball) => self.load(image, &tarball, progress).await,
            None if policy == PullPolicy::Never => Err(RuntimeError::Refused(format!(
                "it is not on this host, no tarball in {:?} has it, and the pull policy is never",
                self.tarballs.dir()
            ))),
            None => {
                let began = Instant::now();
                let pulled = self.pull(image, request, local_id.clone(), progress).await;
                self.metrics.pulled(pulled.is_ok(), began.elapsed());
                pulled
            }
        };
        match result {
            Err(RuntimeError::Refused(why)) if local_id.is_some() => {
                tracing::warn!("image {image} is used as it is on the host, as it cannot be had anew: {why}");
                Ok(Some(why))
            }
            result => result.map(|()| None),
        }
    }

    async fn import_builtin(&self, image: &Image) -> Result<()> {
        let reference = self.reference(image)?;
        self.remove_builtins(Some(&reference)).await?;
        let (options, archive) = builtin_image::import(&self.owner).await.map_err(builtin_image::runtime_error)?;
        let reports = self.client.get()?.create_image(Some(options), Some(bollard::body_try_stream(archive)), None);
        let streamed = progress::follow_load(reports, WRITE_TIMEOUT).await;
        self.verify_transfer(&reference, streamed).await?;
        Ok(())
    }

    /// Decides whether a transfer succeeded, given how its stream of reports ended, and returns the image's id.
    ///
    /// A transfer can fail although its stream ends normally, so the image itself must exist. A stream that broke is a
    /// failed transfer, unless Docker has gone away, in which case looking for the image fails first.
    async fn verify_transfer(&self, reference: &str, streamed: Result<()>) -> Result<String> {
        let id = self.id_of(reference).await?;
        match streamed {
            Ok(()) => id.ok_or_else(|| RuntimeError::Refused("the pull ended before the image was whole".to_owned())),
            Err(RuntimeError::Unavailable(why)) => Err(RuntimeError::Refused(format!("the pull was cut off: {why}"))),
            Err(error) => Err(error),
        }
    }
}
