//! Spaces out the engine's passes on a busy host.
//!
//! A pass can visit every run, and every run sends a few reports, so a pass for each report would cost the square of
//! their number. When passes are spaced in proportion to that number, they take the same share of a core at any size.

use std::time::Duration;

use crate::base::clock::Moment;

const INTERVAL_PER_RUN: Duration = Duration::from_millis(1);
/// This many passes may come in quick succession, which is more than the life of one task takes.
const BURST: u32 = 12;
/// Even those are a millisecond apart for each hundred runs, so that reports which arrive together share a pass.
const RUNS_PER_MILLISECOND: u64 = 100;

/// A token bucket that holds [`BURST`] passes, and gains one in each interval.
#[derive(Default)]
pub struct ReconcileThrottle {
    full_at: Moment,
    next_pass_at: Moment,
}

impl ReconcileThrottle {
    /// Counts one pass over this number of runs.
    pub fn count_pass(&mut self, now: Moment, runs: usize) {
        let interval = INTERVAL_PER_RUN * u32::try_from(runs).unwrap_or(u32::MAX);
        self.full_at = (self.full_at.max(now) + interval).min(now + interval * BURST);
        let gap_min = Duration::from_millis(runs as u64 / RUNS_PER_MILLISECOND);
        self.next_pass_at = now + self.full_at.since(now).saturating_sub(interval * (BURST - 1)).max(gap_min);
    }

    /// The earliest moment for the next pass.
    pub fn next_pass_at(&self) -> Moment {
        self.next_pass_at
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering;

    use super::*;

    const GAP_MIN: Duration = Duration::from_millis(5);

    #[test]
    fn only_a_long_series_of_passes_is_slowed_and_a_rest_ends_that() {
        let interval = INTERVAL_PER_RUN * 500;
        let mut throttle = ReconcileThrottle::default();
        let mut now = Moment::default();
        for pass in 1..100 {
            throttle.count_pass(now, 500);
            let expected = match pass.cmp(&BURST) {
                Ordering::Less => GAP_MIN,
                Ordering::Equal => interval - GAP_MIN * (BURST - 1),
                Ordering::Greater => interval,
            };
            assert_eq!(throttle.next_pass_at().since(now), expected);
            now = throttle.next_pass_at();
        }
        throttle.count_pass(now + interval, 500);
        assert_eq!(throttle.next_pass_at(), now + interval + GAP_MIN);
    }
}
