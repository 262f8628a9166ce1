//! What the engine stores about a job's schedule: which due times it has dealt with, and what came of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{JobResult, TaskId};
use crate::spec::Timetable;

/// Beyond this many periods, the two that are closest are joined.
const PERIODS_MAX: usize = 8;

/// This is part of the workload's record, so a due time is closed in the commit that creates its run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScheduleRecord {
    /// There is none while the job is stopped, so that a stopped job misses no due time.
    pub active: Option<ActiveSchedule>,
    pub closed: ClosedTimes,
    pub next: Option<Timestamp>,
    /// The runs whose results are yet to be recorded.
    pub unfinished: BTreeSet<TaskId>,
    pub last_result: Option<JobResult>,
    pub last_success: Option<Timestamp>,
    pub skipped: Option<Omission>,
    pub missed: Option<Omission>,
}

/// The expression and the zone that are in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActiveSchedule {
    pub text: String,
    pub since: Timestamp,
}

/// The latest occasion on which due times got no run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omission {
    /// Counts these occasions, so that each gets one event.
    pub number: u32,
    pub message: String,
}

impl Omission {
    pub fn record(latest: &mut Option<Omission>, message: String) {
        let number = latest.as_ref().map_or(0, |latest| latest.number).wrapping_add(1);
        *latest = Some(Omission { number, message });
    }
}

/// The periods of the wall clock in which no due time may start a run any more. Nothing is ever taken out of them,
/// which is why no due time runs twice.
///
/// One time up to which all is closed would do for a clock that is right. But a clock that was years ahead for a moment
/// would then stop the schedule for years. So the time that a schedule has leapt over stays open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClosedTimes {
    /// These are in order, and do not overlap.
    periods: Vec<Period>,
    /// The time that was closed last. A clock that reads less has gone back.
    reached: Option<Timestamp>,
}

/// A period includes both of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Period {
    from: Timestamp,
    until: Timestamp,
}

impl ClosedTimes {
    pub fn has_gone_back(&self, now: Timestamp) -> bool {
        self.reached.is_some_and(|reached| now < reached)
    }

    /// The end of the last period that has begun by `now`.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.periods.iter().rfind(|period| period.from <= now).map(|period| period.until)
    }

    /// The first open due time after the last period that has begun by `now`. It may have passed already.
    pub fn first_open(&self, timetable: &Timetable<'_>, now: Timestamp) -> Option<Timestamp> {
        let mut due = timetable.first_after(self.closed_until(now)?)?;
        for period in &self.periods {
            if (period.from..=period.until).contains(&due) {
                due = timetable.first_after(period.until)?;
            }
        }
        Some(due)
    }

    /// Closes `time`, and all the time since the period before it.
    pub fn close_until(&mut self, time: Timestamp) {
        self.reached = Some(time);
        if let Some(period) = self.periods.iter_mut().rfind(|period| period.from <= time) {
            period.until = period.until.max(time);
        }
    }

    /// Closes `time` alone.
    pub fn close(&mut self, time: Timestamp) {
        self.reached = Some(time);
        if self.closed_until(time) >= Some(time) {
            return;
        }
        let place = self.periods.partition_point(|period| period.from < time);
        self.periods.insert(place, Period { from: time, until: time });
        if self.periods.len() > PERIODS_MAX {
            // The gap after the new period is the time that lies ahead, so that one stays open.
            let gaps = (0..self.periods.len() - 1).filter(|gap| *gap != place);
            if let Some(gap) = gaps.min_by_key(|gap| self.periods[gap + 1].from.since(self.periods[*gap].until)) {
                self.periods[gap].until = self.periods.remove(gap + 1).until;
            }
        }
    }
}
