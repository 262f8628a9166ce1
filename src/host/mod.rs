//! The host port: what the agent needs of the machine itself, beside Docker and the store.

mod linux;
mod state_dir;

use std::net::SocketAddr;

use async_trait::async_trait;

pub use self::linux::Linux;
pub use self::state_dir::{StateDir, StateDirError};
use crate::protocol::{BootId, Capacity};

#[async_trait]
pub trait Host: Send + Sync {
    fn boot_id(&self) -> BootId;

    /// The CPU and memory that tasks may reserve.
    fn capacity(&self) -> Capacity;

    /// A seed for task ids and for jitter.
    fn entropy(&self) -> u64;

    /// Whether something accepts a TCP connection there.
    async fn accepts(&self, address: SocketAddr) -> bool;
}
