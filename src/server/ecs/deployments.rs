//! A workload's rollouts in the terms of ECS's deployments, for services and daemons alike. Nothing here is stored:
//! it follows from the releases, and from how their rollouts have ended.

use serde::{Deserialize, Serialize};

use super::batch::{Batch, check_count};
use super::error::Result;
use super::shapes::{CreatedAt, Time};
use super::task_status::last_status;
use super::{Ecs, resource_id};
use crate::model::{ReleaseState, RolloutOutcome, RolloutView, RunView, WorkloadState, WorkloadView};
use crate::spec::{self, Name};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DeploymentStatus {
    Pending,
    InProgress,
    Successful,
    StopRequested,
    Stopped,
    RollbackRequested,
    RollbackInProgress,
    RollbackSuccessful,
    RollbackFailed,
}

/// The fields that the deployments of services and daemons have in common, in brief and in full.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub status: DeploymentStatus,
    pub status_reason: Option<String>,
    created_at: Time,
    started_at: Time,
    finished_at: Option<Time>,
}

/// The filters of a list of deployments.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ListDeploymentsRequest {
    #[serde(alias = "daemonArn")]
    pub service: String,
    status: Vec<DeploymentStatus>,
    created_at: CreatedAt,
    pub max_results: Option<usize>,
    pub next_token: Option<String>,
}

/// One of a workload's rollouts.
#[derive(Clone, Copy)]
pub struct Rollout<'a> {
    pub workload: &'a WorkloadView,
    pub view: &'a RolloutView,
}

impl<'a> Rollout<'a> {
    /// Oldest first.
    pub fn all_of(workload: &'a WorkloadView) -> impl DoubleEndedIterator<Item = Rollout<'a>> + Clone {
        workload.rollouts.iter().map(move |view| Rollout { workload, view })
    }

    /// The rollout that has brought the definition in force.
    pub fn in_force(workload: &'a WorkloadView) -> Option<Rollout<'a>> {
        Rollout::all_of(workload).find(Rollout::is_in_force)
    }

    /// The latest rollout, if that has been rolled back.
    pub fn undone(workload: &'a WorkloadView) -> Option<(Rollout<'a>, &'a RolloutOutcome)> {
        let latest = Rollout::all_of(workload).next_back().filter(|latest| !latest.is_in_force())?;
        Some((latest, latest.outcome(ReleaseState::RolledBack)?))
    }

    pub fn is_in_force(&self) -> bool {
        Some(self.view.release) == self.workload.status.release
    }

    /// How the rollout has ended, if it has ended that way.
    pub fn outcome(&self, state: ReleaseState) -> Option<&'a RolloutOutcome> {
        self.view.outcome.as_ref().filter(|outcome| outcome.state == state)
    }

    /// The last rollout before this one that has succeeded, which is what this one replaces.
    pub fn source(&self) -> Option<Rollout<'a>> {
        Rollout::all_of(self.workload)
            .rfind(|it| it.view.release < self.view.release && it.outcome(ReleaseState::Succeeded).is_some())
    }

    pub fn runs(&self) -> impl Iterator<Item = &'a RunView> + Clone + use<'a> {
        let release = Some(self.view.release);
        self.workload.runs.iter().filter(move |run| run.status.release == release)
    }

    pub fn desired_count(&self) -> u32 {
        if self.is_in_force() { desired_count(self.workload) } else { 0 }
    }

