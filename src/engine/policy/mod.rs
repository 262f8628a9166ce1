//! The scheduling rules, as functions that read the state and change nothing.
//!
//! Controllers, commands and queries share these, so what `why` explains is what a controller decided.

pub mod allocation;
pub mod capacity;
pub mod dependencies;
pub mod drain;
pub mod drain_plan;
pub mod drivers;
pub mod endpoints;
pub mod fleet;
pub mod names;
pub mod pins;
pub mod releases;
pub mod replacement;
pub mod restart;
pub mod schedule;
pub mod selector;
pub mod system;
pub mod table;
pub mod volumes;
pub mod workload_status;
pub mod writers;
