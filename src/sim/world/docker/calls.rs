//! The runtime port on the simulated Docker. Calls have no timeouts here, because `world::ports` applies them.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};

use super::{DockerState, KILLED};
use crate::base::clock::Timestamp;
use crate::model::{Assignment, RuntimeId};
use crate::ports::runtime::{
    Change, Container, Event, FetchedImage, Inspection, ListedContainer, ListedState, LogOptions, Output,
    RecoveredContainer, Result, Runtime, RuntimeError, Status, Stream,
};
use crate::ports::secrets::Login;
use crate::sim::journal::{ContainerInfo, Transition};
use crate::sim::program::{ABSENT_IMAGE, ABSENT_PROGRAM, LOG_DAEMON, Program};
use crate::sim::world::{State, World};
use crate::spec::{ContainerDefinition, Image, PinnedImage};

#[derive(Clone)]
pub struct SimDocker(pub World);

/// A call that Docker has accepted.
struct Call<'a> {
    world: &'a World,
    generation: u32,
    extra_delay: Duration,
    /// The lock of the call's container, for as long as the call keeps others on that container waiting.
    lock: Option<OwnedMutexGuard<()>>,
}

fn connection_reset() -> RuntimeError {
    RuntimeError::Unavailable("connection reset".to_owned())
}

fn refused<T>(why: &str) -> Result<T> {
    Err(RuntimeError::Refused(why.to_owned()))
}

impl Call<'_> {
    /// Acts on the state, unless Docker has restarted since the call began.
    fn act<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.world.change(
            |state| if state.docker.generation == self.generation { act(state) } else { Err(connection_reset()) },
        )
    }

    fn kill(&self, id: &RuntimeId) -> Result<()> {
        self.act(|state| {
            state.exit(id, KILLED);
            Ok(())
        })
    }

    /// Lets the time pass that the call takes.
    async fn work(&mut self, milliseconds: RangeInclusive<u64>) -> Result<()> {
        let is_slow = self.world.state().docker.slow > 0;
        sleep(std::mem::take(&mut self.extra_delay)).await;
        self.world.random_delay(if is_slow { 0..=8_000 } else { milliseconds }).await;
        self.act(|_| Ok(()))
    }

    /// Sends the answer, which takes time too, and is lost if Docker goes away meanwhile.
    async fn answer<T>(mut self, answer: Result<T>) -> Result<T> {
        self.lock = None;
        self.work(0..=3).await?;
        self.act(|state| if state.docker.down > 0 { Err(connection_reset()) } else { answer })
    }
}

impl SimDocker {
    async fn call(&self) -> Result<Call<'_>> {
        let (generation, extra_delay) = {
            let docker = &mut self.0.state().docker;
            if docker.down > 0 {
                return Err(RuntimeError::Unavailable("connection refused".to_owned()));
            }
            (docker.generation, std::mem::take(&mut docker.extra_delay))
        };
        self.0.wait_until(|state| state.docker.hung == 0).await;
        Ok(Call { world: &self.0, generation, extra_delay, lock: None })
    }

    /// Accepts a call on one container, after the earlier calls on it and once it is not frozen.
    async fn call_on(&self, id: &RuntimeId) -> Result<Call<'_>> {
        let mut call = self.call().await?;
        if let Some(lock) = call.act(|state| Ok(state.docker.containers.get(id).map(|found| found.lock.clone())))? {
            call.lock = Some(lock.lock_owned().await);
            self.0.wait_until_thawed(id).await;
        }
        Ok(call)
    }

    /// Finds the container by its id or else by its name. If there is none, this returns an id that no container has.
    fn id_of(&self, container: &Container) -> RuntimeId {
        let by_name = || self.0.state().docker.names.get(&(container.assignment.run.clone(), container.index)).cloned();
        container.id.clone().or_else(by_name).unwrap_or_else(|| "".into())
    }
}

