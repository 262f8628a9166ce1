//! What is different about a CSI driver's run: it is ready only while its `Probe` answers, and is killed if it does not.

use std::time::Duration;

use super::{Answer, Lifecycle};
use crate::base::clock::{Moment, Now};
use crate::model::StopCode;
use crate::spec::Driver;

/// Unless its container has a `startTimeout`.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(30);
/// A probe can be costly.
const INTERVAL: Duration = Duration::from_secs(10);
const FAILURES_MAX: u32 = 3;

/// Not stored: a new agent trusts no driver that has not answered it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Probing {
    /// `Some` while it is ready, with whether its plugin has a controller.
    pub ready: Option<bool>,
    /// `None` if a probe is due.
    pub next_at: Option<Moment>,
    /// When it last said that it is still starting, or came back into sight. Its time to get ready counts from then.
    pub heard_at: Moment,
    failures: u32,
}

impl Lifecycle {
    /// The driver's setting, if this is the container that serves it.
    pub(super) fn driver(&self, index: usize) -> Option<&Driver> {
        self.assignment.driver.as_ref().filter(|_| self.assignment.driver_container() == Some(index))
    }

    pub(super) fn probed(&mut self, now: Now, index: usize, answer: &Answer) {
        let was_ready = self.phase(index).running().is_some_and(|running| running.proven);
        let probing = &mut self.probing;
        match answer {
            Answer::Probed { has_controller } => {
                *probing = Probing {
                    ready: probing.ready.or(Some(*has_controller)),
                    next_at: Some(now.at + INTERVAL),
                    ..Probing::default()
                };
            }
            Answer::NotYet => *probing = Probing { heard_at: now.at, ..Probing::default() },
            _ => (probing.ready, probing.failures) = (None, probing.failures + u32::from(was_ready)),
        }
        let is_hung = probing.failures >= FAILURES_MAX && self.views[index].died.is_none();
        if let Answer::Failed(error) = answer
            && is_hung
            && self.driver(index).is_some_and(|driver| !driver.keep_hung)
        {
            self.end_because(
                now.wall,
                StopCode::Unhealthy.because(format!("the driver no longer answers its probe: {error}")),
            );
        }
    }

    /// A driver that does not answer would not answer a signal either, and its volumes wait meanwhile.
    pub(super) fn is_deaf(&self, index: usize) -> bool {
        let code = self.progress.cause.as_ref().map(|cause| cause.reason.code);
        self.driver(index).is_some()
            && self.probing.ready.is_none()
            && matches!(code, Some(StopCode::StartTimeout | StopCode::Unhealthy))
    }
}
