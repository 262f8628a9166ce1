//! The ports of one agent process, through which every effect passes.
//!
//! Each effect is counted and journalled here, and meets the crash that is planned for it. Once the agent is dead, an
//! effect neither begins nor returns.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::{BoxFuture, pending};
use futures::stream::BoxStream;

use super::docker::SimDocker;
use super::files::SimFiles;
use super::ingress::SimIngress;
use super::{World, kernel};
use crate::actor::{MessageId, TraceEntry, Tracer};
use crate::adapters::redb::Database;
use crate::base::clock::{Clock, Now, Timestamp};
use crate::base::keyed_hash::HashKey;
use crate::model::{Assignment, BootId, Capacity, HostCapabilities, RunId, RuntimeId};
use crate::ports::csi::{CALL_TIMEOUT, Call, Code, Csi, CsiError, Layout, PROBE_TIMEOUT, Reply};
use crate::ports::host::{Host, MountState};
use crate::ports::runtime::{
    Container, Event, FetchedImage, Inspection, ListedContainer, LogOptions, Output, READ_TIMEOUT, RecoveredContainer,
    Runtime, RuntimeError, WRITE_TIMEOUT,
};
use crate::ports::sandbox::{CgroupDriver, PauseContainer, Sandbox};
use crate::ports::secrets::{Login, Secret, SecretError, Secrets};
use crate::ports::store::{Records, Store, StoreError, Write};
use crate::ports::{Ports, runtime};
use crate::sim::fault::{Crash, DiskSpace, Fault};
use crate::sim::journal::{ContainerInfo, DockerCall, Durability, Entry, Resource};
use crate::sim::program::{CHANGING_SECRET, secret_value};
use crate::spec::{AwsService, ContainerDefinition, Device, Driver, Image, Mac, PinnedImage, SecretRef};

/// A call that is in flight when its agent is killed is delayed by this much, so that the next agent has listed the
/// containers before the call takes effect.
const IN_FLIGHT_DELAY: Duration = Duration::from_secs(4);

pub struct FaultPorts {
    world: World,
    /// The number of the agent that these ports belong to.
    number: u32,
    database: Mutex<Database>,
    /// Calls on the store take effect in the order in which they were made.
    store_lock: tokio::sync::Mutex<()>,
}

impl FaultPorts {
    /// Opens the store, and makes the ports for the next agent.
    pub fn begin(world: &World) -> Result<Ports, StoreError> {
        let (number, disk) = world.change(|state| (state.agent_number, state.disk.clone()));
        let database = Mutex::new(Database::open(disk)?);
        let ports = Arc::new(FaultPorts { world: world.clone(), number, database, store_lock: Default::default() });
        Ok(Ports {
            runtime: ports.clone(),
            csi: ports.clone(),
            secrets: ports.clone(),
            store: ports.clone(),
            files: Arc::new(SimFiles { world: world.clone(), agent_number: number }),
            clock: ports.clone(),
            host: ports.clone(),
            sandbox: ports.clone(),
            ingress: Arc::new(SimIngress { world: world.clone(), agent_number: number }),
            tracer: ports,
            metrics: Arc::default(),
        })
    }

    fn is_alive(&self) -> bool {
        self.world.state().agent_number == self.number
    }

    fn note(&self, entry: Entry) {
        if self.is_alive() {
            self.world.note(entry);
        }
    }

    async fn hang_if_dead(&self) {
        if !self.is_alive() {
            pending().await
        }
    }

    fn database(&self) -> MutexGuard<'_, Database> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts an effect, and returns the crash that is due during or after it. A crash that is due before it happens
    /// here.
    async fn begin_effect(&self) -> Option<Crash> {
        self.hang_if_dead().await;
        let crash = {
            let state = &mut *self.world.state();
            state.effects += 1;
            state
                .pending_crashes
                .iter()
                .position(|(at, _)| *at < state.effects)
                .map(|due| state.pending_crashes.remove(due).1)
        };
        match crash {
            Some(crash @ (Crash::KillBefore | Crash::PanicBefore)) => self.trigger(crash).await,
            crash => crash,
        }
    }

