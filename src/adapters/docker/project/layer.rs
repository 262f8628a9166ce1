//! Gives a container what its predecessor has written outside its volumes.
//!
//! Compose restarts the same container, so its files outlast a crash and a reboot. Here each run has a new container,
//! into which the changes of the last one are copied before it starts. Copying again does no harm.

use std::io::{self, BufReader, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bollard::models::{ChangeType, ContainerInspectResponse};
use bollard::query_parameters::{ContainerArchiveInfoOptions, UploadToContainerOptions};
use futures::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::layer_filter::{Changes, deletion};
use crate::adapters::docker::error::{CallError, as_io, with_timeout};
use crate::adapters::docker::{Docker, observe};
use crate::model::{Assignment, RuntimeId};
use crate::ports::runtime::{Result, RuntimeError, WRITE_TIMEOUT};
use crate::spec::{DockerOptions, TaskDefinition};

/// Docker mounts these without listing them among a container's mounts.
const UNLISTED_MOUNTS: [&str; 7] =
    ["/dev", "/proc", "/sys", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/sbin/docker-init"];
const BUFFER_BYTES: usize = 256 << 10;

impl Docker {
    /// A failure keeps the container from starting, because its predecessor is removed once it has run.
    pub(super) async fn take_over_files(
        &self,
        id: &RuntimeId,
        assignment: &Assignment,
        options: &DockerOptions,
    ) -> Result<()> {
        let Some(new) = self.inspector.inspect(id.as_str()).await? else { return Ok(()) };
        let Some(old_id) = self.predecessor(&new, assignment, options).await? else { return Ok(()) };
        self.copy_changes(&old_id, &new).await.map_err(|error| match error {
            RuntimeError::Refused(why) => RuntimeError::Refused(format!(
                "cannot take over the files of container {old_id:.12} ({why}); to start without them, \
                 run `docker rm {old_id:.12}`"
            )),
            other => other,
        })
    }

    /// The container that has last run in the slot, if it has exited and Compose would have started it again.
    async fn predecessor(
        &self,
        new: &ContainerInspectResponse,
        assignment: &Assignment,
        options: &DockerOptions,
    ) -> Result<Option<String>> {
        let Some(replica) = assignment.workload_ref.as_ref().map(|workload| workload.replica) else { return Ok(None) };
        let mut others = Vec::new();
        for member in self.members(&options.project).await? {
            if member.service == options.service
                && member.replica == Some(replica)
                && Some(&member.id) != new.id.as_ref()
            {
                let found = self.inspector.inspect(&member.id).await?;
                others.extend(
                    found.and_then(|found| Some((observe::time(&found.state.as_ref()?.started_at)?, member, found))),
                );
            }
        }
        let last = others.into_iter().max_by_key(|(started_at, ..)| *started_at);
        let Some((_, member, old)) = last.filter(|(_, member, _)| !member.is_running) else { return Ok(None) };
        let is_writable = new.host_config.as_ref().is_none_or(|host| host.readonly_rootfs != Some(true));
        // Compose's own container has no definition to compare, so its image has to do.
        let is_same = old.image == new.image && (!member.is_ours || definition_of(&old) == definition_of(new));
        Ok((is_writable && is_same).then_some(member.id))
    }

    /// Reads the old container by an export of all its files. Docker's calls for single paths need the sources of its
    /// mounts, and those of secret files and CSI volumes are gone by now.
    async fn copy_changes(&self, from: &str, new: &ContainerInspectResponse) -> Result<()> {
        let (client, to) = (self.client.get()?, new.id.as_deref().unwrap_or_default());
        let mut changes = Changes::default();
        for change in with_timeout(WRITE_TIMEOUT, client.container_changes(from)).await?.unwrap_or_default() {
            let paths = if change.kind == ChangeType::_2 { &mut changes.deleted } else { &mut changes.changed };
            paths.insert(change.path.into());
        }
        for path in mount_points(new).map(String::as_str).chain(UNLISTED_MOUNTS) {
            changes.mounts.push(resolve_links(client, to, Path::new(path)).await?);
        }
        if changes.is_empty() {
            return Ok(());
        }
        let changes = Arc::new(changes);
        for path in changes.deletions().chain(&spoiled_deletions(client, to, &changes).await?) {
            delete(client, to, path).await?;
        }
        // Docker cannot be asked about such a path alone.
        if let Some(path) = spoiled_deletions(client, to, &changes).await?.first() {
            return Err(RuntimeError::Refused(format!("{path:?} cannot be deleted")));
        }

        let export = export(client, from);
        let (sink, filtered) = tokio::io::duplex(BUFFER_BYTES);
        let sink = BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(sink));
        let filter = spawn_blocking(move || changes.filter(export, sink));
        let body = bollard::body_try_stream(ReaderStream::with_capacity(filtered, BUFFER_BYTES));
        // This has no time limit, because the files can have any size.
        client.upload_to_container(to, to_root(), body).await.map_err(CallError::Client)?;
        match filter.await.unwrap_or_else(|panic| Err(panic.into())) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(read_error(error)),
            // Docker stops reading once it has seen the archive's end.
            _ => {}
        }
        // A database takes the files that it finds for durable, and Docker does not sync what it unpacks. The limit is
        // for a network file system that hangs.
        let _ = tokio::time::timeout(WRITE_TIMEOUT, spawn_blocking(rustix::fs::sync)).await;
        Ok(())
    }
}

