//! The operations on services. A `REPLICA` service is a service of ours, and a `DAEMON` service a managed daemon.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::describe;
use super::error::{Fault, Result, invalid};
use super::page::Page;
use super::{Ecs, last_part};
use crate::base::clock::{Clock, SystemClock, Timestamp};
use crate::model::{Apply, ApplySource, Kind, Stop, WorkloadState, WorkloadView};
use crate::ports::store::Record;
use crate::spec;
use crate::spec::{Daemon, DeploymentLimits, Name, Rollout, Service, Stack, TaskDefinition, Workload};

/// How many deleted services can still be described. The waiter `services-inactive` fails on one that cannot.
const DELETED_KEPT: usize = 100;

/// The tag, on a service or on its task definition, that stands for a stack's `update`.
const UPDATE_TAG: &str = "longshore:update";

/// What ECS knows of a service and the engine does not. It is the annotation of the service, and becomes a record of
/// its own when the service is deleted. A service without an annotation may have such a record too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    pub name: Name,
    pub strategy: Strategy,
    pub task_definition: String,
    pub created_at: Timestamp,
    pub client_token: Option<String>,
    pub grace: Option<u64>,
    pub tags: Vec<Value>,
}

impl Record for Note {
    const KIND: &str = "ecs-service";
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Strategy {
    Replica,
    Daemon,
}

impl Strategy {
    /// A job is no service.
    pub fn of(kind: Kind) -> Option<Strategy> {
        match kind {
            Kind::Daemon => Some(Strategy::Daemon),
            Kind::Service => Some(Strategy::Replica),
            Kind::Job | Kind::Task => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Create {
    service_name: Name,
    task_definition: String,
    desired_count: Option<u32>,
    scheduling_strategy: Option<Strategy>,
    deployment_configuration: Option<Deployment>,
    health_check_grace_period_seconds: Option<u64>,
    client_token: Option<String>,
    #[serde(default)]
    tags: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Update {
    service: String,
    task_definition: Option<String>,
    desired_count: Option<u32>,
    deployment_configuration: Option<Deployment>,
    health_check_grace_period_seconds: Option<u64>,
    #[serde(default)]
    force_new_deployment: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Deployment {
    minimum_healthy_percent: Option<u32>,
    maximum_percent: Option<u32>,
    deployment_circuit_breaker: Option<Breaker>,
    #[serde(rename = "strategy")]
    _strategy: Option<Rolling>,
}

#[derive(Deserialize)]
struct Breaker {
    enable: bool,
    rollback: bool,
}

#[derive(Deserialize)]
enum Rolling {
    #[serde(rename = "ROLLING")]
    Rolling,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    service: String,
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Describe {
    #[serde(default)]
    services: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct List {
    scheduling_strategy: Option<Strategy>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

impl Ecs {
    async fn notes(&self, prefix: &str) -> Result<Vec<Note>> {
        let records = self.store.scan(Note::key(prefix)).await?;
        Ok(records.iter().filter_map(|(key, json)| Note::read(key, json).ok()).collect())
    }

    /// A service that has been deleted has only its note, and one of a stack has none.
    async fn find_service(&self, reference: &str) -> Result<(Option<WorkloadView>, Option<Note>)> {
        let Ok(name) = last_part(reference).parse::<Name>() else { return Ok((None, None)) };
        let view = self.engine.workload(name.clone()).await?.filter(|view| Strategy::of(view.status.kind).is_some());
        let annotation = view.as_ref().and_then(|view| Note::deserialize(view.annotation.as_deref()?).ok());
        if annotation.is_some() {
            return Ok((view, annotation));
        }
        let is_ours = view.as_ref().is_none_or(|view| view.status.stack.as_str() == Stack::OF_ECS);
        Ok((view, self.notes(name.as_str()).await?.into_iter().find(|note| note.name == name && is_ours)))
    }

    pub(super) async fn known_service(&self, reference: &str) -> Result<Name> {
        let (view, note) = self.find_service(reference).await?;
        let unknown = || Fault::ServiceNotFound.because(format!("there is no service {reference}"));
        view.map(|view| view.status.name).or(note.map(|note| note.name)).ok_or_else(unknown)
    }

    /// One that may be changed.
    async fn own_service(&self, reference: &str) -> Result<(WorkloadView, Option<Note>)> {
        match self.find_service(self.known_service(reference).await?.as_str()).await? {
            (Some(view), _) if view.status.stack.as_str() != Stack::OF_ECS => invalid(format!(
                "{} belongs to stack {}; change its file, and apply that",
                view.status.name, view.status.stack
            )),
            (Some(view), note) if view.status.state != WorkloadState::Removing => Ok((view, note)),
            _ => Err(Fault::ServiceNotActive.because(format!("service {reference} has been deleted"))),
        }
    }

    async fn described_service(&self, reference: &str) -> Result<Option<Value>> {
        Ok(match self.find_service(reference).await? {
            (Some(view), note) => Some(self.service(&view, note.as_ref()).await),
            (None, note) => note.map(|note| self.deleted_service(&note)),
        })
    }

    async fn answer(&self, name: &Name) -> Result {
        Ok(json!({"service": self.described_service(name.as_str()).await?}))
    }

    /// One commit has the service, its note and a forced deployment, so no kill can part them.
    async fn apply(&self, name: &Name, spec: Workload, note: Option<Note>, restarts: bool) -> Result<()> {
        let mut stack = Stack::empty(Stack::OF_ECS.parse().expect("a valid name"));
        match spec {
            Workload::Daemon(daemon) => drop(stack.daemons.insert(name.clone(), daemon)),
            Workload::Service(service) => drop(stack.services.insert(name.clone(), service)),
            Workload::Job(job) => drop(stack.jobs.insert(name.clone(), job)),
        }
        let annotation = note.map(|note| Arc::new(json!(note)));
        let request =
            Apply { stacks: vec![stack], source: ApplySource::Ecs { annotation, restarts }, ..Apply::default() };
        Ok(self.engine.apply(request).await.map(drop)?)
    }

    pub(super) async fn create_service(&self, create: Create) -> Result {
        let Create { service_name: name, desired_count, client_token, tags, .. } = create;
        if let (Some(view), note) = self.find_service(name.as_str()).await?
            && view.status.stack.as_str() == Stack::OF_ECS
        {
            return match note.filter(|note| client_token.is_some() && note.client_token == client_token) {
                _ if view.status.state == WorkloadState::Removing => {
                    invalid("Unable to Start a service that is still Draining.")
                }
                Some(_) => self.answer(&name).await,
                None => invalid("Creation of service was not idempotent."),
            };
        }
        let (strategy, grace) =
            (create.scheduling_strategy.unwrap_or(Strategy::Replica), create.health_check_grace_period_seconds);
        let registered = self.active_definition(&create.task_definition).await?;
        let task = with_grace(registered.task()?, grace);
        let task_definition = self.cluster.definition(&task.family, task.revision);
        let mut spec = match (strategy, desired_count) {
            (Strategy::Daemon, _) => Workload::Daemon(Daemon::new(task)),
            (Strategy::Replica, Some(count)) => Workload::Service(Service::new(task, count)),
            (Strategy::Replica, None) => return invalid("desiredCount: a REPLICA service needs one"),
        };
        configure(&mut spec, desired_count, create.deployment_configuration)?;
        set_update(&mut spec, &tags, &registered.tags)?;
        let created_at = SystemClock.now().wall;
        let note = Note { name: name.clone(), strategy, task_definition, created_at, client_token, grace, tags };
        self.apply(&name, spec, Some(note), false).await?;
        self.answer(&name).await
    }

    /// Keeps the note of a service that is about to be deleted.
    async fn keep(&self, note: &Note) -> Result<()> {
        let (mut deleted, snapshot) = (self.notes("").await?, self.engine.snapshot());
        deleted.retain(|old| snapshot.workload(&old.name).is_none());
        deleted.sort_by_key(|old| old.created_at);
        let spent = deleted.iter().rev().skip(DELETED_KEPT).map(|old| Note::delete(&old.name));
        Ok(self.store.commit(spent.chain([note.put(&note.name)]).collect()).await?)
    }

    pub(super) async fn update_service(&self, update: Update) -> Result {
        let (WorkloadView { status, mut spec, .. }, note) = self.own_service(&update.service).await?;
        let (old, earlier) = (spec.task().clone(), note.as_ref().and_then(|note| note.grace));
        let grace = update.health_check_grace_period_seconds.or(earlier);
        let task = match update.task_definition {
            Some(reference) => {
                let registered = self.active_definition(&reference).await?;
                set_update(&mut spec, note.as_ref().map_or(&[], |note| &note.tags), &registered.tags)?;
                with_grace(registered.task()?, grace)
            }
            None => with_grace(old.clone(), grace),
        };
        if let Workload::Daemon(Daemon { task: own, .. }) | Workload::Service(Service { task: own, .. }) = &mut spec {
            *own = task.clone();
        }
        configure(&mut spec, update.desired_count, update.deployment_configuration)?;
        let task_definition = self.cluster.definition(&task.family, task.revision);
        let note = note.map(|note| Note { task_definition, grace, ..note });
        self.apply(&status.name, spec, note, update.force_new_deployment && task == old).await?;
        self.answer(&status.name).await
    }

    pub(super) async fn delete_service(&self, Delete { service, force }: Delete) -> Result {
        let (view, note) = match self.own_service(&service).await {
            Err(error) if error.fault == Fault::ServiceNotActive => {
                return self.answer(&self.known_service(&service).await?).await;
            }
            found => found?,
        };
        if view.status.kind == Kind::Service && view.status.count > 0 && !view.is_held && !force {
            return invalid("The service cannot be stopped while it is scaled above 0.");
        }
        if let Some(note) = &note {
            // A stop goes ahead on a full disk, and the service is then unknown rather than inactive.
            drop(self.keep(note).await);
        }
        let target = format!("{}/{}", view.status.kind, view.status.name);
        self.engine.stop(Stop { force, remove: true, ..Stop::of(target) }).await?;
        let mut described = self.service(&view, note.as_ref()).await;
        (described["status"], described["desiredCount"]) = (json!("DRAINING"), json!(0));
        Ok(json!({"service": described}))
    }

    pub(super) async fn describe_services(&self, Describe { services }: Describe) -> Result {
        let found = services.iter().map(|service| self.described_service(service)).collect();
        describe(&self.cluster, "service", 10, &services, found).await
    }

    pub(super) fn list_services(&self, list: List) -> Result {
        let snapshot = self.engine.snapshot();
        let is_wanted =
            |kind| Strategy::of(kind).is_some_and(|it| list.scheduling_strategy.is_none_or(|wanted| wanted == it));
        let wanted =
            snapshot.host.workloads.iter().filter(|it| is_wanted(it.kind) && it.state != WorkloadState::Removing);
        let arns = wanted.map(|it| (it.name.to_string(), self.cluster.member("service", &it.name)));
        Page::new(list.max_results.or(Some(10)), list.next_token.clone()).of("serviceArns", arns.collect())
    }
}

/// Failed checks do not count during a grace period, which is what a start period does too.
fn with_grace(mut task: Arc<TaskDefinition>, seconds: Option<u64>) -> Arc<TaskDefinition> {
    let checks = Arc::make_mut(&mut task).containers.iter_mut().flat_map(|container| &mut container.health_check);
    checks.for_each(|check| {
        check.start_period = check.start_period.max(Duration::from_secs(seconds.unwrap_or_default()))
    });
    task
}

/// The service's tag outranks that of its task definition.
fn set_update(workload: &mut Workload, service_tags: &[Value], definition_tags: &Value) -> Result<()> {
    let mut tags = service_tags.iter().chain(definition_tags.as_array().into_iter().flatten());
    let update = match tags.find(|tag| tag["key"] == UPDATE_TAG).map(|tag| spec::Update::deserialize(&tag["value"])) {
        Some(Ok(update)) => Some(update),
        Some(Err(_)) => return invalid(format!("tags: the value of {UPDATE_TAG} is overlap or replace")),
        None => None,
    };
    match workload {
        Workload::Service(service) => service.update = update,
        Workload::Daemon(daemon) => daemon.update = update.unwrap_or_default(),
        Workload::Job(_) => {}
    }
    Ok(())
}

fn configure(spec: &mut Workload, count: Option<u32>, deployment: Option<Deployment>) -> Result<()> {
    if spec.daemon().is_some() && count.is_some_and(|count| count != 1) {
        return invalid("desiredCount: a DAEMON service has one task; leave it out");
    }
    count.into_iter().for_each(|count| spec.set_count(count));
    let Some(Deployment { minimum_healthy_percent: least, maximum_percent: most, deployment_circuit_breaker, .. }) =
        deployment
    else {
        return Ok(());
    };
    let roll = |rollout: &mut Rollout| {
        deployment_circuit_breaker.iter().for_each(|it| rollout.rollback = it.enable && it.rollback)
    };
    match spec {
        Workload::Service(Service { bounds, rollout, .. }) => {
            *bounds = DeploymentLimits {
                minimum_healthy_percent: least.or(bounds.minimum_healthy_percent),
                maximum_percent: most.or(bounds.maximum_percent),
            };
            roll(rollout);
        }
        _ if most.is_some_and(|most| most != 100) => return invalid("maximumPercent: for a DAEMON service it is 100"),
        Workload::Daemon(daemon) => roll(&mut daemon.rollout),
        Workload::Job(_) => {}
    }
    Ok(())
}

#[test]
fn stored_records_keep_their_bytes() {
    crate::base::golden::assert_round_trips::<Note>("records/ecs-service");
}
