//! Gives back what ended runs still have of the host: strays that the last agent left, and what a worker could not
//! release. It looks at the start and after such a failure, and then less and less often until nothing is owed.

use std::time::Duration;

use super::core::Core;
use super::message::Message;
use crate::actor::ActorContext;
use crate::base::clock::Moment;
use crate::ports::Ports;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3_600);

pub struct SandboxGc {
    due_at: Option<Moment>,
    pause: Duration,
    is_under_way: bool,
}

impl SandboxGc {
    pub fn new() -> SandboxGc {
        SandboxGc { due_at: Some(Moment::default()), pause: FIRST_PAUSE, is_under_way: false }
    }

    pub fn owed(&mut self) {
        (self.due_at, self.pause) = (Some(Moment::default()), FIRST_PAUSE);
    }

    pub fn sweep(&mut self, ports: &Ports, core: &Core, ctx: &mut ActorContext<Message>) {
        if self.is_under_way || self.due_at.is_none_or(|at| at > ports.clock.now().at) {
            return;
        }
        let Some(runs) = core.done_with(|| ports.sandbox.holders()) else { return };
        (self.due_at, self.is_under_way) = (None, !runs.is_empty());
        if self.is_under_way {
            let resources = ports.sandbox.clone();
            ctx.spawn(async move {
                let mut failure = None;
                for run in runs {
                    failure = resources.release(&run).await.err().map(|error| format!("{run}: {error}")).or(failure);
                }
                Message::Swept(failure)
            });
        }
    }

    pub fn swept(&mut self, now: Moment, failure: Option<String>) {
        self.is_under_way = false;
        if let Some(why) = failure {
            if self.pause == FIRST_PAUSE {
                tracing::warn!("cannot release what a task has left, and will keep trying: {why}");
            }
            self.due_at.get_or_insert(now + self.pause);
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
    }
}
