//! The way into the engine: starts it, sends it commands, and runs queries on its state.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ractor::Actor;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::actor::{Args, EngineActor};
use super::checkpoint::CheckpointWriter;
use super::event_log::EventLog;
use super::events::EventRecorder;
use super::message::{Message, Reply, UserRequest};
use super::pinning::{self, FileCopies, FilesInUse};
use super::policy::selector::{self, Purpose};
use super::policy::{drain_plan, pins};
use super::publisher::Publisher;
use super::queries::{containers, describe, fleet, history, needed, needs, ports, status, views, why};
use super::restore::{LoadedState, restore};
use super::state::{HostInfo, IngressInfo, RequestFacts, State};
use super::{certificates, commands, mounts};
use crate::actor::{ActorName, Address, Sender, actor_span};
use crate::base::clock::{Now, Timestamp};
use crate::model::fleet::{Duties, HostFacts};
use crate::model::{
    Annotation, Apply, ApplyResult, ApplySource, Attached, Capacity, Change, DefinitionView, Description, Drain,
    DrainCause, DrainPlan, Explanation, History, HostId, LogSelector, LogSources, Needs, PortStatus, Presence,
    ReleaseNumber, ReleaseSummary, RequestError, Restart, RollBack, RunId, RunTask, RunView, RuntimeId, Scale,
    Selection, SentFiles, Snapshot, Stop, TaskId, VolumeAction, WorkloadView,
};
use crate::ports::Ports;
use crate::ports::secrets::ChangedSecrets;
use crate::ports::store::StoreError;
use crate::spec::{
    AcmeConfig, Config, IngressConfig, Name, Pins, Problem, Problems, PullPolicy, RolesConfig, Stack, Workload,
};
use crate::telemetry::metrics::Metrics;

/// How long a reader of the events waits for a slow disk.
const EVENT_COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the engine did not start: {0}")]
    Spawn(#[from] ractor::SpawnErr),
}

/// The settings that the engine acts on.
pub struct Options {
    stacks_dir: Option<String>,
    port_address: IpAddr,
    pull_policy: PullPolicy,
    ingress: IngressConfig,
    acme: AcmeConfig,
    roles: RolesConfig,
}

impl Options {
    pub fn of(config: &Config) -> Options {
        // The engine compares this with the folder of a stack's file, which has its links resolved too.
        let resolved = config.stacks_dir.as_ref().map(|dir| dir.canonicalize().unwrap_or_else(|_| dir.clone()));
        Options {
            stacks_dir: resolved.map(|dir| dir.to_string_lossy().into_owned()),
            port_address: config.port_address(),
            pull_policy: config.images.pull,
            ingress: config.ingress.clone(),
            acme: config.acme.clone(),
            roles: config.roles.clone(),
        }
    }
}

/// A command that succeeds is on disk, and shows in every snapshot from then on.
#[derive(Clone)]
pub struct EngineHandle {
    engine: Address<Message>,
    ports: Ports,
    files: FileCopies,
    sender: Sender,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    history: watch::Receiver<History>,
    request: Option<Arc<UserRequest>>,
}

impl EngineHandle {
    /// Restores the engine from the store and starts it. The join handle ends if the engine ever does.
    pub async fn start(
        ports: Ports,
        host_id: HostId,
        options: Options,
    ) -> Result<(EngineHandle, JoinHandle<()>), StartError> {
        let span = actor_span(&ActorName::named("engine"));
        let records = ports.store.scan(String::new()).await?;
        let mut loaded = span.in_scope(|| LoadedState::read(&records));
        if let Some((_, error)) = loaded.unreadable.pop_first() {
            return Err(error.into());
        }
        let events = EventRecorder::new(EventLog::restore(&records), ports.metrics.clone());
        drop(records);

        let now = ports.clock.now();
        let checkpoint = CheckpointWriter::new(loaded.checkpoint.clone());
        let mut state = span.in_scope(|| restore(now, host_info(&ports, host_id, options), loaded));
        let specs = state.workloads().values().flat_map(|workload| workload.specs());
        let of_runs = state.runs().all().map(|run| &*run.assignment().task);
        let tasks: Vec<_> = specs.map(|spec| &**spec.task()).chain(of_runs).collect();
        let facts = mounts::examine_paths(&ports, &tasks).await;
        state.record_mount_facts(&facts);

        let files = FileCopies::new(ports.files.clone());
        adopt_unreleased_stacks(&mut state, now, &files).await;
        let publisher = Publisher::new(&state, status::host_status(&state, now));
        let snapshots = publisher.subscribe();
        let history = events.log.history();
        let sender = Sender::new(ports.clock.clone(), ports.tracer.clone());
        let args = Args {
            ports: ports.clone(),
            sender: sender.clone(),
            state,
            checkpoint,
            events,
            publisher,
            files: files.clone(),
        };
        let (engine, running) = Actor::spawn(None, EngineActor, args).await?;
        Ok((EngineHandle { engine, ports, files, sender, snapshots, history, request: None }, running))
    }

