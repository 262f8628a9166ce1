//! Gets images onto the host.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bollard::errors::Error;
use bollard::query_parameters::{CreateImageOptions, ListImagesOptions, RemoveImageOptions};
use futures::future::{BoxFuture, WeakShared};
use futures::{FutureExt, Stream, TryStreamExt};

use super::Connection;
use super::builtin_image;
use super::error::{Failure, QUICK, within};
use super::labels::Owner;
use crate::clock::Roughly;
use crate::runtime::{Result, RuntimeError};
use crate::spec::Image;

/// A pull may take any time at all, so long as Docker has something to report this often.
const STALL: Duration = Duration::from_secs(300);

type Fetch = BoxFuture<'static, Result<()>>;

pub struct Images {
    client: Connection,
    owner: Owner,
    /// One fetch of an image serves everyone who waits for it.
    fetches: Mutex<BTreeMap<String, WeakShared<Fetch>>>,
}

impl Images {
    pub fn new(client: Connection, owner: Owner) -> Images {
        Images { client, owner, fetches: Mutex::default() }
    }

    /// What Docker calls the image.
    pub fn reference(&self, image: &Image) -> Result<String> {
        if image.is_builtin() {
            builtin_image::reference(&self.owner).map_err(builtin_image::failed)
        } else {
            Ok(image.tagged())
        }
    }

    pub async fn ensure(&self, image: &Image) -> Result<()> {
        let (client, reference) = (self.client.get()?, self.reference(image)?);
        let shared = {
            let mut fetches = self.fetches.lock().unwrap_or_else(PoisonError::into_inner);
            fetches.retain(|_, fetch| fetch.upgrade().is_some_and(|fetch| fetch.peek().is_none()));
            fetches.get(&reference).and_then(WeakShared::upgrade).unwrap_or_else(|| {
                let builtin_of = image.is_builtin().then(|| self.owner.clone());
                let shared = fetch(client.clone(), reference.clone(), builtin_of).boxed().shared();
                fetches.extend(shared.downgrade().map(|weak| (reference, weak)));
                shared
            })
        };
        shared.await
    }
}

async fn fetch(client: bollard::Docker, reference: String, builtin_of: Option<Owner>) -> Result<()> {
    if is_present(&client, &reference).await? {
        return Ok(());
    }
    let fetched = if let Some(owner) = builtin_of {
        remove_old_builtins(&client, &owner, &reference).await?;
        let (options, archive) = builtin_image::import(&owner).await.map_err(builtin_image::failed)?;
        finish(client.create_image(Some(options), Some(bollard::body_try_stream(archive)), None)).await
    } else {
        let options = CreateImageOptions { from_image: Some(reference.clone()), ..Default::default() };
        finish(client.create_image(Some(options), None, None)).await
    };
    // A pull can fail inside a stream that looks whole, so only the image itself is proof. And a stream that breaks
    // is a failed pull, unless it broke because Docker has gone.
    match (is_present(&client, &reference).await?, fetched) {
        (true, _) => Ok(()),
        (false, Ok(())) => Err(RuntimeError::Refused("the pull ended before the image was whole".to_owned())),
        (false, Err(RuntimeError::Unavailable(why))) => {
            Err(RuntimeError::Refused(format!("the pull was cut off: {why}")))
        }
        (false, refused) => refused,
    }
}

/// Docker refuses to remove one that a container uses. That one goes at a later upgrade.
async fn remove_old_builtins(client: &bollard::Docker, owner: &Owner, present: &str) -> Result<()> {
    let options = ListImagesOptions { filters: Some(owner.filter()), ..Default::default() };
    let tags = within(QUICK, client.list_images(Some(options))).await?.into_iter().flat_map(|image| image.repo_tags);
    for old in tags.filter(|tag| tag != present && tag.parse().is_ok_and(|image: Image| image.is_builtin())) {
        let _ = within(QUICK, client.remove_image(&old, None::<RemoveImageOptions>, None)).await;
    }
    Ok(())
}

async fn is_present(client: &bollard::Docker, reference: &str) -> Result<bool> {
    match within(QUICK, client.inspect_image(reference)).await {
        Ok(_) => Ok(true),
        Err(failure) if failure.status() == Some(404) => Ok(false),
        Err(failure) => Err(failure.into()),
    }
}

async fn finish<T>(progress: impl Stream<Item = std::result::Result<T, Error>>) -> Result<()> {
    let mut progress = pin!(progress);
    loop {
        match within(STALL, progress.try_next()).await {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(()),
            Err(Failure::Timeout(_)) => {
                return Err(RuntimeError::Refused(format!("it made no progress for {}", Roughly(STALL))));
            }
            Err(failure) => return Err(failure.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pull_may_trickle_for_hours_but_not_stall() {
        let trickle = || stream::iter(0..100).then(|_| tokio::time::sleep(STALL / 2).map(Ok));
        assert_eq!(finish(trickle()).await, Ok(()));
        let stalled = finish(trickle().chain(stream::pending())).await;
        assert_eq!(stalled, Err(RuntimeError::Refused("it made no progress for 5m".to_owned())));
    }
}
