//! Cleans up what is on the host and belongs to no live run. There are three kinds of such things:
//!
//! | What | What the engine does | Where |
//! |---|---|---|
//! | a running container that has no record | admits nothing, and asks for a repair | `state/orphan_check.rs` |
//! | a container that has no record and has never run | removes it | [`remove_stray_containers`] |
//! | a cgroup or a network attachment of an ended run | releases it | [`SandboxGc`] |

use std::time::Duration;

use super::message::Message;
use super::state::{State, TrackedRun};
use crate::actor::ActorContext;
use crate::base::backoff::Backoff;
use crate::base::clock::Moment;
use crate::ports::Ports;
use crate::ports::runtime::{ListedContainer, ListedState};

const RELEASE_BACKOFF: Backoff = Backoff::doubling(Duration::from_secs(5), Duration::from_secs(3_600));

/// Removes the containers that were created for a run that is forgotten. A create that a dead agent sent can arrive
/// that late. A container that has ever run cannot be such a one, and is left alone.
pub fn remove_stray_containers(
    ports: &Ports,
    state: &State,
    ctx: &mut ActorContext<Message>,
    list: &[ListedContainer],
) {
    for container in list {
        if container.seen == ListedState::Created && state.runs().get(&container.identity.run).is_none() {
            let runtime = ports.runtime.clone();
            let id = container.identity.id.clone();
            ctx.spawn(async move { Message::StrayRemoved(runtime.remove_orphan(&id).await) });
        }
    }
}

/// Releases the sandboxes that the last agent left behind, and those that a task actor could not release. It looks when
/// the agent starts and after such a failure, and then less and less often until none is left.
pub struct SandboxGc {
    due_at: Option<Moment>,
    failures: u32,
    is_under_way: bool,
}

impl SandboxGc {
    pub fn new() -> SandboxGc {
        SandboxGc { due_at: Some(Moment::default()), failures: 0, is_under_way: false }
    }

    /// Makes a collection due at once.
    pub fn schedule(&mut self) {
        self.due_at = Some(Moment::default());
        self.failures = 0;
    }

    pub fn collect_if_due(&mut self, ports: &Ports, state: &State, ctx: &mut ActorContext<Message>) {
        let is_due = self.due_at.is_some_and(|moment| moment <= ports.clock.now().at);
        // Until the orphan check has passed, a run that the store does not know may well be running.
        if self.is_under_way || !is_due || !state.orphan_check().has_passed() {
            return;
        }
        self.due_at = None;
        let mut runs = ports.sandbox.list_runs();
        runs.retain(|run| state.runs().get(run).is_none_or(TrackedRun::has_ended));
        if runs.is_empty() {
            return;
        }
        self.is_under_way = true;
        let sandbox = ports.sandbox.clone();
        ctx.spawn(async move {
            let mut last_error = None;
            for run in runs {
                if let Err(error) = sandbox.release(&run).await {
                    last_error = Some(format!("{run}: {error}"));
                }
            }
            Message::SandboxesCollected(last_error)
        });
    }

    pub fn finished(&mut self, now: Moment, error: Option<String>) {
        self.is_under_way = false;
        let Some(error) = error else { return };
        if self.failures == 0 {
            tracing::warn!("cannot release what a task has left, and will keep trying: {error}");
        }
        self.due_at.get_or_insert(now + RELEASE_BACKOFF.delay(self.failures));
        self.failures = self.failures.saturating_add(1);
    }
}
