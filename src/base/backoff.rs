//! Exponential back-off as a plain value, for code that may not read a clock or sleep.

use std::time::Duration;

/// A delay that grows by a constant factor with each retry, up to a cap.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub factor: f64,
    pub max: Duration,
}

impl Backoff {
    pub const fn doubling(first: Duration, max: Duration) -> Backoff {
        Backoff { first, factor: 2.0, max }
    }

    /// The delay after `retries` earlier retries, so 0 gives the first delay.
    pub fn delay(self, retries: u32) -> Duration {
        // A delay of one nanosecond passes any real cap within this many steps, and the power stays finite.
        const STEPS_MAX: u32 = 128;
        let seconds = self.first.as_secs_f64() * self.factor.powi(retries.min(STEPS_MAX).cast_signed());
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_until_it_reaches_the_cap() {
        let backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(3));
        let delays = [0, 1, 4, 5, u32::MAX].map(|retries| backoff.delay(retries).as_millis());
        assert_eq!(delays, [100, 200, 1_600, 3_000, 3_000]);
    }

    #[test]
    fn a_first_delay_of_zero_stays_zero() {
        assert_eq!(Backoff::doubling(Duration::ZERO, Duration::from_secs(3)).delay(u32::MAX), Duration::ZERO);
    }
}