fn is_running(state: &State, id: &RuntimeId) -> bool {
    state.docker.containers.get(id).is_some_and(super::Container::is_running)
}

/// Why a container would fail to start, if it would.
fn start_error(state: &State, info: &ContainerInfo) -> Option<RuntimeError> {
    let mut running = state.docker.running().map(|(_, container)| container);
    let definition = info.definition();
    if info.assignment.task.pause().is_some()
        && !info.is_pause()
        && !state.docker.running().any(|(_, other)| other.info.is_pause() && other.info.run() == info.run())
    {
        return Some(RuntimeError::Refused("cannot join the network of a container that does not run".to_owned()));
    }
    if definition.entry_point == [ABSENT_PROGRAM] {
        return Some(RuntimeError::Refused("no such file or directory".to_owned()));
    }
    if definition.log_configuration.as_ref().is_some_and(|logs| logs.log_driver == "fluentd")
        && !running.any(|other| other.info.name().as_str() == LOG_DAEMON && other.is_serving)
    {
        return Some(RuntimeError::LogDriver("connection refused".to_owned()));
    }
    None
}

/// The image from which the container would be created, if the host has it.
fn image_of(docker: &DockerState, container: &Container) -> Option<PinnedImage> {
    match container.pinned_image() {
        Some(pinned) => docker.images.has(&pinned.id).then(|| pinned.clone()),
        None => docker.images.find(&container.definition().image),
    }
}

/// Checks a create, takes the container's name, and returns the id that the container will have.
fn reserve_name(State { docker, files, .. }: &mut State, container: &Container) -> Result<RuntimeId> {
    let Assignment { run, task, allocated, pins, .. } = &container.assignment;
    let definition = container.definition();
    if image_of(docker, container).is_none() {
        return Err(RuntimeError::NoSuchImage);
    }
    for (path, _) in task.read_only_files() {
        let copy = pins.files.get(path).map(|copy| files.copies.get(&copy.name()));
        if copy.unwrap_or(files.sources.get(path)).is_none() {
            return refused("bind source path does not exist");
        }
    }
    if container.resolved.variables.keys().ne(definition.secrets.variables.keys()) {
        return refused("its secrets are missing");
    }
    if allocated.cgroup && container.cgroup.is_none() && task.pause() != Some(container.index) {
        return refused("its cgroup is missing");
    }
    let name = (run.clone(), container.index);
    if docker.names.contains_key(&name) {
        return Err(RuntimeError::NameTaken);
    }
    for from in &definition.volumes_from {
        let source = task.position(&from.source_container).and_then(|index| docker.names.get(&(run.clone(), index)));
        if !source.is_some_and(|id| docker.containers.contains_key(id)) {
            return refused("the container whose volumes it takes does not exist");
        }
    }
    docker.created += 1;
    let id: RuntimeId = format!("c{:011}", docker.created).as_str().into();
    docker.names.insert(name, id.clone());
    Ok(id)
}

#[async_trait]
impl Runtime for SimDocker {
    async fn ensure_image(&self, container: &Container) -> Result<FetchedImage> {
        let (mut call, name, pin) = (self.call().await?, &container.definition().image, container.pinned_image());
        if name.as_str().contains(ABSENT_IMAGE) {
            return call.answer(refused("no such image in the registry")).await;
        }
        let pulls_first = pin.is_none() && container.assignment.pins.pulls_first;
        let image = match call.act(|state| Ok(image_of(&state.docker, container)))? {
            Some(image) if !pulls_first => image,
            _ => {
                call.work(100..=1_500).await?;
                call.act(|state| Ok(state.docker.images.pull(name, pin)))?
            }
        };
        call.answer(Ok(FetchedImage { image: (!name.is_builtin()).then_some(image), pull_failure: None })).await
    }

    async fn find_image(&self, image: &Image, _: Option<&str>) -> Result<Option<PinnedImage>> {
        self.call().await?.act(|state| Ok(state.docker.images.find(image)))
    }

