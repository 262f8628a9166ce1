//! The ports of one life of the agent. Every effect passes through here: it is counted and journalled, it meets
//! whatever trap is set for it, and once the agent is dead it neither begins nor returns.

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
use super::{World, kernel};
use crate::actor::{MessageId, TraceEntry, Tracer};
use crate::adapters::redb::Database;
use crate::base::clock::{Clock, Now, Timestamp};
use crate::model::{Assignment, BootId, Capacity, HostCapabilities, RunId, RuntimeId};
use crate::ports::csi::{CALL_TIMEOUT, Call, Code, Csi, CsiError, Layout, PROBE_TIMEOUT, Reply};
use crate::ports::host::{Host, Mount};
use crate::ports::runtime::{
    Container, Event, Inspection, ListedContainer, LogOptions, Output, QUICK, RecoveredContainer, Runtime,
    RuntimeError, SLOW,
};
use crate::ports::sandbox::{CgroupDriver, Holder, Sandbox};
use crate::ports::secrets::{Secret, SecretError, Secrets};
use crate::ports::store::{Records, Store, StoreError, Write};
use crate::ports::{Ports, runtime};
use crate::sim::fault::{Crash, DiskSpace, Fault};
use crate::sim::journal::{ContainerRef, DockerCall, Durability, Entry, Resource};
use crate::sim::program::FETCHED_SECRET;
use crate::spec::{Device, Driver, Mac, SecretRef};

/// Long enough for the next agent to have started and looked.
const IN_FLIGHT: Duration = Duration::from_secs(4);

pub struct FaultPorts {
    world: World,
    number: u32,
    database: Mutex<Database>,
    /// Calls on the store take effect in the order in which they were made.
    store_turn: tokio::sync::Mutex<()>,
}

impl FaultPorts {
    pub fn begin(world: &World) -> Result<Ports, StoreError> {
        let (number, disk) = world.change(|state| (state.life, state.disk.clone()));
        let database = Mutex::new(Database::open(disk)?);
        let life = Arc::new(FaultPorts { world: world.clone(), number, database, store_turn: Default::default() });
        Ok(Ports {
            runtime: life.clone(),
            csi: life.clone(),
            secrets: life.clone(),
            store: life.clone(),
            clock: life.clone(),
            host: life.clone(),
            sandbox: life.clone(),
            tracer: life,
        })
    }

    fn is_alive(&self) -> bool {
        self.world.state().life == self.number
    }

    fn note(&self, entry: Entry) {
        if self.is_alive() {
            self.world.note(entry);
        }
    }

    async fn unless_dead(&self) {
        if !self.is_alive() {
            pending().await
        }
    }

    fn database(&self) -> MutexGuard<'_, Database> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts an effect. Gives its trap, unless that is one which goes off first.
    async fn begin_effect(&self) -> Option<Crash> {
        self.unless_dead().await;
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
            Some(crash @ (Crash::KillBefore | Crash::PanicBefore)) => self.spring(crash).await,
            crash => crash,
        }
    }

    async fn spring<T>(&self, crash: Crash) -> T {
        spring(&self.world, self.number, crash);
        if self.is_alive() {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("a simulated bug"));
        }
        pending().await
    }

    async fn docker<T: Send + 'static>(
        &self,
        (verb, subject): (DockerCall, Option<Arc<ContainerRef>>),
        deadline: Duration,
        call: impl for<'d> FnOnce(&'d SimDocker) -> BoxFuture<'d, runtime::Result<T>> + Send + 'static,
    ) -> runtime::Result<T> {
        let send = |world| async move { call(&SimDocker(world)).await };
        let answer = self.send(Entry::Called(verb, subject), deadline, send).await;
        answer.unwrap_or_else(|| Err(RuntimeError::Unavailable("no answer".to_owned())))
    }

    /// `None` if the deadline passes first.
    async fn send<T: Send + 'static, F: Future<Output = T> + Send>(
        &self,
        entry: Entry,
        deadline: Duration,
        call: impl FnOnce(World) -> F + Send + 'static,
    ) -> Option<T> {
        let crash = self.begin_effect().await;
        self.world.note(entry);
        let (world, number) = (self.world.clone(), self.number);
        // Once it is sent, it goes on whatever becomes of the caller.
        let sent = tokio::spawn(async move {
            if crash == Some(Crash::KillDuring) {
                world.state().docker.extra_delay = IN_FLIGHT;
            }
            // The call is polled first, and so has arrived by the time that its caller dies.
            let kill =
                async { crash.filter(|crash| *crash == Crash::KillDuring).inspect(|it| spring(&world, number, *it)) };
            let (answer, _) = futures::future::join(call(world.clone()), kill).await;
            crash
                .filter(|crash| matches!(crash, Crash::KillAfter | Crash::PowerLoss))
                .inspect(|crash| spring(&world, number, *crash));
            answer
        });
        let mut waiting = Rearm(&self.world, crash.filter(|crash| *crash == Crash::PanicAfter));
        let answer = tokio::time::timeout(deadline, sent).await;
        if let Some(crash) = waiting.1.take() {
            return self.spring(crash).await;
        }
        self.unless_dead().await;
        answer.ok().map(|answer| answer.expect("the simulated world does not panic"))
    }

    fn on(&self, verb: DockerCall, id: &RuntimeId) -> (DockerCall, Option<Arc<ContainerRef>>) {
        (verb, self.world.state().docker.containers.get(id).map(|container| container.subject.clone()))
    }
}

