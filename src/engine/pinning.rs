//! Finds the images of a request, and stores copies of its files, so that the engine can pin them in a release. This
//! runs in the caller's task, before the engine sees the request, because the engine never waits for Docker or a disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use sha2::{Digest, Sha256};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::queries::needed;
use super::state::{RequestFacts, State};
use crate::input::{decode, env_file};
use crate::model::{FileCopy, ReleaseNumber, RequestError, SentFiles};
use crate::ports::Ports;
use crate::ports::files::{FileStore, HostFile};
use crate::ports::secrets::read_login;
use crate::spec::{
    ContainerDefinition, Image, PinnedImage, Pins, Problem, Problems, StoredFile, TaskDefinition, short_image_id,
};

/// A request is accepted while Docker is unreachable. Its images are then pinned when they are first used.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(5);

/// Adds to `facts` what each of the tasks' image names stands for on the host. A name stays unpinned if its image is
/// for another platform than one of its containers asks for.
pub async fn find_images(ports: &Ports, tasks: &[&TaskDefinition], facts: &mut RequestFacts) {
    let mut questions = Vec::new();
    for (image, platform) in with_own_images(tasks).map(|it| (&it.image, it.platform())).collect::<BTreeSet<_>>() {
        let question = tokio::time::timeout(DOCKER_TIMEOUT, ports.runtime.find_image(image, platform));
        questions.push(async move { (image, question.await) });
    }
    let mut missing = BTreeSet::new();
    for (image, answer) in join_all(questions).await {
        match answer {
            Ok(Ok(Some(found))) => facts.pins.images.extend([(image.clone(), found)]),
            Ok(Ok(None)) => missing.extend([image]),
            _ => facts.unknown_images.extend([image.clone()]),
        }
    }
    facts.pins.images.retain(|image, _| !missing.contains(image));
}

/// Asks the registries for the tasks' images, and fails if one cannot be pulled.
pub async fn pull_images(ports: &Ports, tasks: &[&TaskDefinition]) -> Result<(), RequestError> {
    let mut pulls = Vec::new();
    for container in with_own_images(tasks) {
        pulls.push(pull_image(ports, container));
    }
    try_join_all(pulls).await.map(drop)
}

/// The containers that do not run the built-in image.
fn with_own_images<'a>(tasks: &[&'a TaskDefinition]) -> impl Iterator<Item = &'a ContainerDefinition> {
    tasks.iter().flat_map(|task| &task.containers).filter(|container| !container.image.is_builtin())
}

async fn pull_image(ports: &Ports, container: &ContainerDefinition) -> Result<(), RequestError> {
    let failed = |why: String| {
        RequestError::Docker(format!(
            "cannot pull image {}: {why}; nothing was deployed. Leave out --pull to use the host's image, or give its \
             container the pullPolicy never",
            container.image
        ))
    };
    let login = match &container.secrets.registry_login {
        Some(reference) => {
            Some(read_login(&*ports.secrets, reference).await.map_err(|error| failed(error.to_string()))?)
        }
        None => None,
    };
    ports.runtime.pull_image(container, login).await.map_err(|error| failed(error.to_string()))
}

/// Fails if one of these images, which no registry has, has gone from the host.
pub async fn require_images(
    ports: &Ports,
    release: ReleaseNumber,
    images: &[(Image, PinnedImage)],
) -> Result<(), RequestError> {
    for (name, image) in images {
        if let Ok(Ok(false)) = tokio::time::timeout(DOCKER_TIMEOUT, ports.runtime.has_image(&image.id)).await {
            return Err(RequestError::NotFound(format!(
                "release {release} had {name} as image {}, which has gone from this host and came from no registry; \
                 load that image again, or choose another release",
                short_image_id(&image.id)
            )));
        }
    }
    Ok(())
}

/// Keeps the stored files from being collected. A request holds this from before it stores a copy until the engine has
/// recorded the release that needs the copy.
pub type FilesInUse = OwnedRwLockReadGuard<()>;

/// Stores the copies of files, and removes those that nothing needs.
#[derive(Clone)]
pub struct FileCopies {
    store: Arc<dyn FileStore>,
    lock: Arc<RwLock<()>>,
}

/// Why a file has no copy.
#[derive(Debug, thiserror::Error)]
enum CopyError {
    #[error("the agent cannot read it ({0}); check the path, and the agent's access to it")]
    Unreadable(io::Error),
    #[error("it has changed since the stack was read; apply again")]
    Changed,
    #[error("it is sent as a folder, and is no tar archive ({0})")]
    NoArchive(io::Error),
    #[error(transparent)]
    Store(io::Error),
}

