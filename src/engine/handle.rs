//! The way in: starts the engine, and asks things of it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ractor::Actor;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::actor::{Engine, Setup};
use super::checkpoint::LoadedState;
use super::core::{Core, HostInfo, WorkloadRecord};
use super::event_log::EventLog;
use super::message::{Message, Reply};
use super::mounts;
use crate::actor::{ActorName, Address, Sender, actor_span};
use crate::base::clock::Now;
use crate::model::{
    Apply, ApplyResult, Attached, Capacity, Description, Drain, DrainCause, DrainPlan, Explanation, History, HostId,
    LogSelector, LogSources, Presence, RequestError, Restart, RunId, RunTask, RunView, RuntimeId, Selection, Snapshot,
    Stop, TaskId, VolumeAction, WorkloadView,
};
use crate::ports::Ports;
use crate::ports::store::StoreError;
use crate::spec::{Config, Image, Name, Stack};

/// How long a reader of the history waits for a slow disk.
const CATCH_UP: Duration = Duration::from_secs(5);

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
}

impl Options {
    pub fn of(config: &Config) -> Options {
        // The folder of a stack's source has no links in it either.
        let resolved = config.stacks_dir.as_ref().map(|dir| dir.canonicalize().unwrap_or_else(|_| dir.clone()));
        Options {
            stacks_dir: resolved.map(|dir| dir.to_string_lossy().into_owned()),
            port_address: config.port_address(),
        }
    }
}

/// A request that succeeds is on disk, and shows in every snapshot from then on.
#[derive(Clone)]
pub struct EngineHandle {
    engine: Address<Message>,
    ports: Ports,
    sender: Sender,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    history: watch::Receiver<History>,
}

impl EngineHandle {
    /// Restores the engine from the store and starts it. The join handle ends if the engine ever does.
    pub async fn start(
        ports: Ports,
        host_id: HostId,
        Options { stacks_dir, port_address }: Options,
    ) -> Result<(EngineHandle, JoinHandle<()>), StartError> {
        let (records, span) = (ports.store.scan(String::new()).await?, actor_span(&ActorName::named("engine")));
        let mut contents = span.in_scope(|| LoadedState::of(&records));
        if let Some((_, error)) = contents.unreadable.pop_first() {
            return Err(error.into());
        }
        let (host, now) = (&ports.host, ports.clock.now());
        let capabilities = ports.sandbox.capabilities();
        let capacity = Capacity { gpus: u32::try_from(capabilities.gpus.len()).unwrap_or(u32::MAX), ..host.capacity() };
        let setting = HostInfo {
            host_id,
            boot: host.boot_id(),
            capacity,
            capabilities,
            stacks_dir,
            port_address,
            seed: host.entropy(),
        };
        let (ledger, mut core) = (contents.ledger.clone(), span.in_scope(|| Core::restore(now, setting, contents)));
        let applied = ledger.workloads.values().flat_map(WorkloadRecord::specs).map(|spec| &**spec.task());
        let tasks: Vec<_> = applied.chain(ledger.runs.values().map(|run| &*run.assignment.task)).collect();
        core.learn_paths(&mounts::examine_paths(&ports, &tasks).await);

        let (publisher, snapshots) = watch::channel(Arc::new(core.snapshot(now)));
        let sender = Sender::new(ports.clock.clone(), ports.tracer.clone());
        let chronicle = EventLog::restore(&records);
        let history = chronicle.history();
        let setup = Setup { ports: ports.clone(), sender: sender.clone(), core, ledger, chronicle, publisher };
        let (engine, running) = Actor::spawn(None, Engine, setup).await?;
        Ok((EngineHandle { engine, ports, sender, snapshots, history }, running))
    }

    /// The latest status, and word of each change. Reading it never waits for the engine.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.clone()
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Whoever has seen something happen expects to find its event, so this waits for those on their way to the disk.
    pub async fn history(&self) -> watch::Receiver<History> {
        let mut history = self.history.clone();
        if self.snapshot().host.store_error.is_none() {
            let noted = history.borrow().noted;
            drop(tokio::time::timeout(CATCH_UP, history.wait_for(|it| it.newest() >= noted)).await);
        }
        history
    }

    pub async fn apply(&self, request: Apply) -> Result<ApplyResult, RequestError> {
        let tasks: Vec<_> = request.stacks.iter().flat_map(Stack::workloads).map(|(_, it)| it.task().clone()).collect();
        let tasks: Vec<_> = tasks.iter().map(|task| &**task).collect();
        let facts = mounts::examine(&self.ports, &tasks).await;
        if request.dry_run {
            return self.look("Preview", |core, now| core.clone().apply(now, request, &facts)).await;
        }
        self.ask(|reply| Message::Apply(request, facts, reply)).await
    }

