//! Adds what only Docker knows to the engine's answers: last lines, what a health check printed, and usage. If Docker
//! is slow, the answer goes without.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use super::{Api, events};
use crate::base::clock::{Clock, SystemClock};
use crate::model::api_v1::{ApiError, DescribeResponse, EventQuery, ExplanationResponse, TaskUsage};
use crate::model::{Assignment, CheckResult, Description, Explanation, State, TaskStatus};
use crate::ports::runtime::{Container, LogOptions, ResourceUsage, Status};

const PATIENCE: Duration = Duration::from_secs(2);
const LAST_LINES: u32 = 10;

impl Api {
    pub(super) async fn why(&self, target: Option<String>) -> Result<Vec<ExplanationResponse>, ApiError> {
        let explanations =
            join_all(self.engine.why(target).await?.into_iter().map(|it| self.with_last_lines(it))).await;
        Ok(explanations.into_iter().map(ExplanationResponse::from).collect())
    }

    pub(super) async fn describe(&self, target: String) -> Result<DescribeResponse, ApiError> {
        let found = self.engine.describe(target.clone()).await?;
        let why = join_all(found.why.iter().map(|it| self.with_last_lines(it.clone())));
        let checks = join_all(found.checked.iter().map(|(assignment, index)| self.last_check(assignment, *index)));
        let (why, checks) = tokio::join!(why, checks);
        let events = match events::read(&self.engine, EventQuery { target: Some(target), ..Default::default() }).await {
            Ok(events) => events.map(|event| (*event).clone()).collect().await,
            Err(_) => Vec::new(),
        };
        Ok(Description { why, health_checks: checks.into_iter().flatten().collect(), events, ..found }.into())
    }

    async fn with_last_lines(&self, mut explanation: Explanation) -> Explanation {
        let Some(id) = &explanation.witness else { return explanation };
        let read = async {
            let pieces = self.runtime.logs(id, LogOptions { tail: Some(LAST_LINES), ..LogOptions::default() });
            let text: String = pieces.map_ok(|piece| piece.text.to_string()).try_collect().await.unwrap_or_default();
            if text.is_empty() { text } else { self.runtime.redact(id, text).await }
        };
        let text = timeout(PATIENCE, read).await.unwrap_or_default();
        explanation.last_lines =
            text.lines().filter(|it| !it.trim().is_empty()).map(|it| format!("{it:.500}")).collect();
        if let Some(last) = explanation.last_lines.last() {
            explanation.message += &format!("; its last line was \"{:.200}\"", console::strip_ansi_codes(last.trim()));
        }
        explanation
    }

    async fn last_check(&self, assignment: &Assignment, index: usize) -> Option<CheckResult> {
        let container =
            Container { assignment: assignment.clone(), index, id: None, resolved: Default::default(), cgroup: None };
        let Status::Running(running_info) =
            timeout(PATIENCE, self.runtime.inspect(&container)).await.ok()?.ok()??.status
        else {
            return None;
        };
        let (task, container) = (assignment.run.task.clone(), container.definition().name.clone());
        Some(CheckResult { task, container, at: running_info.checked_at?, output: running_info.health_output })
    }

    pub(super) async fn usage(&self) -> Vec<TaskUsage> {
        let of = async |task: &TaskStatus| {
            let running = task.containers.iter().filter(|it| matches!(it.state, State::Running | State::Stopping));
            let each = join_all(running.flat_map(|it| &it.runtime_id).map(|id| self.containers.usage(id))).await;
            let ResourceUsage { cpu_nanos, memory_bytes } =
                each.into_iter().flatten().flatten().reduce(|sum, one| ResourceUsage {
                    cpu_nanos: sum.cpu_nanos + one.cpu_nanos,
                    memory_bytes: sum.memory_bytes + one.memory_bytes,
                })?;
            Some(TaskUsage { id: task.id.clone(), at: SystemClock.now().wall, cpu_nanos, memory_bytes })
        };
        join_all(self.engine.snapshot().tasks.iter().map(|task| of(task))).await.into_iter().flatten().collect()
    }
}
