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
mod crowd;
mod csi;
mod disk;
mod docker;
mod explore;
mod fault;
mod journal;
mod kernel;
mod life;
mod program;
mod random;
mod releases;
mod run;
mod scenario;
mod standard;
#[cfg(test)]
mod tests;
mod world;

#[doc(hidden)]
pub use self::crowd::crowd;
pub use self::explore::{Exploration, explore};
pub use self::scenario::{Failure, Report, Scenario, UnknownScenario};
pub use crate::trace::TraceFormat;
