//! How the simulated user deploys: from a workspace that is deleted afterwards, as a CI job's is.

use std::collections::BTreeSet;

use crate::engine::EngineHandle;
use crate::model::{Apply, RequestError, RollBack};
use crate::sim::world::World;
use crate::spec::Stack;

/// What the history has as the user who applied this stack, by which a rollback finds the release again.
fn author(stack: &Stack) -> Option<String> {
    Some(format!("{:.12}", stack.digest()))
}

pub async fn apply(world: &World, agent: &EngineHandle, mut stack: Stack) -> Result<(), RequestError> {
    for (_, task) in stack.tasks_mut() {
        let files = task.read_only_files().map(|(path, _)| (path.clone(), path.clone().into_bytes()));
        world.state().files.sources.extend(files);
    }
    let result = agent.apply(Apply { by: author(&stack), stacks: vec![stack], prune: true, ..Apply::default() }).await;
    world.state().files.sources.clear();
    result.map(drop)
}

pub async fn roll_back(world: &World, agent: &EngineHandle, stack: Stack) -> Result<(), RequestError> {
    let by = author(&stack);
    let history = match agent.releases(stack.name.clone(), None, false).await {
        Err(RequestError::NotFound(_)) => Vec::new(),
        history => history?,
    };
    let Some(earlier) = history.iter().find(|release| Some(&release.by) == by.as_ref()) else {
        return apply(world, agent, stack).await;
    };
    let to = Some(earlier.release);
    agent
        .roll_back(RollBack { stack: stack.name, to, prune: true, dry_run: false, show_values: false, by })
        .await
        .map(drop)
}

pub fn move_tags(world: &World) {
    let docker = &mut world.state().docker;
    let in_use: BTreeSet<_> = docker.containers.values().filter_map(|it| Some(it.image.as_ref()?.id.clone())).collect();
    docker.images.move_tags();
    docker.images.prune(&in_use);
}
