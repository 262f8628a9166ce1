//! Finds the folder in which Docker keeps images.

use std::path::PathBuf;

use bollard::models::SystemInfo;
use serde::Deserialize;

const SNAPSHOTTER: &str = "io.containerd.snapshotter.v1";
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
const CONTAINERD_ROOT: &str = "/var/lib/containerd";

/// With the containerd image store, that is containerd's root, whatever Docker's `data-root` says. Only a containerd
/// that Docker has started itself has its root inside Docker's.
pub fn folder(info: &SystemInfo) -> Option<PathBuf> {
    let is_containerds = info.driver_status.iter().flatten().any(|pair| pair == &["driver-type", SNAPSHOTTER]);
    let address = info.containerd.as_ref().and_then(|containerd| containerd.address.as_deref());
    let is_dockers_child = address.is_some_and(|address| address.ends_with("/docker/containerd/containerd.sock"));
    let apart = (is_containerds && !is_dockers_child)
        .then(|| containerd_root(&std::fs::read_to_string(CONTAINERD_CONFIG).unwrap_or_default()));
    // Before API 1.46 Docker does not tell the address, and only the folder shows that there is such a containerd.
    apart.filter(|root| address.is_some() || root.exists()).or(info.docker_root_dir.as_ref().map(PathBuf::from))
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
