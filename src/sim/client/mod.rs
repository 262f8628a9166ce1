//! The user: follows a script, and sends each request again until it is sure of the outcome.

mod attach;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::journal::{Answer, Entry};
use super::program::{Program, name};
use super::script::{Goal, Request, Step};
use super::world::World;
use crate::engine::EngineHandle;
use crate::model::{Apply, Drain, DrainCause, RequestError, RunTask, Snapshot, Stop, VolumeAction};
use crate::spec::{Name, TaskDefinition, VolumeSource};

/// Far longer than any fault and any back-off.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(1_800);
const POLL: Duration = Duration::from_millis(250);

pub async fn play(world: &World, script: &[Step]) {
    let mut faults = Vec::new();
    if script.iter().any(|step| matches!(step, Step::Ask(Request::Run(task, _)) if !attached(task).is_empty())) {
        tokio::spawn(attach::attend(world.clone()));
    }
    for step in script.iter().cloned() {
        let (what, done) = match step {
            Step::Ask(request) => (format!("it {request}"), timeout(STEP_TIMEOUT, insist(world, &request)).await),
            #[cfg(test)]
            Step::AskOnce(request) => {
                ask(world, &request).await;
                continue;
            }
            Step::Await(goal) => (goal.to_string(), timeout(STEP_TIMEOUT, reach(world, goal)).await),
            Step::Pause(span) => {
                sleep(span).await;
                continue;
            }
            Step::Inject(fault) => {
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
        world.random_delay(500..=3_000).await;
    }
    // Nobody types two commands in one instant.
    world.random_delay(50..=100).await;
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
