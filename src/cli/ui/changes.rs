//! Turns the host's snapshots into a few lines of progress: what is ready, what has failed, and what is slow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::summary;
use crate::base::text::listed;
use crate::model::{HostStatus, Kind, State, TaskStatus, WaitCode, WorkloadStatus};
use crate::spec::Name;

/// How long a routine wait must last to be reported. Every start has such waits, as for its first health check.
const ROUTINE_WAIT_DELAY: Duration = Duration::from_secs(3);

/// Reports what has changed for each workload and task family. The replicas of a service share a line.
#[derive(Default)]
pub struct ChangeReporter {
    reported: BTreeMap<(Kind, Name), Reported>,
    rolling_out: BTreeSet<Name>,
}

/// What has been reported about one workload or task family.
#[derive(Default)]
struct Reported {
    /// The state in the last line, such as `2 ready` or `1 of 3 new`.
    state: Option<String>,
    /// The waits and failures that were reported since all its tasks were last ready.
    reasons: BTreeSet<String>,
    /// A routine wait that is too recent to report, and when it was first seen.
    deferred: Option<(String, Instant)>,
}

/// Why a task is not simply running.
struct Reason {
    message: String,
    /// Whether this is a usual part of a start or a stop.
    is_routine: bool,
}

impl ChangeReporter {
    /// Gives the lines for what has changed since the last call.
    pub fn update<'a>(&mut self, host: &HostStatus, tasks: impl Iterator<Item = &'a TaskStatus>) -> Vec<String> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for task in tasks {
            groups.entry((task.kind, task.name.clone())).or_default().push(task);
        }
        self.reported.retain(|key, _| groups.contains_key(key));
        let workloads: BTreeMap<_, _> =
            host.workloads.iter().map(|workload| ((workload.kind, workload.name.clone()), workload)).collect();
        let mut lines = Vec::new();
        for (key, tasks) in groups {
            let workload = workloads.get(&key).copied();
            if let Some(workload) = workload {
                lines.extend(self.rollback_line(workload));
            }
            // Tasks that had stopped before they were first seen are not a change.
            if !self.reported.contains_key(&key) && tasks.iter().all(|task| task.state == State::Stopped) {
                continue;
            }
            let name = key.1.clone();
            if let Some(line) = self.reported.entry(key).or_default().next_line(workload, &tasks) {
                lines.push(format!("{name}: {line}"));
            }
        }
        lines
    }

    /// Whether a later update could give a line, even with the same snapshot.
    pub fn has_deferred_line(&self) -> bool {
        self.reported.values().any(|reported| reported.deferred.is_some())
    }

    /// Gives a line if the workload's rollout has just ended in a rollback.
    fn rollback_line(&mut self, workload: &WorkloadStatus) -> Option<String> {
        if workload.rolling_out {
            self.rolling_out.insert(workload.name.clone());
            return None;
        }
        let has_just_ended = self.rolling_out.remove(&workload.name);
        if !has_just_ended || workload.kind == Kind::Job {
            return None;
        }
        let rollback = workload.rollback.as_ref()?;
        Some(format!("{}: rolling back ({})", workload.name, rollback.reason))
    }
}

