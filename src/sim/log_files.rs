//! Kept logs in memory. Like the files on a disk, they outlive each agent.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::AsyncRead;

use crate::ports::log_files::{DiskSpace, Draft, ListedFile, LogFiles, last_line};

/// A commit takes time, so that a fault can come in the middle of a copy.
const COMMIT_TIME: Duration = Duration::from_millis(5);

#[derive(Clone, Default)]
pub struct SimLogFiles(Arc<Mutex<Folder>>);

#[derive(Default)]
pub struct Folder {
    pub files: BTreeMap<String, Vec<u8>>,
    /// The size of the disk, and what would be free of it without the files.
    pub disk: Option<DiskSpace>,
}

impl SimLogFiles {
    pub fn folder(&self) -> MutexGuard<'_, Folder> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl LogFiles for SimLogFiles {
    async fn scan(&self) -> io::Result<Vec<ListedFile>> {
        let mut listed = Vec::new();
        for (name, content) in &self.folder().files {
            listed.push(ListedFile { name: name.clone(), bytes: content.len() as u64, last_line: last_line(content) });
        }
        Ok(listed)
    }

    async fn draft(&self, name: &str) -> io::Result<Box<dyn Draft>> {
        Ok(Box::new(SimDraft { files: self.clone(), name: name.to_owned(), content: Vec::new() }))
    }

    async fn open(&self, name: &str) -> io::Result<Pin<Box<dyn AsyncRead + Send>>> {
        let content = self.folder().files.get(name).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::pin(io::Cursor::new(content)))
    }

    async fn delete(&self, names: Vec<String>) -> io::Result<()> {
        for name in names {
            self.folder().files.remove(&name);
        }
        Ok(())
    }

    async fn disk_space(&self) -> io::Result<Option<DiskSpace>> {
        let folder = self.folder();
        let used = || folder.files.values().map(|content| content.len() as u64).sum();
        Ok(folder.disk.map(|disk| DiskSpace { free: disk.free.saturating_sub(used()), ..disk }))
    }
}

struct SimDraft {
    files: SimLogFiles,
    name: String,
    content: Vec<u8>,
}

#[async_trait]
impl Draft for SimDraft {
    async fn append(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.content.extend(bytes);
        Ok(())
    }

    async fn commit(self: Box<Self>) -> io::Result<()> {
        tokio::time::sleep(COMMIT_TIME).await;
        self.files.folder().files.insert(self.name, self.content);
        Ok(())
    }
}
