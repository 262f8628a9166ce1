//! Gives a container what its predecessor has written outside its volumes.
//!
//! Compose restarts the same container, so its files outlast a crash and a reboot. Here each run has a new container,
//! into which the changes of the last one are copied before it starts. Copying again does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bollard::errors::Error;
use bollard::models::{ChangeType, ContainerInspectResponse};
use bollard::query_parameters::{ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::layer_plan::{self, Change, Step};
use crate::adapters::docker::error::{CallError, with_timeout};
use crate::adapters::docker::{Docker, observe};
use crate::model::{Assignment, RuntimeId};
use crate::ports::runtime::{READ_TIMEOUT, Result, RuntimeError, WRITE_TIMEOUT};
use crate::spec::{DockerOptions, TaskDefinition};

/// Docker mounts these in every container.
const ALWAYS_MOUNTED: [&str; 6] = ["/dev", "/proc", "/sys", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];
/// The header of an archive's first entry lies within so many bytes, with its long name and its attributes.
const HEADER_BYTES_MAX: usize = 128 << 10;
const TAR_BLOCK: usize = 512;

impl Docker {
    /// A failure keeps the container from starting, because its predecessor is removed once it has run.
    pub(super) async fn take_over_files(
        &self,
        id: &RuntimeId,
        assignment: &Assignment,
        options: &DockerOptions,
    ) -> Result<()> {
        let Some(old) = self.predecessor(id, assignment, options).await? else { return Ok(()) };
        let old_id = old.id.as_deref().unwrap_or_default();
        self.copy_changes(&old, old_id, id.as_str()).await.map_err(|error| match error.into() {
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
        id: &RuntimeId,
        assignment: &Assignment,
        options: &DockerOptions,
    ) -> Result<Option<ContainerInspectResponse>> {
        let Some(replica) = assignment.workload_ref.as_ref().map(|workload| workload.replica) else { return Ok(None) };
        let mut others = Vec::new();
        for member in self.members(&options.project).await? {
            if member.service == options.service && member.replica == Some(replica) && member.id != id.as_str() {
                let found = self.inspector.inspect(&member.id).await?;
                others.extend(
                    found.and_then(|found| Some((observe::time(&found.state.as_ref()?.started_at)?, member, found))),
                );
            }
        }
        let last = others.into_iter().max_by_key(|(started_at, ..)| *started_at);
        let Some((_, member, old)) = last.filter(|(_, member, _)| !member.is_running) else { return Ok(None) };
        let Some(new) = self.inspector.inspect(id.as_str()).await? else { return Ok(None) };
        let is_writable = new.host_config.as_ref().is_none_or(|host| host.readonly_rootfs != Some(true));
        // Compose's own container has no definition to compare, so its image has to do.
        let is_same = old.image == new.image && (!member.is_ours || definition_of(&old) == definition_of(&new));
        Ok((is_writable && is_same).then_some(old))
    }

    async fn copy_changes(&self, old: &ContainerInspectResponse, from: &str, to: &str) -> Result<(), CallError> {
        let client = self.client.get()?;
        let mut changes = BTreeMap::new();
        for change in with_timeout(WRITE_TIMEOUT, client.container_changes(from)).await?.unwrap_or_default() {
            let kind = match change.kind {
                ChangeType::_0 => Change::Modified,
                ChangeType::_1 => Change::Added,
                ChangeType::_2 => Change::Deleted,
            };
            changes.insert(PathBuf::from(change.path), kind);
        }
        if changes.is_empty() {
            return Ok(());
        }
        let mut mounts = Vec::from(ALWAYS_MOUNTED.map(PathBuf::from));
        let new = with_timeout(READ_TIMEOUT, client.inspect_container(to, None)).await?;
        for path in mount_points(old).chain(mount_points(&new)).collect::<BTreeSet<_>>() {
            mounts.push(resolve_links(client, from, Path::new(path)).await?);
        }
        for (path, step) in layer_plan::plan(&changes, &mounts) {
            if step == Step::Replace {
                // An archive cannot delete, but a file in it does take the place of a whole folder.
                upload(client, to, &path, stream::iter([Ok(empty_file(&path))])).await?;
            }
            let options = DownloadFromContainerOptions { path: path.to_string_lossy().into_owned() };
            let mut archive = client.download_from_container(from, Some(options));
            let mut head = Vec::new();
            while head.len() < HEADER_BYTES_MAX
                && let Some(chunk) = with_timeout(WRITE_TIMEOUT, archive.try_next()).await?
            {
                head.extend_from_slice(&chunk);
            }
            match end_of_folder_header(&head).filter(|_| step == Step::Itself) {
                Some(end) => upload(client, to, &path, stream::iter([Ok(Bytes::from(head).slice(..end))])).await?,
                None => upload(client, to, &path, stream::iter([Ok(head.into())]).chain(archive)).await?,
            }
        }
        Ok(())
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

/// Finds where a mount really is, as one at `/var/run/app` is at `/run/app`. A copy of that would rewrite the volume.
async fn resolve_links(client: &bollard::Docker, id: &str, path: &Path) -> Result<PathBuf, CallError> {
    let mut resolved = PathBuf::from("/");
    for name in path.iter().skip(1) {
        resolved.push(name);
        let options = ContainerArchiveInfoOptions { path: resolved.to_string_lossy().into_owned() };
        match with_timeout(WRITE_TIMEOUT, client.get_container_archive_info(id, Some(options))).await {
            Ok(file) if !file.link_target.is_empty() => resolved = file.link_target.into(),
            Err(error) if error.status() != Some(404) => return Err(error),
            _ => {}
        }
    }
    Ok(resolved)
}

/// Unpacks an archive of `path` in the container. It has no time limit, because the files can have any size.
async fn upload(
    client: &bollard::Docker,
    id: &str,
    path: &Path,
    archive: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
) -> Result<(), CallError> {
    let folder = path.parent().unwrap_or(path).to_string_lossy().into_owned();
    let options = UploadToContainerOptions { path: folder, ..Default::default() };
    let body = bollard::body_try_stream(archive.map_err(io::Error::other));
    client.upload_to_container(id, Some(options), body).await.map_err(CallError::Client)
}

/// Where the header of an archive's first entry ends, if that entry is a folder.
fn end_of_folder_header(head: &[u8]) -> Option<usize> {
    let mut archive = tar::Archive::new(head);
    let first = archive.entries().ok()?.next()?.ok()?;
    first.header().entry_type().is_dir().then(|| first.raw_header_position() as usize + TAR_BLOCK)
}

fn empty_file(path: &Path) -> Bytes {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(0);
    archive
        .append_data(&mut header, path.file_name().unwrap_or_default(), io::empty())
        .expect("a write to memory succeeds");
    archive.into_inner().expect("a write to memory succeeds").into()
}
