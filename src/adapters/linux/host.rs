//! Implements the host port on Linux.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io, thread};

use async_trait::async_trait;
use tokio::net::TcpStream;

use super::{devices, files, mounts};
use crate::model::{BootId, Capacity, RunId};
use crate::ports::csi::Layout;
use crate::ports::host::{Host, MountState};
use crate::spec::{Config, Cpu, Device, Driver, Memory, Role};

/// The timeout is short, because a port on this host answers at once or not at all.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A `stat` needs a timeout, because a network file system can hang.
const STAT_TIMEOUT: Duration = Duration::from_secs(1);

/// The host that the agent runs on.
pub struct Linux {
    boot: BootId,
    capacity: Capacity,
    layout: Layout,
}

impl Linux {
    /// Implements [`Host::is_special`]. A path that is missing counts as data, because Docker creates a directory
    /// there. So does a path that does not respond.
    pub async fn is_special_file(path: &Path) -> bool {
        if ["/dev", "/proc", "/sys"].iter().any(|root| path.starts_with(root)) && !path.starts_with("/dev/shm") {
            return true;
        }
        let found = tokio::time::timeout(STAT_TIMEOUT, tokio::fs::metadata(path)).await;
        matches!(found, Ok(Ok(file)) if !file.is_dir() && !file.is_file())
    }

    /// Reads the boot id and measures the CPU and memory, unless `config` sets them.
    pub fn inspect(config: &Config, state_dir: &Path) -> io::Result<Linux> {
        let boot = match env::var("LONGSHORE_TEST_BOOT_ID") {
            Ok(simulated) if cfg!(feature = "sim") => simulated,
            _ => fs::read_to_string("/proc/sys/kernel/random/boot_id")?,
        };
        let cores = u32::try_from(thread::available_parallelism()?.get()).unwrap_or(u32::MAX);
        let system = rustix::system::sysinfo();
        let mebibytes = (u128::from(system.totalram) * u128::from(system.mem_unit)) >> 20;
        let capacity = Capacity {
            cpu: config.cpu.unwrap_or(Cpu(cores.saturating_mul(Cpu::CORE.0))),
            memory: config.memory.unwrap_or(Memory(mebibytes.try_into().unwrap_or(u32::MAX))),
            gpus: 0,
        };
        Ok(Linux { boot: boot.trim().into(), capacity, layout: Layout::new(state_dir) })
    }
}

#[async_trait]
impl Host for Linux {
    fn boot_id(&self) -> BootId {
        self.boot.clone()
    }

    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn random_seed(&self) -> u64 {
        fastrand::u64(..)
    }

    async fn accepts(&self, address: SocketAddr) -> bool {
        matches!(tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
    }

    async fn is_special(&self, path: &Path) -> bool {
        Linux::is_special_file(path).await
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn prepare_driver(&self, run: &RunId, driver: &Driver) -> io::Result<()> {
        // The driver may run as any user. The state directory's own mode keeps the host's other users out.
        fs::create_dir_all(self.layout.socket_dir(run))?;
        fs::set_permissions(self.layout.socket_dir(run), fs::Permissions::from_mode(0o777))?;
        if !driver.role.serves(Role::Node) {
            return Ok(());
        }
        mounts::make_shared_root(&self.layout.mounts()).map_err(|error| {
            io::Error::other(format!(
                "cannot prepare its mount root ({error}); CSI drivers need an agent that runs as root"
            ))
        })?;
        fs::create_dir_all(self.layout.plugin(&driver.plugin))
    }

    fn remove_driver_socket_dir(&self, run: &RunId) {
        let dir = self.layout.socket_dir(run);
        // The removal is not recursive. If the driver has created a subdirectory, both directories stay.
        for entry in files::entries(&dir) {
            let _ = fs::remove_file(entry.path());
        }
        let _ = fs::remove_dir(dir);
    }

    fn release_mount_root(&self) -> io::Result<()> {
        mounts::unmount_root(&self.layout.mounts())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    async fn check_mount(&self, path: &Path) -> MountState {
        mounts::check(path).await
    }

    fn clear(&self, path: &Path) -> io::Result<()> {
        mounts::remove_mount_point(path, &self.layout.mounts())
    }

    fn find_device(&self, device: &Device) -> Option<String> {
        devices::find(device)
    }
}
