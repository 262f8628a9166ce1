//! Makes up for the OOM kills that Docker misses.

use crate::adapters::linux::oom_kills;
use crate::base::clock::{Clock, Moment, SystemClock};
use crate::ports::runtime::{Inspection, Status};
use crate::spec::ContainerDefinition;

/// The exit code after SIGKILL.
const KILLED: i32 = 137;

/// Asks the kernel about a container that was killed, if Docker knows of no OOM kill in it.
pub async fn confirm(Inspection { id, status }: &mut Inspection, definition: &ContainerDefinition) {
    let Status::Exited { code: KILLED, oom: oom @ false, at, ran_for } = status else { return };
    // The kernel's log has a clock of its own, which drifts. So time is used only to tell a container's runs apart.
    let since = match at {
        Some(exited_at) if definition.restart_policy.is_some() => {
            let now = SystemClock.now();
            Moment::default() + now.at.since(Moment::default() + now.wall.since(*exited_at) + *ran_for)
        }
        _ => Moment::default(),
    };
    *oom = oom_kills::is_logged(id.clone(), since).await;
}
