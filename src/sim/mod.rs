//! A deterministic simulator: the real actors and the real store, against a simulated Docker and disk, on paused time.
//!
//! ```text
//!  script ─► client ─ requests ─► engine and actors ─ calls ─► world::ports ─► simulated Docker, CSI driver and disk
//!              │                                                  │   ▲              │   ▲
//!              │                                                  │   └─── faults ───┼───┘
//!              └────────────────────► journal ◄───────────────────┴──────────────────┘
//!                                        └─► check ─► report
//! ```
//!
//! A [`Scenario`] is a script of requests and a plan of faults. Running it gives a [`Report`], whose verdict rests on
//! the journal alone. One scenario always gives the same report, byte for byte.
//!
//! | To find | Look in |
//! |---|---|
//! | the standard workloads, and how a seed becomes a scenario | `scenarios/` |
//! | how Docker, the CSI driver, the kernel and the disk behave, and how a fault is injected | `world/` |
//! | what must hold of every run | `check/` |
//! | several hosts as a fleet, under partitions and a failing etcd | `fleet/` |
//! | what the fuzzer checks of each parser | `fuzz.rs` |
//! | a running engine for a unit test in another module | `testing.rs` |
//!
//! ```
//! let report = longshore::sim::Scenario::from_seed(7).run();
//! assert!(report.verdict().is_ok(), "{}", report.timeline());
//! ```

mod check;
mod client;
#[doc(hidden)]
pub mod contract;
mod explore;
mod fault;
#[cfg(test)]
mod fleet;
mod fuzz;
mod journal;
pub(crate) mod log_files;
mod program;
mod report;
mod run;
mod scale;
mod scenarios;
mod script;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod world;

pub use self::explore::{Exploration, explore};
#[doc(hidden)]
pub use self::fuzz::fuzz;
pub use self::report::{Failure, Report};
#[doc(hidden)]
pub use self::scale::crowd;
pub use self::scenarios::{Scenario, UnknownScenario};
#[doc(hidden)]
pub use crate::agent::fleet::stand_ins::stand_ins;
pub use crate::telemetry::trace::TraceFormat;
