//! The paths under the state directory that containers mount: CSI sockets, CSI volumes and stored files.
//!
//! After an upgrade, the agent looks for existing sockets and mounts at these paths, so none of them may change.

use std::path::{Path, PathBuf};

use crate::model::RunId;
use crate::spec::Name;

/// The socket's directory inside a driver's container.
pub const SOCKET_DIR: &str = "/csi";
/// The address that a driver is told to listen on.
pub const ENDPOINT: &str = "unix:///csi/csi.sock";

/// Computes the paths for one state directory.
#[derive(Clone, Debug)]
pub struct Layout(PathBuf);

impl Layout {
    /// Resolves symbolic links in `state_dir`, because the kernel lists mounts by their real paths.
    pub fn new(state_dir: &Path) -> Layout {
        Layout(state_dir.canonicalize().unwrap_or_else(|_| state_dir.to_owned()))
    }

    /// The directory of a driver's socket. Each run has its own, so a new run never finds a stale socket, and an old
    /// run cannot unlink the new run's socket.
    pub fn socket_dir(&self, driver: &RunId) -> PathBuf {
        self.0.join("csi").join(driver.folder())
    }

    /// The folder of the stored copies of files.
    pub fn stored_files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// The mount root: a shared mount that contains every staging path and target path.
    pub fn mounts(&self) -> PathBuf {
        self.0.join("mounts")
    }

    /// A plugin's directory, which has the same path in the driver's container as on the host. It outlives the driver's
    /// runs, so that a new run can unmount what an earlier one mounted.
    pub fn plugin(&self, plugin: &Name) -> PathBuf {
        self.mounts().join(plugin.as_str())
    }

    /// Where a volume is staged, once for all its users.
    pub fn staging(&self, plugin: &Name, volume: &Name) -> PathBuf {
        self.plugin(plugin).join(volume.as_str()).join("staging")
    }

    /// Where a volume is published for one run. Drivers write files beside a target, so each has its own parent.
    pub fn target(&self, plugin: &Name, volume: &Name, user: &RunId) -> PathBuf {
        self.plugin(plugin).join(volume.as_str()).join(user.folder()).join("target")
    }
}
