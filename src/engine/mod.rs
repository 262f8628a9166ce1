//! The root actor, which decides what runs and when, and supervises a worker for each task and daemon.
//!
//! ```text
//!  EngineHandle ── requests ──►  engine  ── orders ──►  workers ── calls ──► runtime
//!       ▲                        │ │ ▲  ◄── reports ──     ▲                    │
//!       └──────── snapshots ─────┘ │ └────── watcher ◄─────┼─── events, lists ──┘
//!                                  └─ events, to their owners
//! ```
//!
//! Every decision is made by the pure [`core`]. The [`actor`] stores what it decided, and only then tells the
//! [`crew`] of workers. No handler waits for Docker or for another actor.

mod actor;
mod chronicle;
mod core;
mod crew;
mod handle;
mod ledger;
mod leftovers;
mod message;
mod mounts;
mod pace;
mod repair;
mod stewards;
mod watcher;

pub use self::handle::{EngineHandle, Options, StartError};
pub use self::ledger::has_runs;
pub use self::repair::{Repaired, repair};
