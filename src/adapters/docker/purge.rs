//! Removes everything that one host id has in Docker, for when its agent will never run again.

use bollard::query_parameters::{ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions};

use super::Docker;
use super::error::{IgnoreStatus, with_timeout};
use crate::ports::runtime::{ListedContainer, READ_TIMEOUT, Result, Runtime, WRITE_TIMEOUT};

impl Docker {
    /// Removes this host's containers (even running ones), task volumes, run files, networks and built-in images.
    /// Shared volumes and pulled images are kept.
    pub async fn purge(&self) -> Result<()> {
        let client = self.client.get()?;
        for ListedContainer { identity, .. } in self.list().await? {
            let options = RemoveContainerOptions { v: true, force: true, ..Default::default() };
            with_timeout(WRITE_TIMEOUT, client.remove_container(identity.id.as_str(), Some(options)))
                .await
                .ignore_status(404)?;
        }
        self.defaults.remove_sample().await?;

        let options = ListVolumesOptions { filters: Some(self.owner.filter()) };
        let volumes = with_timeout(READ_TIMEOUT, client.list_volumes(Some(options))).await?.volumes.unwrap_or_default();
        for volume in volumes {
            // A shared volume has our label too. Only a task volume's name starts as the network's does.
            if volume.name.starts_with(&self.owner.network_name()) {
                let remove = client.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
                with_timeout(WRITE_TIMEOUT, remove).await.ignore_status(404)?;
            }
        }

        self.run_files.remove_all();
        self.project_networks.remove_unused(|_| true).await?;
        self.network.remove().await?;
        self.images.remove_builtins(None).await
    }
}