    /// Ends the engine and its children at once, as the death of the process would.
    pub fn kill(&self) {
        self.engine.kill();
    }

    /// Returns a handle whose commands leave an event that says who has asked for them, if that is known.
    pub fn requested(&self, by: Option<&str>, action: String) -> EngineHandle {
        EngineHandle { request: by.map(|by| Arc::new(UserRequest { by: by.to_owned(), action })), ..self.clone() }
    }

    /// Leaves that event for a request that is no command of the engine's.
    pub async fn record_request(&self) -> Result<(), RequestError> {
        if self.request.is_some() { self.ask(Message::Record).await } else { Ok(()) }
    }

    // What the engine publishes.

    /// The latest status, and word of each change. Reading it never waits for the engine.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.clone()
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// The time on the engine's wall clock.
    pub fn now(&self) -> Timestamp {
        self.ports.clock.now().wall
    }

    pub fn metrics(&self) -> &Metrics {
        &self.ports.metrics
    }

    /// The stored events. Whoever has seen something happen expects to find its event, so this first waits for the
    /// events that are on their way to the disk.
    pub async fn history(&self) -> watch::Receiver<History> {
        let mut history = self.history.clone();
        if self.snapshot().host.store_error.is_none() {
            let emitted = history.borrow().noted;
            let _ = tokio::time::timeout(EVENT_COMMIT_TIMEOUT, history.wait_for(|it| it.newest() >= emitted)).await;
        }
        history
    }

    // Commands.

    pub async fn apply(&self, request: Apply) -> Result<ApplyResult, RequestError> {
        let files_in_use = self.files.hold().await;
        self.apply_holding(request, files_in_use).await
    }

    /// A dry run is the same command, on a copy of the state that is then dropped.
    async fn apply_holding(&self, mut request: Apply, files_in_use: FilesInUse) -> Result<ApplyResult, RequestError> {
        let specs: Vec<_> = request.stacks.iter().flat_map(Stack::workloads).map(|(_, spec)| spec).collect();
        let tasks: Vec<_> = specs.iter().map(|spec| &**spec.task()).collect();
        if request.pull && request.dry_run {
            return Err(pull_in_dry_run());
        }
        if specs.iter().flat_map(Workload::routes).any(|route| route.tls.is_some()) {
            let routes = self.query("Routes", |state, _| Ok(certificates::new_routes(state, &request))).await?;
            certificates::check(&self.ports, routes).await?;
        }
        mounts::check_for_conflicts(&self.ports, &request.stacks).await?;
        if request.pull {
            pinning::pull_images(&self.ports, &tasks).await?;
        }
        let mut facts = mounts::examine(&self.ports, &tasks).await;
        // A rollback has its pins, a deployment of the ECS API pulls its own, and the agent's start moves no tag.
        if matches!(request.source, ApplySource::Client | ApplySource::Up | ApplySource::Reload) {
            pinning::find_images(&self.ports, &tasks, &mut facts).await;
        }
        match &request.source {
            ApplySource::Rollback(_) => {}
            ApplySource::Fleet { inputs, .. } => {
                for (name, spec) in request.stacks.iter().flat_map(Stack::workloads) {
                    let Some((pins, files)) = inputs.get(name) else { continue };
                    let pins = facts.pins_of_workloads.entry(name.clone()).or_insert_with(|| pins.clone());
                    self.files.store(&[spec.task()], files, false, pins).await?;
                }
            }
            _ => {
                self.files.store(&tasks, &std::mem::take(&mut request.files), request.dry_run, &mut facts.pins).await?
            }
        }
        facts.secrets = self.changed_secrets(&request).await?;
        if request.dry_run {
            return self
                .query("Preview", |state, now| commands::apply::apply(&mut state.clone(), now, request, &facts))
                .await;
        }
        self.ask(|reply| Message::Apply(request, facts, files_in_use, reply)).await
    }

