//! The simulated user, who follows a script and sends each request again until the outcome is certain.

mod attach;
mod deploy;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

pub use self::deploy::move_tags;
use super::journal::{Answer, Entry};
use super::program::{COPY, Program, STACK, name};
use super::script::{Goal, ONE_OFF_VOLUME, Request, Step};
use super::world::World;
use crate::engine::EngineHandle;
use crate::model::{Drain, DrainCause, RequestError, RunTask, Scale, Snapshot, Stop, VolumeAction};
use crate::spec::{Name, TaskDefinition, VolumeSource};

/// How long one step may take, which is far longer than any fault and any back-off.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(1_800);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Follows the script, and returns when the faults that it began are over. A step that times out ends the script.
pub async fn play(world: &World, script: &[Step]) {
    let mut faults = Vec::new();
    if script.iter().any(|step| matches!(step, Step::Ask(Request::Run(task, _)) if !to_attach(task).is_empty())) {
        tokio::spawn(attach::attach_when_awaited(world.clone()));
    }
    for step in script.iter().cloned() {
        match step {
            Step::Ask(request) => {
                if timeout(STEP_TIMEOUT, ask_until_final(world, &request)).await.is_err() {
                    world.note(Entry::GaveUp(format!("it {request}")));
                    break;
                }
            }
            #[cfg(test)]
            Step::AskOnce(request) => {
                ask(world, &request).await;
            }
            Step::Await(goal) => {
                if timeout(STEP_TIMEOUT, wait_for(world, goal)).await.is_err() {
                    world.note(Entry::GaveUp(goal.to_string()));
                    break;
                }
            }
            Step::Pause(span) => sleep(span).await,
            Step::MoveClock(seconds) => world.change(|state| {
                let step = Duration::from_secs(seconds.unsigned_abs().into());
                state.wall_base = if seconds < 0 { state.wall_base - step } else { state.wall_base + step };
            }),
            Step::Inject(fault) => {
                let world = world.clone();
                faults.push(tokio::spawn(async move { fault.inject(&world).await }));
                tokio::task::yield_now().await;
            }
        }
    }
    futures::future::join_all(faults).await;
}

/// The containers to which the client asks to attach.
fn to_attach(task: &TaskDefinition) -> Vec<Name> {
    task.containers.iter().filter(|it| Program::of(it).client.is_some()).map(|it| it.name.clone()).collect()
}

/// The latest status, or `None` while no agent runs.
pub fn snapshot(world: &World) -> Option<Arc<Snapshot>> {
    world.state().agent.as_ref().map(EngineHandle::snapshot)
}

async fn wait_for(world: &World, goal: Goal) {
    while !snapshot(world).is_some_and(|snapshot| goal.is_met(&snapshot)) {
        sleep(POLL_INTERVAL).await;
    }
}

async fn ask_until_final(world: &World, request: &Request) {
    while !ask(world, request).await {
        world.random_delay(500..=3_000).await;
    }
    // A user does not send two requests in one instant.
    world.random_delay(50..=100).await;
}

/// Sends the request once an agent runs, and returns whether the answer is final.
async fn ask(world: &World, request: &Request) -> bool {
    let (agent, agent_number) = world.until(|state| Some((state.agent.clone()?, state.agent_number))).await;
    world.note(Entry::Asked(request.clone()));
    let mut result = send(world, &agent, request.clone()).await;
    if world.state().agent_number != agent_number {
        result = Err(RequestError::Gone);
    }
    let (answer, is_final) = match result {
        Err(RequestError::Gone) => (Answer::Lost, false),
        Err(error) => (Answer::Refused(error.to_string()), !matches!(error, RequestError::Store(_))),
        Ok(_) if !agent.snapshot().host.durable => (Answer::NotDurable, false),
        Ok(answer) => (answer, true),
    };
    world.note(Entry::Answered(answer));
    is_final
}

async fn send(world: &World, agent: &EngineHandle, request: Request) -> Result<Answer, RequestError> {
    match request {
        Request::Apply(stack) => deploy::apply(world, agent, stack).await?,
        Request::RollBack(stack) => deploy::roll_back(world, agent, stack).await?,
        Request::Scale(service, count) => {
            agent.scale(Scale { counts: vec![(format!("{STACK}/{service}"), count)], by: None }).await?;
        }
        Request::MoveTags => move_tags(world),
        Request::Run(task, token) => {
            let unbound = task.volumes.iter().filter(|own| own.source == VolumeSource::AtLaunch);
            let volumes = unbound.map(|own| (own.name.clone(), name(ONE_OFF_VOLUME))).collect();
            return agent
                .run(RunTask {
                    own_volumes: Default::default(),
                    attach: to_attach(&task),
                    task,
                    needs: Vec::new(),
                    volumes,
                    token: Some(token.to_string()),
                    ecs_metadata: None,
                    job: None,
                    stack: None,
                })
                .await
                .map(Answer::Started);
        }
        Request::Stop { target, remove } => {
            // A copy of the stack may have a service of the same name.
            let in_copy = agent.snapshot().workload(&target.in_stack(&name(COPY))).is_some();
            let target = if in_copy { target.in_stack(&name(STACK)) } else { target };
            agent.stop(Stop { force: true, remove, ..Stop::of(target) }).await?;
        }
        Request::Drain { deadline, keep_daemons } => {
            agent.drain(Drain { cause: DrainCause::Operator, deadline, keep_daemons }).await?;
        }
        Request::Attach(volume) => {
            agent.act_on_volume(volume, VolumeAction::Attach { new: None, device: None, deadline: None }).await?
        }
        Request::Volume(volume, action) => agent.act_on_volume(volume, action).await?,
        Request::Resume => {
            agent.resume(DrainCause::Operator).await?;
        }
    }
    Ok(Answer::Done)
}