    async fn has_image(&self, id: &str) -> Result<bool> {
        self.call().await?.act(|state| Ok(state.docker.images.has(id)))
    }

    async fn pull_image(&self, definition: &ContainerDefinition, _: Option<Login>) -> Result<()> {
        if definition.image.as_str().contains(ABSENT_IMAGE) {
            return refused("no such image in the registry");
        }
        self.call().await?.act(|state| Ok(state.docker.images.pull(&definition.image, None))).map(drop)
    }

    async fn create(&self, container: &Container) -> Result<RuntimeId> {
        let mut call = self.call().await?;
        let image = call
            .act(|state| Ok(image_of(&state.docker, container)))?
            .filter(|_| !container.definition().image.is_builtin());
        let id = call.act(|state| reserve_name(state, container));
        if let Ok(id) = &id {
            call.work(20..=120).await?;
            call.act(|state| {
                let assignment = container.assignment.clone();
                let secret = container.resolved.variables.values().next().cloned();
                let created = super::Container {
                    info: Arc::new(ContainerInfo { assignment, index: container.index, id: Some(id.clone()), secret }),
                    status: Status::Created { failure: None },
                    image,
                    created_at: state.now().wall,
                    starts: 0,
                    started_at: Duration::ZERO,
                    is_serving: false,
                    is_hung: false,
                    is_frozen: false,
                    lock: Arc::default(),
                    exit: Arc::default(),
                };
                state.docker.containers.insert(id.clone(), created);
                state.record(id, Some(Transition::Created), None);
                Ok(())
            })?;
        }
        call.answer(id).await
    }

