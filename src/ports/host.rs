//! The host port: what the agent needs of the machine itself, beside Docker and the store.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use async_trait::async_trait;

use super::csi::Layout;
use crate::model::{BootId, Capacity, RunId};
use crate::spec::{Device, Driver};

/// What a path leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mount {
    Answers,
    /// No mount, so whatever is written there misses the volume.
    Absent,
    /// It is listed, and fails.
    Dead,
    /// It has not answered in time.
    Silent,
}

#[async_trait]
pub trait Host: Send + Sync {
    fn boot_id(&self) -> BootId;

    /// The CPU and memory that tasks may reserve. GPUs are counted by [`Resources`].
    fn capacity(&self) -> Capacity;

    /// A seed for task ids and for jitter.
    fn entropy(&self) -> u64;

    /// Whether something accepts a TCP connection there.
    async fn accepts(&self, address: SocketAddr) -> bool;

    /// Whether the path is a socket, a device or a view of the kernel, rather than a place for data.
    async fn is_special(&self, path: &Path) -> bool;

    fn layout(&self) -> &Layout;

    /// Makes the run's socket folder, and for a node driver its plugin's shared mount root.
    fn prepare_driver(&self, run: &RunId, driver: &Driver) -> io::Result<()>;

    /// Removes the socket folder of a run that has ended.
    fn clear_driver(&self, run: &RunId);

    /// Unmounts the mount root, unless something is mounted under it.
    fn release_mount_root(&self) -> io::Result<()>;

    fn make_folder(&self, path: &Path) -> io::Result<()>;

    async fn examine(&self, path: &Path) -> Mount;

    /// Removes a staging folder or a target. Fails if anything is mounted at or below it.
    fn clear(&self, path: &Path) -> io::Result<()>;

    fn find_device(&self, device: &Device) -> Option<String>;
}