/// A trap whose agent has died of something else is set again for the next.
fn spring(world: &World, life: u32, crash: Crash) {
    world.change(|state| {
        if state.life != life {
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

/// So is one whose caller has gone before the answer.
struct Rearm<'a>(&'a World, Option<Crash>);

impl Drop for Rearm<'_> {
    fn drop(&mut self) {
        self.1.inspect(|crash| self.0.state().pending_crashes.push((0, *crash)));
    }
}

fn about(
    verb: DockerCall,
    Container { assignment, index, id, .. }: &Container,
) -> (DockerCall, Option<Arc<ContainerRef>>) {
    (verb, Some(Arc::new(ContainerRef { assignment: assignment.clone(), index: *index, id: id.clone() })))
}

/// Makes a call on the simulated Docker with copies of its arguments, so that it can outlive the caller.
macro_rules! call {
    ($life:expr, $what:expr, $deadline:expr, $method:ident($($by_ref:ident),* $(; $($by_value:ident),*)?)) => {{
        let what = $what;
        $(let $by_ref = $by_ref.clone();)*
        $life.docker(what, $deadline, move |docker| Box::pin(async move { docker.$method($(&$by_ref,)* $($($by_value),*)?).await })).await
    }};
}

#[async_trait]
impl Runtime for FaultPorts {
    async fn ensure_image(&self, container: &Container) -> runtime::Result<()> {
        call!(self, (DockerCall::Pull, None), SLOW, ensure_image(container))
    }

    async fn create(&self, container: &Container) -> runtime::Result<RuntimeId> {
        call!(self, about(DockerCall::Create, container), SLOW, create(container))
    }

    async fn start(&self, id: &RuntimeId, assignment: &Assignment) -> runtime::Result<()> {
        call!(self, self.on(DockerCall::Start, id), SLOW, start(id, assignment))
    }

    async fn inspect(&self, container: &Container) -> runtime::Result<Option<Inspection>> {
        call!(self, about(DockerCall::Inspect, container), QUICK, inspect(container))
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> runtime::Result<()> {
        call!(self, self.on(DockerCall::Stop, id), grace + SLOW, stop(id; grace))
    }

    async fn kill(&self, id: &RuntimeId) -> runtime::Result<()> {
        call!(self, self.on(DockerCall::Kill, id), SLOW, kill(id))
    }

    async fn remove(&self, container: &Container) -> runtime::Result<()> {
        call!(self, about(DockerCall::Remove, container), SLOW, remove(container))
    }

    async fn remove_stray(&self, id: &RuntimeId) -> runtime::Result<()> {
        call!(self, self.on(DockerCall::Remove, id), SLOW, remove_stray(id))
    }

    async fn succeeds(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> runtime::Result<bool> {
        call!(self, self.on(DockerCall::Probe, id), timeout, succeeds(id; argv, timeout))
    }

    async fn remove_volumes(&self, assignment: &Assignment) -> runtime::Result<()> {
        call!(self, (DockerCall::Sweep, None), SLOW, remove_volumes(assignment))
    }

    async fn remove_network(&self) -> runtime::Result<()> {
        call!(self, (DockerCall::Sweep, None), SLOW, remove_network())
    }

    async fn list(&self) -> runtime::Result<Vec<ListedContainer>> {
        call!(self, (DockerCall::List, None), QUICK, list())
    }

    async fn recovered_containers(&self) -> runtime::Result<Vec<RecoveredContainer>> {
        call!(self, (DockerCall::List, None), QUICK, recovered_containers())
    }

    fn events(&self, since: Timestamp) -> BoxStream<'static, runtime::Result<Event>> {
        if self.is_alive() { SimDocker(self.world.clone()).events(since) } else { futures::stream::pending().boxed() }
    }

    fn logs(&self, id: &RuntimeId, reading: LogOptions) -> BoxStream<'static, runtime::Result<Output>> {
        SimDocker(self.world.clone()).logs(id, reading)
    }
}

#[async_trait]
impl Store for FaultPorts {
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let _turn = self.store_turn.lock().await;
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
            Some(crash) => self.spring(crash).await,
            None => committed,
        }
    }

    async fn scan(&self, prefix: String) -> Result<Records, StoreError> {
        let _turn = self.store_turn.lock().await;
        self.unless_dead().await;
        self.database().scan(&prefix)
    }

    async fn has_room(&self) -> Result<(), StoreError> {
        self.database().has_room()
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

    fn entropy(&self) -> u64 {
        self.world.state().rng.u64(..)
    }

    async fn accepts(&self, address: SocketAddr) -> bool {
        let listens = |subject: &ContainerRef| {
            subject.definition().port_mappings.iter().any(|m| m.container_port == address.port())
        };
        self.world.state().docker.running().any(|(_, container)| container.is_serving && listens(&container.subject))
    }

    async fn is_special(&self, path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "sock")
    }

    fn layout(&self) -> &Layout {
        layout()
    }

    fn prepare_driver(&self, run: &RunId, _: &Driver) -> io::Result<()> {
        self.note(Entry::Plugged(run.clone()));
        Ok(())
    }

    fn clear_driver(&self, run: &RunId) {
        self.note(Entry::Unplugged(run.clone()));
    }

    fn release_mount_root(&self) -> io::Result<()> {
        if self.world.state().is_mounted_under(&layout().mounts()) {
            Err(io::ErrorKind::ResourceBusy.into())
        } else {
            Ok(())
        }
    }

    fn make_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    async fn examine(&self, path: &Path) -> Mount {
        self.unless_dead().await;
        self.world.state().mount_at(path)
    }

    fn clear(&self, path: &Path) -> io::Result<()> {
        if self.world.state().is_mounted_under(path) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        self.note(Entry::Cleared(path.to_owned()));
        Ok(())
    }

    fn find_device(&self, _: &Device) -> Option<String> {
        None
    }
}

