//! A fleet as the cluster of the ECS API. The leader knows the services, and each host knows its tasks.
//!
//! A service that the manager has from before its fleet stays that host's own, and can still be changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

use super::ecs_store::EcsStore;
use super::gather::Gather;
use super::host_calls::HostCall;
use super::images::{self, Pull};
use super::running::Context;
use crate::base::clock::Timestamp;
use crate::base::random::random_hex;
use crate::model::api_v1::ScaleRequest;
use crate::model::fleet::{
    Command, ECS_STACK_PREFIX, EcsApply, FleetApply, HostAction, HostState, Liveness, OneOff, Revision,
};
use crate::model::{
    Annotation, Apply, Capacity, DefinitionView, Event, HostId, Kind, RequestError, RunId, RunTask, RunView, State,
    TaskId, VolumeStatus, WorkloadStatus, WorkloadView,
};
use crate::ports::store::Store;
use crate::server::ecs::backend::{Backend, Destination, Machine, OneHost, Result, Topic};
use crate::spec::{Cpu, Memory, Name, Resources, Stack};

/// How long a one-off waits for its host to get its secrets.
const ORDERS_TIMEOUT: Duration = Duration::from_secs(10);

pub struct FleetCluster {
    context: Arc<Context>,
    store: EcsStore,
    known: Mutex<Known>,
}

/// What the operation has asked for since its last change.
#[derive(Default)]
struct Known {
    fleet: Option<Arc<Gather>>,
    views: Option<Arc<Vec<WorkloadView>>>,
    runs: Option<Arc<Vec<RunView>>>,
}

/// The API knows all its services as those of one stack.
fn shown_stack(stack: &Name) -> Name {
    let is_of_ecs = stack.as_str().starts_with(ECS_STACK_PREFIX);
    if is_of_ecs { Stack::OF_ECS.parse().expect("a valid name") } else { stack.clone() }
}

fn belongs_to(run: &RunView, workload: &WorkloadView) -> bool {
    let WorkloadStatus { name, stack, .. } = &workload.status;
    run.status.kind != Kind::Task && run.status.name == *name && run.status.stack.as_ref() == Some(stack)
}

impl FleetCluster {
    pub fn new(context: Arc<Context>) -> FleetCluster {
        FleetCluster { store: EcsStore::new(context.clone()), context, known: Mutex::default() }
    }

    fn local(&self) -> &OneHost {
        &self.context.callee.host
    }

    async fn fleet(&self) -> Result<Arc<Gather>> {
        let mut known = self.known.lock().await;
        Ok(match &known.fleet {
            Some(fleet) => fleet.clone(),
            None => known.fleet.insert(Arc::new(Gather::new(self.context.manager().await?).await?)).clone(),
        })
    }

    /// The fleet's workloads, without their runs.
    async fn views(&self) -> Result<Arc<Vec<WorkloadView>>> {
        let mut known = self.known.lock().await;
        Ok(match &known.views {
            Some(views) => views.clone(),
            None => known.views.insert(self.context.manager().await?.command(Command::Workloads, None).await?).clone(),
        })
    }

    async fn all_runs(&self) -> Result<Arc<Vec<RunView>>> {
        if let Some(runs) = self.known.lock().await.runs.clone() {
            return Ok(runs);
        }
        let views = self.views().await?;
        let by_name: BTreeMap<_, _> = views.iter().map(|view| (&view.status.name, view)).collect();
        let answers = self.fleet().await?.call_all::<Vec<RunView>>(&HostCall::Runs(None)).await;
        let mut runs: Vec<_> = answers.into_iter().flat_map(|(_, runs)| runs).collect();
        for run in &mut runs {
            // A host that the rollout has not reached takes its tasks for current.
            if let Some(view) = by_name.get(&run.status.name).filter(|view| belongs_to(run, view)) {
                run.is_current &= run.status.release == view.status.release;
                run.workload_annotation.clone_from(&view.annotation);
            }
        }
        Ok(self.known.lock().await.runs.insert(Arc::new(runs)).clone())
    }

    /// The workloads that this host has of its own.
    async fn own_workloads(&self) -> Result<Vec<WorkloadStatus>> {
        let of_fleet = self.context.engine.duties().await?.map(|duties| duties.stacks).unwrap_or_default();
        Ok(self.local().workloads().await?.into_iter().filter(|it| !of_fleet.contains(&it.stack)).collect())
    }

    async fn is_own(&self, name: &Name) -> Result<bool> {
        Ok(self.own_workloads().await?.iter().any(|workload| workload.name == *name))
    }

    async fn change<T: DeserializeOwned>(&self, command: Command) -> Result<T> {
        *self.known.lock().await = Known::default();
        Ok(self.context.manager().await?.command(command, Some(Stack::OF_ECS.to_owned())).await?)
    }

