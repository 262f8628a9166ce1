//! When a scheduled job is due, and what becomes of a due time at which it cannot simply start.

mod cron;
mod expression;
mod parsed;
#[cfg(test)]
mod tests;
mod timetable;
mod zone;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

pub use self::expression::Expression;
pub use self::parsed::Parsed;
pub use self::timetable::Timetable;
use self::zone::Zone;
use super::Problem;
use crate::base::clock::Timestamp;

/// The settings of a job that runs at set times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub expression: Parsed<Expression>,
    /// The zone in which a cron expression is read. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Parsed<Zone>>,
    #[serde(default)]
    pub overlap: Overlap,
    #[serde(default)]
    pub missed: Missed,
}

/// What happens when a job is due while its last run goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Overlap {
    /// The due time gets no run.
    #[default]
    Skip,
    /// The new run starts when the last one has ended.
    Queue,
    /// The last run is stopped, and the new one starts when it has exited.
    Replace,
    /// The new run starts beside the last one.
    Allow,
}

/// What happens about the due times that have passed while the agent was down or the host was drained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Missed {
    /// The latest of them gets a run.
    #[default]
    Once,
    /// None of them gets a run.
    Skip,
}

impl Schedule {
    /// Returns a schedule with the default settings.
    pub fn new(expression: &str) -> Schedule {
        Schedule {
            expression: expression.to_owned().into(),
            timezone: None,
            overlap: Overlap::default(),
            missed: Missed::default(),
        }
    }

    /// Returns the due times, or why there are none. An interval counts from `start`.
    pub fn timetable(&self, start: Timestamp) -> Result<Timetable<'_>, &str> {
        let zone = self.timezone.as_ref().map(Parsed::value).transpose()?;
        Ok(Timetable::new(self.expression.value()?, zone.cloned().unwrap_or_default(), start))
    }

    /// Returns what is wrong with the expression and the zone, under their keys in a stack file.
    pub fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Err(message) = self.expression.value() {
            problems.push(Problem::new("schedule", message));
        }
        if let Some(Err(message)) = self.timezone.as_ref().map(Parsed::value) {
            problems.push(Problem::new("timezone", message));
        }
        problems
    }
}

/// Shows the expression and the zone, which are all that the due times depend on.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.timezone {
            Some(zone) => write!(f, "{} ({})", self.expression.text(), zone.text()),
            None => f.write_str(self.expression.text()),
        }
    }
}
