//! The restart policy: whether a run that has failed gets a successor, and how soon.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::engine::state::{RestartHistory, Slot, TrackedRun, WorkloadRecord};
use crate::model::{Kind, StopCode};
use crate::spec::{Restart, RestartPolicy};

/// A run that was ready for this long was not part of a crash loop, so the back-off starts over.
const RESET_AFTER: Duration = Duration::from_secs(30);
/// Jitter spreads a delay over a fifth of itself, so that replicas which failed together do not return together.
const JITTER: f64 = 1.2;

/// The history that the slot's next run inherits, or `None` if the restart policy wants no next run.
pub fn next_history(workload: &WorkloadRecord, slot: &Slot) -> Option<RestartHistory> {
    match slot.newest(|run| workload.is_current(run)) {
        None => Some(RestartHistory::default()),
        Some(last) if last.has_failed() => after_failure(workload.spec().restart(), last),
        Some(last) => Some(last.record.history.without_failures()),
    }
}

/// Whether the slot's last run has failed, and the restart policy wants no other.
pub fn has_given_up(workload: &WorkloadRecord, slot: &Slot) -> bool {
    let Restart { policy, max_attempts, .. } = workload.spec().restart();
    let can_give_up = policy != RestartPolicy::Always || max_attempts.is_some();
    can_give_up && slot.any(TrackedRun::has_failed) && next_history(workload, slot).is_none()
}

/// Whether the restart policy wants no run after this one, which has failed.
pub fn is_final(workload: &WorkloadRecord, failed: &TrackedRun) -> bool {
    after_failure(workload.spec().restart(), failed).is_none()
}

fn after_failure(restart: Restart, failed: &TrackedRun) -> Option<RestartHistory> {
    let history = &failed.record.history;
    let was_ready_for_long = failed.report.ending.is_some_and(|ending| ending.ready_for >= RESET_AFTER);
    let failures = if was_ready_for_long { 1 } else { history.failures.saturating_add(1) };
    let is_wanted = match restart.policy {
        RestartPolicy::Always => true,
        RestartPolicy::OnFailure => failed.report.exit_code != Some(0),
        RestartPolicy::Never => false,
    };
    let is_ruled_out = !is_wanted || restart.max_attempts.is_some_and(|most| failures > most);
    // A service's policy is about the exits of its program, and not about what the agent has stopped or not started.
    let has_exited = failed
        .report
        .stop_reason
        .as_ref()
        .is_some_and(|reason| matches!(reason.code, StopCode::Exited | StopCode::OutOfMemory | StopCode::Vanished));
    if is_ruled_out && (has_exited || failed.kind() != Kind::Service) {
        return None;
    }
    let restarts = history.restarts.saturating_add(1);
    Some(RestartHistory { restarts, failures, last_failure: failed.report.stop_reason.clone() })
}

/// The delay after this number of failures in a row. Admission shortens it during a drain. It doubles with each, and
/// always lies between `delay` and `maxDelay`.
pub fn delay(restart: Restart, failures: u32, rng: &mut fastrand::Rng) -> Duration {
    let Some(retries) = failures.checked_sub(1) else { return Duration::ZERO };
    let plain = Backoff::doubling(restart.delay, restart.max_delay).delay(retries);
    let longest = plain.mul_f64(JITTER).min(restart.max_delay);
    let shortest = longest.div_f64(JITTER).max(restart.delay).min(longest);
    shortest + (longest - shortest).mul_f64(rng.f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_cap_and_is_jittered_within_its_bounds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let cases = [(1, 1.0, 1.2), (2, 2.0, 2.4), (6, 32.0, 38.4), (7, 50.0, 60.0), (u32::MAX, 50.0, 60.0)];
        for (failures, from, to) in cases {
            let delays: Vec<_> =
                (0..100).map(|_| delay(Restart::default(), failures, &mut rng).as_secs_f64()).collect();
            assert!(delays.iter().all(|delay| (from..=to).contains(delay)), "{failures}: {delays:?}");
            assert!(delays.iter().any(|delay| *delay != delays[0]), "{failures} failures give no jitter");
        }
    }

    #[test]
    fn a_delay_of_zero_stays_zero() {
        let restart = Restart { delay: Duration::ZERO, ..Restart::default() };
        assert_eq!(delay(restart, 9, &mut fastrand::Rng::with_seed(1)), Duration::ZERO);
    }
}