    async fn change_on<T: DeserializeOwned>(&self, host: &HostId, call: HostCall) -> Result<T> {
        let fleet = self.fleet().await?;
        *self.known.lock().await = Known::default();
        let row = fleet.overview.hosts.iter().find(|row| row.id == *host);
        fleet.call(row.ok_or_else(|| RequestError::NotFound(format!("host {host} has been removed")))?, &call).await
    }

    async fn host_of(&self, id: &RunId) -> Result<HostId> {
        let found = self.all_runs().await?.iter().find(|run| run.assignment.run == *id).map(|run| run.host.clone());
        found.ok_or_else(|| RequestError::NotFound(format!("no host that answers has task {}", id.task)))
    }

    async fn wait_for_orders(&self, host: &HostId) -> Result<()> {
        let current = async {
            while !self.fleet().await?.overview.hosts.iter().any(|row| row.id == *host && row.is_current) {
                self.known.lock().await.fleet = None;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        };
        let late = |_| RequestError::Unreachable(format!("host {host} has not taken the task's secrets"));
        tokio::time::timeout(ORDERS_TIMEOUT, current).await.map_err(late)?
    }
}

#[async_trait]
impl Backend for FleetCluster {
    fn is_fleet(&self) -> bool {
        true
    }

    fn now(&self) -> Timestamp {
        self.context.engine.now()
    }

    fn store(&self) -> &dyn Store {
        &self.store
    }

    async fn machines(&self) -> Result<Vec<Machine>> {
        let fleet = self.fleet().await?;
        let machines = fleet.overview.hosts.iter().cloned().map(|host| Machine {
            id: host.id,
            name: Some(host.name),
            labels: host.labels,
            is_draining: host.state != HostState::Active,
            is_connected: host.liveness == Liveness::Up,
            capacity: host.capacity.unwrap_or(Capacity { cpu: Cpu(0), memory: Memory(0), gpus: 0 }),
            reserved: host.reserved,
        });
        Ok(machines.collect())
    }

    async fn set_draining(&self, host: &HostId, is_draining: bool) -> Result<()> {
        let action = if is_draining { HostAction::Drain } else { HostAction::Resume };
        self.change::<Value>(Command::Host(host.to_string(), action)).await.map(drop)
    }

    async fn workloads(&self) -> Result<Vec<WorkloadStatus>> {
        let mut all = self.fleet().await?.overview.workloads.clone();
        all.iter_mut().for_each(|workload| workload.stack = shown_stack(&workload.stack));
        Ok([all, self.own_workloads().await?].concat())
    }

    async fn workload(&self, name: Name) -> Result<Option<WorkloadView>> {
        if self.is_own(&name).await? {
            return self.local().workload(name).await;
        }
        let Some(mut view) = self.views().await?.iter().find(|it| it.status.name == name).cloned() else {
            return Ok(None);
        };
        let runs = self.all_runs().await?;
        view.runs =
            runs.iter().filter(|run| belongs_to(run, &view) && run.status.state != State::Stopped).cloned().collect();
        view.status.stack = shown_stack(&view.status.stack);
        Ok(Some(view))
    }

    async fn runs(&self, ids: Option<Vec<RunId>>) -> Result<Vec<RunView>> {
        let is_meant = |run: &&RunView| ids.as_ref().is_none_or(|ids| ids.contains(&run.assignment.run));
        Ok(self.all_runs().await?.iter().filter(is_meant).cloned().collect())
    }

    async fn events(&self, topic: Topic) -> Result<Vec<Event>> {
        let fleet = self.fleet().await?;
        let mut events: Vec<Event> = fleet.running.command(Command::Events, None).await?;
        events.retain(|event| topic.has(event));
        for (host, own) in fleet.call_all::<Vec<Event>>(&HostCall::Events(topic)).await {
            events.extend(own.into_iter().map(|event| Event { host: Some(host.name.clone()), ..event }));
        }
        events.sort_by_key(|event| std::cmp::Reverse((event.at, event.cursor)));
        Ok(events)
    }

    async fn definitions(&self, family: &str) -> Result<Vec<DefinitionView>> {
        let (views, mut found) = (self.views().await?, self.local().definitions(family).await?);
        found.retain(|definition| definition.task.fleet_release().is_none());
        for WorkloadView { status, rollouts, .. } in views.iter() {
            for rollout in rollouts.iter().filter(|rollout| rollout.spec.task().family.as_str() == family) {
                found.push(DefinitionView {
                    owner: status.name.to_string(),
                    revision: rollout.spec.task().revision_in(rollout.release),
                    at: rollout.at,
                    task: rollout.spec.task().clone(),
                    is_in_force: status.release == Some(rollout.release),
                });
            }
        }
        Ok(found)
    }

