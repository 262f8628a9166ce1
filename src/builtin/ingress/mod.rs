//! The proxy, which is the system daemon `longshore-ingress`.
//!
//! ```text
//! supervisor ─► control ── connections ──► serve (one worker thread for each core)
//!                  └──────────► shared ◄──────┘
//! ```
//!
//! The first process only restarts its child. In the child, `control` follows the tables, accepts connections, checks
//! targets and reports. It gives each connection to a worker thread, which has its own runtime and its own connections
//! to the targets, so that a request never wakes another thread.

mod control;
mod serve;
mod shared;
mod supervisor;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

use rustix::process::{Signal, set_parent_process_death_signal};

use self::shared::{Limits, Shared};
use super::agent_link::AgentLink;
use crate::base::os;
use crate::model::ingress::Folder;

#[derive(clap::Args)]
pub struct Args {
    /// The ingress folder
    #[arg(long, hide = true, default_value = Folder::MOUNT_POINT)]
    folder: PathBuf,
    /// Serve in this process, which a supervisor has started
    #[arg(long, hide = true)]
    child: bool,
}

pub async fn run(args: Args) -> io::Result<()> {
    let stop = super::stop_signal()?;
    let run = AgentLink::own_run()?;
    if !args.child {
        return supervisor::supervise(stop).await;
    }
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let folder = Folder(args.folder);
    let shared = Shared::new(folder.clone(), Limits::for_host(os::raise_open_file_limit()), io::stdout())?;
    // A task shares its thread with the link and the listeners, which the main thread would have to wake.
    tokio::spawn(control::run(shared, AgentLink::start(folder, run), stop)).await?
}
