//! Stores the driver's volumes and snapshots, in `volumes/ID` and `snapshots/ID`.
//!
//! Each has a `data` directory, and its metadata in a file named `label`. That file is written last and removed first,
//! so a volume or snapshot exists only while its data is complete.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tonic::Status;

use super::{RpcResult, required};
use crate::adapters::linux::{ignore_not_found, write_atomically};

const METADATA: &str = "label";

/// The directory that holds all volumes and snapshots.
pub struct DataDir(PathBuf);

/// What is stored about a volume or a snapshot.
#[derive(Serialize, Deserialize)]
pub struct Metadata {
    pub bytes: i64,
    /// For a volume, the id of the snapshot that it was restored from. For a snapshot, the id of its volume.
    pub source: Option<String>,
    /// In seconds since the Unix epoch.
    #[serde(rename = "made_at")]
    pub created_at: i64,
}

/// The directory of a volume or a snapshot, which may not exist.
pub struct Item(PathBuf);

/// Derives an id from a name, so that a repeated creation finds what the first one created.
pub fn id_for(name: &str) -> RpcResult<String> {
    Ok(hex::encode(&Sha256::digest(required("name", name)?)[..16]))
}

impl Metadata {
    pub fn new(bytes: i64, source: Option<String>) -> Metadata {
        Metadata { bytes, source, created_at: UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs().cast_signed()) }
    }
}

impl DataDir {
    pub fn new(dir: PathBuf) -> DataDir {
        DataDir(dir)
    }

    pub fn volume(&self, id: &str) -> RpcResult<Item> {
        Ok(self.item("volumes", required("the volume's id", id)?))
    }

    pub fn snapshot(&self, id: &str) -> RpcResult<Item> {
        Ok(self.item("snapshots", required("the snapshot's id", id)?))
    }

    /// An id that this driver cannot have issued maps to a path that never exists, so no id can escape the directory.
    fn item(&self, kind: &str, id: &str) -> Item {
        let is_valid = id.len() == 32 && hex::decode(id).is_ok();
        Item(self.0.join(kind).join(if is_valid { id } else { "none" }))
    }
}

impl Item {
    /// The directory that holds the item's files.
    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    /// Reads the metadata. The result is `None` if the item does not exist.
    pub fn find_metadata(&self) -> io::Result<Option<Metadata>> {
        match fs::read(self.0.join(METADATA)) {
            Ok(json) => Ok(Some(serde_json::from_slice(&json)?)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads the metadata, and fails with `NotFound` if the item does not exist.
    pub fn metadata(&self) -> RpcResult<Metadata> {
        self.find_metadata()?.ok_or_else(|| Status::not_found("there is no volume or snapshot with this id"))
    }

    /// Replaces the metadata atomically and durably.
    pub fn write_metadata(&self, metadata: &Metadata) -> io::Result<()> {
        write_atomically(&self.0.join(METADATA), &serde_json::to_vec(metadata)?)
    }

    /// Creates the item, either empty or as a copy of `source`. What an interrupted attempt left is deleted first.
    pub fn create(&self, metadata: &Metadata, source: Option<&Item>) -> io::Result<()> {
        self.delete()?;
        fs::create_dir_all(&self.0)?;
        if let Some(source) = source {
            copy_tree(&source.data(), &self.data())?;
            rustix::fs::syncfs(File::open(&self.0)?)?;
        } else {
            fs::create_dir(self.data())?;
            // A container may run as any user, and must be able to write to its new volume.
            fs::set_permissions(self.data(), fs::Permissions::from_mode(0o777))?;
        }
        self.write_metadata(metadata)
    }

    /// Deletes the item, if it exists.
    pub fn delete(&self) -> io::Result<()> {
        ignore_not_found(fs::remove_file(self.0.join(METADATA)))?;
        ignore_not_found(fs::remove_dir_all(&self.0))
    }
}

/// Copies directories, regular files and symbolic links, with their owners and modes. No link is followed.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy_tree(&entry.path(), &to.join(entry.file_name()))?;
        }
    } else if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if metadata.is_file() {
        // A running container could have replaced the file with a link or a pipe since it was inspected.
        let source = rustix::fs::open(from, OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty())?;
        io::copy(&mut File::from(source), &mut File::create(to)?)?;
    } else {
        return Ok(());
    }
    lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    if !metadata.is_symlink() {
        fs::set_permissions(to, metadata.permissions())?;
    }
    Ok(())
}

/// Returns the bytes that `path` and everything under it take on disk. What cannot be read is not counted.
pub fn disk_usage(path: &Path) -> i64 {
    let Ok(metadata) = fs::symlink_metadata(path) else { return 0 };
    let mut bytes = i64::try_from(metadata.blocks() * 512).unwrap_or_default();
    if metadata.is_dir()
        && let Ok(entries) = fs::read_dir(path)
    {
        bytes += entries.flatten().map(|entry| disk_usage(&entry.path())).sum::<i64>();
    }
    bytes
}
