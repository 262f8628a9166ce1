//! The two kinds of time, and the trait that reads them.
//!
//! Every deadline is a [`Moment`], so a step of the wall clock moves none of them. A [`Timestamp`] is for people to
//! read. It decides only what must outlast a reboot, such as when a scheduled job is due and how old a kept log is.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Microseconds since the host booted. It keeps its meaning across agent restarts and loses it at a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Moment(u64);

impl Moment {
    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

/// A reading of the wall clock, written as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Timestamp(
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub SystemTime,
);

impl Timestamp {
    /// A time before 1970 or after 9999 is moved into that range, because no other can be printed.
    pub fn from_unix_time(seconds: i64) -> Timestamp {
        const END_OF_9999: i64 = 253_402_300_799;
        Timestamp(UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, END_OF_9999).unsigned_abs()))
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Timestamp) -> Duration {
        self.0.duration_since(earlier.0).unwrap_or_default()
    }
}

/// Shows the time in UTC, to the second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(self.0).fmt(f)
    }
}

/// One instant, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub at: Moment,
    pub wall: Timestamp,
}

impl Now {
    /// What the wall clock reads at `moment`. The two clocks are never read at quite the same instant, so their
    /// distance is rounded: asked twice, this gives one answer, and a published deadline does not flicker.
    pub fn wall_at(self, moment: Moment) -> Timestamp {
        let booted = self.wall.since(Timestamp(UNIX_EPOCH)).saturating_sub(self.at.since(Moment::default()));
        let booted = booted - Duration::from_nanos((booted.subsec_nanos() % 100_000_000).into());
        Timestamp(UNIX_EPOCH + booted + moment.since(Moment::default()))
    }
}

/// The clock port.
pub trait Clock: Send + Sync {
    fn now(&self) -> Now;
}

/// The kernel's clocks.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        let since_boot = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        Now {
            at: Moment::default() + Duration::try_from(since_boot).unwrap_or_default(),
            wall: Timestamp(SystemTime::now()),
        }
    }
}

/// Shows a duration to the precision that people care for: `250ms`, `12s`, `3m 20s`, `5h 2m`.
pub struct Roughly(pub Duration);

impl fmt::Display for Roughly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit_ms: u64 = match self.0.as_secs() {
            0 => 1,
            1..3_600 => 1_000,
            3_600..86_400 => 60_000,
            _ => 3_600_000,
        };
        let ms = u64::try_from(self.0.as_millis()).unwrap_or(u64::MAX);
        humantime::format_duration(Duration::from_millis(ms - ms % unit_ms)).fmt(f)
    }
}

#[cfg(test)]
impl Now {
    /// The instant `ms` after a boot that happened at the epoch.
    pub fn at_ms(ms: u64) -> Now {
        let span = Duration::from_millis(ms);
        Now { at: Moment::default() + span, wall: Timestamp(UNIX_EPOCH + span) }
    }
}
