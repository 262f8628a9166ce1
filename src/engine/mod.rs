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
mod checkpoint;
mod core;
mod crew;
mod event_log;
mod handle;
mod message;
mod mounts;
mod repair;
mod runtime_watcher;
mod sandbox_gc;
mod stewards;
mod throttle;

pub use self::checkpoint::has_runs;
pub use self::handle::{EngineHandle, Options, StartError};
pub use self::repair::{Repaired, repair};
