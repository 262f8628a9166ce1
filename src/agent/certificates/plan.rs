//! Decides when a host's certificate is ordered. This reads no clock and does no I/O.
//!
//! The times are those of the wall clock, because a certificate's dates are, and the back-off must outlast a reboot.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::backoff::Backoff;
use crate::base::clock::Timestamp;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// This makes five attempts in the first hour, which is how many failed validations Let's Encrypt allows a host.
const RETRY: Backoff = Backoff::doubling(MINUTE.saturating_mul(2), HOUR.saturating_mul(6));
/// The longest back-off after an `apply`, which is what a user runs after mending the cause.
const RETRY_AFTER_APPLY: Duration = MINUTE.saturating_mul(15);
/// A new certificate is kept for this long, or for a third of its life, whatever the authority or the clock says.
const KEEP_NEW: Duration = HOUR.saturating_mul(12);

/// The dates of the certificate that the authority has issued.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

/// The last order for a host. It is stored as a failure before it is placed, so a crash counts as one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempts {
    pub last: Option<Timestamp>,
    /// How many orders in a row have failed.
    pub failures: u32,
    pub error: Option<String>,
    /// The authority has asked not to be tried before this time.
    pub retry_after: Option<Timestamp>,
}

impl Attempts {
    /// Whether the record could still delay an order, if its host's route came back.
    pub fn still_matter(&self, now: Timestamp) -> bool {
        self.retry_after > Some(now) || self.last.is_some_and(|last| now.since(last) < KEEP_NEW.max(RETRY.max))
    }
}

/// What the authority last said about renewing the certificate (RFC 9773). It is not stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Advice {
    /// This is absent if the authority gave no window.
    pub renew_at: Option<Timestamp>,
    pub ask_again_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub issued: Option<Validity>,
    pub attempts: Attempts,
    pub advice: Option<Advice>,
    /// There has been an `apply` since the last order.
    pub was_applied: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    AskForAdvice,
    Order,
    WaitUntil(Timestamp),
}

pub fn next_step(facts: &Facts, now: Timestamp) -> Step {
    let mut wake_at = next_order(facts, now);
    if facts.issued.is_some_and(|issued| issued.not_after > now) {
        match facts.advice {
            Some(advice) if advice.ask_again_at > now => wake_at = wake_at.min(advice.ask_again_at),
            _ => return Step::AskForAdvice,
        }
    }
    if wake_at <= now { Step::Order } else { Step::WaitUntil(wake_at) }
}

/// Returns when the next order is due, which is never before `now`.
pub fn next_order(facts: &Facts, now: Timestamp) -> Timestamp {
    let Attempts { last, failures, retry_after, .. } = facts.attempts;
    let pause = match (failures, facts.issued) {
        (0, None) => Duration::ZERO,
        (0, Some(issued)) => KEEP_NEW.min(issued.life() / 3),
        _ if facts.was_applied => RETRY.delay(failures - 1).min(RETRY_AFTER_APPLY),
        _ => RETRY.delay(failures - 1),
    };
    // An attempt in the future was made while the clock was wrong, and must not hold up every order until then.
    let after_pause = last.filter(|last| *last <= now).map(|last| Timestamp(last.0 + pause));
    let due = facts.issued.map(|issued| issued.renewal(facts.advice));
    [after_pause, retry_after, due].into_iter().flatten().fold(now, Timestamp::max)
}

impl Validity {
    fn life(self) -> Duration {
        self.not_after.since(self.not_before)
    }

    /// Returns the time that the authority advises, as long as that leaves a tenth of the life for retries. Without
    /// advice, it returns the time at which two thirds of the life have passed.
    fn renewal(self, advice: Option<Advice>) -> Timestamp {
        let after = |part: Duration| Timestamp(self.not_before.0 + part);
        match advice.and_then(|advice| advice.renew_at) {
            Some(advised) => advised.min(after(self.life() * 9 / 10)),
            None => after(self.life() * 2 / 3),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 60;

    fn at(minutes: u64) -> Timestamp {
        Timestamp(std::time::UNIX_EPOCH + Duration::from_secs(minutes * 60))
    }

    fn failed(failures: u32, last: u64) -> Facts {
        Facts { attempts: Attempts { last: Some(at(last)), failures, ..Attempts::default() }, ..Facts::default() }
    }

    /// The facts about a certificate of 90 days that was ordered at minute 0.
    fn issued(renew_at: Option<u64>, ask_again_at: u64) -> Facts {
        Facts {
            issued: Some(Validity { not_before: at(0), not_after: at(90 * DAY) }),
            advice: Some(Advice { renew_at: renew_at.map(at), ask_again_at: at(ask_again_at) }),
            ..failed(0, 0)
        }
    }

    #[test]
    fn the_next_step_follows_from_the_certificate_the_advice_and_the_attempts() {
        let wait = |minutes| Step::WaitUntil(at(minutes));
        let never = 999 * DAY;
        let mut limited = Facts { was_applied: true, ..failed(1, 0) };
        limited.attempts.retry_after = Some(at(DAY));
        let failing = Facts { attempts: failed(2, 60 * DAY).attempts, ..issued(None, never) };
        let cases = [
            ("a new host", Facts::default(), 0, Step::Order),
            ("a certificate whose file was removed", failed(0, 0), 1, Step::Order),
            ("a first failure", failed(1, 10), 10, wait(12)),
            ("a back-off that is over", failed(1, 10), 12, Step::Order),
            ("many failures", failed(u32::MAX, 0), 1, wait(360)),
            ("an apply after many failures", Facts { was_applied: true, ..failed(9, 0) }, 1, wait(15)),
            ("a rate limit, which no apply shortens", limited, 30, wait(DAY)),
            ("an attempt under a wrong clock", failed(1, never), 5, Step::Order),
            ("a restart", Facts { advice: None, ..issued(None, 0) }, 70 * DAY, Step::AskForAdvice),
            ("advice that is stale", issued(None, DAY), DAY, Step::AskForAdvice),
            ("advice that goes stale first", issued(None, DAY), 5, wait(DAY)),
            ("no window", issued(None, never), DAY, wait(60 * DAY)),
            ("two thirds of the life", issued(None, never), 60 * DAY, Step::Order),
            ("an early window", issued(Some(2 * DAY), never), 2 * DAY, Step::Order),
            ("a late window", issued(Some(70 * DAY), never), 60 * DAY, wait(70 * DAY)),
            ("a window after the end", issued(Some(never), never), DAY, wait(81 * DAY)),
            ("a window that a new certificate is in already", issued(Some(0), never), 1, wait(DAY / 2)),
            ("a renewal that fails", failing, 60 * DAY, wait(60 * DAY + 4)),
            ("an expired certificate", Facts { advice: None, ..issued(None, 0) }, 91 * DAY, Step::Order),
        ];
        for (case, facts, now, expected) in cases {
            assert_eq!(next_step(&facts, at(now)), expected, "{case}");
        }
    }

    #[test]
    fn a_host_that_keeps_failing_makes_five_attempts_in_its_first_hour() {
        let mut facts = Facts::default();
        for minute in 0..60 {
            if next_step(&facts, at(minute)) == Step::Order {
                facts = failed(facts.attempts.failures + 1, minute);
            }
        }
        assert_eq!(facts.attempts.failures, 5);
    }
}