    /// Reads secrets here in the caller's task, because the engine never waits for a source of secrets.
    async fn changed_secrets(&self, request: &Apply) -> Result<ChangedSecrets, RequestError> {
        if !commands::secrets::are_checked_by(request) {
            return Ok(ChangedSecrets::default());
        }
        let given = self.query("Secrets", |state, _| Ok(commands::secrets::to_check(state, request))).await?;
        Ok(ChangedSecrets::find(&*self.ports.secrets, &given).await)
    }

    pub async fn roll_back(&self, request: RollBack) -> Result<ApplyResult, RequestError> {
        let files_in_use = self.files.hold().await;
        let plan = self.query("PlanRollback", |state, _| commands::rollback::plan(state, request)).await?;
        if let ApplySource::Rollback(release) = plan.apply.source {
            pinning::require_images(&self.ports, release, &plan.local_images).await?;
        }
        self.apply_holding(plan.apply, files_in_use).await
    }

    pub async fn scale(&self, request: Scale) -> Result<ApplyResult, RequestError> {
        self.ask(|reply| Message::Scale(request, reply)).await
    }

    pub async fn preview_scale(&self, request: Scale) -> Result<ApplyResult, RequestError> {
        self.query("Preview", |state, now| commands::scale::scale(&mut state.clone(), now, &request)).await
    }

    pub async fn run(&self, request: RunTask) -> Result<TaskId, RequestError> {
        self.run_with_files(request, SentFiles::new()).await
    }

    /// Runs a task whose files a client on another machine has sent. They are stored until the task has ended.
    pub async fn run_with_files(&self, request: RunTask, sent: SentFiles) -> Result<TaskId, RequestError> {
        let mut facts = mounts::examine(&self.ports, &[&request.task]).await;
        let mut files_in_use = None;
        if !sent.is_empty() {
            files_in_use = Some(self.files.hold().await);
            self.files.store(&[&request.task], &sent, false, &mut facts.pins).await?;
        }
        self.ask(|reply| Message::Run(request, facts, files_in_use, reply)).await
    }

    /// Says that a client has attached to a container. This is not stored and has no answer, so the client repeats it
    /// for as long as the container waits.
    pub fn attached(&self, attached: Attached) {
        self.sender.send(&self.engine, Message::Attached(attached));
    }

    pub async fn stop(&self, request: Stop) -> Result<Selection, RequestError> {
        self.ask(|reply| Message::Stop(request, reply)).await
    }

    /// Stops one run alone, so that its daemon or service gets another.
    pub async fn stop_run(&self, run: RunId, reason: String) -> Result<(), RequestError> {
        self.ask(|reply| Message::StopRun(run, reason, reply)).await
    }

    pub async fn annotate(&self, annotation: Annotation) -> Result<(), RequestError> {
        self.ask(|reply| Message::Annotate(annotation, reply)).await
    }

    /// Keeps these runs from being scaled away or replaced for so long. Without a period, it ends their protection.
    pub async fn protect(&self, runs: Vec<RunId>, period: Option<Duration>) -> Result<(), RequestError> {
        self.ask(|reply| Message::Protect(runs, period, reply)).await
    }

    /// Rolls back the workload's rollout although it has not failed.
    pub async fn abort_rollout(&self, name: Name) -> Result<(), RequestError> {
        self.ask(|reply| Message::AbortRollout(name, reply)).await
    }

    pub async fn restart(&self, request: Restart) -> Result<Selection, RequestError> {
        let facts = self.images_of_restart(&request).await?;
        self.ask(|reply| Message::Restart(request, facts, reply)).await
    }

    pub async fn preview_restart(&self, request: Restart) -> Result<(Selection, Vec<Change>), RequestError> {
        if request.pull {
            return Err(pull_in_dry_run());
        }
        let facts = self.images_of_restart(&request).await?;
        self.query("Preview", |state, now| commands::restart::preview(state, now, &request, &facts)).await
    }

    async fn images_of_restart(&self, request: &Restart) -> Result<RequestFacts, RequestError> {
        let tasks = self.query("PlanRestart", |state, _| commands::restart::tasks_of(state, request)).await?;
        let tasks: Vec<_> = tasks.iter().map(Arc::as_ref).collect();
        if request.pull {
            pinning::pull_images(&self.ports, &tasks).await?;
        }
        let mut facts = RequestFacts::default();
        pinning::find_images(&self.ports, &tasks, &mut facts).await;
        Ok(facts)
    }

