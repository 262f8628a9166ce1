//! The driver's folder: `volumes/ID` and `snapshots/ID`, each with its `data` and a `label` that is written last.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tonic::Status;

use super::{Answer, required};

pub struct DataDir(PathBuf);

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub bytes: i64,
    /// The id of the snapshot that a volume was made from, or of the volume that a snapshot is of.
    pub source: Option<String>,
    pub made_at: i64,
}

/// A volume or a snapshot, which may not exist.
pub struct Item(PathBuf);

/// An id derives from a name, so that making something twice makes it once.
pub fn id_for(name: &str) -> Answer<String> {
    Ok(hex::encode(&Sha256::digest(required("name", name)?)[..16]))
}

impl DataDir {
    pub fn new(dir: PathBuf) -> DataDir {
        DataDir(dir)
    }

    pub fn volume(&self, id: &str) -> Answer<Item> {
        self.item("volumes", required("the volume's id", id)?)
    }

    pub fn snapshot(&self, id: &str) -> Answer<Item> {
        self.item("snapshots", required("the snapshot's id", id)?)
    }

    /// An id that is not one of ours leads to a place where nothing ever is, and never out of the folder.
    fn item(&self, kind: &str, id: &str) -> Answer<Item> {
        Ok(Item(self.0.join(kind).join(if id.len() == 32 && hex::decode(id).is_ok() { id } else { "none" })))
    }
}

impl Item {
    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn find(&self) -> Answer<Option<Label>> {
        match fs::read(self.0.join("label")) {
            Ok(json) => Ok(Some(serde_json::from_slice(&json).map_err(io::Error::from)?)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn label(&self) -> Answer<Label> {
        self.find()?.ok_or_else(|| Status::not_found("there is no volume or snapshot with this id"))
    }

    pub fn relabel(&self, label: &Label) -> io::Result<()> {
        let mut draft = File::create(self.0.join("label.new"))?;
        draft.write_all(&serde_json::to_vec(label)?)?;
        draft.sync_all()?;
        fs::rename(self.0.join("label.new"), self.0.join("label"))?;
        File::open(&self.0)?.sync_all()
    }

    /// What an earlier try left without a label is thrown away.
    pub fn make(&self, label: &Label, from: Option<&Item>) -> io::Result<()> {
        self.delete()?;
        fs::create_dir_all(&self.0)?;
        match from {
            Some(source) => copy(&source.data(), &self.data())?,
            // Like a fresh disk, but for any user.
            None => fs::create_dir(self.data())
                .and_then(|()| fs::set_permissions(self.data(), fs::Permissions::from_mode(0o777)))?,
        }
        if from.is_some() {
            rustix::fs::syncfs(File::open(&self.0)?)?;
        }
        self.relabel(label)
    }

    pub fn delete(&self) -> io::Result<()> {
        let absent_is_fine =
            |error: io::Error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) };
        fs::remove_file(self.0.join("label")).or_else(absent_is_fine)?;
        fs::remove_dir_all(&self.0).or_else(absent_is_fine)
    }
}

/// Folders, files and links, with their owners and modes. It follows no link.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let known = fs::symlink_metadata(from)?;
    if known.is_dir() {
        fs::create_dir(to)?;
        fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name()))))?;
    } else if known.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if known.is_file() {
        let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
        io::copy(&mut File::from(rustix::fs::open(from, flags, rustix::fs::Mode::empty())?), &mut File::create(to)?)?;
    } else {
        return Ok(());
    }
    lchown(to, Some(known.uid()), Some(known.gid()))?;
    if known.is_symlink() { Ok(()) } else { fs::set_permissions(to, known.permissions()) }
}

/// The bytes that the files under `path` take on disk.
pub fn used(path: &Path) -> i64 {
    let Ok(known) = fs::symlink_metadata(path) else { return 0 };
    let inside = known.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
    i64::try_from(known.blocks() * 512).unwrap_or_default() + inside.map(|entry| used(&entry.path())).sum::<i64>()
}