    async fn revisions_in_use(&self) -> Result<BTreeSet<(Name, u32)>> {
        let (views, runs) = (self.views().await?, self.all_runs().await?);
        let of_runs = runs.iter().filter(|run| run.status.state != State::Stopped).map(|run| &run.assignment.task);
        let tasks = views.iter().map(|view| view.spec.task()).chain(of_runs);
        Ok(tasks
            .map(|task| (task.family.clone(), task.revision))
            .chain(self.local().revisions_in_use().await?)
            .collect())
    }

    async fn csi_plugins(&self) -> Result<BTreeSet<Name>> {
        let views = self.views().await?;
        let plugins = views.iter().filter_map(|view| Some(view.spec.driver()?.plugin.clone()));
        Ok(plugins.chain(self.local().csi_plugins().await?).collect())
    }

    fn volumes(&self) -> Vec<VolumeStatus> {
        let shown = |volume: VolumeStatus| VolumeStatus { stack: volume.stack.as_ref().map(shown_stack), ..volume };
        self.local().volumes().into_iter().map(shown).collect()
    }

    async fn apply(&self, mut stack: Stack, annotation: Arc<Value>, restarts: bool) -> Result<()> {
        let Some((name, spec)) = stack.workloads().next().map(|(name, spec)| (name.clone(), spec)) else {
            return Ok(());
        };
        if self.is_own(&name).await? {
            return self.local().apply(stack, annotation, restarts).await;
        }
        if let Some(volume) = spec.volumes().values().find(|volume| !stack.volumes.contains_key(*volume)) {
            let fix = "put the service in that stack, or give it volumeConfigurations";
            return Err(RequestError::invalid(format!(
                "in a fleet, only its own stack can use volume {volume}; {fix}"
            )));
        }
        stack.name =
            format!("{ECS_STACK_PREFIX}{name}").parse().map_err(|_| RequestError::invalid("its name is too long"))?;
        let stacks = vec![stack];
        let images = images::find(&*self.fleet().await?, &self.context.callee, &stacks, Pull::First).await?;
        let (request, ecs) = (Apply { stacks, ..Apply::default() }.into(), Some(EcsApply { annotation, restarts }));
        let apply = FleetApply { request, files: BTreeMap::new(), images, ecs };
        self.change::<Value>(Command::Apply(Box::new(apply))).await.map(drop)
    }

    async fn scale(&self, service: &WorkloadStatus, count: u32) -> Result<()> {
        if self.is_own(&service.name).await? {
            return self.local().scale(service, count).await;
        }
        let counts = [(format!("service/{}", service.name), count)].into();
        self.change::<Value>(Command::Scale(ScaleRequest { counts, dry_run: false })).await.map(drop)
    }

    async fn remove(&self, workload: &WorkloadStatus, force: bool) -> Result<()> {
        if self.is_own(&workload.name).await? {
            return self.local().remove(workload, force).await;
        }
        self.change::<Value>(Command::Remove(vec![format!("{}/{}", workload.kind, workload.name)])).await.map(drop)
    }

    async fn abort_rollout(&self, name: Name) -> Result<()> {
        if self.is_own(&name).await? {
            return self.local().abort_rollout(name).await;
        }
        self.change(Command::AbortRollout(name)).await
    }

    async fn annotate(&self, annotation: Annotation) -> Result<()> {
        match &annotation {
            Annotation::OfWorkload(name, _) if self.is_own(name).await? => self.local().annotate(annotation).await,
            Annotation::OfWorkload(name, value) => self.change(Command::Annotate(name.clone(), value.clone())).await,
            Annotation::OfRun(run, _) => {
                self.change_on(&self.host_of(run).await?, HostCall::Annotate(annotation)).await
            }
        }
    }

    async fn run(&self, task: RunTask, Destination { host, labels }: Destination) -> Result<TaskId> {
        let secrets: BTreeSet<_> = task.task.secret_references().map(Revision::secret_name).collect();
        let (has_secrets, token) = (!secrets.is_empty(), task.token.clone().unwrap_or_else(|| random_hex(16)));
        let one_off = OneOff { token, host, labels, resources: Resources::of(&task.task), secrets };
        let host = self.change::<Result<HostId>>(Command::PlaceOneOff(one_off)).await??;
        if has_secrets {
            self.wait_for_orders(&host).await?;
        }
        self.change_on(&host, HostCall::Run(Box::new(task))).await
    }

    async fn stop_run(&self, run: RunId, reason: String) -> Result<()> {
        self.change_on(&self.host_of(&run).await?, HostCall::StopRun(run, reason)).await
    }

    async fn protect(&self, runs: Vec<RunId>, period: Option<Duration>) -> Result<()> {
        for run in runs {
            self.change_on::<()>(&self.host_of(&run).await?, HostCall::Protect(vec![run], period)).await?;
        }
        Ok(())
    }
}
