//! Spaces out the engine's passes on a busy host.
//!
//! A pass looks at every run, and every run sends a few reports, so a pass for each report would cost the square of
//! their number. Spaced in proportion to that number, passes take the same share of a core at any size.

use std::time::Duration;

use crate::base::clock::Moment;

const PAUSE_PER_RUN: Duration = Duration::from_millis(1);
/// So many may come without a pause, which is more than the life of one task takes.
const BURST: u32 = 12;

#[derive(Default)]
pub struct ReconcileThrottle {
    /// When the passes so far would have been over, had each taken its pause.
    rested_at: Moment,
    /// The earliest moment for the next.
    pub next: Moment,
}

impl ReconcileThrottle {
    pub fn passed(&mut self, now: Moment, runs: usize) {
        let pause = PAUSE_PER_RUN * u32::try_from(runs).unwrap_or(u32::MAX);
        self.rested_at = (self.rested_at.max(now) + pause).min(now + pause * BURST);
        self.next = now + self.rested_at.since(now).saturating_sub(pause * (BURST - 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_of_passes_is_slowed_and_a_rest_ends_that() {
        let (mut pace, mut now, pause) = (ReconcileThrottle::default(), Moment::default(), PAUSE_PER_RUN * 500);
        for pass in 1..100 {
            pace.passed(now, 500);
            assert_eq!(pace.next.since(now), if pass < BURST { Duration::ZERO } else { pause });
            now = pace.next;
        }
        pace.passed(now + pause, 500);
        assert_eq!(pace.next, now + pause);
    }
}