    pub async fn run(&self, request: RunTask) -> Result<TaskId, RequestError> {
        let facts = mounts::examine(&self.ports, &[&request.task]).await;
        self.ask(|reply| Message::Run(request, facts, reply)).await
    }

    /// It is not stored and has no answer. A client repeats it for as long as the container awaits it.
    pub fn attached(&self, attached: Attached) {
        self.sender.send(&self.engine, Message::Attached(attached));
    }

    pub async fn stop(&self, request: Stop) -> Result<Selection, RequestError> {
        self.ask(|reply| Message::Stop(request, reply)).await
    }

    pub async fn stop_run(&self, run: RunId, reason: String) -> Result<(), RequestError> {
        self.ask(|reply| Message::StopRun(run, reason, reply)).await
    }

    pub async fn runs(&self, ids: Option<Vec<RunId>>) -> Result<Vec<RunView>, RequestError> {
        self.look("Runs", move |core, _| Ok(core.run_views(ids.as_deref()))).await
    }

    pub async fn workload(&self, name: Name) -> Result<Option<WorkloadView>, RequestError> {
        self.look("Workload", move |core, _| Ok(core.workload_view(&name))).await
    }

    pub async fn drain(&self, request: Drain) -> Result<(), RequestError> {
        self.ask(|reply| Message::Drain(request, reply)).await
    }

    /// A drain for a host that is going down, and has `budget` for it.
    pub async fn shut_down(&self, budget: Duration) -> Result<(), RequestError> {
        self.ask(|reply| Message::ShutDown(budget, reply)).await
    }

    pub async fn drain_plan(&self) -> Result<DrainPlan, RequestError> {
        self.look("PlanDrain", |core, _| Ok(core.drain_plan())).await
    }

    pub async fn restart(&self, request: Restart) -> Result<Selection, RequestError> {
        self.ask(|reply| Message::Restart(request, reply)).await
    }

    pub async fn resolve(&self, target: String) -> Result<Selection, RequestError> {
        self.look("Resolve", move |core, _| core.resolve(&target)).await
    }

    pub async fn why(&self, target: Option<String>) -> Result<Vec<Explanation>, RequestError> {
        self.look("Why", move |core, now| core.why(now, target.as_deref())).await
    }

    pub async fn describe(&self, target: String) -> Result<Description, RequestError> {
        self.look("Describe", move |core, now| core.describe(now, &target)).await
    }

    pub async fn exec_target(&self, target: String, container: Option<Name>) -> Result<RuntimeId, RequestError> {
        self.look("Enter", move |core, _| core.exec_target(&target, container.as_ref())).await
    }

    /// An answer shows that the engine still takes its mail.
    pub async fn ping(&self) -> Result<(), RequestError> {
        self.look("Ping", |_, _| Ok(())).await
    }

    /// Ends the drain, unless its cause outranks `authority`. Says whether it did.
    pub async fn resume(&self, authority: DrainCause) -> Result<bool, RequestError> {
        self.ask(|reply| Message::Resume(authority, reply)).await
    }

    pub async fn log_sources(&self, selector: LogSelector) -> Result<LogSources, RequestError> {
        self.look("LogSources", move |core, _| core.log_sources(&selector)).await
    }

    pub async fn needed_images(&self) -> Result<BTreeSet<Image>, RequestError> {
        self.look("NeededImages", |core, _| Ok(core.needed_images())).await
    }

    /// Is this CSI driver present? Asking starts nothing.
    pub async fn driver_presence(&self, name: Name) -> Result<Presence, RequestError> {
        self.ask(|reply| Message::IsDriverPresent(name, reply)).await
    }

    /// Checks and starts in one step.
    pub async fn ensure_driver(&self, name: Name) -> Result<Presence, RequestError> {
        self.ask(|reply| Message::EnsureDriver(name.clone(), reply)).await?;
        self.driver_presence(name).await
    }

    pub async fn act_on_volume(&self, name: Name, action: VolumeAction) -> Result<(), RequestError> {
        self.ask(|reply| Message::Volume(name, action, reply)).await
    }

    /// The usage shows in a later snapshot.
    pub async fn measure_volumes(&self) -> Result<(), RequestError> {
        self.ask(Message::MeasureVolumes).await
    }

    /// Ends the engine and its children at once, as the death of the process would.
    pub fn kill(&self) {
        self.engine.kill();
    }

    /// Runs a query in the caller's task, so that a panic in it ends that task and not the engine.
    pub(crate) async fn look<T>(
        &self,
        name: &'static str,
        query: impl FnOnce(&Core, Now) -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let core = self.ask(|reply| Message::Look(name, reply)).await?;
        query(&core, self.ports.clock.now())
    }

    async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, RequestError> {
        let (reply, answer) = oneshot::channel();
        self.sender.send(&self.engine, message(reply));
        answer.await.unwrap_or(Err(RequestError::Gone))
    }
}
