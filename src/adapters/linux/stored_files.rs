//! Implements the file store as a folder of the state directory.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::{getegid, geteuid, getgroups};
use tokio::io::AsyncReadExt;

use super::files::entries;
use crate::model::FileCopy;
use crate::ports::files::{FileStore, HostFile};

/// A read needs a timeout, because a network file system can hang.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The folder of the copies. It is created with the first of them.
pub struct StoredFiles(pub PathBuf);

#[async_trait]
impl FileStore for StoredFiles {
    async fn read_source(&self, path: &str, bytes_max: u64) -> io::Result<Option<HostFile>> {
        tokio::time::timeout(READ_TIMEOUT, read(path, bytes_max)).await?
    }

    fn can_keep_owner(&self, file: &HostFile) -> bool {
        can_keep_owner(file)
    }

    async fn put(&self, name: &str, file: HostFile, keeps_owner: bool) -> io::Result<()> {
        let (folder, path) = (self.0.clone(), self.0.join(name));
        tokio::task::spawn_blocking(move || write(&folder, &path, &file, keeps_owner)).await?
    }

    async fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        tokio::fs::read(self.0.join(name)).await
    }

    fn names(&self) -> Vec<String> {
        entries(&self.0).filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn remove(&self, name: &str) {
        let path = self.0.join(name);
        let _ = if path.is_dir() { remove_folder(&path) } else { fs::remove_file(path) };
    }
}

fn can_keep_owner(file: &HostFile) -> bool {
    let mut own_groups = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
    geteuid().is_root() || (geteuid().as_raw() == file.uid && own_groups.any(|group| group.as_raw() == file.gid))
}

/// Renames the folder first, so that a crash leaves no partial copy under its own name.
fn remove_folder(path: &Path) -> io::Result<()> {
    let doomed = path.with_file_name(format!("{:016x}.old", fastrand::u64(..)));
    fs::rename(path, &doomed)?;
    fs::remove_dir_all(doomed)
}

async fn read(path: &str, bytes_max: u64) -> io::Result<Option<HostFile>> {
    // The type is checked before the file is opened, because opening a pipe would block.
    let metadata = tokio::fs::metadata(path).await?;
    if !metadata.is_file() || metadata.len() > bytes_max {
        return Ok(None);
    }
    let mut content = Vec::new();
    tokio::fs::File::open(path).await?.take(bytes_max).read_to_end(&mut content).await?;
    Ok(Some(HostFile { content, uid: metadata.uid(), gid: metadata.gid(), mode: metadata.mode() & 0o7777 }))
}

/// Writes the copy under another name first, so that a crash leaves no partial copy under its own.
fn write(folder: &Path, path: &Path, file: &HostFile, keeps_owner: bool) -> io::Result<()> {
    if !path.try_exists()? {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let draft = folder.join(format!("{:016x}.new", fastrand::u64(..)));
        let copy = if file.mode & FileCopy::FOLDER == 0 {
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            copy.write_all(&file.content)?;
            copy
        } else {
            unpack(&file.content, &draft)?
        };
        if keeps_owner {
            // A change of owner clears the set-id bits, so the mode is set after it.
            if can_keep_owner(file) {
                fchown(&copy, Some(file.uid), Some(file.gid))?;
            }
            copy.set_permissions(Permissions::from_mode(file.mode))?;
        }
        copy.sync_all()?;
        fs::rename(draft, path)?;
    }
    // An agent may have died just after the rename, so the folders are synced even if the copy was there.
    folder.ancestors().take(2).try_for_each(|each| File::open(each)?.sync_all())
}

/// Unpacks an archive durably, and opens the folder. Its files get the present time, so that a web server tells its
/// clients that they have changed.
fn unpack(content: &[u8], folder: &Path) -> io::Result<File> {
    let is_garbled = tar::Archive::new(content).entries()?.find_map(Result::err);
    if let Some(error) = is_garbled {
        return Err(io::Error::new(io::ErrorKind::InvalidData, error));
    }
    let mut archive = tar::Archive::new(content);
    archive.set_preserve_ownerships(geteuid().is_root());
    archive.set_preserve_mtime(false);
    archive.unpack(folder)?;
    let folder = File::open(folder)?;
    rustix::fs::syncfs(&folder)?;
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_copy_has_its_files_mode_in_a_private_folder_and_outlives_its_source() {
        let dir = tempfile::tempdir().unwrap();
        let source = dir.path().join("nginx.conf");
        fs::write(&source, b"a\xffb").unwrap();
        fs::set_permissions(&source, Permissions::from_mode(0o754)).unwrap();
        let store = StoredFiles(dir.path().join("files"));
        let source = source.to_str().unwrap();
        assert!(store.read_source(source, 2).await.unwrap().is_none());
        assert!(store.read_source(dir.path().to_str().unwrap(), 1 << 20).await.unwrap().is_none());

        let file = store.read_source(source, 3).await.unwrap().unwrap();
        assert!(store.can_keep_owner(&file));
        store.put("mounted", file.clone(), true).await.unwrap();
        store.put("private", file, false).await.unwrap();
        fs::remove_file(source).unwrap();

        let mode = |name: &str| fs::metadata(store.0.join(name)).unwrap().mode() & 0o7777;
        assert_eq!([mode(""), mode("mounted"), mode("private")], [0o700, 0o754, 0o600]);
        assert_eq!(store.get("mounted").await.unwrap(), b"a\xffb");
        store.remove("mounted");
        assert_eq!(store.names(), ["private"]);
    }
}
