//! The real implementation of each port.

pub mod csi;
pub mod docker;
pub mod etcd;
pub mod fleet;
pub mod ingress;
pub mod linux;
pub mod redb;
pub mod secrets;
