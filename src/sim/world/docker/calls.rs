//! The runtime port on the simulated Docker. It has no deadlines: those are the caller's, in `life`.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};

use super::KILLED;
use crate::base::clock::Timestamp;
use crate::model::{Assignment, RuntimeId};
use crate::ports::runtime::{
    Change, Container, Event, Inspection, ListedContainer, ListedState, LogOptions, Output, RecoveredContainer, Result,
    Runtime, RuntimeError, Status, Stream,
};
use crate::sim::journal::{ContainerRef, Transition};
use crate::sim::program::{LOG_DAEMON, Program};
use crate::sim::world::{State, World};

#[derive(Clone)]
pub struct SimDocker(pub World);

/// A call that Docker has taken up.
struct Call<'a> {
    world: &'a World,
    generation: u32,
    extra_delay: Duration,
    turn: Option<OwnedMutexGuard<()>>,
}

fn gone() -> RuntimeError {
    RuntimeError::Unavailable("connection reset".to_owned())
}

fn refused<T>(why: &str) -> Result<T> {
    Err(RuntimeError::Refused(why.to_owned()))
}

impl Call<'_> {
    fn now<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.world.change(|state| if state.docker.generation == self.generation { act(state) } else { Err(gone()) })
    }

    fn kill(&self, id: &RuntimeId) -> Result<()> {
        self.now(|state| {
            state.exit(id, KILLED);
            Ok(())
        })
    }

    async fn work(&mut self, milliseconds: RangeInclusive<u64>) -> Result<()> {
        let is_slow = self.world.state().docker.slow > 0;
        sleep(std::mem::take(&mut self.extra_delay)).await;
        self.world.random_delay(if is_slow { 0..=8_000 } else { milliseconds }).await;
        self.now(|_| Ok(()))
    }

    /// The answer takes its time too, and is lost if Docker goes away meanwhile.
    async fn answer<T>(mut self, answer: Result<T>) -> Result<T> {
        self.turn = None;
        self.work(0..=3).await?;
        self.now(|state| if state.docker.down > 0 { Err(gone()) } else { answer })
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
        self.0.until(|state| (state.docker.hung == 0).then_some(())).await;
        Ok(Call { world: &self.0, generation, extra_delay, turn: None })
    }

    async fn call_on(&self, id: &RuntimeId) -> Result<Call<'_>> {
        let mut call = self.call().await?;
        if let Some(turn) = call.now(|state| Ok(state.docker.containers.get(id).map(|found| found.turn.clone())))? {
            call.turn = Some(turn.lock_owned().await);
            self.0.thawed(id).await;
        }
        Ok(call)
    }

    pub fn id_of(&self, container: &Container) -> Option<RuntimeId> {
        let by_name = || self.0.state().docker.names.get(&(container.assignment.run.clone(), container.index)).cloned();
        container.id.clone().or_else(by_name)
    }

    /// An id that no container has, if it has no name either.
    fn handle(&self, container: &Container) -> RuntimeId {
        self.id_of(container).unwrap_or_else(|| "".into())
    }
}

fn is_running(state: &State, id: &RuntimeId) -> bool {
    state.docker.containers.get(id).is_some_and(super::Container::is_running)
}

/// Why a container would fail to start.
fn obstacle(state: &State, subject: &ContainerRef) -> Option<RuntimeError> {
    let has_collector = || {
        state
            .docker
            .running()
            .any(|(_, other)| other.subject.assignment.name.as_str() == LOG_DAEMON && other.is_serving)
    };
    let has_namespace = subject.assignment.task.pause().is_none()
        || subject.is_pause()
        || state.docker.running().any(|(_, other)| other.subject.is_pause() && other.subject.run() == subject.run());
    if !has_namespace {
        Some(RuntimeError::Refused("cannot join the network of a container that does not run".to_owned()))
    } else if subject.definition().entry_point == ["/absent"] {
        Some(RuntimeError::Refused("no such file or directory".to_owned()))
    } else {
        let logs = subject.definition().log_configuration.as_ref();
        let lacks_collector = logs.is_some_and(|logs| logs.log_driver == "fluentd") && !has_collector();
        lacks_collector.then(|| RuntimeError::LogDriver("connection refused".to_owned()))
    }
}

#[async_trait]
impl Runtime for SimDocker {
    async fn ensure_image(&self, container: &Container) -> Result<()> {
        let (mut call, image) = (self.call().await?, &container.definition().image);
        if image.as_str().contains("absent") {
            return call.answer(refused("no such image in the registry")).await;
        }
        if call.now(|state| Ok(!state.docker.images.contains(image)))? {
            call.work(100..=1_500).await?;
            call.now(|state| Ok(state.docker.images.insert(image.clone())))?;
        }
        call.answer(Ok(())).await
    }

