//! Detects the OOM kills that Docker misses. [`oom_kills`] explains why it misses them.

use crate::adapters::linux::oom_kills;
use crate::base::clock::{Clock, Moment, SystemClock};
use crate::ports::runtime::{Inspection, KILLED, Status};
use crate::spec::ContainerDefinition;

/// Sets `oom` from the kernel's log, if the container died of SIGKILL and Docker reports no OOM kill.
pub async fn detect_missed_kill(inspection: &mut Inspection, definition: &ContainerDefinition) {
    let Status::Exited { code: KILLED, oom: oom @ false, at, ran_for } = &mut inspection.status else { return };
    // The kernel's log has its own clock, which drifts. So the search is limited by time only if the container can be
    // restarted, where the log may hold the kill of an earlier start under the same id.
    let since = match at {
        Some(exited_at) if definition.restart_policy.is_some() => {
            let now = SystemClock.now();
            let since_start = now.wall.since(*exited_at) + *ran_for;
            Moment::default() + now.at.since(Moment::default() + since_start)
        }
        _ => Moment::default(),
    };
    *oom = oom_kills::is_logged(inspection.id.clone(), since).await;
}
