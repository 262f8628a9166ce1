//! The port to the stored copies of the files that releases hold.

use std::io;

use async_trait::async_trait;

/// A regular file, or the tar archive of a folder if its mode has [`FOLDER`](crate::model::FileCopy::FOLDER).
#[derive(Clone)]
pub struct HostFile {
    pub content: Vec<u8>,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

/// A folder of copies that only the agent can open. A copy's name says what is in it, so a copy never changes.
#[async_trait]
pub trait FileStore: Send + Sync {
    /// Reads a file of the host. Gives `None` unless it is a regular file of at most `bytes_max` bytes.
    async fn read_source(&self, path: &str, bytes_max: u64) -> io::Result<Option<HostFile>>;

    /// Whether a copy can have this file's owner. Only root can give a file away.
    fn can_keep_owner(&self, file: &HostFile) -> bool;

    /// Stores a copy durably, unless there is one of that name. If `keeps_owner` is set, it gets the file's mode, and
    /// its owner where that is allowed. Otherwise it is the agent's alone.
    async fn put(&self, name: &str, file: HostFile, keeps_owner: bool) -> io::Result<()>;

    async fn get(&self, name: &str) -> io::Result<Vec<u8>>;

    /// The names of all the copies.
    fn names(&self) -> Vec<String>;

    fn remove(&self, name: &str);
}