    /// Crashes the caller, which either panics or is dead, and so never returns.
    async fn trigger<T>(&self, crash: Crash) -> T {
        trigger(&self.world, self.number, crash);
        if self.is_alive() {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("a simulated bug"));
        }
        pending().await
    }

    async fn docker<T: Send + 'static>(
        &self,
        (kind, info): (DockerCall, Option<Arc<ContainerInfo>>),
        deadline: Duration,
        call: impl for<'d> FnOnce(&'d SimDocker) -> BoxFuture<'d, runtime::Result<T>> + Send + 'static,
    ) -> runtime::Result<T> {
        let send = |world| async move { call(&SimDocker(world)).await };
        let answer = self.send(Entry::Called(kind, info), deadline, send).await;
        answer.unwrap_or_else(|| Err(RuntimeError::Unavailable("no answer".to_owned())))
    }

    /// Journals a call and makes it in a task of its own. Returns `None` if the deadline passes first.
    async fn send<T: Send + 'static, F: Future<Output = T> + Send>(
        &self,
        entry: Entry,
        deadline: Duration,
        call: impl FnOnce(World) -> F + Send + 'static,
    ) -> Option<T> {
        let crash = self.begin_effect().await;
        self.world.note(entry);
        let (world, number) = (self.world.clone(), self.number);
        // A call that has been sent goes on, whatever becomes of its caller.
        let sent = tokio::spawn(async move {
            if crash == Some(Crash::KillDuring) {
                world.state().docker.extra_delay = IN_FLIGHT_DELAY;
            }
            // The call is polled first, and so has arrived by the time that its caller dies.
            let kill = async {
                if crash == Some(Crash::KillDuring) {
                    trigger(&world, number, Crash::KillDuring);
                }
            };
            let (answer, ()) = futures::future::join(call(world.clone()), kill).await;
            if let Some(crash @ (Crash::KillAfter | Crash::PowerLoss)) = crash {
                trigger(&world, number, crash);
            }
            answer
        });
        let mut waiting = PendingPanic { world: &self.world, crash: crash.filter(|crash| *crash == Crash::PanicAfter) };
        let answer = tokio::time::timeout(deadline, sent).await;
        if let Some(crash) = waiting.crash.take() {
            return self.trigger(crash).await;
        }
        self.hang_if_dead().await;
        answer.ok().map(|answer| answer.expect("the simulated world does not panic"))
    }

    /// What the journal says of a call on the container with this id.
    fn call_on_id(&self, kind: DockerCall, id: &RuntimeId) -> (DockerCall, Option<Arc<ContainerInfo>>) {
        (kind, self.world.state().docker.containers.get(id).map(|container| container.info.clone()))
    }
}

/// Makes a crash happen. If its agent has died of something else meanwhile, the crash waits for the next agent.
fn trigger(world: &World, agent_number: u32, crash: Crash) {
    world.change(|state| {
        if state.agent_number != agent_number {
            return state.pending_crashes.push((0, crash));
        }
        state.note(Entry::Fault(Fault::Crash(crash)));
        match crash {
            Crash::KillBefore | Crash::KillDuring | Crash::KillAfter => state.kill_agent(),
            Crash::PowerLoss => state.lose_power(),
            Crash::PanicBefore | Crash::PanicAfter => {}
        }
    });
}

/// A panic that is due when a call returns. If the caller is dropped first, the panic waits for the next effect.
struct PendingPanic<'a> {
    world: &'a World,
    crash: Option<Crash>,
}

impl Drop for PendingPanic<'_> {
    fn drop(&mut self) {
        if let Some(crash) = self.crash {
            self.world.state().pending_crashes.push((0, crash));
        }
    }
}

/// What the journal says of a call on this container.
fn call_on(
    kind: DockerCall,
    Container { assignment, index, id, .. }: &Container,
) -> (DockerCall, Option<Arc<ContainerInfo>>) {
    (
        kind,
        Some(Arc::new(ContainerInfo { assignment: assignment.clone(), index: *index, id: id.clone(), secret: None })),
    )
}

/// Makes a call on the simulated Docker with copies of its arguments, so that it can outlive the caller.
macro_rules! call {
    ($ports:expr, $what:expr, $deadline:expr, $method:ident($($by_ref:ident),* $(; $($by_value:ident),*)?)) => {{
        let what = $what;
        $(let $by_ref = $by_ref.clone();)*
        $ports.docker(what, $deadline, move |docker| Box::pin(async move { docker.$method($(&$by_ref,)* $($($by_value),*)?).await })).await
    }};
}

#[async_trait]
impl Runtime for FaultPorts {
    async fn ensure_image(&self, container: &Container) -> runtime::Result<FetchedImage> {
        call!(self, (DockerCall::Pull, None), WRITE_TIMEOUT, ensure_image(container))
    }

    // These three are made in the client's task before its request, so a crash in one is that of a request never sent.

    async fn find_image(&self, image: &Image, platform: Option<&str>) -> runtime::Result<Option<PinnedImage>> {
        SimDocker(self.world.clone()).find_image(image, platform).await
    }

    async fn has_image(&self, id: &str) -> runtime::Result<bool> {
        SimDocker(self.world.clone()).has_image(id).await
    }

    async fn pull_image(&self, definition: &ContainerDefinition, login: Option<Login>) -> runtime::Result<()> {
        SimDocker(self.world.clone()).pull_image(definition, login).await
    }

    async fn create(&self, container: &Container) -> runtime::Result<RuntimeId> {
        call!(self, call_on(DockerCall::Create, container), WRITE_TIMEOUT, create(container))
    }