    /// Records what the host's fleet wants of it beyond its stacks, and returns the stacks that are the fleet's.
    pub async fn set_duties(&self, duties: Option<Duties>) -> Result<BTreeSet<Name>, RequestError> {
        self.ask(|reply| Message::SetDuties(duties.map(Box::new), reply)).await
    }

    pub async fn set_etcd(&self, daemon: Option<Workload>) -> Result<(), RequestError> {
        self.ask(|reply| Message::SetEtcd(daemon.map(Box::new), reply)).await
    }

    pub async fn drain(&self, request: Drain) -> Result<(), RequestError> {
        self.ask(|reply| Message::Drain(request, reply)).await
    }

    /// Drains a host that is going down, and has `budget` for it.
    pub async fn shut_down(&self, budget: Duration) -> Result<(), RequestError> {
        self.ask(|reply| Message::ShutDown(budget, reply)).await
    }

    /// Ends the drain if its cause is `up_to_cause` or a weaker one, in the order of [`DrainCause`]. Returns whether it
    /// did.
    pub async fn resume(&self, up_to_cause: DrainCause) -> Result<bool, RequestError> {
        self.ask(|reply| Message::Resume(up_to_cause, reply)).await
    }

    /// Starts the CSI driver unless it is present, and returns its presence.
    pub async fn ensure_driver(&self, name: Name) -> Result<Presence, RequestError> {
        self.ask(|reply| Message::EnsureDriver(name.clone(), reply)).await?;
        self.driver_presence(name).await
    }

    pub async fn act_on_volume(&self, name: Name, action: VolumeAction) -> Result<(), RequestError> {
        self.ask(|reply| Message::Volume(name, action, reply)).await
    }

    /// Has the usage of every published volume measured. The figures show in a later snapshot.
    pub async fn measure_volumes(&self) -> Result<(), RequestError> {
        self.ask(Message::MeasureVolumes).await
    }

    // Queries.

    /// Answers "is this CSI driver present?". Asking starts nothing.
    pub async fn driver_presence(&self, name: Name) -> Result<Presence, RequestError> {
        self.ask(|reply| Message::IsDriverPresent(name, reply)).await
    }

    /// The runs with these ids, or else all.
    pub async fn runs(&self, ids: Option<Vec<RunId>>) -> Result<Vec<RunView>, RequestError> {
        self.query("Runs", move |state, now| Ok(views::runs(state, now, ids.as_deref()))).await
    }

    pub async fn workload(&self, name: Name) -> Result<Option<WorkloadView>, RequestError> {
        self.query("Workload", move |state, now| Ok(views::workload(state, now, &name))).await
    }

    /// The definitions of a family that are in a kept release, or that a run has.
    pub async fn definitions(&self, family: &str) -> Result<Vec<DefinitionView>, RequestError> {
        self.query("Definitions", |state, _| Ok(views::definitions(state, family))).await
    }

    pub async fn revisions_in_use(&self) -> Result<BTreeSet<(Name, u32)>, RequestError> {
        self.query("RevisionsInUse", |state, _| Ok(views::revisions_in_use(state))).await
    }

    pub async fn csi_plugins(&self) -> Result<BTreeSet<Name>, RequestError> {
        self.query("CsiPlugins", |state, _| Ok(views::csi_plugins(state))).await
    }

    pub async fn duties(&self) -> Result<Option<Duties>, RequestError> {
        self.query("Duties", |state, _| Ok(state.fleet().cloned())).await
    }

    pub async fn fleet_facts(&self) -> Result<HostFacts, RequestError> {
        self.query("FleetFacts", |state, _| Ok(fleet::facts(state))).await
    }

    pub async fn drain_plan(&self) -> Result<DrainPlan, RequestError> {
        self.query("PlanDrain", |state, _| Ok(drain_plan::plan(state))).await
    }

    /// Finds what a target that the user has typed stands for.
    pub async fn resolve(&self, target: String) -> Result<Selection, RequestError> {
        self.query("Resolve", move |state, _| selector::resolve(state, &target, Purpose::Read)).await
    }

    pub async fn why(&self, target: Option<String>) -> Result<Vec<Explanation>, RequestError> {
        let target = target.as_deref();
        let given = self.query("Secrets", |state, _| why::secrets_to_check(state, target)).await?;
        let secrets = ChangedSecrets::find(&*self.ports.secrets, &given).await;
        self.query("Why", |state, now| why::why(state, now, target, &secrets)).await
    }

