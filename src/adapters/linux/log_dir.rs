//! Implements the port for kept logs on a folder of the state directory.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::AsyncRead;

use super::files::{entries, ignore_not_found};
use crate::ports::log_files::{DiskSpace, Draft, ListedFile, LogFiles, last_line};

const DRAFT_SUFFIX: &str = ".draft";
/// A scan reads this much of the end of each file, which is more than any last line takes.
const END_BYTES: u64 = 8 << 10;

/// The folder, which is made when the first file is written.
pub struct LogDir {
    state_dir: PathBuf,
    path: PathBuf,
}

impl LogDir {
    pub fn new(state_dir: &Path) -> LogDir {
        LogDir { state_dir: state_dir.to_owned(), path: state_dir.join("kept-logs") }
    }
}

#[async_trait]
impl LogFiles for LogDir {
    async fn scan(&self) -> io::Result<Vec<ListedFile>> {
        let dir = self.path.clone();
        blocking(move || {
            let mut files = Vec::new();
            for entry in entries(&dir).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())) {
                let name = entry.file_name().to_string_lossy().into_owned();
                let outcome = if name.ends_with(DRAFT_SUFFIX) {
                    fs::remove_file(entry.path())
                } else {
                    read_end(&entry.path(), name).map(|file| files.push(file))
                };
                if let Err(error) = outcome {
                    tracing::warn!("cannot use {:?}: {error}", entry.path());
                }
            }
            Ok(files)
        })
        .await
    }

    async fn draft(&self, name: &str) -> io::Result<Box<dyn Draft>> {
        let dir = self.path.clone();
        let target = dir.join(name);
        // A draft that was given up may still be waiting to be deleted, so each has a name of its own.
        let path = dir.join(format!("{:016x}{DRAFT_SUFFIX}", fastrand::u64(..)));
        blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            Ok(Box::new(Arc::new(DraftFile { file, path, target, dir })) as Box<dyn Draft>)
        })
        .await
    }

    async fn open(&self, name: &str) -> io::Result<Pin<Box<dyn AsyncRead + Send>>> {
        Ok(Box::pin(tokio::fs::File::open(self.path.join(name)).await?))
    }

    async fn delete(&self, names: Vec<String>) -> io::Result<()> {
        let dir = self.path.clone();
        blocking(move || {
            let mut outcome = Ok(());
            for name in names {
                outcome = outcome.and(ignore_not_found(fs::remove_file(dir.join(name))));
            }
            outcome
        })
        .await
    }

    async fn disk_space(&self) -> io::Result<Option<DiskSpace>> {
        // The folder may be a mount of its own, or may not exist yet.
        let (dir, state_dir) = (self.path.clone(), self.state_dir.clone());
        let disk = blocking(move || Ok(rustix::fs::statvfs(dir).or_else(|_| rustix::fs::statvfs(state_dir))?)).await?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Ok((disk.f_blocks > 0).then(|| DiskSpace { total: bytes(disk.f_blocks), free: bytes(disk.f_bavail) }))
    }
}

struct DraftFile {
    file: File,
    path: PathBuf,
    target: PathBuf,
    dir: PathBuf,
}

#[async_trait]
impl Draft for Arc<DraftFile> {
    async fn append(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let draft = self.clone();
        blocking(move || (&draft.file).write_all(&bytes)).await
    }

    async fn commit(self: Box<Self>) -> io::Result<()> {
        blocking(move || {
            self.file.sync_all()?;
            fs::rename(&self.path, &self.target)?;
            File::open(&self.dir)?.sync_all()
        })
        .await
    }
}

impl Drop for DraftFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn read_end(path: &Path, name: String) -> io::Result<ListedFile> {
    let file = File::open(path)?;
    let bytes = file.metadata()?.len();
    let mut end = vec![0; bytes.min(END_BYTES) as usize];
    file.read_exact_at(&mut end, bytes.saturating_sub(END_BYTES))?;
    Ok(ListedFile { name, bytes, last_line: last_line(&end) })
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[tokio::test]
    async fn only_a_committed_file_is_left_and_it_is_private() {
        let state_dir = tempfile::tempdir().unwrap();
        let dir = LogDir::new(state_dir.path());
        assert!(dir.scan().await.unwrap().is_empty() && !dir.path.exists());
        let mut kept = dir.draft("kept").await.unwrap();
        kept.append(format!("{}\nend\n", "x".repeat(20_000)).into()).await.unwrap();
        kept.commit().await.unwrap();
        drop(dir.draft("kept").await.unwrap());
        assert_eq!(entries(&dir.path).count(), 1);
        // A killed agent runs no destructor.
        std::mem::forget(dir.draft("killed").await.unwrap());

        let [file] = &dir.scan().await.unwrap()[..] else { panic!("not one file") };
        assert_eq!((&*file.name, file.bytes, &*file.last_line), ("kept", 20_005, &b"end"[..]));
        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
        assert_eq!((mode(&dir.path), mode(&dir.path.join("kept"))), (0o700, 0o600));
        dir.delete(vec!["absent".to_owned(), "kept".to_owned()]).await.unwrap();
        assert_eq!(entries(&dir.path).count(), 0);
    }
}
