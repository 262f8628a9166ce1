//! Gives a container the anonymous volumes that its predecessor had, so that a replacement loses no data.
//!
//! A new volume gets a name that follows from the service, the slot and the path, so no container is needed to find it
//! again. A volume that is taken over has another name. That is kept as the target of a symbolic link in the state
//! directory, because the container that it came from can be removed at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig};
use sha2::{Digest, Sha256};

use super::members::Member;
use crate::adapters::docker::{Docker, labels, render};
use crate::ports::runtime::{Container, Result, RuntimeError};

const FOLDER: &str = "anonymous-volumes";

impl Docker {
    /// Mounts a volume at each path that the definition or the image asks for, unless something is mounted there.
    pub(super) fn add_anonymous_volumes(
        &self,
        body: &mut ContainerCreateBody,
        container: &Container,
        members: &[Member],
        of_image: &[String],
        borrowed_paths: Vec<String>,
    ) -> Result<()> {
        let Some(options) = &container.definition().docker else { return Ok(()) };
        let host = body.host_config.get_or_insert_default();
        let taken: BTreeSet<_> = mounted_paths(host).chain(borrowed_paths.iter().map(Path::new)).collect();
        let mut wanted: BTreeMap<_, _> =
            of_image.iter().map(Path::new).filter(|path| !taken.contains(path)).map(|path| (path, false)).collect();
        wanted.extend(options.anonymous_volumes.iter().map(|(path, read_only)| (Path::new(path), *read_only)));

        let replica = container.replica();
        let predecessors = members.iter().filter(|it| it.service == options.service && it.replica == Some(replica));
        for (path, read_only) in wanted {
            let path = path.components().as_path();
            let inherited = predecessors.clone().flat_map(|member| &member.mounts).find(|mount| {
                mount.typ.as_deref() == Some("volume") && mount.destination.as_ref().is_some_and(|own| path == own)
            });
            let target = path.to_string_lossy();
            let digest = hex::encode(Sha256::digest(target.as_bytes()));
            let own_name = format!("{}_{}_{}_{digest:.12}", options.project, options.service, replica + 1);
            let name =
                self.volume_name(own_name, inherited.and_then(|mount| mount.name.as_deref())).map_err(|error| {
                    RuntimeError::Refused(format!("cannot use {FOLDER} in the state directory: {error}"))
                })?;
            let mount = render::anonymous_volume(container, &self.owner, name, &target, read_only);
            host.mounts.get_or_insert_default().push(mount);
            body.labels.get_or_insert_default().insert(labels::ANONYMOUS_VOLUMES.to_owned(), "true".to_owned());
        }
        Ok(())
    }

    fn volume_name(&self, own_name: String, inherited: Option<&str>) -> io::Result<String> {
        let folder = self.state_dir.join(FOLDER);
        let link = folder.join(&own_name);
        let known = match fs::read_link(&link) {
            Ok(name) => name.to_string_lossy().into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => own_name,
            Err(error) => return Err(error),
        };
        let Some(inherited) = inherited.filter(|name| *name != known) else { return Ok(known) };
        fs::create_dir_all(&folder)?;
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(inherited, &link)?;
        File::open(&folder)?.sync_all()?;
        File::open(&self.state_dir)?.sync_all()?;
        Ok(inherited.to_owned())
    }
}

fn mounted_paths(host: &HostConfig) -> impl Iterator<Item = &Path> {
    let binds = host.binds.iter().flatten().filter_map(|bind| bind.split(':').nth(1));
    let mounts = host.mounts.iter().flatten().filter_map(|mount| mount.target.as_deref());
    binds.chain(mounts).chain(host.tmpfs.iter().flatten().map(|(path, _)| path.as_str())).map(Path::new)
}
