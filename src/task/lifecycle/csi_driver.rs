//! What is special about the run of a CSI driver: it is ready only while it answers the CSI `Probe` call, and it is
//! killed if it stops answering.

use std::time::Duration;

use super::{Answer, Lifecycle};
use crate::base::clock::{Moment, Now};
use crate::model::StopCode;
use crate::ports::runtime::RuntimeError;
use crate::spec::Driver;

/// How long a driver has to become ready, unless its container has a `startTimeout`.
pub(super) const DRIVER_START_TIMEOUT: Duration = Duration::from_secs(30);
/// The time between probes of a ready driver. It is long because a probe can be costly for the driver.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// A driver that was ready counts as hung after this many failed probes in a row.
const PROBE_FAILURES_MAX: u32 = 3;

/// The results of a driver's probes. They are not stored, so a new agent probes a driver before it trusts it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DriverProbe {
    /// Whether the driver's plugin has a controller. This is known exactly while the driver is ready.
    pub has_controller: Option<bool>,
    /// When the next probe is due, or `None` if it is due already.
    pub next_at: Option<Moment>,
    failures: u32,
}

impl DriverProbe {
    pub fn is_ready(&self) -> bool {
        self.has_controller.is_some()
    }
}

impl Lifecycle {
    /// The driver's settings, if the container at `index` is the one that serves the CSI socket.
    pub(super) fn driver(&self, index: usize) -> Option<&Driver> {
        if self.assignment.driver_container() == Some(index) { self.assignment.driver.as_ref() } else { None }
    }

    pub(super) fn on_driver_probe_answer(&mut self, now: Now, index: usize, answer: &Answer) {
        match answer {
            Answer::DriverReady { has_controller } => {
                self.driver_probe = DriverProbe {
                    // Only the probe of a driver that was not ready asks about the controller.
                    has_controller: self.driver_probe.has_controller.or(Some(*has_controller)),
                    next_at: Some(now.at + PROBE_INTERVAL),
                    failures: 0,
                };
                self.start_timeout_reset_at = Moment::default();
            }
            Answer::NotYet => {
                self.driver_probe = DriverProbe::default();
                self.start_timeout_reset_at = now.at;
            }
            Answer::Failed(error) => self.on_driver_probe_failure(now, index, error),
            _ => {}
        }
    }

    fn on_driver_probe_failure(&mut self, now: Now, index: usize, error: &RuntimeError) {
        self.driver_probe.has_controller = None;
        // A driver that has never been ready is limited by its start timeout instead.
        if self.phase(index).running().is_some_and(|running| running.has_passed_probe) {
            self.driver_probe.failures += 1;
        }
        let is_hung = self.driver_probe.failures >= PROBE_FAILURES_MAX && self.observed[index].exit_event.is_none();
        if is_hung && self.driver(index).is_some_and(|driver| !driver.keep_hung) {
            let message = format!("the driver no longer answers its probe: {error}");
            self.end_run(now.wall, StopCode::Unhealthy.because(message));
        }
    }

    /// Whether this is a driver that is being stopped because it does not answer. It gets no grace period, because it
    /// would not react to a signal either, and its volumes are waiting for its replacement.
    pub(super) fn is_hung_driver(&self, index: usize) -> bool {
        self.driver(index).is_some()
            && !self.driver_probe.is_ready()
            && matches!(self.stop_code(), Some(StopCode::StartTimeout | StopCode::Unhealthy))
    }
}
