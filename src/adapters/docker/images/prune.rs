//! Implements [`ImageStore`], the calls that the image garbage collector makes.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bollard::query_parameters::{ListContainersOptions, RemoveImageOptions};
use tokio::sync::mpsc;

use super::Images;
use crate::adapters::docker::error::{QUICK, SLOW, Tolerate, within};
use crate::adapters::docker::{image_dir, lenient};
use crate::ports::runtime::{ImageStore, Pull, Result};
use crate::spec::{Image, Size};

#[async_trait]
impl ImageStore for Images {
    fn pulls(&self) -> mpsc::UnboundedReceiver<Pull> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = self.pulls.set(sender);
        receiver
    }

    async fn id_of(&self, reference: &str) -> Result<Option<String>> {
        match within(QUICK, self.client.get()?.inspect_image(reference)).await {
            Ok(found) => Ok(Some(found.id.unwrap_or_default())),
            Err(failure) if failure.status() == Some(404) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn in_use(&self) -> Result<BTreeSet<String>> {
        let options = ListContainersOptions { all: true, ..Default::default() };
        let containers = lenient::list(within(QUICK, self.client.get()?.list_containers(Some(options))).await)?;
        Ok(containers.into_iter().filter_map(|container| container.image_id).collect())
    }

    async fn free_space(&self) -> Result<Option<Size>> {
        let root = match self.config.disk.clone() {
            None => image_dir::folder(&within(QUICK, self.client.get()?.info()).await?),
            stated => stated,
        };
        let disk = root.and_then(|root| rustix::fs::statvfs(root).ok());
        Ok(disk.and_then(|disk| disk.f_bavail.saturating_mul(disk.f_frsize).try_into().ok()).map(Size))
    }

    async fn pulled_id(&self, image: &Image) -> Result<Option<String>> {
        match within(QUICK, self.client.get()?.inspect_image(&image.tagged())).await {
            Ok(found) => Ok(found.id.filter(|_| found.repo_digests.is_some_and(|digests| !digests.is_empty()))),
            Err(failure) if failure.status() == Some(404) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn remove(&self, image: &Image, id: &str) -> Result<()> {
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