    async fn create(&self, container: &Container) -> Result<RuntimeId> {
        let mut call = self.call().await?;
        let id = call.now(|state| {
            let (docker, name) = (&mut state.docker, (container.assignment.run.clone(), container.index));
            if !docker.images.contains(&container.definition().image) {
                return Err(RuntimeError::NoSuchImage);
            }
            if container.resolved.variables.keys().ne(container.definition().secrets.variables.keys()) {
                return refused("its secrets are missing");
            }
            if container.assignment.allocated.cgroup
                && container.cgroup.is_none()
                && container.assignment.task.pause() != Some(container.index)
            {
                return refused("its cgroup is missing");
            }
            let mut sources = container.definition().volumes_from.iter().map(|from| &from.source_container);
            let exists = |source| {
                let id =
                    container.assignment.task.position(source).and_then(|at| docker.names.get(&(name.0.clone(), at)));
                id.is_some_and(|id| docker.containers.contains_key(id))
            };
            if !docker.names.contains_key(&name) && !sources.all(exists) {
                return refused("the container whose volumes it takes does not exist");
            }
            if docker.names.contains_key(&name) {
                return Err(RuntimeError::NameTaken);
            }
            docker.created += 1;
            Ok(docker.names.entry(name).or_insert(format!("c{:011}", docker.created).as_str().into()).clone())
        });
        if let Ok(id) = &id {
            call.work(20..=120).await?;
            call.now(|state| {
                let subject = Arc::new(ContainerRef {
                    assignment: container.assignment.clone(),
                    index: container.index,
                    id: Some(id.clone()),
                });
                let (status, created_at, turn) = (Status::Created { failure: None }, state.now().wall, Arc::default());
                let created = super::Container {
                    subject,
                    status,
                    created_at,
                    starts: 0,
                    started_at: Duration::ZERO,
                    is_serving: false,
                    is_hung: false,
                    frozen: 0,
                    turn,
                    exit: Arc::default(),
                };
                state.docker.containers.insert(id.clone(), created);
                state.happened(id, Some(Transition::Created), None);
                Ok(())
            })?;
        }
        call.answer(id).await
    }

    async fn start(&self, id: &RuntimeId, _: &Assignment) -> Result<()> {
        let (life, cancels_starts) = self.0.change(|state| (state.life, state.docker.cancels_starts));
        let mut call = self.call_on(id).await?;
        if call.now(|state| Ok(is_running(state, id)))? {
            return call.answer(Ok(())).await;
        }
        call.work(80..=400).await?;
        let started = call.now(|state| {
            let Some(container) = state.docker.containers.get(id) else { return refused("no such container") };
            let (transition, error) = match obstacle(state, &container.subject) {
                _ if cancels_starts && state.life != life => {
                    (Transition::StartCancelled, RuntimeError::Refused("context canceled".to_owned()))
                }
                Some(error) => (Transition::FailedToStart, error),
                None => return Ok(()),
            };
            if let Some(Status::Created { failure }) =
                state.docker.containers.get_mut(id).map(|found| &mut found.status)
            {
                *failure = Some(error.clone());
            }
            state.happened(id, Some(transition), None);
            Err(error)
        });
        call.answer(started.map(|()| self.0.launch(id))).await
    }

    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>> {
        let id = self.handle(container);
        let call = self.call_on(&id).await?;
        let status = call.now(|state| {
            let mut status = state.docker.containers.get(&id).map(|found| found.status.clone());
            if let Some(Status::Running(running_info)) = &mut status {
                running_info.checked_at = running_info.health.map(|_| state.now().wall);
            }
            Ok(status)
        })?;
        call.answer(Ok(status.map(|status| Inspection { id, status }))).await
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()> {
        let mut call = self.call_on(id).await?;
        call.work(1..=20).await?;
        let program = call.now(|state| {
            let running = state.docker.containers.get(id).filter(|container| container.is_running());
            let program = running.map(|container| Program::of(container.subject.definition()));
            program.inspect(|_| state.happened(id, Some(Transition::Signalled), Some(Change::Signalled)));
            Ok(program)
        })?;
        call.turn = None;
        if let Some(after) = program.and_then(|program| program.stops_in) {
            self.0.in_process(id, after, |state, id| state.exit(id, 0));
        }
        if timeout(grace, self.0.exited(id)).await.is_err() {
            self.0.thawed(id).await;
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
        self.remove_stray(&self.handle(container)).await
    }

    async fn remove_stray(&self, id: &RuntimeId) -> Result<()> {
        let mut call = self.call_on(id).await?;
        call.work(10..=80).await?;
        let removed = call.now(|state| {
            (!is_running(state, id)).then(|| state.remove(id)).map_or_else(|| refused("it is running"), Ok)
        });
        call.answer(removed).await
    }

    async fn succeeds(&self, id: &RuntimeId, _: Vec<String>, _: Duration) -> Result<bool> {
        let mut call = self.call_on(id).await?;
        call.turn = None;
        call.work(20..=80).await?;
        let passes = call.now(|state| match state.docker.containers.get(id) {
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
        let listed_container = |(id, container): (&RuntimeId, &super::Container)| {
            let seen = match &container.status {
                Status::Created { .. } => ListedState::Created,
                Status::Running(running_info) => running_info.seen(),
                Status::Exited { .. } => ListedState::Exited,
            };
            ListedContainer { identity: container.identity(id), seen }
        };
        let list = call.now(|state| Ok(state.docker.containers.iter().map(listed_container).collect()));
        call.work(1..=60).await?;
        call.answer(list).await
    }

    async fn recovered_containers(&self) -> Result<Vec<RecoveredContainer>> {
        let recovered = |(id, container): (&RuntimeId, &super::Container)| {
            let (mut assignment, name) =
                (container.subject.assignment.clone(), container.subject.definition().name.clone());
            let mut values = Arc::make_mut(&mut assignment.task).take_private_values();
            values.retain(|place, _| *place.owner() == name);
            let (is_running, created_at) = (container.is_running(), container.created_at);
            RecoveredContainer { assignment, values, container: name, id: id.clone(), is_running, created_at }
        };
        self.call().await?.now(|state| Ok(state.docker.containers.iter().map(recovered).collect()))
    }

    fn events(&self, _: Timestamp) -> BoxStream<'static, Result<Event>> {
        let docker = &mut self.0.state().docker;
        if docker.down > 0 {
            return stream::iter([Err(gone())]).boxed();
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
        let end = async move { world.until(|state| (!follow || !is_running(state, &id)).then_some(())).await };
        stream::iter(lines).chain(end.map(|()| stream::empty()).flatten_stream()).boxed()
    }
}
