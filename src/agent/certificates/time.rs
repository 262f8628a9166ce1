//! The wall clock, which is the one that certificates go by.

use std::time::{Duration, UNIX_EPOCH};

use crate::base::clock::{Clock, SystemClock, Timestamp};

pub fn now() -> Timestamp {
    SystemClock.now().wall
}

/// A time before 1970 or after 9999 is moved into that range, because no other can be printed.
pub fn from_unix_time(seconds: i64) -> Timestamp {
    const END_OF_9999: i64 = 253_402_300_799;
    Timestamp(UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, END_OF_9999).unsigned_abs()))
}
