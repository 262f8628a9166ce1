//! The attached `run`: attaches to each container that awaits it, and tells the agent so until that has heard.

use std::time::Duration;

use tokio::time::sleep;

use crate::engine::EngineHandle;
use crate::model::{Attached, Snapshot};
use crate::sim::journal::{Entry, Transition};
use crate::sim::program::{Client, Program};
use crate::sim::world::World;

const RETRY: Duration = Duration::from_millis(100);

pub async fn attend(world: World) {
    loop {
        let agent = world.until(|state| state.agent.clone()).await;
        let mut snapshots = agent.snapshots();
        let is_awaited = |it: &Snapshot| it.tasks.iter().flat_map(|task| &task.containers).any(|it| it.awaits_client);
        // The wait ends with the agent too.
        if snapshots.wait_for(|snapshot| is_awaited(snapshot)).await.is_ok() {
            attach(&world, &agent);
        }
        sleep(RETRY).await;
    }
}

fn attach(world: &World, agent: &EngineHandle) {
    for task in &agent.snapshot().tasks {
        for container in task.containers.iter().filter(|container| container.awaits_client) {
            let subject = |id| Some(world.state().docker.containers.get(id)?.subject.clone());
            let Some(subject) = container.runtime_id.as_ref().and_then(subject) else { continue };
            if Program::of(subject.definition()).client == Some(Client::Attaches) {
                world.note(Entry::Happened(subject, Transition::Attached));
                let (task, restarts) = (task.id.clone(), container.restarts);
                agent.attached(Attached { task, container: container.name.clone(), restarts });
            }
        }
    }
}