    async fn start(&self, id: &RuntimeId, assignment: &Assignment) -> runtime::Result<()> {
        call!(self, self.call_on_id(DockerCall::Start, id), WRITE_TIMEOUT, start(id, assignment))
    }

    async fn inspect(&self, container: &Container) -> runtime::Result<Option<Inspection>> {
        call!(self, call_on(DockerCall::Inspect, container), READ_TIMEOUT, inspect(container))
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> runtime::Result<()> {
        call!(self, self.call_on_id(DockerCall::Stop, id), grace + WRITE_TIMEOUT, stop(id; grace))
    }

    async fn kill(&self, id: &RuntimeId) -> runtime::Result<()> {
        call!(self, self.call_on_id(DockerCall::Kill, id), WRITE_TIMEOUT, kill(id))
    }

    async fn remove(&self, container: &Container) -> runtime::Result<()> {
        call!(self, call_on(DockerCall::Remove, container), WRITE_TIMEOUT, remove(container))
    }

    async fn remove_orphan(&self, id: &RuntimeId) -> runtime::Result<()> {
        call!(self, self.call_on_id(DockerCall::Remove, id), WRITE_TIMEOUT, remove_orphan(id))
    }

    async fn run_health_check(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> runtime::Result<bool> {
        call!(self, self.call_on_id(DockerCall::Probe, id), timeout, run_health_check(id; argv, timeout))
    }

    async fn remove_volumes(&self, assignment: &Assignment) -> runtime::Result<()> {
        call!(self, (DockerCall::CleanUp, None), WRITE_TIMEOUT, remove_volumes(assignment))
    }

    async fn remove_network(&self) -> runtime::Result<()> {
        call!(self, (DockerCall::CleanUp, None), WRITE_TIMEOUT, remove_network())
    }

    async fn list(&self) -> runtime::Result<Vec<ListedContainer>> {
        call!(self, (DockerCall::List, None), READ_TIMEOUT, list())
    }

    async fn recovered_containers(&self) -> runtime::Result<Vec<RecoveredContainer>> {
        call!(self, (DockerCall::List, None), READ_TIMEOUT, recovered_containers())
    }

    fn events(&self, since: Timestamp) -> BoxStream<'static, runtime::Result<Event>> {
        if self.is_alive() { SimDocker(self.world.clone()).events(since) } else { futures::stream::pending().boxed() }
    }

    fn logs(&self, id: &RuntimeId, options: LogOptions) -> BoxStream<'static, runtime::Result<Output>> {
        SimDocker(self.world.clone()).logs(id, options)
    }
}

#[async_trait]
impl Store for FaultPorts {
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let _lock = self.store_lock.lock().await;
        self.world.random_delay(0..=8).await;
        let crash = self.begin_effect().await;
        if matches!(crash, Some(Crash::KillDuring | Crash::PowerLoss)) {
            self.world.change(|state| state.disk.cut_next_commit(state.rng.bool()));
        }
        let committed = self.database().commit(&writes);
        let outcome = match &committed {
            Ok(()) => Durability::Sure,
            Err(_) if crash.is_none() && self.world.state().disk.space() == DiskSpace::None => Durability::None,
            Err(_) => Durability::Unsure,
        };
        self.world.note(Entry::Committed(writes, outcome));
        match crash {
            Some(crash) => self.trigger(crash).await,
            None => committed,
        }
    }

    async fn scan(&self, prefix: String) -> Result<Records, StoreError> {
        let _lock = self.store_lock.lock().await;
        self.hang_if_dead().await;
        self.database().scan(&prefix)
    }

    async fn check_free_space(&self) -> Result<(), StoreError> {
        self.database().check_free_space()
    }
}

impl Clock for FaultPorts {
    fn now(&self) -> Now {
        self.world.state().now()
    }
}

#[async_trait]
impl Host for FaultPorts {
    fn boot_id(&self) -> BootId {
        format!("boot-{}", self.world.state().boots).as_str().into()
    }

    fn capacity(&self) -> Capacity {
        self.world.state().capacity
    }

    fn random_seed(&self) -> u64 {
        self.world.state().rng.u64(..)
    }

    async fn accepts(&self, address: SocketAddr) -> bool {
        let listens =
            |info: &ContainerInfo| info.definition().port_mappings.iter().any(|m| m.container_port == address.port());
        self.world.state().docker.running().any(|(_, container)| container.is_serving && listens(&container.info))
    }