    pub async fn needs(&self) -> Result<Needs, RequestError> {
        self.query("Needs", needs::needs).await
    }

    pub async fn describe(&self, target: String) -> Result<Description, RequestError> {
        self.query("Describe", move |state, now| describe::describe(state, now, &target)).await
    }

    pub async fn exec_target(&self, target: String, container: Option<Name>) -> Result<RuntimeId, RequestError> {
        self.query("Enter", move |state, _| containers::exec_target(state, &target, container.as_ref())).await
    }

    pub async fn log_sources(&self, selector: LogSelector) -> Result<LogSources, RequestError> {
        self.query("LogSources", move |state, _| containers::log_sources(state, &selector)).await
    }

    /// The stack's releases, oldest first, or else the one with this number.
    pub async fn releases(
        &self,
        stack: Name,
        only: Option<ReleaseNumber>,
        shows_values: bool,
    ) -> Result<Vec<ReleaseSummary>, RequestError> {
        self.query("History", move |state, _| history::history(state, &stack, only, shows_values)).await
    }

    /// The names and ids of the images that must stay on the host.
    pub async fn needed_images(&self) -> Result<BTreeSet<String>, RequestError> {
        self.query("NeededImages", |state, _| Ok(needed::images(state))).await
    }

    /// The ports of every service, with their routes and targets.
    pub async fn ports(&self) -> Result<Vec<PortStatus>, RequestError> {
        self.query("Ports", |state, _| Ok(ports::ports(state))).await
    }

    /// Succeeds if the engine still handles its messages.
    pub async fn ping(&self) -> Result<(), RequestError> {
        self.query("Ping", |_, _| Ok(())).await
    }

    /// Runs a query in the caller's task, so that a panic in it ends that task and not the engine.
    pub(crate) async fn query<T>(
        &self,
        name: &'static str,
        query: impl FnOnce(&State, Now) -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let state = self.ask(|reply| Message::Query(name, reply)).await?;
        query(&state, self.ports.clock.now())
    }

    async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, RequestError> {
        let (answer, answered) = oneshot::channel();
        self.sender.send(&self.engine, message(Reply { answer, request: self.request.clone() }));
        answered.await.unwrap_or(Err(RequestError::Gone))
    }
}

fn pull_in_dry_run() -> RequestError {
    let message = "a pull changes the host's images, and a dry run changes nothing; leave one out";
    Problems::from(Problem::new("pull", message)).into()
}

/// Makes a release of each stack that runs without one. Each of its files gets a copy if it is still as it was applied,
/// and otherwise stays live. Its images are pinned as its containers are inspected.
async fn adopt_unreleased_stacks(state: &mut State, now: Now, files: &FileCopies) {
    for stack in commands::releases::unreleased_stacks(state) {
        let workloads: Vec<_> = state.workloads_of_series(&stack).cloned().collect();
        let tasks: Vec<_> = workloads.iter().map(|workload| &**workload.spec().task()).collect();
        let mut copies = Pins::default();
        if let Err(error) = files.store(&tasks, &BTreeMap::new(), false, &mut copies).await {
            tracing::warn!("some files of stack {stack} stay live until it is next applied: {error}");
        }
        let writable_paths = pins::writable_paths(state, state.workloads().values().map(|workload| workload.spec()));
        for workload in &workloads {
            let Pins { files, environment_files, .. } = pins::select(workload.spec().task(), &copies, &writable_paths);
            let mut pins = Pins::clone(&workload.status.pins);
            pins.files.extend(files);
            pins.environment_files.extend(environment_files);
            state.refine_pins(&workload.name, pins);
        }
        commands::releases::adopt(state, now, &stack);
    }
}

fn host_info(ports: &Ports, host_id: HostId, options: Options) -> HostInfo {
    let Options { stacks_dir, port_address, pull_policy, ingress, acme, roles } = options;
    let capabilities = ports.sandbox.capabilities();
    let gpus = u32::try_from(capabilities.gpus.len()).unwrap_or(u32::MAX);
    HostInfo {
        host_id,
        boot: ports.host.boot_id(),
        capacity: Capacity { gpus, ..ports.host.capacity() },
        capabilities,
        stacks_dir,
        port_address,
        pull_policy,
        ingress: IngressInfo {
            config: ingress,
            acme,
            folder: ports.ingress.folder(),
            folder_id: ports.ingress.folder_id(),
            build: ports.ingress.build(),
        },
        roles,
        seed: ports.host.random_seed(),
    }
}
