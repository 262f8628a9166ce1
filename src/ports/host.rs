//! The port to the host itself: its identity, its capacity, its mounts and its devices.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use async_trait::async_trait;

use super::csi::Layout;
use crate::model::{BootId, Capacity, RunId};
use crate::spec::{Device, Driver};

/// The state of the mount at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountState {
    /// The path is mounted, and its file system responds.
    Healthy,
    /// Nothing is mounted at the path, so a write there would not reach the volume.
    NotMounted,
    /// The mount table lists the path, but its file system returns errors.
    Broken,
    /// The file system did not respond in time, or the mount table could not be read.
    Unresponsive,
}

#[async_trait]
pub trait Host: Send + Sync {
    /// The kernel's id for this boot. A different id means that the host has rebooted.
    fn boot_id(&self) -> BootId;

    /// The CPU and memory that tasks may reserve. The sandbox port's capabilities list the GPUs.
    fn capacity(&self) -> Capacity;

    /// A seed for task ids and for jitter.
    fn random_seed(&self) -> u64;

    /// Whether `address` accepts a TCP connection.
    async fn accepts(&self, address: SocketAddr) -> bool;

    /// Whether `path` holds no data: it is a socket or a device, or is in a kernel file system such as `/proc`.
    async fn is_special(&self, path: &Path) -> bool;

    /// The paths of CSI sockets and mounts.
    fn layout(&self) -> &Layout;

    /// Creates the socket directory for a run of a CSI driver. For a node driver, this also sets up the shared mount
    /// root and the plugin's directory in it.
    fn prepare_driver(&self, run: &RunId, driver: &Driver) -> io::Result<()>;

    /// Removes the socket directory of a driver's run that has ended.
    fn remove_driver_socket_dir(&self, run: &RunId);

    /// Unmounts the mount root, unless something is mounted under it.
    fn release_mount_root(&self) -> io::Result<()>;

    /// Creates a directory and its parents.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Checks whether `path` is a working mount.
    async fn check_mount(&self, path: &Path) -> MountState;

    /// Removes a staging path or a target path. The call fails if anything is mounted at or below the path.
    fn clear(&self, path: &Path) -> io::Result<()>;

    /// Returns the path of a block device, if the device is attached to this host.
    fn find_device(&self, device: &Device) -> Option<String>;
}