#[async_trait]
impl Secrets for FaultPorts {
    async fn fetch(&self, _: &SecretRef) -> Result<Secret, SecretError> {
        Ok(Secret::Exact(FETCHED_SECRET.into()))
    }
}

#[async_trait]
impl Sandbox for FaultPorts {
    fn capabilities(&self) -> Arc<HostCapabilities> {
        Arc::new(kernel::capabilities())
    }

    async fn confine(&self, assignment: &Assignment, _: CgroupDriver) -> io::Result<String> {
        let crash = self.begin_effect().await;
        self.world.change(|state| state.take(&assignment.run, Resource::Cgroup));
        if let Some(crash) = crash { self.spring(crash).await } else { Ok(assignment.run.flat()) }
    }

    async fn await_interface(&self, mac: Mac) -> io::Result<()> {
        self.world.await_interface(mac).await;
        self.unless_dead().await;
        Ok(())
    }

    async fn attach(&self, assignment: &Assignment, holder: &Holder) -> io::Result<Option<IpAddr>> {
        let (entry, assignment, holder) =
            (Entry::Attaching(assignment.run.clone(), holder.id.clone()), assignment.clone(), holder.clone());
        self.send(entry, SLOW, |world| async move { world.attach(&assignment, &holder).await })
            .await
            .ok_or(io::ErrorKind::TimedOut)?
    }

    async fn release(&self, run: &RunId) -> io::Result<()> {
        let (entry, run) = (Entry::Releasing(run.clone()), run.clone());
        self.send(entry, SLOW, |world| async move { world.release(&run).await }).await.ok_or(io::ErrorKind::TimedOut)?
    }

    fn holders(&self) -> BTreeSet<RunId> {
        self.world.state().holders()
    }
}

pub fn layout() -> &'static Layout {
    static LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new(Path::new("/simulated")));
    &LAYOUT
}

#[async_trait]
impl Csi for FaultPorts {
    async fn probe(&self, driver: &RunId, _: bool) -> Result<Option<bool>, CsiError> {
        self.unless_dead().await;
        let answer = tokio::time::timeout(PROBE_TIMEOUT, self.world.probe_driver(driver)).await;
        self.unless_dead().await;
        answer.unwrap_or_else(|_| Err(late())).inspect(|_| self.note(Entry::Probed(driver.clone())))
    }

    async fn call(&self, driver: &RunId, call: Call) -> Result<Reply, CsiError> {
        let (driver, call) = (driver.clone(), Arc::new(call));
        let (entry, sent) = (Entry::CsiCalled(driver.clone(), call.clone()), call.clone());
        let reply =
            self.send(entry, CALL_TIMEOUT, |world| async move { world.call_driver(&driver, &sent).await }).await;
        let reply = reply.unwrap_or_else(|| Err(late()));
        self.note(Entry::CsiAnswered(call, reply.clone().map(drop)));
        reply
    }
}

fn late() -> CsiError {
    CsiError::new(Code::DeadlineExceeded, "no answer")
}

/// A dead agent's actors are torn down in no fixed order, so nothing of theirs may leave a mark.
impl Tracer for FaultPorts {
    fn next_id(&self) -> MessageId {
        let mut state = self.world.state();
        state.messages += u64::from(state.life == self.number);
        MessageId(state.messages)
    }

    fn record(&self, entry: TraceEntry) {
        let mut state = self.world.state();
        if state.life == self.number && (state.keeps_messages || entry.panicked) {
            state.note(Entry::Message(entry));
        }
    }
}
