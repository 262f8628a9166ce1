//! A deterministic simulator: the real actors and the real store, against a simulated Docker and disk, on paused time.
//!
//! ```text
//!  client ─ requests ─► engine and workers ─ calls ─► life ─► simulated Docker, redb on a simulated disk
//!    │                                                 │  ▲        │
//!    └──────────────────► journal ◄────────────────────┘  faults ──┘
//!                            └─► checker
//! ```
//!
//! A [`Scenario`] is a script of requests and a plan of faults. Running it gives a [`Report`], whose verdict rests on
//! the journal alone. One scenario always gives one report, byte for byte.
//!
//! ```
//! let report = longshore::sim::Scenario::from_seed(7).run();
//! assert!(report.verdict().is_ok(), "{}", report.timeline());
//! ```

mod attach;
mod check;
mod classics;
mod client;
#[doc(hidden)]
pub mod contract;
mod csi;
mod disk;
mod docker;
mod explore;
mod fault;
mod fault_ports;
mod journal;
mod kernel;
mod program;
mod random;
mod releases;
mod run;
mod scale;
mod scenario;
mod standard;
#[cfg(test)]
mod tests;
mod world;

pub use self::explore::{Exploration, explore};
#[doc(hidden)]
pub use self::scale::crowd;
pub use self::scenario::{Failure, Report, Scenario, UnknownScenario};
pub use crate::telemetry::trace::TraceFormat;
