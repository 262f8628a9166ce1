//! Opens the store of a state directory, or repairs it. A lost store is never taken for a fresh start, because a fresh
//! start would run a second copy of every daemon that still runs.

mod host_lock;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use self::host_lock::CopyError;
pub use self::host_lock::HostLock;
use crate::adapters::docker::{ConnectError, Connection, Docker};
use crate::adapters::linux::{StateDir, StateDirError};
use crate::adapters::redb::{Database, FORMAT_KEY, StoreFile, earlier_format};
use crate::base::clock::{Clock, SystemClock, Timestamp};
use crate::base::text::listed;
use crate::engine;
use crate::engine::Repaired;
use crate::model::{BootId, HostId};
use crate::ports::runtime::{Runtime, RuntimeError};
use crate::ports::store::{Records, StoreError, Write};
use crate::spec::Config;

/// Why the store cannot be opened or repaired.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    NoDocker(#[from] ConnectError),
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    #[error(transparent)]
    Copy(#[from] CopyError),
    #[error("cannot use the store {path:?}: {error}; {}", suggested_fix(error))]
    Store { path: PathBuf, error: StoreError },
    #[error(
        "Docker has containers that were made from {0:?}, but it has no store; nothing was changed. Run `longshore \
        store repair` to adopt them, or remove them (they have the label longshore.state-dir)"
    )]
    Orphans(PathBuf),
    #[error("the containers made from this state directory have several host ids ({0}); remove all but one's")]
    SeveralHosts(String),
    #[error("cannot read the containers ({0}); nothing was changed, so try again when Docker answers")]
    Containers(#[from] RuntimeError),
}

fn suggested_fix(error: &StoreError) -> &'static str {
    match error {
        StoreError::Io(_) => "check the disk and the file's permissions",
        StoreError::Missing | StoreError::Damaged(_) => {
            "nothing was changed, and `longshore store repair` rebuilds it from the containers"
        }
        StoreError::Newer(_) => "nothing was changed; upgrade Longshore",
    }
}

impl RecoveryError {
    /// Adds the path of the directory's store to an error.
    pub fn store(dir: &StateDir, error: StoreError) -> RecoveryError {
        RecoveryError::Store { path: dir.store(), error }
    }

    /// Whether trying again could help.
    pub fn is_retryable(&self) -> bool {
        use RecoveryError::*;
        matches!(self, NoDocker(_) | Containers(_) | Store { error: StoreError::Io(_), .. })
    }
}

/// Opens the store, and migrates it if it has an earlier format, or creates it if the directory is new.
/// The caller must hold the directory's lock.
pub async fn open(dir: &StateDir, docker: &Connection) -> Result<(HostId, Database, HostLock), RecoveryError> {
    let file = StoreFile(dir.store());
    let store_error = |error| RecoveryError::store(dir, error);
    let records = file.read();
    let earlier_format = records.as_ref().ok().and_then(earlier_format);
    let host_id = match (records, dir.host_id().map_err(|error| dir.unusable(error))?) {
        (Ok(_), Some(host_id)) => host_id,
        (Ok(records), None) if records.keys().any(|key| key != FORMAT_KEY) => {
            return Err(store_error(StoreError::Damaged(
                "the host-id file beside it is missing or garbled".to_owned(),
            )));
        }
        // The host id is written between creating the store and using it, so this directory has never run anything.
        (Ok(_) | Err(StoreError::Missing), None) => {
            if !docker.hosts_of(dir.path()).await?.is_empty() {
                return Err(RecoveryError::Orphans(dir.path().to_owned()));
            }
            let host_id = HostId::random(&mut fastrand::Rng::new());
            save_store(dir, &host_id, &[]).map_err(|error| store_error(StoreError::Io(error.to_string())))?;
            host_id
        }
        (Err(error), _) => return Err(store_error(error)),
    };
    let host_lock = HostLock::acquire(dir, docker, &host_id).await?;
    let Some(format) = earlier_format else {
        return Ok((host_id, Database::open(file).map_err(store_error)?, host_lock));
    };
    keep_copy(dir, format)?;
    let mut database = Database::open(file).map_err(store_error)?;
    database.migrate().map_err(store_error)?;
    Ok((host_id, database, host_lock))
}

