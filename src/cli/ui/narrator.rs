//! Turns the host's snapshots into a few lines: what has come about, what has failed, and what takes a while.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::summary;
use crate::base::text::listed;
use crate::model::{HostStatus, Kind, State, TaskStatus, WaitCode, WorkloadStatus};
use crate::spec::Name;

/// Every start has waits of its own, for an image that is there or for a first health check. They are worth a line
/// only if they last this long.
const ROUTINE_WAIT: Duration = Duration::from_secs(3);

/// Says of each name what has changed. Replicas share a line.
#[derive(Default)]
pub struct Narrator {
    subjects: BTreeMap<(Kind, Name), LastEmitted>,
    were_rolling_out: BTreeSet<Name>,
}

/// What has been said about one name.
#[derive(Default)]
struct LastEmitted {
    /// The last state that it came to rest in, or the last step of its rollout.
    milestone: Option<String>,
    /// The waits and failures since it last came to rest.
    reasons: BTreeSet<String>,
    /// A routine wait that has not been mentioned, and when it was first seen.
    unmentioned: Option<(String, Instant)>,
}

impl Narrator {
    pub fn news<'a>(&mut self, host: &HostStatus, tasks: impl Iterator<Item = &'a TaskStatus>) -> Vec<String> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        tasks.for_each(|task| groups.entry((task.kind, task.name.clone())).or_default().push(task));
        self.subjects.retain(|key, _| groups.contains_key(key));
        let workloads: BTreeMap<_, _> = host.workloads.iter().map(|it| ((it.kind, it.name.clone()), it)).collect();
        let mut news = Vec::new();
        for (key, tasks) in groups {
            let (name, workload) = (key.1.clone(), workloads.get(&key).copied());
            news.extend(workload.and_then(|workload| self.rollback(workload)));
            // What had stopped before anyone looked is no news.
            if self.subjects.contains_key(&key) || tasks.iter().any(|task| task.state != State::Stopped) {
                let line = self.subjects.entry(key).or_default().next(workload, &tasks);
                news.extend(line.map(|line| format!("{name}: {line}")));
            }
        }
        news
    }

    /// Whether the same snapshot could give a line later.
    pub fn has_more_to_say(&self) -> bool {
        self.subjects.values().any(|told| told.unmentioned.is_some())
    }

    fn rollback(&mut self, workload: &WorkloadStatus) -> Option<String> {
        if workload.rolling_out {
            self.were_rolling_out.insert(workload.name.clone());
            return None;
        }
        let has_just_ended = self.were_rolling_out.remove(&workload.name) && workload.kind != Kind::Job;
        workload
            .rollback
            .as_ref()
            .filter(|_| has_just_ended)
            .map(|it| format!("{}: rolling back ({})", workload.name, it.reason))
    }
}

impl LastEmitted {
    fn next(&mut self, workload: Option<&WorkloadStatus>, tasks: &[&TaskStatus]) -> Option<String> {
        let mut shown: Vec<_> = tasks.iter().copied().filter(|task| task.state != State::Stopped).collect();
        if shown.is_empty() {
            shown.extend(tasks.iter().max_by_key(|task| task.stopped_at));
        }
        let rollout = workload.filter(|it| it.kind == Kind::Service && it.rolling_out);
        let is_at_rest = shown.iter().all(|task| task.ready || task.state == State::Stopped);
        let state = match rollout {
            Some(rollout) => format!("{} of {} new", rollout.ready, rollout.count),
            None => states(&shown),
        };
        let reason = shown.iter().filter_map(|task| reason(task)).min_by_key(|(_, is_routine)| *is_routine);
        if let Some(reason) = self.is_due(reason) {
            self.milestone = Some(state.clone());
            return Some(format!("{state} ({reason})"));
        }
        let is_milestone = rollout.map_or(is_at_rest, |rollout| rollout.ready > 0);
        if !is_milestone || self.milestone.as_ref() == Some(&state) {
            return None;
        }
        if rollout.is_none() && !workload.is_some_and(|it| it.settling) && shown.iter().all(|task| task.ready) {
            self.reasons.clear();
        }
        self.milestone = Some(state.clone());
        Some(state)
    }

    /// Gives the reason back if it is new, and is no routine wait or has lasted.
    fn is_due(&mut self, reason: Option<(String, bool)>) -> Option<String> {
        let earlier = self.unmentioned.take();
        let (reason, is_routine) = reason.filter(|(reason, _)| !self.reasons.contains(reason))?;
        let since = earlier.filter(|(earlier, _)| *earlier == reason).map_or_else(Instant::now, |(_, since)| since);
        if is_routine && since.elapsed() < ROUTINE_WAIT {
            self.unmentioned = Some((reason, since));
            return None;
        }
        self.reasons.insert(reason.clone());
        Some(reason)
    }
}

/// As in "2 ready, 1 starting".
fn states(tasks: &[&TaskStatus]) -> String {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for task in tasks {
        let word = if task.ready && task.kind != Kind::Job { "ready".to_owned() } else { task.state.to_string() };
        *counts.entry(word).or_default() += 1;
    }
    listed(counts.iter().map(|(word, count)| if tasks.len() == 1 { word.clone() } else { format!("{count} {word}") }))
}

/// Why the task is not simply running, and whether that is a usual part of a start or a stop.
fn reason(task: &TaskStatus) -> Option<(String, bool)> {
    use WaitCode::*;
    let is_routine = match (&task.stop_reason, &task.waiting) {
        (Some(why), _) => !why.code.is_failure() && task.state != State::Stopped,
        (None, Some(waiting)) => {
            let codes =
                [Secret, Image, Daemon, Service, Job, Network, Probe, Predecessor, Dependency, Health, Listening, Exit];
            codes.contains(&waiting.code) && waiting.progress.is_none()
        }
        (None, None) => return None,
    };
    summary::why(task).map(|why| (why, is_routine))
}
