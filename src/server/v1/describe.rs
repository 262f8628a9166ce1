//! Completes the engine's answers with what only Docker knows: last lines of output, health check results and usage.
//!
//! If Docker is slow to give the lines or the results, the response goes without them.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use super::{Api, events};
use crate::base::clock::{Clock, SystemClock};
use crate::model::api_v1::{ApiError, DescribeResponse, EventQuery, ExplanationResponse, TaskUsage};
use crate::model::{Assignment, CheckResult, Description, Explanation, State, TaskStatus};
use crate::ports::runtime::{Container, LogOptions, ResourceUsage, Runtime, Status};

const DOCKER_TIMEOUT: Duration = Duration::from_secs(2);
/// How many lines of a container's output an explanation shows.
const LAST_LINES: u32 = 10;

impl Api {
    pub(super) async fn why(&self, target: Option<String>) -> Result<Vec<ExplanationResponse>, ApiError> {
        let explanations = self.with_last_lines(self.engine.why(target.clone()).await?).await;
        Ok(explanations
            .into_iter()
            .map(ExplanationResponse::from)
            .chain(self.why_certificates(target).await?)
            .collect())
    }

    pub(super) async fn describe(&self, target: String) -> Result<DescribeResponse, ApiError> {
        let description = self.engine.describe(target.clone()).await?;
        let checks = description.checked.iter().map(|(assignment, index)| self.last_health_check(assignment, *index));
        let (why, checks) = tokio::join!(self.with_last_lines(description.why.clone()), join_all(checks));
        let about_certificates = self.why_certificates(Some(target.clone())).await?;
        let events = match events::read(&self.engine, EventQuery { target: Some(target), ..Default::default() }).await {
            Ok(events) => events.map(|event| (*event).clone()).collect().await,
            Err(_) => Vec::new(),
        };
        let health_checks = checks.into_iter().flatten().collect();
        let mut response = DescribeResponse::from(Description { why, health_checks, events, ..description });
        response.why.extend(about_certificates);
        Ok(response)
    }

    async fn with_last_lines(&self, mut explanations: Vec<Explanation>) -> Vec<Explanation> {
        join_all(explanations.iter_mut().map(|explanation| self.add_last_lines(explanation))).await;
        explanations
    }

    /// Adds the last output of the container that is the root cause, if a container is, without its secrets.
    async fn add_last_lines(&self, explanation: &mut Explanation) {
        let Some(id) = &explanation.suspect_container else { return };
        let read = async {
            let output = self.runtime.logs(id, LogOptions { tail: Some(LAST_LINES), ..LogOptions::default() });
            let text: String = output.map_ok(|chunk| chunk.text.to_string()).try_collect().await.unwrap_or_default();
            if text.is_empty() { text } else { self.runtime.redact(id, text).await }
        };
        let text = timeout(DOCKER_TIMEOUT, read).await.unwrap_or_default();
        explanation.last_lines =
            text.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("{line:.500}")).collect();
        if let Some(last) = explanation.last_lines.last() {
            explanation.message += &format!("; its last line was \"{:.200}\"", console::strip_ansi_codes(last.trim()));
        }
    }

    async fn last_health_check(&self, assignment: &Assignment, index: usize) -> Option<CheckResult> {
        let container =
            Container { assignment: assignment.clone(), index, id: None, resolved: Default::default(), cgroup: None };
        let inspection = timeout(DOCKER_TIMEOUT, self.runtime.inspect(&container)).await.ok()?.ok()??;
        let Status::Running(running) = inspection.status else { return None };
        Some(CheckResult {
            task: assignment.run.task.clone(),
            container: container.definition().name.clone(),
            at: running.checked_at?,
            output: running.health_output,
        })
    }

    /// Measures each task of the target that has a running container, or else every such task.
    pub(super) async fn usage(&self, target: Option<String>) -> Result<Vec<TaskUsage>, ApiError> {
        let selection = match target {
            Some(target) => Some(self.engine.resolve(target).await?),
            None => None,
        };
        let snapshot = self.engine.snapshot();
        let mut measurements = Vec::new();
        for task in &snapshot.tasks {
            if selection.as_ref().is_none_or(|selection| selection.has(task.kind, &task.name, &task.id)) {
                measurements.push(self.task_usage(task));
            }
        }
        Ok(join_all(measurements).await.into_iter().flatten().collect())
    }

    async fn task_usage(&self, task: &TaskStatus) -> Option<TaskUsage> {
        let mut calls = Vec::new();
        for container in &task.containers {
            if let (State::Running | State::Stopping, Some(id)) = (container.state, &container.runtime_id) {
                calls.push(self.containers.usage(id));
            }
        }
        let usages: Vec<ResourceUsage> = join_all(calls).await.into_iter().flatten().flatten().collect();
        if usages.is_empty() {
            return None;
        }
        Some(TaskUsage {
            id: task.id.clone(),
            at: SystemClock.now().wall,
            cpu_nanos: usages.iter().map(|usage| usage.cpu_nanos).sum(),
            memory_bytes: usages.iter().map(|usage| usage.memory_bytes).sum(),
        })
    }
}
