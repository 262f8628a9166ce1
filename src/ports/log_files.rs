//! The port to the files in which the output of removed containers is kept.

use std::io;
use std::pin::Pin;

use async_trait::async_trait;
use tokio::io::AsyncRead;

/// A set of files, each of which appears whole or not at all.
#[async_trait]
pub trait LogFiles: Send + Sync {
    /// Lists the files, and deletes the drafts that an earlier agent has left.
    async fn scan(&self) -> io::Result<Vec<ListedFile>>;

    /// Begins a file, which replaces any other of this name when it is committed.
    async fn draft(&self, name: &str) -> io::Result<Box<dyn Draft>>;

    async fn open(&self, name: &str) -> io::Result<Pin<Box<dyn AsyncRead + Send>>>;

    /// Deletes as many of the files as it can. One that does not exist is no error.
    async fn delete(&self, names: Vec<String>) -> io::Result<()>;

    /// Measures the disk that holds the files. Gives `None` if the disk has no limit.
    async fn disk_space(&self) -> io::Result<Option<DiskSpace>>;
}

/// A file that is being written. Dropping it discards it.
#[async_trait]
pub trait Draft: Send {
    async fn append(&mut self, bytes: Vec<u8>) -> io::Result<()>;

    /// Makes the file visible and durable.
    async fn commit(self: Box<Self>) -> io::Result<()>;
}

pub struct ListedFile {
    pub name: String,
    pub bytes: u64,
    pub last_line: Vec<u8>,
}

/// The size of a disk and its free space, in bytes.
#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub total: u64,
    pub free: u64,
}

/// Returns the last line of `bytes`, without its newline.
pub fn last_line(bytes: &[u8]) -> Vec<u8> {
    bytes.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default().to_vec()
}
