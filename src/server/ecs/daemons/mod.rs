//! The operations of ECS's Managed Daemons. Each makes or shows one of Longshore's daemons.
//!
//! The daemons of stacks, and `DAEMON` services, can be described in this way too.

mod definitions;
mod deployments;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::deployments::{DEPLOYMENT, REVISION, providers};
use super::definitions::DefinitionStatus;
use super::deployments::{Rollout, count};
use super::error::{ErrorKind, Result, invalid};
use super::page::Page;
use super::request::RawRequest;
use super::services::check_ownership;
use super::shapes::{DaemonSettings, Requested, SchedulingStrategy, ServiceRecord, Tag, Time, overlay};
use super::{Ecs, resource_id};
use crate::model::{Kind, WorkloadState, WorkloadView};
use crate::spec::{Daemon, Name, Stack, Workload};

/// The fields of `CreateDaemon` that are not among the [`DaemonSettings`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Creation {
    daemon_name: Name,
    client_token: Option<String>,
    #[serde(default)]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DaemonRequest {
    daemon_arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListDaemonsRequest {
    #[serde(default)]
    capacity_provider_arns: Vec<String>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

/// What every answer about a daemon is made of. Each operation gives some of the fields.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    daemon_arn: String,
    status: &'static str,
    created_at: Option<Time>,
    updated_at: Option<Time>,
    deployment_arn: Option<String>,
}

