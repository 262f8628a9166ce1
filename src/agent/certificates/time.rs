//! The wall clock, which is the one that certificates go by.

use crate::base::clock::{Clock, SystemClock, Timestamp};

pub fn now() -> Timestamp {
    SystemClock.now().wall
}