/// The archive of all of a container's files. Reading it blocks.
fn export(client: &bollard::Docker, id: &str) -> impl Read + use<> {
    let stream = StreamReader::new(client.export_container(id).map_err(as_io).boxed());
    BufReader::with_capacity(BUFFER_BYTES, SyncIoBridge::new(stream))
}

fn read_error(error: io::Error) -> RuntimeError {
    error.downcast().unwrap_or_else(|error| RuntimeError::Refused(error.to_string()))
}

/// The deleted paths that are not UTF-8, and that this container still has.
async fn spoiled_deletions(client: &bollard::Docker, id: &str, changes: &Arc<Changes>) -> Result<Vec<PathBuf>> {
    if !changes.has_spoiled_deletions() {
        return Ok(Vec::new());
    }
    let (changes, export) = (changes.clone(), export(client, id));
    let found = spawn_blocking(move || changes.spoiled_deletions(export)).await;
    found.unwrap_or_else(|panic| Err(panic.into())).map_err(read_error)
}

fn to_root() -> Option<UploadToContainerOptions> {
    Some(UploadToContainerOptions { path: "/".to_owned(), ..Default::default() })
}

/// Deletes a file or a folder in a container that has not started. Docker has no call for that.
async fn delete(client: &bollard::Docker, id: &str, path: &Path) -> Result<()> {
    let archive = deletion(path).map_err(|error| RuntimeError::Refused(error.to_string()))?;
    let upload = client.upload_to_container(id, to_root(), bollard::body_full(archive.into()));
    // Docker's refusal is expected, so only a look at the path tells whether this has worked.
    if let Err(error) = with_timeout(WRITE_TIMEOUT, upload).await
        && error.status().is_none()
    {
        return Err(error.into());
    }
    match link_target(client, id, path).await? {
        None => Ok(()),
        Some(_) => Err(RuntimeError::Refused(format!("{path:?} cannot be deleted"))),
    }
}

/// Gives where a link leads, an empty text for any other file, and nothing if the path does not exist.
async fn link_target(client: &bollard::Docker, id: &str, path: &Path) -> Result<Option<String>, CallError> {
    let options = ContainerArchiveInfoOptions { path: path.to_string_lossy().into_owned() };
    match with_timeout(WRITE_TIMEOUT, client.get_container_archive_info(id, Some(options))).await {
        Ok(file) => Ok(Some(file.link_target)),
        Err(error) if error.status() == Some(404) => Ok(None),
        Err(error) => Err(error),
    }
}

fn definition_of(container: &ContainerInspectResponse) -> Option<TaskDefinition> {
    let recovered = observe::recovered_container(container.clone())?;
    let mut task = Arc::unwrap_or_clone(recovered.assignment.task);
    task.put_back_private_values(&recovered.values);
    Some(task)
}

fn mount_points(container: &ContainerInspectResponse) -> impl Iterator<Item = &String> {
    let tmpfs = container.host_config.iter().flat_map(|host| host.tmpfs.iter().flat_map(|paths| paths.keys()));
    container.mounts.iter().flatten().filter_map(|mount| mount.destination.as_ref()).chain(tmpfs)
}

/// Finds where a mount really is, as one at `/var/run/app` is at `/run/app`. A copy to there would change the volume.
async fn resolve_links(client: &bollard::Docker, id: &str, path: &Path) -> Result<PathBuf, CallError> {
    let mut resolved = PathBuf::from("/");
    for name in path.iter().skip(1) {
        resolved.push(name);
        if let Some(target) = link_target(client, id, &resolved).await?.filter(|target| !target.is_empty()) {
            resolved = target.into();
        }
    }
    Ok(resolved)
}
