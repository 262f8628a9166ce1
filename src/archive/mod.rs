//! Keeps the output of containers after they have been removed.
//!
//! ```text
//!  task actor ─ remove ─► runtime ─► copy ─► storage ─► one file for each container ◄─ `GET /logs`
//!                            │                  │
//!                            ▼                  ▼
//!                    then Docker removes     catalog: which files there are, and which are deleted next
//! ```
//!
//! A file is durable before its container is removed, and a task actor repeats a removal until it has succeeded. So a
//! crash loses no output. The file's name derives from the container, so a repeated copy replaces the first.
//!
//! The files are the only record. The store knows nothing of them, and the catalog is read from their last lines.

mod catalog;
mod copy;
mod format;
mod runtime;
mod storage;
#[cfg(test)]
mod tests;

pub use self::format::{Cut, CutCause, KeptLog};
pub use self::runtime::ArchivingRuntime;
pub use self::storage::Archive;
