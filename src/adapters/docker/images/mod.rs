//! Gets images onto the host: from the executable, from a tarball or from a registry.

mod login;
mod progress;
mod prune;
mod pull;
mod tarballs;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};
use futures::future::{BoxFuture, WeakShared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, mpsc, watch};

use self::tarballs::Tarballs;
use super::error::{QUICK, within};
use super::labels::Owner;
use super::{Connection, builtin_image};
use crate::model::Transfer;
use crate::ports::runtime::{ImageStore, Pull, Result, RuntimeError};
use crate::ports::secrets::Login;
use crate::spec::{Image, ImagesConfig, PullPolicy};
use crate::telemetry::metrics;

/// Each report of progress makes a new snapshot of the host.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Those who wait for a fetch share it if they would have made the same one.
type Wish = (String, PullPolicy, Option<Login>);

/// The built-in image is one, whatever its tag or policy. A second import would leave the first behind, untagged.
fn wish(image: &Image, policy: PullPolicy, login: Option<Login>) -> Wish {
    if image.is_builtin() { (wished(image), PullPolicy::Missing, None) } else { (wished(image), policy, login) }
}

/// The image's name in a wish.
fn wished(image: &Image) -> String {
    if image.is_builtin() { Image::BUILTIN.to_owned() } else { image.familiar() }
}

struct Fetch {
    outcome: WeakShared<BoxFuture<'static, Result<()>>>,
    progress: watch::Receiver<Transfer>,
}

pub struct Images {
    client: Connection,
    owner: Owner,
    config: ImagesConfig,
    tarballs: Tarballs,
    fetches: Mutex<BTreeMap<Wish, Fetch>>,
    turns: Semaphore,
    pulls: OnceLock<mpsc::UnboundedSender<Pull>>,
}

impl Images {
    pub(super) fn new(client: Connection, owner: Owner, config: &ImagesConfig, state_dir: &Path) -> Images {
        Images {
            tarballs: Tarballs::new(config.dir.clone().unwrap_or_else(|| state_dir.join("images"))),
            turns: Semaphore::new(config.pulls_at_once as usize),
            config: config.clone(),
            fetches: Mutex::default(),
            pulls: OnceLock::new(),
            client,
            owner,
        }
    }

    /// What Docker calls the image.
    pub(super) fn reference(&self, image: &Image) -> Result<String> {
        if image.is_builtin() {
            builtin_image::reference(&self.owner).map_err(builtin_image::failed)
        } else {
            Ok(image.tagged())
        }
    }

