//! What the engine may expect of a container runtime.
//!
//! The same cases run against the simulated Docker and the real one, so that the simulator cannot drift from Docker.
//! The module is public only for this crate's own tests.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep, timeout};

use super::program::{ABSENT_PROGRAM, ContainerBuilder, PRIVATE_VALUE, Program, name, task};
use crate::adapters::docker::{Connection, Docker};
use crate::base::clock::{Clock, SystemClock};
use crate::model::{Assignment, DesiredState, Health, HostId, Kind, Readiness, RunId, RuntimeId, TaskId};
use crate::ports::runtime;
use crate::ports::runtime::{Change, Container, Event, ListedState, LogOptions, Runtime, RuntimeError, Status};
use crate::spec::{Config, ContainerDefinition, Image, Place};

const TIMEOUT: Duration = Duration::from_secs(60);

type CaseResult = runtime::Result<()>;
type Case = for<'a> fn(&'a mut Fixture) -> LocalBoxFuture<'a, CaseResult>;

macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        const CASES: &[(&str, Case)] = &[$((stringify!($case), |fixture| Box::pin($case(fixture)))),*];
    };
}

cases![
    a_second_create_finds_the_name_taken,
    an_absent_image_is_neither_pulled_nor_created_from,
    an_exit_shows_in_an_event_an_inspection_and_the_list,
    a_start_leaves_a_running_container_alone_and_runs_an_exited_one_again,
    a_failed_start_leaves_the_container_created,
    a_start_fails_without_its_log_collector,
    a_stop_signals_and_returns_after_the_exit,
    a_stop_kills_when_the_grace_is_over,
    a_running_container_is_not_removed,
    calls_on_what_has_gone_succeed,
    a_health_check_gives_a_verdict_and_can_be_run_by_hand,
    a_container_holds_its_assignment_without_the_private_values,
];

/// The name of each case.
pub fn names() -> impl Iterator<Item = &'static str> {
    CASES.iter().map(|(name, _)| *name)
}

/// Runs one case on the real Docker, and panics if it fails. The image must have `sh` and `sleep`. The containers are
/// labelled with `state_dir`, and the caller must remove them.
pub fn on_docker(case: &str, image: &str, state_dir: &Path) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let docker = Docker::new(
        Connection::from_environment(),
        HostId::random(&mut fastrand::Rng::new()),
        state_dir,
        &Config::default(),
        Arc::default(),
    );
    runtime.block_on(check(case, Arc::new(docker), image));
}

pub(super) async fn check(case: &str, runtime: Arc<dyn Runtime>, image: &str) {
    let (_, case) = CASES.iter().find(|(name, _)| *name == case).expect("a case of that name");
    let events = runtime.events(SystemClock.now().wall);
    let mut fixture = Fixture { runtime, events, image: image.parse().expect("an image") };
    fixture.runtime.ensure_image(&fixture.container(server())).await.expect("the image");
    timeout(TIMEOUT, case(&mut fixture)).await.expect("an end").expect("no error");
}

struct Fixture {
    runtime: Arc<dyn Runtime>,
    events: BoxStream<'static, runtime::Result<Event>>,
    image: Image,
}

impl Fixture {
    fn container(&self, definition: ContainerDefinition) -> Container {
        let task = task("case", [definition.with(|container| container.image = self.image.clone())]);
        let run = RunId { task: TaskId::random(&mut fastrand::Rng::new()), attempt: 1 };

        Container {
            assignment: Assignment {
                port_address: None,
                pins: Default::default(),
                host_names: Default::default(),
                run,
                kind: Kind::Task,
                name: name("case"),
                task,
                readiness: Readiness::Running,
                workload_ref: None,
                driver: None,
                volumes: Default::default(),
                allocated: Default::default(),
                attach: Vec::new(),
                desired: DesiredState::Run,
            },
            index: 0,
            id: None,
            resolved: Arc::default(),
            cgroup: None,
        }
    }

    async fn created(&self, definition: ContainerDefinition) -> runtime::Result<(Container, RuntimeId)> {
        let container = self.container(definition);
        self.runtime.create(&container).await.map(|id| (container, id))
    }

    /// Returns once the program has printed its line, and so is ready for a signal.
    async fn started(&self, definition: ContainerDefinition) -> runtime::Result<(Container, RuntimeId)> {
        let (container, id) = self.created(definition).await?;
        self.runtime.start(&id, &container.assignment).await?;
        assert_eq!(
            self.runtime
                .logs(&id, LogOptions { follow: true, ..LogOptions::default() })
                .try_next()
                .await?
                .map(|line| line.text)
                .as_deref(),
            Some("up\n")
        );
        Ok((container, id))
    }