    async fn is_special(&self, path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "sock")
    }

    fn layout(&self) -> &Layout {
        layout()
    }

    fn prepare_driver(&self, run: &RunId, _: &Driver) -> io::Result<()> {
        self.note(Entry::SocketDirMade(run.clone()));
        Ok(())
    }

    fn remove_driver_socket_dir(&self, run: &RunId) {
        self.note(Entry::SocketDirRemoved(run.clone()));
    }

    fn release_mount_root(&self) -> io::Result<()> {
        if self.world.state().is_mounted_under(&layout().mounts()) {
            Err(io::ErrorKind::ResourceBusy.into())
        } else {
            Ok(())
        }
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    async fn check_mount(&self, path: &Path) -> MountState {
        self.hang_if_dead().await;
        self.world.state().mount_at(path)
    }

    fn clear(&self, path: &Path) -> io::Result<()> {
        if self.world.state().is_mounted_under(path) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        self.note(Entry::PathRemoved(path.to_owned()));
        Ok(())
    }

    fn find_device(&self, _: &Device) -> Option<String> {
        None
    }
}

#[async_trait]
impl Secrets for FaultPorts {
    async fn fetch_each(&self, references: &[&SecretRef], _: AwsService) -> Result<Vec<Secret>, SecretError> {
        let changes = |name: &str| if name == CHANGING_SECRET { self.world.state().secret_changes } else { 0 };
        Ok(references.iter().map(|it| Secret::Exact(secret_value(changes(it.locator().name)).into())).collect())
    }

    async fn hash_key(&self) -> Option<HashKey> {
        Some(HashKey([7; 32]))
    }
}

#[async_trait]
impl Sandbox for FaultPorts {
    fn capabilities(&self) -> Arc<HostCapabilities> {
        Arc::new(kernel::capabilities(self.world.state().ingress.is_on))
    }

    async fn create_cgroup(&self, assignment: &Assignment, _: CgroupDriver) -> io::Result<String> {
        let crash = self.begin_effect().await;
        self.world.change(|state| state.take(&assignment.run, Resource::Cgroup));
        if let Some(crash) = crash { self.trigger(crash).await } else { Ok(assignment.run.flat()) }
    }

    async fn wait_for_interface(&self, mac: Mac) -> io::Result<()> {
        self.world.wait_for_interface(mac).await;
        self.hang_if_dead().await;
        Ok(())
    }

    async fn attach(&self, assignment: &Assignment, holder: &PauseContainer) -> io::Result<Option<IpAddr>> {
        let entry = Entry::Attaching(assignment.run.clone(), holder.id.clone());
        let (assignment, holder) = (assignment.clone(), holder.clone());
        self.send(entry, WRITE_TIMEOUT, |world| async move { world.attach(&assignment, &holder).await })
            .await
            .ok_or(io::ErrorKind::TimedOut)?
    }

    async fn release(&self, run: &RunId) -> io::Result<()> {
        let entry = Entry::Releasing(run.clone());
        let run = run.clone();
        self.send(entry, WRITE_TIMEOUT, |world| async move { world.release(&run).await })
            .await
            .ok_or(io::ErrorKind::TimedOut)?
    }

    fn list_runs(&self) -> BTreeSet<RunId> {
        self.world.state().list_runs()
    }
}

/// Where the simulated host keeps its sockets and mounts.
pub fn layout() -> &'static Layout {
    static LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new(Path::new("/simulated")));
    &LAYOUT
}

#[async_trait]
impl Csi for FaultPorts {
    async fn probe(&self, driver: &RunId, _: bool) -> Result<Option<bool>, CsiError> {
        self.hang_if_dead().await;
        let answer = tokio::time::timeout(PROBE_TIMEOUT, self.world.probe_driver(driver)).await;
        self.hang_if_dead().await;
        let is_ready = answer.map_err(|_| timed_out())??;
        self.note(Entry::Probed(driver.clone()));
        Ok(is_ready)
    }

    async fn call(&self, driver: &RunId, call: Call) -> Result<Reply, CsiError> {
        let (driver, call) = (driver.clone(), Arc::new(call));
        let entry = Entry::CsiCalled(driver.clone(), call.clone());
        let sent = call.clone();
        let reply =
            self.send(entry, CALL_TIMEOUT, |world| async move { world.call_driver(&driver, &sent).await }).await;
        let reply = reply.unwrap_or_else(|| Err(timed_out()));
        self.note(Entry::CsiAnswered(call, reply.clone().map(drop)));
        reply
    }
}

fn timed_out() -> CsiError {
    CsiError::new(Code::DeadlineExceeded, "no answer")
}

/// A dead agent's actors are torn down in no fixed order, so their messages are neither counted nor journalled.
impl Tracer for FaultPorts {
    fn next_id(&self) -> MessageId {
        let mut state = self.world.state();
        state.messages += u64::from(state.agent_number == self.number);
        MessageId(state.messages)
    }

    fn record(&self, entry: TraceEntry) {
        let mut state = self.world.state();
        if state.agent_number == self.number && (state.keeps_messages || entry.panicked) {
            state.note(Entry::Message(entry));
        }
    }
}