impl FileCopies {
    pub fn new(store: Arc<dyn FileStore>) -> FileCopies {
        FileCopies { store, lock: Arc::default() }
    }

    pub async fn hold(&self) -> FilesInUse {
        self.lock.clone().read_owned().await
    }

    /// Copies the tasks' files, and adds each copy to `pins`. A dry run only reads them. A file that cannot be copied
    /// does not keep the others from it. A file that is in `sent` is taken from there, and not from this host.
    pub async fn store(
        &self,
        tasks: &[&TaskDefinition],
        sent: &SentFiles,
        is_dry_run: bool,
        pins: &mut Pins,
    ) -> Result<(), RequestError> {
        let mut errors = BTreeMap::new();
        for (path, sha256) in tasks.iter().flat_map(|task| task.read_only_files()).collect::<BTreeSet<_>>() {
            match self
                .store_mounted_file(self.read(path, sent).await, sha256, sent.contains_key(path), is_dry_run)
                .await
            {
                Ok(copy) => pins.files.extend(copy.map(|copy| (path.clone(), copy))),
                Err(error) => errors.extend([(path, error)]),
            }
        }
        for (path, sha256) in tasks.iter().flat_map(|task| task.local_environment_files()).collect::<BTreeSet<_>>() {
            match self.store_environment_file(self.read(path, sent).await, sha256, is_dry_run).await {
                Ok(()) => pins.environment_files.extend([sha256.clone()]),
                Err(error) => errors.extend([(path, error)]),
            }
        }
        let mut problems = Vec::new();
        for (path, error) in errors {
            if let CopyError::Store(error) = error {
                return Err(RequestError::Store(error.to_string()));
            }
            problems.push(Problem::new("", error.to_string()).in_file(Some(path)));
        }
        Ok(Problems::fail_if_any(problems)?)
    }

    async fn read(&self, path: &str, sent: &SentFiles) -> io::Result<Option<HostFile>> {
        match sent.get(path).cloned() {
            Some(FileCopy { content, uid, gid, mode }) => Ok(Some(HostFile { content, uid, gid, mode })),
            None => self.store.read_source(path, StoredFile::BYTES_MAX).await,
        }
    }

    /// Gives `None` for a file that stays live. Docker can mount a file that an agent without root may not copy. A
    /// file that was sent cannot stay live, so such an agent keeps it as its own.
    async fn store_mounted_file(
        &self,
        source: io::Result<Option<HostFile>>,
        sha256: &str,
        is_sent: bool,
        is_dry_run: bool,
    ) -> Result<Option<StoredFile>, CopyError> {
        let file = match source {
            Ok(Some(file)) if is_sent || self.store.can_keep_owner(&file) => file,
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(CopyError::Unreadable(error)),
            _ => return Ok(None),
        };
        if hex::encode(Sha256::digest(&file.content)) != sha256 {
            return Err(CopyError::Changed);
        }
        let copy = StoredFile { sha256: sha256.to_owned(), uid: file.uid, gid: file.gid, mode: file.mode };
        if !is_dry_run {
            self.store.put(&copy.name(), file, true).await.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => CopyError::NoArchive(error),
                _ => CopyError::Store(error),
            })?;
        }
        Ok(Some(copy))
    }

    async fn store_environment_file(
        &self,
        source: io::Result<Option<HostFile>>,
        sha256: &str,
        is_dry_run: bool,
    ) -> Result<(), CopyError> {
        // The reader refuses a file that is larger than this, so one that is has changed since.
        let file = source.map_err(CopyError::Unreadable)?;
        let file = file.ok_or(CopyError::Changed)?;
        let text = decode(&file.content).ok_or(CopyError::Changed)?;
        if env_file::digest(&env_file::variables(&text).0) != sha256 {
            return Err(CopyError::Changed);
        }
        if !is_dry_run {
            self.store.put(&StoredFile::environment_name(sha256), file, false).await.map_err(CopyError::Store)?;
        }
        Ok(())
    }

    /// Removes the copies that nothing needs, unless a request is under way. The state must be what is on disk, and a
    /// store that is older than the host must have been repaired.
    pub fn collect_garbage(&self, state: &State) {
        let Ok(_lock) = self.lock.try_write() else { return };
        let mut unused = self.store.names();
        if unused.is_empty() || state.conditions().has_unsaved_changes || !state.orphan_check().has_passed() {
            return;
        }
        let needed = needed::files(state);
        unused.retain(|name| !needed.contains(name));
        for name in unused {
            self.store.remove(&name);
        }
    }
}
