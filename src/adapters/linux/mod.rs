//! The Linux host: mounts, devices, cgroups, CNI, systemd and the state directory.

mod cgroups;
mod cni;
mod devices;
mod files;
pub mod gpus;
mod host;
mod log_dir;
mod mounts;
mod netlink;
pub mod oom_kills;
mod sandbox;
mod state_dir;
mod stored_files;
pub mod systemd;

pub use self::cgroups::Hierarchy;
pub use self::cni::{NetworkList, Plugins};
pub use self::files::{EXECUTABLE, build_id, entries, ignore_not_found, listen_at, write_atomically};
pub use self::host::Linux;
pub use self::log_dir::LogDir;
pub use self::mounts::is_mounted;
pub use self::netlink::{add_loopback_address, own_address_in};
pub use self::sandbox::LinuxSandbox;
pub use self::state_dir::{StateDir, StateDirError};
pub use self::stored_files::StoredFiles;