    async fn status(&self, container: &Container) -> runtime::Result<Option<Status>> {
        Ok(self.runtime.inspect(container).await?.map(|found| found.status))
    }

    async fn next_event(&mut self, is: impl Fn(Change) -> bool) -> runtime::Result<Event> {
        loop {
            let event = self.events.next().await.expect("the events go on")?;
            if is(event.change) {
                return Ok(event);
            }
        }
    }

    async fn exit_code(&mut self) -> runtime::Result<Change> {
        Ok(self.next_event(|change| matches!(change, Change::Died { .. })).await?.change)
    }

    /// Returns once the list shows exactly these states.
    async fn until_listed_as(&self, states: &[ListedState]) -> CaseResult {
        while !self.runtime.list().await?.iter().map(|listed| &listed.seen).eq(states) {
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}

fn server() -> ContainerDefinition {
    Program::server(100).container("main")
}

async fn a_second_create_finds_the_name_taken(fixture: &mut Fixture) -> CaseResult {
    let container = fixture.container(server());
    assert_eq!(fixture.status(&container).await?, None);
    let id = fixture.runtime.create(&container).await?;
    assert_eq!(fixture.runtime.create(&container).await, Err(RuntimeError::NameTaken));
    let found = fixture.runtime.inspect(&container).await?.map(|found| (found.id, found.status));
    assert_eq!(found, Some((id, Status::Created { failure: None })));
    fixture.until_listed_as(&[ListedState::Created]).await
}

async fn an_absent_image_is_neither_pulled_nor_created_from(fixture: &mut Fixture) -> CaseResult {
    fixture.image = "127.0.0.1:1/absent:1".parse().expect("an image");
    assert!(matches!(fixture.runtime.ensure_image(&fixture.container(server())).await, Err(RuntimeError::Refused(_))));
    assert_eq!(fixture.created(server()).await.err(), Some(RuntimeError::NoSuchImage));
    Ok(())
}

async fn an_exit_shows_in_an_event_an_inspection_and_the_list(fixture: &mut Fixture) -> CaseResult {
    let (container, id) = fixture.started(Program::job(200, 7).container("main")).await?;
    let Event { identity, change } = fixture.next_event(|change| change != Change::Other).await?;
    assert_eq!(
        (identity.id, identity.run, change),
        (id, container.assignment.run.clone(), Change::Died { code: Some(7) })
    );
    assert!(
        matches!(fixture.status(&container).await?, Some(Status::Exited { code: 7, oom: false, at: Some(_), ran_for }) if ran_for < TIMEOUT)
    );
    fixture.until_listed_as(&[ListedState::Exited]).await
}

async fn a_start_leaves_a_running_container_alone_and_runs_an_exited_one_again(fixture: &mut Fixture) -> CaseResult {
    let (container, id) = fixture.started(server()).await?;
    fixture.runtime.start(&id, &container.assignment).await?;
    fixture.runtime.kill(&id).await?;
    assert_eq!(fixture.exit_code().await?, Change::Died { code: Some(137) });
    assert!(matches!(fixture.status(&container).await?, Some(Status::Exited { code: 137, .. })));
    assert_eq!(fixture.runtime.logs(&id, LogOptions::default()).count().await, 1);
    fixture.runtime.start(&id, &container.assignment).await?;
    assert!(matches!(fixture.status(&container).await?, Some(Status::Running(_))));
    Ok(())
}

async fn a_failed_start_leaves_the_container_created(fixture: &mut Fixture) -> CaseResult {
    let (container, id) =
        fixture.created(server().with(|broken| broken.entry_point = vec![ABSENT_PROGRAM.to_owned()])).await?;
    assert!(matches!(fixture.runtime.start(&id, &container.assignment).await, Err(RuntimeError::Refused(_))));
    assert!(matches!(
        fixture.status(&container).await?,
        Some(Status::Created { failure: Some(RuntimeError::Refused(_)) })
    ));
    Ok(())
}

async fn a_start_fails_without_its_log_collector(fixture: &mut Fixture) -> CaseResult {
    let nowhere = ("fluentd-address".to_owned(), "tcp://127.0.0.1:1".to_owned());
    let log_to_fluentd = server()
        .log_to_fluentd()
        .with(|it| it.log_configuration.as_mut().expect("a log driver").options.extend([nowhere]));
    let (container, id) = fixture.created(log_to_fluentd).await?;
    assert!(matches!(fixture.runtime.start(&id, &container.assignment).await, Err(RuntimeError::LogDriver(_))));
    assert!(matches!(
        fixture.status(&container).await?,
        Some(Status::Created { failure: Some(RuntimeError::LogDriver(_)) })
    ));
    Ok(())
}

async fn a_stop_signals_and_returns_after_the_exit(fixture: &mut Fixture) -> CaseResult {
    let (container, id) = fixture.started(server()).await?;
    fixture.runtime.stop(&id, TIMEOUT).await?;
    assert!(matches!(fixture.status(&container).await?, Some(Status::Exited { code: 0, .. })));
    assert_eq!(fixture.next_event(|change| change != Change::Other).await?.change, Change::Signalled);
    Ok(())
}

async fn a_stop_kills_when_the_grace_is_over(fixture: &mut Fixture) -> CaseResult {
    let (_, id) = fixture.started(Program::ignoring_sigterm().container("main")).await?;
    let grace = Duration::from_secs(1);
    let began = Instant::now();
    fixture.runtime.stop(&id, grace).await?;
    assert!(began.elapsed() >= grace);
    assert_eq!(fixture.exit_code().await?, Change::Died { code: Some(137) });
    Ok(())
}

async fn a_running_container_is_not_removed(fixture: &mut Fixture) -> CaseResult {
    let (container, id) = fixture.started(server()).await?;
    assert!(matches!(fixture.runtime.remove(&container).await, Err(RuntimeError::Refused(_))));
    assert!(matches!(fixture.runtime.remove_orphan(&id).await, Err(RuntimeError::Refused(_))));
    fixture.until_listed_as(&[ListedState::Running(None)]).await
}

async fn calls_on_what_has_gone_succeed(fixture: &mut Fixture) -> CaseResult {
    let (container, id) = fixture.started(server()).await?;
    for _ in 0..2 {
        fixture.runtime.stop(&id, TIMEOUT).await?;
        fixture.runtime.stop(&id, TIMEOUT).await?;
        fixture.runtime.kill(&id).await?;
        fixture.runtime.remove(&container).await?;
        fixture.runtime.remove_volumes(&container.assignment).await?;
        fixture.runtime.remove_network().await?;
    }
    assert_eq!(fixture.status(&container).await?, None);
    assert!(matches!(fixture.runtime.start(&id, &container.assignment).await, Err(RuntimeError::Refused(_))));
    fixture.until_listed_as(&[]).await
}

async fn a_health_check_gives_a_verdict_and_can_be_run_by_hand(fixture: &mut Fixture) -> CaseResult {
    let (container, id) = fixture.started(server().health_check(Duration::from_millis(200))).await?;
    let argv = container.definition().health_check.iter().flat_map(|check| check.argv()).collect::<Vec<_>>();
    assert!(fixture.runtime.run_health_check(&id, argv.clone(), TIMEOUT).await?);
    fixture.until_listed_as(&[ListedState::Running(Some(Health::Healthy))]).await?;
    let Some(Status::Running(running)) = fixture.status(&container).await? else { panic!("it should run") };
    assert!(running.health == Some(Health::Healthy) && running.checked_at.is_some());
    fixture.runtime.stop(&id, TIMEOUT).await?;
    assert!(matches!(fixture.runtime.run_health_check(&id, argv, TIMEOUT).await, Err(RuntimeError::Refused(_))));
    Ok(())
}

async fn a_container_holds_its_assignment_without_the_private_values(fixture: &mut Fixture) -> CaseResult {
    let (container, id) = fixture.started(server()).await?;
    fixture.until_listed_as(&[ListedState::Running(None)]).await?;
    let mut recovered = fixture.runtime.recovered_containers().await?.remove(0);
    assert!(
        recovered.id == id && recovered.is_running && !format!("{:?}", recovered.assignment).contains(PRIVATE_VALUE)
    );
    assert_eq!(recovered.values[&Place::Environment(name("main"), "SECRET".to_owned())], PRIVATE_VALUE);
    assert!(Arc::make_mut(&mut recovered.assignment.task).put_back_private_values(&recovered.values));
    assert_eq!(recovered.assignment, container.assignment);
    Ok(())
}
