//! The root actor, which decides what runs and when, and supervises an actor for each task, daemon and volume.
//!
//! ```text
//!  EngineHandle ── commands ──►  engine  ── assignments ──►  task and volume actors ── calls ──► Docker, CSI
//!       ▲                        │ │ ▲   ◄──── reports ────        ▲                               │
//!       └──────── snapshots ─────┘ │ └────── runtime watcher ◄─────┼──────── events, lists ────────┘
//!                                  └─ events, to their owners ─────┘
//! ```
//!
//! Five folders make every decision. They read no clock and do no I/O, and each imports only from those below it:
//!
//! | Folder | Job |
//! |---|---|
//! | `queries` | answers questions, such as `ps` and `why` |
//! | `commands` | checks a request, such as `apply`, and records it |
//! | `controllers` | moves the state towards what was requested |
//! | `policy` | the scheduling rules that those three share |
//! | `state` | the tables, their transitions and their invariants |
//!
//! The files beside them connect those decisions to the world. The [`actor`] commits each decision to the store, and
//! only then passes it on. No handler waits for Docker or for another actor.

mod actor;
mod certificates;
mod checkpoint;
mod commands;
mod controllers;
mod event_log;
mod events;
mod handle;
mod message;
mod mounts;
mod orphans;
mod pinning;
mod policy;
mod publisher;
mod queries;
mod repair;
mod restore;
mod runtime_watcher;
mod state;
mod supervisor;
mod task_actors;
#[cfg(test)]
mod testing;
mod throttle;
mod volume_actors;

pub use self::handle::{EngineHandle, Options, StartError};
pub use self::policy::system::name as system_name;
pub use self::repair::{Repaired, repair};
pub use self::restore::has_runs;
