//! Makes several hosts into a fleet.
//!
//! ```text
//!  clients ─ commands ─► leader ─► placer (pure)
//!                        │ ▲  └─ commits ─► etcd
//!                 orders ▼ │ polls, reports
//!                        member ─ apply ─► engine          (on every host)
//! ```
//!
//! The managers elect one **leader**, which alone uses etcd. Its **placer** decides how many tasks of which revision
//! each host runs. A host's **member** stores those orders and gives them to its engine as ordinary stacks, so a host
//! needs no leader to restart, reboot or serve.

pub mod leader;
pub mod member;
mod placer;