#[derive(Serialize)]
pub struct OneDaemon {
    daemon: Detail,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    #[serde(flatten)]
    summary: Summary,
    cluster_arn: String,
    current_revisions: Vec<CurrentRevision>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CurrentRevision {
    arn: String,
    capacity_providers: Vec<OnProvider>,
    total_running_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OnProvider {
    arn: String,
    running_count: usize,
}

impl Ecs {
    pub async fn create_daemon(&self, mut raw: RawRequest<'_>) -> Result<Summary> {
        let Creation { daemon_name: name, client_token, tags } = raw.take(&["daemonName", "clientToken", "tags"])?;
        let settings: DaemonSettings = raw.parse()?;
        if !self.is_created_already(&name, &client_token).await? {
            let record = ServiceRecord {
                name: name.clone(),
                strategy: SchedulingStrategy::Daemon,
                task_definition: settings.daemon_task_definition_arn.clone(),
                created_at: self.backend.now(),
                client_token,
                grace_period: None,
                tags: Tag::stored(&tags)?,
            };
            self.apply_daemon(&record, settings, None).await?;
        }
        Ok(Summary { updated_at: None, ..self.summary(&self.find_daemon(name.as_str()).await?) })
    }

    pub async fn update_daemon(&self, mut raw: RawRequest<'_>) -> Result<Summary> {
        let DaemonRequest { daemon_arn } = raw.take(&["daemonArn"])?;
        let given: DaemonSettings = raw.parse()?;
        let (daemon, record) = self.mutable_daemon(&daemon_arn).await?;
        let settings = DaemonSettings::read(daemon.spec.ecs()).map_or(given.clone(), |old| overlay(&old, &given));
        self.apply_daemon(&record, settings, Some(&daemon)).await?;
        Ok(self.summary(&self.find_daemon(&daemon_arn).await?))
    }

    async fn apply_daemon(
        &self,
        record: &ServiceRecord,
        mut settings: DaemonSettings,
        old: Option<&WorkloadView>,
    ) -> Result<()> {
        settings.check()?;
        let registered = self.daemon_definition(&settings.daemon_task_definition_arn).await?;
        settings.daemon_task_definition_arn = registered.arn(&self.cluster);
        let old_settings = old.and_then(|old| DaemonSettings::read(old.spec.ecs()));
        let is_new_revision =
            old_settings.is_none_or(|old| old.daemon_task_definition_arn != settings.daemon_task_definition_arn);
        if is_new_revision && registered.status() != DefinitionStatus::Active {
            return invalid(format!("{} is being deleted", settings.daemon_task_definition_arn));
        }
        let task = registered.task()?;
        // As in ECS, another revision is deployed even if it says the same.
        let restarts = is_new_revision && old.is_some_and(|old| *old.spec.task() == task);
        let required = settings.critical.unwrap_or(true);
        let ecs = Some(Requested::Daemon(Box::new(settings)).stored());
        let mut stack = Stack::empty(Stack::OF_ECS.parse().expect("a valid name"));
        stack.insert(record.name.clone(), Workload::Daemon(Daemon { required, ecs, ..Daemon::new(task) }));
        self.apply_workload(stack, record, restarts).await
    }

    /// The operation has no `force`, so it removes a daemon that tasks need too.
    pub async fn delete_daemon(&self, request: DaemonRequest) -> Result<Summary> {
        let (daemon, _) = self.mutable_daemon(&request.daemon_arn).await?;
        self.backend.remove(&daemon.status, true).await?;
        Ok(Summary {
            status: "DELETE_IN_PROGRESS",
            updated_at: Some(Time(self.backend.now())),
            ..self.summary(&daemon)
        })
    }

    pub async fn describe_daemon(&self, request: DaemonRequest) -> Result<OneDaemon> {
        let daemon = self.find_daemon(&request.daemon_arn).await?;
        let current =
            Rollout::all_of(&daemon).rev().filter(|rollout| rollout.is_in_force() || rollout.runs().next().is_some());
        let current_revisions = current.map(|rollout| {
            let running_count = count(rollout.runs(), "RUNNING");
            let capacity_providers =
                providers(rollout).into_iter().map(|arn| OnProvider { arn, running_count }).collect();
            CurrentRevision {
                arn: self.rollout_arn(REVISION, rollout),
                capacity_providers,
                total_running_count: running_count,
            }
        });
        let current_revisions = current_revisions.collect();
        Ok(OneDaemon {
            daemon: Detail { summary: self.summary(&daemon), cluster_arn: self.cluster.arn(), current_revisions },
        })
    }

    pub async fn list_daemons(&self, request: ListDaemonsRequest) -> Result<Value> {
        let wanted = &request.capacity_provider_arns;
        let mut summaries = BTreeMap::new();
        for daemon in self.daemons().await? {
            let own = Rollout::in_force(&daemon).map(providers).unwrap_or_default();
            if wanted.is_empty() || own.iter().any(|arn| wanted.contains(arn)) {
                summaries
                    .insert(daemon.status.name.to_string(), Summary { deployment_arn: None, ..self.summary(&daemon) });
            }
        }
        Page::new(request.max_results, request.next_token).into_response("daemonSummariesList", summaries)
    }

    async fn daemons(&self) -> Result<Vec<WorkloadView>> {
        let mut daemons = Vec::new();
        for status in self.backend.workloads().await?.iter().filter(|status| status.kind == Kind::Daemon) {
            daemons.extend(self.backend.workload(status.name.clone()).await?);
        }
        Ok(daemons)
    }

    /// The ARNs of the daemon task definitions that a daemon runs, or may yet go back to.
    pub async fn daemon_definitions_in_use(&self) -> Result<BTreeSet<String>> {
        let mut arns = BTreeSet::new();
        for daemon in self.daemons().await? {
            let in_force = Rollout::in_force(&daemon);
            let last_stable = in_force.and_then(|rollout| rollout.source()).filter(|_| daemon.status.rolling_out);
            let settings =
                in_force.into_iter().chain(last_stable).filter_map(|it| DaemonSettings::read(it.view.spec.ecs()));
            arns.extend(settings.map(|settings| settings.daemon_task_definition_arn));
        }
        Ok(arns)
    }

    pub async fn find_daemon(&self, reference: &str) -> Result<WorkloadView> {
        let daemon = match resource_id(reference).parse() {
            Ok(name) => self.backend.workload(name).await?.filter(|workload| workload.status.kind == Kind::Daemon),
            Err(_) => None,
        };
        daemon.ok_or_else(|| ErrorKind::DaemonNotFound.because(format!("there is no daemon {reference}")))
    }

    /// Finds a daemon that `CreateDaemon` has made, and that has not been deleted.
    pub async fn mutable_daemon(&self, reference: &str) -> Result<(WorkloadView, ServiceRecord)> {
        let daemon = self.find_daemon(reference).await?;
        check_ownership(&daemon)?;
        if daemon.status.state == WorkloadState::Removing {
            return Err(ErrorKind::DaemonNotActive.because(format!("daemon {reference} has been deleted")));
        }
        let record = ServiceRecord::in_annotation(daemon.annotation.as_deref());
        match record.filter(|_| DaemonSettings::read(daemon.spec.ecs()).is_some()) {
            Some(record) => Ok((daemon, record)),
            None => invalid(format!("{} is a DAEMON service; change it with UpdateService", daemon.status.name)),
        }
    }

    fn summary(&self, daemon: &WorkloadView) -> Summary {
        let latest = Rollout::all_of(daemon).next_back();
        Summary {
            daemon_arn: self.cluster.member("daemon", &daemon.status.name),
            status: if daemon.status.state == WorkloadState::Removing { "DELETE_IN_PROGRESS" } else { "ACTIVE" },
            created_at: ServiceRecord::in_annotation(daemon.annotation.as_deref())
                .map(|it| it.created_at)
                .or(daemon.rollouts.first().map(|first| first.at))
                .map(Time),
            updated_at: latest.map(|latest| Time(latest.view.at)),
            deployment_arn: latest.map(|latest| self.rollout_arn(DEPLOYMENT, latest)),
        }
    }
}
