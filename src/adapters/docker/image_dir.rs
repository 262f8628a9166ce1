//! Finds the directory in which Docker keeps images.

use std::path::PathBuf;

use bollard::models::SystemInfo;
use serde::Deserialize;

const SNAPSHOTTER: &str = "io.containerd.snapshotter.v1";
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
const CONTAINERD_ROOT: &str = "/var/lib/containerd";

/// Returns Docker's `data-root`, unless the images are in the store of a separate containerd.
///
/// With the containerd image store, images are under containerd's root, whatever `data-root` says. That root is inside
/// `data-root` only if Docker started containerd itself.
pub fn find(info: &SystemInfo) -> Option<PathBuf> {
    let uses_containerd_store = info.driver_status.iter().flatten().any(|pair| pair == &["driver-type", SNAPSHOTTER]);
    let address = info.containerd.as_ref().and_then(|containerd| containerd.address.as_deref());
    let is_started_by_docker = address.is_some_and(|address| address.ends_with("/docker/containerd/containerd.sock"));
    if uses_containerd_store && !is_started_by_docker {
        let root = containerd_root(&std::fs::read_to_string(CONTAINERD_CONFIG).unwrap_or_default());
        // Before API 1.46 Docker does not report the address, so the directory is the only sign of a separate
        // containerd.
        if address.is_some() || root.exists() {
            return Some(root);
        }
    }
    info.docker_root_dir.as_ref().map(PathBuf::from)
}

fn containerd_root(config: &str) -> PathBuf {
    #[derive(Deserialize)]
    struct Config {
        root: PathBuf,
    }
    toml::from_str(config).map_or(CONTAINERD_ROOT.into(), |config: Config| config.root)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerds_configuration_can_move_its_root() {
        let files =
            ["", "#root = \"/old\"\n[plugins.a]\nroot = \"/other\"", "version = 3\nroot = \"/data/containerd\""];
        assert_eq!(
            files.map(containerd_root),
            [CONTAINERD_ROOT, CONTAINERD_ROOT, "/data/containerd"].map(PathBuf::from)
        );
    }
}
