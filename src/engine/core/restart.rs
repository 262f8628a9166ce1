//! The restart policy: whether a run that ended by its own doing gets a successor, and how soon.

use std::time::Duration;

use super::records::RestartHistory;
use crate::base::backoff::Backoff;
use crate::model::RunReport;
use crate::spec::{Restart, RestartPolicy};

/// A run that was ready for this long was not part of a crash loop, so the back-off starts over.
const STABLE: Duration = Duration::from_secs(30);
/// Jitter spreads a delay over a fifth of itself, so that replicas which failed together do not return together.
const SPREAD: f64 = 1.2;

/// The past of the run that follows `ended`, or `None` if the policy wants no other.
pub fn after_failure(policy: Restart, past: &RestartHistory, ended: &RunReport) -> Option<RestartHistory> {
    let was_stable = ended.ending.is_some_and(|ending| ending.ready_for >= STABLE);
    let failures = if was_stable { 1 } else { past.failures.saturating_add(1) };
    let wanted = match policy.policy {
        RestartPolicy::Always => true,
        RestartPolicy::OnFailure => ended.exit_code != Some(0),
        RestartPolicy::Never => false,
    };
    let next =
        RestartHistory { restarts: past.restarts.saturating_add(1), failures, last_failure: ended.stop_reason.clone() };
    (wanted && policy.max_attempts.is_none_or(|most| failures <= most)).then_some(next)
}

/// The wait after so many failures in a row. It doubles with each, and always lies between `delay` and `maxDelay`.
pub fn backoff(policy: Restart, failures: u32, rng: &mut fastrand::Rng) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    let plain = Backoff::doubling(policy.delay, policy.max_delay).delay(doublings);
    let longest = plain.mul_f64(SPREAD).min(policy.max_delay);
    let shortest = longest.div_f64(SPREAD).max(policy.delay).min(longest);
    shortest + (longest - shortest).mul_f64(rng.f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_cap_and_is_jittered_within_its_bounds() {
        let (policy, mut rng) = (Restart::default(), fastrand::Rng::with_seed(1));
        for (failures, from, to) in
            [(1, 1.0, 1.2), (2, 2.0, 2.4), (6, 32.0, 38.4), (7, 50.0, 60.0), (u32::MAX, 50.0, 60.0)]
        {
            let delays: Vec<_> = (0..100).map(|_| backoff(policy, failures, &mut rng).as_secs_f64()).collect();
            assert!(delays.iter().all(|delay| (from..=to).contains(delay)), "{failures}: {delays:?}");
            assert!(delays.iter().any(|delay| *delay != delays[0]), "{failures} failures give no jitter");
        }
    }

    #[test]
    fn no_delay_means_none() {
        let policy = Restart { delay: Duration::ZERO, ..Restart::default() };
        assert_eq!(backoff(policy, 9, &mut fastrand::Rng::with_seed(1)), Duration::ZERO);
    }
}
