//! Finds the due times of a schedule.

use std::time::{Duration, UNIX_EPOCH};

use jiff::ZonedDateTime;

use super::{Expression, Zone};
use crate::base::clock::Timestamp;

/// The due times of a schedule, each of which is a whole second.
pub struct Timetable<'a> {
    expression: &'a Expression,
    zone: Zone,
    /// The second from which an interval counts, both forwards and backwards.
    start: i64,
}

impl<'a> Timetable<'a> {
    pub(super) fn new(expression: &'a Expression, zone: Zone, start: Timestamp) -> Timetable<'a> {
        Timetable { expression, zone, start: to_second(start) }
    }

    /// The first due time that is later than `time`.
    pub fn first_after(&self, time: Timestamp) -> Option<Timestamp> {
        from_second(match self.expression {
            Expression::Cron(cron) => {
                cron.find_next_occurrence(&self.zoned(time)?, false).ok()?.timestamp().as_second()
            }
            Expression::Interval(span) => self.start_of_interval(time, *span) + span.as_secs().cast_signed(),
        })
    }

    /// The last due time that is not later than `time`.
    pub fn last_until(&self, time: Timestamp) -> Option<Timestamp> {
        from_second(match self.expression {
            Expression::Cron(cron) => {
                cron.find_previous_occurrence(&self.zoned(time)?, true).ok()?.timestamp().as_second()
            }
            Expression::Interval(span) => self.start_of_interval(time, *span),
        })
    }

    fn start_of_interval(&self, time: Timestamp, span: Duration) -> i64 {
        to_second(time) - (to_second(time) - self.start).rem_euclid(span.as_secs().cast_signed())
    }

    fn zoned(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Some(jiff::Timestamp::from_second(to_second(time)).ok()?.to_zoned_datetime(self.zone.0.clone()))
    }
}

fn to_second(time: Timestamp) -> i64 {
    time.since(Timestamp(UNIX_EPOCH)).as_secs().cast_signed()
}

fn from_second(second: i64) -> Option<Timestamp> {
    Some(Timestamp(UNIX_EPOCH + Duration::from_secs(second.try_into().ok()?)))
}