    pub fn progress(&self) -> Progress {
        use DeploymentStatus::*;
        let WorkloadView { status: workload, runs, rollouts, .. } = self.workload;
        let is_latest = rollouts.last().is_some_and(|last| last.release == self.view.release);
        let outcome = self.view.outcome.as_ref();
        let status = match outcome.map(|outcome| outcome.state) {
            None if self.is_in_force() => InProgress,
            Some(ReleaseState::Succeeded) if is_latest && runs.iter().any(|run| !run.is_current) => InProgress,
            Some(ReleaseState::Succeeded) => Successful,
            Some(ReleaseState::RolledBack) if is_latest && workload.rollback.is_some() => match workload.state {
                _ if workload.failures >= spec::Rollout::FAILURES_MAX => RollbackFailed,
                WorkloadState::Converging => RollbackInProgress,
                _ if workload.settling => RollbackInProgress,
                _ => RollbackSuccessful,
            },
            Some(ReleaseState::RolledBack) => RollbackSuccessful,
            _ => Stopped,
        };
        let superseded =
            (outcome.is_none() && status == Stopped).then(|| "another deployment has replaced it".to_owned());
        let has_finished = !matches!(status, InProgress | RollbackInProgress);
        Progress {
            status,
            status_reason: outcome.and_then(|outcome| outcome.reason.clone()).or(superseded),
            created_at: Time(self.view.at),
            started_at: Time(self.view.at),
            finished_at: outcome.filter(|_| has_finished).map(|outcome| Time(outcome.at)),
        }
    }
}

pub fn desired_count(workload: &WorkloadView) -> u32 {
    if workload.is_stopped { 0 } else { workload.status.count }
}

/// Counts the runs whose `lastStatus` is `status`.
pub fn count<'a>(runs: impl IntoIterator<Item = &'a RunView>, status: &str) -> usize {
    runs.into_iter().filter(|run| last_status(&run.status) == status).count()
}

impl ListDeploymentsRequest {
    /// The rollouts that pass the filters, each with a key that sorts them oldest first.
    pub fn select<'a>(&self, workload: &'a WorkloadView) -> Vec<(String, Rollout<'a>)> {
        let has_status =
            |rollout: &Rollout<'_>| self.status.is_empty() || self.status.contains(&rollout.progress().status);
        let rollouts = Rollout::all_of(workload).filter(|it| self.created_at.includes(it.view.at) && has_status(it));
        rollouts.map(|rollout| (format!("{:010}", rollout.view.release), rollout)).collect()
    }
}

impl Ecs {
    /// The ARN of a rollout as a resource of this kind, such as `service-deployment` or `daemon-revision`.
    pub fn rollout_arn(&self, kind: &str, rollout: Rollout<'_>) -> String {
        let name = &rollout.workload.status.name;
        self.cluster
            .member(kind, format_args!("{name}/{}", self.cluster.deployment_id(name, rollout.view.release, false)))
    }

    /// Finds the rollout that has this ARN, and describes it.
    pub async fn describe_rollout<T>(
        &self,
        kind: &str,
        arn: &str,
        describe: impl FnOnce(Rollout<'_>) -> T,
    ) -> Result<Option<T>> {
        let name = arn.rsplit_once('/').and_then(|(start, _)| resource_id(start).parse::<Name>().ok());
        let Some(name) = name else { return Ok(None) };
        let Some(workload) = self.backend.workload(name).await? else { return Ok(None) };
        Ok(Rollout::all_of(&workload).find(|rollout| self.rollout_arn(kind, *rollout) == arn).map(describe))
    }

    /// Describes each of these rollouts. The request's field is named after `field`, which is that of the answer.
    pub async fn describe_rollouts<T>(
        &self,
        kind: &str,
        field: &'static str,
        arns: &[String],
        describe: fn(&Ecs, Rollout<'_>) -> T,
    ) -> Result<Batch<T>> {
        check_count(20, &format!("{}Arns", field.trim_end_matches('s')), arns)?;
        let mut batch = Batch::new(field);
        for arn in arns {
            batch.add(arn, self.describe_rollout(kind, arn, |it| describe(self, it)).await?, str::to_owned);
        }
        Ok(batch)
    }

    pub fn definition_arn(&self, Rollout { workload, view }: Rollout<'_>) -> String {
        let task = view.spec.task();
        self.cluster.definition_of(task, task.revision_in(view.release), workload.status.name.as_str())
    }
}

/// A container's image, as a revision shows it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerImage {
    container_name: Name,
    image: String,
}

pub fn container_images(rollout: Rollout<'_>) -> Vec<ContainerImage> {
    let containers = rollout.view.spec.task().containers.iter();
    containers.map(|it| ContainerImage { container_name: it.name.clone(), image: it.image.to_string() }).collect()
}
