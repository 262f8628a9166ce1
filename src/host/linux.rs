//! The host port on a real machine.

use std::net::SocketAddr;
use std::time::Duration;
use std::{env, fs, io, thread};

use async_trait::async_trait;
use tokio::net::TcpStream;

use super::Host;
use crate::protocol::{BootId, Capacity};
use crate::spec::{Config, Cpu, Memory};

/// A port on this host answers at once, if at all.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Linux {
    boot: BootId,
    capacity: Capacity,
}

impl Linux {
    pub fn inspect(config: &Config) -> io::Result<Linux> {
        let boot =
            env::var("LONGSHORE_TEST_BOOT_ID").or_else(|_| fs::read_to_string("/proc/sys/kernel/random/boot_id"))?;
        let cores = u32::try_from(thread::available_parallelism()?.get()).unwrap_or(u32::MAX);
        let system = rustix::system::sysinfo();
        let mebibytes = (u128::from(system.totalram) * u128::from(system.mem_unit)) >> 20;
        let capacity = Capacity {
            cpu: config.cpu.unwrap_or(Cpu(cores.saturating_mul(Cpu::CORE.0))),
            memory: config.memory.unwrap_or(Memory(mebibytes.try_into().unwrap_or(u32::MAX))),
        };
        Ok(Linux { boot: boot.trim().into(), capacity })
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

    fn entropy(&self) -> u64 {
        fastrand::u64(..)
    }

    async fn accepts(&self, address: SocketAddr) -> bool {
        matches!(tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
    }
}