    /// Only those that are under way.
    fn fetches(&self) -> MutexGuard<'_, BTreeMap<Wish, Fetch>> {
        let mut fetches = self.fetches.lock().unwrap_or_else(PoisonError::into_inner);
        fetches.retain(|_, fetch| fetch.outcome.upgrade().is_some_and(|outcome| outcome.peek().is_none()));
        fetches
    }

    pub(super) async fn ensure(
        self: &Arc<Self>,
        image: &Image,
        policy: Option<PullPolicy>,
        login: Option<Login>,
    ) -> Result<()> {
        let policy = policy.unwrap_or(self.config.pull);
        let shared = {
            let (wish, mut fetches) = (wish(image, policy, login.clone()), self.fetches());
            fetches.get(&wish).and_then(|fetch| fetch.outcome.upgrade()).unwrap_or_else(|| {
                let ((reporter, progress), images, image) =
                    (watch::channel(Transfer::default()), self.clone(), image.clone());
                let shared = async move { images.fetch(&image, policy, login, &reporter).await }.boxed().shared();
                fetches.extend(shared.downgrade().map(|outcome| (wish, Fetch { outcome, progress })));
                shared
            })
        };
        shared.await
    }

    pub(super) fn progress(self: &Arc<Self>, image: &Image) -> BoxStream<'static, Transfer> {
        let changes =
            stream::unfold((self.clone(), wished(image), Transfer::default()), async |(images, name, last)| {
                loop {
                    tokio::time::sleep(PROGRESS_INTERVAL).await;
                    let now = images
                        .fetches()
                        .iter()
                        .filter(|((of, ..), _)| *of == name)
                        .map(|(_, fetch)| *fetch.progress.borrow())
                        .max_by_key(|transfer| transfer.done);
                    if let Some(now) = now.filter(|now| *now != last) {
                        return Some((now, (images, name, now)));
                    }
                }
            });
        changes.boxed()
    }

    async fn fetch(
        &self,
        image: &Image,
        policy: PullPolicy,
        login: Option<Login>,
        progress: &watch::Sender<Transfer>,
    ) -> Result<()> {
        let before = self.id_of(&self.reference(image)?).await?;
        if before.is_some() && (policy != PullPolicy::Always || image.is_pinned() || image.is_builtin()) {
            return Ok(());
        }
        if image.is_builtin() {
            return self.make_builtin(image).await;
        }
        let fetched = match self.tarballs.find(image).await {
            Some(found) if before.as_ref().is_some_and(|id| found.is(id)) => Ok(()),
            Some(found) => self.load(image, &found.file, progress).await.map(|id| found.was_loaded_as(id)),
            None if policy == PullPolicy::Never => Err(RuntimeError::Refused(format!(
                "it is not on this host, no tarball in {:?} has it, and the pull policy is never",
                self.tarballs.dir()
            ))),
            None => {
                let (began, pulled) =
                    (std::time::Instant::now(), self.pull(image, login, before.clone(), progress).await);
                metrics::pulled(pulled.is_ok(), began.elapsed());
                pulled
            }
        };
        match fetched {
            Err(RuntimeError::Refused(why)) if before.is_some() => {
                tracing::warn!("image {image} is used as it is on the host, as it cannot be had anew: {why}");
                Ok(())
            }
            fetched => fetched,
        }
    }

    async fn make_builtin(&self, image: &Image) -> Result<()> {
        let reference = self.reference(image)?;
        self.remove_builtins(Some(&reference)).await?;
        let (options, archive) = builtin_image::import(&self.owner).await.map_err(builtin_image::failed)?;
        let import = self.client.get()?.create_image(Some(options), Some(bollard::body_try_stream(archive)), None);
        self.proof(&reference, progress::finish(import, super::SLOW).await).await.map(drop)
    }

    /// Docker refuses to remove one that a container uses. That one goes at a later upgrade.
    pub(super) async fn remove_builtins(&self, but: Option<&str>) -> Result<()> {
        let (client, options) =
            (self.client.get()?, ListImagesOptions { filters: Some(self.owner.filter()), ..Default::default() });
        let tags =
            within(QUICK, client.list_images(Some(options))).await?.into_iter().flat_map(|image| image.repo_tags);
        for old in
            tags.filter(|tag| Some(tag.as_str()) != but && tag.parse().is_ok_and(|image: Image| image.is_builtin()))
        {
            let _ = within(QUICK, client.remove_image(&old, None::<RemoveImageOptions>, None)).await;
        }
        Ok(())
    }

    /// The names of the variables that the image sets.
    pub(super) async fn variables(&self, reference: &str) -> Result<Vec<String>> {
        let found = match within(QUICK, self.client.get()?.inspect_image(reference)).await {
            Err(failure) if failure.status() == Some(404) => return Err(RuntimeError::NoSuchImage),
            found => found?,
        };
        let variables = found.config.and_then(|config| config.env).unwrap_or_default();
        Ok(variables.iter().filter_map(|variable| Some(variable.split_once('=')?.0.to_owned())).collect())
    }

    /// A transfer can fail inside a stream that looks whole, so only the image itself is proof. And a stream that
    /// breaks is a failed transfer, unless it broke because Docker has gone.
    async fn proof(&self, reference: &str, streamed: Result<()>) -> Result<String> {
        match (self.id_of(reference).await?, streamed) {
            (Some(id), Ok(())) => Ok(id),
            (None, Ok(())) => Err(RuntimeError::Refused("the pull ended before the image was whole".to_owned())),
            (_, Err(RuntimeError::Unavailable(why))) => {
                Err(RuntimeError::Refused(format!("the pull was cut off: {why}")))
            }
            (_, Err(refused)) => Err(refused),
        }
    }
}
