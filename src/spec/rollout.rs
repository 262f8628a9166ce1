//! How a changed definition takes over from the one before it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::task_rules::DURATION_MAX;
use super::{ContainerDefinition, Problem, TaskDefinition};

/// What a new task has to become ready in, beyond what its own definition allows it.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// How long a new task must stay ready before it counts. A program that fails at once is ready for a moment first.
    #[serde(with = "humantime_serde")]
    pub settle: Duration,
    #[serde(with = "humantime_serde")]
    pub timeout: Option<Duration>,
    pub rollback: bool,
}

impl Default for Rollout {
    fn default() -> Rollout {
        Rollout { settle: Duration::from_secs(3), timeout: None, rollback: true }
    }
}

impl Rollout {
    /// How long a new task may take to become ready. The default leaves the verdict to its own checks, if it has any.
    pub fn timeout_for(&self, task: &TaskDefinition) -> Duration {
        let own = |container: &ContainerDefinition| {
            let checks = container.health_check.as_ref();
            let checks = checks.map(|it| it.start_period + (it.interval + it.timeout).saturating_mul(it.retries));
            checks.max(container.start_timeout).unwrap_or_default()
        };
        self.timeout.unwrap_or_else(|| PATIENCE + task.containers.iter().map(own).sum::<Duration>())
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let spans = [("rollout.settle", Some(self.settle)), ("rollout.timeout", self.timeout)];
        let too_long = spans.into_iter().filter(|(_, span)| *span > Some(DURATION_MAX));
        let too_short = self.timeout.filter(Duration::is_zero).map(|_| "nothing is ready in no time; give more");
        too_long
            .map(|(field, _)| Problem::new(field, "this is more than a year; give less"))
            .chain(too_short.map(|message| Problem::new("rollout.timeout", message)))
            .collect()
    }
}

/// How far a rollout may take a service from its count, in percent of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DeploymentLimits {
    pub minimum_healthy_percent: Option<u32>,
    pub maximum_percent: Option<u32>,
}

impl DeploymentLimits {
    /// How many tasks must stay healthy. As in ECS, it rounds up.
    pub fn least(self, count: u32) -> usize {
        (count as usize * self.minimum_healthy_percent.unwrap_or(100) as usize).div_ceil(100)
    }

    /// How many may be live beyond the count. It rounds down.
    pub fn surge(self, count: u32) -> usize {
        count as usize * self.maximum_percent.unwrap_or(200).saturating_sub(100) as usize / 100
    }

    pub(super) fn check(self) -> Option<Problem> {
        match (self.minimum_healthy_percent, self.maximum_percent) {
            (Some(101..), _) => Some(Problem::new("minimumHealthyPercent", "write at most 100")),
            (_, Some(..100)) => Some(Problem::new("maximumPercent", "write at least 100")),
            (Some(100), Some(100)) => Some(Problem::new(
                "maximumPercent",
                "with both at 100 no task could ever be replaced; raise it, or lower minimumHealthyPercent",
            )),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minimum_rounds_up_and_the_maximum_down() {
        let bounds = DeploymentLimits { minimum_healthy_percent: Some(50), maximum_percent: Some(150) };
        assert_eq!([1, 3, 4].map(|count| (bounds.least(count), bounds.surge(count))), [(1, 0), (2, 1), (2, 2)]);
        assert_eq!((DeploymentLimits::default().least(3), DeploymentLimits::default().surge(3)), (3, 3));
    }
}
