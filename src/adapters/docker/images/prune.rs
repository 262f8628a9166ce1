//! What the collector asks of Docker.

use std::collections::BTreeSet;

use bollard::query_parameters::{ListContainersOptions, RemoveImageOptions};

use super::{Images, disk};
use crate::adapters::docker::error::{QUICK, SLOW, Tolerate, within};
use crate::adapters::docker::lenient;
use crate::ports::runtime::Result;
use crate::spec::{Image, Size};

impl Images {
    /// The ids of the images that have a container, whoever made it and whether or not it runs.
    pub async fn in_use(&self) -> Result<BTreeSet<String>> {
        let options = ListContainersOptions { all: true, ..Default::default() };
        let containers = lenient::list(within(QUICK, self.client.get()?.list_containers(Some(options))).await)?;
        Ok(containers.into_iter().filter_map(|container| container.image_id).collect())
    }

    /// On the disk that holds the images. `None` if that is not this host's.
    pub async fn free_space(&self) -> Result<Option<Size>> {
        let root = match self.config.disk.clone() {
            None => disk::folder(&within(QUICK, self.client.get()?.info()).await?),
            stated => stated,
        };
        let disk = root.and_then(|root| rustix::fs::statvfs(root).ok());
        Ok(disk.and_then(|disk| disk.f_bavail.saturating_mul(disk.f_frsize).try_into().ok()).map(Size))
    }

    /// The id that the name has, if that image is from a registry.
    pub async fn pulled_id(&self, image: &Image) -> Result<Option<String>> {
        match within(QUICK, self.client.get()?.inspect_image(&image.tagged())).await {
            Ok(found) => Ok(found.id.filter(|_| found.repo_digests.is_some_and(|digests| !digests.is_empty()))),
            Err(failure) if failure.status() == Some(404) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    /// Takes back what a pull added. An image that someone has given another name stays under that.
    pub async fn remove(&self, image: &Image, id: &str) -> Result<()> {
        let (client, name) = (self.client.get()?, image.tagged());
        let handle = if self.id_of(&name).await?.as_deref() == Some(id) {
            &name
        } else if within(QUICK, client.inspect_image(id)).await?.repo_tags.unwrap_or_default().is_empty() {
            id
        } else {
            return Ok(());
        };
        Ok(within(SLOW, client.remove_image(handle, None::<RemoveImageOptions>, None)).await.map(drop).tolerate(404)?)
    }
}
