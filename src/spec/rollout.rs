//! The settings of a rollout, in which the tasks of a changed definition replace the old ones.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TaskDefinition;

/// How long a new task has to become ready by default, on top of what its own definition allows.
const BASE_READY_TIMEOUT: Duration = Duration::from_secs(120);

/// A workload's `rollout` settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// How long a new task must stay ready before it counts. Even a program that fails at once is ready for a moment.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub settle: Duration,
    /// How long a new task may take to become ready. [`Rollout::timeout_for`] gives the default.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    /// Whether a failed rollout returns to the last stable definition.
    pub rollback: bool,
    /// How long after its start a task is not replaced for being unhealthy, even if it has been healthy meanwhile.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub health_grace: Option<Duration>,
    /// The same for a task that has yet to be healthy, if there is no definition to roll back to. A database that is
    /// stopped while it sets itself up may be left half made.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub start_grace: Option<Duration>,
}

impl Default for Rollout {
    fn default() -> Rollout {
        Rollout { settle: Duration::from_secs(3), timeout: None, rollback: true, health_grace: None, start_grace: None }
    }
}

/// The longest grace that ECS accepts. A longer one never ends either, and must not overflow a sum.
const GRACE_MAX: Duration = Duration::from_secs(i32::MAX as u64);

impl Rollout {
    /// A rollout gives up at this many failures in a row. One alone can be bad luck.
    pub const FAILURES_MAX: u32 = 2;

    /// Returns how long a new task may take to become ready. The default is longer than the task's own health checks
    /// and start timeouts allow, so that those fail first.
    pub fn timeout_for(&self, task: &TaskDefinition) -> Duration {
        if let Some(timeout) = self.timeout {
            return timeout;
        }
        let mut timeout = BASE_READY_TIMEOUT + self.health_grace.unwrap_or_default().min(GRACE_MAX);
        for container in &task.containers {
            let check = container.health_check.clone().map(|it| if it.extends_image { it.with_defaults() } else { it });
            let until_unhealthy = match check {
                Some(check) => check.start_period + (check.interval + check.timeout).saturating_mul(check.retries),
                None => Duration::ZERO,
            };
            timeout += until_unhealthy.max(container.start_timeout.unwrap_or_default());
        }
        timeout
    }
}

/// How far a rollout may take a service below and above its count, in percent of the count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DeploymentLimits {
    pub minimum_healthy_percent: Option<u32>,
    pub maximum_percent: Option<u32>,
}

impl DeploymentLimits {
    /// Returns how many tasks must stay healthy. As in ECS, the number is rounded up.
    pub fn min_healthy(self, count: u32) -> usize {
        (count as usize * self.minimum_healthy_percent.unwrap_or(100) as usize).div_ceil(100)
    }

    /// Returns how many tasks may be live beyond the count. The number is rounded down.
    pub fn surge(self, count: u32) -> usize {
        count as usize * self.maximum_percent.unwrap_or(200).saturating_sub(100) as usize / 100
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minimum_rounds_up_and_the_maximum_down() {
        let limits = DeploymentLimits { minimum_healthy_percent: Some(50), maximum_percent: Some(150) };
        assert_eq!([1, 3, 4].map(|count| (limits.min_healthy(count), limits.surge(count))), [(1, 0), (2, 1), (2, 2)]);
        assert_eq!((DeploymentLimits::default().min_healthy(3), DeploymentLimits::default().surge(3)), (3, 3));
    }

    #[test]
    fn a_grace_without_end_overflows_no_timeout() {
        let rollout = Rollout { health_grace: Some(Duration::MAX), ..Rollout::default() };
        assert!(rollout.timeout_for(&TaskDefinition::new("web".parse().unwrap(), Vec::new())) > GRACE_MAX);
    }
}
