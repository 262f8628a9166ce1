//! Where sockets and mounts are, under the state directory. A later release finds them here: change none.

use std::path::{Path, PathBuf};

use crate::model::RunId;
use crate::spec::Name;

/// As a driver sees them.
pub const SOCKET_DIR: &str = "/csi";
pub const ENDPOINT: &str = "unix:///csi/csi.sock";

#[derive(Clone, Debug)]
pub struct Layout(PathBuf);

impl Layout {
    /// The kernel lists mounts by their real paths, so links are resolved.
    pub fn new(state_dir: &Path) -> Layout {
        Layout(state_dir.canonicalize().unwrap_or_else(|_| state_dir.to_owned()))
    }

    /// Each start has its own, so it meets no old socket, and no predecessor can unlink its.
    pub fn socket_dir(&self, driver: &RunId) -> PathBuf {
        self.0.join("csi").join(format!("{}-{}", driver.task, driver.attempt))
    }

    /// The shared mount under which all of the following lie.
    pub fn mounts(&self) -> PathBuf {
        self.0.join("mounts")
    }

    /// A driver sees this at the same path as the host. It outlasts each instance, which can undo the last one's mounts.
    pub fn plugin(&self, plugin: &Name) -> PathBuf {
        self.mounts().join(plugin.as_str())
    }

    pub fn staging(&self, plugin: &Name, volume: &Name) -> PathBuf {
        self.plugin(plugin).join(volume.as_str()).join("staging")
    }

    /// Drivers use the space around a target, so each has a parent of its own.
    pub fn target(&self, plugin: &Name, volume: &Name, user: &RunId) -> PathBuf {
        self.plugin(plugin).join(volume.as_str()).join(format!("{}-{}", user.task, user.attempt)).join("target")
    }
}