/// Keeps a copy of a store that is about to be migrated, so that an operator can go back to the earlier Longshore.
fn keep_copy(dir: &StateDir, format: &str) -> Result<(), RecoveryError> {
    let unwritable = |error| StoreError::Io(format!("it has format {format}, and no copy can be kept of it: {error}"));
    let copy = dir.keep_store_of_format(format).map_err(|error| RecoveryError::store(dir, unwritable(error)))?;
    tracing::info!("the store is migrated from format {format}, and is kept as it was in {copy:?}");
    Ok(())
}

/// Replaces the store atomically with one that holds `writes`, and then writes the host id.
fn save_store(dir: &StateDir, host_id: &HostId, writes: &[Write]) -> io::Result<()> {
    dir.save_store(|draft| {
        Database::create(StoreFile(draft.to_owned())).and_then(|mut new| new.commit(writes)).map_err(io::Error::other)
    })?;
    dir.save_host_id(host_id)
}

/// Rebuilds the store from its readable records and from the containers, and gives a note for each thing that it did.
///
/// No container is changed, and the old file is kept beside the new one.
pub async fn repair(dir: &StateDir, docker: Connection, boot: &BootId) -> Result<Vec<String>, RecoveryError> {
    if !dir.path().exists() && docker.hosts_of(dir.path()).await?.is_empty() {
        return Err(dir.unusable(io::ErrorKind::NotFound.into()).into());
    }
    let _lock = dir.lock()?;
    let unusable = |error| dir.unusable(error);
    let mut notes = Vec::new();
    let records = match StoreFile(dir.store()).read() {
        Ok(records) => records,
        Err(error @ (StoreError::Missing | StoreError::Damaged(_))) => {
            notes.push(format!("nothing is left of the store: {error}"));
            Records::new()
        }
        Err(error) => return Err(RecoveryError::store(dir, error)),
    };
    let labelled = docker.hosts_of(dir.path()).await?;
    let host_id = match dir.host_id().map_err(unusable)? {
        Some(host_id) => host_id,
        None => recover_host_id(labelled, &mut notes)?,
    };

    let now = SystemClock.now();
    let docker = Docker::new(docker, host_id.clone(), dir.path(), &Config::default(), Default::default());
    let containers = docker.recovered_containers().await?;
    let Repaired { writes, notes: repairs } = engine::repair(now, boot, &records, &containers);
    notes.extend(repairs);
    if notes.is_empty() {
        return Ok(notes);
    }
    if dir.store().exists() {
        let kept =
            dir.store().with_extension(format!("redb.damaged-{}", now.wall.since(Timestamp(UNIX_EPOCH)).as_millis()));
        // A link needs no space on the disk, but not every file system has links.
        fs::hard_link(dir.store(), &kept).or_else(|_| fs::copy(dir.store(), &kept).map(drop)).map_err(unusable)?;
        notes.push(format!("the old file is kept as {kept:?}"));
    }
    save_store(dir, &host_id, &writes).map_err(unusable)?;
    Ok(notes)
}

/// Takes the host id from the containers' labels, or makes a new one if there are no containers.
fn recover_host_id(mut labelled: BTreeSet<HostId>, notes: &mut Vec<String>) -> Result<HostId, RecoveryError> {
    if labelled.len() > 1 {
        return Err(RecoveryError::SeveralHosts(listed(labelled)));
    }
    let host_id = labelled.pop_first().unwrap_or_else(|| HostId::random(&mut fastrand::Rng::new()));
    notes.push(format!("the host id was lost, and is now {host_id}"));
    Ok(host_id)
}
