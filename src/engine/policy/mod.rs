//! The scheduling rules, as functions of the state.
//!
//! Controllers, commands and queries share these, so what `why` explains is what a controller decided. They change
//! nothing, except that `names` gives out the address of a new run's name server, and `fleet` sets the timer.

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