impl Reported {
    /// Gives a line for a new reason, for a step of a rollout, or for tasks that have all become ready or stopped.
    fn next_line(&mut self, workload: Option<&WorkloadStatus>, tasks: &[&TaskStatus]) -> Option<String> {
        let mut shown: Vec<_> = tasks.iter().copied().filter(|task| task.state != State::Stopped).collect();
        if shown.is_empty() {
            shown.extend(tasks.iter().max_by_key(|task| task.stopped_at));
        }
        let rollout = workload.filter(|workload| workload.kind == Kind::Service && workload.rolling_out);
        let state = match rollout {
            Some(rollout) => format!("{} of {} new", rollout.ready, rollout.count),
            None => count_states(&shown),
        };
        let reason = shown.iter().filter_map(|task| Reason::of(task)).min_by_key(|reason| reason.is_routine);
        if let Some(message) = self.take_if_due(reason) {
            self.state = Some(state.clone());
            return Some(format!("{state} ({message})"));
        }
        let is_milestone = match rollout {
            Some(rollout) => rollout.ready > 0,
            None => shown.iter().all(|task| task.ready || task.state == State::Stopped),
        };
        if !is_milestone || self.state.as_ref() == Some(&state) {
            return None;
        }
        let is_settling = workload.is_some_and(|workload| workload.settling);
        if rollout.is_none() && !is_settling && shown.iter().all(|task| task.ready) {
            self.reasons.clear();
        }
        self.state = Some(state.clone());
        Some(state)
    }

    /// Gives the reason's message if it is new. A routine reason is deferred until it has lasted.
    fn take_if_due(&mut self, reason: Option<Reason>) -> Option<String> {
        let deferred = self.deferred.take();
        let Reason { message, is_routine } = reason?;
        if self.reasons.contains(&message) {
            return None;
        }
        let since = match deferred {
            Some((earlier, since)) if earlier == message => since,
            _ => Instant::now(),
        };
        if is_routine && since.elapsed() < ROUTINE_WAIT_DELAY {
            self.deferred = Some((message, since));
            return None;
        }
        self.reasons.insert(message.clone());
        Some(message)
    }
}

impl Reason {
    fn of(task: &TaskStatus) -> Option<Reason> {
        use WaitCode::*;
        let routine_waits =
            [Secret, Image, Daemon, Service, Job, Network, Probe, Predecessor, Dependency, Health, Listening, Exit];
        let is_routine = match (&task.stop_reason, &task.waiting) {
            (Some(reason), _) => !reason.code.is_failure() && task.state != State::Stopped,
            (None, Some(waiting)) => routine_waits.contains(&waiting.code) && waiting.progress.is_none(),
            (None, None) => return None,
        };
        Some(Reason { message: summary::why(task)?, is_routine })
    }
}

/// Counts the tasks in each state, as in `2 ready, 1 starting`. A single task gets no count.
fn count_states(tasks: &[&TaskStatus]) -> String {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for task in tasks {
        let word = if task.ready && task.kind != Kind::Job { "ready".to_owned() } else { task.state.to_string() };
        *counts.entry(word).or_default() += 1;
    }
    listed(counts.iter().map(|(word, count)| if tasks.len() == 1 { word.clone() } else { format!("{count} {word}") }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::testing;
    use crate::model::Waiting;

    #[tokio::test(start_paused = true)]
    async fn each_change_is_reported_once_and_a_routine_wait_only_if_it_lasts() {
        let host = testing::ready_host().host;
        let ready = testing::tasks().remove(0);
        let waiting = |code, message: &str| TaskStatus {
            state: State::Starting,
            ready: false,
            waiting: Some(Waiting { code, message: message.to_owned(), until: None, progress: None }),
            ..ready.clone()
        };
        let steps = [
            // (seconds since the step before, the task, the line)
            (0, waiting(WaitCode::Health, "a health check"), ""),
            (2, waiting(WaitCode::Health, "a health check"), ""),
            (1, waiting(WaitCode::Health, "a health check"), "logs: starting (a health check)"),
            (9, waiting(WaitCode::Health, "a health check"), ""),
            (0, waiting(WaitCode::Backoff, "a restart"), "logs: starting (a restart)"),
            (0, ready.clone(), "logs: ready"),
            (9, ready.clone(), ""),
            (0, waiting(WaitCode::Backoff, "a restart"), "logs: starting (a restart)"),
        ];
        let mut reporter = ChangeReporter::default();
        for (step, (seconds, task, expected)) in steps.into_iter().enumerate() {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(reporter.update(&host, [&task].into_iter()).concat(), expected, "step {step}");
        }
    }
}
