//! Implements [`ImageStore`], the calls that the image garbage collector makes.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bollard::query_parameters::{ListContainersOptions, RemoveImageOptions};
use tokio::sync::mpsc;

use super::Images;
use crate::adapters::docker::error::{IgnoreStatus, with_timeout};
use crate::adapters::docker::image_dir;
use crate::ports::runtime::{ImageStore, Pull, READ_TIMEOUT, Result, WRITE_TIMEOUT};
use crate::spec::{Image, Size};

#[async_trait]
impl ImageStore for Images {
    fn pulls(&self) -> mpsc::UnboundedReceiver<Pull> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = self.pull_listener.set(sender);
        receiver
    }

    async fn id_of(&self, reference: &str) -> Result<Option<String>> {
        Ok(self.client.image(reference).await?.map(|found| found.id.unwrap_or_default()))
    }

    async fn in_use(&self) -> Result<BTreeSet<String>> {
        let options = ListContainersOptions { all: true, ..Default::default() };
        let containers = self.client.containers(options).await?;
        Ok(containers.into_iter().filter_map(|container| container.image_id).collect())
    }

    async fn free_space(&self) -> Result<Option<Size>> {
        let root = match &self.config.disk {
            Some(disk) => Some(disk.clone()),
            None => image_dir::find(&with_timeout(READ_TIMEOUT, self.client.get()?.info()).await?),
        };
        let disk = root.and_then(|root| rustix::fs::statvfs(root).ok());
        Ok(disk.and_then(|disk| disk.f_bavail.saturating_mul(disk.f_frsize).try_into().ok()).map(Size))
    }

    async fn pulled_id(&self, image: &Image) -> Result<Option<String>> {
        let Some(found) = self.client.image(&image.tagged()).await? else { return Ok(None) };
        // An image without a repository digest did not come from a registry.
        if found.repo_digests.as_ref().is_none_or(Vec::is_empty) { Ok(None) } else { Ok(found.id) }
    }

    async fn remove(&self, image: &Image, id: &str) -> Result<()> {
        let client = self.client.get()?;
        let name = image.tagged();
        // While the name still refers to this image, only the name is removed, so any other name keeps the image. Once
        // a later pull has moved the name, the image is removed by its id, unless it has another name.
        let target = if self.id_of(&name).await?.as_deref() == Some(id) {
            &name
        } else if self.client.image(id).await?.is_some_and(|found| found.repo_tags.unwrap_or_default().is_empty()) {
            id
        } else {
            return Ok(());
        };
        let remove = client.remove_image(target, None::<RemoveImageOptions>, None);
        Ok(with_timeout(WRITE_TIMEOUT, remove).await.ignore_status(404)?)
    }
}
