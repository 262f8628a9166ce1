//! Validation: the rules that definitions must follow, whichever file or client they come from.
//!
//! Each module adds a `check` method to the type that it validates. The method returns every problem that it finds,
//! with the path of the field as the user writes it.

mod config;
mod ingress;
mod name;
mod stack;
mod task;
mod volume;
mod workload;

use std::time::Duration;

pub use self::stack::ValidationContext;

/// The limit for every duration. It is longer than any real timeout, and short enough that no sum of them overflows.
pub const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
