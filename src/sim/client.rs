//! The user: follows a script, and sends each request again until it is sure of the outcome.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::attach;
use super::fault::Fault;
use super::journal::{Answer, Entry};
use super::program::{Program, name};
use super::world::World;
use crate::base::text::listed;
use crate::engine::EngineHandle;
use crate::model::{
    Apply, Drain, DrainCause, DrainState, Kind, RequestError, RunTask, Snapshot, State, Stop, VolumeAction,
    WorkloadState,
};
use crate::spec::{Name, Stack, TaskDefinition, VolumeSource};

/// Far longer than any fault and any back-off.
pub const PATIENCE: Duration = Duration::from_secs(1_800);
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub enum Step {
    Ask(Request),
    /// Whatever the answer is, the request is not sent again.
    #[cfg(test)]
    AskOnce(Request),
    Pause(Duration),
    Await(Goal),
    /// The script goes on while the fault lasts.
    Suffer(Fault),
}

#[derive(Clone, Debug)]
pub enum Request {
    /// With `--prune`.
    Apply(Stack),
    /// With a token. A volume of its that is not bound is bound to `cache`.
    Run(Arc<TaskDefinition>, usize),
    /// With `--force`.
    Stop {
        target: Name,
        remove: bool,
    },
    Drain {
        deadline: Option<Duration>,
        keep_daemons: bool,
    },
    Resume,
    Attach(Name),
    Volume(Name, VolumeAction),
}

#[derive(Clone, Copy, Debug, strum::Display)]
pub enum Goal {
    #[strum(to_string = "every daemon and service is ready, or a job has failed")]
    Ready,
    #[strum(to_string = "every one-off task has ended")]
    Finished,
    #[strum(to_string = "the host is drained")]
    Drained,
}

impl Goal {
    fn is_met(self, Snapshot { host, tasks }: &Snapshot) -> bool {
        match self {
            Goal::Ready => {
                use WorkloadState::{Failed, Finished, Idle, Ready};
                let has_failed_job = host.workloads.iter().any(|it| it.kind == Kind::Job && it.state == Failed);
                let is_ready = host.workloads.iter().all(|it| matches!(it.state, Ready | Idle | Finished));
                (is_ready || has_failed_job) && host.volumes.iter().all(|it| it.waiting.is_none())
            }
            Goal::Finished => tasks.iter().all(|task| task.kind != Kind::Task || task.state == State::Stopped),
            Goal::Drained => host.drain.as_ref().is_some_and(|drain| drain.state == DrainState::Drained),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Request::Apply(stack) => write!(f, "applies {}", listed(stack.workloads().map(|(name, _)| name))),
            Request::Run(task, _) => write!(f, "runs {}", task.family),
            Request::Stop { target, remove } => write!(f, "{} {target}", if *remove { "removes" } else { "stops" }),
            Request::Drain { deadline, keep_daemons } => {
                let deadline = deadline.map(|deadline| format!(" within {deadline:?}")).unwrap_or_default();
                write!(f, "drains the {}{deadline}", if *keep_daemons { "tasks" } else { "host" })
            }
            Request::Attach(volume) => write!(f, "attaches volume {volume}"),
            Request::Volume(volume, action) => write!(f, "asks of volume {volume}: {action:?}"),
            Request::Resume => write!(f, "resumes"),
        }
    }
}

pub async fn play(world: &World, script: &[Step]) {
    let mut faults = Vec::new();
    if script.iter().any(|step| matches!(step, Step::Ask(Request::Run(task, _)) if !attached(task).is_empty())) {
        tokio::spawn(attach::attend(world.clone()));
    }
    for step in script.iter().cloned() {
        let (what, done) = match step {
            Step::Ask(request) => (format!("it {request}"), timeout(PATIENCE, insist(world, &request)).await),
            #[cfg(test)]
            Step::AskOnce(request) => {
                ask(world, &request).await;
                continue;
            }
            Step::Await(goal) => (goal.to_string(), timeout(PATIENCE, reach(world, goal)).await),
            Step::Pause(span) => {
                sleep(span).await;
                continue;
            }
            Step::Suffer(fault) => {
                let world = world.clone();
                faults.push(tokio::spawn(async move { fault.inject(&world).await }));
                tokio::task::yield_now().await;
                continue;
            }
        };
        if done.is_err() {
            world.note(Entry::GaveUp(what));
            break;
        }
    }
    futures::future::join_all(faults).await;
}

fn attached(task: &TaskDefinition) -> Vec<Name> {
    task.containers.iter().filter(|it| Program::of(it).client.is_some()).map(|it| it.name.clone()).collect()
}

pub fn snapshot(world: &World) -> Option<Arc<Snapshot>> {
    world.state().agent.as_ref().map(|agent| agent.snapshots().borrow().clone())
}

async fn reach(world: &World, goal: Goal) {
    while !snapshot(world).is_some_and(|snapshot| goal.is_met(&snapshot)) {
        sleep(POLL).await;
    }
}

async fn insist(world: &World, request: &Request) {
    while !ask(world, request).await {
        world.dally(500..=3_000).await;
    }
    // Nobody types two commands in one instant.
    world.dally(50..=100).await;
}

/// Says whether the answer is final.
async fn ask(world: &World, request: &Request) -> bool {
    let (agent, life) = world.until(|state| Some((state.agent.clone()?, state.life))).await;
    world.note(Entry::Asked(request.clone()));
    let answer = send(&agent, request.clone()).await;
    let (answer, is_final) = match answer {
        _ if world.state().life != life => (Answer::Lost, false),
        Err(RequestError::Gone) => (Answer::Lost, false),
        Err(refusal) => (Answer::Refused(refusal.to_string()), !matches!(refusal, RequestError::Store(_))),
        Ok(_) if !agent.snapshots().borrow().host.durable => (Answer::NotDurable, false),
        Ok(answer) => (answer, true),
    };
    world.note(Entry::Answered(answer));
    is_final
}

async fn send(agent: &EngineHandle, request: Request) -> Result<Answer, RequestError> {
    match request {
        Request::Apply(stack) => {
            drop(agent.apply(Apply { stacks: vec![stack], prune: true, ..Apply::default() }).await?)
        }
        Request::Run(task, token) => {
            let unbound = task.volumes.iter().filter(|own| own.source == VolumeSource::AtLaunch);
            let volumes = unbound.map(|own| (own.name.clone(), name("cache"))).collect();
            return agent
                .run(RunTask {
                    attach: attached(&task),
                    task,
                    needs: Vec::new(),
                    volumes,
                    token: Some(token.to_string()),
                    ecs_metadata: None,
                })
                .await
                .map(Answer::Started);
        }
        Request::Stop { target, remove } => drop(agent.stop(Stop { force: true, remove, ..Stop::of(target) }).await?),
        Request::Drain { deadline, keep_daemons } => {
            agent.drain(Drain { cause: DrainCause::Operator, deadline, keep_daemons }).await?;
        }
        Request::Attach(volume) => {
            agent.act_on_volume(volume, VolumeAction::Attach { new: None, device: None, deadline: None }).await?
        }
        Request::Volume(volume, action) => agent.act_on_volume(volume, action).await?,
        Request::Resume => drop(agent.resume(DrainCause::Operator).await?),
    }
    Ok(Answer::Done)
}