    async fn start(&self, id: &RuntimeId, _: &Assignment) -> Result<()> {
        let (agent_number, cancels_starts) = self.0.change(|state| (state.agent_number, state.docker.cancels_starts));
        let mut call = self.call_on(id).await?;
        if call.act(|state| Ok(is_running(state, id)))? {
            return call.answer(Ok(())).await;
        }
        call.work(80..=400).await?;
        let started = call.act(|state| {
            let Some(container) = state.docker.containers.get(id) else { return refused("no such container") };
            let (transition, error) = if cancels_starts && state.agent_number != agent_number {
                (Transition::StartCancelled, RuntimeError::Refused("context canceled".to_owned()))
            } else if let Some(error) = start_error(state, &container.info) {
                (Transition::FailedToStart, error)
            } else {
                return Ok(());
            };
            if let Some(Status::Created { failure }) =
                state.docker.containers.get_mut(id).map(|found| &mut found.status)
            {
                *failure = Some(error.clone());
            }
            state.record(id, Some(transition), None);
            Err(error)
        });
        if started.is_ok() {
            self.0.launch(id);
        }
        call.answer(started).await
    }

    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>> {
        let id = self.id_of(container);
        let call = self.call_on(&id).await?;
        let status = call.act(|state| {
            let mut status = state.docker.containers.get(&id).map(|found| found.status.clone());
            if let Some(Status::Running(running)) = &mut status {
                running.checked_at = running.health.map(|_| state.now().wall);
            }
            Ok(status)
        })?;
        let image = call.act(|state| Ok(state.docker.containers.get(&id).and_then(|found| found.image.clone())))?;
        call.answer(Ok(status.map(|status| Inspection { id, status, image }))).await
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()> {
        let mut call = self.call_on(id).await?;
        call.work(1..=20).await?;
        let program = call.act(|state| {
            let running = state.docker.containers.get(id).filter(|container| container.is_running());
            let program = running.map(|container| Program::of(container.info.definition()));
            if program.is_some() {
                state.record(id, Some(Transition::Signalled), Some(Change::Signalled));
            }
            Ok(program)
        })?;
        call.lock = None;
        if let Some(after) = program.and_then(|program| program.stops_in) {
            self.0.schedule(id, after, |state, id| state.exit(id, 0));
        }
        if timeout(grace, self.0.wait_for_exit(id)).await.is_err() {
            self.0.wait_until_thawed(id).await;
            call.kill(id)?;
        }
        call.answer(Ok(())).await
    }

    async fn kill(&self, id: &RuntimeId) -> Result<()> {
        let mut call = self.call_on(id).await?;
        call.work(10..=80).await?;
        let killed = call.kill(id);
        call.answer(killed).await
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.remove_orphan(&self.id_of(container)).await
    }

    async fn remove_orphan(&self, id: &RuntimeId) -> Result<()> {
        let mut call = self.call_on(id).await?;
        call.work(10..=80).await?;
        let removed = call.act(|state| {
            if is_running(state, id) {
                return refused("it is running");
            }
            state.remove(id);
            Ok(())
        });
        call.answer(removed).await
    }

    async fn run_health_check(&self, id: &RuntimeId, _: Vec<String>, _: Duration) -> Result<bool> {
        let mut call = self.call_on(id).await?;
        call.lock = None;
        call.work(20..=80).await?;
        let passes = call.act(|state| match state.docker.containers.get(id) {
            Some(container) if container.is_running() => Ok(container.is_serving),
            _ => refused("it is not running"),
        });
        call.answer(passes).await
    }

    async fn remove_volumes(&self, _: &Assignment) -> Result<()> {
        self.call().await?.answer(Ok(())).await
    }

    async fn remove_network(&self) -> Result<()> {
        let mut call = self.call().await?;
        call.work(20..=200).await?;
        call.answer(Ok(())).await
    }

    async fn list(&self) -> Result<Vec<ListedContainer>> {
        let mut call = self.call().await?;
        let listed = |(id, container): (&RuntimeId, &super::Container)| {
            let seen = match &container.status {
                Status::Created { .. } => ListedState::Created,
                Status::Running(running) => running.seen(),
                Status::Exited { .. } => ListedState::Exited,
            };
            ListedContainer { identity: container.identity(id), seen }
        };
        let list = call.act(|state| Ok(state.docker.containers.iter().map(listed).collect()));
        call.work(1..=60).await?;
        call.answer(list).await
    }

    async fn recovered_containers(&self) -> Result<Vec<RecoveredContainer>> {
        let recovered = |(id, container): (&RuntimeId, &super::Container)| {
            let (mut assignment, name) = (container.info.assignment.clone(), container.info.definition().name.clone());
            let mut values = Arc::make_mut(&mut assignment.task).take_private_values();
            values.retain(|place, _| *place.owner() == name);
            let (is_running, created_at) = (container.is_running(), container.created_at);
            RecoveredContainer { assignment, values, container: name, id: id.clone(), is_running, created_at }
        };
        self.call().await?.act(|state| Ok(state.docker.containers.iter().map(recovered).collect()))
    }

    fn events(&self, _: Timestamp) -> BoxStream<'static, Result<Event>> {
        let docker = &mut self.0.state().docker;
        if docker.down > 0 {
            return stream::iter([Err(connection_reset())]).boxed();
        }
        let (subscriber, events) = futures::channel::mpsc::unbounded();
        docker.subscribers.push(subscriber);
        events.map(Ok).boxed()
    }

    /// Every program prints one line as it starts.
    fn logs(&self, id: &RuntimeId, LogOptions { tail, follow, .. }: LogOptions) -> BoxStream<'static, Result<Output>> {
        let Some(starts) = self.0.state().docker.containers.get(id).map(|container| container.starts) else {
            return stream::iter([refused("no such container")]).boxed();
        };
        let lines = (0..starts.min(tail.unwrap_or(u32::MAX)))
            .map(|_| Ok(Output { stream: Stream::Stdout, text: "up\n".into(), at: None }));
        let (world, id) = (self.0.clone(), id.clone());
        let end = async move { world.wait_until(|state| !follow || !is_running(state, &id)).await };
        stream::iter(lines).chain(end.map(|()| stream::empty()).flatten_stream()).boxed()
    }
}
